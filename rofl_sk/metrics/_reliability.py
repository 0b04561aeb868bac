"""How much of a response repeats, and so how well any model could predict it."""

import numpy as np
from numpy.typing import ArrayLike

from rofl_sk._arrays import list_names
from rofl_sk.metrics._base import column_names, warn_undefined
from rofl_sk.metrics._moments import divide, observed_mean, observed_variance
from rofl_sk.metrics._responses import read_responses


def noise_in_mean(noise: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return what is left of the noise's variance in means of `counts` repeats."""
    return noise * observed_mean(divide(np.ones(1), counts), axis=0)


def ceiling_and_reasons(
    repeats: np.ndarray, names: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Return each neuron's noise ceiling, and why any is NaN."""
    counts = np.count_nonzero(~np.isnan(repeats), axis=0)
    mean = observed_mean(repeats, axis=0)
    residuals = np.where(counts > 1, repeats - mean, np.nan)
    residuals -= observed_mean(residuals, axis=1)[:, None]
    n_free = np.maximum(counts - 1, 0).sum(axis=0)
    noise = divide(np.nansum(residuals**2, axis=(0, 1)), n_free)
    share = 1 - divide(noise_in_mean(noise, counts), observed_variance(mean))
    causes = {
        "with fewer than two repeats": n_free == 0,
        "whose reliability is not positive": (n_free > 0) & ~(share > 0),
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

    for :math:`N` repeats :math:`y_n`. Where bins are missing, the noise is pooled over
    bins, and each bin counts the repeats that it has.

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
