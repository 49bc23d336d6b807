"""Upsampling of cell flow to pixels, and its colour coding."""

from functools import cache

import numpy as np

from speck_flow.core.signals import SENSOR_PX

FULL_SATURATION_PX_S = 100.0


def upsample_cells(cells: np.ndarray) -> np.ndarray:
    """Interpolate `cells` (..., side, side) bilinearly to pixels (..., 128, 128)."""
    matrix = _build_interpolation_matrix(cells.shape[-1])
    return matrix @ cells @ matrix.T


def colorize_flow(
    flow_px_s: np.ndarray, full_saturation_px_s: float = FULL_SATURATION_PX_S
) -> np.ndarray:
    """Colour-code flow: hue is direction and saturation is speed.

    Args:
        flow_px_s: Flow ((u, v), row, column); u points right and v down.
        full_saturation_px_s: The speed at which saturation reaches 1.

    Returns:
        A uint8 RGB image (row, column, 3).
    """
    u, v = np.nan_to_num(flow_px_s)[..., None]
    # HSV to RGB without matplotlib, whose import would stall the estimator in flight.
    sector = (np.arctan2(v, u) * (3 / np.pi) + np.array([5, 3, 1], np.float32)) % 6
    saturation = np.minimum(np.hypot(u, v) / full_saturation_px_s, 1)
    return (255 * (1 - saturation * np.minimum(sector, 4 - sector).clip(0, 1))).astype(np.uint8)


@cache
def _build_interpolation_matrix(side: int) -> np.ndarray:
    position = (np.arange(SENSOR_PX) + 0.5) * side / SENSOR_PX - 0.5
    distance = np.abs(position.clip(0, side - 1)[:, None] - np.arange(side))
    return np.maximum(1 - distance, 0).astype(np.float32)
