"""Post-training quantisation: from a float FireNet to an integer one.

A channel's only parameter is its integer threshold T, which sets its voltage range: the unit of
voltage is threshold / T, and the range ends 128 units below zero. A high T rounds finely, and a
low T represents strong inhibition. Everything else follows, per channel, over both kernels:

    w      = (1 - leak) * weight * 256 * T / threshold
    gain   = clip(ceil(max |w| / 127), 1, 255)
    weight = clip(round(w / gain), -127, 127)
    leak   = min(round(256 * leak), 255)

T is first lowered, to a minimum of 1, as far as is needed to keep the gain within 255.

Training can push a threshold to nearly zero, and then even a T of 1 leaves too little range. A T
below 1 scales the weights as above and is stored as 1, which raises that threshold to one unit.
"""

from collections.abc import Iterable

import numpy as np

from speck_flow.errors import UserError
from speck_flow.flow.firenet.description import (
    DITHER_STEP,
    MIN_HEAD_STEP,
    FloatFireNet,
    FloatLayer,
    IntegerFireNet,
    IntegerLayer,
    concatenate_kernels,
)
from speck_flow.flow.firenet.engine import FireNetEngine

# On a tie, the earlier one wins.
CANDIDATE_THRESHOLDS = np.array([64, 45, 90, 32, 126, 22, 16, 11, 8, 5, 2, 1, 1 / 2, 1 / 4, 1 / 8])
SAMPLED_PIXEL_COUNT = 192  # per sequence

CountSequences = Iterable[Iterable[np.ndarray]]  # each gives counts (2, side, side) from zero state


def quantize_firenet(net: FloatFireNet, sequences: CountSequences) -> IntegerFireNet:
    """Quantise `net` to int8, with thresholds calibrated on the count `sequences`."""
    return quantize_with_thresholds(net, calibrate_thresholds(net, sequences))


def calibrate_thresholds(net: FloatFireNet, sequences: CountSequences) -> np.ndarray:
    """Select the integer thresholds (layer, channel) that change the fewest spikes of `net`.

    Very negative voltages matter only if they would have suppressed a spike, so a percentile of the
    voltages would waste range. Instead, 8-bit neurons with each candidate threshold are driven by
    the float network's currents on `sequences`.
    """
    leak = np.stack([layer.leak for layer in net.layers])[:, None]
    threshold = np.stack([layer.threshold for layer in net.layers])[:, None]
    levels = CANDIDATE_THRESHOLDS.astype(np.float32).reshape(-1, 1, 1, 1)
    mismatch_count, spike_count_error = np.zeros(
        (2, len(CANDIDATE_THRESHOLDS), *leak[:, 0].shape), np.int64
    )
    rng, event_count = np.random.default_rng(0), 0
    for sequence in sequences:
        for step, counts in enumerate(sequence):
            if step == 0:
                engine = FireNetEngine(net, counts.shape[-1])
                rows, columns = rng.integers(counts.shape[-1], size=(2, SAMPLED_PIXEL_COUNT))
                exact = rounded = np.zeros((), np.float32)  # in thresholds, and in units
            engine.step(counts)
            event_count += int(counts.sum())
            voltage = engine.voltage[:, rows, columns] / threshold
            accumulator = leak * rounded + (voltage - leak * exact) * levels
            fired, expected = accumulator > levels.clip(min=1), voltage > 1
            mismatch_count += (fired != expected).sum(axis=2)
            spike_count_error += fired.sum(axis=2) - expected.sum(axis=1)
            exact = voltage * ~expected
            rounded = np.floor(accumulator + step * DITHER_STEP % 256 / 256).clip(min=-128) * ~fired
    if not event_count:
        raise UserError("there are no events to calibrate on", "give a recording with motion in it")
    # A spike that is shifted in time is penalised less than one that is added or lost.
    return CANDIDATE_THRESHOLDS[(mismatch_count + 2 * np.abs(spike_count_error)).argmin(axis=0)]


def quantize_with_thresholds(net: FloatFireNet, thresholds: np.ndarray) -> IntegerFireNet:
    """Quantise `net` with the given integer `thresholds` (layer, channel)."""
    bias = net.head_bias
    head_step = max(
        float(np.abs(net.head_weight).max()) / 127,
        0 if bias is None else float(np.abs(bias).max()) / 32767,
        MIN_HEAD_STEP,
    )
    return IntegerFireNet(
        tuple(_quantize_layer(*pair) for pair in zip(net.layers, thresholds, strict=True)),
        np.rint(net.head_weight / head_step).astype(np.int8),
        None if bias is None else np.rint(bias / head_step).astype(np.int16),
        head_step,
        net.flow_scale_px,
        net.resolution,
        net.pool_px,
        net.readout,
    )


def dequantize_firenet(net: IntegerFireNet) -> FloatFireNet:
    """Return the float equivalent of `net`, whose voltages are neither rounded nor clipped."""
    layers = []
    for layer in net.layers:
        leak = layer.leak / np.float32(256)
        level = layer.threshold * np.float32(256) + np.float32(0.5)  # no integer sum equals it
        scale = (layer.gain / (1 - leak) / level).reshape(-1, 1, 1, 1)
        recurrent = None if layer.recurrent is None else layer.recurrent * scale
        layers.append(FloatLayer(layer.weight * scale, recurrent, leak, np.ones_like(leak)))
    step = np.float32(net.head_step)
    bias = None if net.head_bias is None else net.head_bias * step
    common_fields = net.flow_scale_px, net.resolution, net.pool_px, net.readout
    return FloatFireNet(tuple(layers), net.head_weight * step, bias, *common_fields)


def _quantize_layer(layer: FloatLayer, threshold: np.ndarray) -> IntegerLayer:
    kernel, input_channels = concatenate_kernels(layer), layer.weight.shape[1]
    per_level = (1 - layer.leak.astype(float)) * 256 / layer.threshold
    largest = np.abs(kernel).max(axis=(1, 2, 3)) * per_level
    threshold = np.minimum(threshold, (255 * 127 // largest.clip(min=1)).clip(min=1))
    gain = np.ceil(largest * threshold / 127).clip(1, 255)
    scale = (per_level * threshold / gain).reshape(-1, 1, 1, 1)
    weight = np.rint(kernel * scale).clip(-127, 127).astype(np.int8)
    return IntegerLayer(
        weight[:, :input_channels],
        None if layer.recurrent is None else weight[:, input_channels:],
        np.rint(256 * layer.leak).clip(max=255).astype(np.uint8),
        threshold.clip(min=1).astype(np.int8),
        gain.astype(np.uint8),
    )
