"""Initial parameters of a fit: from the data's moments, or from an earlier fit."""

import numpy as np

from rofl_sk.gsm._batches import Batches
from rofl_sk.gsm._distribution import Parameters
from rofl_sk.gsm._layout import Layout
from rofl_sk.gsm._m_step import jitter


def second_moment(batches: Batches) -> np.ndarray:
    """Return the mean of x x' over rows, in float64."""
    (total,) = batches.sum(lambda _, x: [x.T @ x])
    return total / len(batches.X)


def noise_variance(moment: np.ndarray, layout: Layout, fraction: float) -> np.ndarray:
    """Return `fraction` of each column's mean square, equal among tied columns."""
    power = np.diag(moment).copy()
    power[power == 0] = power.max() or 1.0
    for tie in layout.ties:
        columns = np.array([layout.columns[group] for group in tie.groups])
        pooled = tie.pool(np.array([np.diag(power[c]) for c in columns])) / len(columns)
        power[columns] = np.diagonal(tie.spread(pooled), axis1=1, axis2=2)
    return fraction * power


def initialize(
    moment: np.ndarray, layout: Layout, noise: np.ndarray, rng: np.random.RandomState
) -> Parameters:
    """Start from equal priors and the data's moments, each scaled at random."""
    moment = (moment + np.diag(noise)) / 2  # E[v²] = 2
    covariances: dict[int, np.ndarray] = {}
    for tie in layout.ties:
        blocks = [moment[np.ix_(*[layout.columns[g]] * 2)] for g in tie.groups]
        pooled = tie.pool(np.array(blocks)) / len(blocks) * rng.lognormal(sigma=0.25)
        covariances.update(
            zip(tie.groups, map(jitter, tie.spread(pooled)), strict=True)
        )
    weights = np.full(len(layout.members), 1 / len(layout.members))
    return Parameters(weights, [covariances[g] for g in sorted(covariances)], noise)


def carry_over(
    old: Parameters, layout: Layout, noise: np.ndarray, growth: float
) -> Parameters:
    """Rescale an earlier fit to new rows, whose columns have this `noise` variance.

    `growth` is the new `reg_covar` over the old one. The rest of the change in a
    column's noise is the change in its mean square.
    """
    unit = np.sqrt(noise / growth / old.noise)
    added = noise * max(1 - 1 / growth, 0) / 2
    covariances = [
        covariance * np.outer(unit[columns], unit[columns]) + np.diag(added[columns])
        for covariance, columns in zip(old.covariances, layout.columns, strict=True)
    ]
    return Parameters(old.weights, covariances, noise)
