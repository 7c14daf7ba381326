"""The service gives remedies as curl calls. Most have a command here."""

import re
from urllib.parse import unquote

from longpole.cli import output

_ACTION = re.compile(r"( *)curl -X POST \S+?/plans/([^/ ]+)(?:/tasks/([^/ ]+))?/([a-z]+)'?(?: -H .*)?")
_POOL = re.compile(r"""( *)curl -X PUT \S+?/pools/([^/ ']+)'? -d '\{"capacity": (\d+)\}'(?: -H .*)?""")


def as_command(url: str, line: str) -> str:
    """Any other line stays as it is."""
    if found := _ACTION.fullmatch(line):
        indent, plan, task, verb = found.groups()
        return indent + output.command(url, verb, *map(unquote, filter(None, [plan, task])))
    if found := _POOL.fullmatch(line):
        return found[1] + output.command(url, "pool", unquote(found[2]), found[3])
    return line
