"""`longpole skill`: the instructions that teach Claude Code and Codex to plan and work with Longpole."""

import os
from pathlib import Path
from typing import Annotated

import typer

from longpole.cli import disk, output

_SKILL = Path(__file__).with_name("SKILL.md")

skill = typer.Typer(help="Teach Claude Code and Codex to use Longpole.", no_args_is_help=True)


@skill.command()
def install(
    project: Annotated[bool, typer.Option("--project", help="Into this repository, not your home folder.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a copy that differs.")] = False,
) -> None:
    """Put the skill where Claude Code and Codex find it."""
    base = (disk.repository(Path.cwd()) or Path.cwd()) if project else Path.home()
    claude = Path((not project and os.environ.get("CLAUDE_CONFIG_DIR")) or base / ".claude")
    folders = {"Claude Code": claude, "Codex": base / ".agents"}
    files = {agent: folder / "skills" / "longpole" / "SKILL.md" for agent, folder in folders.items()}
    text = _SKILL.read_bytes()
    for file in files.values():
        with disk.about(file):
            if not force and file.exists() and file.read_bytes() != text:
                output.fail(f"{file} was edited, or is another version's. Replace it with --force.")
    for agent, file in files.items():
        with disk.about(file):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text)
        output.say(f"Installed for {agent}: {file}")


@skill.command()
def show() -> None:
    """Print the skill, for another agent."""
    typer.echo(_SKILL.read_bytes(), nl=False)
