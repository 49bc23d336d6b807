"""The entry point of the launch files.

`ros2 launch` runs under the system's Python, which lacks this package's pip dependencies. So this
module imports only `launch`, `launch_ros` and the standard library, directly or not, and runs
`planner` under the nodes' Python.
"""

import atexit
import inspect
import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    IncludeLaunchDescription,
    LogInfo,
    OpaqueFunction,
    TimerAction,
)
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions

from speck_flow.errors import UserError
from speck_flow.ros.launch.plan import ExternalProcess, LaunchPlan, join_simulation
from speck_flow.ros.launch.planner_client import call_planner
from speck_flow.ros.launch.process_group import ProcessGroup, list_process_groups
from speck_flow.ros.support.isolation import create_isolated_environment


def create_launch_description(launch_name: str) -> LaunchDescription:
    """Return the description of `launch_name`, a key of `planner.LAUNCHES`."""
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in call_planner(launch_name).items()
    ]
    return LaunchDescription(
        [*declarations, OpaqueFunction(function=partial(_create_actions, launch_name))]
    )


def _create_actions(launch_name: str, context: LaunchContext) -> list[Any]:
    configurations = context.launch_configurations
    content = call_planner(
        launch_name,
        arguments={name: text for name, text in configurations.items() if isinstance(text, str)},
        given_names=list_given_arguments(context),
        directory=str(create_temporary_directory()),
    )
    plan = LaunchPlan.from_json(content)
    graph = plan.graph
    if graph.environment:  # the planner's reservation of a domain ended with its process
        graph = replace(graph, environment=graph.environment | create_isolated_environment())
    graph = join_simulation(graph, [group.graph for group in list_process_groups(context)])
    return create_plan_actions(replace(plan, graph=graph), context)


def create_plan_actions(plan: LaunchPlan, context: LaunchContext) -> list[Any]:
    """Return the actions that start the processes of `plan`."""
    return [
        *(LogInfo(msg=message) for message in plan.messages),
        *ProcessGroup(plan.graph, context, plan.record_command).create_actions(),
        *(_create_process_action(process, plan.graph.environment) for process in plan.processes),
    ]


def _create_process_action(process: ExternalProcess, environment: dict[str, str]) -> Any:
    def on_exit(event: Any, context: LaunchContext) -> None:
        if process.is_required and not context.is_shutdown:
            # Only an exception makes `ros2 launch` exit non-zero.
            raise UserError(
                f"{process.name} exited with status {event.returncode}", "see its messages above"
            )

    action = ExecuteProcess(
        cmd=process.command,
        name=process.name,
        additional_env=environment | process.environment,
        output="screen",
        on_exit=on_exit,
    )
    return TimerAction(period=process.delay_s, actions=[action]) if process.delay_s else action


def list_given_arguments(context: LaunchContext) -> list[str]:
    """Return the names of the current launch file's arguments, without inherited configurations.

    Call it from an `OpaqueFunction`.
    """
    if include := _find_current_include():
        return [
            perform_substitutions(context, normalize_to_list_of_substitutions(name))
            for name, _ in include.launch_arguments
        ]
    return list(context.launch_configurations)


def _find_current_include() -> IncludeLaunchDescription | None:
    """Return the action that included the current launch file; `ros2 launch` uses one too.

    The context merges a file's arguments with its parent's configurations, and does not refer to
    this action. `launch` visits entities recursively, so it is on the call stack.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(entity := frame.f_locals.get("entity"), IncludeLaunchDescription):
            return entity
    return None


def create_temporary_directory() -> Path:
    """Create a directory that is deleted when the launch process exits."""
    directory = tempfile.mkdtemp(prefix="speck_flow-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
