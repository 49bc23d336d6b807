"""The throttle that holds the altitude."""

import math

from speck_flow.core.geometry import GRAVITY_M_S2, clamp

# Tuned in simulation.
KP_PER_S2, KD_PER_S = 6.0, 4.0
MAX_ERROR_M = 0.4
MAX_ACCELERATION_M_S2 = 3.0
THRUST_LAG_S = 0.07  # from a setpoint to the measured acceleration
# The hover thrust is least certain at takeover, so the observer's gain starts high and decays.
INITIAL_GAIN_PER_S, FINAL_GAIN_PER_S, GAIN_DECAY_S = 7.0, 2.0, 1.0
HOVER_THRUST_FACTORS = (0.6, 1.6)  # limits, relative to the stated hover thrust
THROTTLE_RANGE = (0.05, 0.9)


class AltitudeController:
    """A PD controller with an observer of the hover thrust, which varies with load and battery.

    Args:
        hover_thrust: The stated throttle at hover.
        down_m: The altitude to hold, positive down.
        velocity_down_m_s: The vertical velocity at takeover.
    """

    def __init__(self, hover_thrust: float, down_m: float, velocity_down_m_s: float) -> None:
        self.hover_thrust = hover_thrust
        self._limits = tuple(hover_thrust * factor for factor in HOVER_THRUST_FACTORS)
        self._target_down_m = down_m
        self._last_velocity_m_s = velocity_down_m_s
        self._vertical_thrust = hover_thrust  # the throttle's vertical part, lagged
        self._elapsed_s = 0.0

    @property
    def open_loop_throttle(self) -> float:
        """The throttle for when the vertical motion is unknown."""
        return clamp(self.hover_thrust, *THROTTLE_RANGE)

    def compute_throttle(
        self, dt_s: float, down_m: float, velocity_down_m_s: float, cos_tilt: float
    ) -> float:
        """Return the throttle, 0 to 1, for the estimated altitude and vertical velocity."""
        if not math.isfinite(down_m - self._target_down_m + velocity_down_m_s + cos_tilt):
            return self.open_loop_throttle
        self._elapsed_s += dt_s
        decay = math.exp(-self._elapsed_s / GAIN_DECAY_S)
        gain_per_s = FINAL_GAIN_PER_S + (INITIAL_GAIN_PER_S - FINAL_GAIN_PER_S) * decay
        expected_m_s = GRAVITY_M_S2 * (1 - self._vertical_thrust / self.hover_thrust) * dt_s
        residual_m_s = velocity_down_m_s - self._last_velocity_m_s - expected_m_s
        self._last_velocity_m_s = velocity_down_m_s
        factor = math.exp(gain_per_s * clamp(residual_m_s, -0.3, 0.3) / GRAVITY_M_S2)
        self.hover_thrust = clamp(self.hover_thrust * factor, *self._limits)

        error_m = clamp(down_m - self._target_down_m, -MAX_ERROR_M, MAX_ERROR_M)
        up_m_s2 = KP_PER_S2 * error_m + KD_PER_S * velocity_down_m_s
        up_m_s2 = clamp(up_m_s2, -MAX_ACCELERATION_M_S2, MAX_ACCELERATION_M_S2)
        throttle = self.hover_thrust * (1 + up_m_s2 / GRAVITY_M_S2) / cos_tilt
        throttle = clamp(throttle, *THROTTLE_RANGE)
        alpha = dt_s / (dt_s + THRUST_LAG_S)
        self._vertical_thrust += alpha * (throttle * cos_tilt - self._vertical_thrust)
        return throttle
