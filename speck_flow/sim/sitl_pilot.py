"""The simulated pilot of PX4 SITL: arms, climbs, and then selects the mode under test."""

import cmath
import math
from dataclasses import dataclass

from speck_flow.core.geometry import Quaternion, Vector, clamp, clamp_norm, to_euler_rad
from speck_flow.core.telemetry import LocalPosition, Mode, Status, Telemetry
from speck_flow.errors import UserError

RETRY_INTERVAL_US = 1_000_000
SETTLE_US, STILL_STICKS_US = 2_000_000, 400_000
PHASE_TIMEOUT_US = 60_000_000  # for each phase before the trial
TRIAL_MODE_TIMEOUT_US = 15_000_000
HEIGHT_TOLERANCE_M = 0.08
DEAD_ZONE = 0.1  # of PX4's sticks
STICK_PER_M, MAX_STICK = 0.5, 0.5
# In Altitude mode the pilot stops the drift by eye, as a PI controller on the true velocity.
TILT_STICK_PER_M_S, TILT_STICK_PER_M, STEADY_M_S = 0.3, 0.25, 0.1


@dataclass(frozen=True)
class ManualControlInput:
    """The pilot's inputs in one step."""

    throttle_stick: float = 0.0  # -1 to 1; 0 holds the height
    arm: bool = False
    mode_request: Mode | None = None


class Pilot:
    """Flies the take-off and starts one trial.

    Args:
        height_m: The height at which the trial starts.
        manual_mode: The mode of the climb.
        trial_mode: The mode of the trial.
    """

    def __init__(self, height_m: float, manual_mode: Mode, trial_mode: Mode) -> None:
        self.status = Status(False, Mode.OTHER)
        self.trial_us: int | None = None  # start time of the trial
        self.waiting_for = ""
        self._height_m = height_m
        self._manual_mode, self._trial_mode = manual_mode, trial_mode
        self._local = LocalPosition(math.nan, math.nan, math.nan, cmath.nan)
        self._ground_down_m = 0.0
        self._climbed_us: int | None = None
        self._waiting_since_us = 0
        self._last_request_us = -RETRY_INTERVAL_US
        self._steady_us: int | None = None  # since when the sticks have been still
        self._last_pose: tuple[int, complex] | None = None
        self._velocity_fr_m_s = self._trim_stick = 0j

    @property
    def in_trial(self) -> bool:
        return (
            self.trial_us is not None and self.status.armed and self.status.mode is self._trial_mode
        )

    @property
    def is_requesting_trial(self) -> bool:
        """Whether the climb is complete and PX4 has not yet entered the trial's mode."""
        return self._climbed_us is not None and self.waiting_for == f"{self._trial_mode.value} mode"

    @property
    def tilt_stick(self) -> complex:
        """The pitch stick (forward) + i the roll stick (right). It is centered after the trial."""
        if self.trial_us is not None and not self.in_trial:
            return 0j
        stick = self._trim_stick - TILT_STICK_PER_M_S * self._velocity_fr_m_s
        forward, right = (
            axis + DEAD_ZONE * math.tanh(axis / 0.02) for axis in (stick.real, stick.imag)
        )
        return clamp_norm(complex(forward, right), MAX_STICK)

    def observe_pose(self, t_us: int, position_ned_m: Vector, q: Quaternion) -> None:
        """Watch the vehicle. The sticks stay still in the trial, since motion ends Offboard."""
        position_m = complex(*position_ned_m[:2])
        last, self._last_pose = self._last_pose, (t_us, position_m)
        if (
            last
            and t_us > last[0]
            and self._steady_us is None
            and self._manual_mode is Mode.ALTITUDE
        ):
            step_fr_m = (position_m - last[1]) * cmath.rect(1, -to_euler_rad(q)[2])
            self._velocity_fr_m_s = step_fr_m / ((t_us - last[0]) * 1e-6)
            self._trim_stick -= TILT_STICK_PER_M * step_fr_m

    def receive_telemetry(self, sample: Telemetry) -> None:
        """Update the vehicle's state from the telemetry `sample`."""
        if isinstance(sample, Status):
            self.status = sample
        elif isinstance(sample, LocalPosition):
            self._local = sample

    def step(self, now_us: int, has_flow: bool) -> ManualControlInput:
        """Return the inputs at `now_us`. The pilot arms only if `has_flow` is true."""
        if self.trial_us is not None:
            return ManualControlInput()  # never start a second trial
        waiting_for, manual_input = self._select_phase(now_us, has_flow)
        if waiting_for != self.waiting_for:
            self.waiting_for, self._waiting_since_us = waiting_for, now_us
        timeout_us = TRIAL_MODE_TIMEOUT_US if self.is_requesting_trial else PHASE_TIMEOUT_US
        if now_us - self._waiting_since_us > timeout_us:
            raise UserError(
                f"timed out after {timeout_us // 1_000_000} s waiting for {waiting_for}",
                "see the messages above",
            )
        if manual_input.arm or manual_input.mode_request:
            if now_us - self._last_request_us < RETRY_INTERVAL_US:
                return ManualControlInput(manual_input.throttle_stick)
            self._last_request_us = now_us
        return manual_input

    def _select_phase(self, now_us: int, has_flow: bool) -> tuple[str, ManualControlInput]:
        if not self.status.armed:
            self._ground_down_m = self._local.down_m
            if not has_flow:
                return "the flow", ManualControlInput(-1.0)
            if self.status.mode is not self._manual_mode:
                return f"{self._manual_mode.value} mode", ManualControlInput(
                    -1.0, False, self._manual_mode
                )
            return "PX4 to arm", ManualControlInput(-1.0, arm=True)
        if self._climbed_us is None:
            height_error_m = self._height_m - self._estimate_height_m()
            if not height_error_m < HEIGHT_TOLERANCE_M:
                stick = (
                    clamp(STICK_PER_M * height_error_m, 0, MAX_STICK) if height_error_m > 0 else 0.0
                )
                return "the climb", ManualControlInput(2 * DEAD_ZONE + stick)
            self._climbed_us = now_us
        is_drifting = abs(self._velocity_fr_m_s) > STEADY_M_S
        if now_us - self._climbed_us < SETTLE_US or is_drifting:
            return "a steady hover", ManualControlInput()
        self._steady_us = self._steady_us or now_us
        if now_us - self._steady_us < STILL_STICKS_US:
            return "a steady hover", ManualControlInput()
        if self.status.mode is not self._trial_mode:
            return f"{self._trial_mode.value} mode", ManualControlInput(
                mode_request=self._trial_mode
            )
        self.trial_us = now_us
        return "", ManualControlInput()

    def _estimate_height_m(self) -> float:
        if math.isfinite(self._local.floor_distance_m):
            return self._local.floor_distance_m
        return self._ground_down_m - self._local.down_m
