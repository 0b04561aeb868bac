"""The response, gain and baseline that best explain a neuron's spike counts."""

from typing import NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

LEAST_BASELINE = 0.001  # of the mean count, so that no spike is ever impossible
_MAX_DRIVEN = 1 - LEAST_BASELINE
_MAX_NEWTON_STEPS = 50


class Counts(NamedTuple):
    """Spike counts, pooled over the repeats of each image."""

    means: np.ndarray  # 0 where there is no repeat
    repeats: np.ndarray

    def of(self, neuron: int) -> "Counts":
        """Return one neuron's column."""
        return Counts(self.means[:, neuron], self.repeats[:, neuron])


class Tuning(NamedTuple):
    """A mean count of ``baseline + gain * responses[:, column]``."""

    column: int
    gain: float
    baseline: float

    def predict(self, responses: np.ndarray) -> np.ndarray:
        """Map responses (n_images, n) to mean counts (n_images,)."""
        return self.baseline + self.gain * responses[:, self.column]


def pool_counts(counts: np.ndarray) -> Counts:
    """Pool counts (n_repeats, n_images, n_neurons) that are NaN where missing."""
    repeats = np.count_nonzero(~np.isnan(counts), axis=0)
    return Counts(np.nansum(counts, axis=0) / repeats.clip(1), repeats)


def _driven_fractions(departures: np.ndarray, spikes: np.ndarray) -> np.ndarray:
    """Maximise the Poisson likelihood, Σ spikes log(1 + a departures), for each column.

    Here a is the fraction of spikes that the stimulus drives, and `departures` are the
    responses over their mean, minus 1. The sum is concave, so bracketed Newton steps
    converge.
    """
    low, high = np.zeros(departures.shape[1]), np.full(departures.shape[1], _MAX_DRIVEN)
    high[spikes @ departures <= 0] = 0
    low[spikes @ (departures / (1 + _MAX_DRIVEN * departures)) > 0] = _MAX_DRIVEN
    fractions = (low + high) / 2
    for _ in range(_MAX_NEWTON_STEPS):
        ratios = departures / (1 + fractions * departures)
        slope, bend = spikes @ ratios, spikes @ ratios**2
        low, high = np.where(slope > 0, (fractions, high), (low, fractions))
        guess = fractions + slope / np.maximum(bend, np.finfo(float).tiny)
        guess = np.where((low <= guess) & (guess <= high), guess, (low + high) / 2)
        if np.abs(guess - fractions).max() < 1e-10:
            break
        fractions = guess
    return fractions


def fit_tuning(responses: np.ndarray, counts: Counts) -> Tuning:
    """Choose a column of responses (n_images, n), gain and baseline for one neuron.

    At the peak of the Poisson likelihood the rates add up to the spikes. That leaves
    one number to find for each column: the fraction of spikes that it drives.
    """
    n_trials, spikes = counts.repeats.sum(), counts.means * counts.repeats
    if not n_trials:
        return Tuning(0, np.nan, np.nan)
    mean_count, means = spikes.sum() / n_trials, counts.repeats @ responses / n_trials
    means[means == 0] = 1
    departures, spikes = responses[spikes > 0] / means - 1, spikes[spikes > 0]
    fractions = _driven_fractions(departures, spikes)
    best = int(np.argmax(spikes @ np.log1p(fractions * departures)))
    driven = mean_count * fractions[best]
    return Tuning(best, driven / means[best], mean_count - driven)


class TuningReadOut(RegressorMixin, BaseEstimator):
    """`fit_tuning` as a regressor, from responses (n_images, n) to mean counts."""

    likelihood = "poisson"

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.tuning_ = fit_tuning(X, Counts(y, np.ones(len(y))))
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.tuning_.predict(X)
