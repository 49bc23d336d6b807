"""The losses of the paper's networks on simulated clips."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from speck_flow.learn.data.batch import Batch

SPEED_OFFSET_PX = 0.1  # added to the clip's speed that normalizes errors, in pixels per window


def compute_event_weighted_loss(flow_px: Tensor, batch: Batch) -> dict[str, Tensor]:
    """Return the loss terms of `flow_px` (batch, window, 2, row, column) against `batch`'s truth.

    Cells are weighted by their events: the receptive field is too small to fill in a blank floor.
    """
    assert batch.truth_px is not None and batch.speed_px is not None
    events = batch.counts.sum((1, 2), dtype=torch.float32)
    events = functional.adaptive_avg_pool2d(events, flow_px.shape[-1])
    weight = events / (events + events.mean((1, 2), keepdim=True) + 1e-4) + 0.02
    weight = (weight / weight.mean((1, 2), keepdim=True))[:, None, None]
    scale_px = (batch.speed_px + SPEED_OFFSET_PX)[:, None, None, None, None]
    error = weight * (flow_px - batch.truth_px) / scale_px
    mean = error.mean((3, 4))
    return {
        "dense": _compute_norm(error).mean(),
        "mean": 0.5 * _compute_norm(mean).mean(),
        "drift": _compute_norm(
            mean.mean(1, keepdim=True)
        ).mean(),  # counters shrinkage due to noise
    }


def compute_disagreement(ann_px: Tensor, hybrid_px: Tensor) -> Tensor:
    """Return the endpoint error of two flows (batch, window, 2, row, column) relative to speed."""
    speed_px = _compute_norm(hybrid_px.detach()).mean((1, 2, 3))
    return (
        0.5
        * (_compute_norm(ann_px - hybrid_px).mean((1, 2, 3)) / (speed_px + SPEED_OFFSET_PX)).mean()
    )


def compute_overload(
    spikes: Sequence[Tensor], events: Tensor, budgets_per_event: Sequence[float]
) -> Tensor:
    """Return the sum of the fractions by which the layers exceed their spike budgets.

    Args:
        spikes: Each layer's spike counts.
        events: The total number of input events.
        budgets_per_event: Each layer's maximum spikes per input event.
    """
    load_ratios = [
        s.sum() / (budget * (events + 1))
        for s, budget in zip(spikes, budgets_per_event, strict=True)
    ]
    return (torch.stack(load_ratios) - 1).relu().sum()


def _compute_norm(vectors: Tensor) -> Tensor:
    return torch.sqrt(vectors.square().sum(2) + 1e-8)
