"""Oriented filters at a centre and on a ring around it."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted

from rofl_sk._arrays import check_numeric
from rofl_sk._center_surround import (
    ORIENTATIONS,
    POSITIONS,
    SURROUND_RADIUS,
)
from rofl_sk._fitting import atomic_fit
from rofl_sk._images.checks import check_image, check_range
from rofl_sk._images.color import to_luminance
from rofl_sk._memory import check_memory
from rofl_sk._tables import check_columns, column_labels, match_columns
from rofl_sk._validation import PlainParamsMixin, check_number

FILTER_DIAMETER = 9
PATCH_SIZE = 2 * SURROUND_RADIUS + FILTER_DIAMETER
WAVELENGTH = 3.5

_PHASES = ("even", "odd")
_PATCHES_PER_BATCH = 1024


def turned_grid(size: int, angle: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's distance across and along a line through a square's middle.

    The line is `angle` degrees anticlockwise from vertical, with row 0 at the top.
    """
    rows, columns = np.indices((size, size)) - (size - 1) / 2
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    return columns * cos - rows * sin, -columns * sin - rows * cos


def make_kernels(
    n_phases: int, wavelength: float, turn: float = 0.0, n_filters: int | None = None
) -> np.ndarray:
    """Return the first `n_filters`, or all 36 * n_phases, as (n_filters, 21, 21).

    Each has mean 0, norm 1 and an exact position. `turn` turns the whole bank
    anticlockwise about its middle, in degrees.
    """
    places = [(o, 0, 0) for o in ORIENTATIONS]
    places += [(o, p, SURROUND_RADIUS) for o in ORIENTATIONS for p in POSITIONS]
    places = places[: n_filters and n_filters // n_phases]
    orientation, position, distance = np.transpose(places)[..., None, None, None]
    across, along = turned_grid(PATCH_SIZE, orientation + turn)
    across += distance * np.sin(np.radians(position - orientation))
    along -= distance * np.cos(np.radians(position - orientation))
    radius = np.hypot(across, along) / FILTER_DIAMETER
    inside, phase = radius < 0.5, 2 * np.pi * across / wavelength
    window, *waves = np.zeros((3, *radius.shape))
    np.cos(np.pi * radius, out=window, where=inside)
    np.cos(phase, out=waves[0], where=inside)
    np.sin(phase, out=waves[1], where=inside)
    pairs = window * np.concatenate(waves[:n_phases], axis=1)
    pixels: dict[str, Any] = {"axis": (2, 3), "keepdims": True}
    pairs -= window * pairs.sum(**pixels) / window.sum(**pixels)
    return np.concatenate(pairs / np.linalg.norm(pairs, **pixels))


def filter_names(n_filters: int) -> list[str]:
    """Return the names of the 36 or 72 filters, in column order."""
    places = [f"center_{o}" for o in ORIENTATIONS]
    places += [f"surround_{o}_at_{p}" for o in ORIENTATIONS for p in POSITIONS]
    return [f"{a}_{b}" for a in places for b in _PHASES[: n_filters // len(places)]]


def are_filter_names(labels: Any) -> bool:
    """Tell whether `labels` are the `filter_names`, in any order."""
    if labels is None or len(labels) not in (36, 72):
        return False
    return set(labels) == set(filter_names(len(labels)))


def in_filter_order(R: Any) -> Any:
    """Put the columns of a table in order, if they have the filters' own names."""
    labels = column_labels(R)
    if labels is None or not are_filter_names(labels):
        return R
    return match_columns(R, filter_names(len(labels)), "X")


def apply_kernels(patches: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Filter grey patches (..., 21, 21) to rows (n_patches, n_filters)."""
    # The kernels ignore a constant. Taking one off first makes flat patches exactly 0.
    contrast = np.subtract(patches, patches[..., :1, :1], order="C")
    return contrast.reshape(-1, PATCH_SIZE**2) @ kernels.reshape(len(kernels), -1).T


def middle_of(patches: np.ndarray) -> np.ndarray:
    """Crop patches (n, height, width, ...) to their middle 21 x 21 pixels."""
    top, left = ((side - PATCH_SIZE) // 2 for side in patches.shape[1:3])
    return patches[:, top : top + PATCH_SIZE, left : left + PATCH_SIZE]


def filter_patches(patches: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Filter the middle of patches (n, height, width, channels) to (n, n_filters)."""
    patches = middle_of(patches)
    outputs = np.empty((len(patches), len(kernels)))
    for rows in gen_batches(len(patches), _PATCHES_PER_BATCH):
        outputs[rows] = apply_kernels(to_luminance(patches[rows]), kernels)
    return outputs


def convolve_in_strips(
    grey: np.ndarray, kernels: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield slices of an image's rows with their outputs (n_pixels, n_filters)."""
    padded = np.pad(grey, PATCH_SIZE // 2, mode="reflect")
    windows = sliding_window_view(padded, (PATCH_SIZE, PATCH_SIZE))
    height, width = grey.shape
    for rows in gen_batches(height, math.ceil(4 * _PATCHES_PER_BATCH / width)):
        yield rows, apply_kernels(windows[rows], kernels)


def _patch_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Return the height, width and channels of the patches in an array of `shape`."""
    side = math.isqrt(shape[1])
    if len(shape) == 2 and side**2 == shape[1]:
        height, width, channels = side, side, 1
    elif len(shape) == 3 or (len(shape) == 4 and shape[3] <= 4):
        height, width, channels = (*shape, 1)[1:4]
    else:
        raise ValueError(
            "Patches must have shape (n, height, width), (n, height, width, channels) "
            f"with up to 4 channels, or (n, side * side); got {shape}. For a single "
            "patch use X[None], and for a whole image use transform_image."
        )
    if min(height, width) < PATCH_SIZE:
        raise ValueError(
            f"The patches are too small: {height} x {width} pixels (shape {shape}), "
            f"where the filters cover {PATCH_SIZE} x {PATCH_SIZE}."
        )
    return height, width, channels


def check_patches(X: ArrayLike) -> np.ndarray:
    """Return patches as (n, height, width, channels), in their own dtype."""
    pixels = check_numeric(X, "X", allow_nd=True)
    return pixels.reshape(-1, *_patch_shape(pixels.shape))


def check_fitted_patches(estimator: Any, X: ArrayLike, reset: bool) -> np.ndarray:
    """Run `check_patches`, and record or compare the patches' shape and columns."""
    is_table = column_labels(X) is not None
    patches = check_patches(check_columns(estimator, X, reset=reset) if is_table else X)
    shape = patches.shape[1:3]
    if reset:
        estimator.patch_shape_ = shape
    elif shape != estimator.patch_shape_:
        raise ValueError(
            f"The patches have shape {shape}, but {type(estimator).__name__} was "
            f"fitted on {estimator.patch_shape_}."
        )
    if not is_table:
        check_columns(estimator, np.empty((0, math.prod(shape))), reset=reset)
    return patches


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
