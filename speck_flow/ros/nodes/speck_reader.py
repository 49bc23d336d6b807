"""The `speck_reader` node: a chip, a camera, a recording or the simulator in; spike counts out."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from builtin_interfaces.msg import Time

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.chip.encoder import Encoder
from speck_flow.chip.reader import WAKEUP_MARGIN_US, ChipReader
from speck_flow.chip.windows import EmulatedReader
from speck_flow.core.signals import SpikeWindow
from speck_flow.core.time_sync import read_monotonic_us
from speck_flow.events.options import ReadOptions
from speck_flow.flow.model import find_model
from speck_flow.interfaces import topics
from speck_flow.ros.support import messages
from speck_flow.ros.support.isolation import require_isolation
from speck_flow.ros.support.recorder_monitor import RecorderMonitor
from speck_flow.ros.support.settings import READER_SETTINGS_CLASSES
from speck_flow.ros.support.stage_node import PIPELINE_QOS, Health, StageNode, run_node

if TYPE_CHECKING:
    from speck_flow.chip.camera_reader import CameraReader

POLL_PERIOD_S = 0.002


class SpeckReader(StageNode):
    """Publishes one `SpikeWindow` per window, from the chip or from its emulator."""

    def __init__(self) -> None:
        super().__init__("speck_reader")
        settings, options, recording_settings = self.declare_settings(*READER_SETTINGS_CLASSES)
        model = settings.load()
        self.publish_metadata(model_file=find_model(settings.model).read_bytes())
        encoder = Encoder.from_records(model.encoder)
        self._chip: ChipReader | None = None
        self._dropped_window_count = 0  # at the last diagnostics report
        self._camera: CameraReader | None = None
        self._spike_publisher = self.create_publisher(msg.SpikeWindow, topics.SPIKES, PIPELINE_QOS)
        self._recorder_monitor = RecorderMonitor(self) if settings.await_recorder else None
        if settings.source == "chip":
            self._chip = ChipReader(encoder, model.window_us, options)
            return
        if settings.source == "camera":
            from speck_flow.chip import camera_reader  # the chip needs no numba
            from speck_flow.ros.support.camera_topic import (
                DISCOVERY_PERIOD_S,
                CameraTopicSubscriber,
            )

            self._camera = camera_reader.CameraReader(
                encoder, model.window_us, recording_settings.scale, options.max_lag_ms
            )
            self._camera_subscriber = CameraTopicSubscriber(self, settings.camera, self._on_camera)
            self._startup_timer = self.create_wall_timer(
                DISCOVERY_PERIOD_S, self._subscribe_to_camera
            )
            return
        require_isolation(f"the {settings.source} source")
        self._emulated_reader = EmulatedReader(encoder, model.window_us)
        if settings.source == "sim":
            self._startup_timer = self.create_wall_timer(
                POLL_PERIOD_S, self._subscribe_to_simulator
            )
        else:
            self._recorded_windows = self._read_recording(
                Path(settings.recording), recording_settings.to_read_options()
            )
            self.create_wall_timer(model.window_us * 1e-6, self._publish_recorded_window)

    def poll(self) -> float:
        if not self._chip:
            return super().poll()
        due_us = self._read_chip(self._chip)
        if due_us - read_monotonic_us() < WAKEUP_MARGIN_US:  # too short for a sleep, so busy-wait
            while read_monotonic_us() < due_us:
                pass
            due_us = self._read_chip(self._chip)
        return max(due_us - read_monotonic_us(), 0) * 1e-6

    def check_health(self) -> Health:
        if camera := self._camera:
            diagnostic_values = {
                "last_fault": camera.last_fault,
                "dropped_windows": camera.dropped_windows,
            }
            return camera.get_error_message(read_monotonic_us()), diagnostic_values
        if not self._chip:
            return "", {}
        health = self._chip.get_health()
        # A slow host drops windows in bursts and is healthy between them, so report any drop since
        # the last call.
        is_dropping = health.dropped_windows > self._dropped_window_count
        self._dropped_window_count = health.dropped_windows
        error_message = health.last_fault * is_dropping if health.ok else health.message
        return error_message, asdict(health) | {"state": health.state.value}

    def close(self) -> None:
        if self._chip:
            self._chip.close()

    def _can_publish(self) -> bool:
        """Return whether to publish yet. An exact replay needs the first window to be recorded."""
        return not self._recorder_monitor or self._recorder_monitor.has_started()

    def _subscribe_to_simulator(self) -> None:
        if self._can_publish():  # the simulator waits for this subscription
            self._startup_timer.cancel()
            self.create_subscription(msg.EventWindow, topics.EVENTS, self._on_events, PIPELINE_QOS)

    def _read_chip(self, chip: ChipReader) -> int:
        """Publish the chip's completed windows. Return the next read's monotonic time in us."""
        for window in chip.poll(read_monotonic_us()):
            if self._can_publish():
                self._publish_live_window(window, chip.to_host_us(window.t_us))
        return (now_us := read_monotonic_us()) + chip.compute_poll_delay_us(now_us)

    def _subscribe_to_camera(self) -> None:
        if self._can_publish() and self._camera_subscriber.try_subscribe():
            self._startup_timer.cancel()

    def _on_camera(self, message: Any) -> None:
        assert self._camera
        for window in self._camera.step(message, read_monotonic_us()):
            self._publish_live_window(window, self._camera.to_host_us(window.t_us))

    def _on_events(self, message: Any) -> None:
        events = messages.to_events(message)
        for window in self._emulated_reader.step(events, message.since_us, message.t_us):
            self._publish_window(window, message.header.stamp)

    def _read_recording(self, path: Path, options: ReadOptions) -> Iterator[SpikeWindow]:
        # Keeps the file readers out of a flight.
        from speck_flow.events.recording import open_recording

        return self._emulated_reader.read(open_recording(path, options).sensor_chunks())

    def _publish_recorded_window(self) -> None:
        if not (self._spike_publisher.get_subscription_count() and self._can_publish()):
            return  # wait for subscribers, so that no window is lost
        if window := next(self._recorded_windows, None):
            self._publish_window(window, self.get_clock().now().to_msg())
        else:
            self.finished = True

    def _publish_live_window(self, window: SpikeWindow, end_us: int) -> None:
        """Publish `window`, stamped with the ROS time of its end, the monotonic time `end_us`."""
        now_ros_us = self.get_clock().now().nanoseconds // 1000
        age_us = max(read_monotonic_us() - end_us, 0)
        self._publish_window(window, messages.to_stamp(max(now_ros_us - age_us, 0)))

    def _publish_window(self, window: SpikeWindow, stamp: Time) -> None:
        self._spike_publisher.publish(messages.from_spikes(window, stamp))
        self.window_count += 1


def main() -> int:
    return run_node(SpeckReader)


if __name__ == "__main__":
    sys.exit(main())
