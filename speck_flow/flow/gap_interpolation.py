"""Motion-compensated interpolation of the spike counts of lost windows.

The network's state integrates counts. Skipping a window attenuates the state, and repeating one
represents a stationary floor; both would bias the flow.
"""

from collections.abc import Iterator

import numpy as np

from speck_flow.core.signals import SENSOR_PX


def interpolate_counts(
    before: np.ndarray,
    after: np.ndarray,
    step_count: int,
    step_px: np.ndarray,
    unshuffle_factor: int,
) -> Iterator[np.ndarray]:
    """Yield the counts of the `step_count - 1` windows between two received windows.

    Args:
        before: Counts (channel, row, column) of the last window before the gap.
        after: Counts of the first window after the gap.
        step_count: The time from `before` to `after`, in windows.
        step_px: The image translation (x, y) per window.
        unshuffle_factor: The pixel-unshuffle factor of the channels; see `Model.fold`.
    """
    for index in range(1, step_count):
        forward = _translate_counts(before, index * step_px, unshuffle_factor)
        yield forward + index / step_count * (
            _translate_counts(after, (index - step_count) * step_px, unshuffle_factor) - forward
        )


def _translate_counts(
    counts: np.ndarray, shift_px: np.ndarray, unshuffle_factor: int
) -> np.ndarray:
    side = counts.shape[-1]
    image_side = side * unshuffle_factor
    image = counts.reshape(-1, unshuffle_factor, unshuffle_factor, side, side).transpose(
        0, 3, 1, 4, 2
    )
    cells = np.arange(image_side, dtype=np.float32)
    shift_x, shift_y = (
        np.maximum(
            1
            - np.abs(
                (cells - shift * image_side / SENSOR_PX).clip(0, image_side - 1)[:, None] - cells
            ),
            0,
        )
        for shift in shift_px.tolist()
    )
    translated = shift_y @ image.reshape(-1, image_side, image_side) @ shift_x.T
    return (
        translated.reshape(-1, side, unshuffle_factor, side, unshuffle_factor)
        .transpose(0, 2, 4, 1, 3)
        .reshape(counts.shape)
    )
