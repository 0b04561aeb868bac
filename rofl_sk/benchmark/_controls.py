"""The user's models, and the plain controls that stand beside them."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from rofl_sk._memory import check_memory
from rofl_sk._models import check_model
from rofl_sk.baselines import RandomFeatures

_WIDTH = 420  # the published cNVAE's
_MOST_ROWS = 20_000  # to fit PCA on

Encoder = Callable[[Any], Any]


def _principal_components(X: np.ndarray) -> Encoder:
    """Fit PCA, leaving out the components that hold nothing but rounding."""
    if len(X) > _MOST_ROWS:
        X = X[np.random.default_rng(0).choice(len(X), _MOST_ROWS, replace=False)]
    pca = PCA(min(_WIDTH, *X.shape), svd_solver="covariance_eigh")
    variances = pca.fit(X.astype(np.float64)).explained_variance_
    axes = pca.components_[variances >= 1e-10 * variances[0]].T

    def transform(X: np.ndarray) -> np.ndarray:
        parts = np.array_split(X, len(X) // _MOST_ROWS + 1)
        return np.vstack([((p - pca.mean_) @ axes).astype(X.dtype) for p in parts])

    return transform


CONTROLS: dict[str, Callable[[np.ndarray], Encoder]] = {
    "raw pixels": lambda X: np.asarray,
    "PCA": _principal_components,
    "random features": lambda X: (
        RandomFeatures(_WIDTH, random_state=0).fit(X).transform
    ),
}
"""Each takes rows of a stimulus as floats, and returns an encoder."""


def check_width(n_columns: int) -> None:
    """Refuse a stimulus whose covariance is too large for the controls."""
    check_memory(
        40 * n_columns**2,
        f"The controls, on a stimulus of {n_columns:,} values a bin,",
        "Pass controls=False, or a coarser stimulus.",
    )


def is_ready_made(model: Any) -> bool:
    """Tell features from a model. A pandas table has a `transform` too."""
    return hasattr(model, "__array__") or isinstance(model, list | tuple)


def check_models(
    models: Any, controls: Collection[str], *, ready_made: bool = False
) -> dict[Any, Any]:
    """Return the user's models by name, refusing a name that a control has."""
    if not isinstance(models, Mapping):
        raise TypeError(
            "models must map each name to a model, as in {'mine': model}; got "
            f"{type(models).__name__}."
        )
    if taken := [name for name in models if name in controls]:
        raise ValueError(
            f"The names {taken} belong to the controls. Rename those models, or pass "
            "controls=False."
        )
    if not models and not controls:
        raise ValueError("There is nothing to score: no model and no control.")
    for name, model in models.items():
        if not (ready_made and is_ready_made(model)):
            check_model(model, f"model {name!r}")
    return dict(models)
