"""The shipped models' relative endpoint errors, guarded near their measured values."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.score_flow_accuracy import main, score_directory, score_recording
from speck_flow.errors import UserError
from support.flow_recordings import save_event_rows, simulate_event_rows

REAL_DIRECTORY = Path(__file__).parents[3] / "shared/data/real"
# Two-sided, so that an improvement also requires updating these figures and docs/results.md.
TOLERANCE = 0.005

REAL_RECORDINGS = "rotating_disk", "office_tilt", "office_diagonal", "shapes_rotation"
REAL_SCORES = {
    "default": (0.170, 0.214, 0.082, 0.261),
    "paper": (0.357, 0.462, 0.390, 0.352),
    "firenet": (0.494, 0.249, 0.134, 0.256),
}
# Each floor's motion: u and v in px/s, and roll in deg/s. No model was trained on these floors.
SIMULATED_MOTIONS = {
    "carpet": (30, 0, 0),
    "planks": (0, 100, 0),
    "tiles": (-200, 150, 0),
    "stains": (0, 0, 60),
}
# Measured at commit ea606ea, in the order of SIMULATED_MOTIONS.
SIMULATED_SCORES = {
    "default": (0.045, 0.057, 0.035, 0.095),
    "paper": (0.186, 0.338, 0.236, 0.209),
    "firenet": (0.236, 0.235, 0.245, 0.263),
}


@pytest.fixture(scope="module")
def simulated_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated")
    for floor, (u, v, roll_deg_s) in SIMULATED_MOTIONS.items():
        rows = simulate_event_rows(floor, (u, v), 100, np.deg2rad(roll_deg_s))
        reference = {"ref_t": [0, 1_000_000], "ref_uvw": [[u, v, roll_deg_s]] * 2}
        save_event_rows(directory / f"{floor}.npz", rows, **reference)
    return directory


@pytest.mark.skipif(
    not REAL_DIRECTORY.is_dir(), reason="needs the recordings in ../shared/data/real"
)
@pytest.mark.parametrize("model_name", REAL_SCORES)
def test_shipped_model_keeps_its_accuracy_on_real_recordings(model_name):
    scores = [
        score_recording(REAL_DIRECTORY / f"{name}.npz", model_name) for name in REAL_RECORDINGS
    ]
    assert scores == pytest.approx(REAL_SCORES[model_name], abs=TOLERANCE)


@pytest.mark.parametrize("model_name", SIMULATED_SCORES)
def test_shipped_model_keeps_its_accuracy_on_simulated_floors(simulated_directory, model_name):
    expected = dict(zip(SIMULATED_MOTIONS, SIMULATED_SCORES[model_name], strict=True))
    assert score_directory(simulated_directory, model_name) == pytest.approx(
        expected, abs=TOLERANCE
    )


def test_scorer_prints_each_recording_and_the_mean(simulated_directory, capsys):
    main([str(simulated_directory), "--model", "default"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [name for _, name, _ in rows] == [*sorted(SIMULATED_MOTIONS), "mean"]
    assert float(rows[-1][2]) == pytest.approx(np.mean(SIMULATED_SCORES["default"]), abs=TOLERANCE)


def test_scorer_rejects_a_directory_without_recordings(tmp_path):
    with pytest.raises(UserError, match=r"no \.npz file"):
        score_directory(tmp_path, "default")
