"""The `replayer` node: publishes a replay for rqt. It publishes no topic that a vehicle reads."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path

from sensor_msgs.msg import Image

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.analysis.replay.difference import ReplayDifference
from speck_flow.analysis.replay.engine import ReplayStep, open_replay
from speck_flow.analysis.replay.overrides import ReplayOverrides
from speck_flow.interfaces import topics
from speck_flow.ros.support import messages
from speck_flow.ros.support.isolation import require_isolation
from speck_flow.ros.support.settings import RecordingSettings, ReplaySettings
from speck_flow.ros.support.stage_node import PIPELINE_QOS, StageNode, run_node

TIMER_PERIOD_S = 0.005
MAX_STEPS_PER_TICK = 100  # bounds the delay before a signal is handled


class Replayer(StageNode):
    """Publishes the replayed flow and setpoints at `rate` times real time."""

    def __init__(self) -> None:
        super().__init__("replayer")
        require_isolation("a replay")
        settings, recording_settings = self.declare_settings(ReplaySettings, RecordingSettings)
        params_path = Path(settings.params_file) if settings.params_file else None
        overrides = ReplayOverrides.from_arguments(
            settings.model, params_path, settings.changes.split()
        )
        self._exit_stack = ExitStack()
        self._replay = self._exit_stack.enter_context(
            open_replay(Path(settings.bag), overrides, recording_settings.to_read_options())
        )
        self._difference = ReplayDifference(self._replay)
        self._rate = settings.rate
        self._replay_time_s = 0.0
        self._start_s: float | None = None
        self._mean_publisher = self.create_publisher(msg.MeanFlow, topics.MEAN_FLOW, PIPELINE_QOS)
        self._image_publisher = self.create_publisher(Image, topics.FLOW_IMAGE, 1)
        self._setpoint_publisher = self.create_publisher(
            msg.ReplayedSetpoint, topics.REPLAYED, PIPELINE_QOS
        )
        self.create_wall_timer(TIMER_PERIOD_S, self._on_timer)

    def close(self) -> None:
        self._exit_stack.close()

    def _on_timer(self) -> None:
        self._start_s = self._start_s or time.monotonic()
        for _ in range(MAX_STEPS_PER_TICK):
            if (
                self.finished
                or self._replay_time_s > (time.monotonic() - self._start_s) * self._rate
            ):
                return
            if step := next(self._replay.steps, None):
                self._publish_step(step)
            else:
                self.get_logger().info(str(self._difference))
                self.finished = True

    def _publish_step(self, step: ReplayStep) -> None:
        row, stamp = self._difference.add_step(step), self.get_clock().now().to_msg()
        self._replay_time_s = row["t_s"]
        names = msg.ReplayedSetpoint.get_fields_and_field_types().keys() & row.keys()
        setpoint = msg.ReplayedSetpoint(**{name: row[name] for name in names})
        setpoint.header.stamp = stamp
        self._setpoint_publisher.publish(setpoint)
        if flow := step.replayed.flow:
            self._mean_publisher.publish(messages.from_mean(flow, stamp))
            self.window_count += 1
        if step.field and self._image_publisher.get_subscription_count():
            self._image_publisher.publish(messages.render_flow_image(step.field, stamp))


def main() -> int:
    return run_node(Replayer)


if __name__ == "__main__":
    sys.exit(main())
