"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each matrix's gradients."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _SQUARES, _COVARIANCE = 0.9, 0.98, 0.96
_MAX_SIDE = 100  # a longer side is rotated only if it is the shorter of the two
_REFRESH = 40  # steps between eigendecompositions


def _eigenvectors(covariance: Tensor) -> Tensor:
    size = covariance.diagonal(dim1=1, dim2=2).mean(dim=1)[:, None, None]
    ridge = 1e-6 * torch.eye(covariance.shape[1], device=covariance.device)
    # After divergence this must not be what raises: the guard says more.
    matrix = (covariance / size).nan_to_num(0, 0, 0) + ridge
    return torch.linalg.eigh(matrix.double()).eigenvectors.float().contiguous()


def _track_bases(gradient: Tensor, state: dict[str, Tensor], step: int) -> None:
    """Update the covariances of the rows and columns, and at times their axes."""
    for side, g in (("left", gradient), ("right", gradient.mT)):
        if g.shape[1] > max(_MAX_SIDE, g.shape[2]):
            continue
        if step == 1:
            state[f"{side}_covariance"] = g @ g.mT
        elif step % 2 == 0:
            covariance = state[f"{side}_covariance"]
            covariance.baddbmm_(g, g.mT, beta=_COVARIANCE, alpha=1 - _COVARIANCE)
        if step in (1, 5, 10, 20) or step % _REFRESH == 0:
            state[side] = _eigenvectors(state[f"{side}_covariance"])


def _rotate(x: Tensor, state: dict[str, Tensor], back: bool = False) -> Tensor:
    if "left" in state:
        x = (state["left"] if back else state["left"].mT) @ x
    if "right" in state:
        x = x @ (state["right"].mT if back else state["right"])
    return x


def _direction(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    """Return the update of a stack of matrices, or of one long vector."""
    if not state:
        state["step"] = torch.zeros((), dtype=torch.float32)
        state["momentum"] = torch.zeros_like(gradient)
        state["squares"] = torch.zeros_like(gradient)
    step = int(state["step"].add_(1))
    if gradient.ndim == 3:
        _track_bases(gradient, state, step)
    momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
    squares = state["squares"].lerp_(_rotate(gradient, state).square(), 1 - _SQUARES)
    spread = (squares / (1 - _SQUARES**step)).sqrt_().add_(1e-8)
    # The bound holds anyway, except just after the axes have turned.
    return _rotate((_rotate(momentum, state) / spread).clamp_(-2, 2), state, back=True)


class SOAP(torch.optim.Optimizer):
    """The fast network's optimiser. Vectors get Adam, and matrices weight decay.

    Small tensors cost more to dispatch than to compute. So matrices of one shape are
    updated as a stack, and all vectors as one, with the state kept on the first.
    """

    def __init__(self, params: Iterable[Any], lr: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for p in group["params"]:
                by_shape[p.shape if p.ndim > 1 else None].append(p)
            for shape, parameters in by_shape.items():
                gradients = [
                    torch.zeros_like(p) if p.grad is None else p.grad
                    for p in parameters
                ]
                state = self.state[parameters[0]]
                if shape:
                    update = _direction(torch.stack(gradients).flatten(2), state)
                    parts = update.unflatten(2, shape[1:]).unbind()
                else:
                    update = _direction(torch.cat(gradients), state)
                    parts = update.split([len(p) for p in parameters])
                for p, part in zip(parameters, parts, strict=True):
                    if p.grad is None:  # frozen
                        continue
                    if shape:
                        p.mul_(1 - group["lr"] * group["weight_decay"])
                    p.sub_(part, alpha=group["lr"])
        return loss
