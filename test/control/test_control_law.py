import cmath
import math
from dataclasses import replace

import numpy as np
import pytest

from speck_flow.control import tilt_lag
from speck_flow.control.settings import ControlSettings
from speck_flow.control.velocity_control import PIController, compute_gain_factor
from support.controller_harness import ControllerHarness

# The floor moves from the nose to the tail in forward flight. Derived by hand, per mounting:
# the image motion (u, v) of flying forward, and of flying to the right.
MOUNTINGS = {
    (0, False): ((0, 1), (-1, 0)),
    (90, False): ((1, 0), (0, 1)),
    (180, False): ((0, -1), (1, 0)),
    (270, False): ((-1, 0), (0, -1)),
    (0, True): ((0, 1), (1, 0)),
    (90, True): ((-1, 0), (0, 1)),
    (180, True): ((0, -1), (-1, 0)),
    (270, True): ((1, 0), (0, -1)),
}


@pytest.mark.parametrize("law", ["velocity", "plain"])
@pytest.mark.parametrize("heading_rad", [0.0, 2.4])
@pytest.mark.parametrize(("yaw_deg", "mirrored"), MOUNTINGS)
def test_controller_brakes_drift_with_any_mounting(
    yaw_deg, mirrored, heading_rad, law, monkeypatch
):
    monkeypatch.setattr("speck_flow.control.offboard_session.EXCITATION_G", 0)
    # In PX4's frames, positive pitch brakes forward motion and negative roll brakes rightward.
    for (u, v), braking in zip(MOUNTINGS[yaw_deg, mirrored], (1j, -1), strict=True):
        harness = ControllerHarness(camera_yaw_deg=yaw_deg, camera_mirrored=mirrored, law=law)
        harness.set_attitude(yaw_rad=heading_rad)
        harness.flow = replace(harness.flow, u_px_s=20.0 * u, v_px_s=20.0 * v)
        harness.enter_offboard()
        roll_rad, pitch_rad, yaw_rad = harness.run_and_get_setpoint_angles(0.5)
        assert cmath.phase(complex(roll_rad, pitch_rad) / braking) == pytest.approx(0, abs=0.05)
        assert yaw_rad == pytest.approx(heading_rad)


def test_plain_law_is_pi_on_pixels_per_window(monkeypatch):
    # The harness has no dynamics, so disable the excitation.
    monkeypatch.setattr("speck_flow.control.offboard_session.EXCITATION_G", 0)
    harness = ControllerHarness(
        law="plain", plain_kp_rad=0.025, plain_ki_rad_s=0.01, max_off_path_m=10
    )
    harness.flow = replace(harness.flow, v_px_s=30.0)
    harness.enter_offboard()
    assert math.tan(harness.run_and_get_setpoint_angles(2)[1]) == pytest.approx(
        0.3 * (0.025 + 0.01 * 2), rel=0.02
    )


def test_pi_integral_does_not_wind_up():
    pi = PIController(kp=1, ki=1, limit=0.2)
    assert [abs(pi.step(5, 0.05)) for _ in range(1000)] == pytest.approx([0.2] * 1000)
    assert pi.step(-0.1, -0.001).real < 0


@pytest.mark.parametrize("height_m", [0.3, 3, 6])
@pytest.mark.parametrize("delay_s", [0.0, 0.03, 0.06])
@pytest.mark.parametrize("lag_s", [0.08, 0.12, 0.18, 0.23, 0.3])
def test_default_gains_keep_the_stated_stability_margin(lag_s, delay_s, height_m):
    s = 1j * np.logspace(-2, 2.5, 3000)
    frequency_rad_s, sample_delay_s = 1.7 / lag_s, 0.015
    attitude_loop = frequency_rad_s**2 / (s * s + 1.7 * frequency_rad_s * s + frequency_rad_s**2)
    plant = attitude_loop * np.exp(-s * (delay_s + sample_delay_s))
    settings, factor = ControlSettings(0.5), compute_gain_factor(height_m)
    gain = factor * tilt_lag.compute_feedback_gain(lag_s + delay_s)
    outer_loop = (settings.kp_per_s * factor**0.5 * s + settings.ki_per_s2 * factor) / s**2
    prediction = 1 + (tilt_lag.PREDICTION_S + 0.01) * s
    return_difference = 1 + plant * (gain * prediction + (1 + gain) * outer_loop)
    phase_rad = np.unwrap(np.angle(return_difference))
    assert phase_rad[-1] - phase_rad[0] == pytest.approx(np.pi, abs=0.1)  # no encirclement
    assert abs(return_difference).min() > 0.3


@pytest.mark.parametrize("lag_s", [0.1, 0.2, 0.35])
def test_tilt_lag_is_identified_in_flight(lag_s):
    compensator, tilt_g = tilt_lag.TiltLagCompensator(0j), 0j
    for t_s in np.arange(1000) / 100:
        command_g = 0.05 * complex(math.sin(2 * t_s), math.sin(3.1 * t_s))
        compensator.update(0.01, command_g, tilt_g)
        tilt_g += (command_g - tilt_g) * 0.01 / lag_s
    assert compensator.lag_s == pytest.approx(lag_s, abs=0.02)
