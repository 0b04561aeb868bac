"""Apply a pyramid of pymoten's filters to a stack of pictures.

The releases of pymoten that need no display libraries apply one filter at a time,
with a progress bar that cannot be hidden.
"""

from typing import Any

import numpy as np
from scipy.signal import fftconvolve
from sklearn.utils import gen_batches

_FILTERS_AT_ONCE = 128
_LOG_OFFSET = 1e-5  # pymoten's


def log_energy(pyramid: Any, pictures: np.ndarray) -> np.ndarray:
    """Return what ``pyramid.project_stimulus`` does, of shape (n_pictures, n_filters).

    A filter is a complex Gabor function of space times one of time.
    """
    pixels = pictures.reshape(len(pictures), -1).astype(np.float64)
    energy = np.empty((len(pictures), pyramid.nfilters), np.float32)
    for some in gen_batches(pyramid.nfilters, _FILTERS_AT_ONCE):
        parts = map(
            pyramid.get_filter_spatiotemporal_quadratures, pyramid.filters[some]
        )
        odd, even, sine, cosine = (
            np.reshape(part, (len(part), -1)).T for part in zip(*parts, strict=True)
        )
        inside = abs(odd) + abs(even) > pyramid.mask_threshold
        spatial = pixels @ (even * inside) + 1j * (pixels @ (odd * inside))
        response = fftconvolve(spatial, cosine + 1j * sine, mode="same", axes=0)
        energy[:, some] = np.log(abs(response) + _LOG_OFFSET)
    return energy
