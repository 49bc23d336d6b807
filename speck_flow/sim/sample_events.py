"""Deterministic events of a camera in constant translation, to benchmark and test networks."""

import numpy as np

from speck_flow.core.signals import SENSOR_PX, Events, count_events
from speck_flow.sim.camera import PixelParameters
from speck_flow.sim.clips import Clip, build_camera_path
from speck_flow.sim.floor import TRAINING_FLOORS, make_floor
from speck_flow.sim.scene import Scene

FLOW_PX_S = (40.0, -25.0)


def simulate_translation_events(window_count: int) -> list[Events]:
    """Return the events of each of `window_count` windows, at a flow of `FLOW_PX_S`."""
    rng = np.random.default_rng(0)
    scene = Scene(make_floor(TRAINING_FLOORS[0], rng), 0.007)
    clip = Clip(
        scene, PixelParameters(), build_camera_path(rng, np.tile(FLOW_PX_S, (window_count, 1)))
    )
    return [events for _, events, _ in clip.render_windows(rng)]


def simulate_event_counts(resolution: int, pool_px: int, window_count: int) -> list[np.ndarray]:
    """Return `window_count` count frames (2, resolution, resolution), pooled by `pool_px`.

    A view wider than the sensor tiles the sensor's image.
    """
    pixels = np.arange(resolution * pool_px) % SENSOR_PX
    frames = (
        count_events(events)[:, pixels[:, None], pixels]
        for events in simulate_translation_events(window_count)
    )
    return [pool_counts(counts, pool_px) for counts in frames]


def pool_counts(counts: np.ndarray, pool_px: int) -> np.ndarray:
    """Sum `counts` (2, side, side) over blocks of `pool_px` by `pool_px` pixels."""
    side = counts.shape[-1] // pool_px
    return counts.reshape(2, side, pool_px, side, pool_px).sum(axis=(2, 4))
