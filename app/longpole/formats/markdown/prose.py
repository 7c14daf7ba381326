"""Order that is given in words and not in a field.

Only "(depends on T1)" in a task states an edge. Any other sentence, such as "T3 blocks T4", may be misread, so it can
add an edge only in the direction of the file's order. One that seems to go against it is left for a person.
"""

import re

from longpole.formats.assembly.outline import Entry, Outline
from longpole.formats.markdown.references import NOTHING, Index

_DEPENDS = r"\b(?:depend(?:s|ing|ent)? (?:up)?on|depends|blocked by)\b|依赖于?|依賴"
_STATEMENT = re.compile(
    rf"(?:^[\W_]*+|[(（\[])(?:{_DEPENDS})((?:[^;；。()（）.]|\.(?!\s)|[(（][^()（）]{{0,80}}[)）]){{0,2000}})", re.I
)
_LINK = re.compile(
    rf"(?P<arrow>→|⟶|⇒|➔|[-=─]>|[►▶]|\bthen\b)|(?P<depends>{_DEPENDS})"
    r"|(?P<before>\b(?:before|prior to|(?:un)?blocks?|enables?|precedes?"
    r"|(?:prerequisites?|required|needed) (?:for|by|of))\b|先于|阻塞)"
    r"|(?P<after>\b(?:after|once|until|requires?|needs?|waits? (?:for|on)|follows|builds? on)\b|←|<-)",
    re.I | re.A,
)
_CLAUSE = re.compile(r"[;；。]|\.\s")
_NEGATION = re.compile(r"\b(?:not|cannot|no|never|without)\b|n't|[不无無]", re.I)
# What follows these words is no longer the subject or the object of the link.
_ASIDE = re.compile(r"\b(?:parallel (?:with|to)|alongside|but|except|not|no|may|independent of|because)\b| - ", re.I)
_ALTERNATIVE = re.compile(r"^\W*or\b|\balternativ|\balso valid\b|\b(?:single|one|solo) developer", re.I)
_NO_ORDER = re.compile(r"parallel|independent|concurrent|no dependenc|并行|独立|无(?:前置)?依赖", re.I)
_NEAR = 40  # characters; in a task's running text, an id further from the link is about something else


def take_statements(outline: Outline, index: Index, entry: Entry, text: str, where: str) -> tuple[str, list[str]]:
    """Read "(depends on T1)" in a task's own words. Returns the rest of the text, and the ids that do not exist."""
    unknown = []

    def take(statement: re.Match[str]) -> str:
        words = _LINK.split(_ASIDE.split(statement[1], 1)[0], 1)[0]
        named = index.listed(words.lstrip(":： "), where)
        unknown.extend(named.unknown)
        if named.unread or named.unknown or not words.strip():
            outline.notes.add("prose_unread", where, statement[0])
        else:
            entry.stated = entry.stated or bool(named.ids or NOTHING.match(words))
        outline.link(entry, named.ids)
        return f";{statement[1][len(words) :]}"

    return _STATEMENT.sub(take, text), unknown


def read(outline: Outline, index: Index, line: str, where: str, *, expected: bool, owner: Entry | None) -> None:
    """`owner` is the task or phase whose text this is. Where order is `expected`, what cannot be read is quoted."""
    if (not expected and not _LINK.search(line)) or _ALTERNATIVE.search(line):
        return
    in_task = owner is not None and not owner.added and not expected
    for clause in _CLAUSE.split(line.lstrip()):
        links = [link for link in _LINK.finditer(clause) if not (in_task and link.lastgroup == "arrow")]
        bounds = [0, *(edge for link in links for edge in link.span()), len(clause)]
        parts = [clause[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True)]
        sides = [_side(outline, index, part, where, near=in_task) for part in parts]
        # In a task's own text, "T1 comes after T2" may be about T1, or about the task. Both are tried.
        subjects = [sides[0]]
        if owner and links and (in_task or (links[0].lastgroup == "depends" and not sides[0])):
            sides[0] = [owner.id]
            subjects.append(sides[0])
        missed = not links and bool(sides[0]) and not _NO_ORDER.search(clause)
        for n, link in enumerate(links):
            # In "T1 → blocks T2", the second word is the link.
            if n + 1 < len(links) and not any(map(str.isalnum, parts[n + 1])):
                sides[n + 1] = sides[n]
                continue
            is_repeat = link[0].lower() == links[n - 1][0].lower() and not parts[n].rstrip().endswith("and")
            lefts, right = [sides[n]] if n and (link.lastgroup == "arrow" or is_repeat) else subjects, sides[n + 1]
            # "T2 does not need T1" says nothing of order, but "never T2 before T1" turns it round.
            denied = bool(_NEGATION.search(parts[n])) and link[0].lower() != "until"
            if denied and link[0].lower() not in ("before", "after", "prior to"):
                continue
            missed = missed or not (lefts[-1] and right)
            for left in lefts:
                first, then = (left, right) if link.lastgroup in ("arrow", "before") else (right, left)
                _add(outline, index, first, then, where, line, denied=denied)
        if missed and (expected or (any(link.lastgroup == "depends" for link in links) and any(sides))):
            outline.notes.add("prose_unread", where, line.strip())


def _add(
    outline: Outline, index: Index, first: list[str], then: list[str], where: str, line: str, *, denied: bool
) -> None:
    """Make `then` wait for `first` if the file has them in that order."""
    entries = outline.entries
    # A task has no order with itself or with its own phase.
    first, then = (
        [id for id in side if id not in related]
        for side, related in ((first, _with_parents(outline, then)), (then, _with_parents(outline, first)))
    )
    outline.spend(len(first) + len(then), where)
    if not first or not then:
        return
    if not denied and max(map(index.positions.__getitem__, first)) < min(map(index.positions.__getitem__, then)):
        outline.link_all([entries[id] for id in then], first)
        outline.notes.add("prose_read", where)
    elif unfinished := {id for id in first if not entries[id].finished}:
        waiters = (entries[id] for id in then if not entries[id].finished)
        # A sentence may repeat what the fields state.
        if any(denied or not unfinished <= entry.needs.keys() for entry in waiters):
            outline.notes.add("order_contradicted", where, line.strip())


def _with_parents(outline: Outline, ids: list[str]) -> set[str]:
    found: set[str] = set()
    id: str | None
    for id in ids:
        while id and id not in found:
            found.add(id)
            id = outline.entries[id].parent
    return found


def _side(outline: Outline, index: Index, text: str, where: str, *, near: bool) -> list[str]:
    text = _ASIDE.split(text, 1)[0]
    if near and not index.mentioned(text[:_NEAR], where).ids:
        return []
    named = index.mentioned(text, where)
    if named.unknown:
        outline.notes.add("missing_dependency", where, ", ".join(named.unknown))
    # In "US1: T4 before T5" the phase is only a label.
    return [id for id in named.ids if not outline.entries[id].added] or named.ids
