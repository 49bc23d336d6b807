"""The recent attitude on the host's clock, continuous across PX4's resets."""

import math
from collections import deque

from speck_flow.core import geometry
from speck_flow.core.geometry import Quaternion, Vector
from speck_flow.core.telemetry import Attitude

SAMPLE_COUNT = 200
MAX_EXTRAPOLATION_S = 0.05
MAX_INTERVAL_US = 80_000  # a longer interval between samples is a gap
# A larger step that neither the gyro nor the previous rate predicts is an outlier. Assumed.
MAX_STEP_ERROR_RAD = 0.03
MAX_OUTLIER_COUNT = 3  # consecutive outliers; the next one is taken as an unflagged reset
IDENTITY: Quaternion = (1.0, 0.0, 0.0, 0.0)


class AttitudeHistory:
    """Interpolates PX4's attitude, which has no rate bias, and extrapolates it with the gyro.

    Attributes:
        reset_yaw_rad: PX4's heading minus the heading of this history's frame.
        rate_frd_rad_s: The newest gyro sample. The caller sets it.
        newest_us: The time of the newest sample, on the host's clock.
        contiguous_since_us: The time since which the samples have no gap.
    """

    def __init__(self) -> None:
        self.reset_yaw_rad = 0.0
        self.rate_frd_rad_s: Vector = (0.0, 0.0, 0.0)
        self.newest_us = self.contiguous_since_us = -math.inf
        self._samples: deque[tuple[int, Quaternion]] = deque(maxlen=SAMPLE_COUNT)
        self._reset_count: int | None = None
        self._outlier_count = 0

    def add_attitude(self, t_us: int, attitude: Attitude) -> Quaternion | None:
        """Add the sample taken at `t_us` on the host's clock.

        Returns:
            After a reset, the rotation in the world frame that was applied to the older samples,
            which is the reset's roll and pitch. Otherwise None.
        """
        correction = None
        if self._reset_count not in (None, attitude.reset_count):
            correction = self._apply_reset(attitude.reset_delta_q)
        self._reset_count = attitude.reset_count
        while self._samples and self._samples[-1][0] >= t_us:
            self._samples.pop()
        q = geometry.rotate_yaw(attitude.q, -self.reset_yaw_rad)
        if t_us - self.newest_us > MAX_INTERVAL_US:
            self.contiguous_since_us = t_us
        elif not correction and self._is_outlier(t_us, q):
            self._outlier_count += 1
            if self._outlier_count <= MAX_OUTLIER_COUNT:
                return None
            expected = geometry.rotate_yaw(self.interpolate(t_us), self.reset_yaw_rad)
            correction = self._apply_reset(geometry.multiply(attitude.q, geometry.invert(expected)))
            q = geometry.rotate_yaw(attitude.q, -self.reset_yaw_rad)
        self._outlier_count = 0
        self._samples.append((t_us, q))
        self.newest_us = t_us
        return correction

    def interpolate(self, t_us: float) -> Quaternion:
        """Return the attitude (w, x, y, z), body FRD to world NED, at host time `t_us`."""
        if not self._samples:
            return IDENTITY
        later_us, later = self._samples[-1]
        if t_us >= later_us:
            ahead_s = min((t_us - later_us) * 1e-6, MAX_EXTRAPOLATION_S)
            return geometry.rotate_body(later, self.rate_frd_rad_s, ahead_s) if ahead_s else later
        for earlier_us, earlier in reversed(self._samples):
            if earlier_us <= t_us:
                fraction = (t_us - earlier_us) / (later_us - earlier_us)
                rotation_rad = geometry.compute_relative_rotation(earlier, later)
                return geometry.rotate_body(earlier, rotation_rad, fraction)
            later_us, later = earlier_us, earlier
        return later

    def _is_outlier(self, t_us: int, q: Quaternion) -> bool:
        if len(self._samples) < 2:
            return False
        (older_us, older), (last_us, last) = self._samples[-2], self._samples[-1]
        step_rad = geometry.compute_relative_rotation(last, q)
        if math.hypot(*step_rad) < MAX_STEP_ERROR_RAD:
            return False
        last_step_rad = geometry.compute_relative_rotation(older, last)
        predictions_rad = (
            [rate * (t_us - last_us) * 1e-6 for rate in self.rate_frd_rad_s],
            [angle * (t_us - last_us) / (last_us - older_us) for angle in last_step_rad],
        )
        return all(math.dist(step_rad, each) > MAX_STEP_ERROR_RAD for each in predictions_rad)

    def _apply_reset(self, delta_q: Quaternion) -> Quaternion:
        """Absorb the yaw of `delta_q` in `reset_yaw_rad`, and rotate the history by the rest."""
        norm = math.hypot(*delta_q)
        w, x, y, z = (component / norm for component in delta_q) if norm > 0.5 else IDENTITY
        old_frame = geometry.from_rotation_vector(0, 0, self.reset_yaw_rad)
        self.reset_yaw_rad += 2 * math.atan2(z, w)
        correction = geometry.rotate_yaw(
            geometry.multiply((w, x, y, z), old_frame), -self.reset_yaw_rad
        )
        rotated = [(t_us, geometry.multiply(correction, q)) for t_us, q in self._samples]
        self._samples = deque(rotated, SAMPLE_COUNT)
        return correction
