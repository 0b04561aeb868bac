"""Population statistics of models, beside those of the monkey's areas MT and MSTd."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rofl_sk._arrays import check_numeric
from rofl_sk._fields.geometry import retinal_rays
from rofl_sk._reporting import progress, warn_undefined
from rofl_sk._validation import check_option, plain_arguments
from rofl_sk.baselines import MSTdNMF, MTPopulation, RandomFeatures
from rofl_sk.benchmark._controls import check_models
from rofl_sk.benchmark._electrode import Physiology, check_retina, record
from rofl_sk.benchmark._protocols import walking_flow
from rofl_sk.benchmark._tuning import fit_speed_tuning

# As tabled by Beyeler, Dutt and Krichmar (2016), J. Neurosci. 36, 8399.
_MONKEY = {
    "translation_lateral": 57 / 307,
    "translation_fore_aft": 20 / 307,
    "translation_vertical": 76 / 307,
    "rotation_yaw": 36 / 127,
    "rotation_pitch": 27 / 127,
    "rotation_roll": 1 / 127,
    "hti": 0.48,
    "hti_sd": 0.16,
    "hti_raw": 0.30,
    "focus_error_x": 3.6,
    "focus_error_y": 3.9,
    "spiral_gaussian": 0.86,
    "spiral_width": 61.0,
}
_AXES = {
    "translation_lateral": "translation_x",
    "translation_fore_aft": "translation_z",
    "translation_vertical": "translation_y",
    "rotation_yaw": "rotation_y",
    "rotation_pitch": "rotation_x",
    "rotation_roll": "rotation_z",
}
_NEAR_AXIS = np.cos(np.radians(30))
_GOOD_FIT = 0.9
_SLOW, _FAST = 1.0, 24.0  # deg/s
_N_WALKS = 2000
_CONTROLS = {
    "raw pixels": lambda X: np.asarray,
    "random features": lambda X: RandomFeatures(random_state=0).fit(X),
    "MT population": lambda X: MTPopulation().fit(X),
    "MSTd NMF": lambda X: MSTdNMF(random_state=0).fit(X),
}

Statistics = dict[str, tuple[float, int]]  # each value, and the units behind it


def _mean(values: pd.Series) -> tuple[float, int]:
    return float(values.mean()), int(values.count())


def _mstd_statistics(physiology: Physiology, units: pd.DataFrame) -> Statistics:
    found = {
        name: _mean(units[axis].dropna().abs() >= _NEAR_AXIS)
        for name, axis in _AXES.items()
    }
    return found | {
        "hti": _mean(units["hti"]),
        "hti_sd": (float(units["hti"].std()), int(units["hti"].count())),
        "hti_raw": _mean(units["hti_raw"]),
        "focus_error_x": (float(physiology.focus_error[0]), len(units)),
        "focus_error_y": (float(physiology.focus_error[1]), len(units)),
        "spiral_gaussian": _mean(units["spiral_r"].dropna() >= _GOOD_FIT),
        "spiral_width": _mean(units["spiral_width"][units["spiral_r"] >= _GOOD_FIT]),
    }


def _speed_statistics(units: pd.DataFrame) -> Statistics:
    fitted = units[units["speed_r"] >= _GOOD_FIT]
    return {
        "speed_log_gaussian": _mean(units["speed_r"].dropna() >= _GOOD_FIT),
        "speed_preferred": (float(fitted["speed"].median()), len(fitted)),
        "speed_width": (float(fitted["speed_width"].median()), len(fitted)),
        "speed_slow": _mean(fitted["speed"] < _SLOW),
        "speed_fast": _mean(fitted["speed"] > _FAST),
    }


def _by_speed(curves: Any) -> tuple[np.ndarray, pd.DataFrame]:
    """Return a table's speeds, from a column or the index, and its neurons' columns."""
    if isinstance(curves, pd.DataFrame):
        named = [label for label in curves if "speed" in str(label).casefold()]
        if len(named) == 1:
            curves = curves.set_index(named)
        if curves.index.nlevels == 1 and curves.index.is_unique and len(curves) > 1:
            name = "speed_tuning's speeds (its index)"
            speeds = check_numeric(curves.index, name, ensure_2d=False)
            # Row numbers stay row numbers when a table is sorted or filtered.
            step = np.median(np.diff(np.sort(speeds)))
            counts = (speeds % 1 == 0).all() and step < 1.5
            is_count = counts or isinstance(curves.index, pd.RangeIndex)
            if "speed" in str(curves.index.name).casefold() or not is_count:
                return speeds, curves
    raise ValueError(
        "speed_tuning must be a DataFrame with a column for each neuron and a row for "
        "each speed, such as load_deangelis_mt(path).tuning. Give the speeds in deg/s "
        'as its index or as a column, with the name "speed".'
    )


def _recorded_speed_statistics(curves: Any) -> dict[str, float]:
    speeds, curves = _by_speed(curves)
    if speeds.min() < 0:
        raise ValueError(f"Speeds cannot be negative; got {speeds.min():g}.")
    rates = check_numeric(curves, "speed_tuning", missing=True, dtype=np.float64)
    units = fit_speed_tuning(rates, speeds.astype(np.float64))
    if units["speed"].isna().all():
        raise ValueError("No neuron of speed_tuning varies over at least five speeds.")
    return {name: value for name, (value, _) in _speed_statistics(units).items()}


@plain_arguments
def score_on_physiology(
    models: Mapping[Any, Any],
    *,
    speed_tuning: pd.DataFrame | None = None,
    controls: bool = True,
    size: int = 17,
    fov: float = 45.0,
    verbose: int = 1,
) -> pd.DataFrame:
    """Table the tuning of models' units beside that of the monkey's MSTd and MT.

    Every model meets the stimuli of :func:`record_physiology`, and none is trained.
    :doc:`/guide/physiology` defines each statistic.

    Parameters
    ----------
    models : mapping
        From each name to a fitted transformer, or to a function of rows. Either gets
        float32 flow in rad/s, of shape (n, 2 * size * size).
    speed_tuning : DataFrame of shape (n_speeds, n_neurons), default=None
        Recorded rates with NaN where missing, such as the ``tuning`` of
        :func:`~rofl_sk.datasets.load_deangelis_mt`. The speeds, in deg/s, are the index
        or a column named "speed". They give the monkey's statistics of speed, which
        are otherwise NaN.
    controls : bool, default=True
        Whether to add "raw pixels", "random features", "MT population" and "MSTd NMF",
        fitted on simulated self-motion.
    size : int, default=17
        Pixels along each side of the models' field.
    fov : float, default=45.0
        The field spans -fov to +fov degrees.
    verbose : int, default=1
        Whether to show a progress bar.

    Returns
    -------
    DataFrame
        A row for each ``model`` and ``statistic``, with whether the model is a
        ``control``, its ``value``, the ``n_units`` behind that, and the ``monkey``'s.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.benchmark import score_on_physiology
    >>> models = {"rectified": lambda X: np.maximum(X, 0)}
    >>> table = score_on_physiology(models, controls=False, size=3, verbose=0)
    >>> table.set_index("statistic").loc[["hti"], ["model", "n_units", "monkey"]]
                   model  n_units  monkey
    statistic
    hti        rectified       18    0.48
    """
    check_option(controls, "controls", (False, True))
    check_retina(size, fov)
    added = list(_CONTROLS) if controls else []
    encoders = check_models(models, added)
    monkey = dict(_MONKEY)
    if speed_tuning is not None:
        monkey |= _recorded_speed_statistics(speed_tuning)
    walks = walking_flow(_N_WALKS, retinal_rays(size, fov), np.random.default_rng(1))

    rows = []
    for name in progress([*encoders, *added], "Models", verbose, unit="model"):
        model = _CONTROLS[name](walks) if name in added else encoders[name]
        physiology = record(name, model, size, fov)
        units = physiology.to_frame()
        found = _mstd_statistics(physiology, units) | _speed_statistics(units)
        rows += [
            (name, name in added, statistic, *value, monkey.get(statistic, np.nan))
            for statistic, value in found.items()
        ]
    columns = ["model", "control", "statistic", "value", "n_units", "monkey"]
    table = pd.DataFrame(rows, columns=columns)
    undefined = table[table["value"].isna()].groupby("model", sort=False)["statistic"]
    warn_undefined(
        f"{name!r} has too few tuned units for {', '.join(statistics)}."
        for name, statistics in undefined
    )
    return table
