"""Measure GSMMixture as a model of photographs and of V1.

    python -m benchmarks.gsm.v1 FOLDER_OF_PHOTOGRAPHS [statistics] [effects] [causes]

It also uses the CC0 and public-domain photographs bundled with scikit-image.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import kurtosis, multivariate_normal
from skimage import data
from sklearn.mixture import GaussianMixture

from benchmarks._table import print_table
from rofl_sk.datasets import sample_patches
from rofl_sk.gsm import (
    CenterSurroundFilters,
    GSMMixture,
    ModelNeurons,
    V1Transformer,
    annulus,
    bar_saliency,
    equalize_contrast,
    grating,
    size_tuning,
    surround_orientation_tuning,
    surround_position_tuning,
)

TEXTURES = [data.grass(), data.gravel(), data.chelsea()]  # the shipped model's
OBJECTS = [data.camera(), data.astronaut(), data.coffee()]


def responses(images, n_patches, seed, wavelength=3.5):
    """Filter outputs without the flat patches, at which a GSM's density is infinite."""
    patches = sample_patches(images, n_patches, random_state=seed)
    R = CenterSurroundFilters(wavelength=wavelength).fit_transform(patches)
    return R[np.abs(R[:, :8]).max(axis=1) > 1e-9]


def fit(R, **settings):
    return GSMMixture(**{"symmetry": "rotation", "random_state": 0, **settings}).fit(R)


def figure_1(values):
    """Kurtosis of the vertical even centre, and its bow-tie with the 8 like it."""
    bowties = np.corrcoef(np.abs(values[:, [0, *range(8, 24, 2)]].T))[0, 1:]
    return {
        "kurtosis": kurtosis(values[:, 0], fisher=False),
        "bow-tie, mean": bowties.mean(),
        "bow-tie, worst": bowties.max(),
    }


def statistics(folder):
    """Figure 1 of Text S2 and the likelihood, on photographs that the fit never saw."""
    files = sorted(Path(folder).iterdir())
    shipped = GSMMixture.from_pretrained()
    for name, seen, unseen in [
        ("the folder's odd files, after its even ones", files[::2], files[1::2]),
        ("camera, astronaut and coffee, after the textures", TEXTURES, OBJECTS),
    ]:
        train, test = responses(seen, 25_000, 1), responses(unseen, 25_000, 2)
        models = {
            "one shared mixer": fit(train, mixer="shared", symmetry=None),
            "mixture": fit(train, symmetry=None),
            "mixture, rotation": fit(train),
            "shipped": shipped,
        }
        gaussian = multivariate_normal(train.mean(axis=0), np.cov(train.T))
        gaussians = GaussianMixture(5, reg_covar=1e-9, random_state=0).fit(train)
        rows = {
            "Gaussian": {"nats": gaussian.logpdf(test).mean(), **figure_1(test)},
            "GaussianMixture(5)": {"nats": gaussians.score(test)},
        }
        for label, model in models.items():
            estimates = model.estimate_gaussians(test)
            rows[label] = {"nats": model.score(test), **figure_1(estimates)}
        print(f"\n{name}\n{pd.DataFrame(rows).T.round(2)}")


def pop_out(neurons, odd=0, **settings):
    """An odd bar's saliency over that of its eight orthogonal neighbours."""
    orientations = np.full((11, 11), odd + 90)
    orientations[5, 5] = odd
    bars = bar_saliency(neurons, orientations, **settings)[4:7, 4:7]
    return bars[1, 1] / np.delete(bars, 4).mean()


def suppression(experiment, neurons, levels, contrast=0.5, *args, **settings):
    return experiment(neurons, levels, [contrast], *args, **settings)["suppression"]


def measure_effects(neurons):
    """Each experiment's figures, for one model."""
    ring = partial(suppression, surround_orientation_tuning, neurons)
    flank = partial(suppression, surround_position_tuning, neurons)
    sizes = size_tuning(neurons, np.arange(1, 21.5, 0.5), [0.02, 0.2, 1.0])
    curves = sizes.pivot(index="diameter", columns="contrast", values="response")
    sharing = sizes.groupby("diameter")["coassignment"]
    border = bar_saliency(neurons, 90 * (np.indices((11, 14))[1] >= 7))[5]
    row = np.indices((13, 13))[0] == 6
    rows = [bar_saliency(neurons, 90 * bars)[:, 6] for bars in (row, ~row)]
    return {
        "fall from the peak; contrast 0.02, 0.2, 1": 1 - curves.iloc[-1] / curves.max(),
        "diameter of the peak; the same": curves.idxmax(),
        "co-assignment at 5 pixels; the same": sharing.get_group(5),
        "co-assignment at 7 pixels; the same": sharing.get_group(7),
        "annulus at 0°, 90°": ring([0, 90]),
        "annulus at 30°, 45°, 60°": ring([30, 45, 60]),
        "annulus at 0°, 90°; centre of 8 pixels": ring([0, 90], diameter=8),
        "annulus of contrast 0.02, 0.1, 1": [ring([0], 0.5, c) for c in (0.02, 0.1, 1)],
        "collinear flankers of 0.02, 0.5; centre of 0.05": [
            flank([0], 0.05, c) for c in (0.02, 0.5)
        ],
        "flankers at the ends, at the sides": flank([0, 90]),
        "odd bar; contrast 0.1, 0.5, 1": [
            pop_out(neurons, contrast=c) for c in (0.1, 0.5, 1)
        ],
        "odd bar; diagonal, 2 wide, 8 apart": [
            pop_out(neurons, odd=45),
            pop_out(neurons, width=2),
            pop_out(neurons, spacing=8, length=7, width=2),
        ],
        "row of bars; collinear, side by side": [bars[6] / bars[3] for bars in rows],
        "texture border; its two sides": border[[6, 7]] / border[[3, 10]],
    }


def effects(folder):
    """The shipped models in each experiment."""
    models = ModelNeurons(GSMMixture.from_pretrained()), V1Transformer.from_pretrained()
    found = [measure_effects(model) for model in models]
    rows = [
        [name, *(", ".join(map("{:.2f}".format, np.ravel(f[name]))) for f in found)]
        for name in found[0]
    ]
    print_table(["experiment", "five components", "binary"], rows)


def causes(folder):
    """Tuned suppression and pop-out, as the filters and the training rows change."""
    images = {"textures": TEXTURES, "objects": OBJECTS, "folder": folder}
    images["all six"] = TEXTURES + OBJECTS
    rows = {}
    for name, wavelength, keep, settings in [
        ("all six", 6.0, None, {}),
        ("all six", 6.0, None, {"n_init": 3}),
        ("all six", 6.0, None, {"reg_covar": 0.01}),
        ("all six", 6.0, 0.5, {}),
        ("all six", 3.5, None, {}),
        ("all six", 3.5, 0.5, {}),
        ("textures", 4.0, 0.5, {}),
        ("textures", 3.5, None, {}),
        ("textures", 3.5, 0.5, {}),
        ("objects", 3.5, 0.5, {}),
        ("folder", 3.5, None, {}),
        ("folder", 3.5, 0.5, {}),
        ("folder", 3.5, 0.1, {}),
    ]:
        R = responses(images[name], 20_000, 3, wavelength)
        gsm = fit(equalize_contrast(R, keep) if keep else R, **settings)
        neurons = ModelNeurons(gsm, CenterSurroundFilters(wavelength=wavelength))
        table = surround_orientation_tuning(neurons, [0, 90])
        cross = grating(9, wavelength=wavelength)
        cross += annulus(9, orientation=90, wavelength=wavelength)
        alone, joint = gsm.center_covariance_, gsm.joint_covariances_[0]
        rows[name, wavelength, str(keep), str(settings)] = {
            "independent prior": gsm.weights_[4],
            "alone / joint": alone[0, 0] / joint[0, 0],
            "joins orthogonal": neurons.coassignment([cross])[0, 2],
            "parallel": table["suppression"][0],
            "orthogonal": table["suppression"][1],
            "pop-out": pop_out(neurons),
        }
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    parts = {"statistics": statistics, "effects": effects, "causes": causes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.folder)
