import ast
import json
import re
import runpy
import subprocess
from pathlib import Path

import pytest

from speck_flow.errors import UserError
from speck_flow.interfaces import px4, topics
from speck_flow.parameters import override_parameters, read_parameters
from speck_flow.ros.launch.compare_graph import build_comparison_graph, write_perspective
from speck_flow.ros.launch.rosbag import build_record_command
from support.log_files import ROOT, isolate_ros, needs_launch
from support.ros_markers import needs_ros

CAMERA_CALIBRATION = {"camera_yaw_deg": 90.0, "camera_mirrored": False, "focal_px": 120.0}


def test_record_command_sets_px4_qos_and_filters_by_namespace(tmp_path):
    command = build_record_command("/one", tmp_path / "bag", tmp_path)
    options = dict(zip(command[3::2], command[4::2], strict=True))
    overrides = json.loads(Path(options["--qos-profile-overrides-path"]).read_text())
    for _, topic in px4.TELEMETRY.values():
        for name in (f"/one/{topic}", f"/one/{topic}_v1"):
            assert overrides[name]["reliability"] == "best_effort"
    assert overrides[f"/one/{topics.MANIFEST}"]["durability"] == "transient_local"
    assert all(re.search(options["--regex"], name) for name in overrides)
    for name in (f"/one/{topics.FLOW_IMAGE}", f"/one/{topics.DENSE_FLOW}", f"/two/{topics.FLOW}"):
        assert not re.search(options["--regex"], name)


def test_live_comparison_omits_controller_unless_fly_is_set():
    parameters = read_parameters(None)
    with pytest.raises(UserError, match="camera_yaw_deg"):
        build_comparison_graph(parameters, "", {}, fly=False)
    override_parameters(parameters, "controller", **CAMERA_CALIBRATION)
    nodes = build_comparison_graph(parameters, "", {"device": "port"}, fly=False).nodes
    assert "controller" not in nodes
    assert nodes["flow_comparer"].items() >= (CAMERA_CALIBRATION | {"device": "port"}).items()
    with pytest.raises(UserError, match="hover_thrust"):
        build_comparison_graph(parameters, "", {}, fly=True)


def test_perspective_references_existing_scalar_fields(tmp_path):
    manager = json.loads(write_perspective("/one", tmp_path).read_text())["groups"]["pluginmanager"]
    running = ast.literal_eval(manager["keys"]["running-plugins"]["repr"])
    displayed_topics = []
    for plugin, numbers in running.items():
        for number in numbers:
            group = manager["groups"][f"plugin__{plugin.replace('/', '__')}__{number}"]
            keys = {
                k: ast.literal_eval(v["repr"]) for k, v in group["groups"]["plugin"]["keys"].items()
            }
            displayed_topics += keys.get("topics") or [keys["topic"]]
    fields = re.findall(r"^float64 (\w+_rad_s)", (ROOT / "msg/BodyFlow.msg").read_text(), re.M)
    curves = {
        f"/one/{t}/{f}" for t in (topics.SPECK_BODY_FLOW, topics.REFERENCE_FLOW) for f in fields
    }
    assert set(displayed_topics) == curves | {f"/one/{topics.FLOW_IMAGE}"}


def evaluate_launch_file(name, **arguments):
    from launch import LaunchContext

    context = LaunchContext()
    context.launch_configurations.update(arguments)
    description = runpy.run_path(ROOT / f"launch/{name}.launch.py")["generate_launch_description"]()
    return [action for entity in description.entities for action in entity.visit(context) or []]


def join_substitutions(parts):
    return "".join(part.text for part in parts)


@needs_launch
def test_record_argument_starts_rosbag2_in_isolated_domain(tmp_path):
    from launch.actions import ExecuteProcess

    def list_process_actions(**arguments):
        actions = evaluate_launch_file("hover", source="sim", **arguments)
        return [action for action in actions if type(action) is ExecuteProcess]

    assert not list_process_actions()
    bag = tmp_path / "$(find x) 'y'"
    (recorder,) = list_process_actions(record="True", bag=str(bag))
    assert list(map(join_substitutions, recorder.cmd[:5])) == [
        "ros2",
        "bag",
        "record",
        "--output",
        str(bag),
    ]
    assert "ROS_DOMAIN_ID" in [join_substitutions(name) for name, _ in recorder.additional_env]
    with pytest.raises(UserError, match="exists"):
        list_process_actions(record="true", bag=str(tmp_path))
    with pytest.raises(UserError, match="neither"):
        list_process_actions(record="yes please")


@needs_launch
def test_compare_launch_opens_rqt_unless_disabled():
    from launch.actions import TimerAction

    for rqt, count in (("true", 1), ("false", 0)):
        actions = evaluate_launch_file("compare", source="sim", rqt=rqt)
        assert sum(isinstance(action, TimerAction) for action in actions) == count


@needs_ros
@needs_launch
def test_replay_launch_prints_difference(tmp_path):
    (file := tmp_path / "events.csv").write_text("t_us,x,y,p\n0,5,6,0\n200000,7,8,1\n")
    command = ["ros2", "launch", ROOT / "launch/replay.launch.py", f"bag:={file}"]
    command += ["changes:=hover_thrust=0.3", "rate:=10", "sensor_size:=128x128"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert "On loopback only" in result.stdout
    assert "hover_thrust 0.5 -> 0.3" in result.stdout, result.stdout


@needs_ros
def test_replayer_publishes_no_vehicle_topic_and_requires_isolation(tmp_path, monkeypatch):
    import rclpy

    from speck_flow.ros.nodes.replayer import Replayer

    (file := tmp_path / "events.csv").write_text("t_us,x,y,p\n0,5,6,0\n200000,7,8,1\n")
    with isolate_ros(monkeypatch, tmp_path, bag=file):
        node = Replayer()
        while not node.finished:
            rclpy.spin_once(node)
        published = {publisher.topic_name for publisher in node.publishers}
        node.close()
        assert f"/{topics.REPLAYED}" in published
        assert not [name for name in published if "fmu" in name or "cmd_vel" in name]
        monkeypatch.delenv("FASTRTPS_DEFAULT_PROFILES_FILE")  # DDS has already loaded it
        with pytest.raises(UserError, match="could reach a real vehicle"):
            Replayer()
