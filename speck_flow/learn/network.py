"""The base class of all trainable networks."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError
from speck_flow.flow.model import Model
from speck_flow.learn.data.batch import Batch
from speck_flow.learn.losses.supervised import compute_supervised_loss
from speck_flow.learn.weight_names import translate_name

State = tuple[Tensor, ...]  # each has the batch dimension first; the initial state is all zeros


def detach_state(state: State | None, batch: Batch) -> State | None:
    """Return `state` detached from its graph, and zeroed in rows where `batch` starts a clip."""
    reset_rows = batch.reset_mask.nonzero()[:, 0]
    return state and tuple(part.detach().index_fill(0, reset_rows, 0) for part in state)


class Prediction(NamedTuple):
    """The output of a network, on a grid of cells that tiles its input image."""

    flow_px: Tensor  # (batch, window, 2, row, column), in sensor pixels per window
    confidence: Tensor | None = None  # (batch, window, row, column)
    penalties: Mapping[str, Tensor] = MappingProxyType({})  # added to any loss
    extras: Mapping[str, Tensor] = MappingProxyType({})  # inputs of `Network.supervised_loss`


class Network(nn.Module):
    """A flow network that the trainer can train and save as a model file.

    A subclass sets `Options` and implements `forward` and `to_model`. See
    examples/custom_network.py.

    Attributes:
        Options: A frozen dataclass of `setting` fields, which become recipe keys.
        weight_names: The wire name of each torch attribute path (see weight_names.py), which
            `state_dict` and `load_state_dict` use. If empty, the attribute paths are stored.
        pool_px: Side of the squares of sensor pixels that are summed into one input count.
        side_px: Side of the square cropped from a recording, before pooling. At most 256.
        options: The instance of `Options` passed to the constructor.
    """

    Options: ClassVar[type]
    weight_names: ClassVar[Mapping[str, str]] = MappingProxyType({})
    pool_px = 1
    side_px = SENSOR_PX

    def __init__(self, options: Any) -> None:
        super().__init__()
        self.options = options
        if self.weight_names:
            self.register_state_dict_post_hook(_rename_to_wire_names)
            self.register_load_state_dict_pre_hook(_rename_from_wire_names)

    def forward(self, counts: Tensor, state: State | None) -> tuple[Prediction, State]:
        """Predict the flow of consecutive windows.

        Args:
            counts: Integer event counts (batch, window, (OFF, ON), row, column).
            state: The state returned for the preceding windows, or None for the initial state.

        Returns:
            The prediction for each window, and the state after the last window.
        """
        raise NotImplementedError

    def to_model(self, card: dict[str, Any]) -> Model:
        """Return the contents of this network's model file, with `card` as its metadata."""
        raise NotImplementedError

    def start_from(self, model: Model) -> None:
        """Load the weights of `model`. Raise `UserError` if their names or shapes differ."""
        try:
            self.load_state_dict({name: torch.tensor(w) for name, w in model.weights.items()})
        except RuntimeError:
            raise UserError(
                "the model's weights do not fit this network",
                "keep the model's size options, or train without start_from",
            ) from None

    def weights(self) -> dict[str, np.ndarray]:
        """Return the parameters and persistent buffers by wire name, for `Model.weights`."""
        return {name: value.cpu().numpy() for name, value in self.state_dict().items()}

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        """Create the optimizer, with `learning_rate` as its base rate."""
        return torch.optim.Adam(self.parameter_groups(learning_rate), betas=(0.9, 0.99))

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """Return torch's parameter groups, with rates derived from the base `learning_rate`."""
        return [{"params": list(self.parameters()), "lr": learning_rate}]

    def supervised_loss(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        """Return named scalar loss terms of `prediction` against the ground truth of `batch`."""
        assert batch.truth_px is not None and batch.speed_px is not None
        return compute_supervised_loss(*prediction[:2], batch.truth_px, batch.speed_px)


def _rename_to_wire_names(net: Network, state: dict[str, Any], prefix: str, *_: Any) -> None:
    _rename_keys(state, prefix, net.weight_names)


def _rename_from_wire_names(net: Network, state: dict[str, Any], prefix: str, *_: Any) -> None:
    _rename_keys(state, prefix, {wire: path for path, wire in net.weight_names.items()})


def _rename_keys(state: dict[str, Any], prefix: str, table: Mapping[str, str]) -> None:
    """Translate the keys of `state` that start with `prefix`, in place and in the same order."""
    entries = {
        key.removeprefix(prefix): state.pop(key) for key in [*state] if key.startswith(prefix)
    }
    state.update({prefix + translate_name(name, table): value for name, value in entries.items()})
