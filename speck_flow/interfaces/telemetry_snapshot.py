"""The telemetry received from PX4 during a probe of a few seconds."""

from dataclasses import dataclass

from speck_flow.core.telemetry import Telemetry
from speck_flow.errors import UserError


@dataclass(frozen=True)
class TelemetrySnapshot:
    """The telemetry received between `start_us` and `end_us`, on the host's clock."""

    start_us: int
    end_us: int
    samples: list[tuple[int, Telemetry]]  # arrival time in us, and sample
    topics: dict[type, str]  # topic name by sample class
    errors: list[UserError]  # one for each topic that PX4 does not publish or subscribe to
