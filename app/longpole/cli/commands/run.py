"""`longpole run`, which does all that comes before `longpole work`, and `longpole stop`."""

import inspect
import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from longpole.cli import background, disk, links, output, project
from longpole.cli.commands import files, refine, work
from longpole.cli.commands.batches import Tag
from longpole.cli.output import Url
from longpole.client import DEFAULT_URL, Client, Refused
from longpole.console import commands
from longpole.core.wording import count

if TYPE_CHECKING:
    from longpole.schemas.imports import Imported

_JOBS = 4  # proposed on a first run
_UNDER_WAY_SECONDS = 10
# These notes of an import are not shown, so that those which need a look stand out.
_ROUTINE_NOTES = ("milestone_added", "parent_is_milestone", "order_implied", "paths_inferred", "prose_read", "id_made")


def run(
    ctx: typer.Context,
    target: Annotated[
        str | None, typer.Argument(metavar="[FILE|PLAN]", help="Default: the one plan of this repository.")
    ] = None,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- AGENT...]", help="Default: `agent` in longpole.toml.")
    ] = None,
    id: Annotated[str | None, typer.Option(help="The plan's id. Default: the name of the repository or file.")] = None,
    tag: Tag = None,
    detach: Annotated[bool, typer.Option(help="Go on in the background, whatever happens to this terminal.")] = False,
    **options: Any,
) -> None:
    """Import a plan file, and have agents work on it.

    longpole run PLAN.md

    It starts the service if none runs, and takes its options from longpole.toml. Run it again to go on.
    """
    root = disk.repository(Path.cwd())
    if not (root or options["in_place"]):
        output.fail("This is no git repository, so the agents cannot work apart. Run `git init`, or add --in-place.")
    options |= {"command": command, "worktrees": not options["in_place"]}
    is_first = output.can_ask() and not project.path().exists()
    if not (command or (is_first and project.found(Path.cwd())["agent"])):
        output.fail(f"Name an agent, as in `longpole run PLAN.md -- claude`, or set `agent` in {project.FILE}.")

    url = options["url"] = background.ensure_service(options["url"])
    client = Client(url)
    plan, imported = _plan(client, root or Path.cwd(), target, id, tag)
    if (process := background.run_of(url, plan)) and process.pid != os.getpid():
        return _say_how_to_follow(url, plan, process, "already runs")
    is_new = bool(imported and imported["created"])
    if is_first and (is_new or not command):
        options |= _propose(root or Path.cwd(), plan, options)
    if imported and is_new and files.is_one_chain(imported):
        _offer_refining(client, plan, options)
    if client.plan(plan)["state"] == "draft":
        if not (output.can_ask() and output.confirm(f"{plan} is a draft. Freeze it, and start the work?")):
            output.fail(f"{plan} is a draft. Check it, and accept it with `{commands.on(url, 'freeze', [plan])}`.")
        client.control_plan(plan, "freeze")
    if detach:
        return _detach(client, plan, ctx.meta["words"])
    return work.work(plan, **options)


def _plan(
    client: Client, root: Path, target: str | None, id: str | None, tag: str | None
) -> tuple[str, "Imported | None"]:
    """The plan's id, and the reply to its import if a file was named or found."""
    if target is None and id and (linked := links.of_plan(id, client)):
        target = linked[0].file
    if target is None:
        target, id, tag = _only_plan(client, root, id)
    elif not os.path.isfile(target):
        try:
            return client.plan(target)["id"], None
        except Refused:
            if not os.path.isdir(target):
                output.fail(f"{target} is neither a file nor a plan. `longpole import` and `longpole plans` list them.")
    file = Path(os.path.relpath(target))
    plan = files.send(client, file, id, update=True, alike=True, tag=tag, retries=files.RETRIES)
    if plan["changed"]:
        done = "Imported" if plan["created"] else "Merged"
        output.say(f"{done} {file} ({plan['format']}). {output.standing(plan)}")
        output.notes(note for note in plan["notes"] if note["kind"] not in _ROUTINE_NOTES)
    return plan["id"], plan


def _only_plan(client: Client, root: Path, id: str | None) -> tuple[str, str | None, str | None]:
    """The file, id and tag of the one plan that is under way here, or else of the one file with open tasks."""
    plans = [(link, client.plan(link.plan)["state"]) for link in links.within(root, client)]
    choices: list[tuple[str, str | None, str | None]] = [
        (link.file, id or link.plan, link.tag)
        for link, state in plans
        if state not in ("succeeded", "cancelled") and os.path.exists(link.file)
    ]
    choices = choices or [(each["file"], id, each["tag"]) for each in files.plans_in(root) if each["open"]]
    if not choices:
        output.fail(
            f'No plan with open tasks was found in {root}. Name a file, or try `longpole plan "GOAL" -- claude`.'
        )
    if len(choices) > 1:
        for file, plan, tag in choices:
            words = [os.path.relpath(file), *(["--id", plan] if plan else []), *(["--tag", tag] if tag else [])]
            output.say(f"  {commands.command(client.url, 'run', *words)}", err=True)
        output.fail(f"There are {count(len(choices), 'plan')} here. Choose one of the commands above.")
    return choices[0]


def _propose(root: Path, plan: str, options: dict[str, Any]) -> dict[str, Any]:
    """Offer a longpole.toml, and return the options that it adds. What was given on the command line stands."""
    from longpole.work import start
    from longpole.work.options import Halt, Options

    given = {"agent": options["command"], "setup": options["setup"], "check": options["check"]}
    values = project.found(root) | {name: value for name, value in given.items() if value}
    if options["in_place"] or options["check"]:
        values["setup"] = options["setup"]  # the one that was found belongs to the check that was found
    values["jobs"] = options["jobs"] if options["jobs"] > 1 or options["in_place"] else _JOBS
    output.say(f"This repository has no {project.FILE} yet. Here is one:", "yellow")
    output.block(text := project.text(values), "  ")
    error = None
    if values["check"] and not options["in_place"]:
        output.say("Trying it in a fresh worktree.", "bright_black")
        try:
            error = start.try_out(Options(plan, options["url"], setup=values["setup"], check=values["check"]))
        except Halt as halt:
            error = str(halt)
        output.block(error or "The check passes.")
    elif not values["check"]:
        output.say("No tests were found. With no `check`, all that an agent calls done is merged.", "yellow")
    if not output.confirm(f"Write {project.FILE}{' anyway' * bool(error)}, and go on?", default=not error):
        if not options["command"]:
            output.fail(f"Write your own {project.FILE}, or give options: `longpole run --check CMD -- AGENT`.")
        return {}
    with disk.about(project.path()):
        project.path().write_text(text, "utf-8")
    return {"command": values.pop("agent"), **values}


def _offer_refining(client: Client, plan: str, options: dict[str, Any]) -> None:
    agent, chain = options["command"], f"{plan} is one chain, so only one agent works at a time."
    if not output.can_ask() or options["jobs"] == 1:
        way = commands.command(client.url, "refine", plan, "--", *agent)
        output.prose(f"{chain} To find what can run side by side: {way}")
    elif output.confirm(f"{chain} Have {Path(agent[0]).name} find what can run side by side?"):
        with suppress(typer.Exit):  # it has said why, and the file's order will do
            refine.offer(client, plan, agent, options["jobs"])


def _detach(client: Client, plan: str, words: list[str]) -> None:
    """Run the same command again where it has no terminal. All that it could ask has been settled."""
    at, before = words.index("--") if "--" in words else len(words), client.plan(plan)["last_seq"]
    process = background.start_run(client.url, plan, ["run", *words[:at], "--no-detach", *words[at:]])
    # Whatever stops a run at its start should be seen before the user leaves.
    background.wait(lambda: not process.is_alive() or client.plan(plan)["last_seq"] > before, _UNDER_WAY_SECONDS)
    if process.is_alive():
        return _say_how_to_follow(client.url, plan, process, "runs")
    output.block(process.printed())
    raise typer.Exit(os.waitstatus_to_exitcode(os.waitpid(process.pid, 0)[1]))


def _say_how_to_follow(url: str, plan: str, process: background.Process, runs: str) -> None:
    output.say(f"{plan} {runs} in the background.", "green")
    files.show_steps(
        url, {"Follow it": ["watch", plan], "Or in your browser": ["open", plan], "End it": ["stop", plan]}
    )
    output.say(f"{'Read what it prints:':30}tail -f {shlex.quote(str(process.log))}")


def stop(
    plan: Annotated[str | None, typer.Argument(metavar="[PLAN]", help="The plan of a run with --detach.")] = None,
    all_: Annotated[bool, typer.Option("--all", help="Every such run, and the background service.")] = False,
    url: Url = DEFAULT_URL,
) -> None:
    """End a detached run. Its unfinished tasks are given back."""
    if all_ == (plan is not None):
        raise typer.BadParameter("Give a PLAN, or else --all.")
    runs = background.runs() if plan is None else [(plan, background.run_of(Client(url).url, plan))]
    chosen = [(f"the run of {name}", process) for name, process in runs if process]
    if all_ and (service := background.service()):
        chosen.append(("the service", service))  # last, as the runs report to it
    if not chosen and plan is not None:
        output.fail(f"No run of {plan} was detached on this machine. `longpole pause` holds a plan wherever it runs.")
    for name, process in chosen:
        if not process.stop():
            output.fail(f"Asked {name} to end, but it has not yet (process {process.pid}). See {process.log}.")
        output.say(f"Stopped {name}.")
    if not chosen:
        output.say("Nothing runs in the background.")


def register(cli: typer.Typer) -> None:
    # `run` takes every option of `work`, where they are declared.
    own = [each for each in inspect.signature(run).parameters.values() if each.name != "options"]
    shared = [each for each in inspect.signature(work.work).parameters.values() if each.name not in ("plan", "command")]
    run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    cli.command(cls=project.Configured)(run)
    cli.command()(stop)
