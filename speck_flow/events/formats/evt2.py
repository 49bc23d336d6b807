"""Decode Prophesee's EVT2 and EVT2.1 words. An EVT2.1 word is an EVT2 word and a 32-pixel mask."""

import numpy as np

from speck_flow.events.source import Block

_TIME_HIGH = 8
_TIME_HIGH_PERIOD = 1 << 28
WORD_TYPES = (0, 1, _TIME_HIGH, 10, 14, 15)


class Evt2Decoder:
    """A stateful decoder: the upper 28 bits of the time persist across calls.

    Attributes:
        skipped_count: Event words before the first TIME_HIGH word. Their time is unknown.
    """

    def __init__(self) -> None:
        self.skipped_count = 0
        self._time_high: int | None = None

    def decode(self, words: np.ndarray, masks: np.ndarray | None = None) -> Block:
        """Decode the next `words` (N,) of dtype uint32, with their `masks` (N,) for EVT2.1."""
        is_event = words < 2 << 28
        other_indices = np.flatnonzero(~is_event)
        is_time = words[other_indices] >> 28 == _TIME_HIGH
        highs = (words[other_indices[is_time]] % _TIME_HIGH_PERIOD).astype(np.int64)
        # The number of event words before each TIME_HIGH word, then their total.
        offsets = np.append(
            (other_indices - np.arange(len(other_indices)))[is_time],
            len(words) - len(other_indices),
        )
        counts = np.diff(offsets, prepend=0)
        first_index = 0
        if self._time_high is None:
            first_index, counts = int(counts[0]), counts[1:]
            self.skipped_count += first_index
        else:
            highs = np.append(self._time_high, highs)
        if len(highs):
            half_period = _TIME_HIGH_PERIOD // 2
            steps = (np.diff(highs) + half_period) % _TIME_HIGH_PERIOD - half_period
            highs[1:] = highs[0] + np.cumsum(steps)
            self._time_high = int(highs[-1])

        events = words[is_event][first_index:]
        t_us = np.repeat(highs << 6, counts)
        t_us |= (events >> 22).astype(np.uint8) & 63
        x, y = (events >> 11).astype(np.uint16) & 2047, events.astype(np.uint16) & 2047
        on = (events >= 1 << 28).view(np.uint8)
        if masks is None:
            return Block(t_us, x, y, on)
        bits = np.unpackbits(masks[is_event][first_index:].view(np.uint8), bitorder="little")
        indices, x_offsets = np.divmod(np.flatnonzero(bits.view(bool)), 32)
        return Block(t_us[indices], x[indices] + x_offsets, y[indices], on[indices])
