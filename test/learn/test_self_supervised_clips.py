"""Tests of self-supervised training on simulated clips."""

from itertools import islice

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from speck_flow.core.signals import count_events
from speck_flow.errors import UserError
from speck_flow.learn import networks
from speck_flow.learn.data import clip_dataset, simulated_recordings
from speck_flow.learn.data.batch import Batch
from speck_flow.learn.data.prefetch import prefetch_batches
from speck_flow.learn.data.simulated_recordings import ensure_simulated_recordings
from speck_flow.learn.models.paper.network import PaperNet
from speck_flow.learn.training.recipe_runner import run_recipe
from speck_flow.learn.training.true_error import compute_true_error
from support.toy_training import TOY_IMPORT_PATH, TOY_RECIPE, ToyNetwork, ToyOptions


@pytest.fixture(autouse=True)
def simulate_in_process(monkeypatch):
    for module in clip_dataset, simulated_recordings:
        monkeypatch.setattr(module, "simulate_in_parallel", lambda f, paths: [*map(f, paths)])


def test_simulated_recordings_hold_events_of_clips_in_speed_range(work_directory):
    clips = [np.load(p) for p in clip_dataset.ensure_simulated_clips(work_directory, 4, 30, 0)]
    speeds_px_s = [100 * np.linalg.norm(c["flow_px"].astype(float), axis=1).mean() for c in clips]
    limit_px_s = np.median(speeds_px_s)
    stores = ensure_simulated_recordings(work_directory, range(4), 30, 0, (0, limit_px_s))
    expected = [clip for clip, speed in zip(clips, speeds_px_s, strict=True) if speed < limit_px_s]
    for store, clip in zip(stores, expected, strict=True):
        assert np.array_equal([count_events(w.events) for w in store.read(0, 30)], clip["counts"])
    with pytest.raises(UserError, match="no clip is between"):
        ensure_simulated_recordings(work_directory, range(4), 30, 0, (9000, 9001))


def test_self_supervised_weights_do_not_depend_on_labels(tmp_path, monkeypatch):
    monkeypatch.setitem(networks.NETWORKS, "toy", TOY_IMPORT_PATH)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # CUDA is not bit-reproducible
    settings = {**TOY_RECIPE, "self_supervised": True, "clips": 2, "unroll": 10, "steps": 3}
    (held_out_path,) = clip_dataset.ensure_simulated_clips(tmp_path, 1, 30, 0)
    results = []
    for _ in range(2):
        weights = run_recipe(settings, tmp_path).weights["velocity_px"]
        (directory,) = tmp_path.glob("toy-*")
        log = EventAccumulator(str(directory)).Reload()
        results.append((weights.tolist(), log.Scalars("review/true_error")[-1].value))
        directory.rename(tmp_path / f"run{len(results)}")
        clip = np.load(held_out_path)
        clip["flow_px"] *= -3
        np.save(held_out_path, clip)
    (weights, error), (weights_after_edit, error_after_edit) = results
    assert weights == weights_after_edit != pytest.approx([0.3, -0.1])
    assert error != error_after_edit


def test_paper_network_learns_from_random_weights_without_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(PaperNet, "to_model", lambda *_: "not exported")
    settings = {
        **{"network": "paper", "pooling_only": True, "symmetric": True, "seed": 1},
        **{"self_supervised": True, "event_jitter": True, "cell_clip": 2, "gradient_clip": 1},
        **{"clips": 40, "windows": 40, "validation": 0.2, "slowest_px_s": 20, "fastest_px_s": 100},
        **{"batch": 8, "unroll": 10, "crop_px": 32, "learning_rate": 0.003},
        **{"steps": 250, "checkpoint_steps": 250},
    }
    run_recipe(settings, tmp_path)
    (directory,) = tmp_path.glob("paper-*")
    before, after = EventAccumulator(str(directory)).Reload().Scalars("review/true_error")
    assert before.value == pytest.approx(1, abs=0.01)
    assert after.value < 0.97


@pytest.mark.parametrize(("gain", "expected_error"), [(1, 0), (0, 1), (0.75, 0.25), (-1, 2)])
def test_true_error_is_relative_to_speed(gain, expected_error):
    net, velocity_px = ToyNetwork(ToyOptions()), torch.tensor([0.6, -0.8])
    net.load_state_dict({"velocity_px": gain * velocity_px, "mix": torch.zeros(2, 2)})
    truth_px = velocity_px[:, None, None].expand(1, 3, 2, 4, 4)
    batch = Batch(torch.ones(1, 3, 2, 16, 16), torch.tensor([True]), truth_px, torch.ones(1))
    expected = {"true_error": expected_error, "gain": gain}
    assert compute_true_error(net, [batch]) == pytest.approx(expected, abs=1e-6)
    assert net.training


def test_prefetch_keeps_order_and_raises_errors_of_thread(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)

    def iter_then_fail():
        yield from range(3)
        raise UserError("cause", "remedy")

    assert list(prefetch_batches(iter(range(3)))) == [0, 1, 2]
    batches = prefetch_batches(iter_then_fail())
    assert list(islice(batches, 3)) == [0, 1, 2]
    with pytest.raises(UserError):
        next(batches)
