"""No sequence of inputs may give a setpoint that is not finite or is out of its limits."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speck_flow.core import geometry
from speck_flow.core.telemetry import Gyro, HoverThrust, LocalPosition, Mode, Range, Reset
from support.controller_harness import ControllerHarness

OUTLIERS = [math.nan, math.inf, -math.inf, 1.7e308, -1e30, 5000.0, 9.0, -3.0, 0.0]
FLOW_FIELDS = "u_px_s", "v_px_s", "divergence_per_s", "drift_u_px", "drift_v_px", "drift_zoom"


@settings(max_examples=60)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["velocity", "plain"]),
    st.sampled_from([0.002, 0.02, 0.3]),
    st.booleans(),
)
def test_setpoints_are_finite_and_bounded_for_corrupt_inputs(seed, law, outlier_rate, shadow):
    rng = np.random.default_rng(seed)

    def sample(nominal=0.0):
        is_outlier = rng.random() < outlier_rate
        return float(rng.choice(OUTLIERS)) if is_outlier else nominal + rng.normal(0, 0.03)

    def sample_reset():
        return Reset(int(rng.random() < outlier_rate), complex(sample(), sample()))

    def corrupt_inputs(harness):
        flow = replace(healthy, confidence=sample(0.5), **{name: sample() for name in FLOW_FIELDS})
        harness.flow = None if rng.random() < outlier_rate else flow
        harness.flow_age_us = int(rng.choice([10**9, -(10**9)])) * (rng.random() < outlier_rate)
        harness.t_us += int(rng.choice([-10_000, 300_000, 10**7])) * (rng.random() < outlier_rate)
        position_m = complex(sample(), sample())
        resets = (sample_reset() for _ in range(3))
        harness.local_position = LocalPosition(sample(-1), sample(), sample(1), position_m, *resets)
        harness.attitude = replace(
            harness.attitude,
            q=(sample(1.0), sample(), sample(), 0.0),
            reset_count=sample_reset().count,
            reset_delta_q=(sample(1.0), sample(), sample(), sample()),
        )
        imu = Gyro(0, (sample(), sample(), sample()), (sample(), sample(), sample(-9.8)))
        harness.extra_samples = [Range(sample(1.0)), HoverThrust(sample(0.4)), imu]
        harness.controller.set_velocity_command(complex(sample(), sample()))

    harness = ControllerHarness(law=law, max_tilt_deg=10, mission="cmd_vel", shadow=shadow)
    healthy = harness.flow
    harness.run(3.2)
    harness.mode = Mode.OFFBOARD
    setpoints = [
        d.setpoint for d in harness.run(0.01) + harness.run(2, corrupt_inputs) if d.setpoint
    ]
    assert setpoints
    assert np.isfinite(harness.controller.estimator.kalman.state).all()
    for setpoint in setpoints:
        assert math.hypot(*setpoint.q) == pytest.approx(1)
        assert geometry.compute_cos_tilt(setpoint.q) >= math.cos(math.radians(10.001))
        assert 0.05 <= setpoint.throttle <= 0.9
