"""What a reader inferred or dropped, grouped by kind."""

from longpole.core import limits
from longpole.schemas.imports import Note

MESSAGES = {
    "milestone_added": "These milestones were added to stand for a phase, or for many prerequisites at once.",
    "parent_is_milestone": "These parents are milestones: they wait for their children, "
    "which inherit their prerequisites.",
    "order_implied": "These state no dependencies, so they wait for what comes before them in the file.",
    "no_prerequisites": "These have an `(id: ...)` and state no dependencies, so they wait for nothing.",
    "no_order": "No task states a dependency, and the order of the rows is no order of work, so none waits.",
    "parent_is_work": "These parents are open and are no epics, so each is a task that follows its children.",
    "parent_goes_first": "These parents hold the work that the tasks under them build on, so each comes first.",
    "waves_read": "The tasks run in the waves that this line lists.",
    "stories_side_by_side": "The file says that these stories need not wait for all those before them.",
    "optional": "These are optional. They have a low priority, and no required task waits for them.",
    "check_deferred": "These set up a new project, or can run while tests are meant to fail, "
    "so under `work` their check may be put off.",
    "order_overruled": "For these, the order of the file gave way to a dependency that contradicts it.",
    "prose_read": "Edges were read from the sentences on these lines.",
    "prose_unread": "These lines may state an order that could not be read. Add any edge that is missing.",
    "field_unread": "These have a field that sounds like an order, a gate or a limit, but was not read. "
    "Correct it, or edit the task.",
    "order_contradicted": "These lines seem to go against the order of the file, which was kept. A new plan is "
    "therefore a draft, and a merge that brings such a line pauses the plan. Check the order, then freeze or resume.",
    "for_a_person": "These seem to be steps for a person, so they need approval.",
    "finished_cycle": "These finished tasks lost an edge that closes a cycle.",
    "missing_dependency": "These name a task that is not in the file. The edge was dropped.",
    "own_dependency": "These name themselves or their own parent as a prerequisite. The edge was dropped.",
    "top_level_dependency": "These subtasks name an id that no sibling has, so it means a top-level task.",
    "cancelled_bypassed": "These are skipped, and their dependents wait for their prerequisites instead.",
    "held": "These need approval, since someone has them or parked them.",
    "held_by_parent": "These need approval, since their parent is finished or parked.",
    "unknown_status": "These need approval, since their status is not a known one.",
    "childless_epic": "These epics or milestones have nothing under them, so they need approval.",
    "gate": "These are not work but block open work, so they are milestones that need approval.",
    "not_work": "These rows are deleted or are not work, and were left out.",
    "not_task_file": "These files hold no task, and were left out.",
    "export_age": "This is an export of Beads' database, which Beads does not keep current by default. "
    "Work closed since would be handed out again, so run `bd export` first. The newest change in it is at",
    "dependencies_unlisted": "These have dependencies that the file only counts, so they need approval. "
    "Import the output of `bd export` instead.",
    "report_read": "Complexities were read from this report.",
    "report_unread": "This complexity report could not be read, and was ignored.",
    "not_blocking": "These have a link that sounds like an order but does not block in Beads. It is no edge.",
    "condition_ignored": "These wait for any one of several tasks. Here they wait for all.",
    "only_on_failure": "These are meant to run only if another task fails, so they need approval.",
    "parent_implied": "These belong to the parent that their dotted id names.",
    "parent_dropped": "These have several parents, or are their own ancestor. Each is in one group at most.",
    "id_made": "These have no id in the file. Theirs comes from the title, and changes if that does.",
    "id_repeated": "These repeat an earlier id, so they got a suffix. References mean the first.",
    "row_repeated": "These appear more than once. The row that was updated last was taken.",
    "not_tasks": "The checkboxes or headings on these lines were not taken as tasks.",
    "text_left_out": "The sections on these lines follow the preamble and belong to no task. Their text was left out.",
    "paths_inferred": "The paths in the text of these became their `writes`.",
    "value_ignored": "These have a priority, complexity, estimate or path that cannot be scheduled by. "
    "It is kept in their text or metadata.",
    "title_shortened": "These titles were too long. The whole title opens the description.",
    "tag_chosen": "This is the only tag that has tasks.",
    "left_out": "These are not needed by the part that was asked for, and were left out.",
}
_QUOTE_CHARACTERS = 160


class Notes:
    def __init__(self) -> None:
        self._found: dict[str, dict[str, str]] = {}

    def add(self, kind: str, where: str, quote: str = "") -> None:
        """Record an id or a line, with the words that the user should see."""
        self._found.setdefault(kind, {}).setdefault(where, quote)

    def quotes(self, kind: str) -> list[str]:
        return list(self._found.get(kind, {}).values())

    def withdraw(self, kind: str, where: str) -> None:
        self._found.get(kind, {}).pop(where, None)

    def listed(self) -> list[Note]:
        notes = []
        for kind, found in filter(lambda pair: pair[1], self._found.items()):
            ids = list(found)[: limits.IDS_SHOWN]
            quotes = "".join(f' {where}: "{found[where][:_QUOTE_CHARACTERS]}".' for where in ids if found[where])
            notes.append(Note(kind=kind, message=MESSAGES[kind] + quotes, ids=ids, total=len(found)))
        return notes
