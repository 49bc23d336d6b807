"""Heads that end in an ONNX graph, whose outputs are the first fields of `HeadOutput`."""

import numpy as np

from speck_flow.errors import UserError
from speck_flow.flow.head import HeadOutput
from speck_flow.flow.onnx_graph import OnnxGraph
from speck_flow.flow.trace_filters import UNSHUFFLE_FACTOR
from speck_flow.flow.traces import FEATURE_SIZES, GRID_SIDE, TraceConstants, Traces


class OnnxHead:
    """A head whose `graph` takes the spike counts directly."""

    def __init__(self, graph: OnnxGraph) -> None:
        if len(graph.outputs) not in (2, 3):
            raise UserError("the model's graph has no flow and confidence", "export it again")
        self._graph = graph
        self._output = HeadOutput(*graph.outputs)
        self.counts_shape: tuple[int, ...] = graph.input.shape

    def run(self, counts: np.ndarray) -> HeadOutput:
        self._graph.input[:] = counts
        self._graph.run()
        return self._output

    def clear(self) -> None:
        self._graph.clear()


class TraceHead:
    """A head that computes trace features from the counts, and decodes them with `graph`."""

    counts_shape: tuple[int, ...] = (2 * UNSHUFFLE_FACTOR**2, GRID_SIDE, GRID_SIDE)

    def __init__(self, constants: TraceConstants, graph: OnnxGraph) -> None:
        if graph.input.shape != (sum(FEATURE_SIZES),):
            raise UserError("the model's decoder does not match its traces", "export it again")
        self._traces = Traces(constants)
        self._graph = graph
        self._counts = np.zeros(self.counts_shape, np.float32)
        self._counts_by_polarity = self._counts.reshape(2, -1)
        maps = graph.outputs[0].reshape(3, GRID_SIDE, GRID_SIDE)
        self._output = HeadOutput(maps[:2], maps[2], self._traces.signed_counts)
        self.run(self._counts)  # trigger JIT compilation before flight
        self.clear()

    def run(self, counts: np.ndarray) -> HeadOutput:
        self._counts[:] = counts
        self._traces.step(self._counts_by_polarity, self._graph.input)
        self._graph.run()
        return self._output

    def clear(self) -> None:
        self._graph.clear()
        for array in self._traces.state:
            array[:] = 0
