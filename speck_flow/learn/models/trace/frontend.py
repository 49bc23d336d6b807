"""The default model's encoder and trace constants, as one parameter vector for black-box search.

Neither has a useful gradient: the error that the encoder adds is noise in its spike timing.
"""

import numpy as np

from speck_flow.chip.encoder import Encoder, Layer
from speck_flow.flow.trace_filters import UNSHUFFLE_FACTOR
from speck_flow.flow.traces import BAND_COUNT, TraceConstants

THRESHOLD = 120
# A neuron's 4x4 receptive field: the central 2x2 (0), edge neighbors (1) and corners (2).
RING_INDEX = np.array([[2, 1, 1, 2], [1, 0, 0, 1], [1, 0, 0, 1], [2, 1, 1, 2]])
# Rounded from earlier searches.
INITIAL_FILTERS = np.array([[3.3, -0.16], [7.4, 0.39], [3.9, 0.13]])
INITIAL_BANDS = np.array(
    [
        [0.001, 0.036, 0.1, 0.72, 0.0002, 0.94, 0.00085],
        [0.018, 0.16, 0.25, 0.21, 6.4e-05, 0.6, 8.6e-05],
        [0.0068, 0.91, 0.038, 1.7, 0.0028, 0.46, 0.00012],
        [0.011, 0.38, 0.045, 9.8, 0.00027, 1.0, 0.0013],
    ]
)
# The parameters are offsets from the initial values, scaled to similar sensitivities.
ENCODER_PARAMETER_COUNT = 7
PARAMETER_COUNT = ENCODER_PARAMETER_COUNT + INITIAL_FILTERS.size + INITIAL_BANDS.size


def build_trace_constants(parameters: np.ndarray) -> TraceConstants:
    """Return the trace constants that `parameters` (PARAMETER_COUNT,) encode."""
    filters, bands = np.split(parameters[ENCODER_PARAMETER_COUNT:], [INITIAL_FILTERS.size])
    width, mean_fraction = filters.reshape(-1, 2).T
    sigma_px = INITIAL_FILTERS[:, 0] * np.exp(0.4 * width)
    return TraceConstants(
        np.stack([sigma_px, INITIAL_FILTERS[:, 1] + 0.2 * mean_fraction], 1),
        INITIAL_BANDS * np.exp(bands.reshape(BAND_COUNT, -1) * [1.5, 1, 2, 2, 2, 1.5, 2]),
    )


def build_learned_encoder(parameters: np.ndarray) -> Encoder:
    """Return the encoder that `parameters` (PARAMETER_COUNT,) encode.

    It is symmetric under rotation, and under a polarity swap, which the chip may apply.
    """
    relative_weights = np.array([0.9, 0, 0, 0, 0, 0]) + parameters[:6] * [
        0.3,
        0.1,
        0.1,
        0.4,
        0.1,
        0.1,
    ]
    same, opposite = (
        np.round(THRESHOLD * relative_weights.clip(-1, 1)).astype(np.int8).reshape(2, 3)
    )
    threshold_low = -max(round(0.2 * THRESHOLD * np.exp(2 * parameters[6])), 1)
    return _build_unshuffled_encoder(
        np.array([[same, opposite], [opposite, same]])[..., RING_INDEX], threshold_low
    )


def build_thinned_pooling(spikes_per_event: float) -> Encoder:
    """Return the baseline encoder: fixed 2x2 pooling that emits `spikes_per_event` (0 to 1)."""
    kernel = (
        np.eye(2, dtype=np.int8)[..., None, None]
        * round(THRESHOLD * spikes_per_event)
        * (RING_INDEX == 0)
    )
    return _build_unshuffled_encoder(kernel, -1)


def _build_unshuffled_encoder(kernel: np.ndarray, threshold_low: int) -> Encoder:
    """Apply `kernel` (2, 2, 4, 4) at stride 2, with output 32x16x16 in `pixel_unshuffle` order."""
    weight = np.zeros(
        (
            2,
            UNSHUFFLE_FACTOR,
            UNSHUFFLE_FACTOR,
            2,
            2 * UNSHUFFLE_FACTOR + 2,
            2 * UNSHUFFLE_FACTOR + 2,
        ),
        np.int8,
    )
    for row, column in np.ndindex(UNSHUFFLE_FACTOR, UNSHUFFLE_FACTOR):
        weight[:, row, column, :, 2 * row : 2 * row + 4, 2 * column : 2 * column + 4] = kernel
    layer = Layer(
        weight.reshape(-1, *weight.shape[3:]),
        2 * UNSHUFFLE_FACTOR,
        1,
        THRESHOLD,
        max(threshold_low, -30_000),
    )
    return Encoder((layer,))
