"""An encoder's load on the chip. One overloaded core stalls all cores."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from speck_flow.chip.emulator import Emulator
from speck_flow.chip.encoder import Encoder
from speck_flow.chip.limits import assign_cores
from speck_flow.core.signals import WINDOW_US, Events

# Assumed: SynSense's manuals give only the ratio, about 3.5. These figures are quoted for the chip.
CORE_OPERATIONS_PER_S = (100e6,) + (30e6,) * 8
OUTPUT_SPIKES_PER_S = 25e6 / 26  # 26-bit words on one 25 MHz line
PEAK_WINDOWS = 10


@dataclass(frozen=True)
class Load:
    """The rate of a core's synaptic operations, or of the output line's spikes.

    The field names are keys of `speck-flow convert --json`, as are those of `LoadReport`.
    """

    name: str
    mean_per_s: float
    peak_per_s: float  # over the busiest PEAK_WINDOWS
    limit_per_s: float
    full_at_events_per_s: float | None  # extrapolated linearly; None at zero load
    overloaded: bool


@dataclass(frozen=True)
class LoadReport:
    """The input event rate, and the resulting load on each core and on the output line."""

    duration_s: float
    mean_events_per_s: float
    peak_events_per_s: float
    cores: list[Load]  # in the order of the layers
    output: Load

    @property
    def overloaded(self) -> list[Load]:
        """The loads whose peak exceeds their limit."""
        return [load for load in (*self.cores, self.output) if load.overloaded]


def measure_load(encoder: Encoder, windows: Iterable[Events]) -> LoadReport:
    """Emulate `encoder` on `windows`: the events of one or more consecutive `WINDOW_US`."""
    emulator, cores = Emulator(encoder), assign_cores(encoder)
    peaks = np.zeros(len(cores) + 2)
    totals = deque([np.zeros_like(peaks)], PEAK_WINDOWS + 1)
    window_count = event_count = 0
    for window in windows:
        emulator.step(window)
        window_count, event_count = window_count + 1, event_count + len(window)
        operations = (layer.operation_count for layer in emulator.layers)
        totals.append(np.array([event_count, *operations, emulator.layers[-1].spike_count]))
        peaks = np.maximum(peaks, totals[-1] - totals[0])
    window_s = WINDOW_US * 1e-6
    events_per_s, *means_per_s = (totals[-1] / (window_count * window_s)).tolist()
    peak_events_per_s, *peaks_per_s = (
        peaks / (min(window_count, PEAK_WINDOWS) * window_s)
    ).tolist()
    limits = {f"core {core}": CORE_OPERATIONS_PER_S[core] for core in cores}
    limits["output"] = OUTPUT_SPIKES_PER_S
    *core_loads, output = (
        Load(name, mean, peak, limit, events_per_s * limit / mean if mean else None, peak > limit)
        for (name, limit), mean, peak in zip(limits.items(), means_per_s, peaks_per_s, strict=True)
    )
    return LoadReport(window_count * window_s, events_per_s, peak_events_per_s, core_loads, output)


def compute_spike_budgets_per_s(encoder: Encoder) -> list[float]:
    """Return each `encoder` layer's spike rate that saturates the next core or the output line."""
    budgets = []
    for layer, core in zip(encoder.layers[1:], assign_cores(encoder)[1:], strict=True):
        channels, _, kernel, _ = layer.weight.shape
        budgets.append(CORE_OPERATIONS_PER_S[core] / (channels * (kernel / layer.stride) ** 2))
    return [*budgets, OUTPUT_SPIKES_PER_S]
