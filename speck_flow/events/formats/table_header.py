"""Infer a text table's separator, column names and first data row from its first lines."""

import codecs
import csv
import re
from dataclasses import dataclass

from speck_flow.errors import UserError
from speck_flow.events.columns import has_event_columns, match_column_role
from speck_flow.events.formats.table_rows import POLARITY_BY_TOKEN, SPREADSHEET_ERRORS
from speck_flow.events.pixels import parse_stated_size

_SEPARATORS = "\t;, "
_COMMENT = re.compile(r"\s*(#|%|//)+")
_ERROR = re.compile(rf'[\s,;"]*#({"|".join(map(re.escape, SPREADSHEET_ERRORS))})([\s,;"]|$)')
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class TableHeader:
    """A table's layout. `start_byte` is the first data row's offset; `size` is (width, height)."""

    start_byte: int
    header_line_count: int
    separator: str
    column_count: int
    names: list[str] | None
    size: tuple[int, int] | None


def decode_line(line: bytes) -> str:
    """Decode `line` as UTF-8, without its byte order mark and line ending."""
    return line.decode("utf-8-sig", errors="replace").strip("\r\n")


def split_cells(line: str, separator: str) -> list[str]:
    """Split `line` at `separator` into stripped cells, dropping trailing empty ones."""
    if separator == " ":
        line = line.replace("\t", " ").strip()
    cells = next(csv.reader([line[:4096]], delimiter=separator, skipinitialspace=True), [])
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.strip() for cell in cells]


def parse_header(prefix: bytes) -> TableHeader:
    """Infer the table's layout from `prefix`, the first bytes of the file."""
    header_lines: list[str] = []
    start_byte = 0
    for raw_line in prefix.splitlines(keepends=True)[:5000]:
        line = decode_line(raw_line)
        if _ERROR.match(line):
            raise UserError(
                f"line {len(header_lines) + 1} starts with a spreadsheet's error: {line[:80]!r}",
                "correct or delete that line",
            )
        row = "" if _COMMENT.match(line) else line.partition("#")[0]
        separator = max(
            _SEPARATORS, key=lambda candidate: _count_values(split_cells(row, candidate))
        )
        cells = split_cells(row, separator)
        if _is_data_row(cells, separator, header_lines):
            names = _find_column_names(header_lines, separator, len(cells))
            # E2VID's files open with the sensor's width and height.
            size = re.fullmatch(r"(\d+) (\d+)", header_lines[0].strip()) if header_lines else None
            return TableHeader(
                start_byte + (3 if raw_line.startswith(codecs.BOM_UTF8) else 0),
                len(header_lines),
                separator,
                len(names or cells),
                names,
                (int(size[1]), int(size[2]))
                if size
                else parse_stated_size("\n".join(header_lines)),
            )
        header_lines.append(line)
        start_byte += len(raw_line)
    raise UserError(
        "it contains no events", "give a table with a row of time, x, y and polarity each"
    )


def _count_values(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) or cell.lower() in POLARITY_BY_TOKEN for cell in cells)


def _is_data_row(cells: list[str], separator: str, header_lines: list[str]) -> bool:
    non_empty = [cell for cell in cells if cell]
    if non_empty == [str(index) for index in range(len(non_empty))] and not header_lines:
        return False  # pandas numbers the columns that have no names
    values = _count_values(cells)
    if values < 3 or not any(map(_NUMBER.fullmatch, cells)):
        return False
    # A title can contain numbers too, so a row may contain text only if columns are named.
    return (
        values == len(non_empty)
        or _find_column_names(header_lines, separator, len(cells)) is not None
    )


def _find_column_names(header_lines: list[str], separator: str, count: int) -> list[str] | None:
    """Return the names in the last header line that has any, even if it is a comment."""
    for line in reversed(header_lines):
        comment = _COMMENT.match(line)
        text = line[comment.end() :].rpartition(":")[2] if comment else line
        text = re.sub(r"(?<=\w) +(?=[(\[])", "", text)  # a unit belongs to the name before it
        for candidate in (separator, *_SEPARATORS):
            names = split_cells(text, candidate)
            known_count = sum(match_column_role(name) is not None for name in names)
            if len(names) == count and known_count >= 2:
                return names
            if (
                has_event_columns(names) and len(names) == count - 1
            ):  # R does not name its index column
                return ["", *names]
            if (
                has_event_columns(names)
                and not comment
                and (candidate != " " or known_count == len(names))
            ):
                return names  # parsing then fails, unless the rows lack only unused columns
    return None
