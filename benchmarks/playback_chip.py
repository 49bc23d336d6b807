"""The `speck_reader` node on a fake board that plays back $SPIKE_DIRECTORY in real time.

That directory's start.npy holds the host time at which playback begins, once it is known. The
board's counter reads zero at the host time $COUNTER_ZERO_US.
"""

import mmap
import os
import sys
from pathlib import Path

import numpy as np

from speck_flow.chip import reader
from speck_flow.core.signals import Spikes
from speck_flow.core.time_sync import read_monotonic_us
from speck_flow.ros.nodes import speck_reader
from support.fake_array_board import FakeArrayBoard

SPIKES_PER_PAGE_RELEASE = 100_000


class SpikePlayback:
    def __init__(self, directory):
        self._files = [
            np.load(directory / f"{name}.npy", "r") for name in ("start", "t_us", "neuron")
        ]
        self._start_us, self._t_us, self._neuron = map(np.asarray, self._files)
        self._next_index = 0

    def read_new_spikes(self):
        start_us = self._start_us.item()
        first_index = self._next_index
        self._next_index = self._t_us.searchsorted(read_monotonic_us() - start_us)
        if first_index // SPIKES_PER_PAGE_RELEASE != self._next_index // SPIKES_PER_PAGE_RELEASE:
            for file in self._files:  # or the mapped pages would count toward the reader's RSS
                file.base.madvise(mmap.MADV_DONTNEED)
        return Spikes(
            self._t_us[first_index : self._next_index] + start_us,
            self._neuron[first_index : self._next_index],
        )


if __name__ == "__main__":
    playback = SpikePlayback(Path(os.environ["SPIKE_DIRECTORY"]))
    reader.Board = lambda *_: FakeArrayBoard(
        read_monotonic_us, playback.read_new_spikes, -int(os.environ["COUNTER_ZERO_US"])
    )
    sys.exit(speck_reader.main())
