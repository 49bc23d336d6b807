"""The status of one controller step."""

import math
from dataclasses import dataclass

from speck_flow.control.controller import Controller, Decision
from speck_flow.core import geometry

UNKNOWN = complex(math.nan, math.nan)


@dataclass(frozen=True)
class ControllerStatus:
    """The fields of ControllerStatus.msg, which documents them."""

    state: str
    reason: str
    fault: str
    roll_rad: float
    pitch_rad: float
    throttle: float
    hover_thrust: float
    forward_m: float
    right_m: float
    forward_m_s: float
    right_m_s: float
    height_m: float
    height_source: str


def build_status(controller: Controller, decision: Decision) -> ControllerStatus:
    """Build the status of `controller` after the step that returned `decision`."""
    session, height, setpoint = controller.session, controller.estimator.height, decision.setpoint
    roll_rad, pitch_rad, _ = geometry.to_euler_rad(setpoint.q) if setpoint else [math.nan] * 3
    offset_m, velocity_m_s = (session.offset_m, session.velocity_m_s) if session else [UNKNOWN] * 2
    return ControllerStatus(
        state=decision.state.value,
        reason=decision.reason,
        fault=decision.fault.label if decision.fault else "",
        roll_rad=roll_rad,
        pitch_rad=pitch_rad,
        throttle=setpoint.throttle if setpoint else math.nan,
        hover_thrust=session.altitude.hover_thrust if session else math.nan,
        forward_m=offset_m.real,
        right_m=offset_m.imag,
        forward_m_s=velocity_m_s.real,
        right_m_s=velocity_m_s.imag,
        height_m=height.height_m,
        height_source=height.source,
    )
