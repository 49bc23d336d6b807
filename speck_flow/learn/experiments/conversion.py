"""Converts the paper's ANN to a hybrid: plain conversion, calibration, then fine-tuning."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from speck_flow.chip.emulator import Emulator
from speck_flow.chip.throughput import compute_spike_budgets_per_s
from speck_flow.core.signals import Events
from speck_flow.errors import UserError
from speck_flow.evaluation.sequences import Sequences
from speck_flow.flow.model import Model, save_model
from speck_flow.learn.models.paper.chip_conversion import THRESHOLD, convert_to_chip_encoder
from speck_flow.learn.models.paper.encoders import SimpleEncoder
from speck_flow.learn.models.paper.network import PaperNet, PaperOptions
from speck_flow.learn.networks import load_network
from speck_flow.learn.training.recipe import expand_stages
from speck_flow.learn.training.recipe_runner import run_recipe
from speck_flow.learn.training.stage import Stage
from speck_flow.sim.clips import sample_training_clip

CALIBRATION_EVENTS = 1_000_000  # in total, divided among the recordings
CALIBRATION_CLIPS, CLIP_WINDOWS = 16, 20
CALIBRATION_PASSES = 2  # the spike count is only approximately linear in the gain
UNCONSTRAINED_OPTIONS = {"pooling_only": False, "symmetric": False, "bfloat16": False}
CLIP_FINE_TUNING_DEFAULTS = {  # recordings use the defaults in training/stage.py
    "clips": 128,
    "windows": 100,
    "crop_px": 64,
    "batch": 6,
    "unroll": 20,
    "steps": 400,
    "learning_rate": 0.001,
}


def iter_conversion_steps(
    model: Model, recordings: Sequences, overrides: Mapping[str, Any], work_directory: Path
) -> Iterator[tuple[str, Model]]:
    """Yield the name and the model of each step: "plain", "calibrated" and "tuned".

    Args:
        model: A trained paper network.
        recordings: Data for calibration and fine-tuning. If empty, simulated clips are used.
        overrides: Recipe settings for the fine-tuning, and optionally `events_per_s`.
        work_directory: Holds cached data, logs and checkpoints.
    """
    rate_override = {name: overrides[name] for name in overrides.keys() & {"events_per_s"}}
    net = load_network(model, **UNCONSTRAINED_OPTIONS, **rate_override)
    assert isinstance(net, PaperNet)
    last_stage = expand_stages(model.card.get("recipe") or {})[-1]
    speeds = {
        name: last_stage[name] for name in last_stage.keys() & {"slowest_px_s", "fastest_px_s"}
    }
    settings = {
        **({} if recordings else CLIP_FINE_TUNING_DEFAULTS | speeds),
        **overrides,
        "spiking": True,
    }
    Stage.from_settings(settings, PaperOptions, asdict(net.options), True)  # fail early
    card = model.card | {"options": asdict(net.options)}
    yield "plain", net.to_model(card | {"converted": {"until": "plain"}})
    calibrate_encoder(net, _collect_calibration_events(recordings))
    calibrated = net.to_model(card | {"converted": {"until": "calibrated"}})
    yield "calibrated", calibrated

    with TemporaryDirectory() as directory:
        save_model(calibrated, start_path := Path(directory) / "calibrated.npz")
        tuned = run_recipe(settings | {"start_from": str(start_path)}, work_directory)
    history = {"converted": {"until": "tuned", "recipe": tuned.card["recipe"]}}
    yield "tuned", replace(tuned, card=tuned.card | {"recipe": card.get("recipe")} | history)


@torch.no_grad()
def calibrate_encoder(net: PaperNet, windows: Sequence[Events]) -> None:
    """Scale each encoder layer in place until its spike rate meets the next core's budget.

    More spikes quantise a ReLU more finely. The next layer is scaled inversely, so the ANN's flow
    is unchanged. No weight may exceed the threshold, since a neuron fires at most once per input.

    Args:
        net: A network with a `SimpleEncoder`.
        windows: Calibration events, taken to arrive at `net.options.events_per_s`.
    """
    assert isinstance(net.encoder, SimpleEncoder)
    weights = [layer.weight for layer in (*net.encoder.convolutions, net.head.memory.drive)]
    duration_s = sum(map(len, windows)) / net.options.events_per_s
    for index, budget_per_s in enumerate(
        compute_spike_budgets_per_s(convert_to_chip_encoder(net.encoder))
    ):
        weight, next_weight = weights[index : index + 2]
        if weight.max() <= 0:
            raise UserError(f"layer {index + 1} of the encoder can never fire", "train it again")
        for _ in range(CALIBRATION_PASSES):
            encoder = convert_to_chip_encoder(net.encoder)
            emulator = Emulator(replace(encoder, layers=encoder.layers[: index + 1]))
            spike_count = sum(len(emulator.step(events).t_us) for events in windows)
            gain = min(
                budget_per_s * duration_s / max(spike_count, 1), THRESHOLD / weight.max().item()
            )
            weight *= gain
            next_weight /= gain


def _collect_calibration_events(recordings: Sequences) -> list[Events]:
    streams: list[Iterable[Events]] = [
        (window.events for window, _ in open_stream()) for open_stream in recordings.values()
    ]
    for index in range(0 if recordings else CALIBRATION_CLIPS):
        rng = np.random.default_rng([12, index])
        streams.append(
            events for _, events, _ in sample_training_clip(rng, CLIP_WINDOWS).render_windows(rng)
        )
    windows = []
    for stream in streams:
        remaining_count = CALIBRATION_EVENTS // len(streams)
        for events in filter(len, stream):
            windows.append(events)
            if (remaining_count := remaining_count - len(events)) <= 0:
                break
    return windows
