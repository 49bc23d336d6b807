"""The flow-sensor stage: converts mean flow to the reports that PX4's estimator fuses."""

from dataclasses import dataclass

from speck_flow.core import geometry
from speck_flow.core.faults import Fault
from speck_flow.core.geometry import Quaternion, Vector
from speck_flow.core.settings import define_setting
from speck_flow.core.signals import MeanFlow
from speck_flow.core.telemetry import Status, Telemetry
from speck_flow.errors import UserError
from speck_flow.estimation.attitude import MAX_INTERVAL_US
from speck_flow.estimation.camera import (
    CameraCalibration,
    predict_rotation_flow_rad_s,
    to_body_flow_rad_s,
)
from speck_flow.estimation.flow_buffer import MAX_GAP_US
from speck_flow.estimation.state_estimator import StateEstimator

REPORT_INTERVAL_US = 20_000  # PX4 accumulates faster reports anyway (SENS_FLOW_RATE)
MIN_UNFUSED_US = 2_500_000  # PX4 reports once a second whether it fuses flow
FUSION_FLAG_TIMEOUT_US = 10_000_000  # the flag stays set for 7 s after any flow, even our own
NOMINAL_HEIGHT_M = 1.0  # for the check against the gyro, while PX4 measures none
# Longer than the controller's: PX4 corrects its attitude with this flow, and the camera does not
# see those corrections. PX4's own innovation gate covers the interval.
MIN_CONTRADICTION_S = 1.0
OTHER_SENSOR_ERROR = (  # cause and remedy
    "another flow sensor feeds PX4, which reads only one",
    "unplug it or turn its flow off, then restart PX4",
)


@dataclass(frozen=True)
class FlowSensorSettings:
    """The parameters of the flow-sensor mode."""

    only_flow_sensor: bool = define_setting(
        False, "confirms that no other flow sensor, such as an MTF-01P, feeds PX4"
    )

    def check(self) -> None:
        """Raise `UserError` unless the user has confirmed `only_flow_sensor`."""
        if not self.only_flow_sensor:
            raise UserError(
                "PX4 reads one flow sensor",
                "make sure that no other, such as an MTF-01P, feeds it, "
                "then give only_flow_sensor:=true",
            )


@dataclass(frozen=True)
class FlowReport:
    """Angles about the body's axes, integrated over `span_us`. The flow is not derotated."""

    flow_frd_rad: tuple[float, float]
    rotation_frd_rad: Vector
    span_us: int
    quality: int  # 0 is invalid, 255 is the maximum


class FlowSensor:
    """Sends nothing at first, so that any flow fusion in PX4 indicates a second sensor.

    Args:
        settings: The user's confirmation that this is the only flow sensor.
        calibration: The camera's mounting, focal length and delay.
    """

    def __init__(self, settings: FlowSensorSettings, calibration: CameraCalibration) -> None:
        settings.check()
        self.feeding = False
        self._calibration = calibration
        self._estimator = StateEstimator(
            calibration, start_height_m=NOMINAL_HEIGHT_M, min_contradiction_s=MIN_CONTRADICTION_S
        )
        self._fusion: tuple[bool, int] | None = None  # PX4's flag, and the time it changed
        self._last: tuple[int, Quaternion] | None = None  # a window's end, and the attitude then
        self._windows: list[tuple[int, complex, float]] = []  # span_us, flow in rad, confidence
        self._start_q = self._estimator.attitude.interpolate(0)  # at the start of those windows

    def receive_telemetry(self, now_us: int, sample: Telemetry) -> None:
        """Add the telemetry `sample`, received at host time `now_us`."""
        self._estimator.add_telemetry(now_us, sample)

    def receive_fusion_flag(self, now_us: int, fusing: bool) -> None:
        """Record whether PX4 is `fusing` flow. Raise `UserError` if it is another sensor's."""
        if self._fusion is None or self._fusion[0] != fusing:
            self._fusion = fusing, now_us
        if self.feeding:
            return
        duration_us = now_us - self._fusion[1]
        if fusing and duration_us >= FUSION_FLAG_TIMEOUT_US:
            raise UserError(*OTHER_SENSOR_ERROR)
        disarmed = (
            Status not in self.find_timed_out_telemetry(now_us)
            and not self._estimator.autopilot.status.armed
        )
        self.feeding = not fusing and duration_us >= MIN_UNFUSED_US and disarmed

    def find_timed_out_telemetry(self, now_us: int) -> list[type]:
        """Return the required telemetry types that have timed out at `now_us`."""
        return self._estimator.autopilot.find_timed_out_telemetry(now_us)

    def get_error_message(self, now_us: int) -> str:
        """Return why PX4 does not use the flow at `now_us`, with the remedy; empty if it does."""
        if fault := self._detect_fault(now_us):
            return f"{fault.label}: {fault.value}"
        if self._fusion is None:
            return "no_estimator_status: PX4 must export estimator_status_flags"
        if self.feeding:
            return "" if self._fusion[0] else "not_fused: check EKF2_OF_CTRL and the rangefinder"
        if self._estimator.autopilot.status.armed:
            return "armed: PX4 adopts a flow sensor only while disarmed; land and disarm"
        return "listening: for another flow sensor; do not arm yet"

    def step(self, now_us: int, flow: MeanFlow, flow_age_us: int = 0) -> FlowReport | None:
        """Add `flow`, `flow_age_us` old at `now_us`. Return a report once its interval is full."""
        estimator, last = self._estimator, self._last
        estimator.update(now_us, flow, flow_age_us)
        self._last = None
        if self.feeding and self._detect_fault(now_us) not in (Fault.PX4_SILENT, Fault.FLOW_STALE):
            self._last = (
                None if estimator.flow.is_invalid else (flow.t_us, self._get_delayed_attitude())
            )
        if not (last and self._last and 0 < flow.t_us - last[0] <= MAX_GAP_US):
            self._windows.clear()
            return None
        if not self._windows:
            self._start_q = last[1]
        span_us = flow.t_us - last[0]
        flow_rad = to_body_flow_rad_s(flow, self._calibration) * span_us * 1e-6
        self._windows.append((span_us, flow_rad, flow.confidence))
        return (
            self._create_report()
            if sum(w[0] for w in self._windows) >= REPORT_INTERVAL_US
            else None
        )

    def _get_delayed_attitude(self) -> Quaternion:
        delayed_us = self._estimator.flow.newest_end_us - self._calibration.flow_delay_s * 1e6
        return self._estimator.attitude.interpolate(round(delayed_us))

    def _detect_fault(self, now_us: int) -> Fault | None:
        # PX4 would fuse a report that was derotated with an old attitude.
        is_attitude_old = now_us - self._estimator.attitude.newest_us > MAX_INTERVAL_US
        if is_attitude_old or self.find_timed_out_telemetry(now_us):
            return Fault.PX4_SILENT
        return self._estimator.flow.get_fault(now_us) or self._estimator.flow_fault

    def _create_report(self) -> FlowReport:
        spans_us, flows_rad, confidences = zip(*self._windows, strict=True)
        self._windows.clear()
        rotation_rad = geometry.compute_relative_rotation(
            self._start_q, self._get_delayed_attitude()
        )
        # PX4 derotates with unit gain, but a wide lens magnifies rotational flow.
        translation_rad = sum(flows_rad) - predict_rotation_flow_rad_s(
            rotation_rad, self._calibration.focal_px
        )
        # A still scene has zero confidence, but PX4 needs its zero flow to hover.
        quality = 1 + round(254 * sum(confidences) / len(confidences))
        return FlowReport(
            (rotation_rad[0] + translation_rad.imag, rotation_rad[1] - translation_rad.real),
            rotation_rad,
            sum(spans_us),
            0 if self._estimator.flow_fault else quality,
        )
