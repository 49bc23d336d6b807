"""The reader or the simulator, patched so that a lockstep flight runs through the chip's driver.

`lockstep_chip.py speck_reader` feeds the emulator's spikes to a fake board whose 32-bit counter
starts at $COUNTER_START_US. `lockstep_chip.py simulator` expects windows on that clock, unwrapped,
and writes its window counts to $PROGRESS_FILE.
"""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from speck_flow.chip import reader
from speck_flow.chip.options import ChipOptions
from speck_flow.core.files import write_atomically
from support.fake_array_board import FakeArrayBoard, create_empty_spikes

COUNTER_START_US = int(os.environ["COUNTER_START_US"])


class LockstepChipReader:
    """Replaces `EmulatedReader`, and passes the emulator's spikes through `ChipReader`."""

    def __init__(self, encoder, window_us):
        from speck_flow.chip.emulator import Emulator

        self._emulator = Emulator(encoder)
        self._now_us, self._spikes = None, create_empty_spikes()
        reader.Board = lambda *_: FakeArrayBoard(
            lambda: self._now_us, self._pop_spikes, COUNTER_START_US
        )
        self._chip = reader.ChipReader(encoder, window_us, ChipOptions())

    def step(self, events, since_us, until_us):
        if self._now_us is None:
            self._poll(since_us)
        self._spikes = self._emulator.step(events)
        return self._poll(until_us)

    def _poll(self, now_us):
        self._now_us = now_us
        return self._chip.poll(now_us)

    def _pop_spikes(self):
        spikes, self._spikes = self._spikes, create_empty_spikes()
        return spikes


def run_reader():
    from speck_flow.ros.nodes import speck_reader

    speck_reader.EmulatedReader = LockstepChipReader
    return speck_reader.main()


def run_simulator():
    from speck_flow.ros.nodes import simulator

    class Simulator(simulator.Simulator):
        """Waits for each window's status, so a lost or mistimed window stops the flight."""

        answered_count = skipped_count = last_t_us = 0

        def check_health(self):
            self._write_progress()
            return "", {}

        def _finish(self, summary):
            super()._finish(summary)
            self._write_progress(summary=asdict(summary))

        def _write_progress(self, **extra_values):
            names = ("answered_count", "skipped_count", "last_t_us")
            progress = {
                "t_s": self._tick.t_us * 1e-6,
                **{name: getattr(self, name) for name in names},
            }
            with write_atomically(Path(os.environ["PROGRESS_FILE"])) as partial:
                partial.write_text(json.dumps(progress | extra_values))

        def _on_status(self, status):
            if status.t_us > self.last_t_us:
                self.skipped_count = status.sequence - self.answered_count
                self.answered_count += 1
                self.last_t_us = status.t_us
            status.t_us -= COUNTER_START_US
            super()._on_status(status)

    return simulator.run_node(Simulator)


if __name__ == "__main__":
    sys.exit({"speck_reader": run_reader, "simulator": run_simulator}[sys.argv.pop(1)]())
