"""Fuses the mean flow, its divergence and the drift estimate, each at the time that it refers to.

The flow is a noisy velocity measurement. Its integral, less the drift estimate, is a position
measurement whose error does not grow in a hover. Image quantities are complex, forward + i right,
in radians.
"""

import cmath
import math
from dataclasses import dataclass

import numpy as np

from speck_flow.core import geometry
from speck_flow.core.geometry import GRAVITY_M_S2, Quaternion
from speck_flow.core.signals import MeanFlow
from speck_flow.estimation import state_vector as sv
from speck_flow.estimation.attitude import AttitudeHistory
from speck_flow.estimation.camera import CameraCalibration, predict_rotation_flow_rad_s, to_body_rad
from speck_flow.estimation.inertial_model import InertialModel
from speck_flow.estimation.kalman_filter import KalmanFilter

# Noise densities, as the standard deviation of a mean over 1 s. Tuned in simulation.
FLOW_NOISE_PX_S = 0.6
ROTATION_NOISE_FRACTION, TRANSLATION_NOISE_FRACTION = 0.04, 0.01  # of that part of the flow
VISUAL_POSITION_NOISE_PX = 0.25
VISUAL_ZOOM_NOISE = 0.003
# Random walks of the integrals after 1 s
VISUAL_POSITION_WALK_PX = 0.1
VISUAL_WALK_FRACTION = 0.01  # of the speed
VISUAL_ZOOM_WALK = 0.008
VISUAL_DOWN_WALK_FRACTION = 0.1  # of the speed

UNEVEN_NOISE_FACTOR = 0.5  # times the unevenness, added to the fractions of translation

FLOW_GATE, VISUAL_GATE = 3.5, 3.5
MIN_CONFIDENCE, FULL_CONFIDENCE = 0.1, 0.35
MAX_DRIFT_STEP = 0.1  # in radians or as a zoom; a larger one means that the estimator restarted
REGRESSOR_TIME_CONSTANT_S = 0.03
MIN_SCALE_FLOW_RAD_S = 0.35  # the network reads slower flow low, which would bias the focal scale
# A rejected flow along the predicted direction may come from a scene at another depth.
MAX_DEPTH_RATIO, MAX_DEPTH_DIRECTION_ERROR_RAD, DEPTH_STEP = 4.5, 0.35, 0.25
STATE_LIMITS = {
    sv.CAMERA_YAW: (-0.8, 0.8),
    sv.LOG_FOCAL_SCALE: (-0.3, 0.3),
    sv.LOG_FLOW_GAIN: (-0.4, 0.3),
    sv.FLOW_DELAY: (-0.06, 0.16),
    sv.LOG_INVERSE_DEPTH: (-math.log(MAX_DEPTH_RATIO), math.log(MAX_DEPTH_RATIO)),
}


@dataclass
class FlowInterval:
    """Consecutive windows, summed.

    Attributes:
        end_us: The end of the last window, on the host's clock.
        span_s: The total length.
        shift_rad: The image's displacement.
        zoom: The image's relative expansion.
        newest: The last window's flow, for its confidence and drift estimate.
        is_contiguous: Whether this interval starts where the previous one ended.
    """

    end_us: int
    span_s: float
    shift_rad: complex
    zoom: float
    newest: MeanFlow
    is_contiguous: bool


@dataclass(frozen=True)
class FlowInnovation:
    """One interval's flow beside its prediction, north + i east, for the consistency monitor."""

    span_s: float
    measured_rad_s: complex
    rotation_rad_s: complex
    translation_rad_s: complex
    translation_rate_rad_s2: complex  # from the inertial acceleration alone
    translation_std_rad_s: float
    confidence: float
    is_rejected: bool


class FlowFusion:
    """The measurement models of the camera.

    Attributes:
        visual_descent_m: The descent according to the divergence alone, since the start.
    """

    def __init__(
        self,
        kalman: KalmanFilter,
        attitude: AttitudeHistory,
        inertial: InertialModel,
        calibration: CameraCalibration,
    ) -> None:
        self.visual_descent_m = 0.0
        self._kalman, self._attitude, self._inertial = kalman, attitude, inertial
        self._calibration = calibration
        self._pixel_rad = 1 / calibration.focal_px
        self._last: tuple[float, Quaternion, MeanFlow] | None = None
        self._is_tracking = False  # whether the visual position is tied to the position
        # The previous predictions, low-passed. They replace the present one in the Jacobian, whose
        # noise would otherwise correlate with the innovation and bias the camera's states.
        self._regressor_rad_s = self._regressor_rate_rad_s2 = 0j
        self._flow_jacobian = np.zeros((2, sv.STATE_COUNT))
        self._increment_jacobian = sv.build_pair_jacobian({sv.VISUAL_POSITION: 1.0})
        self._position_jacobian = sv.build_pair_jacobian({sv.POSITION: 1.0})
        self._down_jacobian = sv.build_vector({sv.DOWN: 1.0, sv.VISUAL_DOWN: -1.0})

    @property
    def _is_fast(self) -> bool:
        return abs(self._regressor_rad_s) > MIN_SCALE_FLOW_RAD_S

    def compute_exposure_us(self, end_us: float) -> float:
        """Return the time, on the attitude's timeline, that a window ending at `end_us` shows."""
        delay_s = self._calibration.flow_delay_s + self._kalman.state.item(sv.FLOW_DELAY)
        return end_us - delay_s * 1e6

    def restart(self) -> None:
        """Break the continuity with the previous interval."""
        self._last, self._is_tracking = None, False

    def fuse_interval(
        self, interval: FlowInterval, height_m: float, calibrate: bool, update: bool
    ) -> FlowInnovation | None:
        """Compare `interval` with the prediction, and fuse it.

        Args:
            interval: The flow.
            height_m: The height above the floor.
            calibrate: Whether the camera's states may change.
            update: Whether to fuse. Otherwise the flow is only compared.

        Returns:
            The comparison, or None where a gap in the flow or the attitude prevents one.
        """
        kalman, dt_s = self._kalman, interval.span_s
        t_us = self.compute_exposure_us(interval.end_us)
        q = self._attitude.interpolate(t_us)
        # The stored attitude starts the next interval, so that the rotations sum without error.
        last, self._last = self._last, (t_us, q, interval.newest)
        if not (last and interval.is_contiguous and last[0] >= self._attitude.contiguous_since_us):
            self._is_tracking = False
            return None

        state = kalman.state.tolist()
        north, east, down = geometry.to_rotation_matrix(q)
        forward, right, axis = (complex(n, e) for n, e in zip(north, east, strict=True))
        heading = forward / abs(forward) if forward else 1 + 0j
        cos_tilt = geometry.compute_cos_tilt(q)
        depth_m = height_m / cos_tilt * math.exp(-state[sv.LOG_INVERSE_DEPTH])
        to_world = heading * cmath.rect(math.exp(-state[sv.LOG_FOCAL_SCALE]), state[sv.CAMERA_YAW])
        rotation_rad = heading * predict_rotation_flow_rad_s(
            geometry.compute_relative_rotation(last[1], q), self._calibration.focal_px
        )
        _, velocity_m_s, acceleration_m_s2 = self._inertial.compute_past_motion(t_us)
        mean_velocity_m_s = velocity_m_s - acceleration_m_s2 * dt_s / 2
        velocity_down_m_s = state[sv.VELOCITY_DOWN]
        body_m_s = complex(
            (mean_velocity_m_s * forward.conjugate()).real + down[0] * velocity_down_m_s,
            (mean_velocity_m_s * right.conjugate()).real + down[1] * velocity_down_m_s,
        )
        measured_rad_s = interval.shift_rad * to_world / dt_s
        rotation_rad_s, translation_rad_s = rotation_rad / dt_s, -body_m_s * heading / depth_m

        confidence = interval.newest.confidence
        is_fused = is_rejected = False
        if update and confidence >= MIN_CONFIDENCE:
            flows_rad_s = measured_rad_s, rotation_rad_s, translation_rad_s
            is_fused = self._fuse_flow(*flows_rad_s, depth_m, confidence, dt_s, calibrate)
            is_rejected = not is_fused
        self._update_regressor(rotation_rad_s + translation_rad_s, dt_s)

        drift_rad, drift_zoom = self._compute_drift_step(last[2], interval.newest)
        shift_rad = (interval.shift_rad - drift_rad) * to_world
        body_step_m = (rotation_rad - shift_rad) * depth_m / heading
        slant_m = down[0] * body_step_m.real + down[1] * body_step_m.imag
        # Seen at a slant, sideways motion diverges too.
        descent_m = (interval.zoom - drift_zoom) * depth_m * cos_tilt + 1.5 * slant_m
        self.visual_descent_m += descent_m if is_fused else velocity_down_m_s * dt_s
        if is_fused:
            step_m = forward * body_step_m.real + right * body_step_m.imag
            step_m += axis * (velocity_down_m_s * dt_s - slant_m) / cos_tilt
            if self._is_tracking:
                self._integrate(step_m, descent_m, shift_rad * depth_m * calibrate, depth_m, dt_s)
            self._fuse_integrals(t_us, abs(rotation_rad_s), depth_m, dt_s)
            for index, (low, high) in STATE_LIMITS.items():
                if not low <= (value := kalman.state.item(index)) <= high:
                    kalman.state[index] = geometry.clamp(value, low, high)
        else:
            self._is_tracking = False
        flows_rad_s = measured_rad_s, rotation_rad_s, translation_rad_s
        std_rad_s = math.sqrt(max(kalman.variances.item(sv.VELOCITY), 0.0)) / depth_m
        rate_rad_s2 = -acceleration_m_s2 / depth_m * self._inertial.is_acceleration_known
        return FlowInnovation(dt_s, *flows_rad_s, rate_rad_s2, std_rad_s, confidence, is_rejected)

    def _fuse_flow(
        self,
        measured_rad_s: complex,
        rotation_rad_s: complex,
        translation_rad_s: complex,
        depth_m: float,
        confidence: float,
        dt_s: float,
        calibrate: bool,
    ) -> bool:
        kalman, jacobian = self._kalman, self._flow_jacobian
        gain = math.exp(kalman.state.item(sv.LOG_FLOW_GAIN))
        predicted_rad_s = gain * (rotation_rad_s + translation_rad_s)
        regressor, rate = self._regressor_rad_s * calibrate, self._regressor_rate_rad_s2 * calibrate
        columns = (
            -1j * regressor,
            regressor * self._is_fast,
            regressor,
            -rate,
            gain * translation_rad_s * calibrate,
        )
        jacobian[:, sv.CAMERA_YAW : sv.LOG_INVERSE_DEPTH + 1] = (
            [column.real for column in columns],
            [column.imag for column in columns],
        )
        jacobian[0, sv.VELOCITY] = jacobian[1, sv.VELOCITY + 1] = -gain / depth_m
        density = (FLOW_NOISE_PX_S * self._pixel_rad * max(FULL_CONFIDENCE / confidence, 1)) ** 2
        density += (ROTATION_NOISE_FRACTION * abs(rotation_rad_s)) ** 2
        density += (
            (TRANSLATION_NOISE_FRACTION + UNEVEN_NOISE_FACTOR * self._inertial.unevenness)
            * abs(translation_rad_s)
        ) ** 2
        variance = (density + self._inertial.angle_walk_rad2_s) / dt_s
        if kalman.update_pair(jacobian, measured_rad_s - predicted_rad_s, variance, FLOW_GATE):
            return True
        self._inertial.check_accelerometer((predicted_rad_s - measured_rad_s) * depth_m / gain)
        if calibrate and translation_rad_s:
            ratio = (measured_rad_s / gain - rotation_rad_s) / translation_rad_s
            total_ratio = abs(ratio) * math.exp(kalman.state.item(sv.LOG_INVERSE_DEPTH))
            if (
                abs(cmath.phase(ratio)) < MAX_DEPTH_DIRECTION_ERROR_RAD
                and 1 / MAX_DEPTH_RATIO < total_ratio < MAX_DEPTH_RATIO
            ):
                kalman.variances[sv.LOG_INVERSE_DEPTH] += DEPTH_STEP**2
                self._inertial.mark_uneven_floor()
        return False

    def _update_regressor(self, predicted_rad_s: complex, dt_s: float) -> None:
        alpha = dt_s / (dt_s + REGRESSOR_TIME_CONSTANT_S)
        change_rad_s = alpha * (predicted_rad_s - self._regressor_rad_s)
        self._regressor_rad_s += change_rad_s
        self._regressor_rate_rad_s2 += alpha * (change_rad_s / dt_s - self._regressor_rate_rad_s2)

    def _compute_drift_step(self, before: MeanFlow, after: MeanFlow) -> tuple[complex, float]:
        step_px = after.drift_u_px - before.drift_u_px, after.drift_v_px - before.drift_v_px
        step_rad = to_body_rad(*step_px, self._calibration)
        step_zoom = after.drift_zoom - before.drift_zoom
        size = math.hypot(step_rad.real, step_rad.imag, step_zoom)
        return (step_rad, step_zoom) if size < MAX_DRIFT_STEP else (0j, 0.0)

    def _integrate(
        self, step_m: complex, descent_m: float, shift_m: complex, depth_m: float, dt_s: float
    ) -> None:
        """Add one interval to the visual position. `shift_m` is the image's part of `step_m`."""
        kalman, jacobian = self._kalman, self._increment_jacobian
        kalman.set_pair(sv.VISUAL_POSITION, kalman.get_pair(sv.VISUAL_POSITION) + step_m)
        kalman.state[sv.VISUAL_DOWN] += descent_m
        columns = -1j * shift_m, shift_m * self._is_fast, 0j, 0j, -step_m
        jacobian[:, sv.CAMERA_YAW : sv.LOG_INVERSE_DEPTH + 1] = (
            [column.real for column in columns],
            [column.imag for column in columns],
        )
        kalman.transform_covariance(sv.VISUAL_POSITION, jacobian)
        speed_m_s = math.hypot(
            abs(kalman.get_pair(sv.VELOCITY)), kalman.state.item(sv.VELOCITY_DOWN)
        )
        walk_m = VISUAL_POSITION_WALK_PX * self._pixel_rad * depth_m
        walk_m += (
            VISUAL_WALK_FRACTION + UNEVEN_NOISE_FACTOR * self._inertial.unevenness
        ) * speed_m_s
        kalman.variances[sv.VISUAL_POSITION : sv.VISUAL_POSITION + 2] += walk_m**2 * dt_s
        down_walk_m = VISUAL_ZOOM_WALK * depth_m + VISUAL_DOWN_WALK_FRACTION * speed_m_s
        kalman.variances[sv.VISUAL_DOWN] += down_walk_m**2 * dt_s

    def _fuse_integrals(self, t_us: float, rate_rad_s: float, depth_m: float, dt_s: float) -> None:
        """Fuse the visual position and descent, or tie them to the state if tracking was lost."""
        kalman, jacobian = self._kalman, self._position_jacobian
        age_s = ((self._inertial.t_us or t_us) - t_us) * 1e-6
        # An error of PX4's tilt shifts the derotated image like a displacement.
        tilt_lever_s2 = -depth_m / GRAVITY_M_S2
        predicted_m = self._inertial.compute_past_motion(t_us)[0]
        predicted_m += tilt_lever_s2 * kalman.get_pair(sv.TILT_BIAS)
        for axis in (0, 1):
            jacobian[axis, sv.VELOCITY + axis] = -age_s
            jacobian[axis, sv.TILT_BIAS + axis] = tilt_lever_s2
            jacobian[axis, sv.VISUAL_POSITION + axis] = -1.0 if self._is_tracking else 0.0
        down_m = kalman.state.item(sv.DOWN) - kalman.state.item(sv.VELOCITY_DOWN) * age_s
        if not self._is_tracking:
            kalman.set_pair(sv.VISUAL_POSITION, predicted_m)
            kalman.transform_covariance(sv.VISUAL_POSITION, jacobian)
            self._is_tracking = True
        else:
            noise_rad = VISUAL_POSITION_NOISE_PX * self._pixel_rad + 0.005 * rate_rad_s
            self._is_tracking = kalman.update_pair(
                jacobian,
                kalman.get_pair(sv.VISUAL_POSITION) - predicted_m,
                (noise_rad * depth_m) ** 2 / dt_s,
                VISUAL_GATE,
            )
            innovation_m = kalman.state.item(sv.VISUAL_DOWN) - down_m
            variance = (VISUAL_ZOOM_NOISE * depth_m) ** 2 / dt_s
            if kalman.update_scalar(self._down_jacobian, innovation_m, variance, VISUAL_GATE):
                return
        kalman.state[sv.VISUAL_DOWN] = down_m
        kalman.transform_covariance(sv.VISUAL_DOWN, sv.build_vector({sv.DOWN: 1.0})[None])
