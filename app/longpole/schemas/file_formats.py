"""The names of the plan file formats. The command line lists them without loading any reader."""

from typing import Literal, get_args

Format = Literal[
    "longpole", "markdown", "speckit", "kiro", "openspec", "superpowers", "bmad", "cursor",
    "taskmaster", "beads", "ralph", "handoff", "backlog", "claude", "csv",
]  # fmt: skip
FORMATS: tuple[Format, ...] = get_args(Format)
