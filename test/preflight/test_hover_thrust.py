import math

import pytest

from speck_flow.errors import UserError
from speck_flow.interfaces.hover_thrust import read_hover_thrust
from support.preflight_data import write_log

CLAMP_PARAMETERS = {"MPC_THR_HOVER": 0.5, "HTE_THR_RANGE": 0.2}
CLAMPED_ESTIMATES = [(0.3, True)] * 100


def make_flight(airborne_count, thrust, roll_rad=0.0):
    """Return topics at 10 Hz: 30 s at idle on the ground, then `airborne_count` in the air."""
    land_states = [(1, 1)] * 300 + [(0, 0)] * airborne_count
    return {
        "vehicle_thrust_setpoint:float[3] xyz": [(0, 0, -0.12)] * 300
        + [(0, 0, -thrust)] * airborne_count,
        "vehicle_land_detected:float landed;float ground_contact": land_states,
        "vehicle_attitude:float[4] q": [(math.cos(roll_rad / 2), math.sin(roll_rad / 2), 0, 0)],
    }


@pytest.mark.parametrize("estimates", [(), CLAMPED_ESTIMATES])
@pytest.mark.parametrize("roll_rad", [0.0, 0.4])
def test_hover_thrust_is_vertical_thrust_in_the_air(tmp_path, estimates, roll_rad):
    topics = make_flight(100, 0.22 / math.cos(roll_rad), roll_rad)
    log = write_log(tmp_path / "hover.ulg", CLAMP_PARAMETERS, estimates, topics=topics)
    assert read_hover_thrust(log).hover_thrust == 0.22


def test_hover_thrust_needs_time_in_the_air(tmp_path):
    with pytest.raises(UserError, match=r"2\.0 s in the air"):
        read_hover_thrust(write_log(tmp_path / "hop.ulg", topics=make_flight(20, 0.3)))


def test_hover_thrust_rejects_clamped_estimate(tmp_path):
    with pytest.raises(UserError, match="clamped"):
        read_hover_thrust(write_log(tmp_path / "hover.ulg", CLAMP_PARAMETERS, CLAMPED_ESTIMATES))
