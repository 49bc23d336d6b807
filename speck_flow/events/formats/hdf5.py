"""HDF5 in the layouts of tinycmax, event_flow, DSEC, MVSEC and Metavision."""

import math
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401  Registers Zstd (tinycmax) and Blosc (DSEC).
import numpy as np

from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError
from speck_flow.events.formats.layouts import find_events, parse_size_metadata
from speck_flow.events.options import ReadOptions
from speck_flow.events.source import STANDARD_GRAVITY_M_S2, Imu, Source
from speck_flow.events.timestamps import to_microseconds


class Dataset:
    """An `Array` backed by an HDF5 dataset. The file is open only during reads."""

    def __init__(self, path: Path, dataset: h5py.Dataset) -> None:
        self._path, self._name = path, dataset.name
        self.shape, self.dtype = dataset.shape or (), dataset.dtype
        self._chunk_shape = dataset.chunks or ()

    def read_all(self) -> np.ndarray:
        with h5py.File(self._path) as file:
            return np.asarray(file[self._name][()])

    def iter_rows(self, count: int, transposed: bool = False) -> Iterator[np.ndarray]:
        # A compressed chunk larger than the cache would be decompressed again for every block.
        chunk_bytes = math.prod(self._chunk_shape) * self.dtype.itemsize
        with h5py.File(self._path, rdcc_nbytes=max(1 << 20, 5 * chunk_bytes)) as file:
            dataset = file[self._name]
            _require_filters(dataset)
            for start in range(0, self.shape[transposed], count):
                span = slice(start, start + count)
                yield dataset[:, span].T if transposed else dataset[span]


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open the HDF5 file at `path`, reading only its metadata."""
    arrays: dict[str, Dataset] = {}

    def visit(name: str, node: h5py.HLObject) -> None:
        if isinstance(node, h5py.Dataset):
            arrays[name] = Dataset(path, node)

    with h5py.File(path) as file:
        file.visititems(visit)

    is_mvsec = any(f"davis/{side}/events" in arrays for side in ("left", "right"))
    if is_mvsec and not options.columns:
        options = replace(options, columns=("x", "y", "t", "p"))
    source = find_events("hdf5", arrays, options)
    source = replace(source, size=_read_size_attributes(path, source.stream) or source.size)
    if is_mvsec:
        camera = posixpath.dirname(source.stream)
        read_imu = partial(_read_mvsec_imu, arrays, camera)
        return replace(source, time_unit="s", read_imu=read_imu)
    if source.size == (SENSOR_PX, SENSOR_PX) and source.stream == "events":
        # The layout of `record`, where a static scene can have any low event rate.
        source = replace(source, time_unit_origin="format" if "gaps_us" in arrays else "name")
    if "t_offset" in arrays:  # DSEC
        return replace(source, offset_us=int(arrays["t_offset"].read_all().item()))
    return source


def _read_size_attributes(path: Path, stream: str) -> tuple[int, int] | None:
    """Return the size in the attributes of the root, or of a node on the path `stream`."""
    with h5py.File(path) as file:
        nodes = [file]
        for name in filter(None, stream.split("/")):
            nodes.append(nodes[-1][name])
        return next(filter(None, (parse_size_metadata(node.attrs) for node in nodes)), None)


def _read_mvsec_imu(arrays: Mapping[str, Dataset], camera: str) -> Imu | None:
    if f"{camera}/imu" not in arrays or f"{camera}/imu_ts" not in arrays:
        return None
    samples = arrays[f"{camera}/imu"].read_all().astype(np.float32)
    # The six columns are unlabeled. The triple whose norm is nearest 1 g is the accelerometer.
    acceleration_m_s2, gyro_rad_s = sorted(
        (samples[:, :3], samples[:, 3:]),
        key=lambda half: np.abs(np.linalg.norm(half, axis=1) - STANDARD_GRAVITY_M_S2).sum(),
    )
    t_us = to_microseconds(arrays[f"{camera}/imu_ts"].read_all(), "s")
    return Imu(t_us, gyro_rad_s, acceleration_m_s2)


def _require_filters(dataset: h5py.Dataset) -> None:
    properties = dataset.id.get_create_plist()
    for index in range(properties.get_nfilters()):
        code = properties.get_filter(index)[0]
        if not h5py.h5z.filter_avail(code):
            raise UserError(
                f"it is compressed with HDF5 filter {code}, which is not installed",
                "set HDF5_PLUGIN_PATH to that filter's directory, or export it in another format",
            )
