"""The node graph of a run against PX4 SITL, in which PX4 replaces the simulator node."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from speck_flow.core.settings import build_settings, select_fields
from speck_flow.errors import UserError
from speck_flow.parameters import Parameters
from speck_flow.ros.launch.flow_sensor_graph import replace_controller_with_flow_sensor
from speck_flow.ros.launch.graph import Graph, build_flight_graph
from speck_flow.ros.sitl.programs import VEHICLES, Program, build_gazebo_environment, build_programs
from speck_flow.ros.sitl.settings import NAMESPACE, SitlSettings
from speck_flow.sim.scenario import Scenario

# The simulator parameters that apply in SITL; PX4's vehicle and world fix the others.
SUPPORTED_PARAMETERS = (
    *("seed", "floor", "height_m", "stated_thrust_error", "out"),
    *("camera_yaw_deg", "camera_mirrored", "focal_px"),
)


@dataclass(frozen=True)
class SitlLaunch:
    """The nodes, the external programs by name, and the log messages of a SITL launch."""

    graph: Graph
    programs: dict[str, Program]
    notes: list[str]


def build_sitl_launch(
    parameters: Parameters, settings: SitlSettings, directory: Path
) -> SitlLaunch:
    """Build everything that `sitl.launch.py` starts.

    Args:
        parameters: ROS parameters by node name.
        settings: The SITL options.
        directory: Receives PX4's parameters and logs, and the Gazebo world.
    """
    if unsupported := [
        name for name in parameters["simulator"] if name not in SUPPORTED_PARAMETERS
    ]:
        raise UserError(
            f"SITL has no {unsupported[0]} parameter",
            f"use only these simulator parameters: {', '.join(SUPPORTED_PARAMETERS)}",
        )
    if settings.flow_sensor and settings.gps:
        raise UserError("with gps, PX4 would not rely on the Speck's flow", "leave gps:=false")
    if settings.flow_sensor and parameters["controller"].get("mission", "hover") != "hover":
        raise UserError("with flow_sensor the pilot only hovers", "leave mission:=hover")
    thrust = {"hover_thrust": VEHICLES[settings.simulator].hover_thrust}
    overrides = {
        "speck_reader": parameters["speck_reader"] | {"source": "sim"},
        "simulator": parameters["simulator"] | thrust,
    }
    graph = build_flight_graph(parameters | overrides, NAMESPACE)
    if settings.flow_sensor:
        graph = replace_controller_with_flow_sensor(graph)

    nodes = dict(graph.nodes)
    simulator = nodes.pop("simulator")
    scenario = select_fields(Scenario, simulator)
    nodes["sitl_camera"] = scenario | asdict(settings) | {"window_us": simulator.pop("window_us")}
    nodes["sitl_pilot"] = simulator | asdict(settings)
    consumer_name = "flow_sensor" if settings.flow_sensor else "controller"
    nodes[consumer_name]["use_sim_time"] = settings.clock == "px4"
    gazebo = build_gazebo_environment(directory) if settings.simulator == "gazebo" else {}
    variables = " ".join(f"{name}={value}" for name, value in gazebo.items())
    return SitlLaunch(
        replace(graph, nodes=nodes, environment=graph.environment | gazebo),
        build_programs(settings, build_settings(Scenario, scenario), directory),
        [f"To open the GUI: {variables} gz sim -g"] if gazebo else [],
    )
