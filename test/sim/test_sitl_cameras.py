import base64
import json
import math
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

from speck_flow.core import geometry
from speck_flow.errors import UserError
from speck_flow.sim.floor import TEXEL_M, blur
from speck_flow.sim.gazebo_topics import LOG_BRIGHTNESS, GazeboCamera, read_frame, read_pose
from speck_flow.sim.gazebo_world import write_world
from speck_flow.sim.pose_camera import PoseCamera
from speck_flow.sim.scenario import Scenario
from speck_flow.sim.world import create_floor_texture

LEVEL = geometry.from_rotation_vector(0, 0, 0)
GRAY = np.full((128, 128), 100, np.uint8)


def encode_frame(gray, **stamp):
    data = base64.b64encode(gray.tobytes()).decode()
    return json.dumps({"header": {"stamp": stamp}, "data": data})


def test_read_frame_parses_gazebo_json():
    gray = np.random.default_rng(0).integers(256, size=(128, 128), dtype=np.uint8)
    assert read_frame(encode_frame(gray, sec="12", nsec=7_999_999))[0] == 12_008_000
    t_us, decoded = read_frame(encode_frame(gray))
    assert t_us == 0 and np.array_equal(decoded, gray)


def test_read_pose_converts_to_ned_and_frd():
    nose_down = {"w": math.cos(0.1), "y": math.sin(0.1)}  # and pointing east
    pose = {"header": {"stamp": {"sec": "2"}}, "position": {"x": 1.0, "z": 3.0}}
    t_us, position_ned_m, q = read_pose(json.dumps(pose | {"orientation": nose_down}))
    assert (t_us, position_ned_m) == (2_000_000, (0, 1, -3))
    assert geometry.to_euler_rad(q) == pytest.approx((0, -0.2, math.pi / 2))


@pytest.mark.parametrize("text", ["", "[]", "{}", encode_frame(np.zeros((128, 128, 3), np.uint8))])
def test_read_frame_rejects_other_image_formats(text):
    with pytest.raises(UserError, match="L8"):
        read_frame(text)


@pytest.mark.parametrize(("mirrored", "column"), [(False, 10), (True, 117)])
def test_gazebo_camera_emits_on_events_in_brightened_column(mirrored, column):
    camera, brighter = GazeboCamera(Scenario(camera_mirrored=mirrored)), GRAY.copy()
    brighter[:, 10] = 200
    assert camera.step(5_000_000, GRAY) is None
    events, since_us, until_us = camera.step(5_008_000, brighter)
    assert (since_us, until_us) == (5_000_000, 5_008_000)
    assert since_us <= events.t_us.min() and events.t_us.max() < until_us
    in_column = (events.x == column) & (events.polarity == 1)
    assert in_column.sum() > 3 * 128 and in_column.mean() > 0.85
    assert camera.step(5_008_000, GRAY) is None


def test_pose_camera_renders_at_zero_height_and_skips_stale_poses():
    camera = PoseCamera(Scenario(floor="carpet"))
    assert camera.step(3_000_000, (0, 0, 0), LEVEL) is None
    still, *span_us = camera.step(3_008_000, (0, 0, 0), LEVEL)
    assert span_us == [3_000_000, 3_008_000] and len(still) < 100
    assert camera.step(3_004_000, (1, 0, 0), LEVEL) is None
    moved, *span_us = camera.step(3_020_000, (0.01, 0, 0), LEVEL)
    assert span_us == [3_008_000, 3_020_000] and len(moved) > 1000


def test_write_world_uses_scenario_lens_and_floor(tmp_path):
    scenario = Scenario(floor="stains", focal_px=64.0, height_m=0.3)
    world = ElementTree.parse(write_world(tmp_path, scenario, 0.5))
    assert float(world.findtext(".//horizontal_fov")) == pytest.approx(math.pi / 2)
    assert float(world.findtext(".//real_time_factor")) == 0.5
    assert (tmp_path / world.findtext(".//mesh/uri")).is_file()
    gray = imread(tmp_path / world.findtext(".//emissive_map"))[..., 0]
    floor, blur_m = create_floor_texture(scenario)
    rendered = LOG_BRIGHTNESS[np.rint(gray * 255).astype(int)]
    expected = np.log(blur(floor, blur_m / TEXEL_M))
    assert np.polyfit(expected.ravel(), rendered.ravel(), 1)[0] == pytest.approx(1, abs=0.02)
