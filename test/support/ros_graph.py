"""Builds and observes simulated node graphs. Benchmarks use it, so it must not import pytest."""

import os
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from speck_flow.parameters import read_parameters
from speck_flow.ros.launch.graph import build_flight_graph
from support.waiting import wait_until


def build_simulated_graph(controller=None, namespace="", **simulator):
    """Return a simulated flight's graph, with `controller` and `simulator` parameter overrides."""
    parameters = read_parameters(None)
    parameters["speck_reader"]["source"] = "sim"
    parameters["controller"] |= controller or {}
    parameters["simulator"] |= simulator
    return build_flight_graph(parameters, namespace)


def spin_executor_until(executor, condition, timeout_s=120):
    """Spin `executor` until `condition()` is true, or fail after `timeout_s`."""
    wait_until(condition, timeout_s, poll=lambda: executor.spin_once(0.02))


@contextmanager
def open_graph_listener(environment):
    """Yield a node in `environment`'s domain, and a function that spins it until a condition."""
    from speck_flow.ros.support.listener_node import open_listener_node

    with (
        patch.dict(os.environ, environment),
        open_listener_node("listener", "") as (node, executor),
    ):
        yield node, partial(spin_executor_until, executor)


def create_marked_environment(mark):
    """Return an environment whose processes `find_marked_processes(mark)` finds."""
    return os.environ | {"SPECK_FLOW_TEST_MARK": str(mark)}


def find_marked_processes(mark):
    """Return the IDs of the running processes that inherited `mark`."""
    process_ids = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"SPECK_FLOW_TEST_MARK={mark}\0".encode() in path.read_bytes():
                process_ids.append(int(path.parent.name))
        except OSError:
            continue
    return process_ids


def read_until(process, text):
    """Consume the output of `process` through the first line that contains `text`."""
    for line in process.stdout:
        if text in line:
            return
    raise AssertionError(f"the output ended without {text!r}")
