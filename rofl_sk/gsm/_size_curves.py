"""Models of a cell's response to discs of grating, and their least-squares fit.

A curve's *shape* is the logarithm of three numbers: the centre's diameter, the
surround's over the centre's, and the surround's strength. A cell with no surround has
only the first.
"""

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import erf
from sklearn.utils import gen_batches

from rofl_sk.gsm._displays import grating
from rofl_sk.gsm._neuron_model import NeuronModel
from rofl_sk.gsm._posterior import draw_gaussians
from rofl_sk.gsm._v1 import V1Transformer

# The grating's contrast, as the model neuron sees it. The centre's drive is then about
# as large as the mixture's noise, so the response sums before it saturates.
_CONTRAST = 0.04
# Of the log ratio of diameters and the log strength: a grid, and a weak normal prior.
_SURROUND_GRIDS = np.linspace(0, np.log(50), 9), np.linspace(-5, 7, 15)
_PRIOR_MEAN, _PRIOR_SD = np.log([2, 2]), np.array([1.5, 2])
_N_CENTERS, _VALUES_PER_BATCH = 24, 2**15


@cache
def shipped_neuron() -> tuple[NeuronModel, np.ndarray]:
    """Return the shipped neuron with a shared mixer, and its inputs for a grating."""
    model = V1Transformer.from_pretrained("shared")._neuron_model()
    kernels = model.filters.kernels_[: model.n_inputs]
    return model, np.tensordot(kernels, grating(contrast=_CONTRAST))


def unpack(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Map shapes (n, 3 or 1) to both diameters and the strength, each (n, 1)."""
    center, *rest = np.exp(shapes.T[..., None])
    ratio, strength = rest or (1, 0 * center)
    return center, center * ratio, strength


def filter_outputs(shapes: np.ndarray, diameters: np.ndarray) -> np.ndarray:
    """Scale each group's outputs by the share of its Gaussian field that is covered."""
    center, surround, strength = unpack(shapes)
    model, full = shipped_neuron()
    drives = np.where(
        np.arange(len(full)) < model.n_center,
        -np.expm1(-((diameters / center) ** 2)).reshape(-1, 1),
        -(strength * np.expm1(-((diameters / surround) ** 2))).reshape(-1, 1),
    )
    return drives * full


def gsm_curves(shapes: np.ndarray, diameters: np.ndarray) -> np.ndarray:
    """Return the length of the posterior mean, (n_shapes, n_diameters)."""
    estimates = shipped_neuron()[0].estimate_vertical(filter_outputs(shapes, diameters))
    return np.linalg.norm(estimates, axis=1).reshape(len(shapes), -1)


def draw_gsm_curves(
    shapes: np.ndarray,
    diameters: np.ndarray,
    n_samples: int,
    rng: np.random.RandomState,
) -> np.ndarray:
    """Draw around `gsm_curves`, (n_samples, n_shapes, n_diameters)."""
    model, outputs = shipped_neuron()[0], filter_outputs(shapes, diameters)
    draws = draw_gaussians(outputs, model.layout, model.parameters, 2, n_samples, rng)
    return np.linalg.norm(draws, axis=2).reshape(len(draws), len(shapes), -1)


def ratio_of_gaussians(shapes: np.ndarray, diameters: np.ndarray) -> np.ndarray:
    """Return the curves of Cavanaugh, Bair and Movshon (2002), as `gsm_curves` does."""
    center, surround, strength = unpack(shapes)
    return erf(diameters / center) ** 2 / (
        1 + strength * erf(diameters / surround) ** 2
    )


class CurveModel(NamedTuple):
    """A model of size tuning."""

    curves: Callable[[np.ndarray, np.ndarray], np.ndarray]
    n_shape: int


FAMILIES = {
    "gsm": CurveModel(gsm_curves, 3),
    "ratio_of_gaussians": CurveModel(ratio_of_gaussians, 3),
    "no_surround": CurveModel(gsm_curves, 1),
}


def _fit_lines(
    curves: np.ndarray, means: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each curve's gain and baseline. Weights add up to 1.

    A gain is never negative. Nor is a baseline, unless some response is.
    """
    levels, level = curves @ weights, means @ weights
    departures, tiny = curves - levels[:, None], np.finfo(float).tiny
    gains = departures @ (weights * (means - level)) / (departures**2 @ weights + tiny)
    gains = gains.clip(0)
    baselines = level - gains * levels
    if means.min() < 0:
        return gains, baselines
    through_zero = curves @ (weights * means) / (curves**2 @ weights + tiny)
    return np.where(baselines < 0, through_zero, gains), baselines.clip(0)


def _residuals(
    shapes: np.ndarray, curves: np.ndarray, means: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return residuals whose least squares give the maximum a posteriori shape.

    With the noise variance profiled out, the prior multiplies the residuals. So it does
    not depend on the responses' units, and an exact fit stays exact.
    """
    gains, baselines = _fit_lines(curves, means, weights)
    errors = np.sqrt(weights) * (baselines[:, None] + gains[:, None] * curves - means)
    if shapes.shape[1] == 1:
        return errors
    surprise = np.sum(((shapes[:, 1:] - _PRIOR_MEAN) / _PRIOR_SD) ** 2, axis=1)
    return errors * np.exp(surprise / (2 * len(means)))[:, None]


class CurveFitter:
    """Fits one family to any number of cells that saw the same distinct diameters."""

    def __init__(self, family: CurveModel, diameters: np.ndarray) -> None:
        self.family, self.diameters = family, diameters
        smallest, largest = diameters[diameters > 0].min(), diameters.max()
        centers = np.linspace(np.log(smallest / 2), np.log(2 * largest), _N_CENTERS)
        self.grid = np.array(
            list(product(*[centers, *_SURROUND_GRIDS][: family.n_shape]))
        )
        batches = gen_batches(len(self.grid), _VALUES_PER_BATCH // len(diameters) + 1)
        self.curves = np.vstack(
            [family.curves(self.grid[b], diameters) for b in batches]
        )

    def fit(self, means: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        """Return the gain, the baseline and the shape for one cell's mean responses."""
        unit, low, high = means.std(), self.grid.min(axis=0), self.grid.max(axis=0)
        data = means / unit, repeats / repeats.sum()

        def residuals(place: np.ndarray) -> np.ndarray:
            shapes = (low + place * (high - low))[None]
            curves = self.family.curves(shapes, self.diameters)
            return _residuals(shapes, curves, *data)[0]

        costs = np.sum(_residuals(self.grid, self.curves, *data) ** 2, axis=1)
        start = (self.grid[costs.argmin()] - low) / (high - low)
        found = least_squares(
            residuals, start.clip(0.01, 0.99), bounds=(0, 1), ftol=1e-6, max_nfev=100
        )
        shape = low + found.x * (high - low)
        line = _fit_lines(self.family.curves(shape[None], self.diameters), *data)
        return np.r_[unit * np.ravel(line), shape]
