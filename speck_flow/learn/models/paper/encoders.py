"""The encoders of the paper's Table I: counts (2, 128, 128) to features (channels, 16, 16)."""

from itertools import product

import torch
from torch import Tensor, nn

UNSHUFFLE_FACTOR = 4  # with pooling weights, a cell contains 4x4 blocks of 2x2 pixels
POOLING_GAIN = 0.5  # spikes per event; at 1, forward flight overloads the third core


class SimpleEncoder(nn.Sequential):
    """Three convolutions without biases, initialized near 2x2 pooling so that no event is lost."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        widths = 2, channels // 4, channels // 2, channels
        for inputs, outputs, kernel in zip(widths, widths[1:], (7, 3, 3), strict=False):
            self.append(nn.Conv2d(inputs, outputs, kernel, 2, kernel // 2, bias=False))
            self.append(nn.ReLU())
        self.initialize_as_pooling(weight_scale=0.2)

    @property
    def convolutions(self) -> list[nn.Conv2d]:
        return [layer for layer in self if isinstance(layer, nn.Conv2d)]

    @torch.no_grad()
    def initialize_as_pooling(self, weight_scale: float) -> None:
        """Multiply the weights by `weight_scale`, then set those that implement 2x2 pooling.

        With `weight_scale` 0, the features are the pooled counts, scaled and pixel-unshuffled.
        """
        conv1, conv2, conv3 = (layer.weight.mul_(weight_scale) for layer in self.convolutions)
        for polarity, y, x in product(range(2), repeat=3):
            conv1[polarity, polarity, 3 + y, 3 + x] = POOLING_GAIN
            middle = 4 * polarity + 2 * y + x
            conv2[middle, polarity, 1 + y, 1 + x] = 1
            for block_row, block_column in product(range(2), repeat=2):
                feature = (
                    (polarity * UNSHUFFLE_FACTOR + 2 * block_row + y) * UNSHUFFLE_FACTOR
                    + 2 * block_column
                    + x
                )
                conv3[feature, middle, 1 + block_row, 1 + block_column] = 1


class ResidualEncoder(nn.Sequential):
    """The original encoder. The chip supports neither its biases nor its residual sums."""

    def __init__(self, channels: int) -> None:
        super().__init__(
            nn.Conv2d(2, channels // 4, 7, 2, 3),
            nn.ReLU(),
            _DownsamplingBlock(channels // 4),
            _DownsamplingBlock(channels // 2),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.kaiming_normal_(layer.weight)
                nn.init.zeros_(layer.bias)


class _DownsamplingBlock(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, 2 * inputs, 3, 2, 1)
        self.conv2 = nn.Conv2d(2 * inputs, 2 * inputs, 3, 1, 1)
        self.shortcut = nn.Conv2d(inputs, 2 * inputs, 3, 2, 1)

    def forward(self, features: Tensor) -> Tensor:
        return (self.conv2(self.conv1(features).relu()) + self.shortcut(features)).relu()
