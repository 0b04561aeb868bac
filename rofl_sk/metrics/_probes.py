"""The regressions that DCI fits from latents to factors."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Lasso, LassoCV

from rofl_sk._moments import centered_blocks

USUAL_DAMPING = 0.03
DAMPINGS = USUAL_DAMPING * 10.0 ** (np.arange(-6, 3) / 4)
"""The candidates of ``damping="auto"``, from about 0.001 to about 0.1."""
_R2_PER_DECADE = 0.002  # what a candidate must gain, by its distance from the usual
_R2_FOR_LARGE = 0.01  # and what more, if it gives a large importance
_LARGE_IMPORTANCE = 5.0


def least_squares(
    Z: np.ndarray,
    mean: np.ndarray,
    weights: np.ndarray,
    Y: np.ndarray,
    tol: float,
    damping: float | None,
) -> tuple[np.ndarray, float, float]:
    """Regress centred targets on the latents, damping nearly collinear directions.

    The latents are standardised by `mean` and `weights` (1 / sd, or 0 to leave one
    out). Directions whose singular value is below `tol` times the largest get no
    weight, so duplicated latents share theirs evenly. Those below `damping` times the
    largest get the ridge penalty that lifts them to that value, and the others none.

    Returns the weights of the unscaled latents, of shape (n_targets, n_latents), and
    the damping, which is chosen from `DAMPINGS` if it was None. Last comes the mean
    leave-one-out R² that such a choice gives up, against no damping at all.
    """
    gram = np.zeros((Z.shape[1], Z.shape[1]))
    products = np.zeros((Z.shape[1], Y.shape[1]))
    for index, block in centered_blocks(Z, mean):
        gram += block.T @ block
        products += block.T @ Y[index]
    values, vectors = np.linalg.eigh(gram * np.outer(weights, weights))
    largest = values[-1]
    kept = values > tol**2 * largest
    values, vectors = values[kept], vectors[:, kept]
    basis = weights[:, None] * vectors
    products = basis.T @ products
    forgone = 0.0
    if damping is None:
        damping = USUAL_DAMPING
        if (values < damping**2 * largest).any():
            gains = 1 / np.maximum(values, np.r_[DAMPINGS, 0][:, None] ** 2 * largest)
            errors = _leave_one_out(Z, mean, weights, Y, vectors, products, gains)
            best = np.argmin(errors[:-1] + _handicaps(Y, vectors, products, gains[:-1]))
            damping, forgone = float(DAMPINGS[best]), errors[best] - errors[-1]
    coef = (products.T / np.maximum(values, damping**2 * largest)) @ basis.T
    return coef, damping, forgone


def _spreads(Y: np.ndarray) -> np.ndarray:
    """Return the centred targets' standard deviations, infinite for a constant."""
    return np.where(Y.any(axis=0), Y.std(axis=0), np.inf)


def _handicaps(
    Y: np.ndarray, vectors: np.ndarray, products: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    """Return the R² that each of `DAMPINGS` must gain, to make up for its risk."""
    coef = vectors @ (gains[:, :, None] * (products / _spreads(Y)))
    large = 2 * np.square(coef).max(axis=(1, 2)) > _LARGE_IMPORTANCE
    decades = np.abs(np.log10(DAMPINGS / USUAL_DAMPING))
    return _R2_PER_DECADE * decades + _R2_FOR_LARGE * large


def _leave_one_out(
    Z: np.ndarray,
    mean: np.ndarray,
    weights: np.ndarray,
    Y: np.ndarray,
    vectors: np.ndarray,
    products: np.ndarray,
    gains: np.ndarray,
) -> np.ndarray:
    """Return 1 - R², averaged over targets, for each row of `gains`.

    Leaving a row out turns its residual e into e / (1 - h), where h is its leverage.
    Float32 halves the time, and is enough to choose among candidates.
    """
    sd = _spreads(Y)
    coef = gains.T[:, :, None] * (products / sd)[:, None]
    coef, vectors, gains = (
        a.astype(np.float32) for a in (coef.reshape(len(coef), -1), vectors, gains)
    )
    errors = np.zeros(len(gains))
    for index, block in centered_blocks(Z, mean):
        scores = (block * weights).astype(np.float32) @ vectors
        fitted = (scores @ coef).reshape(len(scores), len(gains), -1)
        squares = np.square((Y[index] / sd)[:, None] - fitted).sum(axis=2)
        spare = np.maximum(1 - 1 / len(Z) - np.square(scores) @ gains.T, 1e-5)
        errors += (squares / spare**2).sum(axis=0)
    return errors / (len(Z) * max(1, np.isfinite(sd).sum()))


def make_regressor(probe: str | BaseEstimator, random_state: Any) -> BaseEstimator:
    """Return an unfitted regressor for one factor."""
    if probe == "lasso":
        return LassoCV()
    if probe == "forest":
        return RandomForestRegressor(
            50, min_samples_leaf=5, max_features=1 / 3, random_state=random_state
        )
    return clone(probe)


def regressor_importances(
    regressor: BaseEstimator,
    Z: np.ndarray,
    target: np.ndarray,
    kind: str,
    n_repeats: int,
    random_state: Any,
) -> np.ndarray:
    """Return the importance of each standardised latent to a fitted regressor."""
    if kind == "auto" and hasattr(regressor, "feature_importances_"):
        return regressor.feature_importances_
    if kind == "coefficient" or (
        kind == "auto" and isinstance(regressor, Lasso | LassoCV)
    ):
        if not hasattr(regressor, "coef_"):
            raise ValueError(
                f"importance='coefficient' needs a probe with coef_; got {regressor}. "
                "Use importance='permutation'."
            )
        return np.abs(regressor.coef_).ravel()
    shuffles = permutation_importance(
        regressor,
        Z,
        target,
        scoring="r2",
        n_repeats=n_repeats,
        random_state=random_state,
    )
    return np.maximum(shuffles.importances_mean, 0.0)
