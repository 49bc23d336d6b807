"""Detects optional dependencies without importing them."""

import importlib.util


def find_missing_ros_packages() -> list[str]:
    """Return the packages that are required to subscribe to PX4 but are not installed."""
    return [name for name in ("rclpy", "px4_msgs") if not importlib.util.find_spec(name)]
