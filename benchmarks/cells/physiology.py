"""Table the shipped models and the baselines beside the monkey's MSTd and MT.

Usage: python -m benchmarks.cells.physiology DATA_FOLDER [--shipped NAME ...]

The method is in docs/guide/physiology.rst and docs/measurements/physiology.rst.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks._table import print_table
from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.baselines import MotionEnergy
from rofl_sk.benchmark import score_on_physiology
from rofl_sk.datasets import load_deangelis_mt
from rofl_sk.vae.training._callbacks import ACTIVE_KL

SIZE, FOV = 17, 45
SIDE, FRAME_RATE, N_FRAMES = 3 * SIZE, 15, 11  # of the clips for motion energy
N_DOTS, N_PATTERNS, N_CLIPS_AT_ONCE = 300, 4, 90
ROWS = {  # the label and the format of each statistic
    "translation_lateral": ("translation: lateral", ".0%"),
    "translation_fore_aft": ("translation: fore-aft", ".0%"),
    "translation_vertical": ("translation: vertical", ".0%"),
    "rotation_yaw": ("rotation: yaw", ".0%"),
    "rotation_pitch": ("rotation: pitch", ".0%"),
    "rotation_roll": ("rotation: roll", ".0%"),
    "hti": ("HTI, mean", ".2f"),
    "hti_sd": ("HTI, SD", ".2f"),
    "hti_raw": ("HTI, raw", ".2f"),
    "focus_error_x": ("focus error, x (°)", ".1f"),
    "focus_error_y": ("focus error, y (°)", ".1f"),
    "spiral_gaussian": ("spiral: Gaussian", ".0%"),
    "spiral_width": ("spiral: σ (°)", ".0f"),
    "speed_log_gaussian": ("speed: log-Gaussian", ".0%"),
    "speed_preferred": ("speed: preferred (°/s)", ".1f"),
    "speed_width": ("speed: σ", ".2f"),
    "speed_slow": ("speed: below 1°/s", ".0%"),
    "speed_fast": ("speed: above 24°/s", ".0%"),
}


def dot_clips(X, dots):
    """Return clips (n, frames, side, side) of dots that follow their cells' flow."""
    pixels_per_radian = np.degrees(3 * (SIZE - 1) / (2 * FOV))
    column, row = (dots // 3).astype(int)
    velocities = X.reshape(-1, 1, 2, SIZE, SIZE)[..., row, column] * pixels_per_radian
    times = (np.arange(N_FRAMES) - N_FRAMES // 2) / FRAME_RATE
    places = dots + velocities * times[:, None, None]
    # A dot is shared among four pixels, so that it moves smoothly.
    x, y = np.moveaxis(places - 0.5, 2, 0)
    starts = SIDE * np.arange(len(X) * N_FRAMES).reshape(-1, N_FRAMES, 1)
    clips = 0
    for i, j in np.ndindex(2, 2):
        row, column = np.floor(y).astype(int) + i, np.floor(x).astype(int) + j
        share = (1 - np.abs(y - row)) * (1 - np.abs(x - column))
        pixels = SIDE * (starts + row % SIDE) + column % SIDE
        clips += np.bincount(pixels.ravel(), share.ravel(), starts.size * SIDE**2)
    return np.minimum(clips, 1).reshape(-1, N_FRAMES, SIDE, SIDE)[:, :, ::-1]


def motion_energy(X):
    """Show each field as clips of dots, and average the energy at their middles."""
    patterns = np.random.default_rng(0).uniform(0, SIDE, (N_PATTERNS, 2, N_DOTS))
    model = MotionEnergy(
        frame_rate=FRAME_RATE, resolution=SIDE, spatial_frequencies=(2, 4, 8), verbose=0
    ).fit(np.zeros((1, SIDE, SIDE)))

    def energy(rows, dots):
        frames = dot_clips(rows, dots).reshape(-1, SIDE, SIDE)
        return np.exp(model.transform(frames)[N_FRAMES // 2 :: N_FRAMES])

    parts = np.array_split(X, len(X) // N_CLIPS_AT_ONCE + 1)
    return np.vstack([np.mean([energy(p, d) for d in patterns], axis=0) for p in parts])


def networks(names):
    """Yield each shipped model: whole, cut to its active latents, and untrained."""
    scenes, _ = ROFLGenerator(random_state=0).sample(2000)
    for name in names:
        model = CNVAETransformer.from_pretrained(name)
        active = model.latent_kl_ > ACTIVE_KL
        untrained = CNVAETransformer(
            architecture=model.architecture, max_epochs=0, random_state=0, verbose=0
        )
        yield name, model
        yield f"{name}, active", lambda X, m=model, a=active: m.transform(X)[:, a]
        yield f"{name}, untrained", untrained.fit(scenes)


def cells_of(table):
    """Format the table, with the value nearest to the monkey's in bold."""
    n_units = table.groupby("model", sort=False)["n_units"].max()
    rows = {"units": ["", *map(str, n_units)]}
    for statistic, found in table.groupby("statistic", sort=False):
        (label, style), monkey = ROWS[statistic], found["monkey"].iloc[0]
        texts = ["–" if np.isnan(v) else format(v, style) for v in found["value"]]
        ideal = 0 if statistic.startswith("focus_error") else monkey
        nearest = texts[np.nanargmin(np.abs(found["value"] - ideal))]
        texts = [f"**{text}**" if text == nearest else text for text in texts]
        rows[label] = [format(monkey, style), *texts]
    return pd.DataFrame(rows, ["monkey", *n_units.index]).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="DeAngelis's folder, or one with mt_speed/mt_speed.npz"
    )
    parser.add_argument("--shipped", nargs="+", default=["natural", "fixate-1"])
    args = parser.parse_args()

    converted = args.data / "mt_speed" / "mt_speed.npz"
    cells = load_deangelis_mt(converted if converted.exists() else args.data)
    learned = dict(networks(args.shipped))
    models = learned | {"motion energy": motion_energy}
    table = score_on_physiology(models, speed_tuning=cells.tuning, size=SIZE, fov=FOV)
    texts = cells_of(table)
    for part in texts[["monkey", *learned]], texts.drop(columns=list(learned)):
        print_table(["statistic", *part.columns], part.reset_index().to_numpy())


if __name__ == "__main__":
    main()
