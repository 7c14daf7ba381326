"""The commands that read and write plan files."""

import typer

from longpole.cli.commands import batches, files, plan, refine, skill, sync

_PANEL = "Plan files"


def register(cli: typer.Typer) -> None:
    cli.command("import", rich_help_panel=_PANEL)(files.import_)
    for command in (plan.plan, refine.refine, sync.sync, files.export, batches.batches):
        cli.command(rich_help_panel=_PANEL)(command)
    cli.add_typer(skill.skill, name="skill", rich_help_panel=_PANEL)
