"""One step of a FireNet in ONNX. Each state X is an input, and is returned as the output next_X."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper

from speck_flow.export.onnx_operators import DOMAIN, OPSET, build_operators
from speck_flow.flow.firenet.description import (
    FireNet,
    IntegerFireNet,
    count_channels,
    enumerate_layers,
)
from speck_flow.flow.firenet.tanh_table import build_tanh_table

IR_VERSION = 8  # the first version with functions


def build_standard_graph(net: FireNet) -> onnx.ModelProto:
    """Return the graph of `net` with all custom operators inlined as standard ones."""
    model = inliner.inline_local_functions(build_lif_graph(net))
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", OPSET))
    return model


def build_lif_graph(net: FireNet) -> onnx.ModelProto:
    """Return the graph of `net` with one custom LIF node per layer."""
    integer = isinstance(net, IntegerFireNet)
    unsigned_type, signed_type, flow_type = (
        (np.uint8, np.int8, np.int16) if integer else (np.float32,) * 3
    )
    image_shape, hidden_shape = (
        (1, n, net.resolution, net.resolution) for n in (2, count_channels(net))
    )
    graph = _GraphBuilder(integer)
    spikes, dither = graph.declare("counts", unsigned_type, image_shape), []
    if integer:
        dither = [graph.add_state("dither", unsigned_type, (1,))]
        graph.add_node("NextDither", dither, ["next_dither"], DOMAIN)
        spikes = graph.add_node(
            "Saturate", [spikes], [graph.declare("input", unsigned_type, image_shape)], DOMAIN
        )
    for index, layer in enumerate_layers(net):
        current = graph.convolve(spikes, layer.weight, f"current_{index}", hidden_shape)
        voltage = graph.add_state(f"voltage_{index}", signed_type, hidden_shape)
        if layer.recurrent is None:
            spikes = graph.declare(f"fired_{index}", unsigned_type, hidden_shape)
        else:
            previous_spikes = graph.add_state(f"spikes_{index}", unsigned_type, hidden_shape)
            recurrent_current = graph.convolve(
                previous_spikes, layer.recurrent, f"echo_{index}", hidden_shape
            )
            total = graph.declare(f"total_{index}", graph.accumulator_type, hidden_shape)
            current, spikes = (
                graph.add_node("Add", [current, recurrent_current], [total]),
                f"next_{previous_spikes}",
            )
        neurons = [
            graph.add_constant(f"{name}_{index}", getattr(layer, name).reshape(-1, 1, 1))
            for name in ("leak", "threshold", "gain")[: 2 + integer]
        ]
        graph.add_node(
            "LIF", [current, voltage, *neurons, *dither], [spikes, f"next_{voltage}"], DOMAIN
        )
    sums = graph.convolve(spikes, net.head_weight[:, :, None, None], "sums", image_shape)
    bias = np.zeros(2) if net.head_bias is None else net.head_bias
    constants: dict[str, np.ndarray] = {
        "bias": bias.astype(graph.accumulator_type).reshape(2, 1, 1)
    }
    if isinstance(net, IntegerFireNet):
        table = build_tanh_table(net)
        constants |= {"limit": np.array([table.limit], np.int32), "table": table.expand()}
        unit_px = table.unit_px
    else:
        constants["scale"], unit_px = np.array([net.flow_scale_px], np.float32), 1.0
    inputs = [sums, *(graph.add_constant(*item) for item in constants.items())]
    graph.add_node("Flow", inputs, [graph.declare("flow", flow_type, image_shape)], DOMAIN)
    model = graph.build_model()
    helper.set_model_props(model, {"flow_unit_px": repr(unit_px), "pool_px": str(net.pool_px)})
    return model


class _GraphBuilder:
    """Every tensor is declared with its shape, which Deeploy cannot infer."""

    def __init__(self, integer: bool) -> None:
        self.accumulator_type: type = np.int32 if integer else np.float32
        self._integer = integer
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}
        self._tensors: dict[str, onnx.ValueInfoProto] = {}
        self._states: list[str] = []

    def declare(self, name: str, dtype: type, shape: Sequence[int]) -> str:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._tensors[name] = helper.make_tensor_value_info(name, element, shape)
        return name

    def add_state(self, name: str, dtype: type, shape: Sequence[int]) -> str:
        self._states.append(name)
        self.declare(f"next_{name}", dtype, shape)
        return self.declare(name, dtype, shape)

    def add_constant(self, name: str, values: np.ndarray) -> str:
        self._constants[name] = numpy_helper.from_array(values, name)
        return name

    def add_node(
        self,
        op_type: str,
        inputs: list[str],
        outputs: list[str],
        domain: str = "",
        **attributes: Any,
    ) -> str:
        name = f"{op_type}_{len(self._nodes)}"
        self._nodes.append(
            helper.make_node(op_type, inputs, outputs, name, None, domain, **attributes)
        )
        return outputs[0]

    def convolve(self, source: str, weight: np.ndarray, name: str, shape: Sequence[int]) -> str:
        zero_points = []
        if self._integer:  # older releases of ONNX Runtime convolve only unsigned bytes
            weight = (weight.astype(np.int16) + 128).astype(np.uint8)
            zero_points = ["", self.add_constant("weight_zero", np.array(128, np.uint8))]
        return self.add_node(
            "ConvInteger" if self._integer else "Conv",
            [source, self.add_constant(f"{name}_weight", weight), *zero_points],
            [self.declare(name, self.accumulator_type, shape)],
            pads=[weight.shape[-1] // 2] * 4,
            kernel_shape=weight.shape[-2:],
            strides=[1, 1],
            dilations=[1, 1],
            group=1,
        )

    def build_model(self) -> onnx.ModelProto:
        intermediates = dict(self._tensors)
        graph = helper.make_graph(
            self._nodes,
            "firenet",
            [intermediates.pop(name) for name in ("counts", *self._states)],
            [
                intermediates.pop(name)
                for name in ("flow", *(f"next_{item}" for item in self._states))
            ],
            list(self._constants.values()),
            value_info=list(intermediates.values()),
        )
        return helper.make_model(
            graph,
            producer_name="speck_flow",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(DOMAIN, 1)],
            functions=build_operators(self._integer),
        )
