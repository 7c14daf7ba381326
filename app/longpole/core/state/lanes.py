"""Lanes keep a full pool or a held path from costing a look at every task that waits for it.

The ready tasks of a lane share its needs. So if one of those needs holds back one of them, it holds back the rest.
A task starts in the lane of its pools and its agent. When a round passes it over for something else, such as a path,
it moves to the lane that has that need too. Lanes are never stored: losing one only costs another look.
"""

from typing import NamedTuple

from longpole.core.model import Plan, Rank, Task, Terms
from longpole.core.state.holdings import POOL

USUAL_COMPLEXITY = 5
# Their measure is over the whole graph, so any change of its edges or tasks ranks the whole plan again.
WHOLE_PLAN_POLICIES = ("longest_chain", "most_dependents")


class Lane(NamedTuple):
    needs: frozenset[str] = frozenset()  # as in `Holdback.need`
    offered: bool = True  # false while its tasks wait for a person or a time
    pool: str = ""  # the first that its tasks use, at which plans take turns for them
    assignee: str | None = None
    requires: tuple[str, ...] = ()


_PLAIN = Lane()
BACKING_OFF = Lane(frozenset(["backing_off"]), offered=False)
ACCEPTED = "accepted"  # it holds nothing back, but lets such tasks be found without a look at the others


def agent_need(terms: Terms) -> str:
    return repr((terms.assignee, terms.requires))


def pool_need(name: str, units: int) -> str:
    return f"{units} {name}"


def first_pool(terms: Terms) -> str:
    return min(terms.uses) if terms.uses else ""


def first_lane(task: Task) -> Lane:
    terms = task.terms
    if task.tally.question or task.gated or task.due_at:
        wait = "awaiting_answer" if task.tally.question else "awaiting_approval" if task.gated else "backing_off"
        return Lane(frozenset([wait]), offered=False)
    needs = [pool_need(POOL + pool, units) for pool, units in terms.uses.items()]
    if terms.requires or terms.assignee:
        needs.append(agent_need(terms))
    if task.tally.merge_due:
        needs.append(ACCEPTED)
    return Lane(frozenset(needs), True, first_pool(terms), terms.assignee, terms.requires) if needs else _PLAIN


def rank_of(task: Task, plan: Plan) -> Rank:
    """The order within a lane and a plan. It follows from what is stored."""
    measures = task.measures
    if plan.ledger.cycle or plan.policy in WHOLE_PLAN_POLICIES:
        return -measures.priority, measures.score, 0, task.n
    if plan.policy == "remaining_chain":
        return -measures.priority, -measures.weight - measures.score, -measures.follows, task.n
    if plan.policy == "simplest_first":
        return -measures.priority, task.terms.complexity or USUAL_COMPLEXITY, 0, task.n
    return -measures.priority, task.tally.ready_in, 0, task.n
