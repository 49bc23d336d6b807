"""Keeps `ros2 bag play` from commanding a vehicle. This module does not import ROS.

Our bags hold no command under its own topic name, and the nodes that write to PX4 ignore the flow
and telemetry that a bag plays.
"""

import re
import time
from collections.abc import Callable
from typing import Any

from speck_flow.interfaces import topics
from speck_flow.ros.support.isolation import is_isolated

PLAYER_NODE, UNKNOWN_NODE_NAME = "rosbag2_player", "_NODE_NAME_UNKNOWN_"
COMMAND_TOPIC_PATTERN = re.compile(f"(^|/)(fmu/in/.+|{topics.CMD_VEL})$")
RECORDED_COMMAND_PREFIX = "speck/sent/"
FLOW_TOPICS = (topics.SPIKES, topics.FLOW, topics.MEAN_FLOW)
NAME_REFRESH_PERIOD_S = 1.0  # DDS discovers a publisher before its node's name


def is_command_topic(topic: str) -> bool:
    """Return whether a message on `topic`, in any namespace, can move a vehicle."""
    return bool(COMMAND_TOPIC_PATTERN.search(topic))


def get_recorded_topic_name(topic: str) -> str:
    """Return the name under which to record `topic`. No vehicle subscribes to that name."""
    if not is_command_topic(topic):
        return topic
    return RECORDED_COMMAND_PREFIX + topic.rpartition("/")[2].replace(topics.CMD_VEL, "velocity")


class PlaybackGuard:
    """Drops a topic's messages for as long as a bag player publishes on it.

    A subscriber cannot tell which publisher sent a message, so it drops the genuine ones too. The
    controller then sees a silent input, and is not ready or hands back.

    Args:
        node: The rclpy node that subscribes.
    """

    def __init__(self, node: Any) -> None:
        self._node = node
        self._is_live = not is_isolated()
        self._error_message = ""
        # By topic: the publisher count, the expiry time in seconds, and the cached error message.
        self._cache: dict[str, tuple[int, float, str]] = {}

    def wrap_callback(self, topic: str, callback: Callable[[Any], None]) -> Callable[[Any], None]:
        """Return `callback` behind the guard, if `topic` is flow, telemetry or `cmd_vel`."""
        if not (topic in (topics.MEAN_FLOW, topics.CMD_VEL) or topic.startswith("fmu/out/")):
            return callback
        sources = FLOW_TOPICS if topic == topics.MEAN_FLOW else (topic,)
        names = [self._node.resolve_topic_name(name) for name in sources]
        # A second source reveals a player that was renamed. Several nodes may send cmd_vel.
        is_exclusive = self._is_live and topic != topics.CMD_VEL

        def on_message(message: Any) -> None:
            for name in names:
                if error_message := self._check_publishers(name, is_exclusive):
                    self._error_message = error_message
                    return
            callback(message)

        return on_message

    def pop_error_message(self) -> str:
        """Log and return why a message was dropped since the last call, or "" if none was."""
        error_message, self._error_message = self._error_message, ""
        if error_message:
            self._node.get_logger().warning(error_message, throttle_duration_sec=10)
        return error_message

    def _check_publishers(self, topic: str, is_exclusive: bool) -> str:
        count, now_s = self._node.count_publishers(topic), time.monotonic()
        cached_count, expiry_s, error_message = self._cache.get(topic, (-1, 0.0, ""))
        if count == cached_count and now_s < expiry_s:
            return error_message
        # A set, because the publisher of a restarted node or agent lingers under the same name.
        names = {info.node_name for info in self._node.get_publishers_info_by_topic(topic)}
        error_message = ""
        if any(name.startswith(PLAYER_NODE) for name in names):
            error_message = f"ignoring {topic}, which a bag plays; stop `ros2 bag play`"
        elif is_exclusive and len(names) > 1:
            error_message = (
                f"ignoring {topic}, which {' and '.join(sorted(names))} publish; stop one"
            )
        lifetime_s = 0.0 if UNKNOWN_NODE_NAME in names else NAME_REFRESH_PERIOD_S
        self._cache[topic] = count, now_s + lifetime_s, error_message
        return error_message
