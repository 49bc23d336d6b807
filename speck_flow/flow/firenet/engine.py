"""Runs a FireNet, float or integer, one step at a time."""

import numpy as np

from speck_flow.errors import UserError
from speck_flow.flow.firenet import kernel
from speck_flow.flow.firenet.description import (
    DITHER_STEP,
    MAX_CHANNELS,
    MAX_COUNT,
    FireNet,
    FloatLayer,
    IntegerFireNet,
    concatenate_kernels,
    count_channels,
)
from speck_flow.flow.firenet.padding import pad_channels
from speck_flow.flow.firenet.tanh_table import build_tanh_table
from speck_flow.flow.firenet.vectors import CACHE_LINE_BYTES

MIN_LANES = 8


class FireNetEngine:
    """Spike-driven inference on the CPU.

    Args:
        net: The float or integer network.
        resolution: The side of the input; None selects `net.resolution`.

    Attributes:
        voltage: Membrane voltages (layer, row, column, channel). Read only, because the kernel
            tracks which pixels are non-zero.
    """

    def __init__(self, net: FireNet, resolution: int | None = None) -> None:
        side, channels, layer_count = (
            resolution or net.resolution,
            count_channels(net),
            len(net.layers),
        )
        self._net = net
        self._table = build_tanh_table(net) if isinstance(net, IntegerFireNet) else None
        self._flow_lookup = self._table.expand() if self._table else None
        storage_dtype, accumulator_dtype = (
            (np.int8, np.int32) if self._table else (np.float32, np.float32)
        )
        self._packed = _pack_network(net, storage_dtype, accumulator_dtype)
        lanes = len(self._packed.lanes)
        self._state = kernel.State(
            np.zeros((2, side + 1, side + 1), accumulator_dtype),
            np.zeros((layer_count + 1, side + 1, side + 1), np.uint32),
            _allocate_aligned(layer_count * side * side * lanes, storage_dtype),
            np.zeros((layer_count, side, side), np.uint8),
            _allocate_aligned(side * 2 * lanes, accumulator_dtype),
            np.zeros(side, np.uint8),
            np.zeros(side + 1, np.int64),
        )
        self.voltage = self._state.voltage.reshape(layer_count, side, side, lanes)[..., :channels]
        self._counts = self._state.counts[:, :side, :side]
        self._sums = np.zeros((2, side, side), accumulator_dtype)
        self.dither = 0
        self.step(self._counts)  # trigger JIT compilation before flight
        self.clear()

    def step(self, counts: np.ndarray) -> np.ndarray:
        """Advance the network by one window.

        Args:
            counts: Integer-valued event counts ((OFF, ON), row, column).

        Returns:
            float32 flow ((u, v), row, column), in sensor pixels per step.
        """
        if self._table:
            return self.step_in_integers(counts) * np.float32(self._table.unit_px)
        return np.tanh(self._compute_head_sums(counts)) * np.float32(self._net.flow_scale_px)

    def step_in_integers(self, counts: np.ndarray) -> np.ndarray:
        """Like `step`, but return an integer network's int16 flow, in `TanhTable.unit_px`."""
        assert self._table and self._flow_lookup is not None
        sums = self._compute_head_sums(np.minimum(counts, MAX_COUNT))
        return self._flow_lookup.take(sums + self._table.limit, mode="clip")

    def count_spikes(self) -> np.ndarray:
        """Return the number of spikes of each layer in the last step."""
        masks = self._state.spikes[1:].view(np.uint8).reshape(len(self.voltage), -1)
        return np.count_nonzero(np.unpackbits(masks, axis=1), axis=1)

    def clear(self) -> None:
        """Reset the state and the dither to zero."""
        for array in self._state:
            array[:] = 0
        self.dither = 0

    def _compute_head_sums(self, counts: np.ndarray) -> np.ndarray:
        if counts.shape != self._counts.shape:
            raise UserError(
                f"the FireNet takes counts of {self._counts.shape}, not {counts.shape}",
                "crop or pool the events to its resolution",
            )
        self._counts[:] = counts
        kernel.step(self._packed, self._state, self.dither, self._sums)
        self.dither = (self.dither + DITHER_STEP) % 256
        return self._sums


def _pack_network(
    net: FireNet, storage_dtype: type, accumulator_dtype: type
) -> kernel.PackedNetwork:
    lanes = max(1 << (count_channels(net) - 1).bit_length(), MIN_LANES)
    net = pad_channels(net, lanes)
    kernels, neurons = [], []
    for layer in net.layers:
        weight = concatenate_kernels(layer)[:, :, ::-1, ::-1].transpose(1, 3, 2, 0)  # scatter order
        if isinstance(layer, FloatLayer):
            weight, gain = weight * (1 - layer.leak), np.ones(lanes)
        else:
            gain = layer.gain
        kernels.append(weight.ravel())
        neurons += [layer.leak, layer.threshold, gain]
    starts = np.cumsum([0, *map(len, kernels)])
    bits = np.arange(256)[:, None] >> np.arange(8) & 1
    head_weight = np.pad(net.head_weight.T, ((0, MAX_CHANNELS - lanes), (0, 0)))
    head: np.ndarray = (bits @ head_weight.reshape(-1, 8, 2)).astype(accumulator_dtype, order="C")
    head[0] += 0 if net.head_bias is None else net.head_bias
    return kernel.PackedNetwork(
        np.concatenate(kernels, out=_allocate_aligned(starts[-1], storage_dtype)),
        starts[:-1],
        np.array([layer.recurrent is not None for layer in net.layers]),
        np.ravel(neurons).astype(accumulator_dtype),
        head,
        (accumulator_dtype(0),) * lanes,
    )


def _allocate_aligned(size: int, dtype: type) -> np.ndarray:
    """Return zeros aligned to a cache line, so that no vector straddles two lines."""
    buffer: np.ndarray = np.zeros(size + CACHE_LINE_BYTES, dtype)
    return buffer[-buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize :][:size]
