"""A convolutional group of latents, and a group above it that sees the whole field.

The lower posterior depends on a window of the flow alone, so it applies to any frame.
The upper group sets the lower group's prior. Training sees only the reconstruction
error and the KL.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rofl_sk._validation import check_number, check_option
from rofl_sk.vae.networks._errors import endpoint_error, lengths
from rofl_sk.vae.networks._hierarchy import Network, Trace
from rofl_sk.vae.networks.local._codes import GaussianCode, SpikeCode
from rofl_sk.vae.networks.local._windows import (
    CACHED_WINDOWS,
    blend,
    count_windows,
    cut,
    window_pixels,
)

_KNEE = math.radians(3)  # rad/s; speeds above it are on a logarithmic scale
_LONGEST = 8.0  # of compressed vectors; it keeps `expand` finite


def compress(flow: Tensor) -> Tensor:
    """Keep each vector's direction, and map its speed s to log(1 + s / knee) / 2."""
    speed = lengths(flow).view_as(flow[:, :1])
    return flow * (torch.log1p(speed / _KNEE) / (2 * speed))


def expand(flow: Tensor) -> Tensor:
    """Undo `compress`."""
    length = lengths(flow).view_as(flow[:, :1])
    return flow * (_KNEE * torch.expm1(2 * length.clamp(max=_LONGEST)) / length)


class _Perceptron(nn.ModuleList):
    """Linear layers with rectifiers between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__(nn.Linear(*pair) for pair in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        first, *others = self
        x = first(x)
        for layer in others:
            x = layer(x.relu_())
        return x


class Evidence(NamedTuple):
    flow: Tensor  # compressed
    posteriors: list[Any]  # the top group first


class FlatLocalNetwork(Network):
    """The convolutional group alone, with one learned prior for each channel."""

    pixels: Tensor

    def __init__(
        self,
        size: int,
        channels: int = 40,
        width: int = 64,
        decoder: int = 256,
        n_spikes: float = 5.0,
        distribution: str = "poisson",
    ) -> None:
        super().__init__()
        widths = {"channels": channels, "width": width, "decoder": decoder}
        for name, value in widths.items():
            check_number(value, name, 2, integer=True)
        check_number(n_spikes, "n_spikes", 0.1, 100)
        check_option(distribution, "distribution", ("poisson", "gaussian"))
        spiking = distribution == "poisson"
        self.code: Any = SpikeCode(n_spikes) if spiking else GaussianCode()
        self.distribution = self.code.distribution
        self.register_buffer("pixels", window_pixels(size, size), persistent=False)
        self.size, self.channels = size, channels
        n_places, n_inputs = self.pixels.shape
        n_outputs = self.code.n_outputs * channels
        self._cached_rows = max(1, CACHED_WINDOWS // n_places)
        self.group_sizes = [channels * n_places]
        self.encoder = _Perceptron(n_inputs, width, width)
        self.head = nn.Linear(width, n_outputs)
        self.decoder = _Perceptron(channels, decoder, decoder, n_inputs)
        self.prior = nn.Parameter(self.code.compete(torch.zeros(1, n_outputs))[0])

    def _convolve(self, compressed: Tensor, pixels: Tensor) -> Tensor:
        """Return the encoder's outputs, as (n, channels, places)."""
        hidden = self.encoder(cut(compressed, pixels)).relu_()
        outputs = torch.addmm(self.head.bias[:, None], self.head.weight, hidden.T)
        return outputs.unflatten(1, (len(compressed), -1)).transpose(0, 1)

    def _lower_prior(self, trace: Trace, evidence: Evidence | None) -> Tensor:
        return self.prior.repeat_interleave(len(self.pixels))[None]

    def _draw(self, trace: Trace, prior: Tensor, evidence: Evidence | None) -> Tensor:
        group, base, offset = len(trace.latents), self.code.read(prior), None
        if evidence is not None:
            offset = self.code.offset(evidence.posteriors[group], base)
        return trace.draw(self.group_sizes[group], base, offset)

    def encode(self, flow: Tensor) -> Evidence:
        flow = compress(flow)
        outputs = self.code.compete(self._convolve(flow, self.pixels))
        return Evidence(flow, [self.code.read(outputs.flatten(1))])

    def descend(self, trace: Trace, evidence: Evidence | None = None) -> Tensor:
        return self._draw(trace, self._lower_prior(trace, evidence), evidence)

    def _compressed(self, latents: Tensor) -> Tensor:
        by_place = latents.unflatten(1, (self.channels, -1)).mT.flatten(0, 1)
        windows = self.decoder(self.code.decoded(by_place))
        return blend(windows, self.pixels, self.size)

    def render(self, state: Tensor) -> Tensor:
        return expand(self._compressed(state))

    def compare(
        self, flow: Tensor, evidence: Evidence, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        compressed = self._compressed(state)
        return expand(compressed.detach()), endpoint_error(compressed, evidence.flow)

    def _maps(self, frames: Tensor, pixels: Tensor) -> Tensor:
        return self.code.mean_maps(self._convolve(compress(frames), pixels))

    def _means(self, flow: Tensor) -> list[Tensor]:
        """No posterior depends on a prior, so there is no need to descend."""
        return [self._maps(flow, self.pixels).flatten(1)]

    def encode_frames(self, frames: Tensor) -> Tensor:
        """Return the lower group's means (n, channels, h, w), for any frames."""
        height, width = frames.shape[2:]
        maps = self._maps(frames, window_pixels(height, width).to(frames.device))
        return maps.unflatten(2, (count_windows(height), -1))


class LocalNetwork(FlatLocalNetwork):
    """The convolutional group, below `n_upper` latents that predict it."""

    def __init__(
        self,
        size: int,
        channels: int = 40,
        width: int = 64,
        decoder: int = 256,
        n_spikes: float = 5.0,
        distribution: str = "poisson",
        n_upper: int = 32,
    ) -> None:
        super().__init__(size, channels, width, decoder, n_spikes, distribution)
        check_number(n_upper, "n_upper", 1, integer=True)
        (n_lower,), n_outputs = self.group_sizes, self.code.n_outputs
        self.group_sizes = [n_upper, n_lower]
        self.upper_prior = nn.Parameter(torch.zeros(n_outputs * n_upper))
        self.upward = nn.Linear(n_lower, n_outputs * n_upper)
        self.downward = _Perceptron(n_upper, 64, n_outputs * n_lower)

    def _upper_posterior(self, lower_means: Tensor) -> Any:
        return self.code.read(self.upward(lower_means))

    def _lower_prior(self, trace: Trace, evidence: Evidence | None) -> Tensor:
        upper = self._draw(trace, self.upper_prior[None], evidence)
        change = self.downward(upper.asinh())
        return super()._lower_prior(trace, evidence) + change

    def encode(self, flow: Tensor) -> Evidence:
        flow, (lower,) = super().encode(flow)
        upper = self._upper_posterior(self.code.mean(lower))
        return Evidence(flow, [upper, lower])

    def _means(self, flow: Tensor) -> list[Tensor]:
        (lower,) = super()._means(flow)
        return [self.code.mean(self._upper_posterior(lower)), lower]
