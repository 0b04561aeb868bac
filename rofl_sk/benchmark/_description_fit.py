"""Fit a parametric MT cell and its temporal kernel, and estimate their covariance."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from rofl_sk.benchmark._description import Motion, Parameters

N_BLOCKS = 40  # stretches of the recording, whose errors count as independent
_MAX_STEPS, _SETTLED = 25, 0.5  # in χ², where one standard error is 1
_FURTHEST = 3.0  # from the prior's mean, in its SDs
_LONGEST_STEP = 0.7  # likewise
_LEAST_PEDESTAL = -0.8  # at -1 the preferred motion would not excite


class Target(NamedTuple):
    """What one neuron's description is fitted to, with a row for each bin."""

    values: np.ndarray
    sources: np.ndarray  # the frame at each lag, or -1 before the trial's start
    nuisances: np.ndarray  # a constant, the covariates and the spike history
    noise: float  # the share of the responses' variance that no model explains

    def take(self, rows: np.ndarray | slice) -> "Target":
        """Keep some of the bins."""
        return Target(
            self.values[rows], self.sources[rows], self.nuisances[rows], self.noise
        )


class Fit(NamedTuple):
    """A description at its best kernel, on a scale where the noise has variance 1."""

    parameters: np.ndarray
    kernel: np.ndarray
    signal: np.ndarray  # what the stimulus explains in each bin
    residuals: np.ndarray
    jacobian: np.ndarray  # of the signal, in the parameters and then the kernel
    precision: np.ndarray  # of their prior
    gradient: np.ndarray  # of the log posterior
    cost: float
    frames: np.ndarray  # each bin's frame at the first lag

    @property
    def hessian(self) -> np.ndarray:
        """The Gauss-Newton curvature of the log posterior."""
        return self.jacobian.T @ self.jacobian + np.diag(self.precision)

    def covariances(self) -> list[np.ndarray]:
        """Return the posterior's, and sandwich estimates over times and over stimuli.

        The first holds when there are few bins. The second allows for slow noise, and
        the third for a misfit that every repeat of a stimulus shares.
        """
        posterior = np.linalg.inv(self.hessian)
        scores, found = self.jacobian * self.residuals[:, None], [posterior]
        for rows in scores, scores[np.argsort(self.frames, kind="stable")]:
            sums = _sum_blocks(rows)
            spread = sums.T @ sums + np.diag(self.precision)
            found.append(posterior @ spread @ posterior)
        return found

    def chi_squared(self) -> float:
        """Return the evidence that the stimulus matters, allowing for slow noise."""
        power = self.signal @ self.signal
        spread = np.sum(_sum_blocks(self.signal * self.residuals) ** 2)
        return float(power**2 / max(power, spread, 1e-300))


def _sum_blocks(values: np.ndarray) -> np.ndarray:
    starts = np.unique(np.arange(N_BLOCKS) * len(values) // N_BLOCKS)
    return np.add.reduceat(values, starts)


class _Problem:
    """Variable projection: the kernel and the nuisances are solved in closed form."""

    def __init__(self, motion: Motion, target: Target) -> None:
        self.motion, (self.mean, self.sd) = motion, motion.prior()
        used = np.zeros(len(motion.cos) + 1, bool)
        used[target.sources] = used[-1] = True
        self.frames = np.flatnonzero(used)[:-1]
        self.sources = (np.cumsum(used) - 1)[target.sources]
        self.basis, self.noise = orth(target.nuisances), target.noise
        self.values = target.values / (target.values.std() * target.noise**0.5 or 1)
        self.values = self._without_nuisances(self.values)

    def _without_nuisances(self, columns: np.ndarray) -> np.ndarray:
        return columns - self.basis @ (self.basis.T @ columns)

    def at(self, parameters: np.ndarray) -> Fit:
        drive = self.motion.drive(parameters, self.frames)
        drive = np.pad(drive.T, [(0, 1), (0, 0)]) / (drive[0].std() or 1)
        lagged = self._without_nuisances(drive[self.sources, 0])
        # The prior lets each lag alone explain all of the response.
        precision = np.r_[self.sd**-2, np.full(lagged.shape[1], self.noise)]
        gram = lagged.T @ lagged + self.noise * np.eye(lagged.shape[1])
        kernel = np.linalg.solve(gram, lagged.T @ self.values)
        slopes = self._without_nuisances(kernel @ drive[:, 1:][self.sources])
        signal = lagged @ kernel
        # The drive is standardised, so only the kernel can change the signal's scale.
        slopes -= np.outer(signal, signal @ slopes / (signal @ signal or 1))
        residuals, jacobian = self.values - signal, np.hstack([slopes, lagged])
        offsets = np.r_[parameters - self.mean, kernel]
        gradient = residuals @ jacobian - precision * offsets
        cost = residuals @ residuals + precision @ offsets**2
        return Fit(
            parameters,
            kernel,
            signal,
            residuals,
            jacobian,
            precision,
            gradient,
            cost,
            self.sources[:, 0],
        )


def best_start(motion: Motion, target: Target, starts: np.ndarray) -> np.ndarray:
    """Return the row of `starts` that fits best."""
    fits = map(_Problem(motion, target).at, starts)
    return min(fits, key=lambda fit: fit.cost).parameters


def fit_description(motion: Motion, target: Target, start: np.ndarray) -> Fit:
    """Take Levenberg-Marquardt steps from `start`, until they gain little."""
    problem, n = _Problem(motion, target), len(start)
    low, high = problem.mean + np.outer([-_FURTHEST, _FURTHEST], problem.sd)
    low[Parameters._fields.index("pedestal")] = _LEAST_PEDESTAL
    fit, damping = problem.at(start), 0.0
    for _ in range(_MAX_STEPS):
        damped = fit.hessian + np.diag(damping * fit.precision)
        step = np.linalg.solve(damped, fit.gradient)
        if step @ fit.gradient < _SETTLED:
            break
        if np.abs(step[:n] / problem.sd).max() < _LONGEST_STEP:
            tried = problem.at(np.clip(fit.parameters + step[:n], low, high))
            if tried.cost < fit.cost:
                fit, damping = tried, damping / 4
                continue
        damping = max(5 * damping, 2.0)
    return fit
