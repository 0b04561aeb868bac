"""A model V1 neuron, fitted to the spike counts of a recorded one."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rofl_sk._arrays import check_numeric, list_names
from rofl_sk._fitting import atomic_fit
from rofl_sk._images.checks import check_range
from rofl_sk._reporting import patient_progress, warn_undefined
from rofl_sk._tables import column_names, match_columns, target_labels
from rofl_sk._validation import PlainParamsMixin, check_number, check_option
from rofl_sk.gsm._counts import Tuning, TuningReadOut, fit_tuning, pool_counts
from rofl_sk.gsm._field_search import Cell, CellReadOut, best_if_misplaced, fit_cell
from rofl_sk.gsm._field_view import FieldView
from rofl_sk.gsm._kernels import FILTER_DIAMETER
from rofl_sk.gsm._patches import check_fitted_patches
from rofl_sk.gsm._receptive_fields import check_receptive_fields
from rofl_sk.gsm._resampling import crop_field
from rofl_sk.gsm._v1 import V1Transformer

_OF_FIELDS = "_cells", "origin_", "diameter_", "period_", "phase_sensitivity_", "phase_"


class Batch(NamedTuple):
    """Neurons with one given field, and each model's read-out and its features."""

    neurons: np.ndarray
    patches: np.ndarray
    read_outs: list[tuple[Any, np.ndarray]]


class V1Regressor(PlainParamsMixin, MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Predict recorded neurons' spike counts from images, with a model V1 neuron each.

    Each image is resampled so that the model's centre filters cover the receptive
    field. A neuron's mean count is ``baseline + gain * response``, where the response
    is that of a :class:`V1Transformer` neuron at some orientation. `fit` finds those
    three numbers by Poisson likelihood, with gain and baseline not negative, and can
    fit the receptive field too.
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
        image, with y up. A DataFrame has the columns x and y, and its rows are matched
        to the columns of `y` by label. So is a Series of diameters.
    diameter : float or array-like of shape (n_neurons,), default=1
        Of the receptive field, in degrees. The surround is 7/3 times as wide, and must
        lie within the image. The preferred period is ``diameter * wavelength / 9``.
    n_orientations : int, default=36
        How many evenly spaced orientations to try for a given receptive field.
    fit_receptive_field : bool, default=False
        Whether to fit the field's place (within 0.6 diameters of `origin`), diameter
        (within a factor of 1.6), period and phase sensitivity too. The images should
        then be about five diameters wide. Beyond them, their edge pixels go on.
    verbose : int or "auto", default="auto"
        Whether to show a progress bar. "auto" shows one once a fit has run for 2 s.

    Attributes
    ----------
    orientation_ : ndarray of shape (n_neurons,)
        Of the preferred stripes, in degrees anticlockwise from vertical, below 180. NaN
        where the gain is 0 or NaN.
    gain_ : ndarray of shape (n_neurons,)
        Spikes for each unit of response. NaN for a neuron that was never recorded.
    baseline_ : ndarray of shape (n_neurons,)
        The mean count for a blank image. It is at least 0.1% of the mean over images.
    origin_ : ndarray of shape (n_neurons, 2)
        In degrees. This and the next four exist only with `fit_receptive_field`, and
        are NaN where the orientation is.
    diameter_, period_ : ndarray of shape (n_neurons,)
        Of the receptive field and of its stripes, in degrees.
    phase_sensitivity_ : ndarray of shape (n_neurons,)
        The fraction of the response that is lost at the worst phase: 0 for a complex
        cell, and 1 for a simple one, whose estimate is rectified.
    phase_ : ndarray of shape (n_neurons,)
        The preferred phase in degrees, as for `grating`.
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

    # For pickles that have none of these.
    fit_receptive_field: bool = False
    verbose: int | str = "auto"
    _cells: Sequence[Cell] = ()

    def __init__(
        self,
        model: Any = "binary",
        *,
        pixels_per_degree: float | None = None,
        origin: ArrayLike = (0.0, 0.0),
        diameter: ArrayLike = 1.0,
        n_orientations: int = 36,
        fit_receptive_field: bool = False,
        verbose: int | str = "auto",
    ) -> None:
        self.model = model
        self.pixels_per_degree = pixels_per_degree
        self.origin = origin
        self.diameter = diameter
        self.n_orientations = n_orientations
        self.fit_receptive_field = fit_receptive_field
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find each neuron's orientation, gain and baseline, and perhaps its field.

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
        images, counts = self._prepare(X, y)
        total = counts.shape[-1]
        with patient_progress(None, "Neurons", self.verbose, total=total) as bar:
            for batch in self._fit_batches([self], images, counts):
                bar.update(len(batch.neurons))
        if len(untuned := self._names()[np.isnan(self.orientation_)]):
            warn_undefined(
                [
                    "Neurons that are silent or missing, or driven at no orientation, "
                    f"have NaN tuning: {list_names(untuned)}."
                ]
            )
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the mean counts, (n_images, n_neurons), or 1-D if `y` was."""
        check_is_fitted(self)
        images = self._check_images(X, reset=False)
        rates = np.empty((len(images), len(self.gain_)))
        model = self.model_._neuron_model()
        for neurons, field in self._by_field():
            if self._cells:
                view = FieldView(images, field, model)
                rates.T[neurons] = [self._cells[n].predict(view) for n in neurons]
                continue
            angles = np.nan_to_num(self.orientation_[neurons])
            patches = crop_field(images, field, model.filters.wavelength)[..., None]
            responses = model.respond_at(patches, angles)
            rates[:, neurons] = (
                self.baseline_[neurons] + self.gain_[neurons] * responses
            )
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

    def _prepare(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Check everything, and return the images and the counts."""
        check_number(self.n_orientations, "n_orientations", 1, 720, integer=True)
        check_option(self.fit_receptive_field, "fit_receptive_field", [True, False])
        self.model_ = _fitted_model(self.model)
        images = self._check_images(X, reset=True)
        self._labels = target_labels(y)
        counts = self._check_counts(y, len(images))
        self._is_single = np.ndim(y) == 1
        names = column_names(y, counts.shape[-1])
        scale = check_number(
            self.pixels_per_degree, "pixels_per_degree", 0, strict=True
        )
        self._fields = scale * check_receptive_fields(self.origin, self.diameter, names)
        return images, counts

    def _store(self, tunings: list[Tuning], angles: np.ndarray) -> None:
        for name in _OF_FIELDS:
            if name in vars(self):
                delattr(self, name)
        best, self.gain_, self.baseline_ = np.transpose(tunings)
        self.orientation_ = np.where(self.gain_ > 0, angles[best.astype(int)], np.nan)

    def _store_cells(self, cells: list[Cell]) -> None:
        self._cells, self.gain_ = cells, np.array([cell.gain for cell in cells])
        self.baseline_, _, simple, _ = np.transpose([cell.weights for cell in cells])
        tuned = np.where(self.gain_ > 0, 1, np.nan)
        x, y, zoom, stretch, self.orientation_ = tuned * np.transpose(
            [cell.geometry for cell in cells]
        )
        *origin, diameter = self._fields.T / np.float64(self.pixels_per_degree)
        self.origin_ = np.transpose(origin + diameter / FILTER_DIAMETER * [x, y])
        self.diameter_ = diameter * np.exp(zoom)
        wavelength = self.model_.filters_.wavelength * np.exp(stretch)
        self.period_ = self.diameter_ * wavelength / FILTER_DIAMETER
        self.phase_sensitivity_ = simple / (tuned * self.gain_)
        self.phase_ = tuned * np.degrees([cell.phase for cell in cells]) % 360

    def _names(self) -> pd.Index:
        n_neurons = len(self._fields)
        return pd.RangeIndex(n_neurons) if self._labels is None else self._labels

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
        if isinstance(y, list | tuple):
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

    def _by_field(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the neurons of each given field, and the field in pixels."""
        for field in np.unique(self._fields, axis=0):
            yield np.flatnonzero((self._fields == field).all(axis=1)), field

    @staticmethod
    def _fit_batches(
        regressors: Sequence["V1Regressor"], images: np.ndarray, counts: np.ndarray
    ) -> Iterator[Batch]:
        """Fit prepared regressors that differ only in `model`, in batches of neurons.

        They share the resampling of the images. Each batch holds the read-outs and
        features with which to cross-validate its neurons.
        """
        first, pooled = regressors[0], pool_counts(counts)
        models = [regressor.model_._neuron_model() for regressor in regressors]
        angles = np.arange(first.n_orientations) * 180 / first.n_orientations
        shortest = min(model.filters.wavelength for model in models)
        positions = np.arange(float(len(images)))[:, None]
        fits: list[Any] = [None] * len(first._fields)
        for neurons, field in first._by_field():
            patches = crop_field(images, field, shortest)[..., None]
            if first.fit_receptive_field:
                shared = FieldView(images, field, models[0])
                views = [shared.with_model(model) for model in models]
                read_outs = [(CellReadOut(view), positions) for view in views]
                for neuron in neurons:
                    fits[neuron] = [fit_cell(view, pooled.of(neuron)) for view in views]
                    yield Batch(neuron[None], patches, read_outs)
            else:
                responses = [model.respond_at(patches, angles) for model in models]
                for neuron in neurons:
                    fits[neuron] = [fit_tuning(r, pooled.of(neuron)) for r in responses]
                yield Batch(neurons, patches, [(TuningReadOut(), r) for r in responses])
        for regressor, *own in zip(regressors, *fits, strict=True):
            if first.fit_receptive_field:
                regressor._store_cells(own)
            else:
                regressor._store(own, angles)

    @staticmethod
    def _misjudged(
        regressors: Sequence["V1Regressor"],
        images: np.ndarray,
        Y: np.ndarray,
        bits: np.ndarray,
    ) -> Iterator[tuple[int, bool]]:
        """Yield each neuron, and whether refitting its field changes its best model.

        `bits` are the held-out scores, (n_models, n_neurons).
        """
        models, counts = [r.model_._neuron_model() for r in regressors], pool_counts(Y)
        for neurons, field in regressors[0]._by_field():
            view = FieldView(images, field, models[0])
            views = [view.with_model(model) for model in models]
            for neuron in neurons:
                winner = int(np.argmax(np.nan_to_num(bits[:, neuron], nan=-np.inf)))
                if np.isnan(bits[winner, neuron]):
                    yield neuron, False
                    continue
                angle = np.nan_to_num(regressors[winner].orientation_)[neuron]
                best = best_if_misplaced(views, counts.of(neuron), winner, angle)
                yield neuron, best != winner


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
