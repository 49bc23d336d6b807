"""The interface between the estimator and the part of a network that runs on the host."""

from typing import NamedTuple, Protocol

import numpy as np


class HeadOutput(NamedTuple):
    """The output for one window. The next run may overwrite the arrays."""

    flow_px: np.ndarray  # ((u, v), row, column), in pixels per window
    confidence: np.ndarray  # (row, column), 0 to 1
    signed_counts: np.ndarray | None = None  # (64, 64) ON minus OFF; None disables drift estimation


class Head(Protocol):
    """A recurrent network from spike counts to flow and confidence."""

    counts_shape: tuple[int, ...]

    def run(self, counts: np.ndarray) -> HeadOutput:
        """Process one window of spike `counts`, of shape `counts_shape`."""

    def clear(self) -> None:
        """Reset the recurrent state to zero."""
