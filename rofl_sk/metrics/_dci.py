"""Disentanglement, completeness and informativeness of a latent code."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from rofl_sk._arrays import check_numeric, check_same_rows
from rofl_sk._fitting import atomic_fit
from rofl_sk._memory import check_memory
from rofl_sk._models import encode
from rofl_sk._moments import (
    center_observed,
    column_means,
    column_variances,
    divide,
    mean_of_defined,
    read_out,
)
from rofl_sk._reporting import progress, warn, warn_undefined
from rofl_sk._validation import check_number, check_option
from rofl_sk.metrics._base import BaseScorer
from rofl_sk.metrics._dci_result import SCORES, DCIResult
from rofl_sk.metrics._dci_scores import (
    Moments,
    concentrations,
    correlation_ratios,
    explain_undefined,
    factor_scores,
    measure,
    resample_rows,
    resampled_moments,
    score_resamples,
)
from rofl_sk.metrics._factors import (
    Categories,
    as_table,
    find_categories,
    with_codes,
    with_labels,
)
from rofl_sk.metrics._importance import coefficient_importances
from rofl_sk.metrics._information import mutual_information_gap
from rofl_sk.metrics._probes import (
    choose_importance,
    fit_probe,
    least_squares,
    make_probe,
    probe_importances,
    takes_classes,
)

_MOST_FORGONE = 0.05
_WITHOUT_PROBE = ("mutual_information_gap", "sap", "mcc")


class DCIScorer(BaseScorer):
    r"""Score latents by how well, and how separately, they encode known factors.

    `fit` trains a probe from the latents to the factors, and `evaluate` scores it on
    other rows. With the default linear probe, the importance of latent :math:`z_i` to
    factor :math:`g_j` is the fall in R² averaged over all shuffles of :math:`z_i`,

    .. math:: R_{ij} = 2\,[w_{ij}^2 \operatorname{var}(z_i)
              + w_{ij} \operatorname{cov}(z_i, e_j)] / \operatorname{var}(g_j),

    floored at 0, where :math:`w` is the probe's weight and :math:`e` its residual.

    An instance can end a :class:`~sklearn.pipeline.Pipeline`, and can be passed as
    ``scoring=`` to score the output of a pipeline's transformers.

    Parameters
    ----------
    metric : str, default="informativeness"
        What `score` and ``scoring=`` return: "informativeness", "disentanglement",
        "completeness", "mutual_information_gap", "sap" or "mcc".
    probe : {"linear", "lasso", "forest"}, regressor or classifier, default="linear"
        Least squares, a cross-validated lasso, a random forest, or any estimator. All
        but the first are fitted once for each factor, on standardised data. Categorical
        factors get the forest or your classifier, and otherwise logistic regression.
        Beside a classifier, continuous factors get least squares.
    importance : {"auto", "permutation", "coefficient"}, default="auto"
        "permutation" is the fall in R²: exact for ``probe="linear"``, and from real
        shuffles otherwise. "coefficient" is ``|w| * sd(z) / sd(g)``. "auto" takes
        the coefficients of a lasso, the ``feature_importances_`` of a probe that has
        them, and "permutation" for the rest and for a mix of probes.
    average : {"weighted", "uniform"}, default="weighted"
        Whether the mean disentanglement weights each latent by its share of all
        importance, or counts every latent that has any importance alike.
    active_threshold : float, default=1e-3
        A latent *varies* when its standard deviation in `fit` is above this share of
        the largest one. This is not a VAE's "active", which goes by the KL.
    drop_inactive : bool, default=False
        Whether to leave the latents that do not vary out of the probe and the scores.
        Kept in, they raise completeness.
    damping : "auto" or float, default="auto"
        The linear probe puts a ridge penalty on directions of the standardised latents
        whose singular value is below this share of the largest, so that nearly
        collinear latents get no huge, opposite weights. "auto" takes 0.03, or a value
        from 0.001 to 0.1 if that clearly raises the leave-one-out R² in `fit`. With 0,
        or with no such directions, the probe is ordinary least squares.
    tol : float, default=1e-6
        The linear probe ignores directions whose singular value is below this share of
        the largest.
    n_repeats : int, default=5
        Real shuffles of each latent, where they are needed.
    n_jobs : int, default=None
        Parallel jobs over factors, for probes other than "linear".
    random_state : int, RandomState instance or None, default=0
        Seeds the forest, real shuffles, the bootstrap, and the split made under
        ``scoring=``.
    verbose : int, default=0
        Whether to show progress over the factors, for probes other than "linear".
    categorical : "auto" or list, default="auto"
        The factors whose values are classes, by name, by position or as a mask. "auto"
        takes those of text or of pandas' ``category`` type and, if `probe` is a
        classifier, those of whole numbers.

    Attributes
    ----------
    coef_ : ndarray of shape (n_factors, n_latents)
        The weights of the linear probe; only if it reads every factor.
    intercept_ : ndarray of shape (n_factors,)
        Its intercepts.
    damping_ : float
        The damping that it used.
    probes_ : list of estimators
        One for each factor, with None for the linear probe; empty if that reads all.
    categories_ : dict of int to Index
        The classes of each categorical factor, under the position of its column.
    varying_ : ndarray of bool of shape (n_latents,)
        Which latents vary.
    active_ : ndarray of bool of shape (n_latents,)
        Another name of `varying_`.
    target_names_ : Index of shape (n_factors,)
        The factors' names, or their positions.
    n_features_in_ : int
        The number of latents.
    feature_names_in_ : ndarray of shape (n_latents,)
        Their names, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk import DCIScorer
    >>> y = np.random.default_rng(0).normal(size=(2000, 2))
    >>> Z = y @ [[1, 1], [1, -1]]  # keeps everything, and mixes it
    >>> result = DCIScorer().fit(Z[:1000], y[:1000]).evaluate(Z[1000:], y[1000:])
    >>> round(result.informativeness, 2), round(result.disentanglement, 2)
    (1.0, 0.0)
    """

    __metadata_request__score = {"targets": True}  # noqa: RUF012
    damping: str | float = "auto"  # these are for pickles that lack them
    verbose = 0
    categorical: Any = "auto"
    _categories: Categories = {}  # noqa: RUF012

    def __init__(
        self,
        metric: str = "informativeness",
        *,
        probe: str | BaseEstimator = "linear",
        importance: str = "auto",
        average: str = "weighted",
        active_threshold: float = 1e-3,
        drop_inactive: bool = False,
        damping: str | float = "auto",
        tol: float = 1e-6,
        n_repeats: int = 5,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
        categorical: Any = "auto",
    ) -> None:
        self.metric = metric
        self.probe = probe
        self.importance = importance
        self.average = average
        self.active_threshold = active_threshold
        self.drop_inactive = drop_inactive
        self.damping = damping
        self.tol = tol
        self.n_repeats = n_repeats
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.categorical = categorical

    @atomic_fit
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the probe.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_latents)
            The latents.
        y : array-like of shape (n_samples, n_factors) or (n_samples,)
            The factors.

        Returns
        -------
        self
            The fitted scorer.
        """
        self._check_parameters()
        Z = self._check_latents(X, reset=True)
        self._categories = self._find_categories(y)
        y = with_codes(y, self._categories)
        G = self._check_factors(y, len(Z))
        n_classes = [len(self._categories.get(j, ())) for j in range(G.shape[1])]
        probes = [make_probe(self.probe, n, self.random_state) for n in n_classes]
        linear = np.array([probe is None for probe in probes])
        n_values = linear.any() * 5 * Z.shape[1] ** 2 + (~linear).any() * 2 * Z.size
        check_memory(
            8 * n_values, f"A probe on {Z.shape[1]:,} latents", "Reduce them by PCA."
        )
        self._mean = column_means(Z)
        sd = np.sqrt(column_variances(Z, self._mean))
        self.active_ = sd > self.active_threshold * sd.max()
        self._counted = self.active_ | (not self.drop_inactive)
        self._scaling = np.nan_to_num(divide(self._counted, sd))
        centered, self._target_mean = center_observed(G)
        self._target_sd = centered.std(axis=0)
        self._n_samples = len(Z)
        self.__dict__.pop("damping_", None)
        self._coef = np.zeros((G.shape[1], Z.shape[1]))
        if linear.any():
            self._coef[linear] = self._fit_linear(Z, centered[:, linear])
        self.probes_ = [] if linear.all() else probes
        if self.probes_:
            for j, probe in self._for_each_probe("Fitting probes", fit_probe, Z, G):
                self.probes_[j] = probe
        self._remember_targets(y, G.shape[1])
        return self

    def _fit_linear(self, Z: np.ndarray, centered: np.ndarray) -> np.ndarray:
        damping = None if self.damping == "auto" else float(self.damping)
        coef, self.damping_, forgone = least_squares(
            Z, self._mean, self._scaling, centered, self.tol, damping
        )
        if forgone > _MOST_FORGONE:
            warn(
                f"The probe's damping costs {forgone:.2f} of the mean R², because "
                "factors lie in nearly collinear directions of the latents. For "
                "informativeness use DCIScorer(damping=0), or whiten the latents."
            )
        return coef

    @property
    def categories_(self) -> Categories:
        """The classes of each categorical factor, under the position of its column."""
        check_is_fitted(self, "target_names_")
        return self._categories

    @property
    def varying_(self) -> np.ndarray:
        """Which latents vary, of shape (n_latents,)."""
        return self.active_

    @property
    def coef_(self) -> np.ndarray:
        """The weights of the linear probe, of shape (n_factors, n_latents)."""
        if self.probes_:
            raise AttributeError("Only least squares has coef_; see probes_.")
        return self._coef

    @property
    def intercept_(self) -> np.ndarray:
        """The intercepts of the linear probe, of shape (n_factors,)."""
        return self._target_mean - self.coef_ @ self._mean

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Read the factors out of the latents.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_latents)
            The latents.

        Returns
        -------
        ndarray of shape (n_samples, n_factors) or (n_samples,)
            The probe's estimates, shaped like y in `fit`, with the labels of classes.
        """
        predictions = self._predict(self._check_latents(X))
        return self._shape_like_y(with_labels(predictions, self._categories))

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Read the factors out of the latents, always as columns.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_latents)
            The latents.

        Returns
        -------
        ndarray of shape (n_samples, n_factors)
            The probe's estimates, with each class as its position in `categories_`.
        """
        return self._predict(self._check_latents(X))

    def evaluate(
        self, X: ArrayLike, y: ArrayLike, *, n_resamples: int = 0
    ) -> DCIResult:
        """Compute every score, on rows that `fit` did not see.

        A score that is undefined is NaN, and one warning says why.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_latents)
            The latents.
        y : array-like of shape (n_samples, n_factors) or (n_samples,)
            The factors.
        n_resamples : int, default=0
            The size of a bootstrap over these rows, for the result's
            `confidence_interval`. Disentanglement and completeness get one only from
            the linear probe's permutation importances.

        Returns
        -------
        DCIResult
            The scores, with their detail by factor and by latent.
        """
        n_resamples = check_number(n_resamples, "n_resamples", 0, 10**6, integer=True)
        Z, G = self._check_held_out(X, y)
        result = self._evaluate(Z, G)
        warn_undefined(result.undefined.values())
        if n_resamples:
            return replace(result, resamples=self._resample(Z, G, n_resamples))
        return result

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: None = None,
        *,
        targets: ArrayLike | None = None,
    ) -> float:
        """Return `metric` on rows that `fit` did not see, or raise if it is undefined.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_latents)
            The latents.
        y : array-like of shape (n_samples, n_factors) or (n_samples,)
            The factors.
        sample_weight : None
            Not supported; a Pipeline passes it.
        targets : array-like, default=None
            Factors to use in place of y, for metadata routing.

        Returns
        -------
        float
            The score. Higher is better.
        """
        self._check_parameters()
        self._refuse_weights(sample_weight)
        Z, G = self._check_held_out(X, y if targets is None else targets)
        if self.metric == "mutual_information_gap":
            factors = pd.DataFrame(G, columns=self.target_names_)
            for j in self._categories:
                factors.isetitem(j, pd.Categorical(G[:, j]))
            return float(mutual_information_gap(Z[:, self._counted], factors).mean())
        result = self._evaluate(Z, G)
        value, reason = getattr(result, self.metric), result.undefined.get(self.metric)
        if np.isnan(value):
            raise ValueError(f"Cannot score {self.metric}. {reason}")
        warn_undefined([reason] if reason else [])
        return value

    def __call__(
        self,
        estimator: BaseEstimator,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        targets: ArrayLike | None = None,
    ) -> float:
        """Score a fitted estimator's latents; this is what ``scoring=`` calls.

        A copy of this scorer is fitted on a random half of the rows and scored on the
        other half, so there should be several times more rows than latents.

        Parameters
        ----------
        estimator : transformer or Pipeline
            A pipeline's final predictor or scorer is left out.
        X : array-like of shape (n_samples, ...)
            Held-out input of the estimator.
        y : array-like of shape (n_samples, n_factors) or (n_samples,)
            The factors.
        targets : array-like, default=None
            Factors to use in place of y, for metadata routing.

        Returns
        -------
        float
            The value of `metric`.
        """
        y = y if targets is None else targets
        Z = check_numeric(encode(estimator, X, np.arange(np.shape(X)[0])), "X")
        self._check_factors(with_codes(y, self._find_categories(y)), len(Z))
        Z_fit, Z_test, y_fit, y_test = train_test_split(
            Z, y, test_size=0.5, random_state=self.random_state
        )
        return clone(self).fit(Z_fit, y_fit).score(Z_test, y_test)

    def _check_parameters(self) -> None:
        check_option(self.metric, "metric", (*SCORES, *_WITHOUT_PROBE))
        if not hasattr(self.probe, "fit"):
            check_option(self.probe, "probe", ("linear", "lasso", "forest"))
        check_option(
            self.importance, "importance", ("auto", "permutation", "coefficient")
        )
        check_option(self.average, "average", ("weighted", "uniform"))
        check_option(self.drop_inactive, "drop_inactive", (False, True))
        check_number(self.active_threshold, "active_threshold", 0, 1)
        if self.damping != "auto":
            check_number(self.damping, "damping, if not 'auto',", 0, 1)
        check_number(self.tol, "tol", 1e-7, 1)
        check_number(self.n_repeats, "n_repeats", 1, integer=True)

    def _find_categories(self, y: Any) -> Categories:
        self._require_targets(y)
        return find_categories(y, self.categorical, takes_classes(self.probe))

    def _check_factors(self, y: Any, n_rows: int) -> np.ndarray:
        """Return `y`, whose classes are coded, as float64 of shape (n_rows, n)."""
        G = check_numeric(y, "y", dtype=float, ensure_2d=False, ensure_min_samples=2)
        check_same_rows(n_rows, len(G), "y")
        return G.reshape(n_rows, -1)

    def _check_held_out(self, X: ArrayLike, y: Any) -> tuple[np.ndarray, np.ndarray]:
        Z = self._check_latents(X)
        self._require_targets(y)
        self._check_same_targets(y, as_table(y).shape[1])
        G = self._check_factors(with_codes(y, self._categories), len(Z))
        if not np.ptp(G, axis=0).any():
            raise ValueError("Nothing can be scored: every factor in y is constant.")
        return Z, G

    def _standardize(self, Z: np.ndarray) -> np.ndarray:
        return (Z - self._mean) * self._scaling

    def _own_probes(self) -> dict[int, BaseEstimator]:
        """The probes of the factors that least squares does not read."""
        return {j: probe for j, probe in enumerate(self.probes_) if probe is not None}

    @property
    def _has_linear(self) -> bool:
        return len(self._own_probes()) < len(self._target_mean)

    def _for_each_probe(
        self, description: str, job: Any, Z: np.ndarray, G: np.ndarray, *settings: Any
    ) -> list[tuple[int, Any]]:
        """Run ``job(probe, latents, target, *settings)`` on standardised data."""
        latents, probes = self._standardize(Z), self._own_probes()
        scaled = (G - self._target_mean) / np.where(self._target_sd, self._target_sd, 1)
        targets = [
            G[:, j].astype(int) if j in self._categories else scaled[:, j]
            for j in probes
        ]
        results = Parallel(self.n_jobs, return_as="generator")(
            delayed(job)(probe, latents, target, *settings)
            for probe, target in zip(probes.values(), targets, strict=True)
        )
        shown = progress(results, description, self.verbose, total=len(probes))
        return list(zip(probes, shown, strict=True))

    def _predict(self, Z: np.ndarray) -> np.ndarray:
        predictions = np.zeros((len(Z), len(self._target_mean)))
        if self._has_linear:
            predictions = read_out(Z, self._coef, self._mean) + self._target_mean
        latents = self._standardize(Z) if self.probes_ else None
        for j, probe in self._own_probes().items():
            read = np.ravel(probe.predict(latents))
            if j not in self._categories:
                read = read * self._target_sd[j] + self._target_mean[j]
            predictions[:, j] = read
        return predictions

    def _importances(
        self, Z: np.ndarray, G: np.ndarray, moments: Moments
    ) -> np.ndarray:
        importances = np.zeros((Z.shape[1], G.shape[1]))
        if self._has_linear and self.importance == "coefficient":
            spreads = self._scaling, self._target_sd
            importances = coefficient_importances(self._coef, *spreads)
        elif self._has_linear:
            importances = moments.importances(self._coef)
        if self.probes_:
            kind = choose_importance(self.importance, self.probes_)
            arguments = probe_importances, Z, G, kind, self.n_repeats, self.random_state
            for j, column in self._for_each_probe("Importances", *arguments):
                importances[:, j] = column
        return importances

    def _evaluate(self, Z: np.ndarray, G: np.ndarray) -> DCIResult:
        predictions, classes = self._predict(Z), self._categories
        moments, correlations = measure(Z, G, G - predictions)
        r2 = factor_scores(G, predictions, classes)
        accuracy = np.full(G.shape[1], np.nan)
        for j in classes:
            correlations[:, j] = correlation_ratios(Z, G[:, j])
            accuracy[j] = np.mean(G[:, j] == predictions[:, j])
        importances, varied = self._importances(Z, G, moments), moments.varied
        importances[:, ~varied] = np.nan
        if underdetermined := self._explain_underdetermined():
            importances[:] = np.nan
        names, counted = self.target_names_, (self._counted, varied)
        scores = concentrations(importances, *counted, self.average == "weighted")
        return DCIResult(
            disentanglement=scores.disentanglement,
            completeness=scores.completeness,
            informativeness=mean_of_defined(r2),
            n_active_latents=int(self.varying_.sum()),
            r2=pd.Series(r2, names, name="r2"),
            importances=importances,
            latent_disentanglement=scores.by_latent,
            factor_completeness=pd.Series(scores.by_factor, names, name="completeness"),
            correlations=correlations,
            undefined=explain_undefined(importances, *counted, names) | underdetermined,
            accuracy=pd.Series(accuracy, names, name="accuracy") if classes else None,
            counted=self._counted,
        )

    def _resample(self, Z: np.ndarray, G: np.ndarray, n_resamples: int) -> pd.DataFrame:
        rng = check_random_state(self.random_state)
        predictions = self._predict(Z)
        if self._categories:
            return resample_rows(G, predictions, self._categories, n_resamples, rng)
        resamples = resampled_moments(Z, G, G - predictions, n_resamples, rng)
        exact = self.importance != "coefficient" and not self.probes_
        coef = self._coef if exact and not self._explain_underdetermined() else None
        return score_resamples(
            resamples, coef, self._counted, self.average == "weighted"
        )

    def _explain_underdetermined(self) -> dict[str, str]:
        n_latents = np.count_nonzero(self._scaling)
        if not self._has_linear or self._n_samples > n_latents:
            return {}
        return dict.fromkeys(
            ("disentanglement", "completeness"),
            "Disentanglement and completeness are undefined: the probe was fitted on "
            f"{self._n_samples} rows for {n_latents} latents, so its weights are not "
            "unique. Use more rows than latents, or probe='lasso'.",
        )
