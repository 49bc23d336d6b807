"""Open any event file as one stream of validated, time-ordered events."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from speck_flow.core.signals import SENSOR_PX, Events
from speck_flow.errors import UserError
from speck_flow.events import frame_grid, pixels, timestamps
from speck_flow.events.detect import open_source
from speck_flow.events.options import ReadOptions
from speck_flow.events.progress import with_progress
from speck_flow.events.source import Block, Imu, Source, coalesce_blocks

__all__ = ["Chunk", "Imu", "ReadOptions", "Recording", "RecordingSummary", "open_recording"]

DEFAULT_OPTIONS = ReadOptions()
_TYPICAL_EVENTS_PER_S = (2e4, 1e7)  # assumed; outside it, another time unit is plausible too
_NO_EVENTS = ("it contains no events", "record it again")


class Chunk(NamedTuple):
    """All events of [since_us, until_us) in the Speck's frame. It may be empty."""

    events: Events
    since_us: int
    until_us: int


@dataclass(frozen=True)
class RecordingSummary:
    """Event counts, the first and last timestamps, and the events' (width, height) extent."""

    events: int
    on_events: int
    first_us: int
    last_us: int
    extent_px: tuple[int, int]


class Recording:
    """An event file. It keeps no open handle: each iteration reads from the start.

    Attributes:
        path: The file or ROS 2 bag directory.
        format: Name of the detected format.
        stream: The selected topic, group or track, if the format has any.
        time_unit: Unit of the timestamps in the file. Events are always in microseconds.
        width: Sensor width in pixels.
        height: Sensor height in pixels.
        size_is_inferred: Whether the size was inferred from the events' extent.
        warnings: What was inferred, corrected or skipped. Each is printed once to standard error,
            after a complete pass, so that a rejected file gives only its error.
    """

    def __init__(self, path: Path, source: Source, options: ReadOptions) -> None:
        self.path = path
        self.format = source.format
        self.stream = source.stream
        self._source = source
        self._options = options
        self._event_count = source.event_count
        self.warnings: list[str] = []
        self.time_unit = (
            options.time_unit
            or source.time_unit
            or timestamps.infer_time_unit(self._read_first_block())
        )
        if not (options.time_unit or source.time_unit):
            source.warnings.append(f"it states no time unit; inferred --time-unit {self.time_unit}")
        size = options.sensor_size or source.size
        if size and not 0 < min(size) <= max(size) <= pixels.MAX_SENSOR_PX:
            raise UserError(
                f"the sensor size {size[0]}x{size[1]} is out of range",
                "give the correct --sensor-size",
            )
        self.size_is_inferred = size is None
        self.width, self.height = size or (pixels.MAX_SENSOR_PX, pixels.MAX_SENSOR_PX)
        if size is None:
            self.width, self.height = pixels.infer_sensor_size(*self.summary.extent_px)
            source.warnings.append(
                f"it states no sensor size; inferred --sensor-size {self.width}x{self.height}"
            )
            self._print_warnings()

    def chunks(self, progress: bool = False) -> Iterator[Events]:
        """Yield time-ordered events in the source sensor's frame.

        Args:
            progress: Show a progress bar if standard error is a terminal.
        """
        yield from self._start_pass(progress)[1]

    def _start_pass(self, progress: bool) -> tuple[int | None, Iterator[Events]]:
        """Return the period of the timestamps' frame grid, if any, and all chunks."""
        warnings = self._source.warnings
        ordered = timestamps.iter_in_time_order(self._iter_validated_blocks(), warnings)
        with _translate_errors(self.path):
            period_us, chunks = frame_grid.detect_frame_period(
                timestamps.reject_gaps(ordered, self._options.max_gap_s)
            )
        if period_us:
            warnings.append(
                f"its times lie on a {period_us / 1000:.1f} ms frame grid; flow is estimated from "
                "events spread over each frame, and is less accurate than with finer timestamps"
            )
        return period_us, self._iter_and_report(chunks, progress)

    def _iter_and_report(self, chunks: Iterator[Events], progress: bool) -> Iterator[Events]:
        with _translate_errors(self.path):
            yield from (
                with_progress(chunks, self.path.name, self._event_count) if progress else chunks
            )
        if len(self.gaps_us):
            self._source.warnings.append(
                f"the recorder lost the events of {np.diff(self.gaps_us).sum() / 1e6:.3f} s in "
                f"{len(self.gaps_us)} gap(s), the first at {self.gaps_us[0, 0]} us"
            )
        self._print_warnings()

    def sensor_chunks(self, progress: bool = False, side_px: int = SENSOR_PX) -> Iterator[Chunk]:
        """Yield the events in the Speck's frame, in contiguous time intervals.

        Timestamps on a frame grid are spread over their frame; `chunks` leaves them unchanged.

        Args:
            progress: Show a progress bar if standard error is a terminal.
            side_px: Side of the square output frame.
        """
        since_us = None
        period_us, chunks = self._start_pass(progress)
        spans = timestamps.align_chunk_boundaries(chunks, period_us or 1)
        if period_us:
            spans = frame_grid.spread_frames(spans, period_us)
        with _translate_errors(self.path):
            for events, until_us in spans:
                since_us = int(events.t_us[0]) if since_us is None else since_us
                mapped = pixels.to_speck_frame(
                    events, self.width, self.height, self._options.scale, side_px
                )
                yield Chunk(mapped, since_us, until_us)
                since_us = until_us

    @cached_property
    def summary(self) -> RecordingSummary:
        """Statistics. The first access validates the entire file, so do it before slow work."""
        count = on_count = first_us = last_us = width = height = 0
        for chunk in self.chunks(progress=True):
            if not count:
                first_us = int(chunk.t_us[0])
            last_us = int(chunk.t_us[-1])
            count += len(chunk)
            on_count += int(np.count_nonzero(chunk.polarity))
            width = max(width, int(chunk.x.max()) + 1)
            height = max(height, int(chunk.y.max()) + 1)
        self._event_count = count
        return RecordingSummary(count, on_count, first_us, last_us, (width, height))

    @cached_property
    def imu(self) -> Imu | None:
        """The IMU samples on the events' clock, or `None` if the file has none."""
        with _translate_errors(self.path):
            imu = self._source.read_imu()
            if imu is None or not len(imu.t_us):
                return None
            if imu.gyro_rad_s.shape != (len(imu.t_us), 3):
                raise UserError("its IMU arrays do not match", "save three rates for each time")
            return replace(imu, t_us=timestamps.TimestampUnwrapper().unwrap(imu.t_us))

    @cached_property
    def gaps_us(self) -> NDArray[np.int64]:
        """The intervals (N, (start, end)) in which the recorder lost events."""
        with _translate_errors(self.path):
            gaps_us = self._source.read_gaps_us().astype(np.int64)
            if gaps_us.size and (gaps_us.shape[1:] != (2,) or (np.diff(gaps_us) < 0).any()):
                raise UserError("gaps_us is invalid", "save a start and a later end in each row")
            return gaps_us.reshape(-1, 2)

    def overlaps_gap(self, since_us: int, until_us: int) -> bool:
        """Return whether the recorder lost events in [since_us, until_us)."""
        starts_us, ends_us = self.gaps_us.T
        return bool(((starts_us < until_us) & (ends_us > since_us)).any())

    def describe(self) -> dict[str, Any]:
        """Validate the file and return its metadata, under the keys of `speck-flow info`."""
        summary = self.summary
        return {
            "format": self.format,
            "stream": self.stream,
            "events": summary.events,
            "on_events": summary.on_events,
            "width": self.width,
            "height": self.height,
            "size_is_inferred": self.size_is_inferred,
            "time_unit": self.time_unit,
            "start_us": summary.first_us,
            "duration_us": summary.last_us - summary.first_us,
            "imu_samples": len(self.imu.t_us) if self.imu else 0,
            "gaps_us": self.gaps_us.tolist(),
        }

    def _print_warnings(self) -> None:
        for warning in self._source.warnings:
            if warning not in self.warnings:
                self.warnings.append(warning)
                print(f"warning: {self.path}: {warning}", file=sys.stderr)

    def _check_time_unit(self, block: Block) -> None:
        """Check a unit from a column name or a convention against the event rate of `block`."""
        origin = self._source.time_unit_origin
        if self._options.time_unit or not self._source.time_unit or origin == "format":
            return
        events_per_s = timestamps.measure_event_rate(block, self.time_unit)
        if (
            events_per_s is None
            or _TYPICAL_EVENTS_PER_S[0] < events_per_s < _TYPICAL_EVENTS_PER_S[1]
        ):
            return
        units = timestamps.find_plausible_units(block, self.time_unit)
        if units and origin == "convention":
            raise timestamps.make_ambiguous_unit_error(block.t, *units)
        if units or origin == "convention":
            self._source.warnings.append(
                f"assumed --time-unit {self.time_unit}, "
                f"which gives an unusual rate of {events_per_s:,.0f} events/s"
            )

    def _read_first_block(self) -> Block:
        for block in coalesce_blocks(self._source.iter_blocks()):
            return block
        raise UserError(*_NO_EVENTS)

    def _iter_validated_blocks(self) -> Iterator[Events]:
        unwrapper = timestamps.TimestampUnwrapper()
        validator = pixels.AddressValidator(self.width, self.height)
        is_empty = True
        for unvalidated in coalesce_blocks(self._source.iter_blocks()):
            if not len((block := validator.validate(unvalidated)).t):
                continue
            if is_empty:
                self._check_time_unit(block)
            is_empty = False
            t_us = unwrapper.unwrap(timestamps.to_microseconds(block.t, self.time_unit))
            yield Events(
                t_us + self._source.offset_us if self._source.offset_us else t_us,
                block.x,
                block.y,
                pixels.validate_polarity(block.p),
            )
        if is_empty:
            raise UserError(*_NO_EVENTS)
        if validator.is_fractional:
            self._source.warnings.append("rounded its fractional x and y to the nearest pixel")
        if validator.dropped_count:
            self._source.warnings.append(
                f"skipped {validator.dropped_count} event(s) outside the sensor"
            )


def open_recording(path: str | Path, options: ReadOptions = DEFAULT_OPTIONS) -> Recording:
    """Open an event recording. A file without a sensor size is read once here to infer it.

    Args:
        path: An event file in any supported format, or a ROS 2 bag directory.
        options: Metadata that the file lacks, or overrides of it.

    Raises:
        UserError: The file is missing, corrupt, ambiguous or in an unsupported format.
    """
    path = Path(path)
    with _translate_errors(path):
        return Recording(path, open_source(path, options), options)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Raise errors as a `UserError` naming `path`. The decoders share no exception type."""
    try:
        yield
    except UserError as error:
        cause = error.cause.removeprefix(f"{path}: ")
        raise UserError(f"{path}: {cause}", error.remedy) from error
    except (GeneratorExit, ImportError, KeyboardInterrupt, PermissionError, SystemExit):
        raise
    except BaseException as error:  # faery's Rust panics do not derive from Exception
        detail = " ".join(str(error).split())[:160] or type(error).__name__
        raise UserError(
            f"{path}: the file is truncated or corrupt ({detail})", "copy or record it again"
        ) from error
