"""ROS parameter files, read without ROS, so that flight, simulation and replay share them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import takewhile
from pathlib import Path
from typing import Any, get_type_hints

from speck_flow.chip.options import ChipOptions
from speck_flow.control.mission import check_mission
from speck_flow.control.settings import ControlSettings, MissionSettings
from speck_flow.core.settings import build_settings, build_settings_group, read_yaml
from speck_flow.errors import UserError
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.flow.reduction import ReducerSettings
from speck_flow.flow.settings import ModelSettings

NODES = ("speck_reader", "flow_estimator", "mean_flow", "controller", "simulator")
WILDCARDS = {"*": "/[^/]+", "**": "(/[^/]+)*"}  # as regular expressions
# The reader's parameters in `ros/support/settings.py`, which this layer may not import.
READER_NODE_PARAMETERS = (
    *("source", "camera", "recording", "await_recorder"),
    *("time_unit", "columns", "sensor_size", "topic", "max_gap_s", "scale"),
)

Parameters = dict[str, dict[str, Any]]  # by node


@dataclass(frozen=True)
class FlightConfig:
    """The settings of the reducer and the controller."""

    reducer: ReducerSettings
    control: ControlSettings
    calibration: CameraCalibration
    mission: MissionSettings

    @classmethod
    def from_parameters(cls, parameters: Parameters) -> "FlightConfig":
        """Validate and build the `mean_flow` and `controller` sections of `parameters`."""
        settings_classes = ControlSettings, CameraCalibration, MissionSettings
        control, mounting, plan = build_settings_group(settings_classes, parameters["controller"])
        check_mission(plan)
        return cls(
            build_settings(ReducerSettings, parameters["mean_flow"]), control, mounting, plan
        )


def find_config_file(name: str = "speck_flow.yaml") -> Path | None:
    """Return the file `name` of `config/`, in a checkout or the install prefix, or `None`."""
    package = Path(__file__).parent
    directories = [
        package.parent / "config",
        *(ancestor / "share/speck_flow/config" for ancestor in package.parents),
    ]
    return next(
        (directory / name for directory in directories if (directory / name).is_file()), None
    )


def read_parameters(
    path: Path | None, include_defaults: bool = True, namespace: str | None = None
) -> Parameters:
    """Read parameters by node.

    A section for one namespace overrides one with a wildcard, and a section for one node overrides
    one for all nodes, such as `/**`. Otherwise the later section takes precedence.

    Args:
        path: A ROS parameter file that overrides the defaults, or `None`.
        include_defaults: Start from the packaged `config/speck_flow.yaml`.
        namespace: The vehicle's ROS namespace. `None` selects the only one that the file names, or
            the root namespace.
    """
    parameters: Parameters = {node: {} for node in NODES}
    for file in filter(None, (find_config_file() if include_defaults else None, path)):
        sections = list(_iter_sections(file, read_yaml(file)))
        for section in _select_sections(file, sections, namespace):
            for name, value in section.values.items():
                for node in (section.node,) if section.node else _find_nodes_with_setting(name):
                    parameters[node][name] = value
    return parameters


@dataclass(frozen=True)
class _Section:
    key: str
    namespace_pattern: tuple[str, ...]  # tokens: `*` matches one token, and `**` any number
    node: str | None  # None for all nodes
    values: dict[str, Any]

    @property
    def has_namespace_wildcard(self) -> bool:
        return bool(set(WILDCARDS) & set(self.namespace_pattern))

    def matches(self, namespace: str) -> bool:
        pattern = "".join(
            WILDCARDS.get(token) or f"/{re.escape(token)}" for token in self.namespace_pattern
        )
        return bool(re.fullmatch(pattern, f"/{namespace.strip('/')}".rstrip("/")))


def _iter_sections(file: Path, content: dict[str, Any], prefix: str = "") -> Iterator[_Section]:
    for name, section in content.items():
        key = f"{prefix}/{str(name).lstrip('/')}" if prefix else str(name)
        *namespace_pattern, node = key.strip("/").split("/")
        is_mapping = isinstance(section, dict) and bool(section)
        if is_mapping and node not in NODES and "ros__parameters" not in section:
            yield from _iter_sections(file, section, key)  # nodes nested under a namespace
            continue
        if node not in (*NODES, *WILDCARDS):
            raise UserError(
                f"{file} has a section {key}",
                f"put `ros__parameters:` under /** or one of: {', '.join(NODES)}",
            )
        if not is_mapping or list(section) != ["ros__parameters"]:
            raise UserError(f"{file}: put the parameters of {key} under `ros__parameters:`")
        values = section["ros__parameters"] or {}
        if not isinstance(values, dict):
            raise UserError(f"{file}: write the parameters of {key} as `name: value`")
        if node == "**" or key in NODES:  # a bare node name applies in every namespace
            namespace_pattern.append("**")
        # The launch selects the clock.
        values = {name: value for name, value in values.items() if name != "use_sim_time"}
        yield _Section(key, tuple(namespace_pattern), node if node in NODES else None, values)


def _select_sections(file: Path, sections: list[_Section], namespace: str | None) -> list[_Section]:
    """Return the `sections` that apply in `namespace`, in order of increasing precedence."""
    if namespace is None:
        named = {
            "/" + "/".join(takewhile(lambda token: token != "**", section.namespace_pattern))
            for section in sections
            if section.namespace_pattern[:1] != ("**",)
        }
        named = {name for name in named if "*" not in name} or named
        if len(named) > 1 and "/" not in named:
            raise UserError(
                f"{file} has sections for the namespaces {', '.join(sorted(named))}",
                "select a namespace, or give a file for one vehicle",
            )
        namespace = min(named, default="/")
    selected = [section for section in sections if section.matches(namespace)]
    if sections and not selected:
        raise UserError(
            f"no section of {file} applies in the namespace /{namespace.strip('/')}",
            f"give the namespace of {sections[0].key}, or start the section names with /**/",
        )
    return sorted(
        selected,
        key=lambda section: (
            sum(token not in WILDCARDS for token in section.namespace_pattern),
            not section.has_namespace_wildcard,
            section.node is not None,
        ),
    )


def _find_nodes_with_setting(name: str) -> tuple[str, ...]:
    """Return the nodes that take the parameter `name` from a section for all nodes."""

    def has_setting(*settings_classes: Any) -> bool:
        return any(name == field.name for cls in settings_classes for field in fields(cls))

    if has_setting(ModelSettings):
        return "speck_reader", "flow_estimator"
    if name == "provider":
        return ("flow_estimator",)
    if name in READER_NODE_PARAMETERS or has_setting(ChipOptions):
        return ("speck_reader",)
    if has_setting(ReducerSettings):
        return ("mean_flow",)
    if has_setting(*get_type_hints(FlightConfig).values()):
        return ("controller",)
    return ("simulator",)  # its validation rejects an unknown name


def override_parameters(parameters: Parameters, node: str, **values: Any) -> None:
    """Set `values` on `node` in `parameters`, in place. `None` means not given and is skipped."""
    parameters[node] |= {name: value for name, value in values.items() if value is not None}
    for name in ("model", "window_ms"):  # the on-chip encoder and the host's estimator must match
        if values.get(name) is not None:
            parameters["flow_estimator"][name] = values[name]
