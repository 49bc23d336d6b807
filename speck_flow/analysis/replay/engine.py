"""Reruns the stages on a bag or an event file. Nothing here can reach a vehicle."""

import cmath
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np

from speck_flow.analysis.flight_series import DEFAULT_CALIBRATION
from speck_flow.analysis.replay.overrides import ReplayOverrides
from speck_flow.control.controller import Controller
from speck_flow.core import telemetry
from speck_flow.core.signals import FlowField, MeanFlow, SpikeWindow
from speck_flow.errors import UserError
from speck_flow.events.options import ReadOptions
from speck_flow.flight_log.bag import Bag, NoFlightError
from speck_flow.flight_log.controller_inputs import (
    ControllerInput,
    apply_input,
    decode_inputs,
    serialize_decision,
)
from speck_flow.flight_log.wire_format import FORMAT_VERSION, InputKind
from speck_flow.flow.estimator import FlowEstimator
from speck_flow.flow.model import Model, load_model
from speck_flow.flow.reduction import FlowReducer
from speck_flow.flow.settings import ModelSettings
from speck_flow.interfaces import topics
from speck_flow.interfaces.payloads import to_events, to_mean_flow, to_spike_window
from speck_flow.parameters import FlightConfig, read_parameters

FlowIterator = Iterator[tuple[FlowField, MeanFlow]]
WindowKey = tuple[int, int]  # t_us and sequence; either alone can repeat after a restart

STATIONARY_HEIGHT_M = 1.0
STATIONARY_PARAMETERS = DEFAULT_CALIBRATION | {"hover_thrust": 0.5, "shadow": True}
EARLIER_CONTROLLER_NOTE = (
    "An earlier release flew this bag, so the replayed setpoints are those of today's controller."
)
STATIONARY_NOTE = (
    "The recording has no controller steps, so the setpoints are for a level vehicle "
    f"at {STATIONARY_HEIGHT_M:g} m."
)


@dataclass(frozen=True)
class StepResult:
    """The mean flow and the controller's decision at one step of one run."""

    flow: MeanFlow | None
    decision: dict[str, Any]  # by field of ControllerStep.msg


@dataclass(frozen=True)
class ReplayStep:
    """One controller step in the original run and in the replay, with the replayed flow field."""

    now_us: int
    original: StepResult
    replayed: StepResult
    field: FlowField | None


@dataclass(frozen=True)
class Replay:
    """A lazy sequence of replayed steps, with descriptions of the overrides."""

    steps: Iterator[ReplayStep]
    override_descriptions: list[str]
    notes: list[str]  # complete once `steps` is exhausted


@contextmanager
def open_replay(
    path: Path,
    overrides: ReplayOverrides,
    options: ReadOptions | None = None,
    controller_only: bool = False,
) -> Iterator[Replay]:
    """Open a recording for replay.

    Args:
        path: A flight log or an event recording.
        overrides: The model and parameters to replace.
        options: How to read an event recording.
        controller_only: Use the recorded mean flow instead of recomputing it.
    """
    with ExitStack() as exit_stack:
        try:
            bag = Bag(path, exit_stack)
        except NoFlightError:
            bag = None
        if controller_only and (overrides.model or not (bag and bag.has_topic(topics.STEPS))):
            raise UserError(
                "--controller-only replays a flight's recorded flow",
                "pass a flight log, and omit --model",
            )
        if bag:
            yield _replay_bag(bag, overrides, controller_only)
        else:
            yield _replay_events(path, overrides, options or ReadOptions())


def _replay_events(path: Path, overrides: ReplayOverrides, options: ReadOptions) -> Replay:
    from speck_flow.events.recording import open_recording
    from speck_flow.flow.pipeline import FlowPipeline

    recording = open_recording(path, options)
    _ = recording.summary  # rejects a corrupt file before loading the models
    shipped = read_parameters(None)
    recorded_parameters = shipped["mean_flow"] | shipped["controller"] | STATIONARY_PARAMETERS
    stacks = (
        ReplayOverrides().apply_to(recorded_parameters),
        overrides.apply_to(recorded_parameters),
    )
    models = load_model(), load_model(overrides.model or "default")
    _require_same_window(*models)
    chunk_streams = tee(recording.sensor_chunks())
    baseline, overridden = (
        FlowPipeline(model, stack.reducer).read(chunks)
        for model, stack, chunks in zip(models, stacks, chunk_streams, strict=True)
    )
    pairs = ((old[1], new) for old, new in zip(baseline, overridden, strict=True))
    return Replay(
        _replay_stationary_steps(pairs, *stacks),
        overrides.describe(recorded_parameters),
        [STATIONARY_NOTE],
    )


def _replay_bag(bag: Bag, overrides: ReplayOverrides, controller_only: bool) -> Replay:
    parameters = bag.manifest.parameters
    recorded_parameters = parameters.get("mean_flow", {}) | parameters.get("controller", {})
    if not (has_steps := bag.has_topic(topics.STEPS)):
        recorded_parameters = (
            STATIONARY_PARAMETERS | bag.manifest.flat_parameters | {"shadow": True}
        )
    stack = overrides.apply_to(recorded_parameters)
    notes = [] if has_steps else [STATIONARY_NOTE]
    if has_steps and bag.manifest.version < FORMAT_VERSION:
        notes.append(EARLIER_CONTROLLER_NOTE)
    recomputer = _FlowRecomputer(None if controller_only else bag, overrides, stack)

    def iterate_steps() -> Iterator[ReplayStep]:
        if has_steps:
            yield from _replay_recorded_steps(bag, stack, recomputer.compute_flow, notes)
        else:
            means = (to_mean_flow(message) for _, _, message in bag.read_messages(topics.MEAN_FLOW))
            pairs = ((mean, recomputer.compute_flow(mean)) for mean in means)
            yield from _replay_stationary_steps(
                pairs, ReplayOverrides().apply_to(recorded_parameters), stack
            )
        if recomputer.missing_count and not controller_only:
            notes.append(
                f"The bag lacks the spikes of {recomputer.missing_count} windows; "
                "their recorded flow is used."
            )
        notes.extend(bag.notes)

    return Replay(iterate_steps(), overrides.describe(recorded_parameters), notes)


class _FlowRecomputer:
    """Recomputes flow from only the windows processed in flight, since the estimator has state."""

    def __init__(self, bag: Bag | None, overrides: ReplayOverrides, stack: FlightConfig) -> None:
        self.missing_count = 0
        self._pending_keys: set[WindowKey] = set()
        self._flows: FlowIterator = iter(())
        if bag:
            window_ms = bag.manifest.parameters.get("speck_reader", {}).get("window_ms", 0)
            recorded_model = _load_recorded_model(bag, window_ms)
            model = (
                ModelSettings(overrides.model, window_ms).load()
                if overrides.model
                else recorded_model
            )
            _require_same_window(recorded_model, model)
            windows = _read_spike_windows(bag, recorded_model, model)
            processed_keys = _read_window_keys(bag, topics.FLOW, topics.MEAN_FLOW, topics.STEPS)
            self._pending_keys = processed_keys & _read_window_keys(bag, topics.SPIKES)
            estimator, reducer = FlowEstimator(model), FlowReducer(stack.reducer)
            fields = (estimator.step(w) for w in windows if (w.t_us, w.sequence) in processed_keys)
            self._flows = ((field, reducer.step(field)) for field in fields if field)

    def compute_flow(self, recorded: MeanFlow) -> tuple[FlowField | None, MeanFlow]:
        """Return the recomputed field and mean flow, or (None, `recorded`) without spikes."""
        key = recorded.t_us, recorded.sequence
        while key in self._pending_keys and (result := next(self._flows, None)):
            self._pending_keys.discard(result_key := (result[1].t_us, result[1].sequence))
            if result_key == key:
                return result
        self.missing_count += 1
        return None, recorded


def _read_window_keys(bag: Bag, *names: str) -> set[WindowKey]:
    return {(message.t_us, message.sequence) for _, _, message in bag.read_messages(*names)}


def _load_recorded_model(bag: Bag, window_ms: int) -> Model:
    if not bag.manifest.model_file:
        raise UserError(f"{bag.path} lacks its model", "replay it with --controller-only")
    with tempfile.TemporaryDirectory(prefix="speck_flow-") as directory:
        (path := Path(directory, "recorded.npz")).write_bytes(bag.manifest.model_file)
        return ModelSettings(str(path), window_ms).load()


def _require_same_window(recorded_model: Model, model: Model) -> None:
    if model.window_us != recorded_model.window_us:
        raise UserError(
            f"the model's window is {model.window_us} us, but the "
            f"original's is {recorded_model.window_us} us",
            "use a model with the same window",
        )


def _read_spike_windows(bag: Bag, recorded_model: Model, model: Model) -> Iterator[SpikeWindow]:
    if len(recorded_model.encoder) == len(model.encoder) and all(
        np.array_equal(value, other.get(name))  # type: ignore[arg-type]
        for layer, other in zip(recorded_model.encoder, model.encoder, strict=True)
        for name, value in layer.items()
    ):
        return (to_spike_window(message) for _, _, message in bag.read_messages(topics.SPIKES))
    if not bag.has_topic(topics.EVENTS):
        raise UserError(
            "the model's encoder differs from the one that produced the bag's spikes",
            "use a model with the same encoder, or replay events from `speck-flow record`",
        )
    from speck_flow.chip.encoder import Encoder
    from speck_flow.chip.windows import EmulatedReader

    reader = EmulatedReader(Encoder.from_records(model.encoder), model.window_us)
    return (
        window
        for _, _, message in bag.read_messages(topics.EVENTS)
        for window in reader.step(to_events(message), message.since_us, message.t_us)
    )


def _replay_recorded_steps(
    bag: Bag, stack: FlightConfig, recompute_flow: Callable, notes: list[str]
) -> Iterator[ReplayStep]:
    controller = Controller(stack.control, stack.calibration, stack.mission)
    # An earlier release was ready sooner, and a takeover before readiness would not be flown.
    controller.waits_for_mounting = bag.manifest.version == FORMAT_VERSION
    expected_step = lost_count = 0
    for _, _, message in bag.read_messages(topics.STEPS):
        lost_count, expected_step = (
            lost_count + max(message.step - expected_step, 0),
            message.step + 1,
        )
        try:
            inputs, (_, now_us, recorded, flow_age_us) = decode_inputs(message.calls)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"step {message.step} of {bag.path} is corrupt or from a later release ({error})",
                "copy the bag again, or upgrade speck_flow",
            ) from None
        field, flow = recompute_flow(recorded) if recorded else (None, None)
        replayed = _run_step(controller, inputs, now_us, flow, flow_age_us)
        decision = {name: getattr(message, name) for name in replayed.decision}
        original = StepResult(recorded, decision | {"q": tuple(message.q.tolist())})
        yield ReplayStep(now_us, original, replayed, field)
    if lost_count:
        notes.append(
            f"The bag lacks {lost_count} of the controller's steps, so a replay may differ."
        )


def _replay_stationary_steps(
    pairs: Iterator[tuple[MeanFlow, Any]], *stacks: FlightConfig
) -> Iterator[ReplayStep]:
    baseline, overridden = (
        Controller(stack.control, stack.calibration, stack.mission) for stack in stacks
    )
    for original, (field, flow) in pairs:
        now_us = flow.t_us
        samples = (
            telemetry.Attitude(now_us, (1.0, 0.0, 0.0, 0.0)),
            telemetry.Gyro(now_us, (0.0, 0.0, 0.0)),
            telemetry.LocalPosition(
                -STATIONARY_HEIGHT_M, 0.0, STATIONARY_HEIGHT_M, complex(cmath.nan)
            ),
            telemetry.Status(False, telemetry.Mode.OTHER),
            telemetry.ControlMode(False),
        )
        inputs: list[ControllerInput] = [
            (InputKind.TELEMETRY, now_us, sample) for sample in samples
        ]
        results = (
            _run_step(baseline, inputs, now_us, original),
            _run_step(overridden, inputs, now_us, flow),
        )
        yield ReplayStep(now_us, *results, field)


def _run_step(
    controller: Controller,
    inputs: list[ControllerInput],
    now_us: int,
    flow: MeanFlow | None,
    flow_age_us: int = 0,
) -> StepResult:
    for controller_input in inputs:
        apply_input(controller, controller_input)
    return StepResult(flow, serialize_decision(controller.step(now_us, flow, flow_age_us)))
