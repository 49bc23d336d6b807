"""Maps the host's clock to the board's stopwatch, which drifts, wraps and cannot be read."""

from typing import TypeVar

import numpy as np

from speck_flow.core.time_sync import OffsetTracker

WRAP_US = 2**32  # published: about 71.6 minutes

Timestamps = TypeVar("Timestamps", int, np.ndarray)


class ChipClock:
    """Sensor time, which is the unwrapped stopwatch. It is valid after the first probe echo.

    Args:
        clock_offset_us: Sensor time minus host time on the previous connection. If given, sensor
            time stays continuous although the stopwatch has restarted.
    """

    def __init__(self, clock_offset_us: int | None = None) -> None:
        self._previous_offset_us = clock_offset_us
        self._tracker = OffsetTracker()
        self._origin_us = 0

    def update(self, sent_us: int, stamp: int) -> int:
        """Update the offset with a probe echo, and return the echo's sensor time.

        Args:
            sent_us: The host time at which the probe was sent.
            stamp: The echo's raw 32-bit timestamp, in microseconds.
        """
        if self._tracker.updated_us is None:
            if self._previous_offset_us is not None:
                self._origin_us = sent_us + self._previous_offset_us - stamp
            t_us = self._origin_us + stamp
        else:
            t_us = self.unwrap(stamp, sent_us)
        self._tracker.update(sent_us, t_us - sent_us)
        return t_us

    def to_sensor_us(self, host_us: int) -> int:
        """Return the sensor time at host time `host_us`."""
        return host_us + round(self._tracker.offset_us)

    def unwrap(self, stamps: Timestamps, host_us: int) -> Timestamps:
        """Return the sensor times of raw `stamps` taken within `WRAP_US / 2` of `host_us`."""
        earliest_us = self.to_sensor_us(host_us) - WRAP_US // 2
        return earliest_us + ((stamps + (self._origin_us - earliest_us)) & (WRAP_US - 1))
