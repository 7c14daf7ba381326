"""The commands that work on plans, and where `--help` shows them."""

from collections.abc import Callable

import typer

from longpole.cli.commands import (
    batches,
    change,
    edit,
    files,
    look,
    people,
    plan,
    refine,
    show,
    skill,
    sync,
    time,
    watch,
)
from longpole.client.calls import Control

_ON_TASK = {
    "approve": "Let a task that needs approval be dispatched.",
    "reject": "Skip a task that needs approval.",
    "reclaim": "End the lease of a worker that is dead.",
}
_ON_PLAN: dict[Control, str] = {
    "pause": "Dispatch nothing more. Running tasks may still report.",
    "resume": "Undo a pause.",
    "freeze": "Make a draft active.",
}


def register(cli: typer.Typer) -> None:
    command: Callable[..., None]
    panel = "Plan files"
    cli.command("import", rich_help_panel=panel)(files.import_)
    for command in (plan.plan, refine.refine, sync.sync, files.export, batches.batches):
        cli.command(rich_help_panel=panel)(command)
    cli.add_typer(skill.skill, name="skill", rich_help_panel=panel)

    views = (people.inbox, look.plans, look.tasks, show.show, look.explain, watch.watch)
    for command in (*views, time.forecast, time.advise, time.report, look.pools, look.agents):
        cli.command(rich_help_panel="Look")(command)

    panel = "Change tasks"
    for command in (change.add, edit.edit, people.answer, change.retry, change.skip, change.done, change.reopen):
        cli.command(rich_help_panel=panel)(command)
    for verb, about in _ON_TASK.items():
        cli.command(verb, help=about, rich_help_panel=panel)(change.on_task(verb))
    edge = typer.Typer(help="Add or revoke an edge.", no_args_is_help=True)
    edge.command("add")(change.add_edge)
    edge.command("revoke")(change.revoke_edge)
    cli.add_typer(edge, name="edge", rich_help_panel=panel)

    panel = "Change plans, pools and agents"
    for control, about in _ON_PLAN.items():
        cli.command(control, help=about, rich_help_panel=panel)(change.on_plan(control))
    for command in (change.cancel, change.delete, change.pool, change.agent):
        cli.command(rich_help_panel=panel)(command)
