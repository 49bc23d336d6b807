"""Fits the camera's calibration to the flow and gyro of a drone that is rocked by hand.

The fitted values make the controller's derotation cancel. `focal_px` therefore includes the
network's scale error, and `flow_delay_s` its lag.
"""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy import optimize, signal

from speck_flow.core.signals import MeanFlow
from speck_flow.errors import UserError
from speck_flow.estimation.camera import (
    CameraCalibration,
    predict_rotation_flow_rad_s,
    to_body_flow_rad_s,
)
from speck_flow.events.source import Imu

# Published: PX4 averages its gyro over 5 ms (IMU_INTEG_RATE) and stamps the end. The attitude,
# which the controller uses, has no such lag.
GYRO_LAG_S = 0.0025
BAND_HZ = (1.0, 6.0)  # rejects slow hand translation and gyro bias
# Wider than the allowed delays, because a delay of half a period resembles a yaw of 180 degrees.
DELAY_SEARCH_S = 0.5
SEARCH_STEP_S = 0.01
MAX_GYRO_GAP_S = 0.05
JACKKNIFE_BLOCK_COUNT = 10
# Limits, set in simulation.
MIN_DURATION_S = 5.0
MIN_RATE_RAD_S = 0.15  # rms within the band, about the axis with the lowest rate
MIN_AXIS_RATIO = 0.3  # the lowest axis rate over the highest
MAX_CIRCULARITY = 0.85  # 1 is uniform circular motion
MIN_EXPLAINED_FRACTION = 0.85
MOTION_INSTRUCTION = (
    "rock the drone about 5 degrees each way in roll and in pitch, once or twice a second"
)
PARAMETER_LIMITS = {field.name: field.metadata["within"] for field in fields(CameraCalibration)}


@dataclass(frozen=True)
class StandardErrors:
    """The standard error of each fitted value, excluding systematic errors."""

    yaw_deg: float
    focal_fraction: float
    delay_s: float


MAX_STANDARD_ERRORS = StandardErrors(1.0, 0.015, 0.0015)  # half the target accuracy


@dataclass(frozen=True)
class CalibrationResult:
    """A fitted calibration and its quality. `rate_rad_s` is the in-band rms roll and pitch rate."""

    mounting: CameraCalibration
    standard_errors: StandardErrors
    explained_fraction: float  # of the flow's in-band power, by the gyro
    rate_rad_s: float


def fit_calibration(
    flows: Sequence[MeanFlow],
    imu: Imu,
    lever_arm_ratio: float = 0.0,
    latency_s: float = 0.0,
    max_standard_errors: StandardErrors = MAX_STANDARD_ERRORS,
) -> CalibrationResult:
    """Fit camera yaw, mirroring, focal length and flow delay. Raises `UserError` on poor data.

    Args:
        flows: The mean flow of each window.
        imu: Gyro samples in body FRD, on the same clock as `flows`.
        lever_arm_ratio: The lens's distance below the pivot, divided by its height. The resulting
            translation is indistinguishable from a longer focal length, so it cannot be fitted.
        latency_s: The transport delay from flow to controller, which is added to `flow_delay_s`.
        max_standard_errors: The limits above which the fit is rejected.
    """
    signals = _FilteredSignals(flows, imu)
    rate_rad_s = _check_motion(signals.compute_regressors(0.0)[:, 0])
    mirrored, delay_s = _search_mirroring_and_delay(signals)
    measured_flow, regressors = signals.measured_flow[mirrored], signals.compute_regressors(delay_s)
    gains, explained_fraction = _fit_gains(measured_flow, regressors)
    if not explained_fraction >= MIN_EXPLAINED_FRACTION:
        raise UserError(
            f"the gyro explains only {explained_fraction:.0%} of the flow",
            "point the camera down at a still, textured, well-lit floor, "
            "and rock the drone without translating it",
        )
    focal_px = _solve_focal_px(abs(gains[0]), lever_arm_ratio)
    standard_errors = _estimate_standard_errors(signals, mirrored, delay_s, lever_arm_ratio)
    if any(
        vars(standard_errors)[name] > limit for name, limit in vars(max_standard_errors).items()
    ):
        raise UserError(
            f"the fit is uncertain by {standard_errors.yaw_deg:.1f} degrees, "
            f"{standard_errors.focal_fraction:.1%} and "
            f"{standard_errors.delay_s * 1e3:.1f} ms",
            "rock for longer (--duration 40), with steadier hands or over a richer texture",
        )
    delay_s += latency_s
    if not PARAMETER_LIMITS["flow_delay_s"][0] <= delay_s <= PARAMETER_LIMITS["flow_delay_s"][1]:
        raise UserError(
            f"the flow is {delay_s * 1e3:.0f} ms behind the gyro, which the controller cannot "
            "compensate",
            "check the link to PX4, and that events and gyro share a clock",
        )
    yaw_deg = -math.degrees(cmath.phase(gains[0]))
    mounting = CameraCalibration(
        round(yaw_deg, 1) + 0.0, mirrored, round(focal_px, 1), round(delay_s, 4)
    )
    return CalibrationResult(mounting, standard_errors, explained_fraction, rate_rad_s)


class _FilteredSignals:
    """Measured flow and gyro regressors, band-passed alike, for windows that the gyro covers."""

    def __init__(self, flows: Sequence[MeanFlow], imu: Imu) -> None:
        finite = np.isfinite(imu.gyro_rad_s).all(axis=1)
        stamps_us, first_indices = np.unique(imu.t_us[finite], return_index=True)
        rates_rad_s = imu.gyro_rad_s[finite][first_indices].tolist()
        self._gyro_s = stamps_us * 1e-6 - GYRO_LAG_S
        flows = [flow for flow in flows if math.isfinite(flow.u_px_s + flow.v_px_s)]
        ends_s = np.array([flow.t_us for flow in flows]) * 1e-6
        covered = self._compute_coverage_mask(ends_s)
        self._ends_s = ends_s[covered]
        self._window_s = float(np.median(np.diff(ends_s))) if len(ends_s) > 1 else 0.0
        if (duration_s := len(self._ends_s) * self._window_s) < MIN_DURATION_S:
            raise UserError(
                f"only {duration_s:.1f} s have both flow and continuous gyro data",
                "rock the drone for 20 s, and check the link to PX4 with `speck-flow doctor`",
            )
        self._band_pass = signal.butter(2, BAND_HZ, "bandpass", fs=1 / self._window_s, output="sos")
        # Yaw moves the image too, where the camera sits beside the pivot.
        regressors = np.array(
            [(predict_rotation_flow_rad_s(rate, math.inf), rate[2]) for rate in rates_rad_s]
        )
        steps_rad = (regressors[1:] + regressors[:-1]) / 2 * np.diff(self._gyro_s)[:, None]
        self._integrated_rad = np.vstack([np.zeros(2), steps_rad.cumsum(axis=0)])
        self.measured_flow = {}
        for mirrored in (False, True):
            unit = CameraCalibration(0.0, mirrored, 1.0)
            measured_px_s = np.array([to_body_flow_rad_s(flow, unit) for flow in flows])
            self.measured_flow[mirrored] = signal.sosfiltfilt(
                self._band_pass, measured_px_s[covered]
            )

    def compute_regressors(self, delay_s: float) -> np.ndarray:
        """Return complex (window, 3) regressors from the gyro `delay_s` before each window.

        The columns are the rotational flow at unit focal length, the yaw rate, and the conjugate of
        the first. The conjugate absorbs the network's anisotropic gain over planks.
        """
        ends_s = self._ends_s - delay_s
        rotations_rad = [
            np.interp(ends_s, self._gyro_s, integrated)
            - np.interp(ends_s - self._window_s, self._gyro_s, integrated)
            for integrated in self._integrated_rad.T
        ]
        tilt, yaw = signal.sosfiltfilt(self._band_pass, np.array(rotations_rad) / self._window_s)
        return np.column_stack([tilt, yaw, tilt.conj()])

    def _compute_coverage_mask(self, ends_s: np.ndarray) -> np.ndarray:
        """Return, per window, whether the gyro has no gap at any allowed delay."""
        edges_s = np.concatenate([[-np.inf], self._gyro_s, [np.inf]])
        gaps = np.append(0, np.cumsum(np.diff(edges_s) > MAX_GYRO_GAP_S))
        min_delay_s, max_delay_s = PARAMETER_LIMITS["flow_delay_s"]
        first_indices = edges_s.searchsorted(ends_s - max_delay_s) - 1
        return gaps[edges_s.searchsorted(ends_s - min_delay_s)] == gaps[first_indices]


def _check_motion(predicted_flow_rad_s: np.ndarray) -> float:
    """Return the combined rms roll and pitch rate. Raises `UserError` on poor excitation."""
    powers = np.linalg.eigvalsh(np.cov(predicted_flow_rad_s.real, predicted_flow_rad_s.imag))
    min_rate_rad_s, max_rate_rad_s = np.sqrt(powers.clip(0))
    if max_rate_rad_s >= MIN_RATE_RAD_S and min_rate_rad_s < MIN_AXIS_RATIO * max_rate_rad_s:
        raise UserError(
            "the drone rotated about one axis only, so mirroring is unobservable",
            MOTION_INSTRUCTION,
        )
    if min_rate_rad_s < MIN_RATE_RAD_S:
        raise UserError(
            f"there is too little motion ({min_rate_rad_s:.2f} rad/s, and {MIN_RATE_RAD_S} is "
            f"needed)",
            MOTION_INSTRUCTION,
        )
    if (
        abs(np.corrcoef(predicted_flow_rad_s, np.gradient(predicted_flow_rad_s))[0, 1])
        > MAX_CIRCULARITY
    ):
        raise UserError(
            "the drone was rocked in circles, so delay and yaw are indistinguishable",
            MOTION_INSTRUCTION,
        )
    return math.hypot(min_rate_rad_s, max_rate_rad_s)


def _search_mirroring_and_delay(signals: _FilteredSignals) -> tuple[bool, float]:
    """Return the mirroring and the delay that maximize the explained fraction."""
    candidates = []
    for delay_s in np.arange(-DELAY_SEARCH_S, DELAY_SEARCH_S, SEARCH_STEP_S):
        regressors = signals.compute_regressors(delay_s)
        candidates += [
            (_fit_gains(measured_flow, regressors)[1], key, delay_s)
            for key, measured_flow in signals.measured_flow.items()
        ]
    _, mirrored, coarse_delay_s = max(candidates)
    best = optimize.minimize_scalar(
        lambda delay_s: (
            -_fit_gains(signals.measured_flow[mirrored], signals.compute_regressors(delay_s))[1]
        ),
        bounds=(coarse_delay_s - SEARCH_STEP_S, coarse_delay_s + SEARCH_STEP_S),
        method="bounded",
    )
    return mirrored, float(best.x)


def _fit_gains(measured_flow: np.ndarray, regressors: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the least-squares gains, and the explained fraction of the yaw-compensated flow."""
    gains = np.linalg.lstsq(regressors, measured_flow, rcond=None)[0]
    signal_power = np.sum(np.abs(gains[0] * regressors[:, 0]) ** 2)
    noise_power = np.sum(np.abs(measured_flow - regressors[:, :2] @ gains[:2]) ** 2)
    return gains, float(signal_power / (signal_power + noise_power)) if signal_power else 0.0


def _solve_focal_px(gain_px: float, lever_arm_ratio: float) -> float:
    def compute_residual_px(focal_px: float) -> float:
        field_of_view_gain = abs(predict_rotation_flow_rad_s((1.0, 0.0, 0.0), focal_px))
        return focal_px * (field_of_view_gain + lever_arm_ratio) - gain_px

    shortest_px, longest_px = PARAMETER_LIMITS["focal_px"]
    if not compute_residual_px(shortest_px) <= 0 <= compute_residual_px(longest_px):
        raise UserError(
            f"the image moves {gain_px:.0f} px per radian, which no lens from {shortest_px} to "
            f"{longest_px} px gives",
            "use a floor with more texture, and a gyro in rad/s",
        )
    return float(optimize.brentq(compute_residual_px, shortest_px, longest_px))


def _estimate_standard_errors(
    signals: _FilteredSignals, mirrored: bool, delay_s: float, lever_arm_ratio: float
) -> StandardErrors:
    """Use a block jackknife, because the errors of nearby windows are correlated."""
    measured_flow, regressors = signals.measured_flow[mirrored], signals.compute_regressors(delay_s)
    gains = _fit_gains(measured_flow, regressors)[0]
    fitted = gains[0] * regressors[:, 0]
    nuisance_terms = np.hstack([regressors[:, 1:], 1j * regressors[:, 1:]])
    step_s = 1e-3
    later, earlier = (signals.compute_regressors(delay_s + shift) for shift in (step_s, -step_s))
    delay_derivative = (later - earlier) @ gains / 2 / step_s
    table = np.column_stack(
        [1j * fitted, fitted, delay_derivative, nuisance_terms, measured_flow - regressors @ gains]
    )
    shifts = []
    for block in np.array_split(np.arange(len(table)), JACKKNIFE_BLOCK_COUNT):
        retained = np.delete(table, block, axis=0)
        rows = np.vstack([retained.real, retained.imag])
        shifts.append(np.linalg.lstsq(rows[:, :-1], rows[:, -1], rcond=None)[0][:3])
    yaw_rad, gain_fraction, delay_error_s = (
        np.std(shifts, axis=0) * math.sqrt(JACKKNIFE_BLOCK_COUNT - 1)
    ).tolist()
    focal_px, longer_px = (
        _solve_focal_px(abs(gains[0]) * k, lever_arm_ratio) for k in (1, 1 + 1e-6)
    )
    return StandardErrors(
        math.degrees(yaw_rad), gain_fraction * (longer_px / focal_px - 1) / 1e-6, delay_error_s
    )
