"""Writes a bag that Humble and Jazzy can open. Disk I/O never blocks the caller."""

import sqlite3
import tempfile
import threading
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from rosbags.interfaces import (
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from speck_flow.errors import UserError

HUMBLE_METADATA_VERSION: Final = 8  # of rosbag2's metadata
COMMIT_INTERVAL_S = 0.25  # the most data that a power loss discards
MAX_QUEUE_LENGTH = 50_000  # messages, or about 40 s of flight
# At the maximum page size the root page indexes 500 MB, so a truncated file loses only its tail.
PAGE_BYTES = 65_536


@dataclass(frozen=True)
class Topic:
    """A recorded topic: its full name, message type, .msg text and QoS."""

    name: str
    message_type: str
    definition: str
    reliable: bool = True
    latched: bool = False


class BagWriter:
    """Writes a bag to the new directory `path` on a background thread.

    A write failure stops the recording and sets `error_message`. It raises no exception, so the
    flight continues.
    """

    def __init__(self, path: Path) -> None:
        if path.exists():
            raise UserError(f"{path} exists", "choose a new directory")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.error_message = ""
        self._path = path
        self._typestore = get_typestore(Stores.ROS2_JAZZY)
        self._connections: dict[str, Any] = {}
        self._queue: deque[tuple[Topic, int, bytes]] = deque()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run_writer_thread, daemon=True)
        self._thread.start()

    def write(self, topic: Topic, t_ns: int, raw: bytes) -> None:
        """Queue `raw`, a CDR-serialized message on `topic`, with recording time `t_ns`."""
        if len(self._queue) >= MAX_QUEUE_LENGTH:
            self._abort_recording("the disk is too slow")
        if not self.error_message:
            self._queue.append((topic, t_ns, raw))

    def close(self) -> None:
        """Write the queued messages and close the bag. Blocks until done."""
        self._closing.set()
        self._thread.join()

    def _abort_recording(self, cause: object) -> None:
        remedy = "earlier messages are kept; free disk space or use another disk"
        self.error_message = (
            self.error_message or f"recording to {self._path} stopped ({cause}); {remedy}"
        )

    def _run_writer_thread(self) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="speck_flow-") as directory:
                # rosbags puts the path into a URI unquoted, where ?, # and % are reserved.
                Path(directory, "out").symlink_to(self._path.parent.resolve())
                self._drain_queue(
                    Writer(Path(directory, "out", self._path.name), version=HUMBLE_METADATA_VERSION)
                )
        except (OSError, sqlite3.Error) as error:
            self._abort_recording(error)

    def _drain_queue(self, writer: Writer) -> None:
        try:
            writer.open()
            # rosbags commits only when it closes.
            database: sqlite3.Connection = writer.storage.conn  # type: ignore[union-attr]
            database.executescript(f"PRAGMA page_size = {PAGE_BYTES}; VACUUM")
            is_closing = False
            while not is_closing:
                is_closing = self._closing.wait(COMMIT_INTERVAL_S)
                for _ in range(len(self._queue)):
                    topic, t_ns, raw = self._queue.popleft()
                    writer.write(self._ensure_connection(writer, topic), t_ns, raw)
                database.commit()
            writer.close()
        finally:
            writer.abort()

    def _ensure_connection(self, writer: Writer, topic: Topic) -> Any:
        if topic.name not in self._connections:
            self._typestore.register(get_types_from_msg(topic.definition, topic.message_type))
            self._connections[topic.name] = writer.add_connection(
                topic.name,
                topic.message_type,
                typestore=self._typestore,
                offered_qos_profiles=[_build_qos(topic)],
            )
        return self._connections[topic.name]


def _build_qos(topic: Topic) -> Qos:
    unset = QosTime(0, 0)
    return Qos(
        history=QosHistory.KEEP_LAST,
        depth=10,
        reliability=QosReliability.RELIABLE if topic.reliable else QosReliability.BEST_EFFORT,
        durability=QosDurability.TRANSIENT_LOCAL if topic.latched else QosDurability.VOLATILE,
        deadline=unset,
        lifespan=unset,
        liveliness=QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unset,
        avoid_ros_namespace_conventions=False,
    )
