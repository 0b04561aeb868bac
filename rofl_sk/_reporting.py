"""Warnings and progress bars."""

import inspect
import warnings
from collections.abc import Iterable
from typing import Any

from sklearn.exceptions import UndefinedMetricWarning
from tqdm import tqdm

from rofl_sk._validation import check_number

_LIBRARIES = ("rofl_sk", "sklearn", "skorch", "joblib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep in the library this is called."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_undefined(reasons: Iterable[str]) -> None:
    """Give one warning for all the scores that are undefined, if any are."""
    if message := " ".join(dict.fromkeys(reasons)):
        warn(message, UndefinedMetricWarning)


def progress(
    steps: Iterable[Any] | None, description: str, verbose: int, **options: Any
) -> tqdm:
    """Return a bar with the time that remains, which is silent unless `verbose`.

    Iterate over it, or pass no `steps` and a ``total``, and call its ``update``
    inside a ``with`` block. `options` are tqdm's.
    """
    options = {"mininterval": 0.5, "smoothing": 0} | options
    return tqdm(steps, desc=description, disable=not verbose, **options)


def patient_progress(
    steps: Iterable[Any] | None,
    description: str,
    verbose: int | str,
    seconds: float = 2.0,
    **options: Any,
) -> tqdm:
    """Do what `progress` does. With ``verbose="auto"``, show it after `seconds`."""
    if verbose == "auto":
        return progress(steps, description, 1, delay=seconds, **options)
    level = check_number(verbose, 'verbose, unless "auto",', 0, integer=True)
    return progress(steps, description, level, **options)
