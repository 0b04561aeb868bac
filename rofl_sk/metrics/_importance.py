"""How much each latent matters to a read-out, and how concentrated that is."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import entr

from rofl_sk._arrays import FLOATS, check_numeric, check_same_rows
from rofl_sk._moments import (
    column_means,
    divide,
    latent_covariances,
    observed_variance,
    read_out,
)
from rofl_sk._tables import are_default_labels, column_labels, match_columns


def exact_importances(X: ArrayLike, y: ArrayLike, coef: ArrayLike) -> np.ndarray:
    r"""Return a linear model's permutation importances, without any shuffling.

    :func:`sklearn.inspection.permutation_importance` with ``scoring="r2"`` converges to

    .. math:: R_{ij} = 2\,[w_{ij}^2 \operatorname{var}(x_i)
              + w_{ij} \operatorname{cov}(x_i, e_j)] / \operatorname{var}(y_j),

    where :math:`w` is the model's weight and :math:`e` its residual. The intercept
    plays no part.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Rows that the model was not fitted on.
    y : array-like of shape (n_samples, n_targets) or (n_samples,)
        Their targets. A NaN or masked value is left out, for its target only.
    coef : array-like of shape (n_targets, n_features) or (n_features,)
        The weights, laid out as scikit-learn's ``coef_``. The labels of a DataFrame or
        a Series are matched to the columns of `X` and `y`, if those have any.

    Returns
    -------
    ndarray of shape (n_features, n_targets)
        The mean fall in R², floored at 0. A constant target has NaN.

    Examples
    --------
    >>> from rofl_sk.metrics import exact_importances
    >>> X = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
    >>> exact_importances(X, y=[4, 2, -2, -4], coef=[3, 1])
    array([[1.8],
           [0.2]])
    """
    Z = check_numeric(X, "X", dtype=FLOATS)
    Y = check_numeric(y, "y", missing=True, dtype=np.float64, ensure_2d=False)
    if isinstance(coef, pd.Series) and not are_default_labels(column_labels(X)):
        coef = coef.to_frame().T
    elif isinstance(coef, pd.DataFrame) and not are_default_labels(column_labels(y)):
        coef = match_columns(coef.T, column_labels(y), "coef.T").T
    coef = match_columns(coef, column_labels(X), "coef")
    W = np.atleast_2d(check_numeric(coef, "coef", dtype=np.float64, ensure_2d=False))
    check_same_rows(len(Z), len(Y), "y")
    Y = Y.reshape(len(Y), -1)
    if W.shape != (shape := (Y.shape[1], Z.shape[1])):
        raise ValueError(
            f"coef must have shape (n_targets, n_features) = {shape}; got {W.shape}."
        )
    residuals = Y - read_out(Z, W, column_means(Z))
    moments = latent_covariances(Z, residuals)
    return shuffle_importances(W, *moments, observed_variance(Y))


def shuffle_importances(
    coef: np.ndarray,
    latent_variances: np.ndarray,
    residual_covariances: np.ndarray,
    target_variances: np.ndarray,
) -> np.ndarray:
    """Return the fall in a linear read-out's R², averaged over all shuffles.

    Shuffling z adds ``w * (z - z[shuffle])`` to the residual e, so the expected
    squared error grows by ``2 * (w**2 * var(z) + w * cov(z, e))``.

    Parameters
    ----------
    coef : ndarray of shape (n_targets, n_latents)
        The read-out's weights.
    latent_variances, residual_covariances : ndarray of shape (n_latents, n_targets)
        Population moments on the evaluated rows.
    target_variances : ndarray of shape (n_targets,)
        Likewise.

    Returns
    -------
    ndarray of shape (n_latents, n_targets)
        Floored at 0, and NaN for a constant target.
    """
    growth = 2 * coef.T * (coef.T * latent_variances + residual_covariances)
    return np.maximum(divide(growth, target_variances), 0.0)


def coefficient_importances(
    coef: np.ndarray, scaling: np.ndarray, target_sd: np.ndarray
) -> np.ndarray:
    """Return ``|w| * sd(z) / sd(g)``, where `scaling` is 1 / sd(z), or 0 to skip z."""
    return np.nan_to_num(divide(np.abs(coef.T), np.outer(scaling, target_sd)))


def concentration(importances: np.ndarray, axis: int) -> np.ndarray:
    """Return one minus the normalised entropy of the importances along `axis`.

    This is Eq. 17 and 18 of Vafaii et al. (2023), and their alignment score. It is 1
    when one entry holds everything and 0 for an even spread. It is NaN where nothing
    has any importance, or where there is only one entry to spread it over.
    """
    n_entries = importances.shape[axis]
    if n_entries < 2:
        return np.full(importances.shape[1 - axis], np.nan)
    shares = divide(importances, importances.sum(axis=axis, keepdims=True))
    return np.clip(1 - entr(shares).sum(axis=axis) / np.log(n_entries), 0.0, 1.0)
