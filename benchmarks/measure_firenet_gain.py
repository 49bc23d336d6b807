"""Measures the minimum and maximum gain of a model's mean flow over all directions of motion.

python benchmarks/measure_firenet_gain.py [MODEL]
"""

import sys

import numpy as np

from speck_flow.core.signals import WINDOW_US
from speck_flow.flow.model import load_model
from speck_flow.flow.pipeline import FlowPipeline
from speck_flow.sim.camera import PixelParameters
from speck_flow.sim.clips import WINDOW_S, Clip, build_camera_path
from speck_flow.sim.floor import TEST_FLOORS, make_floor
from speck_flow.sim.scene import Scene

SPEEDS_PX_S = (10, 50, 150, 300)
WARM_UP_WINDOWS, TURN_WINDOWS = 30, 300


def measure_gains(model, floor, speed_px_s):
    """Return the singular values of the linear map from true to measured mean flow."""
    rng = np.random.default_rng(0)
    angle_rad = np.arange(-WARM_UP_WINDOWS, TURN_WINDOWS) * 2 * np.pi / TURN_WINDOWS
    path_px_s = speed_px_s * np.column_stack([np.cos(angle_rad), np.sin(angle_rad)])
    clip = Clip(
        Scene(make_floor(floor, rng), 0.006), PixelParameters(), build_camera_path(rng, path_px_s)
    )
    pipeline, rows = FlowPipeline(model), []
    for t_us, events, truth_px in clip.render_windows(rng):
        for _, mean in pipeline.step(events, t_us - WINDOW_US, t_us):
            rows.append((*truth_px.mean((1, 2)) / WINDOW_S, mean.u_px_s, mean.v_px_s))
    truth, measured = np.hsplit(np.array(rows[WARM_UP_WINDOWS:]), 2)
    return np.linalg.svd(np.linalg.lstsq(truth, measured, rcond=None)[0])[1]


if __name__ == "__main__":
    model = load_model(sys.argv[1] if sys.argv[1:] else "firenet")
    for floor in TEST_FLOORS:
        cells = (
            "{1:.2f} to {0:.2f}".format(*measure_gains(model, floor, speed_px_s))
            for speed_px_s in SPEEDS_PX_S
        )
        print("|", " | ".join([floor, *cells]), "|")
