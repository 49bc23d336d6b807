"""Launch arguments, parameter files and safe defaults, without ROS's launch tools."""

import re
from dataclasses import fields

import pytest

from speck_flow.cli import hover
from speck_flow.cli.main import main
from speck_flow.errors import UserError
from speck_flow.parameters import read_parameters
from speck_flow.ros.launch import arguments, simulated_flight
from speck_flow.ros.launch.compare_graph import build_comparison_graph
from speck_flow.ros.launch.flow_sensor_graph import build_flow_sensor_graph
from speck_flow.ros.launch.graph import build_flight_graph
from speck_flow.ros.launch.plan import join_simulation
from speck_flow.ros.launch.rosbag import build_record_command, parse_extra_topics
from speck_flow.ros.support.settings import READER_SETTINGS_CLASSES
from support.preflight_data import SAFE_PX4_PARAMETERS, write_export, write_log
from support.ros_graph import build_simulated_graph

CALIBRATION = "hover_thrust: 0.3, camera_yaw_deg: 90, camera_mirrored: false, focal_px: 100"


def write_sections(directory, *sections):
    """Write a parameter file with `sections` of (key, comma-separated values)."""
    lines = (f'"{key}": {{ros__parameters: {{{values}}}}}' for key, values in sections)
    (directory / "drone.yaml").write_text("\n".join(lines))
    return directory / "drone.yaml"


@pytest.fixture
def build_live_parameters(tmp_path):
    file = write_sections(tmp_path, ("/**", CALIBRATION))
    return lambda **values: arguments.build_launch_parameters({"params_file": str(file)} | values)


@pytest.mark.parametrize("write_px4_file", [write_export, write_log])
def test_live_graph_commands_only_with_safe_px4_parameters(
    build_live_parameters, tmp_path, write_px4_file
):
    px4_file = write_px4_file(tmp_path / "px4", SAFE_PX4_PARAMETERS)
    graph = build_flight_graph(build_live_parameters(), px4_file=px4_file)
    assert not graph.nodes["controller"]["shadow"] and not graph.notes
    graph = build_flight_graph(build_live_parameters(shadow="true"), px4_file=px4_file)
    assert graph.nodes["controller"]["shadow"]


@pytest.mark.parametrize(
    ("px4_values", "reason"),
    [
        (None, "give px4_params:=FILE"),
        ("missing", "cannot be read"),
        ({}, "not in the px4_params file"),
        (SAFE_PX4_PARAMETERS | {"COM_OF_LOSS_T": 1.0}, "COM_OF_LOSS_T is 1"),
    ],
)
def test_live_graph_falls_back_to_shadow_mode_with_reason(
    build_live_parameters, tmp_path, px4_values, reason
):
    px4_file = None if px4_values is None else tmp_path / "px4.params"
    if isinstance(px4_values, dict):
        write_export(px4_file, px4_values)
    parameters = build_live_parameters(shadow="false")
    for graph in (
        build_flight_graph(parameters, "", px4_file),
        build_comparison_graph(parameters, "", {}, True, px4_file),
    ):
        assert graph.nodes["controller"]["shadow"]
        assert reason in graph.notes[0]


def test_graphs_without_live_controller_do_not_mention_shadow_mode(build_live_parameters):
    assert not build_flow_sensor_graph(build_live_parameters(), "", True).notes
    assert not build_comparison_graph(build_live_parameters(), "", {}, fly=False).notes
    assert not build_simulated_graph().nodes["controller"].get("shadow")


def test_invalid_arguments_are_rejected(build_live_parameters):
    declared = arguments.describe_flight_arguments("hover")
    arguments.check_argument_names(["shadow", "launch-prefix"], declared)
    with pytest.raises(UserError, match="no launch argument shadw; use shadow"):
        arguments.check_argument_names(["shadw"], declared)
    with pytest.raises(UserError, match="neither true nor false"):
        build_live_parameters(shadow="yes")


@pytest.mark.parametrize(
    ("namespace", "expected_focal_px"),
    [("uav1", 101), ("/uav2", 102), ("uav3", 70), ("fleet/uav1", 80), ("a/b", 60), ("", 60)],
)
def test_most_specific_matching_section_applies(tmp_path, namespace, expected_focal_px):
    file = write_sections(
        tmp_path,
        ("/uav1/controller", "focal_px: 101"),
        ("uav2/controller", "focal_px: 102"),
        ("/fleet/**", "focal_px: 80"),
        ("/*/controller", "focal_px: 70"),
        ("/**", "focal_px: 60"),
    )
    assert read_parameters(file, namespace=namespace)["controller"]["focal_px"] == expected_focal_px


def test_unspecified_namespace_must_be_unambiguous(tmp_path):
    (file := tmp_path / "nested.yaml").write_text(
        "uav1: {controller: {ros__parameters: {focal_px: 101}}}"
    )
    assert read_parameters(file)["controller"]["focal_px"] == 101
    with pytest.raises(UserError, match="applies in the namespace /uav2"):
        read_parameters(file, namespace="uav2")
    file = write_sections(tmp_path, ("/uav1/controller", ""), ("/uav2/controller", ""))
    with pytest.raises(UserError, match="/uav1, /uav2"):
        read_parameters(file)


def test_section_for_all_nodes_reaches_the_nodes_that_have_each_parameter(tmp_path):
    reader_names = {field.name for cls in READER_SETTINGS_CLASSES for field in fields(cls)}
    names = (*reader_names, "provider", "weighting", "focal_px", "seed", "use_sim_time")
    file = write_sections(tmp_path, ("/**", ", ".join(f"{name}: 1" for name in names)))
    assert {node: set(values) for node, values in read_parameters(file, False).items()} == {
        "speck_reader": reader_names,
        "flow_estimator": {"model", "window_ms", "provider"},
        "mean_flow": {"weighting"},
        "controller": {"focal_px"},
        "simulator": {"seed"},
    }
    file = write_sections(tmp_path, ("/**", f"{CALIBRATION}, shadw: true"))
    with pytest.raises(UserError, match="no setting shadw"):
        build_flight_graph(read_parameters(file))


@pytest.mark.parametrize(
    ("pushed", "namespace", "expected"),
    [(None, "", "/"), ("/a", "", "/a"), ("/a", "b", "/a/b"), ("/a", "/b", "/b"), ("/a", "a", "/a")],
)
def test_namespace_is_resolved_in_pushed_namespace(pushed, namespace, expected):
    values = {"ros_namespace": pushed, "namespace": namespace}
    assert arguments.resolve_namespace(values) == expected


def test_mission_precedence_is_argument_then_file_then_default(tmp_path, monkeypatch):
    file = str(write_sections(tmp_path, ("/**/controller", "mission: square")))
    for values, expected in (
        ({}, "forward"),
        ({"params_file": file, "mission": ""}, "square"),
        ({"params_file": file, "mission": "hover"}, "hover"),
    ):
        parameters = arguments.build_launch_parameters(values, "forward")
        assert parameters["controller"]["mission"] == expected

    missions = []

    def record_mission(parameters, *_):
        missions.append(parameters["controller"]["mission"])
        raise UserError("not flown")

    monkeypatch.setattr(simulated_flight, "run_simulated_flight", record_mission)
    monkeypatch.setattr(hover.signal, "signal", lambda *_: None)
    for options in ([], ["--params", file]):
        main(["forward", *options])
    assert missions == ["forward", "square"]


def test_second_flight_cannot_share_an_output_directory(tmp_path, monkeypatch):
    parameters = arguments.build_launch_parameters({"source": "sim"})

    def start_second_flight(_):
        simulated_flight.run_simulated_flight(parameters, tmp_path, None, use_ros=True)

    monkeypatch.setattr(simulated_flight, "run_graph", start_second_flight)
    with pytest.raises(UserError, match="another flight is writing"):
        simulated_flight.run_simulated_flight(parameters, tmp_path, None, use_ros=True)


def test_simulated_vehicles_share_a_domain_but_not_a_clock():
    first, second = (build_simulated_graph(namespace=name) for name in ("uav1", "uav2"))
    joined = join_simulation(second, [first])
    assert joined.environment == first.environment
    assert joined.remappings == {"/clock": "/uav2/sim/clock"}
    with pytest.raises(UserError, match="its own namespace"):
        join_simulation(first, [first])


def test_recording_takes_extra_topics_but_no_commands(tmp_path):
    extra_topics = parse_extra_topics("/mocap/pose, odom")
    pattern = build_record_command("/one", tmp_path / "bag", tmp_path, extra_topics)[-1]
    for name in ("/mocap/pose", "/one/odom", "/one/fmu/out/vehicle_status_v1", "/diagnostics"):
        assert re.search(pattern, name)
    for name in ("/one/cmd_vel", "/one/fmu/in/vehicle_command", "/one/fmu/in/sensor_optical_flow"):
        assert not re.search(pattern, name)
        with pytest.raises(UserError, match="could command a vehicle"):
            parse_extra_topics(name)
    with pytest.raises(UserError, match="give topic names"):
        parse_extra_topics("/.*")
