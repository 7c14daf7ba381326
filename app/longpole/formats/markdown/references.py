"""Which tasks a piece of Markdown names: ids, ranges, phases and titles."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field

from longpole.formats.assembly.outline import Outline
from longpole.formats.markdown.blocks import plain

_IN_CHINESE = {"阶段": "phase", "階段": "phase", "批次": "batch", "批": "batch", "任务": "task", "步骤": "step"}
_OTHER_WORDS = {
    "task": "unit tarea tarefa tâche aufgabe задача タスク 태스크",
    "phase": "fase фаза этап フェーズ",
    "step": "paso passo étape schritt шаг ステップ",
}
_KINDS = _IN_CHINESE | {word: kind for kind, words in _OTHER_WORDS.items() for word in words.split()}
_DIGITS = {digit: str(n) for n, digit in enumerate("零一二三四五六七八九十")}
_WORDS = "|".join(["phase|batch|stage|wave|milestone|sprint|step|task", *_KINDS.keys() - _IN_CHINESE.keys()])
_NUMBER = r"\d{1,9}[a-z]?(?:\.\d{1,9}[a-z]?){0,5}"
_CHINESE = rf"{_NUMBER}|[{''.join(_DIGITS)}]{{1,3}}"
_NUMBERED = re.compile(
    rf"(?:(?<![a-z])({_WORDS})[ \t]{{0,3}}#?({_NUMBER}|(?<=\s)(?:[a-z]-?\d{{1,4}}|(?!(?-i:a) \w)[a-z]|[ivx]{{2,4}}))"
    rf"|({'|'.join(_IN_CHINESE)}) ?({_CHINESE})|第 ?({_CHINESE}) ?(阶段|階段|批次?))(?![a-z0-9])",
    re.I,
)
_PLURAL = re.compile(
    rf"\b((?:{_WORDS}|epic)(?=(?:e?s)? )|user stor(?:y|ies)|us(?= ?\d))(?:e?s)? ?"
    rf"({_NUMBER}(?:(?:, ?|,? and | ?[&+/] ?){_NUMBER}\b){{0,50}})",
    re.I,
)
_STORY = re.compile(r"\b(?:user stor(?:y|ies)|us) ?(\d{1,9})", re.I | re.A)
_GROUP = re.compile(r"(?<![\w.])(?:tasks? )?(\d{1,4})\.x\b", re.I)
_EPIC = re.compile(r"\bepic (\d{1,9})", re.I)
_REQUIREMENTS = re.compile(
    r"(?<![a-z])(?:requirements?|reqs?\.?|propert(?:y|ies)|ACs?|version):? ++\d[\d., –-]*+", re.I
)
_ASIDE = re.compile(r"\([^()]*+\)")
_DOTTED = r"(?:task-|t)?\d++\.\d++(?!\.\d)"
_MENTION = re.compile(
    rf"(?<![\w.])(?:(?P<first>{_DOTTED}) {{0,3}}(?:[-–—~～]|to|through) {{0,3}}(?P<last>{_DOTTED})"
    r"|(?P<prefix>[a-z]{0,12}-?(?:\d{1,9}\.)?)(?P<low>\d{1,18})[a-z]?"
    r"(?: ?(?:[-–—~～…]|\.{2,3}|至|到) ?(?=(?P=prefix))|[-–~～]|\.\.| (?:to|through|thru) )"
    r"(?P=prefix)?(?P<high>\d{1,18})[a-z]?(?!\w|\.\d)|\w++(?:[-.]\w++)*+)",
    re.I | re.A,
)
_SERIAL = re.compile(r"([a-z]{0,12}-?(?:\d{1,9}\.)?)(\d{1,18})(?:-?[a-z]\d?)?", re.I | re.A)
_SEPARATOR = re.compile(r"[,，、；]|(?<!\d);|;(?=\s)|\s(?:and|&|\+)\s|<br ?/?>", re.I)
NOTHING = re.compile(
    r"(?:[^\w?？]|_)*+(?:$|(?:none|nothing|n/?a|nil|null|no(?: [\w ]{0,20})?|无(?:依赖)?|無|没有)"
    r"[*_`]*+\s*+(?:$|[^\w\s-]|-\s))",
    re.I,
)


def numbered(text: str) -> tuple[str, str, int] | None:
    """For a text that opens like `Phase 2`: its kind, its id, and where that opening ends."""
    match = _NUMBERED.match(text)
    return (*_named(match), match.end()) if match else None


def _named(match: re.Match[str]) -> tuple[str, str]:
    word, number = match[1] or match[3] or match[6], match[2] or match[4] or match[5]
    kind = _KINDS.get(word.lower(), word.lower())
    return kind, f"{kind}-{_DIGITS.get(number, number).lower()}"


def story(text: str) -> str | None:
    return f"us{match[1]}" if (match := _STORY.search(text)) else None


def _spread(match: re.Match[str]) -> str:
    """Make "Phases 1 and 2" into "Phase 1, Phase 2". In "Phase 1, 2.3" the second is no phase."""
    numbers = re.findall(_NUMBER, match[2], re.I)
    return ", ".join(f"{match[1]} {n}" if ("." in n) == ("." in numbers[0]) else n for n in numbers)


def _spelled_as_ids(text: str) -> str:
    text = _GROUP.sub(r"task-\1", _REQUIREMENTS.sub(" ", text.replace("*", "").replace("`", "")))
    text = _EPIC.sub(r"epic-\1", _PLURAL.sub(_spread, text))
    return _STORY.sub(r"us\1", _NUMBERED.sub(lambda match: f" {_named(match)[1]}", text))


@dataclass(slots=True)
class Named:
    ids: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # spelled like the file's ids, but not one of them
    unread: list[str] = field(default_factory=list)


class Index:
    def __init__(self, outline: Outline, aliases: dict[str, str]) -> None:
        self._outline = outline
        self._aliases = aliases | {id.lower(): id for id in reversed(outline.entries)}
        self._ids = list(outline.entries)
        self.positions = {id: n for n, id in enumerate(outline.entries)}
        self._titles = {entry.title.lower(): id for id, entry in reversed(outline.entries.items())}
        self._series: dict[str, list[tuple[int, str]]] = {}
        for name, id in self._aliases.items():
            if serial := _SERIAL.fullmatch(name):
                self._series.setdefault(serial[1], []).append((int(serial[2]), id))
        for series in self._series.values():
            series.sort()

    def find(self, name: str) -> str | None:
        return name if name in self._outline.entries else self._aliases.get(name.lower())

    def listed(self, value: str, where: str) -> Named:
        """What the value of a dependency field names."""
        named = Named()
        if NOTHING.match(value) and (value == "None" or not self.find(value)):
            return named
        value = _PLURAL.sub(lambda match: _spread(match) if _SEPARATOR.search(match[2]) else match[0], value)
        for piece in _SEPARATOR.split(_ASIDE.sub(lambda aside: _SEPARATOR.sub(" ", aside[0]), value)):
            bare = piece.strip().strip("*`[]\"'#.。 ")
            name = plain(bare)
            if id := self.find(name) or self._titles.get(name.lower() or "\n"):
                named.ids.append(id)
            elif bare:
                found = self.mentioned(piece, where, loosely=True)
                named.ids += found.ids
                named.unknown += found.unknown
                if not found.ids and not found.unknown:
                    named.unread.append(name)
        return named

    def mentioned(self, text: str, where: str, *, loosely: bool = False) -> Named:
        """The ids in running text. A bare number or plain word is one only in code quotes, or `loosely`."""
        named, quoted = Named(), set(text.split("`")[1::2])
        for match in _MENTION.finditer(_spelled_as_ids(text)):
            word = match[0]
            is_set_off = word in self.positions and (word in quoted or (len(word) == 1 and word.isupper()))
            if not loosely and not is_set_off and (word.isalpha() or word.replace("-", "").isdecimal()):
                continue
            if id := self.find(word) or self.find(word.removeprefix("task-")):
                named.ids.append(id)
            elif match["first"]:
                self._add_span(named, match, where)
            elif match["low"] and (series := self._series.get(match["prefix"].lower())):
                low, high = sorted((int(match["low"]), int(match["high"])))
                first = bisect_left(series, low, key=lambda member: member[0])
                end = bisect_right(series, high, key=lambda member: member[0])
                self._outline.spend(end - first, where)
                named.ids += (id for _, id in series[first:end])
                if first == end or (series[first][0], series[end - 1][0]) != (low, high):
                    named.unknown.append(word)
            elif (serial := _SERIAL.fullmatch(word)) and serial[1] and serial[1].lower() in self._series:
                named.unknown.append(word)
        return named

    def _add_span(self, named: Named, match: re.Match[str], where: str) -> None:
        """A range such as 1.2-2.3 holds the dotted ids that stand between its ends in the file."""
        ends = [self.find(end) or self.find(end.removeprefix("task-")) for end in match.group("first", "last")]
        if found := sorted(self.positions[id] for id in ends if id):
            self._outline.spend(found[-1] - found[0], where)
            named.ids += (id for id in self._ids[found[0] : found[-1] + 1] if re.search(r"\d\.\d", id))
        if len(found) == 1:
            named.unknown.append(match[0])
