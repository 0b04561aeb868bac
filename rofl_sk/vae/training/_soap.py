"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each matrix's gradients."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _SQUARES, _COVARIANCE = 0.9, 0.98, 0.96
_MAX_SIDE = 100  # a longer side is rotated only if it is the shorter of the two
_REFRESH = 40  # steps between eigendecompositions

State = dict[str, Tensor]


def _eigenvectors(covariance: Tensor) -> Tensor:
    size = covariance.diagonal(dim1=1, dim2=2).mean(dim=1)[:, None, None]
    ridge = 1e-6 * torch.eye(covariance.shape[1], device=covariance.device)
    # After divergence this must not raise, as DivergenceGuard has the clearer error.
    matrix = (covariance / size).nan_to_num(0, 0, 0) + ridge
    return torch.linalg.eigh(matrix.double()).eigenvectors.float().contiguous()


def _rotate(x: Tensor, state: State, back: bool = False) -> None:
    """Rotate a stack of matrices into its eigenbases, or `back`, in place."""
    turned = x
    if "left" in state:
        turned = torch.bmm(state["left"] if back else state["left"].mT, x)
    if "right" in state:
        turned = torch.bmm(turned, state["right"].mT if back else state["right"])
    x.copy_(turned)


def _track_axes(gradient: Tensor, state: State, step: int) -> None:
    """Update the row and column covariances, and periodically their eigenbases."""
    refresh = step in (1, 5, 10, 20) or step % _REFRESH == 0
    if step % 2 and not refresh:
        return
    if refresh:
        _rotate(state["rotated_momentum"], state, back=True)
    for side, g in (("left", gradient), ("right", gradient.mT)):
        if g.shape[1] > max(_MAX_SIDE, g.shape[2]):
            continue
        if step == 1:
            state[f"{side}_covariance"] = g @ g.mT
        elif step % 2 == 0:
            covariance = state[f"{side}_covariance"]
            covariance.baddbmm_(g, g.mT, beta=_COVARIANCE, alpha=1 - _COVARIANCE)
        if refresh:
            state[side] = _eigenvectors(state[f"{side}_covariance"])
    if refresh:
        _rotate(state["rotated_momentum"], state)


class _Vectors:
    """A group's gradients and moments, each as one long vector.

    Small tensors cost more to dispatch than to compute. So Adam runs once for all
    the weights, and matrices of one shape are rotated as a stack. A stack's state is
    kept on its first parameter, as views of these vectors.
    """

    def __init__(self, parameters: list[Tensor], states: dict[Tensor, State]) -> None:
        by_shape = defaultdict(list)
        for p in parameters:
            by_shape[p.shape if p.ndim > 1 else None].append(p)
        self.parameters = [p for alike in by_shape.values() for p in alike]
        sizes = [p.numel() for p in self.parameters]
        self.work, self.momentum, self.squares = parameters[0].new_zeros(3, sum(sizes))
        parts = zip(self.parameters, self.work.split(sizes), strict=True)
        self.updates = [(p, part.view(p.shape)) for p, part in parts]
        self.stacks: list[tuple[Tensor, State]] = []
        self.step = torch.zeros((), dtype=torch.float32)
        start = 0
        for shape, alike in by_shape.items():
            place = slice(start, start := start + sum(p.numel() for p in alike))
            layout = (len(alike), shape[0], -1) if shape else (-1,)
            self._adopt(states[alike[0]], place, layout)
            if shape:
                self.stacks.append((self.work[place].view(layout), states[alike[0]]))

    def _adopt(self, state: State, place: slice, layout: tuple[int, ...]) -> None:
        """Take over a state, which may be empty or come from a checkpoint."""
        if "momentum" in state:  # format 1 holds it unrotated
            state["rotated_momentum"] = state.pop("momentum")
            _rotate(state["rotated_momentum"], state)
        views = {
            "step": self.step,
            "rotated_momentum": self.momentum[place].view(layout),
            "squares": self.squares[place].view(layout),
        }
        for name, view in views.items():
            state[name] = view.copy_(state[name]) if name in state else view

    def find_updates(self) -> None:
        """Turn the parameters' gradients into `updates`."""
        step = int(self.step.add_(1))
        for p, part in self.updates:
            part.zero_() if p.grad is None else part.copy_(p.grad)
        for gradient, state in self.stacks:
            _track_axes(gradient, state, step)
            _rotate(gradient, state)
        self.momentum.lerp_(self.work, 1 - _MOMENTUM)
        self.squares.lerp_(self.work.square_(), 1 - _SQUARES)
        spread = torch.div(self.squares, 1 - _SQUARES**step, out=self.work).sqrt_()
        # The bound holds anyway, except just after the axes have turned.
        torch.div(self.momentum, spread.add_(1e-8), out=self.work).clamp_(-2, 2)
        for update, state in self.stacks:
            _rotate(update, state, back=True)


class SOAP(torch.optim.Optimizer):
    """The default optimiser. Vectors get Adam, and matrices weight decay too."""

    def __init__(self, params: Iterable[Any], lr: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})
        self._vectors: dict[int, _Vectors] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Copy the views, or a pickle would hold a whole vector for each of them."""
        copies = {
            p: {name: value.clone() for name, value in state.items()}
            for p, state in self.state.items()
        }
        return super().__getstate__() | {"state": defaultdict(dict, copies)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # also the end of load_state_dict
        self._vectors = {}

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for index, group in enumerate(self.param_groups):
            if index not in self._vectors:
                self._vectors[index] = _Vectors(group["params"], self.state)
            self._vectors[index].find_updates()
            for p, update in self._vectors[index].updates:
                if p.grad is None:  # frozen
                    continue
                if p.ndim > 1:
                    p.sub_(p, alpha=group["lr"] * group["weight_decay"])
                p.sub_(update, alpha=group["lr"])
        return loss
