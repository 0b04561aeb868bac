"""The receptive field and the phase sensitivity that best explain a neuron's counts."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls
from scipy.special import kl_div
from sklearn.base import BaseEstimator, RegressorMixin

from rofl_sk.gsm._counts import LEAST_BASELINE, Counts
from rofl_sk.gsm._field_view import (
    MAX_SHIFT,
    MAX_ZOOM,
    SPACING,
    STRETCH_STEP,
    FieldView,
)

_LONGEST = 2.3  # wavelength, over the model's
_SOFTENING = 0.05  # of the mean count; added to counts and rates, so that weights exist
_CLEAR = 30  # a fall in scaled deviance that 8 more parameters rarely give
_NEAR, _FAR = 0.75, 2.0  # in spacings: how far a node serves, and the longest step
_ENOUGH = 0.5  # a fall in scaled deviance that is not worth another move
_DAMPING = 0.003  # of a step, as a share of the geometry's mean curvature
_N_STARTS, _N_PHASES, _N_REWEIGHTS, _MAX_MOVES = 3, 4, 2, 20


class Cell(NamedTuple):
    """A fitted neuron: a baseline, a complex cell and two antiphase simple cells.

    Its mean count is ``weights @ (1, amplitude, on, off)`` of the Gaussian estimates.
    """

    geometry: np.ndarray  # as for `FieldView`
    phase: float  # in radians: the direction along which `on` and `off` are rectified
    weights: np.ndarray
    deviance: float

    def predict(self, view: FieldView) -> np.ndarray:
        """Return the mean count for each image."""
        return self.weights @ _terms(view.estimates(self.geometry), self.phase)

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
        self.soft = _SOFTENING * self.level
        wavelength = view.model.filters.wavelength
        shortest = (2 + (wavelength - 2) / 3) / wavelength  # stripes need 2 pixels
        self.high = np.r_[MAX_SHIFT, MAX_SHIFT, np.log([MAX_ZOOM, _LONGEST]), np.inf]
        self.low = np.r_[-self.high[:3], np.log(shortest), -np.inf]

    def _weigh(self, terms: np.ndarray) -> np.ndarray:
        """Return the terms' weights, by reweighted least squares."""
        floor, rates = LEAST_BASELINE * self.level, self.level
        for _ in range(_N_REWEIGHTS):
            roots = np.sqrt(self.repeats / (rates + self.soft))
            weights = nnls((terms * roots).T, (self.means - floor) * roots)[0]
            weights[0] += floor
            rates = weights @ terms
        return weights

    def solve(self, geometry: np.ndarray, phase: float | None) -> Cell:
        """Fit the weights. With no `phase`, it is a complex cell."""
        terms = _terms(self.view.estimates(geometry)[self.seen], phase or 0.0)
        terms[2:] *= phase is not None
        weights = self._weigh(terms)
        misfits = kl_div(self.means + self.soft, weights @ terms + self.soft).clip(0)
        return Cell(geometry, phase or 0.0, weights, 2 * self.repeats @ misfits)

    def start(self, *geometries: np.ndarray) -> Cell:
        """Return the best of `geometries` and of a coarse grid, at its best phase."""
        grid, rough = self.view.survey
        rough = rough[:, self.seen] - rough[:, self.seen].mean(axis=1, keepdims=True)
        departures = (self.means - self.means.mean()).astype(np.float32)
        fits = rough @ departures / (np.linalg.norm(rough, axis=1) + 1e-30)
        candidates = [*geometries, *grid[np.argsort(-fits)[:_N_STARTS]]]
        best = _best([self.solve(geometry, None) for geometry in candidates])
        phases = np.arange(_N_PHASES) * np.pi / _N_PHASES
        return _best([self.solve(best.geometry, phase) for phase in phases])

    def refine(self, cell: Cell) -> Cell:
        """Lower the deviance by Gauss-Newton steps, with a nearby node's Jacobian."""
        node = self._nearest_node(cell.geometry)
        for _ in range(_MAX_MOVES):
            if _is_far(cell.geometry, node):
                node = self._nearest_node(cell.geometry)
            aim, phase, promised = self._aim(cell, node)
            enough = _ENOUGH * cell.deviance / len(self.seen)
            if promised <= enough:
                break
            places = [aim, (aim + cell.geometry) / 2]
            if _is_far(aim, cell.geometry):
                places.insert(0, self._nearest_node(aim))  # other folds come here too
            turns = self.view.phase_slopes(cell.geometry)
            for place in places:
                excess = math.remainder(place[3], STRETCH_STEP)
                place[2:4] += excess, -excess  # the period stays
                found = self.solve(place, phase + turns @ (place - cell.geometry))
                if found.deviance < cell.deviance - enough:
                    break
            else:
                break
            cell = found
        return cell

    def _nearest_node(self, geometry: np.ndarray) -> np.ndarray:
        low, high = np.ceil(self.low / SPACING), np.floor(self.high / SPACING)
        return SPACING * (geometry / SPACING).round().clip(low, high)

    def _aim(self, cell: Cell, node: np.ndarray) -> tuple[np.ndarray, float, float]:
        """Take a Gauss-Newton step, as if the estimates were linear in the geometry.

        Return the geometry, the phase where `cell` is, and the fall in deviance.
        """
        estimates, weights = self.view.estimates(cell.geometry)[self.seen], cell.weights
        turn = self.view.phase_slopes(node) @ (cell.geometry - node)
        slopes = self.view.slopes(node)[:, self.seen] * np.exp(1j * turn)
        terms = _terms(estimates, cell.phase)
        rates = weights @ terms
        # The rate changes by the real part of this times the estimate's change.
        pull = weights[1] * np.exp(-1j * np.angle(estimates))
        pull += weights[2:] * (1, -1) @ (terms[2:] > 0) * np.exp(-1j * cell.phase)
        columns = np.vstack(
            [(pull * slopes).real, (pull * estimates).imag, terms[weights > 0]]
        )
        # Hold a parameter at its bound if the step would cross it.
        precisions = self.repeats / (rates + self.soft)
        descent = columns @ (precisions * (self.means - rates))
        room = np.where(
            descent[:5] > 0, self.high - cell.geometry, cell.geometry - self.low
        )
        columns[:5][room < STRETCH_STEP] = descent[:5][room < STRETCH_STEP] = 0
        curvature = columns * precisions @ columns.T
        curvature[:6, :6] += _DAMPING * np.diag(curvature)[:5].mean() * np.eye(6)
        step = np.linalg.lstsq(curvature, descent)[0]
        step /= max(1, abs(step[:5]).max() / _FAR)
        aim = (cell.geometry + step[:5] * SPACING).clip(self.low, self.high)
        return aim, cell.phase + step[5], step @ descent


def _is_far(geometry: np.ndarray, other: np.ndarray) -> bool:
    return bool((abs(geometry - other) > _NEAR * SPACING).any())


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
    """Return the best model after refitting the receptive field, by its index.

    That is `winner`, the best at the given field, unless the refit clearly lowers its
    deviance. `orientation` is the winner's, in degrees.
    """
    problem, given = _Problem(views[winner], counts), np.r_[np.zeros(4), orientation]
    found = problem.refine(problem.start(given))
    gain = problem.solve(given, None).deviance - found.deviance
    if gain <= _CLEAR * found.deviance / len(problem.seen):
        return winner
    deviances = np.full(len(views), found.deviance)
    for number in set(range(len(views))) - {winner}:
        rival = _Problem(views[number], counts)
        cell = rival.solve(found.geometry, found.phase)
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
