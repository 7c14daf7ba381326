"""CSV as Jira, Linear and spreadsheets save it: a task a row, under a header that names the columns."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from longpole.core import limits
from longpole.core.problems import Problem
from longpole.formats.assembly.outline import Edit, Marker, Outline, check_count, invalid
from longpole.formats.assembly.statuses import Finish
from longpole.formats.readers import records

_ROWS_ABOVE_HEADER = 30
_CELLS = 6_000_000
_HEADER_CHARACTERS = 256 * 1024
_MARKS: dict[str, dict[Finish, str]] = {
    "status": {"succeeded": "Done", "skipped": "Cancelled"},
    "done": {"succeeded": "TRUE"},
}
csv.field_size_limit(limits.BODY_BYTES)


class _Row(NamedTuple):
    line: int
    start: int  # in the file
    cells: list[str]


class _Header(NamedTuple):
    known: int
    delimiter: str
    row: _Row


def recognises(text: str) -> bool:
    """For a file with no name."""
    header = _header(text)
    return bool(header and header.known > 1 and not re.search(r"^(?:##+ |[-*] |```)", text[: header.row.start], re.M))


def read(outline: Outline, text: str) -> Marker:
    if not (header := _header(text)):
        raise invalid("line 1", "no column of this CSV holds the tasks. Head one `Title`, `Summary`, `Name` or `Task`.")
    if text.count(header.delimiter) + text.count("\n") > _CELLS:
        raise Problem("too_large", f"CSV holds at most {_CELLS:,} cells. Export fewer columns or rows.")
    names = [cell.strip() for cell in header.row.cells]
    found: list[tuple[records.Record, _Row]] = []
    count = 0
    for row in _rows(text, header.delimiter, strict=True):
        cells, where = [cell.strip() for cell in row.cells], f"line {row.line}"
        if row.start <= header.row.start or cells == names or not any(cells):
            continue
        check_count(count := count + 1, where)
        if any(cells[len(names) :]):
            raise invalid(where, f"this row has more cells than the header. Quote any that holds {header.delimiter!r}.")
        each = records.record(where, zip(names, cells, strict=False))
        # Remarks under a table fill one cell and have no delimiters, or lack a title.
        if (each.text("title") or each.text("description")) and (len(cells) > 1 or len(names) == 1):
            found.append((each, row))
        else:
            outline.notes.add("not_work", where)
    # Spreadsheets may save the id 3 as 3.0 in one column and not in another.
    records.read(outline, [each for each, _ in found], in_order=False, same=lambda id: id.removesuffix(".0"))

    def mark(statuses: Mapping[str, Finish]) -> tuple[list[Edit], list[str]]:
        edits = {}
        for each, row in found:
            field = "status" if "status" in each.names else "done"
            if each.id in statuses and field in each.names and (word := _MARKS[field].get(statuses[each.id])):
                edits[each.id] = _cell_edit(text, header.delimiter, row, names.index(each.names[field]), word)
        return list(edits.values()), list(edits)

    return mark


def _header(text: str) -> _Header | None:
    """Of the first rows under each delimiter, the one that names a title and the most other fields."""
    found = []
    for delimiter in ",;\t":
        for row in islice(_rows(text[:_HEADER_CHARACTERS], delimiter), _ROWS_ABOVE_HEADER):
            fields = {field[0] for cell in row.cells if (field := records.field_of(cell))}
            if fields & {"title", "description"}:
                found.append(_Header(len(fields), delimiter, row))
    return max(found, key=lambda header: (header.known, -header.row.line, len(header.row.cells)), default=None)


def _rows(text: str, delimiter: str, *, strict: bool = False) -> Iterator[_Row]:
    stream = io.StringIO(text)
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line, start = 1, 0
    try:
        for cells in reader:
            yield _Row(line, start, cells)
            line, start = reader.line_num + 1, stream.tell()
    except csv.Error as error:
        raise invalid(f"line {line}", f"this is not valid CSV ({error}). Check this row's quotes.") from None


def _cell_edit(text: str, delimiter: str, row: _Row, column: int, word: str) -> Edit:
    cell = rf' *+(?:"(?:[^"]|"")*+"|[^{delimiter}\n]*+)'
    last = min(column, len(row.cells) - 1)
    found = re.compile(rf"(?:{cell}{delimiter}){{{last}}}({cell})").match(text, row.start)
    assert found
    if last < column:
        return found.end(), found.end(), delimiter * (column - last) + word
    return *found.span(1), f'"{word}"' if found[1].endswith('"') else word
