"""The state machine that decides on the heartbeat, the setpoints and the hand-back."""

import math
from enum import Enum

from speck_flow.control.hand_back import HandBack
from speck_flow.core.faults import Fault
from speck_flow.core.telemetry import Attitude, Mode
from speck_flow.estimation.autopilot_state import AutopilotState

HEALTHY_US = 1_000_000  # without a fault, before the heartbeat starts
HEARTBEAT_LIFETIME_US = 600_000  # PX4 may report entering Offboard this long after the last one
STALL_US = 200_000  # between two steps; PX4 may then time out the heartbeat
ATTRIBUTION_US = 700_000  # for which a stall or a failsafe explains the end of Offboard
MISSION_COMPLETE = "mission_complete"
PILOT_TOOK_OVER = "pilot_took_over"
CONTROLLER_STALLED = "controller_stalled"
OFFBOARD_LOST = "offboard_lost"
PX4_FAILSAFE = "px4_failsafe"
ALREADY_IN_OFFBOARD = "already_in_offboard"


class State(Enum):
    NOT_READY = "not_ready"
    READY = "ready"
    FLYING = "flying"
    HANDING_BACK = "handing_back"
    HANDED_BACK = "handed_back"


class Supervisor:
    """Tracks who controls the vehicle.

    Attributes:
        state: The present state.
        reason: Why the controller is not ready, or why the last flight ended.
        is_blind: Whether this step is the last of a hand-back to a PX4 that cannot be heard.
    """

    def __init__(self) -> None:
        self.state = State.NOT_READY
        self.reason = ""
        self.is_blind = False
        self._healthy_since_us: int | None = None
        self._hand_back = HandBack(0)
        self._was_offboard = False
        self._last_step_us = self._heartbeat_us = self._stall_us = self._exit_us = -math.inf

    @property
    def heartbeat(self) -> bool:
        """Whether this step sends PX4's heartbeat."""
        return self.state in (State.READY, State.FLYING, State.HANDING_BACK)

    def step(
        self,
        now_us: int,
        autopilot: AutopilotState,
        fault: Fault | None,
        is_settled: bool = True,
        is_complete: bool = False,
        has_stopped: bool = True,
    ) -> Mode | None:
        """Advance the state machine, and return the mode to request from PX4, if any.

        Args:
            now_us: The host's time.
            autopilot: PX4's reports.
            fault: What prevents or ends a flight.
            is_settled: Whether the estimate is good enough to become ready.
            is_complete: Whether the mission is over.
            has_stopped: Whether the vehicle is at rest.
        """
        offboard, label = autopilot.is_offboard, fault.label if fault else ""
        in_control = offboard and autopilot.status.armed
        has_entered, self._was_offboard = offboard and not self._was_offboard, offboard
        if self.heartbeat and now_us - self._last_step_us > STALL_US:
            self._stall_us = now_us
        self._last_step_us = now_us
        # A heartbeat would end a failsafe for lost Offboard, and PX4 would re-enter it unasked.
        failsafe = autopilot.status.failsafe
        if fault or offboard or failsafe or self._healthy_since_us is None:
            self._healthy_since_us = now_us

        if self.is_blind:
            self.state, self.is_blind = State.HANDED_BACK, False
        elif self.state in (State.NOT_READY, State.HANDED_BACK):
            if self.state is State.NOT_READY:
                self.reason = label or ALREADY_IN_OFFBOARD * offboard or PX4_FAILSAFE * failsafe
            if in_control and has_entered and now_us - self._heartbeat_us < HEARTBEAT_LIFETIME_US:
                self._resume(now_us)
            elif now_us - self._healthy_since_us >= HEALTHY_US and is_settled:
                self.state = State.READY
        elif self.state is State.READY:
            if in_control:
                self.state, self.reason = State.FLYING, ""
            elif fault or offboard:  # arming in Offboard would take off
                self.state, self.reason = State.NOT_READY, label or ALREADY_IN_OFFBOARD

        if self.state is State.FLYING:
            if not in_control:
                self.state, self.reason, self._exit_us = State.HANDED_BACK, PILOT_TOOK_OVER, now_us
            elif fault or is_complete:
                self.state, self.reason = State.HANDING_BACK, label or MISSION_COMPLETE
                self._hand_back = HandBack(now_us)
        if self.reason == PILOT_TOOK_OVER and now_us - self._exit_us < ATTRIBUTION_US:
            if now_us - self._stall_us < ATTRIBUTION_US:
                self.reason = CONTROLLER_STALLED
            elif failsafe:
                self.reason = OFFBOARD_LOST

        request = None
        if self.state is State.HANDING_BACK:
            request = self._step_hand_back(now_us, autopilot, in_control, has_stopped)
        if self.heartbeat:
            self._heartbeat_us = now_us
        return request

    def _resume(self, now_us: int) -> None:
        """Take control again, because PX4 has entered Offboard on our last heartbeat."""
        if self.reason == PILOT_TOOK_OVER:
            self.state, self.reason = State.FLYING, ""
        else:
            self.state, self._hand_back = State.HANDING_BACK, HandBack(now_us)

    def _step_hand_back(
        self, now_us: int, autopilot: AutopilotState, in_control: bool, has_stopped: bool
    ) -> Mode | None:
        if in_control and Attitude in autopilot.find_timed_out_telemetry(now_us):
            self.is_blind = True
            return None if self._hand_back.has_requested else Mode.POSITION
        request = self._hand_back.step(now_us, autopilot, has_stopped) if in_control else None
        if not in_control or self._hand_back.is_finished:
            self.state = State.HANDED_BACK
        return request
