"""A spiking FireNet as plain data, in floats or in integers.

The input is raw event counts (OFF, ON), summed over squares of `pool_px` sensor pixels. Each
layer convolves the layer before it, and may add a convolution of its own spikes of the step
before. Convolutions are 3x3, zero-padded and without bias, and weights are laid out as in torch:
(out, in, row, column). Their sum is the current I. Every state starts at zero.

In floats, per channel, with z the spikes of the step before:

    v = leak * v * (1 - z) + (1 - leak) * I
    z = v > threshold
    flow = flow_scale_px * tanh(head_weight @ z + head_bias)

In integers, the counts saturate at MAX_COUNT, v is int8, and u is int32 in 1/256 of v's unit:

    u = leak * v * (1 - z) + gain * I
    z = u > 256 * threshold
    v = SPIKE_VOLTAGE if z else max(floor((u + dither) / 256), -128)
    flow = flow_scale_px * tanh(head_step * (head_weight @ z + head_bias))

After the last layer, dither = (dither + DITHER_STEP) % 256. It is common to all neurons.

- The spike is decided before u is rounded, so rounding affects it only through the leak.
- The dither makes the rounding unbiased. Rounded to nearest, a v of 10 with a leak of 0.95 would
  never decay, and a weak current would never accumulate.
- A spike resets v, so how far v passed the threshold does not matter. The 8 bits go to the range
  below it, and in both formats z is just `v > threshold`: v is the only state.
- The integer tanh is a table (tanh_table.py), within 0.1 % of `flow_scale_px`.

The quantisation module derives the integers from the floats.
"""

from dataclasses import dataclass, field

import numpy as np

from speck_flow.errors import UserError

MAX_CHANNELS = 32
MAX_RESOLUTION = 256
POOL_SIZES_PX = (1, 2, 4, 8)
MAX_COUNT = 127
FRACTION_BITS = 8
SPIKE_VOLTAGE = 127
MIN_HEAD_STEP = 1e-12
DITHER_STEP = 159  # odd, and near 256 over the golden ratio: a low-discrepancy sequence


@dataclass(frozen=True)
class ReadoutSettings:
    """Settings of the conversion from pixel flow to flow and confidence on 16x16 cells."""

    blur_cells: float = 3.0  # sigma of a Gaussian; 0 for none
    memory_windows: float = 1.0  # a window retains memory / (memory + 1) of the sums; 0 for none
    half_sure_events: float = 1.5  # events per cell and window at which confidence is 0.5

    def __post_init__(self) -> None:
        valid = self.blur_cells >= 0 and self.memory_windows >= 0 and self.half_sure_events > 0
        _require(valid and np.isfinite(list(vars(self).values())).all(), "readout is out of range")


@dataclass(frozen=True, eq=False)
class FloatLayer:
    """The parameters of one layer, all float32."""

    weight: np.ndarray  # (channels, in, 3, 3)
    recurrent: np.ndarray | None  # (channels, channels, 3, 3)
    leak: np.ndarray  # (channels,), 0 to 1: the fraction of v that is retained, after any sigmoid
    threshold: np.ndarray  # (channels,), above 0, so that no input means no spikes


@dataclass(frozen=True, eq=False)
class IntegerLayer:
    """The quantised parameters of one layer."""

    weight: np.ndarray  # int8 (channels, in, 3, 3)
    recurrent: np.ndarray | None  # int8 (channels, channels, 3, 3), on the scale of `weight`
    leak: np.ndarray  # uint8 (channels,), in 1/256
    threshold: np.ndarray  # int8 (channels,), 1 to 126
    gain: np.ndarray  # uint8 (channels,): a weight's unit in 1/256 of v's, including 1 - leak


@dataclass(frozen=True, eq=False)
class FloatFireNet:
    """A float32 FireNet. Invalid shapes, types or values raise `UserError`."""

    layers: tuple[FloatLayer, ...]  # all with the same number of channels
    head_weight: np.ndarray  # float32 (2, channels); the rows are (u, v)
    head_bias: np.ndarray | None  # float32 (2,)
    flow_scale_px: float  # sensor pixels per step, where the tanh is 1
    resolution: int  # the side of the input; the network also runs at other sizes
    pool_px: int = 1
    readout: ReadoutSettings = field(default_factory=ReadoutSettings)

    def __post_init__(self) -> None:
        _validate_network(self, np.float32, np.float32)
        for layer in self.layers:
            _require_array(layer.leak, np.float32, (count_channels(self),), "leak", 0, 1)
            _require_array(layer.threshold, np.float32, layer.leak.shape, "threshold", 1e-6)


@dataclass(frozen=True, eq=False)
class IntegerFireNet:
    """An int8 FireNet. Invalid shapes, types or values raise `UserError`."""

    layers: tuple[IntegerLayer, ...]
    head_weight: np.ndarray  # int8 (2, channels)
    head_bias: np.ndarray | None  # int16 (2,)
    head_step: float  # the tanh's argument per unit of the head's sum
    flow_scale_px: float
    resolution: int
    pool_px: int = 1
    readout: ReadoutSettings = field(default_factory=ReadoutSettings)

    def __post_init__(self) -> None:
        _validate_network(self, np.int8, np.int16)
        _require(MIN_HEAD_STEP <= self.head_step < np.inf, "head_step is out of range")
        for layer in self.layers:
            _require_array(layer.leak, np.uint8, (count_channels(self),), "leak")
            _require_array(layer.gain, np.uint8, layer.leak.shape, "gain")
            _require_array(
                layer.threshold, np.int8, layer.leak.shape, "threshold", 1, SPIKE_VOLTAGE - 1
            )


FireNet = FloatFireNet | IntegerFireNet


def enumerate_layers(net: FireNet) -> list[tuple[int, FloatLayer | IntegerLayer]]:
    """Return (index, layer) for each layer of `net`, typed for either number format."""
    return [(index, net.layers[index]) for index in range(len(net.layers))]


def count_channels(net: FireNet) -> int:
    """Return the number of channels in each layer of `net`."""
    return net.head_weight.shape[-1]


def concatenate_kernels(layer: FloatLayer | IntegerLayer) -> np.ndarray:
    """Return the forward and recurrent weights of `layer`, concatenated along the input axis."""
    if layer.recurrent is None:
        return layer.weight
    return np.concatenate([layer.weight, layer.recurrent], axis=1)


def _validate_network(net: FireNet, weight_type: type, bias_type: type) -> None:
    _require(np.ndim(net.head_weight) == 2, "head_weight is not a matrix")
    channels = np.shape(net.head_weight)[-1]
    _require(len(net.layers) > 0, "layers are missing")
    _require(1 <= channels <= MAX_CHANNELS, f"channels are not 1 to {MAX_CHANNELS}")
    _require(
        isinstance(net.resolution, int) and 1 <= net.resolution <= MAX_RESOLUTION,
        f"resolution is not 1 to {MAX_RESOLUTION}",
    )
    _require(
        isinstance(net.pool_px, int) and net.pool_px in POOL_SIZES_PX,
        f"pool_px is not one of {POOL_SIZES_PX}",
    )
    _require(0 < net.flow_scale_px < np.inf, "flow_scale_px is not a positive number")
    _require_array(net.head_weight, weight_type, (2, channels), "head_weight")
    if net.head_bias is not None:
        _require_array(net.head_bias, bias_type, (2,), "head_bias")
    for index, layer in enumerate_layers(net):
        input_channels = channels if index else 2
        _require_array(layer.weight, weight_type, (channels, input_channels, 3, 3), "weight")
        if layer.recurrent is not None:
            _require_array(layer.recurrent, weight_type, (channels, channels, 3, 3), "recurrent")


def _require_array(
    array: np.ndarray,
    dtype: type,
    shape: tuple[int, ...],
    name: str,
    low: float = -1e30,
    high: float = 1e30,
) -> None:
    matches = isinstance(array, np.ndarray) and array.dtype == dtype and array.shape == shape
    _require(matches, f"{name} is not {dtype.__name__} of shape {shape}")
    _require(low <= float(array.min()) and float(array.max()) <= high, f"{name} is out of range")


def _require(condition: object, error_message: str) -> None:
    if not condition:
        raise UserError(f"the FireNet's {error_message}", "train or quantise it again")
