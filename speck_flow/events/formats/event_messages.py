"""Decode ROS event messages into arrays."""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from speck_flow.errors import UserError
from speck_flow.events.source import Block

# Embedded because ROS 2 bags from before Iron do not carry their message definitions.
_PACKET_DEFINITION = (
    "std_msgs/Header header\nuint32 height\nuint32 width\nuint64 seq\nuint64 time_base\n"
    "string encoding\nbool is_bigendian\nuint8[] events"
)
PACKET_TYPES = ("event_camera_msgs/msg/EventPacket", "event_array_msgs/msg/EventArray")
WINDOW_TYPE = "speck_flow/msg/EventWindow"
DEFINITIONS = {
    "dvs_msgs/msg/Event": "uint16 x\nuint16 y\nbuiltin_interfaces/Time ts\nbool polarity",
    "dvs_msgs/msg/EventArray": (
        "std_msgs/Header header\nuint32 height\nuint32 width\ndvs_msgs/Event[] events"
    ),
    **dict.fromkeys(PACKET_TYPES, _PACKET_DEFINITION),
    WINDOW_TYPE: (
        "std_msgs/Header header\nint64 t_us\nuint64 sequence\nint64 sent_ns\nint64 since_us\n"
        "uint32[] offset_us\nuint16[] x\nuint16[] y\nuint8[] polarity"
    ),
}
# Other drivers copy dvs_msgs/EventArray into packages of their own, so types match by fields.
EVENT_FIELDS = ["x", "y", "ts", "polarity"]
ARRAY_FIELDS = ["header", "height", "width", "events"]
_FIELDS = [("x", "<u2"), ("y", "<u2"), ("s", "<u4"), ("ns", "<u4"), ("on", "u1")]
_ROS1_EVENT = np.dtype(_FIELDS)
# CDR pads each field to its own size, which puts two padding bytes after y and one after polarity.
_CDR_EVENT = np.dtype([*_FIELDS[:2], ("_", "V2"), *_FIELDS[2:], ("__", "V1")])
_MONO_EVENT = np.dtype([("ns", "<u4"), ("x", "<u2"), ("y_and_on", "<u2")])


def read_event_array_size(message: bytes, is_cdr: bool) -> tuple[int, int]:
    """Return (width, height) of a serialized EventArray `message`, in CDR or ROS 1 encoding."""
    height, width = struct.unpack_from("<II", message, _skip_header(message, is_cdr))
    return width, height


def iter_event_array_blocks(messages: Iterable[bytes], is_cdr: bool) -> Iterator[Block]:
    """Decode serialized dvs_msgs/EventArray directly, as rosbags creates two objects per event.

    Args:
        messages: Serialized messages. Those without events yield no block.
        is_cdr: Whether they are in ROS 2's CDR encoding rather than ROS 1's.
    """
    for message in messages:
        start = _skip_header(message, is_cdr) + 12
        (count,) = struct.unpack_from("<I", message, start - 4)
        if not count:
            continue
        if is_cdr:  # the first event has no padding after y, the last none after polarity
            padded = b"".join((message[start : start + 4], b"\0\0", message[start + 4 :], b"\0"))
            events = np.frombuffer(padded, _CDR_EVENT, count)
        else:
            events = np.frombuffer(message, _ROS1_EVENT, count, start)
        t_us = events["s"].astype(np.int64) * 1_000_000 + (events["ns"] + 500) // 1000
        yield Block(t_us, events["x"], events["y"], events["on"])


def _skip_header(message: bytes, is_cdr: bool) -> int:
    if is_cdr and message[1] != 1:
        raise UserError("its messages are big-endian", "record it on a little-endian computer")
    # frame_id follows the stamp and either CDR's encapsulation header or ROS 1's seq.
    (name_bytes,) = struct.unpack_from("<I", message, 12)
    return 16 + name_bytes + (-name_bytes % 4 if is_cdr else 0)


def decode_event_window(window: Any) -> Block:
    """Decode the simulator's EventWindow message `window`."""
    if not len(window.offset_us) == len(window.x) == len(window.y) == len(window.polarity):
        raise UserError("the arrays of an EventWindow differ in length", "record it again")
    t_us = window.offset_us.astype(np.int64) + window.since_us
    return Block(t_us, window.x, window.y, window.polarity)


def iter_event_packet_blocks(packets: Iterable[Any]) -> Iterator[Block]:
    """Decode consecutive EventPacket messages `packets`, one block for each."""
    return map(PacketDecoder().decode, packets)


class PacketDecoder:
    """Decodes event_camera_msgs/EventPacket. EVT3 stays on the sensor's clock."""

    def __init__(self) -> None:
        from speck_flow.events.formats import evt3, libcaer  # lazy: importing numba is slow

        self.evt3 = evt3.Evt3Decoder()
        self.decoder_by_encoding: dict[str, Callable[[np.ndarray, int], Block]] = {
            "evt3": lambda payload, _: self.evt3.decode(payload.view("<u2").copy()),
            "libcaer_cmp": libcaer.decode_compressed_packet,
            "libcaer": libcaer.decode_plain_packet,
            "mono": _decode_mono_packet,
        }

    def decode(self, packet: Any) -> Block:
        """Decode the next EventPacket message `packet`. Timestamps are in microseconds."""
        if packet.encoding not in self.decoder_by_encoding:
            raise UserError(
                f"the packet encoding {packet.encoding} is not supported",
                f"have the camera's driver send one of: {', '.join(self.decoder_by_encoding)}",
            )
        payload = np.frombuffer(packet.events, np.uint8)
        return self.decoder_by_encoding[packet.encoding](payload, packet.time_base)


def _decode_mono_packet(payload: np.ndarray, base_ns: int) -> Block:
    events = payload.view(_MONO_EVENT)
    t_us = (events["ns"].astype(np.int64) + (base_ns + 500)) // 1000
    return Block(t_us, events["x"], events["y_and_on"] & 0x7FFF, events["y_and_on"] >> 15)
