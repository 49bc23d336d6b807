"""The `simulator` node: emulates PX4's topics and the pilot, and publishes camera events."""

import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

from rosgraph_msgs.msg import Clock

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.errors import UserError
from speck_flow.interfaces import px4, topics
from speck_flow.ros.simulation.recorder import BagRecorder
from speck_flow.ros.simulation.settings import SIMULATOR_SETTINGS_CLASSES
from speck_flow.ros.support import messages
from speck_flow.ros.support.isolation import require_isolation
from speck_flow.ros.support.px4_link import (
    PX4_WRITE_QOS,
    READ_QOS,
    create_message,
    resolve_endpoint,
)
from speck_flow.ros.support.stage_node import PIPELINE_QOS, Health, StageNode, run_node
from speck_flow.sim.fault_injector import FaultInjector
from speck_flow.sim.flight_evaluator import FlightEvaluator, Summary
from speck_flow.sim.mtf01p import Mtf01p
from speck_flow.sim.sensors import PX4_CLOCK_OFFSET_US
from speck_flow.sim.world import Tick, World

START_DELAY_S = 0.5  # the remote side of a new DDS match may lag
RESPONSE_TIMEOUT_S = 120.0
STARTUP_TIMEOUT_S = 900.0  # the first start compiles for minutes on a small computer
MAX_CATCH_UP_STEPS = 2  # per timer call; a longer burst would leave the heartbeats unread


class Simulator(StageNode):
    """In lockstep, time advances only after the controller's status for the last window."""

    def __init__(self) -> None:
        super().__init__("simulator")
        require_isolation("the simulator")
        scenario, self._settings, mission_settings = self.declare_settings(
            *SIMULATOR_SETTINGS_CLASSES
        )
        if (fault := FaultInjector(scenario)).type.is_on_host:
            raise UserError(
                f"{fault.name} arises inside the flight nodes", "use `speck-flow sim --fault`"
            )
        self._window_us = self._settings.window_us
        self._world, self._evaluator = (
            World(scenario, self._window_us),
            FlightEvaluator(mission_settings),
        )
        self._mtf01p = Mtf01p(scenario)
        self._lockstep = self._settings.clock == "lockstep"
        self._reason = ""
        self._pending_window_us: int | None = None  # end of the window whose status is pending
        self._last_progress_s = time.monotonic()
        self._start_s: float | None = None
        self._tick = self._world.step()  # compiles the camera before the clock starts

        self._clock_publisher = (
            self.create_publisher(Clock, "/clock", 10) if self._lockstep else None
        )
        self._event_publisher = self.create_publisher(msg.EventWindow, topics.EVENTS, PIPELINE_QOS)
        self._truth_publisher = self.create_publisher(msg.SimTruth, topics.TRUTH, 100)
        self._telemetry_publishers = {
            telemetry_type: self.create_publisher(*resolve_endpoint(entry), PX4_WRITE_QOS)
            for telemetry_type, entry in px4.TELEMETRY.items()
        }
        self._sensor_flow_publisher = self.create_publisher(
            *resolve_endpoint(px4.SENSOR_FLOW), PX4_WRITE_QOS
        )
        self._output_directory = Path(self._settings.out) if self._settings.out else None
        self._recorder = BagRecorder(
            self, self._output_directory and self._output_directory / "bag", lambda: self._tick.t_us
        )
        # Callbacks that are ready together run in subscription order. The status advances time, so
        # it is last.
        self._recorder.subscribe(msg.MeanFlow, topics.MEAN_FLOW, None, PIPELINE_QOS)
        for key, entry in px4.COMMANDS.items():
            self._recorder.subscribe(
                *resolve_endpoint(entry), partial(self._on_command, key), READ_QOS
            )
        self._recorder.subscribe(msg.ControllerStatus, topics.STATUS, self._on_status, PIPELINE_QOS)
        self.create_wall_timer(self._window_us * 1e-6, self._on_timer)

    def check_health(self) -> Health:
        if self._start_s is not None and self._tick.t_us // 1_000_000 > 0:
            self.get_logger().info(
                f"{self._tick.t_us * 1e-6:.0f} s, {self._world.autopilot.mode.value} mode",
                throttle_duration_sec=3,
            )
        return "", {"t_s": self._tick.t_us * 1e-6}

    def close(self) -> None:
        self._recorder.close()

    def _on_command(self, key: str, message: Any) -> None:
        self._world.receive(px4.to_command(key, message))

    def _on_status(self, status: Any) -> None:
        self._reason = status.reason
        if self._lockstep and status.t_us == self._pending_window_us:
            self._advance()

    def _on_timer(self) -> None:
        now_s = time.monotonic()
        if self._start_s is None:
            if self._is_graph_connected():
                self._start_s = self._last_progress_s = now_s + START_DELAY_S
        elif now_s < self._start_s or self.finished:
            return
        elif self._lockstep:
            if self._pending_window_us is None:
                self._advance()
        else:
            for _ in range(MAX_CATCH_UP_STEPS):
                if not self.finished and self._tick.t_us < (now_s - self._start_s) * 1e6:
                    self._advance()
        timeout_s = STARTUP_TIMEOUT_S if self._start_s is None else RESPONSE_TIMEOUT_S
        if now_s - self._last_progress_s > timeout_s:
            raise UserError(
                f"the nodes have not responded for {timeout_s:.0f} s", "see their output"
            )

    def _is_graph_connected(self) -> bool:
        publishers = [
            self._event_publisher,
            *self._telemetry_publishers.values(),
            *filter(None, [self._clock_publisher]),
        ]
        stage_topics = (topics.SPIKES, topics.FLOW, topics.MEAN_FLOW, topics.STATUS, topics.STEPS)
        return all(publisher.get_subscription_count() for publisher in publishers) and all(
            self.count_publishers(topic) for topic in stage_topics
        )

    def _advance(self) -> None:
        self._pending_window_us, self._last_progress_s = None, time.monotonic()
        if summary := self._evaluator.evaluate_simulator_step(
            self._tick.truth, self._world, self._reason
        ):
            self._finish(summary)
        else:
            self._tick = self._world.step()
            self._publish_tick(self._tick)
            self.window_count += 1

    def _publish_tick(self, tick: Tick) -> None:
        stamp = messages.to_stamp(tick.t_us) if self._lockstep else self.get_clock().now().to_msg()
        if self._clock_publisher:
            self._clock_publisher.publish(Clock(clock=stamp))
        for sample in tick.telemetry:
            publisher = self._telemetry_publishers[type(sample)]
            fields = px4.encode_telemetry(sample, tick.t_us + PX4_CLOCK_OFFSET_US)
            self._recorder.publish(publisher, create_message(publisher, fields))
        if angles := self._mtf01p.step(tick.truth):
            reading = create_message(
                self._sensor_flow_publisher, px4.encode_integrated_flow(angles)
            )
            self._recorder.publish(self._sensor_flow_publisher, reading)
        sequence = tick.t_us // self._window_us - 2
        if tick.events is not None:
            span_us = tick.t_us - self._window_us, tick.t_us
            events = messages.from_events(tick.events, *span_us, sequence, stamp)
            self._recorder.publish(self._event_publisher, events)
            self._pending_window_us = tick.t_us
        truth = messages.fill_message(msg.SimTruth, stamp, sequence=sequence, **vars(tick.truth))
        self._recorder.publish(self._truth_publisher, truth)

    def _finish(self, summary: Summary) -> None:
        self.finished = True
        self._recorder.record_summary(summary)
        if self._output_directory:
            summary.save(self._output_directory / "summary.json")
        self.get_logger().info(str(summary))


def main() -> int:
    return run_node(Simulator)


if __name__ == "__main__":
    sys.exit(main())
