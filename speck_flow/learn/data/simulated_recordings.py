"""A disk cache of simulated recordings: the events of the simulated clips, without their flow."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from speck_flow.core.files import write_atomically
from speck_flow.core.signals import WINDOW_US
from speck_flow.errors import UserError
from speck_flow.events.windowing import Window
from speck_flow.learn.data.clip_dataset import simulate_in_parallel
from speck_flow.learn.data.event_store import EventStore, is_store_complete, write_store
from speck_flow.learn.source_digest import compute_source_digest
from speck_flow.sim.clips import CELLS, WINDOW_S, sample_training_clip

SpeedRange = tuple[float, float]


def ensure_simulated_recordings(
    work_directory: Path, indices: range, window_count: int, seed: int, range_px_s: SpeedRange
) -> list[EventStore]:
    """Simulate the recordings that are not cached yet, and return those in the speed range.

    Args:
        work_directory: Root of the cache.
        indices: The clip indices. An index has the same scene as in `ensure_simulated_clips`.
        window_count: Windows per recording.
        seed: Combined with a clip's index to seed its simulation.
        range_px_s: The lowest and the highest mean speed. Other clips are not rendered.
    """
    version = compute_source_digest(__name__)[:10]
    directory = work_directory / f"events-{window_count}-windows-seed{seed}-{version}"
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{index:06}.events" for index in indices]
    missing = [
        path
        for path in paths
        if not path.with_suffix(".speed").exists()
        or (_is_in_range(path, range_px_s) and not is_store_complete(path))
    ]
    simulate_in_parallel(partial(_simulate_recording, window_count, seed, range_px_s), missing)
    if stores := [EventStore(path) for path in paths if _is_in_range(path, range_px_s)]:
        return stores
    raise UserError(
        "no clip is between slowest_px_s and fastest_px_s", "widen the range or add clips"
    )


def _is_in_range(path: Path, range_px_s: SpeedRange) -> bool:
    return range_px_s[0] <= float(path.with_suffix(".speed").read_text()) <= range_px_s[1]


def _simulate_recording(window_count: int, seed: int, range_px_s: SpeedRange, path: Path) -> None:
    rng = np.random.default_rng([seed, int(path.stem)])
    clip = sample_training_clip(rng, window_count)
    flow_px = [
        clip.scene.compute_motion_px(*views, CELLS) for views in [*pairwise(clip.views)][::5]
    ]
    with write_atomically(path.with_suffix(".speed")) as temporary_path:
        temporary_path.write_text(str(np.linalg.norm(flow_px, axis=1).mean() / WINDOW_S))
    if _is_in_range(path, range_px_s):
        windows = clip.render_windows(rng)
        write_store(path, (Window(events, t_us - WINDOW_US, t_us) for t_us, events, _ in windows))
