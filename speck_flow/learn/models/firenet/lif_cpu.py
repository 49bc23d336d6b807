"""`lif.scan` for the CPU, with a hand-written gradient and one memory pass in each direction."""

from typing import Any

import numba
import numpy as np
import torch
from numba.extending import overload
from torch import Tensor
from torch.nn import functional, grad

from speck_flow.learn.models.firenet.lif import MIN_VOLTAGE, SURROGATE_WIDTH, NeuronParameters


def scan(current: Tensor, voltage: Tensor, neurons: NeuronParameters) -> tuple[Tensor, Tensor]:
    """Equivalent to `lif.scan`, for tensors on the CPU."""
    spikes, voltage = _Scan.apply(current.movedim(2, -1), voltage.movedim(1, -1), *neurons)
    return spikes.movedim(-1, 2), voltage.movedim(-1, 1)


class _Scan(torch.autograd.Function):
    """Tensors are channels-last. Index 0 of the voltages and spikes is the initial state."""

    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any,
        current: Tensor,
        voltage: Tensor,
        leak: Tensor,
        threshold: Tensor,
        recurrent: Tensor | None,
        through_time: bool,
        unit: Tensor,
        dither: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        windows, *shape = current.shape
        voltages = torch.empty(windows + 1, *shape)
        spikes = torch.empty_like(voltages, dtype=current.dtype)
        voltages[0], spikes[0] = voltage, voltage > threshold
        constants = torch.stack([leak, threshold, unit]).repeat(1, shape[-2]).numpy()
        dithers: Any = [None] * windows
        if dither is not None:
            dithers = dither.repeat_interleave(shape[1], 1).numpy()
        current_lines, v, z = (
            _as_lines(current.contiguous()),
            _as_lines(voltages),
            _as_lines(spikes),
        )
        for t in range(windows):
            recurrent_input = None
            if recurrent is not None:
                recurrent_input = _as_lines(_convolve(spikes[t], recurrent)[None])[0]
            _forward(
                current_lines[t], recurrent_input, constants, dithers[t], v[t], v[t + 1], z[t + 1]
            )
        ctx.save_for_backward(voltages, spikes, recurrent)
        ctx.constants, ctx.dithers, ctx.through_time = constants, dithers, through_time
        last_voltage = voltages[-1].clone()
        ctx.mark_non_differentiable(last_voltage)
        return spikes[1:], last_voltage

    @staticmethod
    def backward(ctx: Any, d_spikes: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        voltages, spikes, recurrent = ctx.saved_tensors
        d_current = torch.empty_like(spikes[1:])
        v, d_z, d_current_lines = (
            _as_lines(voltages),
            _as_lines(d_spikes.contiguous()),
            _as_lines(d_current),
        )
        d_next_voltage, sums = np.zeros_like(v[0]), np.zeros_like(ctx.constants[:2])
        recurrent_input = transposed_kernel = None
        if recurrent is not None and ctx.through_time:
            transposed_kernel = recurrent.transpose(0, 1).flip(2, 3)
            transposed_kernel = transposed_kernel.contiguous(memory_format=torch.channels_last)
        for t in reversed(range(len(d_current))):
            saved = ctx.constants, ctx.dithers[t], v[t], v[t + 1]
            _backward(d_z[t], recurrent_input, *saved, d_next_voltage, d_current_lines[t], sums)
            if not ctx.through_time:
                d_next_voltage[:] = 0
            if transposed_kernel is not None and t:
                recurrent_input = _as_lines(_convolve(d_current[t], transposed_kernel)[None])[0]
        d_recurrent = None
        if recurrent is not None:
            before, after = (x.flatten(0, 1).movedim(-1, 1) for x in (spikes[:-1], d_current))
            d_recurrent = grad.conv2d_weight(before, recurrent.shape, after, padding=1)
        d_leak, d_threshold = torch.from_numpy(sums).view(2, -1, spikes.shape[-1]).sum(1)
        return d_current, None, d_leak, d_threshold, d_recurrent, None, None, None


def _convolve(images: Tensor, weight: Tensor) -> Tensor:
    return functional.conv2d(images.movedim(-1, 1), weight, padding=1).movedim(1, -1).contiguous()


def _as_lines(tensor: Tensor) -> np.ndarray:
    """View `tensor` as (window, line, column * channel), so that inner loops vectorize."""
    bits = tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor
    return bits.detach().numpy().reshape(len(tensor), -1, tensor.shape[-2] * tensor.shape[-1])


def _load_float(stored: Any) -> Any:
    """Return a float32 from a float32 or from the bits of a bfloat16, which numba lacks."""


def _store_float(value: Any, array: Any) -> Any:
    """Convert `value` to the element type of `array`. The inverse of `_load_float`."""


@overload(_load_float)
def _select_load_float(stored: Any) -> Any:
    def convert_from_bfloat16(stored: Any) -> Any:
        return np.uint32(np.uint32(stored) << 16).view(np.float32)

    def convert_identity(stored: Any) -> Any:
        return stored

    return convert_from_bfloat16 if stored == numba.uint16 else convert_identity


@overload(_store_float)
def _select_store_float(value: Any, array: Any) -> Any:
    def convert_to_bfloat16(value: Any, array: Any) -> Any:
        return np.uint16(np.uint32(np.float32(value).view(np.uint32) + 0x8000) >> 16)

    def convert_identity(value: Any, array: Any) -> Any:
        return value

    return convert_to_bfloat16 if array.dtype == numba.uint16 else convert_identity


@numba.njit(cache=True, error_model="numpy")
def _forward(
    current_lines: np.ndarray,
    recurrent_input: np.ndarray | None,
    constants: np.ndarray,
    dither: np.ndarray | None,
    before: np.ndarray,
    after: np.ndarray,
    spikes: np.ndarray,
) -> None:
    leak, threshold = constants[0], constants[1]
    zero, one = np.float32(0), np.float32(1)
    for line in range(len(current_lines)):
        for i in range(len(leak)):
            v = before[line, i]
            if dither is not None:
                v = max(np.floor(v + dither[line]), np.float32(MIN_VOLTAGE))
            v = leak[i] * (zero if before[line, i] > threshold[i] else v) + _load_float(
                current_lines[line, i]
            )
            if recurrent_input is not None:
                v += _load_float(recurrent_input[line, i])
            after[line, i] = v
            spikes[line, i] = _store_float(one if v > threshold[i] else zero, spikes)


@numba.njit(cache=True, error_model="numpy")
def _backward(
    d_spikes: np.ndarray,
    recurrent_input: np.ndarray | None,
    constants: np.ndarray,
    dither: np.ndarray | None,
    before: np.ndarray,
    after: np.ndarray,
    d_next_voltage: np.ndarray,
    d_current_lines: np.ndarray,
    sums: np.ndarray,
) -> None:
    leak, threshold, unit = constants[0], constants[1], constants[2]
    d_leak, d_threshold = sums[0], sums[1]
    zero, one, width = np.float32(0), np.float32(1), np.float32(SURROGATE_WIDTH)
    for line in range(len(d_spikes)):
        for i in range(len(leak)):
            d_spike = _load_float(d_spikes[line, i])
            if recurrent_input is not None:
                d_spike += _load_float(recurrent_input[line, i])
            excess = (after[line, i] - threshold[i]) * unit[i]
            d_excess = d_spike * unit[i] / (one + width * excess * excess)
            d_threshold[i] -= d_excess
            d_v = d_excess + d_next_voltage[line, i]
            d_current_lines[line, i] = _store_float(d_v, d_current_lines)
            v = before[line, i]
            d_retained = zero if v > threshold[i] else d_v
            if dither is not None:
                v = np.floor(v + dither[line])
                d_leak[i] += d_retained * max(v, np.float32(MIN_VOLTAGE))
                d_retained = zero if v < np.float32(MIN_VOLTAGE) else d_retained
            else:
                d_leak[i] += d_retained * v
            d_next_voltage[line, i] = d_retained * leak[i]
