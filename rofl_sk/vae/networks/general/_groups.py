"""The general network's dense layers, and its three kinds of latent group.

Groups are drawn for the field at unit speed. A `gain` multiplies the prior's mean and σ
alike and is divided out again, so the reported latents scale with the field's speed
while the decoder's input does not.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rofl_sk.vae.networks._distributions import Gaussian
from rofl_sk.vae.networks._hierarchy import Trace, in_bfloat16, soft_clamp
from rofl_sk.vae.networks._layers import gate, linear

_HIDDEN_LOG_SIGMA, _MEASURED_LOG_SIGMA = -4.0, math.log(0.04)


class Dense(nn.Module):
    """Gated residual layers. The last normalisation bounds the output."""

    def __init__(
        self, n_in: int, n_out: int, width: int, depth: int, gain: float = 1.0
    ) -> None:
        super().__init__()
        self.stem = linear(n_in, width)
        self.inner = nn.ModuleList(linear(width, 2 * width) for _ in range(depth))
        self.outer = nn.ModuleList(linear(width, width, 0.5) for _ in range(depth))
        self.head = linear(width, n_out, gain)

    def forward(self, x: Tensor, bfloat16: bool = False) -> Tensor:
        x = self.stem(x)
        with in_bfloat16(x, bfloat16):
            for first, second in zip(self.inner, self.outer, strict=True):
                x = x + second(gate(first(F.layer_norm(x, x.shape[1:]))))
        return self.head(F.layer_norm(x, x.shape[1:]))


def draw(
    trace: Trace, prior: Gaussian, offset: Gaussian | None, gain: Tensor | None
) -> Tensor:
    """Put `gain` times a draw into `trace`, and return the draw."""
    n = prior.mean.shape[1]
    if gain is None:
        return trace.draw(n, prior, offset)
    scaled = Gaussian(gain * prior.mean, gain.log() + prior.log_sigma)
    return trace.draw(n, scaled, offset) / gain


class Group(nn.Module):
    """A group of latents that carries information about the input.

    The prior is a dense function of `n_above` inputs, or standard normal with none.
    """

    def __init__(self, n: int, n_above: int, depth: int = 0) -> None:
        super().__init__()
        self.n = n
        self.prior: nn.Module | None = None
        if n_above and depth:
            self.prior = Dense(n_above, 2 * n, 96, depth, gain=0.05)
        elif n_above:
            self.prior = linear(n_above, 2 * n, 0.05)

    def _prior(self, trace: Trace, above: Tensor | None, limit: float) -> Gaussian:
        if self.prior is None:
            zeros = trace.noise.new_zeros(len(trace.noise), self.n)
            return Gaussian(zeros, zeros)
        mean, log_sigma = self.prior(above).chunk(2, dim=1)
        return Gaussian(mean, soft_clamp(log_sigma, limit))


class LearnedGroup(Group):
    """Latents whose posterior comes from a learned encoder."""

    def forward(
        self,
        trace: Trace,
        above: Tensor | None,
        head: Tensor | None,
        motion: Tensor | None = None,
        gain: Tensor | None = None,
    ) -> Tensor:
        """Draw the group. An encoder's `head` gives the posterior's σ and its mean.

        With `motion`, the head gives a matrix that turns it into the mean, so that
        reversing the flow reverses the offset.
        """
        mean, log_sigma = self._prior(trace, above, 20.0)
        offset = None
        if head is not None:
            spread, shift = head[:, : self.n], head[:, self.n :]
            if motion is None:
                shift = soft_clamp(shift, 4.0)
            else:
                shift = (shift.unflatten(1, (self.n, -1)) * motion[:, None]).sum(dim=2)
            offset = Gaussian(shift, -7 * torch.sigmoid(spread - 1))
        # The factor 0.1 slows the prior's learning, so the posterior settles first.
        return draw(trace, Gaussian(0.1 * mean, 0.1 * log_sigma), offset, gain)


class MeasuredGroup(Group):
    """Latents whose posterior is centred on a measurement of the field."""

    def forward(
        self,
        trace: Trace,
        above: Tensor | None,
        value: Tensor | None,
        log_sigma: Tensor | float = _MEASURED_LOG_SIGMA,
        gain: Tensor | None = None,
        guess: Tensor | None = None,
    ) -> Tensor:
        """Draw the group around `value`. The prior's mean is added to `guess`."""
        prior, offset = self._prior(trace, above, 7.0), None
        if guess is not None:
            prior = Gaussian(guess + 0.1 * prior.mean, prior.log_sigma)
        if value is not None:
            shift = (value - prior.mean) * (-prior.log_sigma).exp()
            offset = Gaussian(shift, log_sigma - prior.log_sigma)
        return draw(trace, prior, offset, gain)


def hidden(
    trace: Trace, units: Tensor, inferring: bool, gain: Tensor | None = None
) -> Tensor:
    """Record hidden `units` of the decoder as a group of latents, with a little noise.

    Their posterior is their prior, so their KL is 0. They are functions of the groups
    above, and carry no further information about the input.
    """
    zeros = torch.zeros_like(units)
    prior = Gaussian(units, zeros + _HIDDEN_LOG_SIGMA)
    return draw(trace, prior, Gaussian(zeros, zeros) if inferring else None, gain)
