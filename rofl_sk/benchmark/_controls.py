"""The plain controls. Each takes rows of a stimulus, and returns an encoder."""

from collections.abc import Callable

import numpy as np
from sklearn.decomposition import PCA

from rofl_sk._validation import check_memory
from rofl_sk.baselines import RandomFeatures
from rofl_sk.benchmark._models import Encoder

_WIDTH = 420  # the published cNVAE's


def _principal_components(X: np.ndarray) -> Encoder:
    """Fit PCA, leaving out the components that hold nothing but rounding."""
    pca = PCA(min(_WIDTH, *X.shape), svd_solver="covariance_eigh")
    pca.set_output(transform="default")
    variances = pca.fit(X.astype(np.float64)).explained_variance_
    return lambda X: pca.transform(X)[:, variances > 1e-10 * variances[0]]


CONTROLS: dict[str, Callable[[np.ndarray], Encoder]] = {
    "raw pixels": lambda X: np.asarray,
    "PCA": _principal_components,
    "random features": lambda X: (
        RandomFeatures(_WIDTH, random_state=0).fit(X).transform
    ),
}


def check_width(n_columns: int) -> None:
    """Refuse a stimulus whose covariance is too large for the controls."""
    check_memory(
        40 * n_columns**2,
        f"The controls, on a stimulus of {n_columns:,} values a bin,",
        "Pass controls=False, or a coarser stimulus.",
    )
