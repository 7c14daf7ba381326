"""What a caller with no token, or from another origin, can do."""

import pytest

from tests.support.harness import TOKEN, Api


def test_everything_but_the_probes_and_pages_needs_a_token(api):
    with Api(api.url, None) as nobody, Api(api.url, "wrong") as stranger:
        for path in (
            "/plans",
            "/metrics",
            "/openapi.json",
            "/mcp",
            "/nowhere",
            "/sign-inner",
            "/sign-in/x",
            "/assetsx",
        ):
            assert [client.get(path, expect=401)["code"] for client in (nobody, stranger)] == ["unauthorized"] * 2
        assert "longpole token show" in nobody.get("/plans", expect=401)["detail"]
        assert nobody.get("/ready") == {"status": "ready"}
        cookie = f"longpole_token_{api.url.rpartition(':')[2]}={TOKEN}"
        nobody.get("/whoami", headers={"Cookie": cookie}, expect=401)
    proxied = {"Host": "longpole.example", "X-Forwarded-Proto": "https"}
    api.plan("A", state="draft")
    remedy = api.get("/plans/p/explain", headers=proxied)["tasks"][0]["reasons"][0]["remedy"]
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
def test_another_origin_can_change_nothing(api, headers):
    assert api.post("/dispatch", headers=headers, expect=403)["code"] == "cross_origin"
    api.post("/dispatch", {"limit": 0}, headers={"Origin": api.url})


def test_the_pages_files_are_open_and_lead_to_nothing_else(api):
    api.plan("A")
    with Api(api.url, None) as nobody:
        for path in ("/", "/docs", "/sign-in", "/assets/main.js", "/assets/shared/api.js"):
            assert nobody.get(path) == api.get(path)
        for path in ("%2E%2E/plans", "%2E%2E/dispatch", "dispatch", "mcp", "plans/p/tasks/A/heartbeat"):
            assert {nobody.http.request(each, f"/assets/{path}").status_code for each in ("GET", "POST")} <= {404, 405}
