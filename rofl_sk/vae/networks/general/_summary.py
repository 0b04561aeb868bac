"""The general network's summary of a field: the dominant motion, and a figure on it.

The figure is wherever the flow departs most from the dominant motion, be that one
object, several or none. Fields have a root mean square speed of 1.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rofl_sk.vae.networks._errors import lengths
from rofl_sk.vae.networks._layers import join, outer
from rofl_sk.vae.networks._smooth_flow import (
    describe_region,
    fit_basis,
    monomials,
    polynomials,
    robust_fit,
)

RANK = 12
"""Number of learned fields that span the dominant motion."""

_FAINT = 0.03  # motion well below this has no direction to speak of


class Summary(NamedTuple):
    """Features (n, n_features). Reversing the flow keeps form, and negates motion."""

    place: Tensor  # the figure's centre
    extent: Tensor  # its area and spread
    figure_form: Tensor
    ground_form: Tensor
    ground_motion: Tensor  # the dominant motion's coefficients
    figure_motion: Tensor  # the affine flow that the figure adds
    mask: Tensor  # (n, n_pixels), from 0 on the background to 1 on the figure


def _typical(values: Tensor) -> Tensor:
    """The geometric mean of each row, which a minority of large values hardly moves."""
    return (values + 1e-12).log_().mean(dim=1, keepdim=True).exp()


def figure_mask(residual: Tensor) -> Tensor:
    """Mark, softly, the residuals that are near the largest and above the noise."""
    squares = torch.addcmul(residual[:, 0].square(), residual[:, 1], residual[:, 1])
    fourth = squares.square()
    peak = fourth.sum(dim=1, keepdim=True) / (squares.sum(dim=1, keepdim=True) + 1e-12)
    threshold = 0.02 * peak + 6 * _typical(squares) + 1e-5
    return fourth.div_(fourth + threshold.square())


def trust(residual: Tensor, floor: float = 0.01) -> Tensor:
    """Return weights (n, 1): the inverse of each field's typical residual."""
    return 1 / (_typical(lengths(residual) + 1e-4) + floor)


def learn_subspace(flow: Tensor, start: Tensor, n_iter: int = 12) -> Tensor:
    """Return RANK fields (RANK, 2, n_pixels) that fit much of `flow` closely.

    Reweighting by each field's typical residual favours a subspace that holds some
    fields exactly over one that holds all of them roughly. The smooth fields in
    `start` begin the search, and make up the rank when the data have less.
    """
    n_pixels = flow.shape[2]
    spare = 1e-3 * start.flatten(1).double() / torch.arange(1, len(start) + 1)[:, None]

    def leading(coefficients: Tensor, fields: Tensor) -> Tensor:
        rows = torch.linalg.qr(coefficients.double()).R @ fields.flatten(1).double()
        axes = torch.linalg.svd(torch.cat([rows, spare]), full_matrices=False).Vh[:RANK]
        axes = F.pad(axes.float(), (0, 0, 0, RANK - len(axes)))
        return axes.unflatten(1, (2, -1)) * n_pixels**0.5

    coefficients, residual = robust_fit(flow, start, 8)
    basis = leading(coefficients * trust(residual, 0.003), start)
    for _ in range(n_iter):
        coefficients, residual = robust_fit(flow, basis)
        c, weight = coefficients.double(), trust(residual, 0.003)
        weights = ((1 - figure_mask(residual)) * weight).square().double()
        basis = leading(c * weight.sqrt(), fit_basis(flow, c, weights))
    return basis


class Summarizer(nn.Module):
    """A fixed figure-ground segmentation. `calibrate` sets it; it has no gradients."""

    grid: Tensor
    smooth_fields: Tensor
    mask_terms: Tensor
    basis: Tensor
    coefficient_scale: Tensor
    figure_mean: Tensor
    figure_scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        terms = polynomials(size, 3)
        smooth = terms[:, None, None] * torch.eye(2)[:, :, None]
        self.register_buffer("grid", monomials(size), persistent=False)
        self.register_buffer("smooth_fields", smooth.flatten(0, 1), persistent=False)
        self.register_buffer("mask_terms", polynomials(size, 4), persistent=False)
        n_figure = 8 + len(self.mask_terms)
        self.n_ground_form, self.n_figure_form = RANK**2 + 1, n_figure + 6**2
        self.register_buffer("basis", torch.zeros(RANK, 2, size * size))
        self.register_buffer("coefficient_scale", torch.ones(RANK))
        self.register_buffer("figure_mean", torch.zeros(n_figure))
        self.register_buffer("figure_scale", torch.ones(n_figure))

    def fields(self) -> Tensor:
        """The basis fields, as rows, of the decoded background and figure."""
        return torch.cat([self.basis, 0.3 * self.smooth_fields]).flatten(1)

    def dominant_motion(self, seen: Summary) -> Tensor:
        """Return the flow (n, 2, n_pixels) that was fitted to the background."""
        rows = (seen.ground_motion * self.coefficient_scale) @ self.basis.flatten(1)
        return rows.unflatten(1, (2, -1))

    def calibrate(self, flow: Tensor) -> None:
        self.basis.copy_(learn_subspace(flow, self.smooth_fields))
        coefficients, figure, _, _ = self._measure(flow)
        scale = coefficients.square().mean(dim=0).sqrt()
        self.coefficient_scale.copy_(scale.clamp(min=0.2 * scale.max() + 0.01))
        self.figure_mean.copy_(figure.mean(dim=0))
        self.figure_scale.copy_(figure.std(dim=0, correction=0) + 0.05)

    def _measure(self, flow: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        coefficients, residual = robust_fit(flow, self.basis, 5)
        mask = figure_mask(residual)
        moments, affine = describe_region(mask, residual.mul_(mask[:, None]), self.grid)
        speeds = [v.norm(dim=1, keepdim=True) + _FAINT for v in (affine, coefficients)]
        outline = mask @ self.mask_terms.T / mask.shape[1]
        return coefficients, join(moments, join(*speeds).log(), outline), affine, mask

    @torch.no_grad()
    def forward(self, flow: Tensor) -> Summary:
        coefficients, figure, affine, mask = self._measure(flow)
        ground = coefficients / self.coefficient_scale
        figure = (figure - self.figure_mean) / self.figure_scale
        a, b = (v / (v.norm(dim=1, keepdim=True) + _FAINT) for v in (ground, affine))
        return Summary(
            place=figure[:, :2],
            extent=figure[:, 2:6],
            figure_form=join(figure, 4 * outer(b, b)),
            ground_form=join(figure[:, 7:8], 4 * outer(a, a)),
            ground_motion=ground,
            figure_motion=affine,
            mask=mask,
        )
