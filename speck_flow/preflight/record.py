"""The workflow of `speck-flow record`: the Speck's events and PX4's gyro, to an HDF5 file."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from speck_flow.chip.board import Board
from speck_flow.chip.options import ChipOptions
from speck_flow.chip.recorder import EventRecorder
from speck_flow.chip.stream import SpikeStream
from speck_flow.core.files import make_write_error
from speck_flow.core.process_signals import capture_signals
from speck_flow.core.time_sync import read_monotonic_us
from speck_flow.errors import UserError
from speck_flow.preflight.dependencies import find_missing_ros_packages

POLL_INTERVAL_S = 0.001
MAX_LAG_MS = 2000  # unlike a flight, a recording can wait for a slow disk


def record_events(
    path: Path, duration_s: float, options: ChipOptions, notify: Callable[[str], None]
) -> str:
    """Record until `duration_s` elapses or SIGINT, SIGTERM or SIGHUP arrives.

    Args:
        path: The HDF5 file to create. It must not exist.
        duration_s: The maximum duration, which may be infinite.
        options: The chip's options. `max_lag_ms` is replaced by `MAX_LAG_MS`.
        notify: Receives progress messages and warnings.

    Returns:
        A one-line summary of the file's contents.

    Raises:
        UserError: If the arguments are invalid or the chip or disk fails. Recorded data is kept.
    """
    _check_arguments(path, duration_s)
    options = replace(options, max_lag_ms=MAX_LAG_MS)
    with ExitStack() as stack:
        stream = SpikeStream(stack.enter_context(closing(Board(None, options))), options)
        gyro = stack.enter_context(_open_gyro_listener(notify))
        # After ROS, which sets its own handlers. An exception would leave unequal columns.
        signals = stack.enter_context(capture_signals())
        recorder = EventRecorder(stream, path, options)
        try:
            with closing(recorder):
                notify(f"recording to {path}; Ctrl-C stops")
                end_us = read_monotonic_us() + duration_s * 1e6
                while not signals and not recorder.disconnected and read_monotonic_us() < end_us:
                    samples = gyro.poll() if gyro else []
                    recorder.step(read_monotonic_us(), samples)
                    time.sleep(POLL_INTERVAL_S)
        except OSError as error:
            write_error = make_write_error(path, error)
            if recorder.has_saved_events:
                cause = f"{write_error.cause}, and it keeps the earlier events"
                raise UserError(cause, write_error.remedy) from None
            path.unlink()
            raise write_error from None
    if gyro and not recorder.gyro_sample_count:
        notify("PX4 sent no gyro, so the file has none; check that its DDS agent is running")
    if recorder.gap_count:
        notify(
            f"events were lost or delayed {recorder.gap_count} time(s), in the spans of the "
            "dataset gaps_us; try --noise-filter"
        )
    summary = (
        f"{path} holds {recorder.event_count} events and {recorder.gyro_sample_count} gyro samples"
    )
    if recorder.disconnected:
        raise UserError(f"the Speck stopped answering, and {summary}", "check its cable")
    return summary


def _check_arguments(path: Path, duration_s: float) -> None:
    if not duration_s > 0:
        raise UserError(f"the duration is {duration_s}", "give a positive number of seconds")
    if path.suffix not in (".h5", ".hdf5"):
        raise UserError(f"{path} would be an HDF5 file", "give a name that ends in .h5")
    if path.exists():
        raise UserError(f"{path} already exists", "give another name, or delete it")
    if not path.parent.is_dir():
        raise UserError(f"there is no directory {path.parent}", "create it first")


def _open_gyro_listener(notify: Callable[[str], None]) -> AbstractContextManager[Any]:
    if missing := find_missing_ros_packages():
        notify(f"recording without the gyro, which needs {' and '.join(missing)}")
        return nullcontext()
    from speck_flow.ros.support.gyro_listener import GyroListener

    return GyroListener()
