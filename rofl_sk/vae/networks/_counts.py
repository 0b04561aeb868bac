"""Poisson counts from standard normal noise, by inverting the distribution function.

A count is then a function of its noise alone, so it repeats and resumes as a Gaussian
draw does. It is the number of k ≥ 1 for which P(count ≥ k) exceeds the noise's upper
tail. Upper tails keep their digits where spikes are rare.
"""

import math

import torch
from torch import Tensor

_FEW = 7  # counts below this are found by adding up probabilities from zero
_LOW_RATE = 20.0  # above this, float32 has too few digits for that
_BLOCK = 2**16  # values whose work arrays fit in a CPU's cache
_MARGIN = 2  # counts on each side of the approximate quantile


def _upper_tail(noise: Tensor) -> Tensor:
    return (noise * math.sqrt(0.5)).erfc_().mul_(0.5)


def _search_near_normal(rate: Tensor, noise: Tensor) -> Tensor:
    """Start from the normal approximation of count^(2/3). It suits any rate."""
    dtype, rate, noise = rate.dtype, rate.double(), noise.double()
    guess = rate ** (2 / 3) + 2 / 3 * noise * rate ** (1 / 6)
    first = (guess.clamp(min=0).pow(1.5).round() - _MARGIN).clamp(min=0)
    k = first + 1
    gap = torch.special.gammainc(k, rate) - _upper_tail(noise)
    chance = (torch.xlogy(k, rate) - rate - torch.lgamma(k + 1)).exp()
    counts = first + (gap > 0)
    for step in range(1, 2 * _MARGIN):
        gap, chance = gap - chance, chance * rate / (k + step)
        counts = counts + (gap > 0)
    return counts.to(dtype)


def _search_from_zero(rate: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return counts, and where they are still open. All work is done in place."""
    low = rate.clamp(max=_LOW_RATE)
    term = low.neg()
    gap = _upper_tail(noise).add_(term.expm1())  # negative while the count goes on
    term.exp_().mul_(low)  # P(count = k) times k!
    low.clamp_(min=1e-4)  # spares denormal numbers, at a chance below 1e-12
    more = torch.lt(gap, 0, out=torch.empty_like(gap))
    counts = more.clone()
    for k in range(1, _FEW):
        gap.add_(term, alpha=1 / math.factorial(k))
        counts.add_(torch.lt(gap, 0, out=more))
        term.mul_(low)
    return counts, more.add_(torch.ge(low, _LOW_RATE, out=term)).bool()


def poisson_quantile(rate: Tensor, noise: Tensor) -> Tensor:
    """Return the counts whose quantiles are those of the standard normal `noise`."""
    rate, noise = torch.broadcast_tensors(rate, noise.to(rate.dtype))
    if not rate.is_cpu or torch.compiler.is_compiling():  # no shape may depend on data
        return _search_near_normal(rate, noise)
    shape, rate, noise = rate.shape, rate.flatten(), noise.flatten()
    blocks = map(_search_from_zero, rate.split(_BLOCK), noise.split(_BLOCK))
    counts, is_open = map(torch.cat, zip(*blocks, strict=True))
    (rest,) = is_open.nonzero(as_tuple=True)
    if len(rest):
        counts[rest] = _search_near_normal(rate[rest], noise[rest])
    return counts.view(shape)
