"""The mixture of Gaussian scale mixtures, as an estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    DensityMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from rofl_sk._arrays import FLOATS
from rofl_sk._fitting import atomic_fit
from rofl_sk._memory import check_memory
from rofl_sk._tables import check_features, column_labels, match_columns
from rofl_sk._validation import PlainParamsMixin, check_number, check_option
from rofl_sk.gsm._distribution import (
    Inference,
    Parameters,
    check_magnitude,
    check_parameters,
    draw,
    infer_rows,
)
from rofl_sk.gsm._ecm import Settings, Solution, check_size, fit_mixture
from rofl_sk.gsm._kernels import are_filter_names, filter_names, in_filter_order
from rofl_sk.gsm._layout import (
    CENTER,
    JOINTS,
    SURROUNDS,
    Layout,
    make_layout,
    split_columns,
)
from rofl_sk.gsm._posterior import draw_gaussians
from rofl_sk.gsm._saving import SavingMixin


class GSMMixture(
    SavingMixin, PlainParamsMixin, TransformerMixin, DensityMixin, BaseEstimator
):
    """Mixture of Gaussian scale mixtures over a centre and four surround groups.

    A group of filter outputs is a Gaussian vector times a Rayleigh mixer. In each of
    four components the centre shares its mixer with one surround group. In the fifth,
    every group has its own. Estimating the Gaussian divides the centre by the surround
    only where the two seem to belong together. See :ref:`the guide <gsm>`.

    Parameters
    ----------
    n_center : int, default=None
        How many of the first columns are the centre. The rest are four surround groups
        of equal size. None means a ninth of the columns.
    symmetry : {None, "rotation"}, default=None
        "rotation" makes the model the same under a 45° turn of the image, so that its
        components keep standing for orientations. It needs the columns of
        `CenterSurroundFilters`.
    mixer : {"flexible", "shared"}, default="flexible"
        "shared" is the baseline: a single GSM, with one mixer for all columns.
    solver : {"fixed-point", "cg"}, default="fixed-point"
        How a covariance is updated. "cg" is the published conjugate gradient.
        "fixed-point" reaches the same optimum much sooner.
    reg_covar : float, default=1e-12
        The variance of a noise on each column, as a fraction of the column's mean
        square. It keeps covariances invertible, and the density of a zero row finite.
    tol : float, default=1e-4
        The fit stops when a cycle gains fewer nats per row than this.
    max_iter : int, default=200
        The most cycles to run. A cycle updates every covariance once.
    n_init : int, default=1
        The number of starts. The one with the highest likelihood is kept.
    warm_start : bool, default=False
        Whether a fitted model goes on from its parameters, ignoring `n_init`. They are
        first brought to the new rows' units and `reg_covar`. If a new start is then
        likelier, the fit takes that instead.
    random_state : int, RandomState instance or None, default=None
        Seeds the starts and `sample`.
    verbose : int or "auto", default="auto"
        Whether to show a progress bar. "auto" shows one once a fit has run for 10 s.

    Attributes
    ----------
    weights_ : ndarray of shape (5,)
        The priors of sharing with the 0°, 45°, 90° and 135° surrounds, then of the
        independent component. With ``mixer="shared"`` it is ``[1.0]``.
    center_covariance_ : ndarray of shape (n_center, n_center)
        Of the centre's Gaussian when it is on its own.
    surround_covariances_ : ndarray of shape (4, n_surround, n_surround)
        Of each surround's Gaussian when it is on its own.
    joint_covariances_ : ndarray of shape (4, n_joint, n_joint)
        Of the centre (first) and one surround when they share a mixer.
    covariance_ : ndarray of shape (n_features, n_features) or None
        With ``mixer="shared"``, the one covariance. The three above are its blocks.
    noise_variance_ : ndarray of shape (n_features,)
        `reg_covar` in the data's units.
    lower_bound_ : float
        The mean log-likelihood of the training rows, in nats.
    lower_bounds_ : ndarray of shape (n_iter_,)
        The same after each cycle.
    n_iter_ : int
        The cycles that the best start ran.
    converged_ : bool
        Whether the best start met `tol`.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.

    Examples
    --------
    >>> from rofl_sk import GSMMixture
    >>> R, components = GSMMixture.from_pretrained().sample(2000)
    >>> gsm = GSMMixture(symmetry="rotation", random_state=0).fit(R)
    >>> gsm.transform(R).shape
    (2000, 8)
    >>> bool((gsm.predict(R) == components).mean() > 0.6)
    True
    """

    _kind = "GSMMixture"
    verbose: int | str = "auto"  # for pickles that have none

    def __init__(
        self,
        n_center: int | None = None,
        *,
        symmetry: str | None = None,
        mixer: str = "flexible",
        solver: str = "fixed-point",
        reg_covar: float = 1e-12,
        tol: float = 1e-4,
        max_iter: int = 200,
        n_init: int = 1,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = None,
        verbose: int | str = "auto",
    ) -> None:
        self.n_center = n_center
        self.symmetry = symmetry
        self.mixer = mixer
        self.solver = solver
        self.reg_covar = reg_covar
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn the priors and covariances.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Filter outputs of mean zero: the centre, then each surround group. Columns
            with the names from `CenterSurroundFilters` may come in any order.
        y : None
            Ignored.

        Returns
        -------
        self : GSMMixture
        """
        settings = self._check_settings()
        resume = self.warm_start and self.__sklearn_is_fitted__()
        self._leave_pretrained(warn_of_loss=not resume)
        X = self._check_rows(X, reset=not resume)
        check_size(X)
        n_center = len(split_columns(X.shape[1], self.n_center)[0])
        layout = make_layout(X.shape[1], n_center, self.symmetry, self.mixer)
        earlier = self._earlier_fit(n_center) if resume else None
        self._store(fit_mixture(X, layout, settings, earlier), layout, n_center)
        return self

    def fit_predict(self, X: ArrayLike, y: Any = None) -> np.ndarray:
        """Fit to `X` and return its rows' likeliest components, (n_samples,)."""
        return self.fit(X).predict(X)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Estimate the centre's Gaussian: the normalised responses.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Filter outputs.

        Returns
        -------
        ndarray of shape (n_samples, n_center)
            The posterior mean, over components and mixers, in the units of `X`.
        """
        check_is_fitted(self)
        return self._infer(X, len(self.center_covariance_)).estimates

    def estimate_gaussians(self, X: ArrayLike) -> np.ndarray:
        """Return what `transform` does, for every column: (n_samples, n_features)."""
        check_is_fitted(self)
        return self._infer(X, len(self.noise_variance_)).estimates

    def sample_gaussians(
        self,
        X: ArrayLike,
        n_samples: int = 1,
        random_state: int | np.random.RandomState | None = None,
    ) -> np.ndarray:
        """Draw from the posterior of the Gaussian part, given filter outputs.

        A draw picks a component, then each group's mixer, and divides the outputs by
        it. The draws are exact and independent, and their mean is `estimate_gaussians`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            Filter outputs.
        n_samples : int, default=1
            The number of draws for each row.
        random_state : int, RandomState instance or None, default=None
            Seeds the draws.

        Returns
        -------
        ndarray of shape (n_samples, n_rows, n_features)
            The centre's columns come first.
        """
        layout, parameters = self._model()
        rows, rng = self._check_rows(X, reset=False), check_random_state(random_state)
        return draw_gaussians(rows, layout, parameters, rows.shape[1], n_samples, rng)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the posterior over components, (n_samples, n_components)."""
        return self._infer(X).posterior

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's likeliest component, (n_samples,)."""
        return self.predict_proba(X).argmax(axis=1)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return each row's log-likelihood in nats, (n_samples,)."""
        return self._infer(X).log_likelihood

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return the mean log-likelihood of the rows of `X`, in nats."""
        return float(self.score_samples(X).mean())

    def bic(self, X: ArrayLike) -> float:
        """Return the Bayesian information criterion on `X`. Lower is better."""
        scores = self.score_samples(X)
        return float(-2 * scores.sum() + self._n_parameters * np.log(len(scores)))

    def aic(self, X: ArrayLike) -> float:
        """Return the Akaike information criterion on `X`. Lower is better."""
        return float(-2 * self.score_samples(X).sum() + 2 * self._n_parameters)

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw filter outputs from the model.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        components : ndarray of shape (n_samples,)
        """
        layout, parameters = self._model()
        n_samples = check_number(n_samples, "n_samples", 1, integer=True)
        n_bytes = 16.0 * n_samples * len(parameters.noise)
        check_memory(n_bytes, f"{n_samples:,} samples", "Draw fewer at a time.")
        return draw(
            n_samples, layout, parameters, check_random_state(self.random_state)
        )

    def get_feature_names_out(
        self, input_features: ArrayLike | None = None
    ) -> np.ndarray:
        """Return the names of the centre's columns, (n_center,)."""
        if input_features is not None and are_filter_names(input_features):
            in_order = filter_names(np.size(input_features))
            input_features = getattr(self, "feature_names_in_", in_order)
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return names[: len(self.center_covariance_)]

    @classmethod
    def from_pretrained(cls, name: str = "photographs") -> Self:
        """Return the model that ships with the library.

        It takes the 72 columns of ``CenterSurroundFilters()``, for images that run
        from 0 to 1. ``python -m training.gsm`` fits it again.

        Parameters
        ----------
        name : {"photographs"}, default="photographs"
            Fitted on scikit-image's CC0 photographs of grass, gravel and a cat.

        Returns
        -------
        GSMMixture
        """
        check_option(name, "name", ["photographs"])
        return cls._load_shipped(name)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def _check_settings(self) -> Settings:
        if self.n_center is not None:
            check_number(self.n_center, "n_center", 1, integer=True)
        check_option(self.symmetry, "symmetry", [None, "rotation"])
        check_option(self.mixer, "mixer", ["flexible", "shared"])
        settings = Settings(*(getattr(self, name) for name in Settings._fields))
        settings.check()
        return settings

    def _check_rows(self, X: ArrayLike, reset: bool) -> np.ndarray:
        X = in_filter_order(X)
        names = None if reset else getattr(self, "feature_names_in_", None)
        if are_filter_names(names) and are_filter_names(column_labels(X)):
            X = match_columns(X, names, "X")  # a saved model may have another order
        rows = check_features(
            self, X, reset=reset, dtype=FLOATS, ensure_min_samples=2 if reset else 1
        )
        return check_magnitude(rows)

    def _earlier_fit(self, n_center: int) -> tuple[Parameters, float]:
        mixer = "flexible" if self.covariance_ is None else "shared"
        if (len(self.center_covariance_), mixer) != (n_center, self.mixer):
            raise ValueError(
                "warm_start=True cannot go on after n_center or mixer has changed."
            )
        return self._model()[1], self._fitted_reg_covar()

    def _fitted_reg_covar(self) -> float:
        return getattr(self, "_reg_covar", self.reg_covar)

    def _store(self, solution: Solution, layout: Layout, n_center: int) -> None:
        self.weights_, covariances, self.noise_variance_ = solution.parameters
        self.covariance_ = covariances[0] if self.mixer == "shared" else None
        if self.covariance_ is not None:
            groups = make_layout(len(self.covariance_), n_center).columns
            covariances = [self.covariance_[np.ix_(c, c)] for c in groups]
        self.center_covariance_ = covariances[CENTER]
        self.surround_covariances_ = np.array(covariances[SURROUNDS])
        self.joint_covariances_ = np.array(covariances[JOINTS])
        self.lower_bounds_ = np.array(solution.history)
        self.lower_bound_ = solution.history[-1]
        self.n_iter_ = len(solution.history)
        self.converged_ = solution.converged
        self._n_parameters = layout.count_parameters()
        self._reg_covar = self.reg_covar
        if hasattr(self, "feature_names_in_"):  # they stand for the labels
            self._column_labels = None

    def _model(self) -> tuple[Layout, Parameters]:
        """Gather the fitted attributes in the form that the maths takes."""
        check_is_fitted(self)
        sizes = len(self.noise_variance_), len(self.center_covariance_)
        if self.covariance_ is None:
            layout = make_layout(*sizes)
            covariances = [
                self.center_covariance_,
                *self.surround_covariances_,
                *self.joint_covariances_,
            ]
        else:
            layout = make_layout(*sizes, mixer="shared")
            covariances = [self.covariance_]
        return layout, Parameters(self.weights_, covariances, self.noise_variance_)

    def _infer(self, X: ArrayLike, n_columns: int = 0) -> Inference:
        layout, parameters = self._model()
        return infer_rows(
            self._check_rows(X, reset=False), layout, parameters, n_columns
        )

    def _to_file(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        learned = {k: v for k, v in vars(self).items() if k.endswith("_")}
        arrays = {k: v for k, v in learned.items() if _is_float_array(v)}
        settings = {
            "attributes": {k: v for k, v in learned.items() if k not in arrays},
            "n_parameters": self._n_parameters,
            "reg_covar": self._fitted_reg_covar(),
        }
        return settings, arrays

    def _from_file(self, settings: dict[str, Any], arrays: dict[str, Any]) -> None:
        self._n_parameters = settings["n_parameters"]
        self._reg_covar = settings.get("reg_covar", self.reg_covar)  # since format 2
        for name, value in (settings["attributes"] | arrays).items():
            is_names = name == "feature_names_in_"
            setattr(self, name, np.array(value, dtype=object) if is_names else value)
        check_parameters(*self._model())


def _is_float_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"
