"""Memory and operation counts of a FireNet. An operation is a multiply-accumulate."""

from collections.abc import Iterable

import numpy as np

from speck_flow.flow.firenet.description import (
    FireNet,
    IntegerFireNet,
    concatenate_kernels,
    count_channels,
)
from speck_flow.flow.firenet.engine import FireNetEngine
from speck_flow.flow.firenet.tanh_table import build_tanh_table


def count_parameter_bytes(net: FireNet) -> int:
    """Return the size of the parameters of `net`, including an integer network's tanh table."""
    values = [value for part in (net, *net.layers) for value in vars(part).values()]
    if isinstance(net, IntegerFireNet):
        values.append(build_tanh_table(net).knots)
    return sum(value.nbytes for value in values if isinstance(value, np.ndarray))


def count_state_bytes(net: FireNet) -> int:
    """Return the size of the voltages of `net`. Spikes are `voltage > threshold`, not state."""
    return len(net.layers) * _count_neurons_per_layer(net) * net.head_weight.itemsize


def count_static_bytes(net: FireNet) -> int:
    """Return the memory of `net` that persists between steps: parameters and state."""
    return count_parameter_bytes(net) + count_state_bytes(net)


def count_peak_bytes(net: FireNet) -> int:
    """Return the peak memory of `net` in a runtime that evaluates layer by layer.

    This adds the widest layer's input and output spikes and its 32-bit current to the static
    memory. The exported C code streams rows and needs less.
    """
    return count_static_bytes(net) + _count_neurons_per_layer(net) * (
        2 * net.head_weight.itemsize + 4
    )


def count_dense_operations(net: FireNet) -> int:
    """Return the operations per step of `net` when every weight is applied at every pixel."""
    weight_count = (
        sum(concatenate_kernels(layer).size for layer in net.layers) + net.head_weight.size
    )
    return weight_count * net.resolution**2


def count_spike_driven_operations(net: FireNet, sequences: Iterable[Iterable[np.ndarray]]) -> float:
    """Return the mean operations per step when only spikes and non-zero counts are processed.

    Args:
        net: The network.
        sequences: Each yields counts (2, resolution, resolution) and starts from zero state.
    """
    engine, fan_out = FireNetEngine(net), 9 * count_channels(net)
    forward_fan_out = np.array([fan_out] * (len(net.layers) - 1) + [2])
    recurrent_fan_out = fan_out * np.array([layer.recurrent is not None for layer in net.layers])
    operations = []
    for sequence in sequences:
        engine.clear()
        spikes = engine.count_spikes()
        for counts in sequence:
            engine.step(counts)
            previous_spikes, spikes = spikes, engine.count_spikes()
            operations.append(
                np.count_nonzero(counts) * fan_out
                + spikes @ forward_fan_out
                + previous_spikes @ recurrent_fan_out
            )
    return float(np.mean(operations)) if operations else 0.0


def _count_neurons_per_layer(net: FireNet) -> int:
    return count_channels(net) * net.resolution**2
