"""Files made of a text header and fixed-size records."""

import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from speck_flow.events.source import BLOCK_EVENTS, TruncatedFileError

_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def read_header(path: Path, marker: bytes, last_line: bytes) -> str:
    """Return the text header of `path`, decoded with one character per byte.

    Args:
        path: The file.
        marker: Prefix of every header line. The first binary record may also start with it.
        last_line: The lower-case line that terminates the header, if present.
    """
    lines = []
    with path.open("rb") as stream:
        while (line := stream.readline(1 << 20)).startswith(marker):
            if _CONTROL_BYTE.search(line) or not line.endswith(b"\n"):
                break
            lines.append(line)
            if line.strip().lower() == last_line:
                break
    return b"".join(lines).decode("latin-1")


def count_records(path: Path, start_byte: int, record_bytes: int) -> int:
    """Count the records of `record_bytes` after `start_byte`; raise if `path` is truncated."""
    count, remainder = divmod(path.stat().st_size - start_byte, record_bytes)
    if remainder or count < 0:
        raise TruncatedFileError()
    return count


def iter_records(path: Path, start_byte: int, dtype: np.dtype) -> Iterator[np.ndarray]:
    """Yield the records of `dtype` after `start_byte` in `path`, as read-only blocks."""
    with path.open("rb") as stream:
        stream.seek(start_byte)
        while data := stream.read(dtype.itemsize * BLOCK_EVENTS):
            yield np.frombuffer(data, dtype)


class BoundedReader(io.BufferedReader):
    """The file `path`, for parsers of length fields: `read` never allocates more than its size."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self._file_bytes = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, self._file_bytes))

    def read_exactly(self, byte_count: int) -> bytes:
        """Read `byte_count` bytes, or raise a `TruncatedFileError`."""
        if len(data := self.read(byte_count)) < byte_count:
            raise TruncatedFileError()
        return data
