"""Edges from sentences such as "T3 blocks T4" and "Tests (T4-T9) before implementation (T10-T20)"."""

import re
from itertools import pairwise, takewhile

from longpole.formats.assembly.outline import Basis, Entry, Outline
from longpole.formats.markdown.references import NOTHING, Index

_LINK = re.compile(
    r"(?P<arrow>→|⟶|⇒|➔|[-=─]>|[►▶]|\bthen\b)|(?P<back_arrow>←|<-)"
    r"|(?P<states>\b(?:depend(?:s|ing|ent)? (?:up)?on|depends|blocked by)\b|依赖于?|依賴)"
    r"|(?P<before>\b(?:before|prior to|(?:un)?blocks?|enables?|precedes?"
    r"|(?:prerequisites?|required|needed) (?:for|by|of))\b|先于|阻塞)"
    r"|(?P<after>\b(?:after|once|requires?|needs?|waits? (?:for|on)|follows|builds? on)\b)",
    re.I | re.A,
)
_CLAUSE = re.compile(r"[;；。]|\.\s")
_NEGATED = re.compile(r"(?:\bnot|n't|\bno|\bnever|\bwithout|[不无無])[ *]*(?:\w+ )?$", re.I)
# What follows these words is no longer the subject or the object of the link.
_ASIDE = re.compile(r"\b(?:parallel (?:with|to)|alongside|but|except|not|no|may|independent of|because)\b| - ", re.I)
_ALTERNATIVE = re.compile(r"^\W*or\b|\balternativ|\balso valid\b|\b(?:single|one|solo) developer", re.I)
_NO_ORDER = re.compile(r"parallel|independent|concurrent|no dependenc|并行|独立|无(?:前置)?依赖", re.I)
_REST_OF_CLAUSE = re.compile(r"(?:[^;；。()（）.]|\.(?!\s)|[(（][^()（）]{0,80}[)）]){0,2000}")
_EVERYTHING = re.compile(r"\W*(?:everything|(?:all|any) (?:(?:other|remaining|later) )?(?:tasks?|work))\b", re.I)
_OPENS_STATEMENT = re.compile(r"(?:^[\W_]*|[(（\[])$")
_NEAR = 40


def read_line(outline: Outline, index: Index, line: str, place: str, *, expected: bool, phase: Entry | None) -> None:
    """Read a line outside any task. Where order is `expected`, what cannot be read is quoted."""
    if (not expected and not _LINK.search(line)) or _ALTERNATIVE.search(line):
        return
    for clause in _CLAUSE.split(line.lstrip()):
        links = [link for link in _LINK.finditer(clause) if not _negated(link)]
        bounds = [0, *(edge for link in links for edge in link.span()), len(clause)]
        parts = [clause[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True)]
        sides = [_side(outline, index, part, place) for part in parts]
        if phase and links and links[0].lastgroup == "states" and not sides[0]:
            sides[0] = [phase.id]
        missed = not links and bool(sides[0]) and not _NO_ORDER.search(clause)
        for n, link in enumerate(links):
            # In "T1 → blocks T2", the second word is the link.
            if n + 1 < len(links) and not any(map(str.isalnum, parts[n + 1])):
                sides[n + 1] = sides[n]
                continue
            chained = link.lastgroup in ("arrow", "back_arrow") or (
                link[0].lower() == links[n - 1][0].lower() and not parts[n].rstrip().endswith("and")
            )
            left, right = sides[n if chained else 0], sides[n + 1]
            if left and not right and _EVERYTHING.match(parts[n + 1]):
                right = _others(outline, left, place, later=link.lastgroup in ("arrow", "before"))
            if left and right:
                first, then = (left, right) if link.lastgroup in ("arrow", "before") else (right, left)
                outline.link_all([outline.entries[id] for id in then], first, Basis.PROSE)
                outline.notes.add("prose_read", place)
            else:
                missed = True
        if missed and (expected or (any(link.lastgroup == "states" for link in links) and any(sides))):
            outline.notes.add("prose_unread", place, line.strip())


def read_task_text(outline: Outline, index: Index, entry: Entry, text: str, place: str, *, is_title: bool) -> list[str]:
    """Read "depends on T1" and the like in a task's own words. Returns the ids that do not exist."""
    unknown = []
    for link, following in pairwise([*_LINK.finditer(text), None]):
        assert link
        rest = _REST_OF_CLAUSE.match(text, link.end(), following.start() if following else len(text))
        if not rest or link.lastgroup in ("arrow", "back_arrow") or _negated(link):
            continue
        words = _ASIDE.split(rest[0], 1)[0]
        states = link.lastgroup == "states"
        if states and _OPENS_STATEMENT.search(text, max(0, link.start() - _NEAR), link.start()):
            named = index.listed(words.lstrip(":： "), place)
            unknown += named.unknown
            if named.unread or named.unknown:
                outline.notes.add("prose_unread", place, link[0] + rest[0])
            else:
                entry.stated = entry.stated or bool(named.ids or NOTHING.match(words))
            outline.link(entry, named.ids)
        elif index.mentioned(words[:_NEAR], place).ids:
            named = index.mentioned(words, place)
            ids = named.ids
            if not is_title or text[link.start() - 1 : link.start()] not in ("(", "（", "["):
                # "Once T5 lands, this can go" is a remark, so only "(after T5)" in a title may overturn the order.
                own, later = index.positions.get(entry.id, 0), link.lastgroup == "before"
                ids = [id for id in ids if (index.positions[id] > own) == later]
                if len(ids) < len(named.ids):
                    outline.notes.add("prose_unread", place, link[0] + rest[0])
            if named.unknown:
                outline.notes.add("missing_dependency", entry.id, ", ".join(named.unknown))
            if link.lastgroup == "before":
                outline.link_all([outline.entries[id] for id in ids], [entry.id], Basis.PROSE)
            else:
                outline.link(entry, ids, Basis.PROSE)
            if ids:
                outline.notes.add("prose_read", place)
        elif states and link[0].isascii():
            outline.notes.add("prose_unread", place, link[0] + rest[0])
    return unknown


def _others(outline: Outline, ids: list[str], place: str, *, later: bool) -> list[str]:
    """What "everything" means beside these: their siblings further on. Phases order the rest."""
    outline.spend(len(outline.entries), place)
    order = list(outline.entries)[:: -1 if later else 1]
    named = set(ids)
    parents = {outline.entries[id].parent for id in ids}
    return [id for id in takewhile(lambda id: id not in named, order) if outline.entries[id].parent in parents]


def _negated(link: re.Match[str]) -> bool:
    return bool(_NEGATED.search(link.string, max(0, link.start() - 20), link.start()))


def _side(outline: Outline, index: Index, text: str, place: str) -> list[str]:
    named = index.mentioned(_ASIDE.split(text, 1)[0], place)
    if named.unknown:
        outline.notes.add("missing_dependency", place, ", ".join(named.unknown))
    # In "US1: T4 before T5" the phase is only a label.
    return [id for id in named.ids if not outline.entries[id].added] or named.ids
