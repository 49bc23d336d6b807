"""The default model's minGRU and decoder, which map trace features to flow and confidence.

The network's inputs are magnitudes, and its outputs are weights for the bands' motion estimates.
It is therefore rotation equivariant, and cannot learn a flow bias.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from speck_flow.flow.traces import (
    BAND_COUNT,
    CELL_NODE_OFFSETS,
    FEATURE_SIZES,
    NODE_COUNT,
    NODE_POSITIONS,
)

INITIAL_AVERAGE_RATES = (0.95, 0.45, 0.15, 0.04)  # per window, for each band's motion
AVERAGE_COUNT = BAND_COUNT * len(INITIAL_AVERAGE_RATES)
PROBE_COUNT = 20
HIDDEN_SIZE = 64
MEMORY_SIZE = 32


class DecoderState(NamedTuple):
    """The recurrent state. The field names are the input names of the exported ONNX graph."""

    averages: Tensor  # (batch, (translation, zoom and roll), average, 2)
    memory: Tensor
    motion: Tensor  # (batch, (translation, zoom and roll), 1, 2)


class TraceDecoder(nn.Module):
    """Combines moving averages of the bands' motion, with weights that a minGRU predicts."""

    def __init__(self) -> None:
        super().__init__()
        self.rate_logits = nn.Parameter(
            torch.tensor(INITIAL_AVERAGE_RATES).logit().repeat(BAND_COUNT)[:, None]
        )
        self.probes = nn.Parameter(_create_initial_probes())
        input_size = 2 * PROBE_COUNT + FEATURE_SIZES[1]
        self.log_epsilon = nn.Parameter(torch.full((input_size,), -9.0))
        self.input_layer = nn.Linear(input_size, HIDDEN_SIZE)
        self.gru = nn.Linear(HIDDEN_SIZE, 2 * MEMORY_SIZE)
        self.hidden_layer = nn.Linear(HIDDEN_SIZE + MEMORY_SIZE, HIDDEN_SIZE)
        self.output_layer = nn.Linear(HIDDEN_SIZE, 4 * AVERAGE_COUNT + 8)
        self.gate_weight = nn.Parameter(torch.tensor([[-0.7, 0.0], [0.0, 0.0]]))
        with torch.no_grad():
            self.gru.bias[MEMORY_SIZE:] = torch.linspace(-4.5, 0.5, MEMORY_SIZE)
            self.output_layer.weight *= 0.05
            fast, slow = torch.tensor([[0, 1, 0, -1], [-2, -1, 1, 0]]).repeat(1, BAND_COUNT)
            self.output_layer.bias[:] = torch.cat(
                [fast, slow, slow, slow, torch.tensor([0, -2, 1, 0, -2, 1, -2, 0])]
            )
        self.map_expansion: Tensor
        self.similarity_basis: Tensor
        self.node_interpolation: Tensor
        self.band_replication: Tensor
        self.gain_mixing: Tensor
        for name, value in _build_constant_matrices().items():
            self.register_buffer(name, value, persistent=False)

    def create_initial_state(self, batch: int) -> DecoderState:
        """Return the zero state for `batch` streams."""
        zeros = self.gate_weight.new_zeros
        return DecoderState(
            zeros(batch, 2, AVERAGE_COUNT, 2), zeros(batch, MEMORY_SIZE), zeros(batch, 2, 1, 2)
        )

    def forward(self, features: Tensor, state: DecoderState) -> tuple[Tensor, DecoderState]:
        """Decode one or more windows.

        The number of operations is kept low, because call overhead dominates on the host.

        Args:
            features: Trace features (window * batch, feature), with the batch varying fastest.
            state: The state after the preceding window.

        Returns:
            Maps (window * batch, (u, v, confidence), cell), with flow in pixels per window, and
            the next state.
        """
        motions, band_features, local_flow, log_powers = features.split(list(FEATURE_SIZES), 1)
        motions = (motions @ self.band_replication).reshape(-1, 2, AVERAGE_COUNT, 2)
        averages, last_averages = _scan_moving_average(
            motions, self.rate_logits.sigmoid(), state.averages
        )
        projections = self.probes @ averages
        squared_norms = (projections * projections).sum(3).flatten(1)
        logs = (torch.cat([squared_norms, band_features], 1) + self.log_epsilon.exp()).log()
        hidden = nn.functional.linear(logs, *self._rescale_input_layer()).relu()
        candidate, gate = self.gru(hidden).sigmoid().split(MEMORY_SIZE, 1)
        memory, last_memory = _scan_moving_average(candidate, gate, state.memory)
        hidden = self.hidden_layer(torch.cat([hidden, memory], 1)).relu()
        average_logits, gains, gate_bias = self.output_layer(hidden).split(
            [4 * AVERAGE_COUNT, 6, 2], 1
        )

        # Two weighted means of the averages: one sets the scale, and their difference compensates
        # for lag. The gains are bounded, to limit overestimation on out-of-distribution scenes.
        means = average_logits.reshape(-1, 2, 2, AVERAGE_COUNT).softmax(3) @ averages
        gains, rate = (gains.sigmoid() @ self.gain_mixing).reshape(-1, 2, 1, 3).split(2, 3)
        # Lag compensation amplifies noise, which one more moving average attenuates.
        motion, last_motion = _scan_moving_average(gains @ means, rate, state.motion)
        gates = torch.addmm(
            gate_bias @ self.map_expansion, log_powers, self._expand_gate_weight()
        ).sigmoid()
        maps = torch.addmm(gates * local_flow, motion.flatten(1), self.similarity_basis)
        next_state = DecoderState(last_averages, last_memory, last_motion)
        return maps.reshape(-1, 3, NODE_COUNT) @ self.node_interpolation, next_state

    def _expand_gate_weight(self) -> Tensor:
        """Map each node's contrast and power to its gates for local flow and confidence."""
        same_node = torch.eye(NODE_COUNT, device=self.gate_weight.device).repeat(2, 3)
        return (self.gate_weight.T @ self.map_expansion)[:, None].expand(
            -1, NODE_COUNT, -1
        ).flatten(0, 1) * same_node

    def _rescale_input_layer(self) -> tuple[Tensor, Tensor]:
        """Fold the scaling of the logarithms to about [-1, 1] into the weight and bias."""
        return (
            0.3 * self.input_layer.weight,
            self.input_layer.bias + 1.2 * self.input_layer.weight.sum(1),
        )


def _scan_moving_average(values: Tensor, rates: Tensor, average: Tensor) -> tuple[Tensor, Tensor]:
    """Apply `average += rate * (value - average)` per window. Return all averages, and the last."""
    batch, outputs = len(average), []
    if len(values) == batch:
        average = average + rates * (values - average)
        return average, average
    window_rates = rates.split(batch) if rates.ndim == values.ndim else [rates] * len(values)
    for value, rate in zip(values.split(batch), window_rates, strict=False):
        outputs.append(average := torch.lerp(average, value, rate))
    return torch.cat(outputs), average


def _create_initial_probes() -> Tensor:
    """Return combinations of averages whose norms measure speed, noise, change and disagreement."""
    band, band_mean = torch.eye(BAND_COUNT), torch.full((1, BAND_COUNT), 1 / BAND_COUNT)
    age = torch.eye(len(INITIAL_AVERAGE_RATES))
    return torch.cat(
        [
            torch.kron(band, torch.stack([age[1], age[0] - age[1]])),
            torch.kron(band - band_mean, age[2:3]),
            torch.kron(band_mean, torch.cat([age, age[1:3] - age[2:], age[1:2] - age[3:]])),
            torch.kron(band_mean, age[1:2] + age[3:]),
        ]
    )


def _build_constant_matrices() -> dict[str, Tensor]:
    linear_weights = (1 - torch.from_numpy(CELL_NODE_OFFSETS).abs()).clamp(min=0)
    positions = torch.from_numpy(NODE_POSITIONS)
    y, x = torch.cartesian_prod(positions, positions).T
    one, zero = torch.ones_like(x), torch.zeros_like(x)
    similarity_basis = (one, zero, zero), (zero, one, zero), (x, y, zero), (-y, x, zero)
    by_band = torch.eye(4 * BAND_COUNT).reshape(-1, BAND_COUNT, 2, 2).transpose(1, 2)
    return {
        "map_expansion": torch.tensor([[1.0, 1, 0], [0, 0, 1]]).repeat_interleave(NODE_COUNT, 1),
        "similarity_basis": torch.stack([torch.cat(maps) for maps in similarity_basis]),
        "gain_mixing": torch.kron(torch.eye(2), torch.tensor([[2.0, 0, 0], [2, -2, 0], [0, 0, 1]])),
        "node_interpolation": torch.kron(linear_weights, linear_weights),
        "band_replication": by_band.repeat_interleave(len(INITIAL_AVERAGE_RATES), 2).flatten(1),
    }
