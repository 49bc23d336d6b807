"""Calibrates the controller for the simulated vehicle, as a user would for a real one."""

from dataclasses import fields
from typing import Any

from speck_flow.control.mission import compute_max_distance_m
from speck_flow.control.settings import ControlSettings, MissionSettings
from speck_flow.core.settings import build_settings, parse_setting, select_fields
from speck_flow.errors import UserError
from speck_flow.parameters import Parameters
from speck_flow.sim.fault_injector import FaultInjector
from speck_flow.sim.scenario import Scenario


def calibrate_for_simulator(controller: dict[str, Any], scenario: Scenario) -> dict[str, Any]:
    """Return the `controller` parameters with the calibration of `scenario`.

    The simulated floor is unbounded, so `geofence_m` is widened if the mission would reach it.
    """
    fault = FaultInjector(scenario)
    controller, scenario = controller | fault.configure_controller(), fault.configure_scenario()
    mission_settings = build_settings(MissionSettings, select_fields(MissionSettings, controller))
    required_m = 1.2 * compute_max_distance_m(mission_settings) + 1
    fence = (
        {"geofence_m": required_m}
        if compute_max_distance_m(mission_settings) > 0.9 * mission_settings.geofence_m
        else {}
    )
    return controller | scenario.to_controller_parameters() | fence


def apply_assignments(parameters: Parameters, assignments: list[str]) -> None:
    """Apply `assignments` of the form NAME=VALUE. `hover_thrust` is the simulator's."""
    sections = {"controller": (ControlSettings, MissionSettings), "simulator": (Scenario,)}
    targets = {
        field.name: (node, field.type)
        for node, settings_classes in sections.items()
        for settings_class in settings_classes
        for field in fields(settings_class)
    }
    for assignment in assignments:
        name, separator, text = assignment.partition("=")
        if not separator or name not in targets:
            raise UserError(
                f"--set {assignment} names no parameter",
                f"give NAME=VALUE with one of: {', '.join(targets)}",
            )
        node, value_type = targets[name]
        parameters[node][name] = parse_setting(value_type, text)
