"""Makes a minGRU head equivariant to rotations by 90 degrees.

An equivariant head has no directional bias, and each example trains all four orientations. Its
channels form groups of four, which a rotation permutes cyclically. Its input must come from the
pooling encoder, whose channels are the pixels of a cell.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from speck_flow.learn.models.paper.encoders import UNSHUFFLE_FACTOR
from speck_flow.learn.models.paper.head import PaperHead

Rotation = Callable[[Tensor], Tensor]


@torch.no_grad()
def symmetrize(head: PaperHead, gradients: bool = False) -> None:
    """Replace the weights of `head`, or their `gradients`, by the mean over the four rotations."""
    for layer, rotate_outputs, rotate_inputs in (
        (head.memory.drive, _roll_channel_groups, _rotate_cell),
        (head.hidden_conv, _roll_channel_groups, _roll_channel_groups),
        (head.output_conv, _rotate_vector, _roll_channel_groups),
    ):
        for parameter in layer.parameters():
            values = parameter.grad if gradients else parameter
            assert values is not None
            index, sign = _build_rotation_table(
                values.shape, values.device, rotate_outputs, rotate_inputs
            )
            values.copy_((values.take(index) * sign).mean(0))


@cache
def _build_rotation_table(
    shape: torch.Size, device: torch.device, rotate_outputs: Rotation, rotate_inputs: Rotation
) -> tuple[Tensor, Tensor]:
    """Return the flat source index and the sign of each element, for each of the four rotations."""
    rotations = [torch.arange(1, shape.numel() + 1, device=device).view(shape)]
    for _ in range(3):
        rotations.append(_rotate_parameter(rotations[-1], rotate_outputs, rotate_inputs))
    signed_index = torch.stack(rotations)
    return signed_index.abs() - 1, signed_index.sign()


def _rotate_parameter(values: Tensor, rotate_outputs: Rotation, rotate_inputs: Rotation) -> Tensor:
    if values.ndim == 4:
        values = rotate_inputs(values.rot90(1, (2, 3)).transpose(0, 1)).transpose(0, 1)
    return rotate_outputs(values)


def _roll_channel_groups(channels: Tensor) -> Tensor:
    return channels.unflatten(0, (-1, 4)).roll(1, 1).flatten(0, 1)


def _rotate_cell(channels: Tensor) -> Tensor:
    return (
        channels.unflatten(0, (-1, UNSHUFFLE_FACTOR, UNSHUFFLE_FACTOR))
        .rot90(1, (1, 2))
        .flatten(0, 2)
    )


def _rotate_vector(channels: Tensor) -> Tensor:
    u, v = channels
    return torch.stack([v, -u])
