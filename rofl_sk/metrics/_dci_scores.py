"""From a probe's residuals to the three scores, and their bootstrap."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from rofl_sk._arrays import list_names
from rofl_sk._moments import (
    center_observed,
    centered_blocks,
    column_means,
    column_variances,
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


def balanced_skill(codes: np.ndarray, predicted: np.ndarray) -> float:
    """The balanced accuracy, rescaled so that any guessing gives 0 and no error 1."""
    classes = codes.astype(int)
    counts = np.bincount(classes)
    recalls = np.bincount(classes, codes == predicted)[counts > 0] / counts[counts > 0]
    return (recalls.sum() - 1) / (len(recalls) - 1) if len(recalls) > 1 else np.nan


def factor_scores(
    G: np.ndarray, predictions: np.ndarray, categorical: Iterable[int]
) -> np.ndarray:
    """Return each factor's R² or, if it is `categorical`, its `balanced_skill`."""
    errors = np.mean((G - predictions) ** 2, axis=0)
    scores = 1 - divide(errors, center_observed(G)[0].var(axis=0))
    for j in categorical:
        scores[j] = balanced_skill(G[:, j], predictions[:, j])
    return scores


def correlation_ratios(Z: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return η: the root of the share of each latent's variance between classes."""
    classes, mean = codes.astype(int), column_means(Z)
    counts = np.bincount(classes)
    if np.count_nonzero(counts) < 2:
        return np.full(Z.shape[1], np.nan)
    sums = np.zeros((len(counts), Z.shape[1]))
    for index, block in centered_blocks(Z, mean):
        sums += (classes[index] == np.arange(len(counts))[:, None]) @ block
    between = (sums**2 / np.maximum(counts, 1)[:, None]).sum(axis=0) / len(Z)
    return np.sqrt(divide(between, column_variances(Z, mean))).clip(0, 1)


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


def resample_rows(
    G: np.ndarray,
    predictions: np.ndarray,
    categorical: Collection[int],
    n_resamples: int,
    rng: np.random.RandomState,
) -> pd.DataFrame:
    """Do as `score_resamples` where some factors have classes, and so no moments."""
    draws = (rng.randint(len(G), size=len(G)) for _ in range(n_resamples))
    scores = (factor_scores(G[rows], predictions[rows], categorical) for rows in draws)
    means = list(map(mean_of_defined, scores))
    return pd.DataFrame({"informativeness": means}).reindex(columns=SCORES)


def explain_undefined(
    importances: np.ndarray, latents: np.ndarray, factors: np.ndarray, names: pd.Index
) -> dict[str, str]:
    """Return the main reason why each undefined score is undefined."""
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
        reasons["completeness"] = reasons["sap"] = (
            "Completeness is undefined with fewer than two latents, and so is SAP."
        )
    return reasons
