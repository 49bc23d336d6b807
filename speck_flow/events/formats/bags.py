"""ROS 1 and ROS 2 bags, through rosbags."""

import posixpath
import re
from array import array
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cache, partial
from itertools import pairwise, tee
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError
from speck_flow.events.formats import event_messages
from speck_flow.events.formats.binary import BoundedReader, count_records
from speck_flow.events.options import ReadOptions
from speck_flow.events.source import Block, Imu, Source, select_stream

_SQLITE_PAGE_BYTES = 512  # or a multiple


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open the ROS 1 or ROS 2 bag at `path`, reading only its metadata."""
    for file in path.iterdir() if path.is_dir() else [path]:
        if file.suffix == ".db3":  # SQLite would pad a truncated page with zeros
            count_records(file, 0, _SQLITE_PAGE_BYTES)
    with _create_reader(path) as reader:
        types = {connection.topic: connection.msgtype for connection in reader.connections}
        topics = [topic for topic, name in types.items() if _is_event_type(reader, name)]
        is_cdr = reader.is2
    if len(topics) > 1 and options.topic is None:
        topics = [name for name in topics if _has_camera_events(path, name, types[name])] or topics
    topic = select_stream(topics, options.topic)
    format_name = "ros2 bag" if is_cdr else "ros1 bag"
    if types[topic] == event_messages.WINDOW_TYPE:
        return Source(
            format_name,
            lambda: map(event_messages.decode_event_window, _iter_messages(path, topic, True)),
            (SENSOR_PX, SENSOR_PX),
            stream=topic,
            read_gaps_us=partial(_find_lost_windows, path, topic),
        )
    is_packed = types[topic] in event_messages.PACKET_TYPES

    with closing(_iter_messages(path, topic, is_packed)) as messages:
        first = next(messages, None)
    if first is None:
        raise UserError(f"{topic} has no messages", "record it again")
    if is_packed:
        size = (first.width, first.height)
    else:
        size = event_messages.read_event_array_size(first, is_cdr)

    def iter_blocks() -> Iterator[Block]:
        messages = _iter_messages(path, topic, is_packed)
        if is_packed:
            return event_messages.iter_event_packet_blocks(messages)
        return event_messages.iter_event_array_blocks(messages, is_cdr)

    imu_topics = [name for name in types if types[name] == "sensor_msgs/msg/Imu"]
    sibling_imu_topics = [
        name for name in imu_topics if posixpath.dirname(name) == posixpath.dirname(topic)
    ]
    return Source(
        format_name,
        iter_blocks,
        size if all(size) else None,
        read_imu=partial(
            _read_imu,
            path,
            sibling_imu_topics or imu_topics,
            topic if is_packed and first.encoding == "evt3" else None,
        ),
        stream=topic,
    )


@cache
def _build_fallback_typestore() -> Typestore:
    store = get_typestore(Stores.ROS2_HUMBLE)
    for name, definition in event_messages.DEFINITIONS.items():
        store.register(get_types_from_msg(definition, name))
    return store


class _Ros2Reader(rosbag2.Reader):
    """Some MCAP files define their messages in IDL, whose `#include` rosbags cannot parse."""

    def open(self) -> None:
        super().open()
        for index, connection in enumerate(self.connections):
            text = re.sub(r"(?m)^#include .*", "", connection.msgdef.data)
            self.connections[index] = connection._replace(
                msgdef=connection.msgdef._replace(data=text)
            )


class _BoundedPath(PosixPath):
    """rosbags reads as many bytes as a ROS 1 record declares, even if the length is corrupt."""

    def open(self, *_: Any, **__: Any) -> Any:
        return BoundedReader(self)


def _create_reader(path: Path) -> AnyReader:
    paths, metadata = [path], path / "metadata.yaml"
    if metadata.is_file() and b'storage_identifier: ""' in metadata.read_bytes():
        paths = sorted(path.glob("*.mcap")) or paths  # rosbags would reject the directory
    reader = AnyReader(paths, default_typestore=_build_fallback_typestore())
    if reader.is2:
        reader.readers = [_Ros2Reader(bag_path) for bag_path in paths]
    else:
        reader.readers = [rosbag1.Reader(_BoundedPath(path))]
    return reader


def _is_event_type(reader: AnyReader, message_type: str) -> bool:
    def list_fields(name: str) -> list[str]:
        return [field for field, _ in reader.typestore.fielddefs.get(name, ((), ()))[1]]

    return message_type in (*event_messages.PACKET_TYPES, event_messages.WINDOW_TYPE) or (
        list_fields(message_type) == event_messages.ARRAY_FIELDS
        and list_fields(message_type.removesuffix("Array")) == event_messages.EVENT_FIELDS
    )


def _has_camera_events(path: Path, topic: str, message_type: str) -> bool:
    """Return whether `topic` has a message, and is not a driver's topic of trigger packets."""
    is_packed = message_type in event_messages.PACKET_TYPES
    with closing(_iter_messages(path, topic, is_packed)) as messages:
        first = next(messages, None)
    return first is not None and not (is_packed and first.encoding == "trigger")


def _find_lost_windows(path: Path, topic: str) -> np.ndarray:
    """Return the intervals (N, 2) between EventWindow messages that are not consecutive."""
    gaps_us = [
        (previous.t_us, window.since_us)
        for previous, window in pairwise(_iter_messages(path, topic, deserialize=True))
        if window.since_us > previous.t_us
    ]
    return np.array(gaps_us, np.int64).reshape(-1, 2)


def _iter_messages(path: Path, topic: str, deserialize: bool) -> Generator[Any, None, None]:
    with _create_reader(path) as reader:
        connections = [connection for connection in reader.connections if connection.topic == topic]
        for connection, _, data in reader.messages(connections):
            yield reader.deserialize(data, connection.msgtype) if deserialize else data


def _get_stamp_us(message: Any) -> int:
    return message.header.stamp.sec * 1_000_000 + (message.header.stamp.nanosec + 500) // 1000


def _read_imu(path: Path, topics: list[str], packet_topic: str | None) -> Imu | None:
    if len(topics) != 1:
        return None
    t_us, values = array("q"), array("f")
    for message in _iter_messages(path, topics[0], deserialize=True):
        t_us.append(_get_stamp_us(message))
        for vector in (message.angular_velocity, message.linear_acceleration):
            values.extend((vector.x, vector.y, vector.z))
    samples = np.array(values, np.float32).reshape(-1, 2, 3)
    offset_us = _estimate_sensor_clock_offset_us(path, packet_topic) if packet_topic else 0
    return Imu(np.array(t_us, np.int64) + offset_us, samples[:, 0], samples[:, 1])


def _estimate_sensor_clock_offset_us(path: Path, topic: str) -> int:
    """Return EVT3 sensor time minus ROS time, from the first non-empty packet's stamp."""
    packets, copies = tee(_iter_messages(path, topic, deserialize=True))
    for packet, block in zip(packets, event_messages.iter_event_packet_blocks(copies), strict=True):
        if len(block.t):
            return int(block.t[0]) - _get_stamp_us(packet)
    return 0
