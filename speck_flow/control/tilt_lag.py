"""Shortens the lag of PX4's attitude loop by feeding back the tilt's error.

The same feedback would make a fast airframe ring, so its gain follows the lag measured in flight.
Tilts are horizontal accelerations in g, north + i east.
"""

from speck_flow.core.geometry import clamp

PREDICTION_S = 0.025  # by which the gyro extrapolates the tilt that is fed back
# The gain rises over this range of the lag, the link's delay included. See docs/control.md.
GAIN_RANGE, LAG_RANGE_S = (0.2, 1.0), (0.15, 0.24)
# Tuned in simulation.
INITIAL_LAG_S, INITIAL_WEIGHT_G2_S = 0.24, 3e-4
SMOOTHING_S, MEMORY_S = 0.25, 10.0


class TiltLagCompensator:
    """Fits `command - tilt = lag * tilt rate` to low-passed signals, by least squares.

    Args:
        tilt_g: The tilt at takeover.
    """

    def __init__(self, tilt_g: complex) -> None:
        self._command_g = self._tilt_g = tilt_g
        self._correlation = self._rate_energy = 0.0

    @property
    def lag_s(self) -> float:
        """The estimated lag from a setpoint to the reported attitude."""
        weighted_lag = self._correlation + INITIAL_LAG_S * INITIAL_WEIGHT_G2_S
        return weighted_lag / (self._rate_energy + INITIAL_WEIGHT_G2_S)

    @property
    def gain(self) -> float:
        """The feedback's gain for that lag."""
        return compute_feedback_gain(self.lag_s)

    def update(self, dt_s: float, command_g: complex, tilt_g: complex) -> None:
        """Add a step of `dt_s` in which `command_g` was sent and PX4 reported `tilt_g`."""
        rate_g_s = (tilt_g - self._tilt_g) / (SMOOTHING_S + dt_s)
        self._tilt_g += rate_g_s * dt_s
        self._command_g += (command_g - self._command_g) * dt_s / (SMOOTHING_S + dt_s)
        product = ((self._command_g - self._tilt_g) * rate_g_s.conjugate()).real
        self._correlation += (product - self._correlation / MEMORY_S) * dt_s
        self._rate_energy += (abs(rate_g_s) ** 2 - self._rate_energy / MEMORY_S) * dt_s


def compute_feedback_gain(lag_s: float) -> float:
    """Return the gain on the tilt's error for an attitude loop that lags by `lag_s`."""
    fraction = clamp((lag_s - LAG_RANGE_S[0]) / (LAG_RANGE_S[1] - LAG_RANGE_S[0]), 0, 1)
    return GAIN_RANGE[0] + fraction * (GAIN_RANGE[1] - GAIN_RANGE[0])
