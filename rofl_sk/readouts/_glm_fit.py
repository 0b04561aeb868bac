"""Fit the kernel and Poisson read-outs: in float32, and float64 where that fails."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.parallel import Parallel, delayed

from rofl_sk._arrays import list_names
from rofl_sk._moments import column_means, observed_mean, observed_variance
from rofl_sk._reporting import warn
from rofl_sk._trials import Folds, recorded_together, shift, usable_folds
from rofl_sk.readouts._glm import Fits, WhiteLatents
from rofl_sk.readouts._glm_search import search
from rofl_sk.readouts._lbfgs import minimize
from rofl_sk.readouts._ridge import principal_axes

BATCH_VALUES = 2**24
"""Neurons are fitted in batches of about this many pairs of a fit and a bin."""

_TOLERANCE, _STEPS = 1e-11, 1000

_Filter = tuple[np.ndarray, float, int, int, bool]
"""Weights, drive at the mean latents, index of the penalty, rank, and convergence."""


def _batches(neurons: np.ndarray, n_values: int) -> list[np.ndarray]:
    n_batches = min(len(neurons), -(-len(neurons) * n_values // BATCH_VALUES))
    return np.array_split(neurons, n_batches) if n_batches else []


def _fit_together(
    Z: np.ndarray,
    axes: tuple[np.ndarray, np.ndarray, np.ndarray],
    Y: np.ndarray,
    lags: np.ndarray,
    alphas: np.ndarray,
    poisson: bool,
    max_rank: int,
    folds_of: Callable[[int], Folds],
    n_jobs: int | None,
) -> dict[int, _Filter]:
    """Fit responses in the units of `Fits`, with a row of `alphas` for each."""
    max_rank = min(max_rank, len(lags), max(len(axes[1]), 1))
    per_fit = len(Z) + 32 * (len(axes[1]) + len(lags) ** 2)
    whiten = cache(partial(WhiteLatents, Z, *axes, lags))
    single = whiten(np.float32)

    def choose(batch: np.ndarray) -> dict:
        folds = [folds_of(j) for j in batch]
        chosen = search(single, Y[:, batch], alphas[batch], poisson, max_rank, folds)
        return {batch[j]: choice for j, choice in chosen.items()}

    def refit(batch: np.ndarray) -> dict[int, _Filter]:
        choice, x = map(np.array, zip(*(rough[j] for j in batch), strict=True))
        going = np.arange(len(batch))
        for dtype in np.float32, np.float64:
            fits = Fits.of(whiten(dtype), Y[:, batch[going]], poisson)
            fits = replace(fits, alpha=alphas[batch, choice][going])
            x[going], short, blurred = minimize(fits, x[going], _TOLERANCE, _STEPS)
            unfinished, going = going[short], going[short | blurred]
            if not len(going):
                break
        kernels, weights = single.split(x)
        filters = kernels.mT @ (weights @ single.projection.T)
        return {
            j: (filters[i], x[i, 0], choice[i], ranks[j], i not in unfinished)
            for i, j in enumerate(batch)
        }

    def run(work: Callable, batches: list[np.ndarray]) -> dict:
        parts = Parallel(n_jobs, prefer="threads")(map(delayed(work), batches))
        return {j: value for part in parts for j, value in part.items()}

    per_neuron = max(len(folds_of(0)), 5) * per_fit
    rough = run(choose, _batches(np.arange(Y.shape[1]), per_neuron))
    ranks = {j: single.rank(x) for j, (_, x) in rough.items()}
    batches = [
        batch
        for rank in set(ranks.values())
        for batch in _batches(
            np.array([j for j in ranks if ranks[j] == rank]), 2 * rank * per_fit
        )
    ]
    return run(refit, batches)


def fit_filters(
    Z: np.ndarray,
    Y: np.ndarray,
    lags: np.ndarray,
    alphas: np.ndarray,
    *,
    poisson: bool,
    max_rank: int,
    make_folds: Callable[[np.ndarray], Folds],
    n_jobs: int | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Fit a filter over `lags` to each neuron, at its own penalty and rank.

    Parameters
    ----------
    Z : ndarray of shape (n_bins, n_latents)
        The latents.
    Y : ndarray of shape (n_bins, n_neurons)
        The responses, with NaN for bins that are missing or lack a lag.
    lags, alphas : ndarray
        Both rising, and the lags from 0.
    poisson : bool
        Whether the likelihood is Poisson, with a log link, or Gaussian.
    max_rank : int
        The most components that a filter may have.
    make_folds : callable
        From a neuron's mask of observed bins to its folds.
    n_jobs : int or None
        Threads, over batches of neurons.

    Returns
    -------
    filters : ndarray of shape (n_neurons, n_lags, n_latents)
        The weights.
    offsets : ndarray of shape (n_neurons,)
        The drive at the mean latents.
    alphas, ranks : ndarray of shape (n_neurons,)
        NaN and 0 for a neuron that is constant, or has too few bins for any fold.
    """
    Y = np.asfortranarray(Y)  # all that follows takes a neuron at a time
    observed, n_neurons = ~np.isnan(Y), Y.shape[1]
    mean, spread = observed_mean(Y, axis=0), np.sqrt(observed_variance(Y))
    center, scale = (np.zeros(n_neurons), mean) if poisson else (mean, spread)
    gain = np.ones(n_neurons) if poisson else spread
    with np.errstate(divide="ignore"):  # a silent neuron's rate is 0
        offsets = np.log(mean) if poisson else mean.copy()
    filters = np.zeros((n_neurons, len(lags), Z.shape[1]))
    chosen, ranks = np.full(n_neurons, np.nan), np.zeros(n_neurons, dtype=np.intp)
    unfinished, z_mean = [], column_means(Z)

    def fit_set(neurons: np.ndarray) -> None:
        seen = observed[:, neurons].any(axis=1)
        rows = np.any([shift(seen, k, None, False) for k in range(lags[-1] + 1)], 0)

        @lru_cache(maxsize=1)  # most often, neurons have the same bins
        def folds_on(mask: bytes) -> Folds:
            bins = np.frombuffer(mask, dtype=bool)
            return [(t[rows], v[rows]) for t, v in usable_folds(make_folds(bins), bins)]

        def folds_of(i: int) -> Folds:
            return folds_on(observed[:, neurons[i]].tobytes())

        latents = Z if rows.all() else Z[rows]
        axes = principal_axes(latents)
        moved = z_mean - axes[0]
        responses = Y.T[neurons].compress(rows, axis=1).T
        responses -= center[neurons]
        responses /= scale[neurons]
        penalties = np.outer(gain[neurons] / scale[neurons], alphas)
        fitted = _fit_together(
            latents,
            axes,
            responses,
            lags,
            penalties,
            poisson,
            max_rank,
            folds_of,
            n_jobs,
        )
        for i, (weights, offset, choice, rank, converged) in fitted.items():
            j = neurons[i]
            filters[j], chosen[j], ranks[j] = gain[j] * weights, alphas[choice], rank
            offsets[j] += gain[j] * (offset + weights.sum(axis=0) @ moved)
            if not converged:
                unfinished.append(j)

    for neurons in recorded_together(observed, np.flatnonzero(spread > 0)):
        fit_set(neurons)
    if unfinished:
        warn(
            "The read-out did not converge for the neurons in columns "
            f"{list_names(sorted(unfinished))}. Use larger alphas, or fewer latents.",
            ConvergenceWarning,
        )
    return filters, offsets, chosen, ranks
