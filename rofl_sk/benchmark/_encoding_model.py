"""A model and its fitted read-outs, as one function from a stimulus to responses."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from rofl_sk._arrays import as_array
from rofl_sk._fields.names import named_shape
from rofl_sk._models import latents_of
from rofl_sk._tables import column_labels, match_columns
from rofl_sk.datasets import Recording


class EncodingModel:
    """What `Evaluation.encoding_model` returns.

    Each of `readouts` is the positions of some neurons and their read-out in one fold.
    """

    def __init__(
        self,
        name: Hashable,
        model: Any,
        readouts: list[tuple[np.ndarray, Any]],
        recording: Recording,
        columns: Any,
    ) -> None:
        self._name, self._model, self._readouts = name, model, readouts
        self._columns, self._n_neurons = columns, len(recording.names)
        self._labels = column_labels(recording.stimulus)
        self._shape = recording.stimulus.shape[1:]
        self.n_features_in_ = int(np.prod(self._shape))
        if self._labels is not None and named_shape(self._labels):
            self.feature_names_in_ = np.asarray(self._labels, dtype=object)

    def __call__(self, X: Any) -> np.ndarray:
        rows = as_array(match_columns(X, self._labels, "X"), "X")
        if rows.shape[1:] not in (self._shape, (self.n_features_in_,)):
            raise ValueError(
                f"X must have rows of shape {self._shape}, like the recording's "
                f"stimulus; got an array of shape {rows.shape}."
            )
        X = rows.reshape(len(rows), *self._shape)
        X = X if self._labels is None else pd.DataFrame(X, columns=self._labels)
        Z = latents_of(self._name, self._model, X)
        total, counts = np.zeros((len(Z), self._n_neurons)), np.zeros(self._n_neurons)
        for neurons, readout in self._readouts:
            total[:, neurons] += readout.predict_steady(Z)
            counts[neurons] += 1
        return (total / np.maximum(counts, 1))[:, self._columns]
