"""Telemetry from the autopilot and commands to it. `t_us` is on the autopilot's clock."""

from dataclasses import dataclass
from enum import Enum

from speck_flow.core.geometry import Quaternion, Vector


class Mode(Enum):
    """The flight modes that the stack distinguishes."""

    POSITION = "position"
    ALTITUDE = "altitude"
    LAND = "land"
    OFFBOARD = "offboard"
    OTHER = "other"


@dataclass(frozen=True)
class Attitude:
    """The attitude `q`, the number of estimator resets, and the rotation of the last reset."""

    t_us: int
    q: Quaternion
    reset_count: int = 0
    reset_delta_q: Quaternion = (1.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Gyro:
    """An IMU sample in the body frame. The specific force is (0, 0, -g) at rest, zero if absent."""

    t_us: int
    rate_frd_rad_s: Vector
    specific_force_frd_m_s2: Vector = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Reset:
    """The number of resets of an estimate, and its change at the last reset."""

    count: int = 0
    delta_m: complex = 0


@dataclass(frozen=True)
class LocalPosition:
    """The autopilot's position estimate in NED. Invalid values are NaN."""

    down_m: float
    velocity_down_m_s: float
    floor_distance_m: float
    position_ne_m: complex
    down_reset: Reset = Reset()
    floor_reset: Reset = Reset()
    position_reset: Reset = Reset()
    t_us: int = 0  # 0 if unknown


@dataclass(frozen=True)
class Range:
    """A reading of the downward rangefinder."""

    distance_m: float  # along the body's down axis; NaN when out of range
    t_us: int = 0  # 0 if unknown


@dataclass(frozen=True)
class HoverThrust:
    """The autopilot's estimate of the throttle at hover, 0 to 1."""

    throttle: float  # NaN while the estimate is invalid


@dataclass(frozen=True)
class Status:
    """The arming state and the flight mode."""

    armed: bool
    mode: Mode
    failsafe: bool = False


@dataclass(frozen=True)
class ControlMode:
    """Whether Offboard control is enabled. PX4 reports a change here sooner than in `Status`."""

    offboard: bool


Telemetry = Attitude | Gyro | LocalPosition | Range | HoverThrust | Status | ControlMode


@dataclass(frozen=True)
class Setpoint:
    """An attitude and a throttle, 0 to 1."""

    q: Quaternion
    throttle: float


@dataclass(frozen=True)
class Command:
    """The messages that one controller step sends to the autopilot."""

    heartbeat: bool = False
    setpoint: Setpoint | None = None
    mode_request: Mode | None = None
