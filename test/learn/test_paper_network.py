import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from speck_flow.chip.config import select_echo_core
from speck_flow.chip.encoder import Encoder
from speck_flow.chip.limits import assign_cores
from speck_flow.errors import UserError
from speck_flow.flow.head_factory import open_head
from speck_flow.flow.model import load_model
from speck_flow.learn.experiments.conversion import calibrate_encoder
from speck_flow.learn.experiments.paper_tables import score_agreement
from speck_flow.learn.models.emulated_encoder import emulate_spike_counts
from speck_flow.learn.models.paper.chip_conversion import convert_to_chip_encoder
from speck_flow.learn.models.paper.confidence import ConfidenceHead
from speck_flow.learn.models.paper.encoders import SimpleEncoder
from speck_flow.learn.models.paper.network import VARIANTS, PaperNet, PaperOptions
from speck_flow.learn.models.paper.symmetry import symmetrize
from speck_flow.learn.networks import load_network
from speck_flow.learn.training.recipe import read_recipe
from support.chip_variations import CHIP_VARIATIONS, compute_mean_flow_error, simulate_windows


@pytest.fixture(scope="module")
def paper():
    return load_model("paper")


@pytest.fixture(scope="module")
def simple_sequence():
    return simulate_windows("simple", 90)


def make_network(**options):
    torch.manual_seed(0)
    return PaperNet(PaperOptions(**options))


def make_counts(windows=4, side=32, rate=0.3):
    generator = torch.Generator().manual_seed(1)
    return torch.poisson(torch.full((1, windows, 2, side, side), rate), generator).short()


def test_shipped_model_has_published_size_and_shipped_recipe(paper):
    assert sum(weight.size for weight in paper.weights.values()) == 34_866
    assert sum(weight.numel() for weight in make_network().parameters()) == 34_866
    assert paper.card["recipe"] == read_recipe("paper")


def test_shipped_encoder_fits_chip_and_leaves_core_for_probe(paper):
    encoder = Encoder.from_records(paper.encoder)
    assert encoder.shapes[1:] == [(8, 64, 64), (16, 32, 32), (32, 16, 16)]
    assert select_echo_core(encoder) in set(range(2, 9)) - set(assign_cores(encoder))


def test_shipped_integer_layers_match_float_weights(paper):
    records = convert_to_chip_encoder(load_network(paper).encoder).to_records()
    np.testing.assert_equal(records, paper.encoder)


def test_shipped_onnx_head_matches_torch(paper):
    head, graph = ConfidenceHead(load_network(paper).head), open_head(paper)[0]
    state = head.create_initial_state(16).values()
    for spikes in np.random.default_rng(0).poisson(0.2, (8, 32, 16, 16)).astype(np.float32):
        with torch.no_grad():
            flow_px, confidence, *state = head(torch.from_numpy(spikes)[None], *state)
        actual = graph.run(spikes)
        np.testing.assert_allclose(actual.flow_px, flow_px[0], atol=1e-3)
        np.testing.assert_allclose(actual.confidence, confidence[0], atol=1e-3)
    assert flow_px.abs().max() > 0.05


def test_shipped_head_outputs_zero_flow_without_events(paper):
    head = open_head(paper)[0]
    for _ in range(100):
        flow_px, confidence, _ = head.run(np.zeros(head.counts_shape))
    assert np.abs(flow_px).max() < 0.01
    assert not confidence.any()


def test_shipped_hybrid_agrees_with_ann(paper, simple_sequence):
    assert (
        score_agreement(paper, {"simple": lambda: iter(simple_sequence)})["simple"]["aee_ratio"]
        < 0.25
    )


@pytest.mark.parametrize("case", list(CHIP_VARIATIONS)[1:])
def test_shipped_model_tolerates_chip_variations(paper, simple_sequence, case):
    baseline_error = compute_mean_flow_error(paper, simple_sequence)
    assert baseline_error < 0.35
    assert (
        abs(
            compute_mean_flow_error(paper, simple_sequence, **CHIP_VARIATIONS[case])
            - baseline_error
        )
        < 0.03
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_streams_like_unrolled_and_all_weights_get_gradients(variant):
    net, events = make_network(variant=variant), make_counts()
    unrolled, _ = net(events, None)
    _, state = net(events[:, :2], None)
    torch.testing.assert_close(net(events[:, 2:], state)[0].flow_px, unrolled.flow_px[:, 2:])
    unrolled.flow_px.square().sum().backward()
    assert all(weight.grad.any() for weight in net.parameters())


@pytest.mark.parametrize(
    "options", [{"variant": "resnet_gru64", "spiking": True}, {"symmetric": True}]
)
def test_options_reject_invalid_combinations(options):
    with pytest.raises(UserError):
        PaperOptions(**options)


def test_pooling_shortcut_matches_encoder():
    pooling, full, events = make_network(pooling_only=True), make_network(), make_counts()
    full.load_state_dict(pooling.state_dict())
    pooled = events.reshape(1, 4, 2, 16, 2, 16, 2).sum((4, 6))
    torch.testing.assert_close(pooling(pooled, None)[0].flow_px, full(events, None)[0].flow_px)


def test_symmetric_head_is_rotation_equivariant():
    net, events = make_network(pooling_only=True, symmetric=True), make_counts(side=16, rate=2.0)
    symmetrize(net.head)
    u, v = net(events, None)[0].flow_px.rot90(1, (3, 4)).unbind(2)
    rotated = net(events.rot90(1, (3, 4)), None)[0].flow_px
    torch.testing.assert_close(rotated, torch.stack([v, -u], 2))


@settings(max_examples=10)
@given(st.integers(0, 1000), st.floats(0.05, 2))
def test_conversion_rounds_weights_in_units_of_the_threshold(seed, scale):
    torch.manual_seed(seed)
    encoder = SimpleEncoder(32)
    for convolution in encoder.convolutions:
        convolution.weight.data.normal_(0, scale)
    before = [convolution.weight.detach().clone() for convolution in encoder.convolutions]
    chip = convert_to_chip_encoder(encoder)
    assign_cores(chip)
    for layer, convolution, weight in zip(chip.layers, encoder.convolutions, before, strict=True):
        assert torch.equal(convolution.weight, weight)
        assert np.abs(layer.weight.astype(int)).max() >= 127
        rounding = 1 + 128 / layer.threshold_high  # of the weight, and of the threshold
        np.testing.assert_allclose(layer.weight, weight * layer.threshold_high, atol=rounding)


def test_spike_counts_match_relu_for_positive_weights():
    encoder, events = make_network(pooling_only=True).encoder, make_counts(windows=20)
    spikes = emulate_spike_counts(convert_to_chip_encoder(encoder), events, None)[0][-1].sum(1)
    assert spikes.mean() > 5
    assert (spikes - encoder(events.sum(1).float())).abs().max() <= 1


def test_calibration_preserves_ann_flow_and_scales_with_event_rate(simple_sequence):
    windows, spike_totals = [window.events for window, _ in simple_sequence[:20]], []
    for events_per_s in 1e6, 4e6:
        net = make_network(events_per_s=events_per_s)
        before = net(make_counts(), None)[0].flow_px
        calibrate_encoder(net, windows)
        torch.testing.assert_close(net(make_counts(), None)[0].flow_px, before)
        assert all(layer.weight.max() < 1.001 for layer in net.encoder.convolutions)
        layers, _ = emulate_spike_counts(
            convert_to_chip_encoder(net.encoder), make_counts(windows=20), None
        )
        spike_totals.append(layers[0].sum())
    assert 2.5 < spike_totals[0] / spike_totals[1] < 6


def test_fine_tuning_reaches_the_encoder_through_the_emulator():
    net = make_network(spiking=True)
    prediction, _ = net(make_counts(), None)
    prediction.flow_px.square().sum().backward()
    assert all(layer.weight.grad.any() for layer in net.encoder.convolutions)
