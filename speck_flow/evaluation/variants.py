"""The network variants of a sweep, and their accuracy and cost measurements."""

import itertools
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from speck_flow.errors import UserError
from speck_flow.evaluation.firenet_scores import (
    MeanErrors,
    compute_simulated_errors,
    iter_simulated_samples,
)
from speck_flow.evaluation.mvsec import (
    CROP_PX,
    SPANS,
    MvsecSequence,
    iter_mvsec_samples,
    score_mvsec,
)
from speck_flow.flow.firenet import costs
from speck_flow.flow.firenet.description import FireNet, FloatFireNet, IntegerFireNet
from speck_flow.flow.firenet.engine import FireNetEngine

SAMPLED_STEPS = 200  # of each MVSEC sequence, for operations and throughput
BYTES_PER_UNIT = {
    "B": 1,
    "kB": 10**3,
    "MB": 10**6,
    "GB": 10**9,
    "KiB": 2**10,
    "MiB": 2**20,
    "GiB": 2**30,
}


class Variant(NamedTuple):
    """A FireNet size. Each field is the network option of the same name."""

    channels: int
    resolution: int
    depth: int
    recurrence: bool

    def __str__(self) -> str:
        return f"c{self.channels}-r{self.resolution}-d{self.depth}" + "-ff" * (not self.recurrence)


class Result(NamedTuple):
    """One variant's measurements at one precision. The field names are JSON and CSV keys."""

    variant: Variant
    precision: str  # float32 or int8
    aee_px: float
    aae_rad: float
    operations: int  # multiply-accumulates in a step
    spike_driven_operations: float
    static_bytes: int
    peak_bytes: int
    steps_per_s: float  # per second of thread CPU time
    aee_dt1_px: float | None = None  # these four only on MVSEC
    aee_dt4_px: float | None = None
    aae_dt1_rad: float | None = None
    aae_dt4_rad: float | None = None

    def find_memory_level(self, memory_bytes: Sequence[int]) -> str:
        """Return the first level of `memory_bytes` that holds `peak_bytes` ("L1"...), or "none"."""
        levels = (f"L{i}" for i, size in enumerate(memory_bytes, 1) if self.peak_bytes <= size)
        return next(levels, "none")


def enumerate_variants(axes: Sequence[Sequence[Any]], grid: bool) -> list[Variant]:
    """List the variants, starting with the baseline, which has each axis's first value.

    Args:
        axes: The values of each field of `Variant`.
        grid: Whether to take every combination, instead of varying one axis at a time.
    """
    combinations = [Variant(*values) for values in itertools.product(*map(dict.fromkeys, axes))]
    return [
        variant
        for variant in combinations
        if grid or len(find_differing_fields(variant, combinations[0])) <= 1
    ]


def find_differing_fields(first: Variant, second: Variant) -> set[str]:
    """Return the names of the fields in which `first` and `second` differ."""
    return {name for name, a, b in zip(Variant._fields, first, second, strict=True) if a != b}


def parse_memory_sizes(sizes: Sequence[str]) -> list[int]:
    """Convert strictly increasing `sizes`, such as "128kB" and "1.5MB", to bytes."""
    matches = [
        re.fullmatch(rf"(\d{{1,12}}(?:\.\d+)?) ?({'|'.join(BYTES_PER_UNIT)})", size)
        for size in sizes
    ]
    memory_bytes = [round(float(match[1]) * BYTES_PER_UNIT[match[2]]) for match in matches if match]
    if len(memory_bytes) < len(sizes) or not all(np.diff([0, *memory_bytes]) > 0):
        raise UserError(
            f"--memory is {' '.join(sizes)}", "give increasing sizes, such as 128kB 1.5MB"
        )
    return memory_bytes


def measure_variant(
    variant: Variant,
    net: FloatFireNet,
    quantized_net: IntegerFireNet,
    mvsec_sequences: Sequence[MvsecSequence],
) -> list[Result]:
    """Return the float32 and the int8 result of one variant.

    Args:
        variant: The network size.
        net: The float network.
        quantized_net: Its int8 form.
        mvsec_sequences: The test set, scored as the mean of dt1 and dt4. If empty, the simulator's
            test floors are used.
    """
    nets: list[FireNet] = [net, quantized_net]
    if mvsec_sequences:
        means = [scores["mean"] for scores in score_mvsec(nets, mvsec_sequences, net.resolution)]
        errors = [MeanErrors.average(mean.values()) for mean in means]
        by_span = [
            [getattr(mean[span], metric) for metric in ("aee_px", "aae_rad") for span in SPANS]
            for mean in means
        ]
        streams = (
            iter_mvsec_samples(sequence, CROP_PX // net.resolution) for sequence in mvsec_sequences
        )
        counts = [
            [sample.counts.astype(np.int32) for sample in itertools.islice(samples, SAMPLED_STEPS)]
            for samples in streams
        ]
    else:
        errors, by_span = compute_simulated_errors(nets), [[], []]
        counts = [
            [sample.counts.astype(np.int32) for sample in samples]
            for samples in iter_simulated_samples(net.pool_px)
        ]
    return [
        Result(
            variant,
            precision,
            mean_errors.aee_px,
            mean_errors.aae_rad,
            costs.count_dense_operations(network),
            costs.count_spike_driven_operations(network, counts),
            costs.count_static_bytes(network),
            costs.count_peak_bytes(network),
            _measure_steps_per_s(network, counts),
            *spans,
        )
        for precision, network, mean_errors, spans in zip(
            ("float32", "int8"), nets, errors, by_span, strict=True
        )
    ]


def _measure_steps_per_s(net: FireNet, sequences: list[list[np.ndarray]]) -> float:
    engine = FireNetEngine(net)
    start_s = time.thread_time()
    for sequence in sequences:
        engine.clear()
        for counts in sequence:
            engine.step(counts)
    return sum(map(len, sequences)) / (time.thread_time() - start_s)
