"""Score saliency_map on human fixations, and on displays of bars.

    python -m benchmarks.gsm.saliency [OSIE] [--half {design,test}]

OSIE is a folder with images/NUMBER.jpg and fixations.csv, whose columns include image,
order, x and y (pixels from the top left, from 1). Without it, fetch_osie gets them. The
map was designed on the odd-numbered images, and the even-numbered ones test it.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter, uniform_filter
from skimage.color import rgb2gray
from skimage.io import imread

from benchmarks._table import print_table
from rofl_sk.datasets import fetch_osie
from rofl_sk.gsm import V1Transformer, bar_display, saliency_map
from rofl_sk.gsm._resampling import resize
from rofl_sk.gsm._saliency import map_responses
from rofl_sk.metrics import score_fixations

shipped = V1Transformer.from_pretrained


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


def score(make_map, images, fixations):
    """Each image's scores; the fixations on all the others are its negatives."""
    maps = {number: make_map(image) for number, image in images.items()}
    return score_fixations(maps, fixations, blur=24, first_pixel=1)


def without_mixture(image):
    return map_responses(image, shipped("none")._neuron_model(), energy)


def with_larger_scales(image, surround):
    """Filter the picture at three more sizes, down to 16."""
    model = shipped(surround)._neuron_model()
    sizes = dict.fromkeys(252 * 2 ** (-np.arange(9) / 2), 1)
    return map_responses(image, model, model.respond, sizes)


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
    maps = {"saliency_map": saliency_map}
    maps['model="none"'] = partial(saliency_map, model="none")
    for strength in 0.25, 0.5, 2:
        model = shipped("binary").set_params(surround_strength=strength)
        maps[f"surround_strength={strength}"] = partial(saliency_map, model=model)
    for surround in "binary", "none":
        maps[f"larger scales, {surround}"] = partial(
            with_larger_scales, surround=surround
        )
    maps["no mixture"] = without_mixture
    scores = {name: score(f, images, fixations) for name, f in maps.items()}
    blurred = {
        b: score(partial(spectral_residual, blur=b), images, fixations)
        for b in (0.02, 0.03, 0.04, 0.05, 0.06)
    }
    best = max(blurred, key=lambda blur: blurred[blur]["shuffled_auc"].mean())
    scores[f"spectral residual, blur {best}"] = blurred[best]
    rows = []
    for name, table in scores.items():
        lead = (scores["saliency_map"] - table)["shuffled_auc"]
        behind = f"{lead.mean():z.3f} ± {lead.sem():.3f}" if lead.any() else ""
        means = table[["shuffled_auc", "auc", "nss", "cc"]].mean().map("{:.3f}".format)
        rows.append([name, means.iloc[0], behind, *means.iloc[1:]])
    print_table(["map", "shuffled AUC", "behind by", "AUC", "NSS", "CC"], rows)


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
    makers = saliency_map, partial(saliency_map, model="none"), without_mixture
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
                for saliency in (f(display) for f in makers)
            ]
            table[-1].append(" / ".join(map("{:.1f}".format, ratios)))
    print("binary / no surround / no mixture, for bars this many pixels apart")
    print_table(["display", *map(str, spacings)], table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--half", choices=["design", "test"], default="test")
    arguments = parser.parse_args()
    photographs(*read_half(arguments.folder, arguments.half))
    displays()
