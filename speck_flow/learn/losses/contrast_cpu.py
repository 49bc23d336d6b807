"""The iterative contrast loss for the CPU, in numba, with a hand-written gradient."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from speck_flow.learn.data.batch import EventList

EPSILON = 1e-9


def compute_iterative_contrast(
    flow_px: Tensor, events: EventList, side_px: int, windows: int
) -> Tensor:
    """Return the loss (span, windows + 1). contrast.py describes the arguments."""
    by_span = flow_px.reshape(-1, windows, *flow_px.shape[2:]).movedim(2, -1)
    needs_gradient = torch.is_grad_enabled() and flow_px.requires_grad
    return _Contrast.apply(by_span.double().contiguous(), events, side_px, needs_gradient).to(
        flow_px
    )


class _Contrast(torch.autograd.Function):
    """Flow is (span, window, row, column, 2) here."""

    @staticmethod
    def forward(
        ctx: Any, flow_px: Tensor, events: EventList, side_px: int, needs_gradient: bool
    ) -> Tensor:  # type: ignore[override]
        spans, windows = flow_px.shape[:2]
        window, phase, xy_px, polarity = (part.numpy() for part in events)
        order = window.argsort(kind="stable")
        offsets = window[order].searchsorted(np.arange(spans * windows + 1))
        ctx.spans, ctx.side_px, losses = [], side_px, np.empty((spans, windows + 1))
        for span, flow in enumerate(flow_px.detach().numpy()):
            bounds = offsets[span * windows : (span + 1) * windows + 1]
            span_events = order[bounds[0] : bounds[-1]]
            time = window[span_events] % windows + phase[span_events].astype(float)
            warp = flow, bounds - bounds[0], time, xy_px.T[span_events].astype(float, order="C")
            paths_px, valid_events = _warp_events(*warp, side_px)
            path_gradients = np.zeros_like(paths_px if needs_gradient else paths_px[:, :0])
            _compute_losses(
                paths_px,
                valid_events,
                time,
                polarity[span_events],
                side_px,
                losses[span],
                path_gradients,
            )
            if needs_gradient:
                ctx.spans.append((*warp, paths_px, path_gradients))
        return torch.from_numpy(losses)

    @staticmethod
    def backward(ctx: Any, d_losses: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        d_flows = [
            _backpropagate_warp(
                flow, bounds, time, xy_px, paths_px, path_gradients * d_loss, ctx.side_px
            )
            for (flow, bounds, time, xy_px, paths_px, path_gradients), d_loss in zip(
                ctx.spans, d_losses.numpy()[..., None, None], strict=True
            )
        ]
        return torch.from_numpy(np.stack(d_flows)), None, None, None


@numba.njit(cache=True)
def _get_warp_step(index: int, bounds: np.ndarray) -> tuple[int, int, int, int, int]:
    """Return the window, start boundary, target boundary and event range of warp step `index`.

    The steps go forward through each window in turn, and then backward through each.
    """
    windows = len(bounds) - 1
    if index < windows:
        return index, index, index + 1, 0, bounds[index + 1]
    window = 2 * windows - 1 - index
    return window, window + 1, window, bounds[window], bounds[windows]


@numba.njit(cache=True, inline="always")
def _locate_cells(position_px: float, scale: float, cells: int) -> tuple[Any, Any, float, float]:
    """Return the two nearest cells, the second's weight, and its derivative by `position_px`."""
    cell = (position_px + 0.5) * scale - 0.5
    clamped = min(cell, cells - 1.0) if cell > 0 else 0.0  # a NaN must not become an index
    first = int(clamped)
    second = min(first + 1, cells - 1)
    return np.uint32(first), np.uint32(second), clamped - first, scale * (clamped == cell)


@numba.njit(cache=True)
def _warp_events(
    flow_px: np.ndarray, bounds: np.ndarray, time: np.ndarray, xy_px: np.ndarray, side_px: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return positions (boundary, event, 2), and the indices of events that stay in the image."""
    windows, cells = flow_px.shape[:2]
    scale = cells / side_px
    paths_px, stays_inside = np.empty((windows + 1, len(time), 2)), np.ones(len(time), np.bool_)
    for index in range(2 * windows):
        window, start, target, first, stop = _get_warp_step(index, bounds)
        flow = flow_px[window]
        for event in range(np.uint32(first), np.uint32(stop)):
            if bounds[window] <= event < bounds[window + 1]:
                x, y, duration = xy_px[event, 0], xy_px[event, 1], target - time[event]
            else:
                x, y, duration = (
                    paths_px[start, event, 0],
                    paths_px[start, event, 1],
                    target - start,
                )
            left, right, fraction_x, _ = _locate_cells(x, scale, cells)
            top, bottom, fraction_y, _ = _locate_cells(y, scale, cells)
            for axis in range(2):
                above = (1 - fraction_x) * flow[top, left, axis] + fraction_x * flow[
                    top, right, axis
                ]
                below = (1 - fraction_x) * flow[bottom, left, axis] + fraction_x * flow[
                    bottom, right, axis
                ]
                at_px = (y if axis else x) + duration * (above + fraction_y * (below - above))
                paths_px[target, event, axis] = at_px
                stays_inside[event] &= 0 <= at_px <= side_px - 1
    return paths_px, np.flatnonzero(stays_inside)


@numba.njit(cache=True)
def _backpropagate_warp(
    flow_px: np.ndarray,
    bounds: np.ndarray,
    time: np.ndarray,
    xy_px: np.ndarray,
    paths_px: np.ndarray,
    d_paths: np.ndarray,
    side_px: int,
) -> np.ndarray:
    """Return the flow's gradient from the paths' gradient `d_paths`, which is overwritten."""
    windows, cells = flow_px.shape[:2]
    scale = cells / side_px
    d_flow_px = np.zeros_like(flow_px)
    for index in range(2 * windows - 1, -1, -1):
        window, start, target, first, stop = _get_warp_step(index, bounds)
        flow, d_flow = flow_px[window], d_flow_px[window]
        for event in range(np.uint32(first), np.uint32(stop)):
            is_in_window = bounds[window] <= event < bounds[window + 1]
            if is_in_window:
                x, y, duration = xy_px[event, 0], xy_px[event, 1], target - time[event]
            else:
                x, y, duration = (
                    paths_px[start, event, 0],
                    paths_px[start, event, 1],
                    target - start,
                )
            left, right, fraction_x, fraction_x_per_px = _locate_cells(x, scale, cells)
            top, bottom, fraction_y, fraction_y_per_px = _locate_cells(y, scale, cells)
            d_x, d_y = d_paths[target, event, 0], d_paths[target, event, 1]
            for axis in range(2):
                d_step = duration * d_paths[target, event, axis]
                d_flow[top, left, axis] += d_step * (1 - fraction_y) * (1 - fraction_x)
                d_flow[top, right, axis] += d_step * (1 - fraction_y) * fraction_x
                d_flow[bottom, left, axis] += d_step * fraction_y * (1 - fraction_x)
                d_flow[bottom, right, axis] += d_step * fraction_y * fraction_x
                difference_x = flow[top, right, axis] - flow[top, left, axis]
                difference_y = flow[bottom, left, axis] - flow[top, left, axis]
                difference_xy = flow[bottom, right, axis] - flow[bottom, left, axis] - difference_x
                d_x += d_step * fraction_x_per_px * (difference_x + fraction_y * difference_xy)
                d_y += d_step * fraction_y_per_px * (difference_y + fraction_x * difference_xy)
            if not is_in_window:
                d_paths[start, event, 0] += d_x
                d_paths[start, event, 1] += d_y
    return d_flow_px


@numba.njit(cache=True, inline="always")
def _locate_pixel(
    xy_px: np.ndarray, event: int, polarity: int, side_px: int
) -> tuple[int, float, float]:
    """Return the index of the pixel above and left of `event`, and the x and y offsets from it."""
    x, y = xy_px[event, 0], xy_px[event, 1]
    column, row = min(int(x), side_px - 2), min(int(y), side_px - 2)
    return (polarity * side_px + row) * side_px + column, x - column, y - row


@numba.njit(cache=True, error_model="numpy", fastmath={"reassoc"})
def _compute_losses(
    paths_px: np.ndarray,
    valid_events: np.ndarray,
    time: np.ndarray,
    polarity: np.ndarray,
    side_px: int,
    losses: np.ndarray,
    path_gradients: np.ndarray,
) -> None:
    """Write each boundary's loss to `losses`, and fill `path_gradients` unless it is empty."""
    windows, pixels = len(paths_px) - 1, side_px**2
    weight_sum, timestamps = np.empty(2 * pixels), np.empty(2 * pixels)
    for boundary in range(windows + 1):
        xy_px = paths_px[boundary]
        weight_sum[:] = timestamps[:] = 0
        for event in valid_events:
            corner, fraction_x, fraction_y = _locate_pixel(xy_px, event, polarity[event], side_px)
            time_weight = 1 - abs(boundary - time[event]) / windows
            for row in range(2):
                for column in range(2):
                    weight = (fraction_y if row else 1 - fraction_y) * (
                        fraction_x if column else 1 - fraction_x
                    )
                    pixel = np.uint32(corner + row * side_px + column)
                    weight_sum[pixel] += weight
                    timestamps[pixel] += weight * time_weight
        occupied, total = EPSILON, 0.0
        for index in range(pixels):
            occupied += weight_sum[index] + weight_sum[np.uint32(pixels + index)] > 0
        for index in range(2 * pixels):
            weight_sum[index] = 1 / (weight_sum[index] + EPSILON)  # now the reciprocal
            timestamps[index] *= weight_sum[index]
            total += timestamps[index] ** 2
        losses[boundary] = total / occupied
        for event in valid_events if path_gradients.size else valid_events[:0]:
            corner, fraction_x, fraction_y = _locate_pixel(xy_px, event, polarity[event], side_px)
            time_weight = 1 - abs(boundary - time[event]) / windows
            d_x = d_y = 0.0
            for row in range(2):
                for column in range(2):
                    pixel = np.uint32(corner + row * side_px + column)
                    d_weight = (
                        timestamps[pixel] * (time_weight - timestamps[pixel]) * weight_sum[pixel]
                    )
                    d_x += d_weight * (2 * column - 1) * (fraction_y if row else 1 - fraction_y)
                    d_y += d_weight * (2 * row - 1) * (fraction_x if column else 1 - fraction_x)
            path_gradients[boundary, event, 0], path_gradients[boundary, event, 1] = (
                2 * d_x / occupied,
                2 * d_y / occupied,
            )
