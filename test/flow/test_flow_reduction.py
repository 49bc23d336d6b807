import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import hsv_to_rgb

from speck_flow.core.signals import FlowField
from speck_flow.flow.dense import colorize_flow, upsample_cells
from speck_flow.flow.reduction import FlowReducer, ReducerSettings

Y, X = (np.indices((16, 16)) - 7.5) * 8


def reduce_field(flow, confidence, weighting="confidence"):
    field = FlowField(10_000, 3, np.float32(flow), np.float32(confidence))
    return FlowReducer(ReducerSettings(weighting)).step(field)


@given(st.integers(0, 2**32))
def test_reducer_recovers_similarity_motion_for_any_confidence_mask(seed):
    rng = np.random.default_rng(seed)
    u, v, divergence, roll = rng.normal(0, [100, 100, 1, 1])
    flow = np.array([u + divergence / 2 * X - roll * Y, v + divergence / 2 * Y + roll * X])
    confidence = rng.random((16, 16)) * (rng.uniform(-40, 30) < X)
    mean = reduce_field(np.where(confidence > 0, flow, 999), confidence)
    actual = mean.u_px_s, mean.v_px_s, mean.divergence_per_s, mean.roll_rad_s
    assert actual == pytest.approx((u, v, divergence, roll), abs=0.01)
    assert (mean.t_us, mean.sequence) == (10_000, 3)
    assert mean.confidence == pytest.approx(confidence.mean())


def test_plain_weighting_includes_zero_confidence_cells():
    flow, confidence = np.array([40.0 * (X > 0), 0 * X]), X > 0
    assert reduce_field(flow, confidence, "plain").u_px_s == pytest.approx(20)
    assert reduce_field(flow, confidence).u_px_s == pytest.approx(40)


def test_reducer_outputs_zero_without_confidence():
    mean = reduce_field(np.ones((2, 16, 16)), np.zeros((16, 16)))
    assert (mean.u_px_s, mean.v_px_s, mean.confidence) == (0, 0, 0)


def test_upsampling_preserves_cell_positions():
    assert upsample_cells(X)[50, 4:124] == pytest.approx(np.arange(4, 124) - 63.5, abs=1e-4)


def test_flow_colors_match_hsv():
    u, v = flow = np.array([X, Y])
    hsv = np.dstack([np.arctan2(v, u) / (2 * np.pi) % 1, np.hypot(u, v) / 100, np.ones_like(u)])
    assert np.abs(colorize_flow(flow) - 255 * hsv_to_rgb(hsv)).max() <= 1
