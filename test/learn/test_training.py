"""Tests of the trainer, on a toy network."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import make_dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from speck_flow.cli.main import main
from speck_flow.core.settings import define_setting
from speck_flow.errors import UserError
from speck_flow.flow.dense import upsample_cells
from speck_flow.flow.model import load_model, save_model
from speck_flow.learn import networks
from speck_flow.learn.training import recipe_runner
from speck_flow.learn.training.recipe import apply_overrides
from speck_flow.learn.training.recipe_runner import run_recipe
from support import toy_training
from support.toy_training import TOY_IMPORT_PATH, TOY_RECIPE, ToyNetwork


@pytest.fixture(autouse=True)
def register_toy_network(monkeypatch):
    monkeypatch.setitem(networks.NETWORKS, "toy", TOY_IMPORT_PATH)


@pytest.fixture
def make_work_directory(work_directory, tmp_path):
    """A factory of work directories that hold the clips and no checkpoint."""

    def make_directory(name="work"):
        (tmp_path / name).mkdir()
        for clips in work_directory.glob("clips-*"):
            (tmp_path / name / clips.name).symlink_to(clips)
        return tmp_path / name

    return make_directory


def test_training_reduces_loss_and_logs_scalars_and_images(make_work_directory):
    settings = {**TOY_RECIPE, "steps": 60, "checkpoint_steps": 20, "learning_rate": 0.02}
    run_recipe(settings, work_directory := make_work_directory())
    (directory,) = work_directory.glob("toy-*")
    events = EventAccumulator(str(directory)).Reload()
    assert [entry.step for entry in events.Scalars("validation/dense")] == [20, 40, 60]
    first, _, last = (entry.value for entry in events.Scalars("training/dense"))
    assert last < 0.8 * first
    assert {(image.width, image.height) for image in events.Images("flow")} == {(256, 256)}


def test_training_is_deterministic_for_seed(make_work_directory):
    first, repeated, other = (
        run_recipe({**TOY_RECIPE, "steps": 5, "seed": seed}, make_work_directory(name)).weights[
            "mix"
        ]
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert first.tobytes() == repeated.tobytes() != other.tobytes()


def test_run_recipe_retrains_only_changed_stages(make_work_directory, monkeypatch):
    steps, to_model, work_directory = [], ToyNetwork.to_model, make_work_directory()
    monkeypatch.setattr(
        ToyNetwork, "to_model", lambda net, c: steps.append(net.steps) or to_model(net, c)
    )
    for last in (3, 4):
        run_recipe({**TOY_RECIPE, "stages": [{"steps": 2}, {"steps": last}]}, work_directory)
    assert steps == [2, 3, 0, 4]


def test_checkpoint_key_covers_resolved_settings_and_source(make_work_directory, monkeypatch):
    work_directory = make_work_directory()

    def count_checkpoints(**settings):
        run_recipe({**TOY_RECIPE, "steps": 1, **settings}, work_directory)
        return len(list(work_directory.glob("toy-*")))

    assert count_checkpoints() == 1
    assert count_checkpoints(learning_rate=0.01, side=128) == 1  # the defaults, stated
    changed_default = make_dataclass("Options", [("side", int, define_setting(64, "side"))])
    monkeypatch.setattr(ToyNetwork, "Options", changed_default)
    assert count_checkpoints() == 2
    monkeypatch.setattr(recipe_runner, "compute_source_digest", lambda _: "changed")
    assert count_checkpoints() == 3


def test_run_recipe_names_damaged_checkpoint(make_work_directory):
    run_recipe({**TOY_RECIPE, "steps": 1}, work_directory := make_work_directory())
    (checkpoint,) = work_directory.glob("toy-*/checkpoint.pt")
    checkpoint.write_bytes(checkpoint.read_bytes()[:200])
    with pytest.raises(UserError, match=r"checkpoint\.pt is damaged"):
        run_recipe({**TOY_RECIPE, "steps": 1}, work_directory)


def test_model_card_holds_file_names_without_directories(make_work_directory, tmp_path):
    save_model(
        run_recipe({**TOY_RECIPE, "steps": 1}, work_directory := make_work_directory()),
        tmp_path / "first.npz",
    )
    path = toy_training.save_events(
        tmp_path / "floor.npz", toy_training.generate_moving_dots((1, 0), 40)
    )
    tuning = {"recordings": [path], "unroll": 10, "rehearsal": 0, "guarded": False}
    settings = {
        **TOY_RECIPE,
        "steps": 1,
        "start_from": str(tmp_path / "first.npz"),
        "stages": [tuning],
    }
    card = json.dumps(run_recipe(settings, work_directory).card)
    assert "first.npz" in card and "floor.npz" in card and "/" not in card


def test_distributed_training_synchronizes_ranks_and_resumes_after_kill(
    make_work_directory, tmp_path
):
    def run_torchrun(**variables):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
        loopback = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
        arguments = [
            tmp_path / "recipe.yaml",
            "--work",
            work_directory,
            "--out",
            tmp_path / "out.npz",
        ]
        variables |= {"TOY_LOG": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
        variables["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
        test_directory = str(Path(toy_training.__file__).parents[1])
        search_paths = [test_directory, os.environ.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, search_paths))
        command = [sys.executable, *launcher, *loopback, toy_training.__file__, *arguments]
        return subprocess.run(command, env=os.environ | variables, timeout=300).returncode

    work_directory = make_work_directory()
    path = toy_training.save_events(
        tmp_path / "floor.npz", toy_training.generate_moving_dots((1, 0), 40)
    )
    tuning = {"recordings": path, "unroll": 10, "guarded": False, "steps": 2}
    settings = {
        **TOY_RECIPE,
        "checkpoint_steps": 4,
        "stages": [{"steps": 1}, tuning, {"steps": 10}],
    }
    (tmp_path / "recipe.yaml").write_text(json.dumps(settings))
    assert run_torchrun(TOY_KILL="7") != 0
    assert not (tmp_path / "out.npz").exists()
    assert run_torchrun() == 0
    ranks = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]
    mix = load_model(tmp_path / "out.npz").weights["mix"]
    assert ranks == [{"steps": 6, "mix": mix.tolist()}] * 2
    assert not np.allclose(
        mix, run_recipe(settings, make_work_directory("alone")).weights["mix"], 0, 1e-6
    )


@pytest.mark.parametrize(
    ("recipe", "expected_message"),
    [
        ("{steps: [", "not valid YAML"),
        ("- 1", "holds no settings"),
        ("step: 1", "no setting step"),
        ("{1: 2}", "no setting 1"),
        ("steps: many", "give a whole number"),
        ("learning_rate: .nan", "give a number"),
        ("network: resnet", "no network"),
        ("stages: 3", "stages must be a list"),
        ("stages: [{steps: 1}, {batch: 0}]", "batch is 0"),
        ("unroll: 400", "longer than a clip"),
        ("crop_px: 256", "128 px wide"),
        ("start_from: nowhere", "no model nowhere"),
        ("recordings: 3", "give a list of files"),
        ("recordings: nowhere.h5", "no recording nowhere.h5"),
        ("recordings: empty", "holds no recording"),
        ("{recordings: floor.npz, unroll: 25}", "multiple of contrast_windows"),
        ("{recordings: floor.npz, guarded: true}", "need a model"),
        ("{recordings: floor.npz, reading: {sensor_size: big}}", "not a size"),
        ("{recordings: floor.npz, reading: [s]}", "reading must hold settings"),
        ("{network: toy, recordings: floor.npz}", "record for longer"),
        ("{self_supervised: true, unroll: 25}", "multiple of contrast_windows"),
        ("{self_supervised: true, unroll: 10, window_events: 9}", "not apply to simulated clips"),
        ("recordings: out.npz", "would overwrite the recording"),
    ],
)
def test_train_rejects_invalid_recipe_in_one_line(
    recipe, expected_message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "out.npz").write_text("earlier")
    toy_training.save_events("floor.npz", toy_training.generate_moving_dots((1, 0), 12))
    (tmp_path / "recipe.yaml").write_text(recipe)
    assert main(["train", "recipe.yaml", "--out", "out.npz"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line
    assert (tmp_path / "out.npz").read_text() == "earlier"


def test_apply_overrides_applies_to_every_stage():
    settings = {"reading": {"scale": True}, "stages": [{"steps": 5, "batch": 2}, {}]}
    assert apply_overrides(settings, {"steps": 1, "reading": {"topic": "left"}}) == {
        "steps": 1,
        "reading": {"scale": True, "topic": "left"},
        "stages": [{"steps": 1, "batch": 2}, {}],
    }


def test_upsampling_matches_torch_bilinear():
    cells = torch.randn(1, 2, 16, 16)
    expected = torch.nn.functional.interpolate(cells, scale_factor=8, mode="bilinear")
    assert upsample_cells(cells.numpy()) == pytest.approx(expected.numpy(), abs=1e-5)
