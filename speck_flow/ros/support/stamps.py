"""The age of a stamped message."""

from typing import Any

from rclpy.node import Node


def compute_age_us(node: Node, message: Any) -> int:
    """Return the time since the header stamp of `message` on the ROS clock; 0 if it has none."""
    stamp_ns = message.header.stamp.sec * 1_000_000_000 + message.header.stamp.nanosec
    return (node.get_clock().now().nanoseconds - stamp_ns) // 1000 if stamp_ns else 0
