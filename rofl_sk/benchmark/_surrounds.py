"""Which kind of surround explains a recorded V1 neuron."""

import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.model_selection import KFold, check_cv

from rofl_sk._arrays import list_names
from rofl_sk._reporting import progress, warn
from rofl_sk.gsm import V1Regressor
from rofl_sk.gsm._counts import pool_counts
from rofl_sk.gsm._surrounds import SURROUNDS
from rofl_sk.metrics import BrainAlignmentScorer
from rofl_sk.metrics._alignment_scores import bits_per_spike

_SCORES = ["r", "noise_ceiling", "normalized_r"]


def _check_folds(cv: Any, n_images: int) -> list[tuple[np.ndarray, np.ndarray]]:
    rows = np.arange(n_images)
    if isinstance(cv, Integral):
        cv = KFold(int(cv), shuffle=True, random_state=0)
    folds = [(rows[train], rows[test]) for train, test in check_cv(cv).split(rows)]
    tested = np.sort(np.concatenate([rows[:0], *(test for _, test in folds)]))
    if not np.array_equal(tested, rows) or any(np.isin(*f).any() for f in folds):
        raise ValueError(
            "cv must test each image once, in a fold that does not train on it, as "
            f"KFold does; got {cv!r}."
        )
    return folds


def _score_neuron(held_out: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """Score held-out rates (n_images, 1) against counts (n_repeats, n_images, 1)."""
    scores = {"r": np.nan, "bits_per_spike": np.nan}
    means, n_repeats = pool_counts(counts)
    if not (held_out > 0).all() or not np.ptp(means[n_repeats > 0]):
        return scores
    log_rates = np.tile(np.log(held_out), (len(counts), 1))
    scores["bits_per_spike"] = bits_per_spike(log_rates, counts.reshape(-1, 1)).item()
    y = counts if len(counts) > 1 else counts[0]
    # Fitted from the counts to themselves, the scorer's read-out leaves r as it is.
    # One feature has no alignment, and the caller reports any other NaN.
    with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
        result = BrainAlignmentScorer(cv=2).fit(means, y).evaluate(held_out, y)
    return scores | result.to_frame().filter(_SCORES).iloc[0].to_dict()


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
        time. Contiguous ones lower the scores of a neuron whose rate drifts.
    verbose : int, default=1
        Whether to show a progress bar.

    Returns
    -------
    DataFrame
        A row for each ``model`` and ``neuron``. ``r`` is Pearson's r from
        :class:`~rofl_sk.metrics.BrainAlignmentScorer`, with ``noise_ceiling`` and
        ``normalized_r`` if there are repeats. ``bits_per_spike`` is the gain in Poisson
        log-likelihood over the mean count. ``orientation``, ``gain`` and ``baseline``
        are fitted on all the images. What is undefined is NaN, with a warning.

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
    folds = _check_folds(cv, np.shape(images)[0])
    tables = []
    for name, model in progress(models.items(), "Models", verbose):
        regressor = V1Regressor(
            model, pixels_per_degree=pixels_per_degree, origin=origin, diameter=diameter
        )
        y, held_out = regressor._fit(images, counts, folds)
        neurons = range(y.shape[2]) if regressor._labels is None else regressor._labels
        table = pd.DataFrame(
            {"model": name, "neuron": neuron}
            | _score_neuron(held_out[:, [i]], y[..., [i]])
            for i, neuron in enumerate(neurons)
        )
        for column in ("orientation", "gain", "baseline"):
            table[column] = getattr(regressor, f"{column}_")
        tables.append(table)
    result = pd.concat(tables, ignore_index=True)
    undefined = result.filter(_SCORES).isna().any(axis=1)
    if undefined.any():
        warn(
            "Neurons that are constant, silent or missing in some fold's training "
            "images, or whose repeats do not agree, have NaN scores: "
            f"{list_names(result['neuron'][undefined].unique())}.",
            UndefinedMetricWarning,
        )
    return result
