"""Probe the units of any model as a physiologist probes neurons."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import gen_batches

from rofl_sk._angles import warn_if_radians
from rofl_sk._arrays import as_array
from rofl_sk._fields.layout import Size, check_fields, field_size
from rofl_sk._fields.names import named_shape
from rofl_sk._fields.units import RADIANS_PER_DEGREE, RESCALED
from rofl_sk._models import respond
from rofl_sk._reporting import warn
from rofl_sk._validation import plain_arguments
from rofl_sk.flow._stimuli import UniformMotion, find_columns

_NUDGE = 0.01  # of a field's root-mean-square speed; well above float32's rounding
_CHUNK_VALUES, _N_BACKGROUNDS = 2**21, 32
_USUAL_SIZE = 17


@dataclass(frozen=True, eq=False)
class MotionTuning:
    """Responses to uniform motion on a grid of directions and speeds.

    :func:`motion_tuning` returns one for a model. Build one yourself to summarise
    and plot recorded neurons in the same way.

    Parameters
    ----------
    directions : ndarray of shape (n_directions,)
        In degrees, evenly spaced around the circle; 0 is rightward and 90 is upward.
    speeds : ndarray of shape (n_speeds,)
        In degrees per second.
    responses : ndarray of shape (n_directions, n_speeds, n_latents)
        The response of each latent or neuron. NaN or a mask means missing.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.flow import MotionTuning
    >>> responses = np.ones((4, 2, 1))
    >>> responses[1, 0] = 9
    >>> MotionTuning([0, 90, 180, 270], [4, 16], responses).to_frame().round(2)
       direction  speed  amplitude  selectivity
    0       90.0    4.0        8.0          1.0
    """

    directions: np.ndarray
    speeds: np.ndarray
    responses: np.ndarray

    def __post_init__(self) -> None:
        for name in ("directions", "speeds", "responses"):
            missing = name == "responses"
            values = as_array(getattr(self, name), name, np.float64, missing=missing)
            object.__setattr__(self, name, values)
        grid = (*self.directions.shape, *self.speeds.shape)
        if self.responses.ndim != 3 or self.responses.shape[:2] != grid:
            raise ValueError(
                "responses must have shape (n_directions, n_speeds, n_latents), which "
                f"starts with {grid}; got {self.responses.shape}."
            )

    def to_frame(self) -> pd.DataFrame:
        """Summarise the tuning, with one row for each latent.

        Returns
        -------
        DataFrame of shape (n_latents, 4)
            ``speed`` is where the response varies most over directions, and
            ``amplitude`` is its range there. With that curve's minimum taken away,
            ``direction`` is the angle of its vector sum, and ``selectivity`` is that
            sum's length over the curve's total: 1 for a single direction, 0.5 for a
            cosine, 0 for equal responses to opposite directions. All but the
            amplitude are NaN for a latent that ignores direction, and all are NaN for
            one with a missing response.
        """
        warn_if_radians(self.directions, "directions")
        angles = np.sort(self.directions % 360)
        if np.ptp(np.diff(angles, append=angles[0] + 360)) > 1:
            warn(
                "The directions are not evenly spaced around the circle, so direction "
                "and selectivity lean towards where they crowd. Are 0 and 360 both in?"
            )
        ranges = np.ptp(self.responses, axis=0)
        best, amplitude = ranges.argmax(axis=0), ranges.max(axis=0)
        curves = self.responses[:, best, np.arange(len(best))]
        curves = curves - curves.min(axis=0)
        tuned = np.where(amplitude > 0, 1.0, np.nan)
        vector = tuned * (np.exp(1j * np.radians(self.directions)) @ curves)
        return pd.DataFrame(
            {
                "direction": np.angle(vector, deg=True).round(9) % 360,
                "speed": tuned * self.speeds[best],
                "amplitude": amplitude,
                "selectivity": np.abs(vector) / (tuned * curves.sum(axis=0)),
            }
        )


def _field_shape(model: Any) -> Size:
    """Return the size of the fields that a model takes."""
    if hasattr(model, "n_features_in_"):
        shape = named_shape(getattr(model, "feature_names_in_", None))
        return shape or field_size((1, model.n_features_in_))
    if hasattr(model, "fit"):
        raise ValueError(
            f"{model!r} has no n_features_in_ to give the size of its fields. Fit it, "
            "or pass `size`."
        )
    return _USUAL_SIZE


@plain_arguments
def motion_tuning(
    model: Any,
    directions: ArrayLike | None = None,
    speeds: ArrayLike | None = None,
    *,
    stimulus: UniformMotion | None = None,
    size: Size | None = None,
) -> MotionTuning:
    """Measure every latent's tuning to the direction and speed of uniform motion.

    Parameters
    ----------
    model : fitted transformer or callable
        It gets rows of flow in rad/s, and gives a row of latents for each. A read-out
        with lags, alone or at the end of a pipeline, gives its steady responses.
    directions : array-like of shape (n_directions,), default=None
        In degrees. By default, every 15.
    speeds : array-like of shape (n_speeds,), default=None
        In degrees per second. By default 1, 2, 4, ..., 64.
    stimulus : fitted UniformMotion, default=None
        Sets the size, aperture and unit of the flow. By default the motion fills the
        field, and is in rad/s.
    size : int or (int, int), default=None
        Of the field, if there is no `stimulus`. By default that of the fields that the
        model was fitted on, or 17 for a function.

    Returns
    -------
    MotionTuning
        The responses; its ``to_frame`` gives preferred directions and speeds.

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> from rofl_sk.flow import ROFLGenerator, motion_tuning
    >>> X, _ = ROFLGenerator(size=5, random_state=0).sample(200)
    >>> motion_tuning(PCA(3).fit(X)).responses.shape
    (24, 7, 3)
    """
    directions = np.arange(0, 360, 15) if directions is None else directions
    directions = as_array(directions, "directions", np.float64).ravel()
    speeds = 2 ** np.arange(7) if speeds is None else speeds
    speeds = as_array(speeds, "speeds", np.float64).ravel()
    conditions: Any = np.dstack(np.meshgrid(directions, speeds, indexing="ij"))
    conditions = conditions.reshape(-1, 2)
    if stimulus is None:
        size = _field_shape(model) if size is None else size
        stimulus = UniformMotion(size, scale=RADIANS_PER_DEGREE).fit([[0, 0]])
    elif size is not None:
        raise ValueError("The stimulus has its own size. Pass only one of the two.")
    elif stimulus.scale == "auto":
        warn(f"The speeds are not those shown, as the stimulus has {RESCALED}")
    if hasattr(stimulus, "feature_names_in_"):
        names = list(stimulus.feature_names_in_)
        order = find_columns(names, ("direction", "speed"))
        conditions = pd.DataFrame(conditions, columns=[names[i] for i in order])
    responses = respond(model, np.asarray(stimulus.transform(conditions)))
    return MotionTuning(
        directions, speeds, responses.reshape(len(directions), len(speeds), -1)
    )


def _squared_slopes(model: Any, rows: np.ndarray) -> np.ndarray:
    """Sum the squared finite differences over `rows`, as (n_values, n_latents)."""
    n_rows, n_values = rows.shape
    speeds = np.linalg.norm(rows, axis=1) / (n_values / 2) ** 0.5
    steps, sums = _NUDGE * np.where(speeds, speeds, 1), []
    for batch in gen_batches(n_values, max(1, _CHUNK_VALUES // rows.size)):
        columns = np.arange(n_values)[batch]
        nudged = np.tile(rows, (1 + len(columns), 1, 1))
        nudged[1 + np.arange(len(columns)), :, columns] += steps
        latents = respond(model, nudged.reshape(-1, n_values))
        latents = latents.reshape(len(nudged), n_rows, -1)
        sums.append((((latents[1:] - latents[0]) / steps[:, None]) ** 2).sum(axis=1))
    return np.concatenate(sums)


def receptive_fields(model: Any, X: ArrayLike) -> np.ndarray:
    """Map how strongly motion at each pixel changes each latent.

    Each component of each pixel is nudged in turn, on every background in `X`. The
    map is the length of the latent's gradient at each pixel, as a root mean square
    over the backgrounds. For a linear model it is the length of the weights.

    Parameters
    ----------
    model : fitted transformer or callable
        As for :func:`motion_tuning`.
    X : array-like of shape (n, 2 * size * size) or (n, 2, rows, columns)
        Backgrounds, such as 30 training scenes. Each one costs ``2 * size * size``
        rows of ``transform``.

    Returns
    -------
    ndarray of shape (n_latents, rows, columns)
        In latent units per unit of flow, with row 0 at the bottom.

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> from rofl_sk.flow import ROFLGenerator, receptive_fields
    >>> X, _ = ROFLGenerator(size=5, random_state=0).sample(200)
    >>> receptive_fields(PCA(3).fit(X), X[:10]).shape
    (3, 5, 5)
    """
    fields = check_fields(X, square=False)
    rows = fields.reshape(len(fields), -1)
    # Each call holds several backgrounds, as models judge the units by their speeds.
    groups = np.array_split(rows, -(-len(rows) // _N_BACKGROUNDS))
    total: Any = sum(_squared_slopes(model, group) for group in groups)
    return np.sqrt(total.T.reshape(-1, *fields.shape[1:]).sum(axis=1) / len(fields))
