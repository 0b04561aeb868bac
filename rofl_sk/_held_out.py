"""Scores of cross-validated predictions, and their noise ceiling.

Here a *unit* is one time bin of one stimulus, over which repeats are averaged: a bin of
the PSTH, not a neuron. A *pass* is one presentation of the stimuli.

Each fold gives sums over its units, and a score is a ratio of the folds' totals.
Responses and predictions are centred within the fold, so that slow drift between folds
does not count. A contiguous fold is detrended too, since the training data on either
side would predict its trend. A fold that is too small for a mean of its own takes that
of all the stimuli.

Pooled predictions give a negatively biased r, for two reasons: the training mean moves
away from the held-out response, and the slope is steepest when the held-out response
opposes it. So each fold's predictions are centred, and scaled by their SD over all the
stimuli. Neither step sees a held-out response.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, sparse, stats
from scipy.special import xlogy
from sklearn.utils import gen_batches

from rofl_sk._moments import divide

Sums = dict[str, np.ndarray]
"""Named sums over a fold, whose last axis is the neurons. They add over folds.

With y the centred mean response to a unit, and p the scaled prediction of it:

yy, py, pp, error
    The products of y and p, and the squared error of the unscaled prediction.
noise, noise_py, noise_pp
    What the differences between repeats add to those products.
variances, n_variances, n_single
    The variance of one showing, its weight, and the units that have no other showing.
n_between, n_free, loads, squared_loads, spans
    What the F-test needs: degrees of freedom between and within units, the units' parts
    of the noise for Satterthwaite's rule, and `_span` weighted by ``n_free``.
n_bins, spikes, likelihood
    Of single bins: their number, their sum and their Poisson log-likelihood.
"""

OF_REPEATS = "of repeats: "
"""The prefix of sums that leave out the stimuli which were shown once."""

_CHANCE = 0.01  # how often a neuron that is all noise gets a ceiling
_BLOCK_VALUES = 2**21
_ROUNDING = 1e-12


class Showings(NamedTuple):
    """The labels of each bin. Bins with the same `unit` are repeats."""

    stimulus: np.ndarray
    unit: np.ndarray  # a stimulus, and the number of bins since its onset
    passes: np.ndarray  # how often it had been shown before


def summing(labels: np.ndarray) -> sparse.csr_array:
    """Return the matrix that sums the rows of each label."""
    n = len(labels)
    return sparse.csr_array((np.ones(n), (labels, np.arange(n))))


def mean_by(total: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Average what is not NaN, over the rows that a `summing` matrix gathers."""
    return divide(total @ np.nan_to_num(values), total @ ~np.isnan(values))


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with 0 where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


class _Means:
    """Trial averages over the rows of a `Pool`, for neurons with missing repeats."""

    def __init__(self, pool: "Pool", Y: np.ndarray) -> None:
        self.pool, self.observed = pool, ~np.isnan(Y)
        self.counts = pool.by_unit @ self.observed
        self.weights = np.minimum(self.counts / pool.usual_count, 1)
        self.total = self.weights.sum(axis=0)
        self.tested = self.weights * pool.is_tested[:, None]
        self.repeated = self.weights * (self.counts > 1)
        # What is removed, as columns that are orthonormal under the weights.
        self.trends = [_ratio(np.ones_like(self.weights), np.sqrt(self.total))]
        if pool.time is not None:
            slope = self._remove_trends(pool.time[:, None])
            self.trends.append(
                _ratio(slope, np.sqrt(np.sum(self.weights * slope**2, 0)))
            )
        self.of_mean = _ratio(1.0 * (self.counts > 1), self.counts * (self.counts - 1))

    def _remove_trends(self, values: np.ndarray) -> np.ndarray:
        for trend in self.trends:
            values = values - trend * np.sum(self.weights * trend * values, axis=0)
        return values

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the centred mean of each unit, and each row's departure from it."""
        # Starting from one of the values leaves exact zeros if they are all the same.
        origin = values[self.observed.argmax(axis=0), np.arange(values.shape[1])]
        values = np.where(self.observed, values - origin, 0)
        means = _ratio(self.pool.by_unit @ values, self.counts)
        residuals = (values - means[self.pool.unit]) * self.observed
        return self._remove_trends(means), residuals

    def noise(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Estimate from residuals what noise adds to the products of centred means.

        Centring removes what a whole pass shares, such as drift or a trial's offset,
        so that is no noise (Schoppe et al. 2016).
        """
        pool = self.pool
        noise = (self.weights * self.of_mean * (pool.by_unit @ (a * b))).sum(axis=0)
        for trend in self.trends:
            load = (trend * self.weights * np.sqrt(self.of_mean))[pool.unit]
            noise -= np.sum(
                (pool.by_pass @ (load * a)) * (pool.by_pass @ (load * b)), 0
            )
        return noise

    @property
    def share(self) -> np.ndarray:
        """The test rows' part of the pool."""
        return _ratio(self.tested.sum(axis=0), self.total)


class Pool:
    """A fold's test bins, and the wider set of bins over which they are centred.

    Parameters
    ----------
    showings : Showings
        Of all the bins.
    bins, test : ndarray of bool
        The pool, and the part of it that is tested.
    is_stretch : bool
        Whether its stimuli follow one another in time.
    """

    def __init__(
        self, showings: Showings, bins: np.ndarray, test: np.ndarray, is_stretch: bool
    ) -> None:
        rows = np.flatnonzero(bins)
        self.rows = rows[np.argsort(showings.passes[rows], kind="stable")]
        self.test = test[self.rows]
        stimulus, self.unit, self.passes = (
            pd.factorize(labels[self.rows])[0] for labels in showings
        )
        self.by_unit, self.by_pass = summing(self.unit), summing(self.passes)
        self.is_tested = self.by_unit @ self.test > 0
        # A unit weighs less if it has few repeats, but not more if it has many.
        self.usual_count = float(np.median(np.bincount(showings.unit)))
        first = np.unique(self.unit, return_index=True)[1]
        self.of_stimulus = 1 / np.bincount(stimulus[first])[stimulus[first], None]
        # Stimuli are numbered in the order of time.
        self.time = 1.0 * showings.stimulus[self.rows[first]] if is_stretch else None

    def _by_block(self, sums: Callable[..., Sums], *arrays: np.ndarray) -> Sums:
        size = max(_BLOCK_VALUES // len(arrays[0]), 1)
        parts = [
            sums(*(array[:, block].astype(np.float64) for array in arrays))
            for block in gen_batches(arrays[0].shape[1], size)
        ]
        return {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}

    def response_sums(self, Y: np.ndarray) -> Sums:
        """Return the sums of the responses alone. `Y` holds the pool's `rows`."""
        return self._by_block(self._response_sums, Y)

    def prediction_sums(self, Y: np.ndarray, P: np.ndarray, spread: np.ndarray) -> Sums:
        """Sum the products with predictions, whose SD over all bins is `spread`."""
        sums = self._by_block(self._prediction_sums, Y, P)
        scale = _ratio(1.0 * (spread > 0), spread)
        for name, power in ("py", 1), ("pp", 2), ("noise_py", 1), ("noise_pp", 2):
            sums[name] *= scale**power
        # A constant prediction has an r of 0, and weighs as much as any other.
        sums["pp"] = np.where(spread > 0, sums["pp"], sums.pop("weight"))
        return sums

    def _response_sums(self, Y: np.ndarray) -> Sums:
        means = _Means(self, Y)
        y, residuals = means.split(Y)
        counted = (means.counts > 1)[self.unit] & means.observed
        offsets = _ratio(self.by_pass @ residuals, self.by_pass @ counted)
        within = (residuals - offsets[self.passes]) * counted
        variances = means.counts * means.of_mean * (self.by_unit @ within**2)
        typical = self.of_stimulus * (means.counts > 1)
        loads = _ratio(means.repeated, means.counts)
        n_free = np.maximum(means.counts - 1, 0).sum(axis=0)
        of_pool = {
            "noise": means.noise(residuals, residuals),
            "variances": (typical * variances).sum(axis=0),
            "n_variances": typical.sum(axis=0),
            "n_single": (means.weights - means.repeated).sum(axis=0),
            "n_between": np.maximum(
                (means.counts > 0).sum(axis=0) - len(means.trends), 0
            ),
            "loads": loads.sum(axis=0),
            "squared_loads": _ratio(loads**2, means.counts - 1).sum(axis=0),
            "n_free": n_free,
            "spans": n_free * _span(within, len(y), n_free),
        }
        spikes = np.where(means.observed & self.test[:, None], Y, 0)
        return {name: means.share * values for name, values in of_pool.items()} | {
            "yy": (means.tested * y**2).sum(axis=0),
            "n_bins": means.observed[self.test].sum(axis=0) * 1.0,
            "spikes": spikes.sum(axis=0),
        }

    def _prediction_sums(self, Y: np.ndarray, P: np.ndarray) -> Sums:
        means = _Means(self, Y)
        (y, y_residuals), (p, p_residuals) = means.split(Y), means.split(P)
        tested = means.observed & self.test[:, None]
        # A spike at a rate of 0 has no likelihood, and nor has any negative rate.
        likelihoods = xlogy(Y, P) - P
        likelihoods[np.isinf(likelihoods)] = np.nan
        return {
            "py": (means.tested * p * y).sum(axis=0),
            "pp": (means.tested * p**2).sum(axis=0),
            "weight": means.tested.sum(axis=0),
            "error": (means.tested * (y - p) ** 2).sum(axis=0),
            "noise_py": means.share * means.noise(p_residuals, y_residuals),
            "noise_pp": means.share * means.noise(p_residuals, p_residuals),
            "likelihood": np.where(tested, likelihoods, 0).sum(axis=0),
        }


def _span(residuals: np.ndarray, length: int, n_free: np.ndarray) -> np.ndarray:
    """Return the autocorrelation time of the noise, in bins (Bartlett 1935).

    It is the sum of the squared autocorrelations, less what chance adds to it. Passes
    of this `length` lie end to end, so a longer lag has fewer pairs within them.
    """
    if not residuals.any():
        return np.ones(residuals.shape[1])
    lags = np.arange(1, 3 * length // 4 + 1)
    size = fft.next_fast_len(len(residuals) + len(lags), real=True)
    products = fft.irfft(abs(fft.rfft(residuals, size, axis=0)) ** 2, size, axis=0)
    squares = _ratio(products[lags], products[0]) ** 2 - _ratio(np.ones(1), n_free)
    return np.maximum(1 + 2 / (1 - lags / length) @ squares, 1)


def spread_of(predictions: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Return each column's SD over the masked bins, or 0 if that is only rounding."""
    step = max(bins.sum() * predictions.shape[1] // _BLOCK_VALUES, 1)
    values = predictions[np.flatnonzero(bins)[::step]].astype(np.float64)
    spread = values.std(axis=0)
    return np.where(spread > _ROUNDING * abs(values).max(axis=0), spread, 0)


def of_repeats(sums: Sums) -> Sums:
    """Return the sums on which a noise ceiling rests."""
    own = {k.removeprefix(OF_REPEATS): v for k, v in sums.items() if OF_REPEATS in k}
    return own or sums


def _noise(sums: Sums) -> np.ndarray:
    """Return the noise power. Units shown once take the others' mean variance."""
    variance = divide(sums["variances"], sums["n_variances"])
    return np.maximum(sums["noise"] + sums["n_single"] * variance, 0)


def is_reliable(sums: Sums) -> np.ndarray:
    """Mask the neurons whose repeats agree better than chance, by an F-test."""
    span = divide(sums["spans"], sums["n_free"])
    n_within = divide(sums["loads"] ** 2, sums["squared_loads"])
    chance = stats.f.isf(_CHANCE, divide(sums["n_between"], span), n_within / span)
    return sums["yy"] > chance * _noise(sums)


def predicted_noise(sums: Sums) -> np.ndarray:
    """Return the share of the differences between repeats that a model predicts."""
    varies = sums["noise_pp"] > _ROUNDING**0.5 * sums["pp"]
    product = sums["noise_pp"] * sums["noise"] * varies
    return np.minimum(_ratio(np.maximum(sums["noise_py"], 0) ** 2, product), 1)


def ceiling_of(sums: Sums, predicted: np.ndarray | float = 0) -> np.ndarray:
    """Return the noise ceiling of r. The `predicted` share of noise is signal."""
    signal = 1 - divide((1 - predicted) * _noise(sums), sums["yy"])
    return np.sqrt(np.where(signal > 0, signal, np.nan))


def scores_of(sums: Sums) -> Sums:
    """Return r, R² and bits per spike, from sums over all the folds."""
    varies = np.where(sums["yy"] > 0, 1, np.nan)
    r = varies * _ratio(sums["py"], np.sqrt(np.maximum(sums["pp"] * sums["yy"], 0)))
    r = np.clip(r, -1, 1)
    spikes = np.where(sums["spikes"] > 0, sums["spikes"], np.nan)
    of_mean = spikes * (np.log(divide(spikes, sums["n_bins"])) - 1)
    return {
        "r": r,
        "r2": 1 - divide(sums["error"], sums["yy"]),
        "bits_per_spike": varies * (sums["likelihood"] - of_mean) / spikes / np.log(2),
    }
