"""Reads Gazebo's camera frames and vehicle pose, and converts the frames to events.

Messages arrive as JSON lines from `gz topic`, which every Gazebo has. Its Python bindings and
its ROS bridge each exist only for some pairs of versions.
"""

import base64
import json
from typing import Any

import numpy as np

from speck_flow.core.geometry import Quaternion, Vector, multiply
from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError
from speck_flow.sim.camera import PixelArray, PixelParameters
from speck_flow.sim.gazebo_world import CAMERA_TOPIC, GAMMA
from speck_flow.sim.pose_camera import Span
from speck_flow.sim.scenario import Scenario

ECHO_COMMAND = ("gz", "topic", "--echo", "--json-output", "--topic")
NED_FROM_ENU, FLU_FROM_FRD = (0.0, 0.5**0.5, 0.5**0.5, 0.0), (0.0, 1.0, 0.0, 0.0)
MIN_GRAY_LEVEL = 8  # below this, one quantization step would trigger an event
LOG_BRIGHTNESS = (GAMMA * np.log(np.maximum(np.arange(256), MIN_GRAY_LEVEL) / 255)).astype(
    np.float32
)


def read_frame(line: str | bytes) -> tuple[int, np.ndarray]:
    """Parse the `gz.msgs.Image` in `line` to time in us and gray levels (128, 128)."""
    try:
        image = json.loads(line)
        gray = np.frombuffer(base64.b64decode(image["data"]), np.uint8)
        return _read_time_us(image), gray.reshape(SENSOR_PX, SENSOR_PX)
    except (ValueError, KeyError, TypeError):
        raise UserError(
            f"Gazebo's {CAMERA_TOPIC} is not a {SENSOR_PX}x{SENSOR_PX} grayscale image",
            "give the camera that size and the format L8",
        ) from None


def read_pose(line: str | bytes) -> tuple[int, Vector, Quaternion]:
    """Parse the `gz.msgs.Pose` in `line` to time in us, NED position in m and FRD attitude."""
    pose = json.loads(line)
    east_m, north_m, up_m = (pose["position"].get(axis, 0.0) for axis in "xyz")
    w, x, y, z = (pose["orientation"].get(component, 0.0) for component in "wxyz")
    q = multiply(multiply(NED_FROM_ENU, (w, x, y, z)), FLU_FROM_FRD)
    return _read_time_us(pose), (north_m, east_m, -up_m), q


def _read_time_us(message: dict[str, Any]) -> int:
    stamp = message["header"].get("stamp", {})  # the JSON omits zeros
    return int(stamp.get("sec", 0)) * 1_000_000 + round(int(stamp.get("nsec", 0)) / 1000)


class GazeboCamera:
    """Converts Gazebo's frames to events, with the seed and mirroring of `scenario`."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._pixels: PixelArray | None = None

    def step(self, t_us: int, gray: np.ndarray) -> Span | None:
        """Return the events up to the frame `gray` at `t_us`; None for a first or stale frame."""
        frame = LOG_BRIGHTNESS[gray[:, ::-1] if self._scenario.camera_mirrored else gray]
        if self._pixels is None:
            self._pixels = PixelArray(
                PixelParameters(), frame, np.random.default_rng(self._scenario.seed), t_us
            )
        since_us = self._pixels.t_us
        return (self._pixels.step(t_us, [frame]), since_us, t_us) if t_us > since_us else None
