import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from speck_flow.cli.main import main
from speck_flow.errors import UserError
from speck_flow.flow.estimation import estimate_flow
from speck_flow.flow.estimator import FlowEstimator
from speck_flow.flow.model import find_model, load_model, save_model
from support.flow_recordings import make_block_pattern_rows, save_event_rows

SAMPLE_DIRECTORY = Path(__file__).parents[1] / "samples"
# The output of commit ea606ea on the block pattern, in windows 9 and 39: the mean u, v and
# confidence, and u and v at row 30, column 90. These pin the computation, not the accuracy.
RELEASED_FLOW = {
    "default": (
        (119.1044, -108.7969, 0.9213, 118.0909, -109.5672),
        (105.3833, -98.6347, 0.961, 105.9929, -98.1731),
    ),
    "paper": (
        (73.3173, -52.5965, 0.8699, 73.7102, -52.7701),
        (74.8086, -53.6321, 0.9261, 46.4975, -39.4382),
    ),
    "firenet": (
        (97.1461, -55.7781, 0.9665, 94.0512, -59.3768),
        (88.4916, -58.9771, 0.9685, 83.5594, -57.3302),
    ),
}


def read_archive(path):
    with np.load(path) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("manifest").tobytes()), arrays


def assert_resaving_preserves_content(path, directory):
    """Every key and array must survive loading and saving; only the version may change."""
    save_model(load_model(path), directory / "resaved.npz")
    expected_manifest, expected_arrays = read_archive(path)
    manifest, arrays = read_archive(directory / "resaved.npz")
    assert manifest == expected_manifest | {"version": 2}
    np.testing.assert_equal(arrays, expected_arrays)
    assert all(arrays[name].dtype == array.dtype for name, array in expected_arrays.items())


def test_model_survives_a_round_trip(tmp_path):
    model = load_model()
    save_model(model, tmp_path / "mine.model")
    np.testing.assert_equal(vars(load_model(tmp_path / "mine.model")), vars(model))


@pytest.mark.parametrize("fraction", [0, 0.001, 0.5, 0.999])
def test_load_model_rejects_a_truncated_file(tmp_path, fraction):
    content = find_model("default").read_bytes()
    (tmp_path / "cut.npz").write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(UserError, match="not a valid speck_flow model"):
        load_model(tmp_path / "cut.npz")


@pytest.mark.parametrize(
    "changes",
    [
        *({"window_us": value} for value in (0, -1, 1.5, "10", None)),
        *({"fold": value} for value in (0, 3, "4")),
        {"card": []},
        {"encoder": []},
        {"encoder": [{"stride": 0, "padding": 0, "threshold_high": 1, "threshold_low": -1}]},
        {"traces": {"filters": [float("nan")]}},
    ],
)
def test_load_model_rejects_invalid_manifest_value(tmp_path, changes):
    manifest, arrays = read_archive(find_model("default"))
    content = np.frombuffer(json.dumps(manifest | changes).encode(), "u1")
    np.savez(tmp_path / "damaged.npz", manifest=content, **arrays)
    with pytest.raises(UserError, match="not a valid speck_flow model"):
        load_model(tmp_path / "damaged.npz")


@pytest.mark.parametrize("offset", range(4, 46, 2))
def test_load_model_survives_corrupt_archive_directory(tmp_path, offset):
    path = SAMPLE_DIRECTORY / "model_version_1.npz"
    content = bytearray(path.read_bytes())
    content[content.rindex(b"PK\x01\x02") + offset] ^= 0x61
    (tmp_path / "damaged.npz").write_bytes(content)
    try:
        assert load_model(tmp_path / "damaged.npz").head_onnx == load_model(path).head_onnx
    except UserError as error:
        assert "not a valid speck_flow model" in error.cause


def test_load_model_never_unpickles(tmp_path):
    np.savez(tmp_path / "pickled.npz", manifest=np.array([{"version": 1}], object))
    with pytest.raises(UserError, match="allow_pickle"):
        load_model(tmp_path / "pickled.npz")


def test_load_model_requests_an_upgrade_for_a_later_version(tmp_path):
    manifest = json.dumps({"format": "speck_flow.model", "version": 99}).encode()
    np.savez(tmp_path / "later.npz", manifest=np.frombuffer(manifest, "u1"))
    with pytest.raises(UserError, match=r"version 99.*upgrade"):
        load_model(tmp_path / "later.npz")


def test_load_model_lists_shipped_models_for_an_unknown_name():
    with pytest.raises(UserError, match="one of: default"):
        load_model("defualt")


def test_estimator_rejects_a_damaged_head():
    with pytest.raises(UserError, match="cannot load"):
        FlowEstimator(replace(load_model(), head_onnx=b"not onnx"))


@pytest.mark.parametrize("traces", [{"filters": [1, 2]}, {"filters": "a", "bands": "b"}])
def test_estimator_rejects_damaged_traces(traces):
    with pytest.raises(UserError, match="traces are damaged"):
        FlowEstimator(replace(load_model(), traces=traces))


def test_version_1_model_loads_completely_and_flies(tmp_path, capsys):
    path = SAMPLE_DIRECTORY / "model_version_1.npz"
    assert_resaving_preserves_content(path, tmp_path)
    assert main(["sim", "--duration", "4", "--model", str(path), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["outcome"] == "completed"
    assert summary["max_excursion_m"] < 0.3


@pytest.mark.parametrize("name", RELEASED_FLOW)
def test_released_model_loads_completely(name, tmp_path):
    assert_resaving_preserves_content(SAMPLE_DIRECTORY / f"model_version_2_{name}.npz", tmp_path)


@pytest.mark.parametrize("name", RELEASED_FLOW)
def test_released_model_gives_the_released_flow(name, tmp_path):
    recording = save_event_rows(tmp_path / "blocks.npz", make_block_pattern_rows())
    model_path = SAMPLE_DIRECTORY / f"model_version_2_{name}.npz"
    estimates = list(estimate_flow(recording, model_path, provider="cpu"))
    assert len(estimates) == 40
    for estimate, expected in zip((estimates[9], estimates[39]), RELEASED_FLOW[name], strict=True):
        mean, pixel_flow_px_s = estimate.mean_flow, estimate.dense_flow_px_s[:, 30, 90]
        actual = mean.u_px_s, mean.v_px_s, mean.confidence, *pixel_flow_px_s
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-4)
