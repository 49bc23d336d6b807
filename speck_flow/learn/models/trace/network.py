"""The default network: a spiking encoder, traces of its spikes, and a minGRU with its decoder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speck_flow.chip.encoder import Encoder, build_pooling_encoder
from speck_flow.core.settings import define_setting
from speck_flow.core.signals import SENSOR_PX, WINDOW_US
from speck_flow.errors import UserError
from speck_flow.flow.model import Model
from speck_flow.flow.trace_filters import UNSHUFFLE_FACTOR
from speck_flow.flow.traces import FEATURE_SIZES, GRID_SIDE, STATE_SHAPES, Traces
from speck_flow.learn.data.batch import Batch
from speck_flow.learn.losses.supervised import compute_supervised_loss
from speck_flow.learn.models.emulated_encoder import emulate_spike_counts
from speck_flow.learn.models.onnx_export import export_head_onnx
from speck_flow.learn.models.trace.decoder import DecoderState, TraceDecoder
from speck_flow.learn.models.trace.frontend import (
    ENCODER_PARAMETER_COUNT,
    PARAMETER_COUNT,
    build_learned_encoder,
    build_thinned_pooling,
    build_trace_constants,
)
from speck_flow.learn.network import Network, Prediction, State
from speck_flow.learn.training.soap import Soap
from speck_flow.learn.weight_names import WEIGHT_NAMES

DECODER_STATE_COUNT = len(DecoderState._fields)
SPIKE_PENALTY = 0.3  # loss per spike per event above `spike_budget`


@dataclass(frozen=True)
class TraceOptions:
    """The recipe keys of `network: trace`."""

    encoder: str = define_setting(
        "learned", "learned, or fixed 2x2 pooling", one_of=("learned", "pooling")
    )
    pooling_share: float = define_setting(1.0, "spikes per event of the pooling encoder", (0.01, 1))
    spiking: bool = define_setting(True, "emulate the chip's integer neurons instead of a ReLU")
    search: float = define_setting(0.0, "standard deviation of the evolution strategy", (0, 1))
    spike_budget: float = define_setting(
        0.95, "spikes per event above which search is penalized", (0, 9)
    )


class TraceNet(Network):
    """Trains the decoder by gradient descent, and `frontend_parameters` by an evolution strategy.

    With `search` above 0, each clip runs twice with antithetic perturbations: of the encoder if it
    is learned, otherwise of the trace constants. Perturbing both at once is too noisy.
    """

    Options = TraceOptions
    weight_names = WEIGHT_NAMES["trace"]

    def __init__(self, options: TraceOptions) -> None:
        super().__init__(options)
        self.frontend_parameters = nn.Parameter(torch.zeros(PARAMETER_COUNT))
        self.decoder = TraceDecoder()
        if options.encoder == "pooling" and options.pooling_share == 1:
            self.pool_px = 2  # pooled counts need no emulation

    def forward(self, counts: Tensor, state: State | None) -> tuple[Prediction, State]:
        batch, windows = counts.shape[:2]
        if counts.shape[-1] * self.pool_px != SENSOR_PX:
            raise UserError("the trace network needs the full image", f"set crop_px to {SENSOR_PX}")
        sample_count = 2 if self.options.search else 1
        parts = [
            part.flatten(0, 1) for part in state or self._create_initial_state(batch, sample_count)
        ]
        decoder_state = DecoderState(*parts[:DECODER_STATE_COUNT])
        frontend_state = [part.cpu().clone() for part in parts[DECODER_STATE_COUNT:]]
        samples = self._sample_parameters(frontend_state[0].view(batch, sample_count, -1))
        features = np.empty((windows, batch * sample_count, sum(FEATURE_SIZES)), np.float32)
        counts, spike_totals = counts.cpu(), torch.empty(batch * sample_count)
        for row, (parameters, voltages, *memory) in enumerate(zip(*frontend_state, strict=True)):
            spikes = self._encode_spikes(counts[row // sample_count], parameters.numpy(), voltages)
            traces = Traces(
                build_trace_constants(parameters.numpy()), [part.numpy() for part in memory]
            )
            for window, window_features in zip(
                spikes.reshape(windows, 2, -1).numpy(), features, strict=True
            ):
                traces.step(window, window_features[row])
            spike_totals[row] = spikes.sum()

        device = self.frontend_parameters.device
        maps, next_state = self.decoder(
            torch.from_numpy(features).flatten(0, 1).to(device), decoder_state
        )
        maps = maps.reshape(windows, batch, sample_count, 3, GRID_SIDE, GRID_SIDE).movedim(0, 2)
        flow_px, confidence = maps[:, :, :, :2], maps[:, :, :, 2]
        extras = {}
        if self.options.search:
            events = counts.flatten(1).numpy().sum(1, dtype=np.int64)
            extras = {
                "sample_flows_px": flow_px.detach(),
                "spikes_per_event": (
                    spike_totals.view(batch, 2) / (torch.from_numpy(events)[:, None] + 1)
                ).to(device),
                "perturbation_projection": (samples[:, 0] - samples[:, 1]).to(device)
                @ self.frontend_parameters,
            }
        next_state = (
            part.to(device).unflatten(0, (batch, sample_count))
            for part in (*next_state, *frontend_state)
        )
        return Prediction(flow_px[:, 0], confidence[:, 0].clamp(max=1), extras=extras), tuple(
            next_state
        )

    def supervised_loss(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        losses = super().supervised_loss(prediction, batch)
        if extras := prediction.extras:
            assert batch.truth_px is not None and batch.speed_px is not None

            def compute_cost(flow_px: Tensor, truth_px: Tensor, speed_px: Tensor) -> Tensor:
                parts = compute_supervised_loss(flow_px[None], None, truth_px[None], speed_px[None])
                return torch.stack(list(parts.values())).sum()

            compute_costs = torch.vmap(torch.vmap(compute_cost, (0, None, None)))
            costs = compute_costs(extras["sample_flows_px"], batch.truth_px, batch.speed_px)
            costs = (
                costs
                + SPIKE_PENALTY * (extras["spikes_per_event"] - self.options.spike_budget).relu()
            )
            # A surrogate term of value 0, whose gradient is the antithetic estimate. It is scaled
            # down so that its noise does not trigger clipping of the decoder's gradient.
            slope = (
                (costs[:, 0] - costs[:, 1]).clamp(-0.3, 0.3)
                @ extras["perturbation_projection"]
                / len(costs)
            )
            losses["search"] = 0.1 * (slope - slope.detach())
        return losses

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        return Soap(self.parameter_groups(learning_rate))

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        return [
            {"params": list(self.decoder.parameters()), "lr": learning_rate},
            {"params": [self.frontend_parameters], "lr": 5 * learning_rate},
        ]

    def to_model(self, card: dict[str, Any]) -> Model:
        parameters = self.frontend_parameters.detach().numpy()
        state = self.decoder.create_initial_state(1)._asdict()
        features = torch.zeros(1, sum(FEATURE_SIZES))
        graph = export_head_onnx(
            _FlatStateDecoder(self.decoder), features, state, ["maps"], "features"
        )
        records, traces = (
            self._build_encoder(parameters).to_records(),
            build_trace_constants(parameters).to_record(),
        )
        return Model(
            records, graph, self.weights(), WINDOW_US, card, UNSHUFFLE_FACTOR, traces=traces
        )

    def _create_initial_state(self, batch: int, sample_count: int) -> list[Tensor]:
        """Return zeros for the decoder, the sampled parameters, the voltages and the traces."""
        rows = batch * sample_count
        voltages = torch.zeros(
            rows, 2 * UNSHUFFLE_FACTOR**2, GRID_SIDE, GRID_SIDE, dtype=torch.int32
        )
        traces = (torch.zeros(rows, *shape) for shape in STATE_SHAPES)
        parts = (
            *self.decoder.create_initial_state(rows),
            torch.zeros(rows, PARAMETER_COUNT),
            voltages,
            *traces,
        )
        return [part.unflatten(0, (batch, sample_count)) for part in parts]

    def _sample_parameters(self, samples: Tensor) -> Tensor:
        """Fill `samples` in place. A sample is kept for a full clip, as the traces have state."""
        frontend_parameters = self.frontend_parameters.detach().cpu()
        if not self.options.search:
            return samples.copy_(frontend_parameters)
        is_new_clip = ~samples.flatten(1).any(1)
        perturbation = self.options.search * torch.randn(int(is_new_clip.sum()), 1, PARAMETER_COUNT)
        perturbation *= (torch.arange(PARAMETER_COUNT) < ENCODER_PARAMETER_COUNT) == (
            self.options.encoder == "learned"
        )
        samples[is_new_clip] = frontend_parameters + torch.cat([perturbation, -perturbation], 1)
        return samples

    def _build_encoder(self, parameters: np.ndarray) -> Encoder:
        if self.options.encoder == "learned":
            return build_learned_encoder(parameters)
        return (
            build_pooling_encoder()
            if self.pool_px == 2
            else build_thinned_pooling(self.options.pooling_share)
        )

    def _encode_spikes(self, counts: Tensor, parameters: np.ndarray, voltages: Tensor) -> Tensor:
        """Return one stream's spike counts (window, 32, 16, 16). Updates `voltages` in place."""
        if self.pool_px == 2:
            return functional.pixel_unshuffle(counts.float(), UNSHUFFLE_FACTOR)
        encoder = self._build_encoder(parameters)
        if not self.options.spiking:
            (layer,) = encoder.layers
            weight = torch.tensor(layer.weight / layer.threshold_high).float()
            return functional.conv2d(
                counts.float(), weight, None, layer.stride, layer.padding
            ).relu()
        at_threshold = not self.training or bool(torch.rand(()) < 0.5)
        (spikes,), (next_state,) = emulate_spike_counts(
            encoder, counts[None], [voltages[None]], at_threshold
        )
        voltages.copy_(next_state[0])
        return spikes[0]


class _FlatStateDecoder(nn.Module):
    """Passes the decoder's state as separate tensors, for ONNX export."""

    def __init__(self, decoder: TraceDecoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, features: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        maps, next_state = self.decoder(features, DecoderState(*state))
        return maps, *next_state
