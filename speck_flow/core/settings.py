"""Settings are frozen dataclasses whose fields carry their own description and range."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from speck_flow.errors import UserError

T = TypeVar("T")


def define_setting(
    default: Any,
    description: str,
    within: tuple[float, float] | None = None,
    one_of: tuple[str, ...] | None = None,
) -> Any:
    """Define a field of a settings dataclass.

    Args:
        default: The default value, or `REQUIRED` if the user must provide one.
        description: Help text.
        within: Inclusive (minimum, maximum) of a number.
        one_of: Allowed values of a string.
    """
    return dataclasses.field(
        default=default, metadata={"description": description, "within": within, "one_of": one_of}
    )


REQUIRED = dataclasses.MISSING


def build_settings(settings_class: type[T], values: Mapping[str, Any]) -> T:
    """Validate `values` and construct `settings_class`. A `UserError` names an invalid key."""
    return build_settings_group([settings_class], values)[0]


def build_settings_group(settings_classes: Sequence[type], values: Mapping[str, Any]) -> list[Any]:
    """Validate `values` and construct each of `settings_classes`, which share one namespace."""
    fields = {
        field.name: field
        for settings_class in settings_classes
        for field in dataclasses.fields(settings_class)
    }
    if unknown := [name for name in values if name not in fields]:
        raise UserError(
            f"there is no setting {unknown[0]}", f"the settings are: {', '.join(fields)}"
        )
    if missing := [
        f"{name} ({field.metadata['description']})"
        for name, field in fields.items()
        if field.default is REQUIRED and name not in values
    ]:
        raise UserError(
            "these parameters have no default",
            f"set them in the parameter file: {'; '.join(missing)}",
        )
    validated = {name: _validate_value(fields[name], value) for name, value in values.items()}
    return [
        settings_class(**select_fields(settings_class, validated))
        for settings_class in settings_classes
    ]


def validate_settings(settings: Any) -> None:
    """Validate the fields of `settings`, for a dataclass that is also constructed directly."""
    for field in dataclasses.fields(settings):
        _validate_value(field, getattr(settings, field.name))


def select_fields(settings_class: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `values` that are fields of `settings_class`."""
    return {f.name: values[f.name] for f in dataclasses.fields(settings_class) if f.name in values}


def parse_setting(value_type: Any, text: str) -> Any:
    """Parse `text` as `value_type`. Invalid text is returned as is, for validation to reject."""
    try:
        return (
            {"true": True, "false": False}[text.lower()] if value_type is bool else value_type(text)
        )
    except (KeyError, ValueError):
        return text


def _validate_value(field: dataclasses.Field, value: Any) -> Any:
    if field.type is float and type(value) is int:
        value = float(value)
    if type(value) is not field.type or (field.type is float and not math.isfinite(value)):
        expected = {float: "a number", int: "a whole number", bool: "true or false", str: "text"}
        raise UserError(f"{field.name} is {value!r}", f"give {expected[field.type]}")  # type: ignore[index]
    if (within := field.metadata.get("within")) and not within[0] <= value <= within[1]:
        raise UserError(f"{field.name} is {value}", f"give a value from {within[0]} to {within[1]}")
    if (one_of := field.metadata.get("one_of")) and value not in one_of:
        raise UserError(f"{field.name} is {value!r}", f"give one of: {', '.join(one_of)}")
    return value


def read_yaml(path: Path) -> dict[str, Any]:
    """Read the YAML mapping in `path`."""
    from ruamel.yaml import YAML, YAMLError  # the nodes get their parameters from ROS

    try:
        content = YAML(typ="safe").load(path.read_bytes())
    except YAMLError as error:
        raise UserError(f"{path} is not valid YAML ({error})", "correct it") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no settings", "write them as `name: value`")
    return content


def describe_setting(field: dataclasses.Field) -> str:
    """Return the help text of `field`, with its range or allowed values."""
    description, within, one_of = (
        field.metadata.get(key) for key in ("description", "within", "one_of")
    )
    limits = f"{within[0]:g} to {within[1]:g}" if within else ", ".join(one_of or ())
    return f"{description} ({limits})" if limits else description or ""
