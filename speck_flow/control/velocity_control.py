"""The two PI laws. Each gives a horizontal acceleration in g, north + i east."""

import math

from speck_flow.control.settings import ControlSettings
from speck_flow.core.geometry import GRAVITY_M_S2, clamp_norm

PAPER_WINDOW_S = 0.01  # the paper measures flow in pixels per window
FULL_GAIN_HEIGHT_M = 3.0


class PIController:
    """A PI controller on complex errors. The integral stops growing while the output saturates."""

    def __init__(self, kp: float, ki: float, limit: float) -> None:
        self._kp, self._ki, self._limit = kp, ki, limit
        self._integral = 0j

    def step(self, error: complex, error_integral: complex, feedforward: complex = 0j) -> complex:
        """Return the output. `error_integral` is the error's integral since the last step."""
        direct = self._kp * error + feedforward
        integral = clamp_norm(self._integral + self._ki * error_integral, self._limit)
        if abs(direct + integral) <= max(self._limit, abs(direct + self._integral)):
            self._integral = integral
        return clamp_norm(direct + self._integral, self._limit)


def create_velocity_law(settings: ControlSettings) -> PIController:
    """Return our law, on the velocity error in m/s."""
    gains = settings.kp_per_s / GRAVITY_M_S2, settings.ki_per_s2 / GRAVITY_M_S2
    return PIController(*gains, compute_max_acceleration_g(settings))


def create_plain_law(settings: ControlSettings) -> PIController:
    """Return the paper's law, on the error of the raw mean flow in px/s."""
    gains = settings.plain_kp_rad * PAPER_WINDOW_S, settings.plain_ki_rad_s * PAPER_WINDOW_S
    return PIController(*gains, compute_max_acceleration_g(settings))


def compute_gain_factor(height_m: float) -> float:
    """Return the factor on the gains. Errors of derotation grow with height, and feed back."""
    return FULL_GAIN_HEIGHT_M / height_m if height_m > FULL_GAIN_HEIGHT_M else 1.0


def compute_max_acceleration_g(settings: ControlSettings) -> float:
    """Return the horizontal acceleration at `max_tilt_deg`."""
    return math.tan(math.radians(settings.max_tilt_deg))
