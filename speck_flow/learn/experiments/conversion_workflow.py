"""The workflows of `speck-flow convert`. Reporting the chip load does not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from speck_flow.chip.config import select_echo_core
from speck_flow.chip.encoder import Encoder
from speck_flow.chip.throughput import LoadReport, measure_load
from speck_flow.core.files import check_output_path
from speck_flow.errors import UserError
from speck_flow.evaluation.sequences import (
    Sequences,
    make_simulated_sequences,
    open_recorded_sequences,
)
from speck_flow.evaluation.tables import format_markdown_table
from speck_flow.events.discovery import find_recordings
from speck_flow.events.options import ReadOptions
from speck_flow.flow.model import Model, find_model, load_model, save_model


@dataclass(frozen=True)
class ConversionRequest:
    """How to convert a model, and where to write the result."""

    output_path: Path
    last_step: str | None  # "plain", "calibrated" or "tuned"; None runs all steps
    overrides: Mapping[str, Any]  # recipe settings for the fine-tuning
    work_directory: Path


@dataclass(frozen=True)
class ConversionReport:
    """A model's load on the chip and, if it was converted, the scores after each step."""

    model_name: str
    step_scores: dict[str, Any]  # empty without a conversion
    probe_core: int
    loads: dict[str, LoadReport]  # by sequence

    def to_dict(self) -> dict[str, Any]:
        """Return the report with the keys of `--json`."""
        return {
            "model": self.model_name,
            **({"steps": self.step_scores} if self.step_scores else {}),
            "probe_core": self.probe_core,
            "load": {name: asdict(load) for name, load in self.loads.items()},
        }

    def to_text(self) -> str:
        """Return the report as Markdown tables."""
        parts = [_format_load_table(name, load) for name, load in self.loads.items()]
        parts.append(f"The encoder fits the chip, and leaves core {self.probe_core} to the probe.")
        if self.step_scores:
            from speck_flow.learn.experiments.paper_tables import format_agreement_table

            parts = [format_agreement_table(self.step_scores), *parts, f"wrote {self.model_name}"]
        return "\n\n".join(parts)


def convert_and_measure(
    model_name: str,
    recordings: Sequence[str],
    read_options: ReadOptions,
    request: ConversionRequest | None,
) -> ConversionReport:
    """Optionally convert a model to a hybrid, then measure its load on the emulated chip.

    Args:
        model_name: A shipped model's name, or a model file.
        recordings: Event files or directories. If empty, simulated sequences are used.
        read_options: How to read `recordings`.
        request: The conversion to run, or None to measure the model unchanged.
    """
    model, paths = load_model(model_name), find_recordings(recordings)
    if not model.encoder:
        raise UserError(f"{model_name} has no encoder for the chip", "train another variant")
    if request:
        _check_convertible(model_name, model, paths, request.output_path)
    recorded_sequences = open_recorded_sequences(paths, read_options)
    sequences = recorded_sequences or make_simulated_sequences()
    step_scores: dict[str, Any] = {}
    if request:
        model, step_scores = _convert_and_save(model, recorded_sequences, sequences, request)
        model_name = str(request.output_path)
    encoder = Encoder.from_records(model.encoder)
    loads = {
        name: measure_load(encoder, (window.events for window, _ in open_stream()))
        for name, open_stream in sequences.items()
    }
    return ConversionReport(model_name, step_scores, select_echo_core(encoder), loads)


def _check_convertible(
    model_name: str, model: Model, recording_paths: Sequence[Path], output_path: Path
) -> None:
    check_output_path(output_path, [".npz"])
    if model.card.get("network") != "paper":
        raise UserError(
            f"{model_name} has no ReLU encoder to convert", "omit --out to report its load"
        )
    for input_path in find_model(model_name), *recording_paths:
        if output_path.exists() and output_path.samefile(input_path):
            raise UserError(f"--out would overwrite {input_path}", "give another name")


def _convert_and_save(
    ann: Model, training_sequences: Sequences, test_sequences: Sequences, request: ConversionRequest
) -> tuple[Model, dict[str, Any]]:
    import torch

    from speck_flow.learn.experiments.conversion import iter_conversion_steps
    from speck_flow.learn.experiments.paper_tables import score_agreement

    torch.set_flush_denormal(True)
    step_scores = {}
    steps = iter_conversion_steps(
        ann, training_sequences, request.overrides, request.work_directory
    )
    for step, model in steps:
        step_scores[step] = score_agreement(model, test_sequences)
        if step == request.last_step:
            break
    save_model(model, request.output_path)
    return model, step_scores


def _format_load_table(name: str, report: LoadReport) -> str:
    def format_thousands(*rates: float | None) -> list[str]:
        return ["-" if rate is None else f"{rate / 1e3:,.0f}" for rate in rates]

    event_rates = format_thousands(report.mean_events_per_s, report.peak_events_per_s, None, None)
    rows = [["sensor, events", *event_rates]]
    for load in *report.cores, report.output:
        unit = "spikes" if load is report.output else "synaptic operations"
        rates = load.mean_per_s, load.peak_per_s, load.limit_per_s, load.full_at_events_per_s
        rows.append([f"{load.name}, {unit}", *format_thousands(*rates)])
    header = [f"{name}: thousands a second", "Mean", "Peak", "Assumed limit", "Full at events"]
    table = format_markdown_table(header, rows)
    if overloaded := ", ".join(load.name for load in report.overloaded):
        table += f"\nOVERLOADED at the peak: {overloaded}. Move more slowly, or fly higher."
    return table
