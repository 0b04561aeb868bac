"""Which kind of surround explains a recorded V1 neuron."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._arrays import list_names
from rofl_sk._reporting import progress, warn_undefined
from rofl_sk.benchmark._doubts import warn_of_design
from rofl_sk.benchmark._evaluation import score_runs
from rofl_sk.benchmark._experiment import Experiment
from rofl_sk.benchmark._loop import cross_validate
from rofl_sk.benchmark._plan import Plan, UnscorableError
from rofl_sk.datasets import Recording
from rofl_sk.gsm import V1Regressor
from rofl_sk.gsm._counts import TuningReadOut
from rofl_sk.gsm._surrounds import SURROUNDS

_SCORES = ["r", "bits_per_spike", "noise_ceiling", "normalized_r"]


def _check_cv(cv: Any, n_images: int) -> Any:
    """Refuse folds that leave an image untested, or train on one that they test."""
    if isinstance(cv, Integral):
        return cv
    rows = np.arange(n_images)
    given = list(cv if isinstance(cv, Iterable) else cv.split(rows))
    folds = [(rows[train], rows[test]) for train, test in given]
    tested = np.sort(np.concatenate([rows[:0], *(test for _, test in folds)]))
    if not np.array_equal(tested, rows) or any(np.isin(*f).any() for f in folds):
        raise ValueError(
            "cv must test each image once, in a fold that does not train on it, as "
            f"KFold does; got {cv!r}."
        )
    return folds


def _score_model(
    regressor: V1Regressor, images: Any, counts: Any, cv: Any, checks_design: bool
) -> pd.DataFrame:
    """Fit a regressor, and run each receptive field's responses through the loop."""
    parts: list[pd.DataFrame] = []

    def score(neurons: np.ndarray, patches: Any, responses: Any, Y: np.ndarray) -> None:
        experiment = Experiment.of(Recording(patches, Y[0], bin_width=None), Y)
        table = pd.DataFrame(np.nan, neurons, _SCORES if len(Y) > 1 else _SCORES[:2])
        with suppress(UnscorableError):
            plan = Plan(experiment, cv, None, 0)
            if checks_design and not parts:
                warn_of_design(plan)
            run = cross_validate(plan, TuningReadOut(), responses.astype(np.float64))
            scores = score_runs(plan, {0: run})[0]
            table = table.assign(**{name: scores[name].values for name in table})
        parts.append(table)

    regressor._fit(images, counts, score)
    table = pd.concat(parts).sort_index()
    names = table.index if regressor._labels is None else regressor._labels
    table.insert(0, "neuron", names.to_flat_index())
    fitted = "orientation", "gain", "baseline"
    return table.assign(**{name: getattr(regressor, f"{name}_") for name in fitted})


def score_surrounds(
    images: ArrayLike,
    counts: ArrayLike,
    *,
    pixels_per_degree: float,
    origin: ArrayLike = (0.0, 0.0),
    diameter: ArrayLike = 1.0,
    models: Mapping[str, Any] | None = None,
    cv: Any = 5,
    verbose: int = 1,
) -> pd.DataFrame:
    """Compare kinds of surround as models of recorded V1 neurons, on held-out images.

    For each model, a :class:`~rofl_sk.gsm.V1Regressor` fits every neuron's orientation,
    gain and baseline, and predicts each image from the folds that do not hold it.
    The folds and the scores are those of :func:`evaluate`.

    Parameters
    ----------
    images : array-like of shape (n_images, height, width) or with a last axis of colour
        The stimuli, with row 0 at the top: uint8, uint16, or floats from 0 to 1.
    counts : array-like of shape (n_images, n_neurons)
        Spike counts, with NaN or a mask where they are missing. Repeats have shape
        (n_repeats, n_images, n_neurons).
    pixels_per_degree, origin, diameter
        The images' resolution and the receptive fields, in degrees, as for
        :class:`~rofl_sk.gsm.V1Regressor`.
    models : mapping, default=None
        From a name to a fitted :class:`~rofl_sk.gsm.V1Transformer`, or to the kind of
        surround of a shipped one. By default, all four kinds.
    cv : int, splitter or iterable of (train, test) indices, default=5
        Folds that test each image once. A number gives shuffled folds, the same each
        time, or leaves out one image at a time if there are 30 or fewer.
    verbose : int, default=1
        Whether to show a progress bar.

    Returns
    -------
    DataFrame
        A row for each ``model`` and ``neuron``. ``r`` is the held-out correlation, with
        ``noise_ceiling`` and ``normalized_r`` if there are repeats. ``bits_per_spike``
        is the gain in Poisson log-likelihood over the mean count. ``orientation``,
        ``gain`` and ``baseline`` are fitted on all the images. What is undefined is
        NaN, with a warning.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_sample_images
    >>> from rofl_sk.benchmark import score_surrounds
    >>> from rofl_sk.datasets import sample_patches
    >>> from rofl_sk.gsm import V1Transformer
    >>> images = sample_patches(load_sample_images().images, 500, random_state=0)
    >>> rates = 1 + 300 * V1Transformer.from_pretrained("none").respond(images, [60])
    >>> counts = np.random.default_rng(0).poisson(rates)
    >>> table = score_surrounds(images, counts, pixels_per_degree=9, diameter=1)
    >>> table.set_index("model")["r"].idxmax()
    'none'
    """
    models = {kind: kind for kind in SURROUNDS} if models is None else models
    if not models:
        raise ValueError("models must name at least one model.")
    cv = _check_cv(cv, np.shape(images)[0])
    tables: list[pd.DataFrame] = []
    for name, model in progress(models.items(), "Models", verbose):
        regressor = V1Regressor(
            model, pixels_per_degree=pixels_per_degree, origin=origin, diameter=diameter
        )
        table = _score_model(regressor, images, counts, cv, checks_design=not tables)
        table.insert(0, "model", [name] * len(table))
        tables.append(table)
    result = pd.concat(tables, ignore_index=True)
    undefined = result["neuron"][result.filter(_SCORES).isna().any(axis=1)]
    if len(undefined):
        warn_undefined(
            [
                "Neurons that are constant, silent or missing, or whose repeats agree "
                "no better than chance, have NaN scores: "
                f"{list_names(undefined.unique())}."
            ]
        )
    return result
