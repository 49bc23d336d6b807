"""Injects known events into a real chip and compares its spikes with the emulator's."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from speck_flow.chip.board import Board
from speck_flow.chip.emulator import Emulator
from speck_flow.chip.encoder import Encoder, Layer, build_pooling_encoder
from speck_flow.chip.limits import assign_cores
from speck_flow.chip.options import ChipOptions
from speck_flow.core.checks import CheckResult
from speck_flow.core.signals import Events
from speck_flow.errors import UserError

# All assumed: no chip has been measured.
START_US = 300_000  # time for the events to cross USB
SPACING_US = 200  # slow enough for each event to leave the chip before the next enters
READ_TIMEOUT_MS = 200
MAX_READS = 1000
SENSOR_TIMEOUT_MS = 3000
MIN_SPIKES = 200
ONE_CORE_AGREEMENT = 0.98  # below 1, as core 0 may withhold its last spikes
MODEL_AGREEMENT = 0.9  # spikes reach later cores in an order that the emulator cannot know

REPORT_REMEDY = "do not fly; report this output to speck_flow's maintainers"


def run_selftest(encoder: Encoder, options: ChipOptions) -> Iterator[CheckResult]:
    """Yield the results of the sensor, polarity, neurons and model checks.

    Each check reopens the chip, which is the only reliable way to reset its neurons.

    Args:
        encoder: The encoder for the model check.
        options: The chip's options. The noise filter and `drop_when_busy` are disabled.
    """
    assign_cores(encoder)  # reject an oversized encoder before the slow checks
    options = replace(options, drop_when_busy=False, noise_filter="off")
    unswapped_options = replace(options, swap_polarity=False)
    try:
        yield _check_sensor(options)
        yield _check_polarity(options)
        yield _check_neurons(unswapped_options)
        yield _check_model(encoder, unswapped_options)
    except RuntimeError as error:
        raise UserError(f"samna failed ({error})", "replug the Speck and try again") from None


def _check_sensor(options: ChipOptions) -> CheckResult:
    with closing(Board(build_pooling_encoder(), options)) as board:
        if len(board.wait_for_spikes(SENSOR_TIMEOUT_MS).neuron):
            return CheckResult.from_success(
                "sensor", "its events reach the cores, and probes come back"
            )
    return CheckResult.from_failure(
        "sensor", "no event came from it", "uncover the lens and wave a hand in front of it"
    )


def _check_polarity(options: ChipOptions) -> CheckResult:
    """Enable only the ON channel and find its polarity. Each polarity has its own column."""
    polarity = np.arange(20) % 2
    events = _make_spaced_events(x=polarity, y=np.zeros_like(polarity), polarity=polarity)
    on_polarities = np.flatnonzero(
        _run_on_chip(None, options, events, only_on=True).sum(axis=(0, 1))
    ).tolist()
    if on_polarities not in ([0], [1]):
        return CheckResult.from_failure(
            "polarity", "the chip does not distinguish ON from OFF", REPORT_REMEDY
        )
    swapped = on_polarities == [0]
    cause = f"the chip calls polarity {on_polarities[0]} ON"
    if swapped == options.swap_polarity:
        return CheckResult.from_success("polarity", cause)
    return CheckResult.from_failure(
        "polarity", cause, f"set swap_polarity to {str(swapped).lower()}"
    )


def _check_neurons(options: ChipOptions) -> CheckResult:
    """Compare one core, with an asymmetric kernel, with each interpretation of the datasheet."""
    random = np.random.default_rng(0)
    layer = Layer(random.integers(-1, 4, (4, 2, 3, 3)), 2, 1, 3, -2, reset_to_zero=True)
    swapped = replace(layer, weight=layer.weight.transpose(0, 1, 3, 2))
    event_count = 3000
    events = _make_spaced_events(*(random.integers(0, high, event_count) for high in (24, 12, 2)))
    counts = _run_on_chip(Encoder((layer,)), options, events)
    agreement, is_swapped, at_threshold = max(
        (
            _compute_agreement(counts, _run_on_emulator(Encoder((candidate,)), events, rule)),
            candidate is swapped,
            rule,
        )
        for candidate in (layer, swapped)
        for rule in (True, False)
    )
    if agreement < ONE_CORE_AGREEMENT:
        cause = f"no known rule explains the chip's spikes (best agreement {agreement:.1%})"
        return CheckResult.from_failure("neurons", cause, REPORT_REMEDY)
    if is_swapped:
        return CheckResult.from_failure(
            "neurons", "the chip swaps the kernel's x and y", REPORT_REMEDY
        )
    rule = "at their threshold, as" if at_threshold else "only above their threshold, unlike"
    return CheckResult.from_success(
        "neurons", f"they fire {rule} in the emulator (agreement {agreement:.1%})"
    )


def _check_model(encoder: Encoder, options: ChipOptions) -> CheckResult:
    events = _make_moving_edges()
    expected = _run_on_emulator(encoder, events)
    if expected.sum() < MIN_SPIKES:
        cause = f"even the emulator gives only {expected.sum()} spikes, too few to compare"
        return CheckResult.from_failure("model", cause, "use a model whose encoder fires")
    counts = _run_on_chip(encoder, options, events)
    agreement = _compute_agreement(counts, expected)
    cause = (
        f"{len(events)} events gave {counts.sum()} spikes on the chip and {expected.sum()} "
        f"in the emulator (agreement {agreement:.1%})"
    )
    return CheckResult.from_condition("model", agreement >= MODEL_AGREEMENT, cause, REPORT_REMEDY)


def _make_moving_edges() -> Events:
    """Return an ON and an OFF edge that cross an off-center patch, so few neurons fire often."""
    _, column, polarity, row = np.indices((12, 32, 2, 20)).reshape(4, -1)
    return _make_spaced_events(
        x=24 + (column + 5 * polarity) % 32 + row // 4, y=70 + row, polarity=polarity
    )


def _make_spaced_events(x: np.ndarray, y: np.ndarray, polarity: np.ndarray) -> Events:
    t_us = START_US + SPACING_US * np.arange(len(x), dtype=np.int64)
    return Events(t_us, x.astype(np.uint16), y.astype(np.uint16), polarity.astype(np.uint8))


def _run_on_chip(
    encoder: Encoder | None, options: ChipOptions, events: Events, only_on: bool = False
) -> np.ndarray:
    def disable_sensor(config: Any) -> None:
        config.dvs_layer.pass_sensor_events = False
        config.dvs_layer.off_channel = not only_on

    with closing(Board(encoder, options, disable_sensor)) as board:
        if not board.inject_events(events):
            raise UserError("the Speck stalled on the test's events", "replug it and try again")
        neurons = []
        for _ in range(MAX_READS):
            neurons.append(board.wait_for_spikes(READ_TIMEOUT_MS).neuron)
            if not len(neurons[-1]):
                break
        return _count_spikes(np.concatenate(neurons), board.shape)


def _run_on_emulator(
    encoder: Encoder, events: Events, fire_at_threshold: bool = True
) -> np.ndarray:
    return _count_spikes(
        Emulator(encoder, fire_at_threshold).step(events).neuron, encoder.shapes[-1]
    )


def _count_spikes(neuron: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.bincount(neuron, minlength=int(np.prod(shape))).reshape(shape)


def _compute_agreement(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Dice coefficient of two arrays of spike counts per neuron."""
    return float(2 * np.minimum(first, second).sum() / max(first.sum() + second.sum(), 1))
