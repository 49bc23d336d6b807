"""A controller harness: the test provides PX4's telemetry and the flow, in 10 ms windows."""

import cmath
from dataclasses import replace

from speck_flow.control.controller import Controller
from speck_flow.control.settings import ControlSettings, MissionSettings
from speck_flow.control.supervisor import State
from speck_flow.core import geometry
from speck_flow.core.settings import build_settings_group
from speck_flow.core.signals import MeanFlow
from speck_flow.core.telemetry import Attitude, ControlMode, Gyro, LocalPosition, Mode, Status
from speck_flow.estimation.camera import CameraCalibration

REQUIRED_PARAMETERS = {
    "hover_thrust": 0.4,
    "camera_yaw_deg": 0,
    "camera_mirrored": False,
    "focal_px": 100,
}
READY_S = 3.2  # a hover without motion cannot confirm the mounting, so that check times out


class ControllerHarness:
    """Repeats its attributes as inputs in each window. `parameters` are the controller's."""

    def __init__(self, **parameters):
        settings_classes = ControlSettings, CameraCalibration, MissionSettings
        self.controller = Controller(
            *build_settings_group(settings_classes, REQUIRED_PARAMETERS | parameters)
        )
        self.t_us = 0
        self.mode, self.armed = Mode.POSITION, True
        self.attitude = Attitude(0, (1.0, 0.0, 0.0, 0.0))
        self.local_position = LocalPosition(-1.0, 0.0, 1.0, complex(cmath.nan))
        self.flow = MeanFlow(0, 0, 0.0, 0.0, 0.0, 0.0, 0.9)
        self.extra_samples = []
        self.flow_age_us = 0
        self.failsafe = False
        self.telemetry_enabled = True

    def run(self, duration_s, before_step=None):
        """Run for `duration_s`, calling `before_step(self)` per window; return all decisions."""
        decisions = []
        for _ in range(round(duration_s * 100)):
            self.t_us += 10_000
            if before_step:
                before_step(self)
            px4_us = self.t_us + 5_000_000
            samples = [
                replace(self.attitude, t_us=px4_us),
                Gyro(px4_us, (0.0, 0.0, 0.0)),
                *self.extra_samples,
                self.local_position,
                Status(self.armed, self.mode, self.failsafe),
                ControlMode(self.mode is Mode.OFFBOARD),
            ]
            for sample in samples * self.telemetry_enabled:
                self.controller.receive_telemetry(self.t_us, sample)
            if self.flow:
                flow = replace(self.flow, t_us=self.t_us + 123_000 - self.flow_age_us)
                decisions.append(self.controller.step(self.t_us, flow, self.flow_age_us))
            elif self.t_us % 20_000 == 0 and (decision := self.controller.run_watchdog(self.t_us)):
                decisions.append(decision)
        return decisions

    def enter_offboard(self):
        """Run until ready, switch to Offboard, and return the first decision in flight."""
        assert self.run(READY_S)[-1].state is State.READY
        self.mode = Mode.OFFBOARD
        (first,) = self.run(0.01)
        assert first.state is State.FLYING
        return first

    def set_attitude(self, roll_rad=0.0, pitch_rad=0.0, yaw_rad=0.0):
        q = geometry.rotate_yaw(geometry.from_rotation_vector(roll_rad, pitch_rad, 0), yaw_rad)
        self.attitude = replace(self.attitude, q=q)

    def run_and_get_setpoint_angles(self, duration_s):
        return geometry.to_euler_rad(self.run(duration_s)[-1].command.setpoint.q)
