"""Exports a flight's series as CSV, its trajectories in TUM format, and its metrics as JSON."""

import csv
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from speck_flow.analysis.comparison.flight_comparison import FlightComparison
from speck_flow.analysis.comparison.trajectory_error import extract_estimate
from speck_flow.analysis.flight_series import FlightSeries
from speck_flow.analysis.report.assessment import assess_flight, compute_latencies_ms
from speck_flow.analysis.trajectory import Trajectory
from speck_flow.core.files import write_atomically
from speck_flow.errors import UserError

EXPORT_FORMAT = "speck_flow.export"
METRICS_NAME = "metrics.json"
STREAM_FILE_STEMS = {"flow": "mean_flow", "speck": "speck_flow", "reference": "mtf01p_flow"}
COMPONENT_NAMES = {
    "q": ("q_w", "q_x", "q_y", "q_z"),
    "position_ned_m": ("north_m", "east_m", "down_m"),
}
POSE_COLUMNS = ("t_s", "x_m", "y_m", "z_m", "q_x", "q_y", "q_z", "q_w")
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")

Columns = dict[str, np.ndarray]


def check_export_directory(directory: Path) -> list[Path]:
    """Raise a `UserError` unless `directory` is free of files that an export could replace.

    The files of an earlier export may be replaced.

    Returns:
        The files of the earlier export.
    """
    if not directory.exists():
        return []
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory", "give a new directory")
    try:
        metrics = json.loads((directory / METRICS_NAME).read_text("utf-8"))
        names = {METRICS_NAME, *metrics["files"]} if metrics["format"] == EXPORT_FORMAT else set()
    except (OSError, KeyError, TypeError, ValueError):
        names = set()
    paths = sorted(directory.iterdir())
    for path in paths:
        is_export_type = path.suffix in (".csv", ".tum") or path.name == METRICS_NAME
        if is_export_type and path.name not in names:
            raise UserError(f"{path} is not part of an earlier export", "give a new directory")
    return [path for path in paths if path.name in names]


def export_flight(comparison: FlightComparison, directory: Path) -> None:
    """Write the flight and results in `comparison` to `directory`, replacing an earlier export."""
    flight = comparison.flight
    writers: dict[str, Callable[[Path], None]] = {
        f"{stem}.csv": partial(_write_csv, columns)
        for stem, columns in _collect_tables(comparison).items()
    }
    if len(estimate := extract_estimate(flight)):
        writers["estimate.tum"] = partial(_write_tum, estimate)
    if comparison.trajectory:
        reference = comparison.trajectory.alignment.reference
        start_s, end_s = flight.recording_span_s
        reference = reference[(start_s <= reference.t_s) & (reference.t_s <= end_s)]
        writers["reference.tum"] = partial(_write_tum, reference)
    previous_paths = check_export_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    for path in previous_paths:
        if path.name != METRICS_NAME:
            path.unlink()
    # The file list is written first, so that an interrupted export can be replaced.
    metrics = {"format": EXPORT_FORMAT, "files": sorted(writers), **_collect_metrics(comparison)}
    with write_atomically(directory / METRICS_NAME) as temporary_path:
        temporary_path.write_text(json.dumps(metrics, indent=2) + "\n", "utf-8")
    for name, write_file in writers.items():
        with write_atomically(directory / name) as temporary_path:
            write_file(temporary_path)


def _collect_metrics(comparison: FlightComparison) -> dict[str, Any]:
    flight = comparison.flight
    start_s, end_s = flight.control_span_s
    return {
        "outcome": assess_flight(flight).outcome,
        "duration_s": float(end_s - start_s),
        "summary": flight.manifest.summary,
        "model_sha256": flight.manifest.model_sha256,
        "median_latency_ms": {
            stage: float(np.median(values))
            for stage, values in compute_latencies_ms(flight).items()
        },
        **comparison.to_dict(),
    }


def _collect_tables(comparison: FlightComparison) -> dict[str, Columns]:
    """Return the columns of each CSV file, by the file's stem."""
    flight = comparison.flight
    tables = {
        STREAM_FILE_STEMS.get(s, s): _flatten_stream(flight, s) for s in flight.list_streams()
    }
    if mocap := flight.motion_capture:
        table = _tabulate_poses(mocap.trajectory.shift_time(-flight.origin_us * 1e-6))
        tables["mocap"] = dict(zip(POSE_COLUMNS, table.T, strict=True))
    if comparison.flow:
        aligned = comparison.flow.aligned
        tables["mtf01p_flow_aligned"] = {
            "t_s": aligned.t_s,
            "span_s": aligned.span_s,
            "forward_rad_s": aligned.rate_rad_s.real,
            "right_rad_s": aligned.rate_rad_s.imag,
        }
    if trajectory := comparison.trajectory:
        errors_m = dict(zip(("forward_m", "left_m", "up_m"), trajectory.errors_m.T, strict=True))
        tables["trajectory_error"] = {"t_s": trajectory.estimate.t_s, **errors_m}
    if latencies_ms := compute_latencies_ms(flight):
        tables["latency"] = {
            "stage": np.repeat(list(latencies_ms), list(map(len, latencies_ms.values()))),
            "latency_ms": np.concatenate(list(latencies_ms.values())),
        }
    return tables


def _flatten_stream(flight: FlightSeries, stream: str) -> Columns:
    """Return the columns of `stream`, with one for each component of a vector field."""
    columns = {"t_s": flight.get_column(stream, "t_s")}
    for name in flight.list_columns(stream):
        if (values := flight.get_column(stream, name)).ndim == 1:
            columns[name] = values
        else:
            components = values.reshape(len(values), -1).T
            names = COMPONENT_NAMES.get(name) or [f"{name}_{i}" for i in range(len(components))]
            columns |= dict(zip(names, components, strict=True))
    return columns


def _write_csv(columns: Columns, path: Path) -> None:
    cells = [
        list(map(_escape_formula, values.tolist()))
        if values.dtype.kind == "U"
        else (values.round(6) if name == "t_s" else values).tolist()
        for name, values in columns.items()
    ]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(zip(*cells, strict=True))


def _escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it."""
    return f"'{text}" if text.startswith(FORMULA_PREFIXES) else text


def _tabulate_poses(trajectory: Trajectory) -> np.ndarray:
    return np.column_stack([trajectory.t_s, trajectory.position_m, trajectory.q_xyzw])


def _write_tum(trajectory: Trajectory, path: Path) -> None:
    table, header = _tabulate_poses(trajectory), "timestamp tx ty tz qx qy qz qw"
    if (is_unknown := np.isnan(table[:, -1])).any():
        table[is_unknown, 4:] = 0, 0, 0, 1
        header += "\nAn orientation that was not recorded is written as the identity."
    np.savetxt(path, table, "%.6f", header=header)
