"""The controller's inputs with their timestamps, and their bit-exact JSON encoding.

Recorded topics do not show which samples reached the controller before each step, or when.
"""

import json
from typing import Any, Literal

from speck_flow.control.controller import Controller, Decision
from speck_flow.core.signals import MeanFlow
from speck_flow.core.telemetry import Telemetry
from speck_flow.flight_log.wire_format import (
    MODE_TYPE_NAME,
    MODE_VALUE_KEY,
    MODE_VALUES,
    TYPE_KEY,
    WIRE_TYPES,
    InputKind,
)

# Tagged tuples, which the JSON encoder writes as lists without calling back into Python.
TelemetryInput = tuple[Literal[InputKind.TELEMETRY], int, Telemetry]  # now_us, sample
VelocityInput = tuple[Literal[InputKind.VELOCITY_COMMAND], complex]  # forward + i right, m/s
StopInput = tuple[Literal[InputKind.STOP]]
CompetitorInput = tuple[Literal[InputKind.COMPETITOR], bool]
StepInput = tuple[Literal[InputKind.STEP], int, MeanFlow | None, int]  # now_us, flow, flow_age_us
ControllerInput = TelemetryInput | VelocityInput | StopInput | CompetitorInput | StepInput

_INPUT_LENGTHS = {
    InputKind.TELEMETRY: 3,
    InputKind.VELOCITY_COMMAND: 2,
    InputKind.STOP: 1,
    InputKind.COMPETITOR: 2,
    InputKind.STEP: 4,
}
# Encoding runs in every controller step, and copying a dict is faster than growing one.
_ENCODER_LAYOUTS = {
    value_class: ({TYPE_KEY: name, **dict.fromkeys(field_keys.values())}, tuple(field_keys.items()))
    for value_class, (name, field_keys) in WIRE_TYPES.items()
}
_MODE_BY_WIRE_VALUE = {value: mode for mode, value in MODE_VALUES.items()}
_CLASS_AND_ATTRIBUTES_BY_WIRE_NAME = {
    name: (value_class, {key: attribute for attribute, key in field_keys.items()})
    for value_class, (name, field_keys) in WIRE_TYPES.items()
}


def apply_input(controller: Controller, controller_input: ControllerInput) -> Decision | None:
    """Pass `controller_input` to `controller`. Return the decision for a step, otherwise None."""
    match controller_input:
        case InputKind.TELEMETRY, now_us, sample:
            controller.receive_telemetry(now_us, sample)
        case InputKind.STEP, now_us, flow, flow_age_us:
            return controller.step(now_us, flow, flow_age_us)
        case InputKind.COMPETITOR, is_present:
            controller.set_competitor(is_present)
        case InputKind.VELOCITY_COMMAND, velocity_fr_m_s:
            controller.set_velocity_command(velocity_fr_m_s)
        case (InputKind.STOP,):
            controller.stop()
        case _:
            raise ValueError(f"invalid controller input {controller_input!r}")
    return None


def encode_inputs(inputs: list[ControllerInput]) -> str:
    """Encode the `inputs` of one step as the `calls` field of ControllerStep.msg."""
    return _ENCODER.encode(inputs)


def decode_inputs(text: str) -> tuple[list[ControllerInput], StepInput]:
    """Decode `text`, the `calls` field of ControllerStep.msg. Absent fields take their defaults.

    Returns:
        The inputs that preceded the step, and the step.

    Raises:
        KeyError, TypeError, ValueError: `text` is corrupt, or has an unknown kind, type or field.
    """
    inputs: list[Any] = [
        (InputKind(kind), *arguments)
        for kind, *arguments in json.loads(text, object_hook=_decode_value)
    ]
    if inputs and inputs[-1][0] is InputKind.STEP and len(inputs[-1]) == 3:
        inputs[-1] += (0,)  # version 1 has no flow age
    if any(len(item) != _INPUT_LENGTHS[item[0]] for item in inputs):
        raise ValueError("an input has the wrong number of arguments")
    if not inputs or inputs[-1][0] is not InputKind.STEP:
        raise ValueError("the last input is not a step")
    return inputs[:-1], inputs[-1]


def serialize_decision(decision: Decision) -> dict[str, Any]:
    """Convert `decision` to the fields of ControllerStep.msg that a replay must reproduce."""
    setpoint, command = decision.setpoint, decision.command
    return {
        "state": decision.state.value,
        "heartbeat": command.heartbeat,
        "mode_request": MODE_VALUES[command.mode_request] if command.mode_request else "",
        "q": setpoint.q if setpoint else (0.0, 0.0, 0.0, 0.0),
        "throttle": setpoint.throttle if setpoint else 0.0,
    }


def _encode_value(value: Any) -> dict[str, Any]:
    layout = _ENCODER_LAYOUTS.get(type(value))
    if layout is None:
        return {TYPE_KEY: MODE_TYPE_NAME, MODE_VALUE_KEY: MODE_VALUES[value]}
    template, field_keys = layout
    encoded = template.copy()
    for attribute, key in field_keys:
        encoded[key] = getattr(value, attribute)
    return encoded


_ENCODER = json.JSONEncoder(default=_encode_value, separators=(",", ":"), check_circular=False)


def _decode_value(encoded: dict[str, Any]) -> Any:
    type_name = encoded.pop(TYPE_KEY)
    if type_name == MODE_TYPE_NAME:
        return _MODE_BY_WIRE_VALUE[encoded[MODE_VALUE_KEY]]
    value_class, attributes = _CLASS_AND_ATTRIBUTES_BY_WIRE_NAME[type_name]
    return value_class(
        **{
            attributes[key]: tuple(value) if type(value) is list else value
            for key, value in encoded.items()
        }
    )
