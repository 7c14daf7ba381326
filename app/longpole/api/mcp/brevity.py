"""Short schemas and replies, since a model pays for every token of them."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

_SCHEMA_WORDS = ("type", "enum", "required", "description")
_UNDESCRIBED = {"description": None}
_USERS_OWN = ("output", "evidence", "metadata", "inputs", "outputs", "changes")
_EVEN_IF_EMPTY = ("tasks", "plans", "items", "advice", "stop", "changed")


def schema(arguments: type[BaseModel]) -> dict[str, Any]:
    """Names, types and choices. Validation still holds the limits, and its refusals state them."""
    root = arguments.model_json_schema()

    def slim(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:  # a task's fields are listed several times, so only arguments are described
            nested = root["$defs"][node["$ref"].rpartition("/")[2]]
            fields = {name: each | _UNDESCRIBED for name, each in nested.get("properties", {}).items()}
            return slim(nested | _UNDESCRIBED | ({"properties": fields} if fields else {}))
        found = {word: node[word] for word in _SCHEMA_WORDS if node.get(word)}
        if choices := [slim(each) for each in node.get("anyOf", ()) if each.get("type") != "null"]:
            words = [word for each in choices for word in each.get("enum", ())]
            fullest = max(choices, key=len)
            found = fullest | ({"enum": words} if words else {}) | found
        if "const" in node:
            found["enum"] = [node["const"]]
        if "items" in node:
            found["items"] = slim(node["items"])
        if "properties" in node:
            found["properties"] = {name: slim(each) for name, each in node["properties"].items()}
        # Strict clients drop a tool that has a field with no type, or with several. Any JSON is still accepted.
        return {"type": "string"} | found

    return slim(root | _UNDESCRIBED)


def reply(value: Any, top: bool = True) -> Any:
    """Leaves out what is null, false or empty, and the total beside a list that is complete."""
    if isinstance(value, list):
        return [reply(item, top=False) for item in value]
    if not isinstance(value, Mapping):
        return value
    kept = {}
    for name, item in value.items():
        if name in _USERS_OWN:
            if item is not None and (item or name in ("output", "evidence")):
                kept[name] = item
        elif name.endswith("_total") and item == len(value.get(name.removesuffix("_total"), ())):
            continue
        elif item or type(item) in (int, float) or (top and name in _EVEN_IF_EMPTY):
            kept[name] = reply(item, top=False)
    return kept
