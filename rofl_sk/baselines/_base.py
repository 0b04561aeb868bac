"""What the baselines that take flow have in common."""

from typing import Any

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags

from rofl_sk._arrays import as_array, check_features, column_labels, in_pixel_order
from rofl_sk._validation import PlainParamsMixin
from rofl_sk.flow._fields import check_fields


class FlowBaseline(
    PlainParamsMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """A transformer from rows or fields of flow to float32 features."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _read(self, X: Any, reset: bool) -> np.ndarray:
        """Return flow in either layout as float32 rows."""
        if column_labels(X) is None:
            X = as_array(X, "X")
            if X.ndim > 2:
                X = check_fields(X).reshape(len(X), -1)
        return check_features(self, in_pixel_order(X), reset=reset, dtype=np.float32)
