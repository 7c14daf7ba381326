"""What a caller with no token, or from another origin, can do."""

import pytest

from tests.support.harness import TOKEN, Api


def test_everything_but_the_probes_needs_a_token(api):
    with Api(api.url, None) as nobody, Api(api.url, "wrong") as stranger:
        for path in ("/plans", "/metrics", "/openapi.json", "/docs", "/mcp", "/", "/nowhere", "/sign-inner"):
            assert [client.get(path, expect=401)["code"] for client in (nobody, stranger)] == ["unauthorized"] * 2
        assert "longpole token show" in nobody.get("/plans", expect=401)["detail"]
        assert nobody.get("/ready") == {"status": "ready"}
        cookie = f"longpole_token_{api.url.rpartition(':')[2]}={TOKEN}"
        assert nobody.get("/whoami", headers={"Cookie": cookie})["name"] == "root"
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


@pytest.mark.parametrize(("page", "sign_in"), [("/", "/sign-in"), ("/docs", "/sign-in#docs")])
def test_a_browser_is_led_to_the_sign_in(api, page, sign_in):
    with Api(api.url, None) as browser:
        assert browser.http.get(page, headers={"Accept": "text/html"}).headers["location"] == sign_in
