"""Laboratory stimuli as transformers from their parameters to flow fields."""

import math
from abc import ABCMeta, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted

from rofl_sk._angles import warn_if_radians
from rofl_sk._fields.geometry import flow_basis, retinal_rays
from rofl_sk._fields.hyperflow import HYPERFLOW_COLUMNS, hyperflow
from rofl_sk._fields.layout import (
    Size,
    check_grid,
    check_origin,
    check_scale,
    warn_if_passes_for_square,
)
from rofl_sk._fields.names import pixel_names
from rofl_sk._fields.units import LARGEST_COMPONENT, RESCALED, looks_rescaled
from rofl_sk._fitting import atomic_fit
from rofl_sk._memory import allocate
from rofl_sk._reporting import warn
from rofl_sk._tables import check_features, column_labels, match_columns
from rofl_sk._validation import PlainParamsMixin, check_number

_CHUNK_PIXELS = 2**17


def find_columns(labels: Iterable[Any], names: Sequence[str]) -> list[int]:
    """Return the position of each of `names`: that of its label, or else its own.

    A label may hold more than the name, and in any case, as "Speed (deg/s)" does.
    """
    texts = [str(label).casefold() for label in labels]
    hits = [[i for i, text in enumerate(texts) if name in text] for name in names]
    own = list(range(len(names)))
    return [i for (i,) in hits] if sorted(hits) == [[i] for i in own] else own


class _Stimulus(PlainParamsMixin, TransformerMixin, BaseEstimator, metaclass=ABCMeta):
    """A map from each row of parameters to one flow field."""

    size: Size
    fov: float
    _columns: ClassVar[tuple[str, ...]]
    _widths: ClassVar[tuple[int, ...]]  # how many of the columns X may have
    _has_angle: ClassVar[bool] = False  # in its first column

    @abstractmethod
    def _render(self, parameters: np.ndarray) -> np.ndarray:
        """Return the unscaled flow of these rows."""

    def _check_settings(self) -> None:
        check_grid(self.size, self.fov, 3)

    @property
    def _shape(self) -> tuple[int, int]:
        rows, columns = np.broadcast_to(self.size, 2).tolist()
        return rows, columns

    def _fit_scale(self, parameters: np.ndarray) -> float:
        return 1.0

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Check the stimulus parameters `X`, and set the scale of the flow."""
        self._check_settings()
        self.scale_ = self._fit_scale(self._read(X, reset=True))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Render the stimulus.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_parameters)
            One row for each time bin or condition. Columns are taken by name if they
            have the documented names, and otherwise in the documented order.

        Returns
        -------
        flow : float32 ndarray of shape (n_samples, 2 * rows * columns)
            Each row is a C-order (2, rows, columns) field, with row 0 at the bottom.
        """
        check_is_fitted(self, "scale_")
        parameters = self._read(X, reset=False)
        warn_if_passes_for_square(self._shape)
        shape = (len(parameters), 2 * math.prod(self._shape))
        flow = allocate(shape, np.float32, "Transform it in parts.")
        for rows, fields in self._chunks(parameters):
            flow[rows] = self.scale_ * fields.reshape(len(fields), -1)
        # The models warn of the rows that `fit` saw, and cannot recognise others.
        if getattr(self, "scale", 1) == "auto" and not looks_rescaled(flow):
            warn(f"These rows are rescaled by {RESCALED}")
        return flow

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as ``vx_r0_c3``: component, row and column."""
        # scikit-learn's public way to check `input_features` against the fit.
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return pixel_names(self._shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _chunks(self, parameters: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        n_rows = max(1, _CHUNK_PIXELS // math.prod(self._shape))
        for rows in gen_batches(len(parameters), n_rows):
            yield rows, self._render(parameters[rows])

    def _read(self, X: ArrayLike, reset: bool) -> np.ndarray:
        labels = column_labels(X)
        if not reset and labels is not None:  # any order will do, whatever fit saw
            names = getattr(self, "feature_names_in_", None)
            if names is None and labels.inferred_type == "string":
                names = labels[find_columns(labels, self._columns[: len(labels)])]
            if names is not None and set(names) == set(labels):
                X = match_columns(X, names, "X")
        parameters = self._order(check_features(self, X, reset=reset, dtype=np.float64))
        if self._has_angle:
            warn_if_radians(parameters[:, 0], self._columns[0])
        return parameters

    def _order(self, X: np.ndarray) -> np.ndarray:
        """Put the columns of `X` in the order of `_columns`."""
        found = list(getattr(self, "feature_names_in_", []))
        if X.shape[1] in self._widths:
            expected = self._columns[: X.shape[1]]
            order = find_columns(found, expected)
            pairs = zip([found[i] for i in order if found], expected, strict=False)
            if not any(self._is_another(label, name) for label, name in pairs):
                return X[:, order]
        raise ValueError(
            f"{type(self).__name__} takes the columns "
            f"{' or '.join(str(list(self._columns[:n])) for n in self._widths)}; "
            f"got {found or f'{X.shape[1]} feature(s)'}."
        )

    def _is_another(self, label: str, name: str) -> bool:
        """Tell whether a column's label is that of another parameter than `name`."""
        text = label.casefold()
        return name not in text and any(other in text for other in self._columns)


class _ScreenStimulus(_Stimulus):
    """A stimulus in degrees per second, seen through an aperture."""

    diameter: float | None
    scale: float | str

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.diameter is not None:
            check_number(self.diameter, "diameter", 0, strict=True)
        check_scale(self.scale)

    def _fit_scale(self, parameters: np.ndarray) -> float:
        if self.scale != "auto":
            return float(self.scale)
        largest = max(np.abs(fields).max() for _, fields in self._chunks(parameters))
        if largest == 0:
            raise ValueError(
                'scale="auto" needs some motion, and the flow is zero everywhere. '
                f"Does the aperture overlap the field of ±{self.fov:g} degrees?"
            )
        return float(LARGEST_COMPONENT / largest)

    def _diameters(self, n: int) -> np.ndarray:
        return np.full((n, 1), np.inf if self.diameter is None else self.diameter)


class Hyperflow(_ScreenStimulus):
    r"""Hyperflow: translation, expansion, rotation and shear inside an aperture.

    With :math:`x, y` in degrees from the aperture's centre,

    .. math::
        v_x = p_0 + (p_2 + p_4) x + (p_5 - p_3) y, \qquad
        v_y = p_1 + (p_3 + p_5) x + (p_2 - p_4) y

    inside the aperture, and 0 outside. `X` has 6, 8 or 9 columns:

    - ``horizontal`` and ``vertical``, in degrees per second;
    - ``expansion``, ``rotation``, ``shear1`` and ``shear2``, per second;
    - optionally the aperture's ``center_x`` and ``center_y``, in degrees;
    - optionally its ``diameter``, in degrees.

    Parameters
    ----------
    size : int or (int, int), default=17
        Pixels along each side of the field, or its (rows, columns). Pixels are square,
        so `fov` then sets the width, and the height follows.
    fov : float, default=15.0
        The field spans `fov` degrees to each side of `origin`.
    origin : (float, float), default=(0.0, 0.0)
        The middle of the field in the coordinates of ``center_x`` and ``center_y``.
        Give the receptive field's position if those are screen coordinates, and
        leave it if they are relative to the receptive field. Without these columns
        the aperture lies in the middle of the field.
    diameter : float, default=None
        The aperture's diameter in degrees, if `X` has no such column. None fills the
        field.
    scale : float or "auto", default="auto"
        The output is degrees per second times this number, so ``np.pi / 180`` gives
        the rad/s that the shipped models and the baselines take. "auto" makes the
        largest component seen in `fit` equal to 2, the top of the range of fixate-1
        scenes, and those models warn of it.

    Attributes
    ----------
    scale_ : float
        The number that multiplies degrees per second.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.

    Examples
    --------
    >>> from rofl_sk.flow import Hyperflow
    >>> expansion = [[0, 0, 0.5, 0, 0, 0]]
    >>> Hyperflow(size=3, scale=1).fit_transform(expansion).reshape(2, 3, 3)[0, 0]
    array([-7.5,  0. ,  7.5], dtype=float32)
    """

    _columns = HYPERFLOW_COLUMNS
    _widths = (6, 8, 9)

    def __init__(
        self,
        size: Size = 17,
        fov: float = 15.0,
        *,
        origin: tuple[float, float] = (0.0, 0.0),
        diameter: float | None = None,
        scale: float | str = "auto",
    ) -> None:
        self.size = size
        self.fov = fov
        self.origin = origin
        self.diameter = diameter
        self.scale = scale

    def _check_settings(self) -> None:
        super()._check_settings()
        check_origin(self.origin)

    def _render(self, parameters: np.ndarray) -> np.ndarray:
        n, width = parameters.shape
        origin = check_origin(self.origin)
        centers = parameters[:, 6:8] - origin if width > 6 else np.zeros((n, 2))
        diameters = parameters[:, 8:] if width > 8 else self._diameters(n)
        if (diameters < 0).any():
            raise ValueError(f"A diameter cannot be negative; got {diameters.min():g}.")
        return hyperflow(parameters[:, :6], centers, diameters, self._shape, self.fov)


class UniformMotion(_ScreenStimulus):
    """Motion in one direction at one speed, like coherent dots in an aperture.

    `X` has two columns: ``direction`` in degrees (0 is rightward and 90 is upward),
    and ``speed`` in degrees per second.

    Parameters
    ----------
    size : int or (int, int), default=17
        Pixels along each side of the field, or its (rows, columns). Pixels are square,
        so `fov` then sets the width, and the height follows.
    fov : float, default=15.0
        The field spans -fov to +fov degrees.
    diameter : float, default=None
        The diameter in degrees of an aperture in the middle. None fills the field.
    scale : float or "auto", default="auto"
        The output is degrees per second times this number, so ``np.pi / 180`` gives
        the rad/s that the shipped models and the baselines take. "auto" makes the
        largest component seen in `fit` equal to 2, the top of the range of fixate-1
        scenes, and those models warn of it.

    Attributes
    ----------
    scale_ : float
        The number that multiplies degrees per second.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.

    Examples
    --------
    >>> from rofl_sk.flow import UniformMotion
    >>> stimulus = UniformMotion().fit([[0, 8], [90, 16]])
    >>> stimulus.scale_
    0.125
    >>> stimulus.transform([[0, 8]]).reshape(2, 17, 17)[:, 8, 8]
    array([1., 0.], dtype=float32)
    """

    _columns = ("direction", "speed")
    _widths = (2,)
    _has_angle = True

    def __init__(
        self,
        size: Size = 17,
        fov: float = 15.0,
        *,
        diameter: float | None = None,
        scale: float | str = "auto",
    ) -> None:
        self.size = size
        self.fov = fov
        self.diameter = diameter
        self.scale = scale

    def _render(self, parameters: np.ndarray) -> np.ndarray:
        n = len(parameters)
        angle, speed = np.radians(parameters[:, 0]), parameters[:, 1]
        coefficients = np.zeros((n, 6))
        coefficients[:, 0] = speed * np.cos(angle)
        coefficients[:, 1] = speed * np.sin(angle)
        centers = np.zeros((n, 2))
        return hyperflow(
            coefficients, centers, self._diameters(n), self._shape, self.fov
        )


class HeadingFlow(_Stimulus):
    """The flow of an observer who moves in a straight line while facing a wall.

    `X` has the column ``azimuth`` and optionally ``elevation``, in degrees. Heading
    (0, 0) is straight ahead, azimuth 90 is rightward and elevation 90 is upward. The
    output is in rad/s, and equals that of ``ROFLGenerator("transl", n_objects=0)``
    with the gaze straight ahead, so it needs no scaling.

    Parameters
    ----------
    size : int or (int, int), default=17
        Pixels along each side of the field, or its (rows, columns). Pixels are square,
        so `fov` then sets the width, and the height follows.
    fov : float, default=45.0
        The field spans -fov to +fov degrees.
    speed : float, default=0.5
        The observer's speed, in wall distances per second. The models are trained on
        speeds from 0.01 to 1.

    Attributes
    ----------
    scale_ : float
        Always 1.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.

    Examples
    --------
    Moving ahead, the flow expands from the centre.

    >>> from rofl_sk.flow import HeadingFlow
    >>> HeadingFlow(size=3).fit_transform([[0]]).reshape(2, 3, 3)[0, 1]
    array([-0.25,  0.  ,  0.25], dtype=float32)
    """

    _columns = ("azimuth", "elevation")
    _widths = (1, 2)
    _has_angle = True

    def __init__(
        self, size: Size = 17, fov: float = 45.0, *, speed: float = 0.5
    ) -> None:
        self.size = size
        self.fov = fov
        self.speed = speed

    def _check_settings(self) -> None:
        super()._check_settings()
        check_number(self.speed, "speed", 0, strict=True)

    def _render(self, parameters: np.ndarray) -> np.ndarray:
        azimuth = np.radians(parameters[:, 0])
        elevation = np.radians(parameters[:, 1]) if parameters.shape[1] > 1 else 0.0
        wall_motion = np.zeros((len(parameters), 3, 3))  # dp/dt = -velocity * Z
        wall_motion[:, 0, 2] = -self.speed * np.cos(elevation) * np.sin(azimuth)
        wall_motion[:, 1, 2] = -self.speed * np.sin(elevation)
        wall_motion[:, 2, 2] = -self.speed * np.cos(elevation) * np.cos(azimuth)
        basis = flow_basis(retinal_rays(self._shape, self.fov))
        return wall_motion.reshape(-1, 9) @ basis
