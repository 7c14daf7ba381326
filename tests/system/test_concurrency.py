"""Many callers on two server processes."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import psycopg

from tests.api.test_mcp import call as use_tool
from tests.support.harness import eventually, lock_waiters


def test_32_callers_on_two_replicas_never_share_a_task_or_break_a_rule(api, other):
    rng = random.Random(5)
    api.put("/pools/opus", {"capacity": 3})
    api.put("/agents/capped", {"max_running": 2})
    tasks = {}
    for plan in "pqr":
        for n in range(100):
            task = tasks[plan, str(n)] = {"id": str(n), "depends_on": [str(m) for m in range(n) if rng.random() < 0.01]}
            if plan != "r":  # this one needs no lock
                task["uses"] = rng.choice([{}, {"opus": 1}, {"opus": 2}])
                task[rng.choice(["reads", "writes"])] = [rng.choice(["src", "src/a", "src/b", "docs", f"own/{n}"])]
        api.plan([task for (name, _), task in tasks.items() if name == plan], id=plan, max_running=6)

    # A task is in `held` only between its reply and its report, when it is certainly running.
    guard, held, started, reported = threading.Lock(), {}, [], set()

    def admit(job):
        key = job["plan"], job["id"]
        assert all((job["plan"], above) in reported for above in tasks[key]["depends_on"])
        for each in held.values():
            for mine, theirs in (job["writes"], each["writes"] + each["reads"]), (job["reads"], each["writes"]):
                assert not any(f"{a}/".startswith(f"{b}/") or f"{b}/".startswith(f"{a}/") for a in mine for b in theirs)
        started.append(key)
        held[key] = job
        assert sum(each["uses"].get("opus", 0) for each in held.values()) <= 3
        assert sum(each["plan"] == job["plan"] for each in held.values()) <= 6
        assert sum(each["agent"] == "capped" for each in held.values()) <= 2

    def work(number):
        client, plan = (api, other)[number % 2], ("p", "q", "r", None)[number // 2 % 4]
        outcomes = []
        while True:
            agent = "capped" if number > 23 else None
            reply = client.dispatch(plan, limit=2, agent=agent, outcomes=outcomes, wait_seconds=0.2)
            assert all(each["accepted"] for each in reply["outcomes"])
            if reply.get("idle", {}).get("state") == "finished":
                return
            try:
                with guard:
                    for job in reply["tasks"]:
                        admit(job)
            except AssertionError:
                for name in "pqr":  # let the other callers end
                    client.post(f"/plans/{name}/cancel")
                raise
            for job in reply["tasks"]:
                client.on(job, "heartbeat")
            with guard:
                reported.update(key for job in reply["tasks"] if held.pop(key := (job["plan"], job["id"])))
            outcomes = [{"lease": job["lease"], "status": "succeeded"} for job in reply["tasks"]]

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(work, range(32)))
    assert sorted(started) == sorted(tasks)


def test_large_requests_take_turns_and_small_ones_go_past(api, server):
    api.plan([{"id": n} for n in range(4_000)])
    bulky = [{"id": n, "description": "x" * 250_000} for n in range(5)]
    api.plan([{"id": n} for n in range(26_000)], id="wide")
    assert use_tool(api, "create_plan", id="bulky", tasks=bulky)["counts"] == {"ready": 5}
    api.plan(bulky, id="bulky", expect=409)  # a refusal gives the turn back too
    more = [{"id": f"m{n}"} for n in range(4_000)]  # so many that the edit is made beside the writer
    with ThreadPoolExecutor(30) as pool, psycopg.connect(server.database) as holder:
        holder.execute("SELECT FROM longpole.plans WHERE id = 'p' FOR UPDATE")
        edit = pool.submit(
            api.post, "/plans/p/changes", {"add_tasks": [*({**each, "id": f"b{each['id']}"} for each in bulky), *more]}
        )
        eventually(lambda: lock_waiters(server.database))
        # More than there are connections.
        *batches, export = (pool.submit(api.get, f"/plans/wide/{view}") for view in ["batches"] * 17 + ["export"])
        created = pool.submit(api.plan, bulky, id="q")
        assert not wait([*batches, export, created], 1.5).done
        assert len(api.take(plan="wide")) == 1 and len(api.get("/plans/bulky/export")["tasks"]) == 5
        holder.rollback()
        assert edit.result()["counts"]["ready"] == 8_005 and created.result()["counts"]["ready"] == 5
        assert (
            {each.result()["summary"]["total_tasks"] for each in batches} == {len(export.result()["tasks"])} == {26_000}
        )
