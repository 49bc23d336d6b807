import json
from dataclasses import fields, is_dataclass
from typing import get_args
from unittest.mock import create_autospec

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.control.controller import Controller
from speck_flow.core import telemetry
from speck_flow.core.signals import MeanFlow
from speck_flow.flight_log.bag import open_bag
from speck_flow.flight_log.controller_inputs import apply_input, decode_inputs, encode_inputs
from speck_flow.flight_log.manifest import Manifest, encode_manifest_part
from speck_flow.flight_log.wire_format import MANIFEST_KEYS, MODE_VALUES, WIRE_TYPES, InputKind
from speck_flow.interfaces import topics
from support.log_files import HOVER_SAMPLE, extract_sample_bag

# ONNX Runtime disables subnormal numbers for the whole thread.
FLOATS = st.floats(allow_subnormal=False)
STEP_JSON = '["step",1,null]'


def build_strategy(value_type):
    if is_dataclass(value_type):
        return st.builds(value_type, *(build_strategy(field.type) for field in fields(value_type)))
    if element_types := get_args(value_type):
        return st.tuples(*map(build_strategy, element_types))
    strategies = {float: FLOATS, complex: st.builds(complex, FLOATS, FLOATS)}
    return strategies.get(value_type, st.from_type(value_type))


def find_dataclasses(value_type):
    """Yield every dataclass that a value of `value_type` can contain."""
    if is_dataclass(value_type):
        yield value_type
        for field in fields(value_type):
            yield from find_dataclasses(field.type)
    for argument in get_args(value_type):
        yield from find_dataclasses(argument)


def decode_sample(sample_json):
    [(_, _, sample)], _ = decode_inputs(f'[["observe",1,{sample_json}],{STEP_JSON}]')
    return sample


def contains_json(actual, expected):
    """Return whether `actual` equals `expected`, ignoring object keys that only `actual` has."""
    if isinstance(expected, dict):
        return all(key in actual and contains_json(actual[key], expected[key]) for key in expected)
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(contains_json, actual, expected))
    return repr(actual) == repr(expected)


SAMPLES = st.one_of(list(map(build_strategy, get_args(telemetry.Telemetry))))


@pytest.mark.parametrize(
    "value_class", dict.fromkeys(find_dataclasses(telemetry.Telemetry | MeanFlow))
)
def test_wire_types_name_every_dataclass_field(value_class):
    field_keys = WIRE_TYPES[value_class].field_keys
    assert set(field_keys) == {field.name for field in fields(value_class)}
    assert len({"type", *field_keys.values()}) == len(field_keys) + 1


def test_wire_format_names_every_type_mode_and_manifest_field():
    assert len({"Mode", *(name for name, _ in WIRE_TYPES.values())}) == len(WIRE_TYPES) + 1
    assert set(MODE_VALUES) == set(telemetry.Mode)
    assert {field.name for field in fields(Manifest)} <= set(MANIFEST_KEYS)


@given(st.lists(SAMPLES, max_size=4), st.none() | build_strategy(MeanFlow), build_strategy(complex))
def test_inputs_round_trip_bit_exactly(samples, flow, velocity):
    inputs = [(InputKind.TELEMETRY, 2**60, sample) for sample in samples]
    inputs += [
        (InputKind.VELOCITY_COMMAND, velocity),
        (InputKind.STOP,),
        (InputKind.COMPETITOR, True),
    ]
    step = InputKind.STEP, 1, flow, 7
    assert repr(decode_inputs(encode_inputs([*inputs, step]))) == repr((inputs, step))


def test_encoder_keeps_every_key_and_value_of_released_log(tmp_path):
    with open_bag(extract_sample_bag(tmp_path, HOVER_SAMPLE)) as bag:
        stored_texts = [message.calls for _, _, message in bag.read_messages(topics.STEPS)]
        assert not bag.is_truncated
    assert len(stored_texts) > 100
    for text in stored_texts:
        inputs, step = decode_inputs(text)
        assert step[3] == 0  # version 1 has no flow age
        assert contains_json(json.loads(encode_inputs([*inputs, step[:3]])), json.loads(text))


def test_encoder_writes_released_input_kinds():
    inputs = [(InputKind.VELOCITY_COMMAND, 1 - 2j), (InputKind.STOP,), (InputKind.STEP, 1, None)]
    assert encode_inputs(inputs) == (
        '[["steer",{"type":"complex","real":1.0,"imag":-2.0}],["stop"],["step",1,null]]'
    )


@pytest.mark.parametrize(
    ("value", "mode"),
    [
        ("position", telemetry.Mode.POSITION),
        ("altitude", telemetry.Mode.ALTITUDE),
        ("land", telemetry.Mode.LAND),
        ("offboard", telemetry.Mode.OFFBOARD),
        ("other", telemetry.Mode.OTHER),
    ],
)
def test_decoder_reads_released_mode_values(value, mode):
    text = f'{{"type":"Status","armed":true,"mode":{{"type":"Mode","value":"{value}"}}}}'
    assert decode_sample(text) == telemetry.Status(True, mode)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"type":"Range","distance_m":1.5}', telemetry.Range(1.5)),
        ('{"type":"HoverThrust","throttle":0.4}', telemetry.HoverThrust(0.4)),
    ],
)
def test_decoder_reads_released_optional_telemetry(text, expected):
    assert decode_sample(text) == expected


def test_decoder_uses_default_for_missing_field():
    sample = decode_sample('{"type":"Attitude","t_us":5,"q":[1.0,0.0,0.0,0.0]}')
    assert sample == telemetry.Attitude(5, (1.0, 0.0, 0.0, 0.0))


def test_decoder_rejects_unknown_field():
    with pytest.raises(KeyError, match="added_later"):
        decode_sample('{"type":"Range","distance_m":1.5,"added_later":1}')


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'[["__init__",1,2,3],{STEP_JSON}]', "not a valid InputKind"),
        (f'[["stop",1],{STEP_JSON}]', "number of arguments"),
        ('[["stop"]]', "not a step"),
        ("[]", "not a step"),
    ],
)
def test_decoder_rejects_invalid_inputs(text, cause):
    with pytest.raises(ValueError, match=cause):
        decode_inputs(text)


def test_apply_input_dispatches_each_kind():
    controller: Controller = create_autospec(Controller, instance=True)
    sample = telemetry.Range(1.0)
    assert apply_input(controller, (InputKind.TELEMETRY, 1, sample)) is None
    assert apply_input(controller, (InputKind.VELOCITY_COMMAND, 2j)) is None
    assert apply_input(controller, (InputKind.STOP,)) is None
    assert apply_input(controller, (InputKind.STEP, 3, None, 4)) is controller.step.return_value
    controller.receive_telemetry.assert_called_once_with(1, sample)
    controller.set_velocity_command.assert_called_once_with(2j)
    controller.stop.assert_called_once_with()
    controller.step.assert_called_once_with(3, None, 4)


def test_manifest_part_writes_released_keys():
    metadata = {"parameters": {"a": 1}, "definitions": {}, "sim_time": True, "summary": None}
    assert encode_manifest_part("reader", b"abc", **metadata) == (
        '{"format": "speck_flow.log", "version": 2, "node": "reader", "parameters": {"a": 1}, '
        '"definitions": {}, "sim_time": true, "summary": null, "model_sha256": '
        '"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", '
        '"model_base64": "YWJj"}'
    )
