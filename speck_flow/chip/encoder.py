"""An encoder as the chip runs it: integer convolutions and integrate-and-fire neurons."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError

Shape = tuple[int, int, int]
INPUT_SHAPE: Shape = (2, SENSOR_PX, SENSOR_PX)  # channels are (OFF, ON)

# The model file's key for each field of `Layer`. The keys are released and must not change.
LAYER_FIELD_BY_KEY = {
    "weight": "weight",
    "stride": "stride",
    "padding": "padding",
    "threshold_high": "threshold_high",
    "threshold_low": "threshold_low",
    "reset_to_zero": "reset_to_zero",
}


@dataclass(frozen=True)
class Layer:
    """One core's convolution and neurons. `weight` is (out, in, row, column), as in torch."""

    weight: np.ndarray
    stride: int
    padding: int
    threshold_high: int
    threshold_low: int
    reset_to_zero: bool = False  # otherwise a spike subtracts the threshold

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Return the output's (channel, row, column) shape for a square `input_shape`."""
        channels, _, kernel, _ = self.weight.shape
        side = (input_shape[1] + 2 * self.padding - kernel) // self.stride + 1
        return channels, side, side


@dataclass(frozen=True)
class Encoder:
    """The layers that run on the chip, from the sensor to the output."""

    layers: tuple[Layer, ...]

    @property
    def shapes(self) -> list[Shape]:
        """The sensor's shape, then each layer's output shape."""
        shapes = [INPUT_SHAPE]
        for layer in self.layers:
            shapes.append(layer.compute_output_shape(shapes[-1]))
        return shapes

    def to_records(self) -> list[dict[str, Any]]:
        """Return one dict per layer, with the model file's keys."""
        return [
            {key: values[field] for key, field in LAYER_FIELD_BY_KEY.items()}
            for values in map(asdict, self.layers)
        ]

    @classmethod
    def from_records(cls, records: list[dict[str, Any]]) -> "Encoder":
        """Build an encoder from a model's `records`. Raises `UserError` on wrong keys."""
        try:
            return cls(tuple(map(_parse_layer, records)))
        except (KeyError, TypeError) as error:
            raise UserError(
                f"the model's encoder is malformed ({error!r})", "export it again"
            ) from None


def _parse_layer(record: dict[str, Any]) -> Layer:
    return Layer(**{LAYER_FIELD_BY_KEY[key]: record[key] for key in record})


def build_pooling_encoder(pool_px: int = 2) -> Encoder:
    """Return an encoder that sum-pools by `pool_px`, then pixel-unshuffles to 16x16 cells.

    The channel order is that of torch's `pixel_unshuffle`. Each weight exceeds the threshold, so
    one event gives one spike whether the chip fires at the threshold or only above it.
    """
    unshuffle_factor = 8 // pool_px
    one_hot = np.eye(2 * unshuffle_factor**2, dtype=np.int8).reshape(
        -1, 2, unshuffle_factor, unshuffle_factor
    )
    weight = 2 * one_hot.repeat(pool_px, axis=2).repeat(pool_px, axis=3)
    return Encoder((Layer(weight, 8, 0, threshold_high=1, threshold_low=-1, reset_to_zero=True),))
