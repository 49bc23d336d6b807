"""Options that supply or override a recording's metadata."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from speck_flow.core.settings import build_settings
from speck_flow.errors import UserError

US_PER_UNIT = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a recording. Each field is the command-line option of the same name.

    A field that is `None` is read from the file or inferred.

    Attributes:
        time_unit: Unit of the file's timestamps, a key of `US_PER_UNIT`.
        columns: A table's column names in file order. Names other than t, x, y, p are skipped.
        sensor_size: (width, height) in pixels.
        topic: A bag's topic, an HDF5 group or an AEDAT 4 stream.
        max_gap_s: Longest accepted interval between consecutive events.
        scale: Resize the sensor's central square to 128x128 instead of cropping it.
    """

    time_unit: str | None = None
    columns: tuple[str, ...] | None = None
    sensor_size: tuple[int, int] | None = None
    topic: str | None = None
    max_gap_s: float = 600.0
    scale: bool = False

    def __post_init__(self) -> None:
        if self.time_unit not in (None, *US_PER_UNIT):
            raise UserError(
                f"{self.time_unit} is not a time unit", f"give {', '.join(US_PER_UNIT)}"
            )
        if not self.max_gap_s > 0:
            raise UserError(
                f"--max-gap-s is {self.max_gap_s:g}", "give a positive number of seconds"
            )


@dataclass(frozen=True)
class _UnparsedReadOptions:
    """The schema of `parse_read_options`."""

    time_unit: str = ""
    columns: str = ""
    sensor_size: str = ""
    topic: str = ""
    max_gap_s: float = ReadOptions.max_gap_s
    scale: bool = False


def parse_read_options(values: Mapping[str, Any]) -> ReadOptions:
    """Parse read options from a command line, ROS parameters or a recipe.

    Args:
        values: Values by `ReadOptions` field name. `columns` is a string such as "t,x,y,p" and
            `sensor_size` one such as "346x260". An absent key or an empty string is the default.

    Raises:
        UserError: A key is unknown, or a value has the wrong type or format.
    """
    values = dict(values)
    # `build` rejects non-finite numbers, but an infinite `max_gap_s` disables the gap check.
    has_gap_limit = values.get("max_gap_s") != math.inf
    if not has_gap_limit:
        del values["max_gap_s"]
    unparsed = build_settings(_UnparsedReadOptions, values)
    return ReadOptions(
        time_unit=unparsed.time_unit or None,
        columns=tuple(unparsed.columns.split(",")) if unparsed.columns else None,
        sensor_size=parse_size(unparsed.sensor_size) if unparsed.sensor_size else None,
        topic=unparsed.topic or None,
        max_gap_s=unparsed.max_gap_s if has_gap_limit else math.inf,
        scale=unparsed.scale,
    )


def parse_size(text: str) -> tuple[int, int]:
    """Parse `text` such as "346x260" into (width, height)."""
    if not (match := re.fullmatch(r"(\d+)[xX,](\d+)", text)):
        raise UserError(f"{text} is not a size such as 346x260")
    return int(match[1]), int(match[2])
