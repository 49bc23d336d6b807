"""The error against exact flow, which monitors self-supervised training without affecting it."""

from collections.abc import Iterable

import torch
from torch.nn import functional

from speck_flow.learn.data.batch import Batch
from speck_flow.learn.losses.supervised import SPEED_OFFSET_PX
from speck_flow.learn.network import Network, detach_state


@torch.no_grad()
def compute_true_error(net: Network, batches: Iterable[Batch]) -> dict[str, float]:
    """Score `net` on consecutive `batches` of labelled clips. Cells are weighted by their events.

    Returns:
        `true_error`, the endpoint error over the clip's speed, about 1 for zero flow; and `gain`,
        the component of the flow along the true flow, over the clip's speed.
    """
    state, was_training, sums = None, net.training, []
    net.eval()
    for batch in batches:
        batch = batch.to(next(net.parameters()).device)
        assert batch.truth_px is not None and batch.speed_px is not None
        prediction, state = net(batch.counts, detach_state(state, batch))
        truth_px, cells = batch.truth_px, batch.truth_px.shape[-1]
        flow_px = functional.adaptive_avg_pool2d(prediction.flow_px.flatten(0, 1), cells)
        flow_px = flow_px.view_as(truth_px)
        weight = functional.adaptive_avg_pool2d(batch.counts.sum(2).float(), cells)
        weight = functional.normalize(weight.flatten(1), p=1)
        weight /= batch.speed_px[:, None] + SPEED_OFFSET_PX
        along_px = (flow_px * functional.normalize(truth_px, dim=2)).sum(2)
        terms = truth_px.norm(dim=2), (flow_px - truth_px).norm(dim=2), along_px
        sums.append((torch.stack(terms).flatten(2) * weight).sum((1, 2)))
    net.train(was_training)
    speed, error, along = torch.stack(sums).sum(0)
    return {"true_error": float(error / speed), "gain": float(along / speed)}
