"""The headerless 40-bit records of N-MNIST and N-Caltech101."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from speck_flow.events.formats.binary import count_records, iter_records
from speck_flow.events.options import ReadOptions
from speck_flow.events.source import Block, Source

_RECORD = np.dtype([("x", "u1"), ("y", "u1"), ("on_and_high", "u1"), ("low", ">u2")])
_OVERFLOW_Y = 240  # marks a record that advances the time and is not an event
_OVERFLOW_US = 1 << 13


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open the .bin file at `path`."""
    count_records(path, 0, _RECORD.itemsize)

    def iter_blocks() -> Iterator[Block]:
        offset_us = 0
        for records in iter_records(path, 0, _RECORD):
            is_overflow = records["y"] == _OVERFLOW_Y
            offsets_us = offset_us + np.cumsum(is_overflow) * _OVERFLOW_US
            offset_us = int(offsets_us[-1])
            events = records[~is_overflow]
            t_us = (events["on_and_high"] & 127).astype(np.int64) << 16 | events["low"]
            t_us += offsets_us[~is_overflow]
            yield Block(t_us, events["x"], events["y"], events["on_and_high"] >> 7)

    return Source("nmnist", iter_blocks, warnings=["it has no header; assumed N-MNIST's format"])
