"""Choose each neuron's penalty and rank by cross-validation, and fit its filter.

A closed form guesses the penalty, and the search walks from there while the held-out
deviance falls. It runs in float32 and to a loose tolerance; the final fit does not.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_batches
from sklearn.utils.parallel import Parallel, delayed

from rofl_sk._arrays import list_names
from rofl_sk._reporting import warn
from rofl_sk.metrics._glm import Fits, WhiteLatents
from rofl_sk.metrics._lbfgs import minimize
from rofl_sk.metrics._moments import observed_mean, observed_variance
from rofl_sk.metrics._ridge import principal_axes
from rofl_sk.metrics._time import Folds, usable_folds

BATCH_VALUES = 2**23
"""Neurons are fitted in batches of about this many pairs of a fit and a bin."""

_SEARCH_TOLERANCE, _SEARCH_STEPS = 0.05, 100
_FINAL_TOLERANCE, _FINAL_STEPS = 1e-8, 1000
_TIE = 0.2  # in units of the loss of one bin
_WORTH_A_RANK = 1e-4  # for each bin; responses have unit variance or unit mean


@dataclass(frozen=True)
class _Trial:
    """Fits to each fold of some neurons, with their solutions and held-out losses."""

    fits: Fits
    x: np.ndarray
    loss: np.ndarray

    @classmethod
    def run(cls, fits: Fits, start: np.ndarray) -> "_Trial":
        x = minimize(fits, start, _SEARCH_STEPS)[0]
        return cls(fits, x, fits.held_loss(x))

    def take(self, which: np.ndarray) -> "_Trial":
        return _Trial(self.fits.take(which), self.x[which], self.loss[which])

    def total(self, values: np.ndarray) -> np.ndarray:
        """Give each fit the sum of `values` over its neuron's folds."""
        return np.bincount(self.fits.neuron, values)[self.fits.neuron]

    def tie(self) -> np.ndarray:
        """Return the difference in the total loss that is too small to count."""
        return _TIE * self.total(self.loss) / self.total(self.fits.held.sum(axis=1))

    def beats(self, simpler: "_Trial") -> np.ndarray:
        """Tell whether a fit of higher rank has earned it."""
        margin = self.tie() + _WORTH_A_RANK * self.total(self.fits.held.sum(axis=1))
        return self.total(simpler.loss - self.loss) > margin


def _guess(
    fits: Fits, x: np.ndarray, alphas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each fit's best column of `alphas`, and the kernel to add to x.

    They have the most evidence, if the errors are Gaussian and the components are
    independent in time. A penalty that flattens every component is no place to start
    from, because its neighbours tie with it.
    """
    latents, n = fits.latents, fits.n_train[:, None]
    noise, products = fits.unexplained(x)
    evidence, kernels = [], []
    for alpha in alphas.T:
        stiffness = (alpha[:, None] + 1e-12 * latents.variances) / latents.variances
        gains = products / (n + stiffness)[:, None] @ products.mT
        kernels.append(np.linalg.eigh(gains).eigenvectors[..., -1])
        curvatures = n * latents.filtered_variances(kernels[-1])
        gain = np.vecdot(products.mT, kernels[-1][:, None]) ** 2
        cost = noise[:, None] * np.log1p(curvatures / stiffness)
        evidence.append(np.sum(gain / (curvatures + stiffness) - cost, axis=1))
    mild = np.count_nonzero(alphas < n * latents.variances.max(initial=0), axis=1)
    best = np.minimum(np.argmax(evidence, axis=0), np.maximum(mild - 1, 0))
    return best, np.array(kernels)[best, np.arange(len(best))]


def _with_component(x: np.ndarray, kernels: np.ndarray, fits: Fits) -> np.ndarray:
    return np.hstack([x, kernels, np.zeros((len(x), len(fits.latents.variances)))])


def _walk(trial: _Trial, alphas: np.ndarray, choice: np.ndarray) -> _Trial:
    """Move each neuron's `choice` of penalty while it helps. Ties go to the larger."""
    neuron = trial.fits.neuron
    start = choice[neuron]
    for direction in 1, -1:
        moving = np.flatnonzero(choice[neuron] == start)
        while True:
            index = choice[neuron[moving]] + direction
            inside = (index >= 0) & (index < alphas.shape[1])
            if not inside.any():
                break
            moving, index = moving[inside], index[inside]
            old = trial.take(moving)
            alpha = alphas[old.fits.neuron, index]
            new = _Trial.run(replace(old.fits, alpha=alpha), old.x)
            better = old.total(new.loss - old.loss) <= direction * old.tie()
            moving = moving[better]
            choice[neuron[moving]] = index[better]
            trial.x[moving], trial.loss[moving] = new.x[better], new.loss[better]
    return replace(
        trial, fits=replace(trial.fits, alpha=alphas[neuron, choice[neuron]])
    )


def _raise_rank(trial: _Trial) -> _Trial | None:
    """Add a component, for the neurons that gain by it on one fold and then on all."""
    _, first, owner = np.unique(
        trial.fits.neuron, return_index=True, return_inverse=True
    )
    scout = trial.take(first)
    kernels = _guess(scout.fits, scout.x, scout.fits.alpha[:, None])[1]
    start = _with_component(trial.x, kernels[owner], trial.fits)
    promising = _Trial.run(scout.fits, start[first]).beats(scout)[owner]
    if not promising.any():
        return None
    old = trial.take(promising)
    new = _Trial.run(old.fits, start[promising])
    return new.take(new.beats(old)) if new.beats(old).any() else None


def _search(
    latents: WhiteLatents,
    Y: np.ndarray,
    alphas: np.ndarray,
    poisson: bool,
    max_rank: int,
    make_folds: Callable[[np.ndarray], Folds],
) -> list[tuple[int, np.ndarray] | None]:
    """Return each neuron's column of `alphas` and a rough fit, if it has folds."""
    observed = np.ascontiguousarray(~np.isnan(Y.T))
    folds = [
        (j, train, held)
        for j, (bins, y) in enumerate(zip(observed, Y.T.copy(), strict=True))
        for train, held in usable_folds(make_folds(bins), bins)
        if np.ptp(y[train])
    ]
    if not folds:
        return [None] * len(observed)
    whole = _on_all_bins(latents, Y, poisson, _SEARCH_TOLERANCE)
    x = np.zeros((len(observed), 1 + len(latents.lags) + len(latents.variances)))
    choice, x[:, 1 : 1 + len(latents.lags)] = _guess(whole, x, alphas)
    rough = {j: x[j] for j, _, _ in folds}

    trial = None
    if alphas.shape[1] > 1 or max_rank > 1:
        fits = Fits.of(latents, Y, poisson, _SEARCH_TOLERANCE, folds)
        fits = replace(fits, alpha=alphas[fits.neuron, choice[fits.neuron]])
        trial = _Trial.run(fits, x[fits.neuron])
    for rank in range(1, max_rank + 1):
        if trial is None:
            break
        trial = _walk(trial, alphas, choice)
        rough |= zip(trial.fits.neuron, trial.x, strict=True)
        trial = _raise_rank(trial) if rank < max_rank else None
    return [(choice[j], rough[j]) if j in rough else None for j in range(len(x))]


def _on_all_bins(
    latents: WhiteLatents, Y: np.ndarray, poisson: bool, tolerance: float
) -> Fits:
    masks = [(j, bins, bins) for j, bins in enumerate(~np.isnan(Y.T))]
    return Fits.of(latents, Y, poisson, tolerance, masks)


def _batches(neurons: np.ndarray, n_values: int) -> list[np.ndarray]:
    size = max(BATCH_VALUES // n_values, 1)
    parts = gen_batches(len(neurons), size) if len(neurons) else []
    return [neurons[part] for part in parts]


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
    mean, variance = observed_mean(Y, axis=0), observed_variance(Y)
    center, scale = (0 * mean, mean) if poisson else (mean, np.sqrt(variance))
    per_fit = len(Z) + 32 * (Z.shape[1] + len(lags) ** 2)
    parallel, axes = Parallel(n_jobs, prefer="threads"), principal_axes(Z)
    max_rank = min(max_rank, len(lags), max(len(axes[1]), 1))

    def standardized(neurons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the responses in the units of `Fits`, and the penalties to match."""
        units = scale[neurons, None] if poisson else np.ones((len(neurons), 1))
        return (Y[:, neurons] - center[neurons]) / scale[neurons], alphas / units

    varied = np.flatnonzero(variance > 0)
    n_folds = len(make_folds(np.ones(len(Z), dtype=bool)))
    latents = WhiteLatents(Z, *axes, lags, np.float32)
    parts = parallel(
        delayed(_search)(latents, *standardized(batch), poisson, max_rank, make_folds)
        for batch in _batches(varied, n_folds * per_fit)
    )
    found = dict(zip(varied, [fit for part in parts for fit in part], strict=True))
    del latents  # before its float64 twin is made
    latents = WhiteLatents(Z, *axes, lags, np.float64)

    filters = np.zeros((len(mean), len(lags), Z.shape[1]))
    offsets, chosen = np.zeros(len(mean)), np.full(len(mean), np.nan)
    ranks = np.zeros(len(mean), dtype=np.intp)
    for j, fit in found.items():
        if fit is not None:
            chosen[j], ranks[j] = (
                alphas[fit[0]],
                latents.split(fit[1][None])[0].shape[1],
            )

    def refit(neurons: np.ndarray) -> np.ndarray:
        choice, start = map(np.array, zip(*map(found.get, neurons), strict=True))
        responses, penalties = standardized(neurons)
        fits = _on_all_bins(latents, responses, poisson, _FINAL_TOLERANCE)
        fits = replace(fits, alpha=penalties[fits.neuron, choice])
        x, unfinished = minimize(fits, start, _FINAL_STEPS)
        kernels, weights = latents.split(x)
        filters[neurons] = kernels.mT @ (weights @ latents.projection.T)
        offsets[neurons] = x[:, 0]
        return neurons[unfinished]

    unfinished = parallel(
        delayed(refit)(batch)
        for rank in range(1, max_rank + 1)
        for batch in _batches(np.flatnonzero(ranks == rank), 2 * rank * per_fit)
    )
    if names := list_names(j for part in unfinished for j in part):
        warn(
            f"The read-out did not converge for the neurons in columns {names}. Use "
            "larger alphas, or fewer latents.",
            ConvergenceWarning,
        )
    if poisson:
        with np.errstate(divide="ignore"):  # a silent neuron's rate is 0
            return filters, offsets + np.log(mean), chosen, ranks
    return (
        filters * np.nan_to_num(scale)[:, None, None],
        offsets * scale + mean,
        chosen,
        ranks,
    )
