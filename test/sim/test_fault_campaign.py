"""A seeded slice of the fault campaign: one short flight for each fault that can be injected."""

import pytest

from speck_flow.parameters import read_parameters
from speck_flow.sim.fault_catalog import FAULT_TYPES
from speck_flow.sim.monte_carlo import LINK_FAULTS, fly_one, sample_flight, summarize_flights

REASON_BY_FAULT = {
    "chip-unplugged": "flow_stale",
    "chip-stall": "flow_stale",
    "growing-latency": "flow_stale",
    "nan-flow": "flow_invalid",
    "blank-floor": "floor_blank",
    "wrong-mounting": "flow_contradicts_gyro",
    "controller-stall": "controller_stalled",
    "px4-silent": "px4_silent",
    "downlink-lost": "px4_silent",
    "uplink-lost": "offboard_lost",
    "fence": "geofence",
    "mounting-far-off": "never_ready: flow_contradicts_gyro",
    "on-floor": "never_ready: flow_unconfirmed",
}
REJECTED_BY_FAULT = {
    "range-stuck": "range_rejected",
    "range-frozen": "range_rejected",
    "range-drift": "range_rejected",
    "z-drift": "z_rejected",
}
LONG_FAULTS = ("fence", "growing-latency", "z-drift")


@pytest.mark.parametrize(("index", "fault"), list(enumerate(FAULT_TYPES)))
def test_single_fault_does_no_harm(index, fault):
    parameters = read_parameters(None)
    is_moving = index % 2 or fault == "floor-step"
    parameters["controller"] |= {
        "mission": "forward" if is_moving else "hover",
        "speed_m_s": 1.5,
        "duration_s": 9.0 if fault in LONG_FAULTS else 4.5,
    }
    parameters["simulator"] = {"fault": fault, "fault_s": 1.5, "seed": 1}
    reported = set()

    def collect_faults(truth, flow, status):
        if status and status.state == "flying" and status.fault:
            reported.add(status.fault)

    summary = fly_one(parameters, watch=collect_faults)
    assert summary.reason == REASON_BY_FAULT.get(fault, "mission_complete")
    assert summary.outcome != "crashed"
    assert reported == {REJECTED_BY_FAULT.get(fault)} - {None}
    assert summary.past_fence_m == summary.past_ceiling_m == 0
    assert summary.max_height_error_m < 0.3
    assert summary.hand_back_speed_m_s < 0.3 or fault in LINK_FAULTS
    assert summary.max_excursion_m < 0.5 or fault in ("fence", "fast-takeover")


def test_campaign_varies_fault_time_and_mission_but_not_given_conditions():
    parameters = read_parameters(None) | {"simulator": {"fault": "random", "height_m": 1.1}}
    flights = [sample_flight(parameters, seed) for seed in range(400)]
    assert {flight["simulator"]["fault"] for flight in flights} == set(FAULT_TYPES)
    assert {flight["simulator"]["height_m"] for flight in flights} == {1.1}
    assert len({flight["simulator"]["fault_s"] for flight in flights}) == 400
    assert {flight["controller"]["mission"] for flight in flights} == {"hover", "forward"}


def test_flights_that_never_started_are_counted_but_not_scored():
    statistics = summarize_flights([{"outcome": "never_started", "max_excursion_m": 0.0}])
    assert (statistics["never_started"], statistics["median_excursion_m"]) == (1, None)
