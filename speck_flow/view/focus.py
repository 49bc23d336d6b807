"""A focus score from the events of a moving camera."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from speck_flow.core.signals import SENSOR_PX, Events, MeanFlow
from speck_flow.events.timestamps import concatenate_events

SPAN_US = 100_000
MIN_TRAVEL_PX = 1.5  # over the span; with less, fixed-pattern noise passes for sharp detail
MIN_CORRELATION = 0.05  # between the two images; below it they contain only noise


def compute_focus_score(
    windows: Sequence[Events], flow: MeanFlow, hot_pixels: Collection[tuple[int, int]] = ()
) -> float | None:
    """Return the sharpness of the scene, 0 to 100, or None without enough motion and texture.

    Even and odd windows give two motion-compensated images with independent noise. The score is
    the RMS spatial frequency of their cross-spectrum, so noise and the event rate cancel out.

    Args:
        windows: The events of consecutive windows that cover about `SPAN_US`.
        flow: The image motion during `windows`.
        hot_pixels: The (x, y) of pixels to ignore.
    """
    rotation_px_s = flow.roll_rad_s * SENSOR_PX / 3  # at the image's mean radius
    travel_px = math.hypot(flow.u_px_s, flow.v_px_s, rotation_px_s) * SPAN_US * 1e-6
    is_finite = math.isfinite(travel_px + flow.divergence_per_s)
    if len(windows) < 2 or not is_finite or travel_px < MIN_TRAVEL_PX:
        return None
    is_hot = np.zeros((SENSOR_PX, SENSOR_PX), bool)
    for x, y in hot_pixels:
        is_hot[y, x] = True
    halves = [concatenate_events(list(windows[parity::2])) for parity in (0, 1)]
    halves = [events[~is_hot[events.y, events.x]] for events in halves]
    if not all(map(len, halves)):
        return None
    even, odd = (_warp_events(events, flow, int(halves[1].t_us[-1])) for events in halves)
    covariance = np.vdot(even, odd)
    if covariance <= MIN_CORRELATION * np.linalg.norm(even) * np.linalg.norm(odd):
        return None
    gradient_covariance = sum(
        np.vdot(np.diff(even, axis=axis), np.diff(odd, axis=axis)) for axis in (0, 1)
    )
    # The ratio is 4 for an image whose neighbouring pixels are uncorrelated.
    return 100 * math.sqrt(np.clip(gradient_covariance / covariance / 4, 0, 1))


def _warp_events(events: Events, flow: MeanFlow, reference_us: int) -> np.ndarray:
    """Return the zero-mean image of signed `events`, moved along `flow` to `reference_us`."""
    center = (SENSOR_PX - 1) / 2 * (1 + 1j)
    position = events.x + 1j * events.y
    velocity = complex(flow.u_px_s, flow.v_px_s) + (position - center) * complex(
        flow.divergence_per_s / 2, flow.roll_rad_s
    )
    position = position + velocity * (reference_us - events.t_us) * 1e-6
    edges = np.arange(SENSOR_PX + 1) - 0.5
    image, *_ = np.histogram2d(
        position.imag, position.real, (edges, edges), weights=2.0 * events.polarity - 1
    )
    return image - image.mean()
