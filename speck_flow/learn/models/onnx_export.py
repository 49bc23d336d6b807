"""Exports the host part of a network from torch to ONNX."""

import logging
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

OPSET = 18


def export_head_onnx(
    head: nn.Module,
    counts: Tensor,
    state: Mapping[str, Tensor],
    outputs: Sequence[str],
    input_name: str = "counts",
) -> bytes:
    """Export `head` as a serialized ONNX graph that processes one window.

    Args:
        head: Called as `head(counts, *state.values())`. Returns the outputs, then the next state.
        counts: An example input, with a batch size of 1.
        state: Example state tensors by input name. Each `X` is returned as the output `next_X`.
        outputs: The names of the outputs that precede the next state.
        input_name: The name of the first input.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # raised inside torch
        program = torch.onnx.export(
            head.eval(),
            (counts, *state.values()),
            input_names=[input_name, *state],
            output_names=[*outputs, *(f"next_{name}" for name in state)],
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    graph = proto.graph
    # Remove the exporter's stack traces, which contain local file paths.
    for item in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        del item.metadata_props[:]
    return proto.SerializeToString()
