import json

from tests.stored.fill import HERE
from tests.support.harness import Api, Server, sql


def test_a_plan_that_the_first_release_stored_has_an_account_and_advice(bare_database):
    sql(bare_database, (HERE / "0001.sql").read_text())
    sql(bare_database, "UPDATE longpole.clock SET at = at + '1 minute'")
    with Server(bare_database) as server, Api(server.url, json.loads((HERE / "0001.json").read_text())["token"]) as api:
        found = api.get("/plans/p/report")
        assert found["seconds"] == 60 and "not_recorded" not in found["causes"]
        assert found["tokens"] == api.get("/plans/p")["tokens"]
        assert "retry" in [step["kind"] for step in api.get("/plans/p/advice")["advice"]]
