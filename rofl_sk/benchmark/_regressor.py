"""Any scikit-learn regressor as a read-out, on the features at every lag."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches, get_tags

from rofl_sk._memory import check_memory
from rofl_sk._moments import column_means, observed_mean, observed_variance
from rofl_sk._trials import Folds, check_groups, group_by_mask, shift
from rofl_sk.benchmark._covariates import Covariates

_BLOCK_VALUES = 2**24
_DEFAULT_FOLDS = 5


def _outermost(params: dict[str, Any], name: str) -> list[str]:
    """List the parameters of this name in the least deeply nested estimators."""
    keys = [key for key in params if key.rpartition("__")[2] == name]
    depth = min((key.count("__") for key in keys), default=0)
    return [key for key in keys if key.count("__") == depth]


def searches_of(regressor: Any) -> dict[str, Any]:
    """Return the `cv` of each search within an estimator, by its parameter's name."""
    params = regressor.get_params()
    searches = {key: params[key] for key in _outermost(params, "cv")}
    if any(isinstance(cv, Iterable) for cv in searches.values()):
        raise ValueError(
            "The read-out's cv must be a number or a splitter, not indices, because it "
            "divides the training bins of each fold."
        )
    return {key: _DEFAULT_FOLDS if cv is None else cv for key, cv in searches.items()}


def as_indices(folds: Folds) -> list[tuple[np.ndarray, np.ndarray]]:
    """Turn masks into what scikit-learn takes as `cv`."""
    return [(np.flatnonzero(train), np.flatnonzero(held)) for train, held in folds]


class LaggedRegressor:
    """Copies of a regressor, fitted to neurons that have the same bins.

    Their columns are the features at each of `lags_` in turn, then the covariates, then
    the spike history.

    Attributes
    ----------
    regressors_ : list of (ndarray, regressor)
        The positions of some neurons, and their fitted regressor. A constant neuron
        has none.
    lags_ : ndarray of int
        In bins.
    """

    def __init__(self, lags: np.ndarray, extras: Covariates | None) -> None:
        self.lags_, self._extras = lags, extras

    def fit(
        self,
        regressor: Any,
        bands: Sequence[int],
        make_folds: Callable[[np.ndarray, Any], Folds],
        targets: np.ndarray,
        X: np.ndarray,
        groups: np.ndarray,
        covariates: Any = None,
        responses: Any = None,
    ) -> Self:
        """Fit `targets`. `make_folds(known, cv)` divides the bins for a search."""
        lags, extras = self.lags_, self._extras
        self._mean, self._offset = column_means(X), observed_mean(targets, 0)
        check_memory(
            4 * X.nbytes * len(lags),
            f"{sum(bands):,} features at {len(lags)} lags",
            "Pass fewer lags, or a BrainAlignmentScorer as readout.",
        )
        params = regressor.get_params()
        # RidgeCV has these only with a search that leaves out single bins.
        single_bins = _outermost(params, "alpha_per_target")
        settings: dict[str, Any] = dict.fromkeys(
            single_bins + _outermost(params, "store_cv_results"), False
        )
        band = np.tile(np.repeat(np.arange(len(bands)), bands), len(lags))
        if extras:
            band = np.r_[band, len(bands) + np.repeat([0, 1], extras.widths)]
        settings |= {k: band for k in _outermost(params, "groups") if params[k] is None}

        tags = get_tags(regressor).target_tags
        takes_tables = tags.multi_output or tags.two_d_labels
        needs_table = tags.two_d_labels or not tags.single_output
        is_shared = takes_tables and not any(params[key] for key in single_bins)
        is_shared = is_shared and not (extras and extras.history)
        varying = np.flatnonzero(observed_variance(targets) > 0)
        sets = group_by_mask(np.isnan(targets[:, varying]))

        self.regressors_ = []
        for neurons in [varying[s] for s in sets] if is_shared else varying[:, None]:
            known = ~np.isnan(targets[:, neurons[0]])
            for key, cv in searches_of(regressor).items():
                folds = [(t[known], v[known]) for t, v in make_folds(known, cv)]
                settings[key] = as_indices(folds)
            if not all(settings[key] for key in searches_of(regressor)):
                continue
            design_of = self._design(X, groups, covariates, responses, neurons[0])
            design = design_of(np.flatnonzero(known))
            y = targets[np.ix_(known, neurons)].astype(design.dtype)
            y = y if len(neurons) > 1 or needs_table else y[:, 0]
            fitted = clone(regressor).set_params(**settings)
            fitted.fit(design, y)
            self.regressors_.append((neurons, fitted))
        return self

    def predict(
        self, X: Any, groups: Any = None, covariates: Any = None, responses: Any = None
    ) -> np.ndarray:
        """Predict every neuron. Before a trial's start, features are at the mean."""
        X = np.asarray(X)
        groups = check_groups(groups, len(X))
        predictions = np.tile(self._offset, (len(X), 1))
        size = max(_BLOCK_VALUES // (X.shape[1] * len(self.lags_)), 1)
        for neurons, fitted in self.regressors_:
            design = self._design(X, groups, covariates, responses, neurons[0])
            for part in gen_batches(len(X), size):
                rows = np.arange(part.start, part.stop)
                values = np.asarray(fitted.predict(design(rows)))
                predictions[part, neurons] = values.reshape(len(rows), len(neurons))
        return predictions

    def predict_steady(self, X: Any) -> np.ndarray:
        """Predict for rows that are held for all the lags, the rest at its mean."""
        X, n_extras = np.asarray(X), self._n_extras
        predictions = np.tile(self._offset, (len(X), 1))
        size = max(_BLOCK_VALUES // (X.shape[1] * len(self.lags_)), 1)
        for part in gen_batches(len(X), size):
            design = np.pad(np.tile(X[part], len(self.lags_)), [(0, 0), (0, n_extras)])
            for neurons, fitted in self.regressors_:
                values = np.asarray(fitted.predict(design))
                predictions[part, neurons] = values.reshape(len(design), len(neurons))
        return predictions

    @property
    def _n_extras(self) -> int:
        return sum(self._extras.widths) if self._extras else 0

    @property
    def kernel_(self) -> np.ndarray:
        """Each neuron's main time course over `lags_`, of either sign, or 0."""
        shape = len(self.lags_), len(self._mean)
        n_columns = shape[0] * shape[1] + self._n_extras
        filters = np.zeros((len(self._offset), *shape))
        for neurons, fitted in self.regressors_:
            fitted = getattr(fitted, "best_estimator_", fitted)
            if isinstance(fitted, Pipeline) and all(
                isinstance(step, StandardScaler) for step in fitted[:-1]
            ):
                fitted = fitted[-1]  # every lag of a feature has nearly the same scale
            coef = np.asarray(getattr(fitted, "coef_", ()))
            if coef.size != len(neurons) * n_columns:
                raise ValueError(
                    f"{type(fitted).__name__} has no coef_ for each feature and lag, "
                    "so it has no temporal kernel. Use a linear read-out."
                )
            # scikit-learn has a row for each neuron; himalaya and nemos, a column.
            in_rows = type(fitted).__module__.startswith("sklearn")
            is_transposed = len(coef) == n_columns and (
                len(neurons) != n_columns or not in_rows
            )
            coef = (coef.T if is_transposed else coef).reshape(len(neurons), -1)
            filters[neurons] = coef[:, : shape[0] * shape[1]].reshape(-1, *shape)
        courses = np.linalg.eigh(filters @ filters.mT).eigenvectors[..., -1]
        return courses * (np.count_nonzero(filters, axis=(1, 2)) > 0)[:, None]

    def _design(
        self, X: np.ndarray, groups: Any, covariates: Any, responses: Any, neuron: int
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function from some rows to their part of the design matrix."""
        sources = np.array(
            [shift(np.arange(len(X)), -k, groups, -1) for k in self.lags_]
        ).T
        extras = np.empty((len(X), 0))
        if self._extras:
            extras = self._extras.columns(covariates, responses, groups, neuron)

        def design(rows: np.ndarray) -> np.ndarray:
            lagged = X[sources[rows]]
            lagged[sources[rows] < 0] = self._mean
            return np.hstack(
                [lagged.reshape(len(rows), -1), extras[rows]], dtype=X.dtype
            )

        return design
