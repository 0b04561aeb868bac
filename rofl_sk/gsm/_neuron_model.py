"""The computation of four model V1 neurons, from patches to responses."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from rofl_sk._center_surround import ORIENTATIONS
from rofl_sk.gsm._distribution import Parameters, check_magnitude, infer_rows
from rofl_sk.gsm._filters import CenterSurroundFilters
from rofl_sk.gsm._kernels import filter_patches, make_kernels
from rofl_sk.gsm._layout import Layout, neuron_rows
from rofl_sk.gsm._posterior import draw_gaussians

_PATCHES_PER_BATCH = 32_768
_N_NEURONS = len(ORIENTATIONS)


class Activity(NamedTuple):
    """The four neurons' responses and co-assignment; each is (n_patches, 4)."""

    responses: np.ndarray
    coassignment: np.ndarray


class NeuronModel(NamedTuple):
    """Four neurons that prefer 0°, 45°, 90° and 135°.

    They share one mixture over all the filters, or each has a rotated copy of the
    vertical neuron's mixture.
    """

    filters: CenterSurroundFilters
    layout: Layout
    parameters: Parameters
    reg_covar: float  # the noise, as a fraction of the training outputs' mean square
    surround_strength: float = 1.0

    @property
    def n_center(self) -> int:
        """The number of centre filters."""
        return _N_NEURONS * self.filters.n_phases

    @property
    def n_inputs(self) -> int:
        """The number of first filters that the vertical neuron depends on."""
        return len(self.parameters.noise)

    def activate(self, outputs: np.ndarray) -> Activity:
        """Return the activity for filter outputs (n_patches, n_filters)."""
        rows, n_columns = self._rows(outputs)
        found = infer_rows(rows, self.layout, self.parameters, n_columns)
        estimates = found.estimates.reshape(len(outputs), _N_NEURONS, -1)
        sharing = found.posterior[:, : n_columns // self.filters.n_phases]
        has_surround = np.full(_N_NEURONS, self.n_inputs > self.n_center)
        return Activity(
            np.linalg.norm(estimates, axis=2),
            sharing.reshape(len(outputs), -1) * has_surround,
        )

    def respond(self, outputs: np.ndarray) -> np.ndarray:
        """Return the responses of `activate` alone."""
        return self.activate(outputs).responses

    def estimate_vertical(self, outputs: np.ndarray) -> np.ndarray:
        """Map the first `n_inputs` outputs to the vertical neuron's (n, n_phases)."""
        rows, n_phases = self._weigh(outputs), self.filters.n_phases
        return infer_rows(rows, self.layout, self.parameters, n_phases).estimates

    def draw(
        self, outputs: np.ndarray, n_samples: int, rng: np.random.RandomState
    ) -> np.ndarray:
        """Draw responses from the posterior, (n_samples, n_patches, 4)."""
        rows, n_columns = self._rows(outputs)
        draws = draw_gaussians(
            rows, self.layout, self.parameters, n_columns, n_samples, rng
        )
        by_neuron = draws.reshape(len(draws), len(outputs), _N_NEURONS, -1)
        return np.linalg.norm(by_neuron, axis=3)

    def view(self, patches: np.ndarray, turn: float = 0.0) -> Activity:
        """Return the activity for patches, with filters rotated by `turn` degrees."""
        kernels = self.filters.kernels_
        if turn:
            kernels = make_kernels(self.filters.n_phases, self.filters.wavelength, turn)
        activity = np.empty((2, len(patches), _N_NEURONS))
        for rows in gen_batches(len(patches), _PATCHES_PER_BATCH):
            outputs = check_magnitude(filter_patches(patches[rows], kernels))
            activity[:, rows] = self.activate(outputs)
        return Activity(*activity)

    def respond_at(self, patches: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """Return responses at any `angles`. Those 45° apart share one filtering."""
        neurons, turns = np.divmod(angles, ORIENTATIONS[1])
        neurons = (neurons % _N_NEURONS).astype(np.intp)
        responses = np.empty((len(patches), len(angles)))
        for turn in np.unique(turns):
            found = self.view(patches, turn).responses
            responses[:, turns == turn] = found[:, neurons[turns == turn]]
        return responses

    def _weigh(self, rows: np.ndarray) -> np.ndarray:
        """Scale the surround's outputs, the same as narrowing their prior."""
        if self.surround_strength == 1:
            return rows
        is_center = np.arange(rows.shape[1]) < self.n_center
        return rows * np.where(is_center, 1, self.surround_strength)

    def _rows(self, outputs: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the mixture's rows, and how many of their columns are responses."""
        if self.n_inputs == outputs.shape[1]:
            return self._weigh(outputs), self.n_center
        return self._weigh(neuron_rows(outputs, self.n_inputs)), self.filters.n_phases
