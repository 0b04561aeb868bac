"""The centre-surround filters as a transformer, and their outputs for fitting."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rofl_sk._arrays import check_numeric
from rofl_sk._fitting import atomic_fit
from rofl_sk._images.checks import check_image, check_range
from rofl_sk._memory import check_memory
from rofl_sk._validation import PlainParamsMixin, check_number
from rofl_sk.gsm._kernels import (
    PATCH_SIZE,
    WAVELENGTH,
    convolve_in_strips,
    filter_names,
    filter_patches,
    in_filter_order,
    make_kernels,
)
from rofl_sk.gsm._patches import check_fitted_patches


class CenterSurroundFilters(PlainParamsMixin, TransformerMixin, BaseEstimator):
    """Turn image patches into the outputs of centre and surround filters.

    Each filter is a grating in a round cosine window 9 pixels across, with mean 0 and
    norm 1. There are four orientations (0°, 45°, 90° and 135° anticlockwise from
    vertical), at the centre and at eight positions on a circle of radius 6 pixels
    (anticlockwise from straight above). Together they cover 21 x 21 pixels.

    The columns are the centre (by orientation, then phase) and then the surround (by
    orientation, then position, then phase). Nothing is learned from the patches.

    Parameters
    ----------
    n_phases : {1, 2}, default=2
        1 gives the even filters alone (36 columns), and 2 gives quadrature pairs (72).
    wavelength : float, default=3.5
        The grating's period in pixels, above 2. Longer ones are less selective for
        orientation.

    Attributes
    ----------
    kernels_ : ndarray of shape (n_filters, 21, 21)
        The filters, in column order.
    patch_shape_ : tuple of int
        The height and width of the patches seen in `fit`.
    n_features_in_ : int
        Their number of pixels.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The pixels' names, if they had any.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk import CenterSurroundFilters
    >>> patches = np.random.default_rng(0).random((100, 21, 21))
    >>> filters = CenterSurroundFilters()
    >>> filters.fit_transform(patches).shape
    (100, 72)
    >>> filters.get_feature_names_out()[[0, -1]].tolist()
    ['center_0_even', 'surround_135_at_315_odd']
    """

    def __init__(self, n_phases: int = 2, *, wavelength: float = WAVELENGTH) -> None:
        self.n_phases = n_phases
        self.wavelength = wavelength

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Build the filters and note the size of the patches.

        Parameters
        ----------
        X : array-like
            Patches, as for `transform`.
        y : None
            Ignored.

        Returns
        -------
        self : CenterSurroundFilters
        """
        self.kernels_ = self._make_kernels()
        self._check_patches(X, reset=True)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Filter the middle 21 x 21 pixels of each patch.

        Parameters
        ----------
        X : array-like
            Of shape (n, height, width), (n, side * side), or (n, height, width,
            channels) for RGB and RGBA. uint8 and uint16 are scaled to run from 0 to 1.
            Other numbers are taken as they are, with a warning if they run far past 1.

        Returns
        -------
        ndarray of shape (n, n_filters)
        """
        check_is_fitted(self)
        patches = self._check_patches(X, reset=False)
        check_range(patches, "X")
        return filter_patches(patches, self.kernels_)

    def transform_image(self, image: ArrayLike) -> np.ndarray:
        """Convolve a whole image with the filters, mirroring it at its edges.

        This needs no `fit`.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, channels)
            Grey, RGB or RGBA, at least 21 x 21 pixels, scaled as in `transform`.

        Returns
        -------
        ndarray of shape (height, width, n_filters)
            What `transform` gives for the patch around each pixel.
        """
        kernels = self._kernels()
        check_memory(
            8.0 * math.prod(np.shape(image)[:2]) * len(kernels),
            f"Filtering an image of shape {np.shape(image)}",
            "Filter it in tiles, or shrink it.",
        )
        grey = check_image(image, PATCH_SIZE)
        outputs = np.empty((*grey.shape, len(kernels)))
        for rows, strip in convolve_in_strips(grey, kernels):
            outputs[rows] = strip.reshape(outputs[rows].shape)
        return outputs

    def get_feature_names_out(
        self, input_features: ArrayLike | None = None
    ) -> np.ndarray:
        """Return each filter's group, orientation, position and phase, (n_filters,)."""
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # checks them
        return np.array(filter_names(len(self.kernels_)), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _make_kernels(self) -> np.ndarray:
        check_number(self.n_phases, "n_phases", 1, 2, integer=True)
        check_number(self.wavelength, "wavelength", 2, 100, strict=True)
        return make_kernels(self.n_phases, self.wavelength)

    def _kernels(self) -> np.ndarray:
        return self.kernels_ if hasattr(self, "kernels_") else self._make_kernels()

    def _check_patches(self, X: ArrayLike, reset: bool) -> np.ndarray:
        return check_fitted_patches(self, X, reset)


def equalize_contrast(R: ArrayLike, keep: float = 0.5) -> np.ndarray:
    """Prepare filter outputs for fitting a model of V1.

    Contrast varies between the patches of a photograph far more than a Rayleigh mixer
    does. A mixture fitted to them as they are spends its independent component on
    faint patches, and then shows no pop-out. This drops the faintest rows and gives
    the others one length, their root mean square. Use it on the training rows only.

    Parameters
    ----------
    R : array-like of shape (n_samples, n_features)
        Filter outputs.
    keep : float, default=0.5
        The fraction of rows to keep. Rows of zeros are always dropped.

    Returns
    -------
    ndarray of shape (n_kept, n_features)
        The kept rows, in their order.

    Examples
    --------
    >>> from rofl_sk.gsm import equalize_contrast
    >>> equalize_contrast([[0, 0], [1, 0], [0, 7], [0.1, 0]])
    array([[5., 0.],
           [0., 5.]])
    """
    keep = check_number(keep, "keep", 0, 1)
    outputs = check_numeric(in_filter_order(R), "R", dtype=np.float64)
    lengths = np.linalg.norm(outputs, axis=1)
    strongest = np.argsort(-lengths, kind="stable")[: round(keep * len(lengths))]
    kept = np.sort(strongest[lengths[strongest] > 0])
    if not len(kept):
        raise ValueError(f"keep={keep} leaves no row of R that has any contrast.")
    return outputs[kept] * (np.sqrt(np.mean(lengths[kept] ** 2)) / lengths[kept, None])
