"""Measures the step time of the FireNet engine and snnTorch, with published weights on real events.

python -m benchmarks.measure_firenet_speed lif_firenet.npz RECORDING.npz ...
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.firenet_peer import load_event_frames, load_published_net
from speck_flow.bench.firenet import make_default_step_functions, make_step_functions

ROUNDS, STEPS_PER_ROUND = 4, 10


def print_step_times(name, steps):
    times_ms = {implementation: [] for implementation in steps}
    for implementation in [*steps] * ROUNDS:
        for _ in range(STEPS_PER_ROUND):
            started_s = time.thread_time()
            steps[implementation]()
            times_ms[implementation].append(1e3 * (time.thread_time() - started_s))
    engine_ms, baseline_ms = np.median(times_ms["ours"]), np.median(times_ms["snntorch"])
    ratio = baseline_ms / engine_ms
    print(f"{name:18} ours {engine_ms:.2f} ms, snnTorch {baseline_ms:.1f} ms: {ratio:.1f}x")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for path in map(Path, sys.argv[2:]):
        print_step_times(
            path.stem,
            make_step_functions(load_published_net(sys.argv[1]), load_event_frames(path)[30:]),
        )
    print_step_times("seeded, simulated", make_default_step_functions())
