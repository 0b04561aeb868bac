"""A model neuron's responses to images, for receptive fields near a given one."""

import math
from copy import copy
from functools import cached_property, lru_cache
from itertools import product
from typing import Self

import numpy as np

from rofl_sk._memory import check_memory
from rofl_sk.gsm._kernels import FILTER_DIAMETER, PATCH_SIZE, make_kernels
from rofl_sk.gsm._neuron_model import NeuronModel
from rofl_sk.gsm._resampling import line_weights, resample
from rofl_sk.gsm._wavelength import retune

MAX_SHIFT, MAX_ZOOM = 5.5, 1.6  # in model pixels, of which a field spans 9; a factor

# Jacobians are computed at the nodes of a lattice of geometries with this spacing. They
# depend on the images alone, so cross-validation folds share them without leakage.
SPACING = np.array([2 / 3, 2 / 3, 0.11, 0.11, 7.5])
STRETCH_STEP = 0.01  # log wavelengths are multiples of this, so `retune` can cache
_DIFFERENCE = STRETCH_STEP / SPACING[3]  # of the spacing
_N_REMEMBERED = 256  # geometries

_PATCH_REACH = PATCH_SIZE // 2 + 3  # with the lobes of the resampling
_PLACES = [p for p in product(range(-4, 5, 2), repeat=2) if math.hypot(*p) < 5]
_ANGLES, _STRETCHES = np.arange(0, 180, 22.5), (0, 4 * SPACING[3])


@lru_cache(maxsize=128)
def _kernels(n_phases: int, wavelength: float, turn: float, n: int) -> np.ndarray:
    return make_kernels(n_phases, wavelength, turn, n).reshape(n, -1).astype(np.float32)


class FieldView:
    """The part of some images that a search for one receptive field can reach.

    A *geometry* is x and y in model pixels from the given field, with y up; the log of
    the diameter over the given one; the log of the filters' wavelength over the
    model's; and the orientation in degrees.
    """

    def __init__(
        self, images: np.ndarray, field: np.ndarray, model: NeuronModel
    ) -> None:
        self.model, self._images = model, images
        x, y, diameter = field
        step = diameter / FILTER_DIAMETER
        self._kept = max(step / MAX_ZOOM, 1.0)  # image pixels in one of the window's
        self._step = step / self._kept
        self._reach = math.ceil(self._step * (MAX_SHIFT + MAX_ZOOM * _PATCH_REACH))
        middles = (np.array(images.shape[1:3]) - 1) / 2 + (-y, x)
        self._anchor = middles.round()  # so that small images are copied, not blurred
        self._middles = self._reach + (middles - self._anchor) / self._kept
        self._last: tuple[tuple[float, ...], np.ndarray] = (), np.empty(0)
        self._surveys: dict[tuple[float, float], tuple[np.ndarray, np.ndarray]] = {}
        self._known: dict[tuple[float, ...], np.ndarray] = {}

    def with_model(self, model: NeuronModel) -> Self:
        """Return another model's view, with no second copy of the pixels."""
        other = copy(self)
        other.model, other._window, other._known = model, self._window, {}
        return other

    @cached_property
    def _window(self) -> np.ndarray:
        """The pixels within reach, (side, side, n_images)."""
        side = 2 * self._reach + 1
        n_bytes = 8.0 * len(self._images) * side**2
        check_memory(n_bytes, "The search for a receptive field", "Pass fewer images.")
        window = resample(self._images, self._anchor, self._kept, side, np.float32)
        return np.ascontiguousarray(window.transpose(1, 2, 0))

    def _crop(self, x: float, y: float, zoom: float) -> np.ndarray:
        """Return the patches as columns, (21 * 21, n_images)."""
        (rows, down), (columns, across) = (
            line_weights(
                len(self._window),
                middle + self._step * shift,
                self._step * np.exp(zoom),
                PATCH_SIZE,
            )
            for middle, shift in zip(self._middles, (-y, x), strict=True)
        )
        lines = across.astype(np.float32) @ self._window[rows, columns]
        patches = down.astype(np.float32) @ lines.reshape(len(lines), -1)
        return patches.reshape(PATCH_SIZE**2, -1)

    def estimates(self, geometry: np.ndarray) -> np.ndarray:
        """Return the Gaussian estimates as ``even - 1j * odd``, (n_images,).

        Their angle is the phase of the `grating` that would give them.
        """
        key = tuple(geometry.round(9).tolist())
        found = self._known.pop(key, None)
        self._known[key] = self._infer(*key) if found is None else found
        if len(self._known) > _N_REMEMBERED:
            del self._known[next(iter(self._known))]
        return self._known[key]

    def _infer(self, *geometry: float) -> np.ndarray:
        x, y, zoom, stretch, orientation = geometry
        filters, n_inputs = self.model.filters, self.model.n_inputs
        wavelength = filters.wavelength * math.exp(stretch)
        kernels = _kernels(filters.n_phases, wavelength, orientation, n_inputs)
        if self._last[0] != (x, y, zoom):
            self._last = (x, y, zoom), self._crop(x, y, zoom)
        model = self.model._replace(parameters=retune(self.model, wavelength))
        estimates = model.estimate_vertical((kernels @ self._last[1]).T)
        return estimates @ np.array([1, -1j])[: filters.n_phases]

    def phase_slopes(self, geometry: np.ndarray) -> np.ndarray:
        """Return the phase change (5,) that holds the stripes as a field moves."""
        period = self.model.filters.wavelength * np.exp(geometry[2] + geometry[3])
        angle = np.radians(geometry[4])
        return 2 * np.pi / period * np.array([np.cos(angle), np.sin(angle), 0, 0, 0])

    def slopes(self, geometry: np.ndarray) -> np.ndarray:
        """Return the Jacobian of `estimates` per `SPACING`, (5, n_images).

        The stripes stay in place, so that position does not trade off with phase.
        """
        here, turns = self.estimates(geometry), self.phase_slopes(geometry)
        moved = [  # first, the moves that keep the patches
            self.estimates(geometry + move) * np.exp(-1j * turns @ move)
            for move in np.diag(_DIFFERENCE * SPACING)[::-1]
        ]
        return (np.array(moved[::-1]) - here) / _DIFFERENCE

    @property
    def survey(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid of geometries (n, 5), and rough responses for each (n, n_images).

        They are the centre's amplitudes, partly normalised over orientations.
        """
        key = self.model.filters.wavelength, self.model.reg_covar
        if key not in self._surveys:
            self._surveys[key] = self._survey(*key)
        return self._surveys[key]

    def _survey(self, wavelength: float, floor: float) -> tuple[np.ndarray, np.ndarray]:
        wavelengths = wavelength * np.exp(_STRETCHES)
        kernels = [_kernels(2, w, a, 2) for w in wavelengths for a in _ANGLES]
        bank = np.reshape(kernels, (-1, PATCH_SIZE**2))
        shape = len(_PLACES), len(_STRETCHES), len(_ANGLES), 2, -1
        outputs = np.reshape([bank @ self._crop(x, y, 0) for x, y in _PLACES], shape)
        energies = np.sum(outputs**2, axis=3)
        pooled = energies.mean(axis=2, keepdims=True) + np.finfo(np.float32).tiny
        pooled += floor * pooled.mean(axis=3, keepdims=True)
        grid = [
            (*place, 0, stretch, angle)
            for place, stretch, angle in product(_PLACES, _STRETCHES, _ANGLES)
        ]
        return np.array(grid), (np.sqrt(energies) / pooled**0.3).reshape(len(grid), -1)
