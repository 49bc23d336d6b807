"""The `sitl_pilot` node: pilots PX4 SITL to the trial, publishes /clock, and scores the flight."""

import math
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

from rosgraph_msgs.msg import Clock

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.control.settings import MissionSettings
from speck_flow.control.supervisor import MISSION_COMPLETE
from speck_flow.core.geometry import Quaternion, Vector
from speck_flow.core.telemetry import Command, Gyro, Mode, Telemetry
from speck_flow.errors import UserError
from speck_flow.interfaces import px4, topics
from speck_flow.ros.simulation.recorder import BagRecorder
from speck_flow.ros.sitl.link import GazeboListener, PoseListener, SitlClock, require_sitl
from speck_flow.ros.sitl.settings import SitlPilotSettings, SitlSettings
from speck_flow.ros.support import messages
from speck_flow.ros.support.px4_link import READ_QOS, Px4Listener, create_message, resolve_endpoint
from speck_flow.ros.support.stage_node import PIPELINE_QOS, Health, StageNode, run_node
from speck_flow.sim.flight_evaluator import FlightEvaluator
from speck_flow.sim.gazebo_topics import read_pose
from speck_flow.sim.gazebo_world import POSE_TOPIC
from speck_flow.sim.scenario import Scenario
from speck_flow.sim.sitl_pilot import Pilot
from speck_flow.sim.world import Truth

STICK_PERIOD_US = 50_000
MAX_FLOW_AGE_US = 100_000
TRUTH_TIMEOUT_US = 10_000_000
EXIT_DELAY_US = 1_500_000  # after the trial, to log PX4's final mode
SPEED_POSE_COUNT = 10  # the poses over which the ground speed is averaged
PX4_TIMEOUT_S = 90.0  # on the wall clock
# (cause, remedy) by simulator
MISSING_TRUTH_ERRORS = {
    "sih": ("PX4 does not export its true pose", "add the two topics that docs/sitl.md names"),
    "gazebo": (f"Gazebo sends no {POSE_TOPIC}", "see its messages above"),
}


class SitlPilot(StageNode):
    """Arms and takes off in SITL, switches to the trial's mode, and evaluates the true pose."""

    def __init__(self) -> None:
        super().__init__("sitl_pilot")
        require_sitl(self)
        scenario, pilot_settings, self._mission_settings, self._sitl_settings = (
            self.declare_settings(Scenario, SitlPilotSettings, MissionSettings, SitlSettings)
        )
        self._sitl_clock = SitlClock(self, self._sitl_settings)
        manual_mode = (
            Mode.POSITION
            if self._sitl_settings.gps or self._sitl_settings.flow_sensor
            else Mode.ALTITUDE
        )
        trial_mode = Mode.POSITION if self._sitl_settings.flow_sensor else Mode.OFFBOARD
        self._pilot = Pilot(scenario.height_m, manual_mode, trial_mode)
        self._evaluator = FlightEvaluator(self._mission_settings)
        self._output_directory = Path(pilot_settings.out) if pilot_settings.out else None
        self._now_us = self._first_us = self._last_stick_us = 0
        self._last_flow_us = -math.inf
        self._trial_end_us: int | None = None
        self._last_received_s = time.monotonic()
        self._reason = self._last_status_text = ""
        self._recent_poses: deque[Truth] = deque(maxlen=SPEED_POSE_COUNT)

        self._clock_publisher = self.create_publisher(Clock, "/clock", 10)
        self._stick_publisher = self.create_publisher(
            *resolve_endpoint(px4.MANUAL_CONTROL), READ_QOS
        )
        self._request_publisher = self.create_publisher(
            *resolve_endpoint(px4.COMMANDS["mode_request"]), READ_QOS
        )
        self._truth_publisher = self.create_publisher(msg.SimTruth, topics.TRUTH, 100)
        self._px4 = Px4Listener(self, self._on_telemetry)
        self._recorder = BagRecorder(
            self,
            self._output_directory and self._output_directory / "bag",
            lambda: self._sitl_clock.read_ros_time_us(self._now_us),
        )
        if self._sitl_settings.flow_sensor:  # PX4 needs a flow report before it arms
            self._recorder.subscribe(*resolve_endpoint(px4.FLOW_INPUT), self._on_flow, READ_QOS)
        on_mean = None if self._sitl_settings.flow_sensor else self._on_flow
        self._recorder.subscribe(msg.MeanFlow, topics.MEAN_FLOW, on_mean, PIPELINE_QOS)
        self._recorder.subscribe(msg.ControllerStatus, topics.STATUS, self._on_status, PIPELINE_QOS)
        self._gazebo: GazeboListener | None = None
        if self._sitl_settings.simulator == "sih":
            PoseListener(self, self._sitl_clock, self._on_pose)
        else:
            self._gazebo = GazeboListener(
                self, POSE_TOPIC, lambda line: self._on_pose(*read_pose(line))
            )

    def check_health(self) -> Health:
        if time.monotonic() - self._last_received_s > PX4_TIMEOUT_S:
            raise self._px4.diagnose_silence(Gyro)
        if not self._recent_poses and self._now_us - self._first_us > TRUTH_TIMEOUT_US:
            raise UserError(*MISSING_TRUTH_ERRORS[self._sitl_settings.simulator])
        return "", {
            "t_s": (self._now_us - self._first_us) * 1e-6,
            "waiting_for": self._pilot.waiting_for,
            "trial_s": round((self._now_us - (self._pilot.trial_us or math.nan)) * 1e-6, 3),
            "ground_speed_m_s": round(self._compute_ground_speed_m_s(), 3),
        }

    def close(self) -> None:
        self._recorder.close()
        if self._gazebo:
            self._gazebo.close()

    def _compute_ground_speed_m_s(self) -> float:
        poses = self._recent_poses
        if not poses or poses[-1].t_us <= poses[0].t_us:
            return math.nan
        distance_m = math.dist(poses[0].position_ned_m[:2], poses[-1].position_ned_m[:2])
        return distance_m / ((poses[-1].t_us - poses[0].t_us) * 1e-6)

    def _on_flow(self, _: Any) -> None:
        self._last_flow_us = self._now_us

    def _on_status(self, status: Any) -> None:
        self._reason = status.reason

    def _on_telemetry(self, sample: Telemetry) -> None:
        self._pilot.receive_telemetry(sample)
        if not isinstance(sample, Gyro):
            return
        if (t_us := self._sitl_clock.convert_sample_time_us(sample)) > self._now_us:
            self._now_us, self._last_received_s = t_us, time.monotonic()
            self._first_us = self._first_us or t_us
            if not self._sitl_clock.is_wall:
                self._clock_publisher.publish(Clock(clock=messages.to_stamp(t_us)))
            self.window_count += 1
            if self._now_us - self._last_stick_us >= STICK_PERIOD_US:
                self._last_stick_us = self._now_us
                self._step_pilot()

    def _step_pilot(self) -> None:
        pilot, system_id = self._pilot, self._px4.system_id
        manual_input = pilot.step(self._now_us, self._now_us - self._last_flow_us < MAX_FLOW_AGE_US)
        self._stick_publisher.publish(
            create_message(
                self._stick_publisher,
                px4.encode_manual_control(manual_input.throttle_stick, pilot.tilt_stick),
            )
        )
        request = px4.encode_command(Command(mode_request=manual_input.mode_request), system_id)
        if (
            fields := px4.encode_arm_request(system_id)
            if manual_input.arm
            else request.get("mode_request")
        ):
            self._request_publisher.publish(create_message(self._request_publisher, fields))
        status_text = f"{pilot.status.mode.value} mode"
        status_text += f", waiting for {pilot.waiting_for}" if pilot.waiting_for else ""
        if pilot.is_requesting_trial and self._reason:
            status_text += f" (the controller reports {self._reason})"
        if status_text != self._last_status_text:
            self.get_logger().info(f"{(self._now_us - self._first_us) * 1e-6:.2f} s: {status_text}")
        self._last_status_text = status_text
        if self._trial_end_us and self._now_us - self._trial_end_us > EXIT_DELAY_US:
            self.finished = True

    def _on_pose(self, t_us: int, position_ned_m: Vector, q: Quaternion) -> None:
        pilot, truth = self._pilot, Truth(t_us, position_ned_m, q, math.nan, math.nan)
        self._recent_poses.append(truth)
        pilot.observe_pose(t_us, position_ned_m, q)
        stamp = messages.to_stamp(self._sitl_clock.read_ros_time_us(t_us))
        pose = messages.fill_message(msg.SimTruth, stamp, sequence=0, **vars(truth))
        self._recorder.publish(self._truth_publisher, pose)
        if pilot.trial_us is None or self._trial_end_us:
            return
        is_active, reason = pilot.in_trial, self._reason
        if self._sitl_settings.flow_sensor:
            is_complete = self._now_us - pilot.trial_us >= self._mission_settings.duration_s * 1e6
            is_active = is_active and not is_complete
            reason = MISSION_COMPLETE if is_complete else "position_lost"
        if summary := self._evaluator.evaluate_step(truth, is_active, reason):
            self._trial_end_us = self._now_us
            self.get_logger().info(str(summary))
            self._recorder.record_summary(summary)
            if self._output_directory:
                summary.save(self._output_directory / "summary.json")


def main() -> int:
    return run_node(SitlPilot)


if __name__ == "__main__":
    sys.exit(main())
