"""Time the mixture against its published solver and GaussianMixture, and its uses.

python -m benchmarks.gsm.speed FOLDER_OF_PHOTOGRAPHS [solvers] [cycle] [scale] [job]
"""

import argparse
import tracemalloc
import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from benchmarks._timing import best_seconds
from rofl_sk.datasets import sample_patches
from rofl_sk.gsm import CenterSurroundFilters, GSMMixture, V1Transformer, saliency_map


def responses(folder, n_rows):
    """Filter outputs, drawn 25,000 patches at a time."""
    filters = CenterSurroundFilters()
    return np.concatenate(
        [
            filters.fit_transform(sample_patches(folder, 25_000, random_state=seed))
            for seed in range(n_rows // 25_000)
        ]
    )


def seconds(model, R):
    return best_seconds(partial(model.fit, R), repeats=1)


def solvers(folder):
    """How much sooner the default solver passes the final likelihood of cg."""
    R = responses(folder, 25_000)
    for symmetry in (None, "rotation"):
        published = GSMMixture(symmetry=symmetry, solver="cg", random_state=0)
        slow = seconds(published, R)
        default = GSMMixture(symmetry=symmetry, tol=1e-6, random_state=0).fit(R)
        passed = np.flatnonzero(default.lower_bounds_ >= published.lower_bound_)
        print(
            f"symmetry={symmetry}: cg ends at {published.lower_bound_:.4f} nats after "
            f"{published.n_iter_} cycles, {slow:.1f} s; the default ends at "
            f"{default.lower_bound_:.4f}"
        )
        if len(passed):
            fast = seconds(default.set_params(max_iter=passed[0] + 1), R)
            print(
                f"  and passes cg after {default.n_iter_} cycles, {fast:.2f} s: "
                f"{slow / fast:.1f} times sooner"
            )


def cycle(folder):
    """A cycle's cost, extrapolations included, in iterations of GaussianMixture."""
    R = responses(folder, 25_000)
    models = [
        GSMMixture(tol=0, random_state=0),
        GaussianMixture(5, tol=0, init_params="random_from_data", random_state=0),
    ]
    for n_threads in (1, 2):
        with threadpool_limits(n_threads):
            times = [
                [
                    [seconds(m.set_params(max_iter=n), R) for n in (1, 13)]
                    for m in models
                ]
                for _ in range(3)
            ]
        ours, theirs = np.diff(np.min(times, axis=0)).ravel() / 12
        print(
            f"{n_threads} thread(s): a cycle takes {1e3 * ours:.0f} ms, an iteration "
            f"of GaussianMixture {1e3 * theirs:.0f} ms: ratio {ours / theirs:.2f}"
        )


def scale(folder):
    """Time and extra memory of four cycles, and at ten times the rows."""
    R = responses(folder, 250_000)
    model = GSMMixture(tol=0, max_iter=4, random_state=0)
    for n_rows in (25_000, 250_000):
        elapsed = best_seconds(partial(model.fit, R[:n_rows]), repeats=2)
        tracemalloc.start()
        model.fit(R[:n_rows])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"{n_rows:,} rows: {elapsed:.2f} s, {1e6 * elapsed / n_rows:.1f} µs a row, "
            f"extra memory {peak / 1e6:.0f} MB for data of "
            f"{R[:n_rows].nbytes / 1e6:.0f} MB"
        )


def job(folder):
    """A V1Transformer's fit, and saliency maps of colour pictures."""
    patches = sample_patches(folder, 25_000, random_state=0)
    fit = partial(V1Transformer(random_state=0).fit, patches)
    print(f"V1Transformer on 25,000 patches: {best_seconds(fit):.2f} s")
    for shape in [(600, 800, 3), (1900, 2530, 3)]:
        image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        elapsed = best_seconds(partial(saliency_map, image))
        print(f"saliency_map of {shape}: {elapsed:.2f} s")


if __name__ == "__main__":
    parts = {"solvers": solvers, "cycle": cycle, "scale": scale, "job": job}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for part in arguments.parts:
        parts[part](arguments.folder)
