"""Convert a file's timestamps to non-decreasing microseconds."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from speck_flow.core.signals import Events
from speck_flow.errors import UserError
from speck_flow.events.options import US_PER_UNIT
from speck_flow.events.source import BLOCK_EVENTS, Block

MAX_LATE_US = 100_000
_READOUT_JITTER_US = 1000
MAX_BUFFERED_EVENTS = 2_000_000
COUNTER_PERIODS_US = (1 << 24, 1 << 31, 1 << 32)
YEARS_2001_TO_2106_S = (1e9, 2.0**32)


def infer_time_unit(block: Block) -> str:
    """Return the unit of `block.t`, a key of `US_PER_UNIT`.

    Unix times are recognized by magnitude. Otherwise fractional values are seconds and integers
    microseconds; a `UserError` is raised if that implies an implausible event rate.
    """
    t = np.sort(block.t[np.isfinite(block.t)]).astype(np.float64)
    if not len(t):
        return "us"
    is_integral = _is_on_grid(t, 1.0, 0.0)
    for unit, us_per_unit in US_PER_UNIT.items():
        since_1970_s = t[len(t) // 2] * us_per_unit / 1e6
        if YEARS_2001_TO_2106_S[0] <= since_1970_s < YEARS_2001_TO_2106_S[1]:
            if unit in ("us", "ns") or not is_integral:
                return unit
            if unit == "ms":
                raise make_ambiguous_unit_error(t, "ms", "us", "ns")

    # The longest 1 % of intervals would bias the rate, and `reject_gaps` reports real gaps.
    steps = np.diff(t)
    steps = np.sort(steps[steps > 0])
    steps = steps[: len(steps) * 99 // 100]
    if not len(steps):
        return "us" if is_integral else "s"
    events_per_tick = len(t) / steps.sum()

    # Assumed: a camera emits over 5,000 events/s, and under 200 events/s per pixel at peak.
    if not is_integral:
        if events_per_tick < (
            5000 if _is_on_grid(steps, 1e-3, 1e-7) else 10
        ) or "ms" in find_plausible_units(block, "s"):
            raise make_ambiguous_unit_error(t, "s", "ms", "us")
        return "s"
    if units := find_plausible_units(block, "us"):
        raise make_ambiguous_unit_error(t, *units)
    return "us"


def measure_event_rate(block: Block, unit: str) -> float | None:
    """Return the events per second of `block` in `unit`, or `None` if it has too few events."""
    if len(block.t) < 1000:
        return None
    stride = max(1, len(block.t) // 2000)
    steps = np.diff(np.sort(block.t[::stride].astype(np.float64)))
    steps = np.sort(steps[steps > 0])
    # The longest 1 % of intervals are pauses, which would bias the rate.
    duration_us = steps[: len(steps) * 99 // 100].sum() * US_PER_UNIT[unit]
    return len(block.t) / duration_us * 1e6 if duration_us else None


def find_plausible_units(block: Block, unit: str) -> list[str]:
    """Return `unit` and the adjacent unit if the event rate contradicts `unit`, else no units.

    Assumed: a camera emits under 200 events/s per pixel at peak, and over 100 events/s and 0.02
    per pixel in noise alone. Times in whole multiples of 1,000 suggest a finer unit.
    """
    if (events_per_s := measure_event_rate(block, unit)) is None:
        return []
    units = list(US_PER_UNIT)
    index = units.index(unit)
    pixel_count = (float(block.x.max()) + 1) * (float(block.y.max()) + 1)
    if events_per_s > max(20e6, 200 * pixel_count):
        return units[max(0, index - 1) : index + 1]
    if events_per_s < 5000 and (
        events_per_s < max(100, 0.02 * pixel_count)
        or _is_on_grid(np.diff(block.t[:4096].astype(np.float64)), 1000.0, 2.0)
    ):
        return units[index : index + 2]
    return []


def _is_on_grid(values: np.ndarray, spacing: float, tolerance: float) -> bool:
    return bool(np.abs(values - np.rint(values / spacing) * spacing).max() <= tolerance)


def make_ambiguous_unit_error(t: np.ndarray, *units: str) -> UserError:
    """Return the error that asks which of `units` the timestamps `t` (N,) have."""
    return UserError(
        f"the unit of times from {t[0]:.16g} to {t[-1]:.16g} is ambiguous",
        f"give --time-unit {' or '.join(units)}",
    )


def to_microseconds(t: np.ndarray, unit: str) -> NDArray[np.int64]:
    """Round the timestamps `t` in `unit`, a key of `US_PER_UNIT`, to integer microseconds."""
    if t.dtype.kind in "iu" and unit == "us":
        return t.astype(np.int64, copy=False)
    if t.dtype.kind in "iu" and unit == "ns":
        return (t.astype(np.int64) + 500) // 1000
    t_us = np.multiply(t, US_PER_UNIT[unit], dtype=np.float64)
    if not np.abs(t_us).max(initial=0) < 2.0**62:
        raise UserError(f"a time is not a number, or too large in {unit}", "check --time-unit")
    return np.rint(t_us, out=t_us).astype(np.int64)


class TimestampUnwrapper:
    """Removes the overflows of a 24-, 31- or 32-bit microsecond counter, across calls."""

    def __init__(self) -> None:
        self._last_us: int | None = None
        self._offset_us = 0

    def unwrap(self, t_us: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the next timestamps `t_us` (N,) with all overflows so far added back."""
        if not len(t_us):
            return t_us
        previous_us = int(t_us[0]) if self._last_us is None else self._last_us
        self._last_us = int(t_us[-1])
        range_us = max(previous_us, int(t_us.max())) - min(previous_us, int(t_us.min()))
        if range_us < COUNTER_PERIODS_US[0] // 2:
            return t_us + self._offset_us if self._offset_us else t_us

        steps_us = np.diff(t_us, prepend=previous_us)
        carries_us = np.zeros_like(t_us)
        for period_us in COUNTER_PERIODS_US:
            tolerance_us = period_us // 16
            wraps = (steps_us >= -period_us - MAX_LATE_US) & (steps_us < tolerance_us - period_us)
            carries_us[wraps] = period_us
            if self._offset_us or wraps.any():  # a late event from before the overflow
                carries_us[np.abs(steps_us - period_us) <= MAX_LATE_US] = -period_us
        offsets_us = self._offset_us + np.cumsum(carries_us)
        self._offset_us = int(offsets_us[-1])
        return t_us + offsets_us


def iter_in_time_order(blocks: Iterable[Events], warnings: list[str]) -> Iterator[Events]:
    """Sort `blocks` by time, buffering only the last `MAX_LATE_US` of events.

    Appends to `warnings` if an event is late by more than a sensor's readout explains.
    """
    buffered: deque[Events] = deque()
    max_late_us = 0
    released_us = np.iinfo(np.int64).min
    for block in blocks:
        t_us = block.t_us
        newest_us = buffered[-1].t_us[-1] if buffered else t_us[0]
        if t_us[0] < newest_us or (t_us[1:] < t_us[:-1]).any():
            _reject_short_counter(t_us)
            max_late_us = max(max_late_us, _measure_lateness_us(t_us, int(newest_us), released_us))
            earliest_us = t_us.min()
            overlap = [block]
            while buffered and buffered[-1].t_us[-1] > earliest_us:
                overlap.insert(0, buffered.pop())
            block = concatenate_events(overlap)
            block = block[np.argsort(block.t_us, kind="stable")]
        piece_count = -(-len(block) // BLOCK_EVENTS)
        buffered.extend(
            block[len(block) * i // piece_count : len(block) * (i + 1) // piece_count]
            for i in range(piece_count)
        )
        watermark_us = block.t_us[-1] - MAX_LATE_US
        while buffered[0].t_us[-1] < watermark_us or sum(map(len, buffered)) > MAX_BUFFERED_EVENTS:
            released_us = int(buffered[0].t_us[-1])
            yield buffered.popleft()
    if max_late_us > _READOUT_JITTER_US:
        warnings.append(f"time decreases by up to {max_late_us} us; sorted the events by time")
    yield from buffered


def concatenate_events(parts: Sequence[Events]) -> Events:
    """Concatenate the non-empty sequence `parts`, in order."""
    columns = zip(*((part.t_us, part.x, part.y, part.polarity) for part in parts), strict=True)
    return Events(*map(np.concatenate, columns))


def _reject_short_counter(t_us: NDArray[np.int64]) -> None:
    """A counter with a period under `MAX_LATE_US` would be sorted into a single period."""
    period_us = 1 << int(t_us.max() - t_us.min()).bit_length()
    if 1 << 12 <= period_us <= MAX_LATE_US:
        steps_us = np.diff(t_us)
        overflow_count = np.count_nonzero(steps_us < -0.95 * period_us)
        if overflow_count and np.count_nonzero(steps_us < 0) < len(t_us) / 20:
            raise UserError(
                f"time restarts every {period_us} us, as if its upper bits were lost",
                "save the times as 64-bit integers",
            )


def _measure_lateness_us(t_us: NDArray[np.int64], newest_us: int, released_us: int) -> int:
    """Return the largest lateness in `t_us`; raise if an event is too late to reorder."""
    running_max_us = np.maximum(np.maximum.accumulate(t_us), newest_us)
    too_late = (t_us < running_max_us - MAX_LATE_US) | (t_us < released_us)
    if too_late.any():
        index = too_late.argmax()
        raise UserError(
            f"time decreases from {running_max_us[index]} to {t_us[index]} us, too far to reorder",
            "sort the events by time, or split the file there",
        )
    return int((running_max_us - t_us).max())


def reject_gaps(chunks: Iterable[Events], max_gap_s: float) -> Iterator[Events]:
    """Yield `chunks`; raise at a gap over `max_gap_s`, before it is filled with empty windows."""
    last_us = None
    for chunk in chunks:
        t_us = chunk.t_us
        last_us = int(t_us[0]) if last_us is None else last_us
        if int(t_us[-1]) - last_us > max_gap_s * 1e6:
            gaps_us = np.diff(t_us, prepend=last_us)
            index = gaps_us.argmax()
            if gaps_us[index] > max_gap_s * 1e6:
                raise UserError(
                    f"there is a gap of {gaps_us[index] / 1e6:,.0f} s before time {t_us[index]} us",
                    "split the file there, check --time-unit, or raise --max-gap-s",
                )
        last_us = int(t_us[-1])
        yield chunk


def align_chunk_boundaries(
    chunks: Iterator[Events], resolution_us: int = 1
) -> Iterator[tuple[Events, int]]:
    """Yield (events, until_us), splitting `chunks` so that no timestamp spans a boundary.

    All of `events` precede `until_us`, and no later event does. The last `until_us` is
    `resolution_us` after the last event.
    """
    current = next(chunks)
    for next_chunk in chunks:
        until_us = int(next_chunk.t_us[0])
        split_index = int(np.searchsorted(current.t_us, until_us))
        if split_index < len(current):
            if len(current) - split_index > MAX_BUFFERED_EVENTS:
                raise UserError(f"the timestamp is stuck at {until_us} us", "record it again")
            next_chunk = concatenate_events([current[split_index:], next_chunk])
        if split_index:
            yield current[:split_index], until_us
        current = next_chunk
    yield current, int(current.t_us[-1]) + resolution_us
