"""From importances to disentanglement and completeness, and their bootstrap."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from rofl_sk._arrays import list_names
from rofl_sk.metrics._dci_result import SCORES
from rofl_sk.metrics._importance import concentration
from rofl_sk.metrics._moments import (
    center_observed,
    column_means,
    divide,
    mean_of_defined,
)

_BOOTSTRAP_GROUPS = 256


class Concentrations(NamedTuple):
    """Eq. 17 and 18 of Vafaii et al. (2023): the two means, then their terms."""

    disentanglement: float
    completeness: float
    by_latent: np.ndarray
    by_factor: np.ndarray


def concentrations(
    importances: np.ndarray, latents: np.ndarray, factors: np.ndarray, weighted: bool
) -> Concentrations:
    """Score importances (n_latents, n_factors), given masks of what counts."""
    by_latent = concentration(importances[:, factors], axis=1)
    by_factor = concentration(importances[latents], axis=0)
    weights = importances[:, factors].sum(axis=1) if weighted else None
    means = mean_of_defined(by_latent, weights), mean_of_defined(by_factor)
    return Concentrations(*means, by_latent, by_factor)


def resampled_moments(
    Z: np.ndarray,
    G: np.ndarray,
    residuals: np.ndarray,
    n_resamples: int,
    rng: np.random.RandomState,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield R², then var(z), cov(z, e) and var(g), for each bootstrap resample.

    The rows are dealt at random into groups, whose sums are taken once. Resampling the
    groups has the variance of resampling the rows, and needs no further pass over `Z`.
    """
    groups = np.array_split(rng.permutation(len(Z)), min(len(Z), _BOOTSTRAP_GROUPS))
    mean, centered = column_means(Z), center_observed(G)[0]

    def sums(rows: np.ndarray) -> list[np.ndarray]:
        z, g, e = Z[rows] - mean, centered[rows], residuals[rows]
        return [*(a.sum(axis=0) for a in (z, z**2, g, g**2, e, e**2)), z.T @ e]

    totals = [np.array(kind) for kind in zip(*map(sums, groups), strict=True)]
    sizes = np.array([len(rows) for rows in groups])
    for _ in range(n_resamples):
        counts = rng.multinomial(len(groups), np.full(len(groups), 1 / len(groups)))
        weights = counts / (counts @ sizes)
        z, zz, g, gg, e, ee, ze = (np.tensordot(weights, t, axes=1) for t in totals)
        variances = np.where(gg - g**2 > 1e-12 * gg, gg - g**2, 0.0)
        r2 = 1 - divide(ee, variances)
        yield r2, (zz - z**2)[:, None], ze - np.outer(z, e), variances


def explain_undefined(
    importances: np.ndarray, latents: np.ndarray, factors: np.ndarray, names: pd.Index
) -> dict[str, str]:
    """Give the gravest reason, which is the last, for each score that has one."""
    reasons = {}
    if not factors.all():
        reasons = dict.fromkeys(
            SCORES,
            "Constant factors have no R² and are left out of every score: "
            f"{list_names(names[~factors])}.",
        )
    if (unread := importances.sum(axis=0) == 0).any():
        reasons["completeness"] = (
            "Completeness is undefined for factors to which no latent is "
            f"important: {list_names(names[unread])}."
        )
    if unread[factors].all():
        reasons["disentanglement"] = (
            "Disentanglement is undefined: no latent is important to any factor."
        )
    if factors.sum() < 2:
        reasons["disentanglement"] = (
            "Disentanglement is undefined with only one factor that varies."
        )
    if latents.sum() < 2:
        reasons["completeness"] = (
            "Completeness is undefined with fewer than two latents."
        )
    return reasons
