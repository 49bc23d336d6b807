"""Scenes, encoders and a `ChipReader` harness that run on the fake samna's clock."""

import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from speck_flow.chip import access
from speck_flow.chip.encoder import Encoder, Layer, build_pooling_encoder
from speck_flow.chip.options import ChipOptions
from speck_flow.chip.reader import ChipReader
from speck_flow.core.signals import WINDOW_US, Events
from support.fake_samna import FakeSamna
from support.fake_samna_types import Spike

EVENT_PERIOD_US = 250
EVENTS_PER_WINDOW = WINDOW_US // EVENT_PERIOD_US


@contextmanager
def install_fake_samna():
    """Yield a `FakeSamna` that replaces samna, and hide real USB devices."""
    fake_samna = FakeSamna()
    with pytest.MonkeyPatch.context() as patch:
        for name, module in fake_samna.build_modules().items():
            patch.setitem(sys.modules, name, module)
        patch.setattr(access, "USB_DEVICES", Path(__file__))  # not a directory, so lists nothing
        yield fake_samna


def generate_periodic_events(start_us, end_us):
    """Return the events of [start_us, end_us), whose position and polarity depend on time only."""
    index = np.arange(-(-start_us // EVENT_PERIOD_US), -(-end_us // EVENT_PERIOD_US))
    return Events(index * EVENT_PERIOD_US, index * 7 % 31 + 40, index * 5 % 23, index % 3 % 2)


def make_random_encoder(seed=0, channels=(4, 8, 8)):
    random = np.random.default_rng(seed)
    layers = [
        Layer(
            random.integers(-60, 128, (out_channels, in_channels, 3, 3), np.int8),
            2,
            1,
            150,
            -90,
            out_channels == 4,
        )
        for in_channels, out_channels in zip((2, *channels), channels, strict=False)
    ]
    return Encoder(tuple(layers))


class ReaderHarness:
    """Polls a `ChipReader` on the clock of `fake_samna`, collecting windows and states."""

    def __init__(self, fake_samna, encoder=None, **options):
        self.fake_samna = fake_samna
        self.reader = ChipReader(
            encoder or build_pooling_encoder(), WINDOW_US, ChipOptions(**options)
        )
        self.windows = []
        self.states = set()

    def poll_for(self, duration_ms, poll_us=1000):
        """Poll every `poll_us` for `duration_ms`, and return the new windows."""
        first_index = len(self.windows)
        for _ in range(duration_ms * 1000 // poll_us):
            self.fake_samna.advance(poll_us)
            self.windows += self.reader.poll(self.fake_samna.now_us)
            self.states.add(self.chip_health.state)
            for thread in threading.enumerate():
                if thread.name == "speck-reopen":
                    thread.join()
        return self.windows[first_index:]

    @property
    def chip_health(self):
        return self.reader.get_health()

    def assert_sequences_consistent(self):
        """Assert that time increases, and that sequence numbers skip exactly the lost windows."""
        steps = np.diff([window.sequence for window in self.windows])
        assert self.windows[0].sequence == 0 and (steps > 0).all()
        assert (np.diff([window.t_us for window in self.windows]) == steps * WINDOW_US).all()
        assert self.chip_health.dropped_windows == (steps - 1).sum()


def collect_spike_totals(windows):
    return {int(window.counts.sum()) for window in windows}


def run_under_spike_load(harness, spikes_per_s, duration_s, read_cpu_time_us):
    """Poll as the node does under evenly spaced spikes, and return the polling time in us.

    The chip's clock advances by the time that `read_cpu_time_us` measures for each poll.
    """
    fake_samna, period_us = harness.fake_samna, 1e6 / spikes_per_s
    end_us, busy_us, poll_duration_us = fake_samna.now_us + duration_s * 1e6, 0, 0
    while fake_samna.now_us < end_us:
        step_us = (
            poll_duration_us
            + harness.reader.compute_poll_delay_us(fake_samna.now_us + poll_duration_us)
            + 1
        )
        span = np.ceil(
            (fake_samna.now_us - fake_samna.output_latency_us + np.array([0, step_us])) / period_us
        )
        stamps = fake_samna.kit.to_stopwatch_us(np.arange(*span) * period_us).tolist()
        fake_samna.kit.output._push([Spike(timestamp=t, feature=t % 32, x=t % 13) for t in stamps])
        fake_samna.advance(step_us)
        before_us = read_cpu_time_us()
        harness.windows += harness.reader.poll(fake_samna.now_us)
        busy_us += (poll_duration_us := read_cpu_time_us() - before_us)
    return busy_us
