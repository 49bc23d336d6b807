"""Prints `ChipReader`'s CPU load and dropped windows at high rates of fake spikes.

The chip's clock advances by the CPU time of each poll, so a slow reader falls behind as in flight.
"""

import time

from support.chip_harness import ReaderHarness, install_fake_samna, run_under_spike_load

SPIKE_LOADS = (1e6, 2.0), (2e6, 1.0), (10e6, 0.3)  # (spikes_per_s, duration_s)

if __name__ == "__main__":
    for spikes_per_s, duration_s in SPIKE_LOADS:
        with install_fake_samna() as fake_samna:
            harness = ReaderHarness(fake_samna)
            harness.poll_for(30)
            busy_us = run_under_spike_load(
                harness, spikes_per_s, duration_s, lambda: time.thread_time_ns() // 1000
            )
            harness.poll_for(50)
        health = harness.chip_health
        print(
            f"{spikes_per_s:.0e} spikes/s: {busy_us / duration_s * 1e-6:.2f} of a core, "
            f"{health.dropped_windows} windows dropped; {health.last_fault or 'no fault'}"
        )
