"""PX4's estimates: the true state with noise, bias and delay. The magnitudes are assumed."""

import cmath
from typing import NamedTuple

import numpy as np

from speck_flow.core import geometry
from speck_flow.core.telemetry import Attitude, Gyro, HoverThrust, LocalPosition, Range, Telemetry
from speck_flow.sim.quadrotor import Quadrotor
from speck_flow.sim.scenario import Scenario

PX4_CLOCK_OFFSET_US = 73_000_000  # offset of PX4's clock from the host's and the camera's
POSITION_PERIOD_US = 20_000
ATTITUDE_NOISE_RAD, GYRO_NOISE_RAD_S, RANGE_NOISE_M = 1e-4, 0.01, 0.01
VELOCITY_DOWN_NOISE_M_S, ACCELEROMETER_BIAS_M_S2 = 0.01, 0.05


class ImuModel(NamedTuple):
    """White noise per body axis, and the slow errors that it causes in PX4's estimates.

    The slow errors are of roll, pitch, yaw, z, vz, north and east.
    """

    gyro_noise_rad_s: tuple[float, ...]
    accelerometer_noise_m_s2: tuple[float, ...]
    drift_rms: tuple[float, ...]
    drift_correlation_s: tuple[float, ...]


QUIET_IMU = ImuModel(
    (GYRO_NOISE_RAD_S,) * 3,
    (0.15,) * 3,
    (0.002, 0.002, 0.01, 0.15, 0.015, 0.1, 0.1),
    (20, 20, 60, 100, 2, 30, 30),
)
# The noise is from SIH's source. The slow errors approximate what PX4 1.17 shows under it.
SIH_IMU = ImuModel(
    (0.14, 0.07, 0.03),
    (0.5, 1.7, 1.4),
    (0.03, 0.015, 0.02, 0.2, 0.09, 0.1, 0.1),
    (20, 20, 60, 30, 2, 30, 30),
)


class Px4SensorModel:
    """Generates the telemetry of `scenario`, with errors drawn from `rng`."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        imu = SIH_IMU if scenario.imu == "sih" else QUIET_IMU
        self._gyro_noise, self._force_noise, self._drift_rms, self._correlation_s = map(
            np.array, imu
        )
        self._scenario = scenario
        self._rng = rng
        self._trim_rad = np.radians(scenario.trim_deg) * rng.uniform(-1, 1, 2)
        self._gyro_bias_rad_s = scenario.gyro_bias_rad_s * rng.choice([-1, 1], 3)
        self._drift = self._drift_rms * rng.standard_normal(len(self._drift_rms))
        self._force_bias_m_s2 = rng.normal(0, ACCELEROMETER_BIAS_M_S2, 3)
        self._pending: list[Telemetry] = []
        self._t_us = 0

    def get_attitude_error_rad(self) -> geometry.Vector:
        """Return the body-frame rotation vector from the true attitude to PX4's estimate."""
        roll_rad, pitch_rad = (self._trim_rad + self._drift[:2]).tolist()
        return roll_rad, pitch_rad, self._drift.item(2)

    def step(self, t_us: int, vehicle: Quadrotor) -> list[Telemetry]:
        """Sample `vehicle` at `t_us`, and return the samples of the previous step."""
        rng, stamp_us = self._rng, t_us + PX4_CLOCK_OFFSET_US
        alpha = (t_us - self._t_us) * 1e-6 / self._correlation_s
        self._t_us = t_us
        process_noise = self._drift_rms * np.sqrt(2 * alpha) * rng.standard_normal(len(alpha))
        self._drift += process_noise - alpha * self._drift
        error_rad = rng.standard_normal(3) * ATTITUDE_NOISE_RAD + self.get_attitude_error_rad()
        rate_rad_s = vehicle.rate_frd_rad_s + self._gyro_bias_rad_s
        rate_rad_s += rng.standard_normal(3) * self._gyro_noise
        force_m_s2 = vehicle.specific_force_ned_m_s2.dot(geometry.to_rotation_matrix(vehicle.q))
        force_m_s2 += self._force_bias_m_s2 + rng.standard_normal(3) * self._force_noise
        force_m_s2 *= self._scenario.imu != "no_accelerometer"
        samples: list[Telemetry] = [
            Attitude(stamp_us, geometry.rotate_body(vehicle.q, error_rad.tolist())),
            Gyro(stamp_us, tuple(rate_rad_s.tolist()), tuple(force_m_s2.tolist())),
        ]
        if t_us % POSITION_PERIOD_US == 0:
            samples += self._sample_position(vehicle, stamp_us)
        delivered, self._pending = self._pending, samples
        return delivered

    def _sample_position(self, vehicle: Quadrotor, stamp_us: int) -> list[Telemetry]:
        scenario, rng = self._scenario, self._rng
        north_m, east_m, down_m = vehicle.position_m.tolist()
        down_error_m, velocity_error_m_s, north_error_m, east_error_m = self._drift[3:].tolist()
        floor_m = vehicle.height_m + rng.normal(0, RANGE_NOISE_M)
        velocity_down_m_s = vehicle.velocity_m_s.item(2) + rng.normal(
            velocity_error_m_s, VELOCITY_DOWN_NOISE_M_S
        )
        position_m = complex(north_m + north_error_m, east_m + east_error_m)
        if not scenario.position_valid:
            position_m = complex(cmath.nan)
        samples: list[Telemetry] = [
            LocalPosition(
                down_m + down_error_m, velocity_down_m_s, floor_m, position_m, t_us=stamp_us
            )
        ]
        if scenario.firmware == "custom":
            samples.append(Range(floor_m / geometry.compute_cos_tilt(vehicle.q), stamp_us))
            samples.append(HoverThrust(scenario.hover_thrust * rng.normal(1, 0.01)))
        return samples
