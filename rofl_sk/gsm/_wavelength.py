"""The wavelength of the filters behind a fitted mixture, read from its covariances."""

from functools import cache

import numpy as np

from rofl_sk.gsm._filters import WAVELENGTH, make_kernels
from rofl_sk.gsm._layout import make_layout

_CANDIDATES = WAVELENGTH * 1.1 ** np.arange(-4, 13)  # 2.4 to 11 pixels
_SLOPES = range(5)  # of the power spectrum: 0 is white noise, and 2 a photograph
_FFT_SIZE = 32
_MARGIN = 1.15  # how much worse the default must fit than the best, to be doubted


def _correlations(covariance: np.ndarray) -> np.ndarray:
    deviations = np.sqrt(np.diag(covariance))
    return covariance / np.outer(deviations, deviations)


@cache
def _expected_correlations(n_phases: int) -> np.ndarray:
    """Return those of the centre and vertical surround, (candidates, slopes, n, n)."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_FFT_SIZE)] * 2)).ravel()
    frequency[0] = np.inf  # the filters have no mean
    expected = []
    for wavelength in _CANDIDATES:
        kernels = make_kernels(n_phases, wavelength)[: 12 * n_phases]
        spectra = np.fft.fft2(kernels, (_FFT_SIZE,) * 2).reshape(len(kernels), -1)
        covariances = (spectra / frequency**s @ spectra.conj().T for s in _SLOPES)
        expected.append([_correlations(matrix.real) for matrix in covariances])
    return np.array(expected)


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
