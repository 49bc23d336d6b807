"""A network small enough to train in a test, and recordings with known motion.

As a script it runs `speck-flow train` with that network. It writes each rank's weights and
step count to $TOY_LOG, and is killed at step $TOY_KILL.
"""

import json
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from speck_flow.cli.main import main
from speck_flow.core.settings import define_setting
from speck_flow.core.signals import WINDOW_US, Events
from speck_flow.flow.model import Model
from speck_flow.learn import networks
from speck_flow.learn.network import Network, Prediction
from speck_flow.learn.training import distributed

TOY_IMPORT_PATH = "support.toy_training:ToyNetwork"
TOY_RECIPE = {"network": "toy", "clips": 4, "windows": 30, "batch": 2, "unroll": 5, "crop_px": 32}


@dataclass(frozen=True)
class ToyOptions:
    side: int = define_setting(128, "side of the input image, in px")


class ToyNetwork(Network):
    """Predicts one learned velocity plus a small linear function of the counts."""

    Options = ToyOptions
    pool_px = 2

    def __init__(self, options):
        super().__init__(options)
        self.side_px = options.side
        self.velocity_px = nn.Parameter(torch.tensor([0.3, -0.1]))
        self.mix = nn.Parameter(torch.randn(2, 2))
        self.steps = 0

    def forward(self, counts, state):
        self.steps += self.training
        if str(self.steps) == os.environ.get("TOY_KILL"):
            os.kill(os.getpid(), signal.SIGKILL)
        cells = functional.avg_pool2d(counts.flatten(0, 1).float(), 4)
        projected = torch.einsum("oi,niyx->noyx", self.mix, cells).unflatten(0, counts.shape[:2])
        return Prediction(self.velocity_px[:, None, None] + 0.01 * projected), (
            cells[: len(counts)],
        )

    def to_model(self, card):
        if log_directory := os.environ.get("TOY_LOG"):
            record = {"steps": self.steps, "mix": self.mix.tolist()}
            Path(log_directory, f"rank{distributed.get_rank()}.json").write_text(json.dumps(record))
        return Model([], b"", self.weights(), WINDOW_US, card)


def generate_moving_dots(velocity_px, window_count, side_px=128, dots=60, seed=0):
    """Generate dots that move at `velocity_px` per window, wrap, and fire six times a window."""
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, window_count, 6 * dots * window_count))
    dot = rng.integers(dots, size=len(t))
    xy = rng.uniform(0, side_px, (dots, 2))[dot] + t[:, None] * velocity_px
    x, y = (xy.T % side_px).astype(np.uint16)
    return Events((t * WINDOW_US).astype(np.int64), x, y, (dot % 2).astype(np.uint8))


def save_events(path, events, side_px=128):
    """Write `events` to the `.npz` file `path`, and return the path as a string."""
    columns = {"t": events.t_us, "x": events.x, "y": events.y, "p": events.polarity}
    np.savez(path, **columns, width=side_px, height=side_px)
    return str(path)


if __name__ == "__main__":
    networks.NETWORKS["toy"] = TOY_IMPORT_PATH
    sys.exit(main(["train", *sys.argv[1:]]))
