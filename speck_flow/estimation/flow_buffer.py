"""Validates and timestamps the mean flow, and sums it into intervals for the filter."""

import math
from collections import deque

from speck_flow.core.faults import Fault
from speck_flow.core.signals import MeanFlow
from speck_flow.core.time_sync import ClockSync
from speck_flow.estimation.camera import CameraCalibration, to_body_rad
from speck_flow.estimation.flow_fusion import FlowInterval

FLOW_TIMEOUT_US = 400_000  # from the newest window's end: a glitch of 0.3 s, and the latency
MAX_LATENCY_US = 150_000  # from a window's end to its arrival
MAX_BACKLOG_US = 1_000_000  # for which the latency may exceed that
MAX_GAP_US = 70_000  # the flow estimator interpolates across shorter gaps
MIN_INTERVAL_S = 0.0195
MAX_FLOW_PX_S = 1e4
CLOCK_MEMORY_US = 300_000  # short, so that a source clock 10 % slow shifts little


class FlowBuffer:
    """A queue of flow intervals.

    Attributes:
        intervals: The complete intervals that the filter has yet to take, oldest first.
        newest_end_us: The end of the newest valid window, on the host's clock.
        newest_rad_s: Its flow, forward + i right, rotation included.
        is_invalid: Whether the last window was not a valid number.
    """

    def __init__(self, calibration: CameraCalibration) -> None:
        self.intervals: deque[FlowInterval] = deque(maxlen=50)
        self.newest_end_us = -math.inf
        self.newest_rad_s = 0j
        self.is_invalid = False
        self._calibration = calibration
        self._clock = ClockSync(CLOCK_MEMORY_US)
        self._timely_us = self._last_sensor_us = -math.inf
        self._open: FlowInterval | None = None

    def add_flow(self, now_us: int, flow: MeanFlow, age_us: int) -> None:
        """Add the flow of a window that ended `age_us` before `now_us`."""
        self.is_invalid = not (
            math.hypot(flow.u_px_s, flow.v_px_s, flow.divergence_per_s) < MAX_FLOW_PX_S
            and 0 <= flow.confidence <= 1
        )
        span_us = flow.t_us - self._last_sensor_us
        if self.is_invalid or span_us == 0:
            return
        self._last_sensor_us = flow.t_us
        end_us = self._clock.to_local(flow.t_us, now_us - max(age_us, 0))
        if now_us - end_us <= MAX_LATENCY_US:
            self._timely_us = now_us
        self.newest_end_us = end_us
        self.newest_rad_s = to_body_rad(flow.u_px_s, flow.v_px_s, self._calibration)
        if not 0 < span_us <= MAX_GAP_US:
            self._open = None
            self.intervals.append(FlowInterval(end_us, 0.0, 0j, 0.0, flow, is_contiguous=False))
            return
        interval = self._open or FlowInterval(end_us, 0.0, 0j, 0.0, flow, is_contiguous=True)
        span_s = span_us * 1e-6
        interval.end_us, interval.newest = end_us, flow
        interval.span_s += span_s
        interval.shift_rad += self.newest_rad_s * span_s
        interval.zoom += flow.divergence_per_s / 2 * span_s
        self._open = interval if interval.span_s < MIN_INTERVAL_S else None
        if self._open is None:
            self.intervals.append(interval)

    def get_fault(self, now_us: int) -> Fault | None:
        """Return `flow_stale` or `flow_invalid` if no usable flow is recent enough."""
        if now_us - self.newest_end_us > FLOW_TIMEOUT_US:
            return Fault.FLOW_INVALID if self.is_invalid else Fault.FLOW_STALE
        return Fault.FLOW_STALE if now_us - self._timely_us > MAX_BACKLOG_US else None
