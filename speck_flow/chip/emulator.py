"""An event-driven emulator of the chip's integer neurons."""

import numba
import numpy as np

from speck_flow.chip.encoder import INPUT_SHAPE, Encoder, Layer, Shape
from speck_flow.chip.limits import assign_cores
from speck_flow.core.signals import SENSOR_PX, Events, Spikes
from speck_flow.errors import UserError

STATE_MAX = 2**15 - 1  # assumed: the datasheet does not specify overflow of the 16-bit state


class Emulator:
    """Runs an encoder that fits the chip. Membrane states persist between steps.

    Args:
        encoder: The encoder to run. Raises `UserError` if it exceeds the chip's limits.
        fire_at_threshold: Whether a neuron fires at its threshold, or only above it. The chip's
            documents disagree on this.
    """

    def __init__(self, encoder: Encoder, fire_at_threshold: bool = True) -> None:
        assign_cores(encoder)
        self.layers = [
            IntegerLayer(layer, shape, fire_at_threshold)
            for layer, shape in zip(encoder.layers, encoder.shapes, strict=False)
        ]
        self._run(np.empty(0, np.int64), np.empty(0, np.int32))  # compile before flight

    def step(self, events: Events) -> Spikes:
        """Return the last layer's spikes for `events`, each with its causing event's timestamp."""
        try:
            neuron = np.ravel_multi_index((events.polarity, events.y, events.x), INPUT_SHAPE)
        except ValueError:
            raise UserError(
                f"events lie outside the {SENSOR_PX}x{SENSOR_PX} sensor, or have a polarity "
                "other than 0 and 1",
                "crop them first",
            ) from None
        return self._run(np.array(events.t_us, np.int64), neuron.astype(np.int32))

    def _run(self, t_us: np.ndarray, neuron: np.ndarray) -> Spikes:
        # No layer feeds back, so layer by layer gives the same spikes as event by event.
        for layer in self.layers:
            t_us, neuron = layer.run(t_us, neuron)
        return Spikes(t_us, neuron)


class IntegerLayer:
    """One core, running `layer` on an input of `input_shape` (channel, row, column).

    Attributes:
        state: Membrane states, int32 (channel, row, column).
        operation_count: Synaptic operations so far, including zero weights as the chip does.
        spike_count: Output spikes so far.
    """

    def __init__(self, layer: Layer, input_shape: Shape, fire_at_threshold: bool) -> None:
        channels, side, _ = layer.compute_output_shape(input_shape)
        self.state = np.zeros((channels, side, side), np.int32)
        self.operation_count = self.spike_count = 0
        fire_level = layer.threshold_high + (not fire_at_threshold)
        reset_decrement = 0 if layer.reset_to_zero else layer.threshold_high
        self._neuron_parameters = layer.threshold_low, fire_level, reset_decrement
        # A zero weight matters only where a spike can leave the state above the threshold.
        keep_zero_weights = bool(reset_decrement and layer.weight.max() > reset_decrement)
        self._synapses = _build_synapses(
            np.ascontiguousarray(layer.weight, np.int32),
            input_shape[1],
            side,
            layer.stride,
            layer.padding,
            keep_zero_weights,
        )

    def run(self, t_us: np.ndarray, neuron: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the output spikes' times and neuron indices.

        Args:
            t_us: Input spike times, int64 (spike,).
            neuron: Their flat indices into (channel, row, column), int32 (spike,).
        """
        state = self.state.reshape(-1)
        t_us, neuron, operation_count = _run_layer(
            t_us, neuron, *self._synapses, state, *self._neuron_parameters
        )
        self.operation_count += operation_count
        self.spike_count += len(neuron)
        return t_us, neuron


@numba.njit(cache=True)
def _build_synapses(
    weight: np.ndarray,
    input_side: int,
    side: int,
    stride: int,
    padding: int,
    keep_zero_weights: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the synapses in CSR form (starts, targets, weights), and each input's fan-out."""
    channels, input_channels, kernel, _ = weight.shape
    input_count = input_channels * input_side * input_side
    capacity = input_count * channels * (-(-kernel // stride)) ** 2
    starts, fan_out = np.zeros(input_count + 1, np.uint32), np.zeros(input_count, np.int32)
    targets, weights = np.empty(capacity, np.uint16), np.empty(capacity, np.int8)
    count = 0
    for neuron in range(input_count):
        source, pixel = divmod(neuron, input_side * input_side)
        y, x = pixel // input_side + padding, pixel % input_side + padding
        for row in range(max(0, (y - kernel) // stride + 1), min(side, y // stride + 1)):
            for col in range(max(0, (x - kernel) // stride + 1), min(side, x // stride + 1)):
                fan_out[neuron] += channels
                for channel in range(channels):
                    value = weight[channel, source, y - row * stride, x - col * stride]
                    targets[count], weights[count] = (channel * side + row) * side + col, value
                    count += keep_zero_weights or value != 0
        starts[neuron + 1] = count
    return starts, targets[:count].copy(), weights[:count].copy(), fan_out


@numba.njit(cache=True)
def _run_layer(
    t_us: np.ndarray,
    neuron: np.ndarray,
    starts: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    fan_out: np.ndarray,
    state: np.ndarray,
    min_state: int,
    fire_level: int,
    reset_decrement: int,
) -> tuple[np.ndarray, np.ndarray, int]:
    """A spike subtracts `reset_decrement` from the state, or clears the state if that is 0."""
    out_t_us = np.empty(len(neuron) + len(state), np.int64)
    out_neuron = np.empty(len(out_t_us), np.int32)
    input_index = operation_count = 0
    count, one = np.uint64(0), np.uint64(1)
    while True:
        # Growing the outputs outside the hot loop avoids numba's reference counting in it.
        while input_index < len(neuron) and int(count) + len(state) <= len(out_t_us):
            source, now_us = np.uint64(neuron[input_index]), t_us[input_index]
            for synapse in range(starts[source], starts[source + one]):
                target = targets[synapse]
                level = min(max(state[target] + weights[synapse], min_state), STATE_MAX)
                if level >= fire_level:
                    level = level - reset_decrement if reset_decrement else 0
                    out_t_us[count], out_neuron[count] = now_us, target
                    count += one
                state[target] = level
            operation_count += fan_out[source]
            input_index += 1
        if input_index == len(neuron):
            return out_t_us[:count], out_neuron[:count], operation_count
        out_t_us = np.concatenate((out_t_us, out_t_us))
        out_neuron = np.concatenate((out_neuron, out_neuron))
