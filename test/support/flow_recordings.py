"""Event recordings with known motion, saved as .npz files."""

import numpy as np

from speck_flow.sim.camera import PixelParameters
from speck_flow.sim.clips import Clip, build_camera_path
from speck_flow.sim.floor import make_floor
from speck_flow.sim.scene import Scene

SENSOR_SIZE = {"width": 240, "height": 180}
CROP_OFFSET_PX = 56, 26


def simulate_event_rows(floor, flow_px_s, window_count, roll_rad_s=0.0):
    """Return seeded rows (t, x, y, p) of steady motion in the central crop of a 240x180 sensor."""
    rng = np.random.default_rng(0)
    views = build_camera_path(rng, np.tile(flow_px_s, (window_count, 1)), roll_rad_s=roll_rad_s)
    windows = Clip(Scene(make_floor(floor, rng), 0.006), PixelParameters(), views).render_windows(
        rng
    )
    rows = np.vstack([np.transpose(list(vars(events).values())) for _, events, _ in windows])
    return rows + np.array([0, *CROP_OFFSET_PX, 0])


def save_event_rows(path, rows, **extra_arrays):
    """Save `rows` (t, x, y, p) as a recording of a 240x180 sensor, and return `path`."""
    np.savez(path, **dict(zip("txyp", rows.T, strict=True)), **SENSOR_SIZE, **extra_arrays)
    return path


def make_block_pattern_rows():
    """Return 0.4 s of rows (t, x, y, p) of a block pattern that moves at (100, -50) px/s.

    It uses only integer arithmetic, so no change to the simulator or to numpy alters the events.
    """
    y, x = np.indices((128, 128))

    def render_pattern(step):
        column, row = (x - step + 100) // 7, (y + step // 2) // 5
        return (31 * column**2 + 17 * row**2 + 13 * column * row) % 23 % 2

    rows = []
    for step in range(40):
        change = render_pattern(step + 1) - render_pattern(step)
        mask = change != 0
        t_us = 10_000 * step + (128 * y + x)[mask] // 2
        rows.append(np.column_stack([t_us, x[mask], y[mask], change[mask] > 0]))
    return np.vstack(rows) + np.array([0, *CROP_OFFSET_PX, 0])
