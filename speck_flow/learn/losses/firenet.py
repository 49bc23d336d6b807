"""FireNet's supervised loss."""

from torch import Tensor
from torch.nn import functional

from speck_flow.learn.data.batch import Batch

REGION_PX, REGION_WINDOWS = 32, 5


def compute_event_weighted_loss(
    flow_px: Tensor, batch: Batch, pool_px: int, speed_offset_px: float
) -> dict[str, Tensor]:
    """Return the event-weighted error per pixel, of each region's mean, and of each stream's mean.

    A few spikes encode only coarse flow. The per-pixel term alone shrinks it towards zero; the
    terms on means train a code whose average is unbiased.

    Args:
        flow_px: Predicted flow (batch, window, 2, row, column), in sensor pixels per window.
        batch: The event counts, ground-truth flow and clip speeds.
        pool_px: Side of an input pixel, in sensor pixels.
        speed_offset_px: Added to the clip's speed that normalizes errors, in pixels per window.
    """
    assert batch.truth_px is not None and batch.speed_px is not None
    repeats = flow_px.shape[-1] // batch.truth_px.shape[-1]
    truth_px = batch.truth_px.repeat_interleave(repeats, 3).repeat_interleave(repeats, 4)
    # As in the readout, a pixel's weight is limited to its number of sensor pixels.
    events = (batch.counts[:, :, :1] + batch.counts[:, :, 1:]).clamp(max=pool_px**2).float()
    scale = (events.mean((1, 2, 3, 4)) + 1e-3) * (batch.speed_px + speed_offset_px)
    error = ((flow_px - truth_px) * (events / scale[:, None, None, None, None])).transpose(1, 2)
    side = min(REGION_PX // pool_px, error.shape[-1])
    region = min(REGION_WINDOWS, error.shape[2]), side, side
    return {
        "pixel": _compute_norm(error).mean(),
        "region": _compute_norm(functional.avg_pool3d(error, region, ceil_mode=True)).mean(),
        "drift": 0.5 * _compute_norm(error.mean((2, 3, 4))).mean(),
    }


def _compute_norm(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(1) + 1e-6).sqrt()
