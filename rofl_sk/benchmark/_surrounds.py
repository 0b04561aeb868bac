"""Which kind of surround explains a recorded V1 neuron."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._arrays import list_names
from rofl_sk._center_surround import SURROUNDS
from rofl_sk._reporting import progress, warn, warn_undefined
from rofl_sk.benchmark._doubts import warn_of_design
from rofl_sk.benchmark._experiment import Experiment
from rofl_sk.benchmark._loop import cross_validate
from rofl_sk.benchmark._plan import Plan, UnscorableError
from rofl_sk.benchmark._scoring import score_runs
from rofl_sk.datasets import Recording
from rofl_sk.gsm import V1Regressor

_SCORES = ["r", "bits_per_spike", "noise_ceiling", "normalized_r"]
_ENOUGH = 10  # misjudged neurons, after which the search for more stops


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


def _score_batch(
    neurons: np.ndarray,
    patches: np.ndarray,
    read_outs: list[tuple[Any, np.ndarray]],
    Y: np.ndarray,
    cv: Any,
    checks_design: bool,
) -> list[pd.DataFrame]:
    """Score each model on some neurons' counts (n_repeats, n_images, n_neurons)."""
    experiment = Experiment.of(Recording(patches, Y[0], bin_width=None), Y)
    blank = pd.DataFrame(np.nan, neurons, _SCORES if len(Y) > 1 else _SCORES[:2])
    tables = [blank] * len(read_outs)
    with suppress(UnscorableError):
        plan = Plan(experiment, cv, None, 0)
        if checks_design:
            warn_of_design(plan)
        runs = [cross_validate(plan, *read_out) for read_out in read_outs]
        scores = score_runs(plan, dict(enumerate(runs)))
        tables = [
            blank.assign(**{name: own[name].values for name in blank})
            for own in scores.values()
        ]
    return tables


def _describe(regressor: V1Regressor) -> dict[str, np.ndarray]:
    """Return the columns that are fitted on all the images."""
    columns, names = {}, ["orientation", "gain", "baseline"]
    if regressor.fit_receptive_field:
        columns = dict(zip("xy", regressor.origin_.T, strict=True))
        names += ["diameter", "period", "phase_sensitivity"]
    return {name: getattr(regressor, f"{name}_") for name in names} | columns


def _warn_of_fields(verdicts: Iterable[tuple[int, bool]], names: pd.Index) -> None:
    found = list(islice((n for n, is_misjudged in verdicts if is_misjudged), _ENOUGH))
    if found:
        warn(
            "A small shift of the receptive field, or a change in its size, period or "
            "phase sensitivity, fits better and changes which surround wins, for the "
            f"neurons {list_names(names[sorted(found)])}"
            f"{' and perhaps more' if len(found) == _ENOUGH else ''}. Pass "
            "fit_receptive_field=True."
        )


def score_surrounds(
    images: ArrayLike,
    counts: ArrayLike,
    *,
    pixels_per_degree: float,
    origin: ArrayLike = (0.0, 0.0),
    diameter: ArrayLike = 1.0,
    models: Mapping[str, Any] | None = None,
    cv: Any = 5,
    fit_receptive_field: bool = False,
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
    fit_receptive_field : bool, default=False
        Whether each fold's fit also finds the field's place, diameter, period and phase
        sensitivity, in about a second a neuron. A wrong field can name the wrong
        surround, so without this there is a warning if a better one changes the winner.
    verbose : int, default=1
        Whether to show a progress bar.

    Returns
    -------
    DataFrame
        A row for each ``model`` and ``neuron``. ``r`` is the held-out correlation, with
        ``noise_ceiling`` and ``normalized_r`` if there are repeats. ``bits_per_spike``
        is the gain in Poisson log-likelihood over the mean count. ``orientation``,
        ``gain`` and ``baseline`` are fitted on all the images, and so are ``x``, ``y``,
        ``diameter``, ``period`` and ``phase_sensitivity`` with `fit_receptive_field`.
        What is undefined is NaN, with a warning.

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
    regressors = [
        V1Regressor(
            model,
            pixels_per_degree=pixels_per_degree,
            origin=origin,
            diameter=diameter,
            fit_receptive_field=fit_receptive_field,
        )
        for model in models.values()
    ]
    for regressor in regressors:
        pixels, Y = regressor._prepare(images, counts)
    names = regressors[0]._names().to_flat_index()
    parts: list[list[pd.DataFrame]] = []
    with progress(None, "Neurons", verbose, total=len(names)) as bar:
        for neurons, patches, read_outs in V1Regressor._fit_batches(
            regressors, pixels, Y
        ):
            batch = neurons, patches, read_outs, Y[..., neurons]
            parts.append(_score_batch(*batch, cv, checks_design=not parts))
            bar.update(len(neurons))
    tables = [
        pd.DataFrame({"model": [name] * len(names), "neuron": names})
        .join(pd.concat(own))
        .assign(**_describe(regressor))
        for name, regressor, *own in zip(models, regressors, *parts, strict=True)
    ]
    if len(models) > 1 and not fit_receptive_field:
        bits = np.array([table["bits_per_spike"] for table in tables])
        verdicts = V1Regressor._misjudged(regressors, pixels, Y, bits)
        with progress(verdicts, "Checking fields", verbose, total=len(names)) as bar:
            _warn_of_fields(bar, names)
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
