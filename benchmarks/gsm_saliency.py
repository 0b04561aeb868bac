"""Score saliency_map on human fixations, and on displays of bars.

    python benchmarks/gsm_saliency.py [OSIE] [--half {design,test}]

OSIE is a folder with images/NUMBER.jpg and fixations.csv, whose columns include image,
order, x and y (pixels from the top left, from 1). Without it, fetch_osie gets them. The
map was designed on the odd-numbered images, and the even-numbered ones test it.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _table import print_table
from scipy.ndimage import gaussian_filter, map_coordinates, uniform_filter
from skimage.color import rgb2gray
from skimage.io import imread
from sklearn.metrics import roc_auc_score

from rofl_sk.datasets import fetch_osie
from rofl_sk.gsm import V1Transformer, bar_display, saliency_map
from rofl_sk.gsm._resampling import resize
from rofl_sk.gsm._saliency import map_responses


def energy(outputs):
    """The length of each centre pair of filter outputs, with no mixture."""
    return np.hypot(outputs[:, 0:8:2], outputs[:, 1:8:2])


def spectral_residual(image, blur=0.04):
    """Hou and Zhang (2007), 64 pixels wide; `blur` is a fraction of the width."""
    shape = round(64 * image.shape[0] / image.shape[1]), 64
    spectrum = np.fft.fft2(resize(rgb2gray(image), shape))
    amplitude = np.log(np.abs(spectrum) + 1e-12)
    residual = amplitude - uniform_filter(amplitude, 3, mode="wrap")
    power = np.abs(np.fft.ifft2(np.exp(residual + 1j * np.angle(spectrum)))) ** 2
    return resize(gaussian_filter(power, 64 * blur), image.shape[:2])


def shuffled_aucs(make_map, images, fixations):
    """Each image's ROC area for its own fixations against those on the others."""
    places = fixations[["y", "x"]].to_numpy().T - 1
    return np.array(
        [
            roc_auc_score(
                fixations["image"] == number,
                map_coordinates(make_map(image), places, order=1, mode="nearest"),
            )
            for number, image in images.items()
        ]
    )


def read_half(folder, half, n_images=None):
    """Return that half's images by their numbers, and the fixations on them."""
    osie = None if folder else fetch_osie()
    fixations = osie.fixations if osie else pd.read_csv(folder / "fixations.csv")
    fixations = fixations.query("order > 0")
    fixations = fixations[fixations["image"] % 2 == (half == "design")]
    numbers = fixations["image"].unique()[:n_images]
    read = osie.images.get if osie else lambda n: imread(folder / f"images/{n}.jpg")
    return {n: read(n) for n in numbers}, fixations


def photographs(images, fixations):
    score = partial(shuffled_aucs, images=images, fixations=fixations)
    no_surround = V1Transformer.from_pretrained("none")._respond
    scores = {
        "saliency_map": score(saliency_map),
        'the same with surround="none"': score(
            partial(map_responses, respond=no_surround)
        ),
        "the same with no mixture": score(partial(map_responses, respond=energy)),
    }
    blurred = {
        b: score(partial(spectral_residual, blur=b))
        for b in (0.02, 0.03, 0.04, 0.05, 0.06)
    }
    best = max(blurred, key=lambda blur: blurred[blur].mean())
    scores[f"spectral residual, blur {best}"] = blurred[best]
    rows = []
    for name, aucs in scores.items():
        lead = scores["saliency_map"] - aucs
        error = lead.std(ddof=1) / np.sqrt(len(lead))
        behind = (
            f"{lead.mean():.3f} ± {error:.3f}",
            f"{(lead > 0).sum()} of {len(lead)}",
        )
        rows.append([name, f"{aucs.mean():.3f}", *(behind if lead.any() else ("", ""))])
    print_table(["map", "shuffled AUC", "behind by", "behind on"], rows)


def displays():
    """The mean saliency on the target's bars over that on the other bars."""
    rows, columns = np.indices((11, 11))
    odd, row = (rows == 5) & (columns == 5), rows == 5
    cases = {
        "odd bar": (90 * odd, odd),
        "odd diagonal bar": (45 + 90 * odd, odd),
        "texture border": (90 * (columns > 5), (columns == 5) | (columns == 6)),
        "collinear row": (90 * row, row),
        "side-by-side row": (90 * ~row, row),
        "collinear row among random bars": (
            np.where(row, 90, np.random.default_rng(0).uniform(0, 180, row.shape)),
            row,
        ),
    }
    table, spacings = [], (6, 12, 48)
    for name, (orientations, target) in cases.items():
        table.append([name])
        for spacing in spacings:
            display = bar_display(
                orientations, spacing=spacing, length=spacing * 5 / 6, width=spacing / 6
            )
            on_target = np.kron(target, np.ones((spacing, spacing))) * display
            ratios = [
                np.average(saliency, weights=on_target)
                / np.average(saliency, weights=display - on_target)
                for saliency in (saliency_map(display), map_responses(display, energy))
            ]
            table[-1].append("{:.1f} ({:.1f})".format(*ratios))
    print("with the mixture (and with none), for bars this many pixels apart")
    print_table(["display", *map(str, spacings)], table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--half", choices=["design", "test"], default="test")
    arguments = parser.parse_args()
    photographs(*read_half(arguments.folder, arguments.half))
    displays()
