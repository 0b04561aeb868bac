"""A fitted encoding model: the linear read-out from latents to neurons."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._arrays import FLOATS, check_numeric
from rofl_sk._lag_filters import apply_link, as_filters, filter_latents
from rofl_sk._moments import column_batches, divide, read_out
from rofl_sk._tables import match_columns
from rofl_sk._trials import check_groups, shift_columns


@dataclass(frozen=True, eq=False)
class LaggedReadOut:
    """Each neuron's weights and settings, from :func:`lagged_ridge`.

    Attributes
    ----------
    coef : ndarray of shape (n_neurons, n_latents) or (n_neurons, n_lags, n_latents)
        The weights: at the neuron's `lag`, or at each of `lags` for a kernel.
    lag : ndarray of int of shape (n_neurons,)
        The neuron's lag in bins or, for a kernel, the one with the largest weights.
    alpha : ndarray of shape (n_neurons,)
        Its penalty. NaN if it was constant, or had too few bins for the folds.
    rank : ndarray of int of shape (n_neurons,)
        The number of components in its filter: 1 for one lag, and 0 if not fitted.
    lags : ndarray of int of shape (n_lags,)
        All the lags, in rising order.
    likelihood : {"gaussian", "poisson"}
        With "poisson", the weights give the logarithm of the prediction.
    mean : ndarray of shape (n_latents,)
        The mean of the fitted latents.
    offset : ndarray of shape (n_neurons,)
        What the weights and the intercept give at that mean.
    latent_names : Index or None
        The labels of the fitted latents, if they were a table. `predict` matches a
        table's columns to them.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.readouts import lagged_ridge
    >>> Z = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = 4 * np.roll(Z[:, 0], 1) - 3 * np.roll(Z[:, 0], 2)
    >>> fitted = lagged_ridge(Z, y, lags=[1, 2], temporal="kernel")
    >>> fitted.kernel.round(2)
    array([[ 0.8, -0.6]])
    >>> fitted.predict(Z).shape
    (200, 1)
    """

    coef: np.ndarray = field(repr=False)
    lag: np.ndarray
    alpha: np.ndarray
    rank: np.ndarray = field(repr=False)
    lags: np.ndarray = field(repr=False)
    likelihood: str
    mean: np.ndarray = field(repr=False)
    offset: np.ndarray = field(repr=False)
    latent_names: pd.Index | None = field(default=None, repr=False)

    @property
    def intercept(self) -> np.ndarray:
        """Each neuron's intercept, for latents that are not centred."""
        return self.offset - (as_filters(self)[0] @ self.mean).sum(axis=1)

    @property
    def kernel(self) -> np.ndarray:
        """Each neuron's main time course over `lags`, of shape (n_neurons, n_lags).

        This is the first singular vector of its weights, with its peak made positive.
        It is NaN for a neuron that has no weights.
        """
        if self.coef.ndim == 2:
            courses = self.lags == self.lag[:, None]
        else:
            courses = np.linalg.eigh(self.coef @ self.coef.mT).eigenvectors[..., -1]
        peaks = np.take_along_axis(courses, abs(courses).argmax(axis=1)[:, None], 1)
        has_weights = np.count_nonzero(as_filters(self)[0], axis=(1, 2)) > 0
        return divide(np.where(peaks < 0, -1, 1) * courses, has_weights[:, None])

    def predict(self, Z: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """Predict the responses. Outside a bin's trial, the latents are at `mean`.

        Parameters
        ----------
        Z : array-like of shape (n_bins, n_latents)
            The latents.
        groups : array-like of shape (n_bins,), default=None
            The trial of each bin.

        Returns
        -------
        ndarray of shape (n_bins, n_neurons)
            The predictions; counts in a bin, if the likelihood is Poisson.
        """
        latents = self._check_latents(Z)
        trials = check_groups(groups, len(latents))
        if self.coef.ndim == 3:
            drive = filter_latents(latents, self.mean, self.coef, self.lags, trials)
        else:
            drive = read_out(latents, self.coef, self.mean)
        for batch in column_batches(drive):  # in place, as the result may be large
            part = drive[:, batch]
            if self.coef.ndim == 2:
                part[:] = shift_columns(part, -self.lag[batch], trials, 0.0)
            part += self.offset[batch]
            part[:] = apply_link(part, self.likelihood)
        return drive

    def predict_steady(self, Z: ArrayLike) -> np.ndarray:
        """Predict the response to each row, when it is held for all the lags.

        Parameters
        ----------
        Z : array-like of shape (n_conditions, n_latents)
            The latents of separate stimuli.

        Returns
        -------
        ndarray of shape (n_conditions, n_neurons)
            The predictions; counts in a bin, if the likelihood is Poisson.
        """
        weights = as_filters(self)[0].sum(axis=1)
        drive = read_out(self._check_latents(Z), weights, self.mean)
        return apply_link(drive + self.offset, self.likelihood)

    def _check_latents(self, Z: ArrayLike) -> np.ndarray:
        latents = check_numeric(
            match_columns(Z, self.latent_names, "Z"), "Z", dtype=FLOATS
        )
        if latents.shape[1] != len(self.mean):
            raise ValueError(
                f"Z has {latents.shape[1]} latents, but the read-out was fitted with "
                f"{len(self.mean)}."
            )
        return latents
