"""How a mixture's covariances depend on its filters' wavelength."""

from functools import cache, lru_cache

import numpy as np

from rofl_sk.gsm._distribution import Parameters
from rofl_sk.gsm._kernels import WAVELENGTH, make_kernels
from rofl_sk.gsm._layout import make_layout
from rofl_sk.gsm._neuron_model import NeuronModel

_CANDIDATES = WAVELENGTH * 1.1 ** np.arange(-4, 13)  # 2.4 to 11 pixels
_SLOPES = range(5)  # of the power spectrum: 0 is white noise, and 2 a photograph
_PHOTOGRAPH = 2.25  # the slope that best suits the shipped models' photographs
_FFT_SIZE = 32
_MARGIN = 1.15  # how much worse the default must fit than the best, to be doubted


def _expected_covariance(kernels: np.ndarray, slope: float) -> np.ndarray:
    """Return that of the outputs, if the power falls as frequency**-slope."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_FFT_SIZE)] * 2)).ravel()
    frequency[0] = np.inf  # the filters have no mean
    spectra = np.fft.fft2(kernels, (_FFT_SIZE,) * 2).reshape(len(kernels), -1)
    scaled = (spectra / frequency ** (slope / 2)).view(np.float64)
    return scaled @ scaled.T


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values**exponent @ vectors.T


@lru_cache(maxsize=1024)
def _expected_powers(
    n_phases: int, wavelength: float, groups: tuple[tuple[int, ...], ...], power: float
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return a power of each group's covariance in photographs, and the variances."""
    kernels = make_kernels(n_phases, wavelength, 0, max(map(max, groups)) + 1)
    covariance = _expected_covariance(kernels, _PHOTOGRAPH)
    powers = [_power(covariance[np.ix_(group, group)], power) for group in groups]
    return powers, np.diag(covariance).copy()


def retune(model: NeuronModel, wavelength: float) -> Parameters:
    """Approximate what the model would have learned with another wavelength.

    Each covariance is whitened by the one that a photograph's spectrum gives for the
    model's filters, and coloured by the one that it gives for the new filters.
    """
    weights, covariances, noise = model.parameters
    if wavelength == model.filters.wavelength:
        return model.parameters
    filters = model.filters
    groups = tuple(tuple(columns.tolist()) for columns in model.layout.columns)
    whiten, old = _expected_powers(filters.n_phases, filters.wavelength, groups, -0.5)
    color, new = _expected_powers(filters.n_phases, wavelength, groups, 0.5)
    maps = map(np.matmul, color, whiten)
    moved = [a @ matrix @ a.T for a, matrix in zip(maps, covariances, strict=True)]
    return Parameters(weights, moved, noise * new / old)


def _correlations(covariance: np.ndarray) -> np.ndarray:
    deviations = np.sqrt(np.diag(covariance))
    return covariance / np.outer(deviations, deviations)


@cache
def _expected_correlations(n_phases: int) -> np.ndarray:
    """Return those of the centre and vertical surround, (candidates, slopes, n, n)."""
    banks = (make_kernels(n_phases, length, 0, 12 * n_phases) for length in _CANDIDATES)
    return np.array(
        [[_correlations(_expected_covariance(k, s)) for s in _SLOPES] for k in banks]
    )


def has_other_wavelength(joint_covariances: np.ndarray) -> bool:
    """Tell whether four covariances are better explained by another wavelength.

    The filters overlap, so their outputs correlate in a pattern that depends much on
    their wavelength and little on the photographs.
    """
    n_phases = joint_covariances.shape[1] // 12
    joints = make_layout(36 * n_phases, symmetry="rotation").ties[-1]
    found = _correlations(joints.pool(joint_covariances))
    misfits = ((_expected_correlations(n_phases) - found) ** 2).sum(axis=(2, 3))
    misfits = misfits.min(axis=1)
    return bool(misfits[_CANDIDATES == WAVELENGTH][0] > _MARGIN * misfits.min())
