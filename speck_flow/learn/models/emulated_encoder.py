"""Runs the chip emulator's integer neurons on batches of event counts, for training."""

from collections.abc import Sequence

import numba
import numpy as np
import torch
from torch import Tensor

from speck_flow.chip.emulator import IntegerLayer
from speck_flow.chip.encoder import Encoder


def emulate_spike_counts(
    encoder: Encoder,
    counts: Tensor,
    states: Sequence[Tensor] | None,
    fire_at_threshold: bool = True,
) -> tuple[list[Tensor], tuple[Tensor, ...]]:
    """Run `encoder` in the emulator.

    The events of each window are shuffled, so that a network cannot learn to depend on an order
    that the chip does not preserve.

    Args:
        encoder: The chip's layers.
        counts: Event counts (batch, window, polarity, row, column). May be a square crop.
        states: Each layer's membrane voltages (batch, channel, row, column), or None for zeros.
        fire_at_threshold: Whether a neuron fires at its threshold, or only above it.

    Returns:
        Each layer's spike counts (batch, window, channel, row, column), and its next state.
    """
    batch, windows, _, side, _ = counts.shape
    layers, shape = [], (2, side, side)
    for description in encoder.layers:
        layers.append(IntegerLayer(description, shape, fire_at_threshold))
        shape = description.compute_output_shape(shape)
    voltages = (
        [state.cpu().numpy().copy() for state in states]
        if states
        else [np.zeros((batch, *layer.state.shape), layer.state.dtype) for layer in layers]
    )
    totals = [np.zeros((batch, windows, layer.state.size), np.float32) for layer in layers]
    seeds = torch.randint(1, 2**31, (batch,)).tolist()
    for row, stream in enumerate(counts.cpu().contiguous().flatten(2).numpy()):
        window, neuron = _shuffle_events(stream, seeds[row])
        for layer, voltage, total in zip(layers, voltages, totals, strict=True):
            layer.state = voltage[row]
            window, neuron = layer.run(window, neuron)
            _accumulate_spikes(window, neuron, total[row])
    spikes = [
        torch.from_numpy(total).reshape(batch, windows, *layer.state.shape)
        for layer, total in zip(layers, totals, strict=True)
    ]
    device = counts.device
    return [s.to(device) for s in spikes], tuple(torch.from_numpy(v).to(device) for v in voltages)


@numba.njit(cache=True)
def _shuffle_events(counts: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Expand `counts` (window, neuron) to each event's window and neuron, in shuffled order."""
    total = counts.sum()
    window, neuron = np.empty(total, np.int64), np.empty(total, np.int32)
    active_neurons = np.empty(counts.shape[1] + 1, np.int32)
    event_count = 0
    for index in range(len(counts)):
        window_start, active_count = event_count, 0
        for source in range(counts.shape[1]):  # branchless, to avoid mispredictions
            active_neurons[active_count] = source
            active_count += counts[index, source] > 0
        for source in active_neurons[:active_count]:
            for _ in range(counts[index, source]):
                # Fisher-Yates, with a linear congruential generator: numba's is 10 times slower.
                seed = (seed * 1664525 + 1013904223) & 0xFFFFFFFF
                swap_index = window_start + ((seed * (event_count - window_start + 1)) >> 32)
                neuron[event_count] = neuron[swap_index]
                neuron[swap_index] = source
                event_count += 1
        window[window_start:event_count] = index
    return window, neuron


@numba.njit(cache=True)
def _accumulate_spikes(window: np.ndarray, neuron: np.ndarray, totals: np.ndarray) -> None:
    for spike in range(len(neuron)):
        totals[window[spike], neuron[spike]] += 1
