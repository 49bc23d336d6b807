"""The supervised loss."""

import torch
from torch import Tensor
from torch.nn import functional

SPEED_OFFSET_PX = 0.04  # added to the clip's speed that normalizes errors, in pixels per window


def compute_supervised_loss(
    flow_px: Tensor, confidence: Tensor | None, truth_px: Tensor, clip_speed_px: Tensor
) -> dict[str, Tensor]:
    """Return the named scalar loss terms, relative to each clip's speed.

    Args:
        flow_px: Predicted flow (batch, window, 2, row, column), in pixels per window.
        confidence: Predicted confidence (batch, window, row, column), or None to omit its term.
        truth_px: Ground-truth flow, shaped like `flow_px`.
        clip_speed_px: Mean speed of each clip (batch,), in pixels per window.
    """
    error = flow_px - truth_px
    relative = error / (clip_speed_px + SPEED_OFFSET_PX)[:, None, None, None, None]
    mean = relative.mean((3, 4))
    losses = {
        "dense": _compute_norm(relative, 2).mean(),
        "mean": _compute_norm(mean, 2).mean(),
        "drift": 2 * _compute_norm(mean.mean(1), 1).mean(),  # what a controller integrates
    }
    if confidence is None:
        return losses
    # The target falls with the error relative to the true speed, and is 0 without motion.
    scale_px = 0.25 * (_compute_norm(truth_px, 2) + clip_speed_px[:, None, None, None])
    confidence_target = (-((_compute_norm(error.detach(), 2) + 0.005) / scale_px).square()).exp()
    return {
        **losses,
        "confidence": 0.3 * functional.binary_cross_entropy(confidence, confidence_target),
    }


def _compute_norm(vectors: Tensor, dim: int) -> Tensor:
    return torch.sqrt(vectors.square().sum(dim) + 1e-8)
