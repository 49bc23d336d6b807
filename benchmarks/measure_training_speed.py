"""Measure the contrast loss and whole optimiser steps, on the GPU if torch finds one.

Usage: python -m benchmarks.measure_training_speed [--work DIRECTORY] [--profile]

The batch is the paper's: 8 rows of 10 windows at 128x128, from simulated recordings.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from speck_flow.core.signals import SENSOR_PX
from speck_flow.learn.data.batch import Batch
from speck_flow.learn.data.prefetch import prefetch_batches
from speck_flow.learn.data.recorded_batches import Segment, iter_recorded_batches
from speck_flow.learn.data.simulated_recordings import ensure_simulated_recordings
from speck_flow.learn.losses import contrast
from speck_flow.learn.networks import get_network_class
from speck_flow.learn.training.distributed import select_device
from speck_flow.learn.training.recipe import Recipe
from speck_flow.learn.training.self_supervision import compute_self_supervised_loss

RECIPE = Recipe(batch=8, unroll=10, windows=100, clips=64)
NETWORKS = (
    ("paper", {}),
    ("paper", {"variant": "resnet_gru64"}),
    ("paper", {"spiking": True}),
    ("firenet", {}),
    ("trace", {}),
)


def measure_median_ms(function: Callable[[], object], repeat_count: int = 30) -> float:
    """Return the median wall time of `function`, with its GPU work, after five warm-up calls."""
    durations_s = []
    for _ in range(5 + repeat_count):
        start_s = time.perf_counter()
        function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        durations_s.append(time.perf_counter() - start_s)
    return 1e3 * float(np.median(durations_s[5:]))


def iter_batches(work_directory: Path, pool_px: int) -> Iterator[Batch]:
    """Yield the same sequence of batches on every call, at mean speeds of 20 to 300 px/s."""
    stores = ensure_simulated_recordings(
        work_directory, range(RECIPE.clips), RECIPE.windows, 0, (20, 300)
    )
    segments = [Segment(store, 0, RECIPE.windows) for store in stores]
    return iter_recorded_batches(segments, RECIPE, SENSOR_PX, pool_px, np.random.default_rng(0))


def make_training_step(name: str, options: dict, work_directory: Path) -> Callable[[], None]:
    """Return a function that loads a batch and takes one optimiser step of the network `name`."""
    network_class = get_network_class(name)
    net = network_class(network_class.Options(**options)).to(select_device())
    optimiser = net.optimiser(1e-4)
    batches = prefetch_batches(iter_batches(work_directory, net.pool_px))

    def run_step() -> None:
        batch = next(batches).to(select_device())
        prediction, _ = net(batch.counts, None)
        losses = compute_self_supervised_loss(RECIPE, net.pool_px, prediction, batch)
        optimiser.zero_grad()
        sum({**losses, **prediction.penalties}.values()).backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), RECIPE.gradient_clip)
        optimiser.step()

    return run_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("runs"), help="the work directory")
    parser.add_argument("--profile", action="store_true", help="list each step's top operators")
    args = parser.parse_args()
    batches = iter_batches(args.work, 1)
    events = next(batches).to(select_device()).events
    print(f"{select_device()}, {len(events.window)} events; median ms")
    print(f"{measure_median_ms(partial(next, batches)):8.2f}  load a batch")
    flow_px = (0.5 + 0.1 * torch.randn(8, 10, 2, 16, 16)).to(select_device()).requires_grad_()
    for loss in (
        contrast.compute_iterative_contrast,
        contrast.compute_iterative_contrast_torch,
        contrast.compute_linear_contrast,
    ):
        duration_ms = measure_median_ms(
            lambda loss=loss: loss(flow_px, events, SENSOR_PX, 10).mean().backward()
        )
        print(f"{duration_ms:8.2f}  {loss.__name__}, forward and backward")
    for name, options in NETWORKS:
        run_step = make_training_step(name, options, args.work)
        print(f"{measure_median_ms(run_step):8.2f}  step of {name} {options}")
        if args.profile:
            with torch.profiler.profile() as profile:
                run_step()
            print(profile.key_averages().table("self_cpu_time_total", row_limit=10))


if __name__ == "__main__":
    main()
