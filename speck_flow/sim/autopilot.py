"""PX4's flight modes and Offboard rules, and a pilot who switches to Offboard."""

import math

import numpy as np

from speck_flow.core import geometry
from speck_flow.core.geometry import GRAVITY_M_S2
from speck_flow.core.telemetry import Command, ControlMode, Mode, Setpoint, Status, Telemetry
from speck_flow.sim.quadrotor import Quadrotor
from speck_flow.sim.scenario import Scenario

OFFBOARD_LOSS_TIMEOUT_US = 300_000  # COM_OF_LOSS_T, at the maximum that a real flight allows
MODE_PERIOD_US = 500_000
# PX4 1.17 checks for a lost heartbeat at 10 Hz, and sends its status at 5 Hz at most.
CHECK_PERIOD_US, MIN_STATUS_INTERVAL_US = 100_000, 200_000
FIRST_TAKEOVER_ATTEMPT_US = 2_000_000  # the pilot retries every second
# A pilot whose controller is still not ready rocks the vehicle, as `flow_unconfirmed` advises.
ROCKING_US, ROCKING_G, ROCKING_RAD_S = 4_000_000, 0.06, 5.0


class Autopilot:
    """A simulated PX4 that controls `vehicle` under `scenario`.

    Attributes:
        mode: The current flight mode.
        takeover_us: When Offboard was first entered, or None.
    """

    def __init__(self, scenario: Scenario, vehicle: Quadrotor) -> None:
        self._scenario = scenario
        self._vehicle = vehicle
        self._manual_mode = Mode.POSITION if scenario.position_valid else Mode.ALTITUDE
        self.mode = self._manual_mode
        self.takeover_us: int | None = None
        self._reported_mode: Mode | None = None
        self._status_due, self._status_us = False, -math.inf
        self._heartbeat_us = -math.inf
        self._yaw_rad = geometry.to_euler_rad(vehicle.q)[2]
        self._t_us, self._failsafe = 0, False
        self._target_m = vehicle.position_m.copy()
        heading = np.array([math.cos(self._yaw_rad), math.sin(self._yaw_rad), 0])
        self._pilot_velocity_m_s = scenario.pilot_speed_m_s * heading

    def receive(self, t_us: int, command: Command, estimate_error_rad: geometry.Vector) -> None:
        """Apply `command` at `t_us`. `estimate_error_rad` is the attitude error, body frame."""
        if command.heartbeat:
            self._heartbeat_us = t_us
        # As in PX4, a setpoint applies in any mode and never expires. PX4 controls its attitude
        # estimate, not the true attitude.
        if setpoint := command.setpoint:
            q = geometry.rotate_body(setpoint.q, estimate_error_rad, -1)
            self._vehicle.enqueue_setpoint(Setpoint(q, setpoint.throttle))
        if command.mode_request:
            self.request_mode(t_us, command.mode_request)

    def request_mode(self, t_us: int, mode: Mode) -> None:
        """Enter `mode` at `t_us`, unless PX4 would reject it."""
        if mode is Mode.OFFBOARD and t_us - self._heartbeat_us > OFFBOARD_LOSS_TIMEOUT_US:
            return
        if mode is Mode.POSITION and not self._scenario.position_valid:
            return
        if mode is Mode.OFFBOARD and self.takeover_us is None:
            self.takeover_us = t_us
        self.mode, self._failsafe = mode, False

    def leave_offboard(self, t_us: int) -> None:
        """Switch to the manual mode, as the pilot would."""
        self.request_mode(t_us, self._manual_mode)

    def step(self, t_us: int, estimate_error_rad: geometry.Vector = (0, 0, 0)) -> list[Telemetry]:
        """Advance to `t_us`, and return the status messages that are due."""
        if self.takeover_us is None and t_us >= FIRST_TAKEOVER_ATTEMPT_US and t_us % 1_000_000 == 0:
            self.request_mode(t_us, Mode.OFFBOARD)
        is_heartbeat_lost = (
            t_us % CHECK_PERIOD_US == 0 and t_us - self._heartbeat_us > OFFBOARD_LOSS_TIMEOUT_US
        )
        if self.mode is Mode.OFFBOARD and is_heartbeat_lost:
            self.mode, self._failsafe = self._manual_mode, True
        if self.mode is Mode.OFFBOARD:
            self._target_m = self._vehicle.position_m.copy()
        else:
            self._vehicle.enqueue_setpoint(self._compute_manual_setpoint(t_us, estimate_error_rad))
        self._t_us = t_us
        return self._create_status_messages(t_us)

    def _create_status_messages(self, t_us: int) -> list[Telemetry]:
        messages: list[Telemetry] = []
        if self.mode is not self._reported_mode or t_us % MODE_PERIOD_US == 0:
            self._reported_mode, self._status_due = self.mode, True
            messages.append(ControlMode(self.mode is Mode.OFFBOARD))
        if self._status_due and t_us - self._status_us >= MIN_STATUS_INTERVAL_US:
            self._status_due, self._status_us = False, t_us
            messages.append(Status(True, self.mode, self._failsafe))
        return messages

    def _compute_manual_setpoint(self, t_us: int, estimate_error_rad: geometry.Vector) -> Setpoint:
        """Model the pilot before the takeover, and PX4 with centered sticks after it."""
        vehicle, scenario = self._vehicle, self._scenario
        if self.takeover_us is None:
            self._target_m += self._pilot_velocity_m_s * (t_us - self._t_us) * 1e-6
            velocity_error_m_s = vehicle.velocity_m_s - self._pilot_velocity_m_s
        else:
            self._target_m[:2] = vehicle.position_m[:2]
            velocity_error_m_s = vehicle.velocity_m_s
        offset_m = vehicle.position_m - self._target_m
        desired_m_s2 = -(1.5 * offset_m + 2 * velocity_error_m_s + vehicle.steady_wind_m_s2)
        north, east, down = (desired_m_s2 / GRAVITY_M_S2).tolist()
        if self.takeover_us is not None and self.mode is not Mode.POSITION:
            level = geometry.from_rotation_vector(0, 0, self._yaw_rad)
            q = geometry.rotate_body(level, estimate_error_rad, -1)  # by PX4's estimate
        else:
            if self.takeover_us is None and t_us > ROCKING_US and self._heartbeat_us < 0:
                north += ROCKING_G * math.sin(ROCKING_RAD_S * t_us * 1e-6)
            acceleration_g = geometry.clamp_norm(complex(north, east), 0.3)
            q = geometry.from_horizontal_acceleration(acceleration_g, self._yaw_rad)
        throttle = scenario.hover_thrust * (1 - down) / geometry.compute_cos_tilt(vehicle.q)
        return Setpoint(q, geometry.clamp(throttle, 0, 1))
