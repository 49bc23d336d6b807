"""Times workloads in interleaved rounds, so that changes in CPU speed affect all equally."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

MIN_ROUNDS = 3


class Workload(NamedTuple):
    """Steps that one round runs in order. Short steps are less likely to be preempted."""

    steps: Sequence[Callable[[], object]]
    units: float  # the windows, or the seconds of input, that one round processes


def measure_seconds_per_unit(
    workloads: Mapping[str, Workload], budget_s: float
) -> dict[str, float]:
    """Return each workload's cost per unit, from the median thread CPU time of its steps.

    Args:
        workloads: The workloads by name.
        budget_s: Wall time to spend. One warm-up round and `MIN_ROUNDS` timed rounds always run.
    """
    rounds: dict[str, list[list[float]]] = {name: [] for name in workloads}
    deadline_s = time.monotonic() + budget_s
    round_count = 0
    while round_count <= MIN_ROUNDS or time.monotonic() < deadline_s:
        for name, workload in workloads.items():
            rounds[name].append([_measure_cpu_time_s(step) for step in workload.steps])
        round_count += 1
    return {
        name: float(np.median(rounds[name][1:], axis=0).sum()) / workload.units
        for name, workload in workloads.items()
    }


def _measure_cpu_time_s(step: Callable[[], object]) -> float:
    start_s = time.thread_time()
    step()
    return time.thread_time() - start_s
