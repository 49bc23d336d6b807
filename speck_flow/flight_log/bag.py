"""Reads a flight's bag using the message definitions in its manifest."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore

from speck_flow.errors import UserError
from speck_flow.flight_log.bag_storage import find_bag_files, open_storage_file
from speck_flow.flight_log.manifest import Manifest
from speck_flow.interfaces import px4, topics

TRUNCATION_NOTE = "The recording is truncated; only the data before the truncation is shown."
CORRUPT_REGION_NOTE = "Part of the bag's storage is corrupt; the messages in it were skipped."
# Humble's bags store no definitions. These layouts are the same in every PX4 release since 1.14.
FALLBACK_DEFINITIONS = {
    "px4_msgs/msg/VehicleOdometry": """
        uint64 timestamp
        uint64 timestamp_sample
        uint8 pose_frame
        float32[3] position
        float32[4] q
        uint8 velocity_frame
        float32[3] velocity
        float32[3] angular_velocity
        float32[3] position_variance
        float32[3] orientation_variance
        float32[3] velocity_variance
        uint8 reset_counter
        int8 quality
    """,
}


class NoFlightError(UserError):
    """The path is not a flight log. It may still be an event recording."""


class Bag:
    """An open flight log. Topic names omit the namespace and PX4's version suffix.

    Args:
        path: A bag directory, its parent directory, or one storage file.
        exit_stack: Closes the storage files on exit.
    """

    def __init__(self, path: Path, exit_stack: ExitStack) -> None:
        if not (paths := find_bag_files(path)):
            raise NoFlightError(f"{path} is not a ROS 2 bag", "pass a flight's output directory")
        self.path = path
        self._is_unclosed = path.is_dir() and not paths[0].with_name("metadata.yaml").exists()
        self._files = [open_storage_file(file, exit_stack) for file in paths]
        self._types = {
            name: message_type for file in self._files for name, message_type in file.types.items()
        }
        self._typestore = get_typestore(Stores.ROS2_HUMBLE)
        namespaces = [n.removesuffix(topics.MANIFEST) for n in self._types if _is_manifest_topic(n)]
        if len(namespaces) > 1:
            raise UserError(
                f"{path} holds several vehicles ({', '.join(namespaces)})", "record only one"
            )
        self._namespace = namespaces[0] if namespaces else "/"
        self._skipped_messages: dict[str, set[tuple[int, int]]] = defaultdict(set)
        self.manifest = Manifest()
        for topic, t_ns, message in self.read_messages(topics.MANIFEST):
            try:
                self.manifest.merge_part(message.data)
            except (AttributeError, KeyError, TypeError, ValueError):
                self.count_skipped_message(topic, t_ns, message)
        try:
            for name, definition in (FALLBACK_DEFINITIONS | self.manifest.definitions).items():
                self._typestore.register(get_types_from_msg(definition, name))
        except (KeyError, TypeError, ValueError, TypesysError):
            raise UserError(f"{path} has a corrupt {topics.MANIFEST}", "copy it again") from None
        if not self.manifest.parameters:
            raise NoFlightError(
                f"{path} has no {topics.MANIFEST}, so it is not a speck_flow flight log or its "
                "start is missing",
                "record a flight with record:=true",
            )

    @property
    def is_truncated(self) -> bool:
        """Whether the bag was never closed, or reading has found that its end is missing."""
        return self._is_unclosed or any(file.is_truncated for file in self._files)

    @property
    def notes(self) -> list[str]:
        """One sentence for each type of data loss that reading has found so far."""
        notes = [TRUNCATION_NOTE] if self.is_truncated else []
        if any(file.has_corrupt_region for file in self._files):
            notes.append(CORRUPT_REGION_NOTE)
        for topic, messages in sorted(self._skipped_messages.items()):
            noun = "message" if len(messages) == 1 else "messages"
            notes.append(f"Skipped {len(messages)} undecodable {noun} on {topic}.")
        return notes

    @property
    def topic_types(self) -> dict[str, str]:
        """The message type of each recorded topic."""
        return {self.normalize_topic(name): type_name for name, type_name in self._types.items()}

    def normalize_topic(self, name: str) -> str:
        """Return topic `name` without the vehicle's namespace and PX4's version suffix."""
        return px4.strip_version_suffix(name.removeprefix(self._namespace))

    def has_topic(self, topic: str) -> bool:
        """Return whether `topic` was recorded with a known message type."""
        return bool(self._resolve_topics((topic,)))

    def read_messages(self, *topic_names: str) -> Iterator[tuple[str, int, Any]]:
        """Yield (topic, recording time in ns, message) for each message on `topic_names`.

        An undecodable message is skipped, and counted in `notes`.
        """
        names = self._resolve_topics(topic_names)
        for file in self._files:
            for name, t_ns, raw in file.read_rows(names):
                try:
                    message = self._typestore.deserialize_cdr(raw, self._types[name])
                except (SerdeError, IndexError, OverflowError, TypeError):
                    self.count_skipped_message(names[name], t_ns, raw)
                else:
                    yield names[name], t_ns, message

    def count_skipped_message(self, topic: str, t_ns: int, message: object) -> None:
        """Count the invalid `message` on `topic` at `t_ns`, once however often it is read."""
        self._skipped_messages[topic].add((t_ns, hash(repr(message))))

    def _resolve_topics(self, topic_names: tuple[str, ...]) -> dict[str, str]:
        return {
            name: topic
            for name, message_type in self._types.items()
            if message_type in self._typestore.fielddefs
            and (topic := self.normalize_topic(name)) in topic_names
        }


def _is_manifest_topic(name: str) -> bool:
    return name.endswith(f"/{topics.MANIFEST}")


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """Open the flight log at `path`: a bag directory, its parent, or one storage file."""
    with ExitStack() as exit_stack:
        yield Bag(path, exit_stack)
