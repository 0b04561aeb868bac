"""Checks of arguments that several subpackages share."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import wraps
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils import check_scalar

from rofl_sk._memory import memory_limit

MAX_BYTES = 2**38
"""The most memory that one call may ask for on any machine: 256 GiB."""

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


def _gibibytes(n_bytes: float) -> str:
    size = n_bytes / 2**30
    return f"{size:,.0f} GiB" if size >= 100 else f"{size:.3g} GiB"


def check_memory(
    n_bytes: float, what: str, remedy: str, *, limit: float | None = None
) -> None:
    """Refuse work that would need more than `limit`, or than the process can have."""
    limit = min(MAX_BYTES, memory_limit()) if limit is None else limit
    if n_bytes > limit:
        raise ValueError(
            f"{what} would need {_gibibytes(n_bytes)} of memory, and the limit here "
            f"is {_gibibytes(limit)}. {remedy}"
        )


def allocate(shape: tuple[int, ...], dtype: DTypeLike, remedy: str) -> np.ndarray:
    """Return an empty array, if it is within the memory limit."""
    shape = tuple(map(int, shape))
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    check_memory(n_bytes, f"An array of shape {shape}", remedy)
    return np.empty(shape, dtype)


def check_out(out: np.ndarray, shape: tuple[int, int]) -> None:
    """Refuse an `out` that cannot take a float32 result of this shape."""
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array; got {type(out).__name__}.")
    if out.shape != shape or out.dtype != np.float32 or not out.flags.writeable:
        state = "writable" if out.flags.writeable else "read-only"
        raise ValueError(
            f"out must be a writable float32 array of shape {shape}; got a {state} "
            f"{out.dtype} array of shape {out.shape}."
        )


def field_size(shape: tuple[int, ...]) -> int:
    """Return the side of the flow fields in an array of this shape.

    The array is ``(n, 2 * size * size)`` or ``(n, 2, size, size)``.
    """
    size = math.isqrt(math.prod(shape[1:]) // 2)
    if size and tuple(shape[1:]) in ((2 * size * size,), (2, size, size)):
        return size
    hint = ""
    if len(shape) == 4 and shape[-1] == 2:
        hint = " The channels seem to come last: use np.moveaxis(X, -1, 1)."
    elif len(shape) in (1, 3):
        hint = " Reshape your data with X[None] if it is a single field."
    elif len(shape) == 4 and shape[1] == 2:
        hint = " Only square fields are taken here."
    elif len(shape) == 2 and shape[1] % 2 == 0:
        hint = (
            " If the fields are not square, a flat row does not say their shape. The "
            "baselines, probes and plots take X.reshape(-1, 2, rows, columns)."
        )
    raise ValueError(
        "Flow must have shape (n, 2 * size * size) or (n, 2, size, size); "
        f"got {tuple(shape)}.{hint}"
    )
