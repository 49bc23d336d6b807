"""Self-supervised training on recordings: contrast maximisation with optional distillation."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from speck_flow.learn.data.batch import Batch
from speck_flow.learn.losses.contrast import (
    compute_iterative_contrast,
    compute_linear_contrast,
    compute_smoothness_loss,
)
from speck_flow.learn.losses.supervised import SPEED_OFFSET_PX
from speck_flow.learn.network import Network, Prediction, detach_state
from speck_flow.learn.training import distributed
from speck_flow.learn.training.recipe import Recipe

HUBER_DELTA = 0.25  # relative to the speed; the distillation loss is linear above it
CONFIDENCE_WEIGHT = 4.0
REHEARSAL_WEIGHT = 4.0  # the output on simulated clips should not change


def compute_self_supervised_loss(
    recipe: Recipe, pool_px: int, prediction: Prediction, batch: Batch
) -> dict[str, Tensor]:
    """Return the scalar loss terms by name.

    Args:
        recipe: Loss settings. Rows from index `recipe.batch` on are rehearsal clips, which
            contribute only to distillation.
        pool_px: Side of the squares over which `batch.counts` are summed.
        prediction: The network's output for `batch`.
        batch: Holds the events and, for distillation, the teacher's flow as `truth_px`.
    """
    assert batch.events is not None
    flow_px, side_px = prediction.flow_px[: recipe.batch].float(), batch.counts.shape[-1] * pool_px
    if recipe.cell_clip and flow_px.requires_grad:
        flow_px.register_hook(partial(_clip_cell_gradients, recipe.cell_clip))
    events = batch.events
    if recipe.event_jitter:
        # With events on pixel centres, the loss has a cusp at zero flow that traps a new network.
        events = events._replace(xy_px=events.xy_px + torch.rand_like(events.xy_px) - 0.5)
    arguments = flow_px, events, side_px, recipe.contrast_windows
    if recipe.contrast == "paper":
        losses = {"contrast": compute_iterative_contrast(*arguments).mean()}
    else:
        smoothness_loss = compute_smoothness_loss(flow_px, batch.counts[: recipe.batch], side_px)
        losses = {
            "contrast": compute_linear_contrast(*arguments).sum(1).mean(),
            "smoothness": recipe.smoothness * smoothness_loss,
        }
    if batch.truth_px is not None:
        distillation_loss = recipe.distillation * _compute_distillation_loss(prediction, batch)
        losses["distillation"] = distillation_loss[: recipe.batch].mean()
        if recipe.rehearsal:
            losses["rehearsal"] = REHEARSAL_WEIGHT * distillation_loss[recipe.batch :].mean()
    return losses


def _clip_cell_gradients(limit_in_medians: float, gradient: Tensor) -> Tensor:
    """Limit each cell's gradient: pixels of near-zero event weight dominate the gradient noise."""
    length = gradient.square().sum(2, keepdim=True).sqrt()
    limit = limit_in_medians * length.where(length > 0, torch.nan).nanmedian()
    return gradient.where(~(length > limit), gradient * limit / length)


def _compute_distillation_loss(prediction: Prediction, batch: Batch) -> Tensor:
    """Return the pseudo-Huber distance from the teacher's output, per batch row."""
    assert batch.truth_px is not None
    speed_px = batch.truth_px.square().sum(2, keepdim=True).sqrt().mean((1, 3, 4), keepdim=True)
    squared = ((prediction.flow_px - batch.truth_px) / (speed_px + SPEED_OFFSET_PX)).square().sum(2)
    cost = 2 * HUBER_DELTA * ((squared + HUBER_DELTA**2).sqrt() - HUBER_DELTA)
    if prediction.confidence is not None and batch.confidence is not None:
        cost = cost + CONFIDENCE_WEIGHT * (prediction.confidence - batch.confidence).square()
    return cost.mean((1, 2, 3))


def append_rehearsal_rows(recorded: Iterator[Batch], simulated: Iterator[Batch]) -> Iterator[Batch]:
    """Append the rows of each `simulated` batch to the corresponding `recorded` batch.

    Recordings rarely contain still scenes, flicker or 800 px/s, all of which occur in flight.
    """
    for batch, clips in zip(recorded, simulated, strict=True):
        yield batch._replace(
            counts=torch.cat([batch.counts, clips.counts]),
            reset_mask=torch.cat([batch.reset_mask, clips.reset_mask]),
        )


def add_teacher_targets(teacher: Network, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield `batches` with the flow and confidence of `teacher` as their targets."""
    state = None
    teacher.to(distributed.select_device()).eval()
    for batch in batches:
        batch = batch.to(distributed.select_device())
        with torch.no_grad():
            (flow_px, confidence, *_), state = teacher(batch.counts, detach_state(state, batch))
        yield batch._replace(truth_px=flow_px, confidence=confidence)
