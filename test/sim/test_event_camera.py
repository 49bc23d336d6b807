from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from speck_flow.sim.camera import EventCamera, PixelParameters
from speck_flow.sim.clips import Clip, build_camera_path, sample_training_clip
from speck_flow.sim.floor import TEST_FLOORS, TRAINING_FLOORS, make_floor
from speck_flow.sim.scene import Scene

IDEAL = PixelParameters(mismatch=0, noise_hz=0, hot_pixels=0, refractory_us=0, lag_us=0)
SCENE = Scene(make_floor("carpet", np.random.default_rng(0)), 0.012)


def record_events(sensor, flow_px_s, windows=30):
    """Return the views, and columns of time, pixel and sign."""
    rng = np.random.default_rng(1)
    views = build_camera_path(rng, np.tile(flow_px_s, (windows, 1)))
    parts = [events for _, events, _ in Clip(SCENE, sensor, views).render_windows(rng)]
    t, x, y, p = (np.concatenate([vars(e)[k] for e in parts]).astype(int) for k in vars(parts[0]))
    return views, t, y * 128 + x, 2 * p - 1


def test_events_sum_to_brightness_change():
    views, t_us, pixel, sign = record_events(IDEAL, [120, -50])
    change = (
        SCENE.render_log_brightness(views[-1]) - SCENE.render_log_brightness(views[0])
    ).ravel()
    assert np.abs(np.bincount(pixel, sign, 128 * 128) * 0.2 - change).max() < 0.4
    assert np.abs(change).max() > 0.8
    assert (np.diff(t_us) >= 0).all() and t_us[0] >= 0 and t_us[-1] < 300_000


def test_ground_truth_flow_matches_image_motion():
    views = build_camera_path(
        np.random.default_rng(2), np.array([[150, -80]]), climb_per_s=1, roll_rad_s=2, tilt_rad=0.2
    )
    motion, grid = SCENE.compute_motion_px(*views, 128)[::-1], np.indices((128, 128))
    before, after = (
        map_coordinates(SCENE.render_log_brightness(view), grid + side * motion / 2)[8:-8, 8:-8]
        for view, side in zip(views, (-1, 1), strict=True)
    )
    assert np.std(after - before) < 0.05 * np.std(before)


def test_still_camera_emits_only_noise_and_hot_pixels():
    assert len(record_events(IDEAL, [0, 0])[1]) == 0
    assert len(record_events(replace(IDEAL, noise_hz=1), [0, 0], 100)[1]) == pytest.approx(
        128**2, rel=0.05
    )
    assert len(set(record_events(replace(IDEAL, hot_pixels=5), [0, 0], 100)[2])) == 5


def test_refractory_period_extends_minimum_event_interval():
    def measure_min_interval_us(refractory_us):
        _, t_us, pixel, _ = record_events(replace(IDEAL, refractory_us=refractory_us), [600, 0])
        order = np.lexsort((t_us, pixel))
        return np.diff(t_us[order])[np.diff(pixel[order]) == 0].min()

    # The reference resets when the refractory period ends, so the period adds to the interval.
    assert measure_min_interval_us(4000) - measure_min_interval_us(0) == pytest.approx(
        4000, abs=200
    )


def test_lag_delays_events():
    def measure_mean_time_us(lag_us):
        views = build_camera_path(np.random.default_rng(1), np.array([[200, 0]]))
        camera = EventCamera(
            SCENE,
            replace(IDEAL, threshold=0.005, lag_us=lag_us),
            views[0],
            np.random.default_rng(1),
        )
        return np.concatenate(
            [camera.step(t, views[1]).t_us for t in range(1_000, 40_000, 1_000)]
        ).mean()

    assert measure_mean_time_us(3000) - measure_mean_time_us(0) == pytest.approx(3000, rel=0.1)


def test_threshold_mismatch_increases_count_variation():
    def measure_count_variation(mismatch):
        counts = np.bincount(record_events(replace(IDEAL, mismatch=mismatch), [500, 0])[2])
        return counts.std() / counts.mean()

    assert measure_count_variation(0.4) > 1.5 * measure_count_variation(0)


def test_training_clips_are_deterministic_and_exclude_test_floors():
    def render_timestamps(seed):
        rng = np.random.default_rng(seed)
        return [
            events.t_us.tolist()
            for _, events, _ in sample_training_clip(rng, 5).render_windows(rng)
        ]

    assert render_timestamps(1) == render_timestamps(1) != render_timestamps(2)
    assert not set(TEST_FLOORS) & set(TRAINING_FLOORS)
