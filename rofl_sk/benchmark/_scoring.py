"""From the folds' sums to scores, paired tests and the ranked tables."""

from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from rofl_sk._arrays import list_names
from rofl_sk._held_out import (
    Sums,
    ceiling_of,
    is_reliable,
    of_repeats,
    predicted_noise,
    scores_of,
)
from rofl_sk._moments import divide, observed_mean
from rofl_sk.benchmark._evaluation import Evaluation
from rofl_sk.benchmark._intervals import Estimate, Scores, scores_with_influences
from rofl_sk.benchmark._loop import Run
from rofl_sk.benchmark._plan import Plan

_SUMMARIZED = ("normalized_r", "r", "r2", "bits_per_spike", "alignment")
_RANGES = {"r": (-1, 1), "r2": (-np.inf, 1), "alignment": (0, 1)}
_TESTS = ("difference", "difference_low", "difference_high", "cohens_d", "p_adjusted")


def _totals(sums: Sums) -> Sums:
    return {name: values.sum(axis=0) for name, values in sums.items()}


def score_runs(plan: Plan, runs: Mapping[Any, Run]) -> dict[Any, dict[str, Scores]]:
    """Score each model's neurons, against one noise ceiling for all the models."""
    totals = _totals(plan.sums)
    has_ceiling = plan.has_repeats & is_reliable(of_repeats(totals))
    shares = [
        predicted_noise(of_repeats(totals | _totals(r.sums))) for r in runs.values()
    ]
    is_poisson = all(run.is_poisson for run in runs.values())

    def score(sums: Sums) -> Sums:
        scores, repeats = scores_of(sums), of_repeats(sums)
        ceiling = np.where(has_ceiling, ceiling_of(repeats, np.max(shares, 0)), np.nan)
        scores["normalized_r"] = scores_of(repeats)["r"] / ceiling
        scores["noise_ceiling"] = ceiling
        if not is_poisson:
            del scores["bits_per_spike"]
        if "alignment" in sums:
            scores["alignment"] = divide(sums["alignment"], sums["n_alignments"])
        return scores

    return {
        name: scores_with_influences(score, plan.sums | run.sums)
        for name, run in runs.items()
    }


def neuron_table(plan: Plan, run: Run, scores: dict[str, Scores]) -> pd.DataFrame:
    """Return a row for each neuron."""
    columns = {"neuron": plan.experiment.recording.names.to_flat_index()}
    columns |= {name: scores[name].values for name in _SUMMARIZED if name in scores}
    if "lag" in run.sums:
        lags = np.where(run.sums["has_lag"] > 0, run.sums["lag"], np.nan)
        columns["lag"] = pd.DataFrame(lags).median().to_numpy()
    columns["noise_ceiling"] = scores["noise_ceiling"].values
    return pd.DataFrame(columns).assign(
        n_bins=plan.sums["n_bins"].sum(axis=0).astype(int)
    )


def why_undefined(table: pd.DataFrame, has_repeats: bool) -> list[str]:
    """Name the neurons of a `neuron_table` that lack a score."""
    unscored = table["r"].isna()
    causes = {
        "are silent or constant, or have too few bins, score NaN": unscored,
        "have no repeats, or repeat no better than chance, have no noise ceiling": (
            table["noise_ceiling"].isna() & ~unscored & has_repeats
        ),
    }
    return [
        f"Neurons that {cause}: {list_names(table['neuron'][which].unique())}."
        for cause, which in causes.items()
        if which.any()
    ]


def _paired_tests(
    scores: dict[Any, Scores], baseline: Any
) -> dict[Any, dict[str, float]]:
    """Test each model against `baseline`, adjusting for the tests of all pairs."""
    order = [*(name for name in scores if name != baseline), baseline]
    pairs = {(a, b): scores[a].less(scores[b]) for a, b in combinations(order, 2)}
    p = np.array([differences.estimate().p() for differences in pairs.values()])
    p[~np.isnan(p)] = stats.false_discovery_control(p[~np.isnan(p)])
    tests = {baseline: dict.fromkeys(_TESTS, np.nan)}
    for ((a, b), differences), adjusted in zip(pairs.items(), p, strict=True):
        if b == baseline:
            estimate = differences.estimate()
            d = divide(np.array(estimate.mean), pd.Series(differences.values).std())
            values = estimate.mean, *estimate.interval(), float(d), adjusted
            tests[a] = dict(zip(_TESTS, values, strict=True))
    return tests


def tabulate(
    plan: Plan, runs: dict[Any, Run], controls: Collection[Any], baseline: Any
) -> Evaluation:
    """Rank the runs, and gather them in a result."""
    scores = score_runs(plan, runs)
    first = next(iter(scores.values()))  # all models score the same neurons
    counts = {name: np.isfinite(of.values).sum() for name, of in first.items()}
    if not counts["r"]:
        raise ValueError(
            "No neuron can be scored: each is silent or constant, or has too few bins."
        )
    metric = "normalized_r" if 2 * counts["normalized_r"] >= counts["r"] else "r"
    ranked = sorted(
        runs, key=lambda name: -observed_mean(scores[name][metric].values, 0)
    )
    baseline = ranked[0] if baseline is None else baseline
    tests = _paired_tests({name: scores[name][metric] for name in ranked}, baseline)
    rows, tables = [], []
    for name in ranked:
        head = {
            "model": name,
            "control": name in controls,
            "n_latents": runs[name].n_features,
        }
        table = neuron_table(plan, runs[name], scores[name])
        tables.append(pd.DataFrame([head] * len(table)).join(table))
        row = head | {"n_neurons": counts[metric]}
        for score in filter(scores[name].__contains__, _SUMMARIZED):
            estimate = scores[name][score].estimate()
            if score == "normalized_r" != metric:  # the mean of a biased subset
                estimate = Estimate(np.nan, np.nan, np.nan)
            columns = score, f"{score}_low", f"{score}_high"
            limits = _RANGES.get(score, (-np.inf, np.inf))
            bounds = np.clip(estimate.interval(), *limits)
            row |= zip(columns, (estimate.mean, *bounds), strict=True)
        rows.append(row | {"baseline": baseline} | tests[name])
    summary = pd.DataFrame(rows)
    summary.attrs["metric"] = metric  # for the plot of any of its rows
    return Evaluation(
        summary,
        pd.concat(tables, ignore_index=True),
        metric,
        {name: runs[name].predictions for name in ranked},
        {name: runs[name].readouts for name in ranked},
        plan.folds,
        plan.lags,
        plan.experiment.recording,
        plan.experiment.showings.unit,
        plan.history,
    )
