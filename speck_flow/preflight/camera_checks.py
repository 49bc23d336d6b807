"""Checks on the flow of a drone that is rocked over the floor."""

from itertools import pairwise

import numpy as np

from speck_flow.core.checks import CheckResult, CheckStatus
from speck_flow.errors import UserError
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.estimation.flow_buffer import MAX_LATENCY_US
from speck_flow.preflight.calibration import (
    MIN_RATE_RAD_S,
    MOTION_INSTRUCTION,
    StandardErrors,
    fit_calibration,
)
from speck_flow.preflight.capture import Capture

# Set in simulation, where rocking gives about 0.9 over textured floors and 0.1 over a blank one.
MIN_CONFIDENCE = 0.5
MIN_WINDOWS = 100
# Assumed: wide enough for another floor and another grip.
MAX_YAW_ERROR_DEG = 10.0
MAX_FOCAL_RATIO = 1.3
MAX_STANDARD_ERRORS = StandardErrors(3.0, 0.05, 0.01)
CHECK_NAMES = ("floor", "mounting")
GAP_REMEDY_BY_SOURCE = {"chip": "set noise_filter", "camera": "have the driver send every few ms"}


def check_windows(capture: Capture, duration_s: float, source: str = "chip") -> CheckResult:
    """Check the longest gap between windows.

    Args:
        capture: A live capture.
        duration_s: Its requested duration.
        source: "chip" or "camera", which names the check.
    """
    times_us = [flow.t_us for flow in capture.flows] or [0]
    uncovered_us = duration_s * 1e6 - (times_us[-1] - times_us[0])
    gap_us = max([uncovered_us, *(after - before for before, after in pairwise(times_us))])
    return CheckResult.from_condition(
        source,
        gap_us <= MAX_LATENCY_US,
        f"{len(capture.flows) / duration_s:.0f} windows a second, with pauses of up to "
        f"{gap_us / 1e3:.0f} ms",
        f"a pause over {MAX_LATENCY_US // 1000} ms can end a flight; free some CPU time, "
        f"{GAP_REMEDY_BY_SOURCE[source]}, and avoid flickering light",
    )


def check_floor(capture: Capture) -> CheckResult:
    """Check that the floor gives confident flow in `capture`."""
    if len(capture.flows) < MIN_WINDOWS:
        return CheckResult.from_skip(
            "floor", f"there are only {len(capture.flows)} windows", "capture longer"
        )
    # The upper quartile, because even a textured floor gives no events while motion pauses.
    confidence = np.percentile(np.nan_to_num([flow.confidence for flow in capture.flows]), 75)
    is_confident = bool(confidence >= MIN_CONFIDENCE)
    if (
        not is_confident
        and capture.imu
        and capture.imu.gyro_rad_s.std(axis=0).max() < MIN_RATE_RAD_S
    ):
        return CheckResult.from_skip(
            "floor", "the drone was still, so texture is unobservable", MOTION_INSTRUCTION
        )
    return CheckResult.from_condition(
        "floor",
        is_confident,
        f"the flow's confidence is {confidence:.2f}, and {MIN_CONFIDENCE} is needed",
        "add texture and light, uncover and focus the lens, and keep the drone moving meanwhile",
    )


def check_mounting(capture: Capture, configured: CameraCalibration | None) -> CheckResult:
    """Check the `configured` calibration against a fit to `capture`.

    Remounting the camera invalidates a calibration, and a wrong sign destabilizes the controller.
    """
    if configured is None:
        return CheckResult.from_skip(
            "mounting", "there is no calibration to test", "run speck-flow calibrate"
        )
    if capture.imu is None:
        return CheckResult.from_skip(
            "mounting", "there is no gyro to test it against", "connect PX4"
        )
    try:
        fitted = fit_calibration(
            capture.flows, capture.imu, max_standard_errors=MAX_STANDARD_ERRORS
        ).mounting
    except UserError as error:
        return CheckResult.from_error("mounting", error, CheckStatus.UNCHECKED)
    remedy = "run speck-flow calibrate again"
    if fitted.camera_mirrored != configured.camera_mirrored:
        return CheckResult.from_failure("mounting", "the gyro contradicts camera_mirrored", remedy)
    yaw_error_deg = abs((fitted.camera_yaw_deg - configured.camera_yaw_deg + 180) % 360 - 180)
    ratio = fitted.focal_px / configured.focal_px
    return CheckResult.from_condition(
        "mounting",
        yaw_error_deg <= MAX_YAW_ERROR_DEG and max(ratio, 1 / ratio) <= MAX_FOCAL_RATIO,
        f"flow and gyro differ by {yaw_error_deg:.0f} degrees and {abs(ratio - 1):.0%} in scale",
        remedy,
    )
