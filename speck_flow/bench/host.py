"""Host workloads from counts to mean flow: this stack's, and the paper's networks as flown."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speck_flow.bench.inputs import Span
from speck_flow.bench.timing import Workload
from speck_flow.chip.encoder import INPUT_SHAPE, Encoder
from speck_flow.chip.windows import EmulatedReader
from speck_flow.core.signals import SENSOR_PX, count_events
from speck_flow.flow.estimator import FlowEstimator
from speck_flow.flow.model import Model
from speck_flow.flow.onnx_graph import OnnxGraph
from speck_flow.flow.reduction import FlowReducer, ReducerSettings
from speck_flow.learn.models.onnx_export import export_head_onnx
from speck_flow.learn.models.paper.network import CELL_PX, PaperNet, PaperOptions

CELLS = SENSOR_PX // CELL_PX
STRIDE = 4  # windows per timed step, against 1 for a baseline, to equalise step durations


def make_host_workload(model: Model, spans: Sequence[Span]) -> Workload:
    """Time the estimator of `model`, with drift estimation, and the reducer on `spans`."""
    reader = EmulatedReader(Encoder.from_records(model.encoder), model.window_us)
    windows = list(reader.read(spans))
    estimator, reducer = FlowEstimator(model), FlowReducer(ReducerSettings())

    def step(first_index: int) -> None:
        for window in windows[first_index : first_index + STRIDE]:
            if field := estimator.step(window):
                reducer.step(field)

    return Workload(
        [partial(step, first_index) for first_index in range(0, len(windows), STRIDE)], len(windows)
    )


def make_paper_workload(variant: str, with_encoder: bool, spans: Sequence[Span]) -> Workload:
    """Time a paper network in the same ONNX runtime and settings. Weights do not affect time.

    Args:
        variant: The name of the paper's network.
        with_encoder: Whether the host also runs the encoder, as for the ANN.
        spans: The input events.
    """
    torch.manual_seed(0)
    net = PaperNet(PaperOptions(variant))
    hidden = torch.zeros(1, net.head.channels, CELLS, CELLS)
    example_input = torch.zeros(1, *INPUT_SHAPE) if with_encoder else torch.zeros_like(hidden)
    network = _MeanFlowNetwork(net.encoder if with_encoder else nn.Identity(), net.head)
    graph = OnnxGraph(export_head_onnx(network, example_input, {"hidden": hidden}, ["mean_px"]))
    frames = [
        np.resize(count_events(events), graph.input.shape).astype(np.uint16)
        for events, _, _ in spans[::STRIDE]
    ]

    def step(frame: np.ndarray) -> None:
        graph.input[:] = frame
        graph.run()

    return Workload([partial(step, frame) for frame in frames], len(frames))


class _MeanFlowNetwork(nn.Module):
    def __init__(self, encoder: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, counts: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        flow_px, hidden = self.head(self.encoder(counts), hidden)
        dense_px = functional.interpolate(flow_px, scale_factor=CELL_PX, mode="bilinear")
        return dense_px.mean((2, 3)), hidden
