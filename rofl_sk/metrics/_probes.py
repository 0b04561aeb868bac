"""The regressors and classifiers that DCI fits from latents to factors."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression

from rofl_sk._moments import centered_blocks
from rofl_sk.metrics._dci_scores import balanced_skill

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
    """Return the gain in R² that each of `DAMPINGS` needs in order to be chosen.

    It grows with the distance from the usual damping, and if an importance is large.
    """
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


def takes_classes(probe: str | BaseEstimator) -> bool:
    """Whether `probe` is a classifier. Anything else with a ``fit`` is a regressor."""
    return hasattr(probe, "__sklearn_tags__") and is_classifier(probe)


def make_probe(
    probe: str | BaseEstimator, n_classes: int, random_state: Any
) -> BaseEstimator | None:
    """Return an unfitted probe for a factor, which is continuous if it has no classes.

    None stands for `least_squares`, which reads all of its factors at once.
    """
    forest = {"n_estimators": 50, "min_samples_leaf": 5, "random_state": random_state}
    if n_classes == 1:
        return DummyClassifier()
    if not isinstance(probe, str) and takes_classes(probe) == bool(n_classes):
        return clone(probe)
    if n_classes and probe == "forest":
        return RandomForestClassifier(
            max_features=None, class_weight="balanced", **forest
        )
    if n_classes:
        return LogisticRegression(class_weight="balanced", max_iter=1000)
    if probe == "forest":
        return RandomForestRegressor(max_features=1 / 3, **forest)
    return LassoCV() if probe == "lasso" else None


def fit_probe(probe: BaseEstimator, Z: np.ndarray, target: np.ndarray) -> BaseEstimator:
    return probe.fit(Z, target)


def choose_importance(kind: str, probes: list[BaseEstimator | None]) -> str:
    """Resolve "auto" to a kind that all probes have, so that factors are comparable."""
    if kind != "auto":
        return kind
    real = [probe for probe in probes if not isinstance(probe, DummyClassifier)]
    if all(hasattr(probe, "feature_importances_") for probe in real):
        return "impurity"
    lassos = all(isinstance(probe, Lasso | LassoCV) for probe in real)
    return "coefficient" if lassos else "permutation"


def _doubled_skill(
    classifier: BaseEstimator, Z: np.ndarray, codes: np.ndarray
) -> float:
    """Return twice the skill, so that a shuffle costs as much as it does in R²."""
    return 2 * balanced_skill(codes, classifier.predict(Z))


def probe_importances(
    probe: BaseEstimator,
    Z: np.ndarray,
    target: np.ndarray,
    kind: str,
    n_repeats: int,
    random_state: Any,
) -> np.ndarray:
    """Return the importance of each standardised latent to a fitted probe."""
    if isinstance(probe, DummyClassifier):
        return np.zeros(Z.shape[1])
    if kind == "impurity":
        return probe.feature_importances_
    if kind == "coefficient":
        if not hasattr(probe, "coef_"):
            raise ValueError(
                f"importance='coefficient' needs a probe with coef_; got {probe}. "
                "Use importance='permutation'."
            )
        return np.abs(probe.coef_).reshape(-1, Z.shape[1]).mean(axis=0)
    shuffles = permutation_importance(
        probe,
        Z,
        target,
        scoring=_doubled_skill if takes_classes(probe) else "r2",
        n_repeats=n_repeats,
        random_state=random_state,
    )
    return np.maximum(shuffles.importances_mean, 0.0)
