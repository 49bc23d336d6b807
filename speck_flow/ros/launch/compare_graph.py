"""The node graph that compares the Speck's flow with an MTF-01P's, and its rqt perspective."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from speck_flow.core.settings import build_settings, select_fields
from speck_flow.errors import UserError
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.parameters import Parameters, find_config_file
from speck_flow.ros.launch.graph import build_flight_graph
from speck_flow.ros.launch.plan import Graph
from speck_flow.ros.support.settings import LIVE_SOURCES, ComparerSettings


def build_comparison_graph(
    parameters: Parameters,
    namespace: str,
    comparer_parameters: dict[str, Any],
    fly: bool,
    px4_file: Path | None = None,
) -> Graph:
    """Build the flight graph with an added `flow_comparer` node.

    Args:
        parameters: ROS parameters by node name.
        namespace: ROS namespace of the nodes.
        comparer_parameters: Values of `ComparerSettings` fields.
        fly: Whether to run the controller with a live source. A simulation always runs it.
        px4_file: PX4's parameter export or log, as for `build_flight_graph`.
    """
    build_settings(ComparerSettings, comparer_parameters)
    source = parameters["speck_reader"].get("source", "chip")
    if source == "recording":
        raise UserError("a recording contains no MTF-01P flow", "give source:=chip or source:=sim")
    omit_controller = source in LIVE_SOURCES and not fly
    controller = parameters["controller"] | ({"hover_thrust": 0.0} if omit_controller else {})
    graph = build_flight_graph(parameters | {"controller": controller}, namespace, px4_file)
    nodes = dict(graph.nodes)
    controller = nodes.pop("controller") if omit_controller else nodes["controller"]
    clock_parameters = {"use_sim_time": controller.get("use_sim_time", False)}
    nodes["flow_comparer"] = (
        select_fields(CameraCalibration, controller) | clock_parameters | comparer_parameters
    )
    return replace(graph, nodes=nodes, notes=() if omit_controller else graph.notes)


def write_perspective(namespace: str, directory: Path) -> Path:
    """Write the rqt perspective for `namespace` to `directory`, and return its path.

    rqt's plugins accept only absolute topic names.
    """
    template_path = find_config_file("compare.perspective")
    assert template_path
    text = template_path.read_text().replace("'/speck/", f"'{namespace.rstrip('/')}/speck/")
    (directory / template_path.name).write_text(text)
    return directory / template_path.name
