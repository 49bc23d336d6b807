"""The filter's prediction from PX4's attitude and accelerometer.

The tilt gives the thrust's horizontal acceleration. The accelerometer measures the rest, so it is
weighted by its own noise: a quiet one carries the velocity, and a noisy or absent one leaves the
disturbance to the flow.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from speck_flow.core import geometry
from speck_flow.core.geometry import GRAVITY_M_S2
from speck_flow.estimation import state_vector as sv
from speck_flow.estimation.attitude import MAX_INTERVAL_US, AttitudeHistory
from speck_flow.estimation.imu import QUIET_ACCELEROMETER_M_S2, Imu
from speck_flow.estimation.kalman_filter import KalmanFilter

NOMINAL_DRAG_PER_S, DRAG_RANGE_PER_S = 0.3, (0.0, 2.0)  # assumed; SIH has 1
MIN_DRAG_SPEED_M_S = 0.2
MAX_STEP_US = 20_000
MAX_INTERVAL_S = 1.0  # a longer pause is predicted as this long
ACCELEROMETER_GATE = 4.5
MAX_REJECTION_COUNT = 8  # consecutive accelerometer samples
EXPLAINED_FRACTION, MIN_EXPLAINED_COUNT, SUSPECTED_BIAS_M_S2 = 0.5, 3, 0.6
GYRO_PERIOD_S = 0.005  # the interval that one `sensor_combined` sample averages, assumed
BACKUP_PERIOD_US, BACKUP_COUNT = 500_000, 5
QUIET_ROLLBACK_US, NOISY_ROLLBACK_US = 2_000_000, 900_000  # by the accelerometer's noise

# Gauss-Markov states: standard deviation and correlation time in s. Tuned in simulation.
FLOW_GAIN_MODEL = 0.06, 5.0
INVERSE_DEPTH_MODEL = 0.04, 5.0  # it also decorrelates over one height of travel
# Near a step in the floor, the scene's depth varies this much, until this far or long after it.
UNEVEN_DEPTH_STD, UNEVEN_MEMORY_M, UNEVEN_MEMORY_S = 0.2, 2.5, 5.0
VZ_BIAS_MODEL = 0.06, 3.0
# Random walks, as standard deviation after 1 s. Tuned in simulation.
RANDOM_WALKS = sv.build_pair_jacobian(
    {sv.VELOCITY: 0.005, sv.TILT_BIAS: 0.008, sv.ACCELEROMETER_BIAS: 0.01}
).sum(axis=0) + sv.build_vector(
    {
        sv.CAMERA_YAW: 0.003,
        sv.LOG_FOCAL_SCALE: 0.002,
        sv.LOG_FLOW_GAIN: FLOW_GAIN_MODEL[0] * math.sqrt(2 / FLOW_GAIN_MODEL[1]),
        sv.FLOW_DELAY: 0.004,
        sv.DRAG_ERROR: 0.005,
        sv.VELOCITY_DOWN: 0.1,
        sv.ACCELERATION_BIAS_DOWN: 0.1,
        sv.Z_OFFSET: 0.04,
        sv.VZ_BIAS: VZ_BIAS_MODEL[0] * math.sqrt(2 / VZ_BIAS_MODEL[1]),
    }
)
# The disturbance is fed forward, so it may change quickly only if it is measured with little noise.
DISTURBANCE_WALK_RANGE_M_S2 = 0.09, 0.3
UNMEASURED_VERTICAL_WALK_M_S = 0.5  # without an accelerometer
UNMEASURED_TILT_WALK_M_S = 0.3  # during a gap in the attitude
HAND_HELD_WALK_M_S2 = 5.0  # of the disturbance while disarmed, when no thrust acts
# The calibration is better than a hover's estimate, so a small mounting error decays to zero.
MIN_YAW_ERROR_RAD, YAW_REVERSION_S = math.radians(3), 0.5
FLOOR_WALK_M = 0.005  # after 1 m of travel


@dataclass
class _Backup:
    """A horizontal solution that has been propagated without flow since `since_us`."""

    since_us: int
    position_m: complex
    velocity_m_s: complex
    disturbance_m_s2: complex
    tilt_bias_m_s2: complex
    accelerometer_bias_m_s2: complex
    model_velocity_m_s: complex  # without the accelerometer, under a constant disturbance


class InertialModel:
    """Propagates the filter, and keeps inertial-only backups for when the flow proves wrong.

    Attributes:
        t_us: The host time that the state refers to.
        acceleration_m_s2: The estimated horizontal acceleration, north + i east.
        is_acceleration_known: Whether that has a source other than the flow.
        unevenness: The expected relative variation of the scene's depth; 0 over a level floor.
    """

    def __init__(self, kalman: KalmanFilter, attitude: AttitudeHistory, imu: Imu) -> None:
        self.t_us: int | None = None
        self.acceleration_m_s2 = 0j
        self.is_acceleration_known = False
        self._kalman, self._attitude, self._imu = kalman, attitude, imu
        self._rejection_count = self._explained_count = 0
        self.unevenness = 0.0
        self._armed = False
        self._increments: deque[tuple[int, int, complex]] = deque(maxlen=100)  # end, span, a
        self._backups: deque[_Backup] = deque(maxlen=BACKUP_COUNT)
        self._noise_per_s = RANDOM_WALKS**2
        self._aerodynamic_jacobian = sv.build_pair_jacobian(
            {sv.DISTURBANCE: 1.0, sv.ACCELEROMETER_BIAS: 1.0}
        )
        self._identity = np.eye(sv.STATE_COUNT)
        self._dynamics = np.zeros_like(self._identity)  # the derivative's Jacobian
        self._dynamics[sv.POSITION : sv.POSITION + 2] = sv.build_pair_jacobian({sv.VELOCITY: 1.0})
        self._dynamics[sv.VELOCITY : sv.VELOCITY + 2] = sv.build_pair_jacobian(
            {sv.DISTURBANCE: 1.0, sv.TILT_BIAS: 1.0}
        )
        self._dynamics[sv.DOWN, sv.VELOCITY_DOWN] = 1.0
        self._dynamics[sv.VELOCITY_DOWN, sv.ACCELERATION_BIAS_DOWN] = -1.0
        self._dynamics[sv.LOG_FLOW_GAIN, sv.LOG_FLOW_GAIN] = -1 / FLOW_GAIN_MODEL[1]
        self._dynamics[sv.VZ_BIAS, sv.VZ_BIAS] = -1 / VZ_BIAS_MODEL[1]

    @property
    def drag_per_s(self) -> float:
        """The estimated horizontal deceleration per velocity."""
        return geometry.clamp(
            NOMINAL_DRAG_PER_S + self._kalman.state.item(sv.DRAG_ERROR), *DRAG_RANGE_PER_S
        )

    @property
    def angle_walk_rad2_s(self) -> float:
        """The variance per second that the gyro's noise adds to PX4's roll and pitch."""
        return self._imu.gyro_noise.variance * GYRO_PERIOD_S

    def predict(self, now_us: int, height_m: float, armed: bool, depth_is_free: bool) -> None:
        """Advance the state to `now_us`, and fuse the accelerometer.

        Args:
            now_us: The host's time.
            height_m: The height above the floor.
            armed: Whether thrust acts on the vehicle.
            depth_is_free: Whether the floor may have changed level, so that the scene's depth must
                not revert to the height.
        """
        start_us = now_us if self.t_us is None else self.t_us
        start_us = max(start_us, now_us - round(MAX_INTERVAL_S * 1e6))
        self.t_us, self._armed = now_us, armed
        if sample_count := self._imu.update_means():
            self._fuse_accelerometer(sample_count)
        for since_us in range(start_us, now_us, MAX_STEP_US):
            until_us = min(since_us + MAX_STEP_US, now_us)
            self._propagate(since_us, until_us, height_m, armed, depth_is_free)
        if not self._backups or now_us - self._backups[-1].since_us >= BACKUP_PERIOD_US:
            indices = sv.POSITION, sv.VELOCITY, sv.DISTURBANCE, sv.TILT_BIAS, sv.ACCELEROMETER_BIAS
            pairs = map(self._kalman.get_pair, (*indices, sv.VELOCITY))
            self._backups.append(_Backup(now_us, *pairs))

    def compute_past_motion(self, t_us: float) -> tuple[complex, complex, complex]:
        """Return the horizontal position, velocity and acceleration at the recent time `t_us`."""
        position_m = self._kalman.get_pair(sv.POSITION)
        velocity_m_s = self._kalman.get_pair(sv.VELOCITY)
        acceleration_m_s2 = self.acceleration_m_s2
        for until_us, span_us, acceleration_m_s2 in reversed(self._increments):
            dt_s = min(until_us - t_us, span_us) * 1e-6
            position_m -= (velocity_m_s - acceleration_m_s2 * dt_s / 2) * dt_s
            velocity_m_s -= acceleration_m_s2 * dt_s
            if until_us - span_us <= t_us:
                break
        return position_m, velocity_m_s, acceleration_m_s2

    def mark_uneven_floor(self) -> None:
        """Expect the scene's depth to vary, so that the speed rests on the inertial prediction."""
        self.unevenness = UNEVEN_DEPTH_STD

    def apply_tilt_reset(self, bias_change_m_s2: complex) -> None:
        """Add `bias_change_m_s2` to the tilt bias, after PX4 has reset its attitude."""
        self._kalman.set_pair(sv.TILT_BIAS, self._kalman.get_pair(sv.TILT_BIAS) + bias_change_m_s2)
        for backup in self._backups:
            backup.tilt_bias_m_s2 += bias_change_m_s2

    def check_accelerometer(self, error_m_s: complex) -> None:
        """Distrust the accelerometer if the tilt alone explains a rejected flow.

        Args:
            error_m_s: The velocity according to that flow, minus the estimate.
        """
        flow_velocity_m_s = self._kalman.get_pair(sv.VELOCITY) + error_m_s
        is_explained = any(
            abs(flow_velocity_m_s - backup.model_velocity_m_s) < EXPLAINED_FRACTION * abs(error_m_s)
            for backup in list(self._backups)[-3:]
        )
        self._explained_count = self._explained_count + 1 if is_explained else 0
        if self._explained_count >= MIN_EXPLAINED_COUNT and self._imu.has_accelerometer(
            self.t_us or 0
        ):
            self._explained_count = 0
            self._kalman.variances[sv.VELOCITY : sv.VELOCITY + 2] += abs(error_m_s) ** 2
            self._inflate_accelerometer_bias(SUSPECTED_BIAS_M_S2)

    def restore_backup(self, now_us: int) -> None:
        """Discard what the flow has recently contributed, because it has proved wrong."""
        is_quiet = self._imu.is_quiet(now_us)
        before_us = now_us - (QUIET_ROLLBACK_US if is_quiet else NOISY_ROLLBACK_US)
        backup = self._backups[0]
        for candidate in self._backups:
            if candidate.since_us <= before_us:
                backup = candidate
        kalman = self._kalman
        kalman.set_pair(sv.POSITION, backup.position_m)
        kalman.set_pair(sv.VELOCITY, backup.velocity_m_s)
        kalman.set_pair(sv.TILT_BIAS, backup.tilt_bias_m_s2)
        if not is_quiet:
            kalman.set_pair(sv.DISTURBANCE, backup.disturbance_m_s2)
        kalman.set_pair(sv.ACCELEROMETER_BIAS, backup.accelerometer_bias_m_s2)
        self._backups.clear()

    def _fuse_accelerometer(self, sample_count: int) -> None:
        kalman, imu = self._kalman, self._imu
        predicted_m_s2 = kalman.get_pair(sv.DISTURBANCE) - self.drag_per_s * kalman.get_pair(
            sv.VELOCITY
        )
        predicted_m_s2 += kalman.get_pair(sv.ACCELEROMETER_BIAS)
        innovation_m_s2 = imu.aerodynamic_m_s2 - predicted_m_s2
        variance = imu.accelerometer_noise.variance / sample_count
        self._write_drag_jacobian(self._aerodynamic_jacobian, 1.0, 0.0)
        if kalman.update_pair(
            self._aerodynamic_jacobian, innovation_m_s2, variance, ACCELEROMETER_GATE
        ):
            self._rejection_count = 0
            return
        imu.aerodynamic_m_s2 = predicted_m_s2  # for the backups
        self._rejection_count += 1
        if self._rejection_count > MAX_REJECTION_COUNT:
            self._inflate_accelerometer_bias(abs(innovation_m_s2))

    def _write_drag_jacobian(self, rows: np.ndarray, factor: float, diagonal: float) -> None:
        """Write `factor` times the drag's Jacobian, plus `diagonal`, into `rows` (2, N)."""
        velocity_m_s = self._kalman.get_pair(sv.VELOCITY)
        # A slow or uncertain velocity would only add noise to the drag's estimate.
        min_speed_m2_s2 = max(MIN_DRAG_SPEED_M_S**2, 9 * self._kalman.variances.item(sv.VELOCITY))
        is_informative = self._armed and abs(velocity_m_s) ** 2 > min_speed_m2_s2
        column = -factor * velocity_m_s * is_informative
        rows[0, sv.VELOCITY] = rows[1, sv.VELOCITY + 1] = diagonal - factor * self.drag_per_s
        rows[0, sv.DRAG_ERROR], rows[1, sv.DRAG_ERROR] = column.real, column.imag

    def _inflate_accelerometer_bias(self, step_m_s2: float) -> None:
        """Allow for a step that is a gust or a new bias. The flow will show which."""
        for index in (sv.DISTURBANCE, sv.ACCELEROMETER_BIAS):
            self._kalman.variances[index : index + 2] += step_m_s2**2

    def _propagate(
        self, since_us: int, until_us: int, height_m: float, armed: bool, depth_is_free: bool
    ) -> None:
        kalman, imu, dt_s = self._kalman, self._imu, (until_us - since_us) * 1e-6
        q = self._attitude.interpolate((since_us + until_us) / 2)
        tilt_m_s2 = GRAVITY_M_S2 * geometry.compute_horizontal_acceleration_g(q)
        has_accelerometer = imu.has_accelerometer(until_us)
        self.is_acceleration_known = armed or has_accelerometer
        if not self.is_acceleration_known:
            tilt_m_s2 = 0j
        velocity_m_s = kalman.get_pair(sv.VELOCITY)
        depth_rate_per_s = 1 / INVERSE_DEPTH_MODEL[1] + abs(velocity_m_s) / height_m
        depth_rate_per_s = min(depth_rate_per_s, 5.0)
        reversion_per_s = 0.0 if depth_is_free else depth_rate_per_s
        self._dynamics[sv.LOG_INVERSE_DEPTH, sv.LOG_INVERSE_DEPTH] = -reversion_per_s

        is_insignificant = abs(kalman.state.item(sv.CAMERA_YAW)) < MIN_YAW_ERROR_RAD
        is_insignificant &= kalman.variances.item(sv.CAMERA_YAW) < MIN_YAW_ERROR_RAD**2
        if is_insignificant:
            kalman.state[sv.CAMERA_YAW] *= 1 - dt_s / YAW_REVERSION_S

        transition = self._dynamics * dt_s
        transition += self._identity
        kalman.state = transition.dot(kalman.state)
        self._write_drag_jacobian(transition[sv.VELOCITY : sv.VELOCITY + 2], dt_s, 1.0)
        new_velocity_m_s = (
            kalman.get_pair(sv.VELOCITY) + (tilt_m_s2 - self.drag_per_s * velocity_m_s) * dt_s
        )
        kalman.set_pair(sv.VELOCITY, new_velocity_m_s)
        self.acceleration_m_s2 = (new_velocity_m_s - velocity_m_s) / dt_s
        self._increments.append((until_us, until_us - since_us, self.acceleration_m_s2))

        noise = self._noise_per_s.copy()
        noise[sv.TILT_BIAS : sv.TILT_BIAS + 2] += GRAVITY_M_S2**2 * self.angle_walk_rad2_s
        self.unevenness *= 1 - dt_s * (abs(velocity_m_s) / UNEVEN_MEMORY_M + 1 / UNEVEN_MEMORY_S)
        noise[sv.LOG_INVERSE_DEPTH] = 2 * INVERSE_DEPTH_MODEL[0] ** 2 * depth_rate_per_s
        noise[sv.LOG_INVERSE_DEPTH] += 2 * self.unevenness**2 * abs(velocity_m_s) / height_m
        noise[sv.FLOOR_DOWN] = FLOOR_WALK_M**2 * abs(velocity_m_s)
        if has_accelerometer:
            kalman.state[sv.VELOCITY_DOWN] += imu.down_m_s2 * dt_s
            noise[sv.VELOCITY_DOWN] += imu.accelerometer_noise.variance * dt_s
        else:
            noise[sv.VELOCITY_DOWN] += UNMEASURED_VERTICAL_WALK_M_S**2
        low, high = DISTURBANCE_WALK_RANGE_M_S2
        quietness = QUIET_ACCELEROMETER_M_S2 / math.sqrt(imu.accelerometer_noise.variance)
        walk_m_s2 = geometry.clamp(high * quietness * has_accelerometer, low, high)
        noise[sv.DISTURBANCE : sv.DISTURBANCE + 2] = (
            walk_m_s2 if armed else HAND_HELD_WALK_M_S2
        ) ** 2
        if until_us - self._attitude.newest_us > MAX_INTERVAL_US:
            noise[sv.VELOCITY : sv.VELOCITY + 2] = UNMEASURED_TILT_WALK_M_S**2
        kalman.propagate_covariance(transition, noise * dt_s)

        is_quiet = imu.is_quiet(until_us)
        for backup in self._backups:
            model_m_s2 = backup.disturbance_m_s2 - self.drag_per_s * backup.model_velocity_m_s
            measured_m_s2 = imu.aerodynamic_m_s2 - backup.accelerometer_bias_m_s2
            aerodynamic_m_s2 = measured_m_s2 if is_quiet else model_m_s2
            backup.model_velocity_m_s += (tilt_m_s2 + model_m_s2 + backup.tilt_bias_m_s2) * dt_s
            backup.position_m += backup.velocity_m_s * dt_s
            backup.velocity_m_s += (tilt_m_s2 + aerodynamic_m_s2 + backup.tilt_bias_m_s2) * dt_s
