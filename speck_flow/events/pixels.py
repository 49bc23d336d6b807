"""Validate pixel addresses and polarity, and map a sensor's frame to the Speck's."""

import re

import numpy as np
from numpy.typing import NDArray

from speck_flow.core.signals import SENSOR_PX, Events
from speck_flow.errors import UserError
from speck_flow.events.source import Block

MAX_SENSOR_PX = 4096
# Assumed limits on the events outside the sensor: transmission errors, and undistorted corners.
MAX_STRAY_FRACTION = 0.001
MAX_UNDISTORTED_FRACTION = 0.3
COMMON_SENSORS = (
    (128, 128),
    (240, 180),
    (304, 240),
    (320, 240),
    (320, 320),
    (346, 260),
    (640, 480),
    (1280, 720),
)


def parse_stated_size(text: str) -> tuple[int, int] | None:
    """Return the (width, height) in a header `text`: "geometry:640,480", "width=640 height=480"."""
    name = r"(?:geometry|resolution|sensor[ _]?size)"
    if match := re.search(rf"\b{name}[ :=]+(\d+) ?[x,] ?(\d+)", text, re.IGNORECASE):
        return int(match[1]), int(match[2])
    width, height = (
        re.search(rf"(?:\b|sensor_){side}[ \t:=,;]+(\d+)", text, re.IGNORECASE)
        for side in ("width", "height")
    )
    return (int(width[1]), int(height[1])) if width and height else None


class AddressValidator:
    """Converts addresses to uint16 over one pass through a file.

    Fractional addresses, as undistortion gives, are rounded. Events outside the sensor are dropped
    if they are rare; otherwise the sensor size or the column order is wrong, which is an error.

    Args:
        width: Sensor width in pixels.
        height: Sensor height in pixels.

    Attributes:
        dropped_count: Events outside the sensor so far.
        is_fractional: Whether any addresses were rounded.
    """

    def __init__(self, width: int, height: int) -> None:
        self.dropped_count = 0
        self.is_fractional = False
        self._width, self._height = width, height
        self._event_count = 0

    def validate(self, block: Block) -> Block:
        """Return the next non-empty `block` with valid addresses. The result may be empty."""
        self._event_count += len(block.t)
        try:
            return self._convert(block)
        except UserError:
            x, y = block.x, block.y
            # Coordinates that span under 8 units are normalized or metric, not pixels.
            self.is_fractional |= all((v != np.rint(v)).any() and np.ptp(v) >= 8 for v in (x, y))
            if self.is_fractional:
                x, y = np.rint(x), np.rint(y)
            is_inside = (x >= 0) & (x < self._width) & (y >= 0) & (y < self._height)
            self.dropped_count += len(x) - int(np.count_nonzero(is_inside))
            max_fraction = MAX_UNDISTORTED_FRACTION if self.is_fractional else MAX_STRAY_FRACTION
            if self.dropped_count > max(max_fraction * self._event_count, self._event_count >= 100):
                raise
        block = Block(*(column[is_inside] for column in (block.t, x, y, block.p)))
        return self._convert(block) if len(block.t) else block

    def _convert(self, block: Block) -> Block:
        return block._replace(
            x=validate_pixels(block.x, "x", self._width),
            y=validate_pixels(block.y, "y", self._height),
        )


def validate_pixels(values: np.ndarray, axis: str, size_px: int) -> NDArray[np.uint16]:
    """Return `values` as uint16. Raise, naming `axis`, unless all are integers below `size_px`."""
    minimum = values.min() if values.dtype.kind != "u" else 0
    maximum = values.max()
    if not (minimum >= 0 and maximum < size_px):
        raise UserError(
            f"{axis} = {(maximum if minimum >= 0 else minimum):g} is outside 0 to {size_px - 1}",
            "check --sensor-size and --columns",
        )
    pixels = values.astype(np.uint16, copy=False)
    if values.dtype.kind == "f" and (pixels != values).any():
        raise UserError(
            f"{axis} = {values[pixels != values][0]:g} is not an integer",
            "round the coordinates, or check --columns",
        )
    return np.ascontiguousarray(pixels)


def is_polarity(values: np.ndarray) -> NDArray[np.bool_]:
    """Return a mask of the `values` that are 0, 1 or -1."""
    return (values == 1) | (values == 0) | (values == -1)


def validate_polarity(values: np.ndarray) -> NDArray[np.uint8]:
    """Return `values` as 0 (OFF) or 1 (ON). Raise unless all are 0, 1 or -1."""
    if values.dtype.kind == "f" or values.min() < -1 or values.max() > 1:
        invalid = values[~is_polarity(values)]
        if len(invalid):
            raise UserError(f"polarity {invalid[0]:g} is not 0, 1 or -1", "check --columns")
    return (values > 0).view(np.uint8)


def infer_sensor_size(width: int, height: int) -> tuple[int, int]:
    """Round the events' extent up to a common sensor size, as edge pixels may have no events."""
    for common in COMMON_SENSORS:
        if 0.95 * common[0] <= width <= common[0] and 0.95 * common[1] <= height <= common[1]:
            return common
    return width, height


def to_speck_frame(
    events: Events, width: int, height: int, scale: bool, frame_px: int = SENSOR_PX
) -> Events:
    """Map events to a square frame, dropping those outside it.

    Args:
        events: Events in the source sensor's frame.
        width: Source sensor width in pixels.
        height: Source sensor height in pixels.
        scale: Resize the largest central square, instead of cropping the center.
        frame_px: Side of the output frame.
    """
    if (width, height) == (frame_px, frame_px):
        return events
    side_px = min(width, height) if scale else frame_px
    # Unsigned subtraction wraps, so one comparison tests both edges.
    x = events.x - np.uint16((width - side_px) // 2 % 65536)
    y = events.y - np.uint16((height - side_px) // 2 % 65536)
    inside = np.flatnonzero(np.maximum(x, y) < side_px)
    x, y = x.take(inside), y.take(inside)
    if side_px != frame_px:
        scaled = ((np.arange(side_px) + 0.5) * frame_px / side_px).astype(np.uint16)
        x, y = scaled.take(x), scaled.take(y)
    return Events(events.t_us.take(inside), x, y, events.polarity.take(inside))
