import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.core.signals import Events
from speck_flow.events.windowing import (
    iter_windows_at_edges,
    iter_windows_by_count,
    iter_windows_by_time,
)

timestamp_lists = st.lists(st.integers(-50, 400), max_size=60).map(sorted)
split_index_lists = st.lists(st.integers(0, 60), max_size=6).map(sorted)


def make_chunks(t_us, split_indices):
    """Split events at `split_indices`. Each event's x is its index."""
    x = np.arange(len(t_us), dtype=np.uint16)
    events = Events(np.array(t_us, np.int64), x, x, np.zeros(len(x), np.uint8))
    return (events[a:b] for a, b in zip([0, *split_indices], [*split_indices, None], strict=True))


def assert_windows_contain_their_intervals(windows, t_us):
    for events, since_us, until_us in windows:
        assert events.x.tolist() == [i for i, t in enumerate(t_us) if since_us <= t < until_us]


@given(timestamp_lists, split_index_lists, st.integers(1, 90))
def test_windows_by_time_partition_events_for_any_chunking(t_us, split_indices, window_us):
    windows = list(iter_windows_by_time(make_chunks(t_us, split_indices), window_us))
    indices = range(t_us[0] // window_us, t_us[-1] // window_us + 1) if t_us else []
    assert [w[1:] for w in windows] == [(i * window_us, (i + 1) * window_us) for i in indices]
    assert_windows_contain_their_intervals(windows, t_us)


@given(timestamp_lists, split_index_lists, st.integers(1, 20))
def test_windows_by_count_have_exact_count_and_cover_their_events(t_us, split_indices, count):
    windows = list(iter_windows_by_count(make_chunks(t_us, split_indices), count))
    assert len(windows) == len(t_us) // count
    for index, (events, since_us, until_us) in enumerate(windows):
        assert events.x.tolist() == list(range(index * count, (index + 1) * count))
        assert since_us <= events.t_us[0] <= events.t_us[-1] < until_us
        assert index == 0 or windows[index - 1].until_us - since_us in (0, 1)


@given(timestamp_lists, split_index_lists, st.lists(st.integers(-100, 500), max_size=8).map(sorted))
def test_windows_at_edges_exclude_events_outside_edges(t_us, split_indices, edges_us):
    windows = list(iter_windows_at_edges(make_chunks(t_us, split_indices), np.array(edges_us)))
    assert [w.since_us for w in windows] == edges_us[:-1]
    assert_windows_contain_their_intervals(windows, t_us)
