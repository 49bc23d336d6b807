"""The accelerometer in the world frame, and the noise level of both inertial sensors."""

import math

from speck_flow.core import geometry
from speck_flow.core.geometry import GRAVITY_M_S2, Quaternion, Vector

NOISE_SAMPLE_COUNT = 100  # the memory of the noise estimates
MAX_SPECIFIC_FORCE_M_S2 = 40.0
ACCELEROMETER_TIMEOUT_US = 100_000
QUIET_ACCELEROMETER_M_S2 = 0.3  # noise per sample


class NoiseEstimator:
    """Estimates the variance of a vector's white noise from successive differences."""

    def __init__(self, min_standard_deviation: float) -> None:
        self.variance = self._min_variance = min_standard_deviation**2
        self._last: Vector | None = None
        self._count = 0

    def add_sample(self, sample: Vector) -> bool:
        """Return whether the x or y component differs from the previous sample's."""
        last, self._last = self._last, sample
        if last is None:
            return False
        variance = ((sample[0] - last[0]) ** 2 + (sample[1] - last[1]) ** 2) / 4
        self._count = min(self._count + 1, NOISE_SAMPLE_COUNT)
        if self._count == NOISE_SAMPLE_COUNT:  # limit the influence of a spike
            variance = min(variance, 25 * self.variance)
        self.variance += (variance - self.variance) / self._count
        self.variance = max(self.variance, self._min_variance)
        return variance > 0


class Imu:
    """Averages the accelerometer between filter steps. A constant output counts as absent.

    Attributes:
        aerodynamic_m_s2: The newest mean horizontal acceleration that the tilt does not explain,
            north + i east.
        down_m_s2: The newest mean vertical acceleration.
    """

    def __init__(self) -> None:
        self.gyro_noise = NoiseEstimator(0.005)
        self.accelerometer_noise = NoiseEstimator(0.08)
        self.aerodynamic_m_s2, self.down_m_s2 = 0j, 0.0
        self._received_us = -math.inf
        self._sum_m_s2, self._sum_down_m_s2, self._count = 0j, 0.0, 0

    def has_accelerometer(self, now_us: int) -> bool:
        """Return whether a usable accelerometer sample arrived recently."""
        return now_us - self._received_us < ACCELEROMETER_TIMEOUT_US

    def is_quiet(self, now_us: int) -> bool:
        """Return whether the accelerometer predicts seconds ahead better than the tilt alone."""
        is_quiet = self.accelerometer_noise.variance < (2 * QUIET_ACCELEROMETER_M_S2) ** 2
        return is_quiet and self.has_accelerometer(now_us)

    def add_specific_force(self, now_us: int, force_frd_m_s2: Vector, q: Quaternion) -> None:
        """Add an accelerometer sample, (0, 0, -g) at rest, taken at the attitude `q`."""
        if not 0 < math.hypot(*force_frd_m_s2) < MAX_SPECIFIC_FORCE_M_S2:
            return
        if not self.accelerometer_noise.add_sample(force_frd_m_s2):
            return
        x, y, z = force_frd_m_s2
        north, east, down = (
            row[0] * x + row[1] * y + row[2] * z for row in geometry.to_rotation_matrix(q)
        )
        tilt_m_s2 = GRAVITY_M_S2 * geometry.compute_horizontal_acceleration_g(q)
        self._sum_m_s2 += complex(north, east) - tilt_m_s2
        self._sum_down_m_s2 += down + GRAVITY_M_S2
        self._count += 1
        self._received_us = now_us

    def update_means(self) -> int:
        """Average the samples added since the last call, if any, and return their number."""
        count = self._count
        if count:
            self.aerodynamic_m_s2 = self._sum_m_s2 / count
            self.down_m_s2 = self._sum_down_m_s2 / count
            self._sum_m_s2, self._sum_down_m_s2, self._count = 0j, 0.0, 0
        return count
