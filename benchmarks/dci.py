"""Time DCIScorer beside permutation_importance, or score the raw-pixel baseline.

The method is in docs/measurements/dci.rst.
"""

import argparse
import time
import timeit

import numpy as np
from sklearn.decomposition import PCA
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

from rofl_sk import DCIScorer, ROFLGenerator

N_ROWS, N_LATENTS, N_FACTORS = 10_000, 420, 11


def make_code():
    """Return latents and factors to fit, and as many to evaluate."""
    rng = np.random.default_rng(0)
    G = rng.normal(size=(2 * N_ROWS, N_FACTORS))
    mixing = rng.normal(size=(N_FACTORS, N_LATENTS))
    mixing *= rng.random(mixing.shape) < 0.02
    Z = (G @ mixing + rng.normal(size=(2 * N_ROWS, N_LATENTS))).astype(np.float32)
    return (Z[:N_ROWS], G[:N_ROWS]), (Z[N_ROWS:], G[N_ROWS:])


def shuffle_each_factor(train, test, n_factors):
    """Call permutation_importance with its defaults, once for each factor."""
    columns = []
    for j in range(n_factors):
        probe = LinearRegression().fit(train[0], train[1][:, j])
        shuffles = permutation_importance(probe, test[0], test[1][:, j], random_state=j)
        columns.append(shuffles.importances_mean)
    return np.column_stack(columns)


def shuffle_all_factors(train, test, n_factors):
    """Call it once, with a scorer that reports every factor."""

    def r2(probe, Z, G):
        return dict(enumerate(r2_score(G, probe.predict(Z), multioutput="raw_values")))

    probe = LinearRegression().fit(*train)
    shuffles = permutation_importance(probe, *test, scoring=r2, random_state=0)
    return np.column_stack([shuffles[j].importances_mean for j in range(n_factors)])


def speed(n_timed):
    train, test = make_code()

    def ours():
        return DCIScorer().fit(*train).evaluate(*test).importances

    seconds, exact = min(timeit.repeat(ours, number=1, repeat=3)), ours()
    print(f"DCIScorer: {seconds:.3f} s; largest importance {exact.max():.2f}")
    for peer, n in (shuffle_each_factor, n_timed), (shuffle_all_factors, N_FACTORS):
        start = time.perf_counter()
        shuffled = peer(train, test, n)
        elapsed = (time.perf_counter() - start) * N_FACTORS / n
        error = abs(shuffled.clip(0) - exact[:, :n]).max()
        print(
            f"{peer.__name__}, {n} of {N_FACTORS} timed: {elapsed:.1f} s for all, "
            f"ratio {elapsed / seconds:,.0f}; largest difference {error:.4f}",
            flush=True,
        )
    print("target: a ratio of at least 500")


def baselines(n_scenes):
    generator = ROFLGenerator(random_state=0)
    X, y = generator.sample(2 * n_scenes)
    pca = PCA(420, svd_solver="covariance_eigh").fit(X[:n_scenes])
    for name, Z in {"raw pixels": X, "PCA": pca.transform(X)}.items():
        scorer = DCIScorer().fit(Z[:n_scenes], y[:n_scenes])
        result = scorer.evaluate(Z[n_scenes:], y[n_scenes:])
        print(name, result, result.r2.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="?", choices=["speed", "baselines"])
    parser.add_argument(
        "--peer-factors",
        type=int,
        default=N_FACTORS,
        help="time the per-factor peer on this many factors, and scale up",
    )
    args = parser.parse_args()
    if args.what == "baselines":
        baselines(75_000)
    else:
        speed(args.peer_factors)
