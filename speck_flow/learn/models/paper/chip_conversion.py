"""Converts the paper's ReLU encoder to the chip's integer layers, with sinabs."""

import runpy
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import sinabs
from sinabs.from_torch import from_model

from speck_flow.chip.encoder import Encoder, Layer
from speck_flow.learn.models.paper.encoders import SimpleEncoder

THRESHOLD = 1.0  # sinabs's default, at which a neuron's spike count approximates its ReLU


def convert_to_chip_encoder(encoder: SimpleEncoder) -> Encoder:
    """Convert each ReLU of `encoder` to integrate-and-fire, with 8-bit weights and 16-bit state."""
    spiking = list(from_model(encoder, batch_size=1, min_v_mem=-THRESHOLD).spiking_model.cpu())
    layers = []
    for pair in zip(spiking[::2], spiking[1::2], strict=True):
        convolution, neurons = _load_discretizer()(*pair)
        weight = np.ascontiguousarray(convolution.weight.detach().numpy(), np.int8)
        thresholds = int(neurons.spike_threshold), int(neurons.min_v_mem)
        layers.append(Layer(weight, convolution.stride[0], convolution.padding[0], *thresholds))
    return Encoder(tuple(layers))


@cache
def _load_discretizer() -> Callable:
    """Load the file by path: its package imports samna, and PyPI's samna reinstalls itself."""
    path = Path(sinabs.__file__).parent / "backend" / "dynapcnn" / "discretize.py"
    return runpy.run_path(str(path))["discretize_conv_spike_"]
