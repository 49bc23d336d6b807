"""Find events, sensor size and IMU among the named arrays of a numpy or HDF5 file."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from speck_flow.errors import UserError
from speck_flow.events import columns
from speck_flow.events.options import ReadOptions
from speck_flow.events.pixels import parse_stated_size
from speck_flow.events.source import BLOCK_EVENTS, Block, Imu, Source, select_stream

SIZE_NAMES = ("width", "height", "sensor_size", "sensor_resolution", "geometry")
_REMEDY = "save numeric arrays named t, x, y and p"


class Array(Protocol):
    """An array on disk that can be read in blocks."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def read_all(self) -> np.ndarray:
        """Load the entire array."""

    def iter_rows(self, count: int, transposed: bool = False) -> Iterator[np.ndarray]:
        """Yield up to `count` rows at a time, of the transpose if `transposed`."""


def find_events(format: str, arrays: Mapping[str, Array], options: ReadOptions) -> Source:
    """Find the events: a group of four arrays, one structured array, or one matrix.

    Args:
        format: The format name to report.
        arrays: The file's arrays by slash-separated path.
        options: Supplies `topic` and `columns`.
    """
    groups: dict[str, dict[str, Array]] = {}
    for path, array in arrays.items():
        if len(array.shape) == 1:
            group, name = posixpath.split(path)
            groups.setdefault(group or "/", {})[name] = array
    event_groups = [
        group for group, members in groups.items() if columns.has_event_columns(list(members))
    ]
    event_arrays = [
        path
        for path, array in arrays.items()
        if columns.has_event_columns(array.dtype.names or ())
        or (
            (array.dtype.names or len(array.shape) == 2)
            and (len(arrays) == 1 or posixpath.basename(path).lower() in ("events", "arr_0"))
        )
    ]
    # Metavision stores triggers as `events` too, without x and y.
    non_camera_arrays = [
        path
        for path in event_arrays
        if (names := arrays[path].dtype.names) and not columns.has_event_columns(names)
    ]
    if event_groups or len(non_camera_arrays) < len(event_arrays):
        event_arrays = [path for path in event_arrays if path not in non_camera_arrays]
    if not event_groups and not event_arrays:
        if any(array.dtype.hasobject for array in arrays.values()):
            raise UserError(
                "it contains pickled Python objects, which are not loaded as they can execute code",
                f"in the program that wrote it, {_REMEDY}",
            )
        for members in groups.values():
            if sum(columns.match_column_role(name) is not None for name in members) >= 2:
                columns.find_columns_by_name(list(members), _REMEDY)
        raise UserError(f"it contains no events, only {', '.join(arrays)[:200]}", _REMEDY)

    selected = select_stream(event_groups + event_arrays, options.topic)
    if selected in event_groups:
        source = _open_group(format, groups[selected])
    elif arrays[selected].dtype.names:
        source = _open_structured_array(format, arrays[selected], options)
    else:
        source = _open_matrix(format, arrays[selected], options)
    size_arrays = {
        name: arrays[path]
        for group in ("", posixpath.dirname(selected), selected)
        for name in SIZE_NAMES
        if (path := posixpath.join(group, name).lstrip("/")) in arrays
    }
    size = parse_size_metadata({name: array.read_all() for name, array in size_arrays.items()})
    if "gaps_us" in arrays:
        source = replace(source, read_gaps_us=arrays["gaps_us"].read_all)
    return replace(
        source, size=size, read_imu=partial(_read_imu, arrays), stream=selected.strip("/")
    )


def _open_group(format: str, members: Mapping[str, Array]) -> Source:
    names = [list(members)[index] for index in columns.find_columns_by_name(list(members), _REMEDY)]
    arrays = [members[name] for name in names]
    _require_numbers([array.dtype for array in arrays])
    if len({array.shape for array in arrays}) > 1:
        raise UserError(f"{', '.join(names)} differ in length", "save one value of each per event")

    def iter_blocks() -> Iterator[Block]:
        return map(Block, *(array.iter_rows(BLOCK_EVENTS) for array in arrays))

    source = Source(format, iter_blocks, event_count=arrays[0].shape[0])
    return _set_time_unit(source, names[0], arrays[0].dtype, arrays[0].iter_rows(1))


def _open_structured_array(format: str, array: Array, options: ReadOptions) -> Source:
    fields = array.dtype.names or ()
    if options.columns:
        order = columns.find_columns_by_option(options.columns, len(fields))
    else:
        order = columns.find_columns_by_name(fields)
    names = [fields[index] for index in order]
    _require_numbers([array.dtype[name] for name in fields])

    def iter_blocks() -> Iterator[Block]:
        for batch in array.iter_rows(BLOCK_EVENTS):
            yield Block(*(np.ascontiguousarray(batch[name]).ravel() for name in names))

    source = Source(format, iter_blocks, event_count=array.shape[0])
    first_times = (batch[names[0]] for batch in array.iter_rows(1))
    return _set_time_unit(source, names[0], array.dtype[names[0]], first_times)


def _open_matrix(format: str, array: Array, options: ReadOptions) -> Source:
    _require_numbers([array.dtype])
    transposed = array.shape[0] in (4, 5) and array.shape[1] > 5
    length, width = array.shape[::-1] if transposed else array.shape
    if not length or width > 64:
        raise UserError(f"an array of shape {array.shape} contains no events", _REMEDY)
    warnings = []
    if options.columns:
        order = columns.find_columns_by_option(options.columns, width)
    else:
        order = columns.infer_columns_from_content(next(array.iter_rows(BLOCK_EVENTS, transposed)))
        warnings.append(columns.describe_inferred_order(order))

    def iter_blocks() -> Iterator[Block]:
        for batch in array.iter_rows(BLOCK_EVENTS, transposed):
            yield Block(*(np.ascontiguousarray(batch[:, index]) for index in order))

    return Source(format, iter_blocks, time_unit=None, event_count=length, warnings=warnings)


def _require_numbers(dtypes: Sequence[np.dtype]) -> None:
    if any(dtype.kind not in "biuf" for dtype in dtypes):
        raise UserError("its events are text or Python objects", _REMEDY)


def _set_time_unit(
    source: Source, name: str, dtype: np.dtype, first: Iterator[np.ndarray]
) -> Source:
    """Integers are microseconds in tonic, tinycmax and DSEC. Only nanoseconds exceed 1e17."""
    if unit := columns.parse_unit_from_name(name):
        return replace(source, time_unit=unit, time_unit_origin="name")
    is_microseconds = dtype.kind in "iu" and (next(first, np.zeros(1)) < 1e17).all()
    return replace(
        source, time_unit="us" if is_microseconds else None, time_unit_origin="convention"
    )


def parse_size_metadata(values: Mapping[str, Any]) -> tuple[int, int] | None:
    """Return (width, height) from the `SIZE_NAMES` entries of `values`, or `None`."""
    if "width" in values and "height" in values:
        return int(np.ravel(values["width"])[0]), int(np.ravel(values["height"])[0])
    for name in ("sensor_size", "sensor_resolution"):
        if name in values:
            first, second, *polarities = map(int, np.ravel(values[name]))
            # tonic's is (width, height, 2); the others' is (height, width).
            return (first, second) if polarities else (second, first)
    if "geometry" in values:  # Metavision's, such as "640x480"
        text = np.ravel(values["geometry"])[0]
        return parse_stated_size(f"geometry {text.decode() if isinstance(text, bytes) else text}")
    return None


def _read_imu(arrays: Mapping[str, Array]) -> Imu | None:
    for time, gyro, to_rad_s in (
        ("imu_t", "gyro_dps", np.pi / 180),
        ("imu/t", "imu/gyro_rad_s", 1.0),
    ):
        if time in arrays and gyro in arrays:
            gyro_rad_s = (arrays[gyro].read_all() * to_rad_s).astype(np.float32)
            return Imu(arrays[time].read_all().astype(np.int64), gyro_rad_s)
    return None
