from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.chip.emulator import Emulator
from speck_flow.chip.encoder import Encoder, Layer, build_pooling_encoder
from speck_flow.chip.limits import assign_cores
from speck_flow.chip.windows import EmulatedReader, SpikeAccumulator, WindowSequencer
from speck_flow.core.signals import Events, Spikes, SpikeWindow
from speck_flow.errors import UserError

seeds = st.integers(0, 2**32)


def make_random_events(rng, count, span_us=50_000, corner_px=128):
    x, y = (rng.integers(corner_px, size=(2, count)) + rng.choice([0, 128 - corner_px])).astype(
        "u2"
    )
    return Events(
        np.sort(rng.integers(span_us, size=count)), x, y, rng.integers(2, size=count, dtype="u1")
    )


def make_random_encoder(rng):
    layers, channels = [], 2
    for stride in (rng.choice([4, 8]), rng.choice([1, 2])):
        kernel, out = rng.integers(1, 7), rng.integers(1, 4)
        weight = rng.integers(-60, 128, (out, channels, kernel, kernel)).astype("i1")
        high, low = int(rng.integers(20, 200)), -int(rng.integers(1, 100))
        layers.append(
            Layer(weight, int(stride), int(rng.integers(3)), high, low, rng.random() < 0.5)
        )
        channels = out
    return Encoder(tuple(layers))


def run_reference_model(encoder, events, fire_at_threshold):
    """The datasheet's rule, one spike at a time and depth first, trying every neuron."""
    states, out = [np.zeros(shape, int) for shape in encoder.shapes[1:]], []

    def propagate_spike(depth, t_us, source, y, x):
        if depth == len(states):
            out.append((t_us, np.ravel_multi_index((source, y, x), states[-1].shape)))
            return
        layer, state = encoder.layers[depth], states[depth]
        for row, column in np.ndindex(state.shape[1:]):
            tap = y + layer.padding - row * layer.stride, x + layer.padding - column * layer.stride
            if min(tap) < 0 or max(tap) >= layer.weight.shape[2]:
                continue
            for channel in range(len(state)):
                v = state[channel, row, column] + int(layer.weight[channel, source][tap])
                v = max(v, layer.threshold_low)
                if v > layer.threshold_high or (fire_at_threshold and v == layer.threshold_high):
                    v = 0 if layer.reset_to_zero else v - layer.threshold_high
                    propagate_spike(depth + 1, t_us, channel, row, column)
                state[channel, row, column] = v

    for event in zip(events.t_us, events.polarity, events.y, events.x, strict=True):
        propagate_spike(0, *map(int, event))
    return out


@given(seeds, st.booleans())
def test_emulator_matches_reference_for_any_input_split(seed, at_threshold):
    rng = np.random.default_rng(seed)
    encoder, events = make_random_encoder(rng), make_random_events(rng, 60, corner_px=8)
    emulator, split_index = Emulator(encoder, at_threshold), rng.integers(60)
    parts = [emulator.step(events[:split_index]), emulator.step(events[split_index:])]
    spikes = [pair for part in parts for pair in zip(part.t_us, part.neuron, strict=True)]
    assert spikes == run_reference_model(encoder, events, at_threshold)


@pytest.mark.parametrize(("at_threshold", "spikes"), [(True, 2), (False, 1)])
def test_emulator_applies_threshold_rule_at_equality(at_threshold, spikes):
    encoder = Encoder((Layer(np.full((1, 2, 2, 2), 5, "i1"), 2, 0, 10, -1),))
    events = Events(np.arange(4), *np.zeros((3, 4), "u1"))
    assert len(Emulator(encoder, at_threshold).step(events).t_us) == spikes


def test_emulator_grows_output_buffer():
    encoder = Encoder((Layer(np.ones((16, 2, 2, 2), "i1"), 2, 0, 1, -1),))
    events = make_random_events(np.random.default_rng(0), 500)
    assert Emulator(encoder).step(events).t_us.tolist() == events.t_us.repeat(16).tolist()


@pytest.mark.parametrize("at_threshold", [True, False])
def test_pooling_encoder_counts_each_event_once_under_either_threshold_rule(at_threshold):
    events = make_random_events(np.random.default_rng(1), 20_000)
    spikes = Emulator(build_pooling_encoder(), at_threshold).step(events)
    channel = events.polarity * 16 + events.y % 8 // 2 * 4 + events.x % 8 // 2
    assert (spikes.neuron == channel * 256 + events.y // 8 * 16 + events.x // 8).all()


def test_emulator_rejects_events_outside_sensor():
    events = replace(make_random_events(np.random.default_rng(0), 1), x=np.array([128], "u2"))
    with pytest.raises(UserError, match="outside the 128x128"):
        Emulator(build_pooling_encoder()).step(events)


def make_encoder(channels, kernels):
    inputs = (2, *channels)
    return Encoder(
        tuple(
            Layer(np.ones((out, in_channels, k, k), "i1"), 2, (k - 1) // 2, 10, -10)
            for out, in_channels, k in zip(channels, inputs, kernels, strict=False)
        )
    )


@pytest.mark.parametrize(
    ("channels", "kernels"),
    [((8, 16, 32), (3, 3, 3)), ((16, 32, 32), (16, 8, 8)), ((16, 64, 32), (16, 4, 5))],
)
def test_assign_cores_gives_each_layer_distinct_core(channels, kernels):
    assert len(set(assign_cores(make_encoder(channels, kernels)))) == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"weight": np.ones((17, 2, 3, 3), "i1")}, "no core has room"),
        ({"weight": np.ones((8, 2, 17, 17), "i1")}, "kernel of 17"),
        ({"weight": np.full((8, 2, 3, 3), 128)}, "8-bit"),
        ({"weight": np.ones((8, 2, 3, 3))}, "8-bit"),
        ({"weight": np.ones((8, 3, 3, 3), "i1")}, "takes 3 channels"),
        ({"stride": 3}, "stride 3"),
        ({"stride": 1}, "output side of 128"),
        ({"padding": 8}, "padding 8"),
        ({"threshold_low": 0}, "threshold_low"),
        ({"threshold_high": 2**15}, "threshold_high"),
    ],
)
def test_emulator_rejects_layer_beyond_chip_limits(change, cause):
    with pytest.raises(UserError, match=cause):
        Emulator(Encoder((replace(make_encoder((8,), (3,)).layers[0], **change),)))


def test_assign_cores_rejects_too_many_large_layers():
    wide = Layer(np.ones((16, 16, 1, 1), "i1"), 1, 0, 1, -1)
    with pytest.raises(UserError, match="same large cores"):
        assign_cores(Encoder((*make_encoder((16,), (3,)).layers, wide, wide, wide)))


@given(seeds, st.integers(0, 2**51))
def test_emulated_reader_bins_each_event_in_its_window(seed, start_us):
    rng = np.random.default_rng(seed)
    events = make_random_events(rng, 300, 200_000)
    events = events[(events.t_us < 50_000) | (events.t_us > 120_000)]
    events = replace(events, t_us=events.t_us + start_us)
    edges = [events.t_us[0], *np.sort(rng.choice(events.t_us, 3)), events.t_us[-1] + 1]
    spans = [
        (events[(events.t_us >= since) & (events.t_us < until)], int(since), int(until))
        for since, until in pairwise(edges)
    ]
    windows = list(EmulatedReader(build_pooling_encoder()).read(spans))
    index = events.t_us // 10_000
    assert [w.t_us for w in windows] == [(i + 1) * 10_000 for i in range(index[0], index[-1] + 1)]
    assert [w.sequence for w in windows] == list(range(len(windows)))
    assert [w.counts.sum() for w in windows] == np.bincount(index - index[0]).tolist()


def test_spike_accumulator_keeps_large_counts_and_late_spikes():
    accumulator = SpikeAccumulator((1, 1, 2))
    (busy,) = accumulator.step(Spikes(np.full(700, 5), np.zeros(700, "i4")), 0, 10_000)
    (late,) = accumulator.step(Spikes(np.array([9_999]), np.ones(1, "i4")), 10_000, 20_000)
    assert (busy.counts.ravel().tolist(), late.counts.ravel().tolist()) == ([700, 0], [0, 1])


def test_window_sequencer_counts_gaps_and_skips_repeated_times():
    sequencer = WindowSequencer(10)
    windows = [SpikeWindow(t_us, 0, np.zeros(1)) for t_us in (50, 60, 90, 80, 90, 100)]
    numbered = sequencer.assign_sequences(windows)
    assert [(w.t_us, w.sequence) for w in numbered] == [(50, 0), (60, 1), (90, 4), (100, 5)]
    assert sequencer.dropped_count == 2
