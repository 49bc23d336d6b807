"""Floor, camera, vehicle and autopilot, advanced one window at a time."""

import math
from dataclasses import dataclass

import numpy as np

from speck_flow.core import geometry
from speck_flow.core.signals import WINDOW_US, Events
from speck_flow.core.telemetry import Command, Mode, Telemetry
from speck_flow.sim.autopilot import Autopilot
from speck_flow.sim.camera import EventCamera, PixelParameters
from speck_flow.sim.fault_injector import FaultInjector
from speck_flow.sim.floor import TEXEL_M, TEXELS, is_platform, make_floor
from speck_flow.sim.quadrotor import Quadrotor
from speck_flow.sim.scenario import Scenario
from speck_flow.sim.scene import Scene, View
from speck_flow.sim.sensors import Px4SensorModel

BLUR_PX = 0.6
FAULT_RAMP_US = 200_000  # of blank-floor and wrong-mounting
STALL_PERIOD_US = 600_000  # a stalled chip delivers one window this often


@dataclass(frozen=True)
class Truth:
    """The vehicle's true pose and the true mean flow. The field names are report columns."""

    t_us: int
    position_ned_m: geometry.Vector
    q: geometry.Quaternion
    u_px_s: float  # mean over the image
    v_px_s: float


@dataclass(frozen=True)
class Tick:
    """The output of one step. `events` are those of the window before `t_us`, or None if lost."""

    t_us: int
    events: Events | None
    telemetry: list[Telemetry]
    truth: Truth


def create_camera_view(
    position_m: np.ndarray, q: geometry.Quaternion, yaw_deg: float, mirrored: bool, focal_px: float
) -> View:
    """Create the view of a camera that looks down the body's z axis.

    Args:
        position_m: The camera's position in NED, (3,).
        q: The body's attitude.
        yaw_deg: The direction of the image's top, clockwise from the nose.
        mirrored: Whether the image is mirrored left to right.
        focal_px: The focal length.
    """
    cos, sin = math.cos(math.radians(yaw_deg)), math.sin(math.radians(yaw_deg))
    mirror_sign = -1 if mirrored else 1
    body_from_camera = [[-sin * mirror_sign, -cos, 0], [cos * mirror_sign, -sin, 0], [0, 0, 1]]
    return View.from_pose(
        position_m, np.array(geometry.to_rotation_matrix(q)) @ body_from_camera, focal_px
    )


def create_floor_texture(scenario: Scenario) -> tuple[np.ndarray, float]:
    """Return the reflectance of `scenario`, and the lens blur in m at the flight's height."""
    floor = make_floor(scenario.resolve_floor_name(), np.random.default_rng([scenario.seed, 0, 0]))
    return floor, BLUR_PX * scenario.height_m / scenario.focal_px


def _create_scene(scenario: Scenario) -> Scene:
    if not scenario.floor_step_m:
        return Scene(*create_floor_texture(scenario))
    on_platform = is_platform(np.arange(TEXELS) * TEXEL_M)
    mask = np.outer(on_platform, on_platform).astype(np.float32)
    return Scene(*create_floor_texture(scenario), mask, scenario.floor_step_m)


class World:
    """Simulates `scenario` in steps of `window_us`.

    Attributes:
        fault: The injected fault.
        vehicle: The true state.
    """

    def __init__(self, scenario: Scenario, window_us: int = WINDOW_US) -> None:
        self.t_us = 0
        self.fault = FaultInjector(scenario)
        self._window_us = window_us
        self._scenario = scenario = self.fault.configure_scenario()
        camera_rng, vehicle_rng, sensor_rng = (
            np.random.default_rng([scenario.seed, 0, stream_index]) for stream_index in (1, 2, 3)
        )
        self.vehicle = Quadrotor(scenario, vehicle_rng)
        self._sensors = Px4SensorModel(scenario, sensor_rng)
        self.autopilot = Autopilot(scenario, self.vehicle)
        self._scene = _create_scene(scenario)
        self._view = self._create_view()
        self._camera = EventCamera(self._scene, PixelParameters(), self._view, camera_rng)
        self._has_toggled_back = False

    @property
    def is_in_flight(self) -> bool:
        """Whether PX4 is in Offboard, or the pilot is about to switch back to it."""
        is_toggling = self.fault.get_active_us("offboard-toggle") > 0
        return self.autopilot.mode is Mode.OFFBOARD or is_toggling

    def receive(self, command: Command) -> None:
        """Deliver `command` to the autopilot, unless the link is down."""
        if not self.fault.get_active_us("px4-silent", "uplink-lost"):
            self.autopilot.receive(self.t_us, command, self._compute_attitude_error_rad())

    def step(self, render: bool = True) -> Tick:
        """Advance by one window. Without `render` there are no events, and the true flow is NaN."""
        self.t_us += self._window_us
        vehicle, fault = self.vehicle, self.fault
        fault.advance(self.t_us, self.autopilot.takeover_us)
        vehicle.is_resting = fault.name == "on-floor" and self.autopilot.takeover_us is None
        vehicle.step(self.t_us)
        if fault.get_active_us("offboard-toggle"):
            self.autopilot.leave_offboard(self.t_us)
        elif fault.has_ended("offboard-toggle") and not self._has_toggled_back:
            self._has_toggled_back = True
            self.autopilot.request_mode(self.t_us, Mode.OFFBOARD)
        telemetry = self._sensors.step(self.t_us, vehicle)
        telemetry += self.autopilot.step(self.t_us, self._compute_attitude_error_rad())
        events, flow_px_s = self._render() if render else (None, [math.nan] * 2)
        truth = Truth(self.t_us, tuple(vehicle.position_m.tolist()), vehicle.q, *flow_px_s)
        return Tick(self.t_us, events, fault.corrupt_telemetry(telemetry), truth)

    def _render(self) -> tuple[Events | None, list[float]]:
        fault = self.fault
        self._scene.contrast = max(1 - fault.get_active_us("blank-floor") / FAULT_RAMP_US, 0)
        before, self._view = self._view, self._create_view()
        events = self._camera.step(self.t_us, self._view)
        flow_px = self._scene.compute_motion_px(before, self._view, 4).sum(axis=(1, 2)) / 16
        is_lost = fault.get_active_us("chip-stall") % STALL_PERIOD_US > 0
        is_lost |= fault.get_active_us("chip-unplugged", "chip-dropout") > 0
        if fault.get_active_us("blank-glitch"):
            events = events[:0]
        return None if is_lost else events, (flow_px * (1e6 / self._window_us)).tolist()

    def _compute_attitude_error_rad(self) -> geometry.Vector:
        error, reset = (
            self._sensors.get_attitude_error_rad(),
            self.fault.compute_attitude_reset_rad(),
        )
        return error[0] + reset[0], error[1] + reset[1], error[2]

    def _create_view(self) -> View:
        scenario, vehicle, fault = self._scenario, self.vehicle, self.fault
        yaw_deg = scenario.camera_yaw_deg
        yaw_deg += 180 * min(fault.get_active_us("wrong-mounting") / FAULT_RAMP_US, 1)
        if fault.name in ("mounting-error", "mounting-far-off"):
            yaw_deg += fault.sign * fault.size
        return create_camera_view(
            vehicle.position_m, vehicle.q, yaw_deg, scenario.camera_mirrored, scenario.focal_px
        )
