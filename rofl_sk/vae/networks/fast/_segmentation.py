"""The fast network's front end, which splits a field into two layers.

The first layer is the smooth flow that most pixels agree on, and the second is
whatever departs from it. The features are sorted by what playing the motion
backwards does to them: *form* features stay, and *motion* features change sign.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rofl_sk.vae.networks._errors import lengths
from rofl_sk.vae.networks._smooth_flow import (
    describe_region,
    fit_basis,
    monomials,
    polynomials,
    robust_fit,
)
from rofl_sk.vae.networks.fast._loss import sum_by_layer

RANK = 8
"""Number of learned fields that span the first layer."""

FLOW_DEGREE, MASK_DEGREE = 3, 4
"""Degrees of the polynomials that describe a layer's flow and the mask."""


class Layers(NamedTuple):
    """A batch of split fields. Each feature array has shape (n, n_features)."""

    first_form: Tensor  # products of the first layer's unit coefficients; its speed
    second_form: Tensor  # the mask's centre, area and spread; speeds
    mask_detail: Tensor
    first_motion: Tensor  # the first layer's coefficients
    second_motion: Tensor  # the affine flow that the second layer adds
    motion_detail: Tensor
    mask: Tensor  # (n, n_pixels), from 0 on the first layer to 1 on the second
    totals: Tensor  # (n, 2), the sum of the flow's lengths in each layer


def learn_basis(flow: Tensor, start: Tensor, n_iter: int = 2) -> Tensor:
    """Robust principal components (RANK, 2, n_pixels) of `flow` (n, 2, n_pixels).

    The search begins from a fit with the smooth fields in `start`, so that it does
    not take up the objects. They also make up the rank when the data have less.
    """
    start = start.unflatten(1, (2, -1))
    smoothest_first = 1 / torch.arange(1, len(start) // 2 + 1).repeat(2)
    spare = 1e-3 * len(flow) ** 0.5 * smoothest_first[:, None] * start.flatten(1)

    def leading(coefficients: Tensor, fields: Tensor) -> Tensor:
        # R has the same principal axes as the coefficients, and few rows.
        rows = torch.linalg.qr(coefficients).R @ fields.flatten(1)
        rows = torch.cat([rows.double(), spare.double()])
        axes = torch.linalg.svd(rows, full_matrices=False).Vh[:RANK].float()
        axes = nn.functional.pad(axes, (0, 0, 0, RANK - len(axes)))
        return axes.unflatten(1, (2, -1)) * flow.shape[2] ** 0.5

    basis = leading(robust_fit(flow, start, 8)[0], start)
    for _ in range(n_iter):
        c, residual = robust_fit(flow, basis)
        # The fit's own weights would keep excluding a pixel that starts out misfitted.
        weights = (1 - outlier_mask(residual)).square()
        weights = weights / c.square().sum(dim=1, keepdim=True).clamp(min=0.1)
        basis = leading(c.double(), fit_basis(flow, c.double(), weights.double()))
    return basis


def outlier_mask(residual: Tensor) -> Tensor:
    """Mark, softly, the pixels whose residual is comparable to the largest ones."""
    rx, ry = residual.unbind(1)
    squares = (rx * rx).addcmul_(ry, ry)
    fourth = squares.square()
    peak = fourth.sum(dim=1, keepdim=True) / (squares.sum(dim=1, keepdim=True) + 1e-12)
    return fourth / (fourth + (0.02 * peak + 1e-5).square())


class Segmentation(nn.Module):
    """Split fields into `Layers`. It is set by `calibrate`, and has no gradients."""

    grid: Tensor
    flow_terms: Tensor
    mask_terms: Tensor
    polynomial_fields: Tensor
    pairs: Tensor
    basis: Tensor
    speed: Tensor
    contrast: Tensor  # the mean length of what the second layer adds to a pixel
    coefficient_scale: Tensor
    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        flow_terms = polynomials(size, FLOW_DEGREE)
        constants = {
            "grid": monomials(size),
            "flow_terms": flow_terms,
            "polynomial_fields": torch.block_diag(flow_terms, flow_terms),
            "mask_terms": polynomials(size, MASK_DEGREE),
            "pairs": torch.triu_indices(RANK, RANK),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)
        self.widths = [self.pairs.shape[1] + 1, 8, len(self.mask_terms)]
        self.widths += [RANK, 6, 4 * len(self.flow_terms)]
        self.register_buffer("basis", torch.zeros(RANK, 2, size * size))
        self.register_buffer("speed", torch.ones(()))
        self.register_buffer("contrast", torch.ones(()))
        self.register_buffer("coefficient_scale", torch.ones(RANK))
        self.register_buffer("feature_mean", torch.zeros(sum(self.widths)))
        self.register_buffer("feature_scale", torch.ones(sum(self.widths)))

    def fields(self) -> Tensor:
        """The basis and the polynomial flows as rows, in the data's units."""
        return self.speed * torch.cat(
            [self.basis.flatten(1), 0.3 * self.polynomial_fields]
        )

    def calibrate(self, flow: Tensor) -> None:
        """Learn the first layer's basis and the features' scales from `flow`."""
        self.speed.copy_(lengths(flow).mean().clamp(min=1e-8))
        unit, speed = self._normalize(flow)
        self.basis.copy_(learn_basis(unit, self.polynomial_fields))
        coefficients, residual = robust_fit(unit, self.basis)
        mask = outlier_mask(residual)
        contrast = (lengths(residual) * speed * mask).sum() / (mask.sum() + 1)
        self.contrast.copy_(self.speed * contrast.clamp(min=0.1))
        scale = (coefficients * speed).square().mean(dim=0).sqrt()
        self.coefficient_scale.copy_(scale.clamp(min=0.2 * scale.max() + 1e-2))
        features, _ = self._features(flow)
        n_form = sum(self.widths[:3])  # a shift would spoil motion's change of sign
        self.feature_mean[:n_form] = features[:, :n_form].mean(dim=0)
        spread = (features - self.feature_mean).square().mean(dim=0).sqrt()
        self.feature_scale.copy_(spread + 0.05)
        # The products and the coefficients keep their proportions.
        self.feature_scale[: self.pairs.shape[1]] = 1 / 6
        self.feature_scale[n_form : n_form + RANK] = 1

    def _normalize(self, flow: Tensor) -> tuple[Tensor, Tensor]:
        """Return fields of mean length 1, and their speeds relative to the data's."""
        speed = lengths(flow).mean(dim=1, keepdim=True) + 1e-6 * self.speed
        return flow.flatten(2) / speed[:, None], speed / self.speed

    def _features(self, flow: Tensor) -> tuple[Tensor, Tensor]:
        unit, speed = self._normalize(flow)
        coefficients, residual = robust_fit(unit, self.basis)
        mask = outlier_mask(residual)
        masked = residual * mask[:, None]
        moments, affine = describe_region(mask, masked, self.grid)
        first, second = coefficients * speed / self.coefficient_scale, affine * speed
        first_speed = first.norm(dim=1, keepdim=True) + 1e-3
        direction = first / first_speed
        inside = masked @ self.flow_terms.T
        outside = residual @ self.flow_terms.T - inside
        features = [
            direction[:, self.pairs[0]] * direction[:, self.pairs[1]],
            first_speed.log(),
            moments,
            (second.norm(dim=1, keepdim=True) + 1e-3).log(),
            (speed + 1e-3).log(),
            mask @ self.mask_terms.T / mask.shape[1],
            first,
            second,
            torch.cat([inside, outside], 1).flatten(1) * (speed / mask.shape[1]),
        ]
        return torch.cat(features, dim=1), mask

    @torch.no_grad()
    def forward(self, flow: Tensor) -> Layers:
        features, mask = self._features(flow)
        features = (features - self.feature_mean) / self.feature_scale
        totals = sum_by_layer(lengths(flow), mask.round()).T
        parts = features.split(self.widths, dim=1)
        return Layers(*parts, mask, totals)  # type: ignore[call-arg]

    def mask_moments(self, layers: Layers) -> Tensor:
        """The mask's mean products with `mask_terms`, before they were scaled."""
        place = slice(sum(self.widths[:2]), sum(self.widths[:3]))
        return layers.mask_detail * self.feature_scale[place] + self.feature_mean[place]
