import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.cli.main import main
from speck_flow.core.signals import WINDOW_US
from speck_flow.evaluation import firenet_scores
from speck_flow.evaluation.variants import (
    Variant,
    enumerate_variants,
    find_differing_fields,
    parse_memory_sizes,
)
from speck_flow.flow.firenet.description import IntegerFireNet
from speck_flow.flow.model import load_model, save_model
from speck_flow.flow.pipeline import FlowPipeline
from speck_flow.learn.experiments import sweep
from speck_flow.learn.networks import load_network
from speck_flow.learn.training.recipe import read_recipe
from speck_flow.sim.camera import PixelParameters
from speck_flow.sim.clips import Clip, build_camera_path
from speck_flow.sim.floor import make_floor
from speck_flow.sim.scene import Scene
from speck_flow.sim.trials import FLICKERING, Trial

MINIMAL_SETTINGS = ["clips=4", "windows=30", "steps=3", "batch=2", "unroll=10", "crop_px=32"]
MINIMAL_SETTINGS += ["slowest_px_s=0", "fastest_px_s=10000"]


def make_set_arguments(*assignments):
    return [argument for assignment in assignments for argument in ("--set", assignment)]


@pytest.fixture(scope="module")
def float_model(tmp_path_factory):
    """The shipped network's weights before rounding."""
    shipped, path = load_model("firenet"), tmp_path_factory.mktemp("float") / "float.npz"
    save_model(load_network(shipped).to_model(shipped.card), path)
    return path


@pytest.fixture(scope="module")
def uzh_fpv_arguments(tmp_path_factory):
    directory, rows = tmp_path_factory.mktemp("uzh"), ["# timestamp x y polarity"]
    for (events, _, _), _ in Trial("peaks", "bricks", 0).render_windows():
        columns = events.t_us / 1e6 + 1540820000, events.x + 109, events.y + 66, events.polarity
        rows += [f"{t_s:.6f} {x} {y} {p}" for t_s, x, y, p in zip(*columns, strict=True)]
        if len(rows) > 60_000:
            break
    (directory / "events.txt").write_text("\n".join(rows) + "\n")
    return ["--recordings", str(directory), "--sensor-size", "346x260"]


@pytest.fixture
def reduced_clip_sets(monkeypatch):
    for name in ("_render_test_clips", "_render_calibration_clips"):
        clips = getattr(firenet_scores, name)()[::4]
        monkeypatch.setattr(firenet_scores, name, lambda clips=clips: clips)


def test_shipped_firenet_is_int8_and_matches_shipped_recipe():
    model = load_model("firenet")
    assert isinstance(model.firenet, IntegerFireNet)
    assert model.firenet.head_weight.shape == (2, 16)
    assert model.card["recipe"] == read_recipe("firenet")


def measure_mean_flow(flow_px_s, sensor):
    """Return the shipped model's mean u, v and confidence after warm-up."""
    rng, pipeline = np.random.default_rng(0), FlowPipeline(load_model("firenet"))
    views = build_camera_path(rng, np.tile(flow_px_s, (50, 1)))
    clip = Clip(Scene(make_floor("tiles", rng), 0.006), sensor, views)
    flows = pipeline.read(
        (events, t_us - WINDOW_US, t_us) for t_us, events, _ in clip.render_windows(rng)
    )
    return np.mean([(m.u_px_s, m.v_px_s, m.confidence) for _, m in flows][20:], axis=0)


def test_shipped_firenet_is_confident_on_motion_but_not_flicker():
    *flow_px_s, confidence = measure_mean_flow([80.0, -60.0], PixelParameters())
    assert flow_px_s == pytest.approx([80, -60], abs=15) and confidence > 0.8
    *flow_px_s, confidence = measure_mean_flow([0.0, 0.0], FLICKERING)
    assert flow_px_s == pytest.approx([0, 0], abs=1) and confidence < 0.05


def test_shipped_firenet_completes_forward_mission(capsys):
    assert (
        main(["sim", "--model", "firenet", "--mission", "forward", "--duration", "6", "--json"])
        == 0
    )
    summary = json.loads(capsys.readouterr().out)
    assert summary["outcome"] == "completed" and summary["max_excursion_m"] < 0.5


def test_quantize_quarters_memory_with_small_error_increase(
    float_model, tmp_path, capsys, reduced_clip_sets
):
    assert main(["quantize", str(float_model), "--out", str(tmp_path / "q.npz"), "--json"]) == 0
    before, after = json.loads(capsys.readouterr().out).values()
    assert after["static_bytes"] < 0.251 * before["static_bytes"]
    assert after["aee_px"] <= 1.02 * before["aee_px"]
    assert isinstance(load_model(tmp_path / "q.npz").firenet, IntegerFireNet)


@pytest.mark.parametrize("aware", ["weights", "neurons"])
def test_quantize_aware_updates_weights_and_writes_integer_model(
    float_model, work_directory, tmp_path, capsys, reduced_clip_sets, aware
):
    output_arguments = ["--out", str(tmp_path / "q.npz"), "--work", str(work_directory), "--json"]
    assert (
        main(
            [
                "quantize",
                str(float_model),
                "--aware",
                aware,
                *output_arguments,
                *make_set_arguments(*MINIMAL_SETTINGS),
            ]
        )
        == 0
    )
    before, after = json.loads(capsys.readouterr().out).values()
    assert after["aee_px"] < 1.05 * before["aee_px"]
    start, model = load_model(float_model), load_model(tmp_path / "q.npz")
    assert model.card["quantised"]["recipe"]["quantised"] == aware
    assert model.card["recipe"] == start.card["recipe"]
    weights = load_network(start).weights()
    for name in ("layers.0.weight", "layers.1.recurrent", "layers.2.leak", "layers.3.threshold"):
        assert 1e-6 < np.abs(model.weights[name] - weights[name]).max() < 0.01
    if aware == "neurons":  # the integers that were trained are as symmetric as the floats
        levels = model.firenet.layers[2].threshold.reshape(-1, 4)
        assert (levels == levels[:, :1]).all()


def test_thesis_recipe_trains_and_quantizes_on_uzh_fpv(
    uzh_fpv_arguments, tmp_path, capsys, reduced_clip_sets
):
    model, work_arguments = str(tmp_path / "thesis.npz"), ["--work", str(tmp_path)]
    training_arguments = make_set_arguments("steps=2", "batch=1", "crop_px=32")
    size_arguments = make_set_arguments("channels=4", "resolution=32", "depth=3")
    assert (
        main(
            [
                "train",
                "firenet-thesis",
                "--out",
                model,
                *work_arguments,
                *uzh_fpv_arguments,
                *training_arguments,
                *size_arguments,
            ]
        )
        == 0
    )
    held_out = load_model(model).card["held_out"]
    assert held_out["step"] == 2 and held_out["after"]["rsat"] != held_out["before"]["rsat"]
    command = [
        "quantize",
        model,
        "--out",
        str(tmp_path / "q.npz"),
        "--aware",
        "neurons",
        *work_arguments,
    ]
    assert main(command) == 1
    assert "--recordings" in capsys.readouterr().err
    assert main([*command, *uzh_fpv_arguments, *training_arguments]) == 0
    assert "| int8 " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("quantize firenet", "int8 already"),
        ("quantize default", "not a FireNet"),
        ("quantize FLOAT --out FLOAT", "would overwrite"),
        ("quantize FLOAT --set steps=3", "add --aware"),
        ("sweep --channels 16 6", "multiple of 4"),
        ("sweep --resolution 256", "--mvsec"),
        ("sweep --memory 1MB 128kB", "increasing sizes"),
        ("sweep --memory lots", "increasing sizes"),
        ("sweep --set depth=3", "--depth"),
        ("sweep --jobs 0", "1 or more"),
        ("sweep default", "trains FireNets"),
    ],
)
def test_quantize_and_sweep_reject_invalid_arguments_before_writing(
    float_model, tmp_path, capsys, arguments, expected_message
):
    command, *rest = arguments.replace("FLOAT", str(float_model)).split()
    assert main([command, "--out", str(tmp_path / "out.npz"), "--work", str(tmp_path), *rest]) == 1
    assert expected_message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_sweep_writes_report_and_resumes(work_directory, tmp_path, capsys, monkeypatch):
    command = [
        "sweep",
        "--out",
        str(tmp_path),
        "--work",
        str(work_directory),
        "--jobs",
        "1",
        *make_set_arguments(*MINIMAL_SETTINGS),
    ]
    command += ["--channels", "8", "4", "--resolution", "32", "--depth", "3", "--recurrence", "yes"]
    assert main([*command, "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["variants"]
    assert [(row["variant"], row["precision"], row["fits"]) for row in rows] == [
        ("c8-r32-d3", "float32", "L2"),
        ("c8-r32-d3", "int8", "L1"),
        ("c4-r32-d3", "float32", "L1"),
        ("c4-r32-d3", "int8", "L1"),
    ]
    assert rows[2]["operations"] == 32 * 32 * (9 * 2 * 4 + 4 * 9 * 4 * 4 + 2 * 4)
    assert all(0 < row["spike_driven_operations"] < row["operations"] for row in rows)
    with (tmp_path / "results.csv").open() as file:
        assert [float(row["aee_px"]) for row in csv.DictReader(file)] == [r["aee_px"] for r in rows]
    assert {path.stem for path in tmp_path.glob("*.png")} == {"accuracy", "memory", "throughput"}

    submitted = []

    def raise_interrupt(tasks, jobs):
        submitted.extend(str(task[0]) for task in tasks)
        raise KeyboardInterrupt

    monkeypatch.setattr(sweep, "_run_in_parallel", raise_interrupt)
    assert main([*command, "--memory", "1kB"]) == 0
    text = (tmp_path / "tables.md").read_text()
    assert "Table 5.2" in text and "Table 5.6" in text and "Table 5.3" not in text
    assert "| none" in text and not submitted
    assert main([*command, "--depth", "3", "4"]) == 130
    assert submitted == ["c8-r32-d4"]
    assert main([*command, "--set", "seed=1"]) == 130
    assert len(submitted) == 3


@given(st.tuples(*[st.lists(st.integers(0, 3), min_size=1, max_size=3)] * 4))
def test_enumerate_variants_varies_one_axis_or_full_grid(axes):
    sizes = np.array([len(set(axis)) for axis in axes])
    baseline, *others = enumerate_variants(axes, grid=False)
    assert baseline == Variant(*(axis[0] for axis in axes))
    assert len(set(others)) == (sizes - 1).sum()
    assert all(len(find_differing_fields(variant, baseline)) == 1 for variant in others)
    assert len(enumerate_variants(axes, grid=True)) == sizes.prod()


def test_parse_memory_sizes_supports_decimal_and_binary_units():
    assert parse_memory_sizes(["128kB", "1.5MB", "2 MiB"]) == [128_000, 1_500_000, 2**21]
