"""The model that every network shares: groups of latents, drawn from the top down."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rofl_sk.vae.networks._errors import lengths, weighted_endpoint_error


class Gaussian(NamedTuple):
    """Independent normal variables: a prior, or a posterior's offset from one.

    Examples
    --------
    >>> import torch
    >>> from rofl_sk.vae import Gaussian
    >>> Gaussian(*torch.zeros(5, 6).chunk(2, dim=1)).log_sigma.shape
    torch.Size([5, 3])
    """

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


def in_bfloat16(x: Tensor, enabled: bool) -> AbstractContextManager[Any]:
    """Autocast on the device of `x`.

    Its cache is off: under an outer autocast, even a disabled one, it would outlive
    the step and go on serving the old weights.
    """
    if x.is_meta:  # which has no autocast
        return nullcontext()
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

    Examples
    --------
    >>> import torch
    >>> from rofl_sk.vae import Gaussian, Trace
    >>> trace = Trace(noise=torch.zeros(1, 2))
    >>> trace.draw(2, prior=None, offset=Gaussian(torch.ones(1, 2), torch.zeros(1, 2)))
    tensor([[1., 1.]])
    >>> trace.kl()
    tensor([[0.5000, 0.5000]])
    """

    def __init__(self, noise: Tensor, pinned: Tensor | None = None) -> None:
        self.noise = noise
        self.pinned = pinned
        self.latents: list[Tensor] = []
        self.deviations: list[Tensor] = []  # from the prior's mean, in its sigmas
        self.offsets: list[Gaussian] = []

    def draw(self, n: int, prior: Gaussian | None, offset: Gaussian | None) -> Tensor:
        """Draw the next `n` latents from the posterior, or the prior if no `offset`.

        A `prior` of None is the standard normal. The posterior's mean lies
        ``offset.mean`` of the prior's sigmas from the prior's, and the log sigmas add.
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

    def _mean_kl(self) -> Tensor:
        """The mean of `kl` over the batch, in fewer and smaller operations."""
        squares = torch.cat([(mean * mean).sum(dim=0) for mean, _ in self.offsets])
        rest = []
        for mean, log_sigma in self.offsets:
            spread = torch.expm1(log_sigma + log_sigma).sub(log_sigma, alpha=2)
            if spread.ndim == 2:
                spread = spread.mean(dim=0)
            rest.append(spread.expand(mean.shape[1]))
        return (squares / len(self.noise) + torch.cat(rest)) / 2


class Network(nn.Module, ABC):
    """An encoder and a decoder of flow fields of shape (n, 2, size, size).

    Give a subclass to any of the estimators as `architecture`. Its constructor takes
    the side of a field, then the estimator's `architecture_params` as keywords. It
    sets `group_sizes`, and the subclass defines `encode`, `descend` and `render`.
    A :class:`Family` gives it a recipe of its own.

    Attributes
    ----------
    group_sizes : list of int
        The number of latents in each group, in the order that `descend` draws them.
    low_precision : bool
        True while the network may train in bfloat16. It is free to ignore that.

    Examples
    --------
    >>> from torch import nn
    >>> from rofl_sk import CNVAETransformer, ROFLGenerator
    >>> from rofl_sk.vae import Gaussian, Network
    >>> class Linear(Network):
    ...     def __init__(self, size, n_latents=8):
    ...         super().__init__()
    ...         self.size, self.group_sizes = size, [n_latents]
    ...         self.encoder = nn.Linear(2 * size**2, 2 * n_latents)
    ...         self.decoder = nn.Linear(n_latents, 2 * size**2)
    ...
    ...     def encode(self, flow):
    ...         return Gaussian(*self.encoder(flow.flatten(1)).chunk(2, dim=1))
    ...
    ...     def descend(self, trace, evidence=None):
    ...         return trace.draw(self.group_sizes[0], prior=None, offset=evidence)
    ...
    ...     def render(self, state):
    ...         return self.decoder(state).view(-1, 2, self.size, self.size)
    >>> X, _ = ROFLGenerator(random_state=0).sample(100)
    >>> vae = CNVAETransformer(architecture=Linear, max_epochs=2, random_state=0)
    >>> vae.set_params(architecture_params={"n_latents": 4}).fit_transform(X).shape
    (100, 4)
    """

    group_sizes: list[int]
    low_precision = False

    def use_bfloat16(self, enabled: bool) -> None:
        """Run in bfloat16, or stop running in it, where three digits are enough."""
        for module in self.modules():
            if isinstance(module, Network):
                module.low_precision = enabled

    def calibrate(self, flow: Tensor) -> None:
        """Set whatever is taken from a sample of the data before training starts."""

    def _calibrated_speeds(self) -> Tensor | None:
        """Bounds on the training data's speed, for files that do not record it."""
        return None

    def _measure(self, flow: Tensor) -> tuple[Tensor, ...]:
        """Return, with a row for each field, the part of `encode` that never learns.

        Training runs it on a second thread, and keeps it from one epoch to the next.
        """
        return ()

    def _encode_measured(self, *measured: Tensor) -> Any:
        """Return the evidence, given what `_measure` returned."""
        raise NotImplementedError

    @abstractmethod
    def encode(self, flow: Tensor) -> Any:
        """Return the evidence from which `descend` forms the posterior."""

    @abstractmethod
    def descend(self, trace: Trace, evidence: Any = None) -> Any:
        """Draw every group into `trace`, and return the decoder's state.

        With no `evidence`, every group comes from its prior.
        """

    @abstractmethod
    def render(self, state: Any) -> Tensor:
        """Return the flow for a state of the decoder."""

    def compare(self, flow: Tensor, evidence: Any, state: Any) -> tuple[Tensor, Tensor]:
        """Return the reconstruction and its term of the training loss.

        The reconstruction serves only the history, and may be of the first fields.
        """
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

    def forward(self, flow: Tensor, noise: Tensor, *measured: Tensor) -> Terms:
        trace = Trace(noise)
        evidence = self._encode_measured(*measured) if measured else self.encode(flow)
        state = self.descend(trace, evidence)
        reconstruction, distortion = self.compare(flow, evidence, state)
        error = lengths(reconstruction.detach() - flow[: len(reconstruction)]).mean()
        return Terms(distortion, trace._mean_kl(), self.penalty(), error)
