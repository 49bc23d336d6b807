import json
import sys
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from speck_flow.cli.main import main
from speck_flow.evaluation import sequences
from speck_flow.events.timestamps import concatenate_events
from speck_flow.flow.model import load_model, save_model
from speck_flow.learn.experiments import conversion
from support.toy_training import save_events

MINIMAL_SETTINGS = ["clips=4", "windows=30", "steps=2", "batch=1", "unroll=4", "crop_px=32"]
MINIMAL_SETTINGS += ["slowest_px_s=0", "fastest_px_s=10000", "bfloat16=false"]


@pytest.fixture(autouse=True)
def shorten_sequences(monkeypatch):
    monkeypatch.setattr(sequences, "SIMULATED_WINDOW_COUNT", 40)
    monkeypatch.setattr(conversion, "CALIBRATION_CLIPS", 2)


def make_training_arguments(work_directory):
    return [
        "--work",
        work_directory,
        *(argument for assignment in MINIMAL_SETTINGS for argument in ("--set", assignment)),
    ]


def run_command(capsys, *arguments):
    code = main([*map(str, arguments)])
    return code, *capsys.readouterr()


def write_recording(path, window_count):
    stream = islice(sequences.make_simulated_sequences()["simple"](), window_count)
    events = concatenate_events([window.events for window, _ in stream])
    save_events(path, events)
    return len(events)


@pytest.mark.parametrize("model", ["default", "paper", "firenet"])
def test_convert_reports_chip_load_of_any_model(capsys, model):
    code, out, _ = run_command(capsys, "convert", model, "--json")
    load = json.loads(out)["load"]["simple"]
    assert code == 0
    assert len(load["cores"]) == len(load_model(model).encoder)
    assert all(0 < core_load["mean_per_s"] < core_load["peak_per_s"] for core_load in load["cores"])
    assert 0 < load["output"]["mean_per_s"] <= load["mean_events_per_s"]


def test_convert_names_overloaded_core(capsys, monkeypatch):
    monkeypatch.setattr("speck_flow.chip.throughput.CORE_OPERATIONS_PER_S", (1e9, 1.0, *[1e9] * 7))
    assert "OVERLOADED at the peak: core 1" in run_command(capsys, "convert", "paper")[1]


def test_convert_runs_three_steps_and_preserves_recipe(capsys, work_directory, tmp_path):
    output_path = tmp_path / "hybrid.npz"
    code, text, _ = run_command(
        capsys,
        "convert",
        "paper",
        "--out",
        output_path,
        "--json",
        *make_training_arguments(work_directory),
    )
    steps, card = json.loads(text)["steps"], load_model(output_path).card
    assert code == 0
    assert list(steps) == ["plain", "calibrated", "tuned"]
    assert all(step["simple"]["aee_ratio"] < 0.4 for step in steps.values())
    assert card["recipe"] == load_model("paper").card["recipe"]
    assert card["converted"]["recipe"]["steps"] == 2


def test_convert_calibrates_to_requested_event_rate(capsys, tmp_path):
    event_count = write_recording(tmp_path / "floor.npz", 40)
    options = "--until", "calibrated", "--events-per-s", 4e6, "--out", tmp_path / "quiet.npz"
    text = run_command(
        capsys, "convert", "paper", "--recordings", tmp_path / "floor.npz", "--json", *options
    )[1]
    (load,) = json.loads(text)["load"].values()
    assert load["mean_events_per_s"] * load["duration_s"] == pytest.approx(event_count)
    full_at = [
        core_load["full_at_events_per_s"] for core_load in (*load["cores"][1:], load["output"])
    ]
    assert min(full_at) == pytest.approx(4e6, rel=0.15)


def test_paper_tables_prints_both_tables(capsys, work_directory, tmp_path):
    variants = "--variants", "mingru32", "resnet_gru64"
    code, out, _ = run_command(
        capsys,
        "paper-tables",
        "--out",
        tmp_path,
        *variants,
        *make_training_arguments(work_directory),
    )
    first, second = (table.splitlines()[2:] for table in out.split("\n\n"))
    assert code == 0
    assert [row.split()[1] for row in first] == ["mingru32", "resnet_gru64"]
    assert "34,866" in first[0]
    assert [row.split()[3] for row in second] == ["plain", "calibrated", "tuned"] * 2
    plain, tuned = (load_model(tmp_path / f"mingru32-{step}.npz") for step in ("plain", "tuned"))
    assert not np.array_equal(plain.encoder[0]["weight"], tuned.encoder[0]["weight"])


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("convert missing.npz", "there is no model"),
        ("convert default --out new.npz", "no ReLU encoder"),
        ("convert bare.npz", "no encoder for the chip"),
        ("convert paper --until plain", "give --out"),
        ("convert paper --out new.h5", "end its name"),
        ("convert own.npz --out own.npz", "would overwrite"),
        ("convert paper --out brief.npz --recordings brief.npz", "would overwrite"),
        ("convert paper --out new.npz --until plain --set steps=1", "--set changes"),
        ("convert paper --out new.npz --events-per-s 0", "events_per_s"),
        ("convert paper --out new.npz --set stepz=1", "stepz"),
        ("convert paper --out new.npz --recordings brief.npz", "too short"),
        ("paper-tables --out new --variants lstm", "no variant lstm"),
        ("paper-tables --out new --recipe default", "like paper-tables"),
    ],
)
def test_paper_commands_reject_invalid_input_without_changing_files(
    capsys, monkeypatch, tmp_path, command_line, cause
):
    monkeypatch.chdir(tmp_path)
    save_model(paper := load_model("paper"), tmp_path / "own.npz")
    save_model(replace(paper, encoder=[]), tmp_path / "bare.npz")
    write_recording(tmp_path / "brief.npz", 5)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, out, err = run_command(capsys, *command_line.split())
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert cause in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_convert_names_train_extra_without_sinabs(capsys, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sinabs", None)
    for name in (
        "experiments.conversion",
        "experiments.paper_tables",
        "models.paper.chip_conversion",
    ):
        monkeypatch.delitem(sys.modules, f"speck_flow.learn.{name}", raising=False)
    assert "'.[train]'" in run_command(capsys, "convert", "paper", "--out", tmp_path / "new.npz")[2]
