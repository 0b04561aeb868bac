"""Whether one model scores higher than another, over neurons, factors or runs."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.utils import check_random_state

from rofl_sk._arrays import as_array, list_names
from rofl_sk._memory import check_memory
from rofl_sk._moments import divide
from rofl_sk._reporting import warn_undefined
from rofl_sk._tables import match_columns
from rofl_sk._validation import check_number, plain_arguments
from rofl_sk.metrics._alignment_result import BrainAlignmentResult
from rofl_sk.metrics._dci_result import SCORES, DCIResult

_STATISTICS = (
    "difference",
    "difference_low",
    "difference_high",
    "cohens_d",
    "cohens_d_low",
    "cohens_d_high",
    "t",
    "p",
)


def _table_of(scores: Any) -> tuple[str, pd.DataFrame]:
    """Return what one model's scores are paired over, and a column for each metric."""
    if isinstance(scores, BrainAlignmentResult):
        return "neurons", scores.to_frame().filter(["r", "alignment", "bits_per_spike"])
    if isinstance(scores, DCIResult):
        return "factors", scores.to_frame()[["r2", "completeness"]]
    if isinstance(scores, list | tuple) and {*map(type, scores)} == {DCIResult}:
        runs = [[getattr(run, name) for name in SCORES] for run in scores]
        return "runs", pd.DataFrame(runs, columns=SCORES)
    if isinstance(scores, Mapping):
        scores = pd.DataFrame(scores)
    values = as_array(scores, "scores", np.float64, missing=True)
    if np.isinf(values).any():
        raise ValueError("Scores must be finite, or NaN for a neuron to leave out.")
    index = scores.index if isinstance(scores, pd.Series | pd.DataFrame) else None
    columns = ["score"] if values.ndim == 1 else getattr(scores, "columns", None)
    return "neurons", pd.DataFrame(values, index, columns)


def _tables_of(scores: Mapping[Any, Any]) -> tuple[str, dict[Any, pd.DataFrame]]:
    """Return what all the models' scores are paired over, and their tables."""
    if not hasattr(scores, "items"):
        raise TypeError(
            f"scores must map each model's name to its scores; got "
            f"{type(scores).__name__}. An Evaluation has its own paired tests, in its "
            "summary."
        )
    read = {name: _table_of(values) for name, values in scores.items()}
    units = {unit for unit, _ in read.values()} or {"neurons"}
    if len(units) > 1:
        kinds = list_names(f"{name!r} over {unit}" for name, (unit, _) in read.items())
        raise ValueError(f"The models' scores must be of one kind; got {kinds}.")
    return units.pop(), {name: table for name, (_, table) in read.items()}


def _check_pairs(pairs: Any, models: list[Any]) -> list[Any]:
    pairs = list(combinations(models, 2) if pairs is None else pairs)
    for pair in pairs:
        if isinstance(pair, str) or [name in models for name in pair] != [True, True]:
            raise ValueError(
                f"pairs must be a list of (model, baseline), but holds {pair!r}; the "
                f"models are {models}."
            )
    return pairs


def _differences(
    tables: dict[Any, pd.DataFrame], a: Any, b: Any, unit: str
) -> pd.DataFrame:
    first, second = tables[a], tables[b]
    if ("bits_per_spike" in first) != ("bits_per_spike" in second):  # Poisson and not
        first, second = (
            table.drop(columns="bits_per_spike", errors="ignore")
            for table in (first, second)
        )
    if set(first.columns) == set(second.columns):
        second = match_columns(second, first.columns, repr(b))
    for what, i, j in zip((unit, "metrics"), first.axes, second.axes, strict=True):
        if not i.equals(j):
            raise ValueError(
                f"A paired test needs the same {what} in the same order, but {a!r} has "
                f"{len(i)} ({list_names(i)}) and {b!r} has {len(j)} ({list_names(j)})."
            )
    return first - second


def _cohens_d(differences: np.ndarray) -> np.ndarray:
    """Return the mean over the standard deviation, along the last axis."""
    sd = (differences - differences[..., :1]).std(axis=-1, ddof=1)  # exactly 0 if equal
    return divide(differences.mean(axis=-1), sd)


def _paired_test(
    differences: np.ndarray, level: float, n_resamples: int, seed: int
) -> tuple[float, ...]:
    """Return the values that `_STATISTICS` names."""
    n = len(differences)
    if n < 2 or not np.ptp(differences):
        return (differences[0] if n else np.nan, *[np.nan] * (len(_STATISTICS) - 1))
    check_memory(32 * n * n_resamples, f"{n_resamples:,} resamples", "Use fewer.")
    # scipy.stats.bootstrap gives no interval once any resample has no Cohen's d.
    resamples = np.random.default_rng(seed).choice(differences, (n_resamples, n))
    tails = np.array([(1 - level) / 2, (1 + level) / 2])
    d, test = float(_cohens_d(differences)), stats.ttest_1samp(differences, 0.0)
    # The bootstrap is too narrow for few pairs, and the normal theory for skewed ones.
    spread = np.sqrt(1 / n + d**2 / (2 * (n - 1)))
    bounds = np.r_[
        np.nanquantile(_cohens_d(resamples), tails), d + spread * stats.norm.ppf(tails)
    ]
    mean = differences.mean(), *test.confidence_interval(level)
    return *mean, d, bounds.min(), bounds.max(), test.statistic, test.pvalue


@plain_arguments
def compare_models(
    scores: Mapping[Any, Any],
    *,
    pairs: Iterable[tuple[Hashable, Hashable]] | None = None,
    confidence_level: float = 0.95,
    n_resamples: int = 9999,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Compare models by paired tests, as in Table 5 of Vafaii et al.

    Each pair of models gets a two-sided paired t-test for each metric. The tests of one
    call are one family for the Benjamini-Hochberg adjustment. The pairs are neurons,
    factors or runs, and are treated as independent. One whose score is NaN or masked
    for either model is left out of that test.

    Parameters
    ----------
    scores : mapping
        From each model's name to its scores, of one kind for all models:

        - a :class:`BrainAlignmentResult`, an array of shape (n_neurons,), or a
          DataFrame with a column for each metric, paired over neurons. Results are
          compared on ``r``, ``alignment`` and, if both have it, ``bits_per_spike``;
        - a :class:`DCIResult`, whose ``r2`` and ``completeness`` are paired over
          factors;
        - a list of them, one for each seed or sample, whose three scores are paired
          over these runs.
    pairs : iterable of (name, name), default=None
        The models to compare. By default, each with every later one.
    confidence_level : float, default=0.95
        The level of the intervals. The difference's is from Student's t. That of
        Cohen's d spans both its normal approximation and a bootstrap over the pairs.
    n_resamples : int, default=9999
        The size of the bootstrap.
    random_state : int, RandomState instance or None, default=0
        Seeds the bootstrap.

    Returns
    -------
    DataFrame
        One row for each (metric, model, baseline). The columns are ``n_neurons``,
        ``n_factors`` or ``n_runs``; the mean ``difference``, model less baseline, and
        ``cohens_d``, its ratio to the differences' standard deviation, each with
        ``_low`` and ``_high`` bounds; ``t``, ``p`` and ``p_adjusted``. A test that is
        undefined is NaN, with a warning.

    Examples
    --------
    >>> from rofl_sk.metrics import compare_models
    >>> scores = {"new": [0.5, 0.7, 0.4, 0.6], "old": [0.4, 0.5, 0.3, 0.4]}
    >>> compare_models(scores)[["difference", "cohens_d", "p_adjusted"]].round(3)
                           difference  cohens_d  p_adjusted
    metric model baseline
    score  new   old             0.15     2.598       0.014
    """
    check_number(confidence_level, "confidence_level", 0, 1, strict=True)
    check_number(n_resamples, "n_resamples", 100, integer=True)
    seed = check_random_state(random_state).randint(2**31 - 1)
    unit, tables = _tables_of(scores)
    rows = {}
    for a, b in _check_pairs(pairs, list(tables)):
        for metric, column in _differences(tables, a, b, unit).items():
            differences = column.dropna().to_numpy()
            test = _paired_test(differences, confidence_level, n_resamples, seed)
            rows[metric, a, b] = (len(differences), *test)
    if not rows:
        raise ValueError(f"There is no pair of models to compare among {list(tables)}.")

    table = pd.DataFrame(
        rows.values(),
        pd.MultiIndex.from_tuples(rows, names=["metric", "model", "baseline"]),
        [f"n_{unit}", *_STATISTICS],
    )
    tested = table["p"].notna()
    table["p_adjusted"] = np.nan
    table.loc[tested, "p_adjusted"] = stats.false_discovery_control(table["p"][tested])
    if not tested.all():
        untested = list_names(table.index[~tested])
        warn_undefined([f"A test needs differences that vary: {untested}."])
    return table
