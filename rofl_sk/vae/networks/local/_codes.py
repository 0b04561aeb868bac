"""How the outputs of a layer become a group of latents: spikes, or a control.

Outputs have shape (n, channels, places) in the lower group, and (n, latents) above it.
"""

import math

import torch
from torch import Tensor

from rofl_sk.vae.networks._distributions import Gaussian, Poisson

# Rates stay clear of the denormal numbers, which slow a CPU, and of overflow.
_LEAST, _MOST = -12.0, 5.0


class SpikeCode:
    """Poisson counts. A layer has one output for each, its log rate."""

    distribution, n_outputs = Poisson, 1

    def __init__(self, n_spikes: float) -> None:
        self.n_spikes = n_spikes

    def compete(self, outputs: Tensor) -> Tensor:
        """Normalise divisively, so that the rates at a place add up to `n_spikes`."""
        return outputs.log_softmax(dim=1) + math.log(self.n_spikes)

    def mean_maps(self, outputs: Tensor) -> Tensor:
        """The `mean` after `compete`, in place. It is twice as fast as softmax."""
        powers = outputs.sub_(outputs.amax(1, keepdim=True)).mul_(1 / math.log(2))
        powers.exp2_()
        gain = self.n_spikes / powers.sum(1, keepdim=True)
        rates = torch.mul(powers, gain, out=powers.new_empty(powers.shape))
        return rates.clamp_(min=math.exp(_LEAST))

    def read(self, outputs: Tensor) -> Poisson:
        return Poisson(outputs.clamp(_LEAST, _MOST))

    def mean(self, posterior: Poisson) -> Tensor:
        return posterior.log_rate.exp()

    def offset(self, posterior: Poisson, prior: Poisson) -> Poisson:
        return Poisson(posterior.log_rate - prior.log_rate)

    def decoded(self, counts: Tensor) -> Tensor:
        """Relative to their mean at that place, so that only the pattern matters."""
        return counts / (counts.mean(dim=-1, keepdim=True) + 0.1)


class GaussianCode:
    """Normal variables. A layer's outputs are the means, then the log sigmas."""

    distribution, n_outputs = Gaussian, 2

    def compete(self, outputs: Tensor) -> Tensor:
        return outputs

    def mean_maps(self, outputs: Tensor) -> Tensor:
        return self.read(outputs).mean

    def read(self, outputs: Tensor) -> Gaussian:
        mean, log_sigma = outputs.chunk(2, dim=1)
        return Gaussian(mean, log_sigma.clamp(-_MOST, _MOST))

    def mean(self, posterior: Gaussian) -> Tensor:
        return posterior.mean

    def offset(self, posterior: Gaussian, prior: Gaussian) -> Gaussian:
        distance = (posterior.mean - prior.mean) * torch.exp(-prior.log_sigma)
        return Gaussian(distance, posterior.log_sigma - prior.log_sigma)

    def decoded(self, values: Tensor) -> Tensor:
        return values
