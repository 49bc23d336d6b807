"""Encodes the MTF-01P's MicoLink frames, field by field as its maker's header declares them."""

import struct


def encode_micolink_frame(index, status=1, period_ms=10):
    """Return frame number `index`: 1.5 m, a flow of (50, -25) cm/s at 1 m, and quality 204."""
    distance = struct.pack("<IIBBBB", index * period_ms, 1500, 90, 2, status, 0)
    flow = struct.pack("<hhBBH", 50, -25, 204, status, 0)
    frame = bytes([0xEF, 0x0F, 0, 0x51, index % 256, 20]) + distance + flow
    return frame + bytes([sum(frame) % 256])
