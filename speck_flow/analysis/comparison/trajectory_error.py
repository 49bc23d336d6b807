"""The absolute and relative error of the controller's position estimate."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from speck_flow.analysis.comparison.alignment import MIN_SAMPLES
from speck_flow.analysis.comparison.trajectory_alignment import (
    TrajectoryAlignment,
    align_trajectory,
    fit_yaw_and_translation,
)
from speck_flow.analysis.flight_series import FlightSeries
from speck_flow.analysis.trajectory import HALF_TURN_ABOUT_X, Trajectory
from speck_flow.core.geometry import to_euler_rad
from speck_flow.errors import UserError
from speck_flow.interfaces import topics

RPE_INTERVAL_S = 1.0
PATH_STEP_S = 0.2  # path length is summed at this interval, so that noise adds little
MIN_COVERAGE_FRACTION = 0.9
MIN_EXTENT_M = 0.2  # assumed: less horizontal motion does not determine the up axis or the yaw


@dataclass(frozen=True)
class ErrorStatistics:
    """Statistics of distances. The field names are JSON keys."""

    rmse_m: float
    mean_m: float
    median_m: float
    max_m: float

    @classmethod
    def from_errors(cls, errors_m: np.ndarray) -> "ErrorStatistics | None":
        """Summarize the norms of the finite rows of `errors_m` (N, axes), or return None."""
        norms_m = np.linalg.norm(errors_m, axis=1)
        if not len(norms_m := norms_m[np.isfinite(norms_m)]):
            return None
        values_m = np.sqrt(np.mean(norms_m**2)), norms_m.mean(), np.median(norms_m), norms_m.max()
        return cls(*map(float, values_m))

    def __str__(self) -> str:
        return f"{self.rmse_m:.3f} m rms, {self.max_m:.3f} m max"


@dataclass(frozen=True)
class TrajectoryComparison:
    """The position estimate against a reference.

    Attributes:
        topic: The reference's topic.
        estimate: The estimate, forward-left-up.
        alignment: The reference in that frame.
        errors_m: Estimate minus reference at `estimate.t_s`, (N, 3). NaN without a reference.
        statistics: By JSON key: ate, ate_horizontal, ate_vertical and rpe.
        final_drift_m: The error of the displacement from the first paired sample to the last.
        path_length_m: The length of the reference's path.
        notes: Warnings about the alignment.
    """

    topic: str
    estimate: Trajectory
    alignment: TrajectoryAlignment
    errors_m: np.ndarray
    statistics: dict[str, ErrorStatistics | None]
    final_drift_m: float
    path_length_m: float
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return `trajectory` in the output of `compare --json`."""
        return {
            "topic": self.topic,
            **{key: value and asdict(value) for key, value in self.statistics.items()},
            "rpe_interval_s": RPE_INTERVAL_S,
            "final_drift_m": self.final_drift_m,
            "path_length_m": self.path_length_m,
            "up_axis": self.alignment.up_axis,
            "yaw_deg": self.alignment.yaw_deg,
            "lag_s": self.alignment.lag_s,
            "samples": int(np.isfinite(self.errors_m[:, 0]).sum()),
            "notes": self.notes,
        }

    def __str__(self) -> str:
        alignment = self.alignment
        return "\n".join(
            [
                f"ATE      {self.statistics['ate']}",
                f"RPE      {self.statistics['rpe'] or 'undefined'} over {RPE_INTERVAL_S:g} s",
                f"drift    {self.final_drift_m:.3f} m after a path of {self.path_length_m:.2f} m",
                f"against {self.topic}, with {alignment.up_axis} up, rotated "
                f"{alignment.yaw_deg:.1f}°, and lagging {alignment.lag_s or 0:+.3f} s",
                *self.notes,
            ]
        )


def extract_estimate(flight: FlightSeries) -> Trajectory:
    """Return the controller's estimate in `flight`: forward and left of the takeover, and height.

    The attitudes are PX4's, FLU, relative to the heading at takeover. NaN if not recorded.
    """
    t_s, forward_m, right_m, height_m = (
        flight.get_column("status", name) for name in ("t_s", "forward_m", "right_m", "height_m")
    )
    is_selected = flight.in_control
    if not flight.took_control and (is_finite := np.isfinite(forward_m)).any():
        # Shadow mode restarts the estimate after each fault, so take the longest run.
        run_ids = np.cumsum(~is_finite)
        is_selected = is_finite & (run_ids == np.bincount(run_ids[is_finite]).argmax())
    t_s, position_m = (
        t_s[is_selected],
        np.column_stack([forward_m, -right_m, height_m])[is_selected],
    )
    q_xyzw = np.full((len(t_s), 4), np.nan)
    if flight.has_stream("attitude") and len(t_s):
        q_xyzw = _extract_ned_poses(flight, "attitude").interpolate_attitudes(t_s)
        if np.isfinite(q_xyzw).all():
            yaw_rad = to_euler_rad(tuple(np.roll(q_xyzw[0], 1)))[2]
            to_takeover_frame = HALF_TURN_ABOUT_X * Rotation.from_euler("z", -yaw_rad)
            q_xyzw = (to_takeover_frame * Rotation.from_quat(q_xyzw) * HALF_TURN_ABOUT_X).as_quat()
    return Trajectory.from_samples(t_s, position_m, q_xyzw)


def _extract_ned_poses(flight: FlightSeries, stream: str) -> Trajectory:
    """Return the poses in `stream` of `flight`. A stream of attitudes has zero positions."""
    t_s = flight.get_column(stream, "t_s")
    has_position = "position_ned_m" in flight.list_columns(stream)
    position_m = (
        flight.get_column(stream, "position_ned_m") if has_position else np.zeros((len(t_s), 3))
    )
    return Trajectory.from_samples(t_s, position_m, np.roll(flight.get_column(stream, "q"), -1, 1))


def compare_trajectory(
    flight: FlightSeries, span_s: tuple[float, float] | None = None
) -> TrajectoryComparison:
    """Compare the estimate in `flight` with its motion capture, or else the simulator's truth.

    Args:
        flight: A flight that has one of the two.
        span_s: The range of `t_s` to compare. Defaults to the time in control.
    """
    estimate = extract_estimate(flight)
    if span_s:
        estimate = estimate[(span_s[0] <= estimate.t_s) & (estimate.t_s <= span_s[1])]
    if len(estimate) < MIN_SAMPLES:
        raise UserError(
            f"the controller estimated only {len(estimate)} positions",
            "use a longer time span of a flight in Offboard or in shadow mode",
        )
    if mocap := flight.motion_capture:
        reference = mocap.trajectory.shift_time(-flight.origin_us * 1e-6)
        alignment = align_trajectory(estimate, reference, mocap.conventional_up_axis)
        notes = _build_warnings(estimate, alignment, mocap.conventional_up_axis)
        if mocap.outlier_count:
            notes.append(f"Outliers dropped from {mocap.topic}: {mocap.outlier_count}.")
        return measure_errors(mocap.topic, estimate, alignment, notes)
    truth = _extract_ned_poses(flight, "truth")
    if not (truth_alignment := fit_yaw_and_translation(estimate, truth, "-z", 0.0)):
        raise UserError(f"{topics.TRUTH} does not overlap the flight in time", "record it again")
    return measure_errors(topics.TRUTH, estimate, truth_alignment, [])


def measure_errors(
    topic: str, estimate: Trajectory, alignment: TrajectoryAlignment, notes: list[str]
) -> TrajectoryComparison:
    """Measure `estimate` against the reference in `alignment`, from `topic`. Extend its `notes`."""

    def interpolate_errors_m(t_s: np.ndarray) -> np.ndarray:
        reference_m = alignment.reference.interpolate_positions_m(t_s)
        return estimate.interpolate_positions_m(t_s) - reference_m

    t_s = estimate.t_s
    errors_m = estimate.position_m - alignment.reference.interpolate_positions_m(t_s)
    errors_by_key = {
        "ate": errors_m,
        "ate_horizontal": errors_m[:, :2],
        "ate_vertical": errors_m[:, 2:],
        "rpe": interpolate_errors_m(t_s + RPE_INTERVAL_S) - errors_m,
    }
    is_paired = np.isfinite(errors_m[:, 0])
    if is_paired.mean() < MIN_COVERAGE_FRACTION:
        notes = [*notes, f"{topic} covers only {100 * is_paired.mean():.0f} % of the flight."]
    step_indices = np.unique(t_s // PATH_STEP_S, return_index=True)[1]
    path_m = alignment.reference.interpolate_positions_m(np.append(t_s[step_indices], t_s[-1]))
    path_m = path_m[np.isfinite(path_m[:, 0])]
    return TrajectoryComparison(
        topic,
        estimate,
        alignment,
        errors_m,
        {key: ErrorStatistics.from_errors(errors) for key, errors in errors_by_key.items()},
        float(np.linalg.norm(errors_m[is_paired][-1] - errors_m[is_paired][0])),
        float(np.linalg.norm(np.diff(path_m, axis=0), axis=1).sum()),
        notes,
    )


def _build_warnings(
    estimate: Trajectory, alignment: TrajectoryAlignment, conventional_up_axis: str
) -> list[str]:
    notes = []
    if alignment.lag_s is None:
        notes.append(
            "The estimated and captured velocities are weakly correlated, so the poses are timed "
            "by their arrival."
        )
    if np.ptp(estimate.position_m[:, :2], axis=0).max() < MIN_EXTENT_M:
        notes.append("There is little motion, so the fitted up axis and yaw are unreliable.")
    elif alignment.up_axis != conventional_up_axis:
        notes.append(
            f"The motion capture fits best with {alignment.up_axis} up. If its frame has "
            f"{conventional_up_axis} up, check camera_mirrored."
        )
    return notes
