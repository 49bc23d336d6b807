"""Contrast maximization: the correct flow warps the events of an edge onto the same pixels.

The functions share these arguments:
    flow_px: Flow (batch, window, 2, row, column), in pixels per window, on cells that tile the
        image.
    events: The events of the batch.
    side_px: Side of the square image.
    windows: Number of consecutive windows in a span, which is warped as a unit.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from speck_flow.core.signals import SENSOR_PX
from speck_flow.learn.data.batch import EventList
from speck_flow.learn.losses import contrast_cpu
from speck_flow.learn.losses.contrast_cpu import EPSILON

SPAN_WINDOWS = 10  # published


def compute_iterative_contrast(
    flow_px: Tensor, events: EventList, side_px: int, windows: int = SPAN_WINDOWS
) -> Tensor:
    """Return the paper's loss (span, windows + 1), with one column per window boundary.

    Each event is warped through every window's flow in turn, to each boundary of its span.
    """
    if flow_px.is_cpu:
        return contrast_cpu.compute_iterative_contrast(flow_px, events, side_px, windows)
    if flow_px.is_cuda and check_triton_kernels(flow_px.device):
        return _compute_iterative_contrast_triton(flow_px, events, side_px, windows)
    return compute_iterative_contrast_torch(flow_px, events, side_px, windows)


@cache
def check_triton_kernels(device: torch.device) -> bool:
    """Return whether the Triton kernels run on `device` and match torch; otherwise warn.

    Triton needs a recent GPU and a C compiler, and some CUDA builds of torch do not include it.
    """
    generator, event_count, side_px, windows = torch.Generator().manual_seed(0), 300, 8, 3
    events = EventList(
        torch.randint(2 * windows, (event_count,), generator=generator),
        torch.rand(event_count, generator=generator).double(),
        torch.randint(side_px, (2, event_count), generator=generator).double(),
        torch.randint(2, (event_count,), generator=generator),
    ).to(device)
    flow_px = torch.rand(2, windows, 2, 4, 4, generator=generator).double().to(device) - 0.5

    @torch.enable_grad()
    def differentiate(loss: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        value = loss(flow_px.requires_grad_(), events, side_px, windows)
        return value, *torch.autograd.grad(value.sum(), flow_px)

    try:
        torch.testing.assert_close(
            differentiate(_compute_iterative_contrast_triton),
            differentiate(compute_iterative_contrast_torch),
        )
    except Exception as error:  # Triton's import, compiler and driver errors share no base class
        warnings.warn(f"the contrast loss runs without Triton ({error!r})", stacklevel=2)
        return False
    return True


def _compute_iterative_contrast_triton(
    flow_px: Tensor, events: EventList, side_px: int, windows: int
) -> Tensor:
    from speck_flow.learn.losses.contrast_cuda import splat_warped_events

    return _reduce_images(*splat_warped_events(flow_px, events, side_px, windows).unbind(2))


def compute_iterative_contrast_torch(
    flow_px: Tensor, events: EventList, side_px: int, windows: int
) -> Tensor:
    """The implementation of the iterative loss in torch operations, for any device."""
    spans = _Spans(flow_px, events, side_px, windows)
    before, after = [spans.xy_px[:, :0]], [spans.xy_px[:, :0]]
    for window, event_range in enumerate(spans.slices):
        warped_px = (
            spans.xy_px[:, event_range]
            + (window + 1 - spans.time[event_range]) * spans.event_flow_px[window]
        )
        earlier = before[-1] + spans.sample_flow(window, before[-1], slice(event_range.start))
        before.append(torch.cat([earlier, warped_px], 1))
    for window, event_range in reversed(list(enumerate(spans.slices))):
        warped_px = (
            spans.xy_px[:, event_range]
            + (window - spans.time[event_range]) * spans.event_flow_px[window]
        )
        later = after[-1] - spans.sample_flow(window, after[-1], slice(event_range.stop, None))
        after.append(torch.cat([warped_px, later], 1))
    at_boundaries = [torch.cat(pair, 1) for pair in zip(before, reversed(after), strict=True)]
    stays_inside = torch.stack([spans.is_inside(xy_px) for xy_px in at_boundaries]).all(0)
    return torch.stack(
        [
            spans.compute_loss(xy_px, boundary, stays_inside)
            for boundary, xy_px in enumerate(at_boundaries)
        ],
        1,
    )


def compute_linear_contrast(
    flow_px: Tensor, events: EventList, side_px: int, windows: int = SPAN_WINDOWS
) -> Tensor:
    """Return the thesis's loss (span, 2): events are warped linearly to their span's two ends."""
    spans = _Spans(flow_px, events, side_px, windows)
    event_flow_px = torch.cat(spans.event_flow_px, 1)
    ends = {
        boundary: spans.xy_px + (boundary - spans.time) * event_flow_px for boundary in (0, windows)
    }
    return torch.stack(
        [
            spans.compute_loss(xy_px, boundary, spans.is_inside(xy_px))
            for boundary, xy_px in ends.items()
        ],
        1,
    )


def compute_rsat(
    flows_px: Sequence[Tensor], events: EventList, side_px: int, windows: int = SPAN_WINDOWS
) -> Tensor:
    """Return the ratio of squared average timestamps, the paper's equation 5.

    The shape is (flow, span), for each of `flows_px` and each span that contains events. A value
    below 1 is sharper than zero flow.
    """
    unwarped, *warped = (
        compute_iterative_contrast(flow_px, events, side_px, windows).mean(1)
        for flow_px in (torch.zeros_like(flows_px[0][..., :1, :1]), *flows_px)
    )
    ratios = torch.stack(warped) / (unwarped + EPSILON)
    # A flow that warps every event out of the image scores 1, like zero flow.
    return ratios.where(ratios != 0, 1.0)[:, unwarped > 0]


def compute_smoothness_loss(flow_px: Tensor, counts: Tensor, side_px: int) -> Tensor:
    """Return the Charbonnier penalty on neighbors in x, y and time that both contain events.

    As in the thesis, it is summed over a window's pixels, for flow in units of 128 px. `counts`
    are the event counts (batch, window, polarity, row, column).
    """
    cell_px = side_px / flow_px.shape[-1]
    event_mask = functional.adaptive_max_pool2d(counts.sum(2).float(), flow_px.shape[-2:]) > 0
    terms = []
    for dim, weight in ((-1, cell_px), (-2, cell_px), (1, cell_px**2)):
        step = (flow_px.diff(dim=dim).square().sum(2) + 1e-6).sqrt()
        both = event_mask.narrow(dim, 0, step.shape[dim]) & event_mask.narrow(
            dim, 1, step.shape[dim]
        )
        terms.append(weight * (step * both).sum())
    return torch.stack(terms).mean() / (SENSOR_PX * event_mask.shape[0] * event_mask.shape[1])


def _reduce_images(weight_sum: Tensor, timestamps: Tensor) -> Tensor:
    """Sum the squared mean of `timestamps` (..., polarity, pixel), per pixel with events."""
    occupied = weight_sum.detach().sum(-2).sign().sum(-1)
    return (timestamps / (weight_sum + EPSILON)).square().sum((-2, -1)) / (occupied + EPSILON)


class _Spans:
    """The events of all spans in one list, sorted by their window within the span."""

    def __init__(self, flow_px: Tensor, events: EventList, side_px: int, windows: int) -> None:
        self._side_px, self._windows, self._cells = side_px, windows, flow_px.shape[-1]
        flow_px = flow_px.reshape(-1, windows, *flow_px.shape[2:])
        self._spans = len(flow_px)
        # Stack the spans vertically into one image per window, to avoid padding event lists.
        self._flows_px = flow_px.permute(1, 2, 0, 3, 4).flatten(2, 3)[:, None].unbind()

        window, order = (events.window % windows).short().sort(stable=True)
        ends = window.bincount(minlength=windows).cumsum(0).tolist()
        self.slices = list(map(slice, [0, *ends], ends))
        self.time = window + events.phase[order]
        self.xy_px = events.xy_px[:, order]
        span = events.window[order] // windows
        self._corner = torch.stack([torch.zeros_like(span), span * self._cells]).to(flow_px) + 0.5
        self._to_grid = 2 / flow_px.new_tensor([[self._cells], [self._spans * self._cells]])
        self._origin = (2 * span + events.polarity[order]) * side_px**2
        self._neighbours = span.new_tensor([[0], [1], [side_px], [side_px + 1]])
        self.event_flow_px = [
            self.sample_flow(window, self.xy_px[:, event_range], event_range)
            for window, event_range in enumerate(self.slices)
        ]

    def sample_flow(self, window: int, xy_px: Tensor, event_range: slice) -> Tensor:
        """Interpolate bilinearly between cell centers, clamped beyond the outermost ones."""
        scale = self._cells / self._side_px
        cell = (xy_px * scale + (scale - 1) / 2).clamp(0, self._cells - 1)
        grid = (cell + self._corner[:, event_range]) * self._to_grid - 1
        flow_px = self._flows_px[window]
        return functional.grid_sample(flow_px, grid.T[None, None], align_corners=False)[0, :, 0]

    def is_inside(self, xy_px: Tensor) -> Tensor:
        x, y = (xy_px >= 0) & (xy_px <= self._side_px - 1)
        return x & y

    def compute_loss(self, xy_px: Tensor, boundary: int, valid_mask: Tensor) -> Tensor:
        """Return the squared mean-timestamp images of both polarities, per pixel with events."""
        side_px = self._side_px
        corner = xy_px.detach().nan_to_num().floor().clamp(0, side_px - 2)
        right, down = xy_px - corner
        column, row = corner.long()
        pixel = (self._origin + row * side_px + column + self._neighbours).flatten()
        down = down * valid_mask
        bilinear_weight = torch.stack([valid_mask.to(down) - down, down])[:, None] * torch.stack(
            [1 - right, right]
        )
        time_weight = 1 - (boundary - self.time).abs() / self._windows
        zeros = xy_px.new_zeros(self._spans * 2 * side_px**2)
        weight_sum, timestamps = (
            zeros.scatter_add(0, pixel, weight.flatten()).view(self._spans, 2, -1)
            for weight in (bilinear_weight, bilinear_weight * time_weight)
        )
        return _reduce_images(weight_sum, timestamps)
