"""Appends rows to HDF5 datasets, and survives a full disk or a signal.

After a failed write, libhdf5 cannot close its file and crashes at exit. It therefore writes through
a file object that never fails, and the error is raised between its calls.
"""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from speck_flow.core.process_signals import defer_signals

CHUNK_BYTES = 65_536


class Hdf5Writer:
    """Creates an HDF5 file whose datasets grow along their first axis.

    Args:
        path: The file to create.
        attributes: The attributes of its root group.
        exclusive: Raise `FileExistsError` if `path` exists, instead of truncating it.
    """

    def __init__(
        self, path: Path, attributes: Mapping[str, Any] | None = None, exclusive: bool = False
    ) -> None:
        self._storage = _DeferredErrorFile(path, "x+" if exclusive else "w+")
        with defer_signals():
            self._file = h5py.File(self._storage, "w")
            self._file.attrs.update(attributes or {})

    def append_rows(self, rows_by_name: Mapping[str, np.ndarray]) -> None:
        """Append to each named dataset and flush. Its first rows set its type and row shape.

        Raises:
            OSError: A write failed. No later data reaches the disk.
        """
        with defer_signals():
            for name, rows in rows_by_name.items():
                self._append_to_dataset(name, rows)
            self._file.flush()
        self._storage.raise_pending_error()

    def close(self) -> None:
        """Close the file. Raises `OSError` if a write failed and was not yet reported."""
        with defer_signals():
            self._file.close()
            self._storage.close()
        self._storage.raise_pending_error()

    def _append_to_dataset(self, name: str, rows: np.ndarray) -> None:
        if name not in self._file:
            row_shape = rows.shape[1:]
            chunk_rows = max(CHUNK_BYTES // (rows.itemsize * int(np.prod(row_shape))), 1)
            self._file.create_dataset(
                name,
                (0, *row_shape),
                rows.dtype,
                maxshape=(None, *row_shape),
                chunks=(chunk_rows, *row_shape),
            )
        dataset = self._file[name]
        start = len(dataset)
        dataset.resize(start + len(rows), axis=0)
        dataset[start:] = rows


class _DeferredErrorFile(io.FileIO):
    """A file that, from its first failed write on, keeps the written data in memory."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self._has_failed = False
        self._pending_error: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []  # offset and data

    def raise_pending_error(self) -> None:
        error, self._pending_error = self._pending_error, None
        if error:
            raise error

    def write(self, data: Any) -> int:
        view, offset, written_count = memoryview(data).cast("B"), self.tell(), 0
        try:
            while written_count < len(view) and not self._has_failed:
                written_count += super().write(view[written_count:])
        except OSError as error:
            self._has_failed, self._pending_error = True, error.with_traceback(None)
        if self._has_failed:
            self._unwritten.append((offset, bytes(view)))
            self.seek(offset + len(view))
        return len(view)

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self.tell()
        read_count = super().readinto(view) or 0
        view[read_count:] = bytes(len(view) - read_count)
        for offset, data in self._unwritten:
            low, high = max(offset, start), min(offset + len(data), start + len(view))
            if low < high:
                view[low - start : high - start] = data[low - offset : high - offset]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            if not self._has_failed:
                return super().truncate(size)
        except OSError as error:
            self._has_failed, self._pending_error = True, error.with_traceback(None)
        return size or 0
