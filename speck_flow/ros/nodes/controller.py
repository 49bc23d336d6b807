"""The `controller` node: mean flow and PX4's telemetry in, attitude setpoints out."""

import sys
from typing import Any

import numpy as np
from geometry_msgs.msg import Twist

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.control.controller import WATCHDOG_PERIOD_US, Controller, Decision
from speck_flow.control.settings import ControlSettings, MissionSettings
from speck_flow.control.status import build_status
from speck_flow.core.faults import Fault
from speck_flow.core.telemetry import Telemetry
from speck_flow.core.time_sync import read_monotonic_us
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.flight_log.controller_inputs import (
    ControllerInput,
    apply_input,
    encode_inputs,
    serialize_decision,
)
from speck_flow.flight_log.wire_format import InputKind
from speck_flow.interfaces import px4, topics
from speck_flow.ros.support import messages
from speck_flow.ros.support.px4_link import Px4Commander, Px4Listener, resolve_endpoint
from speck_flow.ros.support.stage_node import PIPELINE_QOS, RECORD_QOS, Health, StageNode, run_node
from speck_flow.ros.support.stamps import compute_age_us

DISCOVERY_GRACE_US = 4_000_000  # faults are not logged during DDS discovery
COMPETITOR_CHECK_PERIOD_S = 0.1
OWNERSHIP_US = 3_000_000  # as the only publisher of heartbeats, after which a newcomer must yield


class ControllerNode(StageNode):
    """Runs the controller, and publishes each step's inputs and outputs for exact replay."""

    def __init__(self) -> None:
        super().__init__("controller")
        settings, calibration, mission_settings = self.declare_settings(
            ControlSettings, CameraCalibration, MissionSettings
        )
        self._controller = Controller(settings, calibration, mission_settings)
        self._started_us = self.read_clock_us()
        self._last_window = 0, 0  # (t_us, sequence) of the last window received
        self._decision: Decision | None = None
        self._last_error_message = ""
        self._stopping = False
        self._pending_inputs: list[ControllerInput] = []  # controller inputs since the last step
        self._step_count = 0
        self._step_publisher = self.create_publisher(msg.ControllerStep, topics.STEPS, RECORD_QOS)
        self.publish_metadata(
            definitions=dict([messages.read_definition(resolve_endpoint(px4.SENSOR_FLOW)[0])])
        )
        self._commander = None if settings.shadow else Px4Commander(self)
        self._status_publisher = self.create_publisher(
            msg.ControllerStatus, topics.STATUS, PIPELINE_QOS
        )
        # Callbacks that are ready together run in this order, so a step sees the newest telemetry.
        self._px4 = Px4Listener(self, self._on_telemetry)
        self.create_subscription(Twist, topics.CMD_VEL, self._on_cmd_vel, 1)
        self.create_subscription(msg.MeanFlow, topics.MEAN_FLOW, self._on_flow, PIPELINE_QOS)
        create_timer = self.create_timer if self.sim_time else self.create_wall_timer
        create_timer(WATCHDOG_PERIOD_US * 1e-6, self._on_watchdog)
        self._has_competitor = self._owns_vehicle = False
        self._alone_since_us = read_monotonic_us()
        if self._commander:
            self.create_wall_timer(COMPETITOR_CHECK_PERIOD_S, self._check_competitor)

    def check_health(self) -> Health:
        decision, error_message = self._decision, ""
        if decision and decision.fault:
            remedy = decision.fault.value
            silent_types = self._controller.estimator.autopilot.find_timed_out_telemetry(
                self.read_clock_us()
            )
            if silent_types and decision.fault is Fault.PX4_SILENT:
                remedy = str(self._px4.diagnose_silence(silent_types[0]))
            error_message = f"{decision.fault.label}: {remedy}"
        if self.read_clock_us() - self._started_us > DISCOVERY_GRACE_US:
            if error_message and error_message != self._last_error_message:
                self.get_logger().warning(error_message)
            self._last_error_message = error_message
        return error_message, {"state": decision.state.value if decision else "starting"}

    def request_stop(self) -> None:
        self._apply_input(InputKind.STOP)
        self._stopping = True
        # Simulated time stops with the simulator, so no further step would run.
        self.finished = self.sim_time or self._controller.session is None

    def _apply_input(self, *controller_input: Any) -> Any:
        self._pending_inputs.append(controller_input)
        return apply_input(self._controller, controller_input)

    def _check_competitor(self) -> None:
        """Of two controllers the later one yields. Two that start together both do."""
        if self._owns_vehicle:
            return
        topic = self.resolve_topic_name(resolve_endpoint(px4.COMMANDS["heartbeat"])[1])
        has_competitor = self.count_publishers(topic) > 1
        if (
            has_competitor or self._controller.estimator.autopilot.armed is None
        ):  # still discovering
            self._alone_since_us = read_monotonic_us()
        self._owns_vehicle = read_monotonic_us() - self._alone_since_us >= OWNERSHIP_US
        if has_competitor != self._has_competitor:
            self._has_competitor = has_competitor
            self._apply_input(InputKind.COMPETITOR, has_competitor)

    def _on_telemetry(self, sample: Telemetry) -> None:
        self._apply_input(InputKind.TELEMETRY, self.read_clock_us(), sample)

    def _on_cmd_vel(self, twist: Twist) -> None:
        self._apply_input(InputKind.VELOCITY_COMMAND, complex(twist.linear.x, -twist.linear.y))

    def _on_flow(self, message: Any) -> None:
        self._last_window = message.t_us, message.sequence
        flow, age_us = messages.to_mean_flow(message), compute_age_us(self, message)
        self._publish_decision(
            self._apply_input(InputKind.STEP, self.read_clock_us(), flow, age_us)
        )
        self.window_count += 1

    def _on_watchdog(self) -> None:
        now_us = self.read_clock_us()
        if decision := self._controller.run_watchdog(now_us):
            self._pending_inputs.append((InputKind.STEP, now_us, None, 0))
            self._publish_decision(decision)

    def _publish_decision(self, decision: Decision) -> None:
        if self._commander:
            self._commander.send(decision.command, self._px4.system_id)
        stamp, fields = (
            self.get_clock().now().to_msg(),
            vars(build_status(self._controller, decision)),
        )
        step = {
            "step": self._step_count,
            "calls": encode_inputs(self._pending_inputs),
            **serialize_decision(decision),
        }
        step["q"] = np.array(step["q"], float)  # an array skips rclpy's per-element check
        self._step_publisher.publish(
            messages.fill_message(msg.ControllerStep, stamp, *self._last_window, **step)
        )
        # Last, since the status can end a simulation, and its recording with it.
        self._status_publisher.publish(
            messages.fill_message(msg.ControllerStatus, stamp, *self._last_window, **fields)
        )
        self._pending_inputs, self._step_count = [], self._step_count + 1
        if self._decision and decision.state is not self._decision.state:
            self.get_logger().info(f"{decision.state.value} {decision.reason}".strip())
        self._decision = decision
        self.finished = self._stopping and not decision.command.heartbeat


def main() -> int:
    return run_node(ControllerNode)


if __name__ == "__main__":
    sys.exit(main())
