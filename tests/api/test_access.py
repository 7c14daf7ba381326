import subprocess

import pytest

from tests.support.harness import LONGPOLE, Api, Server, environment, new_database

TOKEN = "a-token-for-these-tests"


@pytest.fixture(scope="module")
def closed(postgres):
    with Server(new_database(postgres), LONGPOLE_TOKEN=TOKEN) as running:
        yield running


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example"},
        {"Forwarded": "for=127.0.0.1"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"X-Forwarded-Host": "localhost"},
        {"X-Real-IP": "127.0.0.1"},
        {"Via": "1.1 proxy"},
    ],
)
def test_with_no_token_only_direct_local_callers_are_served(api, headers):
    assert api.get("/plans", headers=headers, expect=403)["code"] == "not_local"
    assert api.get("/health", headers=headers) == {"status": "ok"}


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000"])
def test_every_loopback_name_is_local(api, host):
    assert api.get("/whoami", headers={"Host": host}) == {"name": "local", "role": "admin"}


def test_with_no_token_serve_refuses_any_other_host(database):
    command = [*LONGPOLE, "serve", "--host", "0.0.0.0", "--port", "0", "--database-url", database]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=60)
    assert (done.returncode, "LONGPOLE_TOKEN" in done.stderr) == (1, True)


def test_with_a_token_everything_but_the_probes_needs_it(closed):
    with Api(closed.url, None) as nobody, Api(closed.url, "wrong") as stranger, Api(closed.url, TOKEN) as root:
        for path in ("/plans", "/metrics", "/openapi.json", "/docs", "/mcp", "/", "/nowhere", "/sign-inner"):
            assert [client.get(path, expect=401)["code"] for client in (nobody, stranger)] == ["unauthorized"] * 2
        assert nobody.get("/ready") == {"status": "ready"}
        assert nobody.get("/whoami", headers={"Cookie": f"longpole_token={TOKEN}"})["name"] == "root"
        proxied = {"Host": "longpole.example", "X-Forwarded-Proto": "https"}
        root.plan("A", state="draft")
        remedy = root.get("/plans/p/explain", headers=proxied)["tasks"][0]["reasons"][0]["remedy"]
    assert remedy == 'curl -X POST https://longpole.example/plans/p/freeze -H "Authorization: Bearer $LONGPOLE_TOKEN"'


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_another_origin_can_change_nothing_with_or_without_a_token(api, closed, headers):
    with Api(closed.url, TOKEN) as root:
        for client in (api, root):
            assert client.post("/dispatch", headers=headers, expect=403)["code"] == "cross_origin"
            client.post("/dispatch", {"limit": 0}, headers={"Origin": client.url})
