"""Kernels that align an event frame with the floor's gradient map, and add it to the map.

Positions are complex numbers x + iy, in cells from the centre. A pose (scale, offset) maps image
position x to scale * x + offset on the map. The frame is resampled onto the map's rows, so that the
remaining operations are flat float32 loops, which vectorise.
"""

import numba
import numpy as np

from speck_flow.flow.trace_filters import f32, jit_kernel

IMAGE_SIDE = 64
MAP_SIDE = 128
# Tuned in simulation.
CORRECTION_GAIN = 0.6
MIN_CORRELATION = 0.25  # of an event frame with the map's prediction
MAX_CORRECTION_CELLS = 1.0

Pose = tuple[complex, complex]


def create_gradient_map() -> np.ndarray:
    """Return zeroed sums xx, xy, yy, xt and yt of displacements (x, y) and event counts t."""
    return np.zeros((5, MAP_SIDE, MAP_SIDE), f32)


@jit_kernel
def add_event_frame(sums: np.ndarray, event_frame: np.ndarray, start: Pose, end: Pose) -> Pose:
    """Align an event frame with the map, and add it to the map.

    Args:
        sums: The gradient map (5, MAP_SIDE, MAP_SIDE), updated in place.
        event_frame: ON minus OFF event counts (IMAGE_SIDE, IMAGE_SIDE).
        start: The pose at the start of the frame.
        end: The pose at the end of the frame.

    Returns:
        The pose error in the image frame: zoom + i roll, and the shift in cells.
    """
    scale, offset = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2
    motion = (end[0] - start[0]) / scale, end[1] - start[1]
    half_extent = IMAGE_SIDE / 2 * (abs(scale.real) + abs(scale.imag))
    top = max(int(MAP_SIDE / 2 + offset.imag - half_extent), 0)
    row_count = min(int(MAP_SIDE / 2 + offset.imag + half_extent) + 1, MAP_SIDE) - top
    corner = complex(-MAP_SIDE / 2, top - MAP_SIDE / 2) - offset  # from the image's centre
    region = sums.reshape(5, -1), top * MAP_SIDE, row_count * MAP_SIDE
    image = _smooth_frame(event_frame)

    measured, valid = _resample_image(image, row_count, corner / scale, 1 / scale)
    predicted, certainty = _predict_frame(*region, corner, *motion, valid)
    zoom, shift = _estimate_misalignment(measured, predicted, certainty, corner)
    scale *= 1 + zoom
    measured, valid = _resample_image(image, row_count, (corner - shift) / scale, 1 / scale)
    _accumulate_frame(*region, corner, *motion, measured, valid)
    return zoom, shift / scale


@jit_kernel
def _smooth_frame(event_frame: np.ndarray) -> np.ndarray:
    """Return the frame smoothed, flattened and zero-mean. The border cells are invalid."""
    flat = event_frame.reshape(-1)
    mean = f32(flat.sum() / len(flat))
    horizontal, smoothed = np.zeros_like(flat), np.zeros_like(flat)
    for i in range(len(flat) - 2):
        horizontal[i + 1] = flat[i] + f32(2) * flat[i + 1] + flat[i + 2] - f32(4) * mean
    for i in range(len(flat) - 2 * IMAGE_SIDE):
        smoothed[i + IMAGE_SIDE] = (
            horizontal[i] + f32(2) * horizontal[i + IMAGE_SIDE] + horizontal[i + 2 * IMAGE_SIDE]
        )
    return smoothed


@jit_kernel
def _resample_image(
    image: np.ndarray, row_count: int, first: complex, step: complex
) -> tuple[np.ndarray, np.ndarray]:
    """Sample `image` at first + step * (column + i row). Also return a validity mask."""
    measured, valid = np.zeros(row_count * MAP_SIDE, f32), np.zeros(row_count * MAP_SIDE, f32)
    one, row_stride = np.uint32(1), np.uint32(IMAGE_SIDE)
    for row in range(row_count):
        start = first + 1j * row * step + (IMAGE_SIDE - 1) / 2 * (1 + 1j)
        left, right = 0.0, MAP_SIDE - 1.0
        for origin, delta in (start.real, step.real), (start.imag, step.imag):
            increment = np.copysign(max(abs(delta), 1e-9), delta)
            near, far = (1 - origin) / increment, (IMAGE_SIDE - 2 - origin) / increment
            left, right = max(left, min(near, far)), min(right, max(near, far))
        if left > right:
            continue
        for column in range(np.uint32(np.ceil(left)), np.uint32(right + 1)):
            x = f32(start.real) + f32(column) * f32(step.real)
            y = f32(start.imag) + f32(column) * f32(step.imag)
            j, i = np.uint32(x), np.uint32(y)
            cell, fraction_x = i * row_stride + j, x - f32(j)
            upper = image[cell] + fraction_x * (image[cell + one] - image[cell])
            cell += row_stride
            lower = image[cell] + fraction_x * (image[cell + one] - image[cell])
            index = np.uint32(row * MAP_SIDE) + column
            measured[index], valid[index] = upper + (y - f32(i)) * (lower - upper), 1
    return measured, valid


@numba.njit(inline="always")
def _compute_position(index: int, corner: complex) -> tuple[np.float32, np.float32]:
    column, row = (
        np.int32(index & (MAP_SIDE - 1)),
        np.int32(np.uint32(index) // np.uint32(MAP_SIDE)),
    )
    return f32(column) + f32(corner.real), f32(row) + f32(corner.imag)


@numba.njit(inline="always")
def _compute_displacement(
    index: int, corner: complex, zoom_roll: complex, shift: complex
) -> tuple[np.float32, np.float32]:
    x, y = _compute_position(index, corner)
    zoom, roll = f32(zoom_roll.real), f32(zoom_roll.imag)
    return f32(shift.real) + zoom * x - roll * y, f32(shift.imag) + zoom * y + roll * x


@numba.njit(inline="always")
def _slice_map(sums: np.ndarray, first: int, size: int) -> tuple[np.ndarray, ...]:
    region = slice(first, first + size)
    return sums[0][region], sums[1][region], sums[2][region], sums[3][region], sums[4][region]


@jit_kernel
def _predict_frame(
    sums: np.ndarray,
    first: int,
    size: int,
    corner: complex,
    zoom_roll: complex,
    shift: complex,
    valid: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame that the map predicts for a motion, and each cell's certainty, 0 to 1."""
    predicted, certainty = np.empty(size, f32), np.empty(size, f32)
    xx, xy, yy, xt, yt = _slice_map(sums, first, size)
    for i in range(size):
        trace = xx[i] + yy[i]
        damping = f32(0.03) * trace + f32(1e-3)
        a, b, c = xx[i] + damping, xy[i], yy[i] + damping
        u, v = _compute_displacement(i, corner, zoom_roll, shift)
        predicted[i] = (u * (c * xt[i] - b * yt[i]) + v * (a * yt[i] - b * xt[i])) / (a * c - b * b)
        certainty[i] = valid[i] * trace / (trace + f32(1))
    return predicted, certainty


@jit_kernel
def _estimate_misalignment(
    measured: np.ndarray, predicted: np.ndarray, certainty: np.ndarray, corner: complex
) -> Pose:
    """Take one Gauss-Newton step on shift, zoom and roll. The fifth unknown is the contrast."""
    size = len(measured) - 2 * MAP_SIDE
    terms = np.empty((6, size), f32)
    along_x, along_y, radial, tangential = terms[0], terms[1], terms[2], terms[3]
    prediction, events = terms[4], terms[5]
    for i in range(size):
        center = i + MAP_SIDE
        weight = np.sqrt(certainty[center])
        dx = f32(0.5) * weight * (predicted[center + 1] - predicted[center - 1])
        dy = f32(0.5) * weight * (predicted[center + MAP_SIDE] - predicted[i])
        x, y = _compute_position(center, corner)
        along_x[i], along_y[i] = dx, dy
        radial[i], tangential[i] = (
            (dx * x + dy * y) * f32(2 / IMAGE_SIDE),
            (dy * x - dx * y) * f32(2 / IMAGE_SIDE),
        )
        prediction[i], events[i] = weight * predicted[center], weight * measured[center]
    normal = np.empty((6, 6))
    for i in range(6):
        for j in range(i + 1):
            normal[i, j] = normal[j, i] = np.dot(terms[i], terms[j])
    if normal[4, 5] <= MIN_CORRELATION * np.sqrt(normal[4, 4] * normal[5, 5]):
        return 0j, 0j
    damping = 0.02 * (normal[0, 0] + normal[1, 1]) + 1e-9  # stripes constrain only one axis
    for i in range(4):
        normal[i, i] += damping
    error = np.linalg.solve(normal[:5, :5], normal[:5, 5])
    zoom, shift = complex(error[2], error[3]), complex(error[0], error[1])
    gain = CORRECTION_GAIN / max(
        error[4], CORRECTION_GAIN * max(abs(zoom), abs(shift)) / MAX_CORRECTION_CELLS, 1e-9
    )
    return gain * zoom / (IMAGE_SIDE / 2), gain * shift


@jit_kernel
def _accumulate_frame(
    sums: np.ndarray,
    first: int,
    size: int,
    corner: complex,
    zoom_roll: complex,
    shift: complex,
    measured: np.ndarray,
    valid: np.ndarray,
) -> None:
    xx, xy, yy, xt, yt = _slice_map(sums, first, size)
    for i in range(size):
        u, v = _compute_displacement(i, corner, zoom_roll, shift)
        u, v = valid[i] * u, valid[i] * v
        xx[i] += u * u
        xy[i] += u * v
        yy[i] += v * v
        xt[i] += u * measured[i]
        yt[i] += v * measured[i]
