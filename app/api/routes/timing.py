"""When a plan will finish, and making it finish sooner."""

from typing import Annotated

from fastapi import Query

from app.api.routing import Caller, Here, PlanId, needs, router
from app.core import limits
from app.schemas.replies import Forecast, Optimized
from app.service import forecast, ordering

routes = router("Time")


@routes.get("/plans/{id}/forecast")
async def forecast_plan(
    here: Here, caller: Caller, plan: PlanId, slots: Annotated[int | None, Query(ge=1, le=limits.TASKS)] = None
) -> Forecast:
    """Time to finish from now, with `slots` tasks running at once (default: the plan's `max_running`)."""
    return await forecast.get(here, caller, plan, slots)


@routes.post("/plans/{id}/optimize", openapi_extra=needs("planner"))
async def optimize_plan(here: Here, caller: Caller, plan: PlanId) -> Optimized:
    """Take up newly learned durations, and search again for the best order of what is left."""
    return await ordering.optimize(here, caller, plan)
