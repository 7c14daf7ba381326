"""When a plan will finish, and making it finish sooner."""

from typing import Annotated

from fastapi import Query

from longpole.api.routing import Caller, PlanId, ThisReplica, needs, router
from longpole.core import limits
from longpole.core.permissions import ROLE_FOR
from longpole.schemas.forecast import Forecast, Optimized
from longpole.service.plans import optimize
from longpole.service.views import forecast

routes = router("Time")


@routes.get("/plans/{id}/forecast")
async def forecast_plan(
    replica: ThisReplica,
    caller: Caller,
    plan: PlanId,
    slots: Annotated[int | None, Query(ge=1, le=limits.TASKS)] = None,
) -> Forecast:
    """Time to finish from now, with `slots` tasks running at once (default: the plan's `max_running`)."""
    return await forecast.get(replica, caller, plan, slots)


@routes.post("/plans/{id}/optimize", openapi_extra=needs(ROLE_FOR["optimize"]))
async def optimize_plan(replica: ThisReplica, caller: Caller, plan: PlanId) -> Optimized:
    """Take up newly learned durations, and search again for the best order of what is left."""
    return await optimize.optimize(replica, caller, plan)
