"""The paper's network and the five others of its Table I. See docs/paper.md."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from speck_flow.chip.limits import assign_cores
from speck_flow.chip.throughput import compute_spike_budgets_per_s
from speck_flow.core.settings import define_setting
from speck_flow.core.signals import SENSOR_PX, WINDOW_US
from speck_flow.errors import UserError
from speck_flow.flow.model import Model
from speck_flow.learn.data.batch import Batch
from speck_flow.learn.losses.paper import (
    compute_disagreement,
    compute_event_weighted_loss,
    compute_overload,
)
from speck_flow.learn.models.emulated_encoder import emulate_spike_counts
from speck_flow.learn.models.onnx_export import export_head_onnx
from speck_flow.learn.models.paper.chip_conversion import THRESHOLD, convert_to_chip_encoder
from speck_flow.learn.models.paper.confidence import ConfidenceHead
from speck_flow.learn.models.paper.encoders import (
    POOLING_GAIN,
    UNSHUFFLE_FACTOR,
    ResidualEncoder,
    SimpleEncoder,
)
from speck_flow.learn.models.paper.head import Gru, MinGru, PaperHead, VanillaRnn
from speck_flow.learn.models.paper.symmetry import symmetrize
from speck_flow.learn.network import Network, Prediction, State
from speck_flow.learn.training.soap import Soap
from speck_flow.learn.weight_names import WEIGHT_NAMES

CELL_PX = 8
VARIANTS = {
    "mingru32": (SimpleEncoder, MinGru, 32),
    "mingru64": (SimpleEncoder, MinGru, 64),
    "recurrent64": (SimpleEncoder, VanillaRnn, 64),
    "gru32": (SimpleEncoder, Gru, 32),
    "gru64": (SimpleEncoder, Gru, 64),
    "resnet_gru64": (ResidualEncoder, Gru, 64),
}


@dataclass(frozen=True)
class PaperOptions:
    """The recipe keys of `network: paper`."""

    variant: str = define_setting(
        "mingru32", "a row of the paper's Table I", one_of=tuple(VARIANTS)
    )
    spiking: bool = define_setting(
        False, "run the encoder in the chip's emulator instead of as ReLUs"
    )
    pooling_only: bool = define_setting(
        False, "freeze the encoder at 2x2 pooling, which trains faster"
    )
    symmetric: bool = define_setting(False, "tie the weights for rotation equivariance")
    encoder_rate: float = define_setting(0.1, "the encoder's fraction of learning_rate", (0, 1))
    events_per_s: float = define_setting(
        8e5, "the event rate that the cores must sustain", (1e3, 1e7)
    )
    bfloat16: bool = define_setting(False, "train in bfloat16: faster only with hardware support")

    def __post_init__(self) -> None:
        if VARIANTS[self.variant][0] is not SimpleEncoder and (self.spiking or self.pooling_only):
            raise UserError(
                f"the encoder of {self.variant} has biases and residual sums, so it supports "
                "neither spiking nor pooling_only",
                "use it as an ANN, or choose another variant",
            )
        if self.symmetric and not (self.pooling_only and VARIANTS[self.variant][1] is MinGru):
            raise UserError("symmetric needs pooling_only and a minGRU", "set symmetric to false")


class PaperNet(Network):
    """An encoder and a recurrent head. With `spiking` it is a hybrid, otherwise an ANN."""

    Options = PaperOptions
    weight_names = WEIGHT_NAMES["paper"]

    def __init__(self, options: PaperOptions) -> None:
        super().__init__(options)
        encoder, memory, channels = VARIANTS[options.variant]
        self.encoder = encoder(channels)
        self.head = PaperHead(memory(channels), channels)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.pool_px = 2 if options.pooling_only and not options.spiking else 1
        self._apply_encoder_options()

    def forward(self, counts: Tensor, state: State | None) -> tuple[Prediction, State]:
        """A hybrid's state is its hidden state, the ANN's hidden state, and the voltages."""
        cells = counts.shape[-1] * self.pool_px // CELL_PX
        empty = torch.zeros(len(counts), self.head.channels, cells, cells, device=counts.device)
        hidden, *hybrid_state = state or (empty, empty)
        penalties = {"rest": 0.5 * self.head.compute_zero_input_penalty()} if self.training else {}
        with torch.autocast(
            counts.device.type, torch.bfloat16, self.training and self.options.bfloat16
        ):
            if not self.options.spiking:
                flow_px, hidden = self._predict_flow(self._compute_features(counts), hidden)
                return Prediction(flow_px, penalties=penalties), (hidden,)
            ann_hidden, *voltages = hybrid_state
            spikes, next_voltages, load = self._encode_spikes(counts, voltages)
            flow_px, hidden = self._predict_flow(spikes, hidden)
            if self.training:
                ann_px, ann_hidden = self._predict_flow(self._compute_features(counts), ann_hidden)
                penalties |= {"agreement": compute_disagreement(ann_px, flow_px), "load": load}
        return Prediction(flow_px, penalties=penalties), (hidden, ann_hidden, *next_voltages)

    def supervised_loss(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        return compute_event_weighted_loss(prediction.flow_px, batch)

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        optimizer = Soap(self.parameter_groups(learning_rate))
        if self.options.symmetric:
            optimizer.register_step_pre_hook(lambda *_: symmetrize(self.head, gradients=True))
            optimizer.register_step_post_hook(lambda *_: symmetrize(self.head))
        return optimizer

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        memory = self.head.memory
        memory_rates: list[tuple[nn.Module, float]] = [(memory, 1)]
        if isinstance(memory, VanillaRnn):  # at the full rate the flow stays at zero
            memory_rates = [(memory.drive, 1), (memory.feedback, 0.1)]
        relative_rates = [
            (self.encoder, self.options.encoder_rate),
            *memory_rates,
            (self.head.hidden_conv, 1),
            (self.head.output_conv, 0.03),  # its output is scaled up
        ]
        return [
            {"params": list(part.parameters()), "lr": relative_rate * learning_rate}
            for part, relative_rate in relative_rates
        ]

    def start_from(self, model: Model) -> None:
        super().start_from(model)
        self._apply_encoder_options()

    def to_model(self, card: dict[str, Any]) -> Model:
        """With `ResidualEncoder` the model has no chip layers, and runs only in torch."""
        if not isinstance(self.encoder, SimpleEncoder):
            return Model([], b"", self.weights(), WINDOW_US, card)
        encoder = convert_to_chip_encoder(self.encoder)
        assign_cores(encoder)
        head = ConfidenceHead(self.head)
        state = head.create_initial_state(SENSOR_PX // CELL_PX)
        counts = torch.zeros_like(state["hidden"])
        graph = export_head_onnx(head, counts, state, ("flow_px", "confidence"))
        fold = UNSHUFFLE_FACTOR if self.options.pooling_only else 1
        return Model(encoder.to_records(), graph, self.weights(), WINDOW_US, card, fold)

    def _predict_flow(self, features: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        flow_px, hidden = self.head.unroll(features, hidden)
        return flow_px.unflatten(0, (-1, len(hidden))).transpose(0, 1), hidden

    def _compute_features(self, counts: Tensor) -> Tensor:
        if not self.options.pooling_only:
            return self.encoder(_flatten_windows(counts))
        if self.pool_px == 1:
            counts = counts[..., ::2, :] + counts[..., 1::2, :]
            counts = counts[..., ::2] + counts[..., 1::2]
        unshuffled = POOLING_GAIN * _flatten_windows(
            functional.pixel_unshuffle(counts, UNSHUFFLE_FACTOR)
        )
        padding_channels = self.head.channels - unshuffled.shape[1]
        return (
            functional.pad(unshuffled, (0, 0, 0, 0, 0, padding_channels))
            if padding_channels
            else unshuffled
        )

    def _encode_spikes(
        self, counts: Tensor, voltages: list[Tensor]
    ) -> tuple[Tensor, State, Tensor]:
        """Return the last layer's spikes, the next voltages, and the overload penalty.

        Each layer's spikes come from the emulator, with the gradient of a ReLU on the same input.
        """
        assert isinstance(self.encoder, SimpleEncoder)
        convolutions = self.encoder.convolutions
        is_trainable = self.training and convolutions[0].weight.requires_grad
        for convolution in convolutions if is_trainable else ():
            convolution.weight.data.clamp_(max=THRESHOLD)  # one spike in, at most one out
        encoder = convert_to_chip_encoder(self.encoder)
        at_threshold = not self.training or bool(torch.rand(()) < 0.5)
        layers, next_voltages = emulate_spike_counts(encoder, counts, voltages, at_threshold)
        if not is_trainable:
            return (
                _flatten_windows(layers[-1]),
                next_voltages,
                torch.zeros((), device=counts.device),
            )
        frames = [_flatten_windows(counts)]
        for convolution, spikes in zip(convolutions, layers, strict=True):
            relaxed = convolution(frames[-1]).relu()
            frames.append(_flatten_windows(spikes) + (relaxed - relaxed.detach()))
        budgets = [
            budget_per_s / self.options.events_per_s
            for budget_per_s in compute_spike_budgets_per_s(encoder)
        ]
        return (
            frames[-1],
            next_voltages,
            0.3 * compute_overload(frames[1:], frames[0].sum(), budgets),
        )

    def _apply_encoder_options(self) -> None:
        self.encoder.requires_grad_(self.options.encoder_rate > 0 and not self.options.pooling_only)
        if isinstance(self.encoder, SimpleEncoder) and self.options.pooling_only:
            self.encoder.initialize_as_pooling(weight_scale=0)


def _flatten_windows(counts: Tensor) -> Tensor:
    """Convert (batch, window, channel, row, column) to floats (window * batch, channel, ...)."""
    channels_last = counts.permute(1, 0, 3, 4, 2).to(
        torch.float32, memory_format=torch.contiguous_format
    )
    return channels_last.flatten(0, 1).permute(0, 3, 1, 2)
