import json
import re

import pygraphviz
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from longpole.core.model import FINISHED, STATUSES
from longpole.formats.exports import ExportPlan, ExportTask, export, markdown_text
from longpole.schemas.fields import ID_PATTERN
from tests.formats.results import Result

AWKWARD = [
    '"]; a -> b', "<img src=x onerror=alert(1)>", "back\\", "end", "None", "no", "-", "a, b",
    "Phase 1", "phase-1", "batch2", "T001", "t001", "T1-T3", "[P] x", "x (done)", "x - done", "✅",
    "(deps: zz)", "`a`", "**a**", "&amp;", "1.", "1.1", "# x", "a:b", " a ", "无", "阶段1", "task-1",
    "Tasks: x", "after T001", "_a_", "a|b", "依赖：x",
]  # fmt: skip
TEXTS = st.sampled_from([*AWKWARD, "a\n## T9: b\n- Depends on: zz\n```", "[a](http://b)"]) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), max_size=8
)
IDS = TEXTS.filter(lambda text: re.fullmatch(ID_PATTERN, text))
SUMMARY = {"total_tasks": 2, "total_batches": 2, "critical_path_length": 2, "max_parallelism": 1}
quick = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@st.composite
def plans(draw):
    ids = draw(st.lists(IDS, min_size=1, max_size=5, unique=True))
    tasks = [
        ExportTask(
            id,
            draw(TEXTS),
            draw(TEXTS),
            draw(st.sampled_from(STATUSES)),
            [need for need in ids[:n] if draw(st.booleans())],
            draw(st.sampled_from([None, 1.0, 4.5])),
            draw(st.sampled_from([None, *ids[:n]])),
            draw(st.booleans()),
        )
        for n, id in enumerate(ids)
    ]
    return ExportPlan("p", draw(TEXTS), draw(TEXTS), tasks, [ids], SUMMARY)


def chain(ids):
    tasks = [ExportTask(id, f"{id}\n{id}", id, "ready", ids[:n][-1:], 2.0, None, False) for n, id in enumerate(ids)]
    return ExportPlan(ids[0], ids[0], ids[0], tasks, [[id] for id in ids], SUMMARY)


@pytest.mark.parametrize("format", ["handoff", "markdown"])
@quick
@given(plan=plans())
def test_an_export_imports_again_as_the_same_graph(format, plan):
    result = Result(export(plan, format)[0])
    assert result.reading.format == format
    assert result.needs == {task.id: set(task.depends_on) for task in plan.tasks}
    assert result.having("status") == {t.id: t.status for t in plan.tasks if t.status in FINISHED}
    for field in ("group", "milestone", "complexity"):
        assert result.having(field) == {t.id: getattr(t, field) for t in plan.tasks if getattr(t, field)}


def test_titles_and_descriptions_come_back_from_markdown():
    task = ExportTask("a", "Fix `x`: <b> (done)", "One\n\n```\n## T2: two\n```", "ready", [], None, None, False)
    back = Result(export(ExportPlan("p", "Shop", "Sell.", [task], [], SUMMARY), "markdown")[0])
    assert (back.reading.title, back.reading.description) == ("Shop", "Sell.")
    assert (back.tasks["a"]["title"], back.tasks["a"]["description"]) == (task.title, task.description)


def test_the_schedule_lists_each_batch_with_its_tasks():
    body, media_type = export(chain(["a", "b"]), "schedule")
    assert media_type == "application/json"
    assert json.loads(body)["summary"] == SUMMARY
    assert json.loads(body)["schedule"][1] == {
        "batch_id": 2,
        "tasks": [{"id": "b", "description": "b\nb", "complexity": 2}],
    }


@pytest.mark.parametrize("text", [*AWKWARD, "![a](b)", "- a", "~~a~~", "1) a", "snake_case", "---"])
def test_markdown_text_renders_as_itself(text):
    _, inline, _ = MarkdownIt("commonmark").enable("strikethrough").parse(markdown_text(text))
    assert [(token.type, token.content) for token in inline.children] == [("text", text.strip())]


def test_the_markdown_export_holds_no_markup_of_the_users():
    html = MarkdownIt("commonmark").render(export(chain(AWKWARD), "markdown")[0].decode())
    assert set(re.findall(r"<(\w+)", html)) == {"h1", "h2", "ul", "li", "pre", "code"}


def test_graphviz_reads_exactly_the_plans_nodes_and_edges():
    graph = pygraphviz.AGraph(string=export(chain(AWKWARD), "dot")[0].decode())
    assert (len(graph.nodes()), len(graph.edges())) == (len(AWKWARD), len(AWKWARD) - 1)


def test_mermaid_lines_hold_no_syntax_of_the_users():
    lines = export(chain(AWKWARD), "mermaid")[0].decode().splitlines()[1 : -len(STATUSES)]
    assert len(lines) == 2 * len(AWKWARD) - 1
    assert all(re.fullmatch(r'  n\d+(\["([\w ,./-]|#\d+;)*"\]:::ready| --> n\d+)', line) for line in lines)
