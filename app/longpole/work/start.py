"""Checks the request, sets a run up, and tells how it ended."""

import os
import shutil
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import Event, Thread
from typing import Any

from longpole.client import Client, Unreachable, path
from longpole.console import plans
from longpole.console.notifier import Notifier
from longpole.core.wording import count
from longpole.work import ending
from longpole.work.attempt import context as contexts
from longpole.work.attempt import environment, handover, preflight
from longpole.work.attempt.context import Context
from longpole.work.attempt.state import Stopped
from longpole.work.display import Screen
from longpole.work.git import clone
from longpole.work.git.branch import Branch
from longpole.work.git.clone import GitError
from longpole.work.loop import Run
from longpole.work.options import Halt, Options
from longpole.work.places import Places
from longpole.work.service import Service
from longpole.work.streak import Streak

UNFINISHED, INTERRUPTED = 1, 130  # exit codes
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ANSWER_SECONDS = 15


def vet(options: Options) -> Options:
    """Raises Halt for a request that cannot work. Returns it with the program as a worktree will find it."""
    needing_worktrees = {"--worktrees": options.worktrees, "--review": options.review, "--remote": options.remote}
    if options.in_place and (other := next((name for name, given in needing_worktrees.items() if given), None)):
        raise Halt(f"Choose one of {other} and --in-place.")
    worktrees = any(needing_worktrees.values())
    if not (worktrees or options.in_place) and (top := clone.root(Path.cwd())):
        # Several agents in one checkout would overwrite each other, and a plan that has a branch must go on there.
        worktrees = options.jobs > 1 or bool(clone.git_in(top).commit(f"refs/heads/{Places(options.plan, '').branch}"))
    if options.setup and not worktrees:
        raise Halt("--setup prepares a fresh worktree, so it needs --worktrees.")
    handover.vet(options.command)
    program, *arguments = options.command
    if not shutil.which(program):
        if not options.setup or "/" not in program:  # --setup may yet install it
            raise Halt(f"{program} is not a program that can be run. Check its name, its mode and your PATH.")
    elif "/" in program:
        program = os.path.abspath(program)
    return replace(options, command=(program, *arguments), worktrees=worktrees)


def work(options: Options, plan_files: Callable[[str, str], list[Path]]) -> int:
    """Returns the exit code. `plan_files` takes a plan's id and its `created_at`."""
    screen, client, stopped = Screen(), Client(options.url, timeout=_ANSWER_SECONDS), Event()
    service = Service(client, options, screen.say)
    plan = client.call("GET", path("plans", options.plan))
    where = Places.of(plan)
    with environment.for_commands(client, options.plan) as env:
        branch = _prepare(service, screen, plan, env)
        with contexts.opened(service, where, env, branch, plan_files(where.plan, where.created_at)) as context:
            run = Run(context, screen, Streak(options.quick_failures))
            _hear_signals(run, stopped)
            live = screen.live(lambda: client.call("GET", path("plans", options.plan))["counts"])
            with suppress(Stopped), _checking_first(context, screen, stopped), live:
                run.work()
            return _conclude(run, stopped)


def _prepare(service: Service, screen: Screen, plan: Mapping[str, Any], env: Mapping[str, str]) -> Branch | None:
    options, where = service.options, Places.of(plan)
    if not options.setup:  # it may install the check, which is then looked for in each worktree
        preflight.require(options.check, Path.cwd(), env)
    where.create()
    branch = None
    warnings: list[str] = []
    if options.worktrees:
        branch = Branch(clone.find(Path.cwd(), env), where, options.remote, lambda text: screen.say(text, "yellow"))
        warnings += branch.prepare()
    if not options.setup:
        warnings += preflight.doubts(options.check)
    if handover.runs_text_as_code(options.command):
        warnings.append('A placeholder in a shell script runs task text as code. Use "$LONGPOLE_TASK_ID" and the like.')

    how = f"merging into {branch.name}{f' on {branch.remote}' if branch.remote else ''}" if branch else "in place"
    screen.say(f"Plan {options.plan}: {count(plan['tasks_total'], 'task')}, {options.jobs} at a time, {how}.", "bold")
    screen.say(f"Logs are in {where.folder}", "dim")
    for warning in warnings:
        screen.say(warning, "yellow")
    return branch


@contextmanager
def _checking_first(context: Context, screen: Screen, stopped: Event) -> Iterator[None]:
    """Tell the user, before they leave, of a check that fails with no work done. Worktrees need not wait for it."""
    over = Event()

    def check(commit: str, until: Event) -> None:
        with suppress(Stopped, GitError, OSError):  # an attempt that needs the answer asks again, and reports these
            if failure := context.checks.before_work(commit, until):
                screen.say(ending.failing_at_start(failure), "yellow")

    if not context.repository:
        if context.checkout:
            context.checkout.require_others_work(stopped)
        if context.checks.need_no_task:
            screen.say("Running the check once before any work.", "dim")
        check("", stopped)
        if stopped.is_set():
            raise Stopped
        yield
        return
    context.repository.folders.serve()
    thread = Thread(target=check, args=[context.repository.follower.follow(stopped), over])
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def _hear_signals(run: Run, stopped: Event) -> None:
    def heard(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C leaves the rest to the guard
        stopped.set()
        run.interrupt()

    for number in _SIGNALS:
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # nohup
            signal.signal(number, heard)


def _conclude(run: Run, stopped: Event) -> int:
    screen, context, service, halted = run.screen, run.context, run.context.service, run.halted
    if not (run.interrupted or halted):
        try:
            plan = ending.settled_plan(context, stopped)
        except Halt as error:
            halted = str(error)
            with Notifier(service.client, context.places.plan, service.options.notify, screen.say) as notifier:
                notifier.send(f"The run of plan {context.places.plan} was stopped. {halted}")
        except (Stopped, Unreachable):
            if not run.interrupted:
                raise
    screen.say("")
    if run.interrupted:
        screen.say("Interrupted. Unfinished tasks were given back; the same command goes on from here.", "yellow")
        return INTERRUPTED
    if halted:
        screen.say(f"The run was stopped. {halted}", "red")
        return UNFINISHED
    if plan["state"] == "succeeded":
        spent = [f"{plan['tokens']:,} tokens"] if plan["tokens"] else []
        spent += [f"${plan['cost']:,.2f}"] if plan["cost"] else []
        screen.say(f"Plan {plan['id']} is done: {', '.join([plans.counts(plan), *spent])}.", "bold green")
        screen.say("\n".join([*ending.time_spent(service), *ending.result(context, run.unchanged)]))
        return 0
    state = {"stuck": "is stuck", "cancelled": "was cancelled"}.get(plan["state"], "is waiting for a person")
    screen.say(f"Plan {plan['id']} {state}: {plans.counts(plan)}.", "bold red")
    for line in ending.time_spent(service):
        screen.say(line)
    if plan["state"] != "cancelled":
        screen.causes([*ending.causes(service, run.given_up), *ending.single_tries(service, run.given_up)])
        screen.say("Put that right, then run this command again.")
    for line in ending.partial_result(context):
        screen.say(line)
    return UNFINISHED
