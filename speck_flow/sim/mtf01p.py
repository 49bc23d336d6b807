"""A MicoAir MTF-01P under the simulated vehicle, as PX4 reports it.

It shares no code with the event camera, so the two are independent measurements.
"""

from collections import deque

import numpy as np

from speck_flow.core import geometry
from speck_flow.interfaces.body_flow import IntegratedFlow
from speck_flow.sim.scenario import Scenario
from speck_flow.sim.sensors import PX4_CLOCK_OFFSET_US
from speck_flow.sim.world import Truth

# Published, for the sibling MTF-01
MIN_DISTANCE_M = 0.08
RESOLUTION_RAD_S = 0.01
# Assumed
REPORT_INTERVAL_US = 20_000  # PX4 accumulates two of the sensor's readings
DELAY_REPORTS = 1
SCALE_ERROR = 0.03
NOISE_RAD_S, NOISE_FRACTION = 0.02, 0.05
RANGE_NOISE_M = 0.01
GOOD_QUALITY = 200


class Mtf01p:
    """The flow sensor and rangefinder, with the seed and floor of `scenario`."""

    def __init__(self, scenario: Scenario) -> None:
        self._rng = np.random.default_rng([scenario.seed, 2])
        self._scale = self._rng.normal(1, SCALE_ERROR)
        self._is_textured = scenario.floor != "blank"
        self._poses: deque[Truth] = deque(maxlen=DELAY_REPORTS + 2)

    def step(self, truth: Truth) -> IntegratedFlow | None:
        """Add the true state `truth`, and return a report every `REPORT_INTERVAL_US`."""
        if truth.t_us % REPORT_INTERVAL_US:
            return None
        self._poses.append(truth)
        if len(self._poses) < DELAY_REPORTS + 2:
            return None
        before, after = self._poses[0], self._poses[1]
        span_us = after.t_us - before.t_us
        distance_m = -after.position_ned_m[2] / geometry.compute_cos_tilt(after.q)
        if not self._is_textured or distance_m < MIN_DISTANCE_M:
            return IntegratedFlow(
                truth.t_us + PX4_CLOCK_OFFSET_US, span_us, 0.0, 0.0, 0, distance_m
            )

        displacement_ned_m = np.subtract(after.position_ned_m, before.position_ned_m)
        forward_m, right_m, _ = displacement_ned_m @ geometry.to_rotation_matrix(after.q)
        roll_rad, pitch_rad, _ = geometry.compute_relative_rotation(before.q, after.q)
        angles_rad = np.array([roll_rad - right_m / distance_m, pitch_rad + forward_m / distance_m])
        rate_rad_s = self._scale * angles_rad / (span_us * 1e-6)
        rate_rad_s += self._rng.standard_normal(2) * (
            NOISE_RAD_S + NOISE_FRACTION * abs(rate_rad_s)
        )
        steps = np.round(rate_rad_s / RESOLUTION_RAD_S)
        x_rad, y_rad = (steps * RESOLUTION_RAD_S * span_us * 1e-6).tolist()
        measured_m = self._rng.normal(distance_m, RANGE_NOISE_M)
        return IntegratedFlow(
            truth.t_us + PX4_CLOCK_OFFSET_US, span_us, x_rad, y_rad, GOOD_QUALITY, measured_m
        )
