"""One Gaussian scale mixture: x = v g, with g ~ N(0, C) and a Rayleigh mixer v."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from rofl_sk.gsm._bessel import bessel_terms


class Precision(NamedTuple):
    """An inverse covariance, in the form that the density needs."""

    factor: np.ndarray  # factor @ factor.T is the inverse of C
    half_log_det: float  # log(det(C) ** -0.5)
    floor: float  # what the noise adds to λ²


def invert(covariance: np.ndarray, noise: np.ndarray) -> Precision:
    """Factorise a covariance (n, n), given each output's noise variance (n,)."""
    cholesky = np.linalg.cholesky(covariance)
    factor = solve_triangular(cholesky, np.eye(len(cholesky)), lower=True).T
    return Precision(
        factor, np.log(np.diag(factor)).sum(), noise @ (factor**2).sum(axis=1)
    )


def energy(x: np.ndarray, precision: Precision) -> np.ndarray:
    """Return λ = sqrt(x' C⁻¹ x + floor) for each row of `x`."""
    white = precision.factor.T @ x.T
    return np.sqrt(np.einsum("ij,ij->j", white, white) + precision.floor)


def log_density_and_weight(
    lam: np.ndarray, n: int, half_log_det: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return log p(x), one factor of S1, and E[1/v² | x], for rows of `n` outputs."""
    order = n / 2 - 1
    log_scaled, ratio = bessel_terms(order, lam)
    constant = half_log_det - n / 2 * np.log(2 * np.pi)
    return constant + log_scaled - lam - order * np.log(lam), ratio / lam


def gain(lam: np.ndarray, n: int) -> np.ndarray:
    """Return E[1/v | x] for rows of `n` outputs with energy `lam`."""
    above, _ = bessel_terms((n - 1) / 2, lam)
    below, _ = bessel_terms(n / 2 - 1, lam)
    return np.exp(above - below) / np.sqrt(lam)
