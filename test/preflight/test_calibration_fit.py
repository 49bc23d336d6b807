"""`fit_calibration` on the simulator's exact flow, where the truth is the lens's calibration."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speck_flow.core.signals import MeanFlow
from speck_flow.errors import UserError
from speck_flow.estimation.camera import predict_rotation_flow_rad_s, to_body_flow_rad_s
from speck_flow.events.source import Imu
from speck_flow.preflight.calibration import GYRO_LAG_S, fit_calibration
from speck_flow.sim.rocking import Rocking, sample_rocking_conditions
from support.preflight_data import (
    DRONE,
    HAND,
    assert_within_tolerance,
    compute_calibration_errors,
    make_lens_calibration,
)

TRUTH = make_lens_calibration(DRONE, HAND)


@cache
def simulate_exact_flow(hand=HAND):
    rocking = Rocking(DRONE, hand, 20)
    return rocking.compute_exact_flows(), rocking.imu, rocking.lever_arm_ratio


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.integers(-180, 180), st.integers(60, 400), st.integers(-30, 120))
def test_fit_recovers_any_calibration(seed, yaw_deg, focal_px, lag_ms):
    scenario, hand = sample_rocking_conditions(seed)
    scenario = replace(scenario, floor="blank", camera_yaw_deg=yaw_deg, focal_px=focal_px)
    hand = replace(hand, link_delay_s=-lag_ms / 1000)

    def fit(duration_s):
        rocking = Rocking(scenario, hand, duration_s)
        return fit_calibration(rocking.compute_exact_flows(), rocking.imu, rocking.lever_arm_ratio)

    try:
        result = fit(20)
    except UserError as error:  # an uncertain fit is refused, and its remedy must then work
        assert "--duration 40" in error.remedy
        result = fit(40)
    assert_within_tolerance(result.mounting, make_lens_calibration(scenario, hand))


def test_fit_makes_derotation_cancel():
    flows, imu, _ = simulate_exact_flow(replace(HAND, camera_frd_m=(0, 0, 0), unsteadiness=0))
    mounting = fit_calibration(flows, imu).mounting
    midpoints_us = np.array([f.t_us for f in flows]) - 5000 - 1e6 * mounting.flow_delay_s
    rates = [
        np.interp(midpoints_us, imu.t_us - 1e6 * GYRO_LAG_S, axis) for axis in imu.gyro_rad_s.T
    ]
    predicted_flow = np.array(
        [predict_rotation_flow_rad_s(rate, mounting.focal_px) for rate in np.transpose(rates)]
    )
    measured_flow = np.array([to_body_flow_rad_s(flow, mounting) for flow in flows])
    assert np.std(measured_flow - predicted_flow) < 0.02 * np.std(measured_flow)


def test_fit_overestimates_focal_length_without_lever_arm():
    flows, imu, lever_arm_ratio = simulate_exact_flow(replace(HAND, camera_frd_m=(0, 0, 0.13)))
    assert compute_calibration_errors(fit_calibration(flows, imu).mounting, TRUTH)[1] > 0.09
    assert_within_tolerance(fit_calibration(flows, imu, lever_arm_ratio).mounting, TRUTH)


def test_fit_ignores_gaps_and_non_finite_samples():
    flows, imu, lever_arm_ratio = simulate_exact_flow()
    flows = [*flows[:300], replace(flows[300], u_px_s=np.nan), *flows[340:]]
    rates = imu.gyro_rad_s.copy()
    rates[900:1000] = np.nan
    retained_indices = np.r_[0:1500, 1499, 1560 : len(rates)]
    result = fit_calibration(
        flows, Imu(imu.t_us[retained_indices], rates[retained_indices]), lever_arm_ratio
    )
    assert_within_tolerance(result.mounting, TRUTH)


def test_fit_adds_latency_to_delay():
    assert compute_calibration_errors(
        fit_calibration(*simulate_exact_flow(), latency_s=0.02).mounting, TRUTH
    )[2] == pytest.approx(0.02, 0.05)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rate_rad_s": (0, 0, 0)}, "too little motion"),
        ({"rate_rad_s": (0.08, 0.08, 0.05)}, "too little motion"),
        ({"rate_rad_s": (0.02, 0.02, 1.0)}, "too little motion"),
        ({"rate_rad_s": (0.9, 0.05, 0.1)}, "one axis only"),
        ({"rate_rad_s": (0.05, 0.9, 0.1)}, "one axis only"),
        ({"unsteadiness": 8}, "uncertain by"),
        ({"unsteadiness": 40}, "explains only"),
        ({"link_delay_s": -0.33}, "share a clock"),  # half a period resembles 180 degrees
        ({"link_delay_s": 0.2}, "share a clock"),
    ],
)
def test_fit_rejects_poor_motion(changes, cause):
    with pytest.raises(UserError, match=cause):
        fit_calibration(*simulate_exact_flow(replace(HAND, **changes)))


def test_fit_rejects_single_diagonal_axis():
    flows, imu, _ = simulate_exact_flow()
    with pytest.raises(UserError, match="one axis only"):
        fit_calibration(flows, replace(imu, gyro_rad_s=imu.gyro_rad_s[:, [0, 0, 2]]))


def test_fit_rejects_circular_motion():
    rng, t_us = np.random.default_rng(0), np.arange(1, 2000) * 10_000
    rate = 0.8 * np.exp(2j * np.pi * 1.5e-6 * t_us)
    noise = rng.normal(0, 0.01, (2, len(t_us), 3))
    imu = Imu(t_us, np.c_[rate.real, rate.imag, 0 * t_us] + noise[0])
    measured_px_s = 100 * (np.c_[rate.real, rate.imag] + 3 * noise[1, :, :2])
    flows = [MeanFlow(t, 0, u, v, 0, 0, 1) for t, (u, v) in zip(t_us, measured_px_s, strict=True)]
    with pytest.raises(UserError, match="in circles"):
        fit_calibration(flows, imu)


@pytest.mark.parametrize(
    ("corrupt_flows", "cause"),
    [
        (lambda flows: [], r"only 0\.0 s"),
        (lambda flows: flows[:300], r"only 2\.\d s"),
        (lambda flows: [replace(f, u_px_s=0, v_px_s=0) for f in flows], "explains only 0%"),
        (lambda flows: [replace(f, u_px_s=0) for f in flows], "explains only"),  # looks forward
        (lambda flows: [replace(f, t_us=f.t_us - 3_000_000) for f in flows], "explains only"),
        (lambda fs: [replace(f, u_px_s=f.u_px_s / 9, v_px_s=f.v_px_s / 9) for f in fs], "no lens"),
    ],
)
def test_fit_rejects_invalid_flow(corrupt_flows, cause):
    flows, imu, _ = simulate_exact_flow()
    with pytest.raises(UserError, match=cause):
        fit_calibration(corrupt_flows(flows), imu)
