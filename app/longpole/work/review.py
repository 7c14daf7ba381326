"""Has a second agent, or else a person, judge work that has passed its check."""

import os

from longpole.console.commands import on
from longpole.core.wording import count
from longpole.work import agents
from longpole.work.agents import handover, prompt
from longpole.work.agents.adapter import Access
from longpole.work.agents.conversation import Conversation
from longpole.work.attempt import Ended, LocalAttempt
from longpole.work.context import Context
from longpole.work.options import Options
from longpole.work.worktree import Worktree

_PART_CHARACTERS = 2_000
_TESTS_NAMED = 20


def second_opinion(
    context: Context, attempt: LocalAttempt, tree: Worktree | None, *, needed: bool
) -> Ended | str | None:
    """None if the work is accepted, or why it waits for a person. Ended if it is sent back, or has to wait for a limit.

    With no --reviewer, Claude Code or Codex is asked, and only if that is `needed` to let changed tests through.
    """
    options, checks, state = context.options, context.checks, attempt.state
    reviewer = options.reviewer or next(filter(agents.find, filter(None, [options.strong, options.agent])), ())
    if not (tree and state.base and reviewer and (options.reviewer or needed)):
        return "No reviewer has judged that." if needed else None
    (folder := attempt.folder / "review").mkdir()
    variables = handover.variables(attempt.job, folder, attempt.slot)
    result_file, work = folder / handover.RESULT, state.work or state.base
    diff = result_file.with_name("changes.diff")
    diff.write_bytes(os.fsencode(tree.clone.git.patch(state.base, work) + "\n"))
    tree.fill(work)  # a copy, which is thrown away
    tree.copy_from_checkout(agents.settings(reviewer))
    with attempt.log.open("ab") as log:
        log.write(b"--- reviewing\n")
    env = checks.environment(attempt, tree) | variables | {"LONGPOLE_DIFF_FILE": str(diff)}
    talk = Conversation(
        attempt, reviewer, options, tree.cwd, env, checks.to_guard, folder, Access(diff.parent, edits=False)
    )
    ended = talk.hold(prompt.review(attempt.job, state.summary, tree.path, diff, state.changed_tests, result_file))

    if ended and (ended.limited or ended.halts):
        return ended
    if not ended and talk.result.status == "succeeded":
        attempt.remarks.append("The reviewer accepted it.")
        return None
    if talk.result.status == "failed":
        feedback = talk.result.error or talk.words
        if options.reviewer:
            return Ended(attempt, "failed", f"The reviewer sent the work back.\n{feedback}")
        return f"The reviewer does not accept it: {feedback}"
    if ended and (talk.result.question or talk.result.status == "blocked"):
        return f"The reviewer asks: {ended.question}"
    return f"The reviewer gave no answer. {ended.error if ended and ended.error else talk.words}".strip()


def for_a_person(options: Options, attempt: LocalAttempt, files: int, reasons: list[str]) -> Ended:
    job, state = attempt.job, attempt.state
    if tests := state.changed_tests:
        more = f" and {len(tests) - _TESTS_NAMED} more" if tests[_TESTS_NAMED:] else ""
        reasons = [
            f"The check has passed only with its own changes to {', '.join(tests[:_TESTS_NAMED])}{more}.",
            *reasons,
        ]
    parts = [
        f"It changed {count(files, 'file')}.",
        *reasons,
        *(["Its summary:", state.summary] if state.summary else []),
    ]
    parts += [] if options.upload else [f"To see it: {on(options.url, 'diff', [job['plan'], job['id']])}"]
    attempt.note(review=True)
    return Ended(attempt, "released", question="\n\n".join(each[:_PART_CHARACTERS] for each in parts))
