"""The logic of the launch files: arguments in, a `LaunchPlan` out. It does not import `launch`.

As a program, it answers one JSON request of `planner_client`.
"""

import json
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from speck_flow.control.flow_sensor import FlowSensorSettings
from speck_flow.core.settings import build_settings, build_settings_group
from speck_flow.errors import UserError
from speck_flow.ros.launch.arguments import (
    Arguments,
    Declarations,
    build_launch_parameters,
    check_argument_names,
    describe_flight_arguments,
    describe_setting_arguments,
    parse_boolean,
    parse_path,
    parse_settings,
    resolve_namespace,
)
from speck_flow.ros.launch.compare_graph import build_comparison_graph, write_perspective
from speck_flow.ros.launch.flow_sensor_graph import build_flow_sensor_graph
from speck_flow.ros.launch.graph import build_flight_graph
from speck_flow.ros.launch.plan import ExternalProcess, Graph, LaunchPlan
from speck_flow.ros.launch.rosbag import (
    build_record_command,
    enable_recorder_wait,
    parse_extra_topics,
    resolve_bag_path,
)
from speck_flow.ros.sitl.graph import build_sitl_launch
from speck_flow.ros.sitl.settings import SitlSettings
from speck_flow.ros.sitl.wrapper import build_wrapper_arguments
from speck_flow.ros.support.isolation import create_isolated_environment
from speck_flow.ros.support.settings import ComparerSettings, RecordingSettings, ReplaySettings

COMPARISON_MISSION = "square"
RQT_DELAY_S = 5.0  # rqt_plot drops a topic that does not exist yet
REPLAY_SETTINGS_CLASSES = ReplaySettings, RecordingSettings


@dataclass(frozen=True)
class Launch:
    """A launch file's arguments, and the function that plans it from them and a directory."""

    declarations: Declarations
    build_plan: Callable[[Arguments, Path], LaunchPlan]


def build_plan(
    launch_name: str, arguments: Arguments, given_names: Iterable[str], directory: Path | str
) -> LaunchPlan:
    """Validate the arguments of a launch, and return what it starts.

    Args:
        launch_name: A key of `LAUNCHES`.
        arguments: The launch configurations, which include those of a parent launch file.
        given_names: The arguments that were passed to this launch file. Each must be declared.
        directory: Receives the files that the processes need.
    """
    launch = LAUNCHES[launch_name]
    check_argument_names(given_names, launch.declarations)
    defaults = {name: default for name, (default, _) in launch.declarations.items()}
    values = {
        name: arguments.get(name, default)
        for name, default in (defaults | {"ros_namespace": ""}).items()
    }
    return launch.build_plan(values, Path(directory))


def plan_recording(plan: LaunchPlan, arguments: Arguments, directory: Path) -> LaunchPlan:
    """Return `plan`, with rosbag2 if one of `arguments` asks for a recording."""
    extra_topics = parse_extra_topics(arguments.get("record_topics", ""))
    if not (parse_boolean(arguments, "record") or arguments.get("bag") or extra_topics):
        return plan
    bag = resolve_bag_path(arguments.get("bag", ""), plan.graph.namespace)
    return replace(
        plan,
        graph=enable_recorder_wait(plan.graph),
        record_command=build_record_command(plan.graph.namespace, bag, directory, extra_topics),
        messages=[*plan.messages, f"Recording to {bag}"],
    )


def _plan_flight(default_mission: str, arguments: Arguments, directory: Path) -> LaunchPlan:
    graph = build_flight_graph(
        build_launch_parameters(arguments, default_mission),
        resolve_namespace(arguments),
        parse_path(arguments, "px4_params"),
    )
    return plan_recording(LaunchPlan(graph), arguments, directory)


def _plan_comparison(arguments: Arguments, directory: Path) -> LaunchPlan:
    parameters = build_launch_parameters(arguments, COMPARISON_MISSION)
    if use_rqt := parse_boolean(arguments, "rqt"):
        parameters["simulator"].setdefault("clock", "free")  # rqt_plot uses the wall clock
    graph = build_comparison_graph(
        parameters,
        resolve_namespace(arguments),
        parse_settings(arguments, ComparerSettings),
        parse_boolean(arguments, "fly"),
        parse_path(arguments, "px4_params"),
    )
    processes = []
    if use_rqt:
        perspective = write_perspective(graph.namespace, directory)
        command = ["ros2", "run", "rqt_gui", "rqt_gui", "--perspective-file", str(perspective)]
        processes.append(ExternalProcess("rqt", command, delay_s=RQT_DELAY_S))
    return plan_recording(LaunchPlan(graph, processes=processes), arguments, directory)


def _plan_flow_sensor(arguments: Arguments, directory: Path) -> LaunchPlan:
    graph = build_flow_sensor_graph(
        build_launch_parameters(arguments),
        resolve_namespace(arguments),
        parse_boolean(arguments, "only_flow_sensor"),
    )
    return plan_recording(LaunchPlan(graph), arguments, directory)


def _plan_replay(arguments: Arguments, _: Path) -> LaunchPlan:
    values = parse_settings(arguments, *REPLAY_SETTINGS_CLASSES)
    for name in values.keys() & {"bag", "params_file"}:
        values[name] = str(parse_path(values, name))
    if not ("bag" in values and Path(values["bag"]).exists()):
        raise UserError(f"there is no bag {values.get('bag', '')!r}", "give bag:=DIR or bag:=FILE")
    build_settings_group(REPLAY_SETTINGS_CLASSES, values)
    namespace = resolve_namespace(arguments)
    return LaunchPlan(Graph({"replayer": values}, namespace, create_isolated_environment()))


def _plan_sitl(arguments: Arguments, directory: Path) -> LaunchPlan:
    settings = build_settings(SitlSettings, parse_settings(arguments, SitlSettings))
    sitl = build_sitl_launch(build_launch_parameters(arguments), settings, directory)
    processes = [
        ExternalProcess(
            name,
            [sys.executable, *build_wrapper_arguments(program.command)],
            program.environment,
            is_required=True,
        )
        for name, program in sitl.programs.items()
    ]
    plan = LaunchPlan(sitl.graph, processes=processes, messages=sitl.notes)
    return plan_recording(plan, arguments, directory)


LAUNCHES = {
    **{
        mission: Launch(describe_flight_arguments(mission), partial(_plan_flight, mission))
        for mission in ("hover", "forward")
    },
    "compare": Launch(
        {
            **describe_setting_arguments(ComparerSettings),
            "rqt": ("true", "open rqt with both flows and the flow image"),
            "fly": ("false", "with a chip, run the controller too"),
            **describe_flight_arguments(COMPARISON_MISSION, excluded_names=("recording",)),
        },
        _plan_comparison,
    ),
    "flow_sensor": Launch(
        describe_setting_arguments(FlowSensorSettings)
        | describe_flight_arguments(
            "hover",
            excluded_names=(
                *("recording", "px4_params", "shadow"),
                *("mission", "speed", "duration", "seed", "out"),
            ),
        ),
        _plan_flow_sensor,
    ),
    "replay": Launch(describe_setting_arguments(*REPLAY_SETTINGS_CLASSES), _plan_replay),
    "sitl": Launch(
        describe_setting_arguments(SitlSettings)
        | describe_flight_arguments(
            "hover",
            excluded_names=("source", "camera", "recording", "namespace", "px4_params", "shadow"),
        ),
        _plan_sitl,
    ),
}


def answer_request(launch_name: str, request: dict[str, Any]) -> dict[str, Any]:
    """Return the response to `request`, as `planner_client.call_planner` describes it."""
    if not request:
        return {"result": LAUNCHES[launch_name].declarations}
    try:
        with redirect_stdout(sys.stderr):
            return {"result": asdict(build_plan(launch_name, **request))}
    except UserError as error:
        return {"error": [error.cause, error.remedy]}
    except OSError as error:
        return {"error": [str(error)]}


if __name__ == "__main__":
    print(json.dumps(answer_request(sys.argv[1], json.load(sys.stdin))))
