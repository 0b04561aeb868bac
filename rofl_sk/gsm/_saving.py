"""Saving and loading, for `GSMMixture` and `V1Transformer`."""

from importlib.resources import as_file, files
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from rofl_sk._paths import PathLike, unreadable
from rofl_sk._pretrained import PretrainedMixin
from rofl_sk._storage import labels_from_json, load_model, save_model

_FORMAT_VERSION = 2


class SavingMixin(PretrainedMixin):
    """Files for an estimator that says what it has learned, in `_to_file`."""

    _kind: ClassVar[str]
    _column_labels: pd.Index | None = None
    get_params: Any

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one safetensors file, which holds no pickle."""
        check_is_fitted(self)
        settings, arrays = self._to_file()
        settings["parameters"] = self.get_params()
        if self._column_labels is not None:
            settings["columns"] = self._column_labels.tolist()
        save_model(path, self._kind, _FORMAT_VERSION, settings, arrays)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Return the model that `save` wrote to `path`."""
        settings, arrays = load_model(path, cls._kind, _FORMAT_VERSION)
        try:
            model = cls(**settings["parameters"])
            model._from_file(settings, arrays)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            unchecked = settings["format_version"] == 1  # others passed a checksum
            raise unreadable(path, f"a {cls._kind}", error, unchecked) from error
        model._column_labels = labels_from_json(settings.get("columns"))
        model._is_pretrained = True
        return model

    @classmethod
    def _load_shipped(cls, name: str) -> Self:
        with as_file(files("rofl_sk.gsm") / f"{name}.safetensors") as path:
            return cls.load(path)

    def _to_file(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        raise NotImplementedError

    def _from_file(self, settings: dict[str, Any], arrays: dict[str, Any]) -> None:
        raise NotImplementedError
