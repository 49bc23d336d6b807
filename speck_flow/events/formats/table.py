"""Text tables, as recorders, scripts and spreadsheets save them."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from speck_flow.errors import UserError
from speck_flow.events import columns
from speck_flow.events.formats import table_rows
from speck_flow.events.formats.table_header import (
    TableHeader,
    decode_line,
    parse_header,
    split_cells,
)
from speck_flow.events.options import ReadOptions
from speck_flow.events.source import Block, Source

_READ_BYTES = 1 << 21
_CAUSES = {
    table_rows.NOT_A_NUMBER: "has a cell that is not a plain number",
    table_rows.TOO_FEW_CELLS: "is truncated or has an empty cell",
    table_rows.ERROR_CELL: "starts with a spreadsheet's error",
    table_rows.TOO_MANY_CELLS: "has too many cells",
}


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open the text table at `path`, reading only its metadata."""
    with path.open("rb") as stream:
        prefix = stream.read(1 << 18)
    header = parse_header(prefix)
    names = options.columns or header.names
    warnings = []
    if options.columns:
        order = columns.find_columns_by_option(options.columns, header.column_count)
    elif header.names:
        order = columns.find_columns_by_name(header.names)
    else:
        sample = next(
            _iter_parsed_columns(path, header, range(header.column_count), first_token_slot=0)
        )
        order = columns.infer_columns_from_content(sample.T)
        warnings.append(columns.describe_inferred_order(order))
    unit = columns.parse_unit_from_name(names[order[0]]) if names else None
    if (options.time_unit or unit) in ("us", "ns"):
        _reject_digit_grouping(prefix, header, order[0])

    def iter_blocks() -> Iterator[Block]:
        return (
            Block(*values)
            for values in _iter_parsed_columns(path, header, order, first_token_slot=3)
        )

    return Source(
        "table", iter_blocks, header.size, unit, time_unit_origin="name", warnings=warnings
    )


def _iter_parsed_columns(
    path: Path, header: TableHeader, order: Sequence[int], first_token_slot: int
) -> Iterator[np.ndarray]:
    """Yield the columns with the indices `order`, as arrays (column, row)."""
    slots = np.full(header.column_count, table_rows.SKIPPED, np.int64)
    slots[list(order)] = range(len(order))
    line_number = header.header_line_count + 1
    for text in _iter_complete_lines(path, header.start_byte):
        values = np.empty((len(order), len(text) // (2 * len(order)) + 1))
        row_count, line_count, status, line_offset = table_rows.parse_rows(
            np.frombuffer(text, np.uint8), ord(header.separator), slots, first_token_slot, values
        )
        line_number += line_count
        if status != table_rows.OK:
            line = decode_line(text[line_offset : line_offset + 80].splitlines()[0])
            raise UserError(
                f"line {line_number} {_CAUSES[status]}: {line!r}", "correct or delete that line"
            )
        yield values[:, :row_count]


def _iter_complete_lines(path: Path, start_byte: int) -> Iterator[bytes]:
    with path.open("rb") as stream:
        stream.seek(start_byte)
        while len(text := stream.read(_READ_BYTES)) == _READ_BYTES:
            # A carriage return at the very end may be the first half of a Windows line end.
            end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1))
            if end < 0:
                raise UserError("a line exceeds 2 MiB", "save one event on each line")
            stream.seek(end + 1 - len(text), os.SEEK_CUR)
            yield text[:end] + b"\n"
        yield text + b"\n"


def _reject_digit_grouping(prefix: bytes, header: TableHeader, time_index: int) -> None:
    """Reject times such as 1,234 or 1.234 in us or ns, which would parse as fractions."""
    lines = prefix[header.start_byte :].splitlines()[:-1]
    rows = (
        split_cells(decode_line(line), header.separator) for line in lines[:: len(lines) // 50 + 1]
    )
    times = [row[time_index] for row in rows if len(row) == header.column_count]
    if all(re.fullmatch(r"\d{1,3}([.,]\d{3})*", time) for time in times):
        for time in times:
            if not time.isdigit():
                raise UserError(
                    f"the time {time} may have a thousands separator", "save integers without one"
                )
