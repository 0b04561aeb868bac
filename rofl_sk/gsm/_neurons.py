"""The model's neurons: filters and a fitted mixture, from pixels to responses."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from rofl_sk._images.checks import check_image
from rofl_sk._reporting import warn
from rofl_sk.gsm._filters import (
    PATCH_SIZE,
    WAVELENGTH,
    CenterSurroundFilters,
    convolve_in_strips,
)
from rofl_sk.gsm._layout import ORIENTATIONS
from rofl_sk.gsm._mixture import GSMMixture
from rofl_sk.gsm._wavelength import has_other_wavelength


def count_phases(mixture: GSMMixture) -> int:
    """Return the `n_phases` of the filters that a fitted mixture takes."""
    check_is_fitted(mixture)
    sizes = mixture.n_features_in_, len(mixture.center_covariance_)
    if sizes not in ((36, 4), (72, 8)):
        raise ValueError(
            "The filters give 72 columns with 8 in the centre, or 36 with 4, but the "
            f"mixture was fitted on {sizes[0]} with {sizes[1]}."
        )
    return sizes[0] // 36


def largest_response_map(
    image: ArrayLike, kernels: np.ndarray, respond: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return the largest of the responses to the filter outputs at each pixel."""
    grey = check_image(image, PATCH_SIZE)
    largest = np.empty(grey.shape)
    for rows, outputs in convolve_in_strips(grey, kernels):
        largest[rows] = respond(outputs).max(axis=1).reshape(-1, grey.shape[1])
    return largest


class ModelNeurons:
    """Four model V1 neurons, tuned to 0°, 45°, 90° and 135° from vertical.

    A neuron's response is the length of the Gaussian estimates of its centre filters'
    phases, in the units of the filter outputs. `V1Transformer` does the same in one
    estimator, which saves its filters with its mixture.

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

    def respond(self, patches: ArrayLike) -> np.ndarray:
        """Return the four neurons' responses to the middle of each patch.

        Parameters
        ----------
        patches : array-like
            As for `CenterSurroundFilters.transform`, of any size from 21 x 21.

        Returns
        -------
        ndarray of shape (n_patches, 4)
        """
        return self._respond(clone(self.filters).fit_transform(patches))

    def coassignment(self, patches: ArrayLike) -> np.ndarray:
        """Return the probability that the centre shares a mixer with each surround.

        Parameters
        ----------
        patches : array-like
            As for `respond`.

        Returns
        -------
        ndarray of shape (n_patches, 4)
            What a row lacks to 1 is the probability of independence. With
            ``mixer="shared"`` every entry is 1.
        """
        outputs = clone(self.filters).fit_transform(patches)
        posterior = self.mixture.predict_proba(self._as_fitted(outputs))
        return posterior[:, : len(ORIENTATIONS)] * np.ones(len(ORIENTATIONS))

    def saliency(self, image: ArrayLike) -> np.ndarray:
        """Return the largest of the four responses at each pixel.

        The filters see detail a few pixels across. To predict where people look in a
        photograph, use `saliency_map`.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, channels)
            As for `CenterSurroundFilters.transform_image`.

        Returns
        -------
        ndarray of shape (height, width)
        """
        return largest_response_map(image, self.filters.kernels_, self._respond)

    def _as_fitted(self, outputs: ArrayLike) -> ArrayLike:
        """Name the columns if, and only if, the mixture was fitted with names."""
        names = getattr(self.mixture, "feature_names_in_", None)
        rows = np.asarray(outputs)
        return rows if names is None else pd.DataFrame(rows, columns=names)

    def _respond(self, outputs: ArrayLike) -> np.ndarray:
        estimates = np.asarray(self.mixture.transform(self._as_fitted(outputs)))
        by_neuron = estimates.reshape(len(estimates), len(ORIENTATIONS), -1)
        return np.linalg.norm(by_neuron, axis=2)
