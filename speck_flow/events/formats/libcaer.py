"""Decode the two packet encodings of libcaer_driver, the ROS driver of iniVation's cameras."""

import numpy as np
from numba import njit

from speck_flow.events.source import Block

_TIME_HIGH, _TIME_LOW, _COLUMN, _EVENT, _VECTOR_START, _VECTOR_8 = range(6)
_PLAIN_EVENT = np.dtype([("address", "<u4"), ("t_us", "<i4")])
_WRAP_US = 2**31


def decode_plain_packet(payload: np.ndarray, base_ns: int) -> Block:
    """Decode a "libcaer" `payload` (uint8), whose timestamps are relative to `base_ns`."""
    events = payload.view(_PLAIN_EVENT)
    t_us, address = events["t_us"].astype(np.int64), events["address"]
    t_us += _WRAP_US * (t_us < t_us[:1] - _WRAP_US // 2)
    t_us += (base_ns + 500) // 1000
    return Block(t_us, address >> 17, address >> 2 & 0x7FFF, address >> 1 & 1)


def decode_compressed_packet(payload: np.ndarray, base_ns: int) -> Block:
    """Decode a "libcaer_cmp" `payload` (uint8), whose timestamps are relative to `base_ns`."""
    return Block(*_decode_words(payload.view("<u2").copy(), (base_ns + 500) // 1000))


@njit(cache=True)
def _decode_words(words: np.ndarray, base_us: int) -> tuple[np.ndarray, ...]:
    capacity = 0
    for word in words:
        capacity += 8 if word >> 12 == _VECTOR_8 else 1
    t_us, x = np.empty(capacity, np.int64), np.empty(capacity, np.uint16)
    y, on = np.empty(capacity, np.uint16), np.empty(capacity, np.uint8)
    count = high = low = column = vector_y = vector_on = 0
    for word in words:
        word_type, value = word >> 12, word & 0xFFF
        row = mask = polarity = 0
        if word_type == _EVENT:
            row, mask, polarity = value & 0x7FF, 1, value >> 11
        elif word_type == _COLUMN:
            column = value & 0x7FF
        elif word_type == _TIME_LOW:
            low = value
        elif word_type == _TIME_HIGH:
            high = value
        elif word_type == _VECTOR_START:
            vector_y, vector_on = value & 0x7FF, value >> 11
        elif word_type == _VECTOR_8:
            row, mask, polarity = vector_y, value & 0xFF, vector_on
            vector_y += 8
        while mask:
            t_us[count] = base_us + (high << 12 | low)
            x[count], y[count], on[count] = column, row, polarity
            count += mask & 1
            mask >>= 1
            row += 1
    return t_us[:count].copy(), x[:count].copy(), y[:count].copy(), on[:count].copy()
