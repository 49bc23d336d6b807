"""Renders a flight's report as one self-contained HTML page."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from speck_flow.analysis.comparison.flight_comparison import (
    FlightComparison,
    compare_with_references,
)
from speck_flow.analysis.comparison.flow_comparison import SMOOTH_S
from speck_flow.analysis.comparison.trajectory_error import RPE_INTERVAL_S
from speck_flow.analysis.flight_series import FlightSeries
from speck_flow.analysis.report import figures
from speck_flow.analysis.report.assessment import (
    END_TO_END_STAGE,
    assess_flight,
    compute_latencies_ms,
)
from speck_flow.analysis.report.panels import compute_paths_m, find_status_intervals
from speck_flow.core.files import write_atomically


def save_report(flight: FlightSeries, name: str, path: Path) -> None:
    """Write the report of `flight` to the HTML file `path`, with `name` in its title."""
    save_comparison_report(compare_with_references(flight), name, path)


def save_comparison_report(comparison: FlightComparison, name: str, path: Path) -> None:
    """Write the report of the flight in `comparison` to `path`, with `name` in its title."""
    flight, trajectory = comparison.flight, comparison.trajectory
    if flight.flight_count > 1:
        name = f"{name} · flight {flight.flight_number} of {flight.flight_count}"
    latencies, assessment = compute_latencies_ms(flight), assess_flight(flight)
    headline_metrics = dict(assessment.metrics)
    if flight.motion_capture and trajectory and (ate := trajectory.statistics["ate"]):
        headline_metrics["ATE, rms"] = f"{ate.rmse_m:.3f} m"
    if END_TO_END_STAGE in latencies:
        headline_metrics["median latency"] = f"{np.median(latencies[END_TO_END_STAGE]):.1f} ms"
    with figures.use_paper_style():
        images = {
            key: _encode_data_uri(figure) for key, figure in _plot_figures(comparison, latencies)
        }
    templates = Environment(
        loader=PackageLoader("speck_flow.analysis.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        name=name,
        flight=flight,
        simulated=flight.manifest.flat_parameters.get("source") == "sim",
        assessment=assessment,
        headline_metrics=headline_metrics,
        figures=images,
        comparison=comparison.flow,
        flow_error=comparison.flow_error,
        trajectory=trajectory,
        trajectory_error=comparison.trajectory_error,
        rpe_interval_s=RPE_INTERVAL_S,
        smooth_s=SMOOTH_S,
        smoothing_window_s=figures.choose_smoothing_window_s(flight),
        path_sources=list(compute_paths_m(flight)),
        faults=find_status_intervals(flight, "fault"),
        latencies={k: np.percentile(v, [50, 95, 99, 100]) for k, v in latencies.items()},
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, "utf-8", errors="replace")


def _plot_figures(
    comparison: FlightComparison, latencies: dict[str, np.ndarray]
) -> Iterator[tuple[str, Figure]]:
    flight = comparison.flight
    yield "flow", figures.plot_agreement(flight, comparison.flow)
    if flight.motion_capture and comparison.trajectory:
        yield "trajectory", figures.plot_trajectory(flight, comparison.trajectory)
    if np.isfinite(flight.get_column("status", "roll_rad")).any():
        yield "control", figures.plot_control(flight, comparison.flow)
    yield "timeline", figures.plot_timeline(flight)
    if flight.get_flow_fields():
        yield "pictures", figures.plot_flow_images(flight)
    if latencies:
        yield "latency", figures.plot_latency(latencies)


def _encode_data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
