"""Writes the Gazebo world: one of our floors, and PX4's x500 with a camera and a rangefinder."""

import math
from pathlib import Path
from string import Template

import numpy as np

from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError
from speck_flow.parameters import find_config_file
from speck_flow.sim.floor import TEXEL_M, TEXELS, blur
from speck_flow.sim.scenario import Scenario
from speck_flow.sim.world import create_floor_texture

WORLD, VEHICLE, CAMERA_TOPIC = "speck_floor", "x500_speck", "/speck/camera"
POSE_TOPIC = f"/model/{VEHICLE}/pose"
GAMMA = 2.2  # Gazebo's textures and images are sRGB
TILE_COUNT = 32  # repetitions of the floor's texture along each side


def write_world(output_directory: Path, scenario: Scenario, time_factor: float) -> Path:
    """Write the world and its floor, and return the path of the SDF file.

    Args:
        output_directory: Created if absent.
        scenario: Provides the floor, the camera's yaw and its focal length.
        time_factor: The maximum ratio of simulated time to real time.
    """
    from matplotlib.image import imsave  # slow to import, and the camera's node does not need it

    template = find_config_file("gazebo_world.sdf")
    if template is None:
        raise UserError("config/gazebo_world.sdf is not installed", "build speck_flow with colcon")
    output_directory.mkdir(parents=True, exist_ok=True)
    imsave(
        output_directory / "floor.png", render_floor_texture(scenario), cmap="gray", vmin=0, vmax=1
    )
    (output_directory / "floor.obj").write_text(_create_floor_mesh())
    path = output_directory / f"{WORLD}.sdf"
    path.write_text(
        Template(template.read_text()).substitute(
            world=WORLD,
            vehicle=VEHICLE,
            camera_topic=CAMERA_TOPIC,
            time_factor=time_factor,
            camera_yaw_deg=scenario.camera_yaw_deg,
            field_rad=2 * math.atan(SENSOR_PX / 2 / scenario.focal_px),
            side_px=SENSOR_PX,
        )
    )
    return path


def render_floor_texture(scenario: Scenario) -> np.ndarray:
    """Return the sRGB floor of `scenario`, 0 to 1, with the lens blur that Gazebo lacks."""
    floor, blur_m = create_floor_texture(scenario)
    reflectance = np.maximum(blur(floor, blur_m / TEXEL_M), 0)
    return np.minimum(reflectance / np.quantile(reflectance, 0.999), 1) ** (1 / GAMMA)


def _create_floor_mesh() -> str:
    half_m = TILE_COUNT * TEXELS * TEXEL_M / 2
    corners = [(-1, -1), (1, -1), (1, 1), (-1, 1)]
    lines = [f"v {x * half_m} {y * half_m} 0" for x, y in corners]
    lines += [f"vt {x * TILE_COUNT / 2} {y * TILE_COUNT / 2}" for x, y in corners]
    return "\n".join([*lines, "vn 0 0 1", "f 1/1/1 2/2/1 3/3/1", "f 1/1/1 3/3/1 4/4/1", ""])
