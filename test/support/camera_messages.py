"""Messages of event camera drivers, encoded from the layouts in the drivers' source code."""

import struct
from types import SimpleNamespace

import numpy as np

from speck_flow.core.signals import Events

ENCODINGS = ("evt3", "libcaer_cmp", "libcaer", "mono", "array")
WIDTH, HEIGHT = 346, 260


def generate_noise_events(seed, since_us, until_us, per_ms=20):
    rng = np.random.default_rng(seed)
    count = (until_us - since_us) * per_ms // 1000
    x, y = (rng.integers(size, size=count, dtype=np.uint16) for size in (WIDTH, HEIGHT))
    t_us = np.sort(rng.integers(since_us, until_us, count))
    return Events(t_us, x, y, rng.integers(2, size=count, dtype=np.uint8))


def slice_events(events, since_us, until_us):
    return events[slice(*events.t_us.searchsorted([since_us, until_us]))]


def encode_message(encoding, events, until_us, sequence=0):
    """Return CDR bytes for the "array" `encoding`, and otherwise a fake EventPacket."""
    if encoding == "array":
        return _encode_event_array(events)
    t, x, y, p = (np.int64(column) for column in vars(events).values())
    base_us = int(t[0]) if len(t) and encoding != "evt3" else 0
    t = t - base_us
    if encoding == "evt3":  # ends with a time word, as in a static scene
        words = np.c_[0x8000 | t >> 12 & 0xFFF, 0x6000 | t & 0xFFF, y, 0x2000 | p << 11 | x]
        time = [0x8000 | until_us >> 12 & 0xFFF, 0x6000 | until_us & 0xFFF]
        payload = np.r_[words.ravel(), time].astype("<u2")
    elif encoding == "libcaer_cmp":
        payload = np.c_[t >> 12, 0x1000 | t & 0xFFF, 0x2000 | x, 0x3000 | p << 11 | y].astype("<u2")
    elif encoding == "libcaer":
        payload = np.c_[x << 17 | y << 2 | p << 1 | 1, t].astype("<u4")
    else:
        payload = np.c_[t * 1000, x | y << 16 | p << 31].astype("<u4")
    return make_packet(encoding, payload.tobytes(), base_us, sequence)


def make_packet(encoding, payload, base_us=0, sequence=0):
    size = {"width": WIDTH, "height": HEIGHT}
    return SimpleNamespace(
        encoding=encoding, events=payload, time_base=base_us * 1000, seq=sequence, **size
    )


def _encode_event_array(events):
    data = b"\0\1\0\0" + struct.pack("<iII4sIII", 0, 0, 4, b"dvs", HEIGHT, WIDTH, len(events))
    for t_us, x, y, on in zip(*(column.tolist() for column in vars(events).values()), strict=True):
        data += bytes(-len(data) % 2) + struct.pack("<HH", x, y)
        data += bytes(-len(data) % 4) + struct.pack("<iI?", t_us // 10**6, t_us % 10**6 * 1000, on)
    return data
