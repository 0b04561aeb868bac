"""The training loss: endpoint error plus β times the KL (Eq. 4 and 11)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rofl_sk.vae.networks._hierarchy import Terms


class Objective(nn.Module):
    """The loss of a batch. `beta` and `balancing` are set as training goes on.

    With `balancing` at 1, each group's KL is weighted by its size in nats. This KL
    balancing guards the groups with little KL against posterior collapse.
    """

    beta: Tensor
    balancing: Tensor
    membership: Tensor

    def __init__(self, group_sizes: Sequence[int]) -> None:
        super().__init__()
        membership = torch.block_diag(*[torch.ones(n) for n in group_sizes])
        self.register_buffer("membership", membership)  # (n_groups, n_latents)
        # Tensors, so that a compiled step sees new values without compiling again.
        self.register_buffer("beta", torch.zeros(()))
        self.register_buffer("balancing", torch.zeros(()))

    def forward(self, terms: Terms) -> Tensor:
        kl = self.membership @ terms.kl
        weights = kl.detach() + 0.01
        weights = 1 + self.balancing * (weights / weights.mean() - 1)
        return terms.distortion + self.beta * (weights * kl).sum() + terms.penalty
