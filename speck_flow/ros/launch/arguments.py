"""The meaning of the launch arguments. This module does not import `launch`."""

import dataclasses
import difflib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from speck_flow.core.settings import describe_setting, parse_setting
from speck_flow.errors import UserError
from speck_flow.parameters import Parameters, override_parameters, read_parameters

Arguments = Mapping[str, Any]  # launch configurations by name; an empty one is not given
Declarations = dict[str, tuple[str, str]]  # (default, description) by argument name

# Launch arguments that set a parameter, as (node, parameter, type, description). An empty argument
# keeps the parameter file's value.
PARAMETER_ARGUMENTS: dict[str, tuple[str, str, type, str]] = {
    "source": ("speck_reader", "source", str, "chip (the default), camera, sim or recording"),
    "camera": ("speck_reader", "camera", str, "an event camera's topic, for source:=camera"),
    "recording": ("speck_reader", "recording", str, "the event file of source:=recording"),
    "model": ("speck_reader", "model", str, "a shipped model's name, or a model file"),
    "window_ms": ("speck_reader", "window_ms", int, "5 or 10; default: the model's own"),
    "provider": ("flow_estimator", "provider", str, "auto (the default), cpu, cuda or tensorrt"),
    "mission": ("controller", "mission", str, "what to fly"),
    "shadow": ("controller", "shadow", bool, "true computes and logs, but commands nothing"),
    "speed": ("controller", "speed_m_s", float, "forward speed in m/s"),
    "duration": ("controller", "duration_s", float, "seconds until the controller hands back"),
    "seed": ("simulator", "seed", int, "the simulator's random seed"),
    "out": ("simulator", "out", str, "the directory for a simulated flight's summary and bag"),
}
# Configurations that `launch` and `launch_ros` define.
BUILTIN_ARGUMENTS = (
    *("launch-prefix", "launch-prefix-filter", "sigterm_timeout", "sigkill_timeout", "emulate_tty"),
    *("ros_namespace", "ros_remaps", "global_params"),
)


def describe_flight_arguments(
    default_mission: str, excluded_names: Collection[str] = ()
) -> Declarations:
    """Return the launch arguments of a flight of `default_mission`, without `excluded_names`."""
    declarations = {
        "params_file": ("", "overrides config/speck_flow.yaml"),
        "px4_params": ("", "PX4's .params export or .ulg log; without it, shadow mode"),
        "namespace": ("", "the namespace of the nodes and of PX4's topics"),
        "record": ("false", "true records with rosbag2"),
        "bag": ("", "a new directory to record to; default: one in flights/"),
        "record_topics": ("", "further topics to record, separated by commas"),
        **{name: ("", entry[3]) for name, entry in PARAMETER_ARGUMENTS.items()},
        "mission": ("", f"what to fly; default: the parameter file's, else {default_mission}"),
    }
    return {name: entry for name, entry in declarations.items() if name not in excluded_names}


def describe_setting_arguments(*settings_classes: type) -> Declarations:
    """Return one launch argument per dataclass field. An empty one keeps the field's default."""
    return {
        field.name: ("", describe_setting(field))
        for settings_class in settings_classes
        for field in dataclasses.fields(settings_class)
    }


def check_argument_names(given_names: Iterable[str], declared_names: Collection[str]) -> None:
    """Raise a `UserError` if one of `given_names` is neither in `declared_names` nor built in."""
    for name in given_names:
        if name not in declared_names and name not in BUILTIN_ARGUMENTS:
            similar_names = difflib.get_close_matches(name, declared_names, n=1)
            raise UserError(
                f"there is no launch argument {name}",
                "".join(f"use {similar}, or " for similar in similar_names)
                + f"give one of: {', '.join(sorted(declared_names))}",
            )


def parse_boolean(arguments: Arguments, name: str) -> bool:
    """Return the boolean launch argument `name`. An absent or empty argument is false."""
    value = parse_setting(bool, arguments.get(name) or "false")
    if not isinstance(value, bool):
        raise UserError(f"{name}:={value} is neither true nor false", "give true or false")
    return value


def parse_path(arguments: Arguments, name: str) -> Path | None:
    """Return the launch argument `name` as a path, or `None` if it is absent or empty."""
    return Path(arguments[name]).expanduser() if arguments.get(name) else None


def parse_settings(arguments: Arguments, *settings_classes: type) -> dict[str, Any]:
    """Return the non-empty `arguments` that name fields of `settings_classes`, parsed."""
    return {
        field.name: parse_setting(field.type, text)
        for settings_class in settings_classes
        for field in dataclasses.fields(settings_class)
        if (text := arguments.get(field.name))
    }


def resolve_namespace(arguments: Arguments) -> str:
    """Return the absolute namespace: the argument `namespace`, within any `PushRosNamespace`."""
    namespace = arguments.get("namespace", "")
    pushed = (arguments.get("ros_namespace") or "").rstrip("/")
    if namespace.startswith("/"):
        return namespace
    # A parent launch file often pushes its own `namespace` argument, which this one inherits.
    if not namespace or pushed.endswith(f"/{namespace}"):
        return pushed or "/"
    return f"{pushed}/{namespace}"


def build_launch_parameters(arguments: Arguments, default_mission: str = "hover") -> Parameters:
    """Return the parameters by node: the shipped ones, then `params_file`, then the `arguments`.

    `default_mission` applies if none of them names a mission.
    """
    parameters = read_parameters(
        parse_path(arguments, "params_file"), namespace=resolve_namespace(arguments)
    )
    parameters["controller"].setdefault("mission", default_mission)
    for source in ("camera", "recording"):
        if arguments.get(source):
            override_parameters(parameters, "speck_reader", source=source)
    for argument, (node, name, value_type, _) in PARAMETER_ARGUMENTS.items():
        if not (text := arguments.get(argument)):
            continue
        try:
            value = parse_boolean(arguments, argument) if value_type is bool else value_type(text)
        except ValueError:
            raise UserError(f"{argument}:={text} is not a number", "give a number") from None
        override_parameters(parameters, node, **{name: value})
    return parameters
