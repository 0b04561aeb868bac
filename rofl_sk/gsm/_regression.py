"""A model V1 neuron, fitted to the spike counts of a recorded one."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rofl_sk._arrays import as_array, check_numeric, column_labels, match_columns
from rofl_sk._fitting import atomic_fit
from rofl_sk._images.checks import check_range
from rofl_sk._validation import PlainParamsMixin, check_number
from rofl_sk.gsm._counts import (
    Counts,
    Tuning,
    fit_tuning,
    pool_counts,
)
from rofl_sk.gsm._filters import check_fitted_patches
from rofl_sk.gsm._resampling import crop_field
from rofl_sk.gsm._v1 import V1Transformer


class V1Regressor(PlainParamsMixin, MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Predict recorded neurons' spike counts from images, with a model V1 neuron each.

    Each image is resampled so that the model's centre filters cover the receptive
    field. A neuron's mean count is ``baseline + gain * response``, where the response
    is that of a :class:`V1Transformer` neuron at some orientation. `fit` finds those
    three numbers by Poisson likelihood, with gain and baseline not negative.
    :func:`~rofl_sk.benchmark.score_surrounds` compares the kinds of surround.

    Parameters
    ----------
    model : str or V1Transformer, default="binary"
        The kind of surround of a shipped model, or a fitted model. Wrap that in
        :class:`~sklearn.frozen.FrozenEstimator` if a search will clone it.
    pixels_per_degree : float, default=None
        The images' resolution. It must be given.
    origin : array-like of shape (2,) or (n_neurons, 2), default=(0, 0)
        The middle of the receptive field, as x and y in degrees from the middle of the
        image, with y up.
    diameter : float or array-like of shape (n_neurons,), default=1
        Of the receptive field, in degrees. The surround is 7/3 times as wide, and must
        lie within the image. The preferred period is ``diameter * wavelength / 9``.
    n_orientations : int, default=36
        How many evenly spaced orientations to try.

    Attributes
    ----------
    orientation_ : ndarray of shape (n_neurons,)
        Of the preferred stripes, in degrees anticlockwise from vertical, below 180. NaN
        where the gain is 0 or NaN.
    gain_ : ndarray of shape (n_neurons,)
        Spikes for each unit of response. NaN for a neuron that was never recorded.
    baseline_ : ndarray of shape (n_neurons,)
        The mean count for a blank image. It is at least 0.1% of the mean over images.
    model_ : V1Transformer
        The fitted model.
    patch_shape_ : tuple of int
        The height and width of the images seen in `fit`.
    n_features_in_ : int
        Their number of pixels.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.gsm import V1Regressor, V1Transformer
    >>> rng = np.random.default_rng(0)
    >>> images = rng.random((1000, 21, 21))
    >>> responses = V1Transformer.from_pretrained().respond(images, orientations=[30])
    >>> counts = rng.poisson(1 + 200 * responses)
    >>> V1Regressor(pixels_per_degree=9, diameter=1).fit(images, counts).orientation_
    array([30.])
    """

    def __init__(
        self,
        model: Any = "binary",
        *,
        pixels_per_degree: float | None = None,
        origin: ArrayLike = (0.0, 0.0),
        diameter: ArrayLike = 1.0,
        n_orientations: int = 36,
    ) -> None:
        self.model = model
        self.pixels_per_degree = pixels_per_degree
        self.origin = origin
        self.diameter = diameter
        self.n_orientations = n_orientations

    @atomic_fit
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find each neuron's orientation, gain and baseline.

        Parameters
        ----------
        X : array-like
            Images with row 0 at the top, in any form that `V1Transformer` takes.
        y : array-like of shape (n_images,) or (n_images, n_neurons)
            Spike counts, with NaN or a mask where they are missing. Repeats have shape
            (n_repeats, n_images, n_neurons).

        Returns
        -------
        self : V1Regressor
        """
        self._fit(X, y, lambda *field: None)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the mean counts, (n_images, n_neurons), or 1-D if `y` was."""
        check_is_fitted(self)
        images = self._check_images(X, reset=False)
        rates = np.empty((len(images), len(self.gain_)))
        for neurons, patches in self._fields_of(images):
            angles = np.nan_to_num(self.orientation_[neurons])
            rates[:, neurons] = self.model_._neuron_model().respond_at(patches, angles)
        rates = self.baseline_ + self.gain_ * rates
        return rates[:, 0] if self._is_single else rates

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: None = None) -> float:
        """Return the fraction of Poisson deviance explained, averaged over neurons.

        Neurons whose counts do not vary, or that had no spike in `fit`, are left out.
        """
        if sample_weight is not None:
            raise ValueError("sample_weight is not supported; pass repeats in y.")
        rates = self.predict(X)
        rates = rates.reshape(len(rates), -1)
        means, repeats = pool_counts(self._check_counts(y, *rates.shape))
        scores = [
            d2_tweedie_score(mean[n > 0], rate[n > 0], sample_weight=n[n > 0], power=1)
            for mean, rate, n in zip(means.T, rates.T, repeats.T, strict=True)
            if rate.min() > 0 and len(np.unique(mean[n > 0])) > 1
        ]
        if not scores:
            raise ValueError("No neuron can be scored: each is silent or constant.")
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.target_tags.positive_only = True
        return tags

    def _fit(self, X: ArrayLike, y: ArrayLike, on_field: Callable[..., Any]) -> None:
        """Fit, and report each field's neurons, patches, model responses and counts."""
        n_angles = check_number(
            self.n_orientations, "n_orientations", 1, 720, integer=True
        )
        angles = np.arange(n_angles) * 180 / n_angles
        self.model_ = _fitted_model(self.model)
        images = self._check_images(X, reset=True)
        self._labels = _neuron_labels(y)
        given = self._check_counts(y, len(images))
        counts = pool_counts(given)
        self._is_single = np.ndim(y) == 1
        self._fields = self._check_fields(counts.means.shape[1])
        tunings = np.empty((len(self._fields), len(Tuning._fields)))
        for neurons, patches in self._fields_of(images):
            responses = self.model_._neuron_model().respond_at(patches, angles)
            for neuron in neurons:
                own = Counts(*(part[:, neuron] for part in counts))
                tunings[neuron] = fit_tuning(responses, own)
            on_field(neurons, patches, responses, given[..., neurons])
        best, self.gain_, self.baseline_ = tunings.T
        self.orientation_ = np.where(self.gain_ > 0, angles[best.astype(int)], np.nan)

    def _check_images(self, X: ArrayLike, reset: bool) -> np.ndarray:
        images = check_fitted_patches(self, X, reset)
        check_range(images, "X")
        return images

    def _check_counts(
        self, y: Any, n_images: int, n_neurons: int | None = None
    ) -> np.ndarray:
        """Return the counts as (n_repeats, n_images, n_neurons)."""
        if y is None:
            raise ValueError("This requires y to be passed, but the target y is None.")
        if _is_list_of_tables(y):
            y = [match_columns(table, self._labels, "y") for table in y]
        y = match_columns(y, self._labels, "y")
        given = check_numeric(
            y, "y", missing=True, dtype=float, ensure_2d=False, allow_nd=True
        )
        counts = given[:, None] if given.ndim == 1 else given
        counts = counts[None] if counts.ndim == 2 else counts
        if counts.shape[1:] != (n_images, n_neurons or counts.shape[-1]):
            raise ValueError(
                f"y must have shape ({n_images}, {n_neurons or 'n_neurons'}) for these "
                f"images, perhaps after an axis of repeats; got {given.shape}."
            )
        if (counts < 0).any():
            raise ValueError(
                "y has negative values, but must hold spike counts. Do not subtract "
                "the spontaneous rate, and mark missing counts with NaN."
            )
        return counts

    def _check_fields(self, n_neurons: int) -> np.ndarray:
        """Return each field's x, y and diameter in pixels, (n_neurons, 3)."""
        check_number(self.pixels_per_degree, "pixels_per_degree", 0, strict=True)
        origin = as_array(self.origin, "origin", float)
        diameter = as_array(self.diameter, "diameter", float)
        if (
            origin.shape not in ((2,), (n_neurons, 2))
            or diameter.shape not in ((), (n_neurons,))
            or not (np.isfinite(origin).all() and np.isfinite(diameter).all())
        ):
            raise ValueError(
                f"origin must have shape (2,) or ({n_neurons}, 2), and diameter be one "
                f"number or {n_neurons}, all finite; got {origin} and {diameter}."
            )
        fields = np.empty((n_neurons, 3))
        fields[:, :2], fields[:, 2] = origin, diameter
        return fields * np.float64(self.pixels_per_degree)

    def _fields_of(self, images: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the neurons that have each receptive field, with its patches."""
        wavelength = self.model_.filters_.wavelength
        for field in np.unique(self._fields, axis=0):
            neurons = np.flatnonzero((self._fields == field).all(axis=1))
            yield neurons, crop_field(images, field, wavelength)[..., None]


def _fitted_model(model: Any) -> V1Transformer:
    if isinstance(model, str):
        return V1Transformer.from_pretrained(model)
    model = model.estimator if isinstance(model, FrozenEstimator) else model
    if not isinstance(model, V1Transformer):
        raise TypeError(
            f"model must be a kind of surround or a V1Transformer; got {model!r}."
        )
    check_is_fitted(
        model,
        msg="model is not fitted. Fit it on photographs, and wrap it in "
        "sklearn.frozen.FrozenEstimator if it will be cloned.",
    )
    return copy(model)  # a later fit of the user's own rebinds its attributes


def _is_list_of_tables(y: Any) -> bool:
    return isinstance(y, list | tuple) and bool(y) and column_labels(y[0]) is not None


def _neuron_labels(y: Any) -> Any:
    return column_labels(y[0] if _is_list_of_tables(y) else y)
