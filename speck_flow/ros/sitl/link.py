"""Shared by the SITL nodes: the guard against real vehicles, and the ground-truth listeners."""

import subprocess
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from speck_flow.core.geometry import Quaternion, Vector
from speck_flow.core.telemetry import Attitude, Gyro
from speck_flow.core.time_sync import read_monotonic_us
from speck_flow.errors import UserError
from speck_flow.interfaces import px4
from speck_flow.ros.sitl.settings import NAMESPACE, SitlSettings
from speck_flow.ros.support.isolation import require_isolation
from speck_flow.ros.support.px4_link import READ_QOS, resolve_endpoint
from speck_flow.sim.gazebo_topics import ECHO_COMMAND
from speck_flow.sim.sitl_time import JUMP_THRESHOLD_US, SimulatedTimeTracker

MAX_QUEUED_LINES = 8


def require_sitl(node: Node) -> None:
    """Raise `UserError` unless `node` runs in an isolated domain and in the SITL namespace."""
    require_isolation(node.get_name())
    if node.get_namespace() != NAMESPACE:
        raise UserError(
            f"{node.get_name()} runs only in {NAMESPACE}", "start it with sitl.launch.py"
        )


class SitlClock:
    """Converts between PX4's timestamps, simulated time and the ROS clock of `settings.clock`."""

    def __init__(self, node: Node, settings: SitlSettings) -> None:
        self.is_wall = settings.clock == "wall"
        self._node = node
        self._trackers: defaultdict[type, SimulatedTimeTracker] = defaultdict(SimulatedTimeTracker)

    def convert_sample_time_us(self, sample: Attitude | Gyro) -> int:
        """Return the simulated time of `sample`. Pass the samples of each type in order."""
        if not self.is_wall:
            return sample.t_us
        return self._trackers[type(sample)].convert_stamp_us(sample.t_us, read_monotonic_us())

    def read_ros_time_us(self, t_us: int) -> int:
        """Return the ROS time of data that has just arrived, whose simulated time is `t_us`."""
        return self._node.get_clock().now().nanoseconds // 1000 if self.is_wall else t_us


class PoseListener:
    """Subscribes to PX4's ground truth.

    For each attitude it calls `on_pose(t_us, position_ned_m, q)`, with the position extrapolated to
    the simulated time `t_us`, and `q` as w, x, y, z from body FRD to world NED.
    """

    def __init__(
        self, node: Node, clock: SitlClock, on_pose: Callable[[int, Vector, Quaternion], None]
    ) -> None:
        self._clock = clock
        self._on_pose = on_pose
        self._position: tuple[int, Vector, Vector] | None = None
        node.create_subscription(*resolve_endpoint(px4.TRUE_POSITION), self._on_position, READ_QOS)
        node.create_subscription(*resolve_endpoint(px4.TRUE_ATTITUDE), self._on_attitude, READ_QOS)

    def _on_position(self, message: Any) -> None:
        self._position = px4.to_position(message)

    def _on_attitude(self, message: Any) -> None:
        attitude = px4.to_telemetry(Attitude, message)
        if self._position and isinstance(attitude, Attitude):
            t_us, position_m, velocity_m_s = self._position
            if abs(attitude.t_us - t_us) > JUMP_THRESHOLD_US:
                return  # the position is stale, or PX4's time offset has jumped since
            dt_s = (attitude.t_us - t_us) * 1e-6
            north, east, down = (
                p + v * dt_s for p, v in zip(position_m, velocity_m_s, strict=True)
            )
            self._on_pose(
                self._clock.convert_sample_time_us(attitude), (north, east, down), attitude.q
            )


class GazeboListener:
    """Calls `on_line` in the node's thread with each message of the Gazebo topic `topic`."""

    def __init__(self, node: Node, topic: str, on_line: Callable[[bytes], None]) -> None:
        self._on_line = on_line
        self._lines: deque[bytes] = deque(maxlen=MAX_QUEUED_LINES)
        self._guard_condition = node.create_guard_condition(self._dispatch_lines)
        # If the node is killed, the broken pipe terminates the echo process.
        self._echo_process = subprocess.Popen([*ECHO_COMMAND, topic], stdout=subprocess.PIPE)
        self._reader_thread = threading.Thread(target=self._read_lines, daemon=True)
        self._reader_thread.start()

    def close(self) -> None:
        """Kill the echo process and join the reader thread."""
        self._echo_process.kill()
        self._echo_process.wait()
        self._reader_thread.join(1)

    def _read_lines(self) -> None:
        for line in self._echo_process.stdout or ():
            if line.endswith(b"\n"):  # the last line may be truncated
                self._lines.append(line)
                self._guard_condition.trigger()

    def _dispatch_lines(self) -> None:
        while self._lines:
            self._on_line(self._lines.popleft())
