"""One convolution with its LIF neurons, in floats or with the integer engine's rounding."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from speck_flow.flow.firenet.description import FloatLayer, IntegerLayer

ROTATION_COUNT = 4
MIN_THRESHOLD = 0.01
COUNT_SCALE = 0.4  # counts are larger than spikes, so their kernel is learned in finer steps
MIN_TIME_CONSTANT_WINDOWS, MAX_TIME_CONSTANT_WINDOWS = 0.5, 12.0  # at initialization


class LayerConstants(NamedTuple):
    """The constants of v = leak v (1 - z) + convolutions, with 1 - leak folded into the kernels."""

    weight: Tensor
    recurrent: Tensor | None
    leak: Tensor
    threshold: Tensor
    unit: Tensor


class LifLayer(nn.Module):
    """The trainable parameters of one layer.

    Kernels are stored at sqrt(1 - leak) times their published scale. The variance of a voltage is
    then nearly independent of the leak, so one learning rate suits all time constants.

    Args:
        in_channels: Number of input channels.
        channels: Number of output channels.
        recurrent: Whether the layer also convolves its own previous spikes.
        symmetric: Whether each four consecutive channels are the rotations of one feature.
        published: Whether to use the published initialization.
    """

    integer_thresholds: Tensor  # each channel's integer threshold, once calibrated

    def __init__(
        self, in_channels: int, channels: int, recurrent: bool, symmetric: bool, published: bool
    ) -> None:
        super().__init__()
        self.group_size = ROTATION_COUNT if symmetric else 1
        self._input_scale = COUNT_SCALE if in_channels == 2 else 1.0
        self.register_buffer("integer_thresholds", torch.full((channels,), 32.0))
        if published:
            leak, threshold = -4 + 0.1 * torch.randn(channels), 0.8 + 0.1 * torch.randn(channels)
        else:
            log_range = math.log(MIN_TIME_CONSTANT_WINDOWS), math.log(MAX_TIME_CONSTANT_WINDOWS)
            time_constants = torch.linspace(*log_range, channels // self.group_size).exp()
            leak = (-1 / time_constants).exp().logit().repeat_interleave(self.group_size)
            threshold = torch.full((channels,), 0.5)
        self.leak, self.threshold = nn.Parameter(leak), nn.Parameter(threshold)

        def create_kernel(in_channels: int, norm: float) -> nn.Parameter:
            weight = torch.empty(channels, in_channels, 3, 3)
            if published:
                bound = 1 / math.sqrt(in_channels) / self._input_scale
                return nn.Parameter(weight.uniform_(-bound, bound))
            weight = self._tie_rotations(weight.normal_() - weight.mean((1, 2, 3), keepdim=True))
            return nn.Parameter(weight / weight.std() * norm / math.sqrt(9 * in_channels))

        self.weight = create_kernel(in_channels, 1.5)
        self.recurrent = create_kernel(channels, 0.5) if recurrent else None

    def compute_constants(self) -> LayerConstants:
        """Return the constants of the forward pass, differentiable in the parameters."""
        leak = self._tie_rotations(self.leak).sigmoid()
        threshold = self._tie_rotations(self.threshold).clamp(min=MIN_THRESHOLD)
        scale = (1 - leak).clamp(min=1e-6).sqrt()[:, None, None, None]
        recurrent = None if self.recurrent is None else self._tie_rotations(self.recurrent) * scale
        weight = self._tie_rotations(self.weight) * scale * self._input_scale
        return LayerConstants(weight, recurrent, leak, threshold, torch.ones_like(leak))

    @torch.no_grad()
    def load_float_layer(self, layer: FloatLayer) -> None:
        """Set the parameters from `layer`. The inverse of `to_float_layer`, up to weight tying."""
        leak = torch.tensor(layer.leak)
        scale = (1 - leak).sqrt()[:, None, None, None]
        self.leak.copy_(leak.logit(1e-6))
        self.threshold.copy_(torch.tensor(layer.threshold))
        self.weight.copy_(torch.tensor(layer.weight.copy()) * scale / self._input_scale)
        if self.recurrent is not None:
            self.recurrent.copy_(torch.tensor(layer.recurrent) * scale)

    def _tie_rotations(self, values: Tensor) -> Tensor:
        """Average `values` over the four rotations, each of which shifts the channels by one."""
        if self.group_size == 1:
            return values
        if values.ndim == 1:
            return values.view(-1, ROTATION_COUNT).mean(1).repeat_interleave(ROTATION_COUNT)
        for quarter_turns in (2, 1):
            rotated = _roll_channel_groups(values.rot90(quarter_turns, (2, 3)), 0, quarter_turns)
            if values.shape[1] % ROTATION_COUNT == 0:  # the two polarities are not permuted
                rotated = _roll_channel_groups(rotated, 1, quarter_turns)
            values = (values + rotated) / 2
        return values


def to_float_layer(constants: LayerConstants) -> FloatLayer:
    """Convert `constants` to the engine's float layer, which applies 1 - leak itself."""
    weight, recurrent, leak, threshold, _ = (
        None if tensor is None else tensor.detach().cpu() for tensor in constants
    )
    assert weight is not None and leak is not None and threshold is not None
    scale = (1 - leak).clamp(min=1e-6)[:, None, None, None]
    return FloatLayer(
        (weight / scale).numpy(),
        None if recurrent is None else (recurrent / scale).numpy(),
        leak.numpy(),
        threshold.numpy(),
    )


def quantize_constants(constants: LayerConstants, layer: IntegerLayer) -> LayerConstants:
    """Return the values of `layer`, in its voltage units, with the gradients of `constants`."""
    threshold = torch.tensor(layer.threshold).to(constants.threshold)
    per_volt = (threshold / constants.threshold)[:, None, None, None]
    gain = torch.tensor(layer.gain)[:, None, None, None] / 256
    weight = apply_straight_through(constants.weight * per_volt, torch.tensor(layer.weight) * gain)
    recurrent = constants.recurrent
    if recurrent is not None:
        recurrent = apply_straight_through(
            recurrent * per_volt, torch.tensor(layer.recurrent) * gain
        )
    leak = apply_straight_through(constants.leak, torch.tensor(layer.leak) / 256)
    return LayerConstants(
        weight, recurrent, leak, threshold, constants.threshold.detach() / threshold
    )


def apply_straight_through(value: Tensor, exact: Tensor) -> Tensor:
    """Return `exact`, with the gradient of `value`."""
    return exact.to(value) + (value - value.detach())


def _roll_channel_groups(values: Tensor, dim: int, quarter_turns: int) -> Tensor:
    return (
        values.unflatten(dim, (-1, ROTATION_COUNT))
        .roll(quarter_turns, dim + 1)
        .flatten(dim, dim + 1)
    )
