import pytest

from speck_flow.cli import hover
from speck_flow.cli.main import main
from speck_flow.errors import UserError
from speck_flow.parameters import read_parameters
from speck_flow.ros.launch.graph import build_flight_graph
from speck_flow.ros.support.isolation import create_isolated_environment, require_isolation
from speck_flow.sim.flight_evaluator import Summary
from support.ros_graph import build_simulated_graph

CALIBRATED_PARAMETERS = """\
/**/controller:
  ros__parameters: {hover_thrust: 0.3, camera_yaw_deg: 90, camera_mirrored: false, focal_px: 1e2}
"""


def parse_parameter_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.yaml").write_text(text, encoding)
    return read_parameters(tmp_path / "mine.yaml")


def test_live_graph_requires_thrust_and_calibration():
    with pytest.raises(UserError, match=r"hover_thrust.*camera_yaw_deg.*camera_mirrored.*focal_px"):
        build_flight_graph(read_parameters(None))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CALIBRATED_PARAMETERS, "utf-8"),
        (CALIBRATED_PARAMETERS.replace("\n", "\r\n"), "utf-8-sig"),
        (CALIBRATED_PARAMETERS.replace("/**/", "").replace("false", "False"), "utf-16"),
    ],
)
def test_live_graph_has_four_nodes_and_no_isolation(tmp_path, text, encoding):
    graph = build_flight_graph(parse_parameter_text(tmp_path, text, encoding))
    assert list(graph.nodes) == ["speck_reader", "flow_estimator", "mean_flow", "controller"]
    assert graph.nodes["controller"]["focal_px"] == 100
    assert graph.environment == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CALIBRATED_PARAMETERS.replace("0.3", "30"), "hover_thrust is 30"),
        (CALIBRATED_PARAMETERS.replace("false", "0"), "true or false"),
        (CALIBRATED_PARAMETERS.replace("focal_px", "focal"), "no setting focal"),
        (CALIBRATED_PARAMETERS.replace("controller", "controler"), "section /\\*\\*/controler"),
        (CALIBRATED_PARAMETERS.replace("ros__", "ros_"), "under `ros__parameters:`"),
        (CALIBRATED_PARAMETERS + CALIBRATED_PARAMETERS, "duplicate key"),
        ("", "holds no settings"),
    ],
)
def test_invalid_parameter_file_error_names_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        build_flight_graph(parse_parameter_text(tmp_path, text))


def test_simulated_graphs_get_distinct_domains(monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", "99")
    domains = [build_simulated_graph().environment["ROS_DOMAIN_ID"] for _ in range(2)]
    assert len({*domains, "0", "99"}) == 4


def test_require_isolation_rejects_shared_domain(monkeypatch):
    monkeypatch.delenv("FASTRTPS_DEFAULT_PROFILES_FILE", raising=False)
    with pytest.raises(UserError, match="could reach a real vehicle"):
        require_isolation("the simulator")
    for name, value in create_isolated_environment().items():
        monkeypatch.setenv(name, value)
    require_isolation("the simulator")


def test_graph_rejects_invalid_namespace():
    with pytest.raises(UserError, match="no ROS namespace"):
        build_simulated_graph(namespace="my drone")


def test_hover_without_ros_runs_in_one_process_with_notice(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(hover, "find_spec", lambda name: None)
    monkeypatch.setattr(hover.signal, "signal", lambda *_: None)
    command = ["hover", "--duration", "1", "--out", str(tmp_path)]
    assert main(command) == 0
    assert "in one process" in capsys.readouterr().err
    assert Summary.load(tmp_path / "summary.json").outcome == "completed"
    assert (tmp_path / "flight.png").exists()
    assert main(command) == 1
    assert "already contains a flight" in capsys.readouterr().err
