import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice

import pytest

from longpole.core.model import Pool
from longpole.core.scheduling.scene import Ask
from longpole.service.replica import Replica
from longpole.service.session import Wait
from longpole.service.writer import Call
from tests.support.harness import Api, Server, eventually, graph, ids, sql
from tests.support.polling import metric, stream, until_waiting, waiting

CAUSES = {
    "an outcome": lambda api, job: api.report(job),
    "a revoked edge": lambda api, job: api.delete("/plans/p/edges/B/A"),
    "a lease that ends": lambda api, job: api.on(job, "heartbeat", lease_seconds=0.1),
    "a back-off that ends": lambda api, job: api.report(job, "released", retry_after_seconds=0.1),
}


@pytest.mark.parametrize("cause", CAUSES)
@pytest.mark.parametrize("plan", ["p", None])
def test_a_waiter_on_another_replica_wakes_on(api, other, cause, plan):
    api.plan("A B:A")
    [job] = api.take()
    with ThreadPoolExecutor() as pool:
        woken = pool.submit(other.take, plan=plan, wait_seconds=60)
        until_waiting(other, 1)
        CAUSES[cause](api, job)
        assert len(woken.result(20)) == 1


def test_a_waiter_wakes_when_another_plan_frees_a_pool(api, other):
    api.put("/pools/gpu", {"capacity": 1})
    for name in "pq":
        api.plan("A", id=name, defaults={"uses": {"gpu": 1}})
    [job] = api.take(plan="q")
    with ThreadPoolExecutor() as pool:
        woken = pool.submit(other.take, wait_seconds=60)
        until_waiting(other, 1)
        api.report(job)
        assert ids(woken.result(20)) == ["A"]


def test_the_waiter_that_can_do_the_task_gets_it_and_all_learn_of_the_end(api):
    api.plan(graph("A B:A", B={"requires": ["rust"]}))
    [job] = api.take()
    with ThreadPoolExecutor(4) as pool:
        others = [pool.submit(api.dispatch, wait_seconds=60) for _ in range(3)]
        until_waiting(api, 3)
        able = pool.submit(api.take, wait_seconds=60, capabilities=["rust"])
        until_waiting(api, 4)
        api.report(job)
        api.report(able.result(20)[0])
        assert [each.result(20)["idle"]["state"] for each in others] == ["finished"] * 3


def test_a_wait_that_runs_out_says_why_and_keeps_its_outcomes(api):
    api.plan("A B C:A,B")
    a, _ = api.take(2)
    reply = api.dispatch(wait_seconds=0.1, outcomes=[{"lease": a["lease"], "status": "succeeded"}])
    assert (reply["idle"]["state"], reply["outcomes"][0]["accepted"]) == ("waiting", True)


def test_a_client_that_leaves_takes_no_task_with_it(api, server):
    api.plan([])
    with waiting(server):
        until_waiting(api, 1)
    api.post("/plans/p/tasks", {"id": "A"})
    until_waiting(api, 0)
    assert api.statuses() == {"A": "ready"}


def test_200_waiters_hold_no_connection_and_one_new_task_costs_few_transactions(api, server):
    api.plan([])
    clients = [waiting(server, agent=f"a{n}") for n in range(200)]
    try:
        until_waiting(api, 200)
        in_use = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state <> 'idle'"
        eventually(lambda: len(sql(server.database, in_use)) == 1)
        before = metric(api, "transactions_total")
        api.post("/plans/p/tasks", {"id": "A"})
        until_waiting(api, 199)
        assert metric(api, "transactions_total") - before < 10
    finally:
        for client in clients:
            client.close()
    until_waiting(api, 0)


def test_a_stream_cut_again_and_again_has_no_gap_no_repeat_and_causes_first(api, other):
    api.plan("t0 t1 " + " ".join(f"t{n}:t{n - 2}" for n in range(2, 40)))
    seen = []
    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(client.drain) for client in (api, other)]
        while not seen or seen[-1]["type"] != "plan.finished":
            with stream((api, other)[len(seen) % 2], seen and seen[-1]["seq"]) as events:
                for _, event in zip(range(7), events, strict=False):
                    seen.append(event)
                    if event["type"] == "plan.finished":
                        break
        assert sum(len(worker.result()) for worker in workers) == 40
    assert seen == api.events()
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    at = {(event["type"], event["task"]): event["seq"] for event in seen}
    assert all(at["task.succeeded", f"t{n - 2}"] < at["task.dispatched", f"t{n}"] for n in range(2, 40))


def test_a_stream_of_an_unknown_plan_is_a_404(api):
    assert api.get("/plans/p/events", headers={"Accept": "text/event-stream"}, expect=404)["code"] == "plan_not_found"


def test_sigterm_answers_waiters_and_ends_streams(database):
    with Server(database) as server, Api(server.url) as api, ThreadPoolExecutor() as pool:
        api.plan([])
        waiter = pool.submit(api.dispatch, wait_seconds=60)
        until_waiting(api, 1)
        with stream(api) as events:
            assert next(events)["type"] == "plan.created"
            server.process.terminate()
            assert list(events) == []
        assert waiter.result(20)["idle"]["state"] == "waiting"
        assert server.process.wait(20) == 0


def test_streams_that_start_at_different_events_each_get_all_of_theirs_once(api):
    api.plan([{"id": n} for n in range(400)])
    api.take(300)
    with ExitStack() as stack:
        starts = (0, 7, len(api.events()), len(api.events()) + 5)
        streams = [stack.enter_context(stream(api, last)) for last in starts]
        api.take(50)
        api.drain(limit=50)
        events = api.events()
        for last, each in zip(starts, streams, strict=True):
            assert list(islice(each, len(events) - last)) == events[last:]


def test_a_call_that_begins_to_wait_is_woken_by_a_later_call_of_its_own_batch(api, server):
    async def wait_for_pool(session):
        if not session.world.pool("gpu"):
            session.wait = Wait(None, Ask(1), "anyone")

    async def make_pool(session):
        session.world.set_pool("gpu", Pool("gpu", 1))

    async def both():
        replica = Replica(server.database)
        async with replica.running():
            (_, later), _ = await asyncio.gather(
                *(replica.submit(Call(None, act)) for act in (wait_for_pool, make_pool))
            )
            return await asyncio.wait_for(later, 10)

    with ThreadPoolExecutor() as pool:
        assert pool.submit(asyncio.run, both()).result() == (None, None)
