"""The public methods of model neurons, and the neurons of a `GSMMixture`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_random_state

from rofl_sk._angles import warn_if_radians
from rofl_sk._arrays import check_numeric
from rofl_sk._center_surround import ORIENTATIONS, count_phases
from rofl_sk._images.checks import check_image
from rofl_sk._reporting import warn
from rofl_sk.gsm._distribution import check_magnitude
from rofl_sk.gsm._filters import CenterSurroundFilters
from rofl_sk.gsm._kernels import (
    PATCH_SIZE,
    WAVELENGTH,
    convolve_in_strips,
    filter_patches,
)
from rofl_sk.gsm._mixture import GSMMixture
from rofl_sk.gsm._neuron_model import NeuronModel
from rofl_sk.gsm._patches import read_patches
from rofl_sk.gsm._wavelength import has_other_wavelength


class NeuronsMixin:
    """The methods that `V1Transformer` and `ModelNeurons` have in common."""

    def respond(
        self, patches: ArrayLike, orientations: ArrayLike = ORIENTATIONS
    ) -> np.ndarray:
        """Return the responses of neurons that prefer any orientations.

        Parameters
        ----------
        patches : array-like
            As for `V1Transformer.transform`, of any size from 21 x 21.
        orientations : array-like of shape (n_neurons,), default=(0, 45, 90, 135)
            In degrees anticlockwise from vertical. A surround turns with its neuron.

        Returns
        -------
        ndarray of shape (n_patches, n_neurons)
        """
        angles = check_numeric(
            orientations, "orientations", ensure_2d=False, dtype=float
        )
        if angles.ndim != 1:
            raise ValueError(f"orientations must be 1-D; got shape {angles.shape}.")
        warn_if_radians(angles, "orientations")
        return self._neuron_model().respond_at(read_patches(patches), angles)

    def coassignment(self, patches: ArrayLike) -> np.ndarray:
        """Return the probability that the centre shares a mixer with each surround.

        Parameters
        ----------
        patches : array-like
            As for `respond`.

        Returns
        -------
        ndarray of shape (n_patches, 4)
            For the surround of each neuron's own orientation. It is always 1 for a
            shared mixer, and 0 with no surround.
        """
        return self._neuron_model().view(read_patches(patches)).coassignment

    def sample_responses(
        self,
        patches: ArrayLike,
        n_samples: int = 1,
        random_state: int | np.random.RandomState | None = None,
    ) -> np.ndarray:
        """Draw responses from the posterior, as a model of trial-to-trial variability.

        Each is the length of a draw of a neuron's Gaussian variables, as in Festa,
        Aschner, Davila, Kohn and Coen-Cagli (2021). Their mean is `respond`.

        Parameters
        ----------
        patches : array-like
            As for `respond`.
        n_samples : int, default=1
            The number of draws for each patch.
        random_state : int, RandomState instance or None, default=None
            Seeds the draws.

        Returns
        -------
        ndarray of shape (n_samples, n_patches, 4)
        """
        model = self._neuron_model()
        outputs = filter_patches(read_patches(patches), model.filters.kernels_)
        rng = check_random_state(random_state)
        return model.draw(check_magnitude(outputs), n_samples, rng)

    def saliency(self, image: ArrayLike) -> np.ndarray:
        """Return the largest of the four responses at each pixel.

        To predict where people look in a photograph, use `saliency_map`.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, channels)
            As for `CenterSurroundFilters.transform_image`.

        Returns
        -------
        ndarray of shape (height, width)
        """
        model, grey = self._neuron_model(), check_image(image, PATCH_SIZE)
        largest = np.empty(grey.shape)
        for rows, outputs in convolve_in_strips(grey, model.filters.kernels_):
            responses = model.respond(check_magnitude(outputs))
            largest[rows] = responses.max(axis=1).reshape(-1, grey.shape[1])
        return largest

    def _neuron_model(self) -> NeuronModel:
        raise NotImplementedError


def as_neuron_model(neurons: Any, name: str) -> NeuronModel:
    """Return the model behind fitted neurons, which may be frozen."""
    neurons = neurons.estimator if isinstance(neurons, FrozenEstimator) else neurons
    if not isinstance(neurons, NeuronsMixin):
        raise TypeError(
            f"{name} must be a fitted V1Transformer or ModelNeurons; got {neurons!r}. "
            "Wrap a GSMMixture in ModelNeurons."
        )
    return neurons._neuron_model()


class ModelNeurons(NeuronsMixin):
    """The neurons of `V1Transformer`, for a `GSMMixture` that you have fitted.

    They prefer 0°, 45°, 90° and 135° from vertical. A response is the length of the
    Gaussian estimates of a neuron's phases, in the units of the filter outputs.

    Parameters
    ----------
    mixture : GSMMixture
        Fitted on the outputs of `filters`.
    filters : CenterSurroundFilters, default=None
        Fitted or not. None means the default wavelength, with as many phases as the
        mixture has. A mixture does not record its filters, so there is a warning if
        its covariances point to another wavelength.

    Examples
    --------
    >>> from rofl_sk.gsm import GSMMixture, ModelNeurons, grating
    >>> neurons = ModelNeurons(GSMMixture.from_pretrained())
    >>> patches = [grating(orientation=0), grating(orientation=90)]
    >>> neurons.respond(patches).argmax(axis=1)
    array([0, 2])
    >>> neurons.saliency(grating(size=64)).shape
    (64, 64)
    """

    def __init__(
        self, mixture: GSMMixture, filters: CenterSurroundFilters | None = None
    ) -> None:
        n_phases = count_phases(mixture)
        if filters is None and has_other_wavelength(mixture.joint_covariances_):
            warn(
                "The mixture seems to have been fitted on filters of another "
                f"wavelength than the default, {WAVELENGTH}. Pass the filters that it "
                "was fitted on, or use V1Transformer, which saves its own."
            )
        filters = CenterSurroundFilters(n_phases) if filters is None else filters
        self.mixture = mixture
        self.filters = clone(filters).fit(np.zeros((1, PATCH_SIZE, PATCH_SIZE)))
        if filters.n_phases != n_phases:
            raise ValueError(
                f"The filters give {len(self.filters.kernels_)} columns, but the "
                f"mixture was fitted on {mixture.n_features_in_}."
            )

    def _neuron_model(self) -> NeuronModel:
        layout, parameters = self.mixture._model()
        return NeuronModel(
            self.filters, layout, parameters, self.mixture._fitted_reg_covar()
        )
