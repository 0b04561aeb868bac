"""Time DCIScorer, test its stability, or score the controls on fixate-1.

The method is in docs/measurements/dci.rst.
"""

import argparse

import numpy as np
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

from benchmarks._table import print_table
from benchmarks._timing import best_seconds
from rofl_sk import CNVAETransformer, DCIScorer, ROFLGenerator
from rofl_sk.benchmark import load_task, score_on_causes
from rofl_sk.benchmark._tasks import TASKS
from training._held_out import SEED

N_ROWS, N_LATENTS, N_FACTORS, N_SHUFFLES = 10_000, 420, 11, 5


def make_code(n_rows=N_ROWS, noise=1.0):
    """Return latents and factors to fit, and as many to evaluate."""
    rng = np.random.default_rng(0)
    G = rng.normal(size=(2 * n_rows, N_FACTORS))
    mixing = rng.normal(size=(N_FACTORS, N_LATENTS))
    mixing *= rng.random(mixing.shape) < 0.02
    Z = noise * rng.standard_normal((2 * n_rows, N_LATENTS), np.float32)
    Z += G @ mixing
    return (Z[:n_rows], G[:n_rows]), (Z[n_rows:], G[n_rows:])


def evaluate(train, test, n_resamples=0, **settings):
    return DCIScorer(**settings).fit(*train).evaluate(*test, n_resamples=n_resamples)


def shuffle_each_factor(train, test, n_factors, n_shuffles):
    """Return the seconds taken by a call of permutation_importance for each factor."""
    (Z, G), seconds = test, 0.0
    for j in range(n_factors):
        probe = LinearRegression().fit(train[0], train[1][:, j])
        seconds += time_shuffles(probe, Z, G[:, j], n_shuffles)
    return seconds * N_FACTORS / n_factors


def shuffle_all_factors(train, test, n_shuffles):
    """Return those of one call, with a scorer that reports every factor."""

    def r2(probe, Z, G):
        return dict(enumerate(r2_score(G, probe.predict(Z), multioutput="raw_values")))

    return time_shuffles(LinearRegression().fit(*train), *test, n_shuffles, scoring=r2)


def time_shuffles(probe, Z, G, n_shuffles, **options):
    def work():
        permutation_importance(probe, Z, G, n_repeats=n_shuffles, **options)

    return best_seconds(work, repeats=1) * N_SHUFFLES / n_shuffles


def speed(n_factors, n_shuffles):
    code, collinear, large = make_code(), make_code(noise=0.01), make_code(10 * N_ROWS)
    seconds = {
        "DCIScorer": best_seconds(lambda: evaluate(*code)),
        "with 1,000 resamples": best_seconds(lambda: evaluate(*code, 1000)),
        "on nearly collinear latents": best_seconds(lambda: evaluate(*collinear)),
        "on ten times the rows": best_seconds(lambda: evaluate(*large), repeats=1),
        "shuffles, a call for each factor": shuffle_each_factor(
            *code, n_factors, n_shuffles
        ),
        "shuffles, one call for all factors": shuffle_all_factors(*code, n_shuffles),
    }
    rows = [
        [name, f"{value:.2f}", f"{value / seconds['DCIScorer']:.1f}"]
        for name, value in seconds.items()
    ]
    print_table(["what", "seconds", "ratio"], rows)


def stability():
    """Compare the default probe with plain least squares, on the shipped model."""
    encode = CNVAETransformer.from_pretrained("fixate-1").transform

    def results(*parts):
        codes = [(encode(X), y) for X, y in parts]
        return evaluate(*codes), evaluate(*codes, damping=0)

    def sample(seed):
        return ROFLGenerator(random_state=SEED + seed).sample(N_ROWS)

    def span(values):
        return f"{min(values):.3f} to {max(values):.3f}"

    runs = [results(sample(2 * i), sample(2 * i + 1)) for i in range(5)]
    probes = list(zip(*runs, strict=True))
    rows = [
        [score, *(span([getattr(r, score) for r in probe]) for probe in probes)]
        for score in ("disentanglement", "completeness", "informativeness")
    ]
    largest = (max(r.importances.max() for r in probe) for probe in probes)
    rows.append(["largest importance", *(f"{value:.2g}" for value in largest)])
    print_table(["score", "default", "damping=0"], rows)

    rows = []
    for name in TASKS:
        task = load_task(name, n_samples=N_ROWS)
        damped, plain = results(task.probe, task.test)
        gain = damped.informativeness - plain.informativeness
        largest = (f"{r.importances.max():.3g}" for r in (damped, plain))
        rows.append([name, *largest, f"{gain:+z.3f}"])
    print_table(["task", "largest importance", "with damping=0", "gain in R²"], rows)


def baselines():
    means = score_on_causes({}, "fixate-1").set_index("model")
    factors = score_on_causes({}, "fixate-1", by_factor=True)
    r2 = factors.pivot(index="factor", columns="model", values="r2")
    tables = [
        r2.loc[factors["factor"].unique(), means.index],
        means[["informativeness", "disentanglement", "completeness"]].T,
    ]
    rows = [
        [name, *(f"{value:z.2f}" for value in values)]
        for table in tables
        for name, values in table.iterrows()
    ]
    print_table(["score", *means.index], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("what", nargs="?", choices=["speed", "stability", "baselines"])
    add("--peer-factors", type=int, default=N_FACTORS, help="time fewer, and scale up")
    add("--peer-shuffles", type=int, default=N_SHUFFLES, help="likewise")
    args = parser.parse_args()
    if args.what == "baselines":
        baselines()
    elif args.what == "stability":
        stability()
    else:
        speed(args.peer_factors, args.peer_shuffles)
