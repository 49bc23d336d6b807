"""Runs a torch network on a stream of windows, as `Pipeline` runs a model file."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import torch
from torch.nn import functional

from speck_flow.core.signals import SENSOR_PX
from speck_flow.evaluation.scores import FlowSequence
from speck_flow.events.windowing import Window
from speck_flow.learn.data.batch import build_batch
from speck_flow.learn.network import Network, State

T = TypeVar("T")


class StreamingInference:
    """Runs `net` on a square image of side `side_px`, and keeps its state between calls."""

    def __init__(self, net: Network, side_px: int = SENSOR_PX) -> None:
        self._net = net
        self._side_px = side_px
        self._state: State | None = None

    @torch.no_grad()
    def step(self, windows: Sequence[Window]) -> FlowSequence:
        """Return the flow, in pixels per window, and the confidence for consecutive `windows`.

        If the network predicts no confidence, it is 1 in cells that contain events and 0 elsewhere.
        """
        counts = build_batch([windows], [False], self._side_px, self._net.pool_px).counts
        device = next(self._net.parameters()).device
        (flow_px, confidence, *_), self._state = self._net(counts.to(device), self._state)
        if confidence is None:
            confidence = (
                functional.adaptive_max_pool2d(counts.sum(2).float(), flow_px.shape[-2:]) > 0
            )
        return FlowSequence(*(part[0].float().cpu().numpy() for part in (flow_px, confidence)))


def iter_groups(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of `size` consecutive `items`. The last list may be shorter."""
    items = iter(items)
    while group := list(islice(items, size)):
        yield group
