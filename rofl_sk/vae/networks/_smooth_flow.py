"""Fits of smooth flow, which the fast and the general front end share."""

import numpy as np
import torch
from torch import Tensor

from rofl_sk.vae.networks._layers import outer


def polynomials(size: int, degree: int) -> Tensor:
    """Products of Legendre polynomials in x and y, of shape (n_terms, n_pixels).

    Each has a mean square near 1, and they are ordered by total degree.
    """
    centres = (2 * np.arange(size) + 1) / size - 1
    p = np.polynomial.legendre.legvander(centres, degree).T
    p *= np.sqrt(2 * np.arange(degree + 1) + 1)[:, None]
    terms = [np.outer(p[i], p[t - i]) for t in range(degree + 1) for i in range(t + 1)]
    return torch.tensor(np.array(terms), dtype=torch.float32).flatten(1)


def monomials(size: int) -> Tensor:
    """The pixels' 1, x, y, x², xy and y², of shape (6, n_pixels)."""
    x = ((2 * torch.arange(size) + 1) / size - 1).repeat(size)
    y = x.view(size, size).T.flatten()
    return torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y])


def fit_basis(flow: Tensor, coefficients: Tensor, weights: Tensor) -> Tensor:
    """Return the basis (k, 2, n_pixels) that best gives `flow` from `coefficients`.

    It is least squares at each pixel, with `weights` (n, n_pixels), all in float64.
    """
    k = coefficients.shape[1]
    normal = (weights.T @ outer(coefficients, coefficients)).view(-1, k, k)
    right = torch.einsum("ncp,nk->pkc", flow * weights[:, None], coefficients)
    return torch.linalg.solve(normal + 1e-4 * torch.eye(k), right).permute(1, 2, 0)


def robust_fit(flow: Tensor, basis: Tensor, n_iter: int = 4) -> tuple[Tensor, Tensor]:
    """Fit `flow` (n, 2, n_pixels) with `basis` (k, 2, n_pixels), ignoring outliers.

    This is reweighted least squares with Geman-McClure weights, whose scale is the
    geometric mean of the squared residuals. Both inputs are of order 1. Returns the
    coefficients (n, k) and the residual flow.
    """
    k, _, n_pixels = basis.shape
    rows = basis.flatten(1)
    gram = (basis[:, None] * basis).sum(dim=2).flatten(0, 1)
    ridge = 1e-6 * n_pixels * torch.eye(k, dtype=flow.dtype, device=flow.device)

    def subtract(coefficients: Tensor) -> Tensor:
        return torch.addmm(flow.flatten(1), coefficients, rows, alpha=-1).view_as(flow)

    coefficients = flow.flatten(1) @ rows.T / n_pixels
    for _ in range(n_iter):
        residual = subtract(coefficients)
        rx, ry = residual.unbind(1)
        squares = (rx * rx).addcmul_(ry, ry).add_(1e-8)
        scale = squares.log().mean(dim=1, keepdim=True).exp()
        weights = torch.div(scale, squares.add_(scale)).square_()
        normal = (weights @ gram.T).view(-1, k, k) + ridge
        # Solving for the correction keeps rounding errors as small as the residual.
        right = residual.mul_(weights[:, None]).flatten(1) @ rows.T
        coefficients = coefficients + torch.linalg.solve_ex(normal, right).result
    return coefficients, subtract(coefficients)


def describe_region(
    mask: Tensor, masked: Tensor, grid: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the moments (n, 6) of `mask` and the affine fit (n, 6) of the flow on it.

    `masked` (n, 2, n_pixels) is the flow times the mask, and `grid` is the `monomials`.
    """
    sums = mask @ grid.T
    area = sums[:, :1] + 1e-3
    _, x, y, xx, xy, yy = (sums / area).split(1, dim=1)
    pixel = 1 / (3 * mask.shape[1])  # a single pixel's variance
    xx, xy, yy = xx - x * x + pixel, xy - x * y, yy - y * y + pixel
    mean, along_x, along_y = (masked @ grid[:3].T / area[:, None]).unbind(2)
    along_x, along_y = along_x - mean * x, along_y - mean * y
    determinant = xx * yy - xy * xy
    slope_x = (yy * along_x - xy * along_y) / determinant
    slope_y = (xx * along_y - xy * along_x) / determinant
    moments = [x, y, area.log1p(), xx.log(), yy.log(), xy / (xx * yy).sqrt()]
    return torch.cat(moments, 1), torch.cat([mean, slope_x / 2, slope_y / 2], 1)
