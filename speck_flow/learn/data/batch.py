"""The tensors of one training step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from speck_flow.core.signals import Events, count_events
from speck_flow.events.timestamps import concatenate_events
from speck_flow.events.windowing import Window

MAX_COUNT = np.iinfo(np.int16).max


class EventList(NamedTuple):
    """All events of a batch, unordered and unpadded."""

    window: Tensor  # int64: batch row * windows per row + window index within the row
    phase: Tensor  # time within that window, from 0 at its start to 1 at its end
    xy_px: Tensor  # (2, event)
    polarity: Tensor  # int64

    def to(self, device: torch.device) -> "EventList":
        return EventList(*(part.to(device) for part in self))


class Batch(NamedTuple):
    """One truncated sequence per row. A row continues the previous batch's unless it is reset."""

    counts: Tensor  # int16 (batch, window, (OFF, ON), row, column)
    reset_mask: Tensor  # bool (batch): rows whose recurrent state is reset before this batch
    truth_px: Tensor | None = None  # (batch, window, 2, row, column), on cells of 8 sensor pixels
    speed_px: Tensor | None = None  # (batch): mean speed of each row's clip, in px per window
    events: EventList | None = None
    confidence: Tensor | None = (
        None  # the teacher's confidence, when truth_px is the teacher's flow
    )

    def to(self, device: torch.device) -> "Batch":
        parts: list[Any] = [part if part is None else part.to(device) for part in self]
        return Batch(*parts)


def build_batch(
    rows: Sequence[Sequence[Window]], reset_mask: Sequence[bool], side_px: int, pool_px: int
) -> Batch:
    """Build a batch of event counts and an event list, without ground truth.

    Args:
        rows: The windows of each batch row. All rows have the same length.
        reset_mask: For each row, whether it starts a new sequence.
        side_px: Side of the square image, in sensor pixels.
        pool_px: Side of the squares over which counts are summed.
    """
    windows = [window for row in rows for window in row]
    counts = np.empty((len(windows), 2, side_px // pool_px, side_px // pool_px), np.int16)
    for index, (events, _, _) in enumerate(windows):
        pooled = Events(events.t_us, events.x // pool_px, events.y // pool_px, events.polarity)
        counts[index] = np.minimum(count_events(pooled, side_px // pool_px), MAX_COUNT)
    by_row = torch.from_numpy(counts).unflatten(0, (len(rows), -1))
    return Batch(by_row, torch.tensor(reset_mask), events=build_event_list(windows))


def build_event_list(windows: Sequence[Window]) -> EventList:
    """Concatenate the events of `windows`, each with its window index and phase."""
    events = concatenate_events([window.events for window in windows])
    index = np.repeat(np.arange(len(windows)), [len(window.events) for window in windows])
    phases = [(w.events.t_us - w.since_us + 0.5) / (w.until_us - w.since_us) for w in windows]
    return EventList(
        torch.from_numpy(index),
        torch.from_numpy(np.concatenate(phases, dtype=np.float32)),
        torch.from_numpy(np.array([events.x, events.y], np.float32)),
        torch.from_numpy(events.polarity.astype(np.int64)),
    )
