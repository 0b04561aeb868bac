"""The names and the order of an estimator's columns, going in and coming out."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin

from rofl_sk._fields.names import in_pixel_order, pixel_names
from rofl_sk._tables import check_columns, column_labels, match_columns
from rofl_sk._validation import check_number
from rofl_sk.vae.training._data import as_rows, check_values


def in_fitted_order(model: Any, X: Any) -> Any:
    """Check the columns of `X` against those of `fit`, and put them in order."""
    labels, names = column_labels(X), getattr(model, "feature_names_in_", ())
    if getattr(X, "shape", ())[1:] != (model.n_features_in_,):
        return X  # `Fields` has the clearer message for a wrong shape
    blueprint, are_pixels = model.net_.blueprint_, False
    if blueprint.takes_flow and labels is not None:
        if not np.array_equal(labels, names):  # format 1 may hold another order
            X = in_pixel_order(X)
        are_pixels = pd.Index(pixel_names(blueprint.size)).equals(column_labels(X))
    if np.size(names) or not are_pixels:
        X = check_columns(model, X, reset=False)
    return as_rows(X)


def check_input_features(model: Any, names: Any) -> None:
    """Refuse `names` other than those seen in `fit`. Pixels may be in any order."""
    fitted = getattr(model, "feature_names_in_", ())
    differ = names is not None and not np.array_equal(names, fitted)
    if differ and model.net_.blueprint_.takes_flow:
        names = in_pixel_order(pd.DataFrame(columns=names)).columns
    OneToOneFeatureMixin.get_feature_names_out(model, names)


def latent_names(groups: np.ndarray) -> np.ndarray:
    """Name each latent by its group and its place there, as ``group0_z3``."""
    sizes = np.bincount(groups)
    names = [f"group{g}_z{i}" for g, n in enumerate(sizes) for i in range(n)]
    return np.asarray(names, dtype=object)


def check_latents(Z: ArrayLike, names: np.ndarray) -> np.ndarray:
    """Return latents as an array, with their columns in the order of `names`."""
    labels = column_labels(Z)
    if labels is not None and labels.isin(names).any():
        Z = match_columns(Z, names, "X")
    latents = as_rows(Z)
    if latents.shape[1:] != names.shape:
        raise ValueError(
            f"Latents must have shape (n, {len(names)}); got {latents.shape}."
        )
    check_values(latents)
    return latents


def find_latent(latent: int | str, names: np.ndarray) -> int:
    """Return the column of a latent that is given by its name or its number."""
    if not isinstance(latent, str):
        return check_number(latent, "latent", 0, len(names) - 1, integer=True)
    if latent not in names:
        raise ValueError(
            f"No latent is named {latent!r}: the names run from {names[0]!r} to "
            f"{names[-1]!r}."
        )
    return list(names).index(latent)
