"""PX4's mode and arming state, and which of its topics have timed out."""

import math

from speck_flow.core.telemetry import Attitude, ControlMode, Gyro, LocalPosition, Mode, Status

# The first three outlast a glitch of 0.3 s. PX4 sends the mode topics at 2 Hz and on each change.
TELEMETRY_TIMEOUT_US = {
    Attitude: 380_000,
    Gyro: 380_000,
    LocalPosition: 400_000,
    Status: 1_600_000,
    ControlMode: 1_600_000,
}


class AutopilotState:
    """What PX4 last reported.

    Attributes:
        status: The newest `vehicle_status`.
        is_offboard: Whether PX4 is in Offboard. Either mode topic can end it, and a change of
            either can start it, because `vehicle_status` is up to 0.2 s late.
        mode_received_us: When either mode topic last arrived.
        last_received_us: When each type of telemetry last arrived.
    """

    def __init__(self) -> None:
        self.status = Status(False, Mode.OTHER)
        self.is_offboard = False
        self.mode_received_us = -math.inf
        self.last_received_us: dict[type, float] = dict.fromkeys(TELEMETRY_TIMEOUT_US, -math.inf)
        self._offboard_by_type: dict[type, bool] = {}

    @property
    def armed(self) -> bool | None:
        """Whether the vehicle is armed, or None before the first status."""
        return self.status.armed if Status in self._offboard_by_type else None

    def add_mode(self, now_us: int, sample: Status | ControlMode) -> None:
        """Take a report of the mode that arrived at `now_us`."""
        if isinstance(sample, Status):
            self.status, offboard = sample, sample.mode is Mode.OFFBOARD
        else:
            offboard = sample.offboard
        has_changed = self._offboard_by_type.get(type(sample)) != offboard
        self._offboard_by_type[type(sample)] = offboard
        self.is_offboard = offboard and (
            has_changed or self.is_offboard or all(self._offboard_by_type.values())
        )
        self.mode_received_us = now_us

    def find_timed_out_telemetry(self, now_us: int) -> list[type]:
        """Return the types of telemetry that are overdue."""
        return [
            telemetry_type
            for telemetry_type, timeout_us in TELEMETRY_TIMEOUT_US.items()
            if now_us - self.last_received_us[telemetry_type] > timeout_us
        ]
