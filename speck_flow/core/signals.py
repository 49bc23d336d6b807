"""Data types passed between the stages. x and u point right, y and v down."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

SENSOR_PX = 128
WINDOW_US = 10_000


@dataclass(frozen=True)
class Events:
    """Camera events in time order, as columns (N,). Polarity 1 is ON."""

    t_us: NDArray[np.int64]
    x: NDArray[np.uint16]
    y: NDArray[np.uint16]
    polarity: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.t_us)

    def __getitem__(self, index: slice | np.ndarray) -> "Events":
        return Events(self.t_us[index], self.x[index], self.y[index], self.polarity[index])


def count_events(events: Events, side_px: int = SENSOR_PX) -> NDArray[np.int64]:
    """Count `events` per (polarity, row, column), shape (2, side_px, side_px). Channel 1 is ON."""
    pixel = (events.polarity.astype(np.int64) * side_px + events.y) * side_px + events.x
    return np.bincount(pixel, minlength=2 * side_px**2).reshape(2, side_px, side_px)


@dataclass(frozen=True)
class Spikes:
    """Encoder spikes. `neuron` is the flat index into (channel, row, column)."""

    t_us: NDArray[np.int64]
    neuron: NDArray[np.int32]


@dataclass(frozen=True)
class SpikeWindow:
    """Spike counts (channel, row, column) of the window that ends at sensor time `t_us`."""

    t_us: int
    sequence: int
    counts: NDArray[np.uint16]


@dataclass(frozen=True)
class FlowField:
    """Flow (2, row, column) and confidence (row, column), on cells that tile the image."""

    t_us: int
    sequence: int
    flow_px_s: NDArray[np.float32]
    confidence: NDArray[np.float32]
    drift_u_px: float = 0.0  # as in MeanFlow
    drift_v_px: float = 0.0
    drift_zoom: float = 0.0


@dataclass(frozen=True)
class MeanFlow:
    """Global image motion. Divergence is du/dx + dv/dy; positive roll is clockwise."""

    t_us: int
    sequence: int
    u_px_s: float
    v_px_s: float
    divergence_per_s: float
    roll_rad_s: float
    confidence: float
    # Integrals of u, v and half the divergence, minus the displacement relative to the floor.
    drift_u_px: float = 0.0
    drift_v_px: float = 0.0
    drift_zoom: float = 0.0
