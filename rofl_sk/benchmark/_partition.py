"""The variance that each of two models explains alone, and that they share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._moments import column_means, column_variances
from rofl_sk._optional import import_optional
from rofl_sk._reporting import progress, warn_undefined
from rofl_sk._validation import plain_arguments
from rofl_sk.benchmark._controls import check_models
from rofl_sk.benchmark._doubts import missed_lag, warn_of_design, warn_of_lag
from rofl_sk.benchmark._evaluate import check_recording, features_of
from rofl_sk.benchmark._loop import cross_validate
from rofl_sk.benchmark._plan import Plan
from rofl_sk.benchmark._scoring import neuron_table, score_runs, why_undefined
from rofl_sk.datasets import Recording

_ALPHAS = 10.0 ** np.arange(-4, 7)
_RATIOS = (1e2, 1e5)  # of one band's penalty to the others'


def _unit_variance(Z: np.ndarray) -> np.ndarray:
    """Scale all the features alike, so that a model's units play no part."""
    mean = column_means(Z)
    return (Z - mean) / (np.sqrt(column_variances(Z, mean).sum()) or 1)


def _banded_ridge(n_bands: int) -> Any:
    """Try equal penalties, and then each band far below and far above the others."""
    ratios = [k**sign for k in _RATIOS for sign in (1, -1)]
    shares = np.vstack([np.ones(n_bands), *(k ** np.eye(n_bands) for k in ratios)])
    shares = np.unique((shares / shares.sum(axis=1, keepdims=True)).round(12), axis=0)
    search = {"n_iter": shares, "alphas": _ALPHAS, "progress_bar": False, "warn": False}
    ridge = import_optional("himalaya.ridge", "banded")
    return ridge.GroupRidgeCV(solver_params=search, fit_intercept=True, random_state=0)


@plain_arguments
def partition_variance(
    models: Mapping[Any, Any],
    recording: Recording,
    cv: Any = 5,
    verbose: int = 0,
    *,
    lags: ArrayLike | None = None,
    history: int = 0,
) -> pd.DataFrame:
    """Split each neuron's explained variance between two models.

    Each model alone, and the two together, go through the loop of :func:`evaluate`. The
    read-out is himalaya's banded ridge regression on the features at all the lags, with
    a penalty for each model, one for the covariates and one for the history. It needs
    the ``banded`` extra. Its time grows with the square of features × lags, so reduce
    wide models by PCA, or pass few `lags`.

    Parameters
    ----------
    models : mapping
        Two models by name, as for :func:`evaluate`.
    recording, cv, verbose, lags, history
        As for :func:`evaluate`.

    Returns
    -------
    DataFrame
        A row for each ``neuron``. ``r2_first``, ``r2_second`` and ``r2_both`` are
        held-out R², and ``r2_neither`` is that of the covariates and the history alone.
        ``unique_first`` and ``unique_second`` are what each model adds to the other,
        and ``shared`` is the rest of what the two add to ``r2_neither``. Noise can make
        any of them negative.

    Examples
    --------
    Two models share one of the three inputs that drive a neuron equally.

    >>> import numpy as np
    >>> from rofl_sk.benchmark import partition_variance
    >>> from rofl_sk.datasets import Recording
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> recording = Recording(X, X.sum(axis=1), bin_width=None)
    >>> table = partition_variance({"a": X[:, :2], "b": X[:, 1:]}, recording)
    >>> table[["unique_first", "unique_second", "shared"]].round(1)
       unique_first  unique_second  shared
    0           0.3            0.3     0.3
    """
    models = check_models(models, (), ready_made=True)
    if len(models) != 2:
        raise ValueError(f"models must hold two models; got {len(models)}.")
    import_optional("himalaya", "banded")
    experiment = check_recording(recording)
    n_extras = bool(history) + (recording.covariates is not None)
    plan = Plan(experiment, cv, lags, history)
    warn_of_design(plan)
    features = {
        n: _unit_variance(features_of(n, m, experiment)) for n, m in models.items()
    }
    warn_of_lag(plan, {name: missed_lag(plan, Z) for name, Z in features.items()})
    first, second = features.values()
    sets = {"first": [first], "second": [second], "both": [first, second]}
    if n_extras:
        sets["neither"] = [np.zeros((len(first), 1))]
    runs, total = {}, len(sets) * len(plan.folds)
    with progress(None, "Read-outs", verbose, total=total, unit="fold") as bar:
        for name, bands in sets.items():
            readout = _banded_ridge(len(bands) + n_extras)
            widths = [Z.shape[1] for Z in bands]
            runs[name] = cross_validate(
                plan, readout, np.hstack(bands), widths, bar.update
            )
    scores = score_runs(plan, runs)
    table = neuron_table(plan, runs["both"], scores["both"])
    warn_undefined(why_undefined(table, has_repeats=False))
    r2 = {name: scores[name]["r2"].values for name in runs}
    r2.setdefault("neither", 0 * r2["both"])
    return table[["neuron"]].assign(
        **{f"r2_{name}": values for name, values in r2.items()},
        unique_first=r2["both"] - r2["second"],
        unique_second=r2["both"] - r2["first"],
        shared=r2["first"] + r2["second"] - r2["both"] - r2["neither"],
    )
