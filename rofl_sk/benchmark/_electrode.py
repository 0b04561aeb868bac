"""Virtual physiology: a model's tuning curves under the protocols of MT and MSTd."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

from rofl_sk._angles import check_fov
from rofl_sk._fields.geometry import retinal_rays
from rofl_sk._models import respond
from rofl_sk._validation import check_number, check_option, plain_arguments
from rofl_sk.benchmark import _protocols as protocols
from rofl_sk.benchmark import _tuning as tuning
from rofl_sk.flow import motion_tuning

_MAX_SIZE = 129
_N_CLOUDS = 20
_N_FOCUS_TRAIN, _N_FOCUS_TEST = 2000, 1000


@dataclass(frozen=True, eq=False)
class Physiology:
    """A model's tuning curves, from :func:`record_physiology`.

    Each table has a row for each condition and a column for each unit.

    Attributes
    ----------
    translation, rotation : DataFrame of shape (26, n_units)
        By the ``azimuth`` and ``elevation`` of the observer's heading, or of the axis
        of its rotation by the right-hand rule. (0, 0) is ahead, azimuth 90 is
        rightward and elevation 90 is upward.
    spiral : DataFrame of shape (8, n_units)
        By ``angle``: 0 expands, 90 turns anticlockwise and 180 contracts.
    speed : DataFrame of shape (8, n_units)
        By ``speed`` in degrees per second, in each unit's best direction.
    spontaneous : ndarray of shape (n_units,)
        The response to a still field.
    focus_error : ndarray of shape (2,)
        The mean absolute error in x and y, in degrees, of a linear read-out of the
        focus of expansion.

    Examples
    --------
    One unit that adds up rightward flow prefers the observer to move left.

    >>> from rofl_sk.benchmark import record_physiology
    >>> physiology = record_physiology(lambda X: X[:, :25].sum(axis=1), size=5)
    >>> physiology.to_frame().filter(like="translation").round(1).abs()
       translation_x  translation_y  translation_z
    0            1.0            0.0            0.0
    >>> int(physiology.translation[0].idxmax()[0])
    -90
    """

    translation: pd.DataFrame
    rotation: pd.DataFrame
    spiral: pd.DataFrame
    speed: pd.DataFrame
    spontaneous: np.ndarray
    focus_error: np.ndarray

    def to_frame(self) -> pd.DataFrame:
        """Summarise the tuning, with one row for each unit.

        Returns
        -------
        DataFrame of shape (n_units, 14)
            ``translation_x``, ``_y`` and ``_z`` are the preferred direction (right, up
            and ahead), and ``rotation_x``, ``_y`` and ``_z`` the preferred axis.
            ``hti`` is the heading tuning index with the spontaneous response
            subtracted, and ``hti_raw`` without. ``spiral_angle``, ``spiral_width``
            and ``spiral_r`` are the centre, σ and correlation of the fitted Gaussian;
            ``speed``, ``speed_width`` and ``speed_r`` are those of the log-Gaussian.
            A unit has NaN for a protocol that does not change its response.
        """
        directions = protocols.unit_vectors(protocols.HEADINGS)
        translation, rotation, spiral, speed = tuning.without_rounding(
            [
                t.to_numpy()
                for t in (self.translation, self.rotation, self.spiral, self.speed)
            ]
        )
        units: dict[str, np.ndarray] = {}
        for name, curves in ("translation", translation), ("rotation", rotation):
            x, y, z = tuning.preferred_directions(curves, directions).T
            units |= {f"{name}_x": x, f"{name}_y": y, f"{name}_z": z}
        for name, baseline in ("hti", self.spontaneous), ("hti_raw", 0):
            index = tuning.tuning_index(translation - baseline, directions)
            units[name] = np.where(tuning.is_tuned(translation), index, np.nan)
        fits = [
            tuning.fit_spiral_tuning(spiral, protocols.SPIRAL_ANGLES),
            tuning.fit_speed_tuning(speed, protocols.SPEEDS),
        ]
        return pd.concat([pd.DataFrame(units), *fits], axis=1)


def _focus_error(Z: np.ndarray, focus: np.ndarray) -> np.ndarray:
    """Return the held-out error of ridge regression from the standardised units."""
    train, test = slice(_N_FOCUS_TRAIN), slice(_N_FOCUS_TRAIN, None)
    Z = Z[:, tuning.is_tuned(Z[train])]
    predicted = focus[train].mean(axis=0)
    if Z.size:
        Z = (Z - Z[train].mean(axis=0)) / Z[train].std(axis=0)
        ridge = RidgeCV(np.logspace(-3, 6, 10)).fit(Z[train], focus[train])
        predicted = ridge.predict(Z[test])
    return np.abs(predicted - focus[test]).mean(axis=0)


def check_retina(size: int, fov: float) -> None:
    """Refuse a field that the protocols cannot be shown on."""
    check_number(size, "size", 3, _MAX_SIZE, integer=True)
    check_fov(fov)


def record(
    name: Any, model: Any, size: int, fov: float, readout: bool = False
) -> Physiology:
    """Run every protocol."""
    show = partial(respond, model, readout=readout, name=name)
    rays, rng = retinal_rays(size, fov), np.random.default_rng(0)
    directions = protocols.unit_vectors(protocols.HEADINGS)
    depths = rng.uniform(*protocols.CLOUD, (_N_CLOUDS, len(rays)))
    velocities = protocols.TRANSLATION_SPEED * directions
    ahead, focus = protocols.focus_flow(_N_FOCUS_TRAIN + _N_FOCUS_TEST, rays, fov, rng)
    stimuli = [
        np.vstack([protocols.translation_flow(velocities, d, rays) for d in depths]),
        protocols.rotation_flow(protocols.ROTATION_SPEED * directions, rays),
        protocols.spiral_flow(size, fov),
        ahead,
    ]
    starts = np.cumsum([len(rows) for rows in stimuli[:-1]])
    translation, rotation, spiral, Z = np.split(show(np.vstack(stimuli)), starts)

    translation = translation.reshape(_N_CLOUDS, len(directions), -1).mean(axis=0)
    grid = protocols.MOTION_DIRECTIONS, protocols.SPEEDS
    uniform = motion_tuning(show, *grid, size=size).responses.swapaxes(0, 1)
    best = uniform[1:].max(axis=0).argmax(axis=0)
    speed = uniform[:, best, np.arange(len(best))]
    headings = pd.MultiIndex.from_arrays(
        protocols.HEADINGS.T, names=["azimuth", "elevation"]
    )
    return Physiology(
        translation=pd.DataFrame(translation, headings),
        rotation=pd.DataFrame(rotation.copy(), headings),
        spiral=pd.DataFrame(
            spiral.copy(), pd.Index(protocols.SPIRAL_ANGLES, name="angle")
        ),
        speed=pd.DataFrame(speed, pd.Index(protocols.SPEEDS, name="speed")),
        spontaneous=uniform[0].mean(axis=0),
        focus_error=_focus_error(Z, focus),
    )


@plain_arguments
def record_physiology(
    model: Any, *, size: int = 17, fov: float = 45.0, readout: bool = False
) -> Physiology:
    """Measure each unit's tuning to translation, rotation, spirals and speed.

    The stimuli are the same in every call. :doc:`/guide/physiology` describes them.

    Parameters
    ----------
    model : fitted transformer or callable
        It gets float32 flow in rad/s, of shape (n, 2 * size * size), and gives a row
        of responses for each. A read-out with lags gives its steady responses.
    size : int, default=17
        Pixels along each side of the model's field.
    fov : float, default=45.0
        The field spans -fov to +fov degrees.
    readout : bool, default=False
        Whether to record from a pipeline's final scorer, as
        :func:`~rofl_sk.flow.motion_tuning` does, and not from the features before it.

    Returns
    -------
    Physiology
        The tuning curves; its ``to_frame`` summarises each unit.

    See Also
    --------
    score_on_physiology : Tables several models' statistics beside the monkey's.

    Examples
    --------
    >>> from rofl_sk.benchmark import record_physiology
    >>> record_physiology(abs, size=3).translation.shape
    (26, 18)
    """
    check_retina(size, fov)
    check_option(readout, "readout", (False, True))
    return record(None, model, size, fov, readout)
