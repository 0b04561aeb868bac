"""The held-out loss, and a warning if training did not lower the loss."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_even_slices
from skorch.callbacks import Callback
from torch import Tensor, nn

from rofl_sk._reporting import warn
from rofl_sk.vae.networks._family import seeded
from rofl_sk.vae.training._callbacks import error_name
from rofl_sk.vae.training._data import Fields
from rofl_sk.vae.training._net import VAENet

_N_JUDGED = 256  # samples; before and after, they and their noise are the same


@contextmanager
def _evaluating(network: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def measure_loss(net: VAENet, fields: Fields) -> Tensor:
    """Return the mean loss, error and KL of `fields`, without disturbing the run.

    β has its full value and the noise is fixed, so that all epochs can be compared.
    """
    network, plan = net.module_, net.plan_
    # Even batches, as a loss may compare the samples of a batch with one another.
    n_batches = -(-len(fields) // (plan.batch_size // plan.n_ranks))
    total = torch.zeros(3, dtype=torch.float32, device=plan.device)
    with _evaluating(network), seeded(0, plan.device):
        for rows in gen_even_slices(len(fields), n_batches):
            x = fields.take(rows, plan.device)
            noise = x.new_zeros(len(x), sum(network.group_sizes))
            terms = network(x, noise if plan.beta is None else noise.normal_())
            kl = terms.kl.sum()
            loss = terms.distortion + (plan.beta or 0.0) * kl + terms.penalty
            total += len(x) * torch.stack([loss, terms.endpoint_error, kl])
    return total / len(fields)


class HeldOutLoss(Callback):
    """Record the loss of the held-out samples after each epoch."""

    def __init__(self, held_out: Fields) -> None:
        self.held_out = held_out

    def on_epoch_end(self, net: VAENet, **kwargs: Any) -> None:
        names = ["loss", error_name(net), *["kl"] * (net.plan_.beta is not None)]
        values = measure_loss(net, self.held_out).tolist()
        for name, value in zip(names, values, strict=False):
            net.history.record(f"validation_{name}", value)


class BeforeAndAfter(Callback):
    """Record the loss of a sample of `fields` before and after training."""

    def __init__(self, fields: Fields) -> None:
        self.fields = fields.spread(_N_JUDGED)

    def on_train_begin(self, net: VAENet, **kwargs: Any) -> None:
        if net.clock_.step == 0:
            net.running_["loss_before"] = measure_loss(net, self.fields)[0]

    def on_epoch_end(self, net: VAENet, **kwargs: Any) -> None:
        if net.clock_.progress >= 1:
            net.running_["loss_after"] = measure_loss(net, self.fields)[0]


def warn_if_no_better(net: VAENet, held_out: bool) -> None:
    """Warn if a whole schedule has left the loss no lower than it found it."""
    before, after = (net.running_.get(f"loss_{end}") for end in ("before", "after"))
    if before is None or after is None or after < before:
        return
    lr, steps = net.plan_.lr, net.clock_.step
    remedy = f"Lower lr (now {lr:g}), or train for longer (now {steps} steps)."
    if held_out:
        remedy += " If the training loss fell, the model overfits: give it more data."
    warn(
        f"Training did not improve the model: its {'held-out ' * held_out}loss went "
        f"from {before:.4g} to {after:.4g}. {remedy}",
        ConvergenceWarning,
    )
