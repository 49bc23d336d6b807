"""A quadrotor under PX4's attitude control. Its constants are assumed, unless marked."""

import math
from collections import deque

import numpy as np

from speck_flow.core import geometry
from speck_flow.core.geometry import GRAVITY_M_S2, Quaternion
from speck_flow.core.telemetry import Setpoint
from speck_flow.sim.floor import is_platform
from speck_flow.sim.scenario import Scenario

STEP_US = 5_000
TILT_DAMPING = 0.85  # fitted to PX4 1.17 in SITL, as is the default `tilt_lag_s`
YAW_LOOP = (5.0, 0.9)  # natural frequency in rad/s, and damping
MOTOR_LAG_S = 0.04
DRAG_PER_S = 0.3
GUST_S = 1.5  # correlation time
TURBULENCE_RAD_S2 = 2.5  # turbulence's torque, per m/s^2 of gusts and step of 5 ms


class Quadrotor:
    """The vehicle of `scenario`, in NED. `rng` provides the initial heading and the gusts."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self.position_m = np.array([0.0, 0.0, -scenario.height_m - scenario.floor_step_m])
        self.velocity_m_s = np.zeros(3)
        self.q: Quaternion = geometry.from_rotation_vector(0, 0, rng.uniform(-math.pi, math.pi))
        self.rate_frd_rad_s = np.zeros(3)
        self._scenario = scenario
        self._rng = rng
        self._t_us = 0
        self.is_resting = False  # on the floor, where nothing moves it
        self._throttle = scenario.hover_thrust
        self._setpoint = Setpoint(self.q, self._throttle)
        self._pending_setpoints: deque[tuple[int, Setpoint]] = deque()
        self._gust = rng.standard_normal(3)
        self._gust_m_s2 = scenario.gust_m_s2 * np.array([1, 1, 0.5])
        wind_rad = np.random.default_rng([scenario.seed, 6]).uniform(-math.pi, math.pi)
        self._wind_m_s = scenario.wind_m_s * np.array([math.cos(wind_rad), math.sin(wind_rad), 0])
        self.specific_force_ned_m_s2 = np.array([0.0, 0.0, -GRAVITY_M_S2])
        tilt_loop = 2 * TILT_DAMPING / scenario.tilt_lag_s, TILT_DAMPING
        frequency, damping = np.transpose([tilt_loop, tilt_loop, YAW_LOOP])
        self._stiffness, self._damping = frequency**2, 2 * damping * frequency

    @property
    def height_m(self) -> float:
        """The height above the floor or the platform directly below."""
        north_m, east_m, down_m = self.position_m.tolist()
        is_over_platform = self._scenario.floor_step_m and is_platform(north_m) & is_platform(
            east_m
        )
        return -down_m - self._scenario.floor_step_m * is_over_platform

    @property
    def steady_wind_m_s2(self) -> np.ndarray:
        """The acceleration (3,) in NED that the steady wind gives a vehicle at rest."""
        return DRAG_PER_S * self._wind_m_s

    def enqueue_setpoint(self, setpoint: Setpoint) -> None:
        """Apply `setpoint` after the scenario's `delay_s`."""
        self._pending_setpoints.append((self._t_us + round(self._scenario.delay_s * 1e6), setpoint))

    def step(self, until_us: int) -> None:
        """Integrate the dynamics to `until_us`, in steps of `STEP_US`."""
        dt_s, decay = STEP_US * 1e-6, math.exp(-STEP_US * 1e-6 / GUST_S)
        if self.is_resting:
            self._t_us = until_us
        while self._t_us < until_us:
            while self._pending_setpoints and self._pending_setpoints[0][0] <= self._t_us:
                self._setpoint = self._pending_setpoints.popleft()[1]
            turbulence, gust = self._rng.standard_normal((2, 3))
            self._gust = decay * self._gust + math.sqrt(1 - decay * decay) * gust

            torque = self._stiffness * geometry.compute_relative_rotation(self.q, self._setpoint.q)
            torque += (
                TURBULENCE_RAD_S2 * self._gust_m_s2 * turbulence
                - self._damping * self.rate_frd_rad_s
            )
            self.rate_frd_rad_s = self.rate_frd_rad_s + torque * dt_s
            self.q = geometry.rotate_body(self.q, self.rate_frd_rad_s.tolist(), dt_s)

            self._throttle += (self._setpoint.throttle - self._throttle) * dt_s / MOTOR_LAG_S
            thrust_m_s2 = GRAVITY_M_S2 * self._throttle / self._scenario.hover_thrust
            acceleration_m_s2 = self._gust_m_s2 * self._gust + DRAG_PER_S * (
                self._wind_m_s - self.velocity_m_s
            )
            acceleration_m_s2 -= [
                thrust_m_s2 * row[2] for row in geometry.to_rotation_matrix(self.q)
            ]
            self.specific_force_ned_m_s2 = acceleration_m_s2.copy()
            acceleration_m_s2[2] += GRAVITY_M_S2
            self.velocity_m_s = self.velocity_m_s + acceleration_m_s2 * dt_s
            self.position_m = self.position_m + self.velocity_m_s * dt_s
            self._t_us += STEP_US
