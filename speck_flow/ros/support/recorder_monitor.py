"""Makes rosbag2 a precondition of a recorded flight."""

import signal
import time
from typing import Any

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.errors import UserError
from speck_flow.interfaces import topics
from speck_flow.ros.support.shutdown import RECORDER_EXIT_SIGNAL
from speck_flow.ros.support.stage_node import StageNode

SUBSCRIBE_TIMEOUT_S = 30.0
CHECK_PERIOD_S = 0.2
ACTIVE_STATES = ("flying", "handing_back")  # of ControllerStatus
REMEDY = "see rosbag2's message above, or launch without record:=true"


class RecorderMonitor:
    """Ends the reader with a `UserError` if there is no recorder, unless a flight is in progress.

    Without the reader, the controller is not ready. In the flow-sensor mode there is no controller
    and PX4 may depend on the flow at any time, so a reader that has started keeps running.

    Args:
        node: The reader's node.
    """

    def __init__(self, node: StageNode) -> None:
        self._node = node
        self._topics = [node.resolve_topic_name(name) for name in (topics.SPIKES, topics.FLOW)]
        self._has_started = self._has_exited = False
        self._deadline_s = time.monotonic() + SUBSCRIBE_TIMEOUT_S
        self._timer = node.create_wall_timer(CHECK_PERIOD_S, self._check_recorder)
        # DDS notices a killed recorder only when its lease expires, so the launch sends a signal.
        signal.signal(RECORDER_EXIT_SIGNAL, self._on_exit_signal)

    def has_started(self) -> bool:
        """Return whether rosbag2 has subscribed, now or earlier."""
        return self._has_started

    def _on_exit_signal(self, *_: Any) -> None:
        self._has_exited = True

    def _is_subscribed(self, topic: str) -> bool:
        subscriptions = self._node.get_subscriptions_info_by_topic(topic)
        return any(info.node_name == topics.RECORDER_NODE for info in subscriptions)

    def _check_recorder(self) -> None:
        if self._has_started:
            if self._has_exited or not self._is_subscribed(self._topics[0]):
                self._timer.cancel()
                self._node.get_logger().error("rosbag2 has stopped; a flight in progress continues")
                self._node.create_subscription(
                    msg.ControllerStatus, topics.STATUS, self._on_status, 1
                )
        elif self._has_exited or time.monotonic() > self._deadline_s:
            raise UserError("rosbag2 is not recording", REMEDY)
        elif all(map(self._node.count_publishers, self._topics)):
            self._has_started = all(map(self._is_subscribed, self._topics))
        else:  # rosbag2 cannot subscribe before the estimator has started
            self._deadline_s = time.monotonic() + SUBSCRIBE_TIMEOUT_S

    def _on_status(self, status: Any) -> None:
        if status.state not in ACTIVE_STATES:
            raise UserError("rosbag2 has stopped, so no flight may begin", REMEDY)
