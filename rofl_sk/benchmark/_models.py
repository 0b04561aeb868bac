"""What a model is to the benchmarks: a fitted transformer or a function of rows."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from rofl_sk._arrays import FLOATS, as_array, check_numeric, with_fitted_names
from rofl_sk.metrics._base import encode

Encoder = Callable[[Any], Any]


def check_models(models: Any, controls: Collection[str]) -> dict[Any, Any]:
    """Return the user's models by name, refusing a name that a control has."""
    if not isinstance(models, Mapping):
        raise TypeError(
            "models must map each name to a model, as in {'mine': model}; got "
            f"{type(models).__name__}."
        )
    if taken := [name for name in models if name in controls]:
        raise ValueError(
            f"The names {taken} belong to the controls. Rename those models, or pass "
            "controls=False."
        )
    if not models and not controls:
        raise ValueError("There is nothing to score: no model and no control.")
    return dict(models)


def _encode(model: Any, X: Any) -> Any:
    return encode(model, with_fitted_names(model, X))


def as_encoder(name: Any, model: Any) -> Encoder:
    """Return the function from rows to a model's latents."""
    if hasattr(model, "transform") or (hasattr(model, "fit") and not callable(model)):
        return partial(_encode, model)
    if callable(model):
        return model
    raise TypeError(
        f"Model {name!r} must be a fitted transformer or a function of rows; got "
        f"{type(model).__name__}."
    )


def latents_of(name: Any, encoder: Encoder, X: np.ndarray) -> np.ndarray:
    """Call a model once, on its own copy of `X`, and return (n_samples, n_latents)."""
    what = f"the output of model {name!r}"
    try:
        output = encoder(X.copy())
    except Exception as error:
        error.add_note(f"Raised by model {name!r}, on input of shape {X.shape}.")
        raise
    Z = as_array(output, what)
    if Z.shape[:1] != (len(X),):
        raise ValueError(
            f"Model {name!r} must return a row for each of its {len(X)} rows of input; "
            f"got shape {Z.shape}."
        )
    return check_numeric(Z.reshape(len(X), -1), what, dtype=FLOATS)
