"""Four kinds of surround for a V1 neuron, each a mixture over the filters' outputs."""

from functools import cache

import numpy as np

from rofl_sk.gsm._distribution import Parameters
from rofl_sk.gsm._ecm import Settings, Solution, fit_mixture
from rofl_sk.gsm._layout import Layout, make_layout, neuron_layout, neuron_rows

# The independent component's covariances, as multiples of the shared one's blocks. The
# centre's makes a lone centre respond about equally in both components, so that no
# response jumps with the posterior. The surround's leaves strong surrounds to sharing.
_CENTER_ALONE, _SURROUND_ALONE = 1.75, 0.4


@cache
def surround_layout(surround: str, n_phases: int) -> Layout:
    """Lay out the mixture of one kind of surround."""
    if surround == "flexible":
        return make_layout(36 * n_phases, symmetry="rotation")
    return neuron_layout(n_phases, surround)


def fit_surround(outputs: np.ndarray, surround: str, settings: Settings) -> Solution:
    """Fit one kind of surround to filter outputs (n_patches, n_filters)."""
    n_phases = outputs.shape[1] // 36
    layout = surround_layout(surround, n_phases)
    if surround == "flexible":
        return fit_mixture(outputs, layout, settings)
    rows = neuron_rows(outputs, len(layout.columns[0]))
    if surround != "binary":
        return fit_mixture(rows, layout, settings)
    # If both were learned, the components would just split patches by contrast.
    shared = fit_mixture(rows, neuron_layout(n_phases, "shared"), settings)
    _, (joint,), noise = shared.parameters
    center, ring = (joint[np.ix_(columns, columns)] for columns in layout.columns[1:])
    covariances = [joint, _CENTER_ALONE * center, _SURROUND_ALONE * ring]
    start = Parameters(np.full(2, 0.5), covariances, noise)
    priors = fit_mixture(rows, layout._replace(ties=[]), settings, start=start)
    return priors._replace(converged=shared.converged and priors.converged)
