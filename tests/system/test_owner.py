"""A service with no token configured, as its owner meets it."""

import re
import socket
import stat
import subprocess

import pytest

from longpole.client import credentials
from tests.stored.fill import HERE
from tests.support.harness import Api, Server, environment, eventually, longpole, sql


@pytest.fixture
def owner(tmp_path, monkeypatch):
    """The variables of a user with no token, which this process has too."""
    env = {"LONGPOLE_TOKEN": "", "LONGPOLE_RUN": "", "HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path / "state")}
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    return env | {"BROWSER": ""}


def test_the_owner_needs_no_set_up_and_the_token_is_neither_printed_nor_logged(owner, tmp_path):
    folder = tmp_path / "data"
    with Server(None, "--data-dir", folder, "--log-level", "debug", **owner) as server:
        printed = [server.process.stdout.readline().strip() for _ in range(4)]
        token = longpole("token", "show", "--url", server.url, **owner)
        script = f"""{printed[3]}\napi /plans -d '{{"id": "p"}}' >/dev/null; api /whoami"""
        assert '"owner"' in subprocess.check_output(["sh", "-c", script], env=environment(**owner), text=True)
        links = [printed[1], longpole("open", "p", "--url", server.url.replace("127.0.0.1", "localhost"), **owner)]
        for link in links:
            with Api(link.partition("/sign-in")[0], None) as browser:
                browser.get("/plans/p", expect=401)
                browser.get(link)
                browser.sign_in(link)
                browser.sign_in(link, expect=401)
                browser.get("/plans/p")
        secrets = [token, *re.findall(r"code=([\w-]+)", " ".join(links))]
        assert [secret for secret in secrets if secret in server.log()] == []
        assert token not in " ".join(printed)
    [file] = (path for path in tmp_path.rglob("owner-*"))
    assert (file.read_text().strip(), stat.S_IMODE(file.stat().st_mode)) == (token, 0o600)
    assert longpole("token", "show", "--data-dir", folder, **owner) == token


def test_replicas_share_one_token_which_goes_only_to_them_while_they_run(owner, database):
    with Server(database, wait=False, **owner) as first, Server(database, wait=False, **owner) as second:
        token = credentials.find_token(first.wait().url)
        assert token and credentials.find_token(second.wait().url) == token
        assert sql(database, "SELECT name FROM longpole.tokens") == [("owner",)]
        for elsewhere in ("https://127.0.0.1", "http://127.0.0.2", "http://[::1]", "http://127.0.0.1@example.com"):
            assert credentials.find_token(f"{elsewhere}:{first.port}") is None
        first.process.kill()
        first.process.wait()
        with socket.create_server(("127.0.0.1", first.port)):
            assert credentials.find_token(first.url) is None
    assert credentials.find_token(second.url) is None


def test_localhost_gets_no_token_while_another_process_has_its_other_address(owner, database):
    try:
        stranger = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("This machine has no IPv6.")
    with stranger, Server(database, port=stranger.getsockname()[1], **owner) as server:
        assert credentials.find_token(server.url)
        assert credentials.find_token(f"http://localhost:{server.port}") is None


def test_revoking_the_token_ends_what_it_made_and_the_next_start_makes_another(owner, database):
    with Server(database, **owner) as server, Api(server.url, old := credentials.find_token(server.url)) as api:
        api.plan("A")
        with Api(server.url, api.post("/plans/p/run-tokens")["token"]) as agent:
            longpole("token", "revoke", "owner", "--database-url", database, **owner)
            eventually(lambda: agent.http.get("/whoami").status_code == 401)
    with Server(database, **owner) as server:
        assert credentials.find_token(server.url) not in (old, None)


@pytest.mark.parametrize("has_admin_token", [False, True])
def test_a_database_of_the_first_release_gets_a_token_if_it_has_none(owner, bare_database, has_admin_token):
    sql(bare_database, (HERE / "0001.sql").read_text())
    if not has_admin_token:
        sql(bare_database, "DELETE FROM longpole.tokens")
    with Server(bare_database, **owner) as server, Api(server.url, credentials.find_token(server.url)) as api:
        api.get("/plans/p", expect=401 if has_admin_token else 200)


def test_only_serve_migrates_the_database_of_an_earlier_release(owner, bare_database):
    """Its service may still be running, and there is no way back."""
    sql(bare_database, (HERE / "0001.sql").read_text())
    for command in (["token", "show"], ["token", "create", "ci", "--role", "worker"]):
        assert "`longpole serve`" in longpole(*command, "--database-url", bare_database, expect=1, **owner)
    assert sql(bare_database, "SELECT version_num FROM longpole.alembic_version") == [("0001",)]


def test_a_command_of_a_run_never_falls_back_to_the_owner(owner, database):
    with Server(database, **owner) as server:
        inside = owner | {"LONGPOLE_URL": server.url, "LONGPOLE_RUN": "1"}
        assert "needs a token" in longpole("plans", expect=1, **inside)
        for command in (["show"], ["create", "mine", "--role", "admin"]):
            assert "`longpole work` starts" in longpole("token", *command, expect=1, **inside)
