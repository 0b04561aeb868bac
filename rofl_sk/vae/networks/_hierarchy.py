"""The model that every network shares: groups of latents, drawn from the top down."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rofl_sk.vae.networks._errors import lengths, weighted_endpoint_error


class Gaussian(NamedTuple):
    """Independent normal variables."""

    mean: Tensor
    log_sigma: Tensor


class Terms(NamedTuple):
    """What a network reports about a batch, each as a mean over its fields."""

    distortion: Tensor  # the reconstruction term
    kl: Tensor  # (n_latents,), in nats
    penalty: Tensor
    endpoint_error: Tensor  # per pixel and unweighted, for the history


def soft_clamp(x: Tensor, limit: float) -> Tensor:
    return limit * torch.tanh(x / limit)


def in_bfloat16(x: Tensor, enabled: bool) -> torch.autocast:
    """Autocast on the device of `x`.

    Its cache is off: under an outer autocast, even a disabled one, it would outlive
    the step and go on serving the old weights.
    """
    return torch.autocast(x.device.type, torch.bfloat16, enabled, cache_enabled=False)


def kl_divergence(offset: Gaussian) -> Tensor:
    """KL of each latent's posterior from its prior (Eq. 12), in nats.

    The posterior's mean is the prior's plus ``offset.mean`` prior sigmas, and the
    log sigmas add. The prior itself then cancels.
    """
    mean, log_sigma = offset
    return 0.5 * mean.square() + (0.5 * torch.expm1(2 * log_sigma) - log_sigma)


class Trace:
    """One descent of the hierarchy: it draws each group and keeps the record.

    Parameters
    ----------
    noise : Tensor of shape (n, n_latents)
        Standard normal noise. Zeros pass the means down.
    pinned : Tensor of shape (n, n_latents), default=None
        Values that replace the draws, and NaN where a draw stands.
    """

    def __init__(self, noise: Tensor, pinned: Tensor | None = None) -> None:
        self.noise = noise
        self.pinned = pinned
        self.latents: list[Tensor] = []
        self.deviations: list[Tensor] = []  # from the prior's mean, in its sigmas
        self.offsets: list[Gaussian] = []

    def draw(self, n: int, prior: Gaussian | None, offset: Gaussian | None) -> Tensor:
        """Draw the next `n` latents from the posterior, or the prior if no `offset`.

        A `prior` of None is the standard normal.
        """
        start = sum(z.shape[1] for z in self.latents)
        z = self.noise[:, start : start + n]
        if offset is not None:
            z = torch.addcmul(offset.mean, offset.log_sigma.exp(), z)
            self.offsets.append(offset)
        self.deviations.append(z)
        if prior is not None:
            z = torch.addcmul(prior.mean, prior.log_sigma.exp(), z)
        if self.pinned is not None:
            pinned = self.pinned[:, start : start + n]
            z = torch.where(pinned.isnan(), z, pinned)
        self.latents.append(z)
        return z

    def kl(self) -> Tensor:
        """The KL of each latent, of shape (n, n_latents)."""
        return torch.cat([kl_divergence(offset) for offset in self.offsets], dim=1)


class Network(nn.Module, ABC):
    """An encoder and a decoder of flow fields of shape (n, 2, size, size)."""

    group_sizes: list[int]
    low_precision = False

    def use_bfloat16(self, enabled: bool) -> None:
        """Run in bfloat16, or stop running in it, where three digits are enough."""
        for module in self.modules():
            if isinstance(module, Network):
                module.low_precision = enabled

    def calibrate(self, flow: Tensor) -> None:
        """Set whatever is taken from a sample of the data before training starts."""

    @abstractmethod
    def encode(self, flow: Tensor) -> Any:
        """Return the evidence from which `descend` forms the posterior."""

    @abstractmethod
    def descend(self, trace: Trace, evidence: Any = None) -> Any:
        """Draw every group into `trace`, and return the decoder's state."""

    @abstractmethod
    def render(self, state: Any) -> Tensor:
        """Return the flow for a state of the decoder."""

    def compare(self, flow: Tensor, evidence: Any, state: Any) -> tuple[Tensor, Tensor]:
        """Return the reconstruction and its term of the training loss."""
        reconstruction = self.render(state)
        return reconstruction, weighted_endpoint_error(reconstruction, flow)

    def penalty(self) -> Tensor:
        """Return the regulariser of the weights."""
        return next(self.parameters()).new_zeros(())

    def infer(self, flow: Tensor, noise: Tensor | None = None) -> tuple[Trace, Any]:
        """Descend the posterior, through its means unless there is `noise`."""
        if noise is None:
            noise = flow.new_zeros(()).expand(len(flow), sum(self.group_sizes))
        trace = Trace(noise)
        return trace, self.descend(trace, self.encode(flow))

    def decode(self, noise: Tensor, pinned: Tensor | None = None) -> Tensor:
        """Descend the prior, and return the flow."""
        return self.render(self.descend(Trace(noise, pinned)))

    def forward(self, flow: Tensor, noise: Tensor) -> Terms:
        trace, evidence = Trace(noise), self.encode(flow)
        state = self.descend(trace, evidence)
        reconstruction, distortion = self.compare(flow, evidence, state)
        error = lengths(reconstruction.detach() - flow).mean()
        return Terms(distortion, trace.kl().mean(dim=0), self.penalty(), error)
