import socket
import subprocess
import sys
from typing import NamedTuple

import pytest

from longpole.cli.main import main
from tests.support.harness import TOKEN


class Ran(NamedTuple):
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in a repository named `shop`, and asserts its exit code."""
    subprocess.run(["git", "init", "-q", tmp_path / "shop"], check=True)
    monkeypatch.chdir(tmp_path / "shop")
    monkeypatch.delenv("LONGPOLE_TOKEN", raising=False)
    for name in ("HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # typer replaces it

    def run(*words, code=0):
        monkeypatch.setattr(sys, "argv", ["longpole", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        ran = Ran(*capsys.readouterr())
        assert ended.value.code == code, ran
        return ran

    # A port that is ours and refuses connections.
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("LONGPOLE_URL", f"http://127.0.0.1:{unused.getsockname()[1]}")
        yield run


@pytest.fixture
def cli(run, api, monkeypatch):
    monkeypatch.setenv("LONGPOLE_URL", api.url)
    monkeypatch.setenv("LONGPOLE_TOKEN", TOKEN)
    return run
