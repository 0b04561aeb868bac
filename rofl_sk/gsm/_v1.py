"""From patches to model V1 neurons, as one estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rofl_sk._center_surround import ORIENTATIONS, SURROUNDS
from rofl_sk._fitting import atomic_fit
from rofl_sk._images.checks import check_range
from rofl_sk._validation import PlainParamsMixin, check_number, check_option
from rofl_sk.gsm._distribution import Parameters, check_magnitude, check_parameters
from rofl_sk.gsm._ecm import Settings
from rofl_sk.gsm._filters import CenterSurroundFilters
from rofl_sk.gsm._kernels import WAVELENGTH, filter_patches
from rofl_sk.gsm._neuron_model import NeuronModel
from rofl_sk.gsm._neurons import NeuronsMixin
from rofl_sk.gsm._patches import check_fitted_patches
from rofl_sk.gsm._saving import SavingMixin
from rofl_sk.gsm._surrounds import fit_surround, surround_layout

_PLAIN_ATTRIBUTES = ("surround_", "n_features_in_", "n_iter_", "converged_")


class V1Transformer(
    NeuronsMixin, SavingMixin, PlainParamsMixin, TransformerMixin, BaseEstimator
):
    """Turn image patches into the responses of four model V1 neurons.

    The neurons prefer 0°, 45°, 90° and 135° anticlockwise from vertical, and are turned
    copies of one another. Each divides its filters' outputs by a contrast that it
    infers from the centre, and perhaps from a surround. `fit` learns the statistics of
    those outputs from patches of photographs. See :ref:`the guide <gsm_v1>`.

    Parameters
    ----------
    surround : {"binary", "flexible", "shared", "none"}, default="binary"
        What shares a mixer with the centre. "binary": the surround of the neuron's own
        orientation, as far as the two seem to belong together. "flexible": the surround
        of any one orientation, or none, as in `GSMMixture`. "shared": always the
        surround of its own orientation. "none": nothing. "binary" does not learn its
        independent component's covariances, but fixes them at multiples of the shared
        one's, which were chosen to give suppression that is tuned to orientation.
    surround_strength : float, default=1
        How much the neurons weigh their surround as evidence of contrast. The prior
        standard deviation of its Gaussian is the learned one over this, so 0 gives no
        suppression, and large values nearly silence a neuron. `fit` does not use it, so
        ``set_params`` changes a fitted model.
    wavelength : float, default=3.5
        The filters' period in pixels, above 2.
    n_phases : {1, 2}, default=2
        1 gives even filters alone, and 2 gives quadrature pairs.
    reg_covar : float, default=0.05
        The variance of a noise on each filter, as a fraction of its mean square. It is
        a floor on contrast: outputs well below it are not normalised.
    tol, max_iter, random_state, verbose
        As for `GSMMixture`.

    Attributes
    ----------
    filters_ : CenterSurroundFilters
        The fitted filters.
    surround_ : str
        The kind of surround that was fitted.
    weights_ : ndarray of shape (n_components,)
        The priors. For "binary" they are of sharing and of independence, and for
        "flexible" as in `GSMMixture`.
    covariances_ : list of ndarray
        For "binary", of centre and surround together, the centre, and the surround, for
        the vertical neuron; the last two are multiples of the first one's blocks.
        "shared" has the first and "none" the second. "flexible" has the centre's, four
        surrounds' and four joint ones.
    noise_variance_ : ndarray of shape (n_outputs,)
        `reg_covar` in the filters' units.
    n_iter_ : int
        The cycles that the fit ran; for "binary", those that fitted the priors.
    converged_ : bool
        Whether the fit met `tol`.
    patch_shape_ : tuple of int
        The height and width of the patches seen in `fit`.
    n_features_in_ : int
        Their number of pixels.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The pixels' names, if they had any.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> from rofl_sk.datasets import sample_patches
    >>> from rofl_sk.gsm import V1Transformer, grating
    >>> patches = sample_patches(load_sample_images().images, 2000, random_state=0)
    >>> v1 = V1Transformer(random_state=0).fit(patches)
    >>> small, large = v1.transform([grating(9), grating(21)])[:, 0]
    >>> bool(large < 0.7 * small)
    True
    """

    _kind = "V1Transformer"
    patch_shape_: tuple[int, ...]
    surround_strength: float = 1.0  # for pickles that have none

    def __init__(
        self,
        surround: str = "binary",
        *,
        surround_strength: float = 1.0,
        wavelength: float = WAVELENGTH,
        n_phases: int = 2,
        reg_covar: float = 0.05,
        tol: float = 1e-4,
        max_iter: int = 200,
        random_state: int | np.random.RandomState | None = None,
        verbose: int | str = "auto",
    ) -> None:
        self.surround = surround
        self.surround_strength = surround_strength
        self.wavelength = wavelength
        self.n_phases = n_phases
        self.reg_covar = reg_covar
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Build the filters, and learn the statistics of their outputs.

        Parameters
        ----------
        X : array-like
            Patches of photographs, as for `transform`. A few thousand are enough.
        y : None
            Ignored.

        Returns
        -------
        self : V1Transformer
        """
        check_option(self.surround, "surround", SURROUNDS)
        shared = self.get_params().keys() & Settings._fields
        settings = Settings(**{name: getattr(self, name) for name in shared})
        settings.check()
        self._strength()
        self._leave_pretrained()
        patches = self._check_patches(X, reset=True)
        check_range(patches, "X")
        self._build_filters(self.n_phases, self.wavelength, patches.shape[1:3])
        outputs = check_magnitude(filter_patches(patches, self.filters_.kernels_))
        if not outputs.any():
            raise ValueError("Every patch is uniform, so there is nothing to learn.")
        parameters, history, self.converged_ = fit_surround(
            outputs, self.surround, settings
        )
        self.weights_, self.covariances_, self.noise_variance_ = parameters
        self.surround_, self.n_iter_ = self.surround, len(history)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the four responses to the middle 21 x 21 pixels of each patch.

        Parameters
        ----------
        X : array-like
            Of shape (n, height, width), (n, side * side), or (n, height, width,
            channels) for RGB and RGBA. uint8 and uint16 are scaled to run from 0 to 1,
            and other numbers should already do so.

        Returns
        -------
        ndarray of shape (n, 4)
            The length of the Gaussian estimates of each neuron's phases, vertical
            first, in the units of the filter outputs.
        """
        check_is_fitted(self)
        patches = self._check_patches(X, reset=False)
        check_range(patches, "X")
        return self._neuron_model().view(patches).responses

    def get_feature_names_out(
        self, input_features: ArrayLike | None = None
    ) -> np.ndarray:
        """Return a name for each neuron, with its orientation in degrees, (4,)."""
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # checks them
        return np.array([f"neuron_{angle}" for angle in ORIENTATIONS], dtype=object)

    @classmethod
    def from_pretrained(cls, surround: str = "binary") -> Self:
        """Return a model that ships with the library, with the default settings.

        Each is fitted on 21 x 21 patches of six CC0 and public-domain photographs from
        scikit-image. ``python -m training.gsm`` fits them again.

        Parameters
        ----------
        surround : {"binary", "flexible", "shared", "none"}, default="binary"
            The kind of surround.

        Returns
        -------
        V1Transformer
        """
        check_option(surround, "surround", SURROUNDS)
        return cls._load_shipped(f"v1_{surround}")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _check_patches(self, X: ArrayLike, reset: bool) -> np.ndarray:
        return check_fitted_patches(self, X, reset)

    def _build_filters(self, n_phases: int, wavelength: float, shape: Any) -> None:
        filters = CenterSurroundFilters(n_phases, wavelength=wavelength)
        self.filters_ = filters.fit(np.zeros((1, *shape)))

    def _parameters(self) -> Parameters:
        return Parameters(self.weights_, self.covariances_, self.noise_variance_)

    def _neuron_model(self) -> NeuronModel:
        check_is_fitted(self)
        layout = surround_layout(self.surround_, self.filters_.n_phases)
        return NeuronModel(
            self.filters_, layout, self._parameters(), self.reg_covar, self._strength()
        )

    def _strength(self) -> float:
        return check_number(self.surround_strength, "surround_strength", 0, 1e6)

    def _to_file(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings = {name: getattr(self, name) for name in _PLAIN_ATTRIBUTES}
        settings["filters"] = self.filters_.get_params() | {"shape": self.patch_shape_}
        settings["names"] = getattr(self, "feature_names_in_", None)
        arrays = {f"covariance_{i}": c for i, c in enumerate(self.covariances_)}
        return settings, arrays | {
            "weights": self.weights_,
            "noise": self.noise_variance_,
        }

    def _from_file(self, settings: dict[str, Any], arrays: dict[str, Any]) -> None:
        for name in _PLAIN_ATTRIBUTES:
            setattr(self, name, settings[name])
        if settings["names"] is not None:
            self.feature_names_in_ = np.array(settings["names"], dtype=object)
        self._build_filters(**settings["filters"])
        self.patch_shape_ = self.filters_.patch_shape_
        self.weights_, self.noise_variance_ = arrays.pop("weights"), arrays.pop("noise")
        self.covariances_ = [arrays[f"covariance_{i}"] for i in range(len(arrays))]
        layout = surround_layout(self.surround_, self.filters_.n_phases)
        check_parameters(layout, self._parameters())
