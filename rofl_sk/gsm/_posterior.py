"""Exact draws from a mixture's posterior over its Gaussian variables."""

import numpy as np
from sklearn.utils import gen_batches

from rofl_sk._memory import check_memory
from rofl_sk._validation import check_number
from rofl_sk.gsm._distribution import Parameters, e_step, invert_all
from rofl_sk.gsm._layout import Layout

_DRAWS_PER_BATCH = 2**16


def draw_mixers(lam: np.ndarray, n: int, rng: np.random.RandomState) -> np.ndarray:
    """Draw v given x once for each energy in `lam`, for a group of `n` outputs.

    v² is generalised inverse Gaussian, but SciPy draws that in a Python loop over the
    energies. The density of u = log(v² / peak) is log-concave, so it lies below an
    exponential beyond any u at which it has fallen by 1 nat. That bound is the proposal
    of a rejection sampler.
    """
    order = 1 - n / 2
    larger = (np.hypot(order, lam) + abs(order)) / 2
    smaller = lam**2 / 4 / larger
    above, below = (larger, smaller) if order > 0 else (smaller, larger)

    def fall(u: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        with np.errstate(over="ignore"):
            return above[rows] * (np.expm1(u) - u) + below[rows] * (np.expm1(-u) + u)

    edges = np.array([[-1], [1]]) / np.sqrt(1 + above + below)
    while (is_near := fall(edges) < 1).any():
        edges[is_near] *= 1.5
    drawn, waiting = np.empty(len(lam)), np.arange(len(lam))
    while len(waiting):
        left, right = edges[:, waiting]
        side, part, place = rng.random_sample((3, len(waiting)))
        in_tail = part < 1 / (1 + np.e)
        distance = np.where(in_tail, 1 - np.log1p(-place), place)
        u = distance * np.where(side * (right - left) < right, right, left)
        drawn[waiting] = u
        excess = fall(u, waiting) - in_tail * distance
        waiting = waiting[excess > rng.standard_exponential(len(waiting))]
    return np.sqrt(2 * above * np.exp(drawn))


def draw_gaussians(
    X: np.ndarray,
    layout: Layout,
    parameters: Parameters,
    n_columns: int,
    n_samples: int,
    rng: np.random.RandomState,
) -> np.ndarray:
    """Draw g = x / v for the first columns: (n_samples, n_rows, n_columns)."""
    n_samples = check_number(n_samples, "n_samples", 1, integer=True)
    n_bytes = 16.0 * n_samples * len(X) * n_columns
    check_memory(n_bytes, f"{n_samples:,} samples", "Draw fewer at a time.")
    precisions = invert_all(layout, parameters)
    draws = np.tile(X[:, :n_columns].astype(np.float64), (n_samples, 1, 1))
    for rows in gen_batches(len(X), _DRAWS_PER_BATCH // n_samples + 1):
        found = e_step(
            X[rows].astype(np.float64), layout, parameters.weights, precisions
        )
        chance = rng.random_sample((n_samples, 1, len(found.log_likelihood)))
        components = (chance >= found.posterior.cumsum(axis=0)[:-1]).sum(axis=1)
        for columns, lam, present in zip(
            layout.columns, found.energies, layout.members.T, strict=True
        ):
            if len(wanted := columns[columns < n_columns]):
                sample, row = np.nonzero(present[components])
                mixers = draw_mixers(lam[row], len(columns), rng)[:, None]
                draws[sample[:, None], rows.start + row[:, None], wanted] /= mixers
    return draws
