"""Aligns a reference trajectory with an estimate in time, up axis, yaw and translation."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.spatial.transform import Rotation

from speck_flow.analysis.comparison.alignment import (
    MIN_SAMPLES,
    FlowSeries,
    clean_series,
    compute_correlations,
    find_lag_s,
)
from speck_flow.analysis.trajectory import HALF_TURN_ABOUT_X, Trajectory
from speck_flow.errors import UserError

# A frame's up axis: the rotation that makes it +z
ROTATION_BY_UP_AXIS = {
    "+z": Rotation.identity(),
    "-z": HALF_TURN_ABOUT_X,
    "+y": Rotation.from_euler("x", 90, degrees=True),
    "-y": Rotation.from_euler("x", -90, degrees=True),
}
# All assumed
VELOCITY_SPAN_S = 0.2  # suppresses the noise of differentiation
MAX_TRANSPORT_LAG_S = 1.0
MAX_LAG_REFINEMENT_S = 0.1
MIN_CORRELATION = 0.5  # for a lag within MAX_TRANSPORT_LAG_S
MIN_DISTANT_CORRELATION = 0.8  # for any other lag, which can correlate by chance
MIN_OVERLAP_FRACTION = 0.5  # for such a lag too
UP_AXIS_ERROR_RATIO = 0.9  # an unconventional up axis must reduce the error to this fraction


@dataclass(frozen=True)
class TrajectoryAlignment:
    """A reference trajectory in the estimate's frame and on its clock.

    Attributes:
        reference: The aligned poses.
        up_axis: The axis of the reference's own frame that points up.
        yaw_deg: The counter-clockwise rotation that was applied about that axis.
        lag_s: Reference time minus estimate time, or None if the motion does not determine it.
        error_m: The RMS distance that remains.
    """

    reference: Trajectory
    up_axis: str
    yaw_deg: float
    lag_s: float | None
    error_m: float


def align_trajectory(
    estimate: Trajectory, reference: Trajectory, conventional_up_axis: str
) -> TrajectoryAlignment:
    """Align `reference`, in any level frame and on any clock, with `estimate`, whose z is up.

    `conventional_up_axis` is preferred unless another fits clearly better. Scale is not fitted.
    """
    alignments = []
    for up_axes in (("+z", "-z"), ("+y", "-y")):
        # The lag is invariant to mirroring, so it is the same for both signs of an axis.
        lag_s = _estimate_lag_s(estimate, reference.transform(ROTATION_BY_UP_AXIS[up_axes[0]]))
        fits = (fit_yaw_and_translation(estimate, reference, axis, lag_s) for axis in up_axes)
        alignments += [fit for fit in fits if fit]
    if not alignments:
        raise UserError(
            "the motion capture does not overlap the flight in time",
            "check that it tracks the same vehicle throughout the flight",
        )
    best = min(
        alignments,
        key=lambda a: a.error_m * (UP_AXIS_ERROR_RATIO if a.up_axis == conventional_up_axis else 1),
    )
    if best.lag_s is None:
        return best
    coarse_lag_s = best.lag_s

    # A phase error in the estimated velocity biases the correlation, so refine on the positions.
    def refit(correction_s: float) -> TrajectoryAlignment:
        lag_s = coarse_lag_s + float(correction_s)
        return fit_yaw_and_translation(estimate, reference, best.up_axis, lag_s) or best

    bounds_s = -MAX_LAG_REFINEMENT_S, MAX_LAG_REFINEMENT_S
    result = minimize_scalar(
        lambda correction_s: refit(correction_s).error_m,
        bounds=bounds_s,
        method="bounded",
        options={"xatol": 1e-3},
    )
    return refit(result.x)


def fit_yaw_and_translation(
    estimate: Trajectory, reference: Trajectory, up_axis: str, lag_s: float | None
) -> TrajectoryAlignment | None:
    """Fit `reference` to `estimate` by least squares, given its `up_axis` and `lag_s`.

    Returns:
        The alignment, or None if the two overlap in fewer than MIN_SAMPLES samples.
    """
    to_z_up = ROTATION_BY_UP_AXIS[up_axis]  # the body frame has the same up axis as the world
    level = reference.shift_time(-(lag_s or 0.0)).transform(to_z_up, body_rotation=to_z_up.inv())
    source_m = level.interpolate_positions_m(estimate.t_s)
    if (is_paired := np.isfinite(source_m[:, 0])).sum() < MIN_SAMPLES:
        return None
    source_m, target_m = source_m[is_paired], estimate.position_m[is_paired]
    source_xy_m, target_xy_m = (p[:, :2] @ [1, 1j] for p in (source_m, target_m))
    yaw_rad = float(np.angle(compute_correlations(source_xy_m, target_xy_m)[0]))
    rotation = Rotation.from_euler("z", yaw_rad)
    offsets_m = target_m - rotation.apply(source_m)
    aligned = level.transform(rotation, offsets_m.mean(axis=0))
    error_m = math.sqrt(offsets_m.var(axis=0).sum())
    return TrajectoryAlignment(aligned, up_axis, math.degrees(yaw_rad), lag_s, error_m)


def _estimate_lag_s(estimate: Trajectory, reference: Trajectory) -> float | None:
    """Correlate the horizontal velocities. Return None if no lag correlates them well."""
    estimate_m_s, reference_m_s = map(_compute_velocities, (estimate, reference))
    if min(len(estimate_m_s), len(reference_m_s)) < MIN_SAMPLES:
        return None

    def search_lag(max_lag_s: float, min_overlap_fraction: float) -> tuple[float, float]:
        lag_s = find_lag_s(estimate_m_s, reference_m_s, max_lag_s)
        shifted_m_s = reference_m_s.average_over(estimate_m_s.t_s + lag_s, estimate_m_s.span_s)
        is_paired = np.isfinite(shifted_m_s)
        if is_paired.sum() < max(MIN_SAMPLES, min_overlap_fraction * len(is_paired)):
            return lag_s, 0.0
        pair = estimate_m_s.rate_rad_s[is_paired], shifted_m_s[is_paired]
        return lag_s, max(map(abs, compute_correlations(*pair)))

    near_s, near_r = search_lag(MAX_TRANSPORT_LAG_S, 0.0)
    distant_s, distant_r = search_lag(math.inf, MIN_OVERLAP_FRACTION)
    # A repeated mission correlates equally well with each repetition; then the near lag is right.
    is_same_peak = abs(distant_s - near_s) < MAX_TRANSPORT_LAG_S
    if distant_r >= MIN_DISTANT_CORRELATION and (is_same_peak or 1 - distant_r < (1 - near_r) / 2):
        return distant_s
    return near_s if near_r >= MIN_CORRELATION else None


def _compute_velocities(trajectory: Trajectory) -> FlowSeries:
    """Return the horizontal velocity of `trajectory` as x + i y in m/s, by central differences."""
    if len(trajectory) < 2:
        return FlowSeries(*np.empty((3, 0)))
    before_m, after_m = (
        trajectory.interpolate_positions_m(trajectory.t_s + sign * VELOCITY_SPAN_S / 2)
        for sign in (-1, 1)
    )
    velocity_m_s = (after_m - before_m)[:, :2] @ [1, 1j] / VELOCITY_SPAN_S
    span_s = np.full(len(trajectory), np.median(np.diff(trajectory.t_s)))
    return clean_series(FlowSeries(trajectory.t_s + span_s / 2, span_s, velocity_m_s))
