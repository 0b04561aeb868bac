"""Sweep VideoFlow's default settings over gratings, plaids, dots and Gabors.

Usage: python -m benchmarks.flow.video_stimuli [--cases N] [--seed S]

The method is in docs/measurements/video.rst.
"""

import argparse
import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy import fft
from tqdm import tqdm

from benchmarks._table import print_table
from rofl_sk.flow import VideoFlow

SIDE, RATE, PIXELS_PER_DEGREE, TOLERANCE = 800, 60, 20, 0.15
FREQUENCIES = [0.1, 0.25, 0.5, 1, 2, 4, 8]  # c/deg
DETAIL = {
    "sine grating": FREQUENCIES,
    "square grating": FREQUENCIES[:5],
    "plaid": FREQUENCIES,
    "dots": [0.1, 0.2, 0.5],  # their diameter in degrees
    "Gabor": FREQUENCIES[:5],
}
SPEEDS = [1, 2, 4, 8, 12, 24, 48, 64]  # deg/s
APERTURES = [3, 5, 10, 20, np.inf]  # their diameter in degrees

X = (np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2) / PIXELS_PER_DEGREE
Y = -X[:, None]


def grating(frequency, direction, distance, is_square=False):
    along = X * np.float32(np.cos(direction)) + Y * np.float32(np.sin(direction))
    wave = np.sin(np.float32(2 * np.pi * frequency) * (along - np.float32(distance)))
    if is_square:  # with edges one pixel wide
        return np.clip(wave * PIXELS_PER_DEGREE / (np.pi * frequency), -1, 1)
    return wave


def dots(diameter, direction, distances, rng):
    """Yield dots on black, 0.3 to 3 to a square degree, at fractional positions."""
    density = np.exp(rng.uniform(np.log(0.3), np.log(3))) / PIXELS_PER_DEGREE**2
    spectrum = fft.rfft2(rng.random((SIDE, SIDE)) < density)
    fy, fx = fft.fftfreq(SIDE)[:, None], fft.rfftfreq(SIDE)
    sd = diameter * PIXELS_PER_DEGREE / 2.355  # the diameter is at half the height
    spectrum *= 2 * np.pi * sd**2 * np.exp(-2 * (np.pi * sd) ** 2 * (fx**2 + fy**2))
    cycles = (fx * np.cos(direction) - fy * np.sin(direction)) * PIXELS_PER_DEGREE
    for distance in distances:
        picture = fft.irfft2(spectrum * np.exp(-2j * np.pi * cycles * distance))
        yield 2 * picture.clip(0, 1) - 1


def movie(kind, detail, speed, aperture, direction, rng):
    """Return two frames of bytes."""
    distances = rng.uniform(0, 10) + np.arange(2) * speed / RATE
    if kind == "dots":
        pictures = dots(detail, direction, distances, rng)
    elif kind == "plaid":
        half = np.radians(rng.choice([30, 45, 60, 67.5]))
        pictures = (
            sum(grating(detail, direction + a, d * np.cos(half)) for a in (-half, half))
            / 2
            for d in distances
        )
    else:
        is_square = kind == "square grating"
        pictures = (grating(detail, direction, d, is_square) for d in distances)
    inside, background = np.hypot(X, Y) < aperture / 2, -(kind == "dots")
    if kind == "Gabor":  # the aperture spans four standard deviations
        pictures = [p * np.exp(-8 * (X**2 + Y**2) / aperture**2) for p in pictures]
    else:
        pictures = [np.where(inside, picture, background) for picture in pictures]
    return np.rint(127.5 + 127.5 * np.array(pictures)).astype(np.uint8)


def measure(kind, detail, speed, aperture, rng):
    """Return the error in the cells inside the aperture, and whether it warned."""
    direction = np.radians(rng.choice([45, 7.5]) * rng.integers(48))
    frames = movie(kind, detail, speed, aperture, direction, rng)
    if np.array_equal(*frames):  # no edge or dot is in the aperture
        return np.nan, False
    with warnings.catch_warnings(record=True, action="always") as caught:
        rows = VideoFlow(frame_rate=RATE, verbose=0).transform(frames)
    field = np.degrees(rows[1]).reshape(2, 17, 17)
    corners = np.abs(np.linspace(-15, 15, 17)) + 15 / 16
    inside = np.hypot(corners, corners[:, None]) < aperture / 2
    true = speed * np.array([[np.cos(direction)], [np.sin(direction)]])
    return np.hypot(*(field[:, inside] - true)).mean() / speed, bool(caught)


def sweep(n_cases, seed):
    cases = [
        (kind, *values)
        for kind, details in DETAIL.items()
        for values in product(details, SPEEDS, APERTURES)
        # Past half a cycle a frame, the frames are those of another, slower motion.
        if kind == "dots" or values[0] * values[1] < RATE / 2
    ]
    order = np.random.default_rng(seed).permutation(len(cases))[:n_cases]
    rows = [
        (*cases[i], *measure(*cases[i], np.random.default_rng([seed, i])))
        for i in tqdm(sorted(order), disable=None)
    ]
    names = ["kind", "detail", "speed", "aperture", "error", "warned"]
    return pd.DataFrame(rows, columns=names).dropna()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, help="run only so many, drawn at random")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    results = sweep(args.cases, args.seed)
    results["wrong"] = ~results.warned & (results.error > TOLERANCE)
    rows = []
    for (kind, detail), part in results.groupby(["kind", "detail"], sort=False):
        quiet = part.error[~part.warned]
        errors = [f"{e:.0%}" if len(quiet) else "–" for e in quiet.quantile([0.5, 1])]
        counts = map(str, [len(part), part.warned.sum(), part.wrong.sum()])
        rows.append([kind, f"{detail:g}", *counts, *errors])
    print_table(["", "detail", "cases", "warn", "wrong", "median", "worst"], rows)
    if results.wrong.any():
        print(results[results.wrong].round(2).to_string())


if __name__ == "__main__":
    main()
