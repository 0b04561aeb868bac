"""Scores of models against recorded neurons."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import UndefinedMetricWarning

from rofl_sk._arrays import (
    FLOATS,
    check_numeric,
    column_names,
    in_pixel_order,
    list_names,
)
from rofl_sk._moments import divide, observed_mean, observed_variance
from rofl_sk._reporting import progress, warn, warn_undefined
from rofl_sk._responses import check_responses
from rofl_sk._validation import check_number, check_option, plain_arguments
from rofl_sk.benchmark._controls import CONTROLS, check_width
from rofl_sk.benchmark._models import Encoder, as_encoder, check_models, latents_of
from rofl_sk.benchmark._recording import (
    Recording,
    clear_of_edges,
    number_runs,
    recurring_share,
)
from rofl_sk.metrics import BrainAlignmentScorer, compare_models
from rofl_sk.metrics._alignment_scores import MIN_TEST_BINS
from rofl_sk.readouts._time import check_groups, check_lags

_LONGEST_LAG = 12  # as in Vafaii et al. (2023)
_MOST_RECURRING = 0.1
_SUMMARIZED = ("normalized_r", "r", "bits_per_spike", "alignment")
_TESTS = ["difference", "difference_low", "difference_high", "cohens_d", "p_adjusted"]


def _default_scorer(recording: Recording, n_folds: int) -> BrainAlignmentScorer:
    """Try lags up to a quarter of the usual trial, and a tenth of a fold."""
    trial = np.median(np.unique(recording.trials, return_counts=True)[1])
    longest = min(_LONGEST_LAG, trial // 4, len(recording.rows) // (10 * n_folds))
    return BrainAlignmentScorer(lags=range(int(longest) + 1))


def _cut(
    recording: Recording, rows: np.ndarray, lags: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the trials of some bins, and a mask of all bins that have every lag."""
    runs = number_runs(recording.trials, rows)
    return runs[rows], rows & clear_of_edges(runs, lags)


def _score_fold(
    scorer: BrainAlignmentScorer,
    Z: np.ndarray,
    recording: Recording,
    train: np.ndarray,
    test: np.ndarray,
) -> dict[str, np.ndarray]:
    lags = check_lags(scorer.lags)

    def responses(rows: np.ndarray, kept: np.ndarray) -> np.ndarray:
        return np.where(kept[rows, None], recording.responses[rows], np.nan)

    trials, inner = _cut(recording, train, lags)
    if isinstance(scorer.cv, Integral) and len(np.unique(trials)) < int(scorer.cv):
        fitted = clone(scorer).fit(Z[train], responses(train, inner))
    else:
        fitted = clone(scorer).fit(Z[train], responses(train, train), trials)
    Y = responses(test, _cut(recording, test, lags)[1])
    with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
        result = fitted.evaluate(Z[test], Y)
    scored = np.isfinite(result.alpha) & (observed_variance(Y) > 0)
    scored &= result.n_bins >= MIN_TEST_BINS
    scores = {
        # A constant prediction has no r. Leaving it out would flatter the model.
        "r": np.where(scored, np.nan_to_num(result.r), np.nan),
        "bits_per_spike": result.bits_per_spike,
        "alignment": result.alignment,
        "lag": np.where(scored, result.lag, np.nan),
    }
    return {name: values for name, values in scores.items() if values is not None}


def _over_folds(folds: list[dict[str, np.ndarray]], ceilings: Any) -> pd.DataFrame:
    """Average each neuron's scores. Pooled predictions would mix the folds' offsets."""
    scores = {name: np.array([fold[name] for fold in folds]) for name in folds[0]}
    table = pd.DataFrame({k: observed_mean(v, axis=0) for k, v in scores.items()})
    table["lag"] = pd.DataFrame(scores["lag"]).median()
    if ceilings is not None:
        ceiling = observed_mean(np.where(np.isnan(scores["r"]), np.nan, ceilings), 0)
        table.insert(0, "normalized_r", divide(table["r"].to_numpy(), ceiling))
        table["noise_ceiling"] = ceiling
    return table


def _summary(scores: pd.DataFrame) -> dict[str, float]:
    """Return the means over neurons, with 95% intervals from Student's t."""
    row: dict[str, float] = {}
    for name, values in scores.filter(items=_SUMMARIZED).items():
        mean, margin = (
            values.mean(),
            values.sem() * stats.t.isf(0.025, values.count() - 1),
        )
        row |= {name: mean, f"{name}_low": mean - margin, f"{name}_high": mean + margin}
    return row


def _paired_tests(scores: dict[Any, pd.Series], baseline: Any) -> pd.DataFrame:
    """Test each model against `baseline`, adjusting for the tests of all pairs."""
    names = [name for name in scores if name != baseline]
    table = pd.DataFrame(np.nan, range(len(scores)), _TESTS)
    if names:
        numbered = dict(enumerate(scores.values()))
        position = list(scores).index(baseline)
        order = [i for i in numbered if i != position] + [position]
        with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
            tests = compare_models(numbered, pairs=combinations(order, 2))
        table.update(tests.xs(("score", position), level=["metric", "baseline"]))
    return table


def _encoder(name: Any, model: Any) -> Encoder:
    if isinstance(model, np.ndarray | pd.DataFrame):
        return lambda X: model
    return as_encoder(name, model)


@plain_arguments
def score_on_neurons(
    models: Mapping[Any, Any],
    X: ArrayLike,
    Y: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    scorer: BrainAlignmentScorer | None = None,
    n_folds: int = 5,
    controls: bool = True,
    baseline: Hashable | None = None,
    by_neuron: bool = False,
    verbose: int = 1,
) -> pd.DataFrame:
    """Rank models by how well they predict neurons on a stimulus that was held out.

    Every model meets the same folds, bins and read-out, and none is trained.
    :ref:`ranking` describes the method, and :func:`~rofl_sk.plotting.plot_ranking`
    draws the table.

    Parameters
    ----------
    models : mapping
        From each name to a fitted transformer or a function of rows, which is called
        once on all of X; or to ready-made features, with a row for each bin.
    X : array-like of shape (n_bins, ...)
        The stimulus in order of time, in the units that the models expect.
    Y : array-like of shape (n_bins, n_neurons) or (n_repeats, n_bins, n_neurons)
        The responses, with NaN or a mask for missing bins.
    groups : array-like of shape (n_bins,), default=None
        The trial of each bin. Trials whose stimulus is identical count as repeats.
    scorer : BrainAlignmentScorer, default=None
        The read-out. By default, ridge regression at the best lag from 0 to 12 bins,
        or to a quarter of the median trial or a tenth of a fold if that is less. Its
        `metric` is not used.
    n_folds : int, default=5
        How many parts of the stimulus are held out in turn.
    controls : bool, default=True
        Whether to add "raw pixels", "PCA" and "random features". The last two have up
        to 420 columns, and are fitted on X.
    baseline : hashable, default=None
        The name of the model that the others are tested against. By default, the best.
    by_neuron : bool, default=False
        Whether to give a row for each model and neuron, in place of the means.
    verbose : int, default=1
        Whether to show a progress bar.

    Returns
    -------
    DataFrame
        A row for each ``model``, best first, with whether it is a ``control``, its
        ``n_latents``, and means over neurons: ``normalized_r`` (r over the noise
        ceiling; only with repeats), ``r``, ``bits_per_spike`` (only for a Poisson
        read-out) and ``alignment``. Each has the ``_low`` and ``_high`` bounds of a
        95% interval. The first of these scores ranks the models, over ``n_neurons``,
        and is tested against the ``baseline``: ``difference`` and its bounds,
        ``cohens_d`` and ``p_adjusted`` are :func:`~rofl_sk.metrics.compare_models`'.
        With `by_neuron`, each ``neuron`` has the scores, its median ``lag`` and its
        ``noise_ceiling``.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.benchmark import score_on_neurons
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 8))
    >>> Y = rng.poisson(np.roll(X, 2, axis=0) ** 2, size=(4, 500, 8))
    >>> models = {"linear": lambda X: X, "energy": np.square}
    >>> table = score_on_neurons(models, X, Y, controls=False, verbose=0)
    >>> table["model"].tolist(), table["normalized_r"].round().tolist()
    (['energy', 'linear'], [1.0, 0.0])
    """
    check_option(controls, "controls", (False, True))
    check_option(by_neuron, "by_neuron", (False, True))
    check_number(n_folds, "n_folds", 2, integer=True)
    added = list(CONTROLS) if controls else []
    encoders = {n: _encoder(n, m) for n, m in check_models(models, added).items()}
    if baseline is not None and baseline not in [*encoders, *added]:
        raise ValueError(
            f"baseline must be among {[*encoders, *added]}; got {baseline!r}."
        )
    if not isinstance(scorer, BrainAlignmentScorer | None):
        raise TypeError(f"scorer must be a BrainAlignmentScorer; got {scorer!r}.")
    if scorer is not None and isinstance(scorer.cv, Iterable):
        raise ValueError(
            "The scorer's cv must be a number or a splitter, not indices, because it "
            "divides the training bins of each fold."
        )
    X = in_pixel_order(X)
    values = check_numeric(X, "X", allow_nd=True)
    stimulus: Any = X if isinstance(X, pd.DataFrame) else values
    flat = values.reshape(len(values), -1)
    if not (flat != flat[0]).any():
        raise ValueError(
            "X is the same in every bin. Pass the stimulus as it was shown."
        )
    if controls:
        check_width(flat.shape[1])
    responses = check_responses(Y, len(flat), "Y")
    neurons = column_names(Y, responses.shape[-1])
    labels = check_groups(groups, len(flat))
    if labels is None:
        labels = np.zeros(len(flat), np.intp)
    recording = Recording.merge(
        flat, responses.reshape(-1, *responses.shape[-2:]), labels
    )

    scorer = _default_scorer(recording, n_folds) if scorer is None else scorer
    lags = check_lags(scorer.lags)
    folds = recording.folds(n_folds, abs(lags).max())
    scored = [_cut(recording, test, lags)[1] for _, test in folds]
    if min(map(np.count_nonzero, scored), default=0) < MIN_TEST_BINS:
        raise ValueError(
            f"Too few bins for {n_folds} folds with lags from {lags[0]} to {lags[-1]}: "
            f"{recording.counts.any(axis=1).sum()} distinct bins have a response, and "
            "those at the edge of a trial or a fold are not scored. Use fewer folds, "
            "shorter lags or more data."
        )
    if (share := recurring_share(flat[recording.rows], folds)) > _MOST_RECURRING:
        warn(
            f"{share:.0%} of the stimulus recurs in different folds, so a model can "
            "score by memorising it. Pass groups, and give every showing the same rows "
            "of X, its first included, with NaN in Y where a trial was cut short."
        )
    has_repeats = np.isfinite(recording.noise).any()
    ceilings = recording.ceilings(scored) if has_repeats else None

    tables, widths = {}, {}
    n_fits = (len(encoders) + len(added)) * n_folds
    with progress(None, "Read-outs", verbose, total=n_fits, unit="fold") as bar:
        for name in [*encoders, *added]:
            if name in encoders:
                Z = recording.average(latents_of(name, encoders[name], stimulus))
            else:
                shown = check_numeric(flat[recording.rows], "X", dtype=FLOATS)
                Z = latents_of(name, CONTROLS[name](shown), shown)
            scores = []
            for train, test in folds:
                scores.append(_score_fold(scorer, Z, recording, train, test))
                bar.update()
            tables[name], widths[name] = _over_folds(scores, ceilings), Z.shape[1]

    metric = _ranking_metric(next(iter(tables.values())), neurons)
    ranked = sorted(tables, key=lambda name: -tables[name][metric].mean())
    heads = {
        n: {"model": n, "control": n in added, "n_latents": widths[n]} for n in ranked
    }
    if by_neuron:
        return pd.DataFrame(
            heads[name] | {"neuron": neuron} | row
            for name in ranked
            for neuron, row in zip(
                neurons, tables[name].to_dict("records"), strict=True
            )
        )
    baseline = ranked[0] if baseline is None else baseline
    table = pd.DataFrame(
        heads[name]
        | {"n_neurons": tables[name][metric].count()}
        | _summary(tables[name])
        | {"baseline": baseline}
        for name in ranked
    )
    return table.join(_paired_tests({n: tables[n][metric] for n in ranked}, baseline))


def _ranking_metric(scores: pd.DataFrame, neurons: pd.Index) -> str:
    """Name the score that ranks, and warn of neurons that it leaves out."""
    unscored = scores["r"].isna().to_numpy()
    if unscored.all():
        raise ValueError(
            "No neuron can be scored: each is silent or constant, or has too few bins."
        )
    causes = {"are silent or constant, or have too few bins, score NaN": unscored}
    if "normalized_r" in scores:
        cause = (
            "have no repeats, or repeat no better than chance, have no noise ceiling"
        )
        causes[cause] = scores["normalized_r"].isna().to_numpy() & ~unscored
    warn_undefined(
        f"Neurons that {cause}: {list_names(neurons[which])}."
        for cause, which in causes.items()
        if which.any()
    )
    return (
        scores[scores.columns.intersection(_SUMMARIZED)]
        .dropna(axis=1, how="all")
        .columns[0]
    )
