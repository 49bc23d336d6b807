"""A fixed confidence rule for the paper's networks, which predict none."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from speck_flow.learn.models.paper.head import PaperHead

SMOOTHING_ALPHA = 0.1  # per window
HALF_CONFIDENCE_SPIKES = 0.25  # per cell and window
HALF_CONFIDENCE_SPEED_PX = 0.04  # per window


class ConfidenceHead(nn.Module):
    """Adds a confidence to `head`: each cell's recent spike rate, gated by the global image speed.

    Noise and flicker cause spikes but little flow. A cell's own speed is not used, because a mean
    weighted by it would overestimate the speed.
    """

    def __init__(self, head: PaperHead) -> None:
        super().__init__()
        self.head = head

    def create_initial_state(self, cells: int) -> dict[str, Tensor]:
        """Return the zero state by ONNX input name, for a grid of `cells` x `cells`."""
        return {
            "hidden": torch.zeros(1, self.head.channels, cells, cells),
            "activity": torch.zeros(1, 1, cells, cells),
            "motion": torch.zeros(1, 2, cells // 8, cells // 8),
        }

    def forward(
        self, counts: Tensor, hidden: Tensor, activity: Tensor, motion_px: Tensor
    ) -> tuple[Tensor, ...]:
        """Process one window of spike `counts` (1, channel, row, column).

        Returns:
            The flow (1, 2, row, column) in pixels per window, the confidence (1, row, column),
            and the next `hidden`, `activity` and `motion_px`.
        """
        flow_px, hidden = self.head(counts, hidden)
        activity = torch.lerp(activity, counts.sum(1, keepdim=True), SMOOTHING_ALPHA)
        support = activity / (activity + HALF_CONFIDENCE_SPIKES)
        # Averaged per quadrant, so that roll and zoom do not cancel.
        mean_px = functional.avg_pool2d(flow_px * support, 8) / (
            functional.avg_pool2d(support, 8) + 1e-2
        )
        motion_px = torch.lerp(motion_px, mean_px, SMOOTHING_ALPHA)
        speed_px2 = 2 * motion_px.square().mean()
        confidence = support[:, 0] * speed_px2 / (speed_px2 + HALF_CONFIDENCE_SPEED_PX**2)
        return flow_px, confidence, hidden, activity, motion_px
