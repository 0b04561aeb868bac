"""The loss and gradients of one batch: compiled, captured or shared, as planned."""

from collections.abc import Callable
from functools import cached_property, partial

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from rofl_sk._reporting import warn
from rofl_sk.vae.networks._hierarchy import Network, Terms
from rofl_sk.vae.training._graph import GraphedRun, Run
from rofl_sk.vae.training._objective import Objective
from rofl_sk.vae.training._plan import Plan

Loss = Callable[..., tuple[Tensor, Terms]]

_UNCOMPILED = (
    "torch.compile failed ({}), so training goes on uncompiled. It needs a C++ "
    "compiler, and Triton on a GPU. compile=False skips the try."
)
_UNCAPTURED = (
    "The step failed as a CUDA graph ({}), so training goes on without one, and more "
    "slowly. compile=False skips the try."
)


def _backpropagate(loss_of: Loss, *inputs: Tensor) -> tuple[Tensor, Terms]:
    loss, terms = loss_of(*inputs)
    loss.backward()
    return loss.detach(), Terms._make(term.detach() for term in terms)


class _Shortcut:
    """Run the `fast` function if there is one, and fall back on `plain` if it fails."""

    def __init__(
        self, network: nn.Module, fast: Run | None, plain: Run, message: str
    ) -> None:
        self.network, self.fast, self.plain = network, fast, plain
        self.message = message

    def unguarded(self, *inputs: Tensor) -> tuple[Tensor, Terms]:
        return (self.fast or self.plain)(*inputs)

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, Terms]:
        if self.fast is None:
            return self.plain(*inputs)
        try:
            return self.fast(*inputs)
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0]
        self.fast = None
        self.network.zero_grad()
        result = self.plain(*inputs)  # a fault of the step itself raises here
        warn(self.message.format(reason))
        return result


class _Loss:
    """The objective of a network's terms, as it stands or compiled."""

    def __init__(self, network: nn.Module, objective: Objective) -> None:
        self.network, self.objective = network, objective

    def plain(self, *inputs: Tensor) -> tuple[Tensor, Terms]:
        terms = self.network(*inputs)
        return self.objective(terms), terms

    @cached_property
    def _compiled(self) -> Loss:
        return torch.compile(self.plain, dynamic=False)

    def compiled(self, *inputs: Tensor) -> tuple[Tensor, Terms]:
        return self._compiled(*inputs)


class Step:
    """Wraps the network for one run, so that no wrapper reaches a saved model."""

    def __init__(self, network: Network, objective: Objective, plan: Plan) -> None:
        shared = DistributedDataParallel(network) if plan.distributed else network
        loss = _Loss(shared, objective)
        fused = partial(_backpropagate, loss.compiled) if plan.compile else None
        run = _Shortcut(shared, fused, partial(_backpropagate, loss.plain), _UNCOMPILED)
        # Unguarded, so that a failed capture is not reported as a failed compilation.
        graphed = GraphedRun(shared, run, run.unguarded) if plan.capture else None
        self._compiler, self._graph = run, _Shortcut(shared, graphed, run, _UNCAPTURED)
        self.will_set_up = plan.compile or plan.capture

    @property
    def is_compiled(self) -> bool:
        return self._compiler.fast is not None

    @property
    def is_captured(self) -> bool:
        return self._graph.fast is not None

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, Terms]:
        self.will_set_up = False
        return self._graph(*inputs)
