"""The lower half of the general network: latents for any field, and its renderer.

The *coarse* latents are the field's lowest cosine coefficients. The residual mostly
points along one axis, as at an edge or under parallax, so the *fine* latents describe
that component alone. A small convolutional network restores the edges.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor, nn
from torch.nn import functional as F

from rofl_sk.vae.networks._hierarchy import Trace, in_bfloat16
from rofl_sk.vae.networks._layers import join, outer
from rofl_sk.vae.networks.general._groups import Dense, MeasuredGroup, hidden

_COARSE, _FINE = 22, 40  # cosines; each count ends a ring of frequencies
_GRAIN, _POPULATION = 3, 64
_LEAST_CONTRAST = 1e-3
_SLOW = 0.02  # the cosines' corrections learn this much slower than other weights
# An axis's angle must wrap somewhere. This puts it away from the cardinal directions.
_TURN = 0.6
# Set by hand. Ridge shrinks large features least, so these units dominate a read-out.
_POPULATION_GAIN = 50.0
_CONCENTRATION, _LOG_SPEED_WIDTH = 1.5, 2.2


def cosines(size: int, n: int) -> Tensor:
    """The `n` smoothest orthonormal cosines (n, n_pixels), padded with zeros."""
    waves = dct(np.eye(size), axis=0, norm="ortho")
    side = min(size, n)
    order = sorted(np.ndindex(side, side), key=lambda k: k[0] ** 2 + k[1] ** 2)[:n]
    rows = torch.tensor(np.array([np.outer(waves[i], waves[j]) for i, j in order]))
    return F.pad(rows.flatten(1).float(), (0, 0, 0, n - len(rows)))


class Spectrum(NamedTuple):
    """A field's cosine coefficients, and statistics of the residual that they leave."""

    coarse: Tensor  # (n, 2 * _COARSE), of length 1 at most
    rest: Tensor  # (n, 2, n_pixels)
    log_contrast: Tensor  # (n, 1), of the rest
    grain: Tensor  # the rest's axis as a doubled angle, and its change across the field


class Details(NamedTuple):
    """The decoder's state after the lower groups."""

    coarse: Tensor
    fine: Tensor
    contrast: Tensor
    frame: Tensor  # (n, 2, 2); its rows are the axis and the normal
    population: Tensor | None


def _frame(grain: Tensor) -> Tensor:
    cos, sin = math.cos(_TURN), math.sin(_TURN)
    x, y = grain[:, 0], grain[:, _GRAIN]
    angle = (torch.atan2(cos * y - sin * x, cos * x + sin * y) + _TURN) / 2
    entries = [angle.cos(), angle.sin(), -angle.sin(), angle.cos()]
    return torch.stack(entries, dim=1).view(-1, 2, 2)


def _direction(x: Tensor, floor: float) -> Tensor:
    return x * (x.square().sum(dim=1, keepdim=True) + floor**2).rsqrt()


class Sharpener(nn.Module):
    """A small CNN that predicts the high frequencies of a field (n, 2, n_pixels)."""

    def __init__(self, size: int, channels: int) -> None:
        super().__init__()
        self.size, step = size, max(1, round(size / 17))

        def conv(n_in: int, n_out: int, kernel: int, dilation: int) -> nn.Conv2d:
            reach = dilation * (kernel // 2)
            return nn.Conv2d(n_in, n_out, kernel, padding=reach, dilation=dilation)

        self.stem = conv(2, channels, 5, step)
        self.places = nn.Parameter(torch.zeros(size * size * channels))
        self.body = nn.ModuleList(conv(channels, channels, 3, step) for _ in range(3))
        self.head = conv(channels, 2, 3, 1)

    def forward(self, field: Tensor, bfloat16: bool) -> Tensor:
        x = field.unflatten(2, (self.size, -1))
        places = self.places.view(1, self.size, self.size, -1).permute(0, 3, 1, 2)
        with in_bfloat16(x, bfloat16):
            x = self.stem(x.contiguous(memory_format=torch.channels_last))
            x = x + places.to(x.dtype)
            for layer in self.body:
                x = layer(x.relu()).add_(x)
            x = self.head(x.relu())
        return 0.3 * x.float().contiguous().flatten(2)


class Detail(nn.Module):
    """The groups of cosine coefficients, and the decoder from those to the field.

    If `hierarchical`, each prior depends on the sketch and the groups above, and two
    groups of hidden units are reported as latents. Otherwise every prior is standard
    normal. The *grain* is the residual's dominant axis of motion.
    """

    waves: Tensor

    def __init__(
        self, size: int, n_form: int, channels: int, hierarchical: bool
    ) -> None:
        super().__init__()
        self.size, self.hierarchical = size, hierarchical
        self.register_buffer("waves", cosines(size, _COARSE + _FINE), persistent=False)
        self.analysis = nn.Parameter(torch.zeros(_FINE, size * size))
        self.synthesis = nn.Parameter(torch.zeros(_FINE, size * size))
        self.coarse_noise = nn.Parameter(torch.full((2 * _COARSE,), -5.0))
        self.fine_noise = nn.Parameter(torch.full((_FINE,), -2.0))
        self.sharpen = Sharpener(size, channels)

        n_coarse, n_parallax = 2 * _COARSE, 6 + 2 * _GRAIN * 12
        context = n_form + 1 + n_coarse + _POPULATION
        inputs = [
            n_form,
            n_form + 1,
            context,
            context + 2 * _GRAIN + n_parallax + _FINE,
        ]
        sizes = [1, n_coarse, 2 * _GRAIN, _FINE]
        self.contrast, self.coarse, self.grain, self.fine = (
            MeasuredGroup(n, hierarchical * n_above, depth=1)
            for n, n_above in zip(sizes, inputs, strict=True)
        )
        self.group_sizes = sizes
        if hierarchical:
            self.population = Dense(n_coarse + 1, _POPULATION, 128, 1)
            self.group_sizes = [*sizes[:2], _POPULATION, sizes[2], n_parallax, sizes[3]]

    def _coarse(self, flow: Tensor) -> Tensor:
        return (flow @ self.waves[:_COARSE].T).flatten(1) / self.size

    def _smooth(self, coarse: Tensor) -> Tensor:
        return (self.size * coarse.unflatten(1, (2, -1))) @ self.waves[:_COARSE]

    @torch.no_grad()
    def measure(self, flow: Tensor) -> Spectrum:
        coarse = self._coarse(flow)
        rest = flow - self._smooth(coarse)
        x, y = rest.unbind(1)
        xx, xy, yy = (
            (a * b) @ self.waves[:_GRAIN].T for a, b in ((x, x), (x, y), (y, y))
        )
        energy = (xx + yy)[:, :1] + self.size * _LEAST_CONTRAST**2
        grain = join(xx - yy, 2 * xy) / energy
        return Spectrum(coarse, rest, (energy / self.size).log() / 2, grain)

    def forward(
        self,
        trace: Trace,
        seen: Spectrum | None,
        form: Tensor,
        sketch: Tensor,
        log_speed: Tensor,
        gain: Tensor | None,
    ) -> Details:
        """Draw the groups, with priors from the `form` and flow of the `sketch`."""
        level = self.contrast(trace, form, seen and (seen.log_contrast + 3) / 1.5)
        log_contrast = (1.5 * level.detach() - 3).clamp(max=1)
        contrast, context = log_contrast.exp(), join(form, level.detach())
        guess = self._coarse(sketch) if self.hierarchical else None
        noise = log_contrast + self.coarse_noise
        coarse = self.coarse(trace, context, seen and seen.coarse, noise, gain, guess)

        known, population = coarse.detach(), None
        if self.hierarchical:
            cues = join(3 * _direction(known, 0.01), log_speed / 2)
            population = F.softplus(self.population(cues), beta=4) / 4
            scale = torch.full_like(contrast, _POPULATION_GAIN / 8)
            rates = hidden(trace, 8 * population, seen is not None, scale)
            context = join(context, 3 * known, rates.detach())
        grain = self.grain(trace, context, seen and seen.grain, math.log(0.02)).detach()
        frame = _frame(grain)

        def along(flow: Tensor) -> Tensor:
            return (frame[:, 0, :, None] * flow).sum(dim=1) / contrast

        waves = self.waves[_COARSE:]
        if self.hierarchical:
            parallax = self._parallax(trace, known, grain, seen is not None, gain)
            guess = torch.tanh(along(sketch) @ waves.T / self.size)
            context = join(context, grain, parallax.detach(), guess)
        value = seen and along(seen.rest) @ (waves + _SLOW * self.analysis).T / 2
        fine_gain = None if gain is None else gain * contrast
        fine = self.fine(trace, context, value, self.fine_noise, fine_gain)
        return Details(coarse, fine, contrast, frame, population)

    def _parallax(
        self,
        trace: Trace,
        coarse: Tensor,
        grain: Tensor,
        inferring: bool,
        gain: Tensor | None,
    ) -> Tensor:
        """Record hidden units for parallax: relative motion, and motion times grain."""
        motion = coarse.unflatten(1, (2, -1))
        variation = motion[:, :, 1:].flatten(1).norm(dim=1, keepdim=True) + 0.1
        relative = motion[:, :, :3].flatten(1) / variation
        products = 5 * outer(grain, motion[:, :, :6].flatten(1))
        gains = gain if gain is None else join(gain.expand_as(products), relative**0)
        return hidden(trace, join(products, relative), inferring, gains)

    def render(self, state: Details, bfloat16: bool) -> Tensor:
        """Return the field (n, 2, n_pixels)."""
        contrast, frame = state.contrast[:, :, None], state.frame
        waves = self.waves[_COARSE:] + _SLOW * self.synthesis
        fine = F.pad((2 * state.fine @ waves)[:, None], (0, 0, 0, 1))
        # The coarse part also locates edges. Its mean does not, and may be huge.
        slopes = (frame @ state.coarse.unflatten(1, (2, -1)) / contrast)[:, :, 1:]
        slopes = 3 * self.size * _direction(slopes.flatten(1), 3).view_as(slopes)
        missing = self.sharpen(fine + slopes @ self.waves[1:_COARSE], bfloat16)
        rest = (frame.mT * contrast) @ (fine + missing)
        return self._smooth(state.coarse - self._coarse(rest)) + rest


def similarity_error(population: Tensor, coarse: Tensor, log_speed: Tensor) -> Tensor:
    """Return a non-negative similarity-matching loss for the population's rates.

    The dot product of two fields' rates should equal a kernel of their patterns and
    speeds. Units then become tuned, and tile the data. It compares up to 512 fields of
    a batch.
    """
    rates, pattern = population[:512], _direction(coarse[:512], 0.01)
    gap = (log_speed[:512] - log_speed[:512].T) / _LOG_SPEED_WIDTH
    target = (_CONCENTRATION * (pattern @ pattern.T - 1) - gap.square() / 2).exp()
    return (rates @ rates.T - target).square().mean()
