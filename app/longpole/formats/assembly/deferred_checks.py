"""Marks with `defer_check` the tasks after which a project's check cannot be expected to pass yet.

A new project fails its check until it has a test, and tests that are written first fail until their code exists.
Each such stretch of the plan is a `_Stretch`. Whatever can run during one is marked, and the task that ends it is not.
Only the tests that must fail may break a check that passes. The others are excused only while it fails without them.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from longpole.formats.assembly.cycles import postorder
from longpole.formats.assembly.outline import Entry, Outline

# Comparing every pair of tasks takes a bit for each. In a larger plan, only those that break the check are marked.
_COMPARED_UP_TO = 5_000
_NEW_PROJECT = re.compile(
    r"\b(?:init(?:iali[sz]e)?|scaffold|bootstrap|set ?up)\b.{0,40}\b(?:project|monorepo|(?:git |the )repo\w*)\b(?! m)"
    r"|\b(?:create|make|set ?up)\b.{0,40}\b(?:project|repo\w*)(?:'s)? (?:structure|folders|director|skeleton|layout)"
    r"|\b(?:create|start) (?:a |the )?new .{0,20}project|\bproject (?:set ?up|scaffold|initiali[sz]ation|skeleton)"
    r"|\bcreate .{0,20}(?:pyproject\.toml|package\.json|go\.mod|cargo\.toml)|初始化.{0,20}项目|项目初始化",
    re.I,
)
_SETUP = re.compile(r"set ?up|scaffold|bootstrap|initiali[sz]|初始化", re.I)
_TEST = re.compile(r"(?<![a-z])tests?(?![a-z])|测试", re.I)
_WRITES_TEST = re.compile(
    r"^\W*tests?\b|\b(?:write|add|create|unit|contract|integration)\b.{0,40}?\btests?\b(?!/)", re.I
)
_TEST_TOOLING = re.compile(
    r"\btests? (?:framework|infrastructure|runner|director|folder|environment|config|fixture)", re.I
)
_FIRST = re.compile(r"\b(?:first|fail\w*|tdd|red)\b", re.I)
_MUST_FAIL = re.compile(
    r"\b(?:write|add|create)\b.{0,20}\bfailing\b|\b(?:must|should|expected to|they) fail\b(?! (?:with|if|when|for))"
    r"|\btests? first\b",
    re.I,
)
_RED = re.compile(r"(?:^\W*|[(\[])RED\b|\bRED (?i:tests?|phase)\b|(?i:\btests?\b).{0,80}\bRED\b")
_GREEN = re.compile(r"\bRED\W{1,4}(?:then |and |to )?GREEN\b")
_EXPECTED = re.compile(r"Expected\W{1,5}(?:\w+ ){0,3}?(FAIL|PASS)")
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
    tests_first = list(_tests_first(outline, parts))
    must_fail = {entry for stretch in tests_first for entry in stretch.breaking}
    stretches = [
        stretch
        for stretch in (*_new_project(outline, parts), *tests_first)
        if not all(entry.finished for entry in stretch.breaking + stretch.mending)
    ]
    marked = {entry for stretch in stretches for entry in stretch.breaking}
    if stretches and outline.in_order and len(outline.entries) <= _COMPARED_UP_TO:
        marked |= _running_during(outline, stretches)
    for entry in work:
        if entry in marked and not entry.finished and len(work) > 1:
            entry.metadata["defer_check"] = entry in must_fail or "if_failing"
            outline.notes.add("check_deferred", entry.id)


def _new_project(outline: Outline, parts: dict[str, list[Entry]]) -> Iterator[_Stretch]:
    for top, first in list(parts.items())[:1]:
        title = outline.entries[top].title
        starts = [n for n, entry in enumerate(first[:3]) if _NEW_PROJECT.search(entry.title)]
        if starts or _NEW_PROJECT.search(title):
            setup = first if _SETUP.search(title) or not starts else first[: starts[-1] + 1]
            later = [entry for part in parts.values() for entry in part][len(setup) :]
            tested = next((n for n, entry in enumerate(later) if _writes_test(outline, entry)), -1)
            yield _Stretch(setup, later[: tested + 1])


def _writes_test(outline: Outline, entry: Entry) -> bool:
    # Task Master gives a task its own tests, which also cover its subtasks.
    if any("## Test strategy" in each.description for each in (entry, outline.entries[entry.parent or entry.id])):
        return True
    return bool(_WRITES_TEST.search(_TEST_TOOLING.sub("", f"{entry.title}\n{entry.description}")))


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
    if _RED.search(entry.title):
        return not _GREEN.search(entry.title)
    headings = (entry.section, outline.entries[entry.parent].title if entry.parent else "")
    if any(_TEST.search(each) and _FIRST.search(each) and "implement" not in each[:30].lower() for each in headings):
        return True
    # Superpowers says what each run of the tests should show. Most of its tasks go from red to green by themselves.
    ends_red = "MUST FAIL" in entry.description or _EXPECTED.findall(entry.description)[-1:] == ["FAIL"]
    return bool(_TEST.search(entry.title) and (ends_red or _MUST_FAIL.search(entry.title)))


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
