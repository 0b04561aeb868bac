"""The noise ceiling: how well any model could predict a trial-averaged response."""

import numpy as np
from numpy.typing import ArrayLike

from rofl_sk._arrays import list_names
from rofl_sk._held_out import Pool, Showings, ceiling_of
from rofl_sk._reporting import warn_undefined
from rofl_sk._responses import read_responses
from rofl_sk._tables import column_names


def ceiling_and_reasons(
    repeats: np.ndarray, names: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Return each neuron's noise ceiling, and why any is NaN."""
    repeat, bins = np.indices(repeats.shape[:2]).reshape(2, -1)
    everywhere = np.ones(len(bins), bool)
    pool = Pool(Showings(bins, bins, repeat), everywhere, everywhere, False)
    pool.usual_count = 1  # every bin weighs the same, as it does in a plain r
    ceiling = ceiling_of(pool.response_sums(np.concatenate(repeats)))
    repeated = (np.count_nonzero(~np.isnan(repeats), axis=0) > 1).any(axis=0)
    causes = {
        "with fewer than two repeats": ~repeated,
        "whose reliability is not positive": repeated & np.isnan(ceiling),
    }
    reasons = [
        f"The noise ceiling is undefined for neurons {cause}: {list_names(names[bad])}."
        for cause, bad in causes.items()
        if bad.any()
    ]
    return ceiling, reasons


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
