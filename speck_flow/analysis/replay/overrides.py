"""The model and parameters that a replay overrides."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speck_flow.control.settings import ControlSettings, MissionSettings
from speck_flow.core.settings import parse_setting
from speck_flow.errors import UserError
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.flow.reduction import ReducerSettings
from speck_flow.parameters import FlightConfig, Parameters, read_parameters

NODE_AND_TYPE_BY_PARAMETER = {
    field.name: (node, field.type)
    for node, settings_classes in (
        ("mean_flow", [ReducerSettings]),
        ("controller", [ControlSettings, CameraCalibration, MissionSettings]),
    )
    for settings_class in settings_classes
    for field in dataclasses.fields(settings_class)
}


@dataclass(frozen=True)
class ReplayOverrides:
    """A replacement `model` (name or path), and replacement parameter `values`."""

    model: str | None = None
    values: dict[str, Any] = dataclasses.field(default_factory=dict)  # by parameter name

    @classmethod
    def from_arguments(
        cls, model: str | None, file: Path | None, assignments: Iterable[str]
    ) -> "ReplayOverrides":
        """Merge overrides from the command line.

        Args:
            model: A model name or path. Takes precedence over the model in `file`.
            file: A ROS parameter file.
            assignments: NAME=VALUE strings. They take precedence over `file`.
        """
        from_file = read_parameters(file, include_defaults=False)
        values = (
            from_file["mean_flow"]
            | from_file["controller"]
            | dict(map(_parse_assignment, assignments))
        )
        if unknown := [name for name in values if name not in NODE_AND_TYPE_BY_PARAMETER]:
            raise UserError(
                f"there is no setting {unknown[0]}",
                f"use one of: {', '.join(NODE_AND_TYPE_BY_PARAMETER)}",
            )
        model_from_file = from_file["speck_reader"].get(
            "model", from_file["flow_estimator"].get("model")
        )
        return cls(model or model_from_file, values)

    def apply_to(self, recorded: dict[str, Any]) -> FlightConfig:
        """Override the `recorded` parameters, ignoring those that this release no longer has."""
        parameters: Parameters = {"mean_flow": {}, "controller": {}}
        for name, value in (recorded | self.values).items():
            if name in NODE_AND_TYPE_BY_PARAMETER:
                parameters[NODE_AND_TYPE_BY_PARAMETER[name][0]][name] = value
        return FlightConfig.from_parameters(parameters)

    def describe(self, recorded: dict[str, Any]) -> list[str]:
        """Return one line for each override that differs from the `recorded` parameters."""
        changed = {
            name: value for name, value in self.values.items() if value != recorded.get(name)
        }
        lines = [
            f"{name} {recorded.get(name, 'default')} -> {new}" for name, new in changed.items()
        ]
        return [f"model {self.model}", *lines] if self.model else lines


def _parse_assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.replace(":=", "=").partition("=")
    if not equals:
        raise UserError(f"{text!r} is not NAME=VALUE", "write it as in kp_per_s=3")
    return name, parse_setting(
        NODE_AND_TYPE_BY_PARAMETER[name][1] if name in NODE_AND_TYPE_BY_PARAMETER else str, value
    )
