"""A subscriber-only node, for a program that is not itself a node."""

from collections.abc import Iterator
from contextlib import contextmanager

import rclpy
from rclpy.context import Context
from rclpy.exceptions import InvalidNamespaceException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from speck_flow.errors import UserError


@contextmanager
def open_listener_node(name: str, namespace: str) -> Iterator[tuple[Node, SingleThreadedExecutor]]:
    """Yield the node `name` in `namespace` and its executor, in a private rclpy context."""
    context = Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = Node(name, namespace="/" + namespace.strip("/"), context=context)
    except InvalidNamespaceException:
        context.try_shutdown()
        raise UserError(f"{namespace!r} is no ROS namespace", "give PX4's, such as uav_1") from None
    try:
        executor = SingleThreadedExecutor(context=context)
        executor.add_node(node)
        yield node, executor
    finally:
        node.destroy_node()
        context.try_shutdown()
