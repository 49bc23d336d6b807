"""Quantisation-aware training: a short final stage with a quantised forward pass."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from speck_flow.errors import UserError
from speck_flow.flow.firenet.description import FloatFireNet
from speck_flow.flow.model import Model, save_model
from speck_flow.learn.models.firenet.network import FireNet
from speck_flow.learn.networks import load_network
from speck_flow.learn.training.recipe import Recipe, apply_overrides, expand_stages
from speck_flow.learn.training.recipe_runner import run_recipe

STEPS = 1000
LEARNING_RATE_FACTOR = 0.1  # relative to the last stage's learning rate


def train_quantization_aware(
    model: Model,
    thresholds: np.ndarray,
    mode: str,
    overrides: Mapping[str, Any],
    work_directory: Path,
) -> Model:
    """Repeat the model's last training stage for `STEPS` steps at a reduced learning rate.

    Args:
        model: A float FireNet whose card holds its recipe.
        thresholds: Integer thresholds from calibration, (layer, channel).
        mode: What the forward pass quantises: "weights" or "neurons".
        overrides: Recipe settings that replace the stage's.
        work_directory: Holds cached data, logs and checkpoints.
    """
    if model.card.get("network") != "firenet" or "recipe" not in model.card:
        raise UserError("--aware needs a model made by `speck-flow train`", "omit --aware")
    net = _load_firenet(model)
    net.set_integer_thresholds(thresholds)
    last_stage = expand_stages(model.card["recipe"])[-1]
    if last_stage.get("recordings") and "recordings" not in overrides:
        raise UserError("this model was trained on recordings", "give them again with --recordings")
    if last_stage.get("recordings"):
        last_stage = {"guarded": False, **last_stage}  # the baseline would be already quantised
    learning_rate = LEARNING_RATE_FACTOR * last_stage.get("learning_rate", Recipe.learning_rate)
    settings = apply_overrides(
        last_stage | {"steps": STEPS, "learning_rate": learning_rate}, overrides
    )
    torch.set_flush_denormal(True)
    with TemporaryDirectory() as directory:
        start_path = Path(directory) / "calibrated.npz"
        save_model(net.to_model(model.card), start_path)
        return run_recipe(
            settings | {"start_from": str(start_path), "quantised": mode}, work_directory
        )


def extract_float_net(model: Model) -> FloatFireNet:
    """Return the latent float weights of a quantisation-aware `model` as a network."""
    return _load_firenet(model).to_description()


def _load_firenet(model: Model) -> FireNet:
    net = load_network(model)
    assert isinstance(net, FireNet)
    return net
