"""The spike-driven engine against the dense reference, and against snnTorch."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from speck_flow.chip.encoder import Encoder
from speck_flow.chip.windows import EmulatedReader
from speck_flow.core.signals import WINDOW_US
from speck_flow.errors import UserError
from speck_flow.flow.firenet import costs
from speck_flow.flow.firenet.engine import FireNetEngine
from speck_flow.flow.firenet.quantization import (
    dequantize_firenet,
    quantize_firenet,
    quantize_with_thresholds,
)
from speck_flow.flow.firenet.readout import CellReadout, FireNetHead
from speck_flow.flow.pipeline import build_firenet_model
from speck_flow.sim.sample_events import simulate_event_counts, simulate_translation_events
from support.firenet_networks import (
    RECURRENCES,
    make_float_firenet,
    make_integer_firenet,
    make_random_counts,
    simulate_dense_steps,
)

SEEDS, SIDES = st.integers(0, 10**6), st.integers(1, 11)


@given(SEEDS, st.integers(1, 32), SIDES, RECURRENCES, st.sampled_from([-128, -60, 100]))
@example(1, 32, 5, (True, True), 100)  # every bit of a mask
def test_integer_engine_matches_the_reference_exactly(seed, channels, side, recurrent, min_weight):
    net, counts = (
        make_integer_firenet(seed, channels, side, recurrent, min_weight),
        make_random_counts(seed, side),
    )
    engine = FireNetEngine(net)
    for frame, (voltage, flow) in zip(counts, simulate_dense_steps(net, counts), strict=True):
        assert np.abs(engine.step(frame) - flow).max() <= 1e-3 * net.flow_scale_px
        assert np.array_equal(engine.voltage.transpose(0, 3, 1, 2), voltage)
        assert np.array_equal(engine.count_spikes(), (voltage == 127).sum(axis=(1, 2, 3)))


@given(SEEDS, st.integers(1, 32), SIDES, RECURRENCES)
def test_float_engine_matches_the_reference(seed, channels, side, recurrent):
    net, counts = (
        make_float_firenet(seed, channels, side, recurrent),
        make_random_counts(seed, side, hot_pixel_count=9),
    )
    engine, threshold = FireNetEngine(net), np.array([layer.threshold for layer in net.layers])
    for frame, (voltage, flow) in zip(counts, simulate_dense_steps(net, counts), strict=True):
        if np.abs(voltage - threshold[..., None, None]).min() < 1e-5:
            return  # rounding decides this spike, and therefore all later steps
        assert np.abs(engine.step(frame) - flow).max() < 1e-4
        assert np.abs(engine.voltage.transpose(0, 3, 1, 2) - voltage).max() < 1e-4


@pytest.mark.parametrize("channels", [5, 32])
def test_float_engine_matches_snntorch(channels):
    pytest.importorskip("snntorch", reason="needs the test extra")
    from speck_flow.bench.firenet import make_step_functions

    steps = make_step_functions(
        make_float_firenet(1, channels), make_random_counts(1, 12, hot_pixel_count=9)
    )
    flows = np.array([[step() for step in steps.values()] for _ in range(12)])
    assert np.ptp(flows[:, 0]) > 1
    assert np.abs(flows[:, 0] - flows[:, 1]).max() < 1e-4


@pytest.mark.parametrize("make_network", [make_float_firenet, make_integer_firenet])
def test_engine_clear_resets_all_state(make_network):
    engine, counts = FireNetEngine(make_network()), make_random_counts(0, 12)
    first = [engine.step(frame) for frame in counts[:7]]
    engine.clear()
    assert np.array_equal([engine.step(frame) for frame in counts[:7]], first)


def test_engine_voltage_decays_to_zero_without_input():
    engine = FireNetEngine(make_float_firenet(recurrent=(False, False)))
    engine.step(make_random_counts(0, 12)[0])
    assert engine.voltage.any()
    for _ in range(400):
        engine.step(np.zeros((2, 12, 12)))
    assert not engine.voltage.any()


def test_engine_rejects_counts_of_another_size():
    with pytest.raises(UserError, match=r"takes counts of \(2, 12, 12\)"):
        FireNetEngine(make_float_firenet()).step(np.zeros((2, 13, 13)))


def test_quantization_preserves_first_layer_spikes_in_a_quarter_of_the_memory():
    net, counts = (
        make_float_firenet(3, 8, 24, (False, True)),
        make_random_counts(3, 24, 30, hot_pixel_count=9),
    )
    quantized = quantize_firenet(net, [counts])
    assert costs.count_static_bytes(quantized) < 0.27 * costs.count_static_bytes(net)
    float_engine, integer_engine = FireNetEngine(net), FireNetEngine(quantized)
    for frame in counts:
        float_engine.step(frame), integer_engine.step(frame)
        fired = float_engine.voltage[0] > net.layers[0].threshold
        assert np.mean(fired != (integer_engine.voltage[0] == 127)) < 0.02
    with pytest.raises(UserError, match="no events to calibrate on"):
        quantize_firenet(net, [0 * counts])


def test_dequantization_restores_weights_within_rounding_error():
    net = make_float_firenet(1)
    restored = dequantize_firenet(quantize_with_thresholds(net, np.full((3, 6), 64)))
    for before, after in zip(net.layers, restored.layers, strict=True):
        weights = [
            layer.weight * ((1 - layer.leak) / layer.threshold).reshape(-1, 1, 1, 1)
            for layer in (before, after)
        ]
        assert np.abs(weights[0] - weights[1]).max() < 0.02 * np.abs(weights[0]).max()
        assert after.leak == pytest.approx(before.leak, abs=1 / 256)
    assert restored.head_weight == pytest.approx(net.head_weight, abs=0.01)


def test_operation_count_includes_only_spikes_and_events():
    net = make_integer_firenet(channels=4, resolution=5, recurrent=(False,), min_weight=100)
    net = replace(net, layers=(replace(net.layers[0], gain=np.full(4, 255, np.uint8)),))
    counts = np.zeros((1, 2, 5, 5), np.uint8)
    assert costs.count_spike_driven_operations(net, [counts]) == 0
    counts[0, 1, 2, 2] = 9
    assert costs.count_spike_driven_operations(net, [counts]) == 9 * 4 + 9 * 4 * 2
    assert costs.count_dense_operations(net) == 25 * (2 * 9 * 4 + 4 * 2)


@pytest.mark.parametrize("pool_px", [2, 4, 8])
def test_head_unshuffles_reader_counts_into_the_image(pool_px):
    net = make_float_firenet(resolution=128 // pool_px, pool_px=pool_px)
    reader = EmulatedReader(Encoder.from_records(build_firenet_model(net, {}, {}).encoder))
    (window,) = reader.step(simulate_translation_events(2)[1], WINDOW_US, 2 * WINDOW_US)
    counts = simulate_event_counts(net.resolution, pool_px, 2)[1].astype(np.float32)
    expected = CellReadout(net.readout, pool_px).step(counts, FireNetEngine(net).step(counts))
    flow_px, confidence, *_ = FireNetHead(net).run(window.counts)
    assert flow_px.any() and np.array_equal(flow_px, expected.flow_px)
    assert np.array_equal(confidence, expected.confidence)
