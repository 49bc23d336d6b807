"""The event camera for simulators that have none: it renders our floor from the true pose."""

import numpy as np

from speck_flow.core.geometry import Quaternion, Vector
from speck_flow.core.signals import Events
from speck_flow.sim.camera import EventCamera, PixelParameters
from speck_flow.sim.scenario import Scenario
from speck_flow.sim.scene import Scene
from speck_flow.sim.world import create_camera_view, create_floor_texture

MIN_HEIGHT_M = 0.1  # a point mass rests at zero height, where the projection is degenerate

Span = tuple[Events, int, int]  # the events of [since_us, until_us)


class PoseCamera:
    """An event camera with the floor and the calibration of `scenario`."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._scene = Scene(*create_floor_texture(scenario))
        self._camera: EventCamera | None = None
        self._t_us = 0

    def step(self, t_us: int, position_ned_m: Vector, q: Quaternion) -> Span | None:
        """Return the events up to the pose at `t_us`; None for a first or stale pose."""
        if self._camera and t_us <= self._t_us:
            return None
        scenario = self._scenario
        camera_position_m = np.minimum(position_ned_m, [np.inf, np.inf, -MIN_HEIGHT_M])
        calibration = scenario.camera_yaw_deg, scenario.camera_mirrored, scenario.focal_px
        view = create_camera_view(camera_position_m, q, *calibration)
        since_us, self._t_us = self._t_us, t_us
        if self._camera:
            return self._camera.step(t_us, view), since_us, t_us
        rng = np.random.default_rng(scenario.seed)
        self._camera = EventCamera(self._scene, PixelParameters(), view, rng, t_us)
        return None
