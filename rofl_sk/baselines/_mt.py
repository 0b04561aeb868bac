"""The classical MT population, and MSTd as its non-negative parts.

Both follow Beyeler, Dutt and Krichmar (2016), J. Neurosci. 36, 8399.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import i0e
from sklearn.base import OneToOneFeatureMixin
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted

from rofl_sk._fields.names import named_shape
from rofl_sk._fields.units import warn_if_rescaled
from rofl_sk._fitting import atomic_fit
from rofl_sk._memory import allocate
from rofl_sk._reporting import warn
from rofl_sk._validation import check_number
from rofl_sk.baselines._base import FlowBaseline

_CONCENTRATION = 3.0  # of the tuning to direction
_LOG_WIDTH = 1.16  # of the tuning to speed
_SPEED_OFFSET = 0.33  # deg/s: keeps the logarithm finite at rest
_TOO_FAST = 6  # times the fastest preference
_TOO_SLOW = 0.9  # times the slowest
_ENOUGH_ROWS = 50  # a few slow fields are no sign of a wrong unit
_CHUNK_VALUES = 2**20


def mt_responses(
    rows: np.ndarray, directions: np.ndarray, speeds: np.ndarray
) -> np.ndarray:
    """Return responses (n, directions, speeds, pixels) to rows of flow in rad/s.

    The preferred `directions` are in degrees, and the preferred `speeds` in deg/s.
    """
    vx, vy = np.split(rows[:, None], 2, axis=2)
    speed = np.hypot(vx, vy)
    angles = np.radians(directions, dtype=rows.dtype)[:, None]
    cosine = (vx * np.cos(angles) + vy * np.sin(angles)) / np.where(speed, speed, 1)
    # Rest has no direction, so it gets the mean of the curve over all directions.
    at_rest = float(i0e(_CONCENTRATION))
    by_direction = np.where(speed, np.exp(_CONCENTRATION * (cosine - 1)), at_rest)
    preferred = np.log(speeds + _SPEED_OFFSET, dtype=rows.dtype)[:, None]
    log_ratio = np.log(np.degrees(speed) + _SPEED_OFFSET) - preferred
    by_speed = np.exp(-(log_ratio**2) / (2 * _LOG_WIDTH**2))
    return by_direction[:, :, None] * by_speed[:, None]


def _warn_of_units(rows: np.ndarray, speeds: np.ndarray) -> None:
    """Warn of flow that no unit prefers, as in deg/s or in radians per frame."""
    warn_if_rescaled(rows)
    sample = rows[:: max(1, rows.size // _CHUNK_VALUES)]
    moving = np.hypot(*np.split(sample, 2, axis=1))
    if not moving.any():
        return
    median, fast = np.quantile(moving[moving > 0], [0.5, 0.99])
    if np.degrees(median) > _TOO_FAST * speeds.max():
        warn(
            f"The flow's median speed is {median:.3g} rad/s, far above the fastest "
            f"preferred speed of {speeds.max():g} deg/s. If the flow is in deg/s, pass "
            "np.radians(X)."
        )
    elif len(rows) >= _ENOUGH_ROWS and np.degrees(fast) < _TOO_SLOW * speeds.min():
        warn(
            f"Nearly all the flow is under {fast:.3g} rad/s, below the slowest "
            f"preferred speed of {speeds.min():g} deg/s. If it is per frame, multiply "
            "it by the frame rate."
        )


class MTPopulation(FlowBaseline):
    r"""Units tuned to direction and speed at every pixel, as in area MT.

    A unit that prefers the direction :math:`\theta_0` and the speed :math:`s_0`
    responds to its pixel's direction :math:`\theta` and speed :math:`s` (deg/s) with

    .. math::
        \exp(3 (\cos(\theta - \theta_0) - 1))\,
        \exp\left(-\frac{\ln^2 \frac{s + 0.33}{s_0 + 0.33}}{2 \cdot 1.16^2}\right)

    (Beyeler, Dutt and Krichmar 2016). At a still pixel the first factor is its mean
    over all directions. The flow must be in rad/s, and nothing is learned from it.

    Parameters
    ----------
    n_directions : int, default=8
        Preferred directions, evenly spaced from rightward and anticlockwise.
    speeds : sequence of float, default=(2, 4, 8, 16, 32)
        Preferred speeds, in degrees per second.

    Attributes
    ----------
    directions_ : ndarray of shape (n_directions,)
        In degrees; 0 is rightward and 90 is upward.
    speeds_ : ndarray of shape (n_speeds,)
        In degrees per second.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.baselines import MTPopulation
    >>> upward = np.radians([[0.0, 8.0]])  # one pixel, at 8 deg/s
    >>> mt = MTPopulation().fit(upward)
    >>> mt.get_feature_names_out()[mt.transform(upward).argmax()]
    'mt_90deg_8dps_r0_c0'
    """

    def __init__(
        self, n_directions: int = 8, speeds: Sequence[float] = (2, 4, 8, 16, 32)
    ) -> None:
        self.n_directions = n_directions
        self.speeds = speeds

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Check the settings, and note the size of the fields in `X`."""
        check_number(self.n_directions, "n_directions", 1, 360, integer=True)
        if np.ndim(self.speeds) != 1 or not len(self.speeds):
            raise ValueError(f"speeds must be a list in deg/s; got {self.speeds!r}.")
        for speed in self.speeds:
            check_number(speed, "Each of speeds", 0)
        if (shape := self._read(X, reset=True).shape)[1] % 2:
            raise ValueError(
                "Flow must have shape (n, 2 * size * size), (n, 2 * rows * columns) or "
                f"(n, 2, rows, columns); got {shape}."
            )
        self.directions_ = np.linspace(0, 360, self.n_directions, endpoint=False)
        self.speeds_ = np.array(self.speeds, dtype=np.float64)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the responses.

        Parameters
        ----------
        X : array-like of shape (n, 2 * rows * columns) or (n, 2, rows, columns)
            Flow in rad/s.

        Returns
        -------
        float32 ndarray of shape (n, n_directions * n_speeds * rows * columns)
            From 0 to 1. Each row is a C-order (direction, speed, row, column) array.
        """
        check_is_fitted(self, "speeds_")
        rows = self._read(X, reset=False)
        shape = (len(rows), self._n_features_out)
        responses = allocate(shape, np.float32, "Transform it in parts.")
        for part, values in self._chunks(rows):
            responses[part] = values
        return responses

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as ``mt_90deg_8dps_r0_c3``: preferences, row and column.

        Flat rows of a field that is not square do not say its shape. Its pixels are
        then counted, as ``p3``, unless `input_features` names them.
        """
        # scikit-learn's public way to check `input_features` against the fit.
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        n_pixels = self.n_features_in_ // 2
        side = math.isqrt(n_pixels)
        shape = self._field_shape or named_shape(input_features) or (side, side)
        pixels = [f"r{i}_c{j}" for i, j in np.ndindex(shape)]
        if len(pixels) != n_pixels:
            pixels = [f"p{i}" for i in range(n_pixels)]
        names = [
            f"mt_{direction:g}deg_{speed:g}dps_{pixel}"
            for direction in self.directions_
            for speed in self.speeds_
            for pixel in pixels
        ]
        return np.asarray(names, dtype=object)

    @property
    def _n_features_out(self) -> int:
        return len(self.directions_) * len(self.speeds_) * self.n_features_in_ // 2

    def _chunks(self, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        _warn_of_units(rows, self.speeds_)
        n_rows = max(1, _CHUNK_VALUES // self._n_features_out)
        for part in gen_batches(len(rows), n_rows):
            responses = mt_responses(rows[part], self.directions_, self.speeds_)
            yield part, responses.reshape(len(responses), -1)


class MSTdNMF(FlowBaseline):
    """MSTd as a non-negative factorisation of the MT population's responses.

    `fit` factorises the responses of :class:`MTPopulation` to the flow, which should
    be that of self-motion, into non-negative components. A unit's response is the
    dot product of its component with the MT responses (Beyeler, Dutt and Krichmar
    2016). The flow must be in rad/s.

    Parameters
    ----------
    n_components : int, default=64
        The number of units.
    max_samples : int or None, default=2000
        Learn from at most this many rows, drawn at random. None takes them all, and
        needs 160 bytes for each pixel of each row.
    max_iter : int, default=50
        The most rounds of coordinate descent.
    random_state : int, RandomState instance or None, default=None
        Seeds the choice of rows and the first components.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, 40 * rows * columns)
        Each unit's weights on the MT population, at unit length.
    population_ : MTPopulation
        The fitted input layer.
    n_iter_ : int
        The rounds that were run.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.

    Examples
    --------
    >>> from rofl_sk.baselines import MSTdNMF
    >>> from rofl_sk.flow import ROFLGenerator
    >>> X, _ = ROFLGenerator("transl", 0, size=5, random_state=0).sample(200)
    >>> Z = MSTdNMF(8, random_state=0).fit_transform(X)
    >>> Z.shape, bool(Z.min() >= 0)
    ((200, 8), True)
    """

    def __init__(
        self,
        n_components: int = 64,
        *,
        max_samples: int | None = 2000,
        max_iter: int = 50,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.max_samples = max_samples
        self.max_iter = max_iter
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn the components from the flow `X`, in rad/s."""
        check_number(self.n_components, "n_components", 1, integer=True)
        check_number(self.max_iter, "max_iter", 1, integer=True)
        if self.max_samples is not None:
            check_number(self.max_samples, "max_samples", 1, integer=True)
        rows = self._read(X, reset=True)
        rng = check_random_state(self.random_state)
        rows = rows[rng.permutation(len(rows))[: self.max_samples]]
        population = MTPopulation().set_output(transform="default")
        nmf = NMF(
            self.n_components, init="random", max_iter=self.max_iter, random_state=rng
        )
        # The error flattens long before scikit-learn's test of the gradient is met.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            nmf.fit(population.fit_transform(rows))
        lengths = np.linalg.norm(nmf.components_, axis=1, keepdims=True)
        self.components_ = nmf.components_ / np.where(lengths, lengths, 1)
        self.population_, self.n_iter_ = population, nmf.n_iter_
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the responses.

        Parameters
        ----------
        X : array-like of shape (n, 2 * rows * columns) or (n, 2, rows, columns)
            Flow in rad/s.

        Returns
        -------
        float32 ndarray of shape (n, n_components)
            None is negative.
        """
        check_is_fitted(self, "components_")
        chunks = self.population_._chunks(self._read(X, reset=False))
        return np.concatenate([mt @ self.components_.T for _, mt in chunks])

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)
