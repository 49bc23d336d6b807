"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each layer's gradient covariances."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, SECOND_MOMENT_DECAY, COVARIANCE_DECAY = 0.9, 0.99, 0.99
BASIS_REFRESH_STEPS = 40


class Soap(torch.optim.Optimizer):
    """Treats each weight as a matrix of (outputs, all other axes). Biases get plain Adam."""

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    direction = _compute_update(
                        weight.grad.reshape(len(weight), -1), self.state[weight]
                    )
                    weight.sub_(direction.reshape(weight.shape), alpha=group["lr"])


def _compute_update(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    if not state:
        state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        for side, size in zip(("left", "right"), gradient.shape, strict=True):
            state[side] = torch.eye(size, device=gradient.device)
            state[f"{side}_covariance"] = torch.zeros_like(state[side])
    state["step"] = step = state["step"] + 1
    if gradient.shape[1] > 1:
        _update_covariances(gradient, state, refresh=step % BASIS_REFRESH_STEPS == 5)
    left, right = state["left"], state["right"]
    state["mean"].lerp_(gradient, 1 - MOMENTUM)
    state["square"].lerp_((left.T @ gradient @ right).square(), 1 - SECOND_MOMENT_DECAY)
    rms = (state["square"] / (1 - SECOND_MOMENT_DECAY**step)).sqrt() + 1e-12
    # Just after a basis refresh, the second moment can be far too small for the first.
    rotated_update = (left.T @ state["mean"] @ right / rms).clamp(-1, 1)
    return left @ rotated_update @ right.T


def _update_covariances(gradient: Tensor, state: dict[str, Any], refresh: bool) -> None:
    for side, rows in (("left", gradient), ("right", gradient.T)):
        covariance = state[f"{side}_covariance"]
        covariance.addmm_(rows, rows.T, beta=COVARIANCE_DECAY)
        if refresh:
            basis = torch.linalg.eigh(covariance.double()).eigenvectors.float()
            overlap = (basis.T @ state[side]).square()
            square = state["square"]
            state["square"] = overlap @ square if side == "left" else square @ overlap.T
            state[side] = basis
