"""Plain `--help`. Loading rich to draw it would take longer than all the rest of the command."""

from typing import Any

import typer
from typer.core import TyperGroup


class _Sections(TyperGroup):
    """Keeps the panels, which typer drops along with rich."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            if not command.hidden:
                panel = getattr(command, "rich_help_panel", None)
                rows = sections.setdefault(panel if isinstance(panel, str) else "Commands", [])
                rows.append((name.ljust(8), command.get_short_help_str(2 * formatter.width)))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def make_plain(cli: typer.Typer) -> None:
    cli.rich_markup_mode, cli.info.cls = None, _Sections
