import numpy as np
import pytest

from speck_flow.chip.encoder import Encoder, Layer, build_pooling_encoder
from speck_flow.chip.throughput import compute_spike_budgets_per_s, measure_load
from speck_flow.core.signals import Events


def make_window(count):
    center = np.full(count, 64, np.uint16)
    return Events(np.zeros(count, np.int64), center, center, np.zeros(count, np.uint8))


def test_measure_load_counts_one_operation_per_target_neuron():
    report = measure_load(build_pooling_encoder(), [make_window(100)] * 5)
    assert report.mean_events_per_s == report.output.mean_per_s == pytest.approx(10_000)
    assert report.cores[0].mean_per_s == pytest.approx(32 * 10_000)
    assert not report.overloaded


def test_measure_load_reports_overload_from_peak_rate():
    report = measure_load(
        build_pooling_encoder(), [make_window(12_000)] * 10 + [make_window(0)] * 90
    )
    assert report.overloaded == [report.output]
    assert report.output.peak_per_s == pytest.approx(10 * report.output.mean_per_s)


def test_measure_load_has_no_saturating_rate_without_events():
    assert (
        measure_load(build_pooling_encoder(), [make_window(0)]).output.full_at_events_per_s is None
    )


def test_spike_budget_equals_rate_that_saturates_next_core():
    second = Layer(np.ones((4, 32, 3, 3), np.int8), 1, 1, 100, -100)
    encoder = Encoder((*build_pooling_encoder().layers, second))
    saturating_rate = measure_load(encoder, [make_window(100)]).cores[1].full_at_events_per_s
    assert compute_spike_budgets_per_s(encoder)[0] == pytest.approx(saturating_rate)
