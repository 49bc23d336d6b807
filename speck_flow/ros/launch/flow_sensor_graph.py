"""The node graph of the flow-sensor mode, in which `flow_sensor` replaces `controller`."""

from dataclasses import replace

from speck_flow.control.flow_sensor import FlowSensorSettings
from speck_flow.core.settings import select_fields
from speck_flow.errors import UserError
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.parameters import Parameters
from speck_flow.ros.launch.graph import build_flight_graph
from speck_flow.ros.launch.plan import Graph
from speck_flow.ros.support.settings import LIVE_SOURCES


def build_flow_sensor_graph(
    parameters: Parameters, namespace: str, only_flow_sensor: bool
) -> Graph:
    """Build the graph that feeds the flow of a live source to PX4's estimator.

    Args:
        parameters: ROS parameters by node name.
        namespace: ROS namespace of the nodes.
        only_flow_sensor: The user's confirmation that no other flow sensor feeds PX4.
    """
    FlowSensorSettings(only_flow_sensor).check()
    if parameters["speck_reader"].get("source", "chip") not in LIVE_SOURCES:
        raise UserError(
            "the flow-sensor mode needs PX4's estimator and a chip or a camera",
            "without hardware, use sitl.launch.py flow_sensor:=true",
        )
    # The camera calibration comes from the controller's section, so one parameter file serves both
    # modes. PX4 controls the thrust, so hover_thrust is not required.
    controller = select_fields(CameraCalibration, parameters["controller"]) | {"hover_thrust": 0.0}
    return replace_controller_with_flow_sensor(
        build_flight_graph(parameters | {"controller": controller}, namespace)
    )


def replace_controller_with_flow_sensor(graph: Graph) -> Graph:
    """Return `graph` with a `flow_sensor` node that takes the controller's calibration."""
    nodes = dict(graph.nodes)
    nodes["flow_sensor"] = select_fields(CameraCalibration, nodes.pop("controller")) | {
        "only_flow_sensor": True
    }
    return replace(graph, nodes=nodes, notes=())
