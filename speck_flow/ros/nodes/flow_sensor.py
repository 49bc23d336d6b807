"""The `flow_sensor` node: feeds the mean flow to PX4's estimator, and commands nothing."""

import sys
from typing import Any

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.control.flow_sensor import OTHER_SENSOR_ERROR, FlowSensor, FlowSensorSettings
from speck_flow.errors import UserError
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.interfaces import px4, topics
from speck_flow.ros.support import messages
from speck_flow.ros.support.px4_link import READ_QOS, Px4Listener, create_message, resolve_endpoint
from speck_flow.ros.support.stage_node import PIPELINE_QOS, Health, StageNode, run_node
from speck_flow.ros.support.stamps import compute_age_us


class FlowSensorNode(StageNode):
    """Publishes the mean flow as PX4's optical flow sensor input."""

    def __init__(self) -> None:
        super().__init__("flow_sensor")
        self._sensor = FlowSensor(*self.declare_settings(FlowSensorSettings, CameraCalibration))
        self._last_error_message: str | None = None
        self._quality = 0
        self._report_publisher = self.create_publisher(*resolve_endpoint(px4.FLOW_INPUT), READ_QOS)
        self._px4 = Px4Listener(
            self, lambda sample: self._sensor.receive_telemetry(self.read_clock_us(), sample)
        )
        self.create_subscription(*resolve_endpoint(px4.ESTIMATOR_FLAGS), self._on_fusion, READ_QOS)
        self.create_subscription(msg.MeanFlow, topics.MEAN_FLOW, self._on_flow, PIPELINE_QOS)

    def check_health(self) -> Health:
        error_message = self._sensor.get_error_message(self.read_clock_us())
        if silent_types := self._sensor.find_timed_out_telemetry(self.read_clock_us()):
            error_message = f"px4_silent: {self._px4.diagnose_silence(silent_types[0])}"
        if error_message != self._last_error_message:
            self.get_logger().info(error_message or "PX4 fuses the Speck's flow")
        self._last_error_message = error_message
        return error_message, {"feeding": self._sensor.feeding, "quality": self._quality}

    def _on_fusion(self, flags: Any) -> None:
        # Exiting in flight would cost PX4 its position estimate, so this is checked only before the
        # first report.
        if (
            not self._sensor.feeding
            and self.count_publishers(self._report_publisher.topic_name) > 1
        ):
            raise UserError(*OTHER_SENSOR_ERROR)
        self._sensor.receive_fusion_flag(self.read_clock_us(), px4.is_fusing_flow(flags))

    def _on_flow(self, message: Any) -> None:
        flow, age_us = messages.to_mean_flow(message), compute_age_us(self, message)
        if report := self._sensor.step(self.read_clock_us(), flow, age_us):
            self._report_publisher.publish(
                create_message(self._report_publisher, px4.encode_flow_report(report))
            )
            self._quality = report.quality
        self.window_count += 1


def main() -> int:
    return run_node(FlowSensorNode)


if __name__ == "__main__":
    sys.exit(main())
