"""What would finish a plan sooner."""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from longpole.core import limits
from longpole.core.forecast.advice import Advised
from longpole.schemas.fields import Count, Id, example
from longpole.schemas.plans import Changes


class WhatIf(Changes):
    """The body of `POST /plans/{id}/changes`, or that body under `changes`, with other slots and pool sizes."""

    model_config = example({"revoke_edges": [{"task": "C", "depends_on": "B"}], "slots": 4})
    changes: Changes | None = None
    slots: int | None = Field(None, ge=1, le=limits.TASKS)
    pools: Annotated[dict[Id, Count], Field(max_length=limits.PAGE, description="Capacities, by name.")] = {}


class Advice(TypedDict):
    """The best steps first. `basis` says what their savings rest on. Unless `timed`, those only rank the steps."""

    plan: str
    summary: str
    slots: int | None
    basis: str
    advice: list[Advised]
    note: str
    timed: bool
