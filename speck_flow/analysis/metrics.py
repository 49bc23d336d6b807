"""Error metrics of optical flow. Flow fields have the shape (..., 2, row, column)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

OUTLIER_PX = 3.0  # KITTI's and MVSEC's rule: an outlier's error exceeds both limits
OUTLIER_FRACTION = 0.05
SPARSIFICATION_STEPS = 20


def compute_magnitudes(flow: np.ndarray) -> np.ndarray:
    """Return the magnitudes (..., row, column) of `flow`."""
    return np.sqrt(np.square(flow).sum(axis=-3))


def compute_angular_errors_rad(flow: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the angles (..., row, column) between `flow` and `truth` (the thesis's equation 3.6).

    A zero vector has no direction and scores 90°, the expected error of a random direction.
    """
    (u, v), (true_u, true_v) = np.moveaxis(flow, -3, 0), np.moveaxis(truth, -3, 0)
    dot, cross = u * true_u + v * true_v, u * true_v - v * true_u
    return np.where((dot == 0) & (cross == 0), np.pi / 2, np.arctan2(np.abs(cross), dot))


class FlowErrors:
    """Accumulates errors over valid pixels. Each mean is None until a pixel contributes to it."""

    def __init__(self) -> None:
        self.pixel_count = 0
        self._moving_count = self._outlier_count = 0
        self._endpoint_error_sum_px = self._angular_error_sum_rad = 0.0

    @classmethod
    def merge(cls, parts: Iterable["FlowErrors"]) -> "FlowErrors":
        """Return an accumulator over the pixels of all `parts`."""
        merged = cls()
        for part in parts:
            for name, value in vars(part).items():
                vars(merged)[name] += value
        return merged

    def add(
        self, flow_px: np.ndarray, truth_px: np.ndarray, valid: np.ndarray | bool = True
    ) -> None:
        """Accumulate the errors of a flow field.

        Args:
            flow_px: The estimate (..., 2, row, column).
            truth_px: The ground truth, broadcast against `flow_px`. Zero vectors add no angle.
            valid: A mask (..., row, column) of the pixels to include.
        """
        flow_px, truth_px = np.broadcast_arrays(flow_px, truth_px)
        valid = np.broadcast_to(valid, flow_px[..., 0, :, :].shape)
        flow_px, truth_px = (np.moveaxis(f, -3, 0)[:, valid, None] for f in (flow_px, truth_px))
        error_px, speed_px = compute_magnitudes(flow_px - truth_px), compute_magnitudes(truth_px)
        self.pixel_count += error_px.size
        self._endpoint_error_sum_px += float(error_px.sum())
        self._outlier_count += int(
            (error_px > np.maximum(OUTLIER_PX, OUTLIER_FRACTION * speed_px)).sum()
        )
        self._moving_count += int(np.count_nonzero(speed_px))
        self._angular_error_sum_rad += float(
            compute_angular_errors_rad(flow_px, truth_px)[speed_px > 0].sum()
        )

    @property
    def aee_px(self) -> float | None:
        """The average endpoint error."""
        return divide_or_none(self._endpoint_error_sum_px, self.pixel_count)

    @property
    def aae_rad(self) -> float | None:
        """The average angular error."""
        return divide_or_none(self._angular_error_sum_rad, self._moving_count)

    @property
    def outlier_fraction(self) -> float | None:
        """The fraction of pixels that are outliers, 0 to 1."""
        return divide_or_none(self._outlier_count, self.pixel_count)


def divide_or_none(numerator: float | None, denominator: float | None) -> float | None:
    """Divide, or return None if `numerator` is None or `denominator` is None or zero."""
    return float(numerator / denominator) if numerator is not None and denominator else None


@dataclass(frozen=True)
class Agreement:
    """The similarity of a signal to a reference. The field names are JSON keys.

    Attributes:
        r: Pearson's correlation; None if either signal is constant.
        nrmse: The RMS error over the reference's range; None if the reference is constant.
    """

    r: float | None
    nrmse: float | None

    @classmethod
    def from_signals(cls, signal: np.ndarray, reference: np.ndarray) -> "Agreement":
        """Compare `signal` with `reference`, both of shape (samples,)."""
        if (extent := np.ptp(reference)) < 1e-9:
            return cls(None, None)
        r = float(np.corrcoef(signal, reference)[0, 1]) if np.ptp(signal) > 1e-9 else None
        return cls(r, float(np.sqrt(np.mean((signal - reference) ** 2)) / extent))

    def __str__(self) -> str:
        r = "undefined" if self.r is None else f"{self.r:.3f}"
        nrmse = "undefined" if self.nrmse is None else f"{100 * self.nrmse:.1f} %"
        return f"r = {r}, NRMSE = {nrmse}"


@dataclass(frozen=True)
class Sparsification:
    """The relative mean error that remains as the least confident samples are removed.

    The oracle removes the largest errors first. Random removal leaves the curve at 1. The field
    names are JSON keys.
    """

    removed: list[float]
    by_confidence: list[float]
    by_oracle: list[float]
    area_to_oracle: float  # AUSE: zero is a perfect ranking
    area_to_random: float  # AURG: above zero is better than no ranking

    @classmethod
    def from_errors(cls, errors: np.ndarray, confidence: np.ndarray) -> "Sparsification":
        """Compute the curves from per-sample `errors` and `confidence` of equal size."""
        errors = errors.ravel().astype(float)
        removed = np.arange(SPARSIFICATION_STEPS) / SPARSIFICATION_STEPS
        retained_counts = (1 - removed) * len(errors)

        def compute_curve(uncertainty: np.ndarray) -> np.ndarray:
            # Tied samples take their mean error, so a constant confidence scores as random.
            _, group, sizes = np.unique(uncertainty, return_inverse=True, return_counts=True)
            totals = np.append(0, np.bincount(group, errors).cumsum())
            mean_errors = (
                np.interp(retained_counts, np.append(0, sizes.cumsum()), totals) / retained_counts
            )
            return mean_errors / mean_errors[0] if mean_errors[0] else np.ones_like(mean_errors)

        by_confidence, oracle = compute_curve(-confidence.ravel()), compute_curve(errors)
        areas = float((by_confidence - oracle).mean()), float((1 - by_confidence).mean())
        return cls(removed.tolist(), by_confidence.tolist(), oracle.tolist(), *areas)
