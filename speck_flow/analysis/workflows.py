"""The workflows of `speck-flow compare` and `report`, and the outputs of `sim --out`.

The plotting modules are imported late, so that invalid input fails before matplotlib loads.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speck_flow.analysis.comparison.alignment import FlowSeries
from speck_flow.analysis.comparison.flight_comparison import (
    FlightComparison,
    compare_with_references,
)
from speck_flow.analysis.comparison.flow_comparison import SMOOTH_S
from speck_flow.analysis.flight_series import FlightSeries
from speck_flow.analysis.report.assessment import FlightAssessment, assess_flight
from speck_flow.analysis.series_export import check_export_directory, export_flight
from speck_flow.analysis.series_sources import read_flight_series, simulate_flight_series
from speck_flow.core.files import check_output_path, write_atomically
from speck_flow.errors import UserError
from speck_flow.flight_log.bag_storage import find_bag_files
from speck_flow.parameters import Parameters
from speck_flow.sim.flight_evaluator import Summary

MAX_SMOOTH_S = 60
FLIGHT_OUTPUT_NAMES = ("report.html", "summary.json", "flight.png", "data", "bag")


@dataclass(frozen=True)
class LogSelection:
    """The data that `compare` and `report` analyze.

    Attributes:
        bag_path: The flight log.
        ulog_path: A PX4 log that supplies the MTF-01P's flow. Defaults to the flow in the bag.
        mocap_topic: The motion capture's topic. Defaults to the bag's only candidate.
        flight_number: The takeover to analyze, from 1. Defaults to all.
    """

    bag_path: Path
    ulog_path: Path | None = None
    mocap_topic: str | None = None
    flight_number: int | None = None


@dataclass(frozen=True)
class BagComparison:
    """The result of `compare`: a comparison for each flight, at least one of which succeeded."""

    flights: list[FlightComparison]

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `compare --json`: the first successful flight, and `flights`."""
        first = next(result for result in self.flights if result.flow or result.trajectory)
        return first.to_dict() | {"flights": [result.to_dict() for result in self.flights]}

    def __str__(self) -> str:
        if self.flights[0].flight.flight_count == 1:
            return str(self.flights[0])
        return "\n\n".join(
            f"Flight {result.flight.flight_number} of {result.flight.flight_count}\n{result}"
            for result in self.flights
        )


def compare_bag(
    selection: LogSelection,
    smooth_s: float = SMOOTH_S,
    span_s: tuple[float, float] | None = None,
    figure_path: Path | None = None,
) -> BagComparison:
    """Compare each flight's flow with the MTF-01P's, and its trajectory with motion capture.

    Args:
        selection: The log and flights to compare.
        smooth_s: The length of the moving average.
        span_s: The time range to compare, from the takeover of the selected flight, or else of the
            first. Defaults to each flight's time in control.
        figure_path: A .png, .svg or .pdf file for the first flight's figure.
    """
    if not 0 <= smooth_s <= MAX_SMOOTH_S:
        raise UserError(f"--smooth is {smooth_s:g}", f"use 0 to {MAX_SMOOTH_S} seconds")
    if figure_path:
        check_output_path(figure_path, (".png", ".svg", ".pdf"))
    external_reference = _read_external_reference(selection.ulog_path)
    recording = read_flight_series(selection.bag_path, not figure_path, selection.mocap_topic)
    is_unsplit = span_s and selection.flight_number is None
    results = [
        compare_with_references(flight, external_reference, smooth_s, span_s)
        for flight in ([recording] if is_unsplit else _select_flights(recording, selection))
    ]
    _check_requested_references(results, selection)
    if figure_path:
        from speck_flow.analysis.report import figures

        with figures.use_paper_style():
            for result in results:
                if result.flow:
                    figure = figures.plot_agreement(result.flight, result.flow)
                elif result.trajectory:
                    figure = figures.plot_trajectory(result.flight, result.trajectory)
                else:
                    continue
                figures.save_figure(figure, _number_path(figure_path, result.flight, selection))
    return BagComparison(results)


def _check_requested_references(results: list[FlightComparison], selection: LogSelection) -> None:
    """Raise the first error if no flight in `results` was compared as `selection` requests."""
    has_flow = any(result.flow for result in results)
    has_mocap = any(result.trajectory and result.flight.motion_capture for result in results)
    flow_error, trajectory_error = results[0].flow_error, results[0].trajectory_error
    is_mocap_required = selection.mocap_topic or (results[0].flight.motion_capture and not has_flow)
    if trajectory_error and is_mocap_required and not has_mocap:
        raise trajectory_error
    if flow_error and not has_flow and (selection.ulog_path or not has_mocap):
        notes = " ".join(results[0].flight.notes)  # data loss may be the cause
        raise UserError(flow_error.cause, flow_error.remedy + (f". {notes}" if notes else ""))


def report_bag(
    selection: LogSelection, output_path: Path | None = None, export_directory: Path | None = None
) -> list[tuple[FlightAssessment, Path]]:
    """Write an HTML report for each flight in a log.

    Args:
        selection: The log and flights to report.
        output_path: The first flight's HTML file. Defaults to a file next to the bag directory.
        export_directory: Receives the first flight's CSV, TUM and JSON files, if given.

    Returns:
        Each flight's assessment, and its report's path.
    """
    if output_path:
        check_output_path(output_path, (".html", ".htm"))
    if export_directory:
        check_export_directory(export_directory)
    external_reference = _read_external_reference(selection.ulog_path)
    recording = read_flight_series(selection.bag_path, mocap_topic=selection.mocap_topic)

    from speck_flow.analysis.report.html_report import save_comparison_report

    directory = find_bag_files(selection.bag_path)[0].resolve().parent
    if directory.name == "bag":
        name, default_path = directory.parent.name, directory.with_name("report.html")
    else:  # the parent directory may contain several bags
        name, default_path = directory.name, directory.with_name(f"{directory.name}-report.html")
    reports = []
    for flight in _select_flights(recording, selection):
        path = _number_path(output_path or default_path, flight, selection if output_path else None)
        comparison = compare_with_references(flight, external_reference)
        save_comparison_report(comparison, name, path)
        if export_directory:
            is_first = flight.flight_number == (selection.flight_number or 1)
            subdirectory = "" if is_first else f"flight{flight.flight_number}"
            export_flight(comparison, export_directory / subdirectory)
        reports.append((assess_flight(flight), path))
    return reports


def check_flight_directory(output_directory: Path) -> None:
    """Raise a `UserError` if `output_directory` is a file or already holds a flight's outputs."""
    if output_directory.exists() and not output_directory.is_dir():
        raise UserError(f"{output_directory} is not a directory", "give another --out")
    if any((output_directory / name).exists() for name in FLIGHT_OUTPUT_NAMES):
        raise UserError(f"{output_directory} already contains a flight", "give another --out")


def save_flight_outputs(flight: FlightSeries, output_directory: Path) -> None:
    """Write the report, summary and exports of `flight` to `output_directory`, which is created.

    The files are report.html and data/, and for a simulated flight summary.json and flight.png.
    Call `check_flight_directory` before a long simulation, to fail early.
    """
    from speck_flow.analysis.report.figures import save_flight_overview
    from speck_flow.analysis.report.html_report import save_comparison_report

    check_flight_directory(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    if flight.manifest.summary:
        with write_atomically(output_directory / "summary.json") as temporary_path:
            temporary_path.write_text(json.dumps(flight.manifest.summary, indent=2) + "\n")
    comparison = compare_with_references(flight)
    export_flight(comparison, output_directory / "data")
    name = output_directory.resolve().name
    save_comparison_report(comparison, name, output_directory / "report.html")
    if flight.has_stream("truth"):
        save_flight_overview(
            flight, assess_flight(flight).headline, output_directory / "flight.png"
        )


def _select_flights(recording: FlightSeries, selection: LogSelection) -> list[FlightSeries]:
    flights, number = recording.split_flights(), selection.flight_number
    if number is None:
        return flights
    if not 1 <= number <= len(flights):
        raise UserError(f"--flight is {number}", f"give 1 to {len(flights)} for this bag")
    return [flights[number - 1]]


def _number_path(path: Path, flight: FlightSeries, selection: LogSelection | None) -> Path:
    """Add the number of `flight` to `path`, unless it is the first or the one in `selection`."""
    if flight.flight_number == 1 or (selection and selection.flight_number):
        return path
    return path.with_stem(f"{path.stem}-flight{flight.flight_number}")


def _read_external_reference(ulog_path: Path | None) -> FlowSeries | None:
    if not ulog_path:
        return None
    from speck_flow.analysis.comparison.ulog_flow import read_ulog_flow

    return read_ulog_flow(ulog_path)


def simulate_to_directory(parameters: Parameters, directory: Path) -> Summary:
    """Simulate the flight of `parameters`, and save its report and series in `directory`."""
    check_flight_directory(directory)
    summary, flight = simulate_flight_series(parameters)
    save_flight_outputs(flight, directory)
    return summary
