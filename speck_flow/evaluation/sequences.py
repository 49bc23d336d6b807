"""Test sequences: recordings, or simulated substitutes for the paper's two recordings."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from speck_flow.core.signals import WINDOW_US
from speck_flow.errors import UserError
from speck_flow.events.options import ReadOptions
from speck_flow.events.recording import Recording, open_recording
from speck_flow.events.windowing import Window, iter_windows_by_time
from speck_flow.sim.camera import PixelParameters
from speck_flow.sim.clips import (
    Clip,
    build_camera_path,
    sample_random_trajectory,
    sample_table_mask,
)
from speck_flow.sim.floor import make_floor
from speck_flow.sim.scene import Scene

HAND_HELD = {"simple": ("tiles", 100.0), "complex": ("planks", 200.0)}  # floor, mean px/s
SIMULATED_WINDOW_COUNT = 230

Stream = Iterator[tuple[Window, np.ndarray | None]]  # with ground truth in px per window
Sequences = dict[str, Callable[[], Stream]]  # by name; each call opens a new stream


def make_simulated_sequences() -> Sequences:
    """Return the simulated hand-held sequences "simple" and "complex"."""
    return {name: partial(_simulate_hand_held, name) for name in HAND_HELD}


def open_recorded_sequences(
    paths: Sequence[Path], options: ReadOptions, window_us: int = WINDOW_US
) -> Sequences:
    """Open the recordings `paths` with `options`, as windows of `window_us`, keyed by path."""
    return {
        str(path): partial(_iter_windows, open_recording(path, options), window_us)
        for path in paths
    }


def _iter_windows(recording: Recording, window_us: int) -> Stream:
    window, spans = None, recording.sensor_chunks(progress=True)
    for window in iter_windows_by_time((span.events for span in spans), window_us):
        yield window, None
    if window is None:
        raise UserError(f"{recording.path} has no events in its central 128 px", "try --scale")


def _simulate_hand_held(name: str) -> Stream:
    """Simulate a floor that training does not use. "complex" adds tables, roll and climb."""
    rng = np.random.default_rng(11)
    floor, speed_px_s = HAND_HELD[name]
    path = sample_random_trajectory(rng, SIMULATED_WINDOW_COUNT, 2, 0.7)
    flow_px_s = path * speed_px_s / np.hypot(*path.T).mean()
    tables, climb_and_roll = None, np.zeros((2, SIMULATED_WINDOW_COUNT))
    if name == "complex":
        tables = sample_table_mask(rng)
        climb_and_roll = sample_random_trajectory(rng, SIMULATED_WINDOW_COUNT, 2, 0.7).T * [
            [0.3],
            [1.0],
        ]
    views = build_camera_path(
        rng, flow_px_s, climb_per_s=climb_and_roll[0], roll_rad_s=climb_and_roll[1]
    )
    clip = Clip(Scene(make_floor(floor, rng), 0.006, tables, 0.25), PixelParameters(), views)
    for t_us, events, truth_px in clip.render_windows(rng):
        yield Window(events, t_us - WINDOW_US, t_us), truth_px
