"""Short ways to read a file and look at the result."""

import json
from textwrap import dedent

import pytest

from longpole.core.problems import Problem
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
        self.needs = {id: set(task["depends_on"]) for id, task in self.tasks.items()}
        self.notes = {note["kind"]: note for note in reading.notes}
        assert len(self.tasks) == len(reading.tasks)
        assert all(needs <= self.tasks.keys() - {id} for id, needs in self.needs.items())
        assert all(task.get("group", id) in self.tasks for id, task in self.tasks.items())
        json.dumps(reading.notes, ensure_ascii=False).encode()

    def having(self, field):
        return {id: task[field] for id, task in self.tasks.items() if field in task}

    def noted(self, kind):
        return self.notes[kind]["ids"]


def refusal(source, format=None, code="invalid_file", **options):
    with pytest.raises(Problem) as caught:
        read(encoded(source), format, **options)
    assert caught.value.code == code
    return caught.value.detail


def task(id, *dependencies, **fields):
    return {"id": id, "title": f"Task {id}", "dependencies": list(dependencies), **fields}


def issue(id, *links, **fields):
    dependencies = [{"issue_id": id, "depends_on_id": target, "type": type} for type, target in links]
    return {"id": id, "title": id, "status": "open", "dependencies": dependencies, **fields}
