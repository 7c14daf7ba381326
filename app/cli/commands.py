"""The commands that work on plans, and where `--help` shows them."""

from collections.abc import Callable

import typer

from app.cli import actions, batches, files, sync, views, watch

_ON_TASK = {
    "approve": "Let a task that needs approval be dispatched.",
    "reject": "Skip a task that needs approval.",
    "reclaim": "End the lease of a worker that is dead.",
}
_ON_PLAN = {
    "pause": "Dispatch nothing more. Running tasks may still report.",
    "resume": "Undo a pause.",
    "freeze": "Make a draft active.",
    "cancel": "Let running tasks end, then skip the rest.",
}


def register(cli: typer.Typer) -> None:
    command: Callable[..., None]
    panel = "Plan files"
    cli.command("import", rich_help_panel=panel)(files.import_)
    for command in (sync.sync, files.export, batches.batches):
        cli.command(rich_help_panel=panel)(command)

    for command in (views.plans, views.tasks, views.explain, views.forecast, watch.watch, views.pools, views.agents):
        cli.command(rich_help_panel="Look")(command)

    panel = "Change tasks"
    for command in (actions.add, actions.retry, actions.skip, actions.done, actions.reopen):
        cli.command(rich_help_panel=panel)(command)
    for verb, about in _ON_TASK.items():
        cli.command(verb, help=about, rich_help_panel=panel)(actions.on_task(verb))
    edge = typer.Typer(help="Add or revoke an edge.", no_args_is_help=True)
    edge.command("add")(actions.add_edge)
    edge.command("revoke")(actions.revoke_edge)
    cli.add_typer(edge, name="edge", rich_help_panel=panel)

    panel = "Change plans and pools"
    for verb, about in _ON_PLAN.items():
        cli.command(verb, help=about, rich_help_panel=panel)(actions.on_plan(verb))
    for command in (actions.delete, actions.pool):
        cli.command(rich_help_panel=panel)(command)
