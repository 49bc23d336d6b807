"""The `flow_estimator` node: spike counts in, flow out."""

import sys
from array import array
from dataclasses import replace
from typing import Any

import numpy as np
from sensor_msgs.msg import Image

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.chip.encoder import Encoder
from speck_flow.core.signals import SENSOR_PX, FlowField, SpikeWindow
from speck_flow.errors import UserError
from speck_flow.flow.dense import upsample_cells
from speck_flow.flow.estimator import FlowEstimator
from speck_flow.flow.event_image import SpikeProjector
from speck_flow.interfaces import topics
from speck_flow.ros.support import messages
from speck_flow.ros.support.settings import EstimatorSettings
from speck_flow.ros.support.stage_node import PIPELINE_QOS, Health, StageNode, run_node

EVENT_IMAGE_SPAN_US = 40_000


class FlowEstimatorNode(StageNode):
    """Runs the estimator. The dense flow and the images are computed only for subscribers."""

    def __init__(self) -> None:
        super().__init__("flow_estimator")
        (settings,) = self.declare_settings(EstimatorSettings)
        model = settings.load()
        self._window_us = model.window_us
        self._estimator = FlowEstimator(model, settings.provider)
        self._flow_publisher = self.create_publisher(msg.FlowField, topics.FLOW, PIPELINE_QOS)
        self._dense_publisher = self.create_publisher(msg.FlowField, topics.DENSE_FLOW, 1)
        self._image_publisher = self.create_publisher(Image, topics.FLOW_IMAGE, 1)
        self._event_image_publisher = self.create_publisher(Image, topics.EVENT_IMAGE, 1)
        self._projector = SpikeProjector(Encoder.from_records(model.encoder))
        self._image_counts: list[np.ndarray] = []  # of the windows in the next event image
        self.create_subscription(msg.SpikeWindow, topics.SPIKES, self._on_spikes, PIPELINE_QOS)

    def check_health(self) -> Health:
        estimator = self._estimator
        return "", {"lost_windows": estimator.lost_window_count, "provider": estimator.provider}

    def _on_spikes(self, message: Any) -> None:
        if message.t_us % self._window_us:
            raise UserError(
                f"speck_reader's window end {message.t_us} us is not a multiple of "
                f"flow_estimator's window length {self._window_us} us",
                "give both nodes the same window_ms",
            )
        window = messages.to_spike_window(message)
        if field := self._estimator.step(window):
            self._flow_publisher.publish(messages.from_field(field, message.header.stamp))
            self._estimator.update_drift()
            self._publish_visualizations(field, message.header)
            self._publish_event_image(window, message.header)
            self.window_count += 1

    def _publish_visualizations(self, field: FlowField, header: Any) -> None:
        if self._dense_publisher.get_subscription_count():
            flow_px_s, confidence = (
                upsample_cells(field.flow_px_s),
                upsample_cells(field.confidence),
            )
            dense = replace(field, flow_px_s=flow_px_s, confidence=confidence)
            self._dense_publisher.publish(messages.from_field(dense, header.stamp))
        if self._image_publisher.get_subscription_count():
            self._image_publisher.publish(messages.render_flow_image(field, header.stamp))

    def _publish_event_image(self, window: SpikeWindow, header: Any) -> None:
        """Add `window` to the event image, and publish that once per `EVENT_IMAGE_SPAN_US`."""
        if not self._event_image_publisher.get_subscription_count():
            self._image_counts.clear()
            return
        self._image_counts.append(window.counts)
        if len(self._image_counts) * self._window_us >= EVENT_IMAGE_SPAN_US:
            rgb = self._projector.render_image(np.sum(self._image_counts, axis=0))
            self._image_counts.clear()
            image = Image(header=header, height=SENSOR_PX, width=SENSOR_PX, step=3 * SENSOR_PX)
            image.encoding, image.data = "rgb8", array("B", rgb.tobytes())
            self._event_image_publisher.publish(image)


def main() -> int:
    return run_node(FlowEstimatorNode)


if __name__ == "__main__":
    sys.exit(main())
