"""The one way to call a model: a fitted transformer, a pipeline or a function."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from rofl_sk._arrays import FLOATS, as_array, check_numeric
from rofl_sk._fields.names import with_fitted_names

_TRIAL_ARGUMENTS = ("trial", "groups")


class ReadOutMixin:
    """Marks a step whose `transform` predicts, so that the features end before it."""

    transform: Callable[..., Any]


def _unwrap(estimator: Any) -> Any:
    """Return the estimator inside a FrozenEstimator, a search or a target transform."""
    if isinstance(estimator, FrozenEstimator):
        return _unwrap(estimator.estimator)
    for name in "best_estimator_", "regressor_":
        if hasattr(estimator, name):
            return _unwrap(getattr(estimator, name))
    return estimator


def _steps(estimator: Any) -> list[Any]:
    """List the steps of an estimator, through any wrappers and nested pipelines."""
    estimator = _unwrap(estimator)
    if isinstance(estimator, Pipeline):
        return [inner for _, step in estimator.steps for inner in _steps(step)]
    return [estimator]


def check_model(model: Any, name: str) -> None:
    """Refuse what cannot give features."""
    model = _unwrap(model)
    if not (
        isinstance(model, Pipeline) or hasattr(model, "transform") or callable(model)
    ):
        raise TypeError(
            f"There are no latents to score: {type(model).__name__} has no transform "
            f"method. The {name} must be a fitted transformer or a function of rows, "
            "or a Pipeline that holds a transformer."
        )


def _call(function: Callable[..., Any], X: Any, trial: Any) -> Any:
    """Call a function, and tell it the trials if it has an argument for them."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a compiled function
        return function(X)
    for name, parameter in parameters.items():
        # With another default it means something else, as a convolution's groups do.
        is_free = parameter.default is None or parameter.default is parameter.empty
        if name in _TRIAL_ARGUMENTS and is_free and name != next(iter(parameters)):
            labels = np.zeros(len(X), np.intp) if trial is None else np.array(trial)
            return function(X, **{name: labels})
    return function(X)


def encode(model: Any, X: Any, trial: Any = None, *, to_the_end: bool = False) -> Any:
    """Pass `X` through a model, up to its read-out or else `to_the_end`.

    By default, X is one trial. A read-out with lags gives its steady responses.
    """
    check_model(model, "model")
    X, steps = with_fitted_names(model, X), _steps(model)
    is_pipeline = isinstance(_unwrap(model), Pipeline)
    if not is_pipeline and not hasattr(steps[0], "transform"):
        return _call(steps[0], X, trial)
    predicts = isinstance(steps[-1], RegressorMixin | ClassifierMixin)
    if is_pipeline and predicts and not to_the_end:
        steps.pop()  # it may have a transform of its own, as PLSRegression has
    for step in steps:
        if isinstance(step, ReadOutMixin):
            predict = getattr(step, "predict_steady", step.transform)
            return predict(X) if to_the_end else X
        if hasattr(step, "transform"):
            X = _call(step.transform, X, trial)
    return X


def as_features(output: Any, n_rows: int, name: Any) -> np.ndarray:
    """Return a model's output as finite floats of shape (n_rows, n_features)."""
    what = f"the output of model {name!r}"
    Z = as_array(output, what)
    if Z.shape[:1] != (n_rows,):
        raise ValueError(
            f"Model {name!r} must return a row for each of its {n_rows} rows of input; "
            f"got shape {Z.shape}."
        )
    return check_numeric(Z.reshape(n_rows, -1), what, dtype=FLOATS)


def latents_of(
    name: Any,
    model: Any,
    X: Any,
    trial: np.ndarray | None = None,
    *,
    to_the_end: bool = False,
) -> np.ndarray:
    """Call a model once, on its own copy of `X`. By default, each row is a trial."""
    trial = np.arange(len(X)) if trial is None else trial
    try:
        output = encode(model, X.copy(), trial, to_the_end=to_the_end)
    except Exception as error:
        error.add_note(f"Raised by model {name!r}, on input of shape {X.shape}.")
        raise
    return as_features(output, len(X), name)


def respond(
    model: Any, fields: np.ndarray, *, readout: bool = True, name: Any = None
) -> np.ndarray:
    """Show each field of flow on its own, and return the responses (n, n_units).

    Every probe goes through here. A read-out is part of the model if `readout`, or if
    it is all there is.
    """
    name = getattr(model, "__name__", type(model).__name__) if name is None else name
    rows = fields.reshape(len(fields), -1).astype(np.float32, copy=False)
    if hasattr(model, "predict_steady") and not hasattr(model, "transform"):
        model = model.predict_steady
    to_the_end = readout or isinstance(_steps(model)[0], ReadOutMixin)
    responses = latents_of(name, model, rows, to_the_end=to_the_end)
    return responses.astype(np.float64, copy=False)
