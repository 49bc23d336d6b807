"""Estimates the error of `camera_yaw_deg` before the takeover, from the pilot's own motion.

The filter linearizes about its estimate, so with the little motion of a hover it becomes sure of a
wrong one. This regression holds for any angle, and its residual gives its uncertainty.
"""

import cmath
import math

from speck_flow.estimation.consistency import CONFIDENT, BandPassFilter
from speck_flow.estimation.flow_fusion import FlowInnovation

MAX_ERROR_RAD = math.radians(25)  # 20 degrees must fly, and 30 must not
SMALL_ERROR_RAD = math.radians(12)
# Tuned in simulation.
MEMORY_S = 8.0
NOISE_CORRELATION_S = 0.15
MAX_STD_RAD = 0.5  # a less certain angle is no evidence
MIN_NOISE_RAD_S = 0.004
MIN_DURATION_S = 0.8
SHORT_WAIT_S, LONG_WAIT_S = 2.9, 6.0


class MountingMonitor:
    """Regresses the band-passed flow on its prediction, as complex numbers.

    Attributes:
        error_rad: The estimated mounting minus `camera_yaw_deg`.
        std_rad: Its standard deviation; infinite without evidence.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Discard all evidence."""
        self.error_rad, self.std_rad = 0.0, math.inf
        self._filters = BandPassFilter(), BandPassFilter()
        self._cross, self._measured, self._predicted = 0j, 0.0, 0.0
        self._duration_s = self._elapsed_s = 0.0

    @property
    def is_wrong(self) -> bool:
        """Whether the error is beyond what the filter corrects in flight."""
        margin = 0.5 if self._elapsed_s > LONG_WAIT_S else 1.5
        return (
            self.std_rad < MAX_STD_RAD
            and abs(self.error_rad) - margin * self.std_rad > MAX_ERROR_RAD
        )

    @property
    def is_acceptable(self) -> bool:
        """Whether a flight may start. A calm hover proves nothing, so the wait for proof ends."""
        error_rad = abs(self.error_rad)
        if error_rad + 2 * self.std_rad < MAX_ERROR_RAD:
            return True
        if error_rad < max(SMALL_ERROR_RAD, self.std_rad) or self.std_rad >= MAX_STD_RAD:
            return self._elapsed_s > SHORT_WAIT_S
        return self._elapsed_s > LONG_WAIT_S and error_rad < max(MAX_ERROR_RAD, 2 * self.std_rad)

    def update(self, innovation: FlowInnovation, applied_yaw_rad: float, is_settled: bool) -> None:
        """Add one interval.

        Args:
            innovation: The flow beside its prediction.
            applied_yaw_rad: The correction that the flow already includes.
            is_settled: Whether the network and the filter are past their start.
        """
        dt_s, uncorrected = innovation.span_s, cmath.rect(1, -applied_yaw_rad)
        measured = self._filters[0].update(dt_s, innovation.measured_rad_s * uncorrected)
        predicted = self._filters[1].update(
            dt_s, innovation.rotation_rad_s, innovation.translation_rate_rad_s2
        )
        weight_s = dt_s * (is_settled and innovation.confidence >= CONFIDENT)
        retention = 1 - dt_s / MEMORY_S
        self._elapsed_s += dt_s
        self._duration_s = retention * self._duration_s + weight_s
        self._cross = retention * self._cross + predicted * measured.conjugate() * weight_s
        self._measured = retention * self._measured + abs(measured) ** 2 * weight_s
        self._predicted = retention * self._predicted + abs(predicted) ** 2 * weight_s
        self.error_rad, self.std_rad = 0.0, math.inf
        if self._duration_s >= MIN_DURATION_S and abs(self._cross) > 1e-12:
            noise_ratio = max(self._measured * self._predicted / abs(self._cross) ** 2 - 1, 0.0)
            noise_ratio += (
                MIN_NOISE_RAD_S**2 * self._duration_s / min(self._measured, self._predicted)
            )
            self.error_rad = cmath.phase(self._cross)
            self.std_rad = math.sqrt(noise_ratio * NOISE_CORRELATION_S / (2 * self._duration_s))
