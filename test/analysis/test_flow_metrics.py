import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.analysis.metrics import FlowErrors, Sparsification, compute_angular_errors_rad


def make_field(*vectors):
    return np.array(vectors, float).T[:, None]


def test_flow_errors_match_known_vectors():
    errors = FlowErrors()
    assert errors.aee_px is errors.aae_rad is errors.outlier_fraction is None
    flow = make_field((3, 4), (104, 0), (0, 0), (-1, 0), (np.nan, 9))
    truth = make_field((0, 0), (100, 0), (0, 2), (1, 0), (1, 1))
    errors.add(flow, truth, np.array([[True, True, True, True, False]]))
    assert errors.aee_px == pytest.approx((5 + 4 + 2 + 2) / 4)
    assert errors.aae_rad == pytest.approx((0 + np.pi / 2 + np.pi) / 3)
    assert errors.outlier_fraction == 1 / 4


@given(st.integers(0, 1000))
def test_angular_error_matches_equation_3_6_for_any_batching(seed):
    flow, truth = np.random.default_rng(seed).normal(0, 3, (2, 4, 2, 3, 5))
    norms = np.linalg.norm(flow, axis=1) * np.linalg.norm(truth, axis=1)
    expected = np.arccos((flow * truth).sum(1) / norms)
    assert compute_angular_errors_rad(flow, truth) == pytest.approx(expected, abs=1e-6)
    batched, sequential = FlowErrors(), FlowErrors()
    batched.add(flow, truth)
    for pair in zip(flow, truth, strict=True):
        sequential.add(*pair)
    assert batched.aae_rad == pytest.approx(expected.mean())
    assert vars(batched) == pytest.approx(vars(sequential))


def test_sparsification_distinguishes_perfect_constant_and_inverted_rankings():
    errors = np.sort(np.random.default_rng(0).exponential(size=1000))
    perfect, constant, inverted = (
        Sparsification.from_errors(errors, k * errors) for k in (-1, 0, 1)
    )
    assert perfect.by_confidence[10] == pytest.approx(errors[:500].mean() / errors.mean())
    assert perfect.area_to_oracle == pytest.approx(0)
    assert constant.by_confidence == pytest.approx([1] * 20)
    assert inverted.area_to_random < 0 < perfect.area_to_random
