"""The estimator on exact, synthetic motion, apart from the network and the controller."""

import cmath
import math
from dataclasses import replace

import numpy as np
import pytest

from speck_flow.core import geometry
from speck_flow.core.faults import Fault
from speck_flow.core.telemetry import Attitude
from speck_flow.estimation import state_vector as sv
from speck_flow.estimation.attitude import AttitudeHistory
from speck_flow.estimation.camera import predict_rotation_flow_rad_s
from speck_flow.estimation.height_monitor import Descents, HeightMonitor
from speck_flow.estimation.kalman_filter import KalmanFilter
from support.controller_harness import ControllerHarness


def compute_tilt_rad(t_us):
    return 0.06 * math.sin(t_us * 9e-6), 0.06 * math.sin(t_us * 7e-6)


def simulate_rocking(duration_s, camera=lambda flow: flow, delay_us=0, harness=None):
    """Rock a disarmed vehicle. `camera` maps the true body flow to the measured one."""

    def rock(harness):
        harness.set_attitude(*compute_tilt_rad(harness.t_us))
        after, before = (compute_tilt_rad(harness.t_us - delay_us - age) for age in (0, 10_000))
        flow = camera(predict_rotation_flow_rad_s((*np.subtract(after, before) * 100, 0), 100))
        harness.flow = replace(harness.flow, u_px_s=100 * flow.imag, v_px_s=-100 * flow.real)

    harness = harness or ControllerHarness()
    harness.armed = False
    harness.run(duration_s, rock)
    return harness


@pytest.mark.parametrize("height_m", [0.5, 3.0])
def test_flow_is_scaled_by_height(height_m):
    harness = ControllerHarness()
    harness.local_position = replace(harness.local_position, floor_distance_m=height_m)
    harness.flow = replace(harness.flow, v_px_s=30.0)
    harness.run(4)
    assert harness.controller.estimator.velocity_m_s == pytest.approx(0.3 * height_m, rel=0.02)


def test_drift_estimate_corrects_the_position():
    def report_drift(harness):
        harness.flow = replace(harness.flow, drift_v_px=harness.t_us * 1e-6)

    harness = ControllerHarness()
    harness.flow = replace(harness.flow, v_px_s=1.0)  # 0.1 m in 10 s
    harness.run(10, report_drift)
    assert abs(harness.controller.estimator.position_m) < 0.01


def test_delay_and_gain_of_the_flow_are_estimated():
    estimator = simulate_rocking(8, lambda flow: 1.15 * flow, 30_000).controller.estimator
    state = estimator.kalman.state
    assert state[sv.FLOW_DELAY] == pytest.approx(0.03, abs=0.01)
    assert math.exp(state[sv.LOG_FOCAL_SCALE] + state[sv.LOG_FLOW_GAIN]) == pytest.approx(
        1.15, abs=0.04
    )
    assert estimator.flow_fault is None


@pytest.mark.parametrize("error_deg", [-20, 0, 12, 30, -90, 170])
def test_mounting_error_is_estimated_and_named_beyond_the_limit(error_deg):
    rotation = cmath.rect(1, -math.radians(error_deg))
    estimator = simulate_rocking(3, lambda flow: flow * rotation).controller.estimator
    assert math.degrees(estimator.mounting.error_rad) == pytest.approx(error_deg, abs=3)
    assert estimator.flow_fault is (Fault.FLOW_CONTRADICTS_GYRO if abs(error_deg) > 20 else None)


@pytest.mark.parametrize(
    ("camera", "expected"),
    [
        (lambda flow: 0.8 * flow, None),
        (lambda flow: -flow, Fault.FLOW_CONTRADICTS_GYRO),
        (lambda flow: flow.conjugate(), Fault.FLOW_CONTRADICTS_GYRO),
        (lambda flow: 0j, Fault.FLOOR_BLANK),
        (lambda flow: flow.real + 0j, Fault.FLOOR_BLANK),
    ],
    ids=["correct", "reversed", "mirrored", "blank", "stripes"],
)
def test_flow_fault_is_classified_and_ends_with_its_evidence(camera, expected):
    harness = simulate_rocking(3, camera)
    assert harness.controller.estimator.flow_fault is expected
    simulate_rocking(12, harness=harness)
    assert harness.controller.estimator.flow_fault is None


def test_flow_is_not_judged_near_the_floor():
    harness = ControllerHarness()
    harness.local_position = replace(harness.local_position, floor_distance_m=0.1)
    assert (
        simulate_rocking(3, lambda flow: 0j, harness=harness).controller.estimator.flow_fault
        is None
    )


def test_attitude_history_extrapolates_with_gyro():
    history = AttitudeHistory()
    history.add_attitude(0, Attitude(0, (1.0, 0.0, 0.0, 0.0)))
    history.rate_frd_rad_s = 2.0, 0.0, 0.0
    assert geometry.to_euler_rad(history.interpolate(50_000)) == pytest.approx((0.1, 0, 0))


def test_kalman_updates_match_the_textbook_and_respect_the_gate():
    rng = np.random.default_rng(0)
    kalman, jacobian = KalmanFilter(np.ones(4)), rng.normal(size=(2, 4))
    kalman.propagate_covariance(rng.normal(size=(4, 4)), np.ones(4))
    prior = kalman.covariance.copy()
    gain = prior @ jacobian.T @ np.linalg.inv(jacobian @ prior @ jacobian.T + 0.5 * np.eye(2))
    assert not kalman.update_pair(jacobian, 100j, 0.5, gate=3)
    assert not kalman.update_scalar(jacobian[0], math.nan, 0.5, gate=3)
    assert kalman.update_pair(jacobian, 1 - 2j, 0.5, gate=30)
    assert kalman.state == pytest.approx(gain @ [1, -2])
    assert kalman.covariance == pytest.approx(prior - gain @ jacobian @ prior)


@pytest.mark.parametrize(
    ("speeds_m_s", "source"),
    [
        ((0.3, 0.3, 0.3), None),
        ((0.0, 0.3, 0.3), "range"),
        ((0.0, 0.3, 0.0), "z"),
        ((0.0, 0.0, 0.3), None),
        ((0.0, 0.3, math.nan), None),
        ((math.nan, 0.3, 0.0), "unknown"),
    ],
)
def test_two_sources_of_height_outvote_the_third(speeds_m_s, source):
    monitor = HeightMonitor()
    for t_s in np.arange(50) / 10:
        descents = Descents(*np.multiply(speeds_m_s, t_s), estimate_m=0.0, travel_m=0.0)
        if disagreement := monitor.update(round(t_s * 1e6), descents, 1.0):
            break
    assert (disagreement and disagreement.source) == source
