"""Short ways to read a file and look at the result."""

import json
from textwrap import dedent
from types import SimpleNamespace

import pytest

from longpole.core.problems import Problem
from longpole.formats import write_back as writer
from longpole.formats.reading import read
from longpole.schemas.plans import PlanIn


def encoded(source):
    if isinstance(source, bytes):
        return source
    if isinstance(source, str):
        return dedent(source).encode()
    if isinstance(source, list):
        return "".join(f"{json.dumps(row)}\n" for row in source).encode()
    return json.dumps(source, indent=2).encode()


class Result:
    """A reading, checked against what every reading promises."""

    def __init__(self, source, format=None, **options):
        self.reading = reading = read(encoded(source), format, **options)
        PlanIn(title=reading.title, description=reading.description, tasks=reading.tasks)
        self.tasks = {task["id"]: task for task in reading.tasks}
        self.needs = {id: set(task.get("depends_on", ())) for id, task in self.tasks.items()}
        self.notes = {note["kind"]: note for note in reading.notes}
        assert len(self.tasks) == len(reading.tasks)
        assert all(needs <= self.tasks.keys() - {id} for id, needs in self.needs.items())
        assert all(task.get("group", id) in self.tasks for id, task in self.tasks.items())
        json.dumps(reading.notes, ensure_ascii=False).encode()

    def having(self, field):
        return {id: task[field] for id, task in self.tasks.items() if field in task}

    @property
    def ready(self):
        """The open work whose prerequisites are done, if milestones are reached as soon as they can be."""
        done = set(self.having("status"))
        while reached := {id for id in self.having("milestone") if id not in done and self.needs[id] <= done}:
            done |= reached
        return {id for id, needs in self.needs.items() if id not in done and needs <= done}

    def noted(self, kind):
        return self.notes[kind]["ids"]


def refusal(source, format=None, code="invalid_file", **options):
    with pytest.raises(Problem) as caught:
        read(encoded(source), format, **options)
    assert caught.value.code == code
    return caught.value.detail


def write_back(source, statuses, format=None, **options):
    """For a lone file: `data` is its new content."""
    written = writer.write_back(data := encoded(source), statuses, format, **options)
    fields = {name: getattr(written, name) for name in ("marked", "unmarked", "commands")}
    return SimpleNamespace(data=next(iter(written.files.values()), data), **fields)


def task(id, *dependencies, **fields):
    return {"id": id, "title": f"Task {id}", "dependencies": list(dependencies), **fields}


def issue(id, *links, **fields):
    dependencies = [{"issue_id": id, "depends_on_id": target, "type": type} for type, target in links]
    return {"id": id, "title": id, "status": "open", "dependencies": dependencies, **fields}
