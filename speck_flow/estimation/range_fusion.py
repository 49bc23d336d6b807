"""Fuses the distance to the floor, and distinguishes a new floor level from a faulty sensor."""

import math
from dataclasses import dataclass

from speck_flow.estimation import state_vector as sv
from speck_flow.estimation.kalman_filter import KalmanFilter

NOISE_M, NOISE_FRACTION = 0.015, 0.005  # assumed; the fraction is of the distance
GATE = 4.0
MAX_DISTANCE_M = 100.0
TIMEOUT_US = 200_000
LONG_GAP_US = 1_000_000  # after this, the floor's level may have changed unobserved
MIN_LEVEL_US = 350_000  # for which a new level must persist; anything shorter is a glitch
INITIAL_SAMPLE_COUNT = 4
REJECTION_DELAY_US = 800_000  # before a disagreeing sensor is reported
FREE_DEPTH_US = 2_500_000  # after a jump, for which the flow alone gives the scene's depth
QUARANTINE_US = 10_000_000  # after the sensor has been outvoted
SMALL_STEP = 0.15  # as a log ratio: the flow cannot verify it, and is hardly affected
MIN_TRACKED_MOTION_M = 0.3
STUCK_MOTION_M = 0.08  # of the vehicle, with an unchanged reading
STUCK_US, STUCK_RUN_FACTOR = 1_000_000, 30  # the factor is on the usual time between changes


@dataclass
class _Candidate:
    """Consecutive samples that imply the same floor level, other than the estimated one."""

    floor_down_m: float
    since_us: int
    min_down_m: float  # the extent of the vehicle's motion meanwhile
    max_down_m: float
    sample_count: int = 1
    change_count: int = 0


class RangeFusion:
    """The measurement model of a rangefinder or of PX4's `dist_bottom`.

    A jump never moves the altitude. It becomes the floor's level once it has persisted and the
    flow or the vehicle's own motion confirms it.

    Attributes:
        has_floor: Whether the floor's level has been measured.
        descent_m: The cumulative descent according to this sensor, jumps excluded.
    """

    def __init__(self, kalman: KalmanFilter) -> None:
        self.has_floor = False
        self.descent_m = 0.0
        self._kalman = kalman
        self._jacobian = sv.build_vector({sv.FLOOR_DOWN: 1.0, sv.DOWN: -1.0})
        self._candidate: _Candidate | None = None
        self._received_us = self._accepted_us = self._jump_us = self._quarantine_us = -math.inf
        self._is_level_unknown = True
        self._is_stuck = False
        self._last_height_m = self._last_down_m = self._reading_m = math.nan
        self._changed_us, self._changed_down_m = 0, 0.0  # when the reading last changed
        self._change_count, self._usual_run_us = 0, 0.0

    def is_receiving(self, now_us: int) -> bool:
        """Return whether valid samples arrive."""
        return now_us - self._received_us < TIMEOUT_US

    def is_accepted(self, now_us: int) -> bool:
        """Return whether the height currently rests on this sensor."""
        return self.is_receiving(now_us) and now_us - self._accepted_us < REJECTION_DELAY_US

    def is_rejected(self, now_us: int) -> bool:
        """Return whether the sensor has been sending samples that cannot be used."""
        is_disagreeing = (
            not self.is_accepted(now_us) and now_us - self._jump_us > REJECTION_DELAY_US
        )
        return self.is_receiving(now_us) and (self._is_stuck or is_disagreeing)

    def has_recent_jump(self, now_us: int) -> bool:
        """Return whether a jump still awaits the flow's confirmation."""
        return self._candidate is not None and now_us - self._jump_us < FREE_DEPTH_US

    def has_new_level(self, now_us: int) -> bool:
        """Return whether the range has just jumped, and stayed at its new level."""
        is_steady = self._candidate is not None and self._candidate.change_count > 0
        return is_steady and now_us - self._jump_us < MIN_LEVEL_US

    def enable_new_level(self) -> None:
        """Accept the next persistent level without confirmation, as after a change of source."""
        self._is_level_unknown = True

    def reject_sensor(self, now_us: int) -> None:
        """Stop fusing until the sensor follows the vehicle's motion, or the quarantine ends."""
        self._quarantine_us = now_us + QUARANTINE_US
        self._accepted_us = self._jump_us = -math.inf

    def add_sample(self, now_us: int, age_s: float, reading_m: float, cos_tilt: float) -> None:
        """Gate and fuse one sample.

        Args:
            now_us: The host's time, which the state refers to.
            age_s: The sample's age.
            reading_m: The distance as the sensor reports it; NaN if invalid.
            cos_tilt: The factor that makes `reading_m` vertical.
        """
        if not 0 <= reading_m < MAX_DISTANCE_M:
            return
        kalman, height_m = self._kalman, reading_m * cos_tilt
        down_m = kalman.state.item(sv.DOWN) - kalman.state.item(sv.VELOCITY_DOWN) * age_s
        noise_m = NOISE_M + NOISE_FRACTION * height_m
        if now_us - self._received_us > LONG_GAP_US:
            self._is_level_unknown, self._candidate = True, None
            self._accepted_us, self._jump_us = -math.inf, now_us
        self._received_us = now_us
        self._accumulate_descent(height_m, down_m, GATE * noise_m)
        has_changed = self._detect_change(now_us, reading_m, down_m)
        if self._is_stuck:
            self._accepted_us, self._candidate = -math.inf, None
            return

        innovation_m = height_m - (kalman.state.item(sv.FLOOR_DOWN) - down_m)
        is_trusted = self.has_floor and now_us >= self._quarantine_us
        if is_trusted and self._accepted_us > -math.inf:
            if has_changed:
                is_consistent = kalman.update_scalar(self._jacobian, innovation_m, noise_m**2, GATE)
            else:  # a repeated reading carries no new information
                is_consistent = self._candidate is None
            if is_consistent:
                self._accepted_us, self._candidate = now_us, None
                return
        self._track_candidate(now_us, height_m, down_m, has_changed, GATE * noise_m)

    def _accumulate_descent(self, height_m: float, down_m: float, tolerance_m: float) -> None:
        measured_m, predicted_m = self._last_height_m - height_m, down_m - self._last_down_m
        if not math.isnan(measured_m):
            is_jump = abs(measured_m - predicted_m) > tolerance_m
            self.descent_m += predicted_m if is_jump else measured_m
        self._last_height_m, self._last_down_m = height_m, down_m

    def _detect_change(self, now_us: int, reading_m: float, down_m: float) -> bool:
        """Return whether the reading has changed, and decide whether the sensor is stuck."""
        run_us = now_us - self._changed_us
        if reading_m != self._reading_m:
            if not (self._is_stuck or math.isnan(self._reading_m)):
                self._change_count += 1
                self._usual_run_us += (run_us - self._usual_run_us) / min(self._change_count, 50)
            self._reading_m, self._changed_us, self._changed_down_m = reading_m, now_us, down_m
            if self._is_stuck:
                self._is_stuck, self._jump_us = False, now_us
            return True
        max_run_us = max(STUCK_US, STUCK_RUN_FACTOR * self._usual_run_us)
        has_moved = abs(down_m - self._changed_down_m) > STUCK_MOTION_M and run_us > MIN_LEVEL_US
        if has_moved or (self._change_count > 20 and run_us > max_run_us):
            self._is_stuck = True
            self.has_floor &= self._change_count > 0  # a sensor that never moved measured nothing
        return False

    def _track_candidate(
        self, now_us: int, height_m: float, down_m: float, has_changed: bool, tolerance_m: float
    ) -> None:
        kalman, candidate, level_m = self._kalman, self._candidate, down_m + height_m
        estimated_height_m = kalman.state.item(sv.FLOOR_DOWN) - down_m
        log_step = math.log(max(estimated_height_m, 0.05) / max(height_m, 0.05))
        if candidate is None or abs(level_m - candidate.floor_down_m) > tolerance_m:
            if candidate is None and now_us - self._accepted_us < TIMEOUT_US:
                self._jump_us = now_us
            self._candidate = _Candidate(level_m, now_us, down_m, down_m)
            return
        candidate.sample_count += 1
        candidate.change_count += has_changed
        candidate.floor_down_m += (level_m - candidate.floor_down_m) / candidate.sample_count
        candidate.min_down_m = min(candidate.min_down_m, down_m)
        candidate.max_down_m = max(candidate.max_down_m, down_m)
        if self.has_floor:
            is_persistent = now_us - candidate.since_us >= MIN_LEVEL_US
            if not (is_persistent and self._is_confirmed(now_us, candidate, log_step)):
                return
        elif candidate.sample_count < INITIAL_SAMPLE_COUNT:
            return
        self._accept_level(now_us, candidate, log_step if self.has_floor else 0.0)

    def _is_confirmed(self, now_us: int, candidate: _Candidate, log_step: float) -> bool:
        """`log_step` is the log of the estimated height over the candidate's."""
        if candidate.max_down_m - candidate.min_down_m > MIN_TRACKED_MOTION_M:
            return True
        if now_us < self._quarantine_us:
            return False
        if self._is_level_unknown or (abs(log_step) < SMALL_STEP and candidate.change_count):
            return True
        log_inverse_depth = self._kalman.state.item(sv.LOG_INVERSE_DEPTH)
        return (
            bool(candidate.change_count) and log_inverse_depth / log_step > 0.5
            if log_step
            else False
        )

    def _accept_level(self, now_us: int, candidate: _Candidate, log_step: float) -> None:
        kalman = self._kalman
        kalman.state[sv.FLOOR_DOWN] = candidate.floor_down_m
        kalman.transform_covariance(sv.FLOOR_DOWN, sv.build_vector({sv.DOWN: 1.0})[None])
        kalman.variances[sv.FLOOR_DOWN] += NOISE_M**2
        # The part of the step that the flow had already attributed to the scene's depth
        log_inverse_depth = kalman.state.item(sv.LOG_INVERSE_DEPTH)
        if log_inverse_depth * log_step > 0:
            kalman.state[sv.LOG_INVERSE_DEPTH] -= log_step
        self.has_floor, self._is_level_unknown = True, False
        self._accepted_us, self._candidate, self._quarantine_us = now_us, None, -math.inf
