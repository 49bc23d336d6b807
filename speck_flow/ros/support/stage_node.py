"""The base class and main loop of every node: validated parameters, diagnostics and shutdown."""

import atexit
import dataclasses
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import String

from speck_flow.core.settings import build_settings_group, describe_setting
from speck_flow.core.time_sync import read_monotonic_us
from speck_flow.errors import UserError
from speck_flow.flight_log.manifest import encode_manifest_part
from speck_flow.interfaces import topics
from speck_flow.ros.support import messages
from speck_flow.ros.support.isolation import is_isolated
from speck_flow.ros.support.playback import PlaybackGuard
from speck_flow.ros.support.shutdown import HAND_BACK_TIMEOUT_S
from speck_flow.ros.support.spinner import Spinner

# Reliable, so that no window is lost, but shallow, so that a slow node drops its backlog. Late
# subscribers get the last windows, so the nodes can start in any order.
PIPELINE_QOS = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# Deep, for a recorder that subscribes late or lags.
RECORD_QOS = QoSProfile(
    depth=topics.RECORDER_QUEUE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL
)
BUILTIN_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides")
# These keep running after a signal until the controller has exited: it brakes on their flow.
FLOW_PIPELINE_NODES = ("speck_reader", "flow_estimator", "mean_flow")
PX4_WRITER_NODES = ("controller", "flow_sensor")
DESTROY_TIMEOUT_S = 8
IDLE_POLL_PERIOD_S = 0.1  # bounds the delay before a signal is handled

Health = tuple[str, dict[str, object]]  # (error message or "", diagnostic values)


class StageNode(Node):
    """A node that publishes diagnostics every second. Setting `finished` ends its main loop."""

    def __init__(self, name: str) -> None:
        # Before the base class, which may subscribe to /clock.
        self._playback_guard = PlaybackGuard(self) if name in PX4_WRITER_NODES else None
        super().__init__(name, automatically_declare_parameters_from_overrides=True)
        self.finished = False
        self.sim_time = self.get_parameter("use_sim_time").value
        self.window_count = 0  # processed since the last diagnostics report
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.manifest = self.create_publisher(String, topics.MANIFEST, RECORD_QOS)
        self.create_wall_timer(1.0, self._publish_diagnostics)

    def create_subscription(
        self, msg_type: Any, topic: str, callback: Callable[[Any], None], *args: Any, **kwargs: Any
    ) -> Any:
        """Subscribe to `topic`. A node that writes to PX4 ignores inputs that a bag plays."""
        if self._playback_guard:
            callback = self._playback_guard.wrap_callback(topic, callback)
        return super().create_subscription(msg_type, topic, callback, *args, **kwargs)

    def create_wall_timer(self, period_s: float, callback: Callable[[], None]) -> Any:
        """Create a timer on the steady clock, which ignores `use_sim_time`."""
        return self.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def read_clock_us(self) -> int:
        """Return the simulated time with `use_sim_time`, and otherwise the monotonic clock."""
        # The system clock can jump when a companion computer reaches a time server.
        return self.get_clock().now().nanoseconds // 1000 if self.sim_time else read_monotonic_us()

    def declare_settings(self, *settings_classes: type) -> Sequence[Any]:
        """Validate the parameter overrides, and declare each field as a read-only parameter.

        Returns:
            One instance of each of `settings_classes`, in order.
        """
        overrides = {
            name: self.get_parameter(name).value
            for name in self.get_parameters_by_prefix("")
            if not name.startswith(BUILTIN_PARAMETERS)
        }
        instances = build_settings_group(settings_classes, overrides)
        for name in overrides:
            self.undeclare_parameter(name)
        for settings in instances:
            for field in dataclasses.fields(settings):
                descriptor = ParameterDescriptor(
                    description=describe_setting(field), read_only=True
                )
                value = getattr(settings, field.name)
                self.declare_parameter(field.name, value, descriptor, ignore_override=True)
        values = {name: value for settings in instances for name, value in vars(settings).items()}
        self.publish_metadata(
            parameters=values,
            sim_time=self.sim_time,
            definitions=messages.read_package_definitions(),
        )
        return instances

    def publish_metadata(self, **metadata: Any) -> None:
        """Publish `metadata` on the latched manifest topic, for current and future recorders."""
        self.manifest.publish(String(data=encode_manifest_part(self.get_name(), **metadata)))

    def poll(self) -> float:
        """Do work that has no fixed period. Return the seconds until the next call is due."""
        return IDLE_POLL_PERIOD_S

    def check_health(self) -> Health:
        """Return the current error message, or "", and the values for the diagnostics report."""
        return "", {}

    def request_stop(self) -> None:
        """Begin shutdown. An override may set `finished` later, within `HAND_BACK_TIMEOUT_S`."""
        self.finished = True

    def close(self) -> None:
        """Release the node's resources other than ROS entities."""

    def _publish_diagnostics(self) -> None:
        error_message, diagnostic_values = self.check_health()
        if self._playback_guard:
            error_message = self._playback_guard.pop_error_message() or error_message
        error_message = error_message or (
            "" if self.window_count else "no windows in the last second"
        )
        status = DiagnosticStatus(
            level=DiagnosticStatus.WARN if error_message else DiagnosticStatus.OK,
            name=self.get_fully_qualified_name(),
            message=error_message or "ok",
            hardware_id="speck",
            values=[
                KeyValue(key=key, value=str(value))
                for key, value in {"windows_per_s": self.window_count, **diagnostic_values}.items()
            ],
        )
        self.window_count = 0
        report = DiagnosticArray(status=[status])
        report.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics_publisher.publish(report)


def run_node(create_node: Callable[[], StageNode]) -> int:
    """Spin the node that `create_node` returns until it finishes or a signal arrives.

    Returns:
        The exit status: 1 after a `UserError` or an `OSError`, otherwise 0.
    """
    # rclpy's own handlers would shut ROS down before the controller could hand back.
    received_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda received, _: received_signals.append(received))
        # Finalization restores the default action, with which a repeated signal would look like a
        # crash.
        atexit.register(signal.signal, signal_number, signal.SIG_IGN)
    # The nodes of a simulation exit when their parent process does.
    parent_pid = os.getppid() if is_isolated() else None
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = spinner = None
    try:
        node = create_node()
        spinner = Spinner(node)
        gc.freeze()  # otherwise a full collection in flight would traverse all library objects
        while not (
            node.finished or received_signals or (parent_pid and parent_pid != os.getppid())
        ):
            spinner.spin_once(node.poll())
        deadline_s = time.monotonic() + HAND_BACK_TIMEOUT_S
        while (
            node.get_name() in FLOW_PIPELINE_NODES
            and not node.finished
            and node.count_publishers(node.resolve_topic_name(topics.STATUS))
            and time.monotonic() < deadline_s
        ):
            spinner.spin_once(node.poll())
        node.request_stop()
        while not node.finished and time.monotonic() < deadline_s:
            spinner.spin_once(0.02)
    except (UserError, OSError) as error:
        print(f"{create_node.__name__}: {error}", file=sys.stderr)
        return 1
    finally:
        if spinner:
            spinner.close()
        if node:
            node.close()
            # destroy_node can hang in native code, where only an unhandled signal ends it.
            signal.alarm(DESTROY_TIMEOUT_S)
            node.destroy_node()
            signal.alarm(0)
        rclpy.try_shutdown()
    return 0
