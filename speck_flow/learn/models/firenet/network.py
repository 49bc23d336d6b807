"""LIF FireNet (Hagenaars et al., 2021) in torch: one resolution throughout, and a 1x1 head."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speck_flow.core.settings import define_setting
from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError
from speck_flow.flow.firenet.description import (
    DITHER_STEP,
    MAX_COUNT,
    FloatFireNet,
    IntegerFireNet,
    ReadoutSettings,
)
from speck_flow.flow.firenet.quantization import quantize_with_thresholds
from speck_flow.flow.model import Model
from speck_flow.flow.pipeline import build_firenet_model
from speck_flow.learn.data.batch import Batch
from speck_flow.learn.losses.firenet import compute_event_weighted_loss
from speck_flow.learn.models.firenet import lif, lif_cpu
from speck_flow.learn.models.firenet.layer import (
    ROTATION_COUNT,
    LayerConstants,
    LifLayer,
    apply_straight_through,
    quantize_constants,
    to_float_layer,
)
from speck_flow.learn.network import Network, Prediction, State
from speck_flow.learn.training.soap import Soap
from speck_flow.learn.weight_names import WEIGHT_NAMES

RESOLUTIONS = (32, 64, 128, 256)
HEAD_STEP_PX = 4.0  # flow per unit of a trainable head weight
SILENCE_WEIGHT = 3.0
LEAK_RATE_FACTOR = 4.0  # times the learning rate: leaks are logits, with a wider range


@dataclass(frozen=True)
class FireNetOptions:
    """The recipe keys of `network: firenet`."""

    channels: int = define_setting(32, "channels in every layer", (4, 32))
    resolution: int = define_setting(128, "side of the input: 32, 64, 128 or 256", (32, 256))
    depth: int = define_setting(7, "number of spiking layers", (2, 12))
    recurrence: bool = define_setting(True, "two layers also convolve their own previous spikes")
    through_time: bool = define_setting(True, "backpropagate through the windows of a step")
    symmetric: bool = define_setting(True, "tie the weights for rotation equivariance")
    start: str = define_setting(
        "spread", "the initialization scheme", one_of=("spread", "published")
    )
    flow_scale_px: float = define_setting(16.0, "the largest flow, in pixels per window", (1, 1024))
    pixel_weight: float = define_setting(0.3, "weight of the per-pixel loss term", (0, 100))
    slow_px: float = define_setting(
        0.2, "errors are relative to a clip's speed plus this", (0.01, 100)
    )
    least_rate: float = define_setting(
        0.05, "penalize a lower firing rate in the last layer", (0, 1)
    )
    soap: bool = define_setting(False, "optimise with SOAP instead of Adam")
    bfloat16: bool = define_setting(False, "train the convolutions in bfloat16")
    quantised: str = define_setting(
        "none", "what is quantized", one_of=("none", "weights", "neurons")
    )
    blur_cells: float = define_setting(ReadoutSettings.blur_cells, "the readout's blur", (0, 16))
    memory_windows: float = define_setting(
        ReadoutSettings.memory_windows, "the readout's memory", (0, 100)
    )
    half_sure_events: float = define_setting(
        ReadoutSettings.half_sure_events,
        "events at which the readout's confidence is 0.5",
        (1e-3, 1e3),
    )

    def __post_init__(self) -> None:
        if self.resolution not in RESOLUTIONS:
            raise UserError(f"resolution is {self.resolution}", "give 32, 64, 128 or 256")
        if self.symmetric and self.channels % ROTATION_COUNT:
            raise UserError(
                f"channels is {self.channels}", "give a multiple of 4, or set symmetric to false"
            )


class FireNet(Network):
    """The state is each layer's voltage, followed by the dither of quantized neurons."""

    Options = FireNetOptions
    weight_names = WEIGHT_NAMES["firenet"]

    def __init__(self, options: FireNetOptions) -> None:
        super().__init__(options)
        self.pool_px = max(SENSOR_PX // options.resolution, 1)
        self.side_px = options.resolution * self.pool_px
        channels, published = options.channels, options.start == "published"
        recurrent_indices = (1, 1 + (options.depth - 1) // 2) if options.recurrence else ()
        self.layers = nn.ModuleList(
            LifLayer(
                channels if i else 2, channels, i in recurrent_indices, options.symmetric, published
            )
            for i in range(options.depth)
        )
        self.head_weight = nn.Parameter(0.05 * torch.randn(2, channels))
        self.head_bias = nn.Parameter(torch.zeros(2), requires_grad=not options.symmetric)

    def forward(self, counts: Tensor, state: State | None) -> tuple[Prediction, State]:
        options, (batch, windows, _, rows, columns) = self.options, counts.shape
        layers, weight, bias = self._compute_constants()
        if state is None:
            voltage = weight.new_zeros(batch, options.channels, rows, columns)
            state = (*[voltage] * len(layers), weight.new_zeros(batch))
        steps = torch.arange(windows + 1, device=counts.device)[:, None]
        dither = (state[-1] + DITHER_STEP * steps) % 256
        # Each window rounds the previous window's voltage, so it uses the previous dither.
        rounding = (
            (dither[:-1] - DITHER_STEP) % 256 / 256 if options.quantised == "neurons" else None
        )
        if options.quantised != "none":
            counts = counts.clamp(max=MAX_COUNT)
        # Sums of rounded weights are exact only in float32.
        use_bfloat16 = options.bfloat16 and options.quantised == "none"
        dtype = torch.bfloat16 if use_bfloat16 else torch.float32
        scan = lif_cpu.scan if counts.is_cpu else lif.scan

        def to_channels_last(images: Tensor) -> Tensor:
            return images.to(dtype).contiguous(memory_format=torch.channels_last)

        # Layer by layer, so that one convolution call covers all windows.
        spikes, voltages = to_channels_last(counts.transpose(0, 1).flatten(0, 1)), []
        for layer, voltage in zip(layers, state, strict=False):
            current = functional.conv2d(spikes, to_channels_last(layer.weight), padding=1)
            recurrent = None if layer.recurrent is None else to_channels_last(layer.recurrent)
            neurons = lif.NeuronParameters(
                layer.leak, layer.threshold, recurrent, options.through_time, layer.unit, rounding
            )
            spikes, voltage = scan(current.unflatten(0, (windows, batch)), voltage, neurons)
            spikes = spikes.flatten(0, 1)
            voltages.append(voltage)
        weight = functional.pad(weight, (0, 0, 0, 1), value=1 / options.channels)  # firing rate
        sums = functional.linear(spikes.movedim(1, -1), weight.to(dtype))
        sums = sums.view(windows, batch, rows, columns, 3).permute(1, 0, 4, 2, 3)
        sums, rate = sums.contiguous().float().split(2, dim=2)
        flow_px = options.flow_scale_px * (sums + bias[:, None, None]).tanh()
        # Early in training, a silent last layer lowers the loss but stops all gradients.
        silence = SILENCE_WEIGHT * (options.least_rate - rate.mean()).relu()
        return Prediction(flow_px, None, {"silence": silence}), (*voltages, dither[-1])

    def supervised_loss(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        losses = compute_event_weighted_loss(
            prediction.flow_px, batch, self.pool_px, self.options.slow_px
        )
        return {**losses, "pixel": self.options.pixel_weight * losses["pixel"]}

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        trainable = {name: item for name, item in self.named_parameters() if item.requires_grad}
        leaks = [trainable.pop(name) for name in list(trainable) if name.endswith("leak")]
        return [
            {"params": list(trainable.values()), "lr": learning_rate},
            {"params": leaks, "lr": LEAK_RATE_FACTOR * learning_rate},
        ]

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        if self.options.soap:
            return Soap(self.parameter_groups(learning_rate))
        return super().optimiser(learning_rate)

    def start_from(self, model: Model) -> None:
        super().start_from(model)
        if isinstance(model.firenet, FloatFireNet):
            self.load_description(model.firenet)  # the raw parameters behind tied weights diverge

    def to_model(self, card: dict[str, Any]) -> Model:
        net = self.to_description()
        firenet = net if self.options.quantised == "none" else self._quantize(net)
        return build_firenet_model(firenet, self.weights(), card)

    @torch.no_grad()
    def to_description(self) -> FloatFireNet:
        """Return the unquantized network in the engine's format."""
        options = self.options
        weight, bias = (item.detach().cpu().numpy() for item in self._compute_head())
        return FloatFireNet(
            tuple(to_float_layer(layer.compute_constants()) for layer in self._get_layers()),
            weight,
            None if options.symmetric else bias,
            options.flow_scale_px,
            options.resolution,
            self.pool_px,
            ReadoutSettings(options.blur_cells, options.memory_windows, options.half_sure_events),
        )

    @torch.no_grad()
    def load_description(self, net: FloatFireNet) -> None:
        """Set the parameters from `net`, which must have the same sizes."""
        for layer, values in zip(self._get_layers(), net.layers, strict=True):
            layer.load_float_layer(values)
        scale = self.options.flow_scale_px / HEAD_STEP_PX
        self.head_weight.copy_(torch.tensor(net.head_weight) * scale)
        self.head_bias.copy_(torch.tensor(0 if net.head_bias is None else net.head_bias) * scale)

    @torch.no_grad()
    def set_integer_thresholds(self, thresholds: np.ndarray) -> None:
        """Set calibrated integer `thresholds` (layer, channel); tied channels get the median."""
        for layer, integer_thresholds in zip(
            self._get_layers(), torch.tensor(thresholds), strict=True
        ):
            medians = (
                integer_thresholds.view(-1, layer.group_size)
                .median(1)
                .values.repeat_interleave(layer.group_size)
            )
            layer.threshold.copy_(layer.compute_constants().threshold / medians.clamp(max=1))
            layer.integer_thresholds.copy_(medians.clamp(min=1))

    def _get_layers(self) -> list[LifLayer]:
        return [layer for layer in self.layers if isinstance(layer, LifLayer)]

    def _compute_head(self) -> tuple[Tensor, Tensor]:
        weight, scale = self.head_weight, HEAD_STEP_PX / self.options.flow_scale_px
        if not self.options.symmetric:
            return weight * scale, self.head_bias * scale
        rotations = torch.tensor([1, -1j, -1, 1j], device=weight.device)
        vectors = torch.complex(weight[0], weight[1]).view(-1, ROTATION_COUNT)
        vectors = ((vectors / rotations).mean(1, keepdim=True) * rotations).flatten()
        return torch.stack([vectors.real, vectors.imag]) * scale, torch.zeros_like(self.head_bias)

    def _quantize(self, net: FloatFireNet) -> IntegerFireNet:
        return quantize_with_thresholds(
            net, np.stack([item.integer_thresholds.cpu() for item in self._get_layers()])
        )

    def _compute_constants(self) -> tuple[list[LayerConstants], Tensor, Tensor]:
        layers, (weight, bias) = (
            [layer.compute_constants() for layer in self._get_layers()],
            self._compute_head(),
        )
        if self.options.quantised == "none":
            return layers, weight, bias
        net = self._quantize(self.to_description())
        if net.head_bias is not None:
            bias = apply_straight_through(bias, torch.tensor(net.head_bias * net.head_step))
        weight = apply_straight_through(weight, torch.tensor(net.head_weight * net.head_step))
        return (
            [quantize_constants(*item) for item in zip(layers, net.layers, strict=True)],
            weight,
            bias,
        )
