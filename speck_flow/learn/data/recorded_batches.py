"""Batches from recordings: active segments, split by time, cropped and flipped."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numba
import numpy as np
import torch

from speck_flow.errors import UserError
from speck_flow.learn.data.batch import MAX_COUNT, Batch, EventList
from speck_flow.learn.data.event_store import TICKS_PER_WINDOW, EventStore
from speck_flow.learn.training.recipe import Recipe

ACTIVE_RATE_QUANTILE = 0.95


class Segment(NamedTuple):
    """Consecutive windows of one recording. Training uses multiples of the recipe's `unroll`."""

    store: EventStore
    first_index: int
    window_count: int


class _RowSample(NamedTuple):
    """The stored events of one batch row, and the augmentation to apply to them."""

    records: np.ndarray
    offsets: np.ndarray
    corner_px: np.ndarray  # of the crop: x, y
    flips: np.ndarray  # bool: time, x, y, polarity
    is_reset: bool


def split_segments(
    stores: Sequence[EventStore], recipe: Recipe
) -> tuple[list[Segment], list[Segment]]:
    """Return the training segments and the held-out segments, which end each recording.

    Idle time belongs to neither set, so a recording that ends at rest still holds out motion.

    Args:
        stores: One store per recording.
        recipe: Gives `validation`, `unroll` and `idle_share`.
    """
    training, held_out = [], []
    for store in stores:
        active = _find_active_blocks(store, recipe)
        split_index = len(active) - max(round(recipe.validation * len(active)), len(active) > 1)
        training += _merge_blocks(store, active[:split_index], recipe.unroll)
        held_out += _merge_blocks(store, active[split_index:], recipe.unroll)
    if not held_out:
        raise UserError(
            f"no recording has {2 * recipe.unroll} windows of motion, to train on and to hold out",
            "record for longer, or lower unroll or window_events",
        )
    return training, held_out


def _find_active_blocks(store: EventStore, recipe: Recipe) -> np.ndarray:
    """Return the indices of the blocks of `unroll` windows whose event rate is above idle."""
    event_counts = np.diff(store.offsets[:: recipe.unroll])
    rates = event_counts / np.diff(np.append(0, store.durations_us.cumsum())[:: recipe.unroll])
    if not rates.any():
        return np.empty(0, int)
    return np.flatnonzero(
        rates > recipe.idle_share * np.quantile(rates[rates > 0], ACTIVE_RATE_QUANTILE)
    )


def _merge_blocks(store: EventStore, block_indices: np.ndarray, unroll: int) -> list[Segment]:
    runs = np.split(block_indices, np.flatnonzero(np.diff(block_indices) > 1) + 1)
    return [Segment(store, int(run[0]) * unroll, len(run) * unroll) for run in runs if len(run)]


def iter_recorded_batches(
    segments: Sequence[Segment],
    recipe: Recipe,
    side_px: int,
    pool_px: int,
    rng: np.random.Generator,
) -> Iterator[Batch]:
    """Yield batches of augmented excerpts indefinitely.

    Args:
        segments: Sampled in proportion to their length.
        recipe: Batch size, unroll length, crop and augmentation settings.
        side_px: Side of the stored images, in sensor pixels.
        pool_px: Side of the squares over which counts are summed.
        rng: Source of the excerpts and the augmentation.
    """
    crop_px = min(recipe.crop_px, side_px)
    streams = [
        _iter_row_samples(segments, recipe, side_px, crop_px, rng) for _ in range(recipe.batch)
    ]
    for samples in zip(*streams, strict=True):
        yield _build_augmented_batch(samples, crop_px, pool_px)


def _iter_row_samples(
    segments: Sequence[Segment],
    recipe: Recipe,
    side_px: int,
    crop_px: int,
    rng: np.random.Generator,
) -> Iterator[_RowSample]:
    lengths, unroll = np.array([segment.window_count for segment in segments]), recipe.unroll
    while True:
        store, first_index, window_count = segments[
            rng.choice(len(lengths), p=lengths / lengths.sum())
        ]
        # Random lengths desynchronise the state resets of the batch rows.
        max_block_count = min(window_count, recipe.windows) // unroll
        block_count = int(rng.integers((max_block_count + 1) // 2, max_block_count + 1))
        first_index += int(rng.integers(window_count - block_count * unroll + 1))
        corner_px = rng.integers(side_px - crop_px + 1, size=2)
        flips = recipe.flips & (rng.random(4) < 0.5)
        order = slice(None, None, -1 if flips[0] else 1)
        for index, start in enumerate((first_index + unroll * np.arange(block_count))[order]):
            yield _RowSample(*store.read_records(start, unroll), corner_px, flips, index == 0)


def _build_augmented_batch(samples: Sequence[_RowSample], crop_px: int, pool_px: int) -> Batch:
    capacity, unroll = sum(len(sample.records) for sample in samples), len(samples[0].offsets) - 1
    counts = np.zeros((len(samples), unroll, 2, crop_px // pool_px, crop_px // pool_px), np.int16)
    window, polarity = np.empty((2, capacity), np.int64)
    phase, xy_px = np.empty(capacity, np.float32), np.empty((2, capacity), np.float32)
    columns, event_count = (window, phase, xy_px, polarity), 0
    pooled_index = np.arange(crop_px) // pool_px
    for row, sample in enumerate(samples):
        event_count = _append_row(*sample[:4], pooled_index, row, counts[row], columns, event_count)
    return Batch(
        torch.from_numpy(counts),
        torch.tensor([sample.is_reset for sample in samples]),
        events=EventList(*(torch.from_numpy(column[..., :event_count]) for column in columns)),
    )


@numba.njit(cache=True, nogil=True)
def _append_row(
    records: np.ndarray,
    offsets: np.ndarray,
    corner_px: np.ndarray,
    flips: np.ndarray,
    pooled_index: np.ndarray,
    row: int,
    counts: np.ndarray,
    columns: tuple[np.ndarray, ...],
    event_count: int,
) -> int:
    """Crop and flip `records` into `counts` and the `EventList` `columns`; return their length."""
    windows, phases, xy_px, polarities = columns
    reverse_time, flip_x, flip_y, swap_polarity = flips
    unroll, crop_px = len(counts), len(pooled_index)
    for window in range(unroll):
        source = unroll - 1 - window if reverse_time else window
        for record in records[offsets[source] : offsets[source + 1]]:
            x, y = np.int64(record.x) - corner_px[0], np.int64(record.y) - corner_px[1]
            if not (0 <= x < crop_px and 0 <= y < crop_px):
                continue
            x, y = crop_px - 1 - x if flip_x else x, crop_px - 1 - y if flip_y else y
            # Time reversal inverts polarity.
            polarity = np.int64((record.polarity != 0) ^ reverse_time ^ swap_polarity)
            phase = (record.tick + 0.5) / TICKS_PER_WINDOW
            windows[event_count], polarities[event_count] = row * unroll + window, polarity
            phases[event_count] = 1 - phase if reverse_time else phase
            xy_px[0, event_count], xy_px[1, event_count] = x, y
            event_count += 1
            pixel = window, polarity, pooled_index[y], pooled_index[x]
            counts[pixel] = min(counts[pixel] + 1, MAX_COUNT)
    return event_count
