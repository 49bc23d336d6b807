"""A time series of poses."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

MAX_GAP_S = 0.25  # assumed: poses further apart are not interpolated, unless all are
# Converts between NED and north-west-up, and between FRD and FLU.
HALF_TURN_ABOUT_X = Rotation.from_quat([1, 0, 0, 0])


@dataclass(frozen=True)
class Trajectory:
    """N poses in one right-handed world frame.

    Attributes:
        t_s: Strictly increasing times, shape (N,).
        position_m: Finite positions, shape (N, 3).
        q_xyzw: Body-to-world unit quaternions, shape (N, 4). NaN where unknown.
    """

    t_s: np.ndarray
    position_m: np.ndarray
    q_xyzw: np.ndarray

    @classmethod
    def from_samples(
        cls, t_s: np.ndarray, position_m: np.ndarray, q_xyzw: np.ndarray
    ) -> "Trajectory":
        """Sort the samples by `t_s`, and drop repeated times and non-finite `position_m`."""
        norm = np.linalg.norm(q_xyzw, axis=1, keepdims=True)
        q_xyzw = q_xyzw / np.where(abs(norm - 1) < 0.1, norm, np.nan)
        finite = cls(t_s, position_m, q_xyzw)[np.isfinite(position_m).all(axis=1)]
        return finite[np.unique(finite.t_s, return_index=True)[1]]

    def __len__(self) -> int:
        return len(self.t_s)

    def __getitem__(self, index: np.ndarray) -> "Trajectory":
        return Trajectory(self.t_s[index], self.position_m[index], self.q_xyzw[index])

    def shift_time(self, offset_s: float) -> "Trajectory":
        """Return these poses with `offset_s` added to their times."""
        return replace(self, t_s=self.t_s + offset_s)

    def transform(
        self,
        rotation: Rotation,
        translation_m: np.ndarray | float = 0.0,
        body_rotation: Rotation | None = None,
    ) -> "Trajectory":
        """Apply `rotation`, then `translation_m` (3,). `body_rotation` changes the body frame."""
        q_xyzw, is_known = self.q_xyzw.copy(), np.isfinite(self.q_xyzw[:, 0])
        if is_known.any():
            attitudes = rotation * Rotation.from_quat(q_xyzw[is_known])
            if body_rotation is not None:
                attitudes = attitudes * body_rotation
            q_xyzw[is_known] = attitudes.as_quat()
        position_m = self.position_m @ rotation.as_matrix().T + translation_m
        return Trajectory(self.t_s, position_m, q_xyzw)

    def interpolate_positions_m(self, t_s: np.ndarray) -> np.ndarray:
        """Return the positions (M, 3) at `t_s` (M,). NaN outside the trajectory and in its gaps."""
        if len(self) < 2:
            return np.full((len(t_s), 3), np.nan)
        position_m = np.column_stack(
            [np.interp(t_s, self.t_s, axis_m, np.nan, np.nan) for axis_m in self.position_m.T]
        )
        steps_s = np.diff(self.t_s)
        step_indices = np.clip(np.searchsorted(self.t_s, t_s) - 1, 0, len(steps_s) - 1)
        position_m[steps_s[step_indices] > max(MAX_GAP_S, 3 * np.median(steps_s))] = np.nan
        return position_m

    def interpolate_attitudes(self, t_s: np.ndarray) -> np.ndarray:
        """Return the quaternions (M, 4) at `t_s` (M,), holding the first and last known one."""
        known = self[np.isfinite(self.q_xyzw[:, 0])]
        if len(known) < 2 or not len(t_s):
            return np.full((len(t_s), 4), np.nan)
        interpolate = Slerp(known.t_s, Rotation.from_quat(known.q_xyzw))
        return interpolate(np.clip(t_s, known.t_s[0], known.t_s[-1])).as_quat()
