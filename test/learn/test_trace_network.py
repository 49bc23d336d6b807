from functools import cache
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from speck_flow.chip.emulator import Emulator
from speck_flow.chip.encoder import Encoder
from speck_flow.chip.limits import assign_cores
from speck_flow.core.signals import count_events
from speck_flow.flow.head_factory import open_head
from speck_flow.flow.model import load_model
from speck_flow.flow.trace_filters import UNSHUFFLE_FACTOR
from speck_flow.learn.data.batch import build_batch
from speck_flow.learn.models.trace.frontend import (
    ENCODER_PARAMETER_COUNT,
    PARAMETER_COUNT,
    build_learned_encoder,
    build_thinned_pooling,
)
from speck_flow.learn.models.trace.network import TraceNet, TraceOptions
from speck_flow.learn.networks import load_network
from speck_flow.sim.trials import Trial
from support.chip_variations import CHIP_VARIATIONS, compute_mean_flow_error

MODEL = load_model()


@cache
def simulate_windows(case, floor="planks", windows=150):
    return list(islice(Trial(case, floor, 50).render_windows(), windows))


def make_counts(windows=40):
    frames = [count_events(window.events) for window, _ in simulate_windows("peaks")[:windows]]
    return torch.tensor(np.array(frames), dtype=torch.int16)[None]


def measure_spikes_per_event(encoder, case):
    emulator, windows = Emulator(encoder), [window.events for window, _ in simulate_windows(case)]
    return sum(len(emulator.step(events).neuron) for events in windows) / sum(map(len, windows))


def test_shipped_head_matches_torch_network():
    pooled = torch.nn.functional.avg_pool2d(make_counts()[0].float(), 2, divisor_override=1)
    net = load_network(MODEL, encoder="pooling").eval()
    with torch.no_grad():
        first, state = net(pooled[None, :25], None)
        rest, _ = net(pooled[None, 25:], state)
    head = open_head(MODEL)[0]
    for index, spikes in enumerate(
        torch.nn.functional.pixel_unshuffle(pooled, UNSHUFFLE_FACTOR).numpy()
    ):
        flow_px, confidence, _ = head.run(spikes)
        part = first if index < 25 else rest
        np.testing.assert_allclose(flow_px, part.flow_px[0, index % 25], atol=1e-3)
        np.testing.assert_allclose(confidence, part.confidence[0, index % 25], atol=1e-3)
    assert abs(flow_px).mean() > 0.5


@pytest.mark.parametrize("case", ["peaks", "hover", "still"])
def test_shipped_encoder_emits_fewer_spikes_than_events(case):
    assert measure_spikes_per_event(Encoder.from_records(MODEL.encoder), case) < 0.97


@pytest.mark.parametrize("spikes_per_event", [0.3, 0.8])
def test_thinned_pooling_emits_requested_spikes_per_event(spikes_per_event):
    assert measure_spikes_per_event(
        build_thinned_pooling(spikes_per_event), "peaks"
    ) == pytest.approx(spikes_per_event, abs=0.02)


@pytest.mark.parametrize("variation", CHIP_VARIATIONS)
def test_shipped_model_tolerates_chip_variations(variation):
    baseline_error = compute_mean_flow_error(MODEL, simulate_windows("peaks"))
    assert compute_mean_flow_error(
        MODEL, simulate_windows("peaks"), **CHIP_VARIATIONS[variation]
    ) < min(1.25 * baseline_error, 0.08)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(-10, 10), min_size=PARAMETER_COUNT, max_size=PARAMETER_COUNT))
def test_learned_encoder_fits_one_core_for_any_parameters(parameters):
    encoder = build_learned_encoder(np.array(parameters))
    assert len(assign_cores(encoder)) == 1
    assert encoder.shapes[-1] == (32, 16, 16)


def test_network_is_rotation_equivariant():
    net = load_network(MODEL, spiking=False).eval()
    with torch.no_grad():
        original, rotated = (
            net(c, None)[0].flow_px[0, -1] for c in (make_counts(), make_counts().rot90(1, (3, 4)))
        )
    u, v = original.rot90(1, (1, 2))
    torch.testing.assert_close(rotated, torch.stack([v, -u]), atol=0.02, rtol=0)


def run_search(steps, **options):
    """Return the frontend parameters after `steps` search steps on one short clip."""
    torch.manual_seed(0)
    net = TraceNet(TraceOptions(search=0.2, **options))
    windows, truths_px = zip(*simulate_windows("peaks")[:10], strict=True)
    batch = build_batch([windows], [True], 128, net.pool_px)._replace(
        truth_px=torch.tensor(np.array([truths_px], np.float32)), speed_px=torch.tensor([3.0])
    )
    optimizer = net.optimiser(0.02)
    for _ in range(steps):
        optimizer.zero_grad()
        sum(net.supervised_loss(net(batch.counts, None)[0], batch).values()).backward()
        optimizer.step()
    return net.frontend_parameters.detach().numpy()


def test_search_with_low_spike_budget_reduces_spikes():
    before, after = (
        build_learned_encoder(n)
        for n in (np.zeros(PARAMETER_COUNT), run_search(30, spike_budget=0.2))
    )
    assert (
        measure_spikes_per_event(after, "peaks") < measure_spikes_per_event(before, "peaks") - 0.2
    )


def test_search_with_pooling_changes_only_trace_parameters():
    parameters = run_search(2, encoder="pooling")
    assert not parameters[:ENCODER_PARAMETER_COUNT].any()
    assert parameters[ENCODER_PARAMETER_COUNT:].all()
