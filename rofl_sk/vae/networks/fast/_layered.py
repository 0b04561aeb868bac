"""The fast network: two layers of flow, each a product of form and motion.

Four narrow groups code the scene: the form and the motion of each layer. Four
wide groups are the decoder's hidden units, made stochastic. Their prior means are
features of form, and products of those with motion, and their posteriors correct what
the narrow groups miss. The flow is linear in the wide groups.
"""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rofl_sk.vae.networks._distributions import Gaussian
from rofl_sk.vae.networks._hierarchy import (
    EndpointScoredNetwork,
    Trace,
    in_bfloat16,
    soft_clamp,
)
from rofl_sk.vae.networks._layers import gate, join, linear, outer
from rofl_sk.vae.networks.fast._loss import (
    flow_error,
    layer_weights,
    mask_error,
    mask_logits,
)
from rofl_sk.vae.networks.fast._segmentation import Layers, Segmentation

_WIDTH, _DEPTH = 64, 2  # of each encoder
_PRIOR_GAIN = 0.1
_WIDE_LOG_SIGMA = -2.0
_DETAIL_RANK = 16
_MASK_WEIGHT = 0.5
_N_SHOWN = 64  # fields of a batch whose endpoint error goes into the history


class LayerShape(NamedTuple):
    """The number of latents that one layer has of each kind."""

    form: int
    features: int
    motion: int
    gains: int  # functions of form; each multiplies each motion latent
    normalized_gains: int


# 320 latents in all. With 420, RidgeCV would need over 3 GB for 200,000 scenes.
FIRST, SECOND = LayerShape(4, 16, 3, 8, 3), LayerShape(6, 46, 3, 25, 8)


def _clamp(log_sigma: Tensor) -> Tensor:
    return soft_clamp(log_sigma, 6.0)


class GatedBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inner = linear(_WIDTH, 2 * _WIDTH)
        self.outer = linear(_WIDTH, _WIDTH, 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.outer(gate(self.inner(F.layer_norm(x, (_WIDTH,)))))


class Encoder(nn.Module):
    def __init__(self, n_in: int) -> None:
        super().__init__()
        self.stem = linear(n_in, _WIDTH)
        self.blocks = nn.Sequential(*[GatedBlock() for _ in range(_DEPTH)])

    def forward(self, x: Tensor, bfloat16: bool) -> Tensor:
        x = self.stem(x)
        # Only here: anywhere else, three digits would be too few for the layers' fit.
        with in_bfloat16(x, bfloat16):
            return self.blocks(x)


class Products(nn.Module):
    """Each motion latent times each of several gains, which depend on form.

    Further gains multiply the motion and its speed after divisive normalisation,
    which gives the code units that saturate with speed, as neurons do. Their
    thresholds are fixed: learned ones rise until nothing saturates.
    """

    thresholds: Tensor

    def __init__(self, n_form: int, n_motion: int, shape: LayerShape) -> None:
        super().__init__()
        self.split = [shape.gains, shape.normalized_gains]
        self.n = n_motion * shape.gains + (n_motion + 1) * shape.normalized_gains
        self.gains = linear(n_form, sum(self.split))
        self.register_buffer("thresholds", torch.logspace(-1, 0.5, self.split[1]))

    def forward(self, form: Tensor, motion: Tensor) -> Tensor:
        plain, normalized = self.gains(form).split(self.split, dim=1)
        energy = motion.square().sum(dim=1, keepdim=True) + 1e-12
        normalized = normalized * (energy + self.thresholds.square()).rsqrt()
        return join(
            outer(motion, plain), outer(join(motion, energy.sqrt()), normalized)
        )


class NarrowGroup(nn.Module):
    """Latents whose prior is linear in those above, and whose posterior is free.

    With `n_motion` inputs, the posterior's offset is linear in them, through a matrix
    that the context chooses. Reversing the motion then reverses the offset.
    """

    def __init__(self, n: int, n_above: int, n_motion: int = 1) -> None:
        super().__init__()
        self.n = n
        self.prior = linear(n_above, 2 * n, 1e-3) if n_above else None
        self.posterior = linear(_WIDTH, n * (1 + n_motion), 0.1)

    def forward(
        self, trace: Trace, above: Tensor | None, clues: tuple[Tensor, ...] | None
    ) -> Tensor:
        """Draw the group. `clues` are the encoder's output and any motion features."""
        prior = offset = None
        if self.prior is not None:
            mean, log_sigma = (_PRIOR_GAIN * self.prior(above)).chunk(2, dim=1)
            prior = Gaussian(mean, soft_clamp(log_sigma, 2.0))
        if clues is not None:
            head = self.posterior(clues[0])
            log_sigma, mean = head.split([self.n, head.shape[1] - self.n], dim=1)
            if len(clues) == 2:
                mean = (mean.unflatten(1, (self.n, -1)) * clues[1][:, None]).sum(dim=2)
            else:
                mean = soft_clamp(mean, 4.0)
            # The decoder is a polynomial, so one wild draw could wreck a step.
            offset = Gaussian(mean, -7 * torch.sigmoid(log_sigma - 1))
        return trace.draw(self.n, prior, offset)


class WideGroup(nn.Module):
    """Hidden units with noise, whose posterior is a low-rank correction."""

    def __init__(self, n: int, n_clues: int) -> None:
        super().__init__()
        self.n = n
        # With little noise at first, the narrow groups learn to code the scene.
        self.prior_log_sigma = nn.Parameter(torch.full((n,), _WIDE_LOG_SIGMA))
        self.offset_log_sigma = nn.Parameter(torch.zeros(n))
        self.mismatch = linear(n + n_clues, _DETAIL_RANK)
        self.correction = linear(_DETAIL_RANK, n, 0.1, bias=False)

    def forward(
        self, trace: Trace, mean: Tensor, clues: tuple[Tensor, ...] | None
    ) -> Tensor:
        """Draw the group, whose prior has this `mean`."""
        offset = None
        if clues is not None:
            correction = self.correction(self.mismatch(join(mean, *clues)))
            offset = Gaussian(correction, _clamp(self.offset_log_sigma))
        return trace.draw(self.n, Gaussian(mean, _clamp(self.prior_log_sigma)), offset)


class Drawing(NamedTuple):
    """The decoder's output: coefficients of each layer's flow, and of the mask."""

    first: Tensor
    second: Tensor
    mask: Tensor


class LayeredNetwork(EndpointScoredNetwork):
    """The fast network. Suffix a marks the background's layer, and b the object's."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.segmentation = Segmentation(size)
        form_a, form_b, mask_detail, *motions = self.segmentation.widths
        a, b = FIRST, SECOND
        shape_a, shape_b = a.form + a.features, a.form + b.form + b.features
        motion = a.motion + b.motion

        self.encoder_a = Encoder(form_a)
        self.encoder_b = Encoder(form_b + a.form)
        self.products_a = Products(shape_a, a.motion, a)
        self.products_b = Products(shape_b, motion, b)
        self.groups = nn.ModuleList(
            [
                NarrowGroup(a.form, 0),
                WideGroup(a.features, _WIDTH),
                NarrowGroup(b.form, shape_a),
                WideGroup(b.features, _WIDTH + mask_detail),
                NarrowGroup(a.motion, shape_a, motions[0]),
                NarrowGroup(b.motion, shape_b + a.motion, sum(motions[:2])),
                WideGroup(self.products_a.n, sum(motions)),
                WideGroup(self.products_b.n, sum(motions)),
            ]
        )
        self.group_sizes = [cast(int, group.n) for group in self.groups]
        self.features_a = linear(a.form, 2 * a.features)
        self.features_b = linear(a.form + b.form, 2 * b.features)
        n_fields = len(self.segmentation.fields())
        self.flow_a = linear(a.motion + self.products_a.n, n_fields, 0.3, bias=False)
        self.flow_b = linear(motion + self.products_b.n, n_fields, 0.3, bias=False)
        self.mask = linear(shape_b, mask_detail, 0.3)

    def calibrate(self, flow: Tensor) -> None:
        self.segmentation.calibrate(flow)

    def _calibrated_speeds(self) -> Tensor:
        speed, contrast = self.segmentation.speed, self.segmentation.contrast
        return torch.stack([2 * speed, 2 * speed + contrast])

    def encode(self, flow: Tensor) -> Layers:
        return self.segmentation(flow)

    def _measure(self, flow: Tensor) -> tuple[Tensor, ...]:
        *features, mask, totals = self.segmentation(flow)
        return join(*features), mask.round().byte(), totals

    def _encode_measured(self, *measured: Tensor) -> Layers:
        features, mask, totals = measured
        parts = features.split(self.segmentation.widths, dim=1)
        return Layers(*parts, mask.float(), totals)  # type: ignore[call-arg]

    def descend(self, trace: Trace, evidence: Layers | None = None) -> Drawing:
        seen, groups = evidence, self.groups
        context_a = seen and self.encoder_a(seen.first_form, self.low_precision)
        form_a = groups[0](trace, None, seen and (context_a,))
        features = gate(self.features_a(form_a))
        shape_a = join(form_a, groups[1](trace, features, seen and (context_a,)))

        context_b = seen and self.encoder_b(
            join(seen.second_form, form_a), self.low_precision
        )
        form = join(form_a, groups[2](trace, shape_a, seen and (context_b,)))
        features = gate(self.features_b(form))
        shape_b = join(
            form, groups[3](trace, features, seen and (context_b, seen.mask_detail))
        )

        motion_a = groups[4](trace, shape_a, seen and (context_a, seen.first_motion))
        both = seen and join(seen.first_motion, seen.second_motion)
        motion_b = groups[5](trace, join(shape_b, motion_a), seen and (context_b, both))
        motion = join(motion_a, motion_b)

        detail = seen and (both, seen.motion_detail)
        products_a = groups[6](trace, self.products_a(shape_a, motion_a), detail)
        products_b = groups[7](trace, self.products_b(shape_b, motion), detail)
        return Drawing(
            self.flow_a(join(motion_a, products_a)),
            self.flow_b(join(motion, products_b)),
            self.mask(shape_b),
        )

    def render(self, state: Drawing) -> Tensor:
        fields = self.segmentation.fields()
        layers = state.first, state.second
        first, second = ((c @ fields).unflatten(1, (2, -1)) for c in layers)
        mask = mask_logits(4 * state.mask, self.segmentation.mask_terms).sign().relu()
        return torch.addcmul(first, second, mask[:, None]).unflatten(2, (self.size, -1))

    def compare(
        self, flow: Tensor, evidence: Layers, state: Drawing
    ) -> tuple[Tensor, Tensor]:
        """Fit the flow under the front end's mask, and the drawn mask to that one.

        A sharp mask passes no gradient of the endpoint error, and through a blurred
        one the decoder never finds a small object.
        """
        front, layers = self.segmentation, torch.stack([state.first, state.second])
        weights = layer_weights(evidence.totals.T)
        error = flow_error(layers, front.fields(), flow, evidence.mask.round(), weights)
        moments = front.mask_moments(evidence)
        missed = mask_error(4 * state.mask, front.mask_terms, moments)
        shown = Drawing(*[part.detach()[:_N_SHOWN] for part in state])
        weight = _MASK_WEIGHT * self.size**2 * front.contrast
        return self.render(shown), error + weight * missed


class FlatLayeredNetwork(EndpointScoredNetwork):
    """The same inputs and weights, with one group and a standard normal prior.

    The latents are the hierarchy's deviations from its priors, so the priors' layers
    serve as plain layers of the decoder. The posterior is factorised given the flow.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.layered = LayeredNetwork(size)
        self.group_sizes = [sum(self.layered.group_sizes)]

    def calibrate(self, flow: Tensor) -> None:
        self.layered.calibrate(flow)

    def _calibrated_speeds(self) -> Tensor:
        return self.layered._calibrated_speeds()

    def encode(self, flow: Tensor) -> Layers:
        return self.layered.encode(flow)

    def _measure(self, flow: Tensor) -> tuple[Tensor, ...]:
        return self.layered._measure(flow)

    def _encode_measured(self, *measured: Tensor) -> Layers:
        return self.layered._encode_measured(*measured)

    def descend(self, trace: Trace, evidence: Layers | None = None) -> Drawing:
        offset = None
        if evidence is not None:
            means = Trace(torch.zeros_like(trace.noise))
            self.layered.descend(means, evidence)
            log_sigmas = [o.log_sigma.expand_as(o.mean) for o in means.offsets]
            offset = Gaussian(join(*[o.mean for o in means.offsets]), join(*log_sigmas))
        return self.layered.descend(
            Trace(trace.draw(self.group_sizes[0], None, offset))
        )

    def render(self, state: Drawing) -> Tensor:
        return self.layered.render(state)

    def compare(
        self, flow: Tensor, evidence: Layers, state: Drawing
    ) -> tuple[Tensor, Tensor]:
        return self.layered.compare(flow, evidence, state)
