"""Band-pass filters from the encoder's counts to brightness changes and their exact derivatives.

Images are flattened with zero padding between rows, and stored as four polyphase components (even
and odd rows and columns). A stride-2 filter is then one loop with fixed offsets, which vectorises.
"""

import numba
import numpy as np

UNSHUFFLE_FACTOR = 4  # a cell's 32 channels are 4x4 pooled pixels of each polarity
IMAGE_SIDE = 64
OUTPUT_SIDE = IMAGE_SIDE // 2  # filter outputs per side
TAP_COUNT = 7  # on each side of an output sample
MARGIN = TAP_COUNT // 2
ROW_STRIDE = OUTPUT_SIDE + MARGIN + 1
OUTPUT_SIZE = OUTPUT_SIDE * ROW_STRIDE
PADDED_SIZE = OUTPUT_SIZE + 2 * MARGIN * ROW_STRIDE
RATE_TIME_CONSTANT_WINDOWS = 50  # of the running count that detects hot pixels

f32 = np.float32
# Without inlining, a function is compiled twice with different summation orders, and the compiling
# process would call a different copy than the processes that load it from the cache.
jit_kernel = numba.njit(cache=True, fastmath=True, forceinline=True, error_model="numpy")

_i, _j, _row, _column = np.indices(
    (
        UNSHUFFLE_FACTOR,
        UNSHUFFLE_FACTOR,
        IMAGE_SIDE // UNSHUFFLE_FACTOR,
        IMAGE_SIDE // UNSHUFFLE_FACTOR,
    )
).reshape(4, -1)
_y, _x = UNSHUFFLE_FACTOR * _row + _i, UNSHUFFLE_FACTOR * _column + _j
IMAGE_INDEX = (_y * IMAGE_SIDE + _x).astype(np.uint16)
POLYPHASE_INDEX = (
    (_x % 2 * 2 + _y % 2) * PADDED_SIZE + (_y // 2 + MARGIN) * ROW_STRIDE + _x // 2
).astype("u2")


def compute_filter_taps(sigma_px: float, gaussian_fraction: float) -> np.ndarray:
    """Compute the separable taps of a Laplacian of Gaussian plus a fraction of the Gaussian.

    The 2D filter is gaussian(x) ricker(y) + ricker(x) gaussian(y).

    Args:
        sigma_px: The Gaussian's standard deviation, in sensor pixels.
        gaussian_fraction: The weight of the Gaussian that is added to the Ricker wavelet.

    Returns:
        Taps ((gaussian, ricker), (value, slope), distance from the output sample).
    """
    step_px = 0.05
    x_px = np.arange(1, 2 * TAP_COUNT, 2) + step_px * np.arange(-3, 4)[:, None]
    gaussian = np.exp(-0.5 * (x_px / sigma_px) ** 2) * np.cos(np.pi * x_px / (4 * TAP_COUNT)) ** 2
    gaussian /= 2 * gaussian[3].sum()
    curvature = np.gradient(np.gradient(gaussian, step_px, axis=0), step_px, axis=0)
    ricker = curvature / (2 * curvature[3].clip(max=0).sum()) * 0.5 + gaussian_fraction * gaussian
    return np.array([[f[3], (f[2] - f[4]) / (2 * step_px)] for f in (gaussian, ricker)], f32)


@jit_kernel
def preprocess_counts(
    counts: np.ndarray, running_counts: np.ndarray, signed_counts: np.ndarray
) -> np.ndarray:
    """Suppress hot pixels and balance the two polarities.

    Args:
        counts: One window's counts (polarity, neuron).
        running_counts: Leaky sums of the counts (polarity, neuron), updated in place.
        signed_counts: Receives ON minus OFF as a flattened 64x64 image.

    Returns:
        ON minus OFF and ON plus OFF, each in polyphase layout: (2, 4 * PADDED_SIZE).
    """
    means = np.empty(2, f32)
    for polarity in range(2):
        total = f32(0)
        for i in range(IMAGE_SIDE**2):
            running_counts[polarity, i] = (
                f32(1 - 1 / RATE_TIME_CONSTANT_WINDOWS) * running_counts[polarity, i]
                + counts[polarity, i]
            )
            total += running_counts[polarity, i]
        means[polarity] = total / IMAGE_SIDE**2
    corrected = np.empty((2, IMAGE_SIDE**2), f32)
    for polarity in range(2):
        balance = f32(min((means.mean() + 0.05) / (means[polarity] + 0.05), 2))
        inverse_limit = f32(1 / (4 * means[polarity] + 0.3 * RATE_TIME_CONSTANT_WINDOWS))
        for i in range(IMAGE_SIDE**2):
            gain = min(max(f32(2) - running_counts[polarity, i] * inverse_limit, f32(0)), f32(1))
            corrected[polarity, i] = counts[polarity, i] * gain * balance
    phases = np.zeros((2, 4 * PADDED_SIZE), f32)
    for i in range(IMAGE_SIDE**2):
        off, on = corrected[0, i], corrected[1, i]
        signed_counts[IMAGE_INDEX[i]] = phases[0, POLYPHASE_INDEX[i]] = on - off
        phases[1, POLYPHASE_INDEX[i]] = on + off
    return phases


@jit_kernel
def apply_filter(image: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Filter a polyphase `image` with `taps`. Return rows of value, d/dx, d/dy and scratch."""
    phases = image.reshape(2, 2, PADDED_SIZE)
    outputs = np.zeros((4, OUTPUT_SIZE), f32)
    for vertical in range(2):
        columns = np.zeros((2, 2, OUTPUT_SIZE + 2 * MARGIN), f32)
        for x in range(2):
            value, slope = columns[0, x, MARGIN:], columns[1, x, MARGIN:]
            _accumulate_convolution(
                phases[x, 0], phases[x, 1], ROW_STRIDE, taps[vertical], value, slope
            )
        _accumulate_convolution(
            columns[0, 0], columns[0, 1], 1, taps[1 - vertical], outputs[0], outputs[1]
        )
        _accumulate_convolution(
            columns[1, 0], columns[1, 1], 1, taps[1 - vertical], outputs[2], outputs[3]
        )
    return outputs


@numba.njit(inline="always")
def _accumulate_convolution(
    even: np.ndarray,
    odd: np.ndarray,
    stride: int,
    taps: np.ndarray,
    value: np.ndarray,
    slope: np.ndarray,
) -> None:
    """Output i lies between even[i + MARGIN * stride] and the odd sample of the same index."""
    v0, v1, v2, v3, v4, v5, v6 = taps[0]
    s0, s1, s2, s3, s4, s5, s6 = taps[1]
    for i in range(OUTPUT_SIZE):
        a0, a2, a4, a6 = even[i + 3 * stride], even[i + 2 * stride], even[i + stride], even[i]
        a1, a3, a5 = odd[i + 2 * stride], odd[i + stride], odd[i]
        b0, b2 = odd[i + 3 * stride], odd[i + 4 * stride]
        b4, b6 = odd[i + 5 * stride], odd[i + 6 * stride]
        b1, b3, b5 = even[i + 4 * stride], even[i + 5 * stride], even[i + 6 * stride]
        inner = v0 * (b0 + a0) + v1 * (b1 + a1) + v2 * (b2 + a2)
        value[i] += inner + v3 * (b3 + a3) + v4 * (b4 + a4) + v5 * (b5 + a5) + v6 * (b6 + a6)
        inner = s0 * (b0 - a0) + s1 * (b1 - a1) + s2 * (b2 - a2)
        slope[i] += inner + s3 * (b3 - a3) + s4 * (b4 - a4) + s5 * (b5 - a5) + s6 * (b6 - a6)
