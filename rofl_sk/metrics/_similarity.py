"""Similarity of two representations of the same stimuli, with no read-out to fit."""

import numpy as np
from numpy.typing import ArrayLike

from rofl_sk._arrays import check_numeric, check_same_rows
from rofl_sk._memory import check_memory
from rofl_sk._moments import center_observed, row_space


def _shape(values: ArrayLike, name: str) -> np.ndarray:
    """Centre a representation and scale it to norm 1, in no more columns than rows."""
    A = check_numeric(values, name, dtype=np.float64, ensure_2d=False)
    A, _ = center_observed(A.reshape(len(A), -1))
    if not A.any():
        raise ValueError(f"{name} is the same in every row, so it has no shape.")
    check_memory(24 * min(A.shape) ** 2, f"Comparing {name}", "Reduce it by PCA.")
    A /= np.linalg.norm(A)
    return row_space(A)[1] if A.shape[1] > len(A) else A


def _shapes(X: ArrayLike, Y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    A, B = _shape(X, "X"), _shape(Y, "Y")
    check_same_rows(len(A), len(B), "Y")
    return A, B


def linear_cka(X: ArrayLike, Y: ArrayLike) -> float:
    r"""Compute the linear centred kernel alignment of two representations.

    With centred columns, this is
    :math:`\|X^\top Y\|_F^2 / (\|X^\top X\|_F \, \|Y^\top Y\|_F)`. It ignores rotation
    and overall scale. With few rows it is well above 0 for unrelated data, so compare
    it with its value on shuffled rows.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_latents)
        One representation.
    Y : array-like of shape (n_samples, n_neurons)
        Another, of the same stimuli. Neither may hold NaN.

    Returns
    -------
    float
        From 0 to 1. Higher is more alike.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.metrics import linear_cka
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> round(linear_cka(X, X @ [[3, 3], [3, -3]]), 6)
    1.0
    """
    A, B = _shapes(X, Y)
    scale = np.linalg.norm(A.T @ A) * np.linalg.norm(B.T @ B)
    return min(float(np.linalg.norm(A.T @ B) ** 2 / scale), 1.0)


def procrustes_distance(X: ArrayLike, Y: ArrayLike) -> float:
    r"""Compute the Procrustes shape distance between two representations.

    This is the angle that is left between them after centring and the best rotation
    or reflection, :math:`\arccos(\|X^\top Y\|_* / (\|X\|_F \, \|Y\|_F))`, where
    :math:`\|\cdot\|_*` sums the singular values. It obeys the triangle inequality.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_latents)
        One representation.
    Y : array-like of shape (n_samples, n_neurons)
        Another, of the same stimuli. Neither may hold NaN.

    Returns
    -------
    float
        In radians, from 0 to π/2. Lower is more alike.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.metrics import procrustes_distance
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> round(procrustes_distance(X, X @ [[3, 3], [3, -3]]), 6)
    0.0
    """
    A, B = _shapes(X, Y)
    return float(np.arccos(min(float(np.linalg.norm(A.T @ B, "nuc")), 1.0)))
