"""The two ways to update one free covariance, given the responsibilities."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from rofl_sk.gsm._batches import Batches
from rofl_sk.gsm._density import energy, invert, log_density_and_weight
from rofl_sk.gsm._layout import Tie

_JITTER = 1e-13  # relative to the diagonal
_MAX_EXPANSION = 100.0
_MAX_CG_STEPS = 50


class Group(NamedTuple):
    """A group's data, with the responsibility that its covariance has for each row."""

    batches: Batches
    columns: np.ndarray  # (n,)
    noise: np.ndarray  # (n,)
    responsibility: np.ndarray  # (n_samples,)


def scatter(x: np.ndarray, weight: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return Σ weight (x x' + noise), the data's term in S8-S10. Overwrites `x`."""
    x *= np.sqrt(weight)[:, None]
    # Unlike np.dot, the @ operator holds the GIL when its result is small.
    return np.dot(x.T, x) + np.diag(noise * weight.sum())


def objective_and_gradient(
    group: Group, covariance: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return a group's term of S3, and its gradient in the inverse of C (S8-S10)."""
    precision = invert(covariance, group.noise)

    def sums(rows: slice, x: np.ndarray) -> list[np.ndarray]:
        share = group.responsibility[rows]
        log_density, weight = log_density_and_weight(
            energy(x, precision), len(covariance), precision.half_log_det
        )
        return [share @ log_density, scatter(x, share * weight, group.noise)]

    objective, scattered = group.batches.sum(sums, group.columns)
    return objective, (group.responsibility.sum() * covariance - scattered) / 2


def jitter(covariance: np.ndarray) -> np.ndarray:
    """Undo the round-off that could make a covariance asymmetric or indefinite."""
    return (covariance + covariance.T) / 2 + np.diag(_JITTER * np.diag(covariance))


def expanded_step(tie: Tie, covariance: np.ndarray, update: np.ndarray) -> np.ndarray:
    """Return the tie's covariances after a parameter-expanded fixed-point step.

    The zero of S8 is `update`, Σ r w x x' / Σ r. Expansion multiplies it by the mean
    of E[v² | x] / 2. As E[v² | x] = λ² w - (n - 2), that mean is a trace.
    """
    trace = np.trace(np.linalg.solve(covariance, update))
    expansion = (trace - len(update) + 2) / 2
    update = update * np.clip(expansion, 1 / _MAX_EXPANSION, _MAX_EXPANSION)
    return np.array([jitter(matrix) for matrix in tie.spread(update)])


def conjugate_gradient_step(
    tie: Tie, groups: list[Group], covariance: np.ndarray
) -> np.ndarray:
    """Return the tie's covariances that maximise S3, by conjugate gradient.

    The inverse of C is written as (F A)(F A)', with F its present factor. The search
    over A starts at the identity, keeps C positive, and ignores the data's units.
    """
    factor = invert(covariance, groups[0].noise).factor
    total = sum(group.responsibility.sum() for group in groups)

    def covariances(root: np.ndarray) -> np.ndarray:
        inverses = [jitter(inverse) for inverse in tie.spread(root @ root.T)]
        roots = np.linalg.inv(np.linalg.cholesky(inverses))
        return np.array([jitter(matrix) for matrix in roots.mT @ roots])

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        root = factor @ flat.reshape(factor.shape)
        values, gradients = zip(
            *map(objective_and_gradient, groups, covariances(root)), strict=True
        )
        gradient = 2 * factor.T @ tie.pool(np.array(gradients)) @ root
        return -sum(values) / total, -gradient.ravel() / total

    start = np.eye(len(factor)).ravel()
    options = {"maxiter": _MAX_CG_STEPS}
    best = minimize(loss, start, jac=True, method="CG", options=options).x
    return covariances(factor @ best.reshape(factor.shape))
