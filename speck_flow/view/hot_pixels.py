"""Detects hot pixels, and adds them to a file for the chip's `hot_pixel_file`."""

from collections import deque
from collections.abc import Collection
from pathlib import Path

import numpy as np
from scipy.ndimage import rank_filter

from speck_flow.chip.config import read_hot_pixels
from speck_flow.core.files import check_output_path, write_atomically
from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError

# All assumed
INTERVAL_US = 500_000
MIN_INTERVALS, MAX_INTERVALS = 2, 4
MIN_RATE_HZ = 20.0
MIN_NEIGHBOUR_RATIO = 5.0
NEIGHBOURHOOD_PX = 5
NEIGHBOUR_RANK = -4  # an edge covers at least 5 of the 25 pixels, a cluster of hot ones at most 3

MASK_HEADER = b"# Hot pixels for speck_flow, one `x y` per line\n"
MAX_MASK_BYTES = 2**20


class HotPixelDetector:
    """Finds the pixels that fire in every interval at a multiple of their neighbours' rate.

    Attributes:
        pixels: The (x, y) of the hot pixels, or None until `MIN_INTERVALS` have been counted.
    """

    def __init__(self) -> None:
        self.pixels: list[tuple[int, int]] | None = None
        self._rates_hz: deque[np.ndarray] = deque(maxlen=MAX_INTERVALS)
        self._counts = np.zeros((SENSOR_PX, SENSOR_PX))
        self._elapsed_us = 0

    def add_counts(self, counts: np.ndarray, span_us: int) -> None:
        """Add the event `counts` (polarity, row, column) of the next `span_us`."""
        self._counts += counts.sum(axis=0)
        self._elapsed_us += span_us
        if self._elapsed_us < INTERVAL_US:
            return
        self._rates_hz.append(self._counts * 1e6 / self._elapsed_us)
        self._counts[:], self._elapsed_us = 0, 0
        if len(self._rates_hz) >= MIN_INTERVALS:
            rates_hz = np.array(self._rates_hz)
            neighbour_hz = rank_filter(rates_hz.mean(axis=0), NEIGHBOUR_RANK, NEIGHBOURHOOD_PX)
            radius = NEIGHBOURHOOD_PX // 2  # a border pixel takes the nearest full neighbourhood
            neighbour_hz = np.pad(neighbour_hz[radius:-radius, radius:-radius], radius, "edge")
            threshold_hz = np.maximum(MIN_NEIGHBOUR_RATIO * neighbour_hz, MIN_RATE_HZ)
            is_hot = rates_hz.min(axis=0) >= threshold_hz
            self.pixels = [(x, y) for x, y in np.argwhere(is_hot.T).tolist()]


def read_mask(path: Path) -> tuple[bytes, set[tuple[int, int]]]:
    """Return the contents and the (x, y) pixels of the mask at `path`, which need not exist.

    Raises:
        UserError: `path` is not writable as a mask, or is a file of another kind.
    """
    check_output_path(path, [".txt"])
    path = path.resolve()  # a symbolic link must not hide another kind of file
    check_output_path(path, [".txt"])
    if not path.exists():
        return MASK_HEADER, set()
    error = UserError(f"{path} is not a hot-pixel file", "give --hot-pixel-file another name")
    if not path.is_file() or path.stat().st_size > MAX_MASK_BYTES:
        raise error
    contents = path.read_bytes()
    try:
        pixels = set(read_hot_pixels(str(path)))
    except UserError:
        raise error from None
    if contents and not pixels and not contents.startswith(MASK_HEADER):
        raise error
    return contents or MASK_HEADER, pixels


def save_mask(path: Path, pixels: Collection[tuple[int, int]]) -> int:
    """Add the (x, y) `pixels` to the mask at `path`, and return its total pixel count.

    Existing lines are kept, because a masked pixel sends no events and cannot be detected again.
    """
    contents, masked_pixels = read_mask(path)
    new_pixels = sorted(set(pixels) - masked_pixels)
    if not contents.endswith(b"\n"):
        contents += b"\n"
    with write_atomically(path.resolve()) as temporary_path:
        temporary_path.write_bytes(contents + b"".join(b"%d %d\n" % pixel for pixel in new_pixels))
        if not masked_pixels:  # without a row, the old file would not pass for the same type
            path.resolve().unlink(missing_ok=True)
    return len(masked_pixels) + len(new_pixels)
