"""The workflow of `speck-flow export`."""

import json
import tempfile
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import numpy as np

from speck_flow.core.signals import count_events
from speck_flow.errors import UserError
from speck_flow.events.options import ReadOptions
from speck_flow.events.recording import open_recording
from speck_flow.events.windowing import iter_windows_by_time
from speck_flow.export import TARGETS
from speck_flow.export.deeploy import find_deeploy
from speck_flow.export.targets import ExportCheck, Report, write_targets
from speck_flow.flow.firenet.description import FireNet, IntegerFireNet
from speck_flow.flow.model import load_model
from speck_flow.sim.sample_events import pool_counts, simulate_event_counts

MAX_STEPS = 500


def export_model(
    model_name: str,
    output_directory: Path,
    requested_targets: Collection[str] | None,
    step_count: int,
    deeploy_environment: Path | None,
    recording_path: Path | None,
    read_options: ReadOptions,
) -> Report:
    """Export a FireNet and verify each target. Nothing is written unless all succeed.

    Args:
        model_name: The name of a shipped model, or the path of a model file.
        output_directory: A new or empty directory.
        requested_targets: Names from `TARGETS`, or "all". None selects onnx, and c if int8.
        step_count: The number of windows to verify and measure on.
        deeploy_environment: A virtual environment with Deeploy, for the Deeploy targets.
        recording_path: The source of those windows, or None for the simulator.
        read_options: How to read the recording.

    Returns:
        The report, which is also written to report.json.
    """
    if not 1 <= step_count <= MAX_STEPS:
        raise UserError(f"--steps is {step_count}", f"give 1 to {MAX_STEPS}")
    destination = output_directory.resolve()
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise UserError(f"{output_directory} exists already", "give a new or an empty directory")
    model = load_model(model_name)
    if not (net := model.firenet):
        raise UserError(f"{model_name} is not a FireNet", "give --model firenet, or a FireNet file")
    targets = _select_targets(requested_targets, isinstance(net, IntegerFireNet), model_name)
    deeploy_python = find_deeploy(deeploy_environment) if set(targets) - {"onnx", "c"} else None
    if recording_path:
        counts = _read_counts(recording_path, read_options, net, model.window_us, step_count)
    else:
        counts = np.array(simulate_event_counts(net.resolution, net.pool_px, step_count))

    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=f".{destination.name}.", dir=destination.parent
    ) as name:
        staging_directory, check = Path(name), ExportCheck(net, counts)
        report = write_targets(check, model.window_us, targets, staging_directory, deeploy_python)
        (staging_directory / "report.json").write_text(json.dumps(report, indent=2) + "\n")
        destination.mkdir(exist_ok=True)
        for path in staging_directory.iterdir():
            path.rename(destination / path.name)
    return report


def _select_targets(
    requested: Collection[str] | None, is_integer: bool, model_name: str
) -> list[str]:
    requested = requested or ["onnx"] + ["c"] * is_integer
    if "c" in requested and not is_integer:
        raise UserError(
            f"{model_name} is a float model and target c needs int8", "run speck-flow quantize"
        )
    targets = [name for name in TARGETS if name in requested or "all" in requested]
    return [name for name in targets if is_integer or name != "c"]


def _read_counts(
    path: Path, options: ReadOptions, net: FireNet, window_us: int, step_count: int
) -> np.ndarray:
    """Return the counts (step, 2, row, column) of the recording's first `step_count` windows."""
    side_px = net.resolution * net.pool_px
    recording = open_recording(path, options)
    chunks = (chunk.events for chunk in recording.sensor_chunks(side_px=side_px))
    frames = [
        pool_counts(count_events(window.events, side_px), net.pool_px)
        for window in islice(iter_windows_by_time(chunks, window_us), step_count)
    ]
    if not frames:
        raise UserError(f"{path} has no events in the center of its image", "try --scale")
    return np.array(frames)
