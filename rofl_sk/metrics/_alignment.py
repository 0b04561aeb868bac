"""How well, and how sparsely, a latent code predicts recorded neurons."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from rofl_sk._arrays import check_numeric
from rofl_sk._fitting import atomic_fit
from rofl_sk._models import encode
from rofl_sk._moments import mean_of_defined
from rofl_sk._reporting import warn_undefined
from rofl_sk._responses import check_responses, mean_response
from rofl_sk._trials import check_groups, check_lags, contiguous_folds
from rofl_sk._validation import check_option
from rofl_sk.metrics._alignment_result import BrainAlignmentResult
from rofl_sk.metrics._alignment_scores import evaluate_read_out
from rofl_sk.metrics._base import BaseScorer
from rofl_sk.readouts import LaggedReadOut, lagged_ridge


class BrainAlignmentScorer(BaseScorer):
    r"""Score latents by how well, and how sparsely, they predict neurons.

    `fit` trains a ridge regression from the latents at bin :math:`t - k` to each
    neuron's response at bin :math:`t`. Each neuron chooses its lag :math:`k`, or fits a
    kernel over all lags, and chooses its penalty by cross-validation; the solver is
    :func:`lagged_ridge`. `evaluate` gives Pearson's r on other data, and the alignment
    score

    .. math:: a = 1 + \sum_i p_i \log p_i / \log D,

    where :math:`p` holds the permutation importances of the :math:`D` latents, scaled
    to sum to 1.

    Rows are bins in order of time. The latents may be any model's features, and are
    not rescaled. An instance can end a :class:`~sklearn.pipeline.Pipeline`, and can be
    passed as ``scoring=`` to score the output of a pipeline's transformers. Under
    metadata routing it asks for `groups` by default.

    Parameters
    ----------
    metric : {"r", "alignment", "bits_per_spike"}, default="r"
        What `score` and ``scoring=`` average over neurons. The last needs the Poisson
        likelihood.
    lags : int or sequence of int, default=0
        The lags, in bins. Lag k predicts ``y[t]`` from ``X[t - k]``.
    alphas : float or sequence of float, default=None
        The candidate penalties, on the scale of :class:`~sklearn.linear_model.Ridge`.
        By default, the latents' mean variance times the powers of ten from 1e-4 to
        1e8, continued down to the smallest variance. A Poisson penalty is that of
        :class:`~sklearn.linear_model.PoissonRegressor` times the number of bins.
    cv : int, splitter or iterable of (train, validation) indices, default=5
        A number gives contiguous folds of each neuron's observed bins, with a gap of
        the longest lag, or folds of whole trials if `fit` gets `groups`. Other folds
        index the rows of X and are used as they are: a neuron takes those in which it
        has bins on both sides. :ref:`alignment` says how the search treats small gaps.
    n_jobs : int, default=None
        Threads, over sets of neurons.
    temporal : {"lag", "kernel"}, default="lag"
        Whether a neuron takes one of `lags`, or a filter over all of them.
    likelihood : {"gaussian", "poisson"}, default="gaussian"
        "poisson" fits spike counts through a log link, predicts counts in a bin, and
        adds bits per spike to the scores.
    max_rank : int, default=3
        The most time courses that one neuron's filter may mix. With 1, all latents
        share the neuron's kernel.

    Attributes
    ----------
    lag_ : ndarray of int of shape (n_neurons,)
        Each neuron's lag in bins or, for a kernel, the one with the largest weights.
        It means nothing where `alpha_` is NaN.
    alpha_ : ndarray of shape (n_neurons,)
        Each neuron's penalty. NaN for a neuron that was constant, or had too few bins
        for the folds.
    coef_ : ndarray of shape (n_neurons, n_latents) or (n_neurons, n_lags, n_latents)
        The weights of the read-out; the second shape is a kernel's.
    intercept_ : ndarray of shape (n_neurons,)
        Its intercepts.
    lags_ : ndarray of int of shape (n_lags,)
        The lags in rising order, which is that of `coef_` and `kernel_`.
    kernel_ : ndarray of shape (n_neurons, n_lags)
        Each neuron's main time course, at unit length and with a positive peak.
    rank_ : ndarray of int of shape (n_neurons,)
        How many time courses each neuron's filter mixes.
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
        temporal: str = "lag",
        likelihood: str = "gaussian",
        max_rank: int = 3,
    ) -> None:
        self.metric = metric
        self.lags = lags
        self.alphas = alphas
        self.cv = cv
        self.n_jobs = n_jobs
        self.temporal = temporal
        self.likelihood = likelihood
        self.max_rank = max_rank

    @atomic_fit
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Choose each neuron's settings, and fit its read-out.

        Parameters
        ----------
        X : array-like of shape (n_bins, n_latents)
            The latents.
        y : array-like of shape (n_bins, n_neurons) or (n_bins,)
            The responses, with NaN or a mask for missing bins. Repeats, of shape
            (n_repeats, n_bins, n_neurons), are averaged.
        groups : array-like of shape (n_bins,), default=None
            The trial of each bin. No lag reaches across a change of label.

        Returns
        -------
        self
            The fitted scorer.
        """
        self._check_metric()
        Z = self._check_latents(X, reset=True)
        Y = self._check_responses(y, len(Z))
        self._keep(
            lagged_ridge(
                Z,
                Y,
                self.lags,
                self.alphas,
                temporal=self.temporal,
                likelihood=self.likelihood,
                max_rank=self.max_rank,
                cv=self.cv,
                groups=groups,
                n_jobs=self.n_jobs,
            )
        )
        self._remember_targets(y, Y.shape[-1])
        return self

    def predict(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """Predict the responses.

        The first bins of a trial lack the latents at some lags. The mean latents stand
        in for those, and `evaluate` leaves such bins out.

        Parameters
        ----------
        X : array-like of shape (n_bins, n_latents)
            The latents.
        groups : array-like of shape (n_bins,), default=None
            The trial of each bin.

        Returns
        -------
        ndarray of shape (n_bins, n_neurons) or (n_bins,)
            The predictions, shaped like y in `fit`. Poisson ones are counts in a bin.
        """
        return self._shape_like_y(self._predict(X, groups))

    def predict_steady(self, X: ArrayLike) -> np.ndarray:
        """Predict the response to each row, when it is held for all the lags.

        Parameters
        ----------
        X : array-like of shape (n_conditions, n_latents)
            The latents of separate stimuli.

        Returns
        -------
        ndarray of shape (n_conditions, n_neurons)
            The predictions.
        """
        Z = self._check_latents(X)
        return self._read_out.predict_steady(Z)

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

    @atomic_fit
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
        self._check_metric()
        self._refuse_weights(sample_weight)
        y = y if targets is None else targets
        result, reasons = self._evaluate(X, y, groups, self.metric == "alignment")
        if (values := getattr(result, self.metric)) is None:
            raise ValueError("The read-out was fitted as Gaussian. Call fit again.")
        value = mean_of_defined(values)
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
        lags = check_lags(self.lags)
        Z = check_numeric(encode(estimator, X, groups), "X")
        y = y if targets is None else targets
        Y = mean_response(self._check_responses(y, len(Z)))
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

    def _check_metric(self) -> None:
        check_option(self.metric, "metric", ("r", "alignment", "bits_per_spike"))
        if self.metric == "bits_per_spike" and self.likelihood != "poisson":
            raise ValueError('metric="bits_per_spike" needs likelihood="poisson".')

    def _check_responses(self, y: Any, n_bins: int) -> np.ndarray:
        self._require_targets(y)
        return check_responses(y, n_bins, "y")

    def _keep(self, fitted: LaggedReadOut) -> None:
        self._read_out = fitted
        self.lag_, self.alpha_, self.rank_ = fitted.lag, fitted.alpha, fitted.rank
        self.coef_, self.intercept_ = fitted.coef, fitted.intercept
        self.lags_, self.kernel_ = fitted.lags, fitted.kernel

    def _predict(self, X: ArrayLike, groups: ArrayLike | None) -> np.ndarray:
        Z = self._check_latents(X)
        return self._read_out.predict(Z, groups)

    def _evaluate(
        self, X: ArrayLike, y: Any, groups: ArrayLike | None, importances: bool = True
    ) -> tuple[BrainAlignmentResult, dict[str, list[str]]]:
        Z = self._check_latents(X)
        responses = self._check_responses(y, len(Z))
        self._check_same_targets(y, responses.shape[-1])
        return evaluate_read_out(
            self._read_out,
            Z,
            responses,
            check_groups(groups, len(Z)),
            self.target_names_,
            with_importances=importances,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open a pickle from before the kernel and the Poisson read-outs too."""
        super().__setstate__(BrainAlignmentScorer().get_params() | state)
        if "_offset" in state:
            rank, lags = np.isfinite(self.alpha_).astype(np.intp), check_lags(self.lags)
            centre = self.__dict__.pop("_mean"), self.__dict__.pop("_offset")
            weights = self.coef_, self.lag_, self.alpha_
            self._keep(LaggedReadOut(*weights, rank, lags, "gaussian", *centre))
