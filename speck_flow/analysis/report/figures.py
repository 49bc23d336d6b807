"""Complete figures, sized to span the two columns of a paper."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from speck_flow.analysis.comparison.flow_comparison import AXES, SMOOTH_S, FlowComparison
from speck_flow.analysis.comparison.trajectory_error import TrajectoryComparison
from speck_flow.analysis.flight_series import FlightSeries
from speck_flow.analysis.report import panels
from speck_flow.core.files import write_atomically
from speck_flow.flow.dense import colorize_flow, upsample_cells

WIDTH_IN = 7.16
FLOW_IMAGE_COUNT = 6
STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.5,
    "legend.borderaxespad": 0.1,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "legend.handlelength": 1.3,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 1.1,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "svg.hashsalt": "speck_flow",  # makes the output deterministic
}


@contextmanager
def use_paper_style() -> Iterator[None]:
    """Apply STYLE. Both draw and save figures inside this context."""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        yield


def save_figure(figure: Figure, path: Path, dpi: int = 300) -> None:
    """Save `figure` atomically to `path`, in the format of its suffix."""
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=dpi)


def create_mosaic(
    rows: list[list[str]], height_in: float, width_in: float = WIDTH_IN, **grid: Any
) -> tuple[Figure, dict[str, Axes]]:
    """Create a figure and its axes by name.

    Args:
        rows: The axes' names, in the layout of `Figure.subplot_mosaic`.
        height_in: The figure's height in inches.
        width_in: The figure's width in inches.
        **grid: Passed to `Figure.subplot_mosaic`.
    """
    figure = Figure(figsize=(width_in, height_in), layout="constrained")
    return figure, figure.subplot_mosaic(rows, **grid)  # type: ignore[arg-type, return-value]


def align_time_axes(column: Iterable[Axes], span_s: tuple[float, float], label: str) -> None:
    """Limit each axes in `column` to `span_s`, and put `label` and tick labels on the last only."""
    *upper, last = column
    for axes in upper:
        axes.set_xlim(span_s)
        axes.tick_params(labelbottom=False)
    last.set(xlim=span_s, xlabel=label)


def choose_smoothing_window_s(flight: FlightSeries) -> float:
    """Choose the smoothing window: the paper uses 0.3 s for its short flight, 2 s for its long."""
    return 0.3 if flight.control_span_s[1] - flight.control_span_s[0] < 45 else 2.0


def plot_agreement(flight: FlightSeries, comparison: FlowComparison | None) -> Figure:
    """Plot both sensors' flow and the path of `flight`, as in the paper's Figure 6."""
    with_path = bool(panels.compute_paths_m(flight))
    rows = [[axis, "path"][: 1 + with_path] for axis in AXES]
    figure, axes = create_mosaic(rows, 2.9, width_ratios=[5, 3][: 1 + with_path])
    span_s = flight.control_span_s
    if comparison:
        t_s = comparison.reference.t_s
        span_s = round(t_s[0], 1), t_s[-1]
    align_time_axes((axes[axis] for axis in AXES), span_s, _format_time_label(flight))
    for axis in AXES:
        window_s = comparison.smooth_s if comparison else SMOOTH_S
        panels.draw_flows(axes[axis], flight, comparison, axis, window_s, raw=False)
        if comparison:
            axes[axis].set_title(str(comparison.smoothed[axis]), loc="left")
    panels.draw_legend_above(axes["right"])
    if with_path:
        panels.draw_path(axes["path"], flight)
    figure.align_ylabels([axes[axis] for axis in AXES])
    return figure


def plot_trajectory(flight: FlightSeries, comparison: TrajectoryComparison) -> Figure:
    """Plot the estimate of `flight` and the aligned reference in `comparison`, and their error."""
    names = ("forward", "left", "up", "error")
    figure, axes = create_mosaic([[name, "path"] for name in names], 3.6, width_ratios=[5, 4])
    t_s, estimate_m = comparison.estimate.t_s, comparison.estimate.position_m
    align_time_axes((axes[name] for name in names), (t_s[0], t_s[-1]), _format_time_label(flight))
    for label, position_m, color, width in (
        ("motion capture", estimate_m - comparison.errors_m, panels.TRUTH_COLOR, 1.6),
        ("estimate", estimate_m, panels.SPECK_COLOR, 0.9),
    ):
        for name, values_m in zip(names, position_m.T, strict=False):
            panels.plot_trace(axes[name], t_s, values_m, color, lw=width)
        forward_m, left_m, _ = position_m[:: len(t_s) // panels.MAX_POINTS + 1].T
        axes["path"].plot(-left_m, forward_m, color=color, lw=width, label=label)
    distances_m = np.linalg.norm(comparison.errors_m, axis=1)
    panels.plot_trace(axes["error"], t_s, distances_m, panels.REFERENCE_COLOR, lw=0.9)
    axes["error"].set_ylim(bottom=0)
    for name in names:
        axes[name].set_ylabel(f"{name} (m)")
    panels.format_path_axes(axes["path"])
    figure.align_ylabels([axes[name] for name in names])
    return figure


def plot_control(flight: FlightSeries, comparison: FlowComparison | None) -> Figure:
    """Plot the flow and attitude commands of `flight`, as in the paper's Figure 9."""
    figure, axes = create_mosaic([["right"], ["roll"], ["forward"], ["pitch"]], 4.2)
    align_time_axes(axes.values(), flight.control_span_s, _format_time_label(flight))
    for axis, angle in (("right", "roll"), ("forward", "pitch")):
        panels.draw_flows(
            axes[axis], flight, comparison, axis, choose_smoothing_window_s(flight), raw=True
        )
        panels.draw_command(axes[angle], flight, angle, choose_smoothing_window_s(flight))
    panels.draw_legend_above(axes["right"])
    figure.align_ylabels()
    return figure


def plot_timeline(flight: FlightSeries) -> Figure:
    """Plot the state, faults, height, throttle and confidence over all of `flight`."""
    parts = {
        "states": (panels.draw_states, flight.has_stream("status")),
        "height": (
            panels.draw_height,
            flight.has_stream("status") or flight.has_stream("reference"),
        ),
        "throttle": (panels.draw_throttle, flight.took_control),
        "confidence": (panels.draw_confidence, True),
    }
    heights_in = {name: 0.95 for name, (_, has_data) in parts.items() if has_data}
    if "states" in heights_in:
        heights_in["states"] = 0.3 + 0.18 * len(panels.find_status_intervals(flight, "fault"))
    ratios = list(heights_in.values())
    figure, axes = create_mosaic([[n] for n in heights_in], sum(ratios) + 0.7, height_ratios=ratios)
    align_time_axes(axes.values(), flight.recording_span_s, _format_time_label(flight))
    for name, panel in axes.items():
        parts[name][0](panel, flight)
    if "height" in axes:
        panels.draw_legend_above(axes["height"])
    figure.align_ylabels()
    return figure


def plot_flow_images(flight: FlightSeries) -> Figure:
    """Plot the fastest flow field from each of up to FLOW_IMAGE_COUNT segments of `flight`."""
    start_s, end_s = flight.control_span_s
    fields = [
        entry for entry in flight.get_flow_fields() if start_s <= entry[0] <= end_s
    ] or flight.get_flow_fields()
    parts = np.array_split(np.arange(len(fields)), min(FLOW_IMAGE_COUNT, len(fields)))
    speeds_px_s = [np.nan_to_num(np.hypot(*field.flow_px_s)).mean() for _, field in fields]
    selected = [fields[max(part, key=speeds_px_s.__getitem__)] for part in parts]
    fastest_px_s = np.percentile([np.nan_to_num(np.hypot(*f.flow_px_s)) for _, f in selected], 98)
    full_scale_px_s = max(float(f"{1.25 * fastest_px_s:.2g}"), 1.0)

    figure = Figure(figsize=(WIDTH_IN, 1.3), layout="constrained")
    *frames, key = figure.subplots(1, FLOW_IMAGE_COUNT + 1, subplot_kw={"xticks": [], "yticks": []})
    for axes, (t_s, field) in zip(frames, selected, strict=False):
        axes.imshow(
            colorize_flow(upsample_cells(field.flow_px_s), full_scale_px_s), interpolation="none"
        )
        side = len(field.confidence)
        cells = np.arange(side // 8, side, max(side // 4, 1))
        u, v = field.flow_px_s[:, cells][:, :, cells] / full_scale_px_s
        centers_px = (cells + 0.5) * 128 / side
        arrows = {"angles": "xy", "scale": 5, "width": 0.012, "pivot": "middle"}
        axes.quiver(centers_px, centers_px, u, v, color=panels.TRUTH_COLOR, **arrows)
        axes.set_title(f"{t_s:.1f} s")
        axes.spines[:].set(visible=True, color="#999999")
    for axes in frames[len(selected) :]:
        axes.set_axis_off()
    wheel = np.mgrid[-1:1:129j, -1:1:129j][::-1]
    inside = 255 * (np.hypot(*wheel) <= 1).astype(np.uint8)
    key.imshow(np.dstack([colorize_flow(wheel, 1), inside]))
    key.set_title(f"rim: {full_scale_px_s:g} px/s")
    key.set_axis_off()
    return figure


def plot_latency(stage_latencies_ms: dict[str, np.ndarray]) -> Figure:
    """Plot a box for each stage in `stage_latencies_ms`."""
    figure, axes_by_name = create_mosaic([["all"]], 0.55 + 0.24 * len(stage_latencies_ms))
    axes = axes_by_name["all"]
    for row, values_ms in enumerate(stage_latencies_ms.values()):
        low, lower_quartile, median, upper_quartile, high = np.percentile(
            values_ms, [1, 25, 50, 75, 99]
        )
        axes.plot([low, high], [row, row], color=panels.SPECK_COLOR, lw=0.8)
        axes.plot(
            [lower_quartile, upper_quartile],
            [row, row],
            color=panels.SPECK_COLOR,
            lw=7,
            solid_capstyle="butt",
        )
        axes.plot(median, row, "|", color="white", ms=7, mew=1.2)
        axes.plot(values_ms.max(), row, "x", color=panels.TRUTH_COLOR, ms=4, mew=0.8)
    axes.set_yticks(range(len(stage_latencies_ms)), list(stage_latencies_ms))
    axes.set(xscale="log", xlabel="latency (ms)", ylim=(len(stage_latencies_ms) - 0.4, -0.6))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    return figure


def plot_replay(columns: dict[str, np.ndarray]) -> Figure:
    """Plot the original and replayed setpoints and flow in `columns`, one value per step."""
    labels = {"roll_deg": "roll (°)", "pitch_deg": "pitch (°)", "throttle": "throttle"}
    labels |= {"u_px_s": "u (px/s)", "v_px_s": "v (px/s)"}
    figure, axes = create_mosaic([[name] for name in labels], 5.2)
    t_s = columns["t_s"]
    align_time_axes(axes.values(), (0, max(t_s[-1], 0.01)), "time since the first step (s)")
    for name, label in labels.items():
        for run, values, color, width in (
            ("original", columns[f"original_{name}"], panels.REFERENCE_COLOR, 1.1),
            ("replayed", columns[name], panels.SPECK_COLOR, 0.6),
        ):
            is_finite = np.isfinite(values)  # a watchdog step has no flow
            panels.plot_trace(
                axes[name], t_s[is_finite], values[is_finite], color, lw=width, label=run
            )
        axes[name].set_ylabel(label)
    panels.draw_legend_above(axes["roll_deg"])
    figure.align_ylabels()
    return figure


def save_flight_overview(flight: FlightSeries, title: str, path: Path) -> None:
    """Save the path, flow, height and commands of a simulated `flight` as one figure at `path`."""
    with use_paper_style():
        rows = [["path", "u"], ["path", "v"], ["path", "roll"], ["height", "pitch"]]
        figure, axes = create_mosaic(rows, 5.0, 9.4, width_ratios=[2, 3])
        figure.suptitle(f"Simulated {flight.mission_settings.mission}: {title}", fontsize=8)
        for column in (("u", "v", "roll", "pitch"), ("height",)):
            align_time_axes(
                (axes[name] for name in column), flight.control_span_s, _format_time_label(flight)
            )
        panels.draw_path(axes["path"], flight)
        panels.draw_height(axes["height"], flight)
        for axis, angle in (("u", "roll"), ("v", "pitch")):
            panels.draw_true_flow(axes[axis], flight, axis)
            panels.draw_command(axes[angle], flight, angle, choose_smoothing_window_s(flight))
        panels.draw_legend_above(axes["u"])
        save_figure(figure, path, dpi=140)


def _format_time_label(flight: FlightSeries) -> str:
    return "time since takeover (s)" if flight.took_control else "time (s)"
