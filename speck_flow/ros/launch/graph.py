"""The nodes of a run and their parameters, shared by the launch files and `./run hover`."""

import re
from pathlib import Path
from typing import Any

from speck_flow.chip.encoder import Encoder
from speck_flow.chip.limits import assign_cores
from speck_flow.control.settings import MissionSettings
from speck_flow.core.settings import build_settings, build_settings_group, select_fields
from speck_flow.errors import UserError
from speck_flow.flow.model import find_model
from speck_flow.flow.settings import ModelSettings
from speck_flow.interfaces.px4_files import read_px4_parameters
from speck_flow.interfaces.px4_safety_checks import check_px4_parameters
from speck_flow.parameters import FlightConfig, Parameters
from speck_flow.ros.launch.plan import Graph
from speck_flow.ros.simulation.settings import SIMULATOR_SETTINGS_CLASSES
from speck_flow.ros.support.isolation import create_isolated_environment
from speck_flow.ros.support.settings import (
    LIVE_SOURCES,
    READER_SETTINGS_CLASSES,
    ROS_NAME,
    EstimatorSettings,
)
from speck_flow.sim.controller_parameters import calibrate_for_simulator


def build_flight_graph(
    parameters: Parameters, namespace: str = "", px4_file: Path | None = None
) -> Graph:
    """Build a flight's graph, validating all that can be validated before a process starts.

    Args:
        parameters: ROS parameters by node name. The reader's `source` selects the nodes.
        namespace: ROS namespace of the nodes and of PX4's topics.
        px4_file: PX4's parameter export or log. With a live source, the controller runs in shadow
            mode unless this file passes the safety checks.

    Returns:
        The graph. Unless the source is live, its environment isolates it from real vehicles.
    """
    if not re.fullmatch(f"/?|{ROS_NAME}", namespace, re.ASCII):
        raise UserError(f"{namespace!r} is no ROS namespace", "use letters, digits, _ and /")
    nodes: dict[str, dict[str, Any]] = {name: dict(values) for name, values in parameters.items()}
    reader_settings, _, recording_settings = build_settings_group(
        READER_SETTINGS_CLASSES, nodes["speck_reader"]
    )
    recording_settings.to_read_options()
    for name, value in select_fields(ModelSettings, vars(reader_settings)).items():
        if nodes["flow_estimator"].setdefault(name, value) != value:
            raise UserError(
                f"speck_reader and flow_estimator differ in {name}", "set the same value"
            )
    build_settings(EstimatorSettings, nodes["flow_estimator"])
    model = reader_settings.load()
    assign_cores(Encoder.from_records(model.encoder))
    for name in ("speck_reader", "flow_estimator"):
        nodes[name]["model"] = str(find_model(reader_settings.model).resolve())

    if reader_settings.source == "sim":
        scenario, simulator_settings, _ = build_settings_group(
            SIMULATOR_SETTINGS_CLASSES, nodes["simulator"]
        )
        nodes["controller"] = calibrate_for_simulator(nodes["controller"], scenario)
        FlightConfig.from_parameters(nodes)
        nodes["controller"]["use_sim_time"] = simulator_settings.clock == "lockstep"
        nodes["simulator"] |= select_fields(MissionSettings, nodes["controller"])
        nodes["simulator"]["window_us"] = model.window_us
    else:
        build_settings_group(SIMULATOR_SETTINGS_CLASSES, nodes.pop("simulator"))
    if reader_settings.source == "recording":
        if not Path(reader_settings.recording).exists() or not reader_settings.recording:
            raise UserError(
                f"there is no recording {reader_settings.recording!r}", "give recording:=FILE"
            )
        del nodes["controller"]  # a recording has no vehicle to control
    namespace = "/" + namespace.strip("/")
    if reader_settings.source not in LIVE_SOURCES:
        return Graph(nodes, namespace, create_isolated_environment())
    is_shadow_requested = FlightConfig.from_parameters(nodes).control.shadow
    reasons = ["shadow is true"] if is_shadow_requested else find_px4_safety_failures(px4_file)
    nodes["controller"]["shadow"] = bool(reasons)
    notes = tuple(f"Shadow mode, the vehicle is not commanded: {reason}" for reason in reasons)
    return Graph(nodes, namespace, notes=notes)


def find_px4_safety_failures(px4_file: Path | None) -> list[str]:
    """Return each reason, with its remedy, why the parameters in `px4_file` forbid a flight."""
    if px4_file is None:
        return ["PX4's parameters were not checked; give px4_params:=FILE (.params or .ulg)"]
    try:
        values = read_px4_parameters(px4_file)
    except (UserError, OSError) as error:
        return [f"px4_params cannot be read: {error}"]
    return [
        f"{result.name}: {result.cause.replace('--px4', 'px4_params')}; {result.remedy}"
        for result in check_px4_parameters(values)
        if not result.ok
    ]
