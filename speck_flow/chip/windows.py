"""Bins spikes into windows by sensor time, and numbers the windows."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from speck_flow.chip.encoder import Encoder, Shape
from speck_flow.core.signals import WINDOW_US, Events, Spikes, SpikeWindow
from speck_flow.errors import UserError

MAX_COUNT = np.iinfo(np.uint16).max


class SpikeAccumulator:
    """Counts spikes in windows [end - window_us, end), and outputs empty windows too.

    Args:
        shape: The (channel, row, column) shape of the counts.
        window_us: The window length. Windows end on its multiples.
    """

    def __init__(self, shape: Shape, window_us: int = WINDOW_US) -> None:
        self._shape = shape
        self._window_us = window_us
        self._neurons: list[np.ndarray] = []  # that have fired in the open window
        self._end_us: int | None = None
        self._sequence = 0

    def step(self, spikes: Spikes, since_us: int, until_us: int) -> Iterator[SpikeWindow]:
        """Add the `spikes` of [since_us, until_us) and yield each window that ends by `until_us`.

        A spike that arrives after its window has closed is counted in the open window. Consume the
        iterator before the next step.
        """
        if self._end_us is None:
            self._end_us = (since_us // self._window_us + 1) * self._window_us
        # The chip reorders spikes slightly; the running maximum makes them searchable.
        latest_us = np.maximum.accumulate(spikes.t_us)
        start_index = 0
        while self._end_us <= until_us:
            end_index = int(latest_us.searchsorted(self._end_us))
            self._neurons.append(spikes.neuron[start_index:end_index])
            start_index = end_index
            window = SpikeWindow(self._end_us, self._sequence, self._pop_counts())
            self._end_us += self._window_us
            self._sequence += 1
            yield window
        self._neurons.append(spikes.neuron[start_index:])

    def _pop_counts(self) -> np.ndarray:
        neurons, self._neurons = np.concatenate(self._neurons), []
        counts = np.bincount(neurons, minlength=math.prod(self._shape))
        if len(neurons) > MAX_COUNT and counts.max() > MAX_COUNT:
            raise UserError(
                f"a neuron fired over {MAX_COUNT} times in one window, which is implausible",
                "check the unit of the timestamps",
            )
        return counts.astype(np.uint16).reshape(self._shape)


class WindowSequencer:
    """Numbers windows of `window_us` by their end time, so each lost window leaves a gap.

    Attributes:
        dropped_count: The number of sequence numbers skipped so far.
    """

    def __init__(self, window_us: int) -> None:
        self.dropped_count = 0
        self._window_us = window_us
        self._first_end_us: int | None = None
        self._last_sequence = -1

    def assign_sequences(self, windows: Iterable[SpikeWindow]) -> list[SpikeWindow]:
        """Return `windows` renumbered, without those that repeat an earlier time."""
        numbered = []
        for window in windows:
            if self._first_end_us is None:
                self._first_end_us = window.t_us
            sequence = (window.t_us - self._first_end_us) // self._window_us
            if sequence <= self._last_sequence:  # the sensor's clock jumped back
                continue
            self.dropped_count += sequence - self._last_sequence - 1
            self._last_sequence = sequence
            numbered.append(SpikeWindow(window.t_us, sequence, window.counts))
        return numbered


class EmulatedReader:
    """The reader stage for recordings and the simulator: events in, spike windows out.

    Args:
        encoder: The encoder to emulate.
        window_us: The window length.
    """

    def __init__(self, encoder: Encoder, window_us: int = WINDOW_US) -> None:
        from speck_flow.chip.emulator import Emulator  # a real chip's reader needs no numba

        self._window_us = window_us
        self._emulator = Emulator(encoder)
        self._accumulator = SpikeAccumulator(encoder.shapes[-1], window_us)

    def step(self, events: Events, since_us: int, until_us: int) -> Iterator[SpikeWindow]:
        """Encode the `events` of [since_us, until_us); yield the windows that end by `until_us`."""
        return self._accumulator.step(self._emulator.step(events), since_us, until_us)

    def read(self, spans: Iterable[tuple[Events, int, int]]) -> Iterator[SpikeWindow]:
        """Yield all windows of `spans` of (events, since_us, until_us), and a final partial one."""
        for events, since_us, until_us in spans:
            yield from self.step(events, since_us, until_us)
            final_span = events[:0], until_us, until_us + -until_us % self._window_us
        yield from self.step(*final_span)
