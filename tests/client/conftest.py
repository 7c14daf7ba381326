import os
import shutil
import subprocess

import pytest

import longpole
from tests.support.harness import TOKEN, environment

PACKAGES = ["typescript@5.9.3", "@types/node@20", "openapi-typescript@7.13.0", "openapi-fetch@0.15"]


@pytest.fixture
def client(api, monkeypatch):
    """A client of the shared server, which Worker then finds through the environment too."""
    monkeypatch.setenv("LONGPOLE_URL", api.url)
    monkeypatch.setenv("LONGPOLE_TOKEN", TOKEN)
    with longpole.Client() as client:
        yield client


@pytest.fixture(scope="session")
def node_project(tmp_path_factory):
    """A folder with the TypeScript compiler and the generator that the manual names."""
    folder = tmp_path_factory.mktemp("node")
    (folder / "package.json").write_text('{"type": "module"}')
    install = ["npm", "install", "--prefer-offline", "--no-audit", "--ignore-scripts", "--fetch-retries=0", *PACKAGES]
    if not shutil.which("npm") or subprocess.run(install, cwd=folder).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("This needs npm and its registry.")
    return folder


@pytest.fixture
def typescript(node_project, api):
    """Compiles a program strictly, runs it against the shared server, and gives what it printed."""

    def run(source, *args):
        (node_project / "main.ts").write_text(source)
        strict = ["--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022"]
        for command in ["node_modules/.bin/tsc", *strict, "main.ts"], ["node", "main.js", *args]:
            env = environment(LONGPOLE_URL=api.url)
            done = subprocess.run(command, cwd=node_project, env=env, capture_output=True, text=True, timeout=90)
            assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
