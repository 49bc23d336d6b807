"""A disk cache of simulated clips: event counts with ground-truth flow."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from speck_flow.chip.encoder import INPUT_SHAPE
from speck_flow.core.files import write_atomically
from speck_flow.core.signals import count_events
from speck_flow.learn.source_digest import compute_source_digest
from speck_flow.sim.clips import CELLS, sample_training_clip

WINDOW_DTYPE = np.dtype([("counts", "u1", INPUT_SHAPE), ("flow_px", "f2", (2, CELLS, CELLS))])


def ensure_simulated_clips(
    work_directory: Path, clip_count: int, window_count: int, seed: int
) -> list[Path]:
    """Simulate the clips that are not cached yet, and return the paths of all of them.

    Args:
        work_directory: Root of the cache.
        clip_count: Number of clips. Each is one `.npy` file of `WINDOW_DTYPE` records.
        window_count: Windows per clip.
        seed: Combined with a clip's index to seed its simulation.
    """
    version = compute_source_digest(__name__)[:10]
    directory = work_directory / f"clips-{window_count}-windows-seed{seed}-{version}"
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{index:06}.npy" for index in range(clip_count)]
    missing = [path for path in paths if not path.exists()]
    simulate_in_parallel(partial(_simulate_clip, window_count, seed), missing)
    return paths


def simulate_in_parallel(simulate: Callable[[Path], None], paths: Sequence[Path]) -> None:
    """Call the picklable `simulate` on each of `paths`, in a process pool, with a progress bar."""
    if paths:
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            list(tqdm(pool.map(simulate, paths), "simulating", len(paths), unit="clip"))


def _simulate_clip(window_count: int, seed: int, path: Path) -> None:
    rng = np.random.default_rng([seed, int(path.stem)])
    clip = np.empty(window_count, WINDOW_DTYPE)
    for row, (_, events, flow_px) in enumerate(
        sample_training_clip(rng, window_count).render_windows(rng)
    ):
        clip[row] = np.minimum(count_events(events), 255), flow_px
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.save(file, clip)
