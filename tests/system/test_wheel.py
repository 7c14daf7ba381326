"""What `pip install .` gives: the wheel alone, used away from the checkout."""

import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

from hatchling.build import build_wheel

from tests.support.harness import Api, Server, environment

ROOT = Path(__file__).parents[2]
WORKER = """
import longpole
longpole.Worker("p").run(lambda task: longpole.__file__)
"""


def test_the_wheel_runs_a_plan_beside_a_users_own_package_named_app(bare_database, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    installed, project = tmp_path / "site-packages", tmp_path / "project"
    with zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        wheel.extractall(installed)
    assert {path.name.partition("-")[0] for path in installed.iterdir()} == {"longpole"}
    assert (installed / "longpole/py.typed").exists()
    (project / "app").mkdir(parents=True)
    (project / "app/__init__.py").write_text("raise SystemExit('This is the app of the user')")

    monkeypatch.chdir(project)
    monkeypatch.setenv("PYTHONPATH", f".:{installed}")
    with Server(bare_database, fresh=True) as server, Api(server.url) as api:
        api.plan("A B:A")
        subprocess.run([sys.executable, "-c", WORKER], env=environment(LONGPOLE_URL=server.url), check=True)
        assert api.task("B")["output"] == str(installed / "longpole/__init__.py")
        assert "<title>" in api.get("/")


def test_every_library_that_the_source_imports_is_declared():
    def plain(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    declared = set(map(plain, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]))
    imported = set()
    for file in [*(ROOT / "app").rglob("*.py"), *(ROOT / "alembic").rglob("*.py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                imported.update(name.partition(".")[0] for name in names)
    providers = packages_distributions()
    libraries = imported - sys.stdlib_module_names - {"longpole"}
    assert [name for name in libraries if not declared & set(map(plain, providers[name]))] == []


def test_a_graphviz_that_cannot_load_is_logged_with_its_cause(database, tmp_path):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libX11.so.6: cannot open shared object file')")
    with Server(database, PYTHONPATH=tmp_path) as server, Api(server.url) as api:
        api.plan("A B:A")
        assert api.get("/plans/p/drawing")["rough"]
        assert "ImportError: libX11.so.6" in server.log()
