"""Recover simulated MT cells through each model, and design their next stimulus.

Usage: python -m benchmarks.cells.characterize [--models NAME ...] [--seed N]

It prints the tables of docs/measurements/characterize.rst. All but the last are for the
local model.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.exceptions import UndefinedMetricWarning

from benchmarks._table import print_table
from benchmarks.cells._mt_cells import (
    FOV,
    LibraryCells,
    OtherCells,
    X,
    Y,
    hyperflow,
    smooth_flow,
    truth,
)
from rofl_sk import CNVAETransformer
from rofl_sk.baselines import MSTdNMF, MTPopulation, RandomFeatures
from rofl_sk.benchmark import characterize_neurons, evaluate, profile_neuron
from rofl_sk.datasets import Recording
from rofl_sk.flow import preferred_flow

N_BINS, N_CELLS, N_NOISE = 12_000, 15, 10
STIMULI = {"hyperflow": hyperflow, "smooth": smooth_flow}
KINDS = {"library": LibraryCells, "other": OtherCells}
ERRORS = {  # the label and the format of each
    "place": ("place (°)", ".2f"),
    "direction": ("direction (°)", ".1f"),
    "speed": ("speed (factor)", ".2f"),
    "latency": ("latency (bins)", ".2f"),
    "size": ("size (factor)", ".2f"),
    "direction_bandwidth": ("direction bandwidth (factor)", ".2f"),
    "speed_bandwidth": ("speed bandwidth (factor)", ".2f"),
    "surround_suppression": ("surround suppression", ".2f"),
}
MAIN = list(ERRORS)[:4]


def pooled_population(flow):
    """The MT population under 5 × 5 Gaussian pools, which leaves 1,000 units."""
    population, places = MTPopulation().fit(flow), np.linspace(-13, 13, 5)
    distances = np.transpose([np.hypot(X - x, Y - y) for x in places for y in places])
    pools = np.exp(-0.5 * (distances / 3) ** 2, dtype=np.float32)

    def encode(rows):
        parts = np.array_split(rows, len(rows) // 100 + 1)
        pooled = [population.transform(p).reshape(-1, len(X)) @ pools for p in parts]
        return np.vstack(pooled).reshape(len(rows), -1)

    return encode


BASELINES = {
    "MT population, pooled": pooled_population,
    "MSTd NMF": lambda flow: MSTdNMF(random_state=0).fit(flow),
    "random features": lambda flow: RandomFeatures(random_state=0).fit(flow),
    "raw pixels": lambda flow: np.asarray,
}


def compare(table, true):
    """Return each cell's error in each quantity, and whether its interval covers it."""
    table, true = table.reset_index(drop=True), true.copy()
    true["direction"] += 360 * np.round((table["direction"] - true["direction"]) / 360)
    names = ["x", "y", *list(ERRORS)[1:]]
    errors = (table[names] - true[names]).abs()
    for name in names:
        if "factor" in ERRORS.get(name, [""])[0]:
            errors[name] = np.exp(np.log(table[name] / true[name]).abs())
    errors["place"] = np.hypot(errors["x"], errors["y"])
    errors["latency"] /= 0.025
    covered = pd.DataFrame(
        {n: true[n].between(table[f"{n}_low"], table[f"{n}_high"]) for n in names}
    )
    covered = covered.astype(float).where(table[names].notna())
    covered["place"] = covered[["x", "y"]].mean(axis=1)
    return errors, covered


def true_gains(result, populations, flow):
    """Return each designed stimulus's true drive, over that of the best one shown."""
    rows, X = [], result.recording.stimulus
    for neuron in range(len(populations) * N_CELLS):
        population, i = populations[neuron // N_CELLS], neuron % N_CELLS
        models = {"encoding model": result.encoding_model("m", neuron)}
        try:
            profile = profile_neuron(result, "m", neuron, FOV)
            profile.predict(X[:1])
            models["description"] = profile.predict
        except ValueError:  # a cell with no description counts as a failure
            pass
        found = [preferred_flow(model, X).ravel() for model in models.values()]
        gains = (
            population.steady(np.degrees(found), i) / population.steady(flow, i).max()
        )
        rows.append(dict(zip(models, gains, strict=True)))
    return pd.DataFrame(rows, columns=["description", "encoding model"])


def run(name, stimulus, seed, designs):
    """Return a row for each cell, with columns by the kind of result."""
    flow = STIMULI[stimulus](N_BINS, seed)
    populations = [kind(N_CELLS, seed + k) for k, kind in enumerate(KINDS.values())]
    noise = np.random.default_rng(seed).poisson(0.5, (N_BINS, N_NOISE))
    counts = np.hstack([*(p.counts(flow) for p in populations), noise])
    recording = Recording(np.radians(flow), counts)
    model = (
        BASELINES[name](recording.stimulus)
        if name in BASELINES
        else CNVAETransformer.from_pretrained(name)
    )
    times = [time.process_time()]
    result = evaluate({"m": model}, recording, controls=False)
    times.append(time.process_time())
    refined = characterize_neurons(result, "m", FOV, verbose=0)
    times.append(time.process_time())
    alone = characterize_neurons(result, "m", FOV, refine=False, verbose=0)

    true = pd.concat(map(truth, populations), ignore_index=True)
    evaluating, characterizing = np.diff(times)
    seconds, n_false = (
        100 * characterizing / len(true),
        refined["x"][len(true) :].count(),
    )
    print(
        f"{name}, {stimulus}: {seconds:.0f} s for 100 neurons, or "
        f"{characterizing / evaluating:.2f} of the time of evaluate. "
        f"{n_false} of {N_NOISE} cells of noise were described.",
        flush=True,
    )
    parts = {"table": refined[: len(true)]}
    parts["refined"], parts["covered"] = compare(refined[: len(true)], true)
    parts["alone"], _ = compare(alone[: len(true)], true)
    if designs:
        parts["gain"] = true_gains(result, populations, flow)
    return pd.concat(parts, axis=1).set_index(np.repeat(list(KINDS), N_CELLS))


def median(cells, part, name):
    return format(cells[part, name].median(), ERRORS[name][1]).replace("nan", "–")


def print_details(cells):
    groups = {", ".join(key): rows for key, rows in cells.groupby(level=[0, 1])}

    def row(label, function):
        return [label, *map(function, groups.values())]

    def error(name):
        return lambda c: (
            f"{median(c, 'refined', name)} ({c['covered', name].sum():g}"
            f"/{c['covered', name].count()})"
        )

    def gain(name):
        return lambda c: (
            f"{(c['gain', name] > 1).sum()}/{len(c)} ({c['gain', name].median():.2f})"
        )

    rows = [row(label, error(name)) for name, (label, _) in ERRORS.items()]
    print_table(["error (covered)", *groups], rows)
    rows = [row(ERRORS[n][0], lambda c, n=n: median(c, "alone", n)) for n in ERRORS]
    print_table(["error, unrefined", *groups], rows)
    print_table(["model", *groups], [row(n, gain(n)) for n in cells["gain"]])


def summarize(name, cells):
    is_whole = cells["refined"][MAIN].notna().all(axis=1)
    return [
        name,
        f"{cells['table', 'r'].mean():.2f}",
        f"{is_whole.mean():.0%}",
        f"{np.nanmean(cells['covered'][list(ERRORS)]):.0%}",
        *(f"{median(cells, 'refined', n)} / {median(cells, 'alone', n)}" for n in MAIN),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["local", "natural", "fixate-1", *BASELINES]
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore", UndefinedMetricWarning)

    found = {
        name: pd.concat({s: run(name, s, args.seed, name == "local") for s in STIMULI})
        for name in args.models
    }
    print()
    if "local" in found:
        print_details(found["local"])
    header = ["model", "r", "described", "covered", *(ERRORS[n][0] for n in MAIN)]
    print_table(header, [summarize(name, cells) for name, cells in found.items()])


if __name__ == "__main__":
    main()
