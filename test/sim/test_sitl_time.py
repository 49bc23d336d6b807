from itertools import pairwise

import numpy as np
import pytest

from speck_flow.core.signals import Events
from speck_flow.sim.sitl_time import STEP_US, SimulatedTimeTracker, WindowAligner

EPOCH_US = 1_800_000_000_000_000


def generate_simulated_times_us(seed):
    return np.cumsum(np.random.default_rng(seed).integers(2, 4, 300) * STEP_US)


def convert_stamps_us(stamps_us, arrivals_us):
    tracker = SimulatedTimeTracker()
    return np.array(list(map(tracker.convert_stamp_us, stamps_us.tolist(), arrivals_us.tolist())))


@pytest.mark.parametrize("time_factor", [1.0, 0.9, 0.3])
def test_tracker_removes_offset_slew_and_arrival_jitter(time_factor):
    t_us = generate_simulated_times_us(0)
    stamps_us = EPOCH_US + t_us + np.arange(len(t_us)) * 900
    jitter_us = np.random.default_rng(1).integers(30_000, size=len(t_us))
    arrivals_us = np.maximum.accumulate((t_us / time_factor).astype(int) + jitter_us)
    assert np.array_equal(np.diff(convert_stamps_us(stamps_us, arrivals_us)), np.diff(t_us))


@pytest.mark.parametrize("jump_us", [1_100_000, 110_000, -500_000, -EPOCH_US])
@pytest.mark.parametrize("end_index", [101, None])
def test_tracker_removes_offset_jumps(jump_us, end_index):
    t_us = generate_simulated_times_us(2)
    stamps_us = EPOCH_US + t_us
    stamps_us[100:end_index] += jump_us
    assert np.array_equal(np.diff(convert_stamps_us(stamps_us, t_us)), np.diff(t_us))


def test_tracker_keeps_gap_of_lost_messages():
    t_us = np.delete(generate_simulated_times_us(3), slice(100, 150))
    converted_us = convert_stamps_us(EPOCH_US + t_us, t_us * 10 // 9)
    assert np.array_equal(np.diff(converted_us), np.diff(t_us))


@pytest.mark.parametrize("window_us", [5000, 10_000])
def test_aligner_outputs_every_event_once_in_its_own_window(window_us):
    bounds_us = generate_simulated_times_us(4).tolist()
    t_us = np.sort(np.random.default_rng(5).integers(bounds_us[0], bounds_us[-1], 5000))
    indices = np.arange(len(t_us), dtype=np.uint16)
    events, aligner = (
        Events(t_us, indices, indices, indices.astype(np.uint8)),
        WindowAligner(window_us),
    )
    windows = [
        window
        for since_us, until_us in pairwise(bounds_us)
        for window in aligner.split_span(
            (events[(since_us <= t_us) & (t_us < until_us)], since_us, until_us)
        )
    ]
    ends_us = [end_us for _, _, end_us in windows]
    assert ends_us == [end for end in range(0, bounds_us[-1] + 1, window_us) if end > bounds_us[0]]
    assert [since_us for _, since_us, _ in windows] == [bounds_us[0], *ends_us[:-1]]
    for window_events, since_us, end_us in windows:
        assert np.array_equal(window_events.x, indices[(since_us <= t_us) & (t_us < end_us)])
