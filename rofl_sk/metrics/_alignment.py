"""How well, and how sparsely, a latent code predicts recorded neurons."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import check_cv
from sklearn.utils import check_array

from rofl_sk._validation import check_memory, check_number, check_option
from rofl_sk.metrics._base import BaseScorer, encode, list_names, warn_undefined
from rofl_sk.metrics._importance import concentration, shuffle_importances
from rofl_sk.metrics._moments import (
    column_correlations,
    column_means,
    latent_covariances,
    mean_of_defined,
    observed_mean,
    observed_variance,
    read_out,
)
from rofl_sk.metrics._reliability import ceiling_and_reasons
from rofl_sk.metrics._ridge import (
    Design,
    default_alphas,
    lagged_ridge,
    row_space,
    validation_gains,
)
from rofl_sk.metrics._time import (
    Folds,
    check_groups,
    contiguous_folds,
    folds_from_indices,
    shift,
    shift_columns,
    usable_folds,
)

_MIN_TEST_BINS = 3  # any two points give r = ±1


@dataclass(frozen=True, eq=False)
class BrainAlignmentResult:
    """The scores of each neuron, from :meth:`BrainAlignmentScorer.evaluate`.

    Attributes
    ----------
    r : ndarray of shape (n_neurons,)
        Pearson's r of the predicted with the recorded response.
    alignment : ndarray of shape (n_neurons,)
        1 if a single latent predicts the neuron, and 0 if all matter equally.
    lag : ndarray of shape (n_neurons,)
        The lag chosen in `fit`, in bins.
    alpha : ndarray of shape (n_neurons,)
        The ridge penalty chosen in `fit`.
    n_bins : ndarray of shape (n_neurons,)
        How many bins were scored.
    noise_ceiling : ndarray of shape (n_neurons,) or None
        See :func:`noise_ceiling`. None unless repeats were evaluated.
    importances : ndarray of shape (n_latents, n_neurons)
        The expected fall in each neuron's R² when a latent is shuffled.
    neurons : Index of shape (n_neurons,)
        The neurons' names, or their positions.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk import BrainAlignmentScorer
    >>> Z = np.random.default_rng(0).normal(size=(200, 3))
    >>> Y = np.roll(Z[:, :2], 1, axis=0)
    >>> scorer = BrainAlignmentScorer(lags=[0, 1]).fit(Z[:100], Y[:100])
    >>> scorer.evaluate(Z[100:], Y[100:]).to_frame().round(4)
              r  alignment  lag   alpha  n_bins
    neuron
    0       1.0        1.0    1  0.0001      99
    1       1.0        1.0    1  0.0001      99
    """

    r: np.ndarray
    alignment: np.ndarray
    lag: np.ndarray = field(repr=False)
    alpha: np.ndarray = field(repr=False)
    n_bins: np.ndarray = field(repr=False)
    noise_ceiling: np.ndarray | None = field(repr=False)
    importances: np.ndarray = field(repr=False)
    neurons: pd.Index = field(repr=False)

    @property
    def normalized_r(self) -> np.ndarray | None:
        """`r` divided by `noise_ceiling`; None unless repeats were evaluated."""
        return None if self.noise_ceiling is None else self.r / self.noise_ceiling

    def to_frame(self) -> pd.DataFrame:
        """Return a table with one row for each neuron."""
        names = ["r", "alignment", "lag", "alpha", "n_bins"]
        if self.noise_ceiling is not None:
            names += ["noise_ceiling", "normalized_r"]
        columns = {name: getattr(self, name) for name in names}
        return pd.DataFrame(columns, self.neurons).rename_axis("neuron")


class BrainAlignmentScorer(BaseScorer):
    r"""Score latents by how well, and how sparsely, they predict neurons.

    `fit` trains a ridge regression from the latents at bin :math:`t - k` to each
    neuron's response at bin :math:`t`. Each neuron chooses its lag :math:`k` and its
    penalty by cross-validated squared error. `evaluate` gives Pearson's r on other
    data, and the alignment score

    .. math:: a = 1 + \sum_i p_i \log p_i / \log D,

    where :math:`p` holds the permutation importances of the :math:`D` latents, scaled
    to sum to 1.

    Rows are bins in order of time. The latents may be any model's features, and are
    not rescaled. An instance can end a :class:`~sklearn.pipeline.Pipeline`, and can be
    passed as ``scoring=`` to score the output of a pipeline's transformers. Under
    metadata routing it asks for `groups` by default.

    Parameters
    ----------
    metric : {"r", "alignment"}, default="r"
        What `score` and ``scoring=`` average over neurons.
    lags : int or sequence of int, default=0
        The candidate lags, in bins. Lag k predicts ``y[t]`` from ``X[t - k]``.
    alphas : float or sequence of float, default=None
        The candidate penalties, on the scale of :class:`~sklearn.linear_model.Ridge`.
        By default, the latents' mean variance times the powers of ten from 1e-4 to
        1e8, continued down to the smallest variance.
    cv : int, splitter or iterable of (train, validation) indices, default=5
        A number gives contiguous folds of each neuron's observed bins, with a gap of
        the longest lag, or folds of whole trials if `fit` gets `groups`. Other folds
        index the rows of X and are used as they are.
    n_jobs : int, default=None
        Threads, over neurons whose missing bins differ.

    Attributes
    ----------
    lag_ : ndarray of int of shape (n_neurons,)
        Each neuron's lag, in bins. It means nothing where `alpha_` is NaN.
    alpha_ : ndarray of shape (n_neurons,)
        Each neuron's penalty. NaN for a neuron that was constant, or had too few bins
        for the folds.
    coef_ : ndarray of shape (n_neurons, n_latents)
        The weights of the read-out.
    intercept_ : ndarray of shape (n_neurons,)
        Its intercepts.
    target_names_ : Index of shape (n_neurons,)
        The neurons' names, or their positions.
    n_features_in_ : int
        The number of latents.
    feature_names_in_ : ndarray of shape (n_latents,)
        Their names, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk import BrainAlignmentScorer
    >>> Z = np.random.default_rng(0).normal(size=(2000, 4))
    >>> Y = np.column_stack([np.roll(Z[:, 0], 3), np.roll(Z.sum(axis=1), 1)])
    >>> scorer = BrainAlignmentScorer(lags=range(5)).fit(Z[:1000], Y[:1000])
    >>> scorer.lag_
    array([3, 1])
    >>> scorer.evaluate(Z[1000:], Y[1000:]).alignment.round(2)
    array([1., 0.])
    """

    __metadata_request__fit = {"groups": True}  # noqa: RUF012
    __metadata_request__predict = {"groups": True}  # noqa: RUF012
    __metadata_request__transform = {"groups": True}  # noqa: RUF012
    __metadata_request__score = {"groups": True, "targets": True}  # noqa: RUF012

    def __init__(
        self,
        metric: str = "r",
        *,
        lags: ArrayLike = 0,
        alphas: ArrayLike | None = None,
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.metric = metric
        self.lags = lags
        self.alphas = alphas
        self.cv = cv
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Choose each neuron's lag and penalty, and fit its read-out.

        Parameters
        ----------
        X : array-like of shape (n_bins, n_latents)
            The latents.
        y : array-like of shape (n_bins, n_neurons) or (n_bins,)
            The responses, with NaN for missing bins. Repeats, of shape (n_repeats,
            n_bins, n_neurons), are averaged.
        groups : array-like of shape (n_bins,), default=None
            The trial of each bin. No lag reaches across a change of label.

        Returns
        -------
        self
            The fitted scorer.
        """
        lags, alphas = self._check_parameters()
        Z = self._check_latents(X, reset=True)
        alphas = default_alphas(Z) if alphas is None else alphas
        Y = _mean_response(self._check_responses(y, len(Z)))
        trials = check_groups(groups, len(Z))
        make_folds = self._fold_maker(Z, lags, trials, groups)
        everything = np.ones(len(Z), dtype=bool)
        folds = make_folds(everything)
        _check_folds(folds, self.cv, lags, trials, len(Z))
        _check_size(Z.shape, len(folds), len(lags) * Y.shape[1])

        basis, latents = row_space(Z) if Z.shape[1] > len(Z) else (None, Z)
        design = Design(latents, [everything, *(held for _, held in folds)])
        gains = validation_gains(
            design, Y, lags, alphas, trials, make_folds, self.n_jobs
        ).reshape(-1, Y.shape[1])
        validated = np.isfinite(gains.max(axis=0))
        if not validated.any():
            raise ValueError(
                f"Too few bins for the folds: no neuron has more than "
                f"{(~np.isnan(Y)).sum(axis=0).max()} that are not NaN."
            )
        lag, alpha = np.divmod(gains.argmax(axis=0), len(alphas))
        self.lag_ = lags[lag]
        self.alpha_ = np.where(
            validated & (observed_variance(Y) > 0), alphas[alpha], np.nan
        )
        coef, self._offset = lagged_ridge(design, Y, self.lag_, self.alpha_, trials)
        self.coef_ = coef if basis is None else coef @ basis.T
        self._mean = design.mean if basis is None else column_means(Z)
        self.intercept_ = self._offset - self.coef_ @ self._mean
        self._remember_targets(y, Y.shape[1])
        return self

    def predict(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """Predict the responses.

        The first `lag_` bins of a trial have no latents to be predicted from. They get
        the prediction for the mean latents, and `evaluate` leaves them out.

        Parameters
        ----------
        X : array-like of shape (n_bins, n_latents)
            The latents.
        groups : array-like of shape (n_bins,), default=None
            The trial of each bin.

        Returns
        -------
        ndarray of shape (n_bins, n_neurons) or (n_bins,)
            The predictions, shaped like y in `fit`.
        """
        predictions = self._predict(X, groups)
        return self._shape_like_y(predictions)

    def transform(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """Predict the responses, always as columns.

        Parameters
        ----------
        X : array-like of shape (n_bins, n_latents)
            The latents.
        groups : array-like of shape (n_bins,), default=None
            The trial of each bin.

        Returns
        -------
        ndarray of shape (n_bins, n_neurons)
            The predictions.
        """
        return self._predict(X, groups)

    def fit_transform(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit, and predict the same bins.

        Parameters
        ----------
        X, y, groups : array-like
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_bins, n_neurons)
            The predictions.
        """
        return self.fit(X, y, groups).transform(X, groups)

    def evaluate(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None
    ) -> BrainAlignmentResult:
        """Score each neuron, on bins that `fit` did not see.

        A score that is undefined is NaN, and one warning says why.

        Parameters
        ----------
        X : array-like of shape (n_bins, n_latents)
            The latents.
        y : array-like of shape (n_bins, n_neurons) or (n_repeats, n_bins, n_neurons)
            The responses, with NaN for missing bins. Repeats of the stimulus are
            scored by their mean, and give the noise ceiling.
        groups : array-like of shape (n_bins,), default=None
            The trial of each bin.

        Returns
        -------
        BrainAlignmentResult
            The scores of each neuron.
        """
        result, reasons = self._evaluate(X, y, groups)
        warn_undefined(reason for of_score in reasons.values() for reason in of_score)
        return result

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: None = None,
        *,
        groups: ArrayLike | None = None,
        targets: ArrayLike | None = None,
    ) -> float:
        """Average `metric` over the neurons that have one, or raise if none has.

        Parameters
        ----------
        X : array-like of shape (n_bins, n_latents)
            The latents, on bins that `fit` did not see.
        y : array-like of shape (n_bins, n_neurons) or (n_repeats, n_bins, n_neurons)
            The responses.
        sample_weight : None
            Not supported; a Pipeline passes it.
        groups : array-like of shape (n_bins,), default=None
            The trial of each bin.
        targets : array-like, default=None
            Responses to use in place of y, for metadata routing.

        Returns
        -------
        float
            The score. Higher is better.
        """
        self._check_parameters()
        self._refuse_weights(sample_weight)
        result, reasons = self._evaluate(X, y if targets is None else targets, groups)
        value = mean_of_defined(getattr(result, self.metric))
        if np.isnan(value):
            why = " ".join(reasons[self.metric])
            raise ValueError(f"Cannot score {self.metric} for any neuron. {why}")
        warn_undefined(reasons[self.metric])
        return value

    def __call__(
        self,
        estimator: BaseEstimator,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        targets: ArrayLike | None = None,
    ) -> float:
        """Score a fitted estimator's latents; this is what ``scoring=`` calls.

        A copy of this scorer is fitted on the first half of the bins or trials, and
        scored on the second. The search's own folds must therefore not be shuffled.

        Parameters
        ----------
        estimator : transformer or Pipeline
            A pipeline's final predictor or scorer is left out.
        X : array-like of shape (n_bins, ...)
            Held-out input of the estimator.
        y : array-like of shape (n_bins, n_neurons) or (n_bins,)
            The responses.
        groups : array-like of shape (n_bins,), default=None
            The trial of each bin.
        targets : array-like, default=None
            Responses to use in place of y, for metadata routing.

        Returns
        -------
        float
            The mean of `metric` over neurons.
        """
        lags, _ = self._check_parameters()
        Z = check_array(encode(estimator, X), input_name="X")
        y = y if targets is None else targets
        Y = _mean_response(self._check_responses(y, len(Z)))
        trials = check_groups(groups, len(Z))
        halves = contiguous_folds(np.ones(len(Z), bool), 2, abs(lags).max(), trials)
        if not halves or not halves[1][0].any():
            raise ValueError(
                "Too few held-out bins or trials: as scoring=, half of them fit the "
                "read-out and half score it. Use fewer folds in the search."
            )
        train, test = halves[1]
        in_train, in_test = (None if trials is None else trials[h] for h in halves[1])
        scorer = clone(self).fit(Z[train], Y[train], in_train)
        return scorer.score(Z[test], Y[test], groups=in_test)

    def _check_parameters(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the candidate lags and penalties."""
        check_option(self.metric, "metric", ("r", "alignment"))
        if isinstance(self.cv, Real):
            check_number(self.cv, "cv", 2, integer=True)
        lags = np.atleast_1d(self.lags)
        if lags.ndim != 1 or not lags.size or lags.dtype.kind not in "iu":
            raise ValueError(
                f"lags must be one or more whole numbers of bins; got {self.lags!r}."
            )
        lags = np.unique(lags).astype(np.intp)
        if self.alphas is None:
            return lags, None
        alphas = np.ravel(self.alphas)
        if not alphas.size:
            raise ValueError("alphas must hold at least one penalty.")
        for alpha in alphas.tolist():
            check_number(alpha, "Each of alphas", 0)
        return lags, alphas.astype(np.float64)

    def _check_responses(self, y: Any, n_bins: int) -> np.ndarray:
        Y = self._check_targets(y, n_bins, allow_nd=True, ensure_all_finite="allow-nan")
        if Y.ndim > 3 or not Y.size:
            raise ValueError(
                "y must have shape (n_bins, n_neurons) or (n_repeats, n_bins, "
                f"n_neurons); got {Y.shape}."
            )
        return Y

    def _fold_maker(
        self, Z: np.ndarray, lags: np.ndarray, trials: np.ndarray | None, groups: Any
    ) -> Callable[[np.ndarray], Folds]:
        if isinstance(self.cv, Integral):
            n_folds, gap = int(self.cv), abs(lags).max()
            return partial(contiguous_folds, n_folds=n_folds, gap=gap, groups=trials)
        folds = folds_from_indices(check_cv(self.cv).split(Z, None, groups), len(Z))
        return lambda observed: folds

    def _predict(self, X: ArrayLike, groups: ArrayLike | None) -> np.ndarray:
        Z = self._check_latents(X)
        trials = check_groups(groups, len(Z))
        drive = shift_columns(read_out(Z, self.coef_, self._mean), -self.lag_, trials)
        return np.nan_to_num(drive) + self._offset

    def _evaluate(
        self, X: ArrayLike, y: Any, groups: ArrayLike | None
    ) -> tuple[BrainAlignmentResult, dict[str, list[str]]]:
        """Return the result, and for each score the reasons why any value is NaN."""
        Z = self._check_latents(X)
        responses = self._check_responses(y, len(Z))
        self._check_same_targets(y, responses.shape[-1])
        trials = check_groups(groups, len(Z))
        Y = shift_columns(_mean_response(responses), self.lag_, trials)
        n_bins = np.count_nonzero(~np.isnan(Y), axis=0)
        Y[:, n_bins < _MIN_TEST_BINS] = np.nan

        drive = read_out(Z, self.coef_, self._mean)
        r = column_correlations(drive, Y)
        importances = shuffle_importances(
            self.coef_, *latent_covariances(Z, Y - drive), observed_variance(Y)
        )
        importances[:, np.isnan(r)] = np.nan
        alignment = concentration(importances, axis=0)
        reasons = self._explain_undefined(r, alignment, Y)
        ceiling = None
        if responses.ndim == 3:
            paired = np.array([shift_columns(y, self.lag_, trials) for y in responses])
            ceiling, reasons["noise_ceiling"] = ceiling_and_reasons(
                paired, self.target_names_.to_numpy()
            )
        result = BrainAlignmentResult(
            r=r,
            alignment=alignment,
            lag=self.lag_.copy(),
            alpha=self.alpha_.copy(),
            n_bins=n_bins,
            noise_ceiling=ceiling,
            importances=importances,
            neurons=self.target_names_,
        )
        return result, reasons

    def _explain_undefined(
        self, r: np.ndarray, alignment: np.ndarray, Y: np.ndarray
    ) -> dict[str, list[str]]:
        def explain(causes: dict[str, np.ndarray]) -> list[str]:
            names = self.target_names_
            return [
                f"{cause}: {list_names(names[neurons])}."
                for cause, neurons in causes.items()
                if neurons.any()
            ]

        silent = np.isnan(self.alpha_) | ~(observed_variance(Y) > 0)
        of_r = explain(
            {
                "Neurons that are silent or constant, or have too few bins, in the "
                "fitted or the evaluated data score NaN": silent,
                "Neurons with a constant prediction score NaN": np.isnan(r) & ~silent,
            }
        )
        cause = (
            "with a single latent, for neurons"
            if self.n_features_in_ == 1
            else "for neurons to which no latent is important"
        )
        unaligned = np.isnan(alignment) & ~np.isnan(r)
        of_alignment = explain({f"Alignment is undefined {cause}": unaligned})
        return {"r": of_r, "alignment": of_r + of_alignment}


def _mean_response(Y: np.ndarray) -> np.ndarray:
    return observed_mean(Y, axis=0) if Y.ndim == 3 else Y


def _check_folds(
    folds: Folds, cv: Any, lags: np.ndarray, trials: np.ndarray | None, n_bins: int
) -> None:
    """Refuse a recording that could not serve every lag even with no bin missing."""
    longest = lags[abs(lags).argmax()]
    rows = shift(np.ones(n_bins, dtype=bool), longest, trials, False)
    n_usable = len(usable_folds(folds, rows))
    if n_usable < (len(folds) if isinstance(cv, Integral) else 1) or not folds:
        what = "bins" if trials is None else f"bins or trials ({trials.max() + 1})"
        name = cv if isinstance(cv, Integral) else type(cv).__name__
        raise ValueError(
            f"Too few {what} for the folds: n_samples={n_bins}, cv={name} and a "
            f"longest lag of {longest} leave a fold with nothing to train or validate "
            "on. Use fewer folds, shorter lags or more data."
        )


def _check_size(shape: tuple[int, ...], n_folds: int, n_columns: int) -> None:
    rank = min(shape)
    n_values = (2 * n_folds + 10) * rank * (rank + n_columns)
    check_memory(
        8 * n_values,
        f"{n_folds:,} folds of {shape[1]:,} latents and {n_columns:,} pairs of a "
        "neuron and a lag",
        "Reduce the latents by PCA, or fit fewer neurons at a time.",
    )
