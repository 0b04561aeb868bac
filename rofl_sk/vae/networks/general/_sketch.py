"""The upper half of the general network: a few latents for the scene's layout.

The inductive bias is figure-ground segmentation: the flow is that of a background (the
*ground*), plus that of one *figure* inside a mask. Each is bilinear in *form* latents,
which stay the same when the flow is reversed, and *motion* latents, which change sign.
The result, the *sketch*, is only the prior of the groups below.
"""

from __future__ import annotations  # torch 2.6 cannot compile those of inner functions

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rofl_sk.vae.networks._errors import lengths
from rofl_sk.vae.networks._hierarchy import Trace
from rofl_sk.vae.networks._layers import join, linear, outer
from rofl_sk.vae.networks.general._groups import (
    Dense,
    LearnedGroup,
    MeasuredGroup,
    hidden,
)
from rofl_sk.vae.networks.general._summary import RANK, Summarizer, Summary, trust

_GROUND, _PLACE, _EXTENT, _FIGURE, _MOTION = 4, 2, 4, 2, 3
_FEATURES = 16  # after the ground's form, the figure's place and the figure's form
_GROUND_GAINS, _FIGURE_GAINS = 8, 16
_GROUND_WEIGHT, _FIGURE_WEIGHT, _MASK_WEIGHT = 0.08, 0.45, 0.3
_FORM_COST = 3  # weight of the form's KL; it sets a local optimum's loss clearly apart
_CLOSE = 0.02  # of the speed; the ground's error is linear below this


class Drawing(NamedTuple):
    """The decoder's state after the sketch's groups."""

    form: Tensor
    ground: Tensor  # (n, 2, n_pixels)
    figure: Tensor  # what the figure adds
    logits: Tensor  # (n, n_pixels), of the figure's mask

    def paint(self, mask: Tensor) -> Tensor:
        return torch.addcmul(self.ground, self.figure, mask[:, None])


def ground_error(ground: Tensor, dominant: Tensor, weight: Tensor) -> Tensor:
    """The weighted mean of the logarithm of each field's endpoint error.

    A few latents cannot reconstruct every field. The logarithm makes the loss robust:
    it favours fitting some fields exactly over fitting all of them roughly.
    """
    errors = lengths(ground - dominant).mean(dim=1, keepdim=True)
    mean = (weight * (errors / _CLOSE).log1p()).mean()
    return _GROUND_WEIGHT * ground.shape[2] * mean


class Sketch(nn.Module):
    """The encoders, latent groups and decoder of the background and the figure.

    If `hierarchical`, each prior depends on the groups above, and the decoder's hidden
    units are reported as latents. Otherwise every prior is standard normal.
    """

    def __init__(self, size: int, width: int, depth: int, hierarchical: bool) -> None:
        super().__init__()
        self.hierarchical = hierarchical
        self.summarize = summarizer = Summarizer(size)
        ground, latents = _GROUND + _FEATURES, _GROUND + _PLACE + _EXTENT + _FIGURE
        self.n_form = latents + 3 * _FEATURES

        self.ground_heads = [2 * _GROUND, _MOTION * (1 + RANK)]
        self.figure_heads = [2 * _FIGURE, _MOTION * (1 + RANK + 6)]
        self.ground_encoder = Dense(
            summarizer.n_ground_form, sum(self.ground_heads), width, depth, 0.1
        )
        self.figure_encoder = Dense(
            summarizer.n_figure_form + _GROUND,
            sum(self.figure_heads),
            width,
            depth,
            0.1,
        )
        self.ground_form = LearnedGroup(_GROUND, 0)
        self.place = MeasuredGroup(_PLACE, hierarchical * ground)
        self.extent = MeasuredGroup(_EXTENT, hierarchical * _FEATURES)
        self.figure_form = LearnedGroup(_FIGURE, hierarchical * ground)
        self.ground_motion = LearnedGroup(_MOTION, hierarchical * ground)
        self.figure_motion = LearnedGroup(
            _MOTION, hierarchical * (self.n_form + _MOTION)
        )
        self.features = nn.ModuleList(
            Dense(n, _FEATURES, 64, 2) for n in (_GROUND, _GROUND + _PLACE, latents)
        )
        self.ground_gains = linear(ground, _GROUND_GAINS)
        self.figure_gains = linear(self.n_form, _FIGURE_GAINS)
        products = [_MOTION * _GROUND_GAINS, 2 * _MOTION * _FIGURE_GAINS]
        n_fields = len(summarizer.fields())
        self.ground = linear(_MOTION + products[0], n_fields, 0.3, bias=False)
        self.figure = linear(2 * _MOTION + products[1], n_fields, 0.3, bias=False)
        self.mask = linear(self.n_form, len(summarizer.mask_terms), 0.3)

        self.group_sizes = [_GROUND, _PLACE, _EXTENT, _FIGURE, _MOTION, _MOTION]
        if hierarchical:
            for index in (4, 2, 1):
                self.group_sizes.insert(index, _FEATURES)
            self.group_sizes += products

    def _units(
        self, trace: Trace, values: Tensor, inferring: bool, gain: Tensor | None = None
    ) -> Tensor:
        return hidden(trace, values, inferring, gain) if self.hierarchical else values

    def _flow(self, coefficients: Tensor) -> Tensor:
        return (coefficients @ self.summarize.fields()).unflatten(1, (2, -1))

    def forward(
        self, trace: Trace, seen: Summary | None, gain: Tensor | None, bfloat16: bool
    ) -> Drawing:
        """Draw the groups, from the posterior if `seen`. `gain` scales the motion's."""

        def units(values: Tensor, gain: Tensor | None = None) -> Tensor:
            return self._units(trace, values, seen is not None, gain)

        def heads(encoder: Dense, x: Tensor, sizes: list[int]) -> list[Tensor]:
            return list(encoder(x, bfloat16).split(sizes, dim=1))

        a = seen and heads(self.ground_encoder, seen.ground_form, self.ground_heads)
        top = self.ground_form(trace, None, a and a[0])
        ground = join(top, units(self.features[0](top)))

        # Stop gradients: the figure's larger errors would dominate these latents.
        top, given = top.detach(), ground.detach()
        b = seen and heads(
            self.figure_encoder, join(seen.figure_form, top), self.figure_heads
        )
        place = self.place(trace, given, seen and seen.place)
        there = units(self.features[1](join(top, place)))
        extent = self.extent(trace, there, seen and seen.extent)
        figure = join(place, extent, self.figure_form(trace, given, b and b[0]))
        form = join(given, there, figure, units(self.features[2](join(top, figure))))

        own = self.ground_motion(
            trace, ground, a and a[1], seen and seen.ground_motion, gain
        )
        both = seen and join(seen.ground_motion, seen.figure_motion)
        above = join(form, own.detach())
        added = self.figure_motion(trace, above, b and b[1], both, gain)
        motion = join(own.detach(), added)
        behind = units(outer(own, self.ground_gains(ground)), gain)
        ahead = units(outer(motion, self.figure_gains(form)), gain)
        return Drawing(
            form,
            self._flow(self.ground(join(own, behind))),
            self._flow(self.figure(join(motion, ahead))),
            (4 * self.mask(form)) @ self.summarize.mask_terms - 2,
        )

    def error(self, flow: Tensor, seen: Summary, drawing: Drawing) -> Tensor:
        """Sum the errors of the background, of the figure's flow and of its mask.

        The figure's terms are divided by its area, so a small one counts as a large one
        does.
        """
        dominant = self.summarize.dominant_motion(seen)
        residual, sharp = flow - dominant, (seen.mask - 0.5).sign().relu()
        weight = trust(residual)
        weight = weight / weight.mean()

        def inside(field: Tensor) -> Tensor:
            return (lengths(field) * sharp).mean(dim=1, keepdim=True)

        figure = inside(drawing.figure - residual) / (inside(flow) + 0.004)
        missed = F.binary_cross_entropy_with_logits(
            drawing.logits, seen.mask, reduction="none"
        ).mean(dim=1, keepdim=True)
        outline = missed / (seen.mask.mean(dim=1, keepdim=True) + 0.03)
        errors = weight.sqrt() * (_FIGURE_WEIGHT * figure + _MASK_WEIGHT * outline)
        ground = ground_error(drawing.ground, dominant, weight)
        return ground + sharp.shape[1] * errors.mean()

    def ground_layers(self) -> nn.ModuleList:
        """The background's layers. No gradient from the other parts reaches them."""
        layers = self.ground_encoder, self.features[0], self.ground_motion
        return nn.ModuleList([*layers, self.ground_gains, self.ground])

    def ground_data(self, flow: Tensor) -> tuple[Tensor, ...]:
        """Return what `ground_loss` needs of fields of unit speed."""
        seen = self.summarize(flow)
        dominant = self.summarize.dominant_motion(seen)
        return seen.ground_form, seen.ground_motion, dominant, trust(flow - dominant)

    def ground_loss(
        self, beta: float, form: Tensor, motion: Tensor, target: Tensor, weight: Tensor
    ) -> Tensor:
        """The background's error and KL, with more weight on the KL of its form."""
        n_latents = _GROUND + _FEATURES + _MOTION * (1 + _GROUND_GAINS)
        trace = Trace(form.new_empty(len(form), n_latents).normal_())
        heads = self.ground_encoder(form).split(self.ground_heads, dim=1)
        top = self.ground_form(trace, None, heads[0])
        above = join(top, self._units(trace, self.features[0](top), True))
        own = self.ground_motion(trace, above, heads[1], motion)
        products = self._units(trace, outer(own, self.ground_gains(above)), True)
        drawn = self._flow(self.ground(join(own, products)))
        kl = trace._mean_kl()
        cost = kl.sum() + (_FORM_COST - 1) * kl[:_GROUND].sum()
        return ground_error(drawn, target, weight / weight.mean()) + beta * cost
