"""Mutual information between single latents and factors."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import entr
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression

from rofl_sk._arrays import FLOATS, check_numeric, check_same_rows, list_names
from rofl_sk._memory import check_memory
from rofl_sk._moments import divide
from rofl_sk._reporting import progress, warn_undefined
from rofl_sk._tables import column_names
from rofl_sk._validation import check_number, check_option, plain_arguments
from rofl_sk.metrics._factors import Categories, find_categories, with_codes


def _progress(steps: np.ndarray, verbose: int, unit: str) -> Iterable[np.ndarray]:
    delay = 2 if verbose == 1 else 0
    return progress(steps, "Mutual information", verbose, unit=unit, delay=delay)


def _check_pair(
    X: ArrayLike, y: ArrayLike
) -> tuple[np.ndarray, np.ndarray, Categories]:
    Z, categories = check_numeric(X, "X", dtype=FLOATS), find_categories(y)
    G = check_numeric(with_codes(y, categories), "y", dtype=np.float64, ensure_2d=False)
    check_same_rows(len(Z), len(G), "y")
    return Z, G.reshape(len(G), -1), categories


def _bin(values: np.ndarray, n_bins: int) -> np.ndarray:
    edges = np.linspace(float(values.min()), float(values.max()), n_bins + 1)
    return np.digitize(values, edges[1:-1])


def _entropy(labels: np.ndarray) -> float:
    return entr(np.bincount(labels) / len(labels)).sum()


def _binned_information(
    Z: np.ndarray, G: np.ndarray, categories: Categories, n_bins: int, verbose: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return I(z_i; g_j) = H(z_i) + H(g_j) - H(z_i, g_j), and H(g_j), in nats."""
    check_number(n_bins, "n_bins", 2, integer=True)
    check_memory(24 * n_bins**2, f"{n_bins} bins", "Use fewer.")
    factors = [
        g.astype(int) if j in categories else _bin(g, n_bins) for j, g in enumerate(G.T)
    ]
    entropies = np.array([_entropy(factor) for factor in factors])
    information = np.empty((Z.shape[1], G.shape[1]))
    for i, values in enumerate(_progress(Z.T, verbose, "latent")):
        latent = _bin(values, n_bins)
        joint = [_entropy(factor * n_bins + latent) for factor in factors]
        information[i] = _entropy(latent) + entropies - joint
    return np.maximum(information, 0.0), entropies


def _neighbor_information(
    Z: np.ndarray,
    G: np.ndarray,
    categories: Categories,
    n_jobs: int | None,
    random_state: Any,
    verbose: int,
) -> np.ndarray:
    """Return scikit-learn's estimate of I(z_i; g_j), in nats."""
    columns = [
        (mutual_info_classif if j in categories else mutual_info_regression)(
            Z, g, random_state=random_state, n_jobs=n_jobs
        )
        for j, g in enumerate(_progress(G.T, verbose, "factor"))
    ]
    return np.column_stack(columns)


@plain_arguments
def mutual_information(
    X: ArrayLike,
    y: ArrayLike,
    *,
    method: str = "neighbors",
    n_bins: int = 20,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 1,
) -> pd.DataFrame:
    """Estimate the mutual information of each latent with each factor.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_latents)
        The latents.
    y : array-like of shape (n_samples, n_factors) or (n_samples,)
        The factors. Text and pandas' ``category`` type are taken as classes.
    method : {"neighbors", "bins"}, default="neighbors"
        scikit-learn's nearest-neighbour estimate, as in Fig. 3 of Vafaii et al.
        (2023), or a histogram. The histogram is much faster, but is too high by about
        ``(n_bins - 1)**2 / (2 * n_samples)`` for unrelated variables.
    n_bins : int, default=20
        Equal bins across each variable's range, for ``method="bins"``.
    n_jobs : int, default=None
        Parallel jobs, for ``method="neighbors"``.
    random_state : int, RandomState instance or None, default=0
        Seeds the jitter that breaks ties between neighbours.
    verbose : int, default=1
        1 shows a progress bar once the call has taken two seconds, 2 shows it at once,
        and 0 never does.

    Returns
    -------
    DataFrame of shape (n_latents, n_factors)
        Mutual information in nats.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.metrics import mutual_information
    >>> y = np.random.default_rng(0).normal(size=(500, 2))
    >>> mutual_information(np.abs(y[:, ::-1]), y) > 1
           0      1
    0  False   True
    1   True  False
    """
    check_option(method, "method", ("neighbors", "bins"))
    Z, G, categories = _check_pair(X, y)
    if method == "bins":
        information, _ = _binned_information(Z, G, categories, n_bins, verbose)
    else:
        information = _neighbor_information(
            Z, G, categories, n_jobs, random_state, verbose
        )
    return pd.DataFrame(
        information, column_names(X, Z.shape[1]), column_names(y, G.shape[1])
    )


@plain_arguments
def mutual_information_gap(
    X: ArrayLike, y: ArrayLike, *, n_bins: int = 20
) -> pd.Series:
    """Measure how far each factor's most informative latent leads the next.

    The gap is the difference of the two largest binned mutual informations, divided by
    the binned factor's entropy. It is 1 when one latent alone determines the factor.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_latents)
        The latents; at least two.
    y : array-like of shape (n_samples, n_factors) or (n_samples,)
        The factors. Text and pandas' ``category`` type are taken as classes.
    n_bins : int, default=20
        Equal bins across each variable's range.

    Returns
    -------
    Series of shape (n_factors,)
        The gaps, from 0 to 1. A constant factor gives NaN and a warning.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.metrics import mutual_information_gap
    >>> y = np.random.default_rng(0).uniform(size=(5000, 2))
    >>> mutual_information_gap(y[:, [0, 1, 1]], y).round(1).tolist()
    [1.0, 0.0]
    """
    Z, G, categories = _check_pair(X, y)
    if Z.shape[1] < 2:
        raise ValueError("The mutual information gap needs two latents; got one.")
    information, entropies = _binned_information(Z, G, categories, n_bins)
    second, first = np.sort(information, axis=0)[-2:]
    names = column_names(y, G.shape[1])
    if not entropies.all():
        constant = list_names(names[entropies == 0])
        warn_undefined([f"The gap is undefined for constant factors: {constant}."])
    return pd.Series(divide(first - second, entropies), names, name="gap")
