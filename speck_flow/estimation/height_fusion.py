"""The vertical measurements: range, PX4's `z` and `vz`, and the choice of the floor's level."""

import math

from speck_flow.core.faults import Fault
from speck_flow.core.telemetry import LocalPosition, Range
from speck_flow.estimation import state_vector as sv
from speck_flow.estimation.height_monitor import Descents, HeightMonitor
from speck_flow.estimation.kalman_filter import KalmanFilter
from speck_flow.estimation.range_fusion import TIMEOUT_US, RangeFusion

Z_NOISE_M, VZ_NOISE_M_S = 0.05, 0.05  # assumed
GATE = 4.0
MAX_Z_M, MAX_VZ_M_S = 1e5, 50.0
MAX_Z_STEP_M = 0.15  # beyond the prediction, between two samples; more is an unflagged reset
Z_TIMEOUT_US = 500_000
MAX_VZ_REJECTION_US = 400_000
QUARANTINE_US = 5_000_000
UNFUSED_SOURCE_MARGIN_M = 0.3  # by which a single source must pass a height limit
MAX_UNRANGED_DEPTH_ERROR = 0.4  # as a log ratio; more becomes the floor's level without a range


class HeightFusion:
    """Estimates the altitude and, apart from it, the floor's level.

    Args:
        kalman: The filter.
        start_height_m: The height at takeover if nothing has measured it, or 0 for unknown.
        divergence_only: Ignore the range and PX4's `z`.
    """

    def __init__(self, kalman: KalmanFilter, start_height_m: float, divergence_only: bool) -> None:
        self.range = RangeFusion(kalman)
        self.source = "none"  # or range, dist_bottom, z or divergence
        self._kalman = kalman
        self._start_height_m, self._divergence_only = start_height_m, divergence_only
        self._monitor = HeightMonitor()
        self._z_jacobian = sv.build_vector({sv.DOWN: 1.0, sv.Z_OFFSET: 1.0})
        self._vz_jacobian = sv.build_vector({sv.VELOCITY_DOWN: 1.0, sv.VZ_BIAS: 1.0})
        self._has_floor = False
        self._range_source = "dist_bottom"
        self._rangefinder_us = self._z_us = self._vz_accepted_us = -math.inf
        self._z_quarantine_us = self._conflict_us = -math.inf
        self._last_position: LocalPosition | None = None
        self._last_z_m = self._last_down_m = math.nan
        self._z_descent_m = 0.0
        self._ground_down_m = math.nan  # where the vehicle last stood disarmed

    @property
    def height_m(self) -> float:
        """The height above the floor, or NaN."""
        state = self._kalman.state
        return state.item(sv.FLOOR_DOWN) - state.item(sv.DOWN) if self._has_floor else math.nan

    def is_valid(self, now_us: int) -> bool:
        """Return whether the height is known, and at least two sources support it."""
        if not self._has_floor or now_us - self._z_us > Z_TIMEOUT_US or now_us < self._conflict_us:
            return False
        return now_us >= self._z_quarantine_us or self.range.is_accepted(now_us)

    def get_rejected_source(self, now_us: int) -> Fault | None:
        """Return the fault that names a source which is being ignored."""
        if self.range.is_rejected(now_us):
            return Fault.RANGE_REJECTED
        return Fault.Z_REJECTED if now_us < self._z_quarantine_us else None

    def compute_height_bounds(self, now_us: int) -> tuple[float, float]:
        """Return the lowest and the highest height in m that a credible source reports."""
        height_m, change = self.height_m, self._monitor.compute_recent_changes()
        z_height_m = height_m - (change.z_m - change.estimate_m)
        if math.isnan(z_height_m) or now_us < self._z_quarantine_us:
            return height_m, height_m
        return (
            min(height_m, z_height_m + UNFUSED_SOURCE_MARGIN_M),
            max(height_m, z_height_m - UNFUSED_SOURCE_MARGIN_M),
        )

    def add_range(self, now_us: int, age_s: float, sample: Range, cos_tilt: float) -> None:
        """Fuse a rangefinder's sample, `age_s` old, taken at a tilt of cosine `cos_tilt`."""
        if math.isfinite(sample.distance_m):
            self._rangefinder_us = now_us
            self._add_distance(now_us, "range", age_s, sample.distance_m, cos_tilt)

    def add_position(self, now_us: int, age_s: float, position: LocalPosition) -> None:
        """Fuse the `z`, `vz` and `dist_bottom` of PX4's local position, which is `age_s` old."""
        last, self._last_position = self._last_position or position, position
        if position.down_reset.count != last.down_reset.count:
            self._last_z_m = math.nan
        if abs(position.down_m) < MAX_Z_M and abs(position.velocity_down_m_s) < MAX_VZ_M_S:
            self._z_us = now_us
            if now_us >= self._z_quarantine_us:
                self._fuse_vz(now_us, position.velocity_down_m_s)
            self._fuse_z(now_us, age_s, position.down_m)
        if now_us - self._rangefinder_us >= TIMEOUT_US and math.isfinite(position.floor_distance_m):
            if position.floor_reset.count != last.floor_reset.count:
                self.range.enable_new_level()
            self._add_distance(now_us, "dist_bottom", age_s, position.floor_distance_m, 1.0)

    def update_floor(self, now_us: int, armed: bool | None, flying: bool) -> None:
        """Choose the floor's level where no range gives it. `armed` is None while unknown."""
        state = self._kalman.state
        down_m = state.item(sv.DOWN)
        if self.range.is_accepted(now_us):
            self.source = self._range_source
        elif self._last_position:
            self.source = "divergence" if self._divergence_only else "z"
        if armed is False:
            self._ground_down_m = down_m
            self.range.enable_new_level()  # the vehicle is carried, and cannot confirm a step
        if self.range.has_floor or flying:
            self._has_floor |= self.range.has_floor
            log_inverse_depth = state.item(sv.LOG_INVERSE_DEPTH)
            if not self.range.is_receiving(now_us) and (
                abs(log_inverse_depth) > MAX_UNRANGED_DEPTH_ERROR
            ):
                state[sv.FLOOR_DOWN] = down_m + self.height_m * math.exp(-log_inverse_depth / 2)
                state[sv.LOG_INVERSE_DEPTH] /= 2
            return
        self._has_floor = self._start_height_m > 0
        is_taking_off = armed and self._ground_down_m - down_m < self._start_height_m / 2
        state[sv.FLOOR_DOWN] = (
            self._ground_down_m if is_taking_off else down_m + self._start_height_m
        )

    def compare_sources(self, now_us: int, visual_descent_m: float, travel_m: float) -> None:
        """Reject a source that the other two outvote, and undo its effect on the altitude.

        Args:
            now_us: The host's time.
            visual_descent_m: The cumulative descent by divergence, or NaN while it is unusable.
            travel_m: The cumulative horizontal distance flown.
        """
        if not self._monitor.is_due(now_us):
            return
        kalman = self._kalman
        descents = Descents(
            self.range.descent_m if self.range.is_accepted(now_us) else math.nan,
            math.nan if self._divergence_only else self._z_descent_m,
            visual_descent_m,
            kalman.state.item(sv.DOWN),
            travel_m,
        )
        disagreement = self._monitor.update(now_us, descents, self.height_m)
        if disagreement is None:
            return
        self._monitor.reset()
        if disagreement.source == "range":
            self.range.reject_sensor(now_us)
        elif disagreement.source == "z":
            self._z_quarantine_us = now_us + QUARANTINE_US
        else:
            self._conflict_us = now_us + QUARANTINE_US
        kalman.state[[sv.DOWN, sv.VISUAL_DOWN]] += disagreement.correction_m
        self._last_z_m = math.nan
        kalman.reset_state(sv.VZ_BIAS, 0.0, sv.INITIAL_STANDARD_DEVIATIONS[sv.VZ_BIAS])

    def _add_distance(
        self, now_us: int, source: str, age_s: float, reading_m: float, cos_tilt: float
    ) -> None:
        if self._divergence_only:
            return
        if source != self._range_source:
            self._range_source = source
            self.range.enable_new_level()
        self.range.add_sample(now_us, age_s, reading_m, cos_tilt)

    def _fuse_vz(self, now_us: int, velocity_down_m_s: float) -> None:
        kalman = self._kalman
        innovation_m_s = velocity_down_m_s - float(self._vz_jacobian.dot(kalman.state))
        if kalman.update_scalar(self._vz_jacobian, innovation_m_s, VZ_NOISE_M_S**2, GATE):
            self._vz_accepted_us = now_us
        elif now_us - self._vz_accepted_us > MAX_VZ_REJECTION_US:
            # Either `vz` or the prediction has an offset. The position measurements decide.
            kalman.variances[[sv.VZ_BIAS, sv.VELOCITY_DOWN]] += innovation_m_s**2

    def _fuse_z(self, now_us: int, age_s: float, z_m: float) -> None:
        kalman = self._kalman
        down_m = kalman.state.item(sv.DOWN) - kalman.state.item(sv.VELOCITY_DOWN) * age_s
        measured_m, predicted_m = z_m - self._last_z_m, down_m - self._last_down_m
        is_continuous = abs(measured_m - predicted_m) < MAX_Z_STEP_M
        if is_continuous:
            self._z_descent_m += measured_m
        self._last_z_m, self._last_down_m = z_m, down_m
        is_usable = is_continuous and now_us >= self._z_quarantine_us and not self._divergence_only
        innovation_m = z_m - down_m - kalman.state.item(sv.Z_OFFSET)
        if not (
            is_usable and kalman.update_scalar(self._z_jacobian, innovation_m, Z_NOISE_M**2, GATE)
        ):
            kalman.state[sv.Z_OFFSET] = z_m - down_m
            kalman.transform_covariance(sv.Z_OFFSET, sv.build_vector({sv.DOWN: -1.0})[None])
            kalman.variances[sv.Z_OFFSET] += Z_NOISE_M**2
