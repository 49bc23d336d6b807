"""Checks on the telemetry received from PX4."""

import numpy as np

from speck_flow.control.controller import create_state_estimator
from speck_flow.control.settings import ControlSettings
from speck_flow.core.checks import CheckResult
from speck_flow.core.faults import Fault
from speck_flow.core.telemetry import Attitude, Gyro, LocalPosition
from speck_flow.estimation.autopilot_state import TELEMETRY_TIMEOUT_US
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.estimation.state_estimator import StateEstimator
from speck_flow.interfaces.telemetry_snapshot import TelemetrySnapshot

# Assumed: 80 % of the lowest rate of any PX4 release. Other topics are checked only for gaps.
MIN_HZ = {Attitude: 40, Gyro: 40, LocalPosition: 40}
PLACEHOLDER_CALIBRATION = CameraCalibration(0.0, False, 100.0)  # telemetry does not depend on it
CHECK_NAMES = ("px4_msgs", "rates", "height")


def check_link(snapshot: TelemetrySnapshot, settings: ControlSettings) -> list[CheckResult]:
    """Check the topics, rates and height source in `snapshot`, for a controller with `settings`."""
    if snapshot.errors:
        topic_results = [CheckResult.from_error("px4_msgs", error) for error in snapshot.errors]
    else:
        topic_results = [
            CheckResult.from_success("px4_msgs", "PX4 sends and reads the topics that it names")
        ]
    if not snapshot.samples:
        cause, remedy = "PX4 sent nothing", "see px4_msgs"
        return [*topic_results, *(CheckResult.from_skip(n, cause, remedy) for n in CHECK_NAMES[1:])]
    received_types = {type(sample) for _, sample in snapshot.samples}
    rate_results = [
        _check_rate(snapshot, message_type)
        for message_type in TELEMETRY_TIMEOUT_US
        if message_type in received_types or not snapshot.errors  # else already reported
    ]
    return [*topic_results, *rate_results, _check_height(snapshot, settings)]


def replay_telemetry(snapshot: TelemetrySnapshot, settings: ControlSettings) -> StateEstimator:
    """Return a state estimator with `settings` that has received all samples of `snapshot`."""
    estimator = create_state_estimator(settings, PLACEHOLDER_CALIBRATION)
    for arrival_us, sample in snapshot.samples:
        estimator.add_telemetry(arrival_us, sample)
        estimator.update(arrival_us)
    return estimator


def _check_rate(snapshot: TelemetrySnapshot, message_type: type) -> CheckResult:
    topic = snapshot.topics[message_type]
    arrivals_us = [t_us for t_us, sample in snapshot.samples if type(sample) is message_type]
    if not arrivals_us:
        return CheckResult.from_failure("rates", f"{topic} is silent", "see the px4_msgs lines")
    rate_hz = len(arrivals_us) * 1e6 / (snapshot.end_us - snapshot.start_us)
    gap_us = np.diff([snapshot.start_us, *arrivals_us, snapshot.end_us]).max()
    rate_requirement = f"{MIN_HZ[message_type]} Hz and " if message_type in MIN_HZ else ""
    return CheckResult.from_condition(
        "rates",
        rate_hz >= MIN_HZ.get(message_type, 0) and gap_us <= TELEMETRY_TIMEOUT_US[message_type],
        f"{topic} comes at {rate_hz:.0f} Hz, with pauses of up to {gap_us / 1e3:.0f} ms",
        f"it needs {rate_requirement}no pause over {TELEMETRY_TIMEOUT_US[message_type] // 1000} ms;"
        " raise the link's baud rate, and free some CPU time",
    )


def _check_height(snapshot: TelemetrySnapshot, settings: ControlSettings) -> CheckResult:
    if not any(isinstance(sample, LocalPosition) for _, sample in snapshot.samples):
        return CheckResult.from_skip(
            "height", "PX4 sent no local position", "see the px4_msgs lines"
        )
    estimator = replay_telemetry(snapshot, settings)
    if not estimator.height.is_valid(snapshot.samples[-1][0]):
        remedy = f"{Fault.NO_HEIGHT.value}; a rangefinder may read only once you lift the drone"
        return CheckResult.from_failure(
            "height", "nothing gives the height above the floor", remedy
        )
    source, height_m = estimator.height.source, estimator.height.height_m
    if source in ("z", "divergence"):
        cause = f"nothing measures it, so take over at start_height_m, {height_m:.2f} m"
    else:
        cause = f"{source} reads {height_m:.2f} m"
    return CheckResult.from_success("height", cause)
