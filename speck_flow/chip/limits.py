"""The Speck2f's limits. Published, in the dev kit's datasheet of August 2023."""

from itertools import permutations

import numpy as np

from speck_flow.chip.encoder import INPUT_SHAPE, Encoder, Layer, Shape
from speck_flow.errors import UserError

KI = 1024
CORE_NEURONS = (64 * KI,) * 3 + (32 * KI,) * 2 + (16 * KI,) * 4
CORE_WEIGHTS = (16 * KI,) * 3 + (32 * KI,) * 2 + (64 * KI,) * 2 + (16 * KI,) * 2
MAX_KERNEL = 16
STRIDES = (1, 2, 4, 8)
MAX_PADDING = 7
MAX_OUTPUT_SIDE = 64
MAX_CHANNELS = 1024


def assign_cores(encoder: Encoder) -> tuple[int, ...]:
    """Return a core for each layer of `encoder`, or raise a `UserError` naming the limit exceeded.

    The first layer gets core 0 if possible: it receives the most spikes, and that core is fastest.
    """
    if not 1 <= len(encoder.layers) <= len(CORE_NEURONS):
        raise _make_limit_error(f"it has {len(encoder.layers)} layers, and the chip runs 1 to 9")
    candidates = []
    shape = INPUT_SHAPE
    for layer_number, layer in enumerate(encoder.layers, 1):
        if violation := _find_layer_violation(layer, shape):
            raise _make_limit_error(f"layer {layer_number} {violation}")
        neurons, weights = _compute_memory_usage(layer, shape)
        cores = {
            core
            for core, capacity in enumerate(zip(CORE_NEURONS, CORE_WEIGHTS, strict=True))
            if neurons <= capacity[0] and weights <= capacity[1]
        }
        if not cores:
            raise _make_limit_error(
                f"layer {layer_number} needs {neurons} neurons and {weights} weights, "
                "and no core has room for both"
            )
        candidates.append(cores)
        shape = layer.compute_output_shape(shape)
    for assignment in permutations(range(len(CORE_NEURONS)), len(candidates)):
        if all(core in cores for core, cores in zip(assignment, candidates, strict=True)):
            return assignment
    raise _make_limit_error("too many of its layers need the same large cores")


def _make_limit_error(reason: str) -> UserError:
    return UserError(
        f"the encoder does not fit the Speck: {reason}", "use an encoder within limits"
    )


def _find_layer_violation(layer: Layer, input_shape: Shape) -> str | None:
    weight = layer.weight
    if weight.ndim != 4 or weight.size == 0 or weight.shape[2] != weight.shape[3]:
        return f"has weights of shape {weight.shape}, not (out, in, side, side)"
    if weight.shape[1] != input_shape[0]:
        return f"takes {weight.shape[1]} channels but is given {input_shape[0]}"
    if not np.issubdtype(weight.dtype, np.integer) or weight.min() < -128 or weight.max() > 127:
        return "has weights that are not 8-bit integers"
    if weight.shape[0] > MAX_CHANNELS:
        return f"has {weight.shape[0]} channels, over {MAX_CHANNELS}"
    if weight.shape[2] > MAX_KERNEL:
        return f"has a kernel of {weight.shape[2]}, over {MAX_KERNEL}"
    if layer.stride not in STRIDES:
        return f"has stride {layer.stride}, not one of {STRIDES}"
    if not 0 <= layer.padding <= MAX_PADDING:
        return f"has padding {layer.padding}, outside 0 to {MAX_PADDING}"
    if not 0 < layer.threshold_high < 2**15:
        return f"has threshold_high {layer.threshold_high}, outside 1 to 32767"
    if not -(2**15) <= layer.threshold_low < 0:
        return f"has threshold_low {layer.threshold_low}, outside -32768 to -1"
    side = layer.compute_output_shape(input_shape)[1]
    if not 1 <= side <= MAX_OUTPUT_SIDE:
        return f"has an output side of {side}, outside 1 to {MAX_OUTPUT_SIDE}"
    return None


def _compute_memory_usage(layer: Layer, input_shape: Shape) -> tuple[int, int]:
    """Return the neuron and weight counts, after the chip's rounding to powers of two."""
    channels, side, _ = layer.compute_output_shape(input_shape)
    kernel_area = layer.weight.shape[2] ** 2
    neurons = channels * _round_up_to_power_of_two(side) ** 2
    weights_per_input = _round_up_to_power_of_two(kernel_area) * _round_up_to_power_of_two(channels)
    return neurons, input_shape[0] * weights_per_input


def _round_up_to_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()
