"""BMAD's epics.md: stories under epics, in order. Their progress is in sprint-status.yaml, if the project has one."""

import re
from collections.abc import Mapping

from longpole.formats.assembly.outline import Marker, Outline, slug
from longpole.formats.markdown.blocks import Document, label
from longpole.formats.markdown.checklist import Checklist, fill
from longpole.formats.markdown.references import numbered
from longpole.formats.values import yaml_values
from longpole.formats.values.field_edits import YamlEditor, field_marker
from longpole.formats.values.json_values import Path, as_object

STATUSES = re.compile(r"sprint-status\.ya?ml$")
_HEADING = re.compile(
    r"(?:epic (?P<epic>\d{1,4}[a-z]?(?:\.\d{1,4})?)|story (?P<story>(?P<of>\d{1,4}[a-z]?)(?:[.-]\d{1,4}[a-z]?)++))"
    r"(?P<stop>\s?[:：.–—-]|$)?[\s*:：.–—-]*+",
    re.I,
)
_KEY = re.compile(r"epic-\d+$|\d+[a-z]?[.-]\d+[a-z]?(?=-|$)")


def recognises(document: Document) -> bool:
    titles = [label(heading) for heading in document.of_kind("heading") if heading is not document.title]
    has_stories = any(found["story"] for title in titles if (found := _HEADING.match(title)))
    return has_stories and not any(name[0] == "task" for title in titles if (name := numbered(title)))


def read(outline: Outline, document: Document) -> Checklist:
    checklist = Checklist(outline, document)
    for block in document.blocks:
        found = _HEADING.match(label(block)) if block.kind == "heading" else None
        title = found.string[found.end() :] if found else ""
        id = (f"epic-{found['epic']}" if found["epic"] else found["story"].replace("-", ".")) if found else ""
        earlier = checklist.items.get(id)
        # "Epic 1 summary" only speaks of the epic.
        if not found or (earlier and found["stop"] is None):
            checklist.pass_over(block)
        elif earlier and (found["epic"] or slug(title) == slug(earlier.entry.title)):
            checklist.merge(block, earlier)  # the file lists its epics first, and then breaks each down
        elif found["epic"]:
            checklist.add(block, id, found.string, "phase").entry.parent = None
        else:
            entry, owner = checklist.add_again(block, id, title).entry, checklist.owners[block.parent]
            if (owner is None or owner.kind != "task") and (epic := f"epic-{found['of']}") in checklist.items:
                entry.parent = epic if owner is None or not owner.entry.id.startswith(epic) else owner.entry.id
    fill(checklist, strict=False)
    families = checklist.families()
    for item in checklist.items.values():
        if item.kind == "phase" and item not in families and not item.entry.finished:
            item.entry.needs_approval = item.entry.optional = True
            outline.notes.add("childless_epic", item.entry.id)
    for family in families.values():
        outline.sequence([item.entry] for item in family)
    return checklist


def read_statuses(outline: Outline, files: Mapping[str, str]) -> dict[str, Marker]:
    """Keys such as `1-2-sign-in` name the story 1.2."""
    markers = {}
    for name, text in files.items():
        if STATUSES.search(name):
            root = as_object(yaml_values.load(text, f"{name}, ") or {}, name)
            fields: dict[str, Path] = {}
            for key, status in as_object(root.get("development_status") or {}, name).items():
                id = (found[0] if key[0] == "e" else found[0].replace("-", ".")) if (found := _KEY.match(key)) else ""
                if (entry := outline.entries.get(id)) and isinstance(status, str):
                    entry.state = entry.state if entry.finished else outline.state(entry, status)
                    fields[id] = ("development_status", key)
            markers[name] = field_marker(YamlEditor, text, fields, {"succeeded": "done"})
    return markers
