"""The training recipe and its reports, as skorch callbacks."""

from typing import Any

import torch
import torch.distributed as dist
from skorch.callbacks import Callback
from torch import Tensor
from torch.nn.utils import clip_grads_with_norm_, get_total_norm
from tqdm import tqdm

from rofl_sk._reporting import progress, warn
from rofl_sk.vae.networks._hierarchy import Terms
from rofl_sk.vae.training._net import VAENet
from rofl_sk.vae.training._schedule import annealed_beta, is_annealing, learning_rate

ACTIVE_KL = 0.1
"""A latent is active when its mean KL exceeds this many nats."""


def _midpoint(net: VAENet) -> float:
    """The share of the schedule that is done, halfway through the coming step."""
    return net.clock_.progress + net.step_size / 2


def error_name(net: VAENet) -> str:
    return "endpoint_error" if net.blueprint_.takes_flow else "absolute_error"


class KLAnnealing(Callback):
    """Anneal β and balance the groups' KL, both against posterior collapse."""

    def on_batch_begin(self, net: VAENet, **kwargs: Any) -> None:
        done, annealing = _midpoint(net), net.plan_.recipe.annealing
        beta = annealed_beta(done, net.plan_.beta or 0.0, annealing)
        net.criterion_.beta.fill_(beta)
        net.criterion_.balancing.fill_(is_annealing(done, annealing))
        net.history.record("beta", beta)


class LearningRateSchedule(Callback):
    """Warm up, then decay."""

    def on_batch_begin(self, net: VAENet, **kwargs: Any) -> None:
        plan = net.plan_
        lr = learning_rate(_midpoint(net), plan.lr, plan.recipe.warm_up, plan.endless)
        if plan.endless:  # warm up again, as a finished fit ends at a rate near 0
            lr *= min(1, (net.clock_.streamed + 1) / 100)
        for group in net.optimizer_.param_groups:
            group["lr"] = lr * group.get("lr_scale", 1)
        net.history.record("lr", lr)


class GradientClipping(Callback):
    """Clip the gradient's norm at the recipe's limit, or twice that in the warm-up."""

    def on_grad_computed(
        self, net: VAENet, named_parameters: Any, **kwargs: Any
    ) -> None:
        recipe = net.plan_.recipe
        limit = recipe.max_grad_norm * (2 if _midpoint(net) < recipe.warm_up else 1)
        weights = [p for group in net.optimizer_.param_groups for p in group["params"]]
        norm = get_total_norm([p.grad for p in weights if p.grad is not None])
        if not (norm.is_cpu and norm <= limit):  # a GPU would have to synchronise
            clip_grads_with_norm_(weights, limit, norm)


class DivergenceGuard(Callback):
    """Raise if training diverges: the loss is not finite, or the error explodes.

    The limit on the error is 10,000 times the sum of its first value and the batch's
    mean magnitude. The first bad step is recorded on the device and read every 50
    steps, so that a GPU seldom has to synchronise.
    """

    def _watch(self, net: VAENet, batch: Tensor, loss: Tensor, terms: Terms) -> None:
        running = net.running_
        if "error_limit" not in running:
            running["error_limit"] = 1e4 * terms.endpoint_error + 1e-3
            running["first_bad_step"] = torch.full_like(loss, torch.inf)
        limit = running["error_limit"] + 1e4 * batch.abs().mean()
        is_stable = loss.isfinite() & (terms.endpoint_error <= limit)
        first = running["first_bad_step"]
        running["first_bad_step"] = first.where(
            is_stable, first.clamp(max=net.clock_.step)
        )

    def _check(self, net: VAENet) -> None:
        first = net.running_["first_bad_step"]
        if net.plan_.distributed:
            dist.all_reduce(first, dist.ReduceOp.MIN)
        if first.isfinite():
            raise FloatingPointError(
                f"Training diverged at step {int(first)}. Lower lr (now "
                f"{net.plan_.lr:g}), or rescale X to values of order 1."
            )

    def on_batch_end(
        self, net: VAENet, batch: Tensor, loss: Tensor, terms: Terms, **kwargs: Any
    ) -> None:
        self._watch(net, batch, loss, terms)
        self.last_batch_ = batch
        if net.clock_.step % 50 == 0:
            self._check(net)

    def on_epoch_end(self, net: VAENet, **kwargs: Any) -> None:
        batch = getattr(self, "last_batch_", None)
        if batch is not None and (net.plan_.endless or net.clock_.progress >= 1):
            with torch.no_grad(), net.seeded_step():  # no later step would reveal it
                noise = batch.new_zeros(len(batch), sum(net.module_.group_sizes))
                terms = net.module_(batch, noise)
                self._watch(net, batch, net.criterion_(terms), terms)
        self._check(net)


class EpochSummary(Callback):
    """Record each epoch's mean loss, endpoint error and KL in the history."""

    def on_batch_end(
        self, net: VAENet, loss: Tensor, terms: Terms, **kwargs: Any
    ) -> None:
        values = torch.cat([torch.stack([loss, terms.endpoint_error]), terms.kl])
        net.running_["sums"] = net.running_.get("sums", 0) + values

    def on_epoch_end(self, net: VAENet, **kwargs: Any) -> None:
        sums = net.running_.pop("sums")
        if net.plan_.distributed:
            dist.all_reduce(sums)
        means = sums.cpu() / (net.history[-1, "steps"] * net.plan_.n_ranks)
        row = {"loss": means[0].item(), error_name(net): means[1].item()}
        if net.plan_.beta is not None:
            kl = net.running_["latent_kl"] = means[2:]
            row |= {
                "kl": kl.sum().item(),
                "active_latents": int((kl > ACTIVE_KL).sum()),
            }
            for i, group in enumerate(kl.split(net.module_.group_sizes)):
                row[f"kl_group_{i}"] = group.sum().item()
        for name, value in (row | {"seconds": net.clock_.seconds}).items():
            net.history.record(name, value)


class ProgressBar(Callback):
    """Show the share of the schedule that is done, and the time that remains."""

    def on_train_begin(self, net: VAENet, **kwargs: Any) -> None:
        self.bar_ = progress(
            None,
            "",
            verbose=1,
            total=100,
            initial=100 * min(net.clock_.progress, 1),
            bar_format="{l_bar}{bar}| {elapsed} gone, {remaining} remaining{postfix}",
        )

    def on_batch_end(self, net: VAENet, **kwargs: Any) -> None:
        self.bar_.update(100 * min(net.clock_.progress, 1) - self.bar_.n)

    def on_epoch_end(self, net: VAENet, **kwargs: Any) -> None:
        shown = {name: net.history[-1, name] for name in ("epoch", error_name(net))}
        self.bar_.set_postfix(shown, refresh=False)

    def on_train_end(self, net: VAENet, **kwargs: Any) -> None:
        if hasattr(self, "bar_"):
            self.bar_.close()


def format_duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"


class TimeEstimate(Callback):
    """Say how long training will take: as a warning, if over ten minutes."""

    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose

    def on_train_begin(self, net: VAENet, **kwargs: Any) -> None:
        self.ticks_: list[float] = []

    def on_batch_end(self, net: VAENet, **kwargs: Any) -> None:
        if len(self.ticks_) == 2:
            return
        clock, plan = net.clock_, net.plan_
        self.ticks_.append(clock.seconds)
        if len(self.ticks_) == 2:  # the first step also pays for setting up
            pace = self.ticks_[1] - self.ticks_[0]
            left = min(
                pace * (plan.max_steps - clock.step), plan.max_time - clock.seconds
            )
            message = (
                f"Expected time on this CPU: about {format_duration(max(left, 0))}."
            )
            if left > 600:
                remedy = "Use a GPU, max_time or architecture='fast' to shorten it."
                warn(f"{message} {remedy}")
            elif self.verbose:
                tqdm.write(message)
