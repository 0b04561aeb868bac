"""Saving and loading, for `GSMMixture` and `V1Transformer`."""

from importlib.resources import as_file, files
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from rofl_sk._paths import PathLike
from rofl_sk._reporting import warn
from rofl_sk._storage import load_model, save_model

_FORMAT_VERSION = 2


class SavingMixin:
    """Files for an estimator that says what it has learned, in `_to_file`."""

    _kind: ClassVar[str]
    _column_labels: pd.Index | None = None
    _is_pretrained = False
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
            raise ValueError(f"{path} is damaged: {error}.") from error
        if labels := settings.get("columns"):  # JSON has made lists of any tuples
            labels = [tuple(x) if isinstance(x, list) else x for x in labels]
        model._column_labels = pd.Index(labels) if labels else None
        return model

    @classmethod
    def _load_shipped(cls, name: str) -> Self:
        with as_file(files("rofl_sk.gsm") / f"{name}.safetensors") as path:
            model = cls.load(path)
        model._is_pretrained = True
        return model

    def __sklearn_clone__(self) -> Self:
        """Let a search's copy of a shipped model warn as the model itself would."""
        copy = super().__sklearn_clone__()  # type: ignore[misc]
        if self._is_pretrained:
            copy._is_pretrained = True
        return copy

    def _leave_pretrained(self, warn_of_loss: bool = True) -> None:
        """Note that a fit begins, and say so if it discards a shipped model."""
        if vars(self).pop("_is_pretrained", False) and warn_of_loss:
            warn(
                f"This {self._kind} came from from_pretrained, and fit starts again "
                "from nothing. To keep it as it is in a Pipeline, wrap it in "
                "sklearn.frozen.FrozenEstimator."
            )

    def _to_file(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        raise NotImplementedError

    def _from_file(self, settings: dict[str, Any], arrays: dict[str, Any]) -> None:
        raise NotImplementedError
