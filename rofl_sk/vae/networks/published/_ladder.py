"""The published convolutional network, with its flat and spatial variants."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rofl_sk.vae.networks._hierarchy import (
    Gaussian,
    Network,
    Terms,
    Trace,
    in_bfloat16,
    soft_clamp,
)
from rofl_sk.vae.networks.published._cells import (
    Expand,
    NormalizedConv,
    down_cell,
    plain_cells,
    up_cell,
)


class Layout(NamedTuple):
    """The shape of a network. The defaults are the published cNVAE (Table 4)."""

    stages: tuple[int, int, int] = (3, 6, 12)  # at each scale, coarsest first
    latents: int = 20  # channels in a group
    flat: bool = False  # only the top stage has latents
    spatial: bool = False  # the latents are maps, as in NVAE
    separable: bool = False
    channels: int = 32
    cells: int = 2  # in a stage


def _sampler(layout: Layout, channels: int, size: int, gain: float) -> nn.Module:
    n_out = 2 * layout.latents
    if layout.spatial:
        return NormalizedConv(channels, n_out, 3, padding=1, gain=gain)
    if layout.separable:
        return nn.Sequential(
            NormalizedConv(channels, channels, size, groups=channels),
            NormalizedConv(channels, n_out, 1, gain=gain),
        )
    return NormalizedConv(channels, n_out, size, gain=gain)


def _expand(layout: Layout, size: int) -> nn.Module:
    n = layout.latents
    if layout.spatial:
        return nn.Identity()
    if layout.separable:
        return nn.Sequential(NormalizedConv(n, n, 1), Expand(n, n, size, groups=n))
    return Expand(n, n, size)


def _clamp(log_sigma: Tensor) -> Tensor:
    return soft_clamp(log_sigma, 4.0)


class Group(nn.Module):
    """Draw one group of latents, and merge it into the decoder's features."""

    def __init__(self, layout: Layout, channels: int, size: int, top: bool) -> None:
        super().__init__()
        side = size if layout.spatial else 1
        self.shape = (layout.latents, side, side)
        self.n = layout.latents * side * side
        self.top = top
        if not top:
            self.prior = _sampler(layout, channels, size, gain=1e-3)
            self.encoder_combiner = nn.Conv2d(channels, channels, 1)
        self.posterior = _sampler(layout, channels, size, gain=0.7)
        self.expand = _expand(layout, size)
        self.decoder_combiner = nn.Conv2d(channels + layout.latents, channels, 1)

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


class ConvNetwork(Network):
    """A ladder of residual cells at three scales (sections 9.2 and 9.3)."""

    def __init__(self, size: int, layout: Layout) -> None:
        super().__init__()
        c, n_cells = layout.channels, layout.cells
        kernel = min(2, size)
        sizes = [-(-(size - kernel + 1) // step) for step in (8, 4, 2)]
        self.stem = nn.Sequential(
            NormalizedConv(2, c, kernel), *plain_cells(c, n_cells, 2)
        )
        # Stage i of the encoder feeds stage i of the decoder; stage 0 is the top.
        self.encoder, self.decoder, self.groups = (nn.ModuleList() for _ in range(3))
        for scale, n_stages in enumerate(layout.stages):
            width, side = c * 2 ** (3 - scale), sizes[scale]
            for stage in range(n_stages):
                top = scale == stage == 0
                rising = plain_cells(width, n_cells, 2)
                falling = [] if top else plain_cells(width, n_cells, 1)
                if stage == n_stages - 1:
                    rising.insert(0, down_cell(width // 2))
                if top:
                    rising += [nn.SiLU(), NormalizedConv(width, width, 1), nn.SiLU()]
                elif stage == 0:
                    falling.insert(0, up_cell(2 * width, side))
                self.encoder.append(nn.Sequential(*rising))
                self.decoder.append(nn.Sequential(*falling))
                if top or not layout.flat:
                    self.groups.append(Group(layout, width, side, top))
        self.group_sizes = [g.n for g in self.groups if isinstance(g, Group)]
        self.start = nn.Parameter(torch.rand(1, 8 * c, sizes[0], sizes[0]))
        self.head = nn.Sequential(
            up_cell(2 * c, size),
            *plain_cells(c, n_cells, 1),
            nn.Conv2d(c, 2, 3, padding=1),
        )
        self.channels_last = True

    def _arrange(self, x: Tensor) -> Tensor:
        if self.channels_last:
            return x.contiguous(memory_format=torch.channels_last)
        return x

    def encode(self, flow: Tensor) -> list[Tensor]:
        features = [self.stem(self._arrange(flow))]
        for stage in reversed(self.encoder):
            features.insert(0, stage(features[0]))
        return features[: len(self.groups)]

    def descend(self, trace: Trace, evidence: Any = None) -> Tensor:
        state = self._arrange(self.start.expand(len(trace.noise), -1, -1, -1))
        for i, stage in enumerate(self.decoder):
            state = stage(state)
            if i < len(self.groups):
                state = self.groups[i](trace, state, evidence and evidence[i])
                state = self._arrange(state)
        return state

    def render(self, state: Tensor) -> Tensor:
        return self.head(state).float().contiguous()

    def penalty(self) -> Tensor:
        norms = [m.lognorm for m in self.modules() if isinstance(m, NormalizedConv)]
        return 0.01 * torch.cat(tuple(norms)).square().mean()

    def forward(self, flow: Tensor, noise: Tensor) -> Terms:
        with in_bfloat16(flow, self.low_precision):
            return super().forward(flow, noise)
