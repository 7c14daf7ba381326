"""The token that a run gives its commands."""

import shlex

from longpole.client import credentials
from tests.support.harness import LONGPOLE, Api, Server, eventually, graph, sql
from tests.support.work_rig import PATIENCE, sh
from tests.support.work_rig import rig as rig

COMMAND = shlex.join(LONGPOLE)
EXPIRY = "SELECT expires_at FROM longpole.temporary_tokens"


def test_an_agent_cannot_act_as_the_owner_and_its_token_ends_with_the_run(database, rig, monkeypatch):
    owner = {"LONGPOLE_TOKEN": "", "LONGPOLE_RUN": "", "HOME": str(rig.state), "XDG_STATE_HOME": str(rig.state)}
    for name, value in owner.items():
        monkeypatch.setenv(name, value)
    with Server(database, **owner) as server, Api(server.url, credentials.find_token(server.url)) as api:
        api.plan(graph("A gate:A", gate={"needs_approval": True}))
        rig.env |= owner | {"LONGPOLE_URL": server.url}
        agent = f"""
            tell token "$LONGPOLE_TOKEN"; echo "$LONGPOLE_TOKEN"
            tell said "$({COMMAND} approve p gate 2>&1)"
            tell said "$(env -u LONGPOLE_TOKEN {COMMAND} approve p gate 2>&1)"
        """
        work = rig.start("--", *sh(agent))
        eventually(lambda: api.task("A")["status"] == "succeeded", PATIENCE)
        with_token, without = rig.lines("said")
        assert "needs the role admin" in with_token and "needs a token" in without
        assert api.task("gate")["awaiting_approval"] and api.task("A")["output"] == "[token]"
        api.post("/plans/p/cancel")
        work.end(expect=1)
        with Api(server.url, rig.lines("token")[0]) as late:
            late.get("/plans/p", expect=401)


def test_the_token_outlives_a_restart_of_the_service_but_not_a_killed_run(database, rig):
    with Server(database) as first, Api(first.url) as api:
        api.plan("A")
        rig.env["LONGPOLE_URL"] = first.url
        work = rig.start("--", *sh('tell token "$LONGPOLE_TOKEN"; hang'))
        [token] = rig.heard("token")
    before = sql(database, EXPIRY)
    with Server(database, port=first.port) as second, Api(second.url, token) as agent:
        assert agent.get("/whoami")["plan"] == "p"
        eventually(lambda: sql(database, EXPIRY) != before)  # the run has found the service again
        work.process.kill()
        eventually(lambda: agent.http.get("/whoami").status_code == 401)
