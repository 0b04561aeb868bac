"""From a probe's residuals to the three scores, and their bootstrap."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from rofl_sk._arrays import list_names
from rofl_sk._moments import (
    center_observed,
    column_means,
    divide,
    latent_covariances,
    mean_of_defined,
)
from rofl_sk.metrics._dci_result import SCORES
from rofl_sk.metrics._importance import concentration, shuffle_importances

_BOOTSTRAP_GROUPS, _RESAMPLES_AT_ONCE = 256, 100


class Moments(NamedTuple):
    """The population moments of the evaluated rows, for latents z and factors g."""

    squared_errors: np.ndarray  # the mean e², of shape (n_factors,)
    factor_variances: np.ndarray  # (n_factors,)
    latent_variances: np.ndarray  # (n_latents, 1)
    covariances: np.ndarray  # of z with e, (n_latents, n_factors)

    @property
    def varied(self) -> np.ndarray:
        """Which factors are not constant."""
        return self.factor_variances > 0

    @property
    def r2(self) -> np.ndarray:
        return 1 - divide(self.squared_errors, self.factor_variances)

    def importances(self, coef: np.ndarray) -> np.ndarray:
        """Return the exact permutation importances of the probe with these weights."""
        return shuffle_importances(
            coef, self.latent_variances, self.covariances, self.factor_variances
        )


def measure(
    Z: np.ndarray, G: np.ndarray, residuals: np.ndarray
) -> tuple[Moments, np.ndarray]:
    """Return the moments, and Pearson's r of each latent with each factor."""
    variances = center_observed(G)[0].var(axis=0)
    latent_variances, covariances = latent_covariances(Z, np.hstack([G, residuals]))
    latent_variances = latent_variances[:, :1]
    with_factors, with_residuals = np.hsplit(covariances, 2)
    r = divide(with_factors, np.sqrt(latent_variances * variances))
    errors = np.mean(residuals**2, axis=0)
    return Moments(errors, variances, latent_variances, with_residuals), r.clip(-1, 1)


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
) -> Iterator[Moments]:
    """Yield the moments of each bootstrap resample.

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
    chances = np.full(len(groups), 1 / len(groups))
    for batch in gen_batches(n_resamples, _RESAMPLES_AT_ONCE):
        counts = rng.multinomial(len(groups), chances, batch.stop - batch.start)
        weights = counts / (counts @ sizes)[:, None]
        means = (np.tensordot(weights, total, axes=1) for total in totals)
        for z, zz, g, gg, e, ee, ze in zip(*means, strict=True):
            variances = np.where(gg - g**2 > 1e-12 * gg, gg - g**2, 0.0)
            yield Moments(ee, variances, (zz - z**2)[:, None], ze - np.outer(z, e))


def score_resamples(
    resamples: Iterable[Moments],
    coef: np.ndarray | None,
    latents: np.ndarray,
    weighted: bool,
) -> pd.DataFrame:
    """Return the three scores of each resample; only the last if `coef` is None."""

    def scores(moments: Moments) -> tuple[float, ...]:
        if coef is None:
            return np.nan, np.nan, mean_of_defined(moments.r2)
        found = concentrations(
            moments.importances(coef), latents, moments.varied, weighted
        )
        return found.disentanglement, found.completeness, mean_of_defined(moments.r2)

    return pd.DataFrame(map(scores, resamples), columns=SCORES)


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
