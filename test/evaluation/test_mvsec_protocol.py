import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.cli.main import main
from speck_flow.evaluation.firenet_scores import GroundTruth, Sample, compute_errors
from speck_flow.evaluation.mvsec import (
    HotPixelFilter,
    find_sequences,
    iter_mvsec_samples,
    score_mvsec,
)
from speck_flow.evaluation.mvsec_truth import TruthMaps, open_truth
from speck_flow.evaluation.sweep_report import format_tables
from speck_flow.evaluation.variants import Variant, measure_variant
from speck_flow.flow.firenet.description import FloatFireNet, FloatLayer
from speck_flow.flow.firenet.quantization import quantize_with_thresholds
from support.mvsec_files import FLOW_PX_S, FRAME_S, HOT_XY, write_sequence, write_truth

NAMES = ["indoor_flying1", "outdoor_day1"]
FRAME_PX = FLOW_PX_S * FRAME_S


@pytest.fixture(scope="module")
def mvsec_directory(tmp_path_factory):
    mvsec_directory = tmp_path_factory.mktemp("mvsec")
    write_sequence(mvsec_directory / "indoor_flying", NAMES[0], "npz")
    write_sequence(mvsec_directory, NAMES[1], "hdf5")
    return mvsec_directory


def make_constant_flow_net(flow_px, pool_px=1):
    layer = FloatLayer(np.zeros((4, 2, 3, 3), "f4"), None, np.zeros(4, "f4"), np.ones(4, "f4"))
    bias = np.arctanh(np.array(flow_px, "f4") / 16)
    return FloatFireNet((layer,), np.zeros((2, 4), "f4"), bias, 16.0, 128 // pool_px, pool_px)


@pytest.mark.parametrize(("resolution", "pool_px"), [(256, 1), (64, 1), (32, 4)])
def test_score_mvsec_reports_camera_pixels_at_any_resolution(mvsec_directory, resolution, pool_px):
    net_flow_px = FRAME_PX * pool_px * resolution / 256
    nets = [make_constant_flow_net(flow_px, pool_px) for flow_px in (net_flow_px, -net_flow_px)]
    correct, backwards = score_mvsec(nets, find_sequences(mvsec_directory, NAMES), resolution)
    for name in (*NAMES, "mean"):
        for span, frames in (("dt1", 1), ("dt4", 4)):
            assert correct[name][span] == pytest.approx((0, 0, 0), abs=1e-3)
            aee_px = 2 * frames * np.hypot(*FRAME_PX)
            expected = aee_px, np.pi, float(aee_px > 3)
            assert backwards[name][span] == pytest.approx(expected, abs=1e-3)


def test_compute_errors_weights_frames_equally():
    samples = []
    for rows, speed_px in ((1, 1.0), (8, 5.0), (0, 100.0)):
        counts, truth_px = np.zeros((2, 8, 8), int), np.zeros((2, 8, 8))
        counts[0, :rows], truth_px[0] = 1, speed_px
        samples.append(Sample(counts, {"dt1": GroundTruth(truth_px, True)}))
    (errors,) = compute_errors([make_constant_flow_net([0, 0])], [samples], 1)
    assert errors["dt1"] == pytest.approx((3, np.pi / 2, 0.5))


def test_mvsec_samples_apply_crop_hot_pixel_filter_and_bonnet_mask(mvsec_directory):
    indoor, outdoor = (
        list(iter_mvsec_samples(sequence, 1)) for sequence in find_sequences(mvsec_directory, NAMES)
    )
    assert len(indoor) == 16  # the first frame comes before the truth
    assert ["dt4" in sample.truths for sample in indoor] == [False, False, False, True] * 4
    hot = [sample.counts[1, HOT_XY[1] - 2, HOT_XY[0] - 45] for sample in indoor]
    assert hot == [4] * 5 + [0] * 11
    valid_indoors, valid_outdoors = (
        indoor[0].truths["dt1"].valid_mask,
        outdoor[0].truths["dt1"].valid_mask,
    )
    assert valid_indoors[:, 114 - 45 :].all() and not valid_indoors[:, : 114 - 45].any()
    assert valid_outdoors.any(axis=1).sum() == 190 - 2


def test_hot_pixel_filter_removes_at_most_100_pixels():
    hot_pixels, counts = HotPixelFilter(), np.ones((2, 256, 256), int)
    for _ in range(6):
        filtered = hot_pixels.filter_counts(counts)
    assert (filtered == 0).all(axis=0).sum() == 100


@given(st.floats(0, 0.1), st.floats(0.051, 0.19))
def test_integrate_flow_sums_over_crossed_maps(since_s, span_s):
    t_s, steps_px = np.arange(7) * 0.05, np.array([1.0, 3.0, -2.0, 5.0, 4.0, 2.0])
    maps = TruthMaps(t_s, lambda index: np.full((2, 260, 346), steps_px[index]))
    path_px = np.interp([since_s, since_s + span_s], t_s, np.append(0, steps_px.cumsum()))
    displacement_px = maps.integrate_flow(since_s, since_s + span_s)
    assert displacement_px[:, 100, 100] == pytest.approx([path_px[1] - path_px[0]] * 2, abs=1e-4)


@pytest.mark.parametrize("file_format", ["npz", "hdf5"])
def test_integrate_flow_tracks_points_and_masks_those_leaving_image(tmp_path, file_format):
    maps = np.zeros((3, 2, 260, 346))
    maps[0, 0], maps[1, 1] = 10, np.arange(346) / 100
    with open_truth(write_truth(tmp_path, "a", np.arange(3.0), maps, file_format)) as truth:
        displacement_px = truth.integrate_flow(0, 2)
    assert displacement_px[:, 50, 90] == pytest.approx([10, 1])
    assert not displacement_px[:, :, 336:].any()


def test_mvsec_command_scores_shipped_model_within_bounds(mvsec_directory, capsys):
    assert main(["mvsec", str(mvsec_directory), "--sequences", *NAMES, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["resolution"] == 128
    assert report["sequences"]["mean"]["dt1"]["aee_px"] < np.hypot(*FRAME_PX)
    assert report["sequences"]["mean"]["dt4"]["aae_rad"] < 0.8
    assert main(["mvsec", str(mvsec_directory), "--sequences", NAMES[0], "--resolution", "32"]) == 0
    assert "| At 32x32       | AEE (px), dt1 | AEE (px), dt4 |" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [
        ("missing", "holds no indoor_flying2_data.hdf5"),
        ("truncated", "damaged"),
        ("small", "not laid out as MVSEC's"),
        ("other", "under five frames"),
        ("model", "not a FireNet"),
    ],
)
def test_mvsec_command_rejects_invalid_files_in_one_line(
    mvsec_directory, tmp_path, capsys, fault, expected_message
):
    shutil.copytree(mvsec_directory / "indoor_flying", tmp_path, dirs_exist_ok=True)
    if fault == "truncated":
        truth = tmp_path / f"{NAMES[0]}_gt_flow_dist.npz"
        truth.write_bytes(truth.read_bytes()[:100_000])
    if fault in ("small", "other"):
        maps = np.ones((2, 2, 260, 346 if fault == "other" else 300))
        write_truth(tmp_path, NAMES[0], np.arange(2.0), maps, "npz")
    assert main(["mvsec", str(tmp_path), "--model", "default" if fault == "model" else "firenet"])
    captured = capsys.readouterr()
    assert expected_message in captured.err and captured.err.count("\n") == 1 and not captured.out


def test_measure_variant_averages_both_mvsec_spans(mvsec_directory):
    net = make_constant_flow_net(-FRAME_PX / 2)
    quantized_net = quantize_with_thresholds(net, np.full((1, 4), 32))
    results = measure_variant(
        Variant(4, 128, 1, False), net, quantized_net, find_sequences(mvsec_directory, NAMES[:1])
    )
    aee_px = 2 * np.hypot(*FRAME_PX) * (1 + 4) / 2
    assert [result.aee_px for result in results] == pytest.approx([aee_px] * 2, rel=0.02)
    assert all(result.spike_driven_operations > 0 for result in results)
    assert "| c4-r128-d1-ff | 2.68 | 10.73 | 3.14 | 3.14 |" in " ".join(
        format_tables(results, [1000], "MVSEC").split("## Table 5.1")[1].split()
    )
