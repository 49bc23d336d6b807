"""The workflow of `speck-flow quantize`. Only quantisation-aware training imports torch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from speck_flow.core.files import check_output_path
from speck_flow.core.signals import count_events
from speck_flow.errors import UserError
from speck_flow.evaluation.firenet_scores import (
    compute_simulated_errors,
    iter_calibration_counts,
    sum_pool,
)
from speck_flow.evaluation.tables import format_markdown_table
from speck_flow.events.discovery import find_recordings
from speck_flow.events.options import ReadOptions
from speck_flow.events.recording import open_recording
from speck_flow.events.windowing import iter_windows_by_time
from speck_flow.flow.firenet.costs import count_static_bytes
from speck_flow.flow.firenet.description import FireNet, FloatFireNet
from speck_flow.flow.firenet.quantization import (
    calibrate_thresholds,
    quantize_firenet,
    quantize_with_thresholds,
)
from speck_flow.flow.model import find_model, load_model, save_model

CALIBRATION_WINDOWS = 3000  # in total, divided among the recordings

QuantizationReport = dict[str, dict[str, Any]]  # by precision, then by metric


def quantize_and_save(
    model_name: str,
    output_path: Path,
    *,
    aware: str | None,
    recordings: Sequence[str],
    read_options: ReadOptions,
    overrides: Mapping[str, Any],
    work_directory: Path,
) -> QuantizationReport:
    """Quantise a float FireNet to int8, save it, and return the memory and errors of both.

    Args:
        model_name: The float model's file.
        output_path: The int8 model file to write.
        aware: "weights" or "neurons" for quantisation-aware training, None for calibration only.
        recordings: Calibration files or directories. If empty, simulated clips are used.
        read_options: How to read `recordings`.
        overrides: Recipe settings for quantisation-aware training.
        work_directory: Holds cached data, logs and checkpoints.
    """
    check_output_path(output_path, [".npz"])
    model = load_model(model_name)
    if not isinstance(net := model.firenet, FloatFireNet):
        reason = "is in int8 already" if net else "is not a FireNet"
        raise UserError(f"{model_name} {reason}", "give a FireNet from `speck-flow train`")
    if output_path.exists() and output_path.samefile(find_model(model_name)):
        raise UserError(f"--out would overwrite the float model {model_name}", "give another name")
    paths = find_recordings(recordings)
    if output_path.resolve() in (path.resolve() for path in paths):
        raise UserError(f"--out would overwrite the recording {output_path}", "give another name")

    thresholds = calibrate_thresholds(net, _iter_calibration_sequences(net, paths, read_options))
    card = model.card | {"quantised": {"aware": None}}
    if aware:
        from speck_flow.learn.training.firenet_qat import (
            extract_float_net,
            train_quantization_aware,
        )

        model = train_quantization_aware(model, thresholds, aware, overrides, work_directory)
        card["quantised"] = {"aware": aware, "recipe": model.card["recipe"]}
        if aware == "weights":  # training has changed the voltage ranges, so calibrate again
            sequences = _iter_calibration_sequences(net, paths, read_options)
            model = replace(model, firenet=quantize_firenet(extract_float_net(model), sequences))
    else:
        model = replace(model, firenet=quantize_with_thresholds(net, thresholds))
    save_model(replace(model, card=card), output_path)
    assert model.firenet is not None
    return _compare_precisions(net, model.firenet)


def format_quantization_table(report: QuantizationReport) -> str:
    """Format the `report` of `quantize_and_save`, with the relative change of each metric."""
    before, after = report.values()
    rows = [
        [precision, f"{row['static_bytes']:,}", f"{row['aee_px']:.3f}", f"{row['aae_rad']:.3f}"]
        for precision, row in report.items()
    ]
    rows.append(["change", *(f"{100 * (after[key] / before[key] - 1):+.1f} %" for key in before)])
    return format_markdown_table(["Simulated", "Static memory (B)", "AEE (px)", "AAE (rad)"], rows)


def _iter_calibration_sequences(
    net: FireNet, paths: Sequence[Path], read_options: ReadOptions
) -> Iterator[Iterator[np.ndarray]]:
    if not paths:
        yield from iter_calibration_counts(net.pool_px)
        return
    side_px = net.resolution * net.pool_px
    for path in paths:
        chunks = open_recording(path, read_options).sensor_chunks(side_px=side_px)
        windows = iter_windows_by_time(chunk.events for chunk in chunks)
        yield (
            sum_pool(count_events(window.events, side_px), net.pool_px)
            for window in islice(windows, -(-CALIBRATION_WINDOWS // len(paths)))
        )


def _compare_precisions(float_net: FireNet, quantized_net: FireNet) -> QuantizationReport:
    nets = float_net, quantized_net
    rows = zip(("float32", "int8"), nets, compute_simulated_errors(nets), strict=True)
    return {
        precision: {
            "static_bytes": count_static_bytes(net),
            "aee_px": errors.aee_px,
            "aae_rad": errors.aae_rad,
        }
        for precision, net, errors in rows
    }
