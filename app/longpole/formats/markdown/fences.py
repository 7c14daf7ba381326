"""Code fences that hold fences of their own length.

Planning agents write these when a task creates a Markdown file. CommonMark ends the outer fence at the first inner
one's end, and reads the rest of the file the wrong way: examples become tasks, and tasks become code.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

_FENCE = re.compile(r"([ \t>]*+(?:[-*+] ++|\d++[.)] ++)?)(`{3,}+(?=[^`]*+$)|~{3,}+)\s*+(.*)")
_TASK = re.compile(r"(#{1,6} [*_]{0,2}(?:task|phase|story) (?:\d{1,9}\.)?)(\d{1,9})\b(?!\.\d)", re.I)


class _Fence(NamedTuple):
    line: int
    indent: int
    mark: str


def nested(lines: Sequence[str]) -> list[range]:
    """The lines of each outer fence that CommonMark would end in the wrong place."""
    found, balanced = _scan(lines, ())
    if balanced:
        return found
    # Some fence is never closed. The heading of the next task shows where it must have ended.
    headings = {n: (task[1].lower(), int(task[2])) for n, line in enumerate(lines) if (task := _TASK.match(line))}
    counts = Counter(headings.values())
    return _scan(lines, {n for n, (kind, at) in headings.items() if counts[kind, at] == 1 and counts[kind, at - 1]})[0]


def _scan(lines: Sequence[str], stops: Collection[int]) -> tuple[list[range], bool]:
    """Pairs fences like brackets: only an opening one names a language. Also says whether all were paired."""
    found, opened, holds = [], list[_Fence](), False
    for n, line in enumerate(lines):
        if opened and n in stops:
            found.append(range(opened[0].line, n))
            opened, holds = [], False
        elif ("```" in line or "~~~" in line) and (match := _FENCE.match(line)):
            fence = _Fence(n, len(match[1].expandtabs(4)), match[2])
            if not opened:
                opened.append(fence)
            elif not fence.mark.startswith(opened[-1].mark) or fence.indent >= opened[-1].indent + 4:
                continue
            elif match[3]:
                opened.append(fence)
                holds = True
            elif (first := opened.pop()) and not opened and holds:
                found.append(range(first.line, n + 1))
                holds = False
    return found, not opened
