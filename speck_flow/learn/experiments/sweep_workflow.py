"""The workflow of `speck-flow sweep`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speck_flow.errors import UserError
from speck_flow.evaluation.mvsec import CROP_PX, SEQUENCES, find_sequences
from speck_flow.evaluation.sweep_report import build_records, format_tables, write_report
from speck_flow.evaluation.variants import Result, Variant, enumerate_variants, parse_memory_sizes
from speck_flow.learn.experiments.sweep import run_sweep
from speck_flow.learn.training.recipe import apply_overrides, read_recipe

SIMULATED_RESOLUTIONS = (128, 64, 32)


@dataclass(frozen=True)
class SweepAxes:
    """The values of each field of `Variant`. The first value of each is the baseline's."""

    channels: Sequence[int]
    resolutions: Sequence[int] | None  # None: all that the test set supports
    depths: Sequence[int]
    recurrences: Sequence[bool]
    grid: bool  # every combination, instead of one axis at a time


@dataclass(frozen=True)
class SweepReport:
    """The results of a sweep, with the memory hierarchy and the test set that they refer to."""

    results: list[Result]
    memory_bytes: list[int]
    test_set: str

    def to_dict(self) -> dict[str, Any]:
        """Return the report with the keys of `--json`."""
        records = build_records(self.results, self.memory_bytes)
        return {"scored_on": self.test_set, "variants": records}

    def to_text(self) -> str:
        """Return the report as Markdown tables."""
        return format_tables(self.results, self.memory_bytes, self.test_set)


def run_sweep_and_report(
    recipe: str,
    overrides: Mapping[str, Any],
    axes: SweepAxes,
    *,
    memory_sizes: Sequence[str],
    mvsec_directory: Path | None,
    sequence_names: Sequence[str] | None,
    output_directory: Path,
    work_directory: Path,
    job_count: int,
) -> SweepReport:
    """Train and score FireNet variants, and write the tables and plots.

    Args:
        recipe: A shipped recipe's name or a YAML file.
        overrides: Settings that replace the recipe's in every stage.
        axes: The variants to train.
        memory_sizes: Capacity of each memory level, such as "128kB".
        mvsec_directory: Holds MVSEC's files. If None, the simulator's test floors are used.
        sequence_names: The MVSEC sequences to score, or None for `SEQUENCES`.
        output_directory: Receives the models, tables and plots.
        work_directory: Holds cached data and checkpoints.
        job_count: Maximum number of worker processes.
    """
    resolutions = axes.resolutions or [CROP_PX] * bool(mvsec_directory) + [*SIMULATED_RESOLUTIONS]
    if not mvsec_directory and (CROP_PX in resolutions or sequence_names):
        raise UserError("resolution 256 and --sequences are for MVSEC", "give --mvsec too")
    memory_bytes = parse_memory_sizes(memory_sizes)
    if swept := [name for name in Variant._fields if name in overrides]:
        raise UserError(f"the sweep varies {swept[0]}", f"give --{swept[0]} instead of --set")
    sequences, test_set = [], "the simulator's test floors"
    if mvsec_directory:
        sequences = find_sequences(mvsec_directory, sequence_names or SEQUENCES)
        names = ", ".join(sequence.name for sequence in sequences)
        test_set = f"MVSEC's {names}, as the mean of dt1 and dt4"
    variants = enumerate_variants(
        [axes.channels, resolutions, axes.depths, axes.recurrences], axes.grid
    )
    settings = apply_overrides(read_recipe(recipe), overrides)
    results = run_sweep(settings, variants, sequences, output_directory, work_directory, job_count)
    write_report(results, memory_bytes, test_set, output_directory)
    return SweepReport(results, memory_bytes, test_set)
