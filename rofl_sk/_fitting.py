"""A decorator by which a failed `fit` leaves the estimator as it was."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def atomic_fit(fit: Method) -> Method:
    """Put an estimator's attributes back if `fit` raises or is interrupted.

    Nothing is copied, so `fit` must assign new values to its attributes, and never
    change the old values in place.
    """

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)
