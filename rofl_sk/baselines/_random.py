"""Random features: a control that learns only the median speed."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted

from rofl_sk._fitting import atomic_fit
from rofl_sk._memory import allocate
from rofl_sk._validation import check_number
from rofl_sk.baselines._base import FlowBaseline

_LOG_SPREAD = 1.5  # gives the log of the length about the variance of the pattern
_STILL = 1e-3  # of the median length: slower fields count as this slow
_CHUNK_ROWS = 4096


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))


def pattern_and_log_length(rows: np.ndarray, median: float) -> np.ndarray:
    """Return each row at unit length, then the log of its length over `median`."""
    lengths = _lengths(rows)[:, None]
    log_length = np.log(np.maximum(lengths / median, _STILL)) / _LOG_SPREAD
    return np.hstack([rows / np.where(lengths > 0, lengths, 1), log_length])


class RandomFeatures(FlowBaseline):
    r"""Random, saturating mixtures of a field's pattern and its log speed.

    For a row :math:`x` the features are

    .. math:: \tanh\left([x / \|x\|,\ \ln(\|x\| / m) / 1.5]\, W + b\right)

    where :math:`m` is the median length of the moving rows seen in `fit`, and
    :math:`W` and :math:`b` are standard normal. So the units of the flow do not
    matter. A still field has no pattern, and :math:`\|x\| / m` stops at 0.001.

    Parameters
    ----------
    n_components : int, default=420
        The number of features.
    random_state : int, RandomState instance or None, default=None
        Seeds the weights.

    Attributes
    ----------
    scale_ : float
        The median length :math:`m`, or 1 if nothing moved.
    weights_ : ndarray of shape (n_features_in_ + 1, n_components)
        :math:`W`.
    offsets_ : ndarray of shape (n_components,)
        :math:`b`.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.

    Examples
    --------
    >>> from rofl_sk.baselines import RandomFeatures
    >>> from rofl_sk.flow import ROFLGenerator
    >>> X, _ = ROFLGenerator(random_state=0).sample(100)
    >>> RandomFeatures(random_state=0).fit_transform(X).shape
    (100, 420)
    """

    def __init__(
        self,
        n_components: int = 420,
        *,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Measure the usual length of the rows of flow `X`, and draw the weights."""
        check_number(self.n_components, "n_components", 1, integer=True)
        rows = self._read(X, reset=True)
        moving = _lengths(rows)[rows.any(axis=1)]
        rng = check_random_state(self.random_state)
        self.scale_ = float(np.median(moving)) if len(moving) else 1.0
        self.weights_ = rng.normal(size=(rows.shape[1] + 1, self.n_components))
        self.offsets_ = rng.normal(size=self.n_components)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the features.

        Parameters
        ----------
        X : array-like of shape (n, 2 * rows * columns) or (n, 2, rows, columns)
            Flow, in the units seen in `fit`.

        Returns
        -------
        float32 ndarray of shape (n, n_components)
            From -1 to 1.
        """
        check_is_fitted(self, "weights_")
        rows = self._read(X, reset=False)
        shape = (len(rows), self._n_features_out)
        features = allocate(shape, np.float32, "Transform it in parts.")
        for part in gen_batches(len(rows), _CHUNK_ROWS):
            inputs = pattern_and_log_length(rows[part], self.scale_)
            features[part] = np.tanh(inputs @ self.weights_ + self.offsets_)
        return features

    @property
    def _n_features_out(self) -> int:
        return len(self.offsets_)
