"""One step of a float or integer FireNet, computed only at and around spikes.

Arrays are flat, with the channels innermost, and a pixel's spikes are a bit mask. A layer scans its
inputs once. Each spike adds its weights to a sliding 3x3 window that is kept in registers. The
column that leaves the window completes the current of its top pixel, whose neurons are updated
immediately; the currents of its other two pixels are buffered for the following rows.

Adjacent pixels often have similar spike masks. Such a row is delta-encoded: each pixel starts from
the previous pixel's current, and only the spikes that differ are added or subtracted.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba.cpython.unsafe import numbers
from numba.extending import overload

from speck_flow.flow.firenet.description import FRACTION_BITS, SPIKE_VOLTAGE
from speck_flow.flow.firenet.vectors import count_bits, load, make_zeros, prefetch, select, store

trailing_zeros: Any = numbers.trailing_zeros  # its type hints expect a typing context
MIN_VOLTAGE = 1e-6  # a pixel whose voltages are all below this is set to zero and skipped


class PackedNetwork(NamedTuple):
    """A network's parameters in the kernel's memory layout."""

    weights: np.ndarray  # per layer: (source, then own channel; target column; row; channel)
    starts: np.ndarray  # where each layer's weights start
    recurrent: np.ndarray  # per layer
    neurons: np.ndarray  # (layer, (leak, threshold, gain), channel), flat
    head: np.ndarray  # (byte of a mask, its value, (u, v)): the sums, with the bias in the first
    # One zero per channel, padded to a power of two. Its type selects numba's specialisation.
    lanes: tuple[Any, ...]


class State(NamedTuple):
    """The kernel's buffers. Images end in one row and one column of zero padding."""

    counts: np.ndarray  # ((OFF, ON), row + 1, column + 1)
    spikes: np.ndarray  # uint32 (layer + 1, row + 1, column + 1); index 0 marks non-zero counts
    voltage: np.ndarray  # (layer, row, column, channel), flat
    has_voltage: np.ndarray  # uint8 (layer, row, column): 1 where a voltage is non-zero
    partial_currents: np.ndarray  # (column, 2, channel), flat: the unfinished currents of two rows
    pending_rows: np.ndarray  # uint8 (column): rows for which a partial current may be non-zero
    masks: (
        np.ndarray
    )  # int64 (column + 1): a row's input spikes, with recurrent spikes in the high bits


def _update_neurons(
    voltage: Any, current: Any, leak: Any, threshold: Any, gain: Any, dither: int
) -> Any:
    """Apply the neuron model of description.py. Return the next voltage and the spike mask."""


@overload(_update_neurons)
def _select_neuron_update(voltage, current, leak, threshold, gain, dither):  # type: ignore[no-untyped-def]
    def update_float(voltage, current, leak, threshold, gain, dither):  # type: ignore[no-untyped-def]
        level = select(voltage > threshold, 0, voltage) * leak + current  # gain is in the weights
        return level, level > threshold

    def update_integer(voltage, current, leak, threshold, gain, dither):  # type: ignore[no-untyped-def]
        accumulator = select(voltage > threshold, 0, voltage) * leak + current * gain
        spikes = accumulator > threshold * (1 << FRACTION_BITS)
        level = (accumulator + dither) >> FRACTION_BITS
        level = select(spikes, SPIKE_VOLTAGE, select(level < -128, -128, level))
        return level, spikes

    return update_float if voltage.is_float else update_integer


@numba.njit(cache=True)
def step(network: PackedNetwork, state: State, dither: int, sums: np.ndarray) -> None:
    """Advance `state` by the input `state.counts`, and write the head's `sums` (2, row, column)."""
    counts, input_mask = state.counts, state.spikes[0]
    for row in range(len(input_mask)):
        for column in range(len(input_mask)):
            input_mask[row, column] = (counts[0, row, column] != 0) | (
                counts[1, row, column] != 0
            ) << 1
    for layer in range(len(network.starts)):
        _step_layer(network, state, layer, dither)
    _apply_head(network.head, state.spikes[-1], sums)


# Reference counting would cost more than the arithmetic, and nothing here allocates.
@numba.njit(_nrt=False)  # type: ignore[call-overload]
def _step_layer(network: PackedNetwork, state: State, layer: int, dither: int) -> None:
    counts, spikes, voltage, has_voltage, partial_currents, pending_rows, masks = state
    zero = make_zeros(network.lanes)
    empty = zero, zero, zero
    lanes, side = len(network.lanes), len(pending_rows)
    weights, neurons = (
        network.weights[network.starts[layer] :],
        network.neurons[3 * lanes * layer :],
    )
    leak, threshold = load(neurons, 0, zero), load(neurons, lanes, zero)
    gain = load(neurons, 2 * lanes, zero)
    input_channels, recurrent_bits = lanes if layer else 2, -np.int64(network.recurrent[layer])
    partial_currents[:] = 0
    for row in range(side + 1):
        use_deltas = (
            _gather_masks(spikes, layer, row, input_channels, recurrent_bits, masks) and layer > 0
        )
        fired, active = spikes[layer + 1, row - 1], has_voltage[layer, row - 1]
        left = middle = right = empty
        recent_spikes = previous_mask = 0  # recent_spikes: one bit for each of the last 3 pixels
        for column in range(side + 1):
            mask = masks[column]
            recent_spikes = (recent_spikes << 1 | (mask != 0)) & 7
            added, removed = mask & ~previous_mask, previous_mask & ~mask
            if use_deltas:
                previous_mask = mask
                middle = left[0] + middle[0], left[1] + middle[1], left[2] + middle[2]
            left, middle, right = middle, right, empty
            if layer == 0 and added & 3:
                for polarity in range(2):
                    start, count = 9 * lanes * polarity, counts[polarity, row, column]
                    left, middle, right = _add_weights(
                        left, middle, right, weights, start, lanes, count
                    )
                added &= ~3
            while added:
                start, added = 9 * lanes * trailing_zeros(added), added & added - 1
                left, middle, right = _add_weights(left, middle, right, weights, start, lanes, 1)
            while removed:
                start, removed = 9 * lanes * trailing_zeros(removed), removed & removed - 1
                left, middle, right = _add_weights(left, middle, right, weights, start, lanes, -1)
            if not recent_spikes:
                left = empty  # discard the floating-point residue of the deltas
            target = np.uint64(column - 1)
            if column == 0 or not recent_spikes | pending_rows[target] | active[target]:
                continue
            pending_rows[target] = 3 if recent_spikes else pending_rows[target] >> 1
            start = 2 * lanes * (column - 1)
            current = load(partial_currents, start, zero) + left[0]
            store(partial_currents, start, load(partial_currents, start + lanes, zero) + left[1])
            store(partial_currents, start + lanes, left[2])
            if row > 0:
                start = ((layer * side + row - 1) * side + column - 1) * lanes
                prefetch(voltage, start + side * lanes, zero)
                level, fired[target] = _update_neurons(
                    load(voltage, start, zero), current, leak, threshold, gain, dither
                )
                active[target] = 1
                if not (recent_spikes or (level > MIN_VOLTAGE) | (level < -MIN_VOLTAGE)):
                    level, active[target] = zero, 0
                store(voltage, start, level)


@numba.njit(_nrt=False, forceinline=True)  # type: ignore[call-overload]
def _gather_masks(
    spikes: np.ndarray,
    layer: int,
    row: int,
    input_channels: int,
    recurrent_bits: int,
    masks: np.ndarray,
) -> bool:
    """Fill `masks`, and return whether delta encoding of the row needs fewer operations."""
    # The layer's output in this row is still that of the previous step.
    inputs, recurrent_spikes = spikes[layer, row], spikes[layer + 1, row]
    for column in range(len(masks)):
        masks[column] = (
            inputs[column] | (recurrent_spikes[column] & recurrent_bits) << input_channels
        )
    saved_operations = 0
    for column in range(len(masks) - 1):
        saved_operations += count_bits(masks[column]) - count_bits(
            masks[column] ^ masks[column + 1]
        )
    return saved_operations > len(masks) // 2


@numba.njit(_nrt=False, forceinline=True)  # type: ignore[call-overload]
def _add_weights(
    left: Any, middle: Any, right: Any, weights: np.ndarray, start: int, lanes: int, multiplier: Any
) -> Any:
    def add_column(column: Any, first: int) -> Any:
        return (
            column[0] + load(weights, first, column[0]) * multiplier,
            column[1] + load(weights, first + lanes, column[0]) * multiplier,
            column[2] + load(weights, first + 2 * lanes, column[0]) * multiplier,
        )

    return (
        add_column(left, start),
        add_column(middle, start + 3 * lanes),
        add_column(right, start + 6 * lanes),
    )


@numba.njit(_nrt=False)  # type: ignore[call-overload]
def _apply_head(head: np.ndarray, spikes: np.ndarray, sums: np.ndarray) -> None:
    for row in range(sums.shape[1]):
        for column in range(sums.shape[2]):
            u = v = head.dtype.type(0)
            for byte in range(4):
                value = np.uint8(spikes[row, column] >> 8 * byte)
                u, v = u + head[byte, value, 0], v + head[byte, value, 1]
            sums[0, row, column], sums[1, row, column] = u, v
