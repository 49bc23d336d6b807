"""Hovers in lockstep through the ROS graph, across the wraparound of the chip's timestamp counter.

Periodically prints the window counts and each node's RSS.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.process_costs import read_cpu_time_s, read_memory_mb
from speck_flow.chip.clock import WRAP_US
from speck_flow.core.signals import WINDOW_US
from speck_flow.ros.launch.processes import start_graph
from support.ros_graph import build_simulated_graph

SCRIPT = str(Path(__file__).parents[1] / "test/support/lockstep_chip.py")
REPORT_COUNT = 30


def fly_across_wraparound(seconds, step_ms, directory, on_progress=lambda progress, nodes: None):
    """Hover for `seconds`, with the counter wrapping halfway. Return the final progress record.

    `on_progress(progress, processes)` is called periodically. The final record includes the
    summary.
    """
    graph = build_simulated_graph({"duration_s": seconds})
    progress_path = directory / "progress.json"
    graph.nodes["simulator"]["window_us"] = 1000 * step_ms
    counter_start_us = round(WRAP_US - seconds / 2 * 1e6 - 2e6) // WINDOW_US * WINDOW_US
    variables = {"COUNTER_START_US": str(counter_start_us), "PROGRESS_FILE": str(progress_path)}
    programs = {name: [SCRIPT, name] for name in ("speck_reader", "simulator")}
    with start_graph(replace(graph, environment=graph.environment | variables), programs) as nodes:
        while all(process.poll() is None for process in nodes.values()):
            if progress_path.exists():
                on_progress(json.loads(progress_path.read_text()), nodes)
            time.sleep(0.2)
    return json.loads(progress_path.read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3600)
    parser.add_argument(
        "--step-ms",
        type=int,
        default=10,
        help="simulator step; larger is faster, with as many windows",
    )
    seconds, step_ms = vars(parser.parse_args()).values()
    due_s = [seconds * index / REPORT_COUNT for index in range(1, REPORT_COUNT + 1)]

    def print_progress(progress, nodes):
        if due_s and progress["t_s"] > due_s[0] and "summary" not in progress:
            due_s.pop(0)
            rss_mb = {
                name: round(read_memory_mb(node.pid)["rss"], 1) for name, node in nodes.items()
            }
            total_cpu_s = round(sum(read_cpu_time_s(node.pid) for node in nodes.values()))
            print(json.dumps(progress | {"cpu_s": total_cpu_s, "rss_mb": rss_mb}), flush=True)

    with tempfile.TemporaryDirectory() as directory:
        print(json.dumps(fly_across_wraparound(seconds, step_ms, Path(directory), print_progress)))
