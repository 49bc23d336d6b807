import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from speck_flow.errors import UserError
from speck_flow.parameters import read_parameters
from speck_flow.ros.launch.flow_sensor_graph import build_flow_sensor_graph
from speck_flow.ros.sitl.graph import build_sitl_launch
from speck_flow.ros.sitl.programs import BUILD_PATH, MODELS_PATH
from speck_flow.ros.sitl.settings import SitlSettings
from speck_flow.ros.sitl.wrapper import build_wrapper_arguments
from speck_flow.ros.support import isolation

CAMERA_CALIBRATION = {"camera_yaw_deg": 90.0, "camera_mirrored": False, "focal_px": 110.0}


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Settings that point to fake PX4, agent and Gazebo files. Nothing is started."""
    source = tmp_path / "px4"
    programs = tmp_path / "gz", tmp_path / "MicroXRCEAgent", source / BUILD_PATH / "bin/px4"
    for path in (
        *programs,
        source / BUILD_PATH / "etc/init.d-posix/rcS",
        source / MODELS_PATH / "x500/x",
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("PX4_PARAM_")
        path.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(isolation, "_claim_domain", lambda: 77)
    return SitlSettings(px4=str(source))


def build_parameters(**changes):
    return {node: values | changes.get(node, {}) for node, values in read_parameters(None).items()}


@pytest.mark.parametrize("simulator", ["gazebo", "sih"])
def test_sitl_cannot_reach_a_real_vehicle(settings, tmp_path, simulator):
    parameters = build_parameters(speck_reader={"source": "chip"})
    sitl = build_sitl_launch(parameters, replace(settings, simulator=simulator), tmp_path)
    px4, port = sitl.programs["px4"].environment, sitl.programs["agent"].command[-1]
    assert sitl.graph.environment["ROS_DOMAIN_ID"] == "77"
    assert sitl.graph.nodes["speck_reader"]["source"] == "sim"
    assert px4["PX4_UXRCE_DDS_PORT"] == port != "8888"
    assert px4["PX4_PARAM_UXRCE_DDS_PTCFG"] == "1"
    assert sitl.graph.namespace == "/" + px4["PX4_UXRCE_DDS_NS"] != "/"
    assert px4["PATH"].startswith(str(tmp_path))
    assert "mavlink" not in (tmp_path / "px4-rc.mavlink").read_text()
    assert ("gazebo" in sitl.programs) == (simulator == "gazebo") == ("PX4_GZ_WORLD" in px4)
    assert simulator == "sih" or sitl.graph.environment["GZ_IP"] == "127.0.0.1"


def test_sitl_controller_uses_simulated_vehicle_parameters(settings, tmp_path):
    real_parameters = CAMERA_CALIBRATION | {"hover_thrust": 0.3}
    graph = build_sitl_launch(
        build_parameters(controller=real_parameters), settings, tmp_path
    ).graph
    controller = graph.nodes["controller"]
    assert controller["hover_thrust"] > 0.7 and controller["camera_yaw_deg"] == 0
    assert controller["use_sim_time"] and graph.required_node == "sitl_pilot"


def test_sitl_flow_sensor_replaces_controller(settings, tmp_path):
    nodes = build_sitl_launch(
        build_parameters(), replace(settings, flow_sensor=True), tmp_path
    ).graph.nodes
    assert nodes["flow_sensor"]["use_sim_time"] and "controller" not in nodes


@pytest.mark.parametrize(
    ("changes", "parameters", "expected_message"),
    [
        ({"px4": "/nowhere"}, {}, "make px4_sitl"),
        ({"agent": "absent"}, {}, "XRCE-DDS agent"),
        ({"flow_sensor": True, "gps": True}, {}, "gps:=false"),
        ({"flow_sensor": True}, {"controller": {"mission": "square"}}, "mission:=hover"),
        ({}, {"simulator": {"fault": "blank-floor"}}, "no fault"),
    ],
)
def test_sitl_error_names_cause(settings, tmp_path, changes, parameters, expected_message):
    with pytest.raises(UserError, match=expected_message):
        build_sitl_launch(build_parameters(**parameters), replace(settings, **changes), tmp_path)


def test_sitl_rejects_px4_without_environment_parameters(settings, tmp_path):
    (tmp_path / "px4" / BUILD_PATH / "etc/init.d-posix/rcS").write_text("")
    with pytest.raises(UserError, match="too old"):
        build_sitl_launch(build_parameters(), settings, tmp_path)


@pytest.mark.parametrize("consumer_name", ["controller", "flow_sensor"])
@pytest.mark.parametrize(("clock", "synchronization"), [("px4", "0"), ("wall", "1")])
def test_sitl_clock_selects_time_synchronization(
    settings, tmp_path, consumer_name, clock, synchronization
):
    settings = replace(settings, clock=clock, flow_sensor=consumer_name == "flow_sensor")
    sitl = build_sitl_launch(build_parameters(), settings, tmp_path)
    px4 = sitl.programs["px4"].environment
    assert sitl.graph.nodes[consumer_name]["use_sim_time"] == (clock == "px4")
    assert px4["PX4_PARAM_UXRCE_DDS_SYNCT"] == synchronization
    assert px4["PX4_PARAM_UXRCE_DDS_SYNCC"] == "0"


def start_wrapper(script):
    arguments = build_wrapper_arguments([sys.executable, "-c", script])
    return subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_wrapper_terminates_program_and_exits_cleanly(signal_number):
    with start_wrapper(
        "import os, time; print(os.getpid(), flush=True); time.sleep(60)"
    ) as wrapper:
        program_pid = int(wrapper.stdout.readline())
        wrapper.send_signal(signal_number)
        assert wrapper.wait(10) == 0
    with pytest.raises(ProcessLookupError):
        os.kill(program_pid, 0)


@pytest.mark.parametrize(
    ("script", "expected_status"), [("exit(3)", 3), ("import os; os.kill(os.getpid(), 9)", 137)]
)
def test_wrapper_reports_program_failure(script, expected_status):
    with start_wrapper(script) as wrapper:
        assert wrapper.wait(10) == expected_status


def test_live_flow_sensor_needs_calibration_but_no_hover_thrust():
    graph = build_flow_sensor_graph(build_parameters(controller=CAMERA_CALIBRATION), "", True)
    assert list(graph.nodes) == ["speck_reader", "flow_estimator", "mean_flow", "flow_sensor"]
    assert graph.nodes["flow_sensor"].items() >= CAMERA_CALIBRATION.items()
    assert graph.required_node == "flow_sensor" and not graph.environment


@pytest.mark.parametrize(
    ("parameters", "only_flow_sensor", "expected_message"),
    [
        ({"controller": CAMERA_CALIBRATION}, False, "MTF-01P"),
        ({}, True, "camera_yaw_deg"),
        (
            {"controller": CAMERA_CALIBRATION, "speck_reader": {"source": "sim"}},
            True,
            "sitl.launch.py",
        ),
    ],
)
def test_live_flow_sensor_error_names_cause(parameters, only_flow_sensor, expected_message):
    with pytest.raises(UserError, match=expected_message):
        build_flow_sensor_graph(build_parameters(**parameters), "", only_flow_sensor)
