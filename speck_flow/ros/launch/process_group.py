"""Starts and stops one vehicle's processes under `ros2 launch`."""

import shlex
import sys
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from launch import LaunchContext
from launch.actions import EmitEvent, ExecuteProcess, LogInfo, OpaqueFunction, Shutdown, TimerAction
from launch.events import matches_action
from launch.events.process import ShutdownProcess, SignalProcess
from launch.logging import get_logger
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from speck_flow.errors import UserError
from speck_flow.ros.launch import recorder_process
from speck_flow.ros.launch.plan import NODE_ENVIRONMENT, Graph
from speck_flow.ros.support.isolation import format_isolation_notice
from speck_flow.ros.support.shutdown import (
    HAND_BACK_TIMEOUT_S,
    NODE_EXIT_TIMEOUT_S,
    RECORDER_EXIT_SIGNAL,
)

_groups_by_context: WeakKeyDictionary[LaunchContext, list["ProcessGroup"]] = WeakKeyDictionary()


def list_process_groups(context: LaunchContext) -> list["ProcessGroup"]:
    """Return the groups of the launch that `context` belongs to, oldest first."""
    return _groups_by_context.setdefault(context, [])


class ProcessGroup:
    """One graph's nodes and its recorder.

    The exit of a node stops the group's other nodes, and then its recorder. The launch ends with
    its last group, and fails if a process of any group failed.

    Args:
        graph: The nodes to run.
        context: The context of the launch.
        record_command: The recorder's command line, or `None`.
    """

    def __init__(
        self, graph: Graph, context: LaunchContext, record_command: list[str] | None = None
    ) -> None:
        self.graph = graph
        self._nodes = {name: self._create_node(name) for name in graph.nodes}  # still running
        self._recorder = self._create_recorder(record_command) if record_command else None
        self._is_stopping = False
        self._failure = ""
        list_process_groups(context).append(self)

    def create_actions(self) -> list[Any]:
        """Log the graph's notes, and return the actions that start its processes."""
        for note in self.graph.notes:
            get_logger("speck_flow").warning(note)
        environment = self.graph.environment
        notices = [LogInfo(msg=format_isolation_notice(environment))] if environment else []
        return [*notices, *filter(None, [self._recorder]), *self._nodes.values()]

    def _create_node(self, name: str) -> Node:
        # Without a type, launch_ros would parse a string such as "off" or "2024" as YAML.
        parameters = {
            key: ParameterValue(value, value_type=str) if isinstance(value, str) else value
            for key, value in self.graph.nodes[name].items()
        }
        return Node(
            package="speck_flow",
            executable=name,
            namespace=self.graph.namespace,
            parameters=[parameters] if parameters else None,
            remappings=list(self.graph.remappings.items()) or None,
            additional_env=NODE_ENVIRONMENT | self.graph.environment,
            output="screen",
            sigterm_timeout=str(NODE_EXIT_TIMEOUT_S),
            sigkill_timeout=str(HAND_BACK_TIMEOUT_S),
            on_exit=partial(self._on_node_exit, name),
        )

    def _create_recorder(self, command: list[str]) -> ExecuteProcess:
        return ExecuteProcess(
            cmd=command,
            prefix=shlex.join([sys.executable, "-m", recorder_process.__name__]),
            name="rosbag2",
            additional_env=self.graph.environment,
            output="screen",
            sigterm_timeout=str(recorder_process.EXIT_TIMEOUT_S),
            sigkill_timeout=str(HAND_BACK_TIMEOUT_S),
            on_exit=self._on_recorder_exit,
        )

    def _on_node_exit(self, name: str, event: Any, context: LaunchContext) -> list[Any]:
        del self._nodes[name]
        is_first_exit = not (self._is_stopping or context.is_shutdown)
        self._is_stopping = True
        if is_first_exit and event.returncode:
            self._failure = self._failure or f"the {name} node failed"
        if not self._nodes:
            if self._recorder:
                return [_create_signal_action(self._recorder, recorder_process.STOP_SIGNAL)]
            return _finish_launch(context)
        if not is_first_exit:
            return []
        stop_action = OpaqueFunction(function=self._stop_nodes)
        if name == self.graph.required_node or "controller" not in self._nodes:
            return [stop_action]
        # The controller detects the missing input, and hands back with that reason.
        return [TimerAction(period=HAND_BACK_TIMEOUT_S, actions=[stop_action])]

    def _stop_nodes(self, _: LaunchContext) -> list[Any]:
        return [
            EmitEvent(event=ShutdownProcess(process_matcher=matches_action(node)))
            for node in self._nodes.values()
        ]

    def _on_recorder_exit(self, event: Any, context: LaunchContext) -> list[Any]:
        self._recorder = None
        # Ctrl-C may end the recorder's wrapper before it has installed its signal handlers.
        if event.returncode > 0 or (event.returncode and not self._is_stopping):
            self._failure = self._failure or "rosbag2 failed, so the recording is incomplete"
        if not self._nodes:
            return _finish_launch(context)
        if self._is_stopping or context.is_shutdown:
            return []
        return [_create_signal_action(self._nodes["speck_reader"], RECORDER_EXIT_SIGNAL)]


def _create_signal_action(process: ExecuteProcess, signal_number: int) -> EmitEvent:
    return EmitEvent(
        event=SignalProcess(signal_number=signal_number, process_matcher=matches_action(process))
    )


def _finish_launch(context: LaunchContext) -> list[Any]:
    """Return the action that ends the launch, once no group has a running process."""
    groups = list_process_groups(context)
    if any(group._nodes or group._recorder for group in groups):
        return []
    if failures := [group._failure for group in groups if group._failure]:

        def raise_failure(_: LaunchContext) -> None:
            # Only an exception makes `ros2 launch` exit non-zero.
            raise UserError(", and ".join(failures), "see its message above")

        return [OpaqueFunction(function=raise_failure)]
    return [] if context.is_shutdown else [Shutdown(reason="all nodes have exited")]
