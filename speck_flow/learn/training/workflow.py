"""The workflow of `speck-flow train`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from speck_flow.core.files import check_writable
from speck_flow.errors import UserError
from speck_flow.flow.model import Model, save_model
from speck_flow.learn.training import distributed
from speck_flow.learn.training.recipe import apply_overrides, expand_stages, read_recipe
from speck_flow.learn.training.recipe_runner import run_recipe
from speck_flow.learn.training.stage import resolve_recordings


def train_and_save(
    recipe: str | None, overrides: Mapping[str, Any], output_path: Path, work_directory: Path
) -> Model | None:
    """Train a model, on one process or under torchrun, and save it from rank 0.

    Args:
        recipe: A shipped recipe's name, a YAML file, or None for the default settings.
        overrides: Settings that replace the recipe's in every stage.
        output_path: The model file to write.
        work_directory: Holds cached data, logs and checkpoints.

    Returns:
        The saved model on rank 0, and None on the other ranks.
    """
    check_writable(output_path)
    settings = apply_overrides(read_recipe(recipe) if recipe else {}, overrides)
    for stage in expand_stages(settings):
        if output_path.resolve() in (path.resolve() for path in resolve_recordings(stage)):
            raise UserError(
                f"--out would overwrite the recording {output_path}", "give another name"
            )
    torch.set_flush_denormal(True)
    with distributed.join_process_group():
        model = run_recipe(settings, work_directory)
        if distributed.get_rank() != 0:
            return None
        save_model(model, output_path)
    return model


def format_held_out_scores(held_out: Mapping[str, Any]) -> str:
    """Describe a model card's `held_out` entry, with a warning if RSAT did not improve."""
    before, after = held_out["before"]["rsat"], held_out["after"]["rsat"]
    lines = [f"RSAT on the held-out part: {before:.4f} before, {after:.4f} after"]
    if not held_out["step"]:
        reason = "no checkpoint had a lower RSAT"
        if regression := held_out["refused"]:
            reason = f"each checkpoint with a lower RSAT was rejected: {regression}"
        lines.append(f"RSAT DID NOT IMPROVE, so the model keeps its starting weights ({reason}).")
    elif after >= before:
        lines.append("RSAT DID NOT IMPROVE. Train for longer, or change learning_rate.")
    if after >= 1:
        lines.append(
            "An RSAT of 1 or more is a poor measure of flow accuracy. "
            "Record faster motion, over 50 px/s, on a lit and patterned floor."
        )
    return "\n".join(lines)
