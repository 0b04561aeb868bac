"""The published convolutional network, with its flat and spatial variants."""

from typing import Any

import torch
from torch import Tensor, nn

from rofl_sk.vae.networks._distributions import Gaussian
from rofl_sk.vae.networks._errors import endpoint_error, lengths
from rofl_sk.vae.networks._hierarchy import (
    EndpointScoredNetwork,
    Terms,
    Trace,
    in_bfloat16,
    soft_clamp,
)
from rofl_sk.vae.networks.published._cells import (
    Enlarge,
    Expand,
    NormalizedConv,
    down_cell,
    plain_cells,
    up_cell,
)
from rofl_sk.vae.networks.published._layout import Layout


def balanced_endpoint_error(reconstruction: Tensor, flow: Tensor) -> Tensor:
    """The batch's mean endpoint error, with the gradient of a weighted one.

    A field's weight is 1 / (the sum of its lengths), and a detached factor keeps the
    batch's total error. A still field weighs as one a thousand times slower than the
    batch's mean.
    """
    totals = lengths(flow).sum(dim=1)
    errors = endpoint_error(reconstruction, flow)
    weighted = errors / totals.clamp(min=1e-3 * totals.mean())
    return weighted.mean() * (errors.sum() / weighted.sum()).detach()


def _sampler(kind: str, channels: int, n: int, size: int, gain: float) -> nn.Module:
    if kind == "spatial":
        return NormalizedConv(channels, 2 * n, 3, padding=1, gain=gain)
    if kind == "separable":
        return nn.Sequential(
            NormalizedConv(channels, channels, size, groups=channels),
            NormalizedConv(channels, 2 * n, 1, gain=gain),
        )
    return NormalizedConv(channels, 2 * n, size, gain=gain)


def _expand(kind: str, n: int, size: int) -> nn.Module:
    if kind == "spatial":
        return nn.Identity()
    if kind == "separable":
        return nn.Sequential(NormalizedConv(n, n, 1), Expand(n, n, size, groups=n))
    return Expand(n, n, size)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _clamp(log_sigma: Tensor) -> Tensor:
    return soft_clamp(log_sigma, 4.0)


class Group(nn.Module):
    """Draw one group of latents, and merge it into the decoder's features."""

    def __init__(self, kind: str, n: int, channels: int, size: int, top: bool) -> None:
        super().__init__()
        side = size if kind == "spatial" else 1
        self.shape = (n, side, side)
        self.n = n * side * side
        self.top = top
        if not top:
            self.prior = _sampler(kind, channels, n, size, gain=1e-3)
            self.encoder_combiner = nn.Conv2d(channels, channels, 1)
        self.posterior = _sampler(kind, channels, n, size, gain=0.7)
        self.expand = _expand(kind, n, size)
        self.decoder_combiner = nn.Conv2d(channels + n, channels, 1)

    def forward(self, trace: Trace, state: Tensor, features: Tensor | None) -> Tensor:
        if self.top:
            mean = raw = trace.noise.new_zeros(())
        else:
            mean, raw = self.prior(state).flatten(1).float().chunk(2, dim=1)
        prior, offset = Gaussian(mean, _clamp(raw)), None
        if features is not None:
            if not self.top:
                features = features + self.encoder_combiner(state)
            shift, stretch = self.posterior(features).flatten(1).float().chunk(2, dim=1)
            # The shift adds to the prior's mean; the trace counts it in prior sigmas.
            offset = Gaussian(
                shift / prior.log_sigma.exp(), _clamp(raw + stretch) - prior.log_sigma
            )
        z = trace.draw(self.n, prior, offset).unflatten(1, self.shape)
        spread = self.expand(z).to(state.dtype)
        return self.decoder_combiner(torch.cat([state, spread], dim=1))


def _cells(layout: Layout, flat: bool) -> tuple[nn.ModuleList, nn.ModuleList]:
    """Return the stages of the encoder and the decoder, each from the top down."""
    encoder, decoder = nn.ModuleList(), nn.ModuleList()
    for (width, side), n_stages in zip(layout.maps, layout.stages(flat), strict=False):
        n_places = max(n_stages, 1)  # a scale with no group still has to be passed
        for stage in range(n_places):
            rising, falling, top = [], [], not encoder
            if n_stages:
                rising = plain_cells(width, layout.encoder_cells, layout.encoder_convs)
            if n_stages and not top:
                falling = plain_cells(width, layout.decoder_cells, layout.decoder_convs)
            if stage == n_places - 1:
                rising.insert(0, down_cell(width // 2, layout.encoder_convs))
            if top:
                rising += [nn.SiLU(), NormalizedConv(width, width, 1), nn.SiLU()]
            elif stage == 0:
                falling.insert(0, up_cell(2 * width, side, layout.decoder_convs))
            encoder.append(nn.Sequential(*rising))
            decoder.append(nn.Sequential(*falling))
    return encoder, decoder


def _head(layout: Layout) -> nn.Sequential:
    channels, side = layout.maps[-1]
    n_convs = layout.decoder_convs
    if layout.legacy:
        enlarge = up_cell(2 * channels, layout.size, n_convs)
    else:
        enlarge = up_cell(2 * channels, side, n_convs).append(Enlarge(layout.size))
    cells = plain_cells(channels, layout.post_cells - 1, n_convs)
    return nn.Sequential(enlarge, *cells, nn.Conv2d(channels, 2, 3, padding=1))


class ConvNetwork(EndpointScoredNetwork):
    """A ladder of residual cells at several scales (sections 9.2 and 9.3).

    The `samplers` are "dense", "separable" or, for latents that are maps, "spatial".
    A `flat` network has all of the layout's latents in the top group.
    """

    def __init__(
        self, layout: Layout, samplers: str = "dense", flat: bool = False
    ) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            NormalizedConv(2, layout.channels, min(layout.kernel, layout.size)),
            *plain_cells(layout.channels, layout.pre_cells - 1, layout.encoder_convs),
        )
        # Stage i of the encoder feeds stage i of the decoder; stage 0 is the top.
        self.encoder, self.decoder = _cells(layout, flat)
        maps = [layout.maps[s] for s, n in enumerate(layout.groups) for _ in range(n)]
        n_latents = layout.latents * (len(maps) if flat else 1)
        groups = [
            Group(samplers, n_latents, width, side, top=i == 0)
            for i, (width, side) in enumerate(maps[:1] if flat else maps)
        ]
        self.groups = nn.ModuleList(groups)
        self.group_sizes = [group.n for group in groups]
        width, side = maps[0]
        self.start = nn.Parameter(torch.rand(1, width, side, side))
        self.head = _head(layout)

    def encode(self, flow: Tensor) -> list[Tensor]:
        features = [self.stem(_channels_last(flow))]
        for stage in reversed(self.encoder):
            features.insert(0, stage(features[0]))
        return features[: len(self.groups)]

    def descend(self, trace: Trace, evidence: Any = None) -> Tensor:
        state = _channels_last(self.start.expand(len(trace.noise), -1, -1, -1))
        for i, stage in enumerate(self.decoder):
            state = stage(state)
            if i < len(self.groups):
                state = self.groups[i](trace, state, evidence and evidence[i])
                state = _channels_last(state)
        return state

    def render(self, state: Tensor) -> Tensor:
        return self.head(state).float().contiguous()

    def compare(self, flow: Tensor, evidence: Any, state: Any) -> tuple[Tensor, Tensor]:
        reconstruction = self.render(state)
        return reconstruction, balanced_endpoint_error(reconstruction, flow)

    def penalty(self) -> Tensor:
        """The mean square of the log gains, except in the samplers and the head."""
        expands = [group.get_submodule("expand") for group in self.groups]
        norms = [
            module.lognorm
            for part in (self.stem, self.encoder, self.decoder, *expands)
            for module in part.modules()
            if isinstance(module, NormalizedConv)
        ]
        return 0.01 * torch.cat(tuple(norms)).square().mean()

    def forward(self, flow: Tensor, noise: Tensor, *measured: Tensor) -> Terms:
        with in_bfloat16(flow, self.low_precision):
            return super().forward(flow, noise, *measured)
