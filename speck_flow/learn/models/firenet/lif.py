"""A layer of leaky integrate-and-fire neurons over many windows, with a surrogate gradient.

v = leak v (1 - z) + current, and z = v > threshold. The reset passes no gradient. Quantized
neurons round the stored v as flow/firenet/description.py specifies.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

SURROGATE_WIDTH = 10.0
MIN_VOLTAGE = -128.0  # of quantized neurons


class NeuronParameters(NamedTuple):
    """The parameters of one layer's neurons."""

    leak: Tensor  # (channel): the fraction of the voltage retained per window
    threshold: Tensor  # (channel)
    recurrent: Tensor | None  # 3x3 weights from the layer's previous spikes to its current
    through_time: bool  # whether gradients pass from one window to the one before
    unit: Tensor  # (channel): the float voltage per unit of v
    dither: Tensor | None  # (window, batch), 0 to 1: added before v is floored; None for floats


def scan(current: Tensor, voltage: Tensor, neurons: NeuronParameters) -> tuple[Tensor, Tensor]:
    """Integrate `current` window by window.

    Args:
        current: Input current (window, batch, channel, row, column).
        voltage: The voltage before the first window (batch, channel, row, column).
        neurons: The layer's parameters.

    Returns:
        The spikes, shaped like `current`, and the detached voltage after the last window.
    """
    leak, threshold = neurons.leak[:, None, None], neurons.threshold[:, None, None]
    spikes = [(voltage > threshold).to(current.dtype)]
    for window, window_current in enumerate(current):
        previous_spikes = spikes[-1]
        if not neurons.through_time:
            voltage, previous_spikes = voltage.detach(), previous_spikes.detach()
        if neurons.dither is not None:
            floored = (voltage + neurons.dither[window, :, None, None, None]).floor()
            voltage = (floored.detach() + (voltage - voltage.detach())).clamp(min=MIN_VOLTAGE)
        voltage = leak * voltage * (1 - previous_spikes.detach()) + window_current
        if neurons.recurrent is not None:
            voltage = voltage + functional.conv2d(previous_spikes, neurons.recurrent, padding=1)
        spikes.append(
            _compute_spikes((voltage - threshold) * neurons.unit[:, None, None]).to(current.dtype)
        )
    return torch.stack(spikes[1:]), voltage.detach()


def _compute_spikes(excess: Tensor) -> Tensor:
    slope = 1 / (1 + SURROGATE_WIDTH * excess.detach().square())
    return (excess > 0) + slope * (excess - excess.detach())
