"""Records the messages that a simulating node publishes and receives, without rosbag2."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message, serialize_message
from std_msgs.msg import String

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.flight_log.bag_writer import BagWriter, Topic
from speck_flow.flight_log.manifest import encode_manifest_part
from speck_flow.interfaces import topics
from speck_flow.ros.support import messages
from speck_flow.ros.support.playback import get_recorded_topic_name
from speck_flow.ros.support.stage_node import PIPELINE_QOS, RECORD_QOS, StageNode
from speck_flow.sim.flight_evaluator import Summary

# The topics that a replay needs, and that a report needs in addition to the status.
STAGE_TOPICS = {
    topics.MANIFEST: String,
    topics.SPIKES: msg.SpikeWindow,
    topics.FLOW: msg.FlowField,
    topics.STEPS: msg.ControllerStep,
}


class BagRecorder:
    """Writes a bag from within a node.

    Args:
        node: The node that owns the subscriptions.
        path: The bag directory. With `None`, messages are forwarded and not recorded.
        get_time_us: Returns the timestamp for a recorded message.
    """

    def __init__(self, node: StageNode, path: Path | None, get_time_us: Callable[[], int]) -> None:
        self._node = node
        self._get_time_us = get_time_us
        self._topics: dict[str, Topic] = {}
        self._writer = BagWriter(path) if path else None
        self._warned = False
        for topic, message_type in STAGE_TOPICS.items():
            self.subscribe(message_type, topic, None, RECORD_QOS)

    def subscribe(
        self,
        message_type: type,
        topic: str,
        callback: Callable[[Any], None] | None,
        qos: QoSProfile,
    ) -> None:
        """Record `topic`, and pass each deserialized message to `callback`, if there is one."""

        def on_message(raw: bytes) -> None:
            self._write_message(message_type, topic, qos, raw)
            if callback:
                callback(deserialize_message(raw, message_type))

        if self._writer or callback:
            # A slow stage may drop messages, but a recording must not.
            subscription_qos = RECORD_QOS if self._writer and qos is PIPELINE_QOS else qos
            self._node.create_subscription(
                message_type, topic, on_message, subscription_qos, raw=True
            )

    def publish(self, publisher: Publisher, message: Any) -> None:
        """Publish `message` on `publisher`, and record it."""
        raw = serialize_message(message)
        publisher.publish(raw)
        self._write_message(type(message), publisher.topic_name, publisher.qos_profile, raw)

    def record_summary(self, summary: Summary) -> None:
        """Add `summary` to the manifest, both on its topic and in the bag."""
        part = String(data=encode_manifest_part(self._node.get_name(), summary=asdict(summary)))
        self._node.manifest.publish(part)
        self._write_message(String, topics.MANIFEST, RECORD_QOS, serialize_message(part))

    def close(self) -> None:
        """Close the bag, and log a write error if there was one."""
        if self._writer:
            self._writer.close()
            self._warn_once(self._writer.error_message)

    def _write_message(self, message_type: type, topic: str, qos: QoSProfile, raw: bytes) -> None:
        if not self._writer:
            return
        if topic not in self._topics:
            self._topics[topic] = Topic(
                self._node.resolve_topic_name(get_recorded_topic_name(topic)),
                *messages.read_definition(message_type),
                reliable=qos.reliability == ReliabilityPolicy.RELIABLE,
                latched=qos.durability == DurabilityPolicy.TRANSIENT_LOCAL,
            )
        self._writer.write(self._topics[topic], self._get_time_us() * 1000, raw)
        self._warn_once(self._writer.error_message)

    def _warn_once(self, error_message: str) -> None:
        if error_message and not self._warned:
            self._warned = True
            self._node.get_logger().warning(error_message)
