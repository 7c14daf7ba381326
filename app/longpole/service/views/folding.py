"""Which boxes a drawing has, when a folded group stands for all the tasks in it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from longpole.core.model import FINISHED, Status, Task

_CROWD = 60  # with more boxes than this outside any group, finished ones may be left out
# A folded group has the first of these that any of its tasks has.
_PRESSING: tuple[Status, ...] = ("failed", "running", "ready", "stranded", "blocked", "succeeded", "skipped")


@dataclass(frozen=True)
class Box:
    """One task, or a folded group: then `task` is the group's own task, and `members` are all those under it."""

    task: Task
    members: Sequence[Task] = ()
    inside: tuple[int, ...] = ()  # the open groups around it, outermost first

    @property
    def tasks(self) -> list[Task]:
        return [self.task, *self.members]

    @property
    def status(self) -> Status:
        return min((task.status for task in self.tasks), key=_PRESSING.index)

    @property
    def needs(self) -> int:
        return sum(task.status == "ready" and (task.gated or task.tally.question is not None) for task in self.tasks)


def counts(members: Collection[Task]) -> dict[Status, int]:
    """Milestones are left out, since they are no work."""
    return dict(Counter(task.status for task in members if not task.terms.milestone))


class Groups:
    """The groups of a whole plan. A group is known by the `n` of its own task."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        by_id = {task.id: task for task in tasks}
        self._tasks = tasks
        self.above: dict[int, list[int]] = {}  # each task's groups, outermost first
        self.members: defaultdict[int, list[Task]] = defaultdict(list)
        for task in tasks:
            self.above[task.n], group = [], task
            while group.terms.group is not None:
                group = by_id[group.terms.group]
                self.above[task.n].insert(0, group.n)
                self.members[group.n].append(task)

    def boxes(self, opened: Collection[int]) -> list[Box]:
        """A group is folded unless it and all the groups above it are `opened`."""
        found = []
        for task in self._tasks:
            inside = tuple(self.above[task.n])
            if not all(group in opened for group in inside):
                continue
            if task.n in self.members and task.n in opened:
                found.append(Box(task, inside=(*inside, task.n)))
            else:
                found.append(Box(task, self.members.get(task.n, ()), inside))
        return found


def unfinished(boxes: list[Box], keep: Task | None) -> list[Box]:
    """A crowded drawing without the finished boxes outside any group. Any other drawing stays whole."""
    outermost = {box.inside[0] if box.inside else box.task.n for box in boxes}
    kept = [box for box in boxes if box.inside or box.status not in FINISHED or box.task is keep]
    return kept if len(outermost) > _CROWD and any(box.status not in FINISHED for box in kept) else boxes
