"""Formats an evaluation report as text tables and a sparsification plot."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from speck_flow.evaluation.scores import FIELD_NAMES
from speck_flow.sim.trials import CASES

FIELD_LABELS = {"ann": "ANN", "hybrid": "hybrid", "random": "random"}
ERROR_COLUMNS = ["AEE px", "AAE deg", "outliers %", "NRMSE % u/v", "r u/v"]


def format_report(report: dict[str, Any]) -> str:
    """Format `report`, as built by `ModelEvaluator`, as plain-text tables."""
    sequences = dict(report["sequences"])
    if len(sequences) > 1:
        sequences["(all)"] = report["overall"]
    score_rows, agreement_rows, mean_flow_rows, spike_rows = [], [], [], []
    for label, metrics in sequences.items():
        label = CASES[label] if "flight" in metrics else label
        for name in filter(metrics.get, FIELD_NAMES):
            score_rows.append(
                [
                    label,
                    FIELD_LABELS[name],
                    _format_number(metrics[name]["rsat"]),
                    *_format_errors(metrics[name]),
                ]
            )
            if flight := metrics.get("flight", {}).get(name):
                unit = " px/s" if "bias_px_s" in flight else ""
                mean, worst, confidence = map(_format_number, flight.values())
                mean_flow_rows.append(
                    [label, FIELD_LABELS[name], mean + unit, worst + unit, confidence]
                )
        if metrics["hybrid"]:
            against = metrics["against_hybrid"]
            for name in filter(metrics.get, ("ann", "random")):
                aee_ratio = _format_number(against["aee_ratio"]) if name == "ann" else ""
                agreement_rows.append(
                    [label, FIELD_LABELS[name], *_format_errors(against[name]), aee_ratio]
                )
        curve = metrics["sparsification"] or {}
        values = (
            metrics["spikes_per_event"],
            curve.get("area_to_oracle"),
            curve.get("area_to_random"),
        )
        counts = (_format_number(metrics[name], 0) for name in ("events", "spikes"))
        spike_rows.append([label, *counts, *map(_format_number, values)])
    tables = [
        _format_table(["Scores", "", "RSAT", *ERROR_COLUMNS], score_rows),
        _format_table(
            ["Against the hybrid", "", *ERROR_COLUMNS, "AEE over random's"], agreement_rows
        ),
        _format_table(
            ["Mean flow", "", "error or bias", "worst run", "confidence"], mean_flow_rows
        ),
        _format_table(
            ["Spikes, ranking", "events", "spikes", "per event", "AUSE", "AURG"], spike_rows
        ),
    ]
    return "\n\n".join([*filter(None, tables), *report["notes"]])


def _format_errors(scores: dict[str, Any]) -> list[str]:
    def format_axes(values: list[float | None], digits: int, scale: float) -> str:
        return "/".join(_format_number(value, digits, scale) for value in values).replace(
            "-/-", "-"
        )

    return [
        _format_number(scores["aee_px"]),
        _format_number(scores["aae_rad"], 1, 180 / math.pi),
        _format_number(scores["outliers"], 2, 100),
        format_axes(scores["nrmse"], 1, 100),
        format_axes(scores["pearson_r"], 3, 1),
    ]


def _format_number(value: float | None, digits: int = 3, scale: float = 1) -> str:
    return "-" if value is None else f"{scale * value:.{digits}f}"


def _format_table(header: list[str], rows: Sequence[list[str]]) -> str:
    """Align `rows` under `header`, omitting columns that have no value."""
    if not rows:
        return ""
    columns = [column for column in zip(header, *rows, strict=True) if set(column[1:]) - {"-", ""}]
    padded = [
        [
            (cell.rjust if index and column[0] else cell.ljust)(max(map(len, column)))
            for cell in column
        ]
        for index, column in enumerate(columns)
    ]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def save_sparsification(curve: dict[str, Any], path: Path) -> None:
    """Plot a report's sparsification `curve` to the image file `path`."""
    from speck_flow.analysis.report.figures import (
        WIDTH_IN,
        create_mosaic,
        save_figure,
        use_paper_style,
    )

    with use_paper_style():
        figure, axes = create_mosaic([["curve"]], 2.6, WIDTH_IN / 2)
        plot, removed = axes["curve"], [100 * fraction for fraction in curve["removed"]]
        plot.axhline(1, color="grey", linestyle=":", label="at random")
        plot.plot(removed, curve["by_confidence"], label="least confident first")
        plot.plot(removed, curve["by_oracle"], "k--", label="worst first (oracle)")
        plot.set_title(f"AUSE {curve['area_to_oracle']:.3f}, AURG {curve['area_to_random']:.3f}")
        plot.set(xlabel="pixels removed, %", ylabel="mean error left, relative", xlim=(0, 100))
        plot.set_ylim(bottom=0)
        plot.legend()
        save_figure(figure, path)
