"""The companion computer in a simulated flight: `FlightStack`, and the faults of its timing."""

import math
from collections import deque
from dataclasses import replace

from speck_flow.control.controller import WATCHDOG_PERIOD_US
from speck_flow.core.signals import Events, MeanFlow
from speck_flow.core.telemetry import Telemetry
from speck_flow.flow.model import Model
from speck_flow.interfaces import px4
from speck_flow.parameters import FlightConfig
from speck_flow.sim.sensors import PX4_CLOCK_OFFSET_US
from speck_flow.sim.world import Tick, World
from speck_flow.stack import FlightStack, StackOutput

QUEUE_DEPTH = 5  # of each of PX4's topics, as in the controller's subscriptions
OVERSIZED_COMMAND_M_S = 1.7e308  # the `fence` fault's velocity command

_COMMAND_BY_TOPIC = {
    topic: (key, message_type) for key, (message_type, topic) in px4.COMMANDS.items()
}


class SimulatedHost:
    """Passes messages between `world` and a stack of `config` and `model`.

    Attributes:
        reason: The controller's latest reason.
    """

    def __init__(self, world: World, config: FlightConfig, model: Model) -> None:
        self.reason = ""
        self._world = world
        self._stack = FlightStack(config, model, flow_transform=self._corrupt_flow)
        self._windows: deque[tuple[int, Events]] = deque()  # by their ends
        self._telemetry: dict[type, deque[Telemetry]] = {
            telemetry_type: deque(maxlen=QUEUE_DEPTH) for telemetry_type in px4.TELEMETRY
        }

    def step(self, tick: Tick) -> StackOutput | None:
        """Deliver `tick`, and return the stack's last output, or None if it did not run."""
        fault, now_us, stack = self._world.fault, tick.t_us, self._stack
        for sample in tick.telemetry:
            self._telemetry[type(sample)].append(sample)
        if tick.events is not None:
            self._windows.append((now_us, tick.events))
        if fault.get_active_us("controller-pause", "controller-stall"):
            return None
        for telemetry_type, samples in self._telemetry.items():
            while samples:
                fields = px4.encode_telemetry(samples.popleft(), now_us + PX4_CLOCK_OFFSET_US)
                stack.receive_message(now_us, px4.TELEMETRY[telemetry_type][1], fields)
        if fault.name == "fence":
            stack.set_velocity_command(OVERSIZED_COMMAND_M_S, fault.sign * OVERSIZED_COMMAND_M_S)

        latency_us = fault.size * fault.get_active_us("growing-latency")
        if fault.get_active_us("reader-pause"):
            latency_us = math.inf
        output = None
        while self._windows and self._windows[0][0] <= now_us - latency_us:
            end_us, events = self._windows.popleft()
            output = self._send(stack.process_window(now_us, events, end_us))
        if output is None and now_us % WATCHDOG_PERIOD_US == 0:
            output = self._send(stack.process_window(now_us, None))
        return output

    def _send(self, output: StackOutput) -> StackOutput:
        for topic, fields in output.messages:
            key, message_type = _COMMAND_BY_TOPIC[topic]
            self._world.receive(px4.to_command(key, px4.build_message(message_type, fields)))
        self.reason = output.status.reason
        return output

    def _corrupt_flow(self, flow: MeanFlow) -> MeanFlow:
        if self._world.fault.get_active_us("nan-flow", "nan-glitch"):
            return replace(flow, u_px_s=math.nan, v_px_s=math.nan)
        return flow
