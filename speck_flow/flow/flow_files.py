"""Streams estimated flow to CSV or HDF5, and ground-truth flow from HDF5."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from speck_flow.core.file_types import FLOW_FILE_TYPE, identify_table
from speck_flow.core.files import check_writable, write_atomically
from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError
from speck_flow.events.windowing import Window
from speck_flow.flow.dense import upsample_cells
from speck_flow.flow.estimation import FlowEstimate

BLOCK_WINDOW_COUNT = 64
CSV_HEADER = "t_us,u_px_s,v_px_s,confidence\n"


def write_flow(path: Path, estimates: Iterator[FlowEstimate]) -> int:
    """Write `estimates` to `path` atomically, in the format of its suffix.

    Returns:
        The number of windows.
    """
    suffix = path.suffix.lower()
    check_writable(path, identify_table(CSV_HEADER) if suffix == ".csv" else FLOW_FILE_TYPE)
    with write_atomically(path) as partial:
        return WRITER_BY_SUFFIX[suffix](partial, estimates)


def _write_csv(path: Path, estimates: Iterator[FlowEstimate]) -> int:
    row_count = 0
    with path.open("w") as file:
        file.write(CSV_HEADER)
        for estimate in estimates:
            mean = estimate.mean_flow
            file.write(f"{mean.t_us},{mean.u_px_s:.4f},{mean.v_px_s:.4f},{mean.confidence:.4f}\n")
            row_count += 1
    return row_count


def _write_hdf5(path: Path, estimates: Iterator[FlowEstimate]) -> int:
    from speck_flow.core.hdf5_writer import Hdf5Writer  # imports h5py, which is slow

    row_count = 0
    with closing(Hdf5Writer(path)) as writer:
        writer.append_rows(_build_columns([]))
        while block := list(islice(estimates, BLOCK_WINDOW_COUNT)):
            writer.append_rows(_build_columns(block))
            row_count += len(block)
    return row_count


def _build_columns(block: list[FlowEstimate]) -> dict[str, np.ndarray]:
    means = [estimate.mean_flow for estimate in block]
    cells = [estimate.flow_px_s for estimate in block]
    dense = upsample_cells(np.stack(cells)) if cells else np.empty(0)
    return {
        "t_us": np.array([mean.t_us for mean in means], "i8"),
        "flow_px_s": np.asarray(dense, "f4").reshape(-1, 2, SENSOR_PX, SENSOR_PX),
        "mean_px_s": np.array([(mean.u_px_s, mean.v_px_s) for mean in means], "f4").reshape(-1, 2),
        "confidence": np.array([mean.confidence for mean in means], "f4"),
    }


def attach_ground_truth(
    windows: Iterable[Window], path: Path
) -> Iterator[tuple[Window, np.ndarray]]:
    """Pair each window with its ground-truth flow.

    Args:
        windows: The recording's windows.
        path: An HDF5 file with `t_us` (N), the windows' ends, and `flow_px_s` (N, 2, side, side).

    Yields:
        The window and its flow (2, side, side), in pixels per window.
    """
    import h5py

    remedy = "save t_us (N) and flow_px_s (N,2,side,side) in HDF5, as estimate does"
    if not h5py.is_hdf5(path):
        raise UserError(f"{path} is missing or is not HDF5", remedy)
    with h5py.File(path) as file:
        t_us, flow = file.get("t_us"), file.get("flow_px_s")
        time_shape, shape = (
            tuple(getattr(dataset, "shape", None) or ()) for dataset in (t_us, flow)
        )
        if len(time_shape) != 1 or len(shape) != 4 or shape != (*time_shape, 2, shape[3], shape[3]):
            raise UserError(f"{path} holds no flow", remedy)
        row_by_end_us = {end_us: row for row, end_us in enumerate(t_us[:].tolist())}
        for window in windows:
            row = row_by_end_us.get(window.until_us)
            if row is None or not np.isfinite(flow_px_s := flow[row]).all():
                raise UserError(
                    f"{path} has no finite flow for the window that ends at {window.until_us} us",
                    "give a row for each window of the recording",
                )
            yield window, flow_px_s * ((window.until_us - window.since_us) / 1e6)


WRITER_BY_SUFFIX: dict[str, Callable[[Path, Iterator[FlowEstimate]], int]] = {
    ".csv": _write_csv,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
}
