"""Runs in Deeploy's environment, without speck_flow. Arguments: GRAPH.onnx TARGET OUT.json

Registers each custom operator as one call of a kernel in c/kernels.h.jinja, and writes the C
fragments that Deeploy generates.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from Deeploy.AbstractDataTypes import PointerClass
from Deeploy.CommonExtensions import DataTypes
from Deeploy.CommonExtensions.TypeCheckers.SignPropTypeChecker import SignPropTypeChecker
from Deeploy.DeeployTypes import NodeBinding, NodeMapper, NodeParser, NodeTemplate, ONNXLayer
from Deeploy.Targets.Generic import Bindings as generic_bindings
from Deeploy.Targets.Generic import Platform as generic
from Deeploy.Targets.Generic.Deployer import GenericDeployer
from Deeploy.Targets.PULPOpen import Bindings as pulp_bindings
from Deeploy.Targets.PULPOpen import Platform as pulp
from Deeploy.Targets.PULPOpen.Deployer import PULPDeployer

# Deeploy's Generic convolution takes signed bytes, and counts and spikes are below 128.
SIGNED_TENSOR_PREFIXES = ("input", "fired_", "spikes_", "next_spikes_")


class Parser(NodeParser):
    """Names a node's tensors t0, t1, ..., and provides the size arguments of its kernel."""

    def parseNode(self, node: Any) -> bool:
        return True

    def parseNodeCtxt(self, context: Any, node: Any, channels_first: bool = True) -> Any:
        for index, tensor in enumerate([*node.inputs, *node.outputs]):
            self.operatorRepresentation[f"t{index}"] = context.lookup(tensor.name).name
        sizes = node.inputs[1].shape[:3] if node.op == "Convolve" else []
        self.operatorRepresentation["sizes"] = "".join(f"{size}, " for size in sizes)
        return context, True


class Checker(SignPropTypeChecker):
    def _inferNumLevels(self, inputs: Any, operator: Any) -> list[int]:
        return [2**output.referencedType.typeWidth for output in self.output_types]

    def _inferSignedness(self, inputs: Any, operator: Any) -> list[bool]:
        return [True] * len(self.output_types)  # otherwise Deeploy offsets them by half their range


def get_pointer_type(tensor: Any) -> Any:
    return PointerClass(getattr(DataTypes, f"{np.dtype(tensor.dtype).name}_t"))


def create_layer(node: Any, core_arguments: str, transformer: Any) -> Any:
    """Bind `node` to its kernel. `core_arguments` is C for the core index and core count."""
    names = "".join(f"${{t{index}}}, " for index in range(len(node.inputs) + len(node.outputs)))
    template = NodeTemplate(f"\nkernel_{node.op}({names}${{sizes}}{core_arguments});\n")
    checker = Checker([*map(get_pointer_type, node.inputs)], [*map(get_pointer_type, node.outputs)])
    return ONNXLayer([NodeMapper(Parser(), [NodeBinding(checker, template, transformer)])])


def read_graph(path: str, convolution: str) -> Any:
    """Load the graph at `path`, with its convolutions renamed to the operator `convolution`."""
    graph = gs.import_onnx(onnx.load(path))
    graph.functions.clear()  # do not inline the custom operators
    for name, tensor in graph.tensors().items():
        if tensor.dtype == np.uint8 and name.startswith(SIGNED_TENSOR_PREFIXES):
            tensor.dtype = np.dtype(np.int8)
    for node in graph.nodes:
        if node.op == "ConvInteger":
            source, weight, _, zero = node.inputs
            signed = (weight.values.astype(int) - zero.values).astype(np.int8)
            node.inputs = [source, gs.Constant(weight.name, signed)]
        if node.op in ("Conv", "ConvInteger"):
            node.op = convolution
    return graph


def main(path: str, target: str, output_path: str) -> None:
    if target == "generic":
        graph, mapping = read_graph(path, "Conv"), dict(generic.GenericMapping)
        core_arguments, transformer = "0, 1", generic_bindings.BasicTransformer
        platform = generic.GenericPlatform([generic.GenericEngine("Generic", mapping)])
        deployer_class, optimizer = GenericDeployer, generic.GenericOptimizer
    else:  # PULP's convolutions round to 8 bits, but a neuron needs the full-precision current
        graph, mapping = read_graph(path, "Convolve"), dict(pulp.PULPMapping)
        core_arguments, transformer = "pi_core_id(), NUM_CORES", pulp_bindings.ForkTransformer
        platform = pulp.PULPPlatform([pulp.PULPClusterEngine("PULPCluster", mapping)])
        deployer_class, optimizer = PULPDeployer, pulp.PULPOptimizer
    for node in graph.nodes:
        if node.op not in mapping:
            mapping[node.op] = create_layer(node, core_arguments, transformer)
    types = {
        f"input_{index}": get_pointer_type(tensor) for index, tensor in enumerate(graph.inputs)
    }
    ports = [*graph.inputs, *graph.outputs]
    sizes = [int(np.prod(port.shape)) * np.dtype(port.dtype).itemsize for port in ports]
    deployer = deployer_class(
        graph,
        platform,
        types,
        optimizer,
        scheduler=lambda graph: graph.nodes,
        default_channels_first=True,
        deeployStateDir="state",
        inputOffsets=dict.fromkeys(types, 0),
    )
    deployer.prepare()
    fragments = {
        "includes": deployer.generateIncludeString(),
        "buffers": deployer.generateBufferInitializationCode(),
        "definitions": deployer.generateGlobalDefinitionCode(),
        "step": deployer.generateInferenceInitializationCode() + deployer.generateFunction(),
        "start": deployer.generateEngineInitializationCode()
        + deployer.generateBufferAllocationCode(),
        "state_bytes": sizes[1 : len(types)],
        "heap_bytes": sum(sizes) + int(sum(deployer.worstCaseBufferSize.values())),
    }
    Path(output_path).write_text(json.dumps(fragments))


if __name__ == "__main__":
    main(*sys.argv[1:])
