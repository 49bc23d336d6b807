"""MVSEC's ground-truth flow, read one map at a time: a sequence's maps fill gigabytes."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from speck_flow.errors import UserError

HEIGHT_PX, WIDTH_PX = 260, 346
CACHED_MAP_COUNT = 16  # more than four grey frames ever span
FORMAT_ERRORS = OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error


class TruthMaps:
    """Map i holds each pixel's displacement from `t_s[i]` to `t_s[i + 1]`, or zero if unknown."""

    def __init__(self, t_s: np.ndarray, read: Callable[[int], np.ndarray]) -> None:
        self.t_s = t_s
        self._load_map = lru_cache(CACHED_MAP_COUNT)(lambda i: _replace_non_finite(read(i)))

    def integrate_flow(self, since_s: float, until_s: float) -> np.ndarray:
        """Return the displacement (2, row, column) in px from `since_s` to `until_s`.

        Each pixel is propagated through the maps in between, as in EV-FlowNet. Unknown is zero.
        """
        t_s = self.t_s
        first = int(t_s.searchsorted(since_s, "right")) - 1
        if (fraction := (until_s - since_s) / (t_s[first + 1] - t_s[first])) < 1:
            return self._load_map(first) * np.float32(fraction)
        start_px = np.indices((HEIGHT_PX, WIDTH_PX), np.float32)[::-1]
        displacement_px, valid_mask = (
            np.zeros(start_px.shape, np.float32),
            np.ones(start_px.shape[1:], bool),
        )
        for index in range(first, int(t_s.searchsorted(until_s))):
            begin_s, end_s = t_s[index : index + 2]
            x, y = np.rint(start_px + displacement_px).astype(int)
            step_px = self._load_map(index).reshape(2, -1).take(y * WIDTH_PX + x, 1, mode="clip")
            valid_mask &= (
                (x >= 0) & (x < WIDTH_PX) & (y >= 0) & (y < HEIGHT_PX) & step_px.any(axis=0)
            )
            displacement_px += step_px * (
                (min(end_s, until_s) - max(begin_s, since_s)) / (end_s - begin_s)
            )
        return displacement_px * valid_mask


@contextmanager
def open_truth(path: Path) -> Iterator[TruthMaps]:
    """Open `path`, which is NAME_gt_flow_dist.npz or NAME_gt.hdf5."""
    with ExitStack() as files:
        with translate_format_errors(path):
            t_s, shape, read = (_open_npz if path.suffix == ".npz" else _open_hdf5)(path, files)
            if shape != (len(t_s), 2, HEIGHT_PX, WIDTH_PX):
                raise ValueError(f"its flow is {shape}, for {len(t_s)} times")
            t_s = require_increasing(t_s)

        def read_checked(index: int) -> np.ndarray:
            with translate_format_errors(path):
                return read(index)

        yield TruthMaps(t_s, read_checked)


@contextmanager
def translate_format_errors(path: Path) -> Iterator[None]:
    """Convert errors from reading `path` into a `UserError` that names it."""
    try:
        yield
    except FORMAT_ERRORS as error:
        raise UserError(
            f"{path} is damaged or not laid out as MVSEC's ({error})", "download it again"
        ) from None


def require_increasing(t_s: np.ndarray) -> np.ndarray:
    """Return `t_s`, or raise ValueError unless it holds two or more increasing times."""
    if np.ndim(t_s) != 1 or len(t_s) < 2 or not (np.diff(t_s) > 0).all():
        raise ValueError("its timestamps are not strictly increasing")
    return t_s


TruthSource = tuple[np.ndarray, tuple[int, ...], Callable[[int], np.ndarray]]


def _open_hdf5(path: Path, files: ExitStack) -> TruthSource:
    camera = files.enter_context(h5py.File(path))["davis/left"]
    maps = camera["flow_dist"]
    return camera["flow_dist_ts"][:], maps.shape, maps.__getitem__


def _open_npz(path: Path, files: ExitStack) -> TruthSource:
    archive = files.enter_context(zipfile.ZipFile(path))
    times, *axes = (
        files.enter_context(archive.open(f"{name}.npy"))
        for name in ("timestamps", "x_flow_dist", "y_flow_dist")
    )
    (shape, read_x), (y_shape, read_y) = map(_open_npy_maps, axes)
    if shape != y_shape:
        raise ValueError("its x and y flows differ in shape")
    t_s = np.lib.format.read_array(times)
    return t_s, (*shape[:1], 2, *shape[1:]), lambda i: np.stack([read_x(i), read_y(i)])


def _open_npy_maps(file: IO[bytes]) -> tuple[tuple[int, ...], Callable[[int], np.ndarray]]:
    np.lib.format.read_magic(file)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    if fortran_order:
        raise ValueError("its flow is in Fortran's order")
    start, size = file.tell(), HEIGHT_PX * WIDTH_PX * dtype.itemsize

    def read(index: int) -> np.ndarray:
        file.seek(start + index * size)
        return np.frombuffer(file.read(size), dtype).reshape(HEIGHT_PX, WIDTH_PX)

    return shape, read


def _replace_non_finite(flow_px: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(flow_px).all(axis=0), flow_px, 0).astype(np.float32)
