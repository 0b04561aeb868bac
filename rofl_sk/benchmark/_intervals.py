"""The mean score of neurons that may share their noise, and its uncertainty."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np
from scipy import stats

_NUDGE = 1e-6


class Estimate(NamedTuple):
    """A mean with its standard error, and the degrees of freedom of that."""

    mean: float
    error: float
    n_free: float

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return the bounds from Student's t."""
        margin = self.error * stats.t.isf((1 - level) / 2, self.n_free)
        return self.mean - margin, self.mean + margin

    def p(self) -> float:
        """Test, on both sides, whether the mean is 0."""
        if not self.error > 0:
            return np.nan
        return 2 * stats.t.sf(abs(self.mean) / self.error, self.n_free)


class Scores(NamedTuple):
    """Each neuron's score, and each fold's influence on it (n_folds, n_neurons)."""

    values: np.ndarray
    influences: np.ndarray

    def less(self, other: Self) -> "Scores":
        """Return the paired differences."""
        return Scores(self.values - other.values, self.influences - other.influences)

    def estimate(self) -> Estimate:
        """Average the neurons that have a score.

        The variance across neurons misses the errors that they share (noise
        correlations). Those show as covariance between the neurons' `influences`, as in
        the infinitesimal jackknife. Folds also share their training data, for which
        Nadeau and Bengio's (2003) factor corrects.
        """
        defined = ~np.isnan(self.values)
        values = self.values[defined]
        influences = np.nan_to_num(self.influences[:, defined])
        n, k = len(values), len(influences)
        if n < 2:
            return Estimate(values[0] if n else np.nan, np.nan, np.nan)
        own, shared = values.var(ddof=1) / n, 0.0
        if k > 1:
            between_pairs = np.sum(influences.sum(axis=1) ** 2) - np.sum(influences**2)
            factor = k / (k - 1) * (1 + k / (k - 1))
            shared = max(factor * between_pairs / (n * (n - 1)), 0)
        if not own + shared:
            return Estimate(values.mean(), 0.0, n - 1)
        # Each part brings its own quantile of t, nearly as in Cochran and Cox's rule.
        n_free = (own + shared) / (own / (n - 1) + shared / max(min(k, n) - 1, 1))
        return Estimate(values.mean(), np.sqrt(own + shared), n_free)


def scores_with_influences(
    score: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]],
    sums: Mapping[str, np.ndarray],
) -> dict[str, Scores]:
    """Score the totals of `sums` (n_folds, n_neurons), with each fold's influence."""
    totals = {name: values.sum(axis=0) for name, values in sums.items()}
    nudged = score({name: totals[name] + _NUDGE * sums[name] for name in sums})
    return {
        name: Scores(values, (nudged[name] - values) / _NUDGE)
        for name, values in score(totals).items()
    }
