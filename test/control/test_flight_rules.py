import math
from dataclasses import replace
from itertools import groupby

import pytest

from speck_flow.control.supervisor import State
from speck_flow.core import geometry
from speck_flow.core.telemetry import (
    Command,
    ControlMode,
    HoverThrust,
    LocalPosition,
    Mode,
    Range,
    Reset,
)
from speck_flow.errors import UserError
from support.controller_harness import READY_S, ControllerHarness


def test_controller_sends_only_heartbeat_outside_offboard():
    harness = ControllerHarness()
    decisions = harness.run(4)
    assert [(s, len(list(g)) > 50) for s, g in groupby(d.command for d in decisions)] == [
        (Command(), True),
        (Command(heartbeat=True), True),
    ]


def test_first_setpoint_equals_current_attitude():
    harness = ControllerHarness()
    harness.set_attitude(0.05, -0.03, 2.0)
    setpoint = harness.enter_offboard().command.setpoint
    assert geometry.compute_relative_rotation(harness.attitude.q, setpoint.q) == pytest.approx(
        (0, 0, 0), abs=1e-6
    )
    assert setpoint.throttle == pytest.approx(0.4, abs=0.005)


def test_controller_ignores_offboard_entered_before_ready_or_armed():
    early, unarmed = ControllerHarness(), ControllerHarness()
    early.mode = Mode.OFFBOARD
    assert {d.command for d in early.run(3)} == {Command()}
    unarmed.armed = False
    unarmed.run(2)
    unarmed.mode = Mode.OFFBOARD
    unarmed.run(0.05)
    unarmed.armed = True
    assert {d.command for d in unarmed.run(3)} == {Command()}


def test_control_mode_change_ends_flight_immediately():
    harness = ControllerHarness()
    harness.enter_offboard()
    harness.controller.receive_telemetry(harness.t_us, ControlMode(False))
    decision = harness.controller.step(harness.t_us, None)
    assert (decision.command, decision.reason) == (Command(), "pilot_took_over")


def test_confirmed_mode_ends_hand_back():
    harness = ControllerHarness(duration_s=0.2)
    harness.enter_offboard()
    assert harness.run(0.25)[-1].state is State.HANDING_BACK
    harness.mode = Mode.POSITION
    assert {(d.command, d.reason) for d in harness.run(0.5)} == {(Command(), "mission_complete")}


def test_watchdog_steps_only_after_its_period():
    harness = ControllerHarness()
    harness.enter_offboard()
    assert harness.controller.run_watchdog(harness.t_us + 10_000) is None
    assert harness.controller.run_watchdog(harness.t_us + 20_000).command.heartbeat


def test_shadow_mode_computes_setpoints_without_commands():
    harness = ControllerHarness(shadow=True)
    harness.flow = replace(harness.flow, v_px_s=30.0)
    decisions = harness.run(1)
    harness.mode = Mode.OFFBOARD
    assert {d.command for d in decisions + harness.run(1)} == {Command()}
    assert geometry.to_euler_rad(decisions[-1].setpoint.q)[1] > 0.02


def test_stop_request_starts_hand_back():
    harness = ControllerHarness()
    harness.enter_offboard()
    harness.controller.stop()
    assert harness.run(0.01)[0].command.mode_request is Mode.POSITION


def test_mission_beyond_geofence_is_rejected():
    with pytest.raises(UserError, match="past geofence_m"):
        ControllerHarness(mission="forward", speed_m_s=1.0, duration_s=60)


def test_height_and_position_resets_leave_throttle_unchanged():
    harness = ControllerHarness()
    harness.local_position = replace(harness.local_position, position_ne_m=0j)
    harness.enter_offboard()
    harness.local_position = replace(
        harness.local_position,
        down_m=4.0,
        down_reset=Reset(1, 5.0),
        floor_distance_m=1.6,
        floor_reset=Reset(1),
        position_ne_m=30j,
        position_reset=Reset(1, 30j),
    )
    assert [d.command.setpoint.throttle for d in harness.run(1)] == pytest.approx([0.4] * 100)
    assert harness.controller.estimator.height.height_m == pytest.approx(1.6)


def test_setpoint_heading_follows_reset(monkeypatch):
    monkeypatch.setattr("speck_flow.control.offboard_session.EXCITATION_G", 0)
    harness = ControllerHarness()
    harness.set_attitude(yaw_rad=0.5)
    harness.enter_offboard()
    harness.set_attitude(yaw_rad=1.7)
    harness.attitude = replace(
        harness.attitude, reset_count=1, reset_delta_q=geometry.from_rotation_vector(0, 0, 1.2)
    )
    assert harness.run_and_get_setpoint_angles(0.5) == pytest.approx((0, 0, 1.7), abs=1e-6)


@pytest.mark.parametrize(("start_height_m", "state"), [(0.0, State.NOT_READY), (1.5, State.READY)])
def test_z_source_requires_start_height(start_height_m, state):
    harness = ControllerHarness(start_height_m=start_height_m)
    harness.local_position = replace(harness.local_position, floor_distance_m=math.nan)
    assert harness.run(READY_S)[-1].state is state


def test_zero_hover_thrust_waits_for_px4_estimate():
    harness = ControllerHarness(hover_thrust=0)
    assert harness.run(2)[-1].reason == "no_hover_thrust"
    harness.extra_samples = [HoverThrust(0.6)]
    assert harness.enter_offboard().command.setpoint.throttle == pytest.approx(0.6)


def test_cmd_vel_is_limited_and_times_out():
    harness = ControllerHarness(mission="cmd_vel", max_off_path_m=10)
    harness.enter_offboard()
    harness.run(1, before_step=lambda b: b.controller.set_velocity_command(9j))
    mission = harness.controller.session.mission
    assert mission.velocity_m_s == pytest.approx(0.5j)
    harness.controller.set_velocity_command(complex(math.nan))
    harness.run(1.1)
    assert mission.velocity_m_s == pytest.approx(0)


def test_host_stall_raises_no_floor_blank_fault():
    def oscillate_pitch(harness):
        harness.set_attitude(pitch_rad=0.1 * math.sin(harness.t_us * 1e-5))
        since_us = harness.t_us - 3_000_000
        # No flow for 0.3 s, then zero flow for 0.3 s while the network's state recovers.
        v_px_s = 0.0 if 0 < since_us < 600_000 else 113.6 * math.cos(harness.t_us * 1e-5 - 0.05)
        harness.flow = None if 0 < since_us < 300_000 else replace(healthy, v_px_s=v_px_s)

    harness = ControllerHarness()
    healthy, harness.armed = harness.flow, False
    harness.run(2.7, oscillate_pitch)
    assert {d.fault for d in harness.run(2, oscillate_pitch)} == {None}


def list_requests(decisions):
    return [d.command.mode_request for d in decisions if d.command.mode_request]


def test_stale_flow_brakes_then_requests_each_mode_and_stops():
    harness = ControllerHarness()
    harness.enter_offboard()
    healthy, harness.flow = harness.flow, None
    assert {d.state for d in harness.run(0.3)} == {State.FLYING}
    decisions = harness.run(2)
    assert decisions[-1].reason == "flow_stale"
    modes = [mode for mode, _ in groupby(list_requests(decisions))]
    assert modes == [Mode.POSITION, Mode.ALTITUDE, Mode.LAND]

    harness.flow = healthy
    assert {d.command for d in harness.run(3)} == {Command()}  # only the pilot re-engages
    harness.mode = Mode.ALTITUDE
    harness.enter_offboard()


def test_braking_delays_the_first_request_by_at_most_two_seconds():
    harness = ControllerHarness()
    harness.flow = replace(harness.flow, v_px_s=100.0)  # 1 m/s, and the harness never slows down
    harness.enter_offboard()
    harness.controller.stop()
    braking = harness.run(1.99)
    assert not list_requests(braking)
    assert geometry.to_euler_rad(braking[20].command.setpoint.q)[1] > 0.2
    assert list_requests(harness.run(0.03)) == [Mode.POSITION]


@pytest.mark.parametrize("is_handing_back", [False, True])
def test_silent_px4_gets_one_level_setpoint_and_at_most_one_request(is_handing_back):
    harness = ControllerHarness()
    harness.enter_offboard()
    earlier = []
    if is_handing_back:
        harness.controller.stop()
        earlier = harness.run(0.01)
    harness.telemetry_enabled = False
    decisions = earlier + harness.run(3)
    assert list_requests(decisions) == [Mode.POSITION]
    last = [d for d in decisions if d.command.heartbeat][-1]
    assert geometry.compute_horizontal_acceleration_g(last.command.setpoint.q) == 0
    assert {d.command for d in decisions[45:]} == {Command()}


def test_quick_offboard_toggle_resumes_the_same_flight():
    harness = ControllerHarness()
    harness.enter_offboard()
    session, harness.mode = harness.controller.session, Mode.POSITION
    assert {d.command for d in harness.run(0.1)} == {Command()}
    harness.mode = Mode.OFFBOARD
    assert all(d.command.setpoint for d in harness.run(0.3))
    assert harness.controller.session is session


def test_no_heartbeat_restarts_offboard_during_px4_failsafe():
    harness = ControllerHarness()
    harness.enter_offboard()
    harness.mode, harness.failsafe = Mode.ALTITUDE, True
    assert {(d.command, d.reason) for d in harness.run(5)} == {(Command(), "offboard_lost")}


def test_stall_is_not_reported_as_the_pilot():
    harness = ControllerHarness()
    harness.enter_offboard()
    harness.t_us += 330_000
    harness.mode = Mode.ALTITUDE
    assert harness.run(0.1)[-1].reason == "controller_stalled"


def test_competitor_prevents_readiness():
    harness = ControllerHarness()
    harness.controller.set_competitor(True)
    assert {d.command for d in harness.run(5)} == {Command()}
    assert harness.run(0.01)[0].reason == "other_controller"


def test_still_scene_prevents_readiness_only_until_flow_was_confident():
    harness = ControllerHarness()
    confident, harness.flow = harness.flow, replace(harness.flow, confidence=0.0)
    assert harness.run(5)[-1].reason == "flow_unconfirmed"
    still, harness.flow = harness.flow, confident
    harness.run(0.3)
    harness.flow = still
    assert harness.run(10)[-1].state is State.READY


def test_start_height_does_not_make_an_armed_vehicle_on_the_floor_ready():
    harness = ControllerHarness(start_height_m=1.0)
    harness.local_position = replace(harness.local_position, floor_distance_m=math.nan)
    harness.armed = False
    harness.run(2)
    harness.armed = True
    assert {(d.state, d.reason) for d in harness.run(5)} == {(State.NOT_READY, "too_low")}


def test_slowly_growing_backlog_is_stale():
    def delay_flow(harness):
        harness.flow_age_us += 350

    harness = ControllerHarness()
    harness.enter_offboard()
    reasons = [d.reason for d in harness.run(6, delay_flow)]
    assert reasons[400] == "" and reasons[-1] == "flow_stale"


@pytest.mark.parametrize(("climb_m_s", "reason"), [(-0.5, "too_low"), (0.5, "too_high")])
def test_height_limit_starts_hand_back(climb_m_s, reason):
    def climb(harness):
        height_m = harness.local_position.floor_distance_m + climb_m_s / 100
        harness.local_position = LocalPosition(-height_m, -climb_m_s, height_m, 0j)
        harness.flow = replace(harness.flow, divergence_per_s=-2 * climb_m_s / height_m)

    harness = ControllerHarness(ceiling_m=1.75)
    harness.enter_offboard()
    reasons = [d.reason for d in harness.run(1.6, climb)]
    assert reasons[140] == "" and reasons[-1] == reason


def test_lasting_loss_of_z_starts_hand_back():
    harness = ControllerHarness()
    harness.enter_offboard()
    harness.local_position = replace(harness.local_position, down_m=math.nan)
    reasons = [d.reason for d in harness.run(0.6)]
    assert reasons[30] == "" and reasons[-1] == "no_height"


@pytest.mark.parametrize(
    ("limits", "reason", "distance_m"),
    [({"geofence_m": 0.5}, "geofence", 0.42), ({"max_off_path_m": 0.5}, "off_path", 0.5)],
)
def test_horizontal_limits_use_the_flow(limits, reason, distance_m):
    harness = ControllerHarness(**limits)
    harness.flow = replace(harness.flow, v_px_s=20.0)
    harness.enter_offboard()
    reasons = [d.reason for d in harness.run(3)]
    assert reasons.index(reason) * 0.01 * 0.2 == pytest.approx(distance_m, abs=0.04)


@pytest.mark.parametrize(("px4_speed_m_s", "reason"), [(0.28, "geofence"), (2.0, "")])
def test_px4_position_trips_the_fence_only_while_credible(px4_speed_m_s, reason):
    def move(harness):
        position_m = harness.local_position.position_ne_m + px4_speed_m_s / 100
        harness.local_position = replace(harness.local_position, position_ne_m=position_m)

    harness = ControllerHarness(geofence_m=2.0, max_off_path_m=10)
    harness.flow = replace(harness.flow, v_px_s=20.0)
    harness.local_position = replace(harness.local_position, position_ne_m=0j)
    harness.enter_offboard()
    assert harness.run(7.5, move)[-1].reason == reason


def test_height_source_priority_is_range_dist_bottom_z():
    harness = ControllerHarness()
    height = harness.controller.estimator.height
    harness.extra_samples = [Range(2.0)]
    harness.enter_offboard()
    assert (height.source, height.height_m) == ("range", pytest.approx(2.0))
    harness.extra_samples = [Range(math.nan)]
    assert [d.setpoint.throttle for d in harness.run(0.7)] == pytest.approx([0.4] * 70)
    assert (height.source, height.height_m) == ("dist_bottom", pytest.approx(1.0))
    harness.local_position = replace(harness.local_position, floor_distance_m=math.nan)
    assert harness.run(0.3)[-1].state is State.FLYING
    assert (height.source, height.height_m) == ("z", pytest.approx(1.0))


def test_stated_hover_thrust_overrides_px4_estimate():
    harness = ControllerHarness()
    harness.extra_samples = [HoverThrust(0.7)]
    assert harness.enter_offboard().command.setpoint.throttle == pytest.approx(0.4)


def test_cmd_vel_of_any_magnitude_is_clamped():
    harness = ControllerHarness(mission="cmd_vel", max_off_path_m=10)
    harness.enter_offboard()
    harness.run(1, lambda h: h.controller.set_velocity_command(complex(1.7e308, 1.7e308)))
    assert harness.controller.session.mission.velocity_m_s == pytest.approx(0.5 * (1j**0.5))
