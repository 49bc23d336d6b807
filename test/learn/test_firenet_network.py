from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.core.settings import build_settings
from speck_flow.errors import UserError
from speck_flow.flow.firenet.engine import FireNetEngine
from speck_flow.flow.firenet.quantization import calibrate_thresholds
from speck_flow.learn.data.batch import Batch
from speck_flow.learn.losses.firenet import compute_event_weighted_loss
from speck_flow.learn.models.firenet import lif, lif_cpu
from speck_flow.learn.models.firenet.network import FireNet, FireNetOptions
from speck_flow.learn.networks import load_network


def make_small_network(seed=0, **options):
    torch.manual_seed(seed)
    net = FireNet(FireNetOptions(**{"channels": 8, "resolution": 32, "depth": 3, **options}))
    with torch.no_grad():
        net.head_bias.normal_(0, 0.1)
        net.head_weight.normal_(0, 0.3)
        for layer in net.layers:
            layer.threshold.uniform_(0.2, 0.5)
    return net


def make_counts(windows=12, side=12, rate=1.5):
    rates = torch.full((2, windows, 2, side, side), rate)
    return torch.poisson(rates, torch.Generator().manual_seed(1)).short()


def predict_flow(net, counts):
    with torch.no_grad():
        return net(counts, None)[0].flow_px


@pytest.mark.parametrize("scan", [lif.scan, lif_cpu.scan])
def test_lif_spikes_match_snntorch(scan):
    snntorch = pytest.importorskip("snntorch", reason="needs the test extra")
    torch.manual_seed(0)
    leak, threshold = torch.rand(4), 0.3 + torch.rand(4)
    current = torch.randn(40, 2, 4, 5, 5)
    reference = snntorch.Leaky(
        leak[:, None, None], threshold[:, None, None], reset_mechanism="zero"
    )
    voltage, expected = torch.zeros_like(current[0]), []
    for window_current in current:
        spikes, voltage = reference(window_current, voltage)
        expected.append(spikes)
    neurons = lif.NeuronParameters(leak, threshold, None, True, torch.ones(4), None)
    spikes, last = scan(current, torch.zeros_like(voltage), neurons)
    assert 0.05 < spikes.mean() < 0.5
    assert torch.equal(spikes, torch.stack(expected))
    torch.testing.assert_close(last, voltage)


@given(st.integers(0, 99), st.booleans(), st.booleans(), st.booleans())
def test_lif_cpu_gradient_matches_autograd(seed, recurrent, through_time, quantized):
    torch.manual_seed(seed)
    size = 100 if quantized else 1  # large enough to reach the minimum quantized voltage
    # Sixteenths add up exactly, so that no spike depends on the order of a sum.
    current, recurrent_weight = (
        (size * 16 * torch.randn(s)).round() / 16 for s in ((5, 2, 3, 4, 6), (3,) * 4)
    )
    leaves = [current, torch.rand(3), size * torch.rand(3) / 2, recurrent_weight / 4][
        : 3 + recurrent
    ]
    leaves = [leaf.requires_grad_() for leaf in leaves]
    dither = torch.rand(5, 2) if quantized else None
    unit = (0.5 + torch.rand(3)) / size
    neurons = lif.NeuronParameters(
        *leaves[1:3], leaves[3] if recurrent else None, through_time, unit, dither
    )
    voltage, weights = size * torch.randn(2, 3, 4, 6), torch.randn(current.shape)
    results = []
    for scan in (lif.scan, lif_cpu.scan):
        spikes, last = scan(current, voltage, neurons)
        results.append((spikes, last, *torch.autograd.grad((spikes * weights).sum(), leaves)))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_surrogate_gradient_matches_published_values():
    current = torch.tensor([0.2, 0.8, 1.3]).view(1, 1, 1, 1, 3).requires_grad_()
    neurons = lif.NeuronParameters(
        torch.zeros(1), torch.tensor([0.8]), None, True, torch.ones(1), None
    )
    lif_cpu.scan(current, torch.zeros(1, 1, 1, 3), neurons)[0].sum().backward()
    assert current.grad.ravel().tolist() == pytest.approx([1 / 4.6, 1, 1 / 3.5])


@pytest.mark.parametrize("through_time", [True, False])
def test_gradients_reach_earlier_windows_only_through_time(through_time):
    counts = make_counts().float().requires_grad_()
    make_small_network(through_time=through_time)(counts, None)[0].flow_px[:, -1].sum().backward()
    assert counts.grad[:, -1].any()
    assert counts.grad[:, :-1].any() == through_time


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("quantised", ["none", "neurons"])
def test_engine_matches_torch_network(symmetric, quantised):
    net = make_small_network(symmetric=symmetric, quantised=quantised)
    counts = make_counts(30)
    counts[:, 7] *= 60  # exceeds the maximum count and the minimum voltage
    net.set_integer_thresholds(calibrate_thresholds(net.to_description(), counts.numpy()))
    with torch.no_grad():
        first, state = net(counts[:, :11], None)
        actual = torch.cat([first.flow_px, net(counts[:, 11:], state)[0].flow_px], dim=1)[1]
    engine = FireNetEngine(net.to_model({}).firenet, counts.shape[-1])
    reference = np.stack([engine.step(frame) for frame in counts[1].numpy()])
    assert actual.std() > 0.1
    # The integer tanh is a table, within 0.1 % of the flow's scale.
    np.testing.assert_allclose(actual, reference, atol=1e-4 if quantised == "none" else 0.016)


def test_bfloat16_gives_nearly_the_same_flow_and_gradient():
    results = []
    for bfloat16 in (False, True):
        net = make_small_network(bfloat16=bfloat16, depth=2)
        flow_px = net(make_counts(4), None)[0].flow_px
        flow_px.square().sum().backward()
        results.append((flow_px.detach().ravel(), net.layers[0].weight.grad.ravel()))
    for float32, bfloat16 in zip(*results, strict=True):
        assert torch.cosine_similarity(float32, bfloat16, 0) > 0.97


def test_symmetric_network_is_rotation_equivariant():
    net, counts = make_small_network(), make_counts()
    u, v = predict_flow(net, counts).rot90(1, (3, 4)).unbind(2)
    assert u.std() > 0.1
    rotated = predict_flow(net, counts.rot90(1, (3, 4)))
    torch.testing.assert_close(rotated, torch.stack([v, -u], 2), atol=1e-4, rtol=0)


def test_untying_weights_preserves_flow():
    net = make_small_network()
    with torch.no_grad():
        net.layers[1].weight += 0.1 * torch.randn_like(net.layers[1].weight)
    model = net.to_model({"network": "firenet", "options": vars(net.options)})
    untied = load_network(model, symmetric=False)
    torch.testing.assert_close(
        predict_flow(untied, make_counts()), predict_flow(net, make_counts())
    )


def test_published_initialization_has_published_shape_and_values():
    net = FireNet(FireNetOptions(symmetric=False, start="published")).to_description()
    assert [i for i, layer in enumerate(net.layers) if layer.recurrent is not None] == [1, 4]
    leaks = np.stack([layer.leak for layer in net.layers])
    assert leaks.shape == (7, 32)
    assert np.log(leaks / (1 - leaks)).mean() == pytest.approx(-4, abs=0.05)
    assert np.mean([layer.threshold for layer in net.layers]) == pytest.approx(0.8, abs=0.05)
    assert all(
        layer.recurrent is None
        for layer in make_small_network(recurrence=False).to_description().layers
    )


def test_loss_ignores_empty_pixels_and_averages_noise_per_region():
    counts = torch.zeros(1, 5, 2, 8, 8, dtype=torch.int16)
    counts[..., :4] = 1
    batch = Batch(counts, torch.ones(1, dtype=bool), torch.ones(1, 5, 2, 4, 4), torch.ones(1))
    flow_px = torch.ones(1, 5, 2, 8, 8)
    flow_px[..., 4:] = 50
    assert max(compute_event_weighted_loss(flow_px, batch, 4, 0.2).values()) < 0.01
    flow_px += torch.tensor([1.0, -1.0]).repeat(4)
    losses = compute_event_weighted_loss(flow_px, batch, 4, 0.2)
    assert losses["pixel"] > 1 and losses["region"] < 0.01


def test_silence_penalty_lowers_last_layer_thresholds():
    net = make_small_network()
    net.layers[-1].threshold.data.fill_(20)
    net(make_counts(), None)[0].penalties["silence"].backward()
    assert (net.layers[-1].threshold.grad > 0).all()


@pytest.mark.parametrize("options", [{"channels": 6}, {"resolution": 48}, {"channels": 64}])
def test_options_reject_invalid_sizes(options):
    with pytest.raises(UserError, match=next(iter(options))):
        build_settings(FireNetOptions, options)


def test_asymmetric_network_accepts_any_channel_count():
    options = replace(make_small_network().options, channels=6, symmetric=False)
    assert predict_flow(FireNet(options), make_counts()).shape == (2, 12, 2, 12, 12)
