"""Covariates and spike history, beside the features of a lagged read-out."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.linear_model import PoissonRegressor, RidgeCV

from rofl_sk._moments import observed_mean, observed_variance
from rofl_sk._trials import shift

_ALPHAS = 10.0 ** np.arange(-2, 7)
_MAX_ROUNDS, _SETTLED = 6, 1e-3  # of the response's variance


class Covariates:
    """The standardised covariates, then a neuron's own responses in earlier bins.

    What is missing, or lies before the trial's start, counts as the training mean.
    """

    def __init__(self, covariates: np.ndarray, Y: np.ndarray, history: int) -> None:
        self.history, self.widths = history, [covariates.shape[1], history]
        self._moments = [
            (observed_mean(values, 0), np.sqrt(observed_variance(values)))
            for values in (covariates, Y)
        ]

    def columns(
        self, covariates: Any, Y: Any, groups: np.ndarray | None, neuron: int
    ) -> np.ndarray:
        """Return (n_bins, n_covariates + history) for one column of `Y`."""
        (mean, sd), (y_mean, y_sd) = self._moments
        if (covariates is None and len(mean)) or (Y is None and self.history):
            raise ValueError(
                "This read-out was fitted with covariates or spike history. Pass them "
                "as covariates and responses."
            )
        parts = [_standardize(covariates, mean, sd)] if len(mean) else []
        if self.history:
            y = _standardize(np.asarray(Y)[:, neuron], y_mean[neuron], y_sd[neuron])
            parts += [shift(y, -k, groups, 0) for k in range(1, self.history + 1)]
        return np.column_stack(parts)


def _standardize(values: Any, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return np.nan_to_num((np.asarray(values) - mean) / np.where(sd > 0, sd, np.inf))


class CovariateReadOut:
    """A lagged read-out of the features, with a term for the covariates.

    The two have their own penalties. Gaussian terms add, and are fitted by backfitting.
    A Poisson term is fitted last, and multiplies the rate.

    Attributes
    ----------
    scorer_ : BrainAlignmentScorer
        The read-out of the features.
    covariate_coef_ : ndarray of shape (n_neurons, n_covariates + history)
        For each SD of a covariate, then of the response 1, 2, ... bins earlier.
    """

    def __init__(self, extras: Covariates, is_poisson: bool) -> None:
        self._extras, self._is_poisson = extras, is_poisson

    def fit(
        self,
        fit_scorer: Callable[[np.ndarray], Any],
        targets: np.ndarray,
        X: np.ndarray,
        groups: np.ndarray,
        covariates: np.ndarray,
        responses: np.ndarray,
    ) -> Self:
        """Fit `targets`, the responses with NaN in bins that serve only as history."""
        self.covariate_coef_ = np.zeros((targets.shape[1], sum(self._extras.widths)))
        self._intercept = np.zeros(targets.shape[1])
        others, is_poisson = (covariates, responses, groups), self._is_poisson
        if not is_poisson:
            self._fit_term(others, targets, np.zeros_like(targets))
        term = self._term(*others)
        for _ in range(_MAX_ROUNDS):
            self.scorer_ = fit_scorer(targets - term)
            self._fit_term(others, targets, self.scorer_.transform(X, groups))
            previous, term = term, self._term(*others)
            moved = np.var(term - previous, axis=0)
            if is_poisson or not (moved > _SETTLED * observed_variance(targets)).any():
                break
        return self

    def predict(
        self, X: Any, groups: Any = None, covariates: Any = None, responses: Any = None
    ) -> np.ndarray:
        """Predict from the features, the covariates and the earlier `responses`."""
        rates = self.scorer_.transform(X, groups)
        term = self._term(covariates, responses, groups)
        return rates * np.exp(term) if self._is_poisson else rates + term

    def predict_steady(self, X: Any) -> np.ndarray:
        """Predict for rows that are held for all the lags, the rest at its mean."""
        rates, term = self.scorer_.predict_steady(X), self._intercept
        return rates * np.exp(term) if self._is_poisson else rates + term

    def _term(self, covariates: Any, responses: Any, groups: Any) -> np.ndarray:
        terms = [
            self._extras.columns(covariates, responses, groups, j) @ coef
            for j, coef in enumerate(self.covariate_coef_)
        ]
        return np.transpose(terms) + self._intercept

    def _fit_term(
        self, others: tuple[Any, Any, Any], Y: np.ndarray, rates: np.ndarray
    ) -> None:
        for j in np.flatnonzero(observed_variance(Y) > 0).tolist():
            known = ~np.isnan(Y[:, j])
            columns = self._extras.columns(*others, j)[known]
            y, rate = Y[known, j], rates[known, j]
            if self._is_poisson:
                # Weights turn a factor on the rate into an offset. The prior has SD 1.
                rate = np.maximum(rate, 1e-12 * y.mean())
                model = PoissonRegressor(alpha=1 / rate.sum(), solver="newton-cholesky")
                model.fit(columns, y / rate, sample_weight=rate)
            else:
                model = RidgeCV(_ALPHAS).fit(columns, y - rate)
            self.covariate_coef_[j], self._intercept[j] = model.coef_, model.intercept_
