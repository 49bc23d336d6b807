"""Detects the end of a simulated flight, and summarizes it from the ground truth."""

import cmath
import json
import math
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from speck_flow.control.mission import ACCELERATION_M_S2, compute_path_vertices_m
from speck_flow.control.settings import MissionSettings
from speck_flow.control.supervisor import MISSION_COMPLETE
from speck_flow.core import geometry
from speck_flow.sim.world import Truth, World

MAX_TILT_DEG, MAX_OFF_PATH_M = 45, 3.0
READY_TIMEOUT_US = 15_000_000
NEVER_STARTED = "never_started"
SPEED_SPAN_S = 0.05  # over which the speed at the hand-back is measured
SETTLE_S = 1.0
PATH_HORIZON_S = 1e5  # forward flight is commanded along a line, with no end point


@dataclass(frozen=True)
class Summary:
    """The metrics of one flight. The field names are keys of `sim --json` and of stored files."""

    outcome: str  # completed, handed_back, crashed or never_started
    reason: str
    duration_s: float
    max_excursion_m: float
    mean_drift_m_s: float
    height_rms_m: float
    max_height_error_m: float
    mean_speed_m_s: float
    hand_back_speed_m_s: float = 0.0
    past_fence_m: float = 0.0
    past_ceiling_m: float = 0.0
    coast_past_fence_m: float = 0.0

    def save(self, path: Path) -> None:
        """Write the summary to `path` as JSON."""
        path.write_text(json.dumps(asdict(self), indent=2) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Summary":
        """Read the summary that `save` wrote to `path`."""
        return cls(**json.loads(path.read_text()))

    def __str__(self) -> str:
        if self.outcome == NEVER_STARTED:
            return f"{self.outcome} ({self.reason})"
        return (
            f"{self.outcome} ({self.reason}) after {self.duration_s:.1f} s: "
            f"at most {self.max_excursion_m:.3f} m off the path, "
            f"drift {self.mean_drift_m_s:.4f} m/s, "
            f"height {self.height_rms_m:.3f} m rms, speed {self.mean_speed_m_s:.3f} m/s"
        )


class FlightEvaluator:
    """Compares the true trajectory with the path of `mission_settings`."""

    def __init__(self, mission_settings: MissionSettings) -> None:
        self._mission_settings = mission_settings
        self._corners_m = compute_path_vertices_m(mission_settings, PATH_HORIZON_S)
        self._start: Truth | None = None
        self._heading = 1 + 0j
        self._max_height_m = 0.0
        # Rows of (t_s, position_m, off_path_m, climb_m)
        self._track: list[tuple[float, complex, float, float]] = []

    def evaluate_simulator_step(self, truth: Truth, world: World, reason: str) -> Summary | None:
        """Add one step of our simulator. Return the summary if the flight has ended.

        Args:
            truth: The vehicle's true state.
            world: Provides the takeover time, the mode and the floor's level.
            reason: The controller's latest reason.
        """
        if world.autopilot.takeover_us is None:
            if truth.t_us < READY_TIMEOUT_US:
                return None
            return Summary(NEVER_STARTED, f"never_ready: {reason}", *[0.0] * 6)
        return self.evaluate_step(truth, world.is_in_flight, reason, world.vehicle.height_m)

    def evaluate_step(
        self, truth: Truth, is_active: bool, reason: str, height_m: float | None = None
    ) -> Summary | None:
        """Add one step after the takeover. Return the summary if the flight has ended.

        Args:
            truth: The vehicle's true state.
            is_active: Whether the vehicle is still in the evaluated mode.
            reason: The controller's latest reason.
            height_m: The height above what lies below, if that is not the plane z = 0.
        """
        if self._start is None:
            self._start, self._heading = truth, cmath.rect(1, geometry.to_euler_rad(truth.q)[2])
        north_m, east_m, down_m = np.subtract(
            truth.position_ned_m, self._start.position_ned_m
        ).tolist()
        position_m = complex(north_m, east_m) / self._heading
        off_path_m = compute_distance_to_path_m(position_m, self._corners_m)
        self._track.append(
            ((truth.t_us - self._start.t_us) * 1e-6, position_m, off_path_m, -down_m)
        )

        height_m = -truth.position_ned_m[2] if height_m is None else height_m
        self._max_height_m = max(self._max_height_m, height_m)
        if height_m <= 0:
            return self._summarize("crashed", "floor_contact")
        if geometry.compute_cos_tilt(truth.q) < math.cos(math.radians(MAX_TILT_DEG)):
            return self._summarize("crashed", "tilt")
        if off_path_m > MAX_OFF_PATH_M and self._mission_settings.mission != "cmd_vel":
            return self._summarize("crashed", "off_path")
        if is_active:
            return None
        outcome = "completed" if reason == MISSION_COMPLETE else "handed_back"
        return self._summarize(outcome, reason or "offboard_lost")

    def evaluate_coast_step(self, summary: Summary, truth: Truth, height_m: float) -> Summary:
        """Return `summary` updated with one step after the hand-back, at `height_m`."""
        assert self._start
        distance_m = math.dist(truth.position_ned_m[:2], self._start.position_ned_m[:2])
        limits = self._mission_settings
        if height_m <= 0:
            summary = replace(summary, outcome="crashed", reason="floor_contact")
        return replace(
            summary,
            past_ceiling_m=max(summary.past_ceiling_m, height_m - limits.ceiling_m),
            coast_past_fence_m=max(summary.coast_past_fence_m, distance_m - limits.geofence_m),
        )

    def _summarize(self, outcome: str, reason: str) -> Summary:
        t_s, position_m, off_path_m, climb_m = (
            np.array(column) for column in zip(*self._track, strict=True)
        )
        earlier = min(np.searchsorted(t_s, t_s[-1] - SPEED_SPAN_S), max(len(t_s) - 2, 0))
        last_step_m = math.hypot(
            abs(position_m[-1] - position_m[earlier]), climb_m[-1] - climb_m[earlier]
        )
        return Summary(
            outcome,
            reason,
            duration_s=round(float(t_s[-1]), 6),
            max_excursion_m=float(off_path_m.max()),
            mean_drift_m_s=float(off_path_m[-1] / max(t_s[-1], 0.01)),
            height_rms_m=float(np.sqrt(np.mean(climb_m**2))),
            max_height_error_m=float(np.abs(climb_m).max()),
            mean_speed_m_s=self._compute_mean_speed_m_s(t_s, position_m),
            hand_back_speed_m_s=float(last_step_m / max(t_s[-1] - t_s[earlier], 1e-3)),
            past_fence_m=max(
                float(np.abs(position_m).max()) - self._mission_settings.geofence_m, 0.0
            ),
            past_ceiling_m=max(self._max_height_m - self._mission_settings.ceiling_m, 0.0),
        )

    def _compute_mean_speed_m_s(self, t_s: np.ndarray, position_m: np.ndarray) -> float:
        """Return the mean ground speed between the acceleration and braking phases."""
        ramp_s = self._mission_settings.speed_m_s / ACCELERATION_M_S2
        is_cruising = (t_s >= ramp_s + SETTLE_S) & (
            t_s <= self._mission_settings.duration_s - ramp_s
        )
        if is_cruising.sum() > 1:
            t_s, position_m = t_s[is_cruising], position_m[is_cruising]
        if self._mission_settings.mission == "forward":  # exclude lateral oscillation
            position_m = position_m[[0, -1]]
        return float(np.abs(np.diff(position_m)).sum() / max(t_s[-1] - t_s[0], 0.01))


def compute_distance_to_path_m(position_m: complex, corners: list[complex]) -> float:
    """Return the distance from `position_m` to the polyline `corners`, in the same frame."""
    nearest_m = abs(position_m - corners[0])
    for start_m, end_m in pairwise(corners):
        if leg_m := end_m - start_m:
            fraction = geometry.clamp(((position_m - start_m) / leg_m).real, 0, 1)
            nearest_m = min(nearest_m, abs(position_m - start_m - fraction * leg_m))
    return nearest_m
