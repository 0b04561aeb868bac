"""The scores of a latent code on each recorded neuron."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class BrainAlignmentResult:
    """The scores of each neuron, from :meth:`BrainAlignmentScorer.evaluate`.

    Attributes
    ----------
    r : ndarray of shape (n_neurons,)
        Pearson's r of the predicted with the recorded response.
    alignment : ndarray of shape (n_neurons,)
        1 if a single latent predicts the neuron, and 0 if all matter equally.
    lag : ndarray of shape (n_neurons,)
        The lag chosen in `fit`, or the peak of the kernel, in bins.
    alpha : ndarray of shape (n_neurons,)
        The ridge penalty chosen in `fit`.
    n_bins : ndarray of shape (n_neurons,)
        How many bins were scored.
    noise_ceiling : ndarray of shape (n_neurons,) or None
        See :func:`noise_ceiling`. None unless repeats were evaluated.
    importances : ndarray of shape (n_latents, n_neurons)
        The expected fall in each neuron's R² when a latent is shuffled. For a Poisson
        read-out, the fall in its share of the deviance explained.
    neurons : Index of shape (n_neurons,)
        The neurons' names, or their positions.
    bits_per_spike : ndarray of shape (n_neurons,) or None
        The gain in log-likelihood over the mean rate of the scored bins, divided by
        their spikes. None unless the likelihood is Poisson.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk import BrainAlignmentScorer
    >>> Z = np.random.default_rng(0).normal(size=(200, 3))
    >>> Y = np.roll(Z[:, :2], 1, axis=0)
    >>> scorer = BrainAlignmentScorer(lags=[0, 1]).fit(Z[:100], Y[:100])
    >>> scorer.evaluate(Z[100:], Y[100:]).to_frame().round(4)
              r  alignment  lag   alpha  n_bins
    neuron
    0       1.0        1.0    1  0.0001      99
    1       1.0        1.0    1  0.0001      99
    """

    r: np.ndarray
    alignment: np.ndarray
    lag: np.ndarray = field(repr=False)
    alpha: np.ndarray = field(repr=False)
    n_bins: np.ndarray = field(repr=False)
    noise_ceiling: np.ndarray | None = field(repr=False)
    importances: np.ndarray = field(repr=False)
    neurons: pd.Index = field(repr=False)
    bits_per_spike: np.ndarray | None = field(default=None, repr=False)

    @property
    def normalized_r(self) -> np.ndarray | None:
        """`r` divided by `noise_ceiling`; None unless repeats were evaluated."""
        return None if self.noise_ceiling is None else self.r / self.noise_ceiling

    def to_frame(self) -> pd.DataFrame:
        """Return a table with one row for each neuron."""
        names = ["r", "alignment", "lag", "alpha", "n_bins"]
        if self.noise_ceiling is not None:
            names += ["noise_ceiling", "normalized_r"]
        if self.bits_per_spike is not None:
            names += ["bits_per_spike"]
        columns = {name: getattr(self, name) for name in names}
        return pd.DataFrame(columns, self.neurons).rename_axis("neuron")
