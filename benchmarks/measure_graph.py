"""Prints the four flight nodes' latency, CPU time and memory in a real-time flight.

A hover is simulated first. Its spikes are then played back to the chip's reader and its telemetry
to the controller, so that no simulator competes with the nodes. Three bare rclpy hops run
concurrently, offset by half a window.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
from rclpy.serialization import deserialize_message, serialize_message

from benchmarks.bare_hops import HOP_COUNT
from benchmarks.process_costs import read_cpu_time_s, read_memory_mb
from speck_flow import msg
from speck_flow.chip.emulator import Emulator
from speck_flow.chip.encoder import Encoder
from speck_flow.core.time_sync import read_monotonic_us
from speck_flow.flow.model import load_model
from speck_flow.interfaces import px4, topics
from speck_flow.parameters import override_parameters, read_parameters
from speck_flow.ros.launch.graph import build_flight_graph
from speck_flow.ros.launch.processes import start_graph
from speck_flow.ros.support.px4_link import PX4_WRITE_QOS, READ_QOS, resolve_endpoint
from speck_flow.ros.support.stage_node import RECORD_QOS
from speck_flow.sim import closed_loop
from speck_flow.sim.autopilot import FIRST_TAKEOVER_ATTEMPT_US
from speck_flow.sim.monte_carlo import fly_one
from speck_flow.sim.sensors import PX4_CLOCK_OFFSET_US
from support.ros_graph import open_graph_listener

BENCHMARK_DIRECTORY = Path(__file__).parent
TELEMETRY_PERIOD_US = 10_000  # PX4's period, independent of the window length


def simulate_ticks(parameters):
    """Fly a simulated mission, and return every tick of its world."""
    ticks = []

    class World(closed_loop.World):
        def step(self, render=True):
            tick = super().step(render)
            if render:
                ticks.append(tick)
            return tick

    with patch.object(closed_loop, "World", World):
        assert fly_one(parameters).outcome == "completed"
    return ticks


def write_spike_files(directory, model, ticks):
    """Save the spikes of `ticks`. Return their count and the memory-mapped playback start time."""
    emulator = Emulator(Encoder.from_records(load_model(model).encoder))
    spikes = [emulator.step(tick.events) for tick in ticks]
    for name in ("t_us", "neuron"):
        np.save(directory / name, np.concatenate([getattr(part, name) for part in spikes]))
    np.save(directory / "start", np.array([2**62]))
    return sum(len(part.t_us) for part in spikes), np.load(directory / "start.npy", mmap_mode="r+")


@contextmanager
def run_bare_hops(environment, first_us, period_us):
    """Run the baseline chain. Yield a list that, on exit, holds the (send, receive) times in ns."""
    script, times_ns = [sys.executable, BENCHMARK_DIRECTORY / "bare_hops.py"], []
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "env": environment}
    nodes = [
        subprocess.Popen([*script, *map(str, (index, first_us, period_us))], **pipes)
        for index in range(HOP_COUNT + 1)
    ]
    try:
        yield times_ns
        nodes[-1].terminate()
        times_ns += json.loads(nodes[-1].communicate()[0])
    finally:
        for node in nodes:
            node.kill()
            node.wait()


class PlaybackAutopilot:
    """Publishes each tick's telemetry after a random delay under 10 ms, and records responses."""

    def __init__(self, node, ticks):
        self._publishers = {
            telemetry_type: node.create_publisher(*resolve_endpoint(entry), PX4_WRITE_QOS)
            for telemetry_type, entry in px4.TELEMETRY.items()
        }
        self._commands = {
            key: node.create_subscription(*resolve_endpoint(entry), print, READ_QOS)
            for key, entry in px4.COMMANDS.items()
        }
        self._statuses = node.create_subscription(
            msg.ControllerStatus, topics.STATUS, print, RECORD_QOS, raw=True
        )
        self._raw_statuses, self._setpoints_ns = [], []
        delays_us = np.random.default_rng(0).integers(TELEMETRY_PERIOD_US, size=len(ticks)).tolist()
        self._schedule = [
            (
                tick.t_us + delay_us,
                [self._serialize_sample(sample, tick.t_us) for sample in tick.telemetry],
            )
            for tick, delay_us in zip(ticks, delays_us, strict=True)
        ]

    def play(self, start_us, until_us):
        while self._schedule and self._schedule[0][0] < until_us:
            due_us, samples = self._schedule.pop(0)
            time.sleep(max(start_us + due_us - read_monotonic_us(), 0) * 1e-6)
            for publisher, raw in samples:
                publisher.publish(raw)
            while taken := self._statuses.handle.take_message(msg.ControllerStatus, True):
                self._raw_statuses.append(taken[0])
            setpoints = self._commands["setpoint"]
            while taken := setpoints.handle.take_message(setpoints.msg_type, True):
                self._setpoints_ns.append(taken[1]["source_timestamp"])

    def match_setpoint_times_ns(self):
        """Return each in-flight setpoint's DDS source time in monotonic ns, by its window's end.

        Each status directly follows its setpoint. Watchdog steps repeat a window and are omitted.
        """
        sent_ns = np.array(self._setpoints_ns) - (time.time_ns() - time.monotonic_ns())
        statuses = [deserialize_message(raw, msg.ControllerStatus) for raw in self._raw_statuses]
        times_ns = {}
        for previous, status in pairwise(statuses):
            candidates_ns = sent_ns[
                slice(*sent_ns.searchsorted([previous.sent_ns, status.sent_ns]))
            ]
            if status.state == "flying" and status.t_us != previous.t_us and len(candidates_ns):
                times_ns[status.t_us] = candidates_ns.item()
        return times_ns

    def _serialize_sample(self, sample, t_us):
        publisher = self._publishers[type(sample)]
        fields = px4.encode_telemetry(sample, t_us + PX4_CLOCK_OFFSET_US)
        return publisher, serialize_message(publisher.msg_type(**fields))


def compute_percentiles_ms(latencies_ns):
    median, p99 = np.percentile(latencies_ns, (50, 99)) * 1e-6
    return {"count": len(latencies_ns), "median_ms": median, "p99_ms": p99}


def measure_graph(directory, model, seconds, window_ms):
    parameters = read_parameters(None)
    override_parameters(parameters, "speck_reader", source="sim", model=model)
    override_parameters(parameters, "controller", duration_s=seconds)
    ticks = simulate_ticks(parameters)
    spikes, start = write_spike_files(directory, model, ticks)
    override_parameters(parameters, "speck_reader", window_ms=window_ms)
    graph, window_us = build_flight_graph(parameters), 1000 * (window_ms or 10)
    del graph.nodes["simulator"], graph.nodes["controller"]["use_sim_time"]
    graph.nodes["speck_reader"]["source"] = "chip"
    zero_us = read_monotonic_us()
    playback_environment = {"SPIKE_DIRECTORY": str(directory), "COUNTER_ZERO_US": str(zero_us)}
    graph = replace(graph, environment=graph.environment | playback_environment)

    with (
        start_graph(
            graph, {"speck_reader": [str(BENCHMARK_DIRECTORY / "playback_chip.py")]}
        ) as nodes,
        run_bare_hops(
            os.environ | graph.environment, zero_us + window_us // 2, window_us
        ) as bare_ns,
        open_graph_listener(graph.environment) as (node, spin_until),
    ):
        flows = []
        flow_subscription = node.create_subscription(
            msg.MeanFlow, topics.MEAN_FLOW, flows.append, 1
        )
        spin_until(lambda: len(flows) > 200 and node.count_publishers(topics.STATUS))
        node.destroy_subscription(flow_subscription)
        autopilot = PlaybackAutopilot(node, ticks)
        start[0] = start_us = read_monotonic_us() + 2_000_000
        autopilot.play(start_us, FIRST_TAKEOVER_ATTEMPT_US)
        first_us = read_monotonic_us()
        start_cpu_times_s = {name: read_cpu_time_s(process.pid) for name, process in nodes.items()}
        autopilot.play(start_us, FIRST_TAKEOVER_ATTEMPT_US + seconds * 1e6)
        last_us = read_monotonic_us()
        cores = {
            name: (read_cpu_time_s(process.pid) - start_cpu_times_s[name])
            / (last_us - first_us)
            * 1e6
            for name, process in nodes.items()
        }
        memory = {name: read_memory_mb(process.pid) for name, process in nodes.items()}

    if not (sent_ns := autopilot.match_setpoint_times_ns()):
        sys.exit("the controller never flew; stop other programs and try again")
    graph_latency = compute_percentiles_ms(
        [sent - 1000 * (t_us + zero_us) for t_us, sent in sent_ns.items()]
    )
    span_ns = min(sent_ns.values()), max(sent_ns.values())
    bare_latency = compute_percentiles_ms(
        [
            receive_ns - send_ns
            for send_ns, receive_ns in bare_ns
            if span_ns[0] < send_ns < span_ns[1]
        ]
    )
    costs = {name: {"cores": cores[name], **memory[name]} for name in nodes}
    return {
        "spikes_per_s": spikes / (ticks[-1].t_us * 1e-6),
        "windows": round(seconds * 1e6 / window_us),
        "window_to_setpoint": graph_latency,
        "three_bare_hops": bare_latency,
        "median_ratio": graph_latency["median_ms"] / bare_latency["median_ms"],
        **costs,
        "all_four": {key: sum(cost[key] for cost in costs.values()) for key in costs["mean_flow"]},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="default")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--window-ms", type=int, choices=(5, 10))
    with tempfile.TemporaryDirectory() as directory:
        report = measure_graph(Path(directory), **vars(parser.parse_args()))
    for name, value in json.loads(
        json.dumps(report), parse_float=lambda x: round(float(x), 3)
    ).items():
        print(f"{name}: {value}")
