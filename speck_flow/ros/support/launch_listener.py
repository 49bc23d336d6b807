"""Subscribes to a running launch for display, without publishing to it or delaying its nodes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from typing import Any, Protocol

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from std_msgs.msg import String

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.core.signals import Events, FlowField, MeanFlow, SpikeWindow
from speck_flow.errors import UserError
from speck_flow.flight_log.manifest import Manifest
from speck_flow.interfaces import payloads, px4, topics
from speck_flow.interfaces.body_flow import BodyFlow, convert_integrated_flow
from speck_flow.ros.support.listener_node import open_listener_node
from speck_flow.ros.support.px4_link import resolve_endpoint

# Best effort and volatile: a publisher neither waits for this subscriber nor resends to it.
LATEST_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
WINDOW_QOS = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)
# The manifest is published once at startup, and DDS delivers it without the nodes' main threads.
MANIFEST_QOS = QoSProfile(depth=32, durability=DurabilityPolicy.TRANSIENT_LOCAL)
MAX_CALLBACKS_PER_POLL = 40
SILENCE_TIMEOUT_S = 1.5


class LaunchObserver(Protocol):
    """Receives the decoded messages."""

    def add_events(self, events: Events) -> None: ...
    def add_spikes(self, window: SpikeWindow) -> None: ...
    def set_flow_field(self, field: FlowField) -> None: ...
    def set_mean_flow(self, flow: MeanFlow) -> None: ...
    def set_body_flow(self, flow: BodyFlow) -> None: ...
    def set_reference_flow(self, flow: BodyFlow) -> None: ...
    def set_status(self, status: Any) -> None: ...
    def set_warning(self, origin: str, text: str) -> None: ...


class LaunchListener:
    """Passes the messages that `node` receives through `executor` to `observer`."""

    def __init__(
        self, node: Node, executor: SingleThreadedExecutor, observer: LaunchObserver
    ) -> None:
        self._node, self._executor, self._observer = node, executor, observer
        self._message_count = 0
        self._last_flow_s = self._last_comparison_s = -float("inf")
        self._window_subscriptions: list[Any] = []
        self._manifest, self._is_manifest_updated = Manifest(), False
        self._subscribe(String, topics.MANIFEST, self._on_manifest_part, MANIFEST_QOS)
        self._subscribe(msg.FlowField, topics.FLOW, self._on_flow_field)
        self._subscribe(msg.MeanFlow, topics.MEAN_FLOW, self._on_mean_flow)
        self._subscribe(msg.ControllerStatus, topics.STATUS, observer.set_status)
        self._subscribe(msg.BodyFlow, topics.SPECK_BODY_FLOW, self._on_body_flow)
        self._subscribe(msg.BodyFlow, topics.REFERENCE_FLOW, self._on_reference_flow)
        self._subscribe(DiagnosticArray, "/diagnostics", self._on_diagnostics, WINDOW_QOS)

    def poll(self) -> None:
        """Process the received messages without blocking."""
        for _ in range(MAX_CALLBACKS_PER_POLL):
            message_count = self._message_count
            self._executor.spin_once(0)
            if self._message_count == message_count:
                break
        is_running = time.monotonic() - self._last_flow_s < SILENCE_TIMEOUT_S
        self._observer.set_warning(
            "launch",
            ""
            if is_running
            else f"no messages on {self._node.resolve_topic_name(topics.FLOW)}; check --namespace, "
            "and for a simulation, export the variables that its launch prints",
        )
        # A simulator or a recording starts once its topics have a subscriber. Subscribing only
        # while flow arrives keeps this node from triggering that before the flight nodes are up.
        if is_running and not self._window_subscriptions:
            self._subscribe_to_windows()
        while not is_running and self._window_subscriptions:
            self._node.destroy_subscription(self._window_subscriptions.pop())

    def pop_updated_manifest(self) -> Manifest | None:
        """Return the launch's manifest if it has changed since the last call."""
        is_updated, self._is_manifest_updated = self._is_manifest_updated, False
        return self._manifest if is_updated else None

    def _subscribe_to_windows(self) -> None:
        self._window_subscriptions = [
            self._subscribe(msg.SpikeWindow, topics.SPIKES, self._on_spikes, WINDOW_QOS),
            self._subscribe(msg.EventWindow, topics.EVENTS, self._on_events, WINDOW_QOS),
        ]
        with suppress(UserError):  # px4_msgs is optional here
            self._window_subscriptions.append(
                self._subscribe(*resolve_endpoint(px4.SENSOR_FLOW), self._on_px4_flow)
            )

    def _subscribe(
        self,
        message_type: type,
        topic: str,
        on_message: Callable[[Any], None],
        qos: QoSProfile = LATEST_QOS,
    ) -> Any:
        def dispatch_message(message: Any) -> None:
            self._message_count += 1
            on_message(message)

        return self._node.create_subscription(message_type, topic, dispatch_message, qos)

    def _on_manifest_part(self, message: Any) -> None:
        self._manifest.merge_part(message.data)
        self._is_manifest_updated = True

    def _on_events(self, message: Any) -> None:
        self._observer.add_events(payloads.to_events(message))

    def _on_spikes(self, message: Any) -> None:
        self._observer.add_spikes(payloads.to_spike_window(message))

    def _on_flow_field(self, message: Any) -> None:
        self._last_flow_s = time.monotonic()
        self._observer.set_flow_field(payloads.to_flow_field(message))

    def _on_mean_flow(self, message: Any) -> None:
        self._observer.set_mean_flow(payloads.to_mean_flow(message))

    def _on_body_flow(self, message: Any) -> None:
        self._observer.set_body_flow(_to_body_flow(message))

    def _on_reference_flow(self, message: Any) -> None:
        self._last_comparison_s = time.monotonic()
        self._observer.set_reference_flow(_to_body_flow(message))

    def _on_px4_flow(self, message: Any) -> None:
        if time.monotonic() - self._last_comparison_s > SILENCE_TIMEOUT_S:
            flow = convert_integrated_flow(px4.to_integrated_flow(message))
            self._observer.set_reference_flow(flow)

    def _on_diagnostics(self, report: Any) -> None:
        for status in report.status:
            namespace, _, name = status.name.rpartition("/")
            if status.hardware_id == "speck" and (namespace or "/") == self._node.get_namespace():
                is_ok = status.level == DiagnosticStatus.OK
                self._observer.set_warning(name, "" if is_ok else status.message)


@contextmanager
def open_launch_listener(observer: LaunchObserver, namespace: str) -> Iterator[LaunchListener]:
    """Yield a listener that passes the messages of the launch in `namespace` to `observer`."""
    with open_listener_node("speck_view", namespace) as (node, executor):
        yield LaunchListener(node, executor, observer)


def _to_body_flow(message: Any) -> BodyFlow:
    return BodyFlow(**{field.name: getattr(message, field.name) for field in fields(BodyFlow)})
