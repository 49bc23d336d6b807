"""The panels of flight.png, the report and `compare`. Each draws on the given axes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from speck_flow.analysis.comparison.alignment import compute_moving_average
from speck_flow.analysis.comparison.flow_comparison import AXES, FlowComparison, extract_flow_series
from speck_flow.analysis.flight_series import FlightSeries
from speck_flow.control.mission import compute_path_vertices_m
from speck_flow.core.geometry import to_euler_rad

# Okabe and Ito's colorblind-safe palette
SPECK_COLOR, REFERENCE_COLOR, COMMAND_COLOR, TRUTH_COLOR, FAULT_COLOR = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#222222",
    "#b2182b",
)
STATE_COLORS = {
    "not_ready": "#d9d9d9",
    "ready": "#56b4e9",
    "flying": COMMAND_COLOR,
    "handing_back": "#e69f00",
    "handed_back": "#7f7f7f",
}
MAX_POINTS = 3000
MAX_GAP_S = 0.25


def plot_trace(
    axes: Axes, t_s: np.ndarray, values: np.ndarray, color: str, **style: object
) -> None:
    """Plot `values` (N,) against `t_s` (N,) within the x limits of `axes`.

    The line breaks at gaps, and min-max decimation to MAX_POINTS preserves the peaks.
    """
    start_s, end_s = axes.get_xlim()
    visible = (start_s <= t_s) & (t_s <= end_s)
    t_s, values = t_s[visible], values[visible].astype(float)
    if len(t_s) > 1:
        steps_s = np.diff(t_s)
        gaps = np.flatnonzero(steps_s > max(MAX_GAP_S, 3 * np.median(steps_s))) + 1
        t_s, values = np.insert(t_s, gaps, t_s[gaps]), np.insert(values, gaps, np.nan)
    if len(t_s) > MAX_POINTS:
        start_indices = np.linspace(0, len(t_s), MAX_POINTS // 2, endpoint=False).astype(int)
        extremes = [limit.reduceat(values, start_indices) for limit in (np.minimum, np.maximum)]
        t_s, values = t_s[start_indices].repeat(2), np.stack(extremes, axis=1).ravel()
    axes.plot(t_s, values, color=color, **style)  # type: ignore[arg-type]


def plot_smoothed_trace(
    axes: Axes,
    t_s: np.ndarray,
    values: np.ndarray,
    color: str,
    window_s: float,
    raw: bool,
    **style: object,
) -> None:
    """Plot the `window_s` moving average of `values`. With `raw`, also plot them unsmoothed."""
    if raw:
        plot_trace(axes, t_s, values, color, lw=0.4, alpha=0.28, zorder=1)
    plot_trace(axes, t_s, compute_moving_average(t_s, values, window_s), color, **style)


def draw_legend_above(axes: Axes, handles: list | None = None) -> None:
    """Draw a one-row legend above `axes`, of `handles` or else of the labeled artists."""
    if handles := handles or axes.get_legend_handles_labels()[0]:
        axes.legend(handles=handles, ncols=len(handles), loc="lower right", bbox_to_anchor=(1, 1))


def draw_flows(
    axes: Axes,
    flight: FlightSeries,
    comparison: FlowComparison | None,
    axis: str,
    window_s: float,
    raw: bool,
) -> None:
    """Draw the Speck's flow in rad/s, scaled to the MTF-01P's if there is a `comparison`.

    `axis` is "right" or "forward". `window_s` and `raw` are as in `plot_smoothed_trace`.
    """
    speck, part = extract_flow_series(flight, "speck"), AXES[axis]
    scale, label = 1.0, "Speck"
    if comparison:
        reference = comparison.aligned
        values = getattr(reference.rate_rad_s, part)
        plot_smoothed_trace(
            axes, reference.t_s, values, REFERENCE_COLOR, window_s, raw, label="MTF-01P", lw=2.0
        )
        scale, label = comparison.scale, f"Speck × {comparison.scale:.2f}"  # noqa: RUF001
    values = scale * getattr(speck.rate_rad_s, part)
    plot_smoothed_trace(axes, speck.t_s, values, SPECK_COLOR, window_s, raw, label=label, lw=0.9)
    axes.set_ylabel(f"flow {axis}\n(rad/s)")


def draw_true_flow(axes: Axes, flight: FlightSeries, axis: str) -> None:
    """Draw the estimated and true flow in px/s along image `axis`, "u" or "v"."""
    for stream, color, label in (("flow", SPECK_COLOR, "Speck"), ("truth", TRUTH_COLOR, "truth")):
        values = flight.get_column(stream, f"{axis}_px_s")
        plot_trace(axes, flight.get_column(stream, "t_s"), values, color, lw=0.7, label=label)
    axes.set_ylabel(f"flow {axis}\n(px/s)")


def draw_command(axes: Axes, flight: FlightSeries, angle: str, window_s: float) -> None:
    """Draw the "roll" or "pitch" `angle` command in degrees, raw and averaged over `window_s`."""
    degrees = np.degrees(flight.get_column("status", f"{angle}_rad"))
    plot_smoothed_trace(
        axes, flight.get_column("status", "t_s"), degrees, COMMAND_COLOR, window_s, raw=True
    )
    axes.set_ylabel(f"{angle}\ncommand (°)")


def draw_throttle(axes: Axes, flight: FlightSeries) -> None:
    """Draw the throttle command of `flight`."""
    plot_trace(
        axes,
        flight.get_column("status", "t_s"),
        flight.get_column("status", "throttle"),
        COMMAND_COLOR,
        lw=0.7,
    )
    axes.set_ylabel("throttle")


def draw_height(axes: Axes, flight: FlightSeries) -> None:
    """Draw the estimated height of `flight` in m, and the true height if recorded."""
    stream, name, label = "status", "height_m", "controller's estimate"
    if not flight.has_stream("status"):
        stream, name, label = "reference", "distance_m", "MTF-01P"
    plot_trace(
        axes,
        flight.get_column(stream, "t_s"),
        flight.get_column(stream, name),
        SPECK_COLOR,
        lw=0.7,
        label=label,
    )
    if flight.has_stream("truth"):
        height_m = -flight.get_column("truth", "position_ned_m")[:, 2]
        plot_trace(axes, flight.get_column("truth", "t_s"), height_m, TRUTH_COLOR, label="truth")
    axes.set_ylabel("height (m)")


def draw_confidence(axes: Axes, flight: FlightSeries) -> None:
    """Draw the mean flow's confidence during `flight`."""
    t_s, confidence = flight.get_column("flow", "t_s"), flight.get_column("flow", "confidence")
    plot_smoothed_trace(axes, t_s, confidence, SPECK_COLOR, 0.3, raw=True)
    axes.set(ylabel="confidence", ylim=(-0.03, 1.03))


def draw_states(axes: Axes, flight: FlightSeries) -> None:
    """Draw the controller's states in the top row, and one row for each fault in `flight`."""
    states, faults = find_status_intervals(flight, "state"), find_status_intervals(flight, "fault")
    for state, spans_s in states.items():
        axes.broken_barh(spans_s, (-0.4, 0.8), color=STATE_COLORS.get(state, TRUTH_COLOR), lw=0.5)
    ready_s = states["ready"][0][0] if "ready" in states else -np.inf  # earlier faults are normal
    for row, spans_s in enumerate(faults.values(), 1):
        colors = [
            FAULT_COLOR if start_s >= ready_s else STATE_COLORS["handed_back"]
            for start_s, _ in spans_s
        ]
        axes.broken_barh(spans_s, (row - 0.3, 0.6), color=colors, lw=0.8)
    names = ["state", *(name.replace("_", " ") for name in faults)]
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(False, axis="y")
    visible = [state for state in STATE_COLORS if state in states]
    draw_legend_above(
        axes, [Patch(color=STATE_COLORS[s], label=s.replace("_", " ")) for s in visible]
    )


def find_status_intervals(flight: FlightSeries, name: str) -> dict[str, list[tuple[float, float]]]:
    """Return (start_s, duration_s) of each run of each non-empty value in status column `name`."""
    t_s, values = flight.get_column("status", "t_s"), flight.get_column("status", name)
    intervals: dict[str, list[tuple[float, float]]] = {}
    if len(t_s):
        start_indices = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
        for start_index, end_s in zip(
            start_indices, np.append(t_s[start_indices[1:]], t_s[-1]), strict=True
        ):
            if values[start_index]:
                intervals.setdefault(str(values[start_index]), []).append(
                    (t_s[start_index], end_s - t_s[start_index])
                )
    return intervals


def compute_paths_m(flight: FlightSeries) -> dict[str, np.ndarray]:
    """Return the horizontal path from each source in `flight`, as forward + i right in m."""
    paths = {}
    if flight.has_stream("truth"):
        after_takeover = flight.get_column("truth", "t_s") >= flight.control_span_s[0]
        if after_takeover.any():
            position_m = flight.get_column("truth", "position_ned_m")[after_takeover, :2] @ [1, 1j]
            yaw_rad = to_euler_rad(flight.get_column("truth", "q")[after_takeover][0])[2]
            paths["truth"] = (position_m - position_m[0]) * np.exp(-1j * yaw_rad)
    estimate_m = flight.get_column("status", "forward_m") + 1j * flight.get_column(
        "status", "right_m"
    )
    if flight.took_control:
        estimate_m = estimate_m[flight.in_control]
    distance_m = flight.get_column("reference", "distance_m")
    if np.isfinite(estimate_m).any():
        paths["estimate"] = estimate_m
    elif (has_range := np.isfinite(distance_m)).any():  # handheld; assumes a constant heading
        for stream, label in (("reference", "MTF-01P"), ("speck", "Speck")):
            if len(flow := extract_flow_series(flight, stream)):
                range_m = np.interp(
                    flow.t_s,
                    flight.get_column("reference", "t_s")[has_range],
                    distance_m[has_range],
                )
                step_s = np.minimum(np.diff(flow.t_s, prepend=flow.t_s[0]), 1)
                paths[label] = np.cumsum(flow.rate_rad_s * range_m * step_s)
    return paths


def draw_path(axes: Axes, flight: FlightSeries) -> None:
    """Draw the commanded, estimated and true paths of `flight` from above."""
    colors = {
        "truth": TRUTH_COLOR,
        "estimate": SPECK_COLOR,
        "Speck": SPECK_COLOR,
        "MTF-01P": REFERENCE_COLOR,
    }
    if flight.took_control and flight.mission_settings.mission != "cmd_vel":
        commanded_m = np.array(
            compute_path_vertices_m(flight.mission_settings, flight.mission_settings.duration_s)
        )
        style = "--" if len(commanded_m) > 1 else "+"
        axes.plot(
            commanded_m.imag, commanded_m.real, style, color=COMMAND_COLOR, ms=8, label="commanded"
        )
    for label, path_m in compute_paths_m(flight).items():
        path_m = path_m[:: len(path_m) // MAX_POINTS + 1]
        axes.plot(path_m.imag, path_m.real, color=colors[label], lw=0.9, label=label)
        end_m = path_m[np.isfinite(path_m)][-1:]
        axes.plot(end_m.imag, end_m.real, "o", color=colors[label], ms=3)
    format_path_axes(axes)


def format_path_axes(axes: Axes) -> None:
    """Give `axes`, a view from above, equal scales, labels and a legend."""
    axes.update_datalim([(-0.05, -0.05), (0.05, 0.05)])
    axes.set_aspect("equal", "datalim")
    axes.set(xlabel="right (m)", ylabel="forward (m)")
    draw_legend_above(axes)
