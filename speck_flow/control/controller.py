"""The controller stage: mean flow and PX4's telemetry in, commands out. It reads no clock."""

import math
from dataclasses import dataclass

from speck_flow.control.mission import check_mission
from speck_flow.control.offboard_session import OffboardSession
from speck_flow.control.settings import ControlSettings, MissionSettings
from speck_flow.control.supervisor import HEARTBEAT_LIFETIME_US, State, Supervisor
from speck_flow.core import geometry
from speck_flow.core.faults import Fault
from speck_flow.core.signals import MeanFlow
from speck_flow.core.telemetry import Command, Setpoint, Telemetry
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.estimation.state_estimator import StateEstimator

WATCHDOG_PERIOD_US = 20_000  # the period at which to call `run_watchdog`
MAX_DT_S = 0.1
MAX_TILT_RAD = math.radians(40)


@dataclass(frozen=True)
class Decision:
    """The result of one step.

    Attributes:
        command: What to send to PX4.
        state: The supervisor's state.
        reason: Why the controller is not ready, or why the last flight ended.
        fault: The most urgent fault, including one that the flight continues through.
        setpoint: The law's output, also in shadow mode.
    """

    command: Command
    state: State
    reason: str
    fault: Fault | None
    setpoint: Setpoint | None


def create_state_estimator(
    settings: ControlSettings, calibration: CameraCalibration
) -> StateEstimator:
    """Return the state estimator that a controller with these `settings` uses."""
    divergence_only = settings.height_source == "divergence"
    return StateEstimator(
        calibration, settings.hover_thrust, settings.start_height_m, divergence_only
    )


class Controller:
    """Joins the state estimator, the supervisor and the control laws. Times are the host's."""

    def __init__(
        self, settings: ControlSettings, calibration: CameraCalibration, mission: MissionSettings
    ) -> None:
        check_mission(mission)
        self.estimator = create_state_estimator(settings, calibration)
        self.session: OffboardSession | None = None
        self._settings, self._calibration, self._mission = settings, calibration, mission
        self._supervisor = Supervisor()
        self.waits_for_mounting = True  # before it becomes ready
        self._step_us: int | None = None
        self._interrupted: tuple[int, OffboardSession] | None = None  # the last one, and its end
        self._is_stopping = self._has_competitor = False

    def receive_telemetry(self, now_us: int, sample: Telemetry) -> None:
        """Take a sample from PX4 that arrived at `now_us`."""
        self.estimator.add_telemetry(now_us, sample)

    def set_velocity_command(self, velocity_fr_m_s: complex) -> None:
        """Set the `cmd_vel` mission's velocity, forward + i right."""
        if self.session:
            self.session.mission.set_velocity_command(velocity_fr_m_s)

    def set_competitor(self, is_present: bool) -> None:
        """Report whether another controller has a prior claim on this vehicle."""
        self._has_competitor = is_present

    def stop(self) -> None:
        """Hand back and never become ready again, because the program is about to exit."""
        self._is_stopping = True

    def run_watchdog(self, now_us: int) -> Decision | None:
        """Step without flow, unless flow has caused a step within the last period."""
        if self._step_us is not None and now_us - self._step_us < WATCHDOG_PERIOD_US:
            return None
        return self.step(now_us, None)

    def step(self, now_us: int, flow: MeanFlow | None, flow_age_us: int = 0) -> Decision:
        """Decide on the command. `flow` is of a window that ended `flow_age_us` ago, or None."""
        estimator, supervisor, session = self.estimator, self._supervisor, self.session
        dt_s = geometry.clamp((now_us - (self._step_us or now_us)) * 1e-6, 0, MAX_DT_S)
        self._step_us = now_us
        estimator.is_flying = session is not None and not self._settings.shadow
        estimator.update(now_us, flow, flow_age_us)
        fault = self._detect_fault(now_us)
        reported_fault = fault or estimator.height.get_rejected_source(now_us)
        is_complete = session is not None and session.mission.is_complete
        if self._settings.shadow:  # compute setpoints without sending them; restart after a fault
            if fault or is_complete:
                self.session = None
            setpoint = None if fault else self._ensure_session(now_us).track_mission(now_us, dt_s)
            return Decision(Command(), State.NOT_READY, "shadow", reported_fault, setpoint)

        has_stopped = session is not None and session.has_stopped
        request = supervisor.step(
            now_us,
            estimator.autopilot,
            fault,
            estimator.is_settled or not self.waits_for_mounting,
            is_complete,
            has_stopped,
        )
        setpoint = None
        if supervisor.is_blind:
            setpoint = self._ensure_session(now_us).build_level_setpoint()
        elif supervisor.state is State.FLYING:
            setpoint = self._ensure_session(now_us).track_mission(now_us, dt_s)
        elif supervisor.state is State.HANDING_BACK:
            setpoint = self._ensure_session(now_us).brake(now_us, dt_s)
        elif session:
            self.session, self._interrupted = None, (now_us, session)
        command = Command(supervisor.heartbeat, setpoint, request)
        return Decision(command, supervisor.state, supervisor.reason, reported_fault, setpoint)

    def _ensure_session(self, now_us: int) -> OffboardSession:
        if self._interrupted and now_us - self._interrupted[0] < HEARTBEAT_LIFETIME_US:
            self.session, self._interrupted = self._interrupted[1], None  # with its fence
        if not self.session:
            self.session = OffboardSession(
                now_us, self.estimator, self._settings, self._calibration.focal_px, self._mission
            )
        return self.session

    def _detect_fault(self, now_us: int) -> Fault | None:
        estimator = self.estimator
        if estimator.fault:
            return estimator.fault
        if self._is_stopping:
            return Fault.STOPPED
        lowest_m, highest_m = estimator.height.compute_height_bounds(now_us)
        if lowest_m < self._mission.min_height_m:
            return Fault.TOO_LOW
        if highest_m > self._mission.ceiling_m:
            return Fault.TOO_HIGH
        if geometry.compute_cos_tilt(estimator.attitude.interpolate(now_us)) < math.cos(
            MAX_TILT_RAD
        ):
            return Fault.TILTED
        if self.session:
            return self.session.check_limits()
        if self._has_competitor:
            return Fault.OTHER_CONTROLLER
        is_unconfirmed = estimator.autopilot.armed and not estimator.consistency.is_confirmed
        return Fault.FLOW_UNCONFIRMED if is_unconfirmed else None
