import tracemalloc
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from speck_flow.cli.main import main
from speck_flow.core.signals import WINDOW_US, count_events
from speck_flow.events.discovery import find_recordings
from speck_flow.events.options import ReadOptions
from speck_flow.events.timestamps import concatenate_events
from speck_flow.events.windowing import iter_windows_by_time
from speck_flow.flow.model import load_model, save_model
from speck_flow.flow.pipeline import FlowPipeline
from speck_flow.learn import networks
from speck_flow.learn.data.batch import build_batch
from speck_flow.learn.data.event_store import open_event_store
from speck_flow.learn.data.recorded_batches import iter_recorded_batches, split_segments
from speck_flow.learn.losses.contrast import compute_iterative_contrast
from speck_flow.learn.models.firenet.network import FireNetOptions
from speck_flow.learn.network import Prediction
from speck_flow.learn.training import checkpoint_selector, trainer
from speck_flow.learn.training.recipe import Recipe
from speck_flow.learn.training.recipe_runner import run_recipe
from speck_flow.learn.training.self_supervision import compute_self_supervised_loss
from speck_flow.learn.training.stage import Stage
from support.toy_training import (
    TOY_IMPORT_PATH,
    ToyNetwork,
    ToyOptions,
    generate_moving_dots,
    save_events,
)

RECIPE = Recipe(unroll=10, batch=1, validation=0.2)


@pytest.fixture(autouse=True)
def configure_fast_training(monkeypatch):
    monkeypatch.setitem(networks.NETWORKS, "toy", TOY_IMPORT_PATH)
    monkeypatch.setattr(trainer, "VALIDATION_BATCHES", 1)
    monkeypatch.setattr(checkpoint_selector, "TRIAL_WINDOWS", 35)


def make_store(directory, events, side_px=128, window_events=0):
    path = directory / "floor.npz"
    save_events(path, events, side_px)
    return open_event_store(directory, path, ReadOptions(), side_px, window_events)


def test_event_store_round_trips_windows_and_detects_changed_recording(tmp_path):
    make_store(tmp_path, generate_moving_dots((1, 0), 5, 256, seed=1), 256)
    events = generate_moving_dots((1, 0), 30, 256)
    for index, window in enumerate(make_store(tmp_path, events, 256).read(7, 3), 7):
        expected = events[events.t_us // WINDOW_US == index]
        assert (count_events(window.events, 256) == count_events(expected, 256)).all()
        assert window.events.t_us / 256 == pytest.approx(expected.t_us / WINDOW_US % 1, abs=1 / 256)
    by_count = make_store(tmp_path, events, 256, window_events=500)
    assert np.diff(by_count.offsets).tolist() == [500] * (len(events) // 500)


def test_event_store_reads_only_requested_windows(tmp_path):
    store = make_store(tmp_path, generate_moving_dots((1, 0), 2000))
    tracemalloc.start()
    store.read(1500, 10)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < store.offsets[-1] / 4


def test_split_segments_holds_out_final_motion_and_skips_idle_time(tmp_path):
    active, idle = generate_moving_dots((1, 0), 200), generate_moving_dots((0, 0), 300, dots=2)
    active = active[(active.t_us < 50 * WINDOW_US) | (active.t_us >= 150 * WINDOW_US)]
    events = concatenate_events([active, idle])
    store = make_store(tmp_path, events[events.t_us.argsort()])
    training, held_out = split_segments([store], RECIPE)
    assert [segment[1:] for segment in training] == [(0, 50), (150, 30)]
    assert [segment[1:] for segment in held_out] == [(180, 20)]


def test_augmentation_keeps_events_and_counts_consistent(tmp_path):
    training, _ = split_segments(
        [make_store(tmp_path, generate_moving_dots((1.5, 0.7), 60, dots=200))], RECIPE
    )
    recipe = replace(RECIPE, crop_px=64, windows=20)
    candidates = torch.tensor([(u, v) for u in (-1.5, 1.5) for v in (-0.7, 0.7)])
    flows, best_indices = candidates.view(4, 1, 1, 2, 1, 1).expand(4, 1, 10, 2, 1, 1), []
    for batch in islice(
        iter_recorded_batches(training, recipe, 128, 1, np.random.default_rng(0)), 24
    ):
        window, _, (x, y), polarity = batch.events
        counts = torch.zeros(10, 2, 64, 64)
        counts.index_put_((window, polarity, y.long(), x.long()), torch.ones(()), accumulate=True)
        assert (batch.counts[0] == counts).all()
        losses = torch.stack(
            [compute_iterative_contrast(f, batch.events, 64).mean() for f in flows]
        )
        lowest, second = losses.sort().values[:2]
        assert lowest < 0.95 * second
        best_indices.append(int(losses.argmin()))
        assert batch.reset_mask or best_indices[-1] == best_indices[-2]
    assert set(best_indices) == {0, 1, 2, 3}


def test_find_recordings_skips_non_event_files(tmp_path):
    names = "a.aedat4 bag/metadata.yaml bag/0.db3 fpv/events.txt fpv/imu.txt notes.md .b.h5"
    for name in names.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_recordings([tmp_path, tmp_path / "a.aedat4"])
    assert found == [tmp_path / name for name in ("a.aedat4", "bag", "fpv/events.txt")]


@pytest.mark.parametrize(
    ("settings", "side_px"),
    [
        (["contrast=paper", "side=64"], 64),
        (["contrast=thesis", "window_events=1800", "side=256"], 256),
    ],
)
def test_train_recovers_known_motion_from_text_file(settings, side_px, tmp_path, capsys):
    velocity_px = 0.8, -0.5
    events = generate_moving_dots(velocity_px, 50, side_px, dots=300 if side_px == 256 else 60)
    rows = np.column_stack([events.t_us / 1e6 + 1.5e9, events.x, events.y, events.polarity])
    np.savetxt(tmp_path / "events.txt", rows, "%.6f %d %d %d", header="timestamp x y polarity")
    settings = [
        *settings,
        "network=toy",
        "flips=false",
        "batch=1",
        "steps=60",
        "learning_rate=0.03",
    ]
    arguments = ["--recordings", tmp_path, "--sensor-size", f"{side_px}x{side_px}"]
    arguments += ["--out", tmp_path / "out.npz", "--work", tmp_path / "work"]
    assert main(["train", *map(str, arguments), *(f"--set={setting}" for setting in settings)]) == 0
    model = load_model(tmp_path / "out.npz")
    assert model.weights["velocity_px"] == pytest.approx(velocity_px, abs=0.12)
    before, after = (model.card["held_out"][when]["rsat"] for when in ("before", "after"))
    assert after < min(before, 0.95)
    assert f"{before:.4f} before, {after:.4f} after" in capsys.readouterr().out


def test_cell_clip_limits_only_largest_gradients():
    batch = build_batch(
        [list(iter_windows_by_time([generate_moving_dots((1, 0.5), 10)]))], [True], 128, 1
    )
    flow_px = torch.randn(1, 10, 2, 16, 16, generator=torch.Generator().manual_seed(0)) / 4

    def compute_gradient(cell_clip):
        leaf = flow_px.clone().requires_grad_()
        losses = compute_self_supervised_loss(
            replace(RECIPE, cell_clip=cell_clip), 1, Prediction(leaf), batch
        )
        return torch.autograd.grad(losses["contrast"], leaf)[0].movedim(2, -1).reshape(-1, 2)

    exact = compute_gradient(0)
    lengths = exact.norm(dim=1, keepdim=True)
    scale = (2 * lengths[lengths > 0].median() / lengths).clamp(max=1)
    assert scale.min() < 0.1
    torch.testing.assert_close(compute_gradient(2), scale * exact, atol=1e-9, rtol=1e-4)


def test_fine_tuning_inherits_architecture_but_not_training_options(tmp_path):
    settings = {"recordings": save_events(tmp_path / "floor.npz", generate_moving_dots((1, 0), 1))}
    stage = Stage.from_settings(
        settings, FireNetOptions, {"channels": 8, "bfloat16": True}, is_fine_tuning=True
    )
    assert stage.options == FireNetOptions(channels=8)


def run_fine_tuning(tmp_path, start_px, true_px, **settings):
    torch.manual_seed(0)
    net = ToyNetwork(ToyOptions())
    net.velocity_px.data = torch.tensor(start_px)
    save_model(net.to_model({"network": "toy"}), tmp_path / "start.npz")
    path = save_events(tmp_path / "floor.npz", generate_moving_dots(true_px, 50, dots=200))
    settings |= {"start_from": str(tmp_path / "start.npz"), "recordings": path, "flips": False}
    model = run_recipe({"steps": 40, "batch": 1, "rehearsal": 0, **settings}, tmp_path)
    return model.weights["velocity_px"], model.card["held_out"]


def test_guarded_fine_tuning_backtracks_to_avoid_regression(tmp_path):
    velocity_px, selection = run_fine_tuning(tmp_path, (1.1, 0.55), (1.2, 0.6), learning_rate=0.02)
    assert selection["step"] == 40 and selection["after"]["rsat"] < selection["before"]["rsat"]
    assert 1.11 < velocity_px[0] < 1.16


def test_distillation_keeps_weights_near_initial_model(tmp_path):
    settings = {"learning_rate": 0.02, "guarded": False}
    unconstrained, distilled = (
        run_fine_tuning(tmp_path, (1.0, 0.5), (1.2, 0.6), distillation=weight, **settings)[0][0]
        for weight in (0, 30)
    )
    assert 0.98 < distilled < 1.05 and unconstrained > 1.12


def test_fine_tuning_without_improvement_warns_and_keeps_weights(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(checkpoint_selector, "MAX_SCALE_CHANGE", 0)
    run_fine_tuning(tmp_path, (1.2, 0.6), (1.2, 0.6), steps=1, guarded=False)
    arguments = ["--from", tmp_path / "start.npz", "--recordings", tmp_path / "floor.npz"]
    arguments += ["--out", tmp_path / "out.npz", "--work", tmp_path]
    settings = ["steps=8", "rehearsal=0", "distillation=0", "batch=1"]
    assert main(["train", *map(str, arguments), *(f"--set={setting}" for setting in settings)]) == 0
    assert "RSAT DID NOT IMPROVE" in capsys.readouterr().out
    start, out = (load_model(tmp_path / name).weights for name in ("start.npz", "out.npz"))
    assert all((start[name] == out[name]).all() for name in start)


@pytest.mark.parametrize(
    ("change", "expected_regression"),
    [
        ({"speed_px": 0.96}, None),
        ({"speed_px": 1.06}, "scale"),
        ({"flight": {"still": 0.4}}, "still, flickering"),
        ({"flight": {"still": np.nan}}, "still, flickering"),
        ({"confidence": {"held out": 0.9}}, "confidence"),
    ],
)
def test_find_regression_detects_scale_error_and_confidence_changes(change, expected_regression):
    before = checkpoint_selector.CheckpointScores(0.8, 1.0, {"held out": 0.8}, {"still": 0.1})
    regression = replace(before, **change).find_regression(before)
    assert expected_regression in regression if expected_regression else regression is None


def test_train_fine_tunes_shipped_model(work_directory, tmp_path, capsys):
    events = generate_moving_dots((1.0, 0.5), 40, dots=300)
    arguments = ["--from", "default", "--recordings", save_events(tmp_path / "floor.npz", events)]
    arguments += ["--out", str(tmp_path / "mine.npz"), "--work", str(work_directory)]
    settings = ["steps=2", "batch=1", "clips=4", "windows=30"]
    assert main(["train", *arguments, *(f"--set={setting}" for setting in settings)]) == 0
    assert "RSAT on the held-out part" in capsys.readouterr().out
    model = load_model(tmp_path / "mine.npz")
    *_, (_, flow) = FlowPipeline(model).step(events, 0, 40 * WINDOW_US)
    assert flow.u_px_s > flow.v_px_s > 0
    assert b".py" not in model.head_onnx
