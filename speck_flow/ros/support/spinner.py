"""Runs one node's callbacks, at a fraction of the cost of rclpy's executor.

That executor builds a wait set twice per message and wraps the callback in a task, which takes
longer than any stage. `Spinner` reuses one wait set and calls the callbacks directly, through the
same rclpy calls as the executors of Humble and Jazzy. Services and QoS events still go through an
executor.
"""

import time
from contextlib import suppress
from typing import Any

from rclpy.executors import SingleThreadedExecutor, TimeoutException
from rclpy.guard_condition import GuardCondition
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.subscription import Subscription
from rclpy.timer import Timer

SERVICE_PERIOD_S = 0.2  # maximum delay of a parameter service or a QoS event


class Spinner:
    """Runs ready callbacks in rclpy's order: timers first, and each type in creation order.

    `node` needs a timer or a subscription, because rcl cannot wait on an empty wait set.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._service_executor = _ServiceExecutor(context=node.context)
        self._service_executor.add_node(node)
        self._next_service_s = 0.0
        self._entity_counts: tuple[int, ...] = ()
        self._wait_set: Any = None

    def spin_once(self, timeout_s: float) -> None:
        """Wait up to `timeout_s`, then run each ready callback once."""
        node = self._node
        subscriptions, guards, timers = [*node.subscriptions], [*node.guards], [*node.timers]
        if (entity_counts := (len(subscriptions), len(guards), len(timers))) != self._entity_counts:
            self._wait_set = rclpy_implementation.WaitSet(
                *entity_counts, 0, 0, 0, node.context.handle
            )
            self._entity_counts = entity_counts
        wait_set = self._wait_set
        wait_set.clear_entities()
        for subscription in subscriptions:
            wait_set.add_subscription(subscription.handle)
        for guard in guards:
            wait_set.add_guard_condition(guard.handle)
        for timer in timers:
            wait_set.add_timer(timer.handle)
        wait_set.wait(round(timeout_s * 1e9))

        for timer in _select_ready(wait_set, "timer", timers):
            if timer.is_ready():  # an earlier callback may have cancelled it
                timer.handle.call_timer()
                timer.callback()
        for subscription in _select_ready(wait_set, "subscription", subscriptions):
            if taken := subscription.handle.take_message(subscription.msg_type, subscription.raw):
                subscription.callback(taken[0])
        for guard in _select_ready(wait_set, "guard_condition", guards):
            guard.callback()
        if (now_s := time.monotonic()) >= self._next_service_s:
            self._next_service_s = now_s + SERVICE_PERIOD_S
            self._service_executor.drain()

    def close(self) -> None:
        """Release the executor and the wait set."""
        self._service_executor.shutdown()  # left to the garbage collector, it may print a traceback
        self._wait_set = None


def _select_ready(wait_set: Any, entity_type: str, entities: list[Any]) -> list[Any]:
    pointers = wait_set.get_ready_entities(entity_type) if entities else []
    return pointers and [entity for entity in entities if entity.handle.pointer in pointers]


class _ServiceExecutor(SingleThreadedExecutor):
    """Executes only the entities that `Spinner` does not: services, clients and QoS events."""

    def can_execute(self, entity: Any) -> bool:
        is_handled_by_spinner = isinstance(entity, Subscription | Timer | GuardCondition)
        return not is_handled_by_spinner and super().can_execute(entity)

    def drain(self) -> None:
        with suppress(TimeoutException):
            while True:
                task = self.wait_for_ready_callbacks(0)[0]
                task()
                task.result()  # raises what the callback raised
