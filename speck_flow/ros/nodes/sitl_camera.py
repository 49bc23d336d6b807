"""The `sitl_camera` node: events from Gazebo's camera, or rendered from the pose under SIH."""

import sys
from collections.abc import Callable
from typing import Any

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.interfaces import topics
from speck_flow.ros.sitl.link import GazeboListener, PoseListener, SitlClock, require_sitl
from speck_flow.ros.sitl.settings import SitlCameraSettings, SitlSettings
from speck_flow.ros.support import messages
from speck_flow.ros.support.stage_node import PIPELINE_QOS, StageNode, run_node
from speck_flow.sim.gazebo_topics import GazeboCamera, read_frame
from speck_flow.sim.gazebo_world import CAMERA_TOPIC
from speck_flow.sim.pose_camera import PoseCamera, Span
from speck_flow.sim.scenario import Scenario
from speck_flow.sim.sitl_time import WindowAligner


class SitlCamera(StageNode):
    """Publishes the simulated camera's events as `EventWindow`s, each stamped with its end."""

    def __init__(self) -> None:
        super().__init__("sitl_camera")
        require_sitl(self)
        scenario, settings, camera_settings = self.declare_settings(
            Scenario, SitlSettings, SitlCameraSettings
        )
        self._sitl_clock = SitlClock(self, settings)
        self._aligner = WindowAligner(camera_settings.window_us)
        self._event_publisher = self.create_publisher(msg.EventWindow, topics.EVENTS, PIPELINE_QOS)
        self._sequence = self._stamp_us = 0
        self._gazebo: GazeboListener | None = None
        if settings.simulator == "sih":
            renderer = PoseCamera(scenario)
            PoseListener(
                self, self._sitl_clock, lambda *pose: self._step_camera(renderer.step, *pose)
            )
        else:
            camera = GazeboCamera(scenario)
            self._gazebo = GazeboListener(
                self,
                CAMERA_TOPIC,
                lambda line: self._step_camera(camera.step, *read_frame(line)),
            )

    def close(self) -> None:
        if self._gazebo:
            self._gazebo.close()

    def _step_camera(self, step: Callable[..., Span | None], t_us: int, *inputs: Any) -> None:
        # Read before rendering, whose duration is part of the flow's age.
        ros_offset_us = self._sitl_clock.read_ros_time_us(t_us) - t_us
        if not (span := step(t_us, *inputs)):
            return
        for window in self._aligner.split_span(span):
            # Poses that arrive in a burst would otherwise give decreasing stamps.
            self._stamp_us = max(window[2] + ros_offset_us, self._stamp_us + 1)
            stamp = messages.to_stamp(self._stamp_us)
            self._event_publisher.publish(messages.from_events(*window, self._sequence, stamp))
            self._sequence += 1
            self.window_count += 1


def main() -> int:
    return run_node(SitlCamera)


if __name__ == "__main__":
    sys.exit(main())
