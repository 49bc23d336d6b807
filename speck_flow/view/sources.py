"""The sources of `speck-flow view`.

Each is an endless generator that updates a `ViewState`, and yields the time in seconds to wait
before its next update. Closing the generator releases the source.
"""

import time
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from speck_flow.chip.board import Board
from speck_flow.chip.camera_reader import CameraReader
from speck_flow.chip.encoder import INPUT_SHAPE, Encoder
from speck_flow.chip.health import STATE_MESSAGES, ChipState
from speck_flow.chip.options import ChipOptions
from speck_flow.chip.stream import STALL_TIMEOUT_US, SpikeBatch, SpikeStream
from speck_flow.chip.windows import EmulatedReader
from speck_flow.core.signals import Events, SpikeWindow
from speck_flow.core.time_sync import read_monotonic_us
from speck_flow.errors import UserError
from speck_flow.events.recording import Recording
from speck_flow.events.timestamps import concatenate_events
from speck_flow.events.windowing import iter_windows_by_time
from speck_flow.flight_log.manifest import Manifest
from speck_flow.flow.estimator import FlowEstimator
from speck_flow.flow.model import Model, load_model
from speck_flow.flow.reduction import FlowReducer, ReducerSettings
from speck_flow.interfaces.body_flow import convert_integrated_flow
from speck_flow.parameters import Parameters
from speck_flow.view.state import ViewState, build_calibration

Source = Generator[float, None, None]

POLL_INTERVAL_S = 0.002
LAUNCH_POLL_INTERVAL_S = 0.02
RECONNECT_INTERVAL_S = 0.5
SENSOR_TIMEOUT_S = 1.0
MAX_LAG_MS = 500  # unlike a flight, the page tolerates late windows
MAX_PENDING_EVENTS = 2**20  # bounds memory while a camera's timestamps do not advance
NO_EVENTS = Events(*(np.empty(0, dtype) for dtype in (np.int64, np.uint16, np.uint16, np.uint8)))  # type: ignore[arg-type]


class _WindowProcessor:
    """Estimates the flow of spike windows with `model`, and stores all stages in `state`."""

    def __init__(self, state: ViewState, model: Model) -> None:
        self._state, self._window_us = state, model.window_us
        self._estimator = FlowEstimator(model, "cpu")
        self._reducer = FlowReducer(ReducerSettings())
        self._pending_events = NO_EVENTS

    def add_events(self, events: Events) -> None:
        """Buffer `events` until their window is complete."""
        pending_events = concatenate_events([self._pending_events, events])
        self._pending_events = pending_events[-MAX_PENDING_EVENTS:]

    def process_windows(self, windows: Iterable[SpikeWindow]) -> None:
        for window in windows:
            edges_us = window.t_us - self._window_us, window.t_us
            start_index, end_index = self._pending_events.t_us.searchsorted(edges_us)
            self._state.add_events(self._pending_events[start_index:end_index])
            self._pending_events = self._pending_events[end_index:]
            self._state.add_spikes(window)
            if field := self._estimator.step(window):
                self._state.set_flow_field(field)
                self._state.set_mean_flow(self._reducer.step(field))


class _Pacer:
    """Paces steps of `period_us` to real time. A slow host does not catch up afterwards."""

    def __init__(self, period_us: int) -> None:
        self._period_s, self._due_s = period_us * 1e-6, time.monotonic()

    def compute_delay_s(self) -> float:
        now_s = time.monotonic()
        self._due_s = max(self._due_s + self._period_s, now_s)
        return self._due_s - now_s


def stream_recording(state: ViewState, model: Model, recording: Recording) -> Source:
    """Play `recording` through `model` in real time, in a loop."""
    encoder, pacer = Encoder.from_records(model.encoder), _Pacer(model.window_us)
    reader, processor = EmulatedReader(encoder, model.window_us), _WindowProcessor(state, model)
    t_us = 0  # continuous across repetitions
    while True:
        start_us = t_us
        chunks = (chunk.events for chunk in recording.sensor_chunks())
        for events, since_us, _ in iter_windows_by_time(chunks, model.window_us):
            events = replace(events, t_us=events.t_us - since_us + t_us)
            processor.add_events(events)
            processor.process_windows(reader.step(events, t_us, t_us + model.window_us))
            t_us += model.window_us
            yield pacer.compute_delay_s()
        if t_us == start_us:
            raise UserError(f"{recording.path} has no events in its central 128x128", "add --scale")


def stream_chip(state: ViewState, model: Model, options: ChipOptions) -> Source:
    """Read a Speck's raw events and emulate `model`'s encoder on them. Reconnects after a failure.

    Raises:
        UserError: The first attempt to open the chip failed.
    """
    options = replace(options, max_lag_ms=MAX_LAG_MS)
    board: Board | None = Board(None, options)
    while True:
        if board:
            with closing(board):
                yield from _stream_board(state, model, board, options)
        state.set_warning("chip", STATE_MESSAGES[ChipState.DISCONNECTED])
        yield RECONNECT_INTERVAL_S
        try:
            board = Board(None, options)
        except UserError:
            board = None


def _stream_board(state: ViewState, model: Model, board: Board, options: ChipOptions) -> Source:
    """Process the events of `board` until it stops responding."""
    encoder, processor = Encoder.from_records(model.encoder), _WindowProcessor(state, model)
    reader = EmulatedReader(encoder, model.window_us)
    stream, until_us = SpikeStream(board, options), None
    while stream.silent_us <= STALL_TIMEOUT_US:
        try:
            batch = stream.read(read_monotonic_us())
        except RuntimeError:
            return
        if stream.fault:
            state.set_warning("chip", STATE_MESSAGES[stream.fault])
        if batch:
            if until_us is None or batch.contiguous_since_us > until_us + MAX_LAG_MS * 1000:
                # A new reader skips the gap, instead of outputting its empty windows.
                reader = reader if until_us is None else EmulatedReader(encoder, model.window_us)
                until_us = batch.contiguous_since_us
            events = _convert_batch(batch, options.swap_polarity)
            processor.add_events(events)
            processor.process_windows(reader.step(events, until_us, batch.until_us))
            until_us = batch.until_us
        yield POLL_INTERVAL_S


def _convert_batch(batch: SpikeBatch, swap_polarity: bool) -> Events:
    channel, y, x = np.array(np.unravel_index(batch.spikes.neuron, INPUT_SHAPE), np.uint16)
    t_us = np.maximum.accumulate(batch.spikes.t_us)
    return Events(t_us, x, y, (channel ^ swap_polarity).astype(np.uint8))


class _ObservedCameraReader(CameraReader):
    """A `CameraReader` that also passes its events to `processor`."""

    processor: _WindowProcessor

    def _convert_events(self, message: Any) -> Events:
        events = super()._convert_events(message)
        self.processor.add_events(events)
        return events


def stream_camera(
    state: ViewState, model: Model, topic: str, namespace: str, scale: bool
) -> Source:
    """Run `model` on the event camera at `topic` in `namespace`; `scale` resizes its image."""
    from speck_flow.ros.support.camera_topic import open_camera_windows

    encoder = Encoder.from_records(model.encoder)
    reader = _ObservedCameraReader(encoder, model.window_us, scale, MAX_LAG_MS)
    reader.processor = _WindowProcessor(state, model)
    with open_camera_windows(reader, topic, namespace) as poll_windows:
        while True:
            reader.processor.process_windows(poll_windows())
            state.set_warning("camera", reader.get_error_message(read_monotonic_us()))
            yield POLL_INTERVAL_S


def stream_launch(state: ViewState, namespace: str) -> Source:
    """Show the topics of the launch that runs in `namespace`, waiting for one if necessary."""
    from speck_flow.ros.support.launch_listener import open_launch_listener

    with open_launch_listener(state, namespace) as listener:
        while True:
            listener.poll()
            if (manifest := listener.pop_updated_manifest()) and manifest.model_file:
                _apply_manifest(state, manifest)
            yield LAUNCH_POLL_INTERVAL_S


def _apply_manifest(state: ViewState, manifest: Manifest) -> None:
    """Configure `state` with the model, the window length and the calibration of a launch."""
    with TemporaryDirectory() as directory:
        (path := Path(directory, "model.npz")).write_bytes(manifest.model_file)
        model = load_model(path)
    values = manifest.flat_parameters
    window_us = 1000 * values.get("window_ms", 0) or model.window_us
    state.configure(Encoder.from_records(model.encoder), window_us, build_calibration(values))


def stream_simulator(state: ViewState, model: Model, parameters: Parameters) -> Source:
    """Fly the simulated flight of `parameters` with `model` in real time, in a loop."""
    from speck_flow.sim.flight_evaluator import FlightEvaluator
    from speck_flow.sim.host import SimulatedHost
    from speck_flow.sim.monte_carlo import build_flight_config, build_scenario
    from speck_flow.sim.mtf01p import Mtf01p
    from speck_flow.sim.world import World

    config, scenario = build_flight_config(parameters), build_scenario(parameters)
    encoder, pacer = Encoder.from_records(model.encoder), _Pacer(model.window_us)
    while True:
        world = World(scenario, model.window_us)
        host = SimulatedHost(world, config, model)
        reader, reference_sensor = EmulatedReader(encoder, model.window_us), Mtf01p(scenario)
        evaluator, summary = FlightEvaluator(config.mission), None
        while not summary:
            tick = world.step()
            output = host.step(tick)
            if tick.events is not None:
                state.add_events(tick.events)
                for window in reader.step(tick.events, tick.t_us - model.window_us, tick.t_us):
                    state.add_spikes(window)
            if output and output.flow_field and output.mean_flow:
                state.set_flow_field(output.flow_field)
                state.set_mean_flow(output.mean_flow)
            if angles := reference_sensor.step(tick.truth):
                state.set_reference_flow(convert_integrated_flow(angles))
            if output:
                state.set_status(output.status)
            summary = evaluator.evaluate_simulator_step(tick.truth, world, host.reason)
            yield pacer.compute_delay_s()


def stream_reference_sensor(state: ViewState, device: str, baud: int, yaw_deg: float) -> Source:
    """Read an MTF-01P at the serial `device`, whose x axis is `yaw_deg` clockwise of the nose."""
    from speck_flow.interfaces.mavlink_flow import MavlinkFlowReader

    with closing(MavlinkFlowReader(device, baud)) as reader:
        deadline_s = time.monotonic() + SENSOR_TIMEOUT_S
        while True:
            if samples := reader.poll(read_monotonic_us()):
                state.set_reference_flow(convert_integrated_flow(samples[-1], yaw_deg))
                deadline_s = time.monotonic() + SENSOR_TIMEOUT_S
            elif time.monotonic() > deadline_s:
                state.set_warning("MTF-01P", reader.describe_missing_flow())
                deadline_s = time.monotonic() + SENSOR_TIMEOUT_S
            yield 0.0
