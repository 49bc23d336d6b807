"""The emulated reader, the estimator and the reducer, chained in one process."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from speck_flow.chip.encoder import Encoder, build_pooling_encoder
from speck_flow.chip.windows import EmulatedReader
from speck_flow.core.signals import SENSOR_PX, WINDOW_US, Events, FlowField, MeanFlow, SpikeWindow
from speck_flow.flow.estimator import FlowEstimator
from speck_flow.flow.firenet.description import FireNet
from speck_flow.flow.model import Model
from speck_flow.flow.reduction import FlowReducer, ReducerSettings


def build_firenet_model(
    net: FireNet, weights: dict[str, np.ndarray], card: dict[str, Any], window_us: int = WINDOW_US
) -> Model:
    """Wrap a FireNet in a `Model`. It takes raw counts, so the encoder only pools the events.

    Args:
        net: The float or integer network.
        weights: The training state; see `Model.weights`.
        card: The provenance; see `Model.card`.
        window_us: The window length that the network was trained on.
    """
    encoder = build_pooling_encoder(net.pool_px)
    fold = SENSOR_PX // net.pool_px // encoder.shapes[-1][-1]
    return Model(encoder.to_records(), b"", weights, window_us, card, fold, net)


class FlowPipeline:
    """Converts events in the Speck's 128x128 frame to flow.

    Args:
        model: The model, whose encoder runs on the emulated chip.
        reducer: The reducer's settings; None selects the defaults.
        provider: The ONNX Runtime provider; see `FlowEstimator`.
    """

    def __init__(
        self, model: Model, reducer: ReducerSettings | None = None, provider: str = "cpu"
    ) -> None:
        self._reader = EmulatedReader(Encoder.from_records(model.encoder), model.window_us)
        self._estimator = FlowEstimator(model, provider)
        self._reducer = FlowReducer(reducer or ReducerSettings())
        self.last_counts = np.zeros(0, np.uint16)  # the spike counts of the latest window

    def step(
        self, events: Events, since_us: int, until_us: int
    ) -> Iterator[tuple[FlowField, MeanFlow]]:
        """Yield the flow of each window that `events`, covering [since_us, until_us), complete."""
        return self._process_windows(self._reader.step(events, since_us, until_us))

    def read(
        self, spans: Iterable[tuple[Events, int, int]]
    ) -> Iterator[tuple[FlowField, MeanFlow]]:
        """Yield the flow of an entire recording; `spans` are the arguments of consecutive steps."""
        return self._process_windows(self._reader.read(spans))

    def _process_windows(
        self, windows: Iterator[SpikeWindow]
    ) -> Iterator[tuple[FlowField, MeanFlow]]:
        for window in windows:
            self.last_counts = window.counts
            if field := self._estimator.step(window):
                yield field, self._reducer.step(field)
