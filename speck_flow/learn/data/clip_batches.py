"""Batches of simulated clips, cropped and flipped."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numba
import numpy as np
import torch

from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError
from speck_flow.learn.data.batch import Batch
from speck_flow.learn.training.recipe import Recipe
from speck_flow.sim.clips import CELLS, WINDOW_S

CELL_PX = SENSOR_PX // CELLS


def iter_clip_batches(
    paths: Sequence[Path], recipe: Recipe, pool_px: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """Yield batches of augmented clips indefinitely.

    Args:
        paths: Clip files. Those outside the recipe's speed range are skipped.
        recipe: Batch size, unroll length, crop and augmentation settings.
        pool_px: Side of the squares over which counts are summed.
        rng: Source of the clip order and the augmentation.
    """
    slowest_px, fastest_px = recipe.slowest_px_s * WINDOW_S, recipe.fastest_px_s * WINDOW_S
    paths = [path for path in paths if slowest_px <= _compute_mean_speed_px(path) <= fastest_px]
    if not paths:
        raise UserError(
            "no clip is between slowest_px_s and fastest_px_s", "widen the range or add clips"
        )
    streams = [_iter_row_samples(paths, recipe, pool_px, rng) for _ in range(recipe.batch)]
    for samples in zip(*streams, strict=True):
        parts = (torch.from_numpy(np.array(part)) for part in zip(*samples, strict=True))
        counts, reset_mask, truth_px, speed_px = parts
        yield Batch(counts, reset_mask, truth_px, speed_px)


@cache
def _compute_mean_speed_px(path: Path) -> np.float32:
    flow_px = np.load(path, mmap_mode="r")["flow_px"][::5]
    return np.linalg.norm(flow_px.astype(np.float32), axis=1).mean()


def _iter_row_samples(
    paths: Sequence[Path], recipe: Recipe, pool_px: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, bool, np.ndarray, np.float32]]:
    cell_count, unroll = recipe.crop_px // CELL_PX, recipe.unroll
    while True:
        path = paths[int(rng.integers(len(paths)))]
        clip = np.load(path, mmap_mode="r")
        top, left = rng.integers(CELLS - cell_count + 1, size=2)
        flips = recipe.flips & (rng.random(4) < 0.5)
        is_fast = (
            _compute_mean_speed_px(path) > recipe.time_lapse_px_s * WINDOW_S
            and len(clip) >= 2 * unroll
        )
        speedup = int(rng.integers(1, 3)) if is_fast else 1
        span = speedup * unroll
        # A random offset desynchronises the state resets of the batch rows.
        first_index = int(rng.integers(len(clip) - span + 1) // 4)
        for start in range(first_index, len(clip) - span + 1, span):
            records = np.asarray(clip[start : start + span])
            corner_px = top * CELL_PX, left * CELL_PX
            counts = _crop_and_pool(records["counts"], *corner_px, recipe.crop_px, pool_px)
            flow_px = records["flow_px"][..., top : top + cell_count, left : left + cell_count]
            flow_px = flow_px.astype(np.float32)
            if speedup == 2:
                counts, flow_px = counts[::2] + counts[1::2], flow_px[::2] + flow_px[1::2]
            counts, flow_px = flip_sample(counts, flow_px, *flips)
            yield (
                counts,
                start == first_index,
                flow_px,
                np.float32(speedup * _compute_mean_speed_px(path)),
            )


def flip_sample(
    counts: np.ndarray,
    flow_px: np.ndarray,
    flip_x: bool,
    flip_y: bool,
    transpose: bool,
    swap_polarity: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Apply the selected flips to `counts` and `flow_px`, both (window, 2, row, column)."""
    mirror = ..., slice(None, None, -1 if flip_y else 1), slice(None, None, -1 if flip_x else 1)
    signs = np.array([1 - 2 * flip_x, 1 - 2 * flip_y], np.float32)[:, None, None]
    counts, flow_px = counts[mirror], flow_px[mirror] * signs
    if transpose:
        counts, flow_px = counts.swapaxes(2, 3), flow_px.swapaxes(2, 3)[:, ::-1]
    return counts[:, ::-1] if swap_polarity else counts, flow_px


@numba.njit(cache=True, nogil=True)
def _crop_and_pool(
    counts: np.ndarray, top: int, left: int, crop_px: int, pool_px: int
) -> np.ndarray:
    side = crop_px // pool_px
    pooled = np.empty((len(counts), 2, side, side), np.int16)
    column_sums = np.empty(crop_px, np.int16)
    for window in range(len(counts)):
        for polarity in range(2):
            for row in range(side):
                column_sums[:] = 0
                for y in range(top + row * pool_px, top + (row + 1) * pool_px):
                    input_row = counts[window, polarity, y, left : left + crop_px]
                    for x in range(crop_px):
                        column_sums[x] += input_row[x]
                output_row = pooled[window, polarity, row]
                output_row[:] = 0
                for offset in range(pool_px):
                    for x in range(side):
                        output_row[x] += column_sums[np.uint32(x * pool_px + offset)]
    return pooled
