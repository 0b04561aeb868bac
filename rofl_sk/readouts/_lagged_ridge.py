"""The public solver of read-outs: it checks plain arrays and picks the method."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import check_cv

from rofl_sk._arrays import FLOATS, as_array, check_numeric
from rofl_sk._memory import check_memory
from rofl_sk._moments import (
    COLUMN_BATCH_VALUES,
    column_means,
    observed_variance,
    row_space,
)
from rofl_sk._responses import check_counts, check_responses, mean_response
from rofl_sk._tables import column_labels
from rofl_sk._trials import (
    Folds,
    check_groups,
    check_lags,
    contiguous_folds,
    folds_from_indices,
    pair_with_latents,
    shift,
    usable_folds,
)
from rofl_sk._validation import check_number, check_option, plain_arguments
from rofl_sk.readouts._glm_fit import BATCH_VALUES, fit_filters
from rofl_sk.readouts._read_out import LaggedReadOut
from rofl_sk.readouts._ridge import default_alphas
from rofl_sk.readouts._ridge_search import fit_best_ridge


@plain_arguments
def lagged_ridge(
    Z: ArrayLike,
    Y: ArrayLike,
    lags: ArrayLike = 0,
    alphas: ArrayLike | None = None,
    *,
    temporal: str = "lag",
    likelihood: str = "gaussian",
    max_rank: int = 3,
    cv: Any = 5,
    groups: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> LaggedReadOut:
    r"""Regress each neuron on earlier latents, with its own lag or kernel and penalty.

    This is the solver of :class:`BrainAlignmentScorer`. For each neuron it minimises

    .. math:: \sum_t d\Big(y_t,\ b + \sum_k W_k \cdot z_{t-k}\Big) + \alpha \|W\|^2,

    where :math:`d` is the squared error or the Poisson deviance under a log link.
    :ref:`alignment` describes the method.

    Parameters
    ----------
    Z : array-like of shape (n_bins, n_latents)
        The latents, in order of time.
    Y : array-like of shape (n_bins, n_neurons) or (n_bins,)
        The responses, with NaN or a mask for missing bins. Repeats, of shape
        (n_repeats, n_bins, n_neurons), are averaged.
    lags : int or sequence of int, default=0
        In bins. Lag k predicts ``Y[t]`` from ``Z[t - k]``.
    alphas : float or sequence of float, default=None
        The candidate penalties. By default they follow the latents' variance.
    temporal : {"lag", "kernel"}, default="lag"
        Whether a neuron takes one of the lags, or a filter over all of them.
    likelihood : {"gaussian", "poisson"}, default="gaussian"
        "poisson" is for spike counts.
    max_rank : int, default=3
        The most time courses that one neuron's filter may mix.
    cv : int, splitter or iterable of (train, validation) indices, default=5
        A number gives contiguous folds, or folds of whole trials with `groups`.
    groups : array-like of shape (n_bins,), default=None
        The trial of each bin. No lag reaches across a change of label.
    n_jobs : int, default=None
        Threads, over sets of neurons.

    Returns
    -------
    LaggedReadOut
        The weights and settings of each neuron, and a `predict` method.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.readouts import lagged_ridge
    >>> Z = np.random.default_rng(0).normal(size=(500, 2))
    >>> fitted = lagged_ridge(Z, np.roll(Z @ [1, -2], 3), lags=range(5))
    >>> fitted.lag, fitted.coef.round(2)
    (array([3]), array([[ 1., -2.]]))
    """
    check_option(temporal, "temporal", ("lag", "kernel"))
    check_option(likelihood, "likelihood", ("gaussian", "poisson"))
    check_number(max_rank, "max_rank", 1, integer=True)
    kernel, poisson = temporal == "kernel", likelihood == "poisson"
    lags, names = check_lags(lags), column_labels(Z)
    Z = check_numeric(Z, "Z", dtype=FLOATS)
    alphas = default_alphas(Z) if alphas is None else _check_alphas(alphas)
    Y = check_responses(Y, len(Z), "Y")
    if poisson:
        check_counts(Y)
    Y = mean_response(Y)
    trials = check_groups(groups, len(Z))
    make_folds = _fold_maker(cv, Z, lags, trials, groups)
    folds = make_folds(np.ones(len(Z), dtype=bool))
    _check_folds(folds, cv, lags, kernel, trials, len(Z))
    _check_size(Z.shape, len(folds), len(lags), Y.shape[1], kernel, poisson)

    basis, latents = row_space(Z) if Z.shape[1] > len(Z) else (None, Z)
    if kernel or (poisson and len(lags) == 1):
        lag = np.full(Y.shape[1], lags[0])
    else:
        # The square root keeps a few large counts from deciding the lag.
        targets = np.sqrt(Y) if poisson else Y
        lag, alpha, coef, offset, validated = fit_best_ridge(
            latents, targets, lags, alphas, trials, make_folds, n_jobs
        )
    if kernel or poisson:
        steps = lags - lags[0] if kernel else np.array([0])
        paired = pair_with_latents(Y, lag, steps[-1], trials)
        coef, offset, alpha, rank = fit_filters(
            latents,
            paired,
            steps,
            np.unique(alphas),
            poisson=poisson,
            max_rank=max_rank,
            make_folds=make_folds,
            n_jobs=n_jobs,
        )
        validated = rank > 0
        validated[rank == 0] = observed_variance(paired[:, rank == 0]) == 0
        lag += steps[np.vecdot(coef, coef).argmax(axis=1)]
        coef = coef if kernel else coef[:, 0]
    else:
        rank = np.isfinite(alpha).astype(np.intp)
    if not validated.any():
        raise ValueError(
            f"Too few bins for the folds: no neuron has more than "
            f"{(~np.isnan(Y)).sum(axis=0).max()} that are not NaN."
        )
    coef = coef if basis is None else coef @ basis.T
    return LaggedReadOut(
        coef, lag, alpha, rank, lags, likelihood, column_means(Z), offset, names
    )


def _check_alphas(alphas: Any) -> np.ndarray:
    values = as_array(alphas, "alphas").ravel().tolist()
    if not values:
        raise ValueError("alphas must hold at least one penalty.")
    return np.array([check_number(a, "Each of alphas", 0) for a in values], np.float64)


def _fold_maker(
    cv: Any, Z: np.ndarray, lags: np.ndarray, trials: np.ndarray | None, groups: Any
) -> Callable[[np.ndarray], Folds]:
    """Return a function from a neuron's mask of observed bins to its folds."""
    if isinstance(cv, Real):
        n_folds, gap = check_number(cv, "cv", 2, integer=True), abs(lags).max()
        return partial(contiguous_folds, n_folds=n_folds, gap=gap, groups=trials)
    folds = folds_from_indices(check_cv(cv).split(Z, None, groups), len(Z))
    return lambda observed: [fold for fold in folds if usable_folds([fold], observed)]


def _check_folds(
    folds: Folds,
    cv: Any,
    lags: np.ndarray,
    kernel: bool,
    trials: np.ndarray | None,
    n_bins: int,
) -> None:
    """Refuse a recording that could not serve every lag even with no bin missing."""
    longest = lags[abs(lags).argmax()]
    reach = max(lags[-1], 0) - min(lags[0], 0) if kernel else longest
    rows = shift(np.ones(n_bins, dtype=bool), reach, trials, False)
    n_usable = len(usable_folds(folds, rows))
    if n_usable < (len(folds) if isinstance(cv, Integral) else 1) or not folds:
        what = "bins" if trials is None else f"bins or trials ({trials.max() + 1})"
        name = cv if isinstance(cv, Integral) else type(cv).__name__
        raise ValueError(
            f"Too few {what} for the folds: n_samples={n_bins}, cv={name} and a "
            f"longest lag of {longest} leave a fold with nothing to train or validate "
            "on. Use fewer folds, shorter lags or more data."
        )


def _check_size(
    shape: tuple[int, ...],
    n_folds: int,
    n_lags: int,
    n_neurons: int,
    kernel: bool,
    poisson: bool,
) -> None:
    (n_bins, n_latents), rank, n_columns = shape, min(shape), n_lags * n_neurons
    if kernel:
        n_values = rank * (5 * rank + n_lags**2) + 2 * n_columns * n_latents
    else:
        at_once = min(n_neurons, -(-COLUMN_BATCH_VALUES // n_bins))
        n_values = (2 * n_folds + 10) * rank * (rank + n_lags * at_once)
        n_values += 4 * n_bins * at_once
    if kernel or poisson:
        n_values += n_bins * (rank + 3 * n_neurons) + 3 * max(
            min(BATCH_VALUES, n_neurons * n_folds * n_bins), n_folds * n_bins
        )
    if n_latents > n_bins:
        n_values += 3 * n_bins * n_latents
    check_memory(
        8 * n_values,
        f"{n_folds:,} folds of {n_latents:,} latents and {n_columns:,} pairs of a "
        "neuron and a lag",
        "Reduce the latents by PCA, or fit fewer neurons at a time.",
    )
