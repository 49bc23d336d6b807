"""Define a network, train it for a few steps, save it, and run it in the flow estimator.

    python examples/custom_network.py OUTPUT_DIRECTORY

A few steps show the interface but do not give a useful model. To train for longer, put
`network: custom_network:TinyFlowNet` in a recipe and run:

    PYTHONPATH=examples speck-flow train recipe.yaml --out tiny.npz

The model file contains the network as ONNX, so running or flying it does not need this module.
To fine-tune it, name the network in the recipe again: a model file never imports a module.
"""

import argparse
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from speck_flow import load_model
from speck_flow.chip.encoder import build_pooling_encoder
from speck_flow.core.settings import define_setting
from speck_flow.core.signals import SENSOR_PX, WINDOW_US
from speck_flow.flow.model import Model, save_model
from speck_flow.flow.pipeline import FlowPipeline
from speck_flow.learn.models.onnx_export import export_head_onnx
from speck_flow.learn.network import Network, Prediction, State
from speck_flow.learn.training.recipe_runner import run_recipe
from speck_flow.sim.trials import Trial

# The chip sums 2x2 pixels, and stacks 4x4 such sums per polarity as the channels of one cell.
POOL_PX = 2
UNSHUFFLE_FACTOR = 4
CHANNEL_COUNT = 2 * UNSHUFFLE_FACTOR**2
GRID_SIZE = SENSOR_PX // (POOL_PX * UNSHUFFLE_FACTOR)


@dataclass(frozen=True)
class TinyOptions:
    """Each field becomes a recipe key."""

    hidden_channels: int = define_setting(16, "channels of the hidden layer", (1, 256))


class TinyHead(nn.Module):
    """The host part: compares one window's spike counts with their moving average."""

    def __init__(self, hidden_channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(2 * CHANNEL_COUNT, hidden_channels, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(hidden_channels, 3, 1),
        )

    def forward(self, spikes: Tensor, average: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the flow in pixels per window, the confidence, and the next `average`."""
        maps = self.layers(torch.cat([spikes, average], 1))
        return maps[:, :2], maps[:, 2].sigmoid(), torch.lerp(average, spikes, 0.3)


class TinyFlowNet(Network):
    """Fixed pooling on the chip, followed by `TinyHead` on the host."""

    Options = TinyOptions
    pool_px = POOL_PX

    def __init__(self, options: TinyOptions) -> None:
        super().__init__(options)
        self.head = TinyHead(options.hidden_channels)

    def forward(self, counts: Tensor, state: State | None) -> tuple[Prediction, State]:
        spikes = functional.pixel_unshuffle(counts.float(), UNSHUFFLE_FACTOR)
        (average,) = state or (torch.zeros_like(spikes[:, 0]),)
        flows_px, confidences = [], []
        for window_spikes in spikes.unbind(1):
            flow_px, confidence, average = self.head(window_spikes, average)
            flows_px.append(flow_px)
            confidences.append(confidence)
        return Prediction(torch.stack(flows_px, 1), torch.stack(confidences, 1)), (average,)

    def to_model(self, card: dict[str, Any]) -> Model:
        spikes = torch.zeros(1, CHANNEL_COUNT, GRID_SIZE, GRID_SIZE)
        state = {"average": torch.zeros_like(spikes)}
        graph = export_head_onnx(self.head, spikes, state, ["flow_px", "confidence"])
        chip_layers = build_pooling_encoder(POOL_PX).to_records()
        return Model(chip_layers, graph, self.weights(), WINDOW_US, card, UNSHUFFLE_FACTOR)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train, save and run a custom network.")
    parser.add_argument("output_directory", type=Path, help="receives the model and training files")
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir(parents=True, exist_ok=True)

    recipe = {
        "network": f"{__name__}:TinyFlowNet",
        "hidden_channels": 8,
        "clips": 4,
        "windows": 30,
        "batch": 2,
        "unroll": 5,
        "steps": 5,
    }
    model_path = output_directory / "tiny.npz"
    save_model(run_recipe(recipe, output_directory), model_path)

    windows = (window for window, _ in islice(Trial("peaks", "planks", 0).render_windows(), 10))
    for _, mean_flow in FlowPipeline(load_model(model_path)).read(windows):
        print(f"u = {mean_flow.u_px_s:.1f} px/s, v = {mean_flow.v_px_s:.1f} px/s")


if __name__ == "__main__":
    main()
