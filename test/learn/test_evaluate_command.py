import json
from dataclasses import replace
from itertools import islice

import h5py
import numpy as np
import pytest

from speck_flow.cli.main import main
from speck_flow.events.timestamps import concatenate_events
from speck_flow.flow.model import load_model, save_model
from speck_flow.flow.pipeline import FlowPipeline
from speck_flow.learn.experiments.evaluation import ModelEvaluator
from speck_flow.sim.trials import CASES, Trial
from support.toy_training import save_events

ORIGINAL_RENDER_WINDOWS = Trial.render_windows


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """A recording of 43 windows, and its truth."""
    directory = tmp_path_factory.mktemp("evaluate")
    windows, truth_px = zip(*islice(Trial("peaks", "stains", 0).render_windows(), 43), strict=True)
    with h5py.File(directory / "truth.h5", "w") as file:
        file["t_us"] = [window.until_us for window in windows]
        file["flow_px_s"] = 100 * np.array(truth_px)
    save_events(directory / "floor.npz", concatenate_events([window.events for window in windows]))
    return directory


def run_evaluate(capsys, *arguments):
    assert main(["evaluate", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_evaluate_scores_model_above_random_field(data_directory, tmp_path, capsys):
    arguments = "--truth", data_directory / "truth.h5", "--picture", tmp_path / "curve.png"
    metrics = run_evaluate(capsys, data_directory / "floor.npz", *arguments)["overall"]
    assert (metrics["windows"], metrics["events"]) == (
        43,
        len(np.load(data_directory / "floor.npz")["t"]),
    )
    assert 0 < metrics["spikes"] <= metrics["events"]
    for name in ("ann", "hybrid"):
        assert metrics[name]["rsat"] < 0.95 < metrics["random"]["rsat"]
        assert metrics[name]["aee_px"] < 0.3 * metrics["random"]["aee_px"]
        assert metrics[name]["aae_rad"] < 0.3
    assert metrics["random"]["aae_rad"] == pytest.approx(np.pi / 2, abs=0.05)
    ann, random, ratio = metrics["against_hybrid"].values()
    assert ratio == pytest.approx(ann["aee_px"] / random["aee_px"]) and ratio < 0.25
    assert metrics["sparsification"]["by_confidence"][0] == 1
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_hybrid_matches_estimate_output(data_directory, tmp_path, capsys):
    assert (
        main(["estimate", str(data_directory / "floor.npz"), "--out", str(tmp_path / "flow.h5")])
        == 0
    )
    capsys.readouterr()
    hybrid = run_evaluate(capsys, data_directory / "floor.npz", "--truth", tmp_path / "flow.h5")[
        "overall"
    ]
    assert hybrid["hybrid"]["aee_px"] < 1e-5
    assert min(hybrid["hybrid"]["pearson_r"]) > 0.99


def test_evaluate_omits_truth_columns_without_truth(data_directory, capsys):
    assert main(["evaluate", str(data_directory / "floor.npz")]) == 0
    scores, against, _ = capsys.readouterr().out.split("\n\n")
    assert scores.splitlines()[0].split() == ["Scores", "RSAT"]
    assert "AEE over random's" in against


@pytest.mark.parametrize(
    ("change", "scored", "missing"),
    [({"encoder": []}, "ann", "hybrid"), ({"weights": {}}, "hybrid", "ann")],
)
def test_evaluate_scores_only_available_form_of_model(
    data_directory, tmp_path, capsys, change, scored, missing
):
    save_model(replace(load_model(), **change), tmp_path / "half.npz")
    report = run_evaluate(capsys, data_directory / "floor.npz", "--model", tmp_path / "half.npz")
    assert report["overall"][scored]["rsat"] < 1
    assert report["overall"][missing] is report["overall"]["against_hybrid"]["aee_ratio"] is None
    assert f"{scored} only" in report["notes"][0].lower()


def test_simulated_cases_score_pipeline_mean_flow(monkeypatch):
    monkeypatch.setattr(
        Trial, "render_windows", lambda trial: islice(ORIGINAL_RENDER_WINDOWS(trial), 50)
    )
    model = load_model()
    cases = ModelEvaluator(model).score_simulated_floors(1, ["stains"])["sequences"]
    assert list(cases) == list(CASES)
    pipeline, rows = FlowPipeline(model), []
    for window, truth_px in Trial("peaks", "stains", 0).render_windows():
        ((_, flow),) = pipeline.step(*window)
        rows.append((complex(flow.u_px_s, flow.v_px_s), 100 * complex(*truth_px.mean((1, 2)))))
    flow, truth = np.transpose(rows[30:])
    expected = abs(flow - truth).mean() / abs(truth).mean()
    assert cases["peaks"]["flight"]["hybrid"]["error"] == pytest.approx(expected, rel=1e-3)
    assert cases["still"]["flight"]["hybrid"]["bias_px_s"] < 2
    assert cases["still"]["sparsification"] is cases["still"]["hybrid"]["aae_rad"] is None


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("nowhere.h5", "no recording"),
        ("--seeds 0", "--seeds is 0"),
        ("--truth truth.h5", "exactly one"),
        ("floor.npz --truth floor.npz", "not HDF5"),
        ("floor.npz --truth short.h5", "no finite flow"),
        ("floor.npz --picture curve.png", "needs truth"),
        ("--picture curve.txt", "end its name"),
    ],
)
def test_evaluate_rejects_invalid_arguments_in_one_line(
    data_directory, arguments, expected_message, monkeypatch, capsys
):
    monkeypatch.chdir(data_directory)
    with h5py.File("short.h5", "w") as file:
        file["t_us"], file["flow_px_s"] = [10_000], np.zeros((1, 2, 1, 1))
    assert main(["evaluate", *arguments.split(), "--json"]) == 1
    out, err = capsys.readouterr()
    assert not out and expected_message in err and err.count("\n") == 1
