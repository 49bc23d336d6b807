"""The launch files' imports and logic, without ROS's launch tools."""

import ast
import sys

import pytest

from speck_flow.errors import UserError
from speck_flow.ros.launch import planner, planner_client
from speck_flow.ros.launch.plan import LaunchPlan
from support.log_files import ROOT

LAUNCH_NAMES = ["hover", "forward", "compare", "flow_sensor", "replay", "sitl"]


def collect_imported_packages(path, visited_paths):
    """Return the top-level packages that `path` imports, also through this package's modules."""
    if path in visited_paths or not path.is_file():
        return set()
    visited_paths.add(path)
    modules = []
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules += [f"{node.module}.{alias.name}" for alias in node.names]
    packages = {module.partition(".")[0] for module in modules}
    for parts in (module.split(".") for module in modules if module.startswith("speck_flow")):
        for length in range(1, len(parts) + 1):
            base = ROOT.joinpath(*parts[:length])
            for file in (base / "__init__.py", base.with_suffix(".py")):
                packages |= collect_imported_packages(file, visited_paths)
    return packages


@pytest.mark.parametrize("name", LAUNCH_NAMES)
def test_launch_file_imports_only_launch_and_standard_library(name):
    packages = collect_imported_packages(ROOT / f"launch/{name}.launch.py", set())
    assert packages - sys.stdlib_module_names == {"launch", "launch_ros", "speck_flow"}


def test_plan_and_errors_cross_the_process_boundary(tmp_path):
    arguments = {"source": "sim", "bag": str(tmp_path / "bag"), "ros_namespace": "/uav1"}
    request = {"arguments": arguments, "directory": str(tmp_path)}
    plan = LaunchPlan.from_json(planner_client.call_planner("compare", given_names=[], **request))
    assert plan.graph.namespace == "/uav1"
    assert plan.graph.nodes["controller"]["mission"] == "square"
    assert plan.graph.nodes["speck_reader"]["await_recorder"]
    assert arguments["bag"] in plan.record_command
    assert [process.name for process in plan.processes] == ["rqt"]
    with pytest.raises(UserError, match="no launch argument shadw; use shadow"):
        planner_client.call_planner("hover", given_names=["shadw"], **request)


def test_python_without_dependencies_is_reported_in_one_line(monkeypatch):
    command = (sys.executable, "-S", *planner_client.PLANNER_COMMAND[-2:])
    monkeypatch.setattr(planner_client, "PLANNER_COMMAND", command)
    with pytest.raises(UserError, match=r"No module named .*; activate the virtual environment"):
        planner_client.call_planner("hover")


@pytest.mark.parametrize("name", planner.LAUNCHES)
def test_every_launch_rejects_unknown_argument(name, tmp_path):
    with pytest.raises(UserError, match="no launch argument colour"):
        planner.build_plan(name, {"colour": "red"}, ["colour"], tmp_path)


def test_undeclared_configuration_of_parent_launch_is_ignored(tmp_path):
    arguments = {"source": "sim", "rqt": "false", "recording": "parent.npz"}
    assert "simulator" in planner.build_plan("compare", arguments, [], tmp_path).graph.nodes
