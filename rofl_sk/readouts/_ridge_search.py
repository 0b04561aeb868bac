"""Choose each neuron's lag and penalty by cross-validation, and fit its ridge.

Neurons that have the same bins share the costly work on the latents. So that neurons
with gaps of their own can share it too, the search fills those gaps in. Whether it does
depends on that neuron alone, and the weights are always fitted on the observed bins.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from rofl_sk._moments import (
    center_observed,
    centered_blocks,
    column_batches,
    divide,
    read_out,
)
from rofl_sk._trials import Folds, group_by_mask, shift, shift_columns, usable_folds
from rofl_sk.readouts._ridge import Design, cross_validate, fit_ridge

MIN_SHARED_ROWS = 0.9
"""Lags are compared on the rows that all can use, if these are this share or more."""

MIN_OBSERVED, MIN_BINS, MIN_BINS_PER_LATENT = 2 / 3, 1000, 3
"""Gaps are filled if every fold can train on this share of its bins, and this many."""

NEGLIGIBLE_NOISE = 0.03
"""Filling may add this share to a neuron's unexplained variance, and go uncorrected."""

MAX_EXCESS_ENERGY = 0.05
"""The most by which the gaps' share of the latents' energy may exceed that of bins."""

MAX_EXTRAPOLATION = 1.5
"""The most that filled bins may add to the variance of a prediction, as a factor."""


class BestRidge(NamedTuple):
    """A row for each neuron. One that is constant or not validated has no penalty."""

    lag: np.ndarray
    alpha: np.ndarray
    coef: np.ndarray
    offset: np.ndarray
    validated: np.ndarray


@dataclass(frozen=True)
class _Search:
    """The latents and the candidates, which all neurons share."""

    design: Design
    lags: np.ndarray
    alphas: np.ndarray
    trials: np.ndarray | None
    make_folds: Callable[[np.ndarray], Folds]
    folds: Folds  # of a neuron that has every bin
    n_jobs: int | None

    def filled_shares(self, observed: np.ndarray) -> np.ndarray:
        """Return the share of bins observed, or 1 if a neuron is not to be filled."""
        packed = np.packbits(observed.T.copy(), axis=1)

        def count(rows: np.ndarray) -> np.ndarray:
            return np.bitwise_count(packed & np.packbits(rows)).sum(axis=1)

        enough = max(MIN_BINS, MIN_BINS_PER_LATENT * len(self.design.mean))
        trained, held = np.any(self.folds, axis=0)
        fill = count(held) >= MIN_OBSERVED * held.sum()
        for train, _ in self.folds:
            fill &= count(train) >= max(MIN_OBSERVED * train.sum(), enough)
        rows = trained | held
        shares = count(rows) / rows.sum()
        fill &= shares < 1
        if fill.any():
            fill &= self.excess_energy(observed, rows) < MAX_EXCESS_ENERGY
        return np.where(fill, shares, 1.0)

    def excess_energy(self, observed: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return how much of the latents' energy the gaps hold, beyond their share.

        Bins are often left out because of an artefact. This is the most over lags, and
        over two measures: the sum of squares, and the largest squared z-score.
        """
        variances = self.design.gram(rows).diagonal()[1:]
        precisions = np.nan_to_num(divide(np.ones(1), variances))
        energies = np.empty((2, len(rows)))
        for index, block in centered_blocks(self.design.Z, self.design.mean):
            block **= 2
            energies[:, index] = block.sum(axis=1), (block * precisions).max(axis=1)
        excess = divide(energies, energies @ rows[:, None]) * rows - rows / rows.sum()
        by_lag = [shift(e, -k, self.trials, 0.0) for e in excess for k in self.lags]
        return (np.array(by_lag) @ ~observed).max(axis=0)

    def comparisons(self, observed: np.ndarray) -> list[tuple[np.ndarray, Folds]]:
        """Return the lags' indices in sets, each with the folds that it is tried on."""
        folds, indices = self.make_folds(observed), np.arange(len(self.lags))
        usable = np.array([shift(observed, k, self.trials, False) for k in self.lags])
        shared = np.logical_and.reduce(usable)
        enough = MIN_SHARED_ROWS * np.count_nonzero(usable, axis=1).max()
        if shared.sum() >= enough and (on_shared := usable_folds(folds, shared)):
            return [(indices, on_shared)]
        return [(indices[[i]], usable_folds(folds, usable[i])) for i in indices]

    def validate(
        self, Y: np.ndarray, bins: np.ndarray, shares: np.ndarray, tried: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cross-validate centred responses on their `bins`, at the lags `tried`.

        That mask and the results of `cross_validate` have the leading shape
        (n_lags, n_neurons). The gain is -inf where nothing was validated.
        """
        gains, choices = np.full(tried.shape, -np.inf), np.zeros(tried.shape, np.intp)
        weights = np.zeros((*tried.shape, len(self.design.mean)))
        Y = np.ascontiguousarray(Y)

        def validate_group(neurons: np.ndarray) -> None:
            for indices, folds in self.comparisons(bins[:, neurons[0]].copy()):
                i, j = np.nonzero(tried[np.ix_(indices, neurons)])
                i, j = indices[i], neurons[j]
                if folds and len(i):
                    alphas = self.alphas[:, None] / shares[j]  # as there are more bins
                    gains[i, j], choices[i, j], weights[i, j] = cross_validate(
                        self.design, Y, self.lags[i], j, alphas, folds
                    )

        parallel = Parallel(self.n_jobs, require="sharedmem")
        parallel(map(delayed(validate_group), group_by_mask(bins)))
        return gains, choices, weights

    def choose(
        self, Y: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the lags and penalties, and whether any fold could validate them.

        Where `shares` is below 1, gaps are filled with the mean, and the other bins are
        scaled up to make good the loss (inverse probability weighting). That adds noise
        in proportion to the signal. If the signal is strong, the lags that came close
        are tried again with the best one's predictions in the gaps, and only its
        residuals scaled up (augmented inverse probability weighting).
        """
        observed, neurons = ~np.isnan(Y), np.arange(Y.shape[1])
        bins, filled = observed | (shares < 1), center_observed(Y)[0]
        variances = divide(np.einsum("ij,ij->j", filled, filled), observed.sum(axis=0))
        filled /= shares
        every_lag = np.ones((len(self.lags), len(neurons)), dtype=bool)
        gains, choices, weights = self.validate(filled, bins, shares, every_lag)

        explained = np.maximum(gains.max(axis=0), 0)
        noise = (1 - shares) * explained
        again = (shares < 1) & (noise > NEGLIGIBLE_NOISE * (variances - explained))
        if again.any():
            best, close = gains.argmax(axis=0)[again], gains >= explained - noise
            guess = read_out(self.design.Z, weights[best, again], self.design.mean)
            guess = shift_columns(guess, -self.lags[best], self.trials, 0.0)
            guess *= 1 - observed.compress(again, axis=1) / shares[again]
            guess += filled.compress(again, axis=1)
            gains[:, again], choices[:, again], _ = self.validate(
                guess, bins[:, again], shares[again], close[:, again]
            )

        best = gains.argmax(axis=0)
        validated = gains[best, neurons] > -np.inf
        alpha = self.alphas[choices[best, neurons]]
        alpha[~(validated & (variances > 0))] = np.nan
        return self.lags[best], alpha, validated

    def fit(self, Y: np.ndarray, shares: np.ndarray) -> BestRidge:
        """Choose and fit. If the filled bins prove unlike the rest, do so unfilled."""
        lag, alpha, validated = self.choose(Y, shares)
        rows = np.any(self.folds, axis=(0, 1))
        coef, offset, extrapolation = fit_ridge(
            self.design, Y, lag, alpha, self.trials, rows
        )
        best = BestRidge(lag, alpha, coef, offset, validated)
        unsafe = (shares < 1) & (extrapolation > MAX_EXTRAPOLATION)
        if unsafe.any():
            exact = self.fit(Y[:, unsafe], np.ones(unsafe.sum()))
            for values, better in zip(best, exact, strict=True):
                values[unsafe] = better
        return best


def fit_best_ridge(
    Z: np.ndarray,
    Y: np.ndarray,
    lags: np.ndarray,
    alphas: np.ndarray,
    trials: np.ndarray | None,
    make_folds: Callable[[np.ndarray], Folds],
    n_jobs: int | None,
) -> BestRidge:
    """Fit each neuron at the lag and penalty that predict its held-out bins best.

    Parameters
    ----------
    Z : ndarray of shape (n_bins, n_latents)
        The latents.
    Y : ndarray of shape (n_bins, n_neurons)
        The responses, with NaN for missing bins.
    lags, alphas : ndarray
        The candidates.
    trials : ndarray of shape (n_bins,) or None
        Trial labels.
    make_folds : callable
        From a neuron's mask of observed bins to its folds.
    n_jobs : int or None
        Threads, over neurons that are searched on different bins.

    Returns
    -------
    BestRidge
        The offsets are the predictions at the mean latents.
    """
    every_bin = np.ones(len(Z), dtype=bool)
    folds = make_folds(every_bin)
    design = Design(Z, [every_bin, *(held for _, held in folds)])
    search = _Search(design, lags, alphas, trials, make_folds, folds, n_jobs)
    parts = [
        search.fit(Y[:, batch], search.filled_shares(~np.isnan(Y[:, batch])))
        for batch in column_batches(Y)
    ]
    return BestRidge(*map(np.concatenate, zip(*parts, strict=True)))
