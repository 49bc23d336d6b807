"""The public `estimate_flow`, and the example that uses it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from speck_flow import estimate_flow, load_model, open_recording
from speck_flow.errors import UserError
from speck_flow.flow.model import find_model
from support.flow_recordings import save_event_rows, simulate_event_rows

EXAMPLE = Path(__file__).parents[2] / "examples/flow_from_file.py"
FLOW_PX_S = 50, -25


@pytest.fixture(scope="module")
def recording_path(tmp_path_factory):
    rows = simulate_event_rows("tiles", FLOW_PX_S, 60)
    return save_event_rows(tmp_path_factory.mktemp("recording") / "floor.npz", rows)


def test_estimate_flow_yields_every_window_with_documented_shapes(recording_path):
    estimates = estimate_flow(recording_path)
    first, *remaining = next(estimates), *estimates
    assert [first.t_us, *(estimate.t_us for estimate in remaining)][:60] == list(
        range(10_000, 600_001, 10_000)
    )
    estimate = remaining[50]
    assert estimate.flow_px_s.shape == (2, 16, 16)
    assert estimate.confidence.shape == (16, 16)
    assert estimate.dense_flow_px_s.shape == (2, 128, 128)
    assert estimate.dense_flow_px_s.mean(axis=(1, 2)) == pytest.approx(FLOW_PX_S, abs=5)
    assert (estimate.mean_flow.u_px_s, estimate.mean_flow.v_px_s) == pytest.approx(FLOW_PX_S, abs=5)
    assert not np.shares_memory(first.flow_px_s, estimate.flow_px_s)
    assert not np.shares_memory(first.confidence, estimate.confidence)


def test_estimate_flow_accepts_names_paths_and_objects(recording_path):
    expected = [estimate.mean_flow for estimate in estimate_flow(recording_path)]
    for recording, model in (
        (str(recording_path), str(find_model("default"))),
        (recording_path, find_model("default")),
        (open_recording(recording_path), load_model("default")),
    ):
        assert [estimate.mean_flow for estimate in estimate_flow(recording, model)] == expected


def test_estimate_flow_applies_window_length_to_a_loaded_model(recording_path):
    estimates = estimate_flow(recording_path, load_model(), window_ms=5)
    assert [next(estimates).t_us for _ in range(2)] == [5_000, 10_000]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"recording": "absent.npz"}, "absent.npz"),
        ({"model": "absent"}, "no model absent"),
        ({"window_ms": 7}, "window_ms is 7"),
        ({"weighting": "median"}, "weighting is 'median'"),
        ({"provider": "abacus"}, "no abacus provider"),
    ],
)
def test_estimate_flow_rejects_invalid_arguments_before_iteration(recording_path, arguments, cause):
    with pytest.raises(UserError, match=cause):
        estimate_flow(**{"recording": recording_path} | arguments)


def test_flow_from_file_example_prints_the_true_flow(recording_path):
    output = subprocess.check_output([sys.executable, EXAMPLE, recording_path], text=True)
    table = np.genfromtxt(output.splitlines(), names=True)
    assert table["t_s"].tolist() == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
    assert (table["u_px_s"][-1], table["v_px_s"][-1]) == pytest.approx(FLOW_PX_S, abs=5)
