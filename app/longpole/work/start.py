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

from longpole.client import Client, Stopped, Unreachable, path
from longpole.console import summaries
from longpole.console.commands import for_error
from longpole.console.notifier import Notifier
from longpole.core.wording import count
from longpole.work import checks, ending, environment, git
from longpole.work import context as contexts
from longpole.work.agents import handover
from longpole.work.checks import HERE
from longpole.work.context import Context
from longpole.work.display import Screen
from longpole.work.git import GitError
from longpole.work.loop import Run
from longpole.work.names import Names
from longpole.work.options import Halt, Options
from longpole.work.service import Service

UNFINISHED, INTERRUPTED = 1, 130  # exit codes
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ANSWER_SECONDS = 15


def vet(options: Options) -> Options:
    """Raises Halt for a request that cannot work. Returns it with the programs as a worktree will find them."""
    needing = [f"--{name}" for name in ("worktrees", "review", "reviewer", "remote") if getattr(options, name)]
    if options.in_place and needing:
        raise Halt(f"Choose one of {needing[0]} and --in-place.")
    worktrees = bool(needing)
    if not (worktrees or options.in_place) and (top := git.root(Path.cwd())):
        # Several agents in one checkout would overwrite each other, and a plan that has a branch must go on there.
        worktrees = options.jobs > 1 or bool(git.git_in(top).commit(f"refs/heads/{Names(options.plan, '').branch}"))
    if options.setup and not worktrees:
        raise Halt("--setup prepares a fresh worktree, so it needs --worktrees.")
    if options.strong_from is not None and not options.strong:
        raise Halt("--strong-from says which tasks go to --strong CMD, so it needs that.")
    if options.protect and options.no_protect:
        raise Halt("Choose one of --protect and --no-protect.")
    agent, reviewer, strong = (_found(each, options) for each in (options.agent, options.reviewer, options.strong))
    return replace(options, agent=agent, reviewer=reviewer, strong=strong, worktrees=worktrees)


def _found(command: tuple[str, ...], options: Options) -> tuple[str, ...]:
    if not command:
        return ()
    handover.vet(command)
    program, *arguments = command
    if not shutil.which(program):
        if not options.setup or "/" not in program:  # --setup may yet install it
            raise Halt(f"{program} is not a program that can be run. Check its name, its mode and your PATH.")
    elif "/" in program:
        program = os.path.abspath(program)
    return (program, *arguments)


def try_out(options: Options) -> str | None:
    """The error, if --setup or --check fails in a fresh worktree of HEAD. It needs no plan and no service."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("LONGPOLE_")}
    clone, names = git.find(Path.cwd(), env), Names("trying-out", "")
    clone.require_merging()
    trial = replace(options, check=options.check or "true", worktrees=True)
    with contexts.opened(Service(Client(options.url), trial, print), names, env, clone) as context:
        failure = context.checks.on_result(clone.git("rev-parse", "HEAD"), Event())
    return f"{failure.error}\n{failure.advice}".strip() if failure else None


def work(options: Options, plan_files: Callable[[str, str], list[Path]], last_task: str | None = None) -> int:
    """Returns the exit code. `plan_files` takes a plan's id and its `created_at`. `last_task` ends the run early."""
    screen, client, stopped = Screen(), Client(options.url, timeout=_ANSWER_SECONDS), Event()
    service = Service(client, options, lambda text: screen.say(text, "yellow"))
    plan = client.call("GET", path("plans", options.plan))
    names = Names.of(plan)
    with environment.for_commands(client, options.plan) as env:
        clone = git.find(Path.cwd(), env) if options.worktrees or git.root(Path.cwd()) else None
        with contexts.opened(service, names, env, clone, plan_files(names.plan, names.created_at)) as context:
            if not last_task:
                _prepare(context, screen, plan, env)
            run = Run(context, screen, last_task)
            live = screen.live(lambda: client.call("GET", path("plans", options.plan))["counts"])
            with (
                _hearing_signals(run, stopped) as heard,
                Notifier(client, names.plan, options.notify, screen.say) as notifier,
            ):
                try:
                    with suppress(Stopped), _checking_first(context, screen, stopped), live:
                        run.run()
                    view = None if last_task else _settle(run, stopped)
                except Exception as error:
                    notifier.send(f"The run of plan {names.plan} was stopped. {for_error(error)}")
                    raise
                if heard and heard[0] != signal.SIGINT:  # whoever presses Ctrl-C knows
                    notifier.send(f"The run of plan {names.plan} was stopped by {heard[0].name}.")
                elif run.halted:
                    notifier.send(f"The run of plan {names.plan} was stopped. {run.halted}")
            return _conclude(run, view, interrupted=bool(heard))


def _prepare(context: Context, screen: Screen, plan: Mapping[str, Any], env: Mapping[str, str]) -> None:
    options, branch = context.options, context.branch
    # --setup may install the check, which is then looked for in each worktree.
    warnings = [None if options.setup else checks.require_program(options.check, Path.cwd(), env)]
    warnings += branch.prepare() if branch else ()
    if branch:
        contexts.remember(context.names, options)
    if any(handover.runs_text_as_code(each) for each in (options.agent, options.reviewer, options.strong) if each):
        warnings.append('A placeholder in a shell script runs task text as code. Use "$LONGPOLE_TASK_ID" and the like.')
    how = f"merging into {branch.name}{f' on {branch.remote}' if branch.remote else ''}" if branch else "in place"
    screen.say(f"Plan {options.plan}: {count(plan['tasks_total'], 'task')}, {options.jobs} at a time, {how}.", "bold")
    screen.say(f"Logs are in {context.names.folder}", "dim")
    for warning in filter(None, warnings):
        screen.say(warning, "yellow")


@contextmanager
def _checking_first(context: Context, screen: Screen, stopped: Event) -> Iterator[None]:
    """Tell the user, before they leave, of a check that fails with no work done. Worktrees need not wait for it."""
    over, shell = Event(), context.checks

    def check(commit: str, until: Event) -> None:
        with suppress(Stopped, GitError, OSError):  # an attempt that needs the answer asks again, and reports these
            if failure := shell.before_work(commit, until):
                screen.say(ending.failing_at_start(failure), "yellow")

    if shell.folders:
        shell.folders.serve()
    if not context.follower:
        if shell.checkout:
            shell.checkout.require_others_work(stopped)
        if shell.need_no_task:
            screen.say("Running the check once before any work.", "dim")
        check(HERE, stopped)
        if stopped.is_set():
            raise Stopped
        yield
        return
    thread = Thread(target=check, args=[context.follower.follow(stopped), over])
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@contextmanager
def _hearing_signals(run: Run, stopped: Event) -> Iterator[list[signal.Signals]]:
    """The list gets each signal that comes."""
    heard: list[signal.Signals] = []

    def hear(number: int, _: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C leaves the rest to the guard
        heard.append(signal.Signals(number))
        stopped.set()
        run.stop("the run was interrupted")

    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    before = {each: signal.signal(each, hear) for each in _SIGNALS if not (each == signal.SIGHUP and under_nohup)}
    try:
        yield heard
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _settle(run: Run, stopped: Event) -> Any:
    """The plan's view, unless the run was stopped or has to be now."""
    try:
        if run.unmetered and run.context.service.plan(stopped)["state"] == "succeeded":
            run.halted = None
        if not (stopped.is_set() or run.halted):
            return ending.settled_plan(run.context, stopped)
    except Halt as error:
        run.halted = str(error)
    except (Stopped, Unreachable):
        if not stopped.is_set():
            raise
    return None


def _conclude(run: Run, plan: Any, *, interrupted: bool) -> int:
    screen, context, service = run.screen, run.context, run.context.service
    screen.say("")
    if interrupted:
        screen.say("Interrupted. Unfinished tasks were given back; the same command goes on from here.", "yellow")
        return INTERRUPTED
    if run.halted:
        screen.say(f"The run was stopped. {run.halted}", "red")
    elif not plan:
        return 0
    elif plan["state"] == "succeeded":
        spent = [f"{plan['tokens']:,} tokens"] if plan["tokens"] else []
        spent += [f"${plan['cost']:,.2f}"] if plan["cost"] else []
        screen.say(f"Plan {plan['id']} is done: {', '.join([summaries.counts(plan), *spent])}.", "bold green")
        screen.say("\n".join([*ending.time_spent(service), *ending.result(context, run.unchanged, whole=True)]))
        return 0
    else:
        state = {"stuck": "is stuck", "cancelled": "was cancelled"}.get(plan["state"], "is waiting for a person")
        screen.say(f"Plan {plan['id']} {state}: {summaries.counts(plan)}.", "bold red")
        for line in ending.time_spent(service):
            screen.say(line)
        if plan["state"] != "cancelled":
            screen.causes([*ending.causes(service, run.given_up), *ending.single_tries(service, run.given_up)])
            screen.say("Put that right, then run this command again.")
    for line in ending.result(context, run.unchanged, whole=False):
        screen.say(line)
    return UNFINISHED
