import array
import re
import runpy
from collections import deque
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

from speck_flow import FlightStack, load_model
from speck_flow.chip.emulator import Emulator
from speck_flow.chip.encoder import Encoder
from speck_flow.errors import UserError
from speck_flow.flow.model import find_model
from speck_flow.flow.pipeline import FlowPipeline
from speck_flow.sim.sample_events import FLOW_PX_S, simulate_translation_events

EXAMPLE_PATH = Path(__file__).parents[1] / "examples/custom_simulator.py"
CONTROLLER = {"hover_thrust": 0.4, "camera_yaw_deg": 0, "camera_mirrored": False, "focal_px": 100}
EVENT_DTYPE = [("t", "i8"), ("x", "u2"), ("y", "u2"), ("p", "u1")]
NO_EVENTS = np.zeros(0, EVENT_DTYPE)
HEARTBEAT = "fmu/in/offboard_control_mode", {"attitude": True}


@cache
def get_windows():
    return simulate_translation_events(60)


def to_structured(events, dtype=EVENT_DTYPE, offset_us=0):
    structured = np.zeros(len(events), dtype)
    structured["t"], structured["p"] = events.t_us + offset_us, events.polarity
    structured["x"], structured["y"] = events.x, events.y
    return structured


def create_stack(**controller):
    return FlightStack({"controller": CONTROLLER | controller})


def create_confident_stack():
    """Return a stack whose empty windows count as confident, zero flow."""
    return FlightStack({"controller": CONTROLLER}, flow_transform=partial(replace, confidence=0.9))


def send_hover_telemetry(stack, now_us, offboard=False, to_sequence=tuple, **status):
    position = {"z": -1, "z_valid": True, "v_z_valid": True}
    for topic, fields in {
        "vehicle_attitude": {"q": to_sequence([1, 0, 0, 0])},
        "sensor_combined": {"gyro_rad": to_sequence([0, 0, 0]), "accelerometer_m_s2": (0, 0, -9.8)},
        "vehicle_local_position": position | {"dist_bottom": 1.0, "dist_bottom_valid": True},
        "vehicle_status": {"arming_state": 2, "nav_state": 14 if offboard else 1, **status},
        "vehicle_control_mode": {"flag_control_offboard_enabled": offboard},
        "battery_status": {"voltage_v": 16.0},
    }.items():
        stack.receive_message(now_us, f"fmu/out/{topic}", fields)


def run_until_flying(stack, **telemetry_options):
    """Hover for 3.2 s, then enter Offboard at 3.21 s; return the first output in flight."""
    for now_us in range(10_000, 3_200_001, 10_000):
        send_hover_telemetry(stack, now_us, **telemetry_options)
        output = stack.process_window(now_us, NO_EVENTS)
    assert (output.status.state, output.messages) == ("ready", [HEARTBEAT])
    send_hover_telemetry(stack, 3_210_000, True, **telemetry_options)
    return stack.process_window(3_210_000, NO_EVENTS)


def test_example_hovers_in_its_own_simulator(capsys):
    runpy.run_path(str(EXAMPLE_PATH), run_name="__main__")
    match = re.fullmatch(r"mission_complete: maximum excursion (\S+) m\n", capsys.readouterr().out)
    assert match and float(match[1]) < 0.15


@pytest.mark.parametrize("to_sequence", [list, np.float32, deque, lambda v: array.array("f", v)])
def test_stack_flies_on_minimal_messages_of_any_sequence_type(to_sequence):
    output = run_until_flying(create_confident_stack(), to_sequence=to_sequence)
    setpoint = dict(output.messages)["fmu/in/vehicle_attitude_setpoint"]
    assert output.status.state == "flying" and HEARTBEAT in output.messages
    assert setpoint["q_d"] == pytest.approx((1, 0, 0, 0))
    assert setpoint["thrust_body"] == pytest.approx((0, 0, -0.4))


@pytest.mark.parametrize(("status", "system_id"), [({}, 1), ({"system_id": 7}, 7)])
def test_watchdog_starts_hand_back_without_windows(status, system_id):
    stack = create_confident_stack()
    run_until_flying(stack, **status)
    early = stack.process_window(3_220_000, None)
    assert (early.messages, early.mean_flow, early.spike_count) == ([], None, 0)
    assert early.status.state == "flying" and not early.controller_stepped
    send_hover_telemetry(stack, 3_800_000, True, **status)
    late = stack.process_window(3_800_000, None)
    assert (late.status.state, late.status.reason) == ("handing_back", "flow_stale")
    assert dict(late.messages)["fmu/in/vehicle_command"]["target_system"] == system_id


def test_first_watchdog_step_has_a_status():
    assert create_stack().process_window(0, None).status.fault == "px4_silent"


@pytest.mark.parametrize(
    ("dtype", "event_offset_us", "host_offset_us"),
    [
        (EVENT_DTYPE, 0, 0),
        ([("p", "?"), ("y", "i1"), ("x", "i1"), ("t", "u4")], 3_000_004_321, 1_234),
        ([("t", ">u8"), ("x", "u8"), ("y", ">i4"), ("p", "i8"), ("id", "f4")], 77, 10**15 + 7),
    ],
)
def test_flow_is_independent_of_dtypes_and_clocks(dtype, event_offset_us, host_offset_us):
    stack, pipeline = create_stack(), FlowPipeline(load_model())
    emulator = Emulator(Encoder.from_records(load_model().encoder))
    for index, events in enumerate(get_windows()):
        end_us = (index + 1) * 10_000
        ((_, expected),) = pipeline.step(events, end_us - 10_000, end_us)
        structured = to_structured(events, dtype, event_offset_us)
        output = stack.process_window(end_us + host_offset_us, structured)
        assert output.mean_flow == replace(expected, t_us=end_us + host_offset_us)
        assert output.spike_count == len(emulator.step(events).neuron)


def test_event_order_and_off_polarity_encoding_do_not_change_flow():
    stacks = create_stack(), create_stack()
    for index, events in enumerate(get_windows()[:10]):
        ordered = to_structured(events, [*EVENT_DTYPE[:3], ("p", "i1")])
        ordered["t"] = np.arange(len(ordered))
        reordered = ordered[::-1].copy()
        reordered["p"] = 2 * reordered["p"] - 1
        expected = stacks[0].process_window(index * 10_000, ordered).mean_flow
        assert stacks[1].process_window(index * 10_000, reordered).mean_flow == expected


def test_late_and_missing_windows_keep_their_time_and_sequence():
    stack = create_stack()
    for index, events in enumerate(get_windows()):
        if index in (30, 31, 45):
            continue
        end_us = 3_333 + index * 10_000 + 400 * (index % 3)
        flow = stack.process_window(end_us + 25_000, to_structured(events), end_us).mean_flow
        assert (flow.t_us, flow.sequence) == (end_us, index)
    assert (flow.u_px_s, flow.v_px_s) == pytest.approx(FLOW_PX_S, rel=0.25)
    duplicate = stack.process_window(end_us + 26_000, to_structured(events), end_us)
    assert (duplicate.mean_flow, duplicate.spike_count) == (None, 0)
    after_gap = stack.process_window(end_us + 3_600_000_000, NO_EVENTS)
    assert after_gap.mean_flow.sequence == index + 360_000


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([(0, 1, 2, 1)], "is a list"),
        (np.zeros((3, 4), int), "shape"),
        (np.zeros(3, EVENT_DTYPE[:3]), "dtype"),
        (np.zeros(3, [("t", "f8"), *EVENT_DTYPE[1:]]), "field t .* float64"),
        (np.array([(0, 128, 0, 0)], EVENT_DTYPE), "field x .* 128"),
        (np.array([(0, 0, -65_536, 0)], [(name, "i8") for name in "txyp"]), "field y .* -65536"),
        (np.array([(0, 0, 0, 2)], EVENT_DTYPE), "field p .* 2"),
    ],
)
def test_invalid_events_raise_user_error(events, cause):
    stack = create_stack()
    with pytest.raises(UserError, match=cause):
        stack.process_window(10_000, events)
    assert stack.process_window(10_000, NO_EVENTS).mean_flow.sequence == 0


def test_invalid_times_and_fields_raise_user_error():
    stack = create_stack()
    stack.process_window(20_000, None)
    with pytest.raises(UserError, match="now_us decreased"):
        stack.process_window(10_000, None)
    with pytest.raises(UserError, match="window_end_us"):
        stack.process_window(30_000, NO_EVENTS, 40_000)
    with pytest.raises(UserError, match=r"q of VehicleAttitude .* 4 numbers"):
        stack.receive_message(30_000, "fmu/out/vehicle_attitude", {"q": (1, 0, 0)})


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({}, "hover_thrust"),
        (CONTROLLER, "the nodes are"),
        ({"controller": CONTROLLER | {"gain": 1}}, "no setting gain"),
        ({"controller": CONTROLLER, "mean_flow": {"weighting": "median"}}, "weighting"),
        ({"controller": CONTROLLER, "speck_reader": {"model": "absent.npz"}}, "absent.npz"),
    ],
)
def test_invalid_parameters_raise_user_error(parameters, cause):
    with pytest.raises(UserError, match=cause):
        FlightStack(parameters)


def test_model_may_be_a_name_a_path_or_a_model():
    parameters = {"controller": CONTROLLER | {"focal_px": np.float32(100)}}
    path, events = find_model("paper"), to_structured(get_windows()[0])
    default, *others = (
        FlightStack(parameters, model).process_window(0, events).mean_flow
        for model in ("default", "paper", path, str(path), load_model(path))
    )
    assert len(set(others)) == 1 and default not in others


def test_window_ms_parameter_sets_window_length():
    parameters = {"controller": CONTROLLER, "speck_reader": {"window_ms": 5}}
    assert FlightStack(parameters).window_us == 5_000
