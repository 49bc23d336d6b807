"""Runs a `Graph` as child processes, without `ros2 launch`."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from speck_flow.errors import UserError
from speck_flow.ros.launch.plan import NODE_ENVIRONMENT, Graph
from speck_flow.ros.support.shutdown import NODE_EXIT_TIMEOUT_S


@contextmanager
def start_graph(
    graph: Graph, programs: dict[str, list[str]] | None = None
) -> Iterator[dict[str, subprocess.Popen]]:
    """Start the nodes of `graph`, and terminate them all when the context exits.

    Args:
        graph: The nodes to start.
        programs: Python interpreter arguments by node name, for nodes that run another script than
            their own module.

    Yields:
        The processes by node name.
    """
    processes: dict[str, subprocess.Popen] = {}
    with tempfile.TemporaryDirectory(prefix="speck_flow-") as directory:
        log_environment = {
            "ROS_LOG_DIR": directory,
            "RCUTILS_CONSOLE_OUTPUT_FORMAT": "[{name}] {message}",
        }
        environment = log_environment | dict(os.environ) | NODE_ENVIRONMENT | graph.environment
        try:
            for name, parameters in graph.nodes.items():
                program = (programs or {}).get(name, ["-m", f"speck_flow.ros.nodes.{name}"])
                command = [sys.executable, *program, "--ros-args"]
                command += ["--remap", f"__ns:={graph.namespace}"]
                for topic, replacement in graph.remappings.items():
                    command += ["--remap", f"{topic}:={replacement}"]
                if parameters:
                    # JSON is YAML with every string quoted.
                    params_path = Path(directory, f"{name}.yaml")
                    content = {"/**": {"ros__parameters": parameters}}
                    params_path.write_text(json.dumps(content, ensure_ascii=False), "utf-8")
                    command += ["--params-file", str(params_path)]
                # In its own session, a node gets no SIGINT from the terminal, so it is signaled
                # only once, by this process.
                processes[name] = subprocess.Popen(
                    command, env=environment, stdout=2, start_new_session=True
                )
            yield processes
        finally:
            _terminate_processes(list(processes.values()))


def run_graph(graph: Graph) -> None:
    """Run `graph` until its required node exits. Any other exit raises `UserError`."""
    with start_graph(graph) as processes:
        while not (
            exited_names := [
                name for name, process in processes.items() if process.poll() is not None
            ]
        ):
            time.sleep(0.05)
        for name in exited_names:
            if name != graph.required_node or processes[name].returncode:
                raise UserError(f"the {name} node ended early", "see its message above")


def _terminate_processes(processes: list[subprocess.Popen]) -> None:
    for process in processes:
        process.send_signal(signal.SIGTERM)
    deadline_s = time.monotonic() + NODE_EXIT_TIMEOUT_S
    for process in processes:
        try:
            process.wait(max(deadline_s - time.monotonic(), 0))
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            deadline_s = 0
            process.kill()
            process.wait()
