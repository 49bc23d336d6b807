"""numpy's .npy and .npz, read in blocks because `np.load` would load an entire array."""

import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from speck_flow.events.formats.binary import BoundedReader
from speck_flow.events.formats.layouts import Array, find_events
from speck_flow.events.options import ReadOptions
from speck_flow.events.source import Source, TruncatedFileError


class StreamedArray:
    """An `Array` backed by one .npy stream: a file, or a member of a zip file."""

    def __init__(self, opener: Callable[[], AbstractContextManager[IO[bytes]]]) -> None:
        self._open = opener
        with opener() as stream:
            is_version_1 = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            self.shape, self._column_major, self.dtype = read_header(stream)
            self._start = stream.tell()

    def read_all(self) -> np.ndarray:
        with self._open() as stream:
            return npy.read_array(stream, allow_pickle=False)

    def iter_rows(self, count: int, transposed: bool = False) -> Iterator[np.ndarray]:
        if len(self.shape) == 1:
            yield from self._iter_values(0, self.shape[0], count)
            return
        length, width = self.shape[::-1] if transposed else self.shape
        if self._column_major == transposed:
            for values in self._iter_values(0, length * width, count * width):
                yield values.reshape(-1, width)
        else:
            columns = [self._iter_values(column * length, length, count) for column in range(width)]
            for parts in zip(*columns, strict=True):
                yield np.stack(parts).T

    def _iter_values(self, first: int, total: int, count: int) -> Iterator[np.ndarray]:
        with self._open() as stream:
            stream.seek(self._start + first * self.dtype.itemsize)
            for start in range(0, total, count):
                values = np.empty(min(count, total - start), self.dtype)
                if stream.readinto(values.view(np.uint8)) < values.nbytes:  # type: ignore[attr-defined]
                    raise TruncatedFileError()
                yield values

    def compute_end_offset(self) -> int:
        """Return the stream's expected length in bytes."""
        return self._start + math.prod(self.shape) * self.dtype.itemsize


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open the .npy or .npz file at `path`, reading only its metadata."""
    with path.open("rb") as stream:
        is_npy = stream.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
    if is_npy:
        array = StreamedArray(lambda: BoundedReader(path))
        if not array.dtype.hasobject and path.stat().st_size < array.compute_end_offset():
            raise TruncatedFileError()
        return find_events("npy", {"events": array}, options)

    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
    arrays: Mapping[str, Array] = {
        name.removesuffix(".npy"): StreamedArray(partial(_open_member, path, name))
        for name in names
    }
    return find_events("npz", arrays, options)


@contextmanager
def _open_member(path: Path, name: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(name) as stream:
        yield stream
