"""The indices of the filter's states, and their initial uncertainty.

The world is NED, with the heading that PX4 had at the start. A horizontal state takes two
indices, north and east.
"""

import numpy as np

POSITION = 0  # m
VELOCITY = 2  # m/s
DISTURBANCE = 4  # m/s^2: the aerodynamic acceleration at rest, which the accelerometer measures
TILT_BIAS = 6  # m/s^2: the acceleration due to the error of PX4's roll and pitch
VISUAL_POSITION = 8  # m: the integral of the drift-corrected, derotated flow
CAMERA_YAW = 10  # rad: the true mounting minus `camera_yaw_deg`
LOG_FOCAL_SCALE = 11  # the true focal length over `focal_px`
LOG_FLOW_GAIN = 12  # the network's gain, which the drift correction removes from the integral
FLOW_DELAY = 13  # s, in addition to `flow_delay_s`
LOG_INVERSE_DEPTH = 14  # the height over the mean depth of the scene, above 0 over raised objects
DOWN = 15  # m: the altitude, independent of the floor's level
VELOCITY_DOWN = 16  # m/s
ACCELERATION_BIAS_DOWN = 17  # m/s^2
FLOOR_DOWN = 18  # m: the floor's level. The height is this minus DOWN.
Z_OFFSET = 19  # m: PX4's `z` minus DOWN
VZ_BIAS = 20  # m/s: PX4's `vz` minus VELOCITY_DOWN
VISUAL_DOWN = 21  # m: the integral of the drift-corrected divergence
ACCELEROMETER_BIAS = 22  # m/s^2, horizontal
DRAG_ERROR = 24  # 1/s: the drag per velocity minus its nominal value
STATE_COUNT = 25


def build_vector(values: dict[int, float]) -> np.ndarray:
    """Return a (STATE_COUNT,) array of `values` by index, zero elsewhere."""
    vector = np.zeros(STATE_COUNT)
    vector[list(values)] = list(values.values())
    return vector


def build_pair_jacobian(factors: dict[int, float]) -> np.ndarray:
    """Return the (2, STATE_COUNT) Jacobian of a sum of horizontal states times `factors`."""
    north = build_vector(factors)
    return np.stack([north, np.roll(north, 1)])


# Assumed.
INITIAL_STANDARD_DEVIATIONS = build_pair_jacobian(
    {VELOCITY: 2.0, DISTURBANCE: 1.0, TILT_BIAS: 0.3}
).sum(axis=0) + build_vector(
    {
        CAMERA_YAW: 0.2,
        LOG_FOCAL_SCALE: 0.06,
        LOG_FLOW_GAIN: 0.06,
        FLOW_DELAY: 0.015,
        LOG_INVERSE_DEPTH: 0.04,
        VELOCITY_DOWN: 1.0,
        ACCELERATION_BIAS_DOWN: 0.3,
        VZ_BIAS: 0.03,
        DRAG_ERROR: 0.3,
    }
)
