"""Accumulates the metrics of several flow fields over a stream of windows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from speck_flow.analysis.metrics import (
    Agreement,
    FlowErrors,
    Sparsification,
    compute_magnitudes,
    divide_or_none,
)
from speck_flow.core.signals import FlowField
from speck_flow.flow.dense import upsample_cells
from speck_flow.flow.reduction import FlowReducer, ReducerSettings

FIELD_NAMES = ("ann", "hybrid", "random")
COMPARED_PAIRS = [
    *((name, "truth") for name in FIELD_NAMES),
    ("ann", "hybrid"),
    ("random", "hybrid"),
]
MIN_VARIATION_PX = 1e-3  # r and NRMSE are undefined for a reference that varies less
SPARSIFICATION_PIXELS = np.s_[..., 4::8, 4::8]  # sampled in the last window of each span


class FlowSequence(NamedTuple):
    """The flow fields of consecutive windows, on cells of any size."""

    flow_px: np.ndarray  # (window, 2, row, column), per window
    confidence: np.ndarray  # (window, row, column)

    @classmethod
    def with_full_confidence(cls, flow_px: np.ndarray) -> "FlowSequence":
        """Wrap `flow_px` with a confidence of 1 everywhere."""
        return cls(flow_px, np.ones_like(flow_px[:, 0]))

    def compute_means_px(self) -> np.ndarray:
        """Return the reducer's mean flow of each window, (window, 2), in px per window."""
        reducer = FlowReducer(ReducerSettings())
        means = (reducer.step(FlowField(0, 0, *field)) for field in zip(*self, strict=True))
        return np.array([(mean.u_px_s, mean.v_px_s) for mean in means])


class MetricAccumulator:
    """Running metrics of one sequence. Fields are keyed by `FIELD_NAMES` or "truth"."""

    def __init__(self) -> None:
        self.window_count = self.event_count = self.spike_count = 0
        self.rsat: dict[str, list[float]] = defaultdict(list)
        self.means_px: dict[str, list[np.ndarray]] = defaultdict(list)
        self.confidence: dict[str, list[float]] = defaultdict(list)
        self.errors: dict[tuple[str, str], FlowErrors] = defaultdict(FlowErrors)
        self._sparsification_samples: list[np.ndarray] = []

    def add(self, fields: Mapping[str, FlowSequence], event_mask: np.ndarray) -> None:
        """Add one span of `fields`. `event_mask` (window, 128, 128) marks pixels with events."""
        self.window_count += len(event_mask)
        dense = {name: upsample_cells(field.flow_px) for name, field in fields.items()}
        at_events = {name: f.swapaxes(0, 1)[:, event_mask, None] for name, f in dense.items()}
        for name, reference in COMPARED_PAIRS:
            if name in fields and reference in fields:
                self.errors[name, reference].add(at_events[name], at_events[reference])
        for name, field in fields.items():
            self.means_px[name].extend(field.compute_means_px())
            self.confidence[name] += field.confidence.mean(axis=(1, 2)).tolist()
        if "truth" in fields:
            name = "hybrid" if "hybrid" in fields else "ann"
            error_px = compute_magnitudes(
                dense[name][-1][SPARSIFICATION_PIXELS] - dense["truth"][-1][SPARSIFICATION_PIXELS]
            )
            confidence = upsample_cells(fields[name].confidence[-1])[SPARSIFICATION_PIXELS]
            self._sparsification_samples.append(np.stack([error_px.ravel(), confidence.ravel()]))

    def collect_sparsification_samples(self) -> list[np.ndarray]:
        """Return one (2, sample) array of error relative to mean speed, and confidence.

        The list is empty if the sequence has no ground truth or no motion.
        """
        if not self._sparsification_samples:
            return []
        speed_px = np.hypot(*np.transpose(self.means_px["truth"])).mean()
        return (
            [np.hstack(self._sparsification_samples) / [[speed_px], [1]]]
            if speed_px > MIN_VARIATION_PX
            else []
        )


def summarize_metrics(accumulators: Sequence[MetricAccumulator]) -> dict[str, Any]:
    """Combine `accumulators`, which must hold the same fields. Undefined metrics are None."""
    counts = [(run.window_count, run.event_count, run.spike_count) for run in accumulators]
    window_count, event_count, spike_count = np.sum(counts, 0).tolist()
    present = accumulators[0].means_px.keys()
    metrics: dict[str, Any] = {"windows": window_count, "events": event_count}
    metrics["spikes"] = spike_count if "hybrid" in present else None
    metrics["spikes_per_event"] = divide_or_none(metrics["spikes"], event_count)
    for name in FIELD_NAMES:
        ratios = [value for accumulator in accumulators for value in accumulator.rsat[name]]
        scores = {
            "rsat": divide_or_none(sum(ratios), len(ratios)),
            **_compare_fields(accumulators, name, "truth"),
        }
        metrics[name] = scores if name in present else None
    to_hybrid = {name: _compare_fields(accumulators, name, "hybrid") for name in ("ann", "random")}
    metrics["against_hybrid"] = {
        **to_hybrid,
        "aee_ratio": divide_or_none(to_hybrid["ann"]["aee_px"], to_hybrid["random"]["aee_px"]),
    }
    samples = [
        part
        for accumulator in accumulators
        for part in accumulator.collect_sparsification_samples()
    ]
    metrics["sparsification"] = (
        asdict(Sparsification.from_errors(*np.hstack(samples))) if samples else None
    )
    return metrics


def _compare_fields(
    accumulators: Sequence[MetricAccumulator], name: str, reference: str
) -> dict[str, Any]:
    errors = FlowErrors.merge(accumulator.errors[name, reference] for accumulator in accumulators)
    axes = [Agreement(None, None)] * 2
    if {name, reference} <= accumulators[0].means_px.keys():
        estimates, targets = (
            np.vstack([run.means_px[n] for run in accumulators]).T for n in (name, reference)
        )
        axes = [
            Agreement.from_signals(signal, target) if np.ptp(target) > MIN_VARIATION_PX else unknown
            for signal, target, unknown in zip(estimates, targets, axes, strict=True)
        ]
    return {
        "aee_px": errors.aee_px,
        "aae_rad": errors.aae_rad,
        "outliers": errors.outlier_fraction,
        "nrmse": [axis.nrmse for axis in axes],
        "pearson_r": [axis.r for axis in axes],
    }
