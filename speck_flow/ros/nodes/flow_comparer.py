"""The `flow_comparer` node: the Speck's flow and the MTF-01P's, in one frame and unit."""

import sys
from collections import Counter
from typing import Any

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.interfaces import px4, topics
from speck_flow.interfaces.body_flow import (
    BodyFlow,
    IntegratedFlow,
    WindowLengthEstimator,
    convert_integrated_flow,
    convert_mean_flow,
)
from speck_flow.interfaces.mavlink_flow import MavlinkFlowReader
from speck_flow.ros.support import messages
from speck_flow.ros.support.px4_link import READ_QOS, resolve_endpoint
from speck_flow.ros.support.settings import ComparerSettings
from speck_flow.ros.support.stage_node import PIPELINE_QOS, Health, StageNode, run_node

POLL_PERIOD_S = 0.005
SILENT_REPORT_LIMIT = 5  # reports (one per second) with only the Speck's flow before a warning
NOT_EXPORTED_MESSAGE = (
    f"no messages on {px4.SENSOR_FLOW[1]}, which stock firmware does not export; "
    "give device:=PORT for MAVLink, or compare afterwards with --ulog"
)


class FlowComparer(StageNode):
    """Publishes both sensors' flow as `BodyFlow`. The MTF-01P is read from a port or via PX4."""

    def __init__(self) -> None:
        super().__init__("flow_comparer")
        self._settings, self._calibration = self.declare_settings(
            ComparerSettings, CameraCalibration
        )
        self._flow_publishers = {
            topic: self.create_publisher(msg.BodyFlow, topic, PIPELINE_QOS)
            for topic in (topics.SPECK_BODY_FLOW, topics.REFERENCE_FLOW)
        }
        self._published_counts: Counter[str] = Counter()
        self._reading_count = self._silent_report_count = 0
        self._window_length = WindowLengthEstimator()
        self._serial: MavlinkFlowReader | None = None
        if self._settings.device:
            self._serial = MavlinkFlowReader(self._settings.device, self._settings.baud)
            self.create_wall_timer(POLL_PERIOD_S, self._poll_serial)
        else:
            self.create_subscription(
                *resolve_endpoint(px4.SENSOR_FLOW), self._on_px4_flow, READ_QOS
            )
        self.create_subscription(msg.MeanFlow, topics.MEAN_FLOW, self._on_flow, PIPELINE_QOS)

    def check_health(self) -> Health:
        reading_count, self._reading_count, error_message = self._reading_count, 0, ""
        self._silent_report_count = (
            self._silent_report_count + 1 if self.window_count and not reading_count else 0
        )
        if not reading_count:
            error_message = (
                self._serial.describe_missing_flow() if self._serial else NOT_EXPORTED_MESSAGE
            )
        if self._silent_report_count == SILENT_REPORT_LIMIT:
            self.get_logger().warning(error_message)
        return error_message, {"mtf01p_readings_per_s": reading_count}

    def close(self) -> None:
        if self._serial:
            self._serial.close()

    def _poll_serial(self) -> None:
        assert self._serial
        for angles in self._serial.poll(self.read_clock_us()):
            self._on_reading(angles)

    def _on_px4_flow(self, message: Any) -> None:
        self._on_reading(px4.to_integrated_flow(message))

    def _on_reading(self, angles: IntegratedFlow) -> None:
        self._publish_flow(
            topics.REFERENCE_FLOW, convert_integrated_flow(angles, self._settings.sensor_yaw_deg)
        )
        self._reading_count += 1

    def _on_flow(self, message: Any) -> None:
        flow = messages.to_mean_flow(message)
        if window_us := self._window_length.update(flow):
            body_flow = convert_mean_flow(flow, self._calibration, window_us)
            self._publish_flow(topics.SPECK_BODY_FLOW, body_flow)
        self.window_count += 1

    def _publish_flow(self, topic: str, flow: BodyFlow) -> None:
        stamp, sequence = self.get_clock().now().to_msg(), self._published_counts[topic]
        message = messages.fill_message(msg.BodyFlow, stamp, sequence=sequence, **vars(flow))
        self._flow_publishers[topic].publish(message)
        self._published_counts[topic] += 1


def main() -> int:
    return run_node(FlowComparer)


if __name__ == "__main__":
    sys.exit(main())
