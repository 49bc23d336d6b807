"""Windows of 5 ms, from the reader to the controller."""

import json
import subprocess
import sys

import numpy as np
import pytest

from speck_flow.cli.main import main
from speck_flow.errors import UserError
from speck_flow.flight_log.bag import open_bag
from speck_flow.interfaces import topics
from speck_flow.parameters import read_parameters
from speck_flow.ros.launch.graph import build_flight_graph
from speck_flow.sim.camera import PixelParameters
from speck_flow.sim.clips import Clip, build_camera_path
from speck_flow.sim.floor import make_floor
from speck_flow.sim.scene import Scene
from support.ros_markers import needs_ros


@pytest.mark.parametrize("flow_px_s", [(40, -20), (-150, 300)])
def test_estimate_preserves_flow_scale(tmp_path, flow_px_s):
    rng = np.random.default_rng(0)
    views = build_camera_path(rng, np.tile(flow_px_s, (80, 1)))
    windows = Clip(
        Scene(make_floor("carpet", rng), 0.006), PixelParameters(), views
    ).render_windows(rng)
    columns = np.hstack([list(vars(events).values()) for _, events, _ in windows])
    np.savez(tmp_path / "e.npz", **dict(zip("txyp", columns, strict=True)), width=128, height=128)
    files = [str(tmp_path / "e.npz"), "--out", str(tmp_path / "flow.csv")]
    assert main(["estimate", *files, "--window-ms", "5", "--time-unit", "us"]) == 0
    t_us, u, v, _ = np.loadtxt(tmp_path / "flow.csv", delimiter=",", skiprows=1).T
    assert t_us.tolist() == list(range(5000, 800_001, 5000))
    assert (u + 1j * v)[60:].mean() == pytest.approx(complex(*flow_px_s), rel=0.1)


def test_simulated_hover_completes(capsys):
    assert main(["sim", "--window-ms", "5", "--duration", "5", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["outcome"] == "completed" and summary["max_excursion_m"] < 0.3


@needs_ros
def test_ros_hover_completes_and_replays_identically(tmp_path):
    program = [sys.executable, "-m", "speck_flow"]
    hover = ["hover", "--window-ms", "5", "--duration", "1", "--out", tmp_path, "--json"]
    assert json.loads(subprocess.check_output(program + hover))["outcome"] == "completed"
    with open_bag(tmp_path / "bag") as bag:
        ends_us = [message.t_us for _, _, message in bag.read_messages(topics.MEAN_FLOW)]
    assert set(np.diff(ends_us)) == {5000}
    replayed = subprocess.check_output([*program, "replay", tmp_path / "bag", "--json"])
    assert json.loads(replayed)["identical"]


@pytest.mark.parametrize(
    ("reader", "estimator", "cause"),
    [(7, 7, "window_ms is 7; give 5, 10"), (5, 10, "differ in window_ms"), (0, 5, "differ in")],
)
def test_graph_rejects_invalid_window_length(reader, estimator, cause):
    parameters = read_parameters(None)
    parameters["speck_reader"] |= {"source": "sim", "window_ms": reader}
    parameters["flow_estimator"]["window_ms"] = estimator
    with pytest.raises(UserError, match=cause):
        build_flight_graph(parameters)
