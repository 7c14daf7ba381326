"""Where a plan's time went, when it will finish, and making it finish sooner."""

from typing import Annotated

from fastapi import Query

from longpole.api.routing import Caller, Curl, Leaves, PlanId, ThisReplica, needs, router
from longpole.core import limits
from longpole.core.account.report import Report
from longpole.core.permissions import ROLE_FOR
from longpole.schemas.forecast import Advice, Forecast, Optimized, WhatIf
from longpole.service.plans import optimize
from longpole.service.runtime.processes import unless_left
from longpole.service.views import advice, forecast, report

routes = router("Time")
_SLOTS = "How many tasks run at once. Default: as many as the plan's workers and its `max_running` allow."
Slots = Annotated[int | None, Query(ge=1, le=limits.TASKS, description=_SLOTS)]


@routes.get("/plans/{id}/forecast")
async def forecast_plan(
    replica: ThisReplica, caller: Caller, left: Leaves, plan: PlanId, slots: Slots = None
) -> Forecast:
    """Time to finish from now."""
    return await unless_left(left, forecast.get(replica, caller, plan, WhatIf(slots=slots)))


@routes.post("/plans/{id}/forecast", openapi_extra=needs("viewer"))
async def forecast_changes(
    replica: ThisReplica, caller: Caller, left: Leaves, plan: PlanId, body: WhatIf, slots: Slots = None
) -> Forecast:
    """Time to finish if the plan were changed. Nothing is stored."""
    body.slots = body.slots or slots
    return await unless_left(left, forecast.get(replica, caller, plan, body))


@routes.get("/plans/{id}/advice")
async def advise_on_plan(
    replica: ThisReplica, caller: Caller, left: Leaves, plan: PlanId, curl: Curl, slots: Slots = None
) -> Advice:
    """Up to five steps that would finish the plan sooner, best first. None is applied."""
    return await unless_left(left, advice.get(replica, caller, plan, slots, curl))


@routes.get("/plans/{id}/report")
async def report_on_plan(replica: ThisReplica, caller: Caller, left: Leaves, plan: PlanId) -> Report:
    """Where the time went, second by second, with tokens, cost, and actual against estimated durations."""
    return await unless_left(left, report.get(replica, caller, plan))


@routes.post("/plans/{id}/optimize", openapi_extra=needs(ROLE_FOR["optimize"]))
async def optimize_plan(replica: ThisReplica, caller: Caller, left: Leaves, plan: PlanId) -> Optimized:
    """Take up newly learned durations, and search again for the best order of what is left."""
    return await optimize.optimize(replica, caller, plan, left)
