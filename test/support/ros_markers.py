"""The pytest marker for tests that need ROS. `ros_graph` omits it, so as not to need pytest."""

from importlib.util import find_spec

import pytest

needs_ros = pytest.mark.skipif(
    not (find_spec("rclpy") and find_spec("speck_flow.msg")),
    reason="needs ROS 2 and speck_flow.msg, which ./run test sets up",
)
