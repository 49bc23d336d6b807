"""Detect and spread timestamps that lie on a video's frame grid, as v2e can write them.

On such a grid some windows receive a whole frame's events and others none, which gives wrong flow
with high confidence.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from speck_flow.core.signals import Events
from speck_flow.events.timestamps import MAX_BUFFERED_EVENTS

MIN_PERIOD_US = 1500  # a file in whole milliseconds is finer than this
_MIN_FRAME_COUNT = 4
_MAX_FRAME_COUNT = 32
_MIN_EVENTS_PER_FRAME = 5


def detect_frame_period(chunks: Iterator[Events]) -> tuple[int | None, Iterator[Events]]:
    """Inspect the first timestamps of the time-ordered `chunks`.

    Returns:
        The median interval between frames in microseconds, or `None` if the times are not on a
        frame grid; and an iterator over all of `chunks`.
    """
    inspected: list[Events] = []
    times_us: set[int] = set()
    event_count = 0
    for chunk in chunks:
        inspected.append(chunk)
        index = 0
        while index < len(chunk) and len(times_us) < _MAX_FRAME_COUNT:
            times_us.add(int(chunk.t_us[index]))
            index = int(chunk.t_us.searchsorted(chunk.t_us[index], "right"))
        event_count += index
        if index < len(chunk) or event_count > MAX_BUFFERED_EVENTS:
            break
    steps_us = np.diff(sorted(times_us))
    has_frames = _MIN_FRAME_COUNT <= len(times_us) <= event_count / _MIN_EVENTS_PER_FRAME
    period_us = int(np.median(steps_us)) if has_frames else 0
    all_chunks = itertools.chain(iter(inspected), chunks)
    return period_us if period_us >= MIN_PERIOD_US else None, all_chunks


def spread_frames(
    spans: Iterable[tuple[Events, int]], period_us: int
) -> Iterator[tuple[Events, int]]:
    """Give each event a uniformly random time in the interval that starts at its frame.

    Args:
        spans: (events, until_us), as `align_chunk_boundaries` yields them.
        period_us: The frame period. It is the interval of a frame that a pause follows.
    """
    generator = np.random.default_rng(0)
    for events, until_us in spans:
        frame_times_us, event_counts = np.unique(events.t_us, return_counts=True)
        intervals_us = np.diff(frame_times_us, append=until_us)
        intervals_us[intervals_us > 1.5 * period_us] = period_us
        offsets_us = generator.random(len(events)) * np.repeat(intervals_us, event_counts)
        t_us = events.t_us + offsets_us.astype(np.int64)
        spread = Events(t_us, events.x, events.y, events.polarity)
        yield spread[np.argsort(t_us, kind="stable")], until_us
