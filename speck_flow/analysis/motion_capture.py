"""Reads motion capture from a pose or odometry topic of a bag."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.ndimage import median_filter

from speck_flow.analysis.trajectory import Trajectory
from speck_flow.core.time_sync import ClockSync
from speck_flow.errors import UserError
from speck_flow.flight_log.bag import Bag

PX4_ODOMETRY_TYPE = "px4_msgs/msg/VehicleOdometry"
# Message type: the paths of its position and orientation fields
POSE_FIELDS = {
    "geometry_msgs/msg/PoseStamped": ("pose.position", "pose.orientation"),
    "geometry_msgs/msg/PoseWithCovarianceStamped": ("pose.pose.position", "pose.pose.orientation"),
    "geometry_msgs/msg/TransformStamped": ("transform.translation", "transform.rotation"),
    "nav_msgs/msg/Odometry": ("pose.pose.position", "pose.pose.orientation"),
}
# These hold our own or PX4's estimates, and are used only if requested by name.
ESTIMATE_TOPIC_PREFIXES = ("speck/", "fmu/out/")
MIN_POSE_COUNT = 10
MAX_POSITION_M = 1e8  # beyond any terrestrial coordinate system
# Assumed. A pose is an outlier if it is further from the running median than both limits allow.
OUTLIER_DISTANCE_M, OUTLIER_SPEED_M_S = 0.2, 10.0
OUTLIER_FILTER_LENGTH = 9


@dataclass(frozen=True)
class MotionCapture:
    """The poses of one topic.

    Attributes:
        topic: The topic's name.
        trajectory: The poses in the topic's own frame. `t_s` is on the host's clock.
        conventional_up_axis: "+z" for ROS's message types and "-z" for PX4's.
        outlier_count: The number of poses that were dropped as outliers.
    """

    topic: str
    trajectory: Trajectory
    conventional_up_axis: str
    outlier_count: int = 0


def read_motion_capture(
    bag: Bag, requested_topic: str | None, to_host_us: Callable[[np.ndarray], np.ndarray]
) -> MotionCapture | None:
    """Read the motion capture in `bag`, or return None if it has none and none was requested.

    Args:
        bag: The flight log.
        requested_topic: The topic's name. Defaults to the only pose topic that is not an estimate.
        to_host_us: Converts recording times in µs to the host's clock.

    Raises:
        UserError: The topic is absent, ambiguous or has too few valid poses.
    """
    pose_types = {
        topic: message_type
        for topic, message_type in sorted(bag.topic_types.items())
        if message_type in (*POSE_FIELDS, PX4_ODOMETRY_TYPE)
    }
    if requested_topic is None:
        candidates = [t for t in pose_types if not t.startswith(ESTIMATE_TOPIC_PREFIXES)]
        if not candidates:
            return None
        if len(candidates) > 1:
            raise UserError(
                f"the bag has several pose topics ({', '.join(candidates)})",
                "choose the motion capture with --mocap",
            )
    else:
        names = (requested_topic, f"/{requested_topic}")
        candidates = [t for t in map(bag.normalize_topic, names) if t in pose_types]
        if not candidates:
            raise UserError(
                f"the bag has no pose or odometry topic {requested_topic}",
                f"give --mocap one of: {', '.join(pose_types)}"
                if pose_types
                else "record the motion capture's topic with the flight",
            )
    topic, message_type = candidates[0], pose_types[candidates[0]]
    rows = [
        (t_ns // 1000, *_decode_pose(m, message_type)) for _, t_ns, m in bag.read_messages(topic)
    ]
    table = np.array(rows, float).reshape(-1, 9)
    # Drivers publish NaN or zeros while the markers are occluded.
    table = table[(abs(table[:, 2:5]) < MAX_POSITION_M).all(axis=1) & table[:, 2:5].any(axis=1)]
    if len(table) < MIN_POSE_COUNT:
        raise UserError(
            f"{topic} has only {len(table)} valid poses",
            "check that the motion capture tracks the vehicle",
        )
    host_us = _synchronize_stamps(table[:, 1], to_host_us(table[:, 0]))
    trajectory = Trajectory.from_samples(host_us * 1e-6, table[:, 2:5], table[:, 5:])
    is_outlier = _find_outliers(trajectory)
    up_axis = "-z" if message_type == PX4_ODOMETRY_TYPE else "+z"
    return MotionCapture(topic, trajectory[~is_outlier], up_axis, int(is_outlier.sum()))


def _find_outliers(trajectory: Trajectory) -> np.ndarray:
    """Return a mask of the brief jumps in `trajectory`, which misidentified markers cause."""
    period_s = np.median(np.diff(trajectory.t_s)) if len(trajectory) > 1 else 0.0
    median_m = median_filter(trajectory.position_m, (OUTLIER_FILTER_LENGTH, 1), mode="nearest")
    distances_m = np.linalg.norm(trajectory.position_m - median_m, axis=1)
    return distances_m > max(OUTLIER_DISTANCE_M, OUTLIER_SPEED_M_S * period_s)


def _decode_pose(message: Any, message_type: str) -> tuple[float, ...]:
    """Return the stamp in µs, the position (x, y, z) and the quaternion (x, y, z, w)."""
    if message_type == PX4_ODOMETRY_TYPE:
        stamp_us = message.timestamp_sample or message.timestamp
        return stamp_us, *message.position, *message.q[1:], message.q[0]
    stamp_us = message.header.stamp.sec * 10**6 + message.header.stamp.nanosec // 1000
    position, q = attrgetter(*POSE_FIELDS[message_type])(message)
    return stamp_us, position.x, position.y, position.z, q.x, q.y, q.z, q.w


def _synchronize_stamps(stamps_us: np.ndarray, arrivals_us: np.ndarray) -> np.ndarray:
    """Map `stamps_us` to the clock of `arrivals_us`, which replace stamps that do not advance."""
    if np.mean(np.diff(stamps_us) > 0) < 0.25:
        return arrivals_us
    clock = ClockSync()
    pairs = zip(map(int, stamps_us), map(int, arrivals_us), strict=True)
    return np.array([clock.to_local(stamp_us, arrival_us) for stamp_us, arrival_us in pairs])
