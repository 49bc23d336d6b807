"""Prints the agreement between the Speck's flow and the simulated MTF-01P's, for docs/results.md.

./run exec python benchmarks/measure_agreement.py
"""

import numpy as np

from speck_flow.analysis.comparison.flow_comparison import AXES, compare_flight
from speck_flow.analysis.series_sources import simulate_flight_series
from speck_flow.parameters import override_parameters, read_parameters

comparisons = []
for seed in range(6):
    parameters = read_parameters(None)
    override_parameters(parameters, "controller", mission="square", duration_s=21.0)
    override_parameters(parameters, "simulator", seed=seed)
    summary, flight = simulate_flight_series(parameters)
    assert summary.outcome == "completed", summary
    comparisons.append(compare_flight(flight))

print("model", flight.manifest.model_sha256[:8], "scales", [round(c.scale, 2) for c in comparisons])
smoothed, raw = [c.smoothed for c in comparisons], [c.raw for c in comparisons]
for label, agreements, reduce_r, reduce_nrmse in (
    ("Median", smoothed, np.median, np.median),
    ("Worst", smoothed, min, max),
    ("Worst, unsmoothed", raw, min, max),
):
    axes = [[by_axis[axis] for by_axis in agreements] for axis in AXES]
    cells = [f"{reduce_r([a.r for a in axis]):.3f}" for axis in axes]
    cells += [f"{100 * reduce_nrmse([a.nrmse for a in axis]):.1f} %" for axis in axes]
    print(f"| {label} | {' | '.join(cells)} |")
