"""Simulated cells with local receptive fields, and the flow that they watch.

Flow is in deg/s here, on 17 × 17 pixels that span ±15°.
"""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

from benchmarks.cells._mt_cells import X, Y

N_FIELDS, N_CELLS = 3_000, 40


def smooth_fields(rng):
    """Noise smoothed over 3.75°, with an SD near 8 deg/s that varies by field."""
    noise = rng.standard_normal((N_FIELDS, 2, 29, 29), np.float32)
    flow = gaussian_filter(noise, 2, axes=(2, 3))[..., 6:-6, 6:-6].reshape(N_FIELDS, -1)
    return 8 * flow / flow.std() * rng.lognormal(0, 0.5, (N_FIELDS, 1))


def _pool(x, y, sigma):
    return softmax(-((X - x) ** 2 + (Y - y) ** 2) / (2 * sigma**2))


def _tuning(flow, rng):
    """Return each pixel's von Mises tuning to direction, times a log-Gaussian."""
    vx, vy = np.hsplit(flow, 2)
    turn = np.cos(np.arctan2(vy, vx) - rng.uniform(0, 2 * np.pi)) - 1
    ratio = np.log((np.hypot(vx, vy) + 0.3) / (2 ** rng.uniform(2, 5) + 0.3))
    return np.exp(rng.uniform(1.5, 4) * turn - (ratio / rng.uniform(0.8, 1.4)) ** 2 / 2)


def round_surround(flow, x, y, sigma, rng):
    tuned = _tuning(flow, rng)
    center, surround = tuned @ _pool(x, y, sigma), tuned @ _pool(x, y, 3 * sigma)
    return center / (1 + rng.uniform() * surround / (0.25 + center))


def one_sided_surround(flow, x, y, sigma, rng):
    """Motion of the preferred kind on one flank is subtracted."""
    tuned, side = _tuning(flow, rng), 2 * sigma * np.exp(2j * np.pi * rng.uniform())
    flank = _pool(x + side.real, y + side.imag, sigma)
    return np.maximum(tuned @ (_pool(x, y, sigma) - rng.uniform(0.5, 1) * flank), 0)


def expansion(flow, x, y, sigma, rng):
    """A rectified and saturating match to outward flow about the field's centre."""
    template = (_pool(x, y, 1.5 * sigma) * [X - x, Y - y]).ravel()
    match = flow @ template
    return np.tanh(np.maximum(match, 0) / (rng.uniform(1, 3) * match.std()))


KINDS = {
    "MT": round_surround,
    "one-sided": one_sided_surround,
    "expansion": expansion,
}


def rates_of(kind, flow, rng):
    """Return the mean counts (n_fields, N_CELLS), which reach about ten."""
    fields = rng.uniform([-9, -9, 2], [9, 9, 4], (N_CELLS, 3))
    drives = np.transpose([KINDS[kind](flow, *field, rng) for field in fields])
    return 0.3 + 10 * drives / drives.max(axis=0)
