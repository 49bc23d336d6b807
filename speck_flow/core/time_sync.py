"""Clock synchronization by minimum-latency filtering.

Receive time minus send time is the clock offset plus a non-negative latency, so its minimum is
the best estimate of the offset. `ClockSync` follows drift by expiring old samples. `OffsetTracker`
assumes a bound on drift instead, so a sustained delay is not absorbed into the offset.
"""

import math
import time
from collections import deque

OFFSET_WINDOW_US = 2_000_000
MAX_DRIFT = 1e-3  # assumed: crystal tolerance plus NTP's maximum slew rate, with margin


class ClockSync:
    """Maps source timestamps to the local clock by the minimum offset over `window_us`."""

    def __init__(self, window_us: int = OFFSET_WINDOW_US) -> None:
        self._window_us = window_us
        self._offsets: deque[tuple[int, int]] = deque()  # (arrival, offset), offsets increasing
        self._last_us = 0

    def to_local(self, source_us: int, arrival_us: int) -> int:
        """Update the offset with one message, and return its timestamp on the local clock.

        Args:
            source_us: The message's timestamp on the source's clock.
            arrival_us: Its receive time on the local clock.
        """
        if source_us < self._last_us:  # the source restarted, or its clock was set back
            self._offsets.clear()
        self._last_us = source_us
        offset_us = arrival_us - source_us
        while self._offsets and self._offsets[-1][1] >= offset_us:
            self._offsets.pop()
        self._offsets.append((arrival_us, offset_us))
        while self._offsets[0][0] < arrival_us - self._window_us:
            self._offsets.popleft()
        return source_us + self._offsets[0][1]


class OffsetTracker:
    """Tracks a receiver's clock minus a sender's, assuming drift of at most `MAX_DRIFT`.

    Attributes:
        offset_us: The estimate at the last update; 0 before the first.
        updated_us: The host time of the last update, or None.
    """

    def __init__(self) -> None:
        self.offset_us = 0.0
        self.updated_us: int | None = None

    def predict_offset_us(self, host_us: int) -> float:
        """Return the upper bound on the offset at host time `host_us`; infinite without samples."""
        if self.updated_us is None:
            return math.inf
        return self.offset_us + MAX_DRIFT * (host_us - self.updated_us)

    def update(self, host_us: int, measured_offset_us: int) -> None:
        """Add `measured_offset_us`, a receive time minus a send time, at host time `host_us`."""
        self.offset_us = min(self.predict_offset_us(host_us), measured_offset_us)
        self.updated_us = host_us


def read_monotonic_us() -> int:
    """Return the host's monotonic clock. Only nodes and commands read it; stages never do."""
    return time.monotonic_ns() // 1000
