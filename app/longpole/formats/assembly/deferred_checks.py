"""Marks with `defer_check` the tasks after which a project's check cannot be expected to pass yet.

A new project fails its check until it has a test, and tests that are written first fail until their code exists.
Each such stretch of the plan is a `_Stretch`. Whatever can run during one is marked, and the task that ends it is not.
Under this mark the tests that passed before must still pass, so a mark too many does no harm, and the guess is rough.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from longpole.formats.assembly.cycles import postorder
from longpole.formats.assembly.outline import Entry, Outline

# Comparing every pair of tasks takes a bit for each. In a larger plan, only those that break the check are marked.
_COMPARED_UP_TO = 5_000
_NEW_PROJECT = re.compile(
    r"\b(?:init|scaffold|bootstrap|set ?up|new).{0,50}(?:project|repo)|(?:project|repo\w*)\S* (?:set ?up|s[ct]|sk|init"
    r"|folder|director|layout)|\bcreate .{0,20}\.(?:toml|json|mod)\b|初始化",
    re.I,
)
_WRITES_TEST = re.compile(
    r"^\W*tests?\b|\b(?:write|add)\b.{0,40}\btests\b(?!/)|(?:unit|contract) test|# Test strategy", re.I
)
_TEST = re.compile(r"(?<![a-z])tests?(?![a-z])|测试", re.I)
_FIRST = re.compile(r"\b(?:first|tdd|red|(?:must|should|to|they|write\W+(?:\w+ )?)\W*fail(?:ing)?)\b", re.I)
_ENDS_RED = re.compile(r"MUST FAIL|Expected\W.{0,30}FAIL(?![\s\S]*PASS)")
_POLISH = re.compile(r"polish|clean.?up|document|final", re.I)


class _Stretch(NamedTuple):
    breaking: list[Entry]  # the check fails from the first of these on
    mending: list[Entry]  # until all of these are done as well


def mark(outline: Outline) -> None:
    work = [entry for entry in outline.entries.values() if not entry.milestone]
    parts: dict[str, list[Entry]] = {}  # the required work under each top-level entry
    tops: dict[str, str] = {}
    parents = {id: [entry.parent] if entry.parent else [] for id, entry in outline.entries.items()}
    for id in postorder(parents, parents):
        tops[id] = tops[parents[id][0]] if parents[id] else id
    for entry in work:
        if not entry.optional:
            parts.setdefault(tops[entry.id], []).append(entry)
    stretches = [
        stretch
        for stretch in (*_new_project(outline, parts), *_tests_first(outline, parts))
        if not all(entry.finished for entry in stretch.breaking + stretch.mending)
    ]
    marked = {entry for stretch in stretches for entry in stretch.breaking}
    if stretches and outline.in_order and len(outline.entries) <= _COMPARED_UP_TO:
        marked |= _running_during(outline, stretches)
    for entry in work:
        if entry in marked and not entry.finished and len(work) > 1:
            entry.metadata["defer_check"] = "if_failing"
            outline.notes.add("check_deferred", entry.id)


def _new_project(outline: Outline, parts: dict[str, list[Entry]]) -> Iterator[_Stretch]:
    """From the first task to the first one in a later phase that writes a test."""
    for top, first in list(parts.items())[:1]:
        if any(_NEW_PROJECT.search(entry.title) for entry in (outline.entries[top], *first[:3])):
            later = [entry for part in parts.values() for entry in part][len(first) :]
            texts = (
                f"{each.title}\n{each.description}{outline.entries[each.parent or each.id].description}"
                for each in later
            )
            yield _Stretch(
                first, later[: next((n + 1 for n, text in enumerate(texts) if _WRITES_TEST.search(text)), 0)]
            )


def _tests_first(outline: Outline, parts: dict[str, list[Entry]]) -> Iterator[_Stretch]:
    """Tests are mended by the rest of their phase. A phase of tests alone is mended by those up to the polish."""
    waiting: _Stretch | None = None
    has_code = False
    for top, part in parts.items():
        phase = outline.entries[top]
        failing = [n for n, entry in enumerate(part) if _must_fail(outline, entry, last=part[-1])]
        if waiting and has_code and (failing or not phase.added or _POLISH.search(phase.title)):
            yield waiting
            waiting, has_code = None, False
        if failing and len(failing) == len(part) - failing[0]:
            waiting = waiting or _Stretch([], [])
            waiting.breaking.extend(part[n] for n in failing)
        elif waiting:
            waiting.mending.extend(part)
            has_code = has_code or not all(_TEST.search(entry.title) for entry in part)
        elif failing:
            yield _Stretch([part[n] for n in failing], part[failing[0] :])
    if waiting and has_code:
        yield waiting


def _must_fail(outline: Outline, entry: Entry, last: Entry) -> bool:
    """`last` is the last task of its phase. spec-kit puts "Tests for ..." before the code only if they come first."""
    if entry.section.lower().startswith("tests for") and entry.section != last.section:
        return True
    titles = (entry.title, entry.section, outline.entries[entry.parent].title if entry.parent else "")
    if entry.title.startswith("RED") or (_TEST.search(entry.title) and _ENDS_RED.search(entry.description)):
        return True
    return any(_TEST.search(each) and _FIRST.search(each) and "implement" not in each[:30].lower() for each in titles)


def _running_during(outline: Outline, stretches: Sequence[_Stretch]) -> set[Entry]:
    """The tasks that neither come before a stretch nor are sure to come after it. Sets of tasks are bit masks."""
    graph = {id: entry.needs for id, entry in outline.entries.items()}
    order = postorder(graph, graph)
    bit = {id: 1 << n for n, id in enumerate(order)}
    above, below = dict(bit), dict(bit)  # each with the task itself
    for id in order:
        for need in graph[id]:
            above[id] |= above[need]
    for id in reversed(order):
        for need in graph[id]:
            below[need] |= below[id]
    during = 0
    for stretch in stretches:
        before = after = -1
        for entry in stretch.breaking:
            before &= above[entry.id]
        for entry in stretch.breaking + stretch.mending:
            after &= -1 if entry.finished else below[entry.id]
        during |= ~(before | after)
    return {outline.entries[id] for id in order if during & bit[id]}
