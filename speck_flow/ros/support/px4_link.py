"""Subscriptions and publishers for PX4's topics."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from speck_flow.core.telemetry import Command, Status, Telemetry
from speck_flow.errors import UserError
from speck_flow.interfaces import px4

# PX4 writes best-effort and transient-local, and reads best-effort and volatile.
READ_QOS = QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT)
PX4_WRITE_QOS = QoSProfile(
    depth=1, reliability=ReliabilityPolicy.BEST_EFFORT, durability=DurabilityPolicy.TRANSIENT_LOCAL
)


def resolve_endpoint(entry: tuple[str, str]) -> tuple[type, str]:
    """Return the message class and versioned topic of `entry`, a (type name, topic) pair."""
    try:
        from px4_msgs import msg
    except ImportError:
        raise UserError(
            "px4_msgs is missing", "build its branch for your firmware and source that workspace"
        ) from None
    return px4.resolve_versioned_endpoint(msg, entry)


def create_message(publisher: Any, fields: dict[str, Any]) -> Any:
    """Return a message of `publisher`'s type with the values in `fields`."""
    return publisher.msg_type(**fields)


class Px4Listener:
    """Subscribes `node` to PX4's telemetry, and calls `on_sample` with each decoded sample."""

    def __init__(self, node: Node, on_sample: Callable[[Telemetry], None]) -> None:
        self.system_id = 1
        self._node = node
        self._on_sample = on_sample
        for telemetry_type, entry in px4.TELEMETRY.items():
            node.create_subscription(
                *resolve_endpoint(entry), partial(self._on_message, telemetry_type), READ_QOS
            )

    def diagnose_silence(self, telemetry_type: type) -> UserError:
        """Return the likely cause of missing `telemetry_type` samples, with its remedy."""
        entry = px4.TELEMETRY[telemetry_type]
        base_topic, topic = (
            self._node.resolve_topic_name(name) for name in (entry[1], resolve_endpoint(entry)[1])
        )
        for other_topic, _ in self._node.get_topic_names_and_types():
            is_other_version = other_topic != topic and other_topic.rstrip("0123456789") in (
                base_topic,
                f"{base_topic}_v",
            )
            if is_other_version and self._node.count_publishers(other_topic):
                return UserError(
                    f"PX4 sends {other_topic} but px4_msgs expects {topic}",
                    "use its firmware's branch",
                )
        if self._node.count_publishers(topic):
            return UserError(
                f"{topic} is listed but silent", "check px4_msgs's branch, and restart the agent"
            )
        return UserError(
            f"nothing publishes {topic}", "check the DDS agent, ROS_DOMAIN_ID and the namespace"
        )

    def _on_message(self, telemetry_type: type, message: Any) -> None:
        if telemetry_type is Status:
            self.system_id = px4.read_system_id(message)
        if sample := px4.to_telemetry(telemetry_type, message):
            self._on_sample(sample)


class Px4Commander:
    """Publishes the controller's commands on PX4's input topics."""

    def __init__(self, node: Node) -> None:
        self._publishers = {
            key: node.create_publisher(*resolve_endpoint(entry), READ_QOS)
            for key, entry in px4.COMMANDS.items()
        }

    def send(self, command: Command, system_id: int) -> None:
        """Publish the messages of `command`, addressed to the MAVLink system `system_id`."""
        for key, fields in px4.encode_command(command, system_id).items():
            publisher = self._publishers[key]
            publisher.publish(create_message(publisher, fields))
