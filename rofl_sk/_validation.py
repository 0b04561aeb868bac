"""Checks of scalar arguments: numbers, options and NumPy scalars."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import wraps
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils import check_scalar

Function = TypeVar("Function", bound=Callable[..., Any])


def plain(value: Any) -> Any:
    """Return a NumPy scalar, or those in a tuple, as Python's own.

    Arithmetic on ``np.uint8(17)`` wraps around, and on ``np.float16(45)`` it rounds.
    """
    if type(value) is tuple and any(plain(item) is not item for item in value):
        return tuple(map(plain, value))
    if type(value) is np.ndarray and value.ndim == 0:  # as `np.load` gives a number
        return plain(value[()])
    narrow = np.integer | np.float16 | np.float32 | np.bool_
    is_narrow = isinstance(value, narrow) and not isinstance(value, np.timedelta64)
    return value.item() if is_narrow else value


def plain_arguments(function: Function) -> Function:
    """Pass each argument of a function or a method through `plain`."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(plain, args), **{k: plain(v) for k, v in kwargs.items()})

    return cast(Function, call)


class PlainParamsMixin:
    """Pass each parameter of an estimator through `plain` as it is set."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value if name.endswith("_") else plain(value))


def check_option(value: Any, name: str, options: Collection[Any]) -> None:
    """Refuse a `value` that is not among `options`."""
    if not any(isinstance(plain(value), type(o)) and value == o for o in options):
        raise ValueError(f"{name} must be one of {list(options)}; got {value!r}.")


def check_number(
    value: Any,
    name: str,
    low: float,
    high: float = math.inf,
    *,
    integer: bool = False,
    strict: bool = False,
) -> Any:
    """Return a finite number from `low` to `high` (between, if `strict`) as `plain`.

    `check_scalar` alone lets NaN through, and its errors are of two types.
    """
    number: Any = plain(value)
    with suppress(TypeError, ValueError):
        check_scalar(
            number,
            name,
            Integral if integer else Real,
            min_val=low,
            max_val=high,
            include_boundaries="neither" if strict else "both",
        )
        if not isinstance(number, np.timedelta64) and abs(number) < math.inf:
            return number
    bounds = f"above {low:g}" if strict else f"of at least {low:g}"
    if high < math.inf:
        bounds += f" and below {high:g}" if strict else f" and at most {high:g}"
    kind = "an integer" if integer else "a finite number"
    raise ValueError(f"{name} must be {kind} {bounds}; got {value!r}.")
