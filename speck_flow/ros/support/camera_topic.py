"""Subscribes to an event camera's topic, independently of the driver's message package."""

import importlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile

from speck_flow.chip.camera_reader import CameraReader
from speck_flow.core.signals import SpikeWindow
from speck_flow.core.time_sync import read_monotonic_us
from speck_flow.errors import UserError
from speck_flow.events.formats.event_messages import ARRAY_FIELDS, EVENT_FIELDS
from speck_flow.ros.support.isolation import require_isolation
from speck_flow.ros.support.listener_node import open_listener_node
from speck_flow.ros.support.playback import PLAYER_NODE, UNKNOWN_NODE_NAME

DISCOVERY_PERIOD_S = 0.1
PUBLISHER_TIMEOUT_S = 10.0  # DDS discovery can take 3 s, and opening the camera longer
QUEUE_DEPTH = 1000  # 1 s of messages, so the reader detects lag before any is dropped
PACKET_FIELDS = {"height", "width", "seq", "time_base", "encoding", "events"}


class CameraTopicSubscriber:
    """Subscribes `on_message` to `topic` once a publisher reveals the message type."""

    def __init__(self, node: Node, topic: str, on_message: Callable[[Any], None]) -> None:
        self._node, self._on_message = node, on_message
        self._topic = node.resolve_topic_name(topic)
        self._deadline_s: float | None = None

    def try_subscribe(self) -> bool:
        """Subscribe if a publisher has been discovered, and return whether one was.

        Raises:
            UserError: There is no publisher `PUBLISHER_TIMEOUT_S` after the first call, or its
                message type is unsupported.
        """
        self._deadline_s = self._deadline_s or time.monotonic() + PUBLISHER_TIMEOUT_S
        publishers = self._node.get_publishers_info_by_topic(self._topic)
        names = {publisher.node_name for publisher in publishers}
        if (not names or UNKNOWN_NODE_NAME in names) and time.monotonic() < self._deadline_s:
            return False
        if not publishers:
            raise UserError(
                f"nothing publishes {self._topic}",
                "start the camera's driver, and check the name with `ros2 topic list`",
            )
        if PLAYER_NODE in names:
            require_isolation(f"a bag that plays {self._topic}")
        message_type, is_array = self._resolve_message_type(publishers[0].topic_type)
        qos = QoSProfile(depth=QUEUE_DEPTH, reliability=publishers[0].qos_profile.reliability)
        # Raw, because rclpy would build two Python objects for each event of an array.
        self._node.create_subscription(
            message_type, self._topic, self._on_message, qos, raw=is_array
        )
        return True

    def _resolve_message_type(self, type_name: str) -> tuple[type, bool]:
        message_type = self._import_message_type(type_name)
        fields = message_type.get_fields_and_field_types()
        if set(fields) >= PACKET_FIELDS:
            return message_type, False
        if list(fields) == ARRAY_FIELDS and "/" in fields["events"]:
            event_type = self._import_message_type(
                fields["events"].removeprefix("sequence<").removesuffix(">")
            )
            if list(event_type.get_fields_and_field_types()) == EVENT_FIELDS:
                return message_type, True
        raise UserError(
            f"{self._topic} is a {type_name}",
            "give a topic of event_camera_msgs/EventPacket or dvs_msgs/EventArray",
        )

    def _import_message_type(self, type_name: str) -> Any:
        package, *_, name = type_name.split("/")
        try:
            return getattr(importlib.import_module(f"{package}.msg"), name)
        except (ImportError, AttributeError):
            raise UserError(
                f"{self._topic} needs {type_name}", "source the workspace of the camera's driver"
            ) from None


@contextmanager
def open_camera_windows(
    reader: CameraReader, topic: str, namespace: str
) -> Iterator[Callable[[], list[SpikeWindow]]]:
    """Subscribe to a camera from a program that is not a node, and wait for its first window.

    Args:
        reader: Converts the camera's messages to spike windows.
        topic: The camera's event topic.
        namespace: The ROS namespace in which `topic` is resolved.

    Yields:
        A function that returns the windows completed since its last call.
    """
    received_messages: list[Any] = []

    def poll() -> list[SpikeWindow]:
        windows = []
        for _ in range(QUEUE_DEPTH):
            executor.spin_once(0)
            if not received_messages:
                break
            windows += reader.step(received_messages.pop(), read_monotonic_us())
        return windows

    with open_listener_node("speck_camera_listener", namespace) as (node, executor):
        subscriber = CameraTopicSubscriber(node, topic, received_messages.append)
        while not subscriber.try_subscribe():
            time.sleep(DISCOVERY_PERIOD_S)
        deadline_s = time.monotonic() + PUBLISHER_TIMEOUT_S
        while not poll():
            if time.monotonic() > deadline_s:
                if error_message := reader.get_error_message(read_monotonic_us()):
                    raise UserError(error_message)
                raise UserError("the camera's timestamps do not advance", "restart its driver")
            time.sleep(0.002)
        yield poll
