"""Images of events, from the events themselves or from the encoder's spikes."""

import math

import numpy as np

from speck_flow.chip.encoder import Encoder
from speck_flow.core.signals import SENSOR_PX

OFF_RGB, ON_RGB = (70, 140, 255), (255, 190, 70)  # distinct with any color vision deficiency
SATURATION_COUNT = 2  # events per pixel at full brightness
POOL_PX = 2  # the resolution of the shipped encoders


def colorize_events(counts: np.ndarray) -> np.ndarray:
    """Return a uint8 RGB image (row, column, 3) of `counts` (polarity, row, column), on black."""
    off, on = np.sqrt(np.minimum(counts / SATURATION_COUNT, 1), dtype=np.float32)
    channels = [
        off * off_level + on * on_level for off_level, on_level in zip(OFF_RGB, ON_RGB, strict=True)
    ]
    return np.minimum(np.stack(channels, axis=-1), 255).astype(np.uint8)


class SpikeProjector:
    """Approximates the events behind the spikes of `encoder`, as a chip in flight sends no events.

    Each neuron is assigned the pixel and polarity at the end of its path of largest weights.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.spike_shape = encoder.shapes[-1]
        channel, row, column = np.indices(self.spike_shape).reshape(3, -1)
        for layer, input_shape in reversed(list(zip(encoder.layers, encoder.shapes, strict=False))):
            peaks = layer.weight.reshape(len(layer.weight), -1).argmax(axis=1)[channel]
            channel, *offsets = np.unravel_index(peaks, layer.weight.shape[1:])
            positions = np.array([row, column]) * layer.stride - layer.padding + offsets
            row, column = positions.clip(0, input_shape[-1] - 1)
        self._pooled_shape = 2, SENSOR_PX // POOL_PX, SENSOR_PX // POOL_PX
        self._pooled_index = np.ravel_multi_index(
            (channel, row // POOL_PX, column // POOL_PX), self._pooled_shape
        )

    def project_counts(self, spike_counts: np.ndarray) -> np.ndarray:
        """Sum `spike_counts` of `spike_shape` per (polarity, row, column) block of `POOL_PX`."""
        return np.bincount(
            self._pooled_index, spike_counts.ravel(), math.prod(self._pooled_shape)
        ).reshape(self._pooled_shape)

    def render_image(self, spike_counts: np.ndarray) -> np.ndarray:
        """Return a uint8 RGB image (128, 128, 3) of `spike_counts`, like `colorize_events`."""
        image = colorize_events(self.project_counts(spike_counts) / POOL_PX**2)
        return image.repeat(POOL_PX, axis=1).repeat(POOL_PX, axis=0)
