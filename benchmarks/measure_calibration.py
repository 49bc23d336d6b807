"""Prints the calibration's errors in simulation. Usage: [SEED_COUNT [MODEL]]"""

import sys
from dataclasses import replace

import numpy as np

from speck_flow.errors import UserError
from speck_flow.preflight.calibration import fit_calibration
from speck_flow.sim.rocking import Rocking, sample_rocking_conditions
from support.preflight_data import (
    TOLERANCES,
    compute_calibration_errors,
    compute_effective_calibration,
    compute_network_flows,
    fit_network_response,
    make_lens_calibration,
)

GENTLE_RAD_S = (0.15, 0.15, 0.05)
MAX_GRIP_ERROR_M = 0.01  # in the user's measurement of --below-grip


def measure_errors(seed, model):
    scenario, hand = sample_rocking_conditions(seed)
    rocking, lens = Rocking(scenario, hand, 20), make_lens_calibration(scenario, hand)
    exact, flows = rocking.compute_exact_flows(), compute_network_flows(rocking.iter_spans(), model)
    gentle = Rocking(scenario, replace(hand, rate_rad_s=GENTLE_RAD_S, hz=1.0), 6)
    gentle_response = fit_network_response(
        gentle.compute_exact_flows(), compute_network_flows(gentle.iter_spans(), model)
    )
    lever_arm_error = (
        np.random.default_rng(seed).uniform(-MAX_GRIP_ERROR_M, MAX_GRIP_ERROR_M) / scenario.height_m
    )
    lever_arm_ratio = rocking.lever_arm_ratio + lever_arm_error
    expected = compute_effective_calibration(lens, *fit_network_response(exact, flows))
    gentle_expected = compute_effective_calibration(lens, *gentle_response)
    for name, measured_flows, assumed_ratio, truth in (
        ("exact flow, against the lens", exact, lever_arm_ratio, lens),
        ("network, against its own response", flows, lever_arm_ratio, expected),
        ("network, against the lens", flows, lever_arm_ratio, lens),
        ("network, against its gentle response", flows, lever_arm_ratio, gentle_expected),
        ("network, grip not stated", flows, 0.0, expected),
    ):
        try:
            yield (
                name,
                compute_calibration_errors(
                    fit_calibration(measured_flows, rocking.imu, assumed_ratio).mounting, truth
                ),
            )
        except UserError as error:
            print(f"seed {seed}, {scenario.resolve_floor_name()}, {name}: {error}")


def main(seed_count="32", model="default"):
    rows = {}
    for seed in range(int(seed_count)):
        for name, fit_errors in measure_errors(seed, model):
            rows.setdefault(name, []).append(fit_errors)
    for name, fit_errors in rows.items():
        pass_count = (np.abs(fit_errors) <= TOLERANCES).all(axis=1).sum()
        scaled = np.transpose(fit_errors) * [[1], [100], [1000]]
        spans = [
            f"{column.min():+.1f} to {column.max():+.1f} {unit}"
            for column, unit in zip(scaled, ("deg", "%", "ms"), strict=True)
        ]
        rejected_count = int(seed_count) - len(fit_errors)
        print(f"{name}: {', '.join(spans)}; {pass_count} on target, {rejected_count} refused")


if __name__ == "__main__":
    main(*sys.argv[1:])
