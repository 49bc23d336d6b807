import av
import numpy as np
import pytest

from speck_flow.analysis.flow_video import MARGIN_PX, PANEL_PX, SIDE_PX, WHEEL_PX, record_video
from speck_flow.cli.main import main
from speck_flow.core.signals import Events, MeanFlow
from speck_flow.flow.estimation import FlowEstimate
from speck_flow.flow.event_image import OFF_RGB, ON_RGB


def make_estimates(u_px_s, v_px_s, window_count):
    flow_px_s = np.ones((2, 16, 16), np.float32) * np.float32([[[u_px_s]], [[v_px_s]]])
    for index in range(window_count):
        t_us = 5_000_000 + 10_000 * index
        yield FlowEstimate(t_us, flow_px_s, flow_px_s[0], MeanFlow(t_us, index, 1, 2, 0, 0, 1))


@pytest.mark.parametrize(("u", "v"), [(0.8, 0), (0, 0.5), (-0.4, -0.6)])
def test_video_colors_match_the_legend_and_play_in_real_time(u, v, tmp_path):
    with record_video(
        make_estimates(200 * u, 200 * v, 20), tmp_path / "flow.mp4", 200
    ) as estimates:
        assert len(list(estimates)) == 20
    with av.open(tmp_path / "flow.mp4") as video:
        *_, last_frame = video.decode()
    assert last_frame.time == pytest.approx(0.18)
    image = last_frame.to_ndarray(format="rgb24").astype(int)
    row, column = (MARGIN_PX + round(WHEEL_PX * (1 + component) / 2) for component in (v, u))
    assert image[100, 100] == pytest.approx(image[row, SIDE_PX + column], abs=15)
    assert np.ptp(image[100, 100]) > 100


def test_video_draws_events_in_their_frame_at_their_position(tmp_path):
    rows, columns = np.indices((8, 8)).reshape(2, -1).repeat(2, axis=1)
    chunks = [
        Events(np.full_like(rows, t_us), columns + 96, rows + 16, np.full_like(rows, polarity))
        for t_us, polarity in ((5_010_000, 1), (5_050_000, 0))
    ]
    with record_video(make_estimates(1, 1, 10), tmp_path / "flow.mp4", 100, chunks) as estimates:
        list(estimates)
    with av.open(tmp_path / "flow.mp4") as video:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode()], int)
    black = 0, 0, 0
    expected = np.array([black, ON_RGB, black, OFF_RGB, black])
    assert frames[:, 40, SIDE_PX + PANEL_PX + 200] == pytest.approx(expected, abs=15)
    assert frames[:, 200, SIDE_PX + PANEL_PX + 40].max() < 15


def test_estimate_writes_video_with_or_without_csv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    t = np.arange(0, 100_000, 100)
    np.savez("in.npz", t=t, x=t % 127, y=t % 113, p=t // 100 % 2, width=128, height=128)
    assert main(["estimate", "in.npz", "--video", "both.mp4", "--out", "flow.csv"]) == 0
    assert main(["estimate", "in.npz", "--video", "alone.mp4"]) == 0
    assert len((tmp_path / "flow.csv").read_text().splitlines()) == 1 + 10
    for name in ("both.mp4", "alone.mp4"):
        with av.open(name) as video:
            assert len(list(video.decode())) == 5
    for invalid_arguments in (
        [],
        ["--video", "flow.avi"],
        ["--video", "flow.mp4", "--video-px-s", "0"],
    ):
        assert main(["estimate", "in.npz", *invalid_arguments]) == 1


def test_video_failure_preserves_the_existing_file(tmp_path):
    (path := tmp_path / "flow.mp4").write_text("earlier")
    with (
        pytest.raises(KeyboardInterrupt),
        record_video(make_estimates(1, 1, 9), path, 100) as estimates,
    ):
        next(estimates)
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
