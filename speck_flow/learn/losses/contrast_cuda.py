"""The iterative warp and its images for CUDA, as Triton kernels with a hand-written gradient.

Each lane processes one event. The kernels share these arguments:
    flow: (batch * window, 2, row, column), in pixels per window.
    event_window, event_phase, event_xy, event_polarity: The fields of an `EventList`.
    paths: Warped positions (boundary, 2, event), in pixels.
    valid: Whether each event stays inside the image at all boundaries.
    images: (span, boundary, (weight, weighted timestamp), polarity, row, column).
"""

# Triton parses the annotations of a kernel, and accepts only its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from speck_flow.learn.data.batch import EventList

BLOCK_EVENTS = tl.constexpr(128)


def splat_warped_events(flow_px: Tensor, events: EventList, side_px: int, windows: int) -> Tensor:
    """Return `images`, with its last two axes flattened. contrast.py describes the arguments."""
    events = EventList(*(part.contiguous() for part in events))
    return _SplatWarpedEvents.apply(flow_px.contiguous(), events, side_px, windows)


class _SplatWarpedEvents(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, flow_px: Tensor, events: EventList, side_px: int, windows: int) -> Tensor:
        event_count, span_count = len(events.window), flow_px.shape[:2].numel() // windows
        paths_px = flow_px.new_empty(windows + 1, 2, event_count)
        valid = flow_px.new_empty(event_count, dtype=torch.int8)
        images = flow_px.new_zeros(span_count, windows + 1, 2, 2, side_px**2)
        ctx.block_count = triton.cdiv(event_count, BLOCK_EVENTS.value)
        ctx.sizes = event_count, side_px, windows, flow_px.shape[-1]
        ctx.save_for_backward(flow_px, *events, paths_px, valid)
        if event_count:
            with torch.cuda.device_of(flow_px):
                _warp_and_splat[(ctx.block_count,)](
                    flow_px, *events, paths_px, valid, images, *ctx.sizes
                )
        return images

    @staticmethod
    def backward(ctx: Any, d_images: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        tensors = ctx.saved_tensors
        d_flow_px = torch.zeros_like(tensors[0])
        if ctx.block_count:
            _backpropagate[(ctx.block_count, 2)](
                *tensors, d_images.contiguous(), d_flow_px, *ctx.sizes
            )
        return d_flow_px, None, None, None


@triton.jit
def _locate_cells(position_px, side_px: tl.constexpr, cells: tl.constexpr):
    """Return the two nearest cells, the second's weight, and its derivative by `position_px`."""
    cell = (position_px + 0.5) * cells / side_px - 0.5
    clamped = tl.where(cell > 0, tl.minimum(cell, cells - 1.0), 0.0)  # a NaN becomes index 0
    first = clamped.to(tl.int32)
    slope = (clamped == cell).to(cell.dtype) * cells / side_px
    return first, tl.minimum(first + 1, cells - 1), clamped - first, slope


@triton.jit
def _interpolate(upper_row, lower_row, left, right, fraction_x, fraction_y, mask):
    """Return the bilinear sample and its derivatives by `fraction_x` and `fraction_y`."""
    upper_left, lower_left = tl.load(upper_row + left, mask, 0), tl.load(lower_row + left, mask, 0)
    upper_slope = tl.load(upper_row + right, mask, 0) - upper_left
    lower_slope = tl.load(lower_row + right, mask, 0) - lower_left
    upper = upper_left + fraction_x * upper_slope
    slope_y = lower_left + fraction_x * lower_slope - upper
    slope_x = upper_slope + fraction_y * (lower_slope - upper_slope)
    return upper + fraction_y * slope_y, slope_x, slope_y


@triton.jit
def _add_bilinear(upper_row, lower_row, left, right, fraction_x, fraction_y, value, mask):
    upper, lower = value * (1 - fraction_y), value * fraction_y
    tl.atomic_add(upper_row + left, upper * (1 - fraction_x), mask, sem="relaxed")
    tl.atomic_add(upper_row + right, upper * fraction_x, mask, sem="relaxed")
    tl.atomic_add(lower_row + left, lower * (1 - fraction_x), mask, sem="relaxed")
    tl.atomic_add(lower_row + right, lower * fraction_x, mask, sem="relaxed")


@triton.jit
def _locate_pixel(x, y, image_index, polarity, side_px: tl.constexpr):
    """Return the offset in `images` of the pixel above and left of (x, y), and the remainders."""
    column, row = tl.minimum(x.to(tl.int32), side_px - 2), tl.minimum(y.to(tl.int32), side_px - 2)
    return ((4 * image_index + polarity) * side_px + row) * side_px + column, x - column, y - row


@triton.jit(do_not_specialize=["event_count"])
def _warp_and_splat(
    flow,
    event_window,
    event_phase,
    event_xy,
    event_polarity,
    paths,
    valid,
    images,
    event_count,
    side_px: tl.constexpr,
    windows: tl.constexpr,
    cells: tl.constexpr,
):
    event = tl.program_id(0).to(tl.int64) * BLOCK_EVENTS + tl.arange(0, BLOCK_EVENTS)
    exists, stride = event < event_count, event_count.to(tl.int64)
    batch_window = tl.load(event_window + event, exists, 0)
    span, window = batch_window // windows, batch_window % windows
    phase = tl.load(event_phase + event, exists, 0).to(flow.dtype.element_ty)
    is_valid = exists
    for forward in tl.static_range(2):
        direction = 2 * forward - 1
        x = tl.load(event_xy + event, exists, 0).to(phase.dtype)
        y = tl.load(event_xy + stride + event, exists, 0).to(phase.dtype)
        for step in range(windows):
            flow_window = window + direction * step
            active = is_valid & (flow_window >= 0) & (flow_window < windows)
            duration = tl.where(step == 0, forward - phase, direction)
            left, right, fraction_x, _slope_x = _locate_cells(x, side_px, cells)
            top, bottom, fraction_y, _slope_y = _locate_cells(y, side_px, cells)
            field = flow + (span * windows + flow_window) * (2 * cells * cells)
            upper, lower = field + top * cells, field + bottom * cells
            u = _interpolate(upper, lower, left, right, fraction_x, fraction_y, active)[0]
            upper, lower = upper + cells * cells, lower + cells * cells
            v = _interpolate(upper, lower, left, right, fraction_x, fraction_y, active)[0]
            x, y = x + duration * u, y + duration * v
            target = paths + (flow_window + forward) * 2 * stride + event
            tl.store(target, x, active)
            tl.store(target + stride, y, active)
            is_valid = is_valid & (x >= 0) & (x <= side_px - 1) & (y >= 0) & (y <= side_px - 1)
    tl.store(valid + event, is_valid.to(tl.int8), exists)
    tl.debug_barrier()  # the loads below read the stores above
    polarity = tl.load(event_polarity + event, exists, 0)
    for boundary in range(windows + 1):
        x = tl.load(paths + boundary * 2 * stride + event, is_valid, 0)
        y = tl.load(paths + (boundary * 2 + 1) * stride + event, is_valid, 0)
        pixel, right_weight, lower_weight = _locate_pixel(
            x, y, span * (windows + 1) + boundary, polarity, side_px
        )
        time_weight = 1 - tl.abs(boundary - window - phase) / windows
        row = images + pixel
        _add_bilinear(row, row + side_px, 0, 1, right_weight, lower_weight, 1.0, is_valid)
        row += 2 * side_px * side_px
        _add_bilinear(row, row + side_px, 0, 1, right_weight, lower_weight, time_weight, is_valid)


@triton.jit(do_not_specialize=["event_count"])
def _backpropagate(
    flow,
    event_window,
    event_phase,
    event_xy,
    event_polarity,
    paths,
    valid,
    d_images,
    d_flow,
    event_count,
    side_px: tl.constexpr,
    windows: tl.constexpr,
    cells: tl.constexpr,
):
    """Accumulate `d_flow` along the backward (program 0 of axis 1) or the forward (1) warp."""
    event = tl.program_id(0).to(tl.int64) * BLOCK_EVENTS + tl.arange(0, BLOCK_EVENTS)
    forward, stride = tl.program_id(1), event_count.to(tl.int64)
    direction = 2 * forward - 1
    is_valid = tl.load(valid + event, event < event_count, 0) != 0
    batch_window = tl.load(event_window + event, is_valid, 0)
    span, window = batch_window // windows, batch_window % windows
    phase = tl.load(event_phase + event, is_valid, 0).to(flow.dtype.element_ty)
    polarity = tl.load(event_polarity + event, is_valid, 0)
    event_x = tl.load(event_xy + event, is_valid, 0).to(phase.dtype)
    event_y = tl.load(event_xy + stride + event, is_valid, 0).to(phase.dtype)
    d_x, d_y = tl.zeros_like(phase), tl.zeros_like(phase)
    for index in range(windows):
        flow_window = forward * (windows - 1) - direction * index
        active = is_valid & (direction * (flow_window - window) >= 0)
        boundary = flow_window + forward
        target = paths + boundary * 2 * stride + event
        x, y = tl.load(target, active, 0), tl.load(target + stride, active, 0)
        pixel, right_weight, lower_weight = _locate_pixel(
            x, y, span * (windows + 1) + boundary, polarity, side_px
        )
        time_weight = 1 - tl.abs(boundary - window - phase) / windows
        row = d_images + pixel
        d_weight = _interpolate(row, row + side_px, 0, 1, right_weight, lower_weight, active)
        row += 2 * side_px * side_px
        d_time = _interpolate(row, row + side_px, 0, 1, right_weight, lower_weight, active)
        d_x += d_weight[1] + time_weight * d_time[1]
        d_y += d_weight[2] + time_weight * d_time[2]

        is_first = flow_window == window
        start = target - direction * 2 * stride
        x = tl.where(is_first, event_x, tl.load(start, active & ~is_first, 0))
        y = tl.where(is_first, event_y, tl.load(start + stride, active & ~is_first, 0))
        duration = tl.where(is_first, forward - phase, direction)
        d_u, d_v = duration * d_x, duration * d_y
        left, right, fraction_x, slope_x = _locate_cells(x, side_px, cells)
        top, bottom, fraction_y, slope_y = _locate_cells(y, side_px, cells)
        for axis in tl.static_range(2):
            d_step = d_v if axis == 1 else d_u
            field = (2 * (span * windows + flow_window) + axis) * (cells * cells)
            upper, lower = field + top * cells, field + bottom * cells
            _add_bilinear(
                d_flow + upper, d_flow + lower, left, right, fraction_x, fraction_y, d_step, active
            )
            sample = _interpolate(
                flow + upper, flow + lower, left, right, fraction_x, fraction_y, active
            )
            d_x += d_step * slope_x * sample[1]
            d_y += d_step * slope_y * sample[2]
