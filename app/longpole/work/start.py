"""Checks the request, sets a run up, and tells how it ended."""

import os
import shutil
import signal
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from longpole.cli.client import Client
from longpole.core.wording import count
from longpole.work import ending, places
from longpole.work.attempt import environment, handover, preflight, processes
from longpole.work.attempt.run import Site
from longpole.work.display import Screen
from longpole.work.git import clone, merging, worktrees
from longpole.work.git.merging import Branch
from longpole.work.loop import Run
from longpole.work.options import Halt, Options
from longpole.work.service import Service
from longpole.work.streak import Streak

UNFINISHED, INTERRUPTED = 1, 130  # exit codes
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def vet(options: Options) -> Options:
    """Raises Halt for a request that cannot work. Returns it with the program as a worktree will find it."""
    if options.worktrees and options.in_place:
        raise Halt("Choose one of --worktrees and --in-place.")
    if options.setup and not options.worktrees:
        raise Halt("--setup prepares a fresh worktree, so it needs --worktrees.")
    if options.jobs > 1 and not (options.worktrees or options.in_place) and clone.root(Path.cwd()):
        raise Halt(
            f"{options.jobs} agents in one checkout would overwrite each other's files and check each other's "
            "half-done work. Add --worktrees to give each its own, or --in-place if the tasks keep apart."
        )
    handover.vet(options.command)
    program, *arguments = options.command
    if not shutil.which(program):
        if not options.setup or "/" not in program:  # --setup may yet install it
            raise Halt(f"{program} is not a program that can be run. Check its name, its mode and your PATH.")
    elif "/" in program:
        program = os.path.abspath(program)
    return replace(options, command=(program, *arguments))


def work(options: Options) -> int:
    """Returns the exit code."""
    screen, client = Screen(), Client(options.url)
    service = Service(client, options, screen.say)
    plan = service.once("GET", "plans", options.plan)
    env, folder, cwd = environment.environment(client), places.plan_folder(options.plan), Path.cwd()
    if not options.setup:  # it may install the check, which is then looked for in each worktree
        preflight.require(options.check, cwd, env)
    branch = Branch(clone.find(cwd, env), options.plan, plan["created_at"]) if options.worktrees else None
    warnings = list(merging.prepare(branch)) if branch else []
    if not options.setup:
        warnings += preflight.doubts(options.check)
    if handover.runs_text_as_code(options.command):
        warnings.append('A placeholder in a shell script runs task text as code. Use "$LONGPOLE_TASK_ID" and the like.')

    where = f"merging into {branch.name}" if branch else "in place"
    screen.say(f"Plan {options.plan}: {count(plan['tasks_total'], 'task')}, {options.jobs} at a time, {where}.", "bold")
    screen.say(f"Logs are in {folder}", "dim")
    for warning in warnings:
        screen.say(warning, "yellow")

    def recover() -> None:
        for note in worktrees.recover(branch.clone, folder, branch.ref) if branch else ():
            screen.say(note, "yellow")

    with ExitStack() as stack:
        locks = []
        if branch:
            recover()
            stack.callback(recover)  # for a run whose commands were still being stopped, or that died since
            cwd, lock = stack.enter_context(worktrees.home(folder))
            env, locks = dict(branch.clone.git.env), [lock]
        site = Site(service, env, stack.enter_context(processes.guarding(locks)), folder, cwd, branch)
        run = Run(site, screen, Streak(options.quick_failures))
        _hear_signals(run)
        with screen.live(lambda: service.once("GET", "plans", options.plan)["counts"]):
            run.work()
    return _conclude(run)


def _hear_signals(run: Run) -> None:
    def heard(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C leaves the rest to the guard
        run.interrupt()

    for number in _SIGNALS:
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # nohup
            signal.signal(number, heard)


def _conclude(run: Run) -> int:
    screen, service, branch = run.screen, run.site.service, run.site.branch
    screen.say("")
    if run.interrupted:
        screen.say("Interrupted. Unfinished tasks were given back; the same command goes on from here.", "yellow")
        return INTERRUPTED
    if run.halted is not None:
        screen.say(f"The run was stopped. {run.halted}", "red")
        return UNFINISHED
    until = run.given_up
    plan = service.insist(until, "GET", "plans", service.options.plan)
    counts = ", ".join(f"{number:,} {status}" for status, number in plan["counts"].items() if number)
    if plan["state"] == "succeeded":
        tokens_spent = f", {plan['tokens']:,} tokens" if plan["tokens"] else ""
        screen.say(f"Plan {plan['id']} is done: {counts}{tokens_spent}.", "bold green")
        for line in ending.result(branch, str(Path.cwd()), run.unchanged):
            screen.say(line)
        return 0
    state = {"stuck": "is stuck", "cancelled": "was cancelled"}.get(plan["state"], "is waiting for a person")
    screen.say(f"Plan {plan['id']} {state}: {counts}.", "bold red")
    if plan["state"] != "cancelled":
        screen.causes([*ending.causes(service, until), *ending.single_tries(service, until)])
        screen.say("Put that right, then run this command again.")
    if branch and branch.clone.git.maybe("rev-list", "-1", f"HEAD..{branch.ref}"):
        screen.say(f"The work accepted so far is on the branch {branch.name}.")
    return UNFINISHED
