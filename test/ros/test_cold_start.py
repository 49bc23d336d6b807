"""All code is compiled before a flight starts, even with an empty numba cache."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from speck_flow.flow.model import SHIPPED_MODEL_DIRECTORY
from speck_flow.ros.launch.processes import start_graph
from speck_flow.sim.flight_evaluator import Summary
from support.ros_graph import build_simulated_graph, open_graph_listener
from support.ros_markers import needs_ros


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """An initially empty numba cache, shared because filling it dominates the tests' run time."""
    return tmp_path_factory.mktemp("numba")


def list_cache_files(cache):
    return {path: path.stat().st_mtime_ns for path in cache.rglob("*.nb[ic]")}


@needs_ros
def test_cold_launch_compiles_before_first_window(cache, tmp_path):
    from sensor_msgs.msg import Image

    from speck_flow.msg import FlowField, MeanFlow

    graph = build_simulated_graph({"duration_s": 1}, out=str(tmp_path))
    graph = replace(graph, environment=graph.environment | {"NUMBA_CACHE_DIR": str(cache)})
    cache_at_first_flow, received_types = [], set()

    def on_flow(_):
        if not cache_at_first_flow:
            cache_at_first_flow.append(list_cache_files(cache))

    assert not list_cache_files(cache)
    with start_graph(graph) as nodes, open_graph_listener(graph.environment) as (node, spin_until):
        node.create_subscription(MeanFlow, "/speck/mean_flow", on_flow, 1)
        for message_type, name in (FlowField, "flow_dense"), (Image, "flow_picture"):
            node.create_subscription(
                message_type, f"/speck/{name}", lambda m: received_types.add(type(m)), 1
            )
        spin_until(lambda: nodes["simulator"].poll() is not None, 600)
    assert Summary.load(tmp_path / "summary.json").outcome == "completed"
    assert received_types == {FlowField, Image}
    assert cache_at_first_flow == [list_cache_files(cache)] != [{}]
    # Newly compiled code must give the same bits as code loaded from the cache.
    replay = [sys.executable, "-m", "speck_flow", "replay", tmp_path, "--json"]
    output = subprocess.check_output(replay, env=os.environ | {"NUMBA_CACHE_DIR": str(cache)})
    assert json.loads(output)["identical"]


@pytest.mark.parametrize(
    "model", sorted(path.stem for path in SHIPPED_MODEL_DIRECTORY.glob("*.npz"))
)
def test_flight_code_paths_neither_compile_nor_import(model, cache):
    # The script also detects loads from a cache, so only the default model needs a cold one.
    cache_environment = {"NUMBA_CACHE_DIR": str(cache)} if model == "default" else {}
    command = [sys.executable, Path(__file__).parents[1] / "support/flight_code_paths.py", model]
    report = json.loads(subprocess.check_output(command, env=os.environ | cache_environment))
    assert (report["compiled"], report["imported"]) == (0, [])
    calls = report["calls"]
    assert calls["interpolation"] == 2 and calls["reset"] >= 3
    assert model != "default" or (calls["map_update"] > 10 and calls["map_shift"])


@needs_ros
@pytest.mark.parametrize("node", ["speck_reader", "mean_flow", "controller"])
def test_nodes_other_than_estimator_import_no_heavy_library(node):
    heavy = {"numba", "onnxruntime", "scipy", "matplotlib", "torch"}
    code = f"import sys, speck_flow.ros.nodes.{node}; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == []
