"""What the scorers share: the checks of their input."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rofl_sk._arrays import FLOATS, as_array, list_names
from rofl_sk._models import ReadOutMixin
from rofl_sk._tables import (
    are_default_labels,
    check_features,
    column_names,
    target_labels,
)
from rofl_sk._validation import PlainParamsMixin


class BaseScorer(
    ReadOutMixin, PlainParamsMixin, RegressorMixin, TransformerMixin, BaseEstimator
):
    """A read-out from latents to targets, which also scores the latents."""

    target_names_: pd.Index
    _labelled_targets = False

    def _check_latents(self, X: ArrayLike, *, reset: bool = False) -> np.ndarray:
        if not reset:
            check_is_fitted(self, "target_names_")
        return check_features(self, X, dtype=FLOATS, reset=reset)

    def _require_targets(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is "
                "None. In a search, pass y to fit, or route `targets` as metadata."
            )

    def _remember_targets(self, y: Any, n_targets: int) -> None:
        self._single_target = as_array(y, "y", missing=True).ndim == 1
        self._labelled_targets = target_labels(y) is not None
        self.target_names_ = column_names(y, n_targets)

    def _check_same_targets(self, y: Any, n_targets: int) -> None:
        fitted, given = self.target_names_, column_names(y, n_targets)
        if len(given) != len(fitted):
            raise ValueError(
                f"y has {len(given)} columns, but {type(self).__name__} was fitted "
                f"with {len(fitted)}."
            )
        unlabelled = not self._labelled_targets and are_default_labels(fitted)
        if unlabelled or target_labels(y) is None or given.equals(fitted):
            return
        defaults = are_default_labels(fitted) or are_default_labels(given)
        if not (defaults and set(fitted).isdisjoint(given)):
            raise ValueError(
                f"The columns of y ({list_names(given)}) are not those seen in fit "
                f"({list_names(fitted)}), in the same order. Reorder or rename them, "
                "or pass an array to match by position."
            )

    def _refuse_weights(self, sample_weight: Any) -> None:
        # Under metadata routing, Pipeline.score needs `score` to name sample_weight.
        if sample_weight is not None:
            raise ValueError(f"{type(self).__name__} does not take sample weights.")

    def _shape_like_y(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[:, 0] if self._single_target else predictions

    def get_feature_names_out(
        self, input_features: ArrayLike | None = None
    ) -> np.ndarray:
        """Name the columns of `transform` after those of y.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names seen in `fit`.

        Returns
        -------
        ndarray of str objects
            The targets' names, or ``y0``, ``y1``, ... if they had none.
        """
        check_is_fitted(self, "target_names_")
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # checks them
        names = [n if isinstance(n, str) else f"y{n}" for n in self.target_names_]
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
