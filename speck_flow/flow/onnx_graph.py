"""A recurrent graph in ONNX Runtime, on one thread."""

import sys
import time
from statistics import median
from typing import Any

import numpy as np

from speck_flow.errors import UserError
from speck_flow.flow.providers import list_available_providers, make_provider_error, open_session

TIMED_RUN_COUNT = 30


class OnnxGraph:
    """A graph that maps one input and its states to outputs and the next states.

    Fill `input`, call `run`, and read `outputs`. These arrays have no batch axis.

    Args:
        head_onnx: The serialised ONNX model.
        provider: "cpu", "cuda" or "tensorrt".
    """

    def __init__(self, head_onnx: bytes, provider: str = "cpu") -> None:
        self.provider = provider
        self._session = open_session(head_onnx, provider)
        first, *states = self._session.get_inputs()
        self._input = np.zeros(first.shape, np.float32)
        outputs = self._session.get_outputs()[: -len(states) or None]
        self._outputs = [np.zeros(output.shape, np.float32) for output in outputs]
        self.input, self.outputs = self._input[0], [output[0] for output in self._outputs]
        # The states are double-buffered, so that a step allocates nothing.
        self._states = [[np.zeros(state.shape, np.float32) for state in states] for _ in range(2)]
        self._bindings = [
            self._create_binding(*self._states),
            self._create_binding(*self._states[::-1]),
        ]
        self._run = self._session.run_with_iobinding if provider == "cpu" else self._run_copying
        self.run()  # warm-up
        self.clear()

    def run(self) -> None:
        """Compute `outputs` from `input`, and advance the states."""
        self._run(self._bindings[0])
        self._bindings.reverse()

    def clear(self) -> None:
        """Reset the states to zero."""
        for state in self._states[0] + self._states[1]:
            state[:] = 0

    def _create_binding(self, states: list[np.ndarray], next_states: list[np.ndarray]) -> Any:
        inputs = _map_ports_to_arrays(self._session.get_inputs(), [self._input, *states])
        outputs = _map_ports_to_arrays(self._session.get_outputs(), [*self._outputs, *next_states])
        if self.provider != "cpu":  # a GPU would copy a bound input once, when it is bound
            return inputs, outputs
        binding = self._session.io_binding()
        for bind, arrays in (binding.bind_input, inputs), (binding.bind_output, outputs):
            for name, array in arrays.items():
                bind(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        return binding

    def _run_copying(self, binding: tuple[dict[str, np.ndarray], dict[str, np.ndarray]]) -> None:
        inputs, outputs = binding
        try:
            results = self._session.run(list(outputs), inputs)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise make_provider_error(self.provider, error) from None
        for array, result in zip(outputs.values(), results, strict=True):
            array[:] = result


def open_graph(head_onnx: bytes, provider: str) -> OnnxGraph:
    """Open `head_onnx` on `provider`; "auto" selects the one that measures fastest."""
    if provider != "auto":
        return OnnxGraph(head_onnx, provider)
    graphs = open_available_graphs(head_onnx)
    return min(graphs, key=measure_run_time_s) if len(graphs) > 1 else graphs[0]


def open_available_graphs(head_onnx: bytes) -> list[OnnxGraph]:
    """Open `head_onnx` on each provider that can run it, and report the others on stderr."""
    graphs = [OnnxGraph(head_onnx)]
    for provider in list_available_providers()[1:]:
        try:
            graphs.append(OnnxGraph(head_onnx, provider))
        except (UserError, OSError) as error:
            print(f"continuing without {provider}: {error}", file=sys.stderr)
    return graphs


def measure_run_time_s(graph: OnnxGraph) -> float:
    """Return the median duration of a run of `graph` in seconds, and clear its states.

    It is wall-clock time, because thread time excludes work on a GPU.
    """
    times_s = []
    for _ in range(TIMED_RUN_COUNT):
        start_s = time.perf_counter()
        graph.run()
        times_s.append(time.perf_counter() - start_s)
    graph.clear()
    return median(times_s)


def _map_ports_to_arrays(ports: list[Any], arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
    return {port.name: array for port, array in zip(ports, arrays, strict=True)}
