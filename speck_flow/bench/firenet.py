"""Workloads for the FireNet engine and snnTorch, on the same float network and events."""

from collections.abc import Callable, Sequence
from itertools import cycle

import numpy as np
import snntorch
import torch

from speck_flow.core.signals import SENSOR_PX
from speck_flow.flow.firenet.description import FloatFireNet, FloatLayer
from speck_flow.flow.firenet.engine import FireNetEngine
from speck_flow.sim.sample_events import simulate_event_counts

CHANNELS = 32
RECURRENT_LAYER_INDICES = (1, 4)
# The engine's time grows with the spike count. These gains approximate the firing rates of the
# published LIF FireNet on real recordings: 4, 20, 16, 12, 19, 21 and 11 % of the seven layers.
GAINS = (0.59, 0.82, 1.35, 0.67, 0.68, 2.19, 0.62)
# The weight component common to all taps. Neighbouring pixels then differ by about 3 spikes, as in
# the published network.
SMOOTHNESS = 0.5
FRAME_COUNT = 32
WARM_UP_STEPS = 10


def make_default_step_functions() -> dict[str, Callable[[], object]]:
    """Return the step functions of a seeded network on simulated events."""
    return make_step_functions(make_seeded_net(), simulate_event_counts(SENSOR_PX, 1, FRAME_COUNT))


def make_step_functions(
    net: FloatFireNet, frames: Sequence[np.ndarray]
) -> dict[str, Callable[[], object]]:
    """Return warmed-up step functions, keyed "ours" and "snntorch", that return the flow.

    Args:
        net: The network that both implementations run.
        frames: Event counts (2, row, column), which are cycled through.
    """
    engine, baseline = FireNetEngine(net), SnnTorchFireNet(net)
    arrays = [frame.astype(np.float32) for frame in frames]
    engine_inputs, baseline_inputs = (
        cycle(arrays),
        cycle(torch.from_numpy(frame)[None] for frame in arrays),
    )
    steps: dict[str, Callable[[], object]] = {
        "ours": lambda: engine.step(next(engine_inputs)),
        "snntorch": lambda: baseline.step(next(baseline_inputs))[0].numpy(),
    }
    for step in [*steps.values()] * WARM_UP_STEPS:  # the recurrent layers start silent
        step()
    return steps


def make_seeded_net() -> FloatFireNet:
    """Return random weights with the published network's shape, leaks and thresholds."""
    rng = np.random.default_rng(0)

    def sample_kernel(input_channels: int, gain: float) -> np.ndarray:
        weight = rng.uniform(-1, 1, (CHANNELS, input_channels, 3, 3))
        weight += SMOOTHNESS * rng.uniform(-1, 1, (CHANNELS, input_channels, 1, 1))
        return (weight * gain / input_channels**0.5).astype(np.float32)

    layers = tuple(
        FloatLayer(
            sample_kernel(CHANNELS if index else 2, gain),
            sample_kernel(CHANNELS, gain) if index in RECURRENT_LAYER_INDICES else None,
            (1 / (1 + np.exp(rng.normal(4, 0.1, CHANNELS)))).astype(np.float32),
            rng.normal(0.8, 0.1, CHANNELS).astype(np.float32),
        )
        for index, gain in enumerate(GAINS)
    )
    head = rng.normal(0, 0.001, (2, CHANNELS)).astype(np.float32)
    return FloatFireNet(layers, head, None, 128.0, SENSOR_PX)


class SnnTorchFireNet:
    """`net` in snnTorch. `Leaky` lacks the factor 1 - leak, so it is folded into the weights."""

    def __init__(self, net: FloatFireNet) -> None:
        def to_channel_tensor(values: np.ndarray) -> torch.Tensor:
            return torch.tensor(values).reshape(-1, 1, 1)

        self._kernels = [
            [
                torch.tensor(weight.copy()) * (1 - to_channel_tensor(layer.leak))[:, None]
                for weight in (layer.weight, layer.recurrent)
                if weight is not None
            ]
            for layer in net.layers
        ]
        self._neurons = [
            snntorch.Leaky(
                to_channel_tensor(layer.leak),
                to_channel_tensor(layer.threshold),
                reset_mechanism="zero",
            )
            for layer in net.layers
        ]
        shape = (1, net.head_weight.shape[1], net.resolution, net.resolution)
        self._spikes = [torch.zeros(shape) for _ in net.layers]
        self._head = torch.tensor(net.head_weight)[:, :, None, None]
        self._bias = None if net.head_bias is None else torch.tensor(net.head_bias)
        self._flow_scale_px = net.flow_scale_px

    @torch.inference_mode()
    def step(self, counts: torch.Tensor) -> torch.Tensor:
        """Map `counts` (1, 2, row, column) to flow of the same shape, in px per step."""
        spikes = counts
        for index, (weight, *recurrent) in enumerate(self._kernels):
            current = torch.conv2d(spikes, weight, padding=1)
            if recurrent:
                current += torch.conv2d(self._spikes[index], recurrent[0], padding=1)
            spikes = self._spikes[index] = self._neurons[index](current)[0]
        return torch.tanh(torch.conv2d(spikes, self._head, self._bias)) * self._flow_scale_px
