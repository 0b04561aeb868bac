"""Whether `evaluate` gives 0 with no signal and 1 for the true model, in any recording.

The method is in docs/measurements/calibration.rst.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks._table import print_table
from benchmarks.cells._nuisances import (
    DESIGNS,
    NUISANCES,
    simulate,
    true_model,
    wide_model,
)
from rofl_sk.benchmark import evaluate

CASES = ["none", *NUISANCES, "a random half", "all"]


def nuisances_of(case, seed):
    if case == "a random half":
        return {
            n
            for n in NUISANCES
            if np.random.default_rng([seed, NUISANCES.index(n)]).random() < 0.5
        }
    return set(NUISANCES) if case == "all" else {case}


def one_experiment(design, case, seed):
    """Score cells that no model predicts, and cells that follow the true model."""
    on, lags = nuisances_of(case, seed), range(4) if design != "conditions" else None
    options = {"controls": False, "lags": lags}
    with warnings.catch_warnings(action="ignore"):
        models = {"true": true_model, "wide": wide_model}
        null = evaluate(
            models, simulate(design, on, False, seed), baseline="true", **options
        )
        row = null.summary.set_index("model").loc["wide"]
        ceilings = null.by_neuron["noise_ceiling"][: len(null.recording.names) : 2]
        results = {
            "null": null.summary["r"].mean(),
            "null covered": np.mean(
                null.summary["r_low"] * null.summary["r_high"] <= 0
            ),
            "false ceilings": ceilings.notna().mean(),
            "difference covered": covers(row, "difference", 0),
        }
        if design != "unrepeated":
            driven = evaluate(
                {"true": true_model}, simulate(design, on, True, seed), **options
            )
            results |= driven.summary.iloc[0].filter(like="normalized_r").to_dict()
    return results


def covers(row, name, value):
    """Tell whether an interval holds a value; NaN if the call gave no interval."""
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return np.where(np.isnan(low + value), np.nan, (low <= value) & (value <= high)) * 1


def calibrate(design, case, n_seeds, n_jobs=None):
    """Return the means over experiments."""
    runs = (delayed(one_experiment)(design, case, seed) for seed in range(n_seeds))
    table = pd.DataFrame(Parallel(n_jobs)(runs)).astype(float)
    if "normalized_r" in table:
        # Each random half has a mean of its own, which is not known.
        mean = np.nan if case == "a random half" else table["normalized_r"].mean()
        table["true covered"] = covers(table, "normalized_r", mean)
        table["one covered"] = covers(table, "normalized_r", 1)
    return table.mean()


COLUMNS = {
    "null": ("r, no signal", "{:+.3f}"),
    "null covered": ("covers 0", "{:.0%}"),
    "difference covered": ("difference", "{:.0%}"),
    "false ceilings": ("ceilings", "{:.1%}"),
    "normalized_r": ("true model", "{:.3f}"),
    "true covered": ("covers its mean", "{:.0%}"),
    "one covered": ("covers 1", "{:.0%}"),
}


def _cell(name, value):
    return "—" if np.isnan(value) else COLUMNS[name][1].format(value)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    for design in args.designs:
        means = {
            case: calibrate(design, case, args.seeds, args.jobs) for case in args.cases
        }
        table = pd.DataFrame(means).T.filter(COLUMNS)
        rows = [
            [case, *(_cell(name, value) for name, value in row.items())]
            for case, row in table.iterrows()
        ]
        print_table([design, *(COLUMNS[name][0] for name in table)], rows)
