"""Size tuning curves, fitted to recorded cells."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from rofl_sk._arrays import list_names
from rofl_sk._fitting import atomic_fit
from rofl_sk._memory import check_memory
from rofl_sk._reporting import patient_progress, warn_undefined
from rofl_sk._responses import check_responses
from rofl_sk._tables import check_features, column_names, match_columns, target_labels
from rofl_sk._validation import PlainParamsMixin, check_option
from rofl_sk.gsm._size_curves import (
    FAMILIES,
    CurveFitter,
    draw_gsm_curves,
    gsm_curves,
    unpack,
)

_N_FINE = 200  # diameters at which to look for a curve's peak


class SizeTuningRegressor(
    PlainParamsMixin, MultiOutputMixin, RegressorMixin, BaseEstimator
):
    """Fit cells' responses to discs of their preferred grating, from the diameter.

    A cell's mean response is ``baseline + gain * curve(diameter)``. The curve has a
    diameter for the centre, and a diameter and a strength for the surround. These five
    numbers are fitted by least squares, with a weak prior on the surround. See
    :ref:`the guide <gsm_size_tuning>`.

    Parameters
    ----------
    model : {"gsm", "ratio_of_gaussians", "no_surround"}, default="gsm"
        "gsm" is the response of ``V1Transformer.from_pretrained("shared")``, with the
        cell's own `surround_strength`. Its centre and surround filters are driven in
        proportion to the share of a Gaussian field that the disc covers.
        "ratio_of_gaussians" is the descriptive model of Cavanaugh, Bair and Movshon
        (2002). "no_surround" is "gsm" at a strength of 0, a control with three numbers.
    verbose : int or "auto", default="auto"
        Whether to show a progress bar. "auto" shows one once a fit has run for 2 s.

    Attributes
    ----------
    gain_, baseline_ : ndarray of shape (n_cells,), or float if `y` was 1-D
        In the units of `y`. This and the next attributes are NaN for a silent cell, or
        one with too few diameters. A constant cell has only these two.
    center_diameter_, surround_diameter_ : the same
        Of the Gaussian fields, where they fall to 1/e, in the units of `X`.
    surround_strength_ : the same
        As for `V1Transformer`, or the surround's gain in the ratio of Gaussians. It
        trades off with the diameters, so compare cells by the next two attributes.
    preferred_diameter_ : the same
        Where the fitted curve peaks, within the diameters that the cell saw.
    suppression_index_ : the same
        The fraction of that peak, baseline included, lost at the largest diameter.
    n_features_in_ : int
        Always 1.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.gsm import SizeTuningRegressor
    >>> diameters = np.array([0.1, 0.2, 0.4, 0.8, 1.5, 3, 6, 12])
    >>> rates = [3, 8, 24, 40, 29, 17, 14, 14]
    >>> cell = SizeTuningRegressor().fit(diameters[:, None], rates)
    >>> print(f"{cell.preferred_diameter_:.1f}°, {cell.suppression_index_:.2f}")
    0.8°, 0.65
    """

    def __init__(self, model: str = "gsm", *, verbose: int | str = "auto") -> None:
        self.model = model
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit each cell's curve.

        Parameters
        ----------
        X : array-like of shape (n_trials, 1)
            The diameters, in any unit. They may repeat, and 0 is a blank screen.
        y : array-like of shape (n_trials,) or (n_trials, n_cells)
            Rates or counts, with NaN or a mask where they are missing. Repeats may
            also have shape (n_repeats, n_trials, n_cells).

        Returns
        -------
        self : SizeTuningRegressor
        """
        check_option(self.model, "model", FAMILIES)
        self._model, family = self.model, FAMILIES[self.model]
        diameters = self._check_diameters(X, reset=True)
        self._labels = target_labels(y)
        by_size = pd.DataFrame(self._check_responses(y, len(diameters)))
        by_size = by_size.groupby(np.resize(diameters, len(by_size)))
        means, repeats = by_size.mean(), by_size.count().to_numpy()
        self._is_single, n_numbers = np.ndim(y) == 1, 2 + family.n_shape
        if len(means) < n_numbers:
            raise ValueError(
                f"model={self.model!r} fits {n_numbers} numbers, and needs as many "
                f"distinct diameters; got {len(means)} in {len(diameters)} sample(s)."
            )
        self._numbers = np.full((means.shape[1], n_numbers), np.nan)
        self._peaks = np.full((means.shape[1], 2), np.nan)
        fitter = None
        for cell in patient_progress(means.columns, "Cells", self.verbose):
            seen = repeats[:, cell] > 0
            sizes, own = means.index.to_numpy()[seen], means[cell].to_numpy()[seen]
            if len(own) < n_numbers or not own.any():
                continue
            if np.ptp(own) <= 1e-12 * abs(own).max():
                self._numbers[cell, :2] = 0, own[0]
                continue
            if fitter is None or not np.array_equal(fitter.diameters, sizes):
                fitter = CurveFitter(family, sizes)
            self._numbers[cell] = fitter.fit(own, repeats[seen, cell])
            self._peaks[cell] = self._find_peak(cell, sizes)
        self._describe()
        if len(names := column_names(y, means.shape[1])[np.isnan(self._numbers[:, 2])]):
            warn_undefined(
                [
                    "Cells that are silent or constant, or that saw fewer than "
                    f"{n_numbers} diameters, have NaN tuning: {list_names(names)}."
                ]
            )
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the mean responses, (n_trials, n_cells), or 1-D if `y` was."""
        check_is_fitted(self)
        diameters = self._check_diameters(X, reset=False)
        curves = [
            FAMILIES[self._model].curves(s[None], diameters)[0] for s in self._shapes()
        ]
        return self._scale(np.transpose(curves))

    def sample_responses(
        self,
        X: ArrayLike,
        n_samples: int = 1,
        random_state: int | np.random.RandomState | None = None,
    ) -> np.ndarray:
        """Draw responses from the GSM's posterior. Their mean is `predict`.

        They have no spiking noise. If `y` held counts, their variance over their mean
        is the Fano factor that the uncertainty about contrast predicts.

        Parameters
        ----------
        X : array-like of shape (n_trials, 1)
            The diameters.
        n_samples : int, default=1
            The number of draws for each.
        random_state : int, RandomState instance or None, default=None
            Seeds the draws.

        Returns
        -------
        ndarray of shape (n_samples, n_trials, n_cells)
            Without the last axis if `y` was 1-D.
        """
        check_is_fitted(self)
        if FAMILIES[self._model].curves is not gsm_curves:
            raise ValueError('A ratio of Gaussians has no posterior. Fit model="gsm".')
        diameters, shapes = self._check_diameters(X, reset=False), self._shapes()
        n_bytes = 400.0 * len(diameters) * len(shapes)
        check_memory(n_bytes, "The filter outputs", "Pass each diameter once.")
        rng = check_random_state(random_state)
        return self._scale(draw_gsm_curves(shapes, diameters, n_samples, rng).mT)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: None = None) -> float:
        """Return the cells' mean R², without those that are silent or constant."""
        if sample_weight is not None:
            raise ValueError("sample_weight is not supported; pass repeats as rows.")
        predicted = self.predict(X)
        Y = self._check_responses(y, len(predicted))
        if Y.shape[1] != len(self._numbers):
            raise ValueError(
                f"y has {Y.shape[1]} cells, and the fit had {len(self._numbers)}."
            )
        predicted = np.resize(predicted, Y.shape)
        known = ~np.isnan(Y + predicted)
        scores = [
            r2_score(actual[rows], guess[rows])
            for actual, guess, rows in zip(Y.T, predicted.T, known.T, strict=True)
            if len(np.unique(actual[rows])) > 1
        ]
        if not scores:
            warn_undefined(["No cell can be scored: each is silent or constant."])
        return float(np.mean(scores or np.nan))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def _check_diameters(self, X: ArrayLike, reset: bool) -> np.ndarray:
        rows = check_features(self, X, reset=reset, dtype=np.float64)
        if rows.shape[1] != 1 or rows.min() < 0:
            raise ValueError(
                "X must be one column of diameters, none of them negative; got shape "
                f"{rows.shape}, from {rows.min():g} up."
            )
        return rows[:, 0]

    def _check_responses(self, y: Any, n_trials: int) -> np.ndarray:
        """Return the responses with their repeats one after another."""
        if y is None:
            raise ValueError("This requires y to be passed, but the target y is None.")
        if isinstance(y, list | tuple):
            y = [match_columns(repeat, self._labels, "y") for repeat in y]
        Y = check_responses(match_columns(y, self._labels, "y"), n_trials, "y")
        return Y.reshape(-1, Y.shape[-1])

    def _shapes(self) -> np.ndarray:
        """Give any shape to the cells that have none: their gain is 0 or NaN."""
        return np.nan_to_num(self._numbers[:, 2:])

    def _scale(self, curves: np.ndarray) -> np.ndarray:
        responses = self._numbers[:, 1] + self._numbers[:, 0] * curves
        return responses[..., 0] if self._is_single else responses

    def _find_peak(self, cell: int, sizes: np.ndarray) -> tuple[float, float]:
        """Return a cell's preferred diameter and its suppression index."""
        gain, baseline, *shape = self._numbers[cell]
        fine = np.geomspace(sizes[sizes > 0][0], sizes[-1], _N_FINE)
        curve = (
            baseline + gain * FAMILIES[self._model].curves(np.array([shape]), fine)[0]
        )
        peak = curve.max()
        return fine[curve.argmax()], 1 - curve[-1] / peak if peak > 0 else np.nan

    def _describe(self) -> None:
        center, surround, strength = np.hstack(unpack(self._numbers[:, 2:])).T
        columns = {
            "gain_": self._numbers[:, 0],
            "baseline_": self._numbers[:, 1],
            "center_diameter_": center,
            "surround_diameter_": np.where(strength > 0, surround, np.nan),
            "surround_strength_": strength,
            "preferred_diameter_": self._peaks[:, 0],
            "suppression_index_": self._peaks[:, 1],
        }
        for name, values in columns.items():
            setattr(self, name, float(values[0]) if self._is_single else values.copy())
