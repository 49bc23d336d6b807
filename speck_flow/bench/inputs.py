"""Simulated benchmark events, on floor types that training does not use."""

import numpy as np

from speck_flow.core.signals import WINDOW_US, Events
from speck_flow.sim.camera import PixelParameters
from speck_flow.sim.clips import WINDOW_S, Clip, build_camera_path, sample_random_trajectory
from speck_flow.sim.floor import TEST_FLOORS, make_floor
from speck_flow.sim.scene import Scene

SPEEDS_PX_S = (10, 30, 100, 300)  # from a hover to fast forward flight
WINDOWS_PER_SPEED = 100

Span = tuple[Events, int, int]


def render_spans(seed: int) -> list[Span]:
    """Render one second of windows at each speed, each on a different floor, from `seed`."""
    rng = np.random.default_rng([7, seed])
    spans: list[Span] = []
    for speed_px_s, floor in zip(SPEEDS_PX_S, rng.permutation(TEST_FLOORS), strict=True):
        path = sample_random_trajectory(rng, WINDOWS_PER_SPEED, 2, 0.5)
        views = build_camera_path(rng, path * speed_px_s / np.linalg.norm(path, axis=1).mean())
        start_us = len(spans) * WINDOW_US
        clip = Clip(Scene(make_floor(floor, rng), 0.006), PixelParameters(), views)
        for t_us, events, _ in clip.render_windows(rng):
            shifted = Events(events.t_us + start_us, events.x, events.y, events.polarity)
            spans.append((shifted, start_us + t_us - WINDOW_US, start_us + t_us))
    return spans


def resample_event_rate(spans: list[Span], events_per_s: float) -> list[Span]:
    """Retime the events of `spans` to a uniform `events_per_s`, keeping their order."""
    x, y, polarity = (
        np.concatenate([getattr(events, name) for events, _, _ in spans])
        for name in ("x", "y", "polarity")
    )
    events_per_window = round(events_per_s * WINDOW_S)
    events = Events(np.arange(len(x)) * WINDOW_US // events_per_window, x, y, polarity)
    return [
        (
            events[index * events_per_window : (index + 1) * events_per_window],
            index * WINDOW_US,
            (index + 1) * WINDOW_US,
        )
        for index in range(len(events) // events_per_window)
    ]
