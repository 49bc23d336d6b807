"""Pads a FireNet's channels to a SIMD width."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from speck_flow.flow.firenet.description import FireNet, count_channels, enumerate_layers

Net = TypeVar("Net", bound=FireNet)


def pad_channels(net: Net, channels: int) -> Net:
    """Return `net` with `channels` channels. The added ones have zero weights and never spike."""
    padding = 0, channels - count_channels(net)

    def pad_array(array: np.ndarray, is_input_weight: bool) -> Any:
        if array.ndim == 1:
            return np.pad(array, padding, "edge")
        return np.pad(array, (padding, (0, 0) if is_input_weight else padding, (0, 0), (0, 0)))

    layers: Any = tuple(
        replace(
            layer,
            **{
                name: pad_array(array, index == 0 and name == "weight")
                for name, array in vars(layer).items()
                if array is not None
            },
        )
        for index, layer in enumerate_layers(net)
    )
    return replace(net, layers=layers, head_weight=np.pad(net.head_weight, ((0, 0), padding)))
