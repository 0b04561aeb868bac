"""The forward pass of an encoding model: filters over lags, then the link function."""

from typing import TYPE_CHECKING

import numpy as np

from rofl_sk._moments import centered_blocks
from rofl_sk._trials import shift

if TYPE_CHECKING:
    from rofl_sk.readouts import LaggedReadOut

_MAX_LOG_RATE = 200.0  # the square of such a rate is still finite


def as_filters(fitted: "LaggedReadOut") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return filters (n_neurons, n_lags, n_latents), their lags from 0, and delays.

    A neuron's true lags are those lags plus its delay.
    """
    if fitted.coef.ndim == 2:
        return fitted.coef[:, None], np.array([0]), fitted.lag
    delays = np.full_like(fitted.lag, fitted.lags[0])
    return fitted.coef, fitted.lags - fitted.lags[0], delays


def filter_latents(
    Z: np.ndarray,
    mean: np.ndarray,
    filters: np.ndarray,
    lags: np.ndarray,
    trials: np.ndarray | None,
) -> np.ndarray:
    """Sum ``filters[:, k] @ (Z[t - lags[k]] - mean)`` over lags within t's trial."""
    drive = np.zeros((len(Z), len(filters)))
    inside = [shift(np.ones(len(Z), dtype=bool), lag, trials, False) for lag in lags]
    by_lag, bins = np.ascontiguousarray(filters.swapaxes(0, 1)), np.arange(len(Z))
    for index, block in centered_blocks(Z, mean):
        for weights, lag, used in zip(by_lag, lags, inside, strict=True):
            terms = block @ weights.T
            drive[bins[index][used[index]] + lag] += terms[used[index]]
    return drive


def apply_link(drive: np.ndarray, likelihood: str) -> np.ndarray:
    """Turn a linear drive into the expected response."""
    return (
        np.exp(np.minimum(drive, _MAX_LOG_RATE)) if likelihood == "poisson" else drive
    )
