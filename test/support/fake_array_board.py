"""A fake dev kit for measuring the nodes. It passes spikes as arrays, without samna or USB."""

import numpy as np

from speck_flow.chip.clock import WRAP_US
from speck_flow.core.signals import Spikes


class FakeArrayBoard:
    """A fake `Board` whose 32-bit timestamp counter reads `get_time_us() + clock_offset_us`.

    `read_new_spikes` returns the spikes since its last call, on the clock of `get_time_us`.
    """

    def __init__(self, get_time_us, read_new_spikes, clock_offset_us):
        self.invalid_spikes = 0
        self._get_time_us = get_time_us
        self._read_new_spikes = read_new_spikes
        self._clock_offset_us = clock_offset_us
        self._echoes = []

    def send_probe(self, number):
        self._echoes.append((number, self._to_board_time(self._get_time_us())))

    def drain_echoes(self):
        echoes, self._echoes = self._echoes, []
        return echoes

    def drain_spikes(self, limit):
        spikes = self._read_new_spikes()
        return Spikes(self._to_board_time(spikes.t_us), spikes.neuron)

    def discard_spikes(self):
        self._read_new_spikes()

    def read_power_mw(self):
        return {}

    def close(self):
        pass

    def _to_board_time(self, t_us):
        return (t_us + self._clock_offset_us) % WRAP_US


def create_empty_spikes():
    return Spikes(np.empty(0, np.int64), np.empty(0, np.int32))
