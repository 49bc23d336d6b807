"""Rotations on Python floats, which are faster than numpy at this size.

The world is NED and the body FRD. Quaternions are Hamilton (w, x, y, z), body to world. A
horizontal vector is one complex number: north + i east, or forward + i right.
"""

import cmath
import math

Quaternion = tuple[float, float, float, float]
Vector = tuple[float, float, float]

GRAVITY_M_S2 = 9.80665


def multiply(a: Quaternion, b: Quaternion) -> Quaternion:
    """Return the Hamilton product `a` * `b`."""
    return (
        a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
        a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2],
        a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
        a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0],
    )


def invert(q: Quaternion) -> Quaternion:
    """Return the inverse of the unit quaternion `q`."""
    return q[0], -q[1], -q[2], -q[3]


def from_rotation_vector(x_rad: float, y_rad: float, z_rad: float) -> Quaternion:
    """Convert a rotation vector, the axis times the angle, to a quaternion."""
    angle_rad = math.hypot(x_rad, y_rad, z_rad)
    scale = math.sin(angle_rad / 2) / angle_rad if angle_rad else 0.5
    return math.cos(angle_rad / 2), scale * x_rad, scale * y_rad, scale * z_rad


def compute_relative_rotation(before: Quaternion, after: Quaternion) -> Vector:
    """Return the body-frame rotation vector in rad from attitude `before` to `after`."""
    w, x, y, z = multiply(invert(before), after)
    sine = math.hypot(x, y, z)
    scale = math.copysign(2 * math.atan2(sine, abs(w)) / sine, w) if sine else 0.0
    return scale * x, scale * y, scale * z


def rotate_body(q: Quaternion, rotation_frd: Vector, scale: float = 1.0) -> Quaternion:
    """Rotate `q` by `scale` times the body-frame rotation vector `rotation_frd`, in rad."""
    x, y, z = rotation_frd
    return multiply(q, from_rotation_vector(scale * x, scale * y, scale * z))


def rotate_yaw(q: Quaternion, yaw_rad: float) -> Quaternion:
    """Rotate `q` by `yaw_rad` about the world's down axis."""
    return multiply(from_rotation_vector(0, 0, yaw_rad), q)


def to_rotation_matrix(q: Quaternion) -> tuple[Vector, Vector, Vector]:
    """Convert `q` to the rows of its body-to-world rotation matrix."""
    w, x, y, z = q
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    )


def to_euler_rad(q: Quaternion) -> Vector:
    """Convert `q` to roll, pitch and yaw."""
    north, east, down = to_rotation_matrix(q)
    pitch_rad = -math.asin(clamp(down[0], -1, 1))
    return math.atan2(down[1], down[2]), pitch_rad, math.atan2(east[0], north[0])


def compute_cos_tilt(q: Quaternion) -> float:
    """Return the cosine of the tilt of `q`, at least 0.1 so that it is a safe divisor."""
    return max(1 - 2 * (q[1] * q[1] + q[2] * q[2]), 0.1)


def compute_horizontal_acceleration_g(q: Quaternion) -> complex:
    """Return the acceleration, north + i east, at attitude `q` while thrust holds the height."""
    w, x, y, z = q
    return -2 * complex(x * z + w * y, y * z - w * x) / compute_cos_tilt(q)


def from_horizontal_acceleration(acceleration_ne_g: complex, yaw_rad: float) -> Quaternion:
    """Return the attitude with heading `yaw_rad` that produces `acceleration_ne_g`."""
    acceleration_fr_g = acceleration_ne_g * cmath.rect(1, -yaw_rad)
    pitch_rad = -math.atan(acceleration_fr_g.real)
    roll_rad = math.atan(acceleration_fr_g.imag * math.cos(pitch_rad))
    return rotate_yaw(rotate_body(from_rotation_vector(0, pitch_rad, 0), (roll_rad, 0, 0)), yaw_rad)


def clamp(value: float, low: float, high: float) -> float:
    """Limit `value` to [low, high]."""
    return min(max(value, low), high)


def clamp_norm(vector: complex, limit: float) -> complex:
    """Scale `vector` down to a magnitude of at most `limit`."""
    return vector if abs(vector) <= limit else vector * (limit / abs(vector))
