"""PX4's topics, versions and message fields, for both ends of the link.

Only fields that every release from 1.14 to 1.18 has are required. The message classes are passed
in, so that this module also serves bags, and needs no ROS.
"""

import math
import re
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from speck_flow.control.flow_sensor import FlowReport
from speck_flow.core.geometry import Vector
from speck_flow.core.telemetry import (
    Attitude,
    Command,
    ControlMode,
    Gyro,
    HoverThrust,
    LocalPosition,
    Mode,
    Range,
    Reset,
    Setpoint,
    Status,
    Telemetry,
)
from speck_flow.errors import UserError
from speck_flow.interfaces.body_flow import IntegratedFlow

# Message type and topic. Stock firmware does not export the last two.
TELEMETRY: dict[type, tuple[str, str]] = {
    Attitude: ("VehicleAttitude", "fmu/out/vehicle_attitude"),
    Gyro: ("SensorCombined", "fmu/out/sensor_combined"),
    LocalPosition: ("VehicleLocalPosition", "fmu/out/vehicle_local_position"),
    Status: ("VehicleStatus", "fmu/out/vehicle_status"),
    ControlMode: ("VehicleControlMode", "fmu/out/vehicle_control_mode"),
    Range: ("DistanceSensor", "fmu/out/distance_sensor"),
    HoverThrust: ("HoverThrustEstimate", "fmu/out/hover_thrust_estimate"),
}
COMMANDS = {
    "heartbeat": ("OffboardControlMode", "fmu/in/offboard_control_mode"),
    "setpoint": ("VehicleAttitudeSetpoint", "fmu/in/vehicle_attitude_setpoint"),
    "mode_request": ("VehicleCommand", "fmu/in/vehicle_command"),
}
# Another flow sensor's readings. Stock firmware logs them, but does not export them.
SENSOR_FLOW = ("VehicleOpticalFlow", "fmu/out/vehicle_optical_flow")
LOGGED_SENSOR_FLOW = "vehicle_optical_flow"
# The flow-sensor mode
FLOW_INPUT = ("SensorOpticalFlow", "fmu/in/sensor_optical_flow")
ESTIMATOR_FLAGS = ("EstimatorStatusFlags", "fmu/out/estimator_status_flags")
# SITL. Stock firmware does not export the ground truth.
MANUAL_CONTROL = ("ManualControlSetpoint", "fmu/in/manual_control_input")
TRUE_ATTITUDE = ("VehicleAttitude", "fmu/out/vehicle_attitude_groundtruth")
TRUE_POSITION = ("VehicleLocalPosition", "fmu/out/vehicle_local_position_groundtruth")

ARMING_STATE_ARMED, ARMING_STATE_DISARMED = 2, 1
ROTATION_DOWNWARD_FACING = 25
VEHICLE_CMD_DO_SET_MODE, VEHICLE_CMD_COMPONENT_ARM_DISARM = 176, 400
SOURCE_MAVLINK_0 = 2  # the first MAVLink source of manual control
MAV_COMP_ID_ONBOARD_COMPUTER = 191
NAV_STATES = {Mode.ALTITUDE: 1, Mode.POSITION: 2, Mode.OTHER: 4, Mode.OFFBOARD: 14, Mode.LAND: 18}
CUSTOM_MODES = {  # main mode and sub mode, from px4_custom_mode.h
    Mode.ALTITUDE: (2, 0),
    Mode.POSITION: (3, 0),
    Mode.LAND: (4, 6),
    Mode.OFFBOARD: (6, 0),
}
MODE_BY_NAV_STATE = {number: mode for mode, number in NAV_STATES.items()}
MODE_BY_CUSTOM_MODE = {numbers: mode for mode, numbers in CUSTOM_MODES.items()}

# The fields that `to_telemetry`, `to_command` and the system ID need, with their default values.
FIELD_DEFAULTS: dict[str, dict[str, Any]] = {
    "VehicleAttitude": {
        "timestamp_sample": 0,
        "q": np.zeros(4),
        "delta_q_reset": np.zeros(4),
        "quat_reset_counter": 0,
    },
    "SensorCombined": {"timestamp": 0, "gyro_rad": np.zeros(3), "accelerometer_m_s2": np.zeros(3)},
    "VehicleLocalPosition": {
        **dict.fromkeys(("xy_valid", "z_valid", "v_z_valid", "dist_bottom_valid"), False),
        **dict.fromkeys(("x", "y", "z", "vz", "dist_bottom", "delta_z"), 0.0),
        **dict.fromkeys(("xy_reset_counter", "z_reset_counter", "dist_bottom_reset_counter"), 0),
        "delta_xy": np.zeros(2),
        "timestamp_sample": 0,
    },
    "VehicleStatus": {"arming_state": 0, "nav_state": 0, "system_id": 0, "failsafe": False},
    "VehicleControlMode": {"flag_control_offboard_enabled": False},
    "DistanceSensor": {
        **dict.fromkeys(("min_distance", "max_distance", "current_distance"), 0.0),
        "signal_quality": 0,
        "orientation": 0,
        "timestamp": 0,
    },
    "HoverThrustEstimate": {"hover_thrust": 0.0, "valid": False},
    "OffboardControlMode": {"attitude": False},
    "VehicleAttitudeSetpoint": {"q_d": np.zeros(4), "thrust_body": np.zeros(3)},
    "VehicleCommand": {"command": 0, "param2": 0.0, "param3": 0.0, "target_system": 0},
}


def build_message(message_type: str, fields: Mapping[str, Any]) -> SimpleNamespace:
    """Build an object that the decoders accept in place of a ROS message.

    Args:
        message_type: A key of `FIELD_DEFAULTS`.
        fields: Values by PX4's field names. An array is any sequence. Absent fields take their
            defaults, and unused ones are ignored.

    Raises:
        UserError: A value has the wrong type or length.
    """
    values = FIELD_DEFAULTS[message_type].copy()
    for name, value in fields.items():
        if (default := values.get(name)) is None:
            continue
        is_array = type(default) is np.ndarray
        try:
            values[name] = (
                np.array(value, float).reshape(default.shape) if is_array else type(default)(value)
            )
        except (TypeError, ValueError, OverflowError):
            raise UserError(
                f"{name} of {message_type} is {value!r}",
                f"give a sequence of {len(default)} numbers" if is_array else "give one number",
            ) from None
    return SimpleNamespace(**values)


def resolve_versioned_endpoint(px4_msgs: Any, entry: tuple[str, str]) -> tuple[type, str]:
    """Return the class in `px4_msgs` and the versioned topic of `entry`, a (type, topic) pair."""
    message_class = getattr(px4_msgs, entry[0])
    version = getattr(message_class, "MESSAGE_VERSION", 0)
    return message_class, f"{entry[1]}_v{version}" if version else entry[1]


def list_topic_names() -> list[str]:
    """List the topics of a flight, with every version suffix."""
    entries = *TELEMETRY.values(), *COMMANDS.values(), SENSOR_FLOW, FLOW_INPUT, ESTIMATOR_FLAGS
    suffixes = "", *(f"_v{version}" for version in range(1, 10))
    return [topic + suffix for _, topic in entries for suffix in suffixes]


def strip_version_suffix(topic: str) -> str:
    """Return `topic` without its version suffix."""
    return re.sub(r"_v\d+$", "", topic)


def to_integrated_flow(message: Any) -> IntegratedFlow:
    """Decode a VehicleOpticalFlow `message`."""
    angles_rad = float(message.pixel_flow[0]), float(message.pixel_flow[1])
    span_us = message.integration_timespan_us
    return IntegratedFlow(
        message.timestamp_sample, span_us, *angles_rad, message.quality, message.distance_m
    )


def decode_logged_flow(columns: dict[str, Any]) -> list[IntegratedFlow]:
    """Decode the `columns` of a ULog's vehicle_optical_flow data set."""
    names = ("timestamp_sample", "integration_timespan_us", "pixel_flow[0]", "pixel_flow[1]")
    lists = (columns[name].tolist() for name in (*names, "quality", "distance_m"))
    return [IntegratedFlow(*row) for row in zip(*lists, strict=True)]


def encode_integrated_flow(angles: IntegratedFlow) -> dict[str, Any]:
    """Encode `angles` as the fields of VehicleOpticalFlow."""
    return {
        "timestamp": angles.t_us,
        "timestamp_sample": angles.t_us,
        "integration_timespan_us": angles.span_us,
        "pixel_flow": (angles.integrated_x_rad, angles.integrated_y_rad),
        "quality": angles.quality,
        "distance_m": angles.distance_m,
    }


def to_telemetry(telemetry_type: type, message: Any) -> Telemetry | None:
    """Decode `message` as `telemetry_type`. Return None for a range that is not downward."""
    if telemetry_type is Attitude:
        q, reset = tuple(message.q.tolist()), tuple(message.delta_q_reset.tolist())
        return Attitude(message.timestamp_sample, q, message.quat_reset_counter, reset)
    if telemetry_type is Gyro:
        rate, force = message.gyro_rad.tolist(), message.accelerometer_m_s2.tolist()
        return Gyro(message.timestamp, tuple(rate), tuple(force))
    if telemetry_type is LocalPosition:
        return LocalPosition(
            message.z if message.z_valid else math.nan,
            message.vz if message.v_z_valid else math.nan,
            message.dist_bottom if message.dist_bottom_valid else math.nan,
            complex(message.x, message.y) if message.xy_valid else complex(math.nan),
            Reset(message.z_reset_counter, message.delta_z),
            Reset(getattr(message, "dist_bottom_reset_counter", 0)),  # from 1.16
            Reset(message.xy_reset_counter, complex(*message.delta_xy.tolist())),
            message.timestamp_sample,
        )
    if telemetry_type is Status:
        return Status(
            message.arming_state == ARMING_STATE_ARMED,
            MODE_BY_NAV_STATE.get(message.nav_state, Mode.OTHER),
            message.failsafe,
        )
    if telemetry_type is ControlMode:
        return ControlMode(message.flag_control_offboard_enabled)
    if telemetry_type is Range:
        valid = (
            message.min_distance <= message.current_distance <= message.max_distance
            and message.signal_quality != 0
        )
        distance_m = message.current_distance if valid else math.nan
        return (
            Range(distance_m, message.timestamp)
            if message.orientation == ROTATION_DOWNWARD_FACING
            else None
        )
    return HoverThrust(message.hover_thrust if message.valid else math.nan)


def encode_command(command: Command, system_id: int) -> dict[str, dict[str, Any]]:
    """Encode `command` for vehicle `system_id`, as message fields by their key in `COMMANDS`.

    Timestamps stay zero, which PX4 replaces with the arrival time. PX4 drops a setpoint that is
    stamped no later than the previous one, and its clock differs from the host's.
    """
    fields: dict[str, dict[str, Any]] = {}
    if setpoint := command.setpoint:
        fields["setpoint"] = {"q_d": setpoint.q, "thrust_body": (0.0, 0.0, -setpoint.throttle)}
    if command.heartbeat:
        fields["heartbeat"] = {"attitude": True}
    if command.mode_request:
        main, sub = CUSTOM_MODES[command.mode_request]
        fields["mode_request"] = _encode_vehicle_command(
            VEHICLE_CMD_DO_SET_MODE, (1, main, sub), system_id
        )
    return fields


def _encode_vehicle_command(number: int, params: tuple[int, ...], system_id: int) -> dict[str, Any]:
    return {
        "command": number,
        **{f"param{index}": float(value) for index, value in enumerate(params, 1)},
        "target_system": system_id,
        "target_component": 1,
        "source_system": system_id,
        "source_component": MAV_COMP_ID_ONBOARD_COMPUTER,
        "from_external": True,
    }


def encode_arm_request(system_id: int) -> dict[str, Any]:
    """Encode an arm request to vehicle `system_id`. For SITL only: a `Command` cannot arm."""
    return _encode_vehicle_command(VEHICLE_CMD_COMPONENT_ARM_DISARM, (1,), system_id)


def encode_manual_control(throttle_stick: float, tilt_stick: complex = 0j) -> dict[str, Any]:
    """Encode ManualControlSetpoint with sticks of -1 to 1. `tilt_stick` is forward + i right."""
    return {
        "valid": True,
        "data_source": SOURCE_MAVLINK_0,
        "throttle": throttle_stick,
        "pitch": tilt_stick.real,
        "roll": tilt_stick.imag,
    }


def encode_flow_report(report: FlowReport) -> dict[str, Any]:
    """Encode `report` as the fields of SensorOpticalFlow.

    The limits are NaN, so PX4 uses its parameters; zero would stop all fusion.
    """
    return {
        "pixel_flow": report.flow_frd_rad,
        "delta_angle": report.rotation_frd_rad,
        "delta_angle_available": True,
        "integration_timespan_us": report.span_us,
        "quality": report.quality,
        **dict.fromkeys(("max_flow_rate", "min_ground_distance", "max_ground_distance"), math.nan),
    }


def is_fusing_flow(flags: Any) -> bool:
    """Return whether the EstimatorStatusFlags `flags` report optical flow fusion."""
    return flags.cs_opt_flow


def to_position(message: Any) -> tuple[int, Vector, Vector]:
    """Decode VehicleLocalPosition as time in us, NED position in m and velocity in m/s.

    The validity flags are ignored.
    """
    return (
        message.timestamp_sample,
        (message.x, message.y, message.z),
        (message.vx, message.vy, message.vz),
    )


def read_system_id(status: Any) -> int:
    """Return the MAVLink system ID in the VehicleStatus message `status`."""
    return status.system_id


def to_command(key: str, message: Any) -> Command:
    """Decode `message`, of the type `COMMANDS[key]`, as the simulated autopilot does."""
    if key == "heartbeat":
        return Command(heartbeat=message.attitude)
    if key == "setpoint":
        return Command(
            setpoint=Setpoint(tuple(message.q_d.tolist()), -float(message.thrust_body[2]))
        )
    mode = MODE_BY_CUSTOM_MODE.get((round(message.param2), round(message.param3)))
    return Command(
        mode_request=mode
        if message.command == VEHICLE_CMD_DO_SET_MODE and message.target_system <= 1
        else None
    )


def encode_telemetry(sample: Telemetry, t_us: int) -> dict[str, Any]:
    """Encode `sample` as message fields. `t_us` stamps a sample that has no time of its own."""
    fields: dict[str, Any]
    match sample:
        case Attitude():
            fields = {
                "timestamp_sample": sample.t_us,
                "q": sample.q,
                "delta_q_reset": sample.reset_delta_q,
                "quat_reset_counter": sample.reset_count,
            }
        case Gyro():
            fields = {
                "gyro_rad": sample.rate_frd_rad_s,
                "accelerometer_m_s2": sample.specific_force_frd_m_s2,
            }
        case LocalPosition():
            fields = {
                "timestamp_sample": sample.t_us,
                "z_reset_counter": sample.down_reset.count,
                "delta_z": float(sample.down_reset.delta_m.real),
                "z_valid": math.isfinite(sample.down_m),
                "z": sample.down_m,
                "v_z_valid": math.isfinite(sample.velocity_down_m_s),
                "vz": sample.velocity_down_m_s,
            }
            if math.isfinite(sample.floor_distance_m):
                fields |= {"dist_bottom_valid": True, "dist_bottom": sample.floor_distance_m}
            if math.isfinite(abs(position_m := sample.position_ne_m)):
                fields |= {"xy_valid": True, "x": position_m.real, "y": position_m.imag}
        case Status():
            arming = ARMING_STATE_ARMED if sample.armed else ARMING_STATE_DISARMED
            fields = {
                "arming_state": arming,
                "nav_state": NAV_STATES[sample.mode],
                "system_id": 1,
                "failsafe": sample.failsafe,
            }
        case ControlMode():
            fields = {"flag_armed": True, "flag_control_offboard_enabled": sample.offboard}
        case Range():
            fields = {
                "orientation": ROTATION_DOWNWARD_FACING,
                "min_distance": 0.02,
                "max_distance": 12.0,
            }
            if math.isfinite(sample.distance_m):
                fields |= {"current_distance": sample.distance_m, "signal_quality": 100}
        case HoverThrust():
            fields = {"hover_thrust": sample.throttle, "valid": True}
    return {"timestamp": getattr(sample, "t_us", 0) or t_us, **fields}
