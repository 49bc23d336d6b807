"""Prints a model's flow error and hover excursion with windows of 10 ms and of 5 ms."""

import sys

import numpy as np

from speck_flow.core.signals import WINDOW_US
from speck_flow.flow.pipeline import FlowPipeline
from speck_flow.flow.settings import ModelSettings
from speck_flow.parameters import override_parameters, read_parameters
from speck_flow.sim.monte_carlo import fly_one
from speck_flow.sim.trials import WARM_UP_WINDOWS, Trial, compute_flight_error

FLOORS = ("carpet", "planks", "tiles")


def measure_error_and_scale(model, windows, case):
    """Return the error of the mean flow per 10 ms, and its least-squares gain over the truth."""
    pipeline, flow_px_s = FlowPipeline(model), []
    for window, _ in windows:
        flows = [(mean.u_px_s, mean.v_px_s) for _, mean in pipeline.step(*window)]
        flow_px_s.append(np.mean(flows, axis=0))
    truth_px_s = [truth_px.mean(axis=(1, 2)) * 1e6 / WINDOW_US for _, truth_px in windows]
    flow, truth = np.array([flow_px_s, truth_px_s])[:, WARM_UP_WINDOWS:]
    return compute_flight_error(case, flow, truth), np.sum(flow * truth) / np.sum(truth * truth)


def measure_hover_excursion_m(name, window_ms, seed):
    parameters = read_parameters(None)
    override_parameters(parameters, "speck_reader", model=name, window_ms=window_ms)
    override_parameters(parameters, "controller", duration_s=10)
    override_parameters(parameters, "simulator", seed=seed)
    summary = fly_one(parameters)
    return round(summary.max_excursion_m, 3) if summary.outcome == "completed" else summary.reason


if __name__ == "__main__":
    name = sys.argv[1] if len(sys.argv) > 1 else "default"
    for case in ("hover", "peaks"):
        trials = [
            list(Trial(case, floor, seed).render_windows()) for seed, floor in enumerate(FLOORS)
        ]
        for window_ms in (10, 5):
            model = ModelSettings(name, window_ms).load()
            error, scale = np.mean(
                [measure_error_and_scale(model, trial, case) for trial in trials], axis=0
            )
            print(f"{case}, {window_ms} ms: error {error:.1%} of the speed, scale {scale:.3f}")
    for window_ms in (10, 5):
        excursions_m = [measure_hover_excursion_m(name, window_ms, seed) for seed in range(3)]
        print(f"hovers of 10 s, {window_ms} ms: off by at most {excursions_m} m")
