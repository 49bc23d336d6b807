"""Streams the sensor's events, and a gyro's samples, into an HDF5 file."""

import errno
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from speck_flow.chip.encoder import INPUT_SHAPE
from speck_flow.chip.health import ChipState
from speck_flow.chip.options import ChipOptions
from speck_flow.chip.stream import STALL_TIMEOUT_US, SpikeBatch, SpikeStream
from speck_flow.core.hdf5_writer import Hdf5Writer

GyroSample = tuple[int, tuple[float, float, float]]  # host time, and rad/s in body FRD

FLUSH_INTERVAL_US = 250_000  # bounds the data lost if the process is killed
RESERVED_BYTES = 2_000_000  # for new chunks and metadata, so that no flush fails halfway
EVENT_DTYPES = {"t": np.int64, "x": np.uint16, "y": np.uint16, "p": np.uint8}


class EventRecorder:
    """Writes events and gyro samples in sensor time.

    The dataset `gaps_us` (N, 2) holds the start and end of each span in which events were lost or
    delayed. `step` and `close` raise `OSError` if the disk is full; earlier data stays readable.

    Args:
        stream: The stream of a board without an encoder, which outputs the sensor's own events.
        path: The HDF5 file to create. It must not exist.
        options: The chip's options, for `swap_polarity`.
    """

    def __init__(self, stream: SpikeStream, path: Path, options: ChipOptions) -> None:
        self.event_count = self.gyro_sample_count = self.gap_count = 0
        self.disconnected = self.has_saved_events = False
        self._stream = stream
        self._swap_polarity = options.swap_polarity
        self._start_us: int | None = None
        self._last_event_us = self._last_gyro_us = self._next_flush_us = 0
        self._contiguous_until_us = self._last_step_us = 0
        self._gap_start_us: int | None = None
        self._directory = path.parent
        self._pending: dict[str, list[np.ndarray]] = defaultdict(list)
        self._writer = Hdf5Writer(path, {"sensor_size": INPUT_SHAPE[1:]}, exclusive=True)
        self._pending["gaps_us"].append(np.empty((0, 2), np.int64))
        for name, dtype in EVENT_DTYPES.items():
            self._pending[f"events/{name}"].append(np.empty(0, dtype))

    def step(self, now_us: int, gyro: Sequence[GyroSample] = ()) -> None:
        """Append the events received by host time `now_us`, and the new `gyro` samples."""
        self._last_step_us = now_us
        try:
            batch = self._stream.read(now_us)
        except RuntimeError:
            self.disconnected = True
            return
        self.disconnected = self._stream.silent_us > STALL_TIMEOUT_US
        if batch:
            self._add_events(batch)
        self._track_gaps(batch)
        if self._start_us is not None:  # before that, the chip's clock is unknown
            self._add_gyro(gyro)
        if now_us >= self._next_flush_us:
            self._next_flush_us = now_us + FLUSH_INTERVAL_US
            self._flush()

    def close(self) -> None:
        """Flush and close the file."""
        with closing(self._writer):
            if self._gap_start_us is not None:
                self._add_gap(self._stream.clock.to_sensor_us(self._last_step_us))
            self._flush()

    def _track_gaps(self, batch: SpikeBatch | None) -> None:
        """A gap lasts from the end of one contiguous span to the start of the next."""
        if self._start_us is None:
            return
        if self._stream.fault in (ChipState.BACKLOG, ChipState.OVERLOADED):
            if self._gap_start_us is None:
                self._gap_start_us = max(self._contiguous_until_us, self._start_us)
        elif batch:
            self._add_gap(batch.contiguous_since_us)
            self._contiguous_until_us = batch.until_us

    def _add_gap(self, end_us: int) -> None:
        """End the open gap, if any, at sensor time `end_us`."""
        start_us, self._gap_start_us = self._gap_start_us, None
        if start_us is not None:
            self._pending["gaps_us"].append(np.array([[start_us, max(start_us, end_us)]], np.int64))
            self.gap_count += 1

    def _add_events(self, batch: SpikeBatch) -> None:
        if self._start_us is None:
            self._start_us = self._last_event_us = self._last_gyro_us = batch.contiguous_since_us
        valid = batch.spikes.t_us >= self._start_us
        if not valid.any():
            return
        t_us = np.maximum.accumulate(batch.spikes.t_us[valid].clip(self._last_event_us))
        channel, y, x = np.unravel_index(batch.spikes.neuron[valid], INPUT_SHAPE)
        columns = (t_us, x, y, channel ^ self._swap_polarity)
        for (name, dtype), column in zip(EVENT_DTYPES.items(), columns, strict=True):
            self._pending[f"events/{name}"].append(column.astype(dtype))
        self._last_event_us = int(t_us[-1])
        self.event_count += len(t_us)

    def _add_gyro(self, samples: Sequence[GyroSample]) -> None:
        for host_us, rate_frd_rad_s in samples:
            t_us = self._stream.clock.to_sensor_us(host_us)
            if t_us > self._last_gyro_us:  # readers interpolate, which needs increasing times
                self._pending["imu/t"].append(np.array([t_us], np.int64))
                self._pending["imu/gyro_rad_s"].append(np.array([rate_frd_rad_s], np.float32))
                self._last_gyro_us = t_us
                self.gyro_sample_count += 1

    def _flush(self) -> None:
        rows_by_name = {name: np.concatenate(parts) for name, parts in self._pending.items()}
        self._pending.clear()
        required_bytes = RESERVED_BYTES + sum(rows.nbytes for rows in rows_by_name.values())
        if shutil.disk_usage(self._directory).free < required_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._writer.append_rows(rows_by_name)
        self.has_saved_events = self.event_count > 0
