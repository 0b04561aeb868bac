"""The receptive field and the phase sensitivity that best explain a neuron's counts."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import least_squares, nnls
from scipy.special import kl_div
from sklearn.base import BaseEstimator, RegressorMixin

from rofl_sk.gsm._counts import LEAST_BASELINE, Counts
from rofl_sk.gsm._field_view import MAX_SHIFT, MAX_ZOOM, FieldView

# Changes of the geometry, and then of the phase, that matter about equally.
_UNITS = np.array([1, 1, 0.15, 0.15, 10, 1])
_DIFFERENCE = 0.02  # of those: well above the rounding of single precision
_LONGEST = 2.3  # wavelength, over the model's
_SOFTENING = 0.05  # of the mean count; added to counts and rates, so that weights exist
_CLEAR = 30  # a fall in scaled deviance that eight more numbers rarely give by chance
_N_STARTS, _N_PHASES, _N_REWEIGHTS, _MAX_STEPS = 3, 12, 3, 25


class Cell(NamedTuple):
    """A neuron's mean count: ``weights @ (1, length, on, off)`` of its estimates."""

    geometry: np.ndarray  # as for `FieldView`
    phase: float  # in radians: the direction along which `on` and `off` are rectified
    weights: np.ndarray
    deviance: float

    def predict(self, view: FieldView) -> np.ndarray:
        """Return the mean count for each image."""
        return self.weights @ _terms(view.estimates(*self.geometry), self.phase)

    @property
    def gain(self) -> float:
        """Spikes for each unit of response at the preferred phase, once `tidied`."""
        return self.weights[1] + self.weights[2]

    def tidied(self) -> Self:
        """Return the same cell with an orientation below 180, and `on` the larger."""
        half_turns, orientation = divmod(self.geometry[4], 180)
        phase, weights = self.phase * (-1) ** int(half_turns), self.weights
        if weights[3] > weights[2]:
            phase, weights = phase + np.pi, weights[[0, 1, 3, 2]]
        geometry = np.r_[self.geometry[:4], orientation]
        return self._replace(geometry=geometry, phase=phase, weights=weights)


def _terms(estimates: np.ndarray, phase: float) -> np.ndarray:
    """Return a constant, a complex cell and two opposite simple cells, (4, n)."""
    along = (estimates * np.exp(-1j * phase)).real
    terms = np.ones(len(along)), np.abs(estimates), along.clip(0), (-along).clip(0)
    return np.array(terms)


class _Problem:
    """One neuron's counts, on the images for which it has any."""

    def __init__(self, view: FieldView, counts: Counts) -> None:
        self.view, self.seen = view, np.flatnonzero(counts.repeats)
        self.means, self.repeats = (part[self.seen] for part in counts)
        self.level = np.average(self.means, weights=self.repeats)
        self._estimates = lru_cache(2)(view.estimates)

    def solve(
        self, geometry: np.ndarray, phase: float | None
    ) -> tuple[Cell, np.ndarray]:
        """Fit the weights, and return the cell and its deviance residuals.

        With no `phase`, it is a complex cell.
        """
        terms = _terms(self._estimates(*geometry)[self.seen], phase or 0.0)
        terms[2:] *= phase is not None
        floor, soft = LEAST_BASELINE * self.level, _SOFTENING * self.level
        rates = np.full(len(self.seen), self.level)
        for _ in range(_N_REWEIGHTS):
            roots = np.sqrt(self.repeats / (rates + soft))
            weights = nnls((terms * roots).T, (self.means - floor) * roots)[0]
            weights[0] += floor
            rates = weights @ terms
        deviances = 2 * self.repeats * kl_div(self.means + soft, rates + soft).clip(0)
        cell = Cell(geometry, phase or 0.0, weights, deviances.sum())
        return cell, np.sign(self.means - rates) * np.sqrt(deviances)

    def start(self, *geometries: np.ndarray) -> Cell:
        """Return the best of `geometries` and the survey's best, at its best phase."""
        grid, rough = self.view.survey
        rough = rough[:, self.seen] - rough[:, self.seen].mean(axis=1, keepdims=True)
        departures = (self.means - self.means.mean()).astype(np.float32)
        fits = rough @ departures / (np.linalg.norm(rough, axis=1) + 1e-30)
        candidates = [*geometries, *grid[np.argsort(-fits)[:_N_STARTS]]]
        best = _best([self.solve(geometry, None)[0] for geometry in candidates])
        phases = np.arange(_N_PHASES) * np.pi / _N_PHASES
        return _best([self.solve(best.geometry, phase)[0] for phase in phases])

    def refine(self, start: Cell) -> Cell:
        """Descend from a cell by Gauss-Newton steps."""
        wavelength, origin = self.view.model.filters.wavelength, start.geometry
        shortest = (2 + (wavelength - 2) / 3) / wavelength  # stripes need 2 pixels
        high = np.array([MAX_SHIFT, MAX_SHIFT, *np.log([MAX_ZOOM, _LONGEST]), np.inf])
        low = np.r_[-high[:3], np.log(shortest), -np.inf]
        origin = origin.clip(low + 1e-6, high - 1e-6)
        across = np.cos(np.radians(origin[4])), np.sin(np.radians(origin[4]))
        frequency = 2 * np.pi / wavelength / np.exp(origin[2] + origin[3])

        def solve(step: np.ndarray) -> tuple[Cell, np.ndarray]:
            change = step * _UNITS
            # The stripes stay in place as the field moves, which removes a ridge.
            phase = start.phase + change[5] + frequency * (change[:2] @ across)
            return self.solve(origin + change[:5], phase)

        def jacobian(step: np.ndarray) -> np.ndarray:
            here, columns = solve(step)[1], []
            for move in np.eye(len(step))[::-1]:  # first, those that keep the patches
                columns.append(solve(step + _DIFFERENCE * move)[1] - here)
            return np.transpose(columns[::-1]) / _DIFFERENCE

        found = least_squares(
            lambda step: solve(step)[1],
            np.zeros(len(_UNITS)),
            jacobian,
            (np.c_[[low - origin, high - origin], [-np.inf, np.inf]]) / _UNITS,
            ftol=0.5 / len(self.seen),  # about half a unit of deviance
            xtol=1e-3,
            gtol=None,
            max_nfev=_MAX_STEPS,
        )
        return solve(found.x)[0]


def _best(cells: list[Cell]) -> Cell:
    return min(cells, key=lambda cell: cell.deviance)


def fit_cell(view: FieldView, counts: Counts) -> Cell:
    """Fit a neuron. One whose counts never vary has only a baseline, or NaN."""
    means = counts.means[counts.repeats > 0]
    if not len(means) or not np.ptp(means):
        weights = np.eye(4)[0] * (means[0] if len(means) else np.nan)
        return Cell(np.zeros(5), 0.0, weights, np.nan)
    problem = _Problem(view, counts)
    return problem.refine(problem.start()).tidied()


def best_if_misplaced(
    views: Sequence[FieldView], counts: Counts, winner: int, orientation: float
) -> int:
    """Return which model is best once the field is free, if that clearly fits better.

    Otherwise return `winner`, whose fitted `orientation` is in degrees.
    """
    problem, given = _Problem(views[winner], counts), np.r_[np.zeros(4), orientation]
    found = problem.refine(problem.start(given))
    gain = problem.solve(given, None)[0].deviance - found.deviance
    if gain <= _CLEAR * found.deviance / len(problem.seen):
        return winner
    deviances = np.full(len(views), found.deviance)
    for number in set(range(len(views))) - {winner}:
        rival = _Problem(views[number], counts)
        cell = rival.solve(found.geometry, found.phase)[0]
        is_close = 0 < cell.deviance - found.deviance < gain
        deviances[number] = (rival.refine(cell) if is_close else cell).deviance
    return int(deviances.argmin())


class CellReadOut(RegressorMixin, BaseEstimator):
    """`fit_cell` as a regressor, whose one feature is an image's position in `view`."""

    likelihood = "poisson"

    def __init__(self, view: FieldView) -> None:
        self.view = view

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.view)  # the folds share the images

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        images = X[:, 0].astype(np.intp)
        repeats = np.bincount(images)
        counts = Counts(np.bincount(images, y) / repeats.clip(1), repeats)
        self.cell_ = fit_cell(self.view, counts)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.cell_.predict(self.view)[X[:, 0].astype(np.intp)]
