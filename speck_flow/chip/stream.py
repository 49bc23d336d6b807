"""A board's spikes in unwrapped sensor time, with the interval over which none was lost.

A static scene and a stalled chip both produce no spikes. The host therefore sends numbered probes
through a spare core: each echo carries the chip's time, and a late echo indicates a stall.
"""

from dataclasses import dataclass

import numpy as np

from speck_flow.chip.board import PROBE_ID_COUNT, Board
from speck_flow.chip.clock import ChipClock
from speck_flow.chip.health import ChipState
from speck_flow.chip.options import ChipOptions
from speck_flow.core.signals import Spikes

PROBE_PERIOD_US = 1000  # of sensor time, so the first read after a window's end sends one
MAX_SPIKES_PER_US = 2  # published: two serial lines of 26-bit words at 25 MHz
STALL_TIMEOUT_US = 1_000_000  # assumed: a chip does not recover from a longer stall


@dataclass(frozen=True)
class SpikeBatch:
    """New spikes. The stream had no gap or delay from `contiguous_since_us` to `until_us`."""

    spikes: Spikes
    contiguous_since_us: int
    until_us: int


class SpikeStream:
    """Reads spikes from a board, and detects stalls, overload and backlog.

    Args:
        board: The open board.
        options: The chip's options, for `max_delay_ms` and `max_lag_ms`.
        clock_offset_us: Sensor time minus host time on the previous connection, if any.
    """

    def __init__(
        self, board: Board, options: ChipOptions, clock_offset_us: int | None = None
    ) -> None:
        self.board = board
        self.clock = ChipClock(clock_offset_us)
        self.fault: ChipState | None = None  # detected by the last read
        self.silent_us = 0
        self._max_delay_us = options.max_delay_ms * 1000
        self._max_lag_us = options.max_lag_ms * 1000
        self._sent_us: dict[int, int] = {}  # unanswered probes by ID, oldest first
        self._next_probe_id = 0
        self._probed_period_index: int | None = None
        self._last_read_us: int | None = None
        self._contiguous_since_us: int | None = None

    def read(self, now_us: int) -> SpikeBatch | None:
        """Return the spikes since the last read, or None if no spike or echo has arrived.

        Args:
            now_us: The host's monotonic time.
        """
        self.fault = None
        if self._last_read_us is None:
            self._restart(now_us)
        elif now_us - self._last_read_us > self._max_lag_us:
            self._restart(now_us, ChipState.BACKLOG)
        else:
            self.silent_us += now_us - self._last_read_us
        self._last_read_us = now_us
        self._send_due_probe(now_us)
        batch = self._collect_batch(now_us)
        if batch:
            self.silent_us = 0
        elif self.silent_us > 2 * self._max_delay_us:
            self.fault = ChipState.STALLED
        return batch

    def _restart(self, now_us: int, fault: ChipState | None = None) -> None:
        """Discard the backlog unread, because converting it would increase the host's lag."""
        self.board.discard_spikes()
        self.fault = fault
        self._sent_us.clear()
        self._probed_period_index = None
        self._contiguous_since_us = None

    def _send_due_probe(self, now_us: int) -> None:
        if (
            period_index := self.clock.to_sensor_us(now_us) // PROBE_PERIOD_US
        ) != self._probed_period_index:
            self.board.send_probe(self._next_probe_id)
            self._sent_us[self._next_probe_id] = now_us
            self._next_probe_id = (self._next_probe_id + 1) % PROBE_ID_COUNT
            self._probed_period_index = period_index

    def _collect_batch(self, now_us: int) -> SpikeBatch | None:
        # Echoes first: once an echo is received, all earlier spikes have been too.
        times_us = self._process_echoes()
        if self._contiguous_since_us is None:
            return None
        raw = self.board.drain_spikes(limit=MAX_SPIKES_PER_US * self._max_lag_us)
        if raw is None:
            self._restart(now_us, ChipState.BACKLOG)
            return None
        spikes = Spikes(self.clock.unwrap(raw.t_us, now_us), raw.neuron)
        plausible = spikes.t_us <= self.clock.to_sensor_us(now_us) + self._max_lag_us
        if corrupt_count := len(plausible) - int(np.count_nonzero(plausible)):
            self.board.invalid_spikes += corrupt_count
            spikes = Spikes(spikes.t_us[plausible], spikes.neuron[plausible])
        if len(spikes.t_us):
            times_us.append(int(spikes.t_us.max()))
        if not times_us:
            return None
        self._check_delay(max(times_us))
        return SpikeBatch(spikes, self._contiguous_since_us, max(times_us))

    def _process_echoes(self) -> list[int]:
        times_us = []
        for probe_id, stamp in self.board.drain_echoes():
            if probe_id not in self._sent_us:  # from before a restart
                continue
            times_us.append(self.clock.update(self._sent_us[probe_id], stamp))
            if self._contiguous_since_us is None:
                self._contiguous_since_us = times_us[-1]
            self._check_delay(times_us[-1])
            while probe_id in self._sent_us:  # older probes are lost
                del self._sent_us[next(iter(self._sent_us))]
        return times_us

    def _check_delay(self, t_us: int) -> None:
        """Invalidate the stream up to sensor time `t_us` if a probe was overdue by then."""
        oldest_us = next(iter(self._sent_us.values()), None)
        if oldest_us is not None and t_us - self.clock.to_sensor_us(oldest_us) > self._max_delay_us:
            self.fault = ChipState.OVERLOADED
            self._contiguous_since_us = t_us
