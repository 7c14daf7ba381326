"""Field types with their limits, and what all bodies and all pages share."""

import json
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    GetPydanticSchema,
)
from pydantic_core import PydanticCustomError, core_schema
from typing_extensions import TypedDict

from longpole.core import limits
from longpole.core.state import paths

STRICT = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
NO_NUL = r"^[^\x00]*$"
NO_CONTROL = r"^[^\x00-\x1f\x7f-\x9f]*$"
_ID_CHARACTER = r"[^/\x00-\x1f\x7f-\x9f]"
_NOT_DOT = r"[^./\x00-\x1f\x7f-\x9f]"
# Spelled without look-ahead, which pydantic's regex engine lacks: anything but `.` and `..`.
ID_PATTERN = rf"^(\.?{_NOT_DOT}{_ID_CHARACTER}*|\.\.{_ID_CHARACTER}+)$"


class Body(BaseModel):
    model_config = STRICT

    @classmethod
    def __get_pydantic_json_schema__(
        cls, core: core_schema.CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        """Defaults go in the description: openapi-typescript makes a field that has a `default` required."""
        schema = handler(core)
        for field in handler.resolve_ref_schema(schema).get("properties", {}).values():
            if (default := field.pop("default", None)) not in (None, []):
                field["description"] = f"{field.get('description', '')} Default: `{json.dumps(default)}`.".lstrip()
        return schema


def _id_schema(*_: Any) -> core_schema.CoreSchema:
    return core_schema.union_schema(
        [
            core_schema.str_schema(max_length=200, pattern=ID_PATTERN, strict=True),
            core_schema.no_info_after_validator_function(
                str, core_schema.int_schema(strict=True, ge=-limits.EXACT, le=limits.EXACT)
            ),
        ],
        custom_error_type="id",
        custom_error_message="An id is a whole number or 1 to 200 characters, "
        "with no '/' or control character, and is not '.' or '..'",
        serialization=core_schema.simple_ser_schema("str"),
    )


def _fits(text: str) -> str:
    if len(text.encode()) > limits.TEXT_BYTES:
        raise PydanticCustomError("too_large", "Over the limit of 256 KiB. Store it elsewhere and link to it")
    return text


def json_text(value: Any) -> str:
    """A caller's JSON value as it is stored. Raises ValueError if it is too large or not JSON."""
    return _fits(_JSON.encode(value))


def _storable(value: Any) -> Any:
    json_text(value)
    return value


def _path(path: str) -> str:
    normal = paths.normalize(path)
    if not path.strip() or len(normal.encode()) > limits.PATH_BYTES or normal.count("/") >= limits.PATH_DEPTH:
        raise ValueError(f"A path has 1 to {limits.PATH_BYTES} bytes and at most {limits.PATH_DEPTH} parts")
    return path


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("It holds no text")
    return text


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


Id = Annotated[str, GetPydanticSchema(_id_schema)]
Name = Annotated[str, Field(min_length=1, max_length=200, pattern=NO_CONTROL)]
Title = Annotated[str, Field(max_length=2_000, pattern=NO_NUL)]
Text = Annotated[str, Field(pattern=NO_NUL), AfterValidator(_fits)]
NoteText = Annotated[str, Field(max_length=limits.NOTE_CHARACTERS, pattern=NO_NUL), AfterValidator(_not_blank)]
Dollars = Annotated[float, Field(ge=0, le=1_000_000_000)]
Value = Annotated[Any, AfterValidator(_storable)]
Metadata = Annotated[dict[str, Any], AfterValidator(_storable)]
Path = Annotated[str, Field(max_length=limits.PATH_BYTES, pattern=NO_CONTROL), AfterValidator(_path)]
Paths = Annotated[list[Path], Field(max_length=limits.PATHS)]
Names = Annotated[list[Name], Field(max_length=100)]
Ids = Annotated[list[Id], Field(max_length=limits.TASKS, fail_fast=True)]
Priority = Annotated[int, Field(ge=-1_000_000_000, le=1_000_000_000), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=0, le=1_000_000_000), BeforeValidator(_whole)]
Units = Annotated[int, Field(ge=1, le=1_000_000_000), BeforeValidator(_whole)]
Tokens = Annotated[int, Field(ge=0, le=limits.EXACT), BeforeValidator(_whole)]
Seconds = Annotated[float, Field(ge=0, le=limits.YEAR_SECONDS)]
LeaseSeconds = Annotated[float, Field(gt=0, le=limits.YEAR_SECONDS)]
Lease = Annotated[str, Field(max_length=200, pattern=NO_CONTROL)]


def about(description: str) -> Any:
    """The annotation that describes a TypedDict's field in the API reference and the manual."""
    return Field(description=description)


def example(body: dict[str, Any]) -> ConfigDict:
    """The `model_config` that shows this body in the API reference."""
    return ConfigDict(json_schema_extra={"examples": [body]})


class Page(TypedDict):
    total: int
    next_cursor: str | None
