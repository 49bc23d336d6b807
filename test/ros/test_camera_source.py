"""The camera source over real rclpy, on loopback and in a separate domain."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from speck_flow.chip import access
from speck_flow.cli import doctor
from speck_flow.cli.main import main
from speck_flow.core.signals import WINDOW_US
from speck_flow.errors import UserError
from speck_flow.parameters import override_parameters, read_parameters
from speck_flow.ros.launch.flow_sensor_graph import build_flow_sensor_graph
from speck_flow.ros.launch.graph import build_flight_graph
from speck_flow.ros.launch.processes import start_graph
from speck_flow.ros.support import isolation
from speck_flow.sim.sample_events import FLOW_PX_S, simulate_translation_events
from support.ros_graph import spin_executor_until

needs_messages = pytest.mark.skipif(
    not find_spec("camera_msgs"),
    reason="needs ROS 2 and the test camera's messages, which ./run test sets up",
)
PARAMETER_TEMPLATE = """\
/**/speck_reader:
  ros__parameters: {source: camera, camera: %s, model: firenet, max_lag_ms: 5000}
/**/flow_estimator:
  ros__parameters: {model: firenet}
/**/controller:
  ros__parameters: {hover_thrust: 0.3, camera_yaw_deg: 0, camera_mirrored: false, focal_px: 100}
"""


def write_parameter_file(directory, topic):
    (directory / "drone.yaml").write_text(PARAMETER_TEMPLATE % topic)
    return directory / "drone.yaml"


@pytest.fixture(scope="module")
def scene_file(tmp_path_factory):
    path, windows = tmp_path_factory.mktemp("scene") / "scene.npz", simulate_translation_events(100)
    names = vars(windows[0])
    np.savez(path, **{name: np.concatenate([vars(w)[name] for w in windows]) for name in names})
    return path


@pytest.fixture
def start_driver(scene_file, tmp_path, monkeypatch):
    for name, value in (
        isolation.create_isolated_environment() | {"ROS_LOG_DIR": str(tmp_path)}
    ).items():
        monkeypatch.setenv(name, value)

    @contextmanager
    def start(*topics, name="driver"):
        command = [
            sys.executable,
            Path(__file__).parents[1] / "support/fake_camera_node.py",
            scene_file,
            name,
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*command, *topics], text=True, **pipes) as process:
            assert process.stdout.readline() == "ready\n"
            yield process

    return start


def test_camera_graph_is_live_and_not_isolated(tmp_path):
    parameters = read_parameters(write_parameter_file(tmp_path, "/dvs/events"))
    graph = build_flight_graph(parameters)
    assert list(graph.nodes) == ["speck_reader", "flow_estimator", "mean_flow", "controller"]
    assert graph.environment == {}
    assert "flow_sensor" in build_flow_sensor_graph(parameters, "", True).nodes
    with pytest.raises(UserError, match="hover_thrust"):
        build_flight_graph(parameters | {"controller": {}})
    for topic in ("", "/dvs/my events"):
        override_parameters(parameters, "speck_reader", camera=topic)
        with pytest.raises(UserError, match="give the driver's topic"):
            build_flight_graph(parameters)


@needs_messages
def test_nodes_handle_moving_static_and_disconnected_camera(start_driver, tmp_path):
    from diagnostic_msgs.msg import DiagnosticArray

    from speck_flow import msg
    from speck_flow.ros.support.listener_node import open_listener_node

    graph = build_flight_graph(read_parameters(write_parameter_file(tmp_path, "events")), "uav1")
    graph = replace(graph, nodes={k: v for k, v in graph.nodes.items() if k != "controller"})
    flows, reports = [], []

    def is_silent():
        messages = [
            report.status[0].message for report in reports if "reader" in report.status[0].name
        ]
        return messages and "the camera sends nothing" in messages[-1]

    with (
        start_driver("/uav1/events=evt3") as camera,
        start_graph(graph) as nodes,
        open_listener_node("listener", "uav1") as (node, executor),
    ):
        node.create_subscription(msg.MeanFlow, "speck/mean_flow", flows.append, 1000)
        node.create_subscription(DiagnosticArray, "/diagnostics", reports.append, 10)
        spin_executor_until(executor, lambda: len(flows) > 150)
        measured_flow_px_s = np.median([(flow.u_px_s, flow.v_px_s) for flow in flows[50:]], axis=0)
        assert measured_flow_px_s == pytest.approx(FLOW_PX_S, abs=15)

        print(file=camera.stdin, flush=True)
        spin_executor_until(executor, lambda: max(flow.confidence for flow in flows[-30:]) < 0.01)
        assert np.median(np.diff([flow.t_us for flow in flows[-30:]])) == WINDOW_US

        camera.stdin.close()
        camera.wait()
        reports.clear()
        spin_executor_until(executor, is_silent)
        # No further flow may arrive during this observation period.
        count, end_s = len(flows), time.monotonic() + 0.3
        spin_executor_until(executor, lambda: time.monotonic() > end_s)
        assert len(flows) == count
        assert all(process.poll() is None for process in nodes.values())


@needs_messages
def test_doctor_checks_camera_and_skips_chip(start_driver, tmp_path, monkeypatch, capsys):
    from speck_flow.ros.support import px4_probe

    monkeypatch.setattr(access, "check_access", lambda: pytest.fail("it looked for a Speck"))
    monkeypatch.setattr(doctor, "CAPTURE_DURATION_S", 1.0)
    monkeypatch.setattr(px4_probe, "DISCOVERY_S", 0.1)
    with start_driver("/dvs/events=array"):
        main(["doctor", "--json", "--params", str(write_parameter_file(tmp_path, "/dvs/events"))])
    checks = {check["name"]: check for check in json.loads(capsys.readouterr().out)["checks"]}
    assert checks["parameters"]["verdict"] == "go"
    assert not {"usb", "chip"} & set(checks)
    assert int(checks["camera"]["found"].split()[0]) > 10  # windows per second


@needs_messages
def test_camera_subscriber_rejects_invalid_topics(start_driver, tmp_path, monkeypatch):
    from speck_flow.ros.support import camera_topic
    from speck_flow.ros.support.listener_node import open_listener_node

    def subscribe_to_topic(topic):
        subscriber = camera_topic.CameraTopicSubscriber(node, topic, print)
        spin_executor_until(executor, subscriber.try_subscribe)

    # Still on loopback, but renamed, so that it counts as a real vehicle's domain.
    profile = shutil.copy(isolation.PROFILE, tmp_path / "vehicle.xml")
    monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", os.fspath(profile))
    with (
        start_driver("/played=mono", name="rosbag2_player"),
        open_listener_node("listener", "") as (node, executor),
    ):
        with pytest.raises(UserError, match="a bag that plays /played could reach a real vehicle"):
            subscribe_to_topic("/played")
        monkeypatch.setattr(camera_topic, "PLAYER_NODE", "")
        with pytest.raises(UserError, match="/chatter is a std_msgs/msg/String; give a topic"):
            subscribe_to_topic("/chatter")
        monkeypatch.setitem(sys.modules, "camera_msgs.msg", None)
        with pytest.raises(UserError, match="source the workspace of the camera's driver"):
            subscribe_to_topic("/played")
        monkeypatch.setattr(camera_topic, "PUBLISHER_TIMEOUT_S", 0.1)
        with pytest.raises(UserError, match="nothing publishes /absent"):
            subscribe_to_topic("absent")
