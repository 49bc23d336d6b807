"""Pins the encoder and the decoder, separately, to literals copied from PX4.

Sources: the message files of px4_msgs release/1.14 (ffb6e80) and release/1.17 (86d8239), and
src/modules/commander/{px4_custom_mode.h,Commander.cpp} of PX4-Autopilot a6453680.
"""

from types import SimpleNamespace

import numpy as np
import pytest

from speck_flow.core.telemetry import Command, Mode, Range, Status
from speck_flow.interfaces import px4

NAV_STATES = [  # VehicleStatus.msg
    (1, Mode.ALTITUDE),  # NAVIGATION_STATE_ALTCTL
    (2, Mode.POSITION),  # NAVIGATION_STATE_POSCTL
    (4, Mode.OTHER),  # NAVIGATION_STATE_AUTO_LOITER
    (14, Mode.OFFBOARD),  # NAVIGATION_STATE_OFFBOARD
    (18, Mode.LAND),  # NAVIGATION_STATE_AUTO_LAND
]
CUSTOM_MODES = [  # px4_custom_mode.h
    (2, 0, Mode.ALTITUDE),  # PX4_CUSTOM_MAIN_MODE_ALTCTL
    (3, 0, Mode.POSITION),  # PX4_CUSTOM_MAIN_MODE_POSCTL, PX4_CUSTOM_SUB_MODE_POSCTL_POSCTL
    (4, 6, Mode.LAND),  # PX4_CUSTOM_MAIN_MODE_AUTO, PX4_CUSTOM_SUB_MODE_AUTO_LAND
    (6, 0, Mode.OFFBOARD),  # PX4_CUSTOM_MAIN_MODE_OFFBOARD
]


@pytest.mark.parametrize(("nav_state", "mode"), NAV_STATES)
# ARMING_STATE_DISARMED (ARMING_STATE_STANDBY in 1.14) and ARMING_STATE_ARMED
@pytest.mark.parametrize(("arming_state", "armed"), [(1, False), (2, True)])
def test_status_uses_px4_state_numbers(arming_state, armed, nav_state, mode):
    message = SimpleNamespace(arming_state=arming_state, nav_state=nav_state, failsafe=False)
    assert px4.to_telemetry(Status, message) == Status(armed, mode)
    fields = px4.encode_telemetry(Status(armed, mode), 0)
    assert (fields["arming_state"], fields["nav_state"]) == (arming_state, nav_state)


def test_status_decodes_remaining_nav_states_as_other():
    for nav_state in set(range(32)) - {1, 2, 14, 18}:
        message = SimpleNamespace(arming_state=2, nav_state=nav_state, failsafe=False)
        assert px4.to_telemetry(Status, message).mode is Mode.OTHER


@pytest.mark.parametrize(("main_mode", "sub_mode", "mode"), CUSTOM_MODES)
def test_mode_request_uses_px4_custom_mode_numbers(main_mode, sub_mode, mode):
    expected = {
        "command": 176,  # VEHICLE_CMD_DO_SET_MODE
        "param1": 1.0,  # VEHICLE_MODE_FLAG_CUSTOM_MODE_ENABLED
        "param2": float(main_mode),
        "param3": float(sub_mode),
        "target_system": 1,
        "target_component": 1,  # MAVLink's MAV_COMP_ID_AUTOPILOT1
        "source_system": 1,
        "source_component": 191,  # MAVLink's MAV_COMP_ID_ONBOARD_COMPUTER
        "from_external": True,
    }
    assert px4.encode_command(Command(mode_request=mode), 1) == {"mode_request": expected}
    assert px4.to_command("mode_request", SimpleNamespace(**expected)).mode_request is mode


def test_sitl_pilot_messages_use_px4_numbers():
    fields = px4.encode_arm_request(1)
    assert fields["command"] == 400  # VEHICLE_CMD_COMPONENT_ARM_DISARM
    assert fields["param1"] == 1  # ARMING_ACTION_ARM
    assert px4.encode_manual_control(0.0)["data_source"] == 2  # SOURCE_MAVLINK_0


def test_range_uses_px4_downward_orientation():
    reading = {"min_distance": 0.1, "max_distance": 8, "current_distance": 2, "signal_quality": -1}
    decoded = [
        px4.to_telemetry(Range, SimpleNamespace(**reading, timestamp=0, orientation=i))
        for i in range(41)
    ]
    assert np.flatnonzero(decoded).tolist() == [25]  # ROTATION_DOWNWARD_FACING
    assert px4.encode_telemetry(Range(2.0), 0)["orientation"] == 25
