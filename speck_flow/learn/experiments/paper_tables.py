"""Reproduces the paper's Table I (six networks) and Table II (ANN against hybrid)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from speck_flow.errors import UserError
from speck_flow.evaluation.scores import summarize_metrics
from speck_flow.evaluation.sequences import Sequences
from speck_flow.evaluation.tables import format_markdown_table
from speck_flow.flow.model import Model
from speck_flow.learn.experiments.evaluation import ModelEvaluator
from speck_flow.sim.trials import WARM_UP_WINDOWS

Scores = dict[str, dict[str, float | None]]  # by sequence, then by metric

AGREEMENT_COLUMNS = {
    "ann_to_hybrid_aee_px": "ANN to hybrid",
    "random_to_hybrid_aee_px": "Random to hybrid",
    "aee_ratio": "Ratio",
    "hybrid_to_truth_aee_px": "Hybrid to truth",
}


def score_ann(model: Model, sequences: Sequences) -> Scores:
    """Return the RSAT and AEE of `model` as an ANN on `sequences`: a row of Table I."""
    return {
        name: {score: metrics["ann"][score] for score in ("rsat", "aee_px")}
        for name, metrics in _summarize_sequences(replace(model, encoder=[]), sequences).items()
    }


def score_agreement(model: Model, sequences: Sequences) -> Scores:
    """Return the AEE between the forms of `model` on `sequences`: rows of Table II."""
    scores = {}
    for name, metrics in _summarize_sequences(model, sequences).items():
        against = metrics["against_hybrid"]
        ann_px, random_px = (against[field]["aee_px"] for field in ("ann", "random"))
        values = ann_px, random_px, against["aee_ratio"], metrics["hybrid"]["aee_px"]
        scores[name] = dict(zip(AGREEMENT_COLUMNS, values, strict=True))
    return scores


def format_variants_table(variants: Mapping[str, Mapping[str, Any]]) -> str:
    """Format Table I. Each of `variants` has `parameters`, and `sequences` from `score_ann`."""
    first = next(iter(variants.values()))["sequences"]
    columns = [(name, "rsat", f"RSAT, {name}") for name in first]
    columns += [(name, "aee_px", f"AEE, {name}") for name in first if first[name]["aee_px"]]
    rows = [
        [variant, f"{result['parameters']:,}"]
        + [_format_number(result["sequences"][name][score]) for name, score, _ in columns]
        for variant, result in variants.items()
    ]
    return format_markdown_table(["Variant", "Parameters", *(title for *_, title in columns)], rows)


def format_agreement_table(steps: Mapping[str, Scores]) -> str:
    """Format Table II from `steps`, the agreement scores by conversion step."""
    rows = [
        [name, step, *map(_format_number, scores[name].values())]
        for name in next(iter(steps.values()))
        for step, scores in steps.items()
    ]
    return format_markdown_table(["AEE, px a window", "Step", *AGREEMENT_COLUMNS.values()], rows)


def _summarize_sequences(model: Model, sequences: Sequences) -> dict[str, dict[str, Any]]:
    evaluator, summaries = ModelEvaluator(model), {}
    for name, open_stream in sequences.items():
        accumulator = evaluator.score_stream(open_stream(), WARM_UP_WINDOWS)
        if not accumulator.window_count:
            raise UserError(f"{name} is too short to score", "give a recording of over 0.3 s")
        summaries[name] = summarize_metrics([accumulator])
    return summaries


def _format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
