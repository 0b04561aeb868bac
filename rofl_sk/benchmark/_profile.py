"""One neuron's receptive field, tuning curves and temporal kernel."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter
from sklearn.linear_model import Ridge

from rofl_sk._fields.layout import check_fields
from rofl_sk._reporting import warn_undefined
from rofl_sk._validation import plain_arguments
from rofl_sk.benchmark._characterize import COLUMNS, Characterizer
from rofl_sk.benchmark._description import Grid, Motion, Parameters
from rofl_sk.benchmark._description_fit import Fit, Target
from rofl_sk.benchmark._evaluation import Evaluation
from rofl_sk.benchmark._tuning import SPEED_OFFSET

_N_DIRECTIONS, _N_SPEEDS = 16, 12
_LEAST_BINS = 0.003  # of those in a curve: a point on fewer is left out
_BLUR = 0.03  # of the field's width: the scale of the map's smoothness prior
_PENALTY = 0.002  # of the summed squares of the map's regressors
_MOST_VALUES = 2**24  # of those regressors


@dataclass(frozen=True, eq=False)
class NeuronProfile:
    """One neuron's curves, from :func:`profile_neuron`.

    Attributes
    ----------
    summary : Series
        Its row of :func:`characterize_neurons`.
    receptive_field : ndarray of shape (2, rows, columns)
        The direction of motion that raises the model's prediction at each place, and
        by how much. The longest vector has length 1. It is NaN if the recording does
        not determine the place.
    x, y : ndarray of shape (columns,) and (rows,)
        Those places, in degrees. Row 0 is at the bottom.
    by_direction, by_speed : DataFrame
        By the ``direction`` or the ``speed`` of the motion in the field, one latency
        earlier, while the other is near the preferred one. They hold the mean
        ``response`` in a bin and its standard ``error``, and the means of the
        ``model``'s held-out prediction and of the ``description`` in the same bins.
    kernel : DataFrame
        By the ``lag`` in seconds, the description's ``weight`` and its standard
        ``error``. The largest weight is 1.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.benchmark import evaluate, profile_neuron
    >>> from rofl_sk.datasets import simulate_mt_neurons
    >>> flow = np.random.default_rng(0).normal(0, 10, (3000, 2, 5, 5))
    >>> recording = simulate_mt_neurons(flow, 2, random_state=0, as_recording=True)
    >>> result = evaluate({"linear": np.asarray}, recording, controls=False)
    >>> profile_neuron(result, "linear", "simulated0").receptive_field.shape
    (2, 5, 5)
    """

    summary: pd.Series
    receptive_field: np.ndarray = field(repr=False)
    x: np.ndarray = field(repr=False)
    y: np.ndarray = field(repr=False)
    by_direction: pd.DataFrame = field(repr=False)
    by_speed: pd.DataFrame = field(repr=False)
    kernel: pd.DataFrame = field(repr=False)
    _grid: Grid = field(repr=False)
    _parameters: np.ndarray = field(repr=False)
    _line: tuple[float, float] = field(repr=False)  # from the drive to the response

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the description's steady response to each field of flow.

        The probes take this method as a model.

        Parameters
        ----------
        X : array-like of shape (n, 2 * rows * columns) or (n, 2, rows, columns)
            Flow in rad/s, on the recording's grid.

        Returns
        -------
        ndarray of shape (n,)
            The response in a bin, with any covariates at their means.
        """
        if self.summary[["direction", "speed", "x"]].isna().all():
            raise ValueError(
                f"The neuron has no description: {self.summary['reason']}."
            )
        shape = self.receptive_field.shape
        is_flat = isinstance(X, np.ndarray) and X.shape[1:] == (np.prod(shape),)
        fields = check_fields(
            np.reshape(X, (-1, *shape)) if is_flat else X, square=False
        )
        if fields.shape[1:] != shape:
            raise ValueError(
                f"X must hold fields of shape {shape}; got {fields.shape}."
            )
        motion = Motion(fields, self._grid)
        drive = motion.drive(self._parameters, np.arange(len(fields)))[0]
        return np.polyval(self._line, drive)


def _arrows(motion: Motion, fit: Fit, target: Target) -> np.ndarray:
    """Regress the predictions on the pixels' directions, weighted by speed tuning."""
    p, shape = Parameters(*fit.parameters), (2, *motion.grid.shape)
    z = (motion.log_speed - p.log_speed) / np.exp(p.log_speed_width)
    vectors = np.exp(-0.5 * z * z)[:, None] * np.stack([motion.cos, motion.sin], axis=1)
    vectors = np.pad(vectors.reshape(-1, *shape), [(0, 1), (0, 0), (0, 0), (0, 0)])

    def blur(fields: np.ndarray) -> np.ndarray:
        return gaussian_filter(
            fields, _BLUR * max(shape), mode="constant", axes=(-2, -1)
        )

    vectors = blur(vectors).reshape(len(vectors), -1)
    target = target.take(
        np.s_[:: 1 + len(target.values) * np.prod(shape) // _MOST_VALUES]
    )
    X = sum(
        w * vectors[rows] for w, rows in zip(fit.kernel, target.sources.T, strict=True)
    )
    ridge = Ridge(_PENALTY * np.sum(np.square(X))).fit(X, target.values)
    arrows = blur(ridge.coef_.reshape(shape))
    return arrows / np.hypot(*arrows).max()


def _curve(table: pd.DataFrame, name: str, steps: np.ndarray) -> pd.DataFrame:
    """Average the rows that have the same step of the column `name`."""
    groups = table.groupby(steps)
    curve = groups[[name, "response", "model", "description"]].mean()
    curve.insert(2, "error", groups["response"].sem())
    return curve[groups.size() > _LEAST_BINS * len(table)].set_index(name)


def _curves(
    motion: Motion, fit: Fit, frames: np.ndarray, table: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Bin a table by the motion in the neuron's field, in each row's frame."""
    p = Parameters(*fit.parameters)
    weights = motion.grid.weights(p.x, p.y, np.exp(p.log_size))[0]
    unit = motion.cos + 1j * motion.sin
    cover = np.append(abs(unit) @ weights, 0)[frames]
    is_covered = cover > np.quantile(cover[cover > 0], 0.9) / 2
    frames, cover, table = frames[is_covered], cover[is_covered], table[is_covered]
    mean = (unit @ weights)[frames]
    log_speed = (abs(unit) * motion.log_speed @ weights)[frames] / cover
    step = 360 / _N_DIRECTIONS
    direction = (np.angle(mean, deg=True) + step / 2) % 360 - step / 2
    speed = np.exp(log_speed) - SPEED_OFFSET
    table = table.assign(direction=direction.round(3), speed=speed)

    off_speed = abs(log_speed - p.log_speed) / np.exp(p.log_speed_width)
    off_direction = abs(np.angle(mean * np.exp(-1j * p.direction), deg=True))
    in_speed = off_speed <= max(1, off_speed.min() + 0.1)
    in_direction = off_direction <= max(30, off_direction.min() + 1)
    edges = np.linspace(np.quantile(log_speed, 0.002), log_speed.max(), _N_SPEEDS + 1)
    speed_step = np.digitize(log_speed, edges[1:-1])
    return (
        _curve(table[in_speed], "direction", np.rint(direction[in_speed] / step)),
        _curve(table[in_direction], "speed", speed_step[in_direction]),
    )


@plain_arguments
def profile_neuron(
    result: Evaluation,
    model: Hashable,
    neuron: Hashable,
    fov: float = 15.0,
    *,
    origin: tuple[float, float] = (0.0, 0.0),
    min_r: float = 0.1,
    refine: bool = True,
) -> NeuronProfile:
    """Return one neuron's receptive field, tuning curves and temporal kernel.

    Parameters
    ----------
    result : Evaluation
        From :func:`evaluate`, on a stimulus of flow in rad/s.
    model, neuron : hashable
        Their names.
    fov, origin, min_r, refine : optional
        As for :func:`characterize_neurons`. A neuron that is badly predicted raises an
        error here.

    Returns
    -------
    NeuronProfile
        For :func:`~rofl_sk.plotting.plot_neuron`. Its ``predict`` is a model for
        :func:`~rofl_sk.flow.preferred_flow`.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.benchmark import evaluate, profile_neuron
    >>> from rofl_sk.datasets import simulate_mt_neurons
    >>> flow = np.random.default_rng(0).normal(0, 10, (3000, 2, 5, 5))
    >>> recording = simulate_mt_neurons(flow, 2, random_state=0, as_recording=True)
    >>> result = evaluate({"linear": np.asarray}, recording, controls=False)
    >>> profile = profile_neuron(result, "linear", "simulated0")
    >>> profile.by_direction.columns.tolist()
    ['response', 'error', 'model', 'description']
    """
    characterizer = Characterizer(result, model, fov, origin, min_r, refine)
    column, motion = result._position(neuron), characterizer.motion
    row, fit = characterizer.describe(column)
    if fit is None:
        raise ValueError(f"Neuron {neuron!r} has no profile: {row['reason']}.")
    if row["reason"]:
        warn_undefined([f"NaN for neuron {neuron!r}: {row['reason']}."])
    summary = pd.Series(row | {"neuron": neuron}, dtype=object).reindex(COLUMNS)

    recorded, predicted = characterizer.targets(column)
    drive = np.append(motion.drive(fit.parameters, np.arange(len(motion.cos)))[0], 0)
    filtered = drive[recorded.sources] @ fit.kernel
    design = np.column_stack([filtered, recorded.nuisances])
    gain, rest, *_ = np.linalg.lstsq(design, recorded.values)[0]
    table = pd.DataFrame(
        {
            "response": recorded.values,
            "model": predicted.values,
            "description": gain * filtered + rest,
        }
    )
    curves = _curves(motion, fit, recorded.sources[:, fit.kernel.argmax()], table)

    arrows = _arrows(motion, fit, predicted)
    if "x" in row and np.isnan(row["x"]):
        arrows[:] = np.nan
    variances = np.max([np.diag(c) for c in fit.covariances()], axis=0)
    kernel: Any = {
        "weight": fit.kernel,
        "error": np.sqrt(variances[-len(fit.kernel) :]),
    }
    lags = pd.Index(characterizer.lags * (result.recording.bin_width or 0), name="lag")
    x, y = np.unique(motion.grid.x), np.unique(motion.grid.y)
    return NeuronProfile(
        summary,
        arrows,
        x + characterizer.origin[0],
        y + characterizer.origin[1],
        *curves,
        pd.DataFrame(kernel, lags) / fit.kernel.max(),
        motion.grid,
        fit.parameters,
        (gain * fit.kernel.sum(), rest),
    )
