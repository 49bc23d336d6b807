"""Recovers simulated time from PX4's timestamps, and aligns event spans with windows."""

from collections.abc import Iterator

import numpy as np

from speck_flow.core.signals import Events
from speck_flow.sim.pose_camera import Span

STEP_RATE_HZ = 250  # of SIH and of the Gazebo world
STEP_US = 1_000_000 // STEP_RATE_HZ
JUMP_THRESHOLD_US = 80_000  # PX4 resets its time synchronization at an error of 100 ms


class SimulatedTimeTracker:
    """Converts the timestamps of one PX4 topic to continuous simulated time.

    PX4's time synchronization adds an offset to each timestamp. A simulator runs slower than the
    wall clock, so that offset slews, and jumps whenever the synchronization resets.
    """

    def __init__(self) -> None:
        self._previous: tuple[int, int] | None = None  # (stamp_us, arrival_us)
        self._t_us = 0

    def convert_stamp_us(self, stamp_us: int, arrival_us: int) -> int:
        """Return the simulated time of a message, which starts at the first `stamp_us`.

        Args:
            stamp_us: The message's timestamp.
            arrival_us: Its receive time on the host's monotonic clock.
        """
        if self._previous is None:
            self._t_us = stamp_us - stamp_us % STEP_US
        else:
            dt_us, arrival_dt_us = stamp_us - self._previous[0], arrival_us - self._previous[1]
            if not 0 < dt_us < arrival_dt_us + JUMP_THRESHOLD_US:
                dt_us = arrival_dt_us
            self._t_us += max(round(dt_us / STEP_US), 1) * STEP_US
        self._previous = stamp_us, arrival_us
        return self._t_us


class WindowAligner:
    """Regroups consecutive event spans into spans that end on multiples of `window_us`.

    The reader gives each spike window the timestamp of the span that completed it, which is the
    window's end only if the two end together.
    """

    def __init__(self, window_us: int) -> None:
        self._window_us = window_us
        self._pending: tuple[Events, int] | None = None  # (events, since_us)

    def split_span(self, span: Span) -> Iterator[Span]:
        """Yield each window that `span` completes. Consume the iterator before the next call."""
        events, since_us, until_us = span
        if self._pending:
            columns = zip(vars(self._pending[0]).values(), vars(events).values(), strict=True)
            events, since_us = Events(*map(np.concatenate, columns)), self._pending[1]
        first_end_us = (since_us // self._window_us + 1) * self._window_us
        for end_us in range(first_end_us, until_us + 1, self._window_us):
            event_count = int(events.t_us.searchsorted(end_us))
            yield events[:event_count], since_us, end_us
            events, since_us = events[event_count:], end_us
        self._pending = events, since_us
