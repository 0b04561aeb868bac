"""The model that every network shares: groups of latents, drawn from the top down."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rofl_sk.vae.networks._distributions import Distribution, Gaussian
from rofl_sk.vae.networks._errors import (
    endpoint_error,
    gaussian_error,
    lengths,
    weighted_endpoint_error,
)


class Terms(NamedTuple):
    """What a network reports about a batch, each as a mean over its samples."""

    distortion: Tensor  # the reconstruction term
    kl: Tensor  # (n_latents,), in nats
    penalty: Tensor
    endpoint_error: Tensor  # for the history; the absolute error if it is not flow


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


class Trace:
    """One top-down pass through the hierarchy, which draws and records each group.

    Parameters
    ----------
    noise : Tensor of shape (n, n_latents)
        Standard normal noise, which each distribution turns into its own draws.
    pinned : Tensor of shape (n, n_latents), default=None
        Values that replace the draws, and NaN for the latents that are drawn.
    means : bool, default=False
        Whether to ignore the noise and pass the means down. For Gaussian latents,
        noise of zeros does the same.
    distribution : class, default=None
        That of the groups which are given no prior. None takes the offset's class,
        or :class:`Gaussian` if there is no offset either.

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

    def __init__(
        self,
        noise: Tensor,
        pinned: Tensor | None = None,
        *,
        means: bool = False,
        distribution: type[Distribution] | None = None,
    ) -> None:
        self.noise, self.pinned = noise, pinned
        self.means, self.distribution = means, distribution
        self.latents: list[Tensor] = []
        self.priors: list[Any] = []
        self.offsets: list[Any] = []
        self._noises: list[Tensor] = []
        self._followed: list[Any] = []  # another trace's offsets, in place of evidence

    def _standard(self, kind: Any) -> Any:
        return kind(*[self.noise.new_zeros(())] * len(kind._fields))

    def _complete(self, prior: Any, offset: Any) -> tuple[Any, Any]:
        """Put zeros in place of a missing prior or offset."""
        if prior is None:
            kind = self.distribution or (Gaussian if offset is None else type(offset))
            prior = self._standard(kind)
        if offset is None and self._followed:
            offset = self._followed[len(self.latents)]
        elif offset is None:
            offset = self._standard(type(prior))
        if not (isinstance(offset, type(prior)) or isinstance(prior, type(offset))):
            name = type(offset).__name__
            raise TypeError(
                f"Group {len(self.latents)} has a {name} offset on a "
                f"{type(prior).__name__} prior. Give it a {name} prior or, for a prior "
                f"of None, set the network's `distribution` to {name}."
            )
        return prior, offset

    def draw(
        self, n: int, prior: Distribution | None, offset: Distribution | None
    ) -> Tensor:
        """Draw the next `n` latents from the posterior, or the prior if no `offset`.

        A `prior` of None is the standard one of the network's `distribution`. Both
        may broadcast over the batch. The result has shape (len(noise), n).
        """
        start = sum(z.shape[1] for z in self.latents)
        noise = self.noise[:, start : start + n]
        if noise.shape[1] != n:
            raise ValueError(
                f"descend draws {start + n} latents or more, but group_sizes adds up "
                f"to {self.noise.shape[1]}."
            )
        base, shift = self._complete(prior, offset)
        z = shift.draw(base, None if self.means else noise)
        if z.dtype.itemsize < noise.dtype.itemsize:  # means that are in bfloat16
            z = z.to(noise.dtype)
        if z.shape != noise.shape:
            z = z.expand_as(noise).contiguous()
        if self.pinned is not None:
            pinned = self.pinned[:, start : start + n]
            z = torch.where(pinned.isnan(), z, pinned)
        self.latents.append(z)
        self.priors.append(base)
        self.offsets.append(shift)
        self._noises.append(noise)
        return z

    def _groups(self) -> list[tuple[Any, Any, Tensor, Tensor]]:
        """Each group's prior, offset, latents and noise."""
        parts = self.priors, self.offsets, self.latents, self._noises
        return list(zip(*parts, strict=True))

    @property
    def deviations(self) -> list[Tensor]:
        """What each group's offset draws on the standard prior."""
        return [
            offset.draw(
                self._standard(type(offset)), None if self.means else noise
            ).expand_as(z)
            for _, offset, z, noise in self._groups()
        ]

    def kl(self) -> Tensor:
        """The KL of each latent, of shape (n, n_latents)."""
        parts = [q.kl(prior).expand_as(z) for prior, q, z, _ in self._groups()]
        return torch.cat(parts, dim=1)

    def _log_ratio(self) -> Tensor:
        """log q(z) - log p(z) of each latent's draw, of shape (n, n_latents)."""
        parts = [q.log_ratio(p, z, e).expand_as(z) for p, q, z, e in self._groups()]
        return torch.cat(parts, dim=1)

    def _mean_kl(self) -> Tensor:
        """The mean of `kl` over the batch, in fewer and smaller operations."""
        groups = [(prior, q, z) for prior, q, z, _ in self._groups()]
        plain = [type(q) is Gaussian and q.mean.shape == z.shape for _, q, z in groups]
        if not all(plain):
            return torch.cat([q.kl(p).expand_as(z).mean(dim=0) for p, q, z in groups])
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
    distribution : class, default=Gaussian
        The :class:`Distribution` of the groups whose prior is None. The constructor
        may set it, so that a keyword chooses between latents.
    takes_flow : bool, default=True
        Set it to False in the class's body for samples of any other kind and shape.
        The constructor is then given the shape of a sample, as a tuple, and `flow`
        below stands for a batch of shape (n, ...).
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
    distribution: type[Distribution] = Gaussian
    takes_flow = True
    low_precision = False
    _cached_rows = 512  # how many to encode at once, to stay in a CPU's cache
    _noiseless = False  # while it is trained as a plain autoencoder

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
        """Return the output of the encoder's fixed front end, a row for each field.

        Training runs it on a second thread, and caches it between epochs.
        """
        return ()

    def _encode_measured(self, *measured: Tensor) -> Any:
        """Return the evidence, given what `_measure` returned."""
        raise NotImplementedError

    @abstractmethod
    def encode(self, flow: Tensor) -> Any:
        """Run the encoder, and return the *evidence* that `descend` is given."""

    @abstractmethod
    def descend(self, trace: Trace, evidence: Any = None) -> Any:
        """Draw every group into `trace`, and return the decoder's state.

        With no `evidence`, every group comes from its prior.
        """

    @abstractmethod
    def render(self, state: Any) -> Tensor:
        """Return the flow for a state of the decoder."""

    def compare(self, flow: Tensor, evidence: Any, state: Any) -> tuple[Tensor, Tensor]:
        """Return the reconstruction, and its term of the training loss.

        The term is minus the log-likelihood, summed over the values of a sample. Give
        it for each sample, with shape (n,), or as its mean over the batch, which makes
        ``score_samples`` slower. `fit` warns of a sum over the batch.

        The default for flow is the endpoint error, with slow fields weighted up. For
        other samples it is that of a normal distribution of variance 1. The
        reconstruction serves only the history, and may be of the first samples.
        """
        reconstruction = self.render(state)
        error = weighted_endpoint_error if self.takes_flow else gaussian_error
        return reconstruction, error(reconstruction, flow)

    def log_likelihood(self, flow: Tensor, evidence: Any, state: Any) -> Tensor:
        """Return log p(x | z) of each sample, for the scores and not for training.

        It is minus the term of `compare`, or by default of the unweighted endpoint
        error. Define it only if that term holds more than the likelihood.
        """
        if self.takes_flow and type(self).compare is Network.compare:
            return -endpoint_error(self.render(state), flow)
        return -self.compare(flow, evidence, state)[1]

    def penalty(self) -> Tensor:
        """Return the regulariser of the weights."""
        return next(self.parameters()).new_zeros(())

    def _trace(
        self, noise: Tensor, pinned: Tensor | None = None, means: bool = False
    ) -> Trace:
        return Trace(noise, pinned, means=means, distribution=self.distribution)

    def infer(self, flow: Tensor, noise: Tensor | None = None) -> tuple[Trace, Any]:
        """Run the posterior from the top down: its means, or draws if given `noise`."""
        zeros = flow.new_zeros(()).expand(len(flow), sum(self.group_sizes))
        trace = self._trace(zeros if noise is None else noise, means=noise is None)
        return trace, self.descend(trace, self.encode(flow))

    def _means(self, flow: Tensor) -> list[Tensor]:
        """Return each group's latents, as `infer` passes them down with no noise."""
        return self.infer(flow)[0].latents

    def decode(self, noise: Tensor, pinned: Tensor | None = None) -> Tensor:
        """Run the prior from the top down, and return the flow."""
        return self.render(self.descend(self._trace(noise, pinned)))

    def _follow(self, inferred: Trace, pinned: Tensor) -> Tensor:
        """Decode `pinned` latents. The others keep their `inferred` offsets."""
        trace = self._trace(inferred.noise, pinned, means=True)
        trace._followed = inferred.offsets
        return self.render(self.descend(trace))

    def forward(self, flow: Tensor, noise: Tensor, *measured: Tensor) -> Terms:
        trace = self._trace(noise, means=self._noiseless)
        evidence = self._encode_measured(*measured) if measured else self.encode(flow)
        state = self.descend(trace, evidence)
        reconstruction, term = self.compare(flow, evidence, state)
        missed = reconstruction.detach() - flow[: len(reconstruction)]
        error = (lengths(missed) if self.takes_flow else missed.abs()).mean()
        distortion = term.mean() if term.ndim else term
        return Terms(distortion, trace._mean_kl(), self.penalty(), error)


class EndpointScoredNetwork(Network):
    """A network that is scored as in the paper (Eq. 4), by the plain endpoint error.

    Its `compare` adds weights and further terms that couple the fields of a batch, and
    so is no likelihood.
    """

    def log_likelihood(self, flow: Tensor, evidence: Any, state: Any) -> Tensor:
        return -endpoint_error(self.render(state), flow)
