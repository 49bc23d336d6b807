import math
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speck_flow.interfaces.body_flow import convert_integrated_flow
from speck_flow.interfaces.micolink import FRAME, MicoLinkParser
from support.micolink_frames import encode_micolink_frame


def test_parser_converts_units_and_axes():
    (sample,) = MicoLinkParser().parse_bytes(encode_micolink_frame(7))
    flow = convert_integrated_flow(sample)
    assert (flow.t_us, flow.span_us, flow.quality, flow.distance_m) == (70_000, 10_000, 0.8, 1.5)
    assert (flow.forward_rad_s, flow.right_rad_s) == pytest.approx((0.5, -0.25))


def test_parser_marks_invalid_flow_and_distance():
    (sample,) = MicoLinkParser().parse_bytes(encode_micolink_frame(1, status=0))
    assert sample.quality == 0 and math.isnan(convert_integrated_flow(sample).distance_m)


def test_span_follows_frame_rate_across_loss_and_sequence_wrap():
    data = b"".join(encode_micolink_frame(index, period_ms=20) for index in (255, 256, 258))
    flows = [convert_integrated_flow(sample) for sample in MicoLinkParser().parse_bytes(data)]
    assert [flow.span_us for flow in flows] == [10_000, 20_000, 20_000]
    assert [flow.forward_rad_s for flow in flows] == pytest.approx([0.5] * 3)


@settings(derandomize=True, max_examples=100)
@given(st.binary(max_size=40), st.integers(0, FRAME.size - 1), st.integers(1, 60))
def test_parser_recovers_after_noise_and_corruption_in_any_chunking(noise, offset, chunk_size):
    corrupt = bytearray(encode_micolink_frame(2))
    corrupt[offset] ^= 0x10
    false_header = struct.pack("6B", 0xEF, 0, 0, 0x51, 0, 20)
    data = noise + encode_micolink_frame(1) + corrupt + false_header + encode_micolink_frame(3)
    parser = MicoLinkParser()
    chunks = (data[start : start + chunk_size] for start in range(0, len(data), chunk_size))
    times_us = [sample.t_us for chunk in chunks for sample in parser.parse_bytes(chunk)]
    assert times_us == [10_000, 30_000]
