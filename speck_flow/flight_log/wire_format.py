"""The names that a flight log stores, apart from the Python names that they map to.

Stored logs depend on every wire name here: never change or remove one. To rename a Python field,
change the key of its line. To add a field, give it a default and add a line; logs that predate it
decode to that default. docs/logs.md describes the format.
"""

from enum import Enum
from typing import NamedTuple

from speck_flow.core import telemetry
from speck_flow.core.signals import MeanFlow

FORMAT_NAME = "speck_flow.log"
FORMAT_VERSION = 2  # adds the accelerometer, sample times, flow age, failsafe and COMPETITOR

# Python name: key in a manifest part
MANIFEST_KEYS = {
    "format": "format",
    "version": "version",
    "node": "node",
    "parameters": "parameters",
    "definitions": "definitions",
    "sim_time": "sim_time",
    "model_sha256": "model_sha256",
    "model_file": "model_base64",
    "summary": "summary",
}


class InputKind(str, Enum):
    """The tag of a controller input. Each value is a wire name."""

    TELEMETRY = "observe"
    VELOCITY_COMMAND = "steer"
    COMPETITOR = "competitor"
    STOP = "stop"
    STEP = "step"


class WireType(NamedTuple):
    """The JSON object that stores instances of one class."""

    name: str  # stored under TYPE_KEY
    field_keys: dict[str, str]  # Python attribute: JSON key, in the order of writing


TYPE_KEY = "type"
WIRE_TYPES: dict[type, WireType] = {
    telemetry.Attitude: WireType(
        "Attitude",
        {
            "t_us": "t_us",
            "q": "q",
            "reset_count": "resets",
            "reset_delta_q": "last_reset",
        },
    ),
    telemetry.Gyro: WireType(
        "Gyro",
        {
            "t_us": "t_us",
            "rate_frd_rad_s": "rate_frd_rad_s",
            "specific_force_frd_m_s2": "specific_force_frd_m_s2",
        },
    ),
    telemetry.Reset: WireType(
        "Reset",
        {
            "count": "count",
            "delta_m": "step_m",
        },
    ),
    telemetry.LocalPosition: WireType(
        "LocalPosition",
        {
            "down_m": "down_m",
            "velocity_down_m_s": "sink_m_s",
            "floor_distance_m": "floor_distance_m",
            "position_ne_m": "position_ne_m",
            "down_reset": "down_reset",
            "floor_reset": "floor_reset",
            "position_reset": "position_reset",
            "t_us": "t_us",
        },
    ),
    telemetry.Range: WireType("Range", {"distance_m": "distance_m", "t_us": "t_us"}),
    telemetry.HoverThrust: WireType("HoverThrust", {"throttle": "throttle"}),
    telemetry.Status: WireType(
        "Status",
        {
            "armed": "armed",
            "mode": "mode",
            "failsafe": "failsafe",
        },
    ),
    telemetry.ControlMode: WireType("ControlMode", {"offboard": "offboard"}),
    MeanFlow: WireType(
        "MeanFlow",
        {
            "t_us": "t_us",
            "sequence": "sequence",
            "u_px_s": "u_px_s",
            "v_px_s": "v_px_s",
            "divergence_per_s": "divergence_per_s",
            "roll_rad_s": "roll_rad_s",
            "confidence": "confidence",
            "drift_u_px": "drift_u_px",
            "drift_v_px": "drift_v_px",
            "drift_zoom": "drift_zoom",
        },
    ),
    complex: WireType("complex", {"real": "real", "imag": "imag"}),
}

MODE_TYPE_NAME = "Mode"
MODE_VALUE_KEY = "value"
MODE_VALUES = {
    telemetry.Mode.POSITION: "position",
    telemetry.Mode.ALTITUDE: "altitude",
    telemetry.Mode.LAND: "land",
    telemetry.Mode.OFFBOARD: "offboard",
    telemetry.Mode.OTHER: "other",
}
