"""What the baselines that take flow have in common."""

from typing import Any

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags

from rofl_sk._fields.layout import as_fields, read_flow
from rofl_sk._fields.names import in_pixel_order
from rofl_sk._tables import check_features, column_labels
from rofl_sk._validation import PlainParamsMixin


class FlowBaseline(
    PlainParamsMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """A transformer from rows or fields of flow to float32 features."""

    _field_shape: tuple[int, int] | None = None  # if `fit` was told it

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _read(self, X: Any, reset: bool) -> np.ndarray:
        """Return flow in either layout as float32 rows."""
        values, shape = read_flow(X, "X")
        if column_labels(X) is not None:
            X = in_pixel_order(X, keeps_shape=True)
        else:
            X = (
                as_fields(values).reshape(len(values), -1)
                if values.ndim > 2
                else values
            )
        rows = check_features(self, X, reset=reset, dtype=np.float32)
        if reset:
            self._field_shape = shape
        elif shape and self._field_shape not in (None, shape):
            raise ValueError(
                f"X holds fields of shape {shape}, and {type(self).__name__} was "
                f"fitted on {self._field_shape}."
            )
        return rows
