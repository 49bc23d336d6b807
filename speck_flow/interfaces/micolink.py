"""Decodes MicoLink, the protocol of the MTF-01P's maker, into flow samples."""

import re
import struct

from speck_flow.interfaces.body_flow import IntegratedFlow

# Published: 0xEF, device, system, message 0x51, sequence number and a payload length of 20.
HEADER_PATTERN = re.compile(rb"\xef..\x51.\x14", re.DOTALL)
# After the header: time in ms, distance in mm, its status, flow x and y, their quality and status,
# and the 8-bit sum of all earlier bytes.
FRAME = struct.Struct("<6xII2xBxhhBB2xB")
RAD_S_PER_UNIT = 0.01  # cm/s at a distance of 1 m
NOMINAL_SPAN_US = 10_000
MAX_SPAN_US = 100_000


class MicoLinkParser:
    """Extracts frames from a byte stream, and skips noise and corrupt frames.

    Assumed: the flow's x and y are the sensor's velocity along its forward and right axes.
    """

    def __init__(self) -> None:
        self._buffer = b""
        self._previous: tuple[int, int] | None = None  # sequence number and time in us
        self._span_us = NOMINAL_SPAN_US

    def parse_bytes(self, data: bytes) -> list[IntegratedFlow]:
        """Return the samples of the frames that `data` completes, on the sensor's clock."""
        buffer, offset, samples = self._buffer + data, 0, []
        while (match := HEADER_PATTERN.search(buffer, offset)) and (
            len(frame := buffer[match.start() : match.start() + FRAME.size]) == FRAME.size
        ):
            if sum(frame[:-1]) % 256 == frame[-1]:
                samples.append(self._decode_frame(frame))
                offset = match.start() + FRAME.size
            else:
                offset = match.start() + 1
        self._buffer = buffer[offset:][1 - FRAME.size :]
        return samples

    def _decode_frame(self, frame: bytes) -> IntegratedFlow:
        t_ms, distance_mm, has_distance, x, y, quality, has_flow, _ = FRAME.unpack(frame)
        sequence, t_us = frame[4], t_ms * 1000
        if self._previous and sequence == (self._previous[0] + 1) % 256:
            interval_us = t_us - self._previous[1]
            if 0 < interval_us <= MAX_SPAN_US:
                self._span_us = interval_us
        self._previous = sequence, t_us
        rad_per_unit = RAD_S_PER_UNIT * self._span_us * 1e-6
        return IntegratedFlow(
            t_us,
            self._span_us,
            -y * rad_per_unit,
            x * rad_per_unit,
            quality if has_flow else 0,
            distance_mm / 1000 if has_distance else 0.0,
        )
