import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speck_flow.chip.clock import WRAP_US, ChipClock
from speck_flow.chip.encoder import build_pooling_encoder
from speck_flow.chip.health import ChipState
from speck_flow.chip.options import ChipOptions
from speck_flow.chip.reader import ChipReader
from speck_flow.chip.windows import EmulatedReader
from speck_flow.core.signals import WINDOW_US, Events
from speck_flow.errors import UserError
from support.chip_harness import (
    EVENTS_PER_WINDOW,
    ReaderHarness,
    collect_spike_totals,
    generate_periodic_events,
    install_fake_samna,
    make_random_encoder,
    run_under_spike_load,
)
from support.fake_samna_types import DvsEvent, Spike


@pytest.fixture
def harness(fake_samna):
    fake_samna.scene = generate_periodic_events
    harness = ReaderHarness(fake_samna)
    harness.poll_for(100)
    return harness


def read_stopwatch_us(fake_samna):
    return int(fake_samna.kit.to_stopwatch_us(np.array(fake_samna.now_us)))


@pytest.mark.parametrize("swap", [False, True])
def test_reader_matches_emulated_reader(fake_samna, swap):
    def generate_chip_events(start_us, end_us):
        events = generate_periodic_events(start_us, end_us)
        return Events(events.t_us, events.x, events.y, events.polarity ^ swap)

    encoder = make_random_encoder()
    harness = ReaderHarness(fake_samna, encoder, swap_polarity=swap)
    harness.poll_for(30)
    fake_samna.scene, start_us = generate_chip_events, fake_samna.now_us
    harness.poll_for(300)
    events, zero_us = (
        generate_periodic_events(start_us, fake_samna.now_us),
        fake_samna.kit.started_us,
    )
    events = Events(events.t_us - zero_us, events.x, events.y, events.polarity)
    emulated = EmulatedReader(encoder).step(events, 0, fake_samna.now_us - zero_us)
    expected = {window.t_us: window.counts for window in emulated}
    assert len(harness.windows) >= 31 and max(collect_spike_totals(harness.windows)) > 20
    for window in harness.windows:
        np.testing.assert_array_equal(window.counts, expected[window.t_us])
    assert harness.chip_health.state is ChipState.STREAMING and not harness.chip_health.last_fault


@pytest.mark.parametrize("drift", [-8e-4, 0, 8e-4])
def test_reader_outputs_empty_windows_on_time_in_static_scene(fake_samna, drift):
    fake_samna.drift = drift
    harness = ReaderHarness(fake_samna)
    for _ in range(500):
        for window in harness.poll_for(2, poll_us=2000):
            assert 0 <= read_stopwatch_us(fake_samna) - window.t_us <= 4000
    assert len(harness.windows) >= 98 and collect_spike_totals(harness.windows) == {0}
    assert harness.chip_health.state is ChipState.STILL and harness.chip_health.ok


@pytest.mark.parametrize("drift", [-8e-4, 8e-4])
def test_reader_drops_nothing_under_accumulated_drift(fake_samna, drift):
    fake_samna.drift = drift
    harness = ReaderHarness(fake_samna)
    harness.poll_for(
        200_000, poll_us=40_000
    )  # a window may wait two polls, which must fit max_lag_ms
    assert harness.chip_health.dropped_windows == 0 and not harness.chip_health.last_fault
    assert len(harness.windows) == pytest.approx(20_000 * (1 + drift), abs=12)


def test_reader_keeps_time_continuous_across_stopwatch_wrap(fake_samna):
    fake_samna.scene, fake_samna.stopwatch_start_us = generate_periodic_events, WRAP_US - 123_456
    harness = ReaderHarness(fake_samna)
    windows = harness.poll_for(300)
    assert windows[0].t_us < WRAP_US < windows[-1].t_us
    assert (
        collect_spike_totals(windows) == {EVENTS_PER_WINDOW}
        and harness.chip_health.dropped_windows == 0
    )


@given(
    st.integers(0, WRAP_US - 1),
    st.floats(-9e-4, 9e-4),
    st.lists(st.tuples(st.integers(1, 10**10), st.integers(0, 50_000)), max_size=20),
)
def test_chip_clock_unwraps_across_any_gap(start_us, drift, probes):
    clock, host_us = ChipClock(), 0
    for wait_us, delay_us in [(0, 0), *probes]:
        host_us += wait_us
        true_us = start_us + round(host_us * (1 + drift))
        assert clock.update(host_us, (true_us + delay_us) % WRAP_US) == true_us + delay_us
        assert -1 <= clock.to_sensor_us(host_us) - true_us <= delay_us


@pytest.mark.parametrize("fault", ["stalled", "drops_input"])
def test_reader_outputs_no_empty_windows_for_stall(harness, fake_samna, fault):
    fake_samna.scene = None
    setattr(fake_samna, fault, True)
    harness.poll_for(2)
    assert harness.poll_for(200) == []
    assert harness.chip_health.state is ChipState.STALLED and not harness.chip_health.ok
    fake_samna.scene = generate_periodic_events
    setattr(fake_samna, fault, False)
    assert collect_spike_totals(harness.poll_for(100)) == {EVENTS_PER_WINDOW}
    assert (
        harness.chip_health.ok
        and harness.chip_health.last_fault
        and harness.chip_health.reconnects == 0
    )
    assert 20 <= harness.chip_health.dropped_windows <= 22
    harness.assert_sequences_consistent()


def test_reader_reports_overload_on_late_probes(harness, fake_samna):
    fake_samna.input_latency_us = 60_000
    harness.poll_for(30)
    assert harness.poll_for(200) == [] and harness.chip_health.state is ChipState.OVERLOADED
    fake_samna.input_latency_us = 200
    assert harness.poll_for(200) and harness.chip_health.ok
    harness.assert_sequences_consistent()


def test_reader_reconnects_after_stall_timeout(harness, fake_samna):
    first_kit, fake_samna.stalled = fake_samna.kit, True
    harness.poll_for(1100)
    assert (
        harness.chip_health.state is ChipState.DISCONNECTED
        and "not answer" in harness.chip_health.message
    )
    fake_samna.stalled = False
    assert (
        collect_spike_totals(harness.poll_for(700)) == {EVENTS_PER_WINDOW}
        and fake_samna.kit is not first_kit
    )


@pytest.mark.parametrize("raises", [False, True])
def test_reader_skips_only_windows_lost_while_unplugged(harness, fake_samna, raises):
    fake_samna.raises_when_unplugged = raises
    before, before_us = harness.windows[-1], fake_samna.now_us
    fake_samna.unplug()
    assert harness.poll_for(2000) == []
    assert (
        harness.chip_health.state is ChipState.DISCONNECTED
        and "USB 3" in harness.chip_health.message
    )
    fake_samna.plugged = True
    after = harness.poll_for(700)
    assert (
        collect_spike_totals(after) == {EVENTS_PER_WINDOW} and harness.chip_health.reconnects == 1
    )
    assert after[-1].t_us - before.t_us == pytest.approx(
        fake_samna.now_us - before_us, abs=WINDOW_US
    )
    harness.assert_sequences_consistent()


def test_poll_does_not_block_on_reconnect(harness, fake_samna, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(
        fake_samna, "advance", lambda _: release.wait() and fake_samna.kit.run(0, 10**10)
    )
    fake_samna.scene, fake_samna.raises_when_unplugged, fake_samna.kit.connected = None, True, False
    for tick in range(1, 20):
        assert harness.reader.poll(fake_samna.now_us + 1000 * tick) == []
    assert harness.chip_health.state is ChipState.DISCONNECTED
    release.set()
    harness.reader.close()
    assert fake_samna.kit is None


@pytest.mark.parametrize("jump_us", [-90_000, 10**9])
def test_reader_stays_monotonic_when_stopwatch_jumps(harness, fake_samna, jump_us):
    start_us, before = fake_samna.now_us, harness.windows[-1]
    fake_samna.stopwatch_start_us += jump_us
    assert 0 not in collect_spike_totals(harness.poll_for(1500)) and harness.chip_health.ok
    assert harness.windows[-1].t_us - before.t_us <= fake_samna.now_us - start_us + WINDOW_US
    harness.assert_sequences_consistent()


def test_reader_drops_nothing_after_short_host_pause(harness, fake_samna):
    fake_samna.advance(60_000)
    assert (
        collect_spike_totals(harness.poll_for(50)) == {EVENTS_PER_WINDOW}
        and harness.chip_health.dropped_windows == 0
    )


def test_reader_discards_long_backlog_unread(harness, fake_samna):
    fake_samna.advance(3_000_000)
    initial_read_count = fake_samna.read_event_count
    assert harness.poll_for(1) == [] and harness.chip_health.state is ChipState.BACKLOG
    assert collect_spike_totals(harness.poll_for(50)) == {EVENTS_PER_WINDOW}
    assert (
        fake_samna.read_event_count - initial_read_count < 300
        and harness.chip_health.reconnects == 0
    )
    assert 300 <= harness.chip_health.dropped_windows <= 302
    harness.assert_sequences_consistent()


def test_reader_drops_windows_delayed_by_usb(harness, fake_samna):
    fake_samna.output_latency_us = 150_000
    harness.poll_for(20)
    assert harness.poll_for(300) == [] and ChipState.BACKLOG in harness.states


def test_reader_drops_implausible_burst(harness, fake_samna):
    fake_samna.kit.output._push([Spike(timestamp=read_stopwatch_us(fake_samna))] * 250_000)
    assert (
        collect_spike_totals(harness.poll_for(50)) == {EVENTS_PER_WINDOW}
        and "behind" in harness.chip_health.last_fault
    )


def test_reader_ignores_foreign_and_corrupt_events(harness, fake_samna):
    now_us = read_stopwatch_us(fake_samna)
    foreign = [DvsEvent(), Spike(layer=13, timestamp=now_us)]
    corrupt = [Spike(x=16, timestamp=now_us), Spike(timestamp=now_us + 10**9)]
    fake_samna.kit.output._push(foreign + corrupt)
    assert collect_spike_totals(harness.poll_for(1000)) == {EVENTS_PER_WINDOW}
    assert harness.chip_health.invalid_spikes == 2 and harness.chip_health.dropped_windows == 0


@settings(max_examples=15)
@given(
    st.integers(0, 300_000),
    st.lists(
        st.tuples(st.sampled_from(["run", "pause", "stall", "unplug"]), st.integers(30, 250)),
        max_size=5,
    ),
)
def test_reader_outputs_only_complete_windows_under_any_fault_sequence(before_wrap_us, actions):
    with install_fake_samna() as fake_samna:
        fake_samna.scene, fake_samna.raises_when_unplugged = generate_periodic_events, True
        fake_samna.stopwatch_start_us = WRAP_US - before_wrap_us
        harness = ReaderHarness(fake_samna)
        for action, duration_ms in actions:
            fake_samna.stalled = action == "stall"
            if action == "unplug":
                fake_samna.unplug()
            if action == "pause":
                fake_samna.advance(1000 * duration_ms)
            else:
                harness.poll_for(duration_ms, poll_us=2000)
            fake_samna.plugged, fake_samna.stalled = True, False
        harness.poll_for(700, poll_us=2000)
    assert harness.chip_health.ok and collect_spike_totals(harness.windows) == {EVENTS_PER_WINDOW}
    harness.assert_sequences_consistent()


def test_health_reports_rates_and_power(fake_samna):
    fake_samna.scene = generate_periodic_events
    harness = ReaderHarness(fake_samna, power_monitor=True)
    harness.poll_for(2100, poll_us=2000)
    assert harness.chip_health.spikes_per_s == pytest.approx(4000, rel=0.01)
    assert harness.chip_health.windows_per_s == pytest.approx(100, abs=1)
    assert (
        harness.chip_health.power_mw["logic"] == pytest.approx(0.3)
        and len(harness.chip_health.power_mw) == 5
    )
    harness.reader.close()
    assert fake_samna.last_kit.power_hz == 0


def test_reader_waits_for_chip_startup(fake_samna):
    fake_samna.startup_delay_us = 1_200_000
    assert ReaderHarness(fake_samna).poll_for(30)


def test_reader_releases_unresponsive_chip(fake_samna):
    fake_samna.stalled = True
    with pytest.raises(UserError, match=r"does not answer.*reset"):
        ReaderHarness(fake_samna)
    assert fake_samna.kit is None


def test_close_releases_chip_permanently(harness, fake_samna):
    harness.reader.close()
    harness.reader.close()
    assert (
        harness.poll_for(1500) == []
        and fake_samna.kit is None
        and harness.chip_health.state is ChipState.CLOSED
    )


@pytest.mark.parametrize("scene", [None, generate_periodic_events])
@pytest.mark.parametrize("window_us", [5000, 10_000])
@pytest.mark.parametrize("limits", [{}, {"max_delay_ms": 5, "max_lag_ms": 10}])
def test_poll_delay_adds_no_window_latency(fake_samna, scene, window_us, limits):
    fake_samna.scene, fake_samna.drift = scene, 1e-4
    reader = ChipReader(build_pooling_encoder(), window_us, ChipOptions(**limits))
    poll_count, latencies_us = 0, []
    while len(latencies_us) < 100:
        fake_samna.advance(reader.compute_poll_delay_us(fake_samna.now_us) + 20)
        poll_count += 1
        stopwatch_us = fake_samna.kit.to_stopwatch_us(np.array(fake_samna.now_us))
        latencies_us += [stopwatch_us - window.t_us for window in reader.poll(fake_samna.now_us)]
    assert reader.get_health().dropped_windows == 0 and not reader.get_health().last_fault
    assert max(latencies_us[1:]) < fake_samna.output_latency_us + 300
    assert poll_count < 7 * len(latencies_us)


@pytest.mark.parametrize(("us_per_spike", "keeps_up"), [(8, True), (13, False)])
def test_reader_reports_slow_host_and_outputs_only_complete_windows(
    fake_samna, us_per_spike, keeps_up
):
    harness = ReaderHarness(fake_samna)
    harness.poll_for(30)
    run_under_spike_load(harness, 100_000, 1, lambda: us_per_spike * fake_samna.read_event_count)
    assert collect_spike_totals(harness.windows[5:]) == {1000}
    assert (harness.chip_health.dropped_windows == 0) == keeps_up
    assert ("fell behind" in harness.chip_health.last_fault) != keeps_up
    harness.assert_sequences_consistent()


def test_window_end_on_host_clock_shows_late_poll_as_age(fake_samna):
    fake_samna.scene = generate_periodic_events
    harness = ReaderHarness(fake_samna, max_delay_ms=50)
    harness.poll_for(100)
    windows = harness.poll_for(35, poll_us=35_000)
    ages_us = [fake_samna.now_us - harness.reader.to_host_us(window.t_us) for window in windows]
    assert len(ages_us) >= 3 and ages_us[-1] >= 0
    assert ages_us[0] == pytest.approx(30_000, abs=6000)
