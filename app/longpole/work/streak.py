"""Tells a task that fails quickly from an agent that cannot work at all.

A quick failure is held back, its lease kept, until the next attempts show which of the two it was.
"""

import time
from dataclasses import dataclass, field, replace

from longpole.work.attempt.run import Ended


@dataclass(slots=True)
class Streak:
    limit: int
    held: list[Ended] = field(default_factory=list)
    tasks: list[str] = field(default_factory=list)  # those that failed quickly in a row
    set_aside: set[str] = field(default_factory=set)

    @property
    def tripped(self) -> bool:
        return 0 < self.limit <= len(self.tasks)

    def add(self, ended: Ended) -> list[Ended]:
        """Returns what can be reported now."""
        task = ended.attempt.job["id"]
        if not (ended.quick and self.limit):
            return [ended] if self.tripped or ended.status == "released" else [*self.acquit(), ended]
        if not self.tripped and (task in self.tasks or task in self.set_aside):
            return [ended]  # it has had its second chance
        self.tasks.append(task)
        self.held.append(ended)
        return self.give_back() if self.tripped else []

    def acquit(self) -> list[Ended]:
        """Nothing speaks against the agent, so the failures are the tasks' own."""
        held, self.held, self.tasks = self.held, [], []
        return held

    def give_back(self, retry_after: float | None = None) -> list[Ended]:
        held, self.held = self.held, []
        return [replace(ended, status="released", retry_after=retry_after) for ended in held]

    def step_aside(self) -> list[Ended]:
        """For when what the held tasks hold keeps every other from starting."""
        self.set_aside.update(self.tasks)
        took = time.monotonic() - min(ended.attempt.started for ended in self.held)
        return self.give_back(2 + self.limit * took)  # long enough for the others to be tried first
