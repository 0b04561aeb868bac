"""The distributions that a group of latents may have."""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from rofl_sk.vae.networks._counts import poisson_quantile


class Distribution(Protocol):
    """What a class of latent distribution provides; see :doc:`/guide/own_networks`.

    It is a ``NamedTuple`` of tensors that broadcast to (n, n_latents). An instance is
    either a prior, or the *offset* that makes a posterior of a prior. Zeros in every
    field are the standard prior, and the offset that changes nothing. The methods
    are called on an offset, and work on each latent alone.

    Examples
    --------
    >>> import torch
    >>> from rofl_sk.vae import Distribution, Poisson
    >>> offset: Distribution = Poisson(torch.zeros(1))
    >>> offset.kl(prior=Poisson(torch.ones(1)))
    tensor([0.])
    """

    def draw(self, prior: Any, noise: Tensor | None) -> Tensor:
        """Turn standard normal `noise` into a draw. None asks for the mean."""

    def kl(self, prior: Any) -> Tensor:
        """Return the KL of the posterior from `prior`, in nats."""

    def log_ratio(self, prior: Any, z: Tensor, noise: Tensor) -> Tensor:
        """Return log q(z) - log p(z), where `z` is the draw that `noise` gave."""


class Gaussian(NamedTuple):
    """Independent normal variables: a prior, or a posterior's offset from one.

    The posterior's mean lies ``offset.mean`` of the prior's sigmas from the prior's,
    and the log sigmas add. The KL then does not depend on the prior (Eq. 12).

    Examples
    --------
    >>> import torch
    >>> from rofl_sk.vae import Gaussian
    >>> Gaussian(*torch.zeros(5, 6).chunk(2, dim=1)).log_sigma.shape
    torch.Size([5, 3])
    """

    mean: Tensor
    log_sigma: Tensor

    def _from_standard(self, z: Tensor | None) -> Tensor:
        if z is None:
            return self.mean
        return torch.addcmul(self.mean, self.log_sigma.exp(), z)

    def draw(self, prior: "Gaussian", noise: Tensor | None) -> Tensor:
        """Turn standard normal `noise` into a draw. None asks for the mean."""
        return prior._from_standard(self._from_standard(noise))

    def kl(self, prior: "Gaussian") -> Tensor:
        """Return the KL of the posterior from `prior`, in nats."""
        mean, log_sigma = self
        return 0.5 * mean.square() + (0.5 * torch.expm1(2 * log_sigma) - log_sigma)

    def log_ratio(self, prior: "Gaussian", z: Tensor, noise: Tensor) -> Tensor:
        """Return log q(z) - log p(z), where `z` is the draw that `noise` gave."""
        deviation = self._from_standard(noise)  # `z` has lost digits under a narrow σ
        return (deviation.square() - noise.square()) / 2 - self.log_sigma


class Poisson(NamedTuple):
    """Independent spike counts: a prior, or a posterior's offset from one.

    The log rates of the prior and the offset add, and the standard prior has rate 1
    (Vafaii, Galor and Yates 2024). A draw is a true count, at the quantile that the
    noise has among normal values. Its gradient is that of λ + √λ ε, with the
    standardised residual ε held fixed.

    Examples
    --------
    >>> import torch
    >>> from rofl_sk.vae import Poisson
    >>> prior, offset = Poisson(torch.tensor(2.0).log()), Poisson(torch.zeros(3))
    >>> offset.draw(prior, noise=None)
    tensor([2., 2., 2.])
    >>> offset.draw(prior, noise=torch.tensor([-2.0, 0.0, 2.0]))
    tensor([0., 2., 5.])
    """

    log_rate: Tensor

    def _posterior(self, prior: "Poisson") -> Tensor:
        """The log rate, in float32 at least: bfloat16 cannot count past 256."""
        wide = torch.promote_types(self.log_rate.dtype, torch.float32)
        return self.log_rate.to(wide) + prior.log_rate

    def draw(self, prior: "Poisson", noise: Tensor | None) -> Tensor:
        """Turn standard normal `noise` into counts. None asks for the rates."""
        log_rate = self._posterior(prior)
        if noise is None:
            return log_rate.exp()
        fixed = log_rate.detach()
        rate = fixed.exp()
        counts = poisson_quantile(rate, noise.detach())
        if not log_rate.requires_grad:
            return counts
        # The derivative of λ + √λ ε by log λ is (λ + count) / 2.
        return torch.addcmul(counts, log_rate - fixed, counts + rate, value=0.5)

    def _rate_and_excess(self, prior: "Poisson") -> tuple[Tensor, Tensor]:
        rate = self._posterior(prior).exp()
        return rate, rate - prior.log_rate.to(rate.dtype).exp()

    def kl(self, prior: "Poisson") -> Tensor:
        """Return λ log(λ / r) - λ + r, for the rate λ and the prior's r."""
        rate, excess = self._rate_and_excess(prior)
        return rate * self.log_rate - excess

    def log_ratio(self, prior: "Poisson", z: Tensor, noise: Tensor) -> Tensor:
        """Return log q(z) - log p(z) for the counts `z`."""
        return z * self.log_rate - self._rate_and_excess(prior)[1]
