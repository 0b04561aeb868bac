"""SQUAREM extrapolation, which speeds up the ECM."""

import numpy as np
from scipy.special import softmax

from rofl_sk.gsm._distribution import Parameters
from rofl_sk.gsm._layout import Layout
from rofl_sk.gsm._m_step import jitter

_MAX_JUMP = 1.0  # the most that an extrapolation changes the logarithm of a parameter
_TINY = np.finfo(float).tiny


def _logarithms(parameters: Parameters, layout: Layout) -> list[np.ndarray]:
    """Map parameters to coordinates that have no units and no constraints."""
    logarithms = [np.log(np.maximum(parameters.weights, _TINY))]
    for covariance, columns in zip(parameters.covariances, layout.columns, strict=True):
        unit = np.sqrt(parameters.noise[columns])
        values, vectors = np.linalg.eigh(covariance / np.outer(unit, unit))
        logarithms.append(vectors * np.log(np.maximum(values, _TINY)) @ vectors.T)
    return logarithms


def _exponentials(
    logarithms: list[np.ndarray], layout: Layout, noise: np.ndarray
) -> Parameters:
    covariances = []
    for logarithm, columns in zip(logarithms[1:], layout.columns, strict=True):
        values, vectors = np.linalg.eigh(logarithm)
        root = np.sqrt(noise[columns, None]) * vectors * np.exp(values / 2)
        covariances.append(jitter(root @ root.T))
    return Parameters(softmax(logarithms[0]), covariances, noise)


def extrapolate(path: list[Parameters], layout: Layout) -> Parameters:
    """Extrapolate from three successive iterates (SQUAREM)."""
    first, second, third = (_logarithms(parameters, layout) for parameters in path)
    steps = [b - a for a, b in zip(first, second, strict=True)]
    bends = [c - 2 * b + a for a, b, c in zip(first, second, third, strict=True)]
    usage = path[-1].weights @ layout.members  # a rare covariance counts for little
    step, bend = (usage @ [np.sum(m**2) for m in part[1:]] for part in (steps, bends))
    length = max(np.sqrt(step / bend), 1.0) if bend else 1.0
    jumps = [
        2 * (length - 1) * s + (length**2 - 1) * b
        for s, b in zip(steps, bends, strict=True)
    ]
    shrink = _MAX_JUMP / max(_MAX_JUMP, *(np.abs(jump).max() for jump in jumps))
    guess = [start + shrink * jump for start, jump in zip(third, jumps, strict=True)]
    return _exponentials(guess, layout, path[0].noise)
