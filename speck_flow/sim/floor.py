"""Procedural floors: square reflectance textures that tile seamlessly."""

from collections.abc import Callable
from typing import Any

import numpy as np

from speck_flow.errors import UserError

TEXELS = 768
TEXEL_M = 0.005

Rng = np.random.Generator


def make_floor(name: str, rng: Rng) -> np.ndarray:
    """Sample the reflectance (TEXELS, TEXELS) of the pattern `name`, a key of `PATTERNS`."""
    if name not in PATTERNS:
        raise UserError(f"there is no floor {name!r}", f"choose one of: {', '.join(PATTERNS)}")
    return np.exp(PATTERNS[name](rng)).astype(np.float32)


def blur(image: np.ndarray, sigma_texels: float) -> np.ndarray:
    """Apply a periodic Gaussian blur of `sigma_texels` to `image` (TEXELS, TEXELS)."""
    return _apply_filter(
        image, np.exp(-2 * (np.pi * sigma_texels * _compute_frequency_grid()) ** 2)
    )


def _compute_frequency_grid() -> np.ndarray:
    return np.hypot(np.fft.fftfreq(TEXELS)[:, None], np.fft.rfftfreq(TEXELS)).astype(np.float32)


def _apply_filter(image: np.ndarray, gain: np.ndarray) -> np.ndarray:
    from scipy import fft  # float32 with any numpy; lazy, as nodes import PATTERNS

    return fft.irfft2(fft.rfft2(image) * gain).astype(np.float32)


def _sample_noise(rng: Rng, gain: np.ndarray) -> np.ndarray:
    image = _apply_filter(rng.standard_normal((TEXELS, TEXELS), np.float32), gain)
    return (image - image.mean()) / image.std()


def _sample_power_law_noise(rng: Rng, slope: float, largest_m: float = 0.5) -> np.ndarray:
    return _sample_noise(rng, np.hypot(_compute_frequency_grid(), TEXEL_M / largest_m) ** -slope)


def _sample_speckle(rng: Rng, size_m: float) -> np.ndarray:
    return _sample_noise(
        rng, np.exp(-2 * (np.pi * size_m / TEXEL_M * _compute_frequency_grid()) ** 2)
    )


def _draw_rectangles(
    rng: Rng, rows: int, columns: int, stagger: bool, shade_std: float
) -> np.ndarray:
    """Draw rectangles of random log reflectance, with dark joints."""
    y, x = np.indices((TEXELS, TEXELS))
    row, down = np.divmod(y * rows, TEXELS)
    x = x + stagger * rng.integers(TEXELS, size=rows)[row]
    column, across = np.divmod(x % TEXELS * columns, TEXELS)
    joint = (down < 1.5 * rows) | (across < 1.5 * columns)
    return rng.normal(0, shade_std, (rows, columns))[row, column] - rng.uniform(0.7, 1.3) * joint


def _draw_random_shapes(
    rng: Rng, radii: np.ndarray, shade_std: float, aspect_ratio: float = 1
) -> np.ndarray:
    """Draw opaque, overlapping ellipses and boxes."""
    image = np.zeros((TEXELS, TEXELS), np.float32)
    for radius in radii:
        span = np.arange(-int(1.5 * radius) - 1, int(1.5 * radius) + 2)
        rotated = (span[:, None] * 1j + span) * np.exp(1j * rng.uniform(0, np.pi))
        along, across = (
            np.abs(rotated.real),
            np.abs(rotated.imag) * rng.uniform(1, 2) * aspect_ratio,
        )
        distance = np.hypot(along, across) if rng.random() < 0.5 else np.maximum(along, across)
        y, x = np.nonzero(distance < radius)
        top, left = rng.integers(TEXELS, size=2)
        image[(y + top) % TEXELS, (x + left) % TEXELS] = rng.normal(0, shade_std)
    return image


def _generate_carpet(rng: Rng) -> np.ndarray:
    tufts = rng.uniform(0.2, 0.3) * _sample_speckle(rng, rng.uniform(0.006, 0.014))
    return tufts + 0.2 * _sample_power_law_noise(rng, 1.2)


def _generate_planks(rng: Rng) -> np.ndarray:
    anisotropic_frequency = np.hypot(np.fft.fftfreq(TEXELS)[:, None], 6 * np.fft.rfftfreq(TEXELS))
    grain = _sample_noise(rng, 1 / np.hypot(anisotropic_frequency, 0.04) ** 1.5)
    rows, columns = int(rng.integers(20, 36)), int(rng.integers(4, 8))
    return _draw_rectangles(rng, rows, columns, True, 0.3) + 0.18 * grain


def _generate_tiles(rng: Rng) -> np.ndarray:
    count = int(rng.integers(10, 22))
    return _draw_rectangles(rng, count, count, False, 0.2) + 0.08 * _sample_power_law_noise(
        rng, 1.2
    )


def _generate_stains(rng: Rng) -> np.ndarray:
    spots = _sample_speckle(rng, rng.uniform(0.015, 0.03)) > rng.uniform(1.3, 1.7)
    return 0.05 * _sample_power_law_noise(rng, 1.3) - rng.uniform(0.6, 1.1) * spots


def _generate_fractal(rng: Rng) -> np.ndarray:
    return rng.uniform(0.2, 0.7) * _sample_power_law_noise(
        rng, rng.uniform(0.6, 1.8), rng.uniform(0.08, 0.8)
    )


def _generate_leaves(rng: Rng) -> np.ndarray:
    radii = np.minimum(rng.uniform(3, 9) / np.sqrt(rng.uniform(0, 1, 3000)), 70)
    return _draw_random_shapes(rng, radii, rng.uniform(0.25, 0.7))


def _generate_shapes(rng: Rng) -> np.ndarray:
    radii = rng.uniform(6, rng.uniform(15, 50), rng.integers(60, 400))
    return _draw_random_shapes(rng, radii, rng.uniform(0.5, 1.1)) + rng.uniform(
        0, 0.1
    ) * _sample_power_law_noise(rng, 1.3)


def _generate_lines(rng: Rng) -> np.ndarray:
    radii = rng.uniform(30, 110, rng.integers(40, 250))
    return _draw_random_shapes(rng, radii, rng.uniform(0.6, 1.1), aspect_ratio=rng.uniform(8, 30))


def _generate_bricks(rng: Rng) -> np.ndarray:
    rows, columns = rng.integers(8, 48, 2)
    wall = _draw_rectangles(rng, rows, columns, rng.random() < 0.5, rng.uniform(0.1, 0.7))
    return wall + rng.uniform(0, 0.2) * _sample_power_law_noise(rng, 1.0)


def _generate_blank(rng: Rng) -> np.ndarray:
    return np.zeros((TEXELS, TEXELS))


# Flights and evaluation use patterns that are held out from training.
TEST_FLOORS = ("carpet", "planks", "tiles", "stains")
TRAINING_FLOORS = ("fractal", "leaves", "shapes", "lines", "bricks")
PATTERNS: dict[str, Callable[[Rng], np.ndarray]] = {
    "carpet": _generate_carpet,
    "planks": _generate_planks,
    "tiles": _generate_tiles,
    "stains": _generate_stains,
    "fractal": _generate_fractal,
    "leaves": _generate_leaves,
    "shapes": _generate_shapes,
    "lines": _generate_lines,
    "bricks": _generate_bricks,
    "blank": _generate_blank,
}


def is_platform(distance_m: Any) -> Any:
    """Return whether `distance_m` (a number or an array) along either axis lies on a platform.

    Platforms are squares of half the floor's period, and one is centered on the origin.
    """
    return (distance_m / (TEXEL_M * TEXELS) + 0.25) % 1 < 0.5
