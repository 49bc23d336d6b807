"""Split an event stream into windows, buffering at most one window and one chunk."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from speck_flow.core.signals import WINDOW_US, Events
from speck_flow.events.timestamps import concatenate_events

_NO_EVENTS = Events(*(np.empty(0, dtype) for dtype in (np.int64, np.uint16, np.uint16, np.uint8)))  # type: ignore[arg-type]


class Window(NamedTuple):
    """The events of [since_us, until_us). It may be empty."""

    events: Events
    since_us: int
    until_us: int


def iter_windows_by_time(chunks: Iterable[Events], window_us: int = WINDOW_US) -> Iterator[Window]:
    """Split `chunks` at multiples of `window_us`.

    Yields every window from the first event's to the last event's, including empty ones.
    """
    queue = _EventQueue(chunks)
    for since_us in itertools.count(
        (queue.peek_time_us() or 0) // window_us * window_us, window_us
    ):
        if queue.peek_time_us() is None:
            return
        yield Window(queue.pop_before(since_us + window_us), since_us, since_us + window_us)


def iter_windows_by_count(chunks: Iterable[Events], count: int) -> Iterator[Window]:
    """Split `chunks` into windows of `count` events, dropping an incomplete last window.

    A window ends 1 µs after its last event. If events with one timestamp fall on both sides of a
    boundary, the two windows overlap by 1 µs.
    """
    queue, since_us = _EventQueue(chunks), None
    while len(events := queue.pop(lambda chunk, popped_count: count - popped_count)) == count:
        first_us, until_us = int(events.t_us[0]), int(events.t_us[-1]) + 1
        yield Window(events, first_us if since_us is None else min(since_us, first_us), until_us)
        since_us = until_us


def iter_windows_at_edges(chunks: Iterable[Events], edges_us: Iterable[int]) -> Iterator[Window]:
    """Yield a window per consecutive pair of increasing `edges_us`, even after `chunks` end."""
    queue = _EventQueue(chunks)
    for since_us, until_us in itertools.pairwise(map(int, edges_us)):
        while (t_us := queue.peek_time_us()) is not None and t_us < since_us:
            queue.pop_before(min(since_us, t_us + WINDOW_US))
        yield Window(queue.pop_before(until_us), since_us, until_us)


class _EventQueue:
    def __init__(self, chunks: Iterable[Events]) -> None:
        self._chunks = filter(len, chunks)
        self._chunk = _NO_EVENTS

    def peek_time_us(self) -> int | None:
        """Return the next event's timestamp, or `None` at the end of the stream."""
        if not len(self._chunk):
            self._chunk = next(self._chunks, _NO_EVENTS)
        return int(self._chunk.t_us[0]) if len(self._chunk) else None

    def pop_before(self, until_us: int) -> Events:
        return self.pop(lambda chunk, _: int(chunk.t_us.searchsorted(until_us)))

    def pop(self, count_matching: Callable[[Events, int], int]) -> Events:
        """Pop `count_matching(chunk, popped_count)` events from each chunk, until that is 0."""
        parts, popped_count = [], 0
        while self.peek_time_us() is not None and (
            split_index := count_matching(self._chunk, popped_count)
        ):
            parts.append(self._chunk[:split_index])
            self._chunk = self._chunk[split_index:]
            popped_count += len(parts[-1])
        return parts[0] if len(parts) == 1 else concatenate_events(parts or [_NO_EVENTS])
