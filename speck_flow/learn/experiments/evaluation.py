"""Scores a model as an ANN and as a hybrid, with a random field as the baseline."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from itertools import product
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from speck_flow.core.signals import SENSOR_PX, WINDOW_US
from speck_flow.errors import UserError
from speck_flow.evaluation.scores import FlowSequence, MetricAccumulator, summarize_metrics
from speck_flow.events.windowing import Window
from speck_flow.flow.model import Model
from speck_flow.flow.pipeline import FlowPipeline
from speck_flow.learn.data.batch import build_event_list
from speck_flow.learn.losses.contrast import SPAN_WINDOWS, compute_rsat
from speck_flow.learn.models.inference import StreamingInference, iter_groups
from speck_flow.learn.network import Network
from speck_flow.learn.networks import get_network_class, load_network
from speck_flow.sim.clips import WINDOW_S
from speck_flow.sim.floor import TEST_FLOORS
from speck_flow.sim.trials import CASES, WARM_UP_WINDOWS, Trial, compute_flight_error

SIMULATED_RSAT_STRIDE = 15  # spans; RSAT is slow, and less informative than ground truth

Stream = Iterable[tuple[Window, np.ndarray | None]]  # with ground truth in px per window


class ModelEvaluator:
    """Scores `model`. `notes` explains why its ANN or its hybrid form cannot run, if so."""

    def __init__(self, model: Model) -> None:
        self.notes: list[str] = []
        self._model = model
        self._ann: Network | None = None
        self._has_hybrid = True
        try:
            self._ann = _build_ann(model).eval()
        except UserError as error:
            self.notes.append(f"It is scored as a hybrid only: {error}.")
        try:
            FlowPipeline(model)
        except UserError as error:
            if self._ann is None:
                raise
            self._has_hybrid = False
            self.notes.append(f"It is scored as an ANN only: {error}.")

    def score_simulated_floors(
        self, seed_count: int, floors: Sequence[str] = TEST_FLOORS
    ) -> dict[str, Any]:
        """Return the report over every simulated case, on `floors`, with `seed_count` seeds."""
        if self._model.window_us != WINDOW_US:
            raise UserError(
                f"the simulated windows last {WINDOW_US} us", "give this model a recording"
            )
        accumulators: dict[str, list[MetricAccumulator]] = {case: [] for case in CASES}
        trials = [Trial(*arguments) for arguments in product(CASES, floors, range(seed_count))]
        for trial in tqdm(trials, "scoring", unit="run", leave=False, disable=None):
            accumulator = self.score_stream(
                trial.render_windows(), WARM_UP_WINDOWS, SIMULATED_RSAT_STRIDE
            )
            accumulators[trial.case].append(accumulator)
        report = self.build_report(accumulators)
        for case, runs in accumulators.items():
            report["sequences"][case]["flight"] = {
                name: _summarize_mean_flow_errors(case, runs, name) for name in ("ann", "hybrid")
            }
        return report

    def build_report(self, accumulators: dict[str, list[MetricAccumulator]]) -> dict[str, Any]:
        """Summarise `accumulators`, the runs of each named sequence, per sequence and overall."""
        return {
            "notes": self.notes,
            "overall": summarize_metrics(
                [accumulator for runs in accumulators.values() for accumulator in runs]
            ),
            "sequences": {name: summarize_metrics(runs) for name, runs in accumulators.items()},
        }

    def score_stream(
        self, stream: Stream, warm_up_windows: int = 0, rsat_stride: int = 1
    ) -> MetricAccumulator:
        """Run the model over one sequence and accumulate its metrics.

        Args:
            stream: Windows, each with its ground-truth flow (2, row, column) or None.
            warm_up_windows: Leading windows to run without scoring, rounded down to full spans.
            rsat_stride: RSAT is computed on every `rsat_stride`-th span.
        """
        accumulator, rng = MetricAccumulator(), np.random.default_rng(0)
        ann = StreamingInference(self._ann) if self._ann else None
        pipeline = FlowPipeline(self._model) if self._has_hybrid else None
        first_index = -(warm_up_windows // SPAN_WINDOWS)
        for index, span in enumerate(iter_groups(stream, SPAN_WINDOWS), first_index):
            windows, truths_px = zip(*span, strict=True)
            fields_by_name, spike_count = {"ann": ann.step(windows)} if ann else {}, 0
            if pipeline:
                fields_by_name["hybrid"], spike_count = _run_hybrid(pipeline, windows)
            if index < 0:
                continue
            noise = rng.random((len(span), 2, SENSOR_PX, SENSOR_PX), np.float32)
            fields_by_name["random"] = FlowSequence.with_full_confidence(2 * noise - 1)
            if len(span) == SPAN_WINDOWS and index % rsat_stride == 0:
                flows_px = [
                    torch.from_numpy(field.flow_px)[None] for field in fields_by_name.values()
                ]
                ratios = compute_rsat(flows_px, build_event_list(windows), SENSOR_PX)
                for name, values in zip(fields_by_name, ratios.tolist(), strict=True):
                    accumulator.rsat[name] += values
            if truths_px[0] is not None:
                fields_by_name["truth"] = FlowSequence.with_full_confidence(
                    np.array(truths_px, np.float32)
                )
            accumulator.add(fields_by_name, _compute_event_mask(windows))
            accumulator.event_count += sum(len(window.events) for window in windows)
            accumulator.spike_count += spike_count
        return accumulator


def _build_ann(model: Model) -> Network:
    names = [field.name for field in fields(get_network_class(model.card.get("network")).Options)]
    return load_network(model, spiking=False) if "spiking" in names else load_network(model)


def _run_hybrid(pipeline: FlowPipeline, windows: Sequence[Window]) -> tuple[FlowSequence, int]:
    flows_px, confidences, spike_count = [], [], 0
    for window in windows:
        for field, _ in pipeline.step(*window):
            flows_px.append(field.flow_px_s * np.float32((window.until_us - window.since_us) / 1e6))
            confidences.append(field.confidence)
            spike_count += int(pipeline.last_counts.sum())
    return FlowSequence(np.stack(flows_px), np.stack(confidences)), spike_count


def _compute_event_mask(windows: Sequence[Window]) -> np.ndarray:
    event_mask = np.zeros((len(windows), SENSOR_PX, SENSOR_PX), bool)
    for window_mask, (events, _, _) in zip(event_mask, windows, strict=True):
        window_mask[events.y, events.x] = True
    return event_mask


def _summarize_mean_flow_errors(
    case: str, runs: Sequence[MetricAccumulator], name: str
) -> dict[str, float] | None:
    if name not in runs[0].means_px:
        return None
    errors = [
        compute_flight_error(case, *(np.array(run.means_px[n]) / WINDOW_S for n in (name, "truth")))
        for run in runs
    ]
    return {
        "bias_px_s" if case == "still" else "error": float(np.mean(errors)),
        "worst": max(errors),
        "confidence": float(np.mean([run.confidence[name] for run in runs])),
    }
