"""The shared reader of formats that give each task as named values: a JSON object, front matter or a CSV row."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from longpole.formats.assembly.outline import Entry, Outline, slug
from longpole.formats.assembly.statuses import leading_status, says_dropped
from longpole.formats.values.json_values import as_text, full_text

# The names that tools give each field, the likeliest first, in lower case and with letters and digits only.
_NAMES = {
    "id": "issuekey workitemkey key id taskid ticketid ticket storyid issueid workitemid wbs no nr number # 编号",
    "title": "title summary subject content taskname tasktitle name task workitem issue story userstory feature "
    "todo item activity 任务名称 任务 标题",
    "description": "description taskdescription body details 描述",
    "criteria": "acceptancecriteria acceptance criteria",
    "steps": "steps",
    "notes": "notes",
    "status": "status state 状态",
    "done": "passes done completed completedat",
    "resolution": "resolution",
    "category": "statuscategory",
    "needs": "dependson dependencies dependency deps blockedby blockedbydependencies inwardissuelinkblocks "
    "inwardworkitemlinkblocks prerequisites predecessors predecessor 依赖",
    "blocks": "blocks blocking blockingdependencies outwardissuelinkblocks outwardworkitemlinkblocks",
    "parent": "parentkey parenttaskid parentid parentissue parenttask parent epiclink epic",
    "type": "issuetype worktype workitemtype type",
    "priority": "priority 优先级",
    "complexity": "complexity 复杂度",
    "seconds": "originalestimate",
}
_FIELDS = {name: (field, rank) for field, names in _NAMES.items() for rank, name in enumerate(names.split())}
_LONG_FIELDS = {"criteria": "Acceptance criteria", "steps": "Steps", "notes": "Notes"}
_KEPT_TOO = ("type", "resolution")
_YES = re.compile(r"true|yes|y|x|1|100 ?%|done|[✓✔✅☑]\W?|.*\d{4}.*", re.I)
_NO = ("", "false", "no", "n", "0", "-")
_LIST_SEPARATOR = re.compile(r"[,;|\n，、]| and | & ")


@dataclass(slots=True)
class Record:
    where: str
    fields: dict[str, list[Any]]  # the values of each known field, those under its likeliest name first
    others: dict[str, Any]
    names: dict[str, str]  # what the file calls each known field
    id: str = ""  # set when it is read

    def get(self, field: str) -> Any:
        return self.fields[field][0] if field in self.fields else None

    def text(self, field: str) -> str:
        return _text(self.get(field))


@lru_cache(maxsize=1024)
def field_of(name: str) -> tuple[str, int] | None:
    """The field that a key or a column holds, and the rank of this name among that field's."""
    return _FIELDS.get(re.sub(r"^custom field|[^\w#]|_|(?<=\w) ?#", "", name[:200].strip().lower()))


def record(where: str, pairs: Iterable[tuple[str, Any]]) -> Record:
    """A name may repeat, as Jira's columns do."""
    found, others = Record(where, {}, {}, {}), dict[str, list[Any]]()
    for name, value in sorted(pairs, key=lambda pair: (field_of(pair[0]) or ("", 0))[1]):
        field = (field_of(name) or ("",))[0]
        if field:
            found.names.setdefault(field, name)
        if value is None or value in ("", []):
            continue
        if not field or field in _KEPT_TOO or (field in found.fields and field not in ("needs", "blocks")):
            others.setdefault(name, []).append(value)
        if field:
            found.fields.setdefault(field, []).append(value)
    found.others = {name: values if len(values) > 1 else values[0] for name, values in others.items()}
    return found


def read(outline: Outline, records: Sequence[Record], *, in_order: bool, same: Callable[[str], str] = str) -> None:
    """With `in_order`, the list's order is the order of work. Ids that `same` maps to one text name one task."""
    entries = [_entry(outline, each) for each in records]
    known = {same(entry.title.casefold()): entry.id for entry in reversed(entries)}
    known |= {same(_text(id).casefold()): each.id for each in reversed(records) for id in each.fields.get("id", ())}
    # A sheet that is meant for import into Jira links its stories to an epic by this name.
    epics = (each for each in records if each.text("type").lower() == "epic")
    known = {same(_text(each.others.get("Epic Name")).casefold()): each.id for each in epics} | known

    def named(values: Iterable[Any]) -> list[str]:
        names = [name for value in values for name in _listed(value, lambda name: same(name.casefold()) in known)]
        return [name if name in outline.entries else known.get(same(name.casefold()), name) for name in names]

    for entry, each in zip(entries, records, strict=True):
        outline.link(entry, named(each.fields.get("needs", ())))
        entry.stated = "needs" in each.names and entry.needs.keys() <= outline.entries.keys()
        for id in named(each.fields.get("blocks", ())):
            if id in outline.entries:
                outline.link(outline.entries[id], [entry.id])
        parents = named(each.fields.get("parent", ()))
        entry.parent = next((id for id in parents if id in outline.entries and id != entry.id), None)
        if entry.parent is None and "parent" in each.fields:
            entry.metadata.setdefault("parent", each.get("parent"))
    keep_parents_as_work(outline, {each.id: each.text("type") for each in records})
    if in_order:
        outline.sequence([entry] for entry in entries)
    else:
        outline.in_order = False
        if sum(not entry.finished for entry in entries) > 1 and not any(entry.needs for entry in entries):
            outline.notes.add("no_order", entries[0].id)


def keep_parents_as_work(outline: Outline, types: Mapping[str, str]) -> None:
    """In a tracker, someone closes a parent. One that they left open may be more than its children."""
    unfinished: dict[str, bool] = {}
    for entry in outline.entries.values():
        if entry.parent:
            unfinished[entry.parent] = unfinished.get(entry.parent, False) or not entry.finished
    for id, entry in outline.entries.items():
        type = types[id].lower()
        if type in ("epic", "milestone"):
            entry.milestone = entry.milestone or type == "milestone"
            if id not in unfinished and not entry.finished and not (entry.milestone and entry.needs):
                entry.needs_approval = True
                outline.notes.add("childless_epic", id)
        elif id in unfinished and not entry.finished and not entry.milestone:
            entry.own_work = type == "bug" or not unfinished[id]


def _entry(outline: Outline, found: Record) -> Entry:
    description = full_text({name: found.get(name) for name in ("description", *_LONG_FIELDS)}, _LONG_FIELDS)
    title = found.text("title") or found.text("description").partition("\n")[0][:200]
    found.id = outline.distinct(found.text("id")) if found.text("id") else outline.made_id(slug(title))
    entry = outline.add(Entry(found.id, found.where, title, description))
    outline.keep(entry, found.others)
    outline.rate(entry, {name: found.get(name) for name in ("priority", "complexity")})
    outline.estimate(entry, found.get("seconds"))
    status, done = found.text("status"), found.text("done")
    if found.get("done") is True or (not status and _YES.fullmatch(done)):
        status = "done"
    elif not status and done.lower() not in _NO:
        status = done
    elif leading_status(status)[0] is None:
        status = found.text("category") or status
    entry.state = outline.state(entry, status)
    if entry.state == "done" and says_dropped(found.text("resolution")):
        entry.state = "cancelled"
    return entry


def _text(value: object) -> str:
    return str(value) if isinstance(value, float) else as_text(value).strip()


def _listed(value: object, is_known: Callable[[str], bool]) -> list[str]:
    """The names in a list, or in a cell where someone typed several."""
    if isinstance(value, list):
        return [name for item in value for name in _listed(item, is_known)]
    text = _text(value.get("id", value) if isinstance(value, dict) else value)
    pieces = [text] if is_known(text) else [piece.strip(" \r\t#[]'\"") for piece in _LIST_SEPARATOR.split(text)]
    names = [name for piece in pieces for name in (piece.split() if all(map(is_known, piece.split())) else [piece])]
    return [name for name in names if is_known(name) or name.lower() not in ("none", "n/a", "-", "—", "无")]
