"""A FireNet as the estimator's head: from pixel-unshuffled counts to cell flow and confidence."""

import numpy as np

from speck_flow.core.signals import SENSOR_PX
from speck_flow.flow.firenet.description import FireNet, ReadoutSettings
from speck_flow.flow.firenet.engine import FireNetEngine
from speck_flow.flow.head import HeadOutput

GRID_SIDE = 16
MIN_EVENT_COUNT, MIN_TRACE_VALUE = 1e-6, 1e-3
# Tuned in simulation.
EDGE_BLUR_PX, TRACE_RETENTION, MEAN_PRIOR_WEIGHT = 2.5, 0.8, 0.03
# Measured in simulation: the flow of a static scene, and a cell's maximum events per pixel moved.
STATIC_FLOW_PX, MAX_EVENTS_PER_PX = 0.03, 200.0


class CellReadout:
    """Averages pixel flow over nearby, recent events; the network's output is invalid elsewhere.

    On a straight edge only the normal flow is observable (the aperture problem), and an unweighted
    mean would read motion along floorboards at under half its speed. Each cell therefore takes the
    least-squares fit to its pixels' normal flows.

    A pixel's count is clamped to its number of sensor pixels, which suppresses hot pixels.

    Args:
        readout: The spatial and temporal averaging.
        pool_px: The side of one input pixel, in sensor pixels.
    """

    def __init__(self, readout: ReadoutSettings, pool_px: int) -> None:
        self._readout, self._max_pixel_count = readout, pool_px**2
        side = SENSOR_PX // pool_px
        self._pooling = _build_blur_matrix(GRID_SIDE, readout.blur_cells).repeat(
            side // GRID_SIDE, axis=1
        )
        self._smoothing = _build_blur_matrix(side, EDGE_BLUR_PX / pool_px)
        self._derivative = np.gradient(self._smoothing, axis=0)
        self._trace = np.zeros((side, side), np.float32)  # leaky sum of ON minus OFF
        self._sums = np.zeros((8, GRID_SIDE, GRID_SIDE), np.float32)  # `terms`, event-weighted

    def step(self, counts: np.ndarray, flow_px: np.ndarray) -> HeadOutput:
        """Process one window's `counts` and `flow_px`, both of shape (2, row, column)."""
        events = np.minimum(counts[0] + counts[1], self._max_pixel_count, dtype=np.float32)
        x, y = self._compute_gradient(counts)
        normal_flow = x * flow_px[0] + y * flow_px[1]
        terms = np.stack(
            [np.ones_like(x), *flow_px, x * x, x * y, y * y, x * normal_flow, y * normal_flow]
        )
        latest = self._pooling @ (terms * events) @ self._pooling.T
        self._sums += (latest - self._sums) / np.float32(self._readout.memory_windows + 1)
        self._sums *= self._sums[0] > MIN_EVENT_COUNT
        confidence_odds = (self._sums[0] / np.float32(self._readout.half_sure_events)) ** 2
        return HeadOutput(
            self._fit_cell_flow_px(),
            confidence_odds / (1 + confidence_odds) * self._compute_motion_confidence(),
        )

    def clear(self) -> None:
        self._trace[:] = self._sums[:] = 0

    def _compute_gradient(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add `counts` to the trace, and return its gradient along x and y."""
        off, on = np.minimum(counts, self._max_pixel_count, dtype=np.float32)
        self._trace = (
            TRACE_RETENTION * self._trace * (np.abs(self._trace) > MIN_TRACE_VALUE) + on - off
        )
        return (
            self._smoothing @ self._trace @ self._derivative.T,
            self._derivative @ self._trace @ self._smoothing.T,
        )

    def _fit_cell_flow_px(self) -> np.ndarray:
        """Solve least squares per cell, regularised towards the mean for parallel edges."""
        _, u, v, xx, xy, yy, x_normal, y_normal = self._sums / self._sums[0].clip(MIN_EVENT_COUNT)
        prior = MEAN_PRIOR_WEIGHT * (xx + yy) + MIN_TRACE_VALUE**2
        xx, yy, x_normal, y_normal = (
            xx + prior,
            yy + prior,
            x_normal + prior * u,
            y_normal + prior * v,
        )
        fitted = np.stack([yy * x_normal - xy * y_normal, xx * y_normal - xy * x_normal])
        return fitted / (xx * yy - xy * xy)

    def _compute_motion_confidence(self) -> float:
        """Return how well the flow explains the event rate, 0 to 1. Flicker scores low.

        It is one value for the image: per cell, it would bias the mean towards fast cells.
        """
        events = float(self._sums[0].sum())
        speed_px = float(np.hypot(self._sums[1], self._sums[2]).sum()) / max(
            events, MIN_EVENT_COUNT
        )
        odds = (speed_px / (STATIC_FLOW_PX + events / GRID_SIDE**2 / MAX_EVENTS_PER_PX)) ** 4
        return odds / (1 + odds)


class FireNetHead:
    """Runs `net` at the pooled sensor resolution, regardless of its training resolution."""

    def __init__(self, net: FireNet) -> None:
        self._side = SENSOR_PX // net.pool_px
        self._unshuffle_factor = self._side // GRID_SIDE
        self.counts_shape: tuple[int, ...] = (2 * self._unshuffle_factor**2, GRID_SIDE, GRID_SIDE)
        self._engine = FireNetEngine(net, self._side)
        self._readout = CellReadout(net.readout, net.pool_px)

    def run(self, counts: np.ndarray) -> HeadOutput:
        if (
            counts.dtype.kind == "f"
        ):  # an interpolated window: round the counts, preserving their sum
            counts = np.diff(np.rint(counts.cumsum(dtype=float)), prepend=0)
        cells = counts.reshape(
            2, self._unshuffle_factor, self._unshuffle_factor, GRID_SIDE, GRID_SIDE
        ).astype(np.float32)
        pixels = cells.transpose(0, 3, 1, 4, 2).reshape(2, self._side, self._side)
        return self._readout.step(pixels, self._engine.step(pixels))

    def clear(self) -> None:
        self._engine.clear()
        self._readout.clear()


def _build_blur_matrix(side: int, sigma: float) -> np.ndarray:
    distance = np.subtract.outer(np.arange(side), np.arange(side))
    blur = np.exp(-0.5 * (distance / max(sigma, 1e-3)) ** 2)
    blur[blur < 1e-6] = 0  # avoids slow denormal numbers
    return (blur / blur.sum(axis=1, keepdims=True)).astype(np.float32)
