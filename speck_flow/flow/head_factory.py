"""Selects the head implementation for a model."""

from speck_flow.errors import UserError
from speck_flow.flow.firenet.readout import FireNetHead
from speck_flow.flow.head import Head
from speck_flow.flow.model import Model
from speck_flow.flow.onnx_graph import open_graph
from speck_flow.flow.onnx_head import OnnxHead, TraceHead
from speck_flow.flow.traces import TraceConstants


def open_head(model: Model, provider: str = "cpu") -> tuple[Head, str]:
    """Return the head of `model` and the name of its provider, which resolves `provider` "auto"."""
    if model.firenet:
        if provider not in ("auto", "cpu"):
            raise UserError(f"a FireNet does not run on {provider}", "give the provider cpu")
        return FireNetHead(model.firenet), "cpu"
    graph = open_graph(model.head_onnx, provider)
    if model.traces:
        return TraceHead(TraceConstants.from_record(model.traces), graph), graph.provider
    return OnnxHead(graph), graph.provider
