"""The workflow of `speck-flow paper-tables`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from speck_flow.errors import UserError
from speck_flow.evaluation.sequences import make_simulated_sequences, open_recorded_sequences
from speck_flow.events.discovery import find_recordings
from speck_flow.events.options import ReadOptions
from speck_flow.flow.model import save_model
from speck_flow.learn.experiments.conversion import iter_conversion_steps
from speck_flow.learn.experiments.paper_tables import (
    format_agreement_table,
    format_variants_table,
    score_agreement,
    score_ann,
)
from speck_flow.learn.models.paper.network import VARIANTS
from speck_flow.learn.training.recipe import apply_overrides, read_recipe
from speck_flow.learn.training.recipe_runner import run_recipe


def train_and_score_variants(
    recipe: str,
    overrides: Mapping[str, Any],
    *,
    variant_names: Sequence[str] | None,
    training_recordings: Sequence[str],
    test_recordings: Sequence[str],
    read_options: ReadOptions,
    output_directory: Path,
    work_directory: Path,
) -> dict[str, Any]:
    """Train the paper's networks with one recipe, and convert the first to a hybrid.

    Args:
        recipe: A shipped recipe's name or a YAML file.
        overrides: Settings that replace the recipe's, and those of the conversion's fine-tuning.
        variant_names: The networks to train, or None for all six.
        training_recordings: Calibration data for the conversion. If empty, it uses simulation.
        test_recordings: Scored in addition to the simulated sequences.
        read_options: How to read the recordings.
        output_directory: Receives the model files.
        work_directory: Holds cached data, logs and checkpoints.

    Returns:
        The data of Table I under "variants", and of Table II under "steps".
    """
    settings = apply_overrides(read_recipe(recipe), overrides)
    if settings.get("network") != "paper" or settings.keys() & {"variant", "start_from"}:
        raise UserError(
            f"the recipe {recipe} must set network: paper, and neither variant nor start_from",
            "give a recipe like paper-tables",
        )
    names = variant_names or list(VARIANTS)
    if unknown := [name for name in names if name not in VARIANTS]:
        raise UserError(f"there is no variant {unknown[0]}", f"choose from: {', '.join(VARIANTS)}")
    sequences = make_simulated_sequences() | open_recorded_sequences(
        find_recordings(test_recordings), read_options
    )
    training_sequences = open_recorded_sequences(find_recordings(training_recordings), read_options)
    output_directory.mkdir(parents=True, exist_ok=True)

    torch.set_flush_denormal(True)
    variants: dict[str, Any] = {}
    step_scores = {}
    for name in names:
        ann = run_recipe(apply_overrides(settings, {"variant": name}), work_directory)
        save_model(ann, output_directory / f"{name}.npz")
        parameter_count = sum(weight.size for weight in ann.weights.values())
        variants[name] = {"parameters": parameter_count, "sequences": score_ann(ann, sequences)}
        if name == names[0] and ann.encoder:
            steps = iter_conversion_steps(ann, training_sequences, overrides, work_directory)
            for step, hybrid in steps:
                save_model(hybrid, output_directory / f"{name}-{step}.npz")
                step_scores[step] = score_agreement(hybrid, sequences)
    return {"variants": variants, "steps": step_scores}


def format_paper_tables(report: Mapping[str, Any]) -> str:
    """Format the `report` of `train_and_score_variants` as Table I and, if present, Table II."""
    tables = [format_variants_table(report["variants"])]
    if report["steps"]:
        tables.append(format_agreement_table(report["steps"]))
    return "\n\n".join(tables)
