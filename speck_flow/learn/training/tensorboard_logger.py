"""Writes loss curves and flow images for TensorBoard."""

from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from speck_flow.flow.dense import colorize_flow, upsample_cells

MAX_IMAGE_COUNT = 6


class TensorBoardLogger(AbstractContextManager):
    """A context manager that logs the entries of training step `step` to `directory`."""

    def __init__(self, directory: Path, step: int) -> None:
        self._writer = SummaryWriter(str(directory))
        self._step = step

    def __exit__(self, *_: object) -> None:
        self._writer.close()

    def add_losses(self, group: str, rows: list[dict[str, float]]) -> dict[str, float]:
        """Log the mean over `rows` of each loss as `group/name`, and return the means."""
        means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
        for name, mean in means.items():
            self._writer.add_scalar(f"{group}/{name}", mean, self._step)
        return means

    def add_flow(self, flow_px: Tensor, truth_px: Tensor | None) -> None:
        """Log the last window of the first batch rows side by side, above their ground truth.

        Args:
            flow_px: Predicted flow, (batch, window, 2, row, column), in px per window.
            truth_px: Ground truth of the same shape, or None.
        """
        rows = [flow_px] if truth_px is None else [flow_px, truth_px]
        fields = np.stack(
            [upsample_cells(row[:MAX_IMAGE_COUNT, -1].float().cpu().numpy()) for row in rows]
        )
        full_scale_px = np.abs(fields[-1]).max(axis=(1, 2, 3), keepdims=True) + 0.05
        mosaic = np.concatenate(np.concatenate(fields / full_scale_px, axis=2), axis=2)
        self._writer.add_image("flow", colorize_flow(mosaic, 1.0), self._step, dataformats="HWC")
