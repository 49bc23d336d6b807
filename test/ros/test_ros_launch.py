"""The launch files under the real `ros2 launch`."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from speck_flow.flight_log.bag import open_bag
from speck_flow.interfaces import topics
from speck_flow.ros.support.isolation import create_isolated_environment
from speck_flow.sim.flight_evaluator import Summary
from support.log_files import ROOT
from support.preflight_data import SAFE_PX4_PARAMETERS, write_export
from support.ros_graph import (
    create_marked_environment,
    find_marked_processes,
    open_graph_listener,
    read_until,
)
from support.ros_markers import needs_ros

ROS2 = shutil.which("ros2")
pytestmark = [
    needs_ros,
    pytest.mark.skipif(not ROS2, reason="needs `ros2 launch`, which no wheel has"),
]


def start_launch(tmp_path, file, *arguments):
    """Launch `file`, which is a file name in this package or a `Path`."""
    location = ["speck_flow", file] if isinstance(file, str) else [file]
    return subprocess.Popen(
        [ROS2, "launch", "--noninteractive", *location, *arguments],
        start_new_session=True,
        env=create_marked_environment(tmp_path)
        | {"ROS_LOG_DIR": str(tmp_path / "log"), "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_forward_launch_applies_arguments(tmp_path):
    params = tmp_path / "mine.yaml"
    params.write_text("/**/simulator: {ros__parameters: {floor: tiles}}")
    arguments = ["source:=sim", "model:=default", f"params_file:={params}", "namespace:=uav1"]
    process = start_launch(
        tmp_path, "forward.launch.py", *arguments, "speed:=0.8", "duration:=6", f"out:={tmp_path}"
    )
    assert "ROS_DOMAIN_ID=" in process.communicate(timeout=300)[0]
    summary = Summary.load(tmp_path / "summary.json")
    assert summary.outcome == "completed"
    assert summary.mean_speed_m_s == pytest.approx(0.8, rel=0.15)
    assert find_marked_processes(tmp_path) == []


def test_launch_terminates_all_nodes_on_sigint(tmp_path):
    process = start_launch(tmp_path, "hover.launch.py", "source:=sim", "duration:=600")
    read_until(process, "flying")
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[0]
    assert find_marked_processes(tmp_path) == []


def test_recording_source_exits_cleanly_at_end(tmp_path):
    t_us = np.arange(0, 500_000, 50)
    np.savez(
        tmp_path / "e.npz",
        t=t_us,
        x=t_us % 128,
        y=t_us % 127,
        p=t_us % 3 % 2,
        width=128,
        height=128,
    )
    process = start_launch(tmp_path, "hover.launch.py", f"recording:={tmp_path}/e.npz")
    assert process.communicate(timeout=120)[0].count("process has finished cleanly") == 3


def test_default_launch_uses_chip_and_requires_calibration(tmp_path):
    process = start_launch(tmp_path, "hover.launch.py")
    assert "hover_thrust" in process.communicate(timeout=60)[0]
    assert process.returncode != 0


def test_node_failure_terminates_and_fails_launch(tmp_path):
    (tmp_path / "cut.npz").write_bytes(b"PK")
    process = start_launch(tmp_path, "hover.launch.py", f"recording:={tmp_path}/cut.npz")
    assert "the speck_reader node failed" in process.communicate(timeout=120)[0]
    assert process.returncode != 0
    assert find_marked_processes(tmp_path) == []


PARENT_LAUNCH = """
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import PushRosNamespace

def include_hover(namespace, arguments):
    source = PythonLaunchDescriptionSource(%r)
    include = IncludeLaunchDescription(source, launch_arguments=arguments.items())
    return GroupAction([PushRosNamespace(namespace), include])

def generate_launch_description():
    groups = [include_hover(*item) for item in %r.items()]
    return LaunchDescription([DeclareLaunchArgument("fleet_name", default_value="a"), *groups])
"""


def write_parent_launch(tmp_path, **arguments_by_namespace):
    """Write a launch file that includes a hover in each pushed namespace."""
    text = PARENT_LAUNCH % (str(ROOT / "launch/hover.launch.py"), arguments_by_namespace)
    (tmp_path / "fleet.launch.py").write_text(text)
    return tmp_path / "fleet.launch.py"


def install_fake_recorder(tmp_path, monkeypatch, script):
    """Make `ros2 bag record` run the shell `script` with the recorder's options."""
    (tmp_path / "ros2").write_text(f"#!/bin/sh\nshift 2\n{script}\n")
    (tmp_path / "ros2").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)


@pytest.mark.parametrize("name", ["hover", "forward", "compare", "flow_sensor", "replay", None])
def test_unknown_argument_fails_launch(tmp_path, name):
    if name:
        process = start_launch(tmp_path, ROOT / f"launch/{name}.launch.py", "shadw:=true")
    else:
        process = start_launch(tmp_path, write_parent_launch(tmp_path, uav1={"shadw": "true"}))
    assert "no launch argument shadw" in process.communicate(timeout=60)[0]
    assert process.returncode != 0


def test_two_simulated_vehicles_finish_independently(tmp_path):
    (params := tmp_path / "fleet.yaml").write_text(
        "/uav1/controller: {ros__parameters: {duration_s: 1}}\n"
        "/uav2/controller: {ros__parameters: {duration_s: 4}}"
    )
    arguments = {name: {"source": "sim", "out": str(tmp_path / name)} for name in ("uav1", "uav2")}
    parent = write_parent_launch(tmp_path, **arguments)
    process = start_launch(tmp_path, parent, "fleet_name:=b", f"params_file:={params}")
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    assert len({word for word in output.split() if word.startswith("ROS_DOMAIN_ID=")}) == 1
    for name, duration_s in (("uav1", 1), ("uav2", 4)):
        assert Summary.load(tmp_path / name / "summary.json").outcome == "completed"
        with open_bag(tmp_path / name) as bag:
            assert bag.manifest.parameters["controller"]["duration_s"] == duration_s


def test_dead_recorder_fails_launch_before_flight(tmp_path, monkeypatch):
    install_fake_recorder(tmp_path, monkeypatch, "exit 0")
    process = start_launch(tmp_path, "hover.launch.py", "source:=sim", f"bag:={tmp_path}/bag")
    output = process.communicate(timeout=120)[0]
    assert "rosbag2 failed" in output and "flying" not in output
    assert process.returncode != 0
    assert find_marked_processes(tmp_path) == []


def test_recorder_stops_last_on_ctrl_c(tmp_path, monkeypatch):
    recorder = f'exec "{sys.executable}" "{ROOT}/test/support/fake_rosbag2.py" "$@"'
    install_fake_recorder(tmp_path, monkeypatch, recorder)
    arguments = ["source:=sim", "duration:=600", f"bag:={tmp_path}/bag"]
    process = start_launch(tmp_path, "hover.launch.py", *arguments)
    read_until(process, "flying")
    os.killpg(process.pid, signal.SIGINT)
    output = process.communicate(timeout=60)[0]
    exits = [line for line in output.splitlines() if "process has finished cleanly" in line]
    assert len(exits) == 6 and "rosbag2" in exits[-1], output
    assert find_marked_processes(tmp_path) == []
    with open_bag(tmp_path / "bag") as bag:
        assert bag.has_topic(topics.STEPS)


@pytest.mark.parametrize("has_px4_params", [False, True])
def test_live_launch_publishes_commands_only_with_px4_params(tmp_path, monkeypatch, has_px4_params):
    environment = create_isolated_environment()  # keeps the live graph on loopback
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    (params := tmp_path / "drone.yaml").write_text(
        "/**: {ros__parameters: {hover_thrust: 0.3, camera_yaw_deg: 0, camera_mirrored: false, "
        "focal_px: 100}}"
    )
    arguments = ["camera:=/events", f"params_file:={params}"]
    if has_px4_params:
        arguments.append(f"px4_params:={write_export(tmp_path / 'px4', SAFE_PX4_PARAMETERS)}")
    process = start_launch(tmp_path, "hover.launch.py", *arguments)
    try:
        with open_graph_listener(environment) as (node, spin_until):
            spin_until(lambda: node.count_subscribers(topics.MEAN_FLOW))
            names = [name for name, _ in node.get_topic_names_and_types()]
    finally:
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=60)[0]
    assert any("fmu/in" in name for name in names) == has_px4_params
    assert ("Shadow mode" in output) != has_px4_params
