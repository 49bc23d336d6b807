"""Mean flow and the gyro on one clock, from a recording, the chip or a camera's topic."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from speck_flow.chip.camera_reader import CameraReader
from speck_flow.chip.encoder import Encoder
from speck_flow.chip.health import ChipState
from speck_flow.chip.options import ChipOptions
from speck_flow.chip.reader import ChipReader
from speck_flow.chip.recorder import GyroSample
from speck_flow.core.settings import build_settings, build_settings_group
from speck_flow.core.signals import MeanFlow, SpikeWindow
from speck_flow.core.time_sync import ClockSync, read_monotonic_us
from speck_flow.errors import UserError
from speck_flow.events.recording import Recording
from speck_flow.events.source import Imu
from speck_flow.flow.estimator import FlowEstimator
from speck_flow.flow.model import Model
from speck_flow.flow.pipeline import FlowPipeline
from speck_flow.flow.reduction import FlowReducer, ReducerSettings
from speck_flow.parameters import Parameters
from speck_flow.ros.support.settings import READER_SETTINGS_CLASSES

POLL_INTERVAL_S = 0.002  # the reader node's, so that the flow has the same latency as in flight
GYRO_TIMEOUT_US = 5_000_000  # DDS can take 3 s to find a publisher

GyroPoll = Callable[[], Sequence[GyroSample]]


@dataclass(frozen=True)
class Capture:
    """Mean flow and, if available, gyro samples in body FRD, on one clock."""

    flows: list[MeanFlow]
    imu: Imu | None


@dataclass(frozen=True)
class FlowSource:
    """The stages from sensor to mean flow, configured as in flight."""

    model: Model
    reducer: ReducerSettings
    options: ChipOptions
    topic: str  # of a conventional event camera; empty for the chip
    scale: bool

    @classmethod
    def from_parameters(cls, parameters: Parameters) -> "FlowSource":
        """Configure the stages from the flight's `parameters`, by node."""
        reader, options, read_settings = build_settings_group(
            READER_SETTINGS_CLASSES, parameters["speck_reader"]
        )
        reducer = build_settings(ReducerSettings, parameters["mean_flow"])
        topic = reader.camera if reader.source == "camera" else ""
        return cls(reader.load(), reducer, options, topic, read_settings.scale)

    def capture_recording(self, recording: Recording) -> Capture:
        """Return the mean flow and gyro samples of `recording`, on its own clock."""
        _ = recording.summary  # rejects a corrupt file before the slow processing
        spans = recording.sensor_chunks(progress=True)
        flows = [flow for _, flow in FlowPipeline(self.model, self.reducer).read(spans)]
        return Capture(flows, recording.imu)

    def capture_live(
        self, duration_s: float, namespace: str, poll_gyro: GyroPoll, on_start: Callable[[], None]
    ) -> Capture:
        """Capture from the chip or the camera, synchronized to the host as in the controller.

        Args:
            duration_s: The capture's duration.
            namespace: The ROS namespace in which to resolve the camera's topic.
            poll_gyro: Returns the gyro samples since its last call.
            on_start: Called once the sensor is open.
        """
        estimator, reducer, clock = (
            FlowEstimator(self.model),
            FlowReducer(self.reducer),
            ClockSync(),
        )
        flows: list[MeanFlow] = []
        gyro: list[GyroSample] = []
        with self._open_reader(namespace) as poll_windows:
            on_start()
            end_us = read_monotonic_us() + duration_s * 1e6
            while read_monotonic_us() < end_us:
                gyro += poll_gyro()
                for window in poll_windows():
                    if field := estimator.step(window):
                        flow = reducer.step(field)
                        flows.append(
                            replace(flow, t_us=clock.to_local(flow.t_us, read_monotonic_us()))
                        )
                time.sleep(POLL_INTERVAL_S)
        if not gyro:
            return Capture(flows, None)
        t_us, rates_rad_s = zip(*gyro, strict=True)
        return Capture(flows, Imu(np.array(t_us), np.array(rates_rad_s, np.float32)))

    @contextmanager
    def _open_reader(self, namespace: str) -> Iterator[Callable[[], list[SpikeWindow]]]:
        encoder, window_us = Encoder.from_records(self.model.encoder), self.model.window_us
        if self.topic:
            from speck_flow.ros.support.camera_topic import open_camera_windows

            reader = CameraReader(encoder, window_us, self.scale, self.options.max_lag_ms)
            with open_camera_windows(reader, self.topic, namespace) as poll_camera:
                yield poll_camera
            return

        def poll_chip() -> list[SpikeWindow]:
            windows = chip.poll(read_monotonic_us())
            if chip.get_health().state is ChipState.DISCONNECTED:
                raise UserError("the Speck stopped answering", "check its cable")
            return windows

        with closing(ChipReader(encoder, window_us, self.options)) as chip:
            yield poll_chip


def wait_for_gyro(poll_gyro: GyroPoll) -> bool:
    """Return whether `poll_gyro` gives a sample within `GYRO_TIMEOUT_US`."""
    end_us = read_monotonic_us() + GYRO_TIMEOUT_US
    while read_monotonic_us() < end_us:
        if poll_gyro():
            return True
        time.sleep(POLL_INTERVAL_S)
    return False
