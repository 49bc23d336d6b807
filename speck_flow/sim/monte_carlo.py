"""Runs one simulated flight from parameters by node, or many under randomized conditions."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from speck_flow.core.settings import build_settings, select_fields
from speck_flow.flow.settings import ModelSettings
from speck_flow.parameters import FlightConfig, Parameters
from speck_flow.sim.closed_loop import FieldCallback, StepCallback, fly
from speck_flow.sim.controller_parameters import calibrate_for_simulator
from speck_flow.sim.fault_catalog import FAULT_TYPES
from speck_flow.sim.flight_evaluator import NEVER_STARTED, Summary
from speck_flow.sim.scenario import Scenario

# Parameters of the simulator node that do not apply to an in-process flight.
NODE_ONLY_PARAMETERS = ("clock", "out", "window_us")
OUTCOMES = ("completed", "handed_back", "crashed", NEVER_STARTED)
STATISTICS: dict[str, tuple[str, Callable[[list[float]], Any]]] = {
    "median_drift_m_s": ("mean_drift_m_s", np.median),
    "median_excursion_m": ("max_excursion_m", np.median),
    "p95_excursion_m": ("max_excursion_m", partial(np.percentile, q=95)),
    "worst_excursion_m": ("max_excursion_m", max),
    "worst_height_error_m": ("max_height_error_m", max),
    "least_speed_m_s": ("mean_speed_m_s", min),
    "most_speed_m_s": ("mean_speed_m_s", max),
    "worst_past_fence_m": ("past_fence_m", max),
    "worst_coast_past_fence_m": ("coast_past_fence_m", max),
    "worst_past_ceiling_m": ("past_ceiling_m", max),
}
GLITCHES = {name for name, fault_type in FAULT_TYPES.items() if fault_type.is_glitch}
# Under these, PX4 and the controller lose contact, so the controller cannot brake.
LINK_FAULTS = ("px4-silent", "downlink-lost", "uplink-lost", "controller-stall")
STOPPED_M_S = 0.3


def build_scenario(parameters: Parameters) -> Scenario:
    """Build the scenario from the `simulator` section of `parameters`."""
    values = parameters["simulator"]
    return build_settings(
        Scenario, {name: values[name] for name in values if name not in NODE_ONLY_PARAMETERS}
    )


def build_flight_config(parameters: Parameters) -> FlightConfig:
    """Build the flight configuration of `parameters`, calibrated for the simulated vehicle."""
    controller = calibrate_for_simulator(parameters["controller"], build_scenario(parameters))
    return FlightConfig.from_parameters(parameters | {"controller": controller})


def build_model_settings(parameters: Parameters) -> ModelSettings:
    """Build the model settings from the `speck_reader` section of `parameters`."""
    return build_settings(ModelSettings, select_fields(ModelSettings, parameters["speck_reader"]))


def fly_one(
    parameters: Parameters,
    progress: bool = False,
    watch: StepCallback | None = None,
    watch_field: FieldCallback | None = None,
) -> Summary:
    """Simulate the flight of `parameters`. The other arguments are those of `fly`."""
    model = build_model_settings(parameters).load()
    return fly(
        model,
        build_flight_config(parameters),
        build_scenario(parameters),
        watch,
        progress,
        watch_field,
    )


def sample_flight(parameters: Parameters, seed: int) -> Parameters:
    """Return `parameters` with the conditions of one flight of a campaign.

    Conditions that `parameters` give are not varied.
    A fault starts at a random time unless `fault_s` is given. Unless the mission is given, half
    of the flights with the fault "random" hover, and the others fly forward at up to 2 m/s.
    """
    controller, given = parameters["controller"], select_fields(Scenario, parameters["simulator"])
    given["seed"] = seed
    scenario = replace(build_scenario(parameters).sample_variation(seed), **given)
    rng = np.random.default_rng([seed, 7])
    time_fraction, speed_m_s, is_hover = (
        rng.uniform(0.1, 0.7),
        rng.uniform(0.3, 2),
        rng.random() < 0.5,
    )
    fault = scenario.resolve_fault_name()
    if fault != "none" and "fault_s" not in parameters["simulator"]:
        duration_s = build_flight_config(parameters).mission.duration_s
        scenario = replace(scenario, fault_s=time_fraction * duration_s)
    if scenario.fault == "random" and "mission" not in controller:
        mission = "hover" if is_hover and fault != "floor-step" else "forward"
        controller = controller | {"mission": mission, "speed_m_s": speed_m_s}
    return parameters | {
        "controller": controller,
        "simulator": asdict(replace(scenario, fault=fault)),
    }


def fly_monte_carlo(parameters: Parameters, flight_count: int) -> list[dict[str, Any]]:
    """Fly `flight_count` seeds in parallel, and return their conditions and summaries."""
    first_seed = build_scenario(parameters).seed
    flights = [sample_flight(parameters, first_seed + index) for index in range(flight_count)]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        results = pool.map(fly_and_describe, flights)
        return list(tqdm(results, "flying", flight_count, unit="flight", disable=None))


def fly_and_describe(parameters: Parameters) -> dict[str, Any]:
    """Simulate the flight of `parameters`, and return its conditions and summary."""
    mission = build_flight_config(parameters).mission
    conditions = {"mission": mission.mission, "speed_m_s": mission.speed_m_s}
    return parameters["simulator"] | conditions | asdict(fly_one(parameters))


def summarize_flights(flights: list[dict[str, Any]]) -> dict[str, Any]:
    """Aggregate what `fly_monte_carlo` returned. Flights that never started are only counted."""
    started = [flight for flight in flights if flight["outcome"] != NEVER_STARTED]
    outcomes = [flight["outcome"] for flight in flights]
    statistics: dict[str, Any] = {"flights": len(flights)}
    statistics |= {name: outcomes.count(name) for name in OUTCOMES}
    for name, (column, reduce) in STATISTICS.items():
        statistics[name] = float(reduce([each[column] for each in started])) if started else None
    glitches = [each for each in started if each["fault"] in GLITCHES]
    linked = [each for each in started if each["fault"] not in LINK_FAULTS]
    hand_backs = [each for each in linked if each["outcome"] == "handed_back"]
    return statistics | {
        "glitches": len(glitches),
        "glitches_completed": sum(each["outcome"] == "completed" for each in glitches),
        "linked_hand_backs": len(hand_backs),
        "linked_hand_backs_stopped": sum(
            each["hand_back_speed_m_s"] < STOPPED_M_S for each in hand_backs
        ),
    }
