"""Modified Bessel functions of the second kind, at whole and half orders."""

from functools import lru_cache

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import k0e, k1e

_MAX_LOG = 16  # the table covers arguments from exp(-16) to exp(16)
_KNOTS_PER_UNIT = 512  # of log(x); the spline's relative error is then near 1e-13


def _by_recurrence(order: float, x: np.ndarray) -> np.ndarray:
    """Climb from order 0 or -1/2 on the ratio, which neither overflows nor drifts."""
    if order % 1:
        start, log_scaled, ratio = -0.5, np.log(np.pi / 2 / x) / 2, np.ones_like(x)
    else:
        start, log_scaled, ratio = 0.0, np.log(k0e(x)), k1e(x) / k0e(x)
    for reached in np.arange(start + 1, order + 0.5):
        log_scaled += np.log(ratio)
        ratio = 1 / ratio + 2 * reached / x
    return np.array([log_scaled, ratio])


@lru_cache(maxsize=16)
def _table(order: float) -> np.ndarray:
    """Return a cubic for each term and interval, (4, 2, n_intervals)."""
    knots = np.arange(2 * _MAX_LOG * _KNOTS_PER_UNIT + 2)
    terms = _by_recurrence(order, np.exp(knots / _KNOTS_PER_UNIT - _MAX_LOG))
    return np.stack([CubicSpline(knots, term).c for term in terms], axis=1)


def bessel_terms(order: float, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``log(K_order(x) * exp(x))`` and ``K_(order + 1)(x) / K_order(x)``.

    These are most of the cost of a fit, so they are read from a spline with even knots
    in log(x), which needs no search and is several times faster than `k0e` and `k1e`.
    They stay finite where `scipy.special.kve` does not.

    Parameters
    ----------
    order : float
        A multiple of 1/2, from -1/2 up.
    x : ndarray
        Positive arguments.

    Returns
    -------
    log_scaled, ratio : ndarray of the shape of `x`
    """
    log_x = np.log(x)
    place = (log_x.clip(-_MAX_LOG, _MAX_LOG) + _MAX_LOG) * _KNOTS_PER_UNIT
    interval = place.astype(np.intp)
    place -= interval
    terms, *lower = _table(order).take(interval, axis=2, mode="clip")
    for coefficients in lower:
        terms *= place
        terms += coefficients
    outside = np.abs(log_x) > _MAX_LOG
    if outside.any():
        terms[:, outside] = _by_recurrence(order, x[outside])
    return terms[0], terms[1]
