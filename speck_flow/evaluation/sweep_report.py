"""A sweep's results as the thesis's Tables 5.1 to 5.6, a spreadsheet and trade-off plots."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator

from speck_flow.analysis.report import panels
from speck_flow.analysis.report.figures import create_mosaic, save_figure, use_paper_style
from speck_flow.core.files import write_atomically
from speck_flow.evaluation.tables import format_markdown_table
from speck_flow.evaluation.variants import Result, find_differing_fields

TABLE_TITLES = {
    "channels": "Table 5.2: channels",
    "resolution": "Table 5.3: resolution",
    "recurrence": "Table 5.4: recurrence",
    "depth": "Table 5.5: depth, in spiking layers",
}
COLUMNS = (
    *("Variant", "Type", "AEE (px)", "AAE (rad)", "AAE (°)", "Dense (M MAC)"),
    *("Spike-driven (M MAC)", "Static (kB)", "Peak (kB)", "Steps/s", "Fits"),
)
BASELINE_COLUMNS = {
    "aee_dt1_px": "AEE (px), dt1",
    "aee_dt4_px": "AEE (px), dt4",
    "aae_dt1_rad": "AAE (rad), dt1",
    "aae_dt4_rad": "AAE (rad), dt4",
}
COLOURS = {"float32": panels.REFERENCE_COLOR, "int8": panels.SPECK_COLOR}
MARKERS = "o^sDvP"  # by memory level; a cross means that no level is large enough
LABELS = {
    "aee_px": "AEE (px)",
    "aae_rad": "AAE (rad)",
    "operations": "dense MAC per step",
    "spike_driven_operations": "spike-driven MAC per step",
    "static_bytes": "static memory (B)",
    "steps_per_s": "steps per second, on this computer",
}


def build_records(results: Sequence[Result], memory_bytes: Sequence[int]) -> list[dict[str, Any]]:
    """Flatten `results` for JSON and CSV. `fits` is the level of `memory_bytes` needed."""
    return [
        result.variant._asdict()
        | result._asdict()
        | {"variant": str(result.variant), "fits": result.find_memory_level(memory_bytes)}
        for result in results
    ]


def format_tables(results: Sequence[Result], memory_bytes: Sequence[int], source: str) -> str:
    """Format the thesis's tables as Markdown.

    Args:
        results: The sweep's results, with the baseline's first.
        memory_bytes: Capacity of each memory level.
        source: Description of the test set.
    """
    baseline = results[0].variant
    floats = [result for result in results if result.precision == "float32"]
    groups = {
        title: [
            result for result in floats if find_differing_fields(result.variant, baseline) <= {axis}
        ]
        for axis, title in TABLE_TITLES.items()
    }
    groups["Table 5.6: quantisation"] = [result for result in results if result.variant == baseline]
    groups["Every variant"] = list(results)
    levels = ", ".join(f"L{i} {size / 1e3:,g} kB" for i, size in enumerate(memory_bytes, 1))
    parts = [f"Scored on {source}. Memory: {levels}."]
    if results[0].aee_dt1_px is not None:
        row = [baseline, *(f"{getattr(results[0], name):.2f}" for name in BASELINE_COLUMNS)]
        header = ["Variant", *BASELINE_COLUMNS.values()]
        parts += ["## Table 5.1: the baseline", format_markdown_table(header, [row])]
    for title, group in groups.items():
        if len(group) > 1:
            parts += [
                f"## {title}",
                format_markdown_table(
                    COLUMNS, (_format_row(result, memory_bytes) for result in group)
                ),
            ]
    return "\n\n".join(parts)


def write_report(
    results: Sequence[Result], memory_bytes: Sequence[int], source: str, output_directory: Path
) -> None:
    """Write `tables.md`, `results.csv` and three plots to `output_directory`.

    The other arguments are those of `format_tables`.
    """
    with write_atomically(output_directory / "tables.md") as temporary_path:
        temporary_path.write_text(
            format_tables(results, memory_bytes, source) + "\n", encoding="utf-8"
        )
    rows = build_records(results, memory_bytes)
    with (
        write_atomically(output_directory / "results.csv") as temporary_path,
        temporary_path.open("w", newline="") as file,
    ):
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    plots = {
        "accuracy": [
            [(x, y) for x in ("operations", "static_bytes")] for y in ("aee_px", "aae_rad")
        ],
        "throughput": [[(x, "steps_per_s") for x in ("operations", "spike_driven_operations")]],
    }
    with use_paper_style():
        save_figure(_plot_memory(results, memory_bytes), output_directory / "memory.png", 200)
        for name, pairs in plots.items():
            save_figure(
                _plot_trade_offs(results, memory_bytes, pairs),
                output_directory / f"{name}.png",
                200,
            )


def _format_row(result: Result, memory_bytes: Sequence[int]) -> list[object]:
    return [
        *(result.variant, result.precision, f"{result.aee_px:.3f}", f"{result.aae_rad:.2f}"),
        f"{math.degrees(result.aae_rad):.0f}",
        *(f"{n / 1e6:,.2f}" for n in (result.operations, result.spike_driven_operations)),
        *(f"{n / 1e3:,.0f}" for n in (result.static_bytes, result.peak_bytes)),
        *(f"{result.steps_per_s:,.0f}", result.find_memory_level(memory_bytes)),
    ]


def _plot_memory(results: Sequence[Result], memory_bytes: Sequence[int]) -> Figure:
    """The thesis's Figure 5.1."""
    names = list(dict.fromkeys(str(result.variant) for result in results))
    figure, panel = create_mosaic([["memory"]], 1.0 + 0.28 * len(names))
    axes = panel["memory"]
    for offset, (precision, colour) in zip((-0.19, 0.19), COLOURS.items(), strict=True):
        selected = [result for result in results if result.precision == precision]
        positions = np.arange(len(selected)) + offset
        static, peak = (
            [result.static_bytes for result in selected],
            [result.peak_bytes for result in selected],
        )
        axes.barh(positions, static, 0.36, color=colour, label=f"{precision}, static")
        axes.barh(positions, peak, 0.36, color=colour, alpha=0.35, label=f"{precision}, peak")
    axes.set(xscale="log", xlabel="memory (B)", yticks=range(len(names)), yticklabels=names)
    for level, size in enumerate(memory_bytes, 1):
        axes.axvline(size, color=panels.TRUTH_COLOR, linestyle="--", linewidth=0.7)
        axes.text(size, 1.01, f"L{level}", transform=axes.get_xaxis_transform(), ha="center")
    axes.invert_yaxis()
    _set_engineering_ticks(axes.xaxis)
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def _plot_trade_offs(
    results: Sequence[Result], memory_bytes: Sequence[int], pairs: list[list[tuple[str, str]]]
) -> Figure:
    """With throughput, the thesis's Figures 5.2 and 5.3."""
    markers = {f"L{i + 1}": MARKERS[i % len(MARKERS)] for i in range(len(memory_bytes))}
    markers["none"] = "x"
    figure, panel = create_mosaic(
        [[" ".join(pair) for pair in row] for row in pairs], 2.9 * len(pairs)
    )
    for name, axes in panel.items():
        _plot_scatter(
            axes,
            results,
            [markers[result.find_memory_level(memory_bytes)] for result in results],
            *name.split(),
        )
    legend_handles = [
        Line2D([], [], color=colour, label=name, lw=4) for name, colour in COLOURS.items()
    ]
    legend_handles += [
        Line2D([], [], color=panels.TRUTH_COLOR, marker=marker, ls="", label=f"fits {level}")
        for level, marker in markers.items()
    ]
    figure.legend(handles=legend_handles, loc="outside upper center", ncols=len(legend_handles))
    return figure


def _plot_scatter(
    axes: Axes, results: Sequence[Result], markers: list[str], x: str, y: str
) -> None:
    points = np.array([(getattr(result, x), getattr(result, y)) for result in results])
    axes.plot(*points.reshape(-1, 2, 2).T, color="#bbbbbb", lw=0.6)  # joins float32 to its int8
    for result, point, marker in zip(results, points, markers, strict=True):
        is_float = result.precision == "float32"  # drawn larger: the int8 marker often covers it
        axes.plot(*point, marker, color=COLOURS[result.precision], markersize=6 if is_float else 3)
        if is_float:
            axes.annotate(str(result.variant), point, (4, 1), textcoords="offset points", size=5.5)
    axes.set(xscale="log", xlabel=LABELS[x], ylabel=LABELS[y], xmargin=0.25)
    _set_engineering_ticks(axes.xaxis)
    if y == "steps_per_s":
        axes.set_yscale("log")
        _set_engineering_ticks(axes.yaxis)


def _set_engineering_ticks(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter(EngFormatter(sep=""))
    axis.set_minor_formatter("")
