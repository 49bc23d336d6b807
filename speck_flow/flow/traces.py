"""The default model's first stage on the host: least squares on event traces.

A trace, the leaky integral of events, is an image of the floor that obeys brightness constancy:
change = -gradient . flow. Each band keeps a trace and solves that equation for the image's motion:
u and v in pixels per window, then zoom and roll as pixels per window at the image's edge.
"""

from dataclasses import dataclass

import numpy as np

from speck_flow.errors import UserError
from speck_flow.flow.model_format import TraceKey
from speck_flow.flow.trace_filters import (
    IMAGE_SIDE,
    OUTPUT_SIZE,
    RATE_TIME_CONSTANT_WINDOWS,
    ROW_STRIDE,
    apply_filter,
    compute_filter_taps,
    f32,
    jit_kernel,
    preprocess_counts,
)

GRID_SIDE = 16
CELL_COUNT = GRID_SIDE * GRID_SIDE
FILTER_OF_BAND = (0, 1, 2, 0)
UNSIGNED_FILTER = 2  # takes ON plus OFF, where the others take ON minus OFF
LOCAL_BAND = 1  # provides each cell's residual from the global motion
BAND_COUNT = len(FILTER_OF_BAND)
MIN_LEAK = 0.002  # so that a trace without input decays within seconds

NODE_SIDE = 5  # flow and confidence are decoded at nodes, and interpolated between them
NODE_COUNT = NODE_SIDE**2

# Sizes of the concatenated feature groups: each band's motion; each band's contrast, power and
# noise, and the current and running spike rates; per node, the residual (x, y) and a flag that is 1
# unless spikes have ceased; and per node, the logarithms of the contrast and the power.
FEATURE_SIZES = (4 * BAND_COUNT, 3 * BAND_COUNT + 2, 3 * NODE_COUNT, 2 * NODE_COUNT)
STATE_SHAPES = (
    (2, IMAGE_SIDE**2),
    (BAND_COUNT, 3, OUTPUT_SIZE),
    (BAND_COUNT, CELL_COUNT),
    (4, NODE_COUNT),
    (BAND_COUNT, 4),
)

_centers = ((np.arange(GRID_SIDE) - (GRID_SIDE - 1) / 2) / (GRID_SIDE / 2)).astype(f32)
CELL_X, CELL_Y = np.tile(_centers, GRID_SIDE), _centers.repeat(GRID_SIDE)
NODE_POSITIONS = np.linspace(-1, 1, NODE_SIDE, dtype=f32)
CELL_NODE_OFFSETS = (_centers - NODE_POSITIONS[:, None]) / (NODE_POSITIONS[1] - NODE_POSITIONS[0])
_gaussian = np.exp(-(CELL_NODE_OFFSETS**2))
_gaussian /= _gaussian.sum(axis=1, keepdims=True)
NODE_POOLING_WEIGHTS = np.kron(_gaussian, _gaussian)
BORDER_MASK = (np.maximum(abs(CELL_X), abs(CELL_Y)) > 0.9).astype(f32)


@dataclass(frozen=True)
class TraceConstants:
    """The trained constants of the filters and the bands."""

    filters: np.ndarray  # (3, 2): the arguments of `compute_filter_taps`
    # (BANDS, 7): the leak per window and per pixel moved; the noise as fractions of the cell's
    # contrast and of the image's noise, and its minimum; the border weight; the solver's damping.
    bands: np.ndarray

    def to_record(self) -> dict[str, list]:
        """Return the constants as the model file stores them."""
        return {
            TraceKey.FILTERS: self.filters.tolist(),
            TraceKey.BAND_CONSTANTS: self.bands.tolist(),
        }

    @classmethod
    def from_record(cls, record: dict[str, list]) -> "TraceConstants":
        """Parse a `record` written by `to_record`, or raise `UserError`."""
        try:
            filters = np.array(record[TraceKey.FILTERS], float).reshape(max(FILTER_OF_BAND) + 1, 2)
            return cls(
                filters, np.array(record[TraceKey.BAND_CONSTANTS], float).reshape(BAND_COUNT, 7)
            )
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"the model's traces are damaged ({error})", "export it again"
            ) from None


class Traces:
    """Computes the decoder's input features from spike counts.

    Args:
        constants: The trained constants.
        state: Arrays of `STATE_SHAPES`, which each step updates in place; None starts from zero.

    Attributes:
        signed_counts: The last window's ON minus OFF counts (64, 64).
    """

    def __init__(self, constants: TraceConstants, state: list[np.ndarray] | None = None) -> None:
        self.state = state or [np.zeros(shape, f32) for shape in STATE_SHAPES]
        self.signed_counts = np.zeros((IMAGE_SIDE, IMAGE_SIDE), f32)
        taps = np.array([compute_filter_taps(*row) for row in constants.filters.tolist()])
        self._arguments = (
            self.signed_counts.ravel(),
            taps,
            constants.bands.astype(f32),
            *self.state,
        )

    def step(self, counts: np.ndarray, features: np.ndarray) -> None:
        """Fill the flat array `features` from one window's float32 `counts` (polarity, neuron)."""
        _compute_features(counts, features, *self._arguments)


@jit_kernel
def _compute_features(
    counts: np.ndarray,
    features: np.ndarray,
    signed_counts: np.ndarray,
    taps: np.ndarray,
    bands: np.ndarray,
    running_counts: np.ndarray,
    traces: np.ndarray,
    powers: np.ndarray,
    local_residuals: np.ndarray,
    mean_motions: np.ndarray,
) -> None:
    images = preprocess_counts(counts, running_counts, signed_counts)
    changes = [apply_filter(images[int(k == UNSIGNED_FILTER)], taps[k]) for k in range(len(taps))]
    # Fine bands underestimate fast motion, so use the maximum speed over the bands.
    speed_px = np.sqrt(max([u * u + v * v + 0.67 * (z * z + r * r) for u, v, z, r in mean_motions]))
    motions = features[: FEATURE_SIZES[0]].reshape(BAND_COUNT, 4)
    band_features = features[FEATURE_SIZES[0] : FEATURE_SIZES[0] + FEATURE_SIZES[1]]
    for band in range(BAND_COUNT):
        leak, leak_per_px, contrast_fraction, noise_fraction, min_noise, border_weight, damping = (
            bands[band]
        )
        # The trace decays more with distance than with time, so it persists in a hover.
        decay = f32(np.tanh(MIN_LEAK + leak + leak_per_px * speed_px))
        sums = _update_trace(changes[FILTER_OF_BAND[band]], traces[band], decay)
        noise = _apply_noise_weights(
            sums, powers[band], contrast_fraction, noise_fraction, min_noise, border_weight
        )
        motions[band], contrast = _solve_motion(sums, damping)
        band_features[3 * band], band_features[3 * band + 1], band_features[3 * band + 2] = (
            contrast,
            _compute_mean(sums[5]),
            noise,
        )
        if band == LOCAL_BAND:
            _update_local_residuals(sums, motions[band], local_residuals)
    mean_motions += f32(0.4) * (motions - mean_motions)
    band_features[-2], band_features[-1] = (
        _compute_mean(counts.ravel()),
        _compute_mean(running_counts.ravel()) / RATE_TIME_CONSTANT_WINDOWS,
    )
    maps = features[-5 * NODE_COUNT :].reshape(5, NODE_COUNT)
    for i in range(NODE_COUNT):
        maps[0, i], maps[1, i] = local_residuals[0, i], local_residuals[1, i]
        maps[2, i] = band_features[-1] / (band_features[-1] + f32(1e-4))
        maps[3, i], maps[4, i] = (
            np.log(local_residuals[2, i] + f32(1e-3)),
            np.log(local_residuals[3, i] + f32(1e-3)),
        )


@jit_kernel
def _compute_mean(values: np.ndarray) -> np.float32:
    total = f32(0)
    for i in range(len(values)):
        total += values[i]
    return total / len(values)


@jit_kernel
def _update_trace(change: np.ndarray, trace: np.ndarray, decay: np.float32) -> np.ndarray:
    """Add `change` to `trace`. Return each cell's products xx, yy, xy, xt, yt and tt."""
    terms = np.empty((3, OUTPUT_SIZE), f32)
    for k in range(3):
        for i in range(OUTPUT_SIZE):
            step = change[k, i] - decay * trace[k, i]
            terms[k, i] = trace[k, i] + f32(0.5) * step if k else step
            trace[k, i] += step
    sums, pairs = np.empty((6, CELL_COUNT), f32), np.empty(OUTPUT_SIZE, f32)
    for k, (left, right) in enumerate(((1, 1), (2, 2), (1, 2), (1, 0), (2, 0), (0, 0))):
        a, b = terms[left], terms[right]
        for row in range(GRID_SIDE):
            first = np.uint32(2 * row * ROW_STRIDE)
            for column in range(2 * GRID_SIDE):
                j = first + np.uint32(column)
                pairs[row * 2 * GRID_SIDE + column] = (
                    a[j] * b[j] + a[j + ROW_STRIDE] * b[j + ROW_STRIDE]
                )
        for cell in range(CELL_COUNT):
            sums[k, cell] = pairs[2 * cell] + pairs[2 * cell + 1]
    return sums


@jit_kernel
def _apply_noise_weights(
    sums: np.ndarray,
    power: np.ndarray,
    contrast_fraction: float,
    noise_fraction: float,
    min_noise: float,
    border_weight: float,
) -> np.float32:
    """Divide each cell's `sums` by its noise, and return the mean noise."""
    weight = np.empty(CELL_COUNT, f32)
    for cell in range(CELL_COUNT):
        weight[cell] = power[cell] + contrast_fraction * (sums[0, cell] + sums[1, cell])
        power[cell] += f32(0.15) * (sums[5, cell] - power[cell])
    noise = _compute_mean(weight)
    noise_floor = f32(noise_fraction * noise + min_noise)
    for cell in range(CELL_COUNT):
        weight[cell] = (f32(1) + (border_weight - f32(1)) * BORDER_MASK[cell]) / (
            weight[cell] + noise_floor
        )
    for k in range(6):
        for cell in range(CELL_COUNT):
            sums[k, cell] *= weight[cell]
    return noise


@jit_kernel
def _solve_motion(sums: np.ndarray, damping: float) -> tuple[np.ndarray, float]:
    """Return the least-squares motion (u, v, zoom, roll) of `sums`, and their mean contrast."""
    xx, yy, xy, xt, yt = sums[0], sums[1], sums[2], sums[3], sums[4]
    rows = np.empty((14, CELL_COUNT), f32)
    for i in range(CELL_COUNT):
        x, y = CELL_X[i], CELL_Y[i]
        uz, vz = x * xx[i] + y * xy[i], x * xy[i] + y * yy[i]
        ur, vr = x * xy[i] - y * xx[i], x * yy[i] - y * xy[i]
        rows[0, i], rows[1, i], rows[2, i], rows[3, i], rows[4, i] = xx[i], xy[i], uz, ur, -xt[i]
        rows[5, i], rows[6, i], rows[7, i], rows[8, i] = yy[i], vz, vr, -yt[i]
        rows[9, i], rows[10, i], rows[11, i] = (
            x * uz + y * vz,
            x * ur + y * vr,
            -x * xt[i] - y * yt[i],
        )
        rows[12, i], rows[13, i] = x * vr - y * ur, y * xt[i] - x * yt[i]
    normal, row = np.empty((5, 5)), 0
    for i in range(4):
        for j in range(i, 5):
            normal[i, j] = normal[j, i] = _compute_mean(rows[row])
            row += 1
    contrast = normal[0, 0] + normal[1, 1]
    for i in range(4):
        normal[i, i] += damping + contrast * (0.002 if i < 2 else 0.012)
    for i in range(4):  # Gauss-Jordan: cheaper than the overhead of a LAPACK call
        for other in range(4):
            ratio = normal[other, i] / normal[i, i] * (other != i)
            for j in range(5):
                normal[other, j] -= ratio * normal[i, j]
    return np.array([normal[i, 4] / normal[i, i] for i in range(4)]), contrast


@jit_kernel
def _update_local_residuals(
    sums: np.ndarray, motion: np.ndarray, local_residuals: np.ndarray
) -> None:
    u0, v0, zoom, roll = motion
    current = np.empty((4, CELL_COUNT), f32)
    for i in range(CELL_COUNT):
        u, v = u0 + zoom * CELL_X[i] - roll * CELL_Y[i], v0 + zoom * CELL_Y[i] + roll * CELL_X[i]
        current[0, i] = f32(-4) * (sums[3, i] + sums[0, i] * u + sums[2, i] * v)
        current[1, i] = f32(-4) * (sums[4, i] + sums[2, i] * u + sums[1, i] * v)
        current[2, i], current[3, i] = sums[0, i] + sums[1, i], sums[5, i]
    for node in range(NODE_COUNT):
        a = b = c = d = f32(0)
        for i in range(CELL_COUNT):
            weight = NODE_POOLING_WEIGHTS[node, i]
            a, b = a + weight * current[0, i], b + weight * current[1, i]
            c, d = c + weight * current[2, i], d + weight * current[3, i]
        for k, value in enumerate((a, b, c, d)):
            local_residuals[k, node] += f32(0.15) * (value - local_residuals[k, node])
