import math
import os
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from speck_flow.events.windowing import iter_windows_by_time
from speck_flow.learn.data.batch import EventList, build_event_list
from speck_flow.learn.losses import contrast
from speck_flow.learn.losses.contrast import (
    compute_iterative_contrast,
    compute_iterative_contrast_torch,
    compute_linear_contrast,
    compute_rsat,
    compute_smoothness_loss,
)
from support.toy_training import generate_moving_dots

SIDE = 8
LOSSES = [compute_iterative_contrast, compute_linear_contrast]


def make_random_case(seed, batch, windows, cells, events):
    generator = torch.Generator().manual_seed(seed)

    def sample_integers(high, *shape):
        return torch.randint(high, shape, generator=generator)

    flow = torch.randn(batch, windows, 2, cells, cells, generator=generator).double()
    phase = torch.rand(events, generator=generator).double()
    xy = sample_integers(SIDE, 2, events).double()
    return 0.7 * flow, EventList(
        sample_integers(batch * windows, events), phase, xy, sample_integers(2, events)
    )


def iter_bilinear_corners(x, y):
    left, top = math.floor(x), math.floor(y)
    for column, row in ((left, top), (left + 1, top), (left, top + 1), (left + 1, top + 1)):
        if weight := (1 - abs(x - column)) * (1 - abs(y - row)):
            yield row, column, weight


def compute_reference_loss(flow, events, iterative):
    """Compute one span's loss event by event. `flow` is (window, 2, row, column)."""
    windows, cells = len(flow), flow.shape[-1]

    def sample_flow(window, xy):
        cell = np.clip((xy + 0.5) * cells / SIDE - 0.5, 0, cells - 1)
        return sum(
            weight * flow[window, :, row, column]
            for row, column, weight in iter_bilinear_corners(*cell)
        )

    def warp_event(xy, t, boundary):
        if not iterative:
            return xy + (boundary - t) * sample_flow(int(t), xy)
        while t != boundary:
            target = math.floor(t) + 1 if boundary > t else math.ceil(t) - 1
            xy, t = xy + (target - t) * sample_flow(int(min(t, target)), xy), target
        return xy

    boundaries = range(windows + 1) if iterative else (0, windows)
    weight_sum, timestamps = np.zeros((2, len(boundaries), 2, SIDE, SIDE))
    for t, xy, polarity in events:
        path = np.array([warp_event(xy, t, boundary) for boundary in boundaries])
        inside = ((path >= 0) & (path <= SIDE - 1)).all(1)
        for index in np.flatnonzero(inside & (inside.all() or not iterative)):
            for row, column, weight in iter_bilinear_corners(*path[index]):
                weight_sum[index, polarity, row, column] += weight
                timestamps[index, polarity, row, column] += weight * (
                    1 - abs(boundaries[index] - t) / windows
                )
    occupied = (weight_sum.sum(1) > 0).sum((1, 2))
    return ((timestamps / (weight_sum + 1e-9)) ** 2).sum((1, 2, 3)) / (occupied + 1e-9)


@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=15)
@given(
    st.integers(0, 999),
    st.integers(1, 4),
    st.sampled_from([1, 2, 3, SIDE]),
    st.integers(0, 60),
)
def test_contrast_loss_matches_reference_implementation(loss, seed, windows, cells, count):
    flow, events = make_random_case(seed, 2, 2 * windows, cells, count)
    rows = list(zip(*(part.numpy().T for part in events), strict=True))
    expected = [
        compute_reference_loss(
            span_flow.numpy(),
            [(w % windows + phase, xy, p) for w, phase, xy, p in rows if w // windows == span],
            loss is compute_iterative_contrast,
        )
        for span, span_flow in enumerate(flow.flatten(0, 1).split(windows))
    ]
    assert loss(flow, events, SIDE, windows).numpy() == pytest.approx(np.array(expected), abs=1e-7)


@pytest.mark.parametrize("loss", LOSSES)
def test_contrast_gradient_matches_finite_differences(loss):
    flow, events = make_random_case(1, 1, 3, 2, 80)
    flow.requires_grad_()
    assert torch.autograd.gradcheck(lambda flow: loss(flow, events, SIDE, 3), flow)
    assert torch.autograd.grad(loss(flow, events, SIDE, 3).sum(), flow)[0].abs().min() > 0


@settings(max_examples=25)
@given(
    st.integers(0, 999),
    st.integers(1, 4),
    st.sampled_from([1, 2, 3, SIDE]),
    st.integers(0, 200),
)
def test_cpu_loss_and_gradient_match_torch(seed, windows, cells, count):
    flow, events = make_random_case(seed, 2, 2 * windows, cells, count)
    weights = torch.linspace(-1, 2, 4 * (windows + 1)).view(4, -1)
    results = []
    for loss in (compute_iterative_contrast, compute_iterative_contrast_torch):
        value = loss(flow.requires_grad_(), events, SIDE, windows)
        results.append((value, torch.autograd.grad((weights * value).sum(), flow)[0]))
    torch.testing.assert_close(*results)


def make_dots_and_flow(velocity_px):
    events = build_event_list(list(iter_windows_by_time([generate_moving_dots(velocity_px, 10)])))
    return events, lambda u, v: torch.tensor([u, v]).float().view(2, 1, 1).expand(1, 10, 2, 4, 4)


@pytest.mark.parametrize("loss", LOSSES)
def test_contrast_loss_is_minimal_at_true_flow(loss):
    events, flow = make_dots_and_flow((1.5, -1.0))
    grid = [(u, v) for u in (-1.5, 0, 1, 1.5, 2) for v in (-1.5, -1, -0.5, 1)]
    assert min(grid, key=lambda uv: loss(flow(*uv), events, 128).mean()) == (1.5, -1)


def test_iterative_warp_follows_curved_path_unlike_linear_warp():
    """At a span's ends, a sharp dot has a mean timestamp of 1/2."""
    events, _ = make_dots_and_flow((0.0, 0.0))
    t = events.window + events.phase
    xy_px = events.xy_px + 0.5 + 2 * torch.stack([t.clamp(max=5), (t - 5).relu()])
    events = EventList(
        *(part[..., events.xy_px.amax(0) < 100] for part in events._replace(xy_px=xy_px))
    )
    flow = torch.tensor([(2.0, 0.0)] * 5 + [(0.0, 2.0)] * 5).view(1, 10, 2, 1, 1)
    iterative, linear = (loss(flow, events, 128)[0, [0, -1]].mean().item() for loss in LOSSES)
    assert iterative == pytest.approx(1 / 4, abs=0.025)
    assert linear > iterative + 0.03


def test_rsat_is_one_for_no_flow_and_for_flow_that_empties_the_image():
    events, flow = make_dots_and_flow((1.5, -1.0))
    true, none, excessive = compute_rsat([flow(1.5, -1), flow(0, 0), flow(50, 0)], events, 128)[
        :, 0
    ].tolist()
    assert true < 0.95  # isolated dots cannot score much below 0.9
    assert none == excessive == pytest.approx(1)
    assert compute_rsat([flow(math.nan, math.inf)], events, 128) == 1
    no_events = EventList(*(part[..., :0] for part in events))
    assert compute_rsat([flow(1, 0)], no_events, 128).shape == (1, 0)


def test_smoothness_loss_is_masked_by_events_and_resolution_independent():
    def make_ramp(cells):
        return ((torch.arange(cells) + 0.5) * 8 / cells).expand(1, 2, 2, cells, cells)

    counts = torch.ones(1, 2, 2, 32, 32)
    fine, coarse = (
        compute_smoothness_loss(make_ramp(cells), counts, 32).item() for cells in (32, 16)
    )
    assert fine == pytest.approx(2**0.5 * 8 * 31 / 128 / 3, rel=0.01)
    assert coarse == pytest.approx(fine, rel=0.05)
    assert compute_smoothness_loss(make_ramp(32), 0 * counts, 32) == 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("loss", [*LOSSES, compute_iterative_contrast_torch])
@pytest.mark.parametrize(
    ("windows", "cells", "event_count"), [(10, 4, 500), (5, 3, 129), (10, 1, 1), (10, 4, 0)]
)
def test_contrast_loss_on_cuda_matches_cpu(loss, windows, cells, event_count):
    flow, events = make_random_case(0, 2, 10, cells, event_count)
    results = []
    for device in ("cpu", "cuda"):
        moved = (0.2 * flow).to(device).requires_grad_()
        value = loss(moved, events.to(device), SIDE, windows)
        weight = torch.linspace(1, 2, value.numel()).view_as(value).to(value)
        results.append((value.cpu(), torch.autograd.grad(value, moved, weight)[0].cpu()))
    torch.testing.assert_close(*results)


@pytest.mark.skipif(
    not (find_spec("triton") and (torch.cuda.is_available() or os.getenv("TRITON_INTERPRET"))),
    reason="needs triton, and a GPU or TRITON_INTERPRET=1",
)
def test_triton_kernels_pass_their_check():
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    assert contrast.check_triton_kernels.__wrapped__(device)


@pytest.mark.parametrize(
    "kernel", [lambda *_: 1 / 0, lambda *arguments: 1.01 * compute_iterative_contrast(*arguments)]
)
def test_triton_check_rejects_failing_or_wrong_kernel(kernel, monkeypatch):
    check = contrast.check_triton_kernels.__wrapped__
    monkeypatch.setattr(contrast, "_compute_iterative_contrast_triton", compute_iterative_contrast)
    with torch.no_grad():
        assert check(torch.device("cpu"))
    monkeypatch.setattr(contrast, "_compute_iterative_contrast_triton", kernel)
    with pytest.warns(UserWarning, match="runs without Triton"):
        assert not check(torch.device("cpu"))
