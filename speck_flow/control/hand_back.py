"""The sequence that returns the vehicle to PX4: brake, then request each mode in turn."""

import math

from speck_flow.core.telemetry import Attitude, Mode
from speck_flow.estimation.autopilot_state import AutopilotState

HAND_BACK_MODES = (Mode.POSITION, Mode.ALTITUDE, Mode.LAND)
MAX_BRAKING_US = 2_000_000
MAX_REQUESTING_US = 2_500_000
RESPONSE_US = 150_000  # a mode report this long after a request shows that PX4 refused it
REPEAT_US, REQUEST_COUNT = 60_000, 2  # for each mode, since commands are best-effort
MAX_MODE_AGE_US = 650_000  # PX4 reports its mode at 2 Hz, and at once when it changes
MAX_LINK_AGE_US = 50_000


class HandBack:
    """Decides which mode to request. A request needs fresh evidence that PX4 is in Offboard.

    Attributes:
        is_finished: Whether every request has been made, or the time for them has passed.
        has_requested: Whether any mode has been requested.
    """

    def __init__(self, now_us: int) -> None:
        self.is_finished = self.has_requested = False
        self._braking_deadline_us = now_us + MAX_BRAKING_US
        self._deadline_us: int | None = None  # set when the braking ends
        self._mode_index = self._request_count = 0
        self._first_request_us = self._last_request_us = -math.inf

    def step(self, now_us: int, autopilot: AutopilotState, has_stopped: bool) -> Mode | None:
        """Return the mode to request at `now_us`, if any."""
        if self._deadline_us is None:
            if not has_stopped and now_us < self._braking_deadline_us:
                return None
            self._deadline_us = now_us + MAX_REQUESTING_US
        if (
            self._request_count
            and autopilot.mode_received_us >= self._first_request_us + RESPONSE_US
        ):
            self._mode_index, self._request_count = self._mode_index + 1, 0
        if self._mode_index == len(HAND_BACK_MODES) or now_us >= self._deadline_us:
            self.is_finished = True
            return None
        is_fresh = (
            now_us - autopilot.mode_received_us <= MAX_MODE_AGE_US
            and now_us - autopilot.last_received_us[Attitude] <= MAX_LINK_AGE_US
        )
        is_due = self._request_count < REQUEST_COUNT and now_us - self._last_request_us >= REPEAT_US
        if not (is_fresh and is_due):
            return None
        if not self._request_count:
            self._first_request_us = now_us
        self._request_count += 1
        self._last_request_us, self.has_requested = now_us, True
        return HAND_BACK_MODES[self._mode_index]
