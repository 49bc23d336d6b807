import cmath
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.analysis.comparison.alignment import FlowSeries, compute_moving_average
from speck_flow.analysis.comparison.flow_comparison import Agreement, compare_flows
from speck_flow.core import geometry
from speck_flow.core.signals import MeanFlow
from speck_flow.errors import UserError
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.flight_log.bag import open_bag
from speck_flow.interfaces import px4
from speck_flow.interfaces.body_flow import (
    IntegratedFlow,
    convert_integrated_flow,
    convert_mean_flow,
)
from speck_flow.sim.mtf01p import Mtf01p
from speck_flow.sim.scenario import Scenario
from speck_flow.sim.world import Truth
from support.log_files import drop_topics, run_failing_command, run_json_command, write_ulog


def generate_motion(seed, t_s, span_s):
    rng = np.random.default_rng(seed)
    rad_s, amplitudes = rng.uniform(-9, 9, 12), rng.normal(0, 0.1, (12, 2)) @ [1, 1j]
    rate_rad_s = np.exp(1j * np.outer(t_s - span_s / 2, rad_s)) @ amplitudes
    return FlowSeries(t_s, np.full(len(t_s), span_s), rate_rad_s)


def generate_sensor_pair(seed=0, period_s=0.02, lag_s=0.0, factor=1.0):
    speck = generate_motion(seed, np.arange(0, 20, 0.01), 0.01)
    reference = generate_motion(seed, np.arange(-7, 16, period_s), 0.02)
    return speck, FlowSeries(reference.t_s + lag_s, reference.span_s, factor * reference.rate_rad_s)


@given(
    st.integers(0, 999),
    st.sampled_from([0.02, 0.1, 0.5]),
    st.floats(-1e3, 2e9, allow_subnormal=False),
    st.floats(0.02, 40),
)
def test_compare_finds_lag_and_scale_at_any_clock_offset_and_rate(seed, period_s, lag_s, scale):
    result = compare_flows(*generate_sensor_pair(seed, period_s, lag_s, scale), math.inf)
    assert result.lag_s == pytest.approx(lag_s, abs=0.002)
    assert result.scale == pytest.approx(scale, rel=0.01)
    assert all(axis.r > 0.999 and axis.nrmse < 0.01 for axis in result.smoothed.values())
    assert any("only every 0.50 s" in note for note in result.notes) == (period_s == 0.5)


def test_agreement_matches_hand_computed_r_and_nrmse():
    result = Agreement.from_signals(np.array([0.0, 2, 1, 4]), np.array([0.0, 1, 2, 4]))
    assert result.r == pytest.approx(7.75 / 8.75)
    assert result.nrmse == pytest.approx(math.sqrt(0.5) / 4)


@pytest.mark.parametrize("rotation_deg", [90, -90, 170])
def test_compare_reports_rotation_without_correcting_it(rotation_deg):
    result = compare_flows(
        *generate_sensor_pair(factor=cmath.rect(1, math.radians(rotation_deg))), 0.5
    )
    assert f"rotated {rotation_deg}°" in result.notes[0]
    assert all(axis.r < 0.6 for axis in result.smoothed.values())


def test_compare_reports_mirrored_and_uncorrelated_flow():
    speck, reference = generate_sensor_pair()
    mirrored = FlowSeries(reference.t_s, reference.span_s, reference.rate_rad_s.conj())
    assert "mirror" in compare_flows(speck, mirrored, 0.5).notes[0]
    noise = np.random.default_rng(0).normal(size=(len(reference), 2)) @ [1, 1j]
    assert (
        "weakly correlated"
        in compare_flows(speck, FlowSeries(reference.t_s, reference.span_s, noise), 9).notes[0]
    )


def test_compare_excludes_samples_in_speck_gaps():
    speck, reference = generate_sensor_pair()
    result = compare_flows(speck[abs(speck.t_s - 8) > 2], reference, 0.5)
    assert not (abs(result.reference.t_s - 8) < 1.9).any()
    assert result.raw["right"].nrmse < 0.01


def test_compare_gives_no_metrics_without_motion_and_rejects_no_overlap():
    speck, reference = generate_sensor_pair(factor=0.0)
    assert compare_flows(speck, reference, 0.5).smoothed["right"] == Agreement(None, None)
    with pytest.raises(UserError, match="overlap in only 0"):
        compare_flows(*generate_sensor_pair(lag_s=100), 0.5)


def test_moving_average_is_centered_and_skips_nan():
    values = np.array([0, 3, 6, np.nan, 12])
    np.testing.assert_allclose(
        compute_moving_average(np.arange(5.0), values, 2), [1.5, 3, 4.5, np.nan, 12]
    )


def test_body_flow_is_positive_forward_and_right_for_both_sensors():
    # With the top of the image at the nose, forward motion moves the floor down the image.
    speck = convert_mean_flow(MeanFlow(0, 0, -20, 50, 0, 0, 1), CameraCalibration(0, False, 100))
    reference = convert_integrated_flow(IntegratedFlow(0, 20_000, -0.004, 0.01, 255, 1))
    rotated = convert_integrated_flow(
        IntegratedFlow(0, 20_000, 0.01, 0.004, 255, 1), sensor_yaw_deg=90
    )
    for flow in (speck, reference, rotated):
        assert (flow.forward_rad_s, flow.right_rad_s) == pytest.approx((0.5, 0.2))
    assert convert_integrated_flow(IntegratedFlow(0, 0, 0.1, 0.1, 255, -1)).quality == 0


def test_simulated_sensor_measures_velocity_over_height_plus_rotation():
    def measure_mean_flow(scenario, speed_m_s, roll_rad_s):
        sensor, flows = Mtf01p(scenario), []
        for t_us in range(0, 2_000_000, 10_000):
            q = geometry.rotate_yaw(
                geometry.from_rotation_vector(roll_rad_s * t_us * 1e-6, 0, 0), 1
            )
            position_m = cmath.rect(speed_m_s * t_us * 1e-6, 1)
            if angles := sensor.step(Truth(t_us, (position_m.real, position_m.imag, -2), q, 0, 0)):
                flows.append(convert_integrated_flow(angles))
        return np.mean([(f.forward_rad_s, f.right_rad_s, f.quality) for f in flows], axis=0)

    assert measure_mean_flow(Scenario(), 1, 0)[:2] == pytest.approx([0.5, 0], abs=0.05)
    assert measure_mean_flow(Scenario(), 0, 0.3)[:2] == pytest.approx([0, -0.3], abs=0.03)
    assert measure_mean_flow(Scenario(floor="blank"), 1, 0)[2] == 0


def test_compare_gives_same_metrics_from_ulog_and_topic(bag, tmp_path, capsys):
    with open_bag(bag) as opened:
        samples = [
            px4.to_integrated_flow(m) for _, _, m in opened.read_messages(px4.SENSOR_FLOW[1])
        ]
    from_topic = run_json_command(capsys, "compare", bag, "--out", tmp_path / "figure.pdf")
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    drop_topics(bag, "/fmu/out/vehicle_optical_flow")
    assert "--ulog" in run_failing_command(capsys, "compare", bag)

    ulog_path = write_ulog(tmp_path / "flight.ulg", samples)
    from_ulog = run_json_command(capsys, "compare", bag, "--ulog", ulog_path)
    assert from_ulog["scale"] == pytest.approx(from_topic["scale"], rel=0.01)
    for axis in ("right", "forward"):
        assert from_topic[axis]["r"] > 0.97
        assert from_ulog[axis] == pytest.approx(from_topic[axis], abs=0.005)

    ulog_path.write_bytes(ulog_path.read_bytes()[:-1001])
    assert (
        run_json_command(capsys, "compare", bag, "--ulog", ulog_path)["samples"]
        < from_ulog["samples"]
    )
    write_ulog(ulog_path, samples, "something_else")
    assert "has no vehicle_optical_flow" in run_failing_command(
        capsys, "compare", bag, "--ulog", ulog_path
    )
    assert "not a valid PX4 log" in run_failing_command(
        capsys, "compare", bag, "--ulog", bag / "bag.db3"
    )
    assert "overlap in only" in run_failing_command(
        capsys, "compare", bag, "--span", 50, 60, "--ulog", write_ulog(ulog_path, samples)
    )
