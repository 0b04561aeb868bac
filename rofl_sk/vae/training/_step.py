"""The loss and gradients of one batch, compiled and shared among processes if asked."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from rofl_sk._reporting import warn
from rofl_sk.vae.networks._hierarchy import Network, Terms
from rofl_sk.vae.training._objective import Objective
from rofl_sk.vae.training._plan import Plan

Loss = Callable[..., tuple[Tensor, Terms]]


class Step:
    """Wraps the network for one run, so that no wrapper reaches a saved model."""

    def __init__(self, network: Network, objective: Objective, plan: Plan) -> None:
        self.network = DistributedDataParallel(network) if plan.distributed else network
        self.objective, self.plan = objective, plan
        self.loss: Loss | None = None if plan.compile else self._plain_loss

    def _plain_loss(self, *inputs: Tensor) -> tuple[Tensor, Terms]:
        terms = self.network(*inputs)
        return self.objective(terms), terms

    def _run(self, loss_of: Loss, *inputs: Tensor) -> tuple[Tensor, Terms]:
        loss, terms = loss_of(*inputs)
        loss.backward()
        return loss.detach(), Terms._make(term.detach() for term in terms)

    def _compile_and_run(self, *inputs: Tensor) -> tuple[Tensor, Terms]:
        """Only a whole step shows whether Triton, the C compiler and the card agree."""
        mode = "reduce-overhead" if self.plan.device.type == "cuda" else None
        try:
            self.loss = torch.compile(self._plain_loss, mode=mode, dynamic=False)
            return self._run(self.loss, *inputs)
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0]
        self.loss = self._plain_loss
        self.network.zero_grad()
        result = self._run(self.loss, *inputs)  # a fault of the step itself raises here
        warn(
            f"torch.compile failed ({reason}), so training goes on uncompiled. It "
            "needs a C++ compiler, and Triton on a GPU. compile=False skips the try."
        )
        return result

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, Terms]:
        if self.loss is None:
            return self._compile_and_run(*inputs)
        return self._run(self.loss, *inputs)
