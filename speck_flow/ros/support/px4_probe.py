"""Samples PX4's telemetry for `speck-flow doctor`. It publishes on none of PX4's topics."""

from collections.abc import Iterator

from rclpy.node import Node

from speck_flow.core.telemetry import Telemetry
from speck_flow.core.time_sync import read_monotonic_us
from speck_flow.errors import UserError
from speck_flow.estimation.autopilot_state import TELEMETRY_TIMEOUT_US
from speck_flow.interfaces import px4
from speck_flow.interfaces.telemetry_snapshot import TelemetrySnapshot
from speck_flow.ros.support.listener_node import open_listener_node
from speck_flow.ros.support.px4_link import Px4Listener, resolve_endpoint

DISCOVERY_S = 5.0  # timeout; DDS discovery can take 3 s
CAPTURE_DURATION_S = 4.0  # over twice the controller's longest telemetry timeout
SPIN_TIMEOUT_S = 0.05


def capture_telemetry_snapshot(namespace: str) -> TelemetrySnapshot:
    """Wait for discovery in `namespace`, then collect PX4's telemetry for `CAPTURE_DURATION_S`."""
    samples: list[tuple[int, Telemetry]] = []
    with open_listener_node("speck_doctor", namespace) as (node, executor):
        listener = Px4Listener(node, lambda sample: samples.append((read_monotonic_us(), sample)))

        def find_silent_types() -> list[type]:
            received_types = {type(sample) for _, sample in samples}
            return [
                telemetry_type
                for telemetry_type in TELEMETRY_TIMEOUT_US
                if telemetry_type not in received_types
            ]

        end_us = read_monotonic_us() + round(DISCOVERY_S * 1e6)
        while (
            find_silent_types() or any(_check_command_subscribers(node))
        ) and read_monotonic_us() < end_us:
            executor.spin_once(SPIN_TIMEOUT_S)
        samples.clear()
        start_us = read_monotonic_us()
        while read_monotonic_us() < start_us + CAPTURE_DURATION_S * 1e6:
            executor.spin_once(SPIN_TIMEOUT_S)
        end_us = read_monotonic_us()
        topics = {
            telemetry_type: _resolve_topic(node, px4.TELEMETRY[telemetry_type])
            for telemetry_type in TELEMETRY_TIMEOUT_US
        }
        errors = _check_any_topic(node) or [
            *map(listener.diagnose_silence, find_silent_types()),
            *_check_command_subscribers(node),
        ]
        return TelemetrySnapshot(start_us, end_us, samples, topics, errors)


def _check_any_topic(node: Node) -> list[UserError]:
    """Return one error if PX4 is absent altogether, instead of one for each of its topics."""
    prefix = node.resolve_topic_name("fmu")
    topics = [name for name, _ in node.get_topic_names_and_types() if name.startswith(f"{prefix}/")]
    if any(node.count_publishers(topic) for topic in topics):
        return []
    return [
        UserError(
            f"nothing publishes under {prefix}",
            "check the DDS agent, its cable and baud rate, ROS_DOMAIN_ID and the namespace",
        )
    ]


def _check_command_subscribers(node: Node) -> Iterator[UserError]:
    """Yield an error for each command topic with no subscriber, which PX4 would silently ignore."""
    for entry in px4.COMMANDS.values():
        if not node.count_subscribers(topic := _resolve_topic(node, entry)):
            yield UserError(
                f"nothing reads {topic}", "check the DDS agent, and use the firmware's px4_msgs"
            )


def _resolve_topic(node: Node, entry: tuple[str, str]) -> str:
    return node.resolve_topic_name(resolve_endpoint(entry)[1])
