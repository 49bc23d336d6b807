"""The workflow of `speck-flow mvsec`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from speck_flow.errors import UserError
from speck_flow.evaluation.mvsec import CROP_PX, SEQUENCES, SPANS, find_sequences, score_mvsec
from speck_flow.evaluation.tables import format_markdown_table
from speck_flow.flow.model import load_model

METRIC_COLUMNS = {  # label and scale factor
    "aee_px": ("AEE (px)", 1),
    "aae_rad": ("AAE (rad)", 1),
    "outliers": ("Outliers (%)", 100),
}


def evaluate_on_mvsec(
    model_name: str, directory: Path, sequence_names: Sequence[str] | None, resolution: int | None
) -> dict[str, Any]:
    """Score a FireNet on MVSEC, and return the report with the keys of `--json`.

    Args:
        model_name: A shipped model's name, or a model file.
        directory: Holds MVSEC's files.
        sequence_names: The sequences to score, or None for `SEQUENCES`.
        resolution: Side of the pooled 256x256 crop, or None to pool by the model's `pool_px`.
    """
    if not (net := load_model(model_name).firenet):
        raise UserError(f"{model_name} is not a FireNet", "give one, such as --model firenet")
    resolution = resolution or CROP_PX // net.pool_px
    sequences = find_sequences(directory, sequence_names or SEQUENCES)
    scores = {
        name: {span: span_errors[span]._asdict() for span in SPANS}
        for name, span_errors in score_mvsec([net], sequences, resolution)[0].items()
    }
    return {"resolution": resolution, "sequences": scores}


def format_mvsec_table(report: Mapping[str, Any]) -> str:
    """Format the `report` of `evaluate_on_mvsec` as a Markdown table."""
    header = [f"{label}, {span}" for label, _ in METRIC_COLUMNS.values() for span in SPANS]
    rows = [
        [name]
        + [
            f"{scores[span][metric] * scale:.2f}"
            for metric, (_, scale) in METRIC_COLUMNS.items()
            for span in SPANS
        ]
        for name, scores in report["sequences"].items()
    ]
    resolution = report["resolution"]
    return format_markdown_table([f"At {resolution}x{resolution}", *header], rows)
