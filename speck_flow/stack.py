"""The whole flight stack as one object, for use in any simulator. It needs no ROS and no clock."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speck_flow.chip.emulator import Emulator
from speck_flow.chip.encoder import Encoder, Shape
from speck_flow.chip.windows import MAX_COUNT
from speck_flow.control.controller import Controller
from speck_flow.control.status import ControllerStatus, build_status
from speck_flow.core.settings import build_settings, select_fields
from speck_flow.core.signals import SENSOR_PX, Events, FlowField, MeanFlow, SpikeWindow
from speck_flow.core.telemetry import Attitude, Gyro, Status
from speck_flow.errors import UserError
from speck_flow.flow.estimator import FlowEstimator
from speck_flow.flow.model import Model, load_model
from speck_flow.flow.reduction import FlowReducer
from speck_flow.flow.settings import ModelSettings
from speck_flow.interfaces import px4
from speck_flow.parameters import NODES, FlightConfig, Parameters, read_parameters

DEFAULT_SYSTEM_ID = 1
EVENT_FIELDS = ("t", "x", "y", "p")

_TELEMETRY_BY_TOPIC = {
    topic: (telemetry_type, message_type)
    for telemetry_type, (message_type, topic) in px4.TELEMETRY.items()
}


@dataclass(frozen=True)
class StackOutput:
    """The result of `FlightStack.process_window`.

    Attributes:
        messages: The (topic, fields) pairs to send to PX4, in order. Topics have no version suffix.
        mean_flow: The window's mean flow, with `t_us` on the host's clock; None without a window.
        status: The status of the controller's latest step.
        spike_count: The spikes that the encoder sent for this window.
        flow_field: The window's flow and confidence per cell; None without a window.
        controller_stepped: False if the watchdog was not yet due. Then there are no messages,
            and `status` is that of an earlier call.
    """

    messages: list[tuple[str, dict[str, Any]]]
    mean_flow: MeanFlow | None
    status: ControllerStatus
    spike_count: int
    flow_field: FlowField | None
    controller_stepped: bool


class FlightStack:
    """The emulated chip, the flow estimator, the reducer and the controller, for one flight.

    Args:
        parameters: Parameter values by node, over those of the shipped `speck_flow.yaml`; or a
            complete flight configuration. "controller" needs `hover_thrust`, `camera_yaw_deg`,
            `camera_mirrored` and `focal_px`.
        model: A shipped model's name, a model file or a loaded model. None selects the `model`
            parameter of `speck_reader`, whose default is "default".
        flow_transform: Replaces each mean flow before the controller gets it, to inject faults.

    Attributes:
        window_us: The duration that each window of events must cover.

    Raises:
        UserError: A parameter or the model is invalid.
    """

    def __init__(
        self,
        parameters: Mapping[str, Mapping[str, Any]] | FlightConfig,
        model: str | Path | Model | None = None,
        *,
        flow_transform: Callable[[MeanFlow], MeanFlow] | None = None,
    ) -> None:
        if isinstance(parameters, FlightConfig):
            config, model_values = parameters, {}
        else:
            merged = _merge_parameters(parameters)
            config = FlightConfig.from_parameters(merged)
            model_values = merged["flow_estimator"] | merged["speck_reader"]
        model_settings = build_settings(ModelSettings, select_fields(ModelSettings, model_values))
        if not isinstance(model, Model):
            model = load_model(model_settings.model if model is None else model)
        model = model_settings.apply_window(model)

        self.window_us = model.window_us
        encoder = Encoder.from_records(model.encoder)
        self._emulator = Emulator(encoder)
        self._spike_shape = encoder.shapes[-1]
        self._flow_estimator = FlowEstimator(model, model_values.get("provider", "cpu"))
        self._reducer = FlowReducer(config.reducer)
        self._controller = Controller(config.control, config.calibration, config.mission)
        self._flow_transform = flow_transform
        self._system_id = DEFAULT_SYSTEM_ID
        self._last_call_us: int | None = None
        self._last_window: SpikeWindow | None = None
        self._status: ControllerStatus | None = None

    def receive_message(self, now_us: int, topic: str, fields: Mapping[str, Any]) -> None:
        """Receive one message from PX4.

        Args:
            now_us: The arrival time on the host's clock.
            topic: A PX4 topic such as "fmu/out/vehicle_attitude". An unused topic is ignored.
            fields: Values by PX4's field names; an array is any sequence. An absent field takes
                the message's default. A message without a timestamp is stamped with `now_us`.

        Raises:
            UserError: A field has the wrong type or length.
        """
        entry = _TELEMETRY_BY_TOPIC.get(topic) or _TELEMETRY_BY_TOPIC.get(
            px4.strip_version_suffix(topic).removeprefix("/")
        )
        if entry is None:
            return
        now_us, (telemetry_type, message_type) = int(now_us), entry
        message = px4.build_message(message_type, fields)
        if telemetry_type is Attitude and not message.timestamp_sample:
            message.timestamp_sample = int(fields.get("timestamp") or now_us)
        elif telemetry_type is Gyro and not message.timestamp:
            message.timestamp = now_us
        elif telemetry_type is Status:
            self._system_id = px4.read_system_id(message) or DEFAULT_SYSTEM_ID  # 0 is not a vehicle
        if sample := px4.to_telemetry(telemetry_type, message):
            self._controller.receive_telemetry(now_us, sample)

    def set_velocity_command(self, forward_m_s: float, left_m_s: float) -> None:
        """Command the `cmd_vel` mission for 0.5 s, by the heading at takeover."""
        self._controller.set_velocity_command(complex(forward_m_s, -left_m_s))

    def process_window(
        self, now_us: int, events: np.ndarray | Events | None, window_end_us: int | None = None
    ) -> StackOutput:
        """Estimate the flow of one window and step the controller.

        A gap between window ends counts as lost windows. A window that ends less than half of
        `window_us` after the previous one is a duplicate, and is treated as `events=None`.

        Args:
            now_us: The current time on the host's clock, which must not decrease.
            events: All events of a window of `window_us`, as a structured array (N,) with the
                integer fields `t`, `x`, `y` and `p`. `t` is in microseconds on any clock, and only
                orders the events. `x` (right) and `y` (down) are 0 to 127. `p` is 1 for ON, and 0
                or -1 for OFF. Without a window, pass None at least every 20 ms to run the
                watchdog, which steps the controller if its last step is that old.
            window_end_us: The window's end on the host's clock. It defaults to `now_us`, and is
                earlier for a late window.

        Raises:
            UserError: `events` or a time is invalid.
        """
        now_us = int(now_us)
        if self._last_call_us is not None and now_us < self._last_call_us:
            raise UserError(
                f"now_us decreased from {self._last_call_us} to {now_us}",
                "use a monotonic clock, and a new FlightStack for each flight",
            )
        end_us = now_us if window_end_us is None else int(window_end_us)
        if end_us > now_us:
            raise UserError(
                f"window_end_us is {end_us}, later than now_us of {now_us}",
                "give both on the host's clock",
            )
        window, spike_count = None, 0
        if events is not None:
            window, spike_count = self._encode_window(_convert_events(events), end_us)
        self._last_call_us = now_us

        field = self._flow_estimator.step(window) if window else None
        flow = self._reducer.step(field) if field else None
        if flow and self._flow_transform:
            flow = self._flow_transform(flow)
        controller = self._controller
        decision = (
            controller.step(now_us, flow, now_us - end_us)
            if flow
            else controller.run_watchdog(now_us)
        )
        messages = []
        if decision:
            self._status = build_status(controller, decision)
            fields_by_key = px4.encode_command(decision.command, self._system_id)
            messages = [(px4.COMMANDS[key][1], fields) for key, fields in fields_by_key.items()]
        assert self._status  # the first watchdog call always steps
        return StackOutput(messages, flow, self._status, spike_count, field, decision is not None)

    def _encode_window(self, events: Events, end_us: int) -> tuple[SpikeWindow | None, int]:
        """Return the spike window that ends at `end_us` and its spike count; None if duplicate."""
        sequence = 0
        if previous := self._last_window:
            step_count = round((end_us - previous.t_us) / self.window_us)
            if step_count <= 0:
                return None, 0
            sequence = previous.sequence + step_count
        # All spikes belong to this window, whichever clock their timestamps are on.
        neurons = self._emulator.step(events).neuron
        self._last_window = SpikeWindow(end_us, sequence, _count_spikes(neurons, self._spike_shape))
        return self._last_window, len(neurons)


def _count_spikes(neurons: np.ndarray, shape: Shape) -> np.ndarray:
    """Count the spikes of each flat index in `neurons`, as saturating uint16 of `shape`."""
    counts = np.bincount(neurons, minlength=math.prod(shape))
    if len(neurons) > MAX_COUNT:
        counts = np.minimum(counts, MAX_COUNT)
    return counts.astype(np.uint16).reshape(shape)


def _merge_parameters(overrides: Mapping[str, Mapping[str, Any]]) -> Parameters:
    """Return the shipped parameters updated with `overrides`, which may hold numpy scalars."""
    if not isinstance(overrides, Mapping):
        raise UserError(f"parameters is {overrides!r}", 'give a dict like {"controller": {...}}')
    parameters = read_parameters(None)
    for node, values in overrides.items():
        if node not in NODES or not isinstance(values, Mapping):
            raise UserError(
                f"parameters has the entry {node!r}: {values!r}",
                f"give one dict of values per node; the nodes are: {', '.join(NODES)}",
            )
        for name, value in values.items():
            if isinstance(value, np.generic):
                value = value.item()
            parameters[node][name] = str(value) if isinstance(value, Path) else value
    return parameters


def _convert_events(events: np.ndarray | Events) -> Events:
    """Validate the structured array `events`, and return its columns in time order."""
    if isinstance(events, Events):
        return events
    remedy = "give a 1-D numpy structured array with the integer fields t, x, y and p"
    if not isinstance(events, np.ndarray):
        raise UserError(f"events is a {type(events).__name__}", remedy)
    if events.ndim != 1 or not set(EVENT_FIELDS) <= set(events.dtype.names or ()):
        raise UserError(f"events has shape {events.shape} and dtype {events.dtype}", remedy)
    for name in EVENT_FIELDS:
        if events.dtype[name].kind not in ("iub" if name == "p" else "iu"):
            raise UserError(f"the field {name} of events has dtype {events.dtype[name]}", remedy)
    if len(events):
        for name, low, high in ("x", 0, SENSOR_PX - 1), ("y", 0, SENSOR_PX - 1), ("p", -1, 1):
            minimum, maximum = int(events[name].min()), int(events[name].max())
            if minimum < low or maximum > high:
                raise UserError(
                    f"the field {name} of events ranges from {minimum} to {maximum}",
                    f"give values from {low} to {high}",
                )
    if (events["t"][1:] < events["t"][:-1]).any():
        events = events[np.argsort(events["t"], kind="stable")]
    return Events(
        events["t"].astype(np.int64),
        events["x"].astype(np.uint16),
        events["y"].astype(np.uint16),
        (events["p"] > 0).astype(np.uint8),
    )
