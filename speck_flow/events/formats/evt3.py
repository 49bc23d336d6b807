"""Decode EVT3 words from memory: for bags, and for RAW files that faery decodes incorrectly."""

import numpy as np
from numba import njit

from speck_flow.events.source import Block

_ROW, _EVENT, _VECTOR_START, _VECTOR_12, _VECTOR_8, _TIME_LOW, _TIME_HIGH = 0, 2, 3, 4, 5, 6, 8
_UNKNOWN = -1


class Evt3Decoder:
    """A stateful decoder: the time, row and vector base persist across packets.

    Args:
        infer_time_high: Count each decrease of TIME_LOW as an overflow, for a stream that has only
            its first TIME_HIGH word.
    """

    def __init__(self, infer_time_high: bool = False) -> None:
        self._infer_time_high = infer_time_high
        self._state = np.array([_UNKNOWN, 0, _UNKNOWN, _UNKNOWN, 0], np.int64)

    @property
    def time_us(self) -> int:
        """The sensor time, which advances without events. Negative before the first time word."""
        return int(self._state[0] << 12 | self._state[1])

    def decode(self, words: np.ndarray) -> Block:
        """Decode the next `words` (N,) of dtype uint16."""
        return Block(*_decode_words(words, self._state, self._infer_time_high))


@njit(cache=True)
def _decode_words(
    words: np.ndarray, state: np.ndarray, infer_time_high: bool
) -> tuple[np.ndarray, ...]:
    high, low, row, vector_x, vector_on = state[0], state[1], state[2], state[3], state[4]
    capacity = 0
    for word in words:
        capacity += 12 if _VECTOR_12 <= word >> 12 <= _VECTOR_8 else 1
    t_us, x = np.empty(capacity, np.int64), np.empty(capacity, np.uint16)
    y, on = np.empty(capacity, np.uint16), np.empty(capacity, np.uint8)
    count = 0
    for word in words:
        word_type, value = word >> 12, word & 0xFFF
        first_x = mask = polarity = 0
        if word_type == _EVENT:
            first_x, mask, polarity = value & 0x7FF, 1, value >> 11
        elif word_type == _ROW:
            row = value & 0x7FF
        elif word_type == _TIME_LOW:
            if infer_time_high and value < low and high != _UNKNOWN:
                high += 1
            low = value
        elif word_type == _TIME_HIGH:
            # The 12 bits overflow every 16.8 s. A small step back is a sensor's glitch.
            increment = value + 1 if high == _UNKNOWN else (value - high) & 0xFFF
            if increment and (high == _UNKNOWN or increment < 0xFF0):
                high, low = high + increment, 0
        elif word_type == _VECTOR_START:
            vector_x, vector_on = value & 0x7FF, value >> 11
        elif _VECTOR_12 <= word_type <= _VECTOR_8 and vector_x != _UNKNOWN:
            bits = 12 if word_type == _VECTOR_12 else 8
            first_x, mask, polarity = vector_x, value & ((1 << bits) - 1), vector_on
            vector_x += bits
        # A recording can start in mid-stream, with events that have no time or row yet.
        while mask and high != _UNKNOWN and row != _UNKNOWN:
            t_us[count], x[count], y[count], on[count] = high << 12 | low, first_x, row, polarity
            count += mask & 1
            mask >>= 1
            first_x += 1
    state[0], state[1], state[2], state[3], state[4] = high, low, row, vector_x, vector_on
    return t_us[:count].copy(), x[:count].copy(), y[:count].copy(), on[:count].copy()
