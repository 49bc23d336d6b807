"""A flight as time series on one clock, from a bag or from the simulator."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from speck_flow.analysis.motion_capture import MotionCapture
from speck_flow.control.settings import MissionSettings
from speck_flow.core.settings import select_fields
from speck_flow.core.signals import WINDOW_US, FlowField, MeanFlow
from speck_flow.core.time_sync import ClockSync
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.flight_log.manifest import Manifest
from speck_flow.interfaces.body_flow import BodyFlow, WindowLengthEstimator, convert_mean_flow

MAX_FLOW_FIELDS = 200
DEFAULT_CALIBRATION: dict[str, Any] = {
    "camera_yaw_deg": 0.0,
    "camera_mirrored": False,
    "focal_px": 100.0,
}
IN_CONTROL_STATES = ("flying", "handing_back")


class FlightSeries:
    """The time series of a flight with the given `manifest`.

    The streams are truth, flow, speck, reference, attitude and status. Each has a column per
    message field, and `t_s`, which counts from the first takeover, or else from the first sample.

    Attributes:
        flight_number: The number of this flight in its recording, from 1.
        flight_count: The number of flights in that recording, once it has been split.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.notes: list[str] = []
        self.motion_capture: MotionCapture | None = None
        self.flight_number = self.flight_count = 1
        self.sent_ns: dict[str, dict[int, int]] = defaultdict(dict)  # by topic and window end
        parameters = manifest.flat_parameters
        self.mission_settings = MissionSettings(**select_fields(MissionSettings, parameters))
        self.calibration = CameraCalibration(
            **DEFAULT_CALIBRATION | select_fields(CameraCalibration, parameters)
        )
        if "focal_px" not in parameters:
            self.notes.append(
                "No camera calibration was recorded: assuming camera_yaw_deg 0 and focal_px 100."
            )
        self._streams: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self._column_cache: dict[tuple[str, str], np.ndarray] = {}
        self._clocks: dict[str, ClockSync] = defaultdict(ClockSync)
        self._window_length = WindowLengthEstimator()
        self._flow_fields: list[tuple[int, FlowField]] = []
        self._flow_field_count, self._flow_field_stride = 0, 1

    def add_row(self, stream: str, now_us: int, fields: dict[str, Any]) -> None:
        """Append `fields` to `stream` at `now_us` on the host's clock."""
        columns = self._streams[stream]
        columns["now_us"].append(now_us)
        for name, value in fields.items():
            columns[name].append(value)
        self._column_cache.clear()

    def add_sensor_row(self, stream: str, arrival_us: int, fields: dict[str, Any]) -> int:
        """Append `fields` to `stream` at the sensor's `t_us`, which has less jitter than arrival.

        Returns:
            `t_us` on the host's clock, synchronized using `arrival_us`.
        """
        now_us = self._clocks[stream].to_local(fields["t_us"], arrival_us)
        self.add_row(stream, now_us, fields)
        return now_us

    def add_flow(self, arrival_us: int, flow: MeanFlow) -> None:
        """Append `flow`, received at `arrival_us`, to the flow (px/s) and speck (rad/s) streams."""
        now_us = self.add_sensor_row("flow", arrival_us, vars(flow))
        span_us = self._window_length.update(flow) or WINDOW_US
        self.add_row("speck", now_us, vars(convert_mean_flow(flow, self.calibration, span_us)))

    def add_reference(self, arrival_us: int, flow: BodyFlow) -> None:
        """Append the reference sensor's `flow`, received at `arrival_us`."""
        self.add_sensor_row("reference", arrival_us, vars(flow))

    def add_flow_field(self, now_us: int, field: FlowField) -> None:
        """Store `field` at `now_us`, decimating evenly to fewer than MAX_FLOW_FIELDS."""
        if self._flow_field_count % self._flow_field_stride == 0:
            self._flow_fields.append((now_us, field))
        self._flow_field_count += 1
        if len(self._flow_fields) == MAX_FLOW_FIELDS:
            self._flow_fields, self._flow_field_stride = (
                self._flow_fields[::2],
                2 * self._flow_field_stride,
            )

    def has_stream(self, stream: str) -> bool:
        """Return whether `stream` has any row."""
        return stream in self._streams

    def list_streams(self) -> list[str]:
        """Return the names of the streams that have rows."""
        return list(self._streams)

    def list_columns(self, stream: str) -> list[str]:
        """Return the names of the stored columns of `stream`, which exclude `t_s`."""
        return list(self._streams.get(stream, ()))

    def get_column(self, stream: str, name: str) -> np.ndarray:
        """Return column `name` of `stream`, shape (rows, ...). Empty if the stream is absent."""
        if (stream, name) not in self._column_cache:
            if name == "t_s":
                values = (self.get_column(stream, "now_us") - self.origin_us) * 1e-6
            else:
                values = np.array(self._streams[stream][name] if self.has_stream(stream) else [])
            self._column_cache[stream, name] = values
        return self._column_cache[stream, name]

    def get_flow_fields(self) -> list[tuple[float, FlowField]]:
        """Return the stored flow fields as (t_s, field) pairs."""
        origin_us = self.origin_us
        return [((now_us - origin_us) * 1e-6, field) for now_us, field in self._flow_fields]

    @property
    def in_control(self) -> np.ndarray:
        """For each status row, whether the controller commanded the vehicle."""
        return np.isin(self.get_column("status", "state").astype(str), IN_CONTROL_STATES)

    @property
    def took_control(self) -> bool:
        """Whether the controller ever commanded the vehicle."""
        return bool(self.in_control.any())

    @property
    def recording_span_s(self) -> tuple[float, float]:
        """The first and last `t_s` of all streams."""
        times_s = [self.get_column(stream, "t_s") for stream in self._streams]
        start_s = min(t_s[0] for t_s in times_s)
        return start_s, max(start_s + 0.01, *(t_s[-1] for t_s in times_s))

    @property
    def control_span_s(self) -> tuple[float, float]:
        """The `t_s` of the first takeover and last hand-back, or `recording_span_s` without one."""
        if not self.took_control:
            return self.recording_span_s
        return 0.0, max(self.get_column("status", "t_s")[self.in_control][-1], 0.01)

    def split_flights(self) -> list["FlightSeries"]:
        """Return one series for each takeover, or only this one if there are fewer than two.

        Each includes the time out of control before and after it.
        """
        now_us, in_control = self.get_column("status", "now_us"), self.in_control
        is_flying = self.get_column("status", "state").astype(str) == "flying"
        was_in_control, was_flying = np.roll(in_control, 1), np.roll(is_flying, 1)
        was_in_control[:1] = was_flying[:1] = False
        takeovers = np.flatnonzero((in_control & ~was_in_control) | (is_flying & ~was_flying))
        if len(takeovers) < 2:
            return [self]
        starts = [np.flatnonzero(in_control[:index])[-1] + 1 for index in takeovers[1:]]
        bounds_us = zip(
            [-math.inf, *now_us[starts]], [*now_us[takeovers[1:]], math.inf], strict=True
        )
        flights = [self._slice_time(start_us, end_us) for start_us, end_us in bounds_us]
        for number, flight in enumerate(flights, 1):
            flight.flight_number, flight.flight_count = number, len(flights)
            if number > 1:  # the simulator summarizes only the first flight
                flight.manifest = replace(self.manifest, summary=None)
        return flights

    def _slice_time(self, start_us: float, end_us: float) -> "FlightSeries":
        """Return the rows from `start_us` up to, and excluding, `end_us` on the host's clock."""
        part = FlightSeries(self.manifest)
        part.notes, part.motion_capture = list(self.notes), self.motion_capture
        for stream, columns in self._streams.items():
            now_us = self.get_column(stream, "now_us")
            if any(is_inside := ((start_us <= now_us) & (now_us < end_us)).tolist()):
                for name, values in columns.items():
                    part._streams[stream][name] = list(compress(values, is_inside))
        part._flow_fields = [entry for entry in self._flow_fields if start_us <= entry[0] < end_us]
        windows_us = set(part.get_column("flow", "t_us").tolist())
        for topic, sent_ns in self.sent_ns.items():
            part.sent_ns[topic] = {t_us: sent_ns[t_us] for t_us in sent_ns.keys() & windows_us}
        return part

    @property
    def origin_us(self) -> int:
        """The time on the host's clock at which `t_s` is 0."""
        if self.took_control:
            return self.get_column("status", "now_us")[self.in_control][0]
        return min((columns["now_us"][0] for columns in self._streams.values()), default=0)
