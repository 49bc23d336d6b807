"""The camera's calibration, and the conversion of flow to the body frame (forward + i right)."""

import cmath
import math
from dataclasses import dataclass

from speck_flow.core.geometry import Vector
from speck_flow.core.settings import REQUIRED, define_setting
from speck_flow.core.signals import SENSOR_PX, MeanFlow


@dataclass(frozen=True)
class CameraCalibration:
    """The calibration of a camera that looks down the body's z axis. No default is safe."""

    camera_yaw_deg: float = define_setting(
        REQUIRED,
        "where the image's top points, clockwise from the nose seen from above",
        (-360, 360),
    )
    camera_mirrored: bool = define_setting(REQUIRED, "whether the image is mirrored left to right")
    focal_px: float = define_setting(REQUIRED, "the lens's focal length in pixels", (40, 600))
    flow_delay_s: float = define_setting(0.0, "how far flow lags the attitude", (-0.05, 0.15))


def to_body_flow_rad_s(flow: MeanFlow, calibration: CameraCalibration) -> complex:
    """Return the floor's apparent motion in `flow`: backward in forward flight."""
    return to_body_rad(flow.u_px_s, flow.v_px_s, calibration)


def to_body_rad(x_px: float, y_px: float, calibration: CameraCalibration) -> complex:
    """Convert the image vector (`x_px` right, `y_px` down) to angles, forward + i right."""
    image_to_body = cmath.rect(1 / calibration.focal_px, math.radians(calibration.camera_yaw_deg))
    return complex(-y_px, -x_px if calibration.camera_mirrored else x_px) * image_to_body


def predict_rotation_flow_rad_s(rate_frd_rad_s: Vector, focal_px: float) -> complex:
    """Return the mean flow that the body rate `rate_frd_rad_s` causes at `focal_px`."""
    # A pinhole projection scales rotational flow by 1 + x^2, here averaged over the image.
    perspective_gain = 1 + (SENSOR_PX / focal_px) ** 2 / 12
    return perspective_gain * complex(-rate_frd_rad_s[1], rate_frd_rad_s[0])
