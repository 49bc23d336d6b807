"""The real graph: separate rclpy processes over DDS on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from speck_flow.ros.launch.processes import start_graph
from speck_flow.ros.support.isolation import create_isolated_environment
from speck_flow.sim.flight_evaluator import Summary
from support.ros_graph import (
    build_simulated_graph,
    create_marked_environment,
    find_marked_processes,
    open_graph_listener,
    read_until,
)
from support.ros_markers import needs_ros
from support.waiting import wait_until

pytestmark = needs_ros
SPECK_FLOW = [sys.executable, "-m", "speck_flow"]


def run_flight_command(command, output_directory, *options):
    output = subprocess.check_output(
        [*SPECK_FLOW, command, "--out", output_directory, "--json", *options]
    )
    assert json.loads(output) == json.loads((output_directory / "summary.json").read_text())
    return json.loads(output)


def test_hover_completes_through_four_nodes(tmp_path):
    summary = run_flight_command("hover", tmp_path, "--duration", "8")
    assert summary["outcome"] == "completed"
    assert summary["max_excursion_m"] < 0.5
    assert (tmp_path / "flight.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "report.html").exists() and (tmp_path / "bag/metadata.yaml").exists()


def test_forward_reaches_commanded_speed(tmp_path):
    summary = run_flight_command("forward", tmp_path, "--duration", "8")
    assert summary["outcome"] == "completed"
    assert summary["mean_speed_m_s"] == pytest.approx(0.5, rel=0.15)


def test_lockstep_result_is_independent_of_node_stalls(tmp_path):
    for name in ("fast", "slow"):
        (tmp_path / name).mkdir()
        with start_graph(
            build_simulated_graph({"duration_s": 2}, out=str(tmp_path / name))
        ) as nodes:
            while nodes["simulator"].poll() is None:
                time.sleep(0.2)  # with the sleep below, the duty cycle of the injected stall
                if name == "slow":
                    nodes["flow_estimator"].send_signal(signal.SIGSTOP)
                    time.sleep(0.3)
                    nodes["flow_estimator"].send_signal(signal.SIGCONT)
    fast, slow = (Summary.load(tmp_path / name / "summary.json") for name in ("fast", "slow"))
    assert fast.outcome == slow.outcome == "completed"
    assert fast.max_excursion_m == pytest.approx(slow.max_excursion_m, abs=0.01)


def test_graph_exposes_topics_parameters_and_diagnostics_in_namespace():
    from diagnostic_msgs.msg import DiagnosticArray
    from rcl_interfaces.srv import DescribeParameters
    from sensor_msgs.msg import Image

    from speck_flow.msg import FlowField, MeanFlow, SpikeWindow

    graph = build_simulated_graph({"duration_s": 600}, namespace="uav1")
    with start_graph(graph), open_graph_listener(graph.environment) as (node, spin_until):
        received_messages, healthy_nodes = {}, set()
        topics = {
            "spikes": SpikeWindow,
            "mean_flow": MeanFlow,
            "flow_dense": FlowField,
            "flow_picture": Image,
        }
        for name, message_type in topics.items():
            node.create_subscription(
                message_type,
                f"/uav1/speck/{name}",
                lambda m, n=name: received_messages.update({n: m}),
                1,
            )
        node.create_subscription(
            DiagnosticArray,
            "/diagnostics",
            lambda m: healthy_nodes.update(s.name for s in m.status if s.message == "ok"),
            10,
        )
        spin_until(
            lambda: (
                len(received_messages) == len(topics)
                and healthy_nodes == {f"/uav1/{n}" for n in graph.nodes}
            )
        )
        assert len(received_messages["spikes"].counts) == 32 * 16 * 16
        assert (
            received_messages["spikes"].t_us % 10_000 == 0
            and received_messages["mean_flow"].sequence > 0
        )
        assert len(received_messages["flow_dense"].flow_px_s) == 2 * 128 * 128
        assert len(received_messages["flow_picture"].data) == 3 * 128 * 128
        subscribed = dict(node.get_subscriber_names_and_types_by_node("controller", "/uav1"))
        assert "/uav1/fmu/out/vehicle_attitude" in subscribed
        assert not [topic for topic in subscribed if "truth" in topic]

        client = node.create_client(DescribeParameters, "/uav1/controller/describe_parameters")
        spin_until(client.service_is_ready)
        future = client.call_async(DescribeParameters.Request(names=["max_tilt_deg"]))
        spin_until(future.done)
        (descriptor,) = future.result().descriptors
        assert descriptor.read_only and "2 to 30" in descriptor.description


def signal_node_in_flight(output_directory, name, signal_number):
    """Signal node `name` in flight. Return the summary, or None if the flight had already ended."""
    from speck_flow.msg import ControllerStatus

    output_directory.mkdir()
    graph = build_simulated_graph({"duration_s": 60}, clock="free", out=str(output_directory))
    states = [""]
    with start_graph(graph) as nodes, open_graph_listener(graph.environment) as (node, spin_until):
        node.create_subscription(
            ControllerStatus, "/speck/status", lambda m: states.append(m.state), 10
        )
        spin_until(lambda: states.count("flying") >= 20 or nodes["simulator"].poll() is not None)
        nodes[name].send_signal(signal_number)
        nodes["simulator"].wait(120)
        nodes[name].send_signal(signal.SIGCONT)
    return Summary.load(output_directory / "summary.json") if states[-1] == "flying" else None


@pytest.mark.parametrize(
    ("name", "signal_number", "reason"),
    [
        ("speck_reader", signal.SIGKILL, "flow_stale"),
        ("flow_estimator", signal.SIGSTOP, "flow_stale"),
        ("mean_flow", signal.SIGKILL, "flow_stale"),
        ("controller", signal.SIGKILL, "offboard_lost"),
        ("controller", signal.SIGSTOP, "offboard_lost"),
        ("controller", signal.SIGINT, "stopped"),
    ],
)
def test_node_failure_causes_hand_back(tmp_path, name, signal_number, reason):
    # A host stall of 0.3 s correctly causes a hand-back before the signal. A flight cannot resume
    # after that, so there is no condition to wait on and the setup is repeated.
    flights = (
        signal_node_in_flight(tmp_path / str(attempt), name, signal_number) for attempt in range(4)
    )
    summary = next(filter(None, flights))
    assert (summary.outcome, summary.reason) == ("handed_back", reason)
    assert summary.max_excursion_m < 1


def test_second_controller_never_becomes_ready():
    from speck_flow.msg import ControllerStatus

    graph = build_simulated_graph({"duration_s": 600})
    values = graph.nodes["controller"]
    command = [sys.executable, "-m", "speck_flow.ros.nodes.controller", "--ros-args"]
    command += ["-r", "__node:=second", "-r", "speck/status:=second/status"]
    for name in ("hover_thrust", "camera_yaw_deg", "camera_mirrored", "focal_px", "use_sim_time"):
        command += ["-p", f"{name}:={json.dumps(values[name])}"]
    first, second = [], []
    with start_graph(graph), open_graph_listener(graph.environment) as (node, spin_until):
        node.create_subscription(ControllerStatus, "/speck/status", first.append, 10)
        node.create_subscription(ControllerStatus, "/second/status", second.append, 10)
        spin_until(lambda: first and first[-1].state == "flying")
        with subprocess.Popen(command, env=os.environ | graph.environment) as process:
            try:
                spin_until(lambda: [s.fault for s in second].count("other_controller") > 200)
            finally:
                process.kill()
    assert {status.state for status in second} == {"not_ready"}
    assert first[-1].state == "flying"


def test_flow_stages_outlast_controller_on_signal():
    from speck_flow.msg import ControllerStatus

    graph, statuses = build_simulated_graph({"duration_s": 600}), []
    with start_graph(graph) as nodes, open_graph_listener(graph.environment) as (node, spin_until):
        node.create_subscription(ControllerStatus, "/speck/status", statuses.append, 1)
        spin_until(lambda: statuses)
        stages = [nodes[name] for name in ("speck_reader", "flow_estimator", "mean_flow")]
        for stage in stages:
            stage.send_signal(signal.SIGINT)
        sequence = statuses[-1].sequence
        spin_until(lambda: statuses[-1].sequence > sequence + 20, 10)
        nodes["controller"].send_signal(signal.SIGINT)
        assert [stage.wait(20) for stage in stages] == [0, 0, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_hover_terminates_all_nodes_on_signal(tmp_path, signal_number):
    command = [*SPECK_FLOW, "hover", "--duration", "600", "--out", tmp_path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=create_marked_environment(tmp_path), **pipes) as hover:
        read_until(hover, "flying")
        assert len(find_marked_processes(tmp_path)) == 6
        hover.send_signal(signal_number)
        assert "Traceback" not in hover.communicate(timeout=60)[0]
    wait_until(lambda: find_marked_processes(tmp_path) == [], 10, "all nodes have exited")


@pytest.mark.parametrize(
    ("node", "parameter", "cause"),
    [
        ("controller", "law:=plain", "hover_thrust"),
        ("mean_flow", "weighting:=median", "one of: confidence, plain"),
        ("mean_flow", "wieghting:=plain", "no setting wieghting"),
        ("flow_estimator", "model:=absent", "no model absent"),
    ],
)
def test_node_rejects_invalid_parameter_in_one_line(tmp_path, node, parameter, cause):
    command = [sys.executable, "-m", f"speck_flow.ros.nodes.{node}", "--ros-args", "-p", parameter]
    environment = os.environ | create_isolated_environment() | {"ROS_LOG_DIR": str(tmp_path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert cause in line


def test_cmd_vel_uses_ros_axes():
    from geometry_msgs.msg import Twist, Vector3

    from speck_flow.msg import ControllerStatus

    def publish_cmd_vel(status):
        right_positions_m.append(status.right_m)
        publisher.publish(Twist(linear=Vector3(y=0.4)))

    graph = build_simulated_graph({"mission": "cmd_vel", "duration_s": 600})
    right_positions_m = [0.0]
    with start_graph(graph), open_graph_listener(graph.environment) as (node, spin_until):
        publisher = node.create_publisher(Twist, "/cmd_vel", 1)
        node.create_subscription(ControllerStatus, "/speck/status", publish_cmd_vel, 1)
        spin_until(lambda: abs(right_positions_m[-1]) > 0.5)
    assert right_positions_m[-1] < 0  # to the left


def test_controller_reports_px4_message_version_mismatch():
    from diagnostic_msgs.msg import DiagnosticArray
    from px4_msgs.msg import VehicleAttitude

    graph, diagnostic_messages = build_simulated_graph(clock="free"), []
    controller_graph = replace(graph, nodes={"controller": graph.nodes["controller"]})
    with (
        start_graph(controller_graph),
        open_graph_listener(graph.environment) as (node, spin_until),
    ):
        node.create_publisher(VehicleAttitude, "/fmu/out/vehicle_attitude_v9", 1)
        node.create_subscription(
            DiagnosticArray,
            "/diagnostics",
            lambda m: diagnostic_messages.append(m.status[0].message),
            10,
        )
        spin_until(lambda: any("PX4 sends" in message for message in diagnostic_messages))
    assert diagnostic_messages[-1].startswith(
        "px4_silent: PX4 sends /fmu/out/vehicle_attitude_v9 but px4_msgs"
    )
