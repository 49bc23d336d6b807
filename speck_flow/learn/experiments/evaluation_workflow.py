"""The workflow of `speck-flow evaluate`. It validates its inputs before it imports torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from speck_flow.errors import UserError
from speck_flow.evaluation.sequences import open_recorded_sequences
from speck_flow.events.discovery import find_recordings
from speck_flow.events.options import ReadOptions
from speck_flow.flow.flow_files import attach_ground_truth
from speck_flow.flow.model import load_model


def evaluate_model(
    model_name: str,
    recordings: Sequence[str],
    read_options: ReadOptions,
    truth_path: Path | None,
    seed_count: int,
) -> dict[str, Any]:
    """Score a model as an ANN and as a hybrid, and return the report.

    Args:
        model_name: A shipped model's name, or a model file.
        recordings: Event files or directories. If empty, the simulated test floors are used.
        read_options: How to read `recordings`.
        truth_path: The ground-truth flow of a single recording, in `estimate`'s HDF5 layout.
        seed_count: Runs of each simulated case on each floor.
    """
    paths = find_recordings(recordings)
    if truth_path and len(paths) != 1:
        raise UserError("--truth belongs to one recording", "give exactly one")
    model = load_model(model_name)

    import torch

    from speck_flow.learn.experiments.evaluation import ModelEvaluator

    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    evaluator = ModelEvaluator(model)
    if not paths:
        return evaluator.score_simulated_floors(seed_count)
    accumulators = {}
    for name, open_stream in open_recorded_sequences(paths, read_options, model.window_us).items():
        stream = open_stream()
        stream_with_truth = (
            attach_ground_truth((window for window, _ in stream), truth_path)
            if truth_path
            else stream
        )
        accumulators[name] = [evaluator.score_stream(stream_with_truth)]
    return evaluator.build_report(accumulators)
