"""The reducer stage: converts a flow field to the image's global motion."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from speck_flow.core.settings import define_setting
from speck_flow.core.signals import SENSOR_PX, FlowField, MeanFlow

# Regularises zoom and roll towards zero when the confident cells span too small an area.
DAMPING_PX2 = 10.0
WEIGHTINGS = ("confidence", "plain")


@dataclass(frozen=True)
class ReducerSettings:
    weighting: str = define_setting(
        "confidence",
        "how cells are weighted; plain is the paper's mean",
        one_of=WEIGHTINGS,
    )


class FlowReducer:
    """Fits shift, zoom and roll jointly, so u and v are the flow at the image's centre.

    A weighted mean alone would read roll as translation when the texture is off-centre.
    """

    def __init__(self, settings: ReducerSettings) -> None:
        self._unweighted = settings.weighting == "plain"

    def step(self, field: FlowField) -> MeanFlow:
        """Return the mean flow of `field`. With plain weighting, the drift is reported as zero."""
        shift_px_s, zoom_per_s, confidence = fit_similarity_flow(
            field.flow_px_s, field.confidence, self._unweighted
        )
        drift = () if self._unweighted else (field.drift_u_px, field.drift_v_px, field.drift_zoom)
        return MeanFlow(
            field.t_us,
            field.sequence,
            shift_px_s.real,
            shift_px_s.imag,
            2 * zoom_per_s.real,
            zoom_per_s.imag,
            confidence,
            *drift,
        )


def fit_similarity_flow(
    flow: np.ndarray, confidence: np.ndarray, unweighted: bool = False
) -> tuple[complex, complex, float]:
    """Fit a similarity transform to a flow field by weighted least squares.

    Args:
        flow: Flow ((u, v), row, column) on cells that tile the image, in pixels per unit time.
        confidence: The weights (row, column).
        unweighted: Give every cell the same weight.

    Returns:
        The shift u + iv at the image's centre, zoom + i roll per unit time, and the mean
        confidence.
    """
    basis = _build_basis(len(confidence))
    total_weight, x, y, radius2 = basis.dot(confidence.ravel()).tolist()
    mean_confidence = total_weight / confidence.size
    if unweighted:
        total_weight, x, y, radius2 = basis.sum(axis=1).tolist()
    if total_weight < 1e-9:
        return 0j, 0j, 0.0
    weighted = flow if unweighted else flow * confidence
    (u, ux, uy, _), (v, vx, vy, _) = weighted.reshape(2, -1).dot(basis.T).tolist()
    centroid_px, mean = complex(x, y) / total_weight, complex(u, v) / total_weight
    variance_px2 = max(radius2 / total_weight - abs(centroid_px) ** 2, DAMPING_PX2)
    zoom = (
        complex(ux + vy, vx - uy) / total_weight - mean * centroid_px.conjugate()
    ) / variance_px2
    return mean - zoom * centroid_px, zoom, mean_confidence


@cache
def _build_basis(side: int) -> np.ndarray:
    y, x = ((np.indices((side, side)).reshape(2, -1) + 0.5) / side - 0.5) * SENSOR_PX
    return np.stack([np.ones_like(x), x, y, x * x + y * y]).astype(np.float32)
