import json

from longpole.formats import write_back as writer
from tests.formats.results import Result, refusal, write_back

SUPERPOWERS = """\
# Garden Implementation Plan
> REQUIRED SUB-SKILL: Use superpowers:executing-plans
### Stage 1: How water flows
## Chunk 1: Ground
### Task 1: Dig
- [x] **Step 1: Write the failing test**
- [x] **Step 2: Commit**
### Task 2: Sow
**Files:**
- Create: `src/sow.py`
- Modify: `src/bed.py:12-40`

- [x] **Step 1: Write the failing test** like `tests/other.py`
- [ ] **Step 2: Commit**
### Task 3: Water
**Depends on:** Task 2, Python
**Step 1: Pour**
## Verification
- [ ] It grows
"""
EPICS = """\
# Garden
## Epic List
### Epic 1: Beds
Make beds.
### Epic 2: Fruit
### Epic 3: Paths
## Epic 1: Beds
### Story 1.1: Dig
- [ ] Two beds
### Story 1.2: Sow
## Epic 3: Paths
## Story 3.1: Gravel
**Prerequisites:** Story 1.1 (the beds), Epic 1 complete
"""


def test_a_superpowers_task_writes_its_files_and_is_done_when_its_steps_are():
    result = Result(SUPERPOWERS)
    assert result.reading.format == "superpowers"
    assert (list(result.tasks), result.ready) == (["task-1", "task-2", "task-3"], {"task-2"})
    assert result.having("writes") == {"task-2": ["src/sow.py", "src/bed.py"]}
    assert not result.having("metadata")


def test_superpowers_progress_goes_into_the_steps_or_else_the_heading():
    written = write_back(SUPERPOWERS, {"task-2": "succeeded", "task-3": "succeeded"}).data.decode()
    assert written == SUPERPOWERS.replace("[ ] **Step 2", "[x] **Step 2").replace("3: Water", "3: Water (done)")


def test_bmad_epics_are_listed_twice_but_imported_once():
    result = Result(EPICS)
    assert (result.reading.format, result.ready - {"epic-2"}) == ("bmad", {"1.1"})
    assert result.having("group") == {"1.1": "epic-1", "1.2": "epic-1", "3.1": "epic-3"}
    assert (result.needs["3.1"], result.having("needs_approval")) == ({"epic-1", "1.1"}, {"epic-2": True})
    assert result.tasks["epic-1"]["description"] == "Make beds."


def test_older_bmad_stories_are_in_bold():
    result = Result("## Epic 1: Beds\n**Story 1.1: Dig** ✅\nAs a gardener\n\n**Story 1.2: Sow**\n")
    assert (result.ready, result.tasks["1.1"]["description"]) == ({"1.2"}, "As a gardener")


def test_bmad_progress_is_read_from_and_written_to_the_sprint_status():
    status = "development_status:\n  epic-1: in-progress\n  1-1-dig: done\n  1-2-sow: ready-for-dev  # soon\n"
    body = json.dumps({"files": {"epics.md": EPICS, "sprint-status.yaml": status}}).encode()
    assert Result(body).ready - {"epic-2"} == {"1.2"}
    assert writer.write_back(body, {"1.2": "succeeded", "3.1": "succeeded"}).files == {
        "sprint-status.yaml": status.replace("ready-for-dev", "done").encode(),
        "epics.md": EPICS.replace("Gravel", "Gravel (done)").encode(),
    }


def test_stories_with_no_numbers_and_a_stories_yaml_are_refused_by_what_they_are():
    assert "stories need numbers" in refusal("# Farm\n## `EPIC-WATER`\n### `STORY-TANK` stores the rain\n")
    for name in ("", "specs/a/stories.yaml"):
        assert "BMAD's stories.yaml" in refusal('- id: "1"\n  title: Tank\n  spec_checkpoint: true\n', name=name)
