"""How much of a response repeats, and so how well any model could predict it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._arrays import column_names, list_names
from rofl_sk._moments import divide, observed_mean, observed_variance
from rofl_sk._reporting import warn_undefined
from rofl_sk._responses import read_responses


class Repeats(NamedTuple):
    """What the repeats of each bin tell, as arrays of shape (n_bins, n_neurons)."""

    mean: np.ndarray
    counts: np.ndarray
    noise: np.ndarray  # the variance of `mean`
    n_free: np.ndarray  # behind the bin's own estimate of that


def pool_repeats(
    Y: np.ndarray, bins: np.ndarray, repeats: np.ndarray, typical: Any = True
) -> Repeats:
    """Average rows of responses by their bin, and estimate the noise that is left.

    Each repeat's offset is no noise, since r ignores it. Noise grows with the rate, so
    every bin has its own. One that was shown once takes the mean of the `typical` bins,
    and a neuron that has none of those gets NaN throughout.
    """
    table = pd.DataFrame(Y)
    by_bin = table.groupby(bins)
    mean, counts = by_bin.mean().to_numpy(), by_bin.count().to_numpy()
    residuals = table - np.where(counts > 1, mean, np.nan)[bins]
    by_repeat = residuals.groupby(repeats)
    # An offset takes a degree of freedom. Variances over bins are short of one too.
    kept = 1 - 1 / by_repeat.transform("count")
    n_free = kept.where(residuals.notna()).groupby(bins).sum().to_numpy()
    n_free = n_free * (1 - 1 / np.maximum(counts, 1))
    n_free /= 1 - 1 / np.maximum((counts > 1).sum(axis=0), 2)
    squares = ((residuals - by_repeat.transform("mean")) ** 2).groupby(bins).sum()
    variances = divide(squares.to_numpy(), n_free)
    usual = observed_mean(np.where(np.reshape(typical, (-1, 1)), variances, np.nan), 0)
    noise = divide(np.where(n_free > 0, variances, usual), counts)
    noise[:, (np.isnan(noise) & (counts > 0)).any(axis=0)] = np.nan
    return Repeats(mean, counts, noise, n_free)


def ceiling_and_reasons(
    repeats: np.ndarray, names: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Return each neuron's noise ceiling, and why any is NaN."""
    repeat, bins = np.indices(repeats.shape[:2]).reshape(2, -1)
    pooled = pool_repeats(np.concatenate(repeats), bins, repeat)
    share = 1 - divide(observed_mean(pooled.noise, 0), observed_variance(pooled.mean))
    repeated = (pooled.counts > 1).any(axis=0)
    causes = {
        "with fewer than two repeats": ~repeated,
        "whose reliability is not positive": repeated & ~(share > 0),
    }
    reasons = [
        f"The noise ceiling is undefined for neurons {cause}: {list_names(names[bad])}."
        for cause, bad in causes.items()
        if bad.any()
    ]
    return np.sqrt(np.where(share > 0, share, np.nan)), reasons


def noise_ceiling(repeats: ArrayLike) -> np.ndarray:
    r"""Estimate the highest r that a model can reach with each neuron's mean response.

    This is the square root of the explainable share of the mean's variance,

    .. math:: \frac{N \operatorname{var}(\bar y) - \frac{1}{N} \sum_n
              \operatorname{var}(y_n)}{(N - 1) \operatorname{var}(\bar y)},

    for :math:`N` repeats :math:`y_n`. Where bins are missing, each bin counts the
    repeats that it has, and a bin with only one takes the mean noise of the others.

    Parameters
    ----------
    repeats : array-like of shape (n_repeats, n_bins, n_neurons)
        Responses to repeats of one stimulus, with NaN or a mask where there is none.

    Returns
    -------
    ndarray of shape (n_neurons,)
        From 0 to 1. NaN, with a warning, for a neuron that has one repeat or whose
        explainable share is not positive.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.metrics import noise_ceiling
    >>> rng = np.random.default_rng(0)
    >>> repeats = rng.normal(size=(5000, 1)) + 1.5 * rng.normal(size=(4, 5000, 1))
    >>> noise_ceiling(repeats).round(1)
    array([0.8])
    """
    Y = read_responses(repeats, "repeats")
    if Y.ndim != 3:
        raise ValueError(
            f"repeats must have shape (n_repeats, n_bins, n_neurons); got {Y.shape}."
        )
    names = column_names(repeats, Y.shape[2]).to_numpy()
    ceiling, reasons = ceiling_and_reasons(Y, names)
    warn_undefined(reasons)
    return ceiling
