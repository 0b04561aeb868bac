"""Measure the surrounds of V1Transformer against what is known of V1.

    python -m benchmarks.gsm.surrounds FOLDER [FOLDER ...] [--parts PART [PART ...]]

Each folder holds photographs. The parts are tuning, free, index, natural, recovery,
fields and speed.
"""

import argparse
import time
import warnings
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks._table import print_table
from rofl_sk.benchmark import score_surrounds
from rofl_sk.datasets import sample_patches
from rofl_sk.gsm import (
    V1Regressor,
    V1Transformer,
    natural_suppression,
    size_tuning,
    surround_orientation_tuning,
)
from rofl_sk.gsm._distribution import infer_rows
from rofl_sk.gsm._ecm import Settings, fit_mixture
from rofl_sk.gsm._filters import make_kernels
from rofl_sk.gsm._layout import neuron_rows
from rofl_sk.gsm._resampling import crop_field
from rofl_sk.gsm._surrounds import surround_layout

KINDS = ["binary", "flexible", "shared", "none"]
ANGLES = range(0, 91, 15)
MACAQUE = [66, 44, 38, 23, 16, 3]  # cells in bins of 0.2 (Cavanaugh et al., 2002)


@cache
def fit(folder, surround="binary", wavelength=3.5):
    patches = sample_patches(folder, 10_000, random_state=0)
    return V1Transformer(surround, wavelength=wavelength, random_state=0).fit(patches)


def span(values):
    return f"{np.min(values):z.2f} to {np.max(values):z.2f}"


def tuning(folders):
    """Suppression as an annulus turns, over photographs, wavelengths and centres."""
    rows = []
    for kind in "binary", "flexible":
        settings = product(folders, np.arange(3.5, 6.1, 0.5))
        models = [fit(folder, kind, length) for folder, length in settings]
        for contrast in (0.5, 0.2, 1.0) if kind == "binary" else (0.5,):
            curves = np.array(
                [
                    surround_orientation_tuning(
                        model, ANGLES, [contrast], diameter=diameter
                    )["suppression"]
                    for model in models
                    for diameter in (8, 9, 10, 11)
                ]
            )
            spans = [span(curves[:, i]) for i in (0, 2, 3, 6)]
            rows.append([kind, str(contrast), *spans, f"{np.diff(curves).max():.2f}"])
    print_table(
        ["surround", "contrast", "0°", "30°", "45°", "90°", "largest rise"], rows
    )


def free(folders):
    """The binary mixture as it is fitted, and with all three covariances free."""
    rows = []
    for folder in folders:
        patches = sample_patches(folder, 3000, random_state=0)
        model = V1Transformer(random_state=0).fit(patches)
        X = neuron_rows(model.filters_.transform(patches), 24)
        layout = surround_layout("binary", 2)
        settings = Settings(reg_covar=model.reg_covar, random_state=0)
        fits = {
            "tied": model._parameters(),
            "free": fit_mixture(X, layout, settings).parameters,
        }
        for name, parameters in fits.items():
            model.weights_, model.covariances_, model.noise_variance_ = parameters
            nats = infer_rows(X, layout, parameters).log_likelihood.mean()
            joint, center, _ = parameters.covariances
            table = surround_orientation_tuning(model, [0, 30, 90])
            figures = nats, center[0, 0] / joint[0, 0], *table["suppression"]
            rows.append([folder.name, name, *map("{:z.2f}".format, figures)])
    print_table(["photographs", "fit", "nats", "scale", "0°", "30°", "90°"], rows)


def index(folders):
    """The suppression index: the fall from the peak of size tuning to a full field."""
    edges, rows = np.arange(0, 1.3, 0.2), []
    samples = [sample_patches(folder, 3000, random_state=0) for folder in folders]
    for kind in KINDS:
        indices = []
        for patches, wavelength in product(samples, (3.5, 4.5, 6)):
            model = V1Transformer(kind, wavelength=wavelength, random_state=0)
            table = size_tuning(model.fit(patches), [*range(1, 21), 30], [0.1, 0.5, 1])
            curves = table.groupby("contrast")["response"]
            indices.extend(1 - curves.last() / curves.max())
        counts = np.histogram(indices, edges)[0]
        rows.append([kind, f"{np.mean(indices):.2f}", span(indices), *map(str, counts)])
    mean = np.average(edges[:-1] + 0.1, weights=MACAQUE)
    rows.append(["macaque V1", f"{mean:.2f}", "0 to 1.2", *map(str, MACAQUE)])
    print_table(["surround", "mean", "range", *map("{:.1f}".format, edges[:-1])], rows)


def natural(folders):
    """Suppression by homogeneous and heterogeneous natural surrounds."""
    rows = []
    for folder in folders:
        files = tuple(sorted(folder.iterdir()))
        patches = sample_patches(files[1::2], 40_000, random_state=1)
        models = {kind: fit(files[::2], kind) for kind in KINDS[:3]}
        for kind, model in models.items():
            table = natural_suppression(model, patches, judge=models["binary"])
            matched = table.query("matched").groupby("homogeneous")["suppression"]
            own, foreign = table[["suppression", "foreign_suppression"]].mean()
            figures = map("{:z.2f}".format, [*matched.mean()[::-1], own, foreign])
            rows.append([folder.name, kind, *figures])
        print(f"{folder.name}: {matched.size()[True]} matched pairs")
    header = ["homogeneous", "heterogeneous", "own", "foreign"]
    print_table(["photographs", "surround", *header], rows)


def recovery(folders, n_neurons=10):
    """How often the true kind of surround has the best held-out score."""
    rng = np.random.default_rng(0)
    images = sample_patches(folders[0], 10_000, random_state=1)
    angles = rng.uniform(0, 180, (len(KINDS), n_neurons))
    responses = np.hstack(
        [
            fit(folders[0], k).respond(images, a)
            for k, a in zip(KINDS, angles, strict=True)
        ]
    )
    counts = rng.poisson(0.5 + 4.5 * responses / responses.mean(axis=0))
    truth = np.repeat(KINDS, n_neurons)
    rows = []
    for n in (100, 1000, 3000, 10_000):
        table = score_surrounds(images[:n], counts[:n], pixels_per_degree=9, verbose=0)
        rows.append([f"{n:,}"])
        wins = [
            table.pivot(index="neuron", columns="model", values=score).idxmax(axis=1)
            for score in ("r", "bits_per_spike")
        ]
        for kind in KINDS:
            rows[-1].append(
                " / ".join(str((w[truth == kind] == kind).sum()) for w in wins)
            )
        fits = table[table["model"] == truth[table["neuron"]]].sort_values("neuron")
        errors = np.abs((fits["orientation"] - angles.ravel() + 90) % 180 - 90)
        rows[-1].append(f"{errors.median():.1f}°")
    print(f"wins among {n_neurons} neurons of each kind, by r / by bits per spike")
    print_table(["images", *KINDS, "orientation error"], rows)


def simulate(folder, images, error, rng, n_neurons):
    """Counts of each kind of neuron, with one error in the field that is given."""
    responses = []
    for kind in KINDS:
        model = fit(folder, kind, 5 if error == "period" else 3.5)
        for _ in range(n_neurons):
            angle, turn = rng.uniform(0, 180), rng.uniform(0, 2 * np.pi)
            shift = 3 * (error == "place") * np.array([np.cos(turn), np.sin(turn)])
            field = np.r_[shift, 12 if error == "size" else 9]
            patches = crop_field(images[..., None], field, 3.5)
            response = model.respond(patches, [angle])[:, 0]
            if error == "simple":
                even, odd = np.einsum(
                    "kij,nij->kn", make_kernels(2, 3.5, angle, 2), patches
                )
                response *= np.cos(np.arctan2(odd, even) - turn).clip(0)
            responses.append(response / response.mean())
    return rng.poisson(0.5 + 9.5 * np.transpose(responses))


def fields(folders, n_neurons=8):
    """How often the true kind wins when the given receptive field is wrong."""
    images = sample_patches(folders[0], 2000, size=41, random_state=1)
    rng, truth, rows = np.random.default_rng(0), np.repeat(KINDS, n_neurons), []
    for error in "none", "place", "size", "period", "simple":
        counts = simulate(folders[0], images, error, rng, n_neurons)
        winners, n_warned = [], 0
        for column in counts.T:
            with warnings.catch_warnings(record=True, action="always") as caught:
                winners.extend(best_kinds(images, column, False))
            n_warned += any("small shift" in str(w.message) for w in caught)
        rows.append([error, str(np.sum(truth == winners)), str(n_warned)])
        if error == "none":
            rows[-1] += ["", ""]
            continue
        wins = truth == best_kinds(images, counts, True)
        by_kind = wins.reshape(len(KINDS), -1).sum(axis=1)
        rows[-1] += [str(wins.sum()), " / ".join(map(str, by_kind))]
    print(f"of {len(truth)} neurons")
    print_table(["error", "given", "warned", "fitted", " / ".join(KINDS)], rows)


def best_kinds(images, counts, fits_field):
    table = score_surrounds(
        images, counts, pixels_per_degree=9, fit_receptive_field=fits_field, verbose=0
    )
    return table["model"][table.groupby("neuron")["bits_per_spike"].idxmax()].tolist()


def speed(folders):
    """CPU time for 100 neurons and 1,000 images."""
    images = sample_patches(folders[0], 1000, size=41, random_state=1)
    counts = simulate(folders[0], images, "none", np.random.default_rng(0), 25)
    given = {"pixels_per_degree": 9, "verbose": 0}
    regressor = V1Regressor(fit_receptive_field=True, **given)
    rng = np.random.default_rng(1)
    apart = simulate(folders[0], images, "place", rng, 5), rng.normal(0, 0.01, (20, 2))
    jobs = {
        "score_surrounds": lambda: score_surrounds(images, counts, **given),
        "V1Regressor, fitting the fields": lambda: regressor.fit(images, counts),
        "score_surrounds, fitting the fields": lambda: score_surrounds(
            images, counts, fit_receptive_field=True, **given
        ),
        "the same for 20 neurons, each with its own misplaced field": lambda: (
            score_surrounds(
                images, apart[0], origin=apart[1], fit_receptive_field=True, **given
            )
        ),
    }
    for name, job in jobs.items():
        start = time.process_time()
        job()
        print(f"{name}: {time.process_time() - start:.0f} s")


if __name__ == "__main__":
    jobs = tuning, free, index, natural, recovery, fields, speed
    parts = {part.__name__: part for part in jobs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.folders)
