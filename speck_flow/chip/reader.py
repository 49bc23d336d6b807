"""The reader stage for a real Speck: outputs spike windows, and reconnects after failures."""

import threading
from dataclasses import replace

from speck_flow.chip.board import Board
from speck_flow.chip.encoder import Encoder
from speck_flow.chip.health import STATE_MESSAGES, ChipHealth, ChipState
from speck_flow.chip.options import ChipOptions
from speck_flow.chip.stream import STALL_TIMEOUT_US, SpikeBatch, SpikeStream
from speck_flow.chip.windows import SpikeAccumulator, WindowSequencer
from speck_flow.core.signals import Spikes, SpikeWindow
from speck_flow.errors import UserError

RECONNECT_INTERVAL_US = 500_000
STILL_TIMEOUT_US = 100_000  # the time without spikes after which the state is STILL
RATE_PERIOD_US = 1_000_000
CLOSE_TIMEOUT_S = 10.0
PREFETCH_LEAD_US = 1000  # most of a window's spikes are converted this long before its end
WAKEUP_MARGIN_US = 240  # measured: covers sleep overshoot and one more poll
DRIFT_MARGIN_US = 15  # the clock allows for drift, so it runs slightly ahead
POLL_INTERVAL_RANGE_US = 300, 2000  # minimum and maximum, while a window is overdue


class ChipReader:
    """Opens the chip or raises `UserError`. Not thread-safe.

    Args:
        encoder: The encoder to run on the chip.
        window_us: The window length.
        options: The chip's options.
    """

    def __init__(self, encoder: Encoder, window_us: int, options: ChipOptions) -> None:
        if window_us <= 0:
            raise UserError(f"window_us is {window_us}", "give a positive length")
        self._encoder, self._window_us, self._options = encoder, window_us, options
        self._health = ChipHealth()
        self._accumulator = SpikeAccumulator(encoder.shapes[-1], window_us)
        self._contiguous_since_us: int | None = None
        self._sequencer = WindowSequencer(window_us)
        self._open_end_us = 0
        self._clock_offset_us: int | None = None
        # Host times.
        self._deadline_us: int | None = None
        self._last_spike_us: int | None = None
        self._rate_start_us: int | None = None
        self._next_reconnect_us = self._last_poll_us = 0
        self._spike_count = self._window_count = 0
        self._reconnect_thread: _ReconnectThread | None = None
        self._stream: SpikeStream | None = SpikeStream(Board(encoder, options), options)

    def poll(self, now_us: int) -> list[SpikeWindow]:
        """Return the windows completed since the last call. `now_us` is monotonic host time."""
        if self._health.state is ChipState.CLOSED:
            return []
        windows, self._last_poll_us = [], now_us
        try:
            if self._stream:
                windows = self._read_windows(self._stream, now_us)
            else:
                self._reconnect(now_us)
            self._update_rates(now_us)
        except RuntimeError as error:
            self._disconnect(f"samna failed ({error}); check the chip's cable")
        return windows

    def compute_poll_delay_us(self, now_us: int) -> int:
        """Return how long after host time `now_us` to poll next, so that no window is late."""
        if not self._stream or self._contiguous_since_us is None:
            return POLL_INTERVAL_RANGE_US[1]
        remaining_us = self._open_end_us + DRIFT_MARGIN_US - self._stream.clock.to_sensor_us(now_us)
        if self._open_end_us <= self._stream.clock.to_sensor_us(self._last_poll_us):
            return min(
                max(-remaining_us // 4, POLL_INTERVAL_RANGE_US[0]), POLL_INTERVAL_RANGE_US[1]
            )
        max_poll_delay_us = 500 * min(self._options.max_lag_ms, 2 * self._options.max_delay_ms)
        early_us = next(
            (
                lead_us
                for lead_us in (PREFETCH_LEAD_US, WAKEUP_MARGIN_US)
                if remaining_us > 1.5 * lead_us
            ),
            0,
        )
        return min(max(remaining_us - early_us, 0), max_poll_delay_us)

    def to_host_us(self, sensor_us: int) -> int:
        """Return the monotonic host time of `sensor_us`, the end of a window from `poll`."""
        assert self._clock_offset_us is not None
        return sensor_us - self._clock_offset_us

    def get_health(self) -> ChipHealth:
        """Return the state and statistics as of the last poll."""
        return self._health

    def close(self) -> None:
        """Release the chip permanently. Idempotent."""
        if self._stream:
            self._stream.board.close()
        if self._reconnect_thread:
            self._reconnect_thread.cancel()
        self._stream = self._reconnect_thread = None
        self._set_state(ChipState.CLOSED)

    def _read_windows(self, stream: SpikeStream, now_us: int) -> list[SpikeWindow]:
        batch = stream.read(now_us)
        fault = stream.fault
        completed = self._accumulate_windows(batch) if batch else []
        oldest_us = stream.clock.to_sensor_us(now_us) - self._options.max_lag_ms * 1000
        windows = self._assign_sequences(
            [window for window in completed if window.t_us >= oldest_us]
        )
        # Reconnecting does not help a slow host, so a backlog extends the deadline.
        if windows or fault is ChipState.BACKLOG or self._deadline_us is None:
            self._deadline_us = now_us + STALL_TIMEOUT_US + 2 * self._window_us
        if batch and len(batch.spikes.t_us):
            self._spike_count += len(batch.spikes.t_us)
            self._last_spike_us = now_us
        if len(windows) < len(completed):
            fault = ChipState.BACKLOG
        if fault:
            self._set_state(fault)
        if windows:
            self._clock_offset_us = stream.clock.to_sensor_us(now_us) - now_us
            moving = (
                self._last_spike_us is not None and now_us - self._last_spike_us < STILL_TIMEOUT_US
            )
            self._set_state(ChipState.STREAMING if moving else ChipState.STILL)
        if now_us > self._deadline_us:
            self._disconnect(STATE_MESSAGES[ChipState.DISCONNECTED])
        return windows

    def _accumulate_windows(self, batch: SpikeBatch) -> list[SpikeWindow]:
        """Return the completed windows that overlap no gap in the stream."""
        spikes, since_us = batch.spikes, batch.contiguous_since_us
        if since_us != self._contiguous_since_us:
            self._contiguous_since_us = since_us
            self._accumulator = SpikeAccumulator(self._encoder.shapes[-1], self._window_us)
        if not (valid := spikes.t_us >= since_us).all():
            spikes = Spikes(spikes.t_us[valid], spikes.neuron[valid])
        windows = self._accumulator.step(spikes, since_us, batch.until_us)
        self._open_end_us = (batch.until_us // self._window_us + 1) * self._window_us
        return [window for window in windows if window.t_us - self._window_us >= since_us]

    def _assign_sequences(self, windows: list[SpikeWindow]) -> list[SpikeWindow]:
        windows = self._sequencer.assign_sequences(windows)
        if self._sequencer.dropped_count != self._health.dropped_windows:
            self._health = replace(self._health, dropped_windows=self._sequencer.dropped_count)
        self._window_count += len(windows)
        return windows

    def _disconnect(self, message: str) -> None:
        old_board = self._stream.board if self._stream else None
        self._reconnect_thread = _ReconnectThread(old_board, self._encoder, self._options)
        self._stream = self._deadline_us = self._contiguous_since_us = None
        self._set_state(ChipState.DISCONNECTED, message)

    def _reconnect(self, now_us: int) -> None:
        attempt = self._reconnect_thread
        if attempt is None:
            if now_us >= self._next_reconnect_us:
                self._reconnect_thread = _ReconnectThread(None, self._encoder, self._options)
        elif not attempt.is_alive():
            self._reconnect_thread, self._next_reconnect_us = None, now_us + RECONNECT_INTERVAL_US
            if attempt.board:
                self._stream = SpikeStream(attempt.board, self._options, self._clock_offset_us)
                self._health = replace(self._health, reconnects=self._health.reconnects + 1)
                self._set_state(ChipState.STARTING)
            else:
                self._set_state(ChipState.DISCONNECTED, attempt.error_message)

    def _set_state(self, state: ChipState, message: str = "") -> None:
        message = " ".join(message.split()) or STATE_MESSAGES[state]
        if (state, message) != (self._health.state, self._health.message):
            self._health = replace(self._health, state=state, message=message)
            if not self._health.ok and state not in (ChipState.STARTING, ChipState.CLOSED):
                self._health = replace(self._health, last_fault=message)

    def _update_rates(self, now_us: int) -> None:
        if self._rate_start_us is None:
            self._rate_start_us = now_us
        if now_us - self._rate_start_us < RATE_PERIOD_US:
            return
        elapsed_s = (now_us - self._rate_start_us) / 1e6
        board = self._stream.board if self._stream else None
        self._health = replace(
            self._health,
            spikes_per_s=self._spike_count / elapsed_s,
            windows_per_s=self._window_count / elapsed_s,
            invalid_spikes=self._health.invalid_spikes + (board.invalid_spikes if board else 0),
            power_mw=board.read_power_mw() if board else {},
        )
        if board:
            board.invalid_spikes = 0
        self._rate_start_us, self._spike_count, self._window_count = now_us, 0, 0


class _ReconnectThread(threading.Thread):
    """One attempt to reopen the chip, which takes seconds. A daemon, in case samna hangs."""

    def __init__(self, old_board: Board | None, encoder: Encoder, options: ChipOptions) -> None:
        super().__init__(name="speck-reopen", daemon=True)
        self.board: Board | None = None
        self.error_message = ""
        self._old_board, self._encoder, self._options = old_board, encoder, options
        self.start()

    def run(self) -> None:
        if self._old_board:
            self._old_board.close()
        try:
            self.board = Board(self._encoder, self._options)
        except UserError as error:
            self.error_message = str(error)

    def cancel(self) -> None:
        self.join(CLOSE_TIMEOUT_S)
        if self.board:
            self.board.close()
