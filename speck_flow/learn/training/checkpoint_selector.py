"""Scores checkpoints on held-out recordings and selects the best without a flight regression."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speck_flow.evaluation.scores import FlowSequence
from speck_flow.events.windowing import Window
from speck_flow.learn.data.batch import build_event_list
from speck_flow.learn.data.recorded_batches import Segment
from speck_flow.learn.losses.contrast import SPAN_WINDOWS, compute_rsat
from speck_flow.learn.models.inference import StreamingInference, iter_groups
from speck_flow.learn.network import Network
from speck_flow.learn.training.checkpoints import read_checkpoint, write_checkpoint
from speck_flow.learn.training.recipe import Recipe
from speck_flow.sim.clips import WINDOW_S
from speck_flow.sim.floor import TRAINING_FLOORS
from speck_flow.sim.trials import CASES, WARM_UP_WINDOWS, Trial, compute_flight_error

EXCERPT_WINDOWS, MAX_EXCERPTS = 200, 10  # limit on the held-out data scored, sampled evenly
TRIAL_WINDOWS = 200
MAX_SCALE_CHANGE = 0.05
MAX_SCALE_DECREASE_AT_HIGH_RSAT = 0.02  # above 1, RSAT falls with any decrease of scale
MAX_CONFIDENCE_CHANGE = 0.05
MAX_HALVINGS = 3
MAX_ERROR_GROWTH = 1.1
ERROR_TOLERANCE = {"peaks": 0.005, "hover": 0.005, "steady": 0.02, "still": 0.1}


@dataclass(frozen=True)
class CheckpointScores:
    """The field names are keys of `kept.pt` and of a model card's `held_out`."""

    rsat: float
    speed_px: float  # magnitude of the held-out mean flow, in px per window
    confidence: dict[str, float]  # on the held-out part, and by simulated case
    flight: dict[str, float]  # mean-flow error by simulated case

    def find_regression(self, before: "CheckpointScores") -> str | None:
        """Describe the first flight metric that has regressed from `before`, or return None."""
        min_scale = 1 - (MAX_SCALE_CHANGE if before.rsat < 1 else MAX_SCALE_DECREASE_AT_HIGH_RSAT)
        max_speed_px = (1 + MAX_SCALE_CHANGE) * before.speed_px
        if not min_scale * before.speed_px <= self.speed_px <= max_speed_px:
            return "the flow's scale changed"
        for case, error in self.flight.items():
            if not error <= MAX_ERROR_GROWTH * before.flight[case] + ERROR_TOLERANCE[case]:
                return f"the simulated error grew ({CASES[case]})"
        for source, confidence in self.confidence.items():
            if abs(confidence - before.confidence[source]) > MAX_CONFIDENCE_CHANGE:
                return f"the confidence changed ({CASES.get(source, source)})"
        return None


class CheckpointSelector:
    """Selects the checkpoint that a stage returns: the latest, unless `recipe.guarded`.

    Args:
        initial_net: The network before training.
        held_out: The segments to score on.
        recipe: The stage's settings.
        directory: Where the selection is stored, as `kept.pt`.
    """

    def __init__(
        self, initial_net: Network, held_out: Sequence[Segment], recipe: Recipe, directory: Path
    ) -> None:
        self._initial_weights = [weight.detach().clone() for weight in initial_net.parameters()]
        self._candidate = deepcopy(initial_net).eval()
        self._guarded = recipe.guarded
        self._path = directory / "kept.pt"
        excerpts = [
            Segment(store, first_index + offset, min(EXCERPT_WINDOWS, window_count - offset))
            for store, first_index, window_count in held_out
            for offset in range(0, window_count, EXCERPT_WINDOWS)
        ]
        total_window_count = sum(excerpt.window_count for excerpt in excerpts)
        stride = -(-total_window_count // (EXCERPT_WINDOWS * MAX_EXCERPTS))
        self._excerpts = excerpts[::stride]

    def update(self, net: Network, step: int) -> dict[str, float]:
        """Score `net` at `step`, and return the metrics of the checkpoint now selected.

        The first call must have `step` 0, whose scores are the baseline.
        """
        candidate = self._candidate.to(next(net.parameters()).device)
        candidate.load_state_dict(net.state_dict())
        if step and self._guarded:
            selection = self.load_selection()
            selection |= self._find_improvement(candidate, step, selection)
        else:
            entry = _make_entry(candidate, step, self._compute_scores(candidate))
            selection = (self.load_selection() if step else {"before": entry["after"]}) | entry
        write_checkpoint(selection, self._path)
        return {"rsat": selection["after"]["rsat"], **selection["after"]["flight"]}

    def _find_improvement(
        self, candidate: Network, step: int, selection: dict[str, Any]
    ) -> dict[str, Any]:
        """Backtrack from `candidate` towards the initial weights until one is acceptable."""
        best_rsat, rejection = selection["after"]["rsat"], {}
        for _ in range(MAX_HALVINGS + 1):
            scores = self._compute_scores(candidate, best_rsat)
            if scores.rsat < best_rsat:
                regression = scores.find_regression(CheckpointScores(**selection["before"]))
                if not regression:
                    return _make_entry(candidate, step, scores)
                rejection = {"refused": regression}
            for weight, initial_weight in zip(
                candidate.parameters(), self._initial_weights, strict=True
            ):
                weight.data.lerp_(initial_weight.to(weight), 0.5)
        return rejection

    def load_selection(self) -> dict[str, Any]:
        """Return `net`, its `step`, the scores `before` and `after`, and `refused`.

        `refused` is the regression for which a checkpoint of lower RSAT was rejected, or None.
        """
        return read_checkpoint(self._path) or {}

    def _compute_scores(self, net: Network, best_rsat: float = np.inf) -> CheckpointScores:
        # A spiking encoder shuffles its events: every checkpoint gets the same order.
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            mean_rsat, speed_px, confidence = self._score_held_out(net)
            is_candidate = self._guarded and mean_rsat < best_rsat
            flight, case_confidences = (
                self._score_simulated_cases(net) if is_candidate else ({}, {})
            )
        return CheckpointScores(
            mean_rsat, speed_px, {"held out": confidence, **case_confidences}, flight
        )

    def _score_held_out(self, net: Network) -> tuple[float, float, float]:
        ratios, speeds_px, confidences = [], [], []
        for store, first_index, window_count in self._excerpts:
            inference = StreamingInference(net, net.side_px)
            for offset in range(0, window_count, SPAN_WINDOWS):
                span = store.read(first_index + offset, min(SPAN_WINDOWS, window_count - offset))
                fields = inference.step(span)
                flow_px = torch.from_numpy(fields.flow_px)[None]
                ratios += compute_rsat([flow_px], build_event_list(span), net.side_px, len(span))[
                    0
                ].tolist()
                speeds_px += np.hypot(*fields.compute_means_px().T).tolist()
                confidences.append(fields.confidence.mean())
        return float(np.mean(ratios)), float(np.mean(speeds_px)), float(np.mean(confidences))

    def _score_simulated_cases(self, net: Network) -> tuple[dict[str, float], dict[str, float]]:
        rows: dict[str, list] = {case: [] for case in CASES}
        for case, windows, truth_px in self._trials:
            inference = StreamingInference(net)
            fields = zip(*map(inference.step, iter_groups(windows, 25)), strict=True)
            flow_px, confidence = (np.concatenate(part)[WARM_UP_WINDOWS:] for part in fields)
            flow_px_s = FlowSequence(flow_px, confidence).compute_means_px() / WINDOW_S
            error = compute_flight_error(case, flow_px_s, truth_px[WARM_UP_WINDOWS:] / WINDOW_S)
            rows[case].append((error, confidence.mean()))
        errors, confidences = np.array([np.mean(row, axis=0) for row in rows.values()]).T.tolist()
        return dict(zip(CASES, errors, strict=True)), dict(zip(CASES, confidences, strict=True))

    @cached_property
    def _trials(self) -> list[tuple[str, Sequence[Window], np.ndarray]]:
        """Trials on training floors, so that selection does not use the test floors."""
        trials = []
        for case, (seed, floor) in product(CASES, enumerate(TRAINING_FLOORS[:2])):
            windows, truth_px = zip(
                *islice(Trial(case, floor, seed).render_windows(), TRIAL_WINDOWS), strict=True
            )
            trials.append((case, windows, np.mean(truth_px, axis=(2, 3))))
        return trials


def _make_entry(net: Network, step: int, scores: CheckpointScores) -> dict[str, Any]:
    return {"net": net.state_dict(), "step": step, "after": asdict(scores), "refused": None}
