import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from speck_flow.chip.config import read_hot_pixels
from speck_flow.chip.encoder import Encoder, build_pooling_encoder
from speck_flow.chip.windows import EmulatedReader
from speck_flow.core.faults import Fault
from speck_flow.core.signals import WINDOW_US, Events, MeanFlow, SpikeWindow
from speck_flow.errors import UserError
from speck_flow.flow.event_image import SpikeProjector
from speck_flow.flow.model import load_model
from speck_flow.sim.camera import PixelParameters
from speck_flow.sim.clips import Clip, build_camera_path
from speck_flow.sim.floor import make_floor
from speck_flow.sim.scene import Scene
from speck_flow.view.focus import compute_focus_score
from speck_flow.view.hot_pixels import MASK_HEADER, HotPixelDetector, save_mask
from speck_flow.view.state import ViewState

FLOW = MeanFlow(0, 0, 64.0, -48.0, 0.0, 0.0, 1.0)


def test_focus_score_decreases_with_blur_and_needs_motion():
    rng, scores = np.random.default_rng(0), []
    floor = make_floor("tiles", rng)
    for blur_m in (0.004, 0.008, 0.016):
        path = build_camera_path(rng, np.tile((FLOW.u_px_s, FLOW.v_px_s), (25, 1)))
        clip = Clip(Scene(floor, blur_m), PixelParameters(hot_pixels=0), path)
        windows = [events for _, events, _ in clip.render_windows(rng)][-10:]
        scores.append(compute_focus_score(windows, FLOW))
    assert (np.diff(scores) < -10).all()
    for u_px_s in (0.0, np.nan):
        assert compute_focus_score(windows, replace(FLOW, u_px_s=u_px_s, v_px_s=0.0)) is None


def test_focus_score_ignores_noise():
    rng = np.random.default_rng(0)
    windows = [
        Events(np.full(2000, t_us), *rng.integers([[128], [128], [2]], size=(3, 2000)))
        for t_us in range(0, 100_000, WINDOW_US)
    ]
    assert compute_focus_score(windows, FLOW) is None


def test_detector_finds_hot_pixels_but_not_edges_or_bursts():
    rng, detector = np.random.default_rng(0), HotPixelDetector()
    rates_hz = np.full((2, 128, 128), 2.0)
    rates_hz[:, 60] = 100  # a flickering edge
    rates_hz[1, 0, 127] = rates_hz[0, 30, 9] = rates_hz[1, 30, 10] = 150
    for index in range(20):
        counts = rng.poisson(rates_hz / 10)
        counts[0, 90, 90] += 500 * (index == 3)
        detector.add_counts(counts, 100_000)
        assert (detector.pixels is None) == (index < 9)
    assert detector.pixels == [(9, 30), (10, 30), (127, 0)]


@pytest.mark.parametrize("contents", [None, b"", MASK_HEADER, b"1, 2  # by hand"])
def test_mask_keeps_existing_lines_and_is_readable_by_the_chip(contents, tmp_path):
    path = tmp_path / "mask.txt"
    if contents is not None:
        path.write_bytes(contents)
    assert save_mask(path, [(1, 2), (127, 0)]) == 2
    assert save_mask(path, [(5, 6), (127, 0)]) == 3
    assert read_hot_pixels(str(path)) == [(1, 2), (127, 0), (5, 6)]
    assert path.read_bytes().startswith(contents or MASK_HEADER)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("events.txt", b"0.001 3 4 1\n"),
        ("notes.txt", b"# Notes\n"),
        ("binary.txt", b"\x89HDF\0"),
        ("table.csv", b"1,2\n"),
    ],
)
def test_mask_never_replaces_another_kind_of_file(name, contents, tmp_path):
    (path := tmp_path / name).write_bytes(contents)
    (link := tmp_path / "link.txt").symlink_to(path)
    for mask_path in (path, link):
        with pytest.raises(UserError):
            save_mask(mask_path, [(1, 2)])
    assert path.read_bytes() == contents and link.is_symlink()


@pytest.mark.parametrize("name", ["default", "firenet", "paper"])
def test_projected_spikes_lie_at_their_events(name):
    encoder = Encoder.from_records(load_model(name).encoder)
    rng = np.random.default_rng(0)
    x, y = rng.integers([[96], [16]], [[112], [32]], (2, 2000))
    events = Events(np.arange(2000), x, y, np.ones(2000, np.uint8))
    (window,) = EmulatedReader(encoder).step(events, 0, WINDOW_US)
    counts = SpikeProjector(encoder).project_counts(window.counts)
    assert counts.sum() == window.counts.sum()
    assert counts[1, 7:17, 47:57].sum() > 0.9 * counts.sum()


def test_snapshot_is_strict_json_and_expires():
    clock = SimpleNamespace(now_s=0.0)
    state = ViewState("chip", build_pooling_encoder(), 5000, None, lambda: clock.now_s)
    state.add_spikes(SpikeWindow(0, 0, np.ones((32, 16, 16), np.uint16)))
    state.set_mean_flow(replace(FLOW, u_px_s=np.nan))
    status = {"state": "not_ready", "height_m": np.nan, "height_source": "none"}
    for fault in Fault:
        state.set_status(SimpleNamespace(reason=fault.label, fault="", **status))
        snapshot = json.loads(json.dumps(state.build_snapshot(), allow_nan=False))
        assert snapshot["controller"]["remedy"] == fault.value
    assert snapshot["spikes_per_s"] == 32 * 16 * 16 * 200
    assert snapshot["mean_flow"]["u_px_s"] is None and snapshot["image"]
    clock.now_s = 2.0
    snapshot = state.build_snapshot()
    assert [snapshot[key] for key in ("controller", "image", "mean_flow")] == [None] * 3
