"""The custom ONNX operators, defined as functions of standard ones for any runtime."""

import onnx
from onnx import parser

from speck_flow.flow.firenet.description import DITHER_STEP, FRACTION_BITS, MAX_COUNT, SPIKE_VOLTAGE

DOMAIN = "speck_flow"
OPSET = 17

_FLOAT = (
    """LIF (current, voltage, leak, threshold) => (spikes, next_voltage) {
        zero = Constant <value = float {0}> ()
        one = Constant <value = float {1}> ()
        fired = Greater (voltage, threshold)
        retained = Where (fired, zero, voltage)
        leaked = Mul (leak, retained)
        input_gain = Sub (one, leak)
        charge = Mul (input_gain, current)
        next_voltage = Add (leaked, charge)
        fires = Greater (next_voltage, threshold)
        spikes = Cast <to = FLOAT> (fires)
    }""",
    """Flow (sums, bias, scale) => (flow) {
        biased = Add (sums, bias)
        normalized = Tanh (biased)
        flow = Mul (normalized, scale)
    }""",
)
_INTEGER = (
    """Saturate (counts) => (saturated) {
        max_count = Constant <value = int32 {MAX_COUNT}> ()
        widened = Cast <to = INT32> (counts)
        upper_clipped = Min (widened, max_count)
        saturated = Cast <to = UINT8> (upper_clipped)
    }""",
    """LIF (current, voltage, leak, threshold, gain, dither) => (spikes, next_voltage) {
        zero = Constant <value = int32 {0}> ()
        unit = Constant <value = int32 {UNIT}> ()
        minimum = Constant <value = int32 {-128}> ()
        spiked = Constant <value = int32 {SPIKED}> ()
        v = Cast <to = INT32> (voltage)
        a = Cast <to = INT32> (leak)
        t = Cast <to = INT32> (threshold)
        g = Cast <to = INT32> (gain)
        d = Cast <to = INT32> (dither)
        fired = Greater (v, t)
        retained = Where (fired, zero, v)
        leaked = Mul (a, retained)
        charge = Mul (g, current)
        fixed_point = Add (leaked, charge)
        scaled_threshold = Mul (t, unit)
        fires = Greater (fixed_point, scaled_threshold)
        dithered = Add (fixed_point, d)
        fraction = Mod (dithered, unit)
        floored = Sub (dithered, fraction)
        rounded = Div (floored, unit)
        clipped = Max (rounded, minimum)
        marked = Where (fires, spiked, clipped)
        next_voltage = Cast <to = INT8> (marked)
        spikes = Cast <to = UINT8> (fires)
    }""",
    """Flow (sums, bias, limit, table) => (flow) {
        biased = Add (sums, bias)
        minimum = Neg (limit)
        upper_clipped = Min (biased, limit)
        clipped = Max (upper_clipped, minimum)
        index = Add (clipped, limit)
        flow = Gather (table, index)
    }""",
    """NextDither (dither) => (next_dither) {
        step = Constant <value = int32 {DITHER_STEP}> ()
        unit = Constant <value = int32 {UNIT}> ()
        widened = Cast <to = INT32> (dither)
        advanced = Add (widened, step)
        wrapped = Mod (advanced, unit)
        next_dither = Cast <to = UINT8> (wrapped)
    }""",
)
_CONSTANTS = {
    "MAX_COUNT": MAX_COUNT,
    "DITHER_STEP": DITHER_STEP,
    "SPIKED": SPIKE_VOLTAGE,
    "UNIT": 1 << FRACTION_BITS,
    **{name: getattr(onnx.TensorProto, name) for name in ("FLOAT", "INT32", "UINT8", "INT8")},
}


def build_operators(integer: bool) -> list[onnx.FunctionProto]:
    """Return the operator definitions of an int8 network if `integer`, otherwise of a float one."""
    functions = []
    for text in _INTEGER if integer else _FLOAT:
        for name, value in _CONSTANTS.items():
            text = text.replace(name, str(value))
        header = f'<domain: "{DOMAIN}", opset_import: ["" : {OPSET}]>'
        functions.append(parser.parse_function(f"{header} {text}"))
    return functions
