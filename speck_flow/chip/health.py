"""The chip's status, for /diagnostics."""

from dataclasses import dataclass, field
from enum import Enum


class ChipState(str, Enum):
    """The reader's state. The values are published on /diagnostics."""

    STARTING = "starting"
    STREAMING = "streaming"
    STILL = "still"
    BACKLOG = "backlog"
    OVERLOADED = "overloaded"
    STALLED = "stalled"
    DISCONNECTED = "disconnected"
    CLOSED = "closed"


STATE_MESSAGES = {
    ChipState.STARTING: "waiting for the first window",
    ChipState.STREAMING: "spikes are arriving",
    ChipState.STILL: "the chip answers but detects no motion",
    ChipState.BACKLOG: "the host fell behind and dropped spikes; free some CPU time",
    ChipState.OVERLOADED: "the chip is behind its input; set noise_filter and drop_when_busy, "
    "and avoid flickering light",
    ChipState.STALLED: "the chip does not answer; check its cable",
    ChipState.DISCONNECTED: "reopening the chip; check its cable",
    ChipState.CLOSED: "the chip is closed",
}


@dataclass(frozen=True)
class ChipHealth:
    """Rates and power cover the last full second; counts are totals since the reader started.

    The field names are the keys on /diagnostics.
    """

    state: ChipState = ChipState.STARTING
    message: str = STATE_MESSAGES[ChipState.STARTING]
    last_fault: str = ""  # retained, because most faults are transient
    spikes_per_s: float = 0.0
    windows_per_s: float = 0.0
    dropped_windows: int = 0
    invalid_spikes: int = 0
    reconnects: int = 0
    power_mw: dict[str, float] = field(default_factory=dict)  # by rail; empty if not monitored

    @property
    def ok(self) -> bool:
        """Whether windows are being output."""
        return self.state in (ChipState.STREAMING, ChipState.STILL)
