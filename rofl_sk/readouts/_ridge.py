"""Ridge regression with a lag, a penalty and missing bins for each neuron.

Everything is computed from sums of products of ``[1, z]`` with itself (the Gram
matrix) and with the responses. Sums over disjoint rows add, so a training set is the
whole less what is held out, and one eigendecomposition of it serves every penalty.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
from scipy.linalg import cho_solve
from sklearn.utils import gen_batches

from rofl_sk._moments import (
    BLOCK_ROWS,
    center_observed,
    column_means,
    column_variances,
    divide,
)
from rofl_sk._trials import Folds, group_by_mask, shift_columns

Sums = tuple[np.ndarray, np.ndarray]
"""The Gram matrix of some rows, and their products with the responses."""

_MIN_PIVOT = 1e-8  # of the largest; below it, rounding could reach the weights


def default_alphas(Z: np.ndarray) -> np.ndarray:
    """Return powers of ten, from 1e-4 or below to 1e8, times the mean variance.

    They go down to the smallest variance that is above rounding, so that one latent
    in large units does not put the others out of reach.
    """
    variances = column_variances(Z, column_means(Z))
    scale = variances.mean() or 1.0
    smallest = variances[variances > 1e-14 * scale].min(initial=scale) / scale
    return scale * 10.0 ** np.arange(min(np.floor(np.log10(smallest)), -4), 9)


class Design:
    """The centred latents after a column of ones, and their sums over sets of rows.

    The Gram matrices of the row masks in `anchors` are kept. That of a similar set of
    rows is then a correction to one of them, at the cost of the rows that differ.
    """

    def __init__(self, Z: np.ndarray, anchors: list[np.ndarray]) -> None:
        self.Z = Z
        self.mean = column_means(Z)
        self._anchors: list[tuple[np.ndarray, np.ndarray]] = []
        for rows in anchors:
            self._anchors.append((rows, self.gram(rows)))

    def _blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        indices = np.flatnonzero(rows)
        buffer = np.empty((min(BLOCK_ROWS, len(indices)), 1 + len(self.mean)))
        buffer[:, 0] = 1
        for part in gen_batches(len(indices), BLOCK_ROWS) if len(indices) else ():
            index = indices[part]
            block = buffer[: len(index)]
            np.subtract(self.Z[index], self.mean, out=block[:, 1:])
            yield index, block

    def gram(
        self, rows: np.ndarray, *others: tuple[np.ndarray, np.ndarray]
    ) -> np.ndarray:
        """Return the Gram matrix of the rows in a mask; `others` are more anchors."""
        nothing = np.zeros_like(rows), np.zeros((1 + len(self.mean),) * 2)
        anchor, gram = min(
            [nothing, *self._anchors, *others],
            key=lambda pair: np.count_nonzero(rows ^ pair[0]),
        )
        gram = gram.copy()
        for _, block in self._blocks(rows & ~anchor):
            gram += block.T @ block
        for _, block in self._blocks(anchor & ~rows):
            gram -= block.T @ block
        return gram

    def products(
        self, rows: np.ndarray, Y: np.ndarray, lags: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Sum the products of row t with ``Y[t + lag, column]``, for each such pair.

        The shape is (1 + n_latents, n_pairs).
        """
        products = np.zeros((1 + len(self.mean), len(lags)))
        values, offsets = Y.ravel(), lags * Y.shape[1] + columns
        for index, block in self._blocks(rows):
            products += block.T @ values.take(index[:, None] * Y.shape[1] + offsets)
        return products


def _center(
    gram: np.ndarray, products: np.ndarray, z_mean: np.ndarray, y_mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of products of ``z - z_mean`` with itself and ``y - y_mean``."""
    z_sum = gram[0, 1:] - gram[0, 0] * z_mean
    left = np.column_stack([z_mean, z_sum])
    return (
        gram[1:, 1:] - left @ np.array([gram[0, 1:], z_mean]),
        products[1:] - left @ np.array([products[0], y_mean]),
    )


def _means(gram: np.ndarray, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return gram[0, 1:] / gram[0, 0], products[0] / gram[0, 0]


def _eigenbasis(scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues, as a column, and the vectors that are above rounding."""
    values, vectors = np.linalg.eigh(scatter)
    # With few latents, the sums over rows round by more than the decomposition does.
    rounding = max(len(values), BLOCK_ROWS // 4) * np.finfo(np.float64).eps
    kept = values > rounding * abs(values[-1])
    return values[kept, None], vectors[:, kept]


def principal_axes(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, and the variances and axes that are above rounding."""
    design = Design(Z, [])
    variances, axes = _eigenbasis(design.gram(np.ones(len(Z), bool))[1:, 1:] / len(Z))
    return design.mean, variances[:, 0], axes


def _fold_gains(
    train: Sums, validation: Sums, alphas: np.ndarray
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Return how far each fit's squared error is below that of the training mean.

    A function comes too, from a penalty for each column to the weights.
    """
    means = _means(*train)
    scatter, products = _center(*train, *means)
    held_scatter, held_products = _center(*validation, *means)
    values, basis = _eigenbasis(scatter)
    products, held_products = basis.T @ products, 2 * basis.T @ held_products
    held_scatter = basis.T @ held_scatter @ basis
    gains = np.empty(alphas.shape)
    for i, alpha in enumerate(alphas):
        weights = products / (values + alpha)
        gains[i] = np.einsum(
            "ij,ij->j", weights, held_products - held_scatter @ weights
        )
    return gains, lambda alpha: basis @ (products / (values + alpha))


def cross_validate(
    design: Design,
    Y: np.ndarray,
    lags: np.ndarray,
    columns: np.ndarray,
    alphas: np.ndarray,
    folds: Folds,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the best penalty for each pair of a lag and a column of `Y`.

    Parameters
    ----------
    design : Design
        The latents.
    Y : ndarray of shape (n_bins, n_neurons)
        The centred responses, in C order.
    lags, columns : ndarray of shape (n_pairs,)
        The pairs.
    alphas : ndarray of shape (n_alphas, n_pairs)
        The candidate penalties of each.
    folds : list of pairs of masks
        Rows that have a response in every pair.

    Returns
    -------
    gains : ndarray of shape (n_pairs,)
        The fall in the held-out squared error for each bin, from the mean's. Lags pair
        the latents with slightly different bins, and measuring each against the mean
        on its own bins keeps the noise of those bins out of the comparison.
    choices : ndarray of shape (n_pairs,)
        The row of `alphas` that gives it.
    weights : ndarray of shape (n_pairs, n_latents)
        The mean of the folds' weights at that penalty.
    """
    products_of = partial(design.products, Y=Y, lags=lags, columns=columns)
    rows = np.any(folds, axis=(0, 1))
    times_held = np.sum([held for _, held in folds], axis=0)
    held_products = [products_of(held) for _, held in folds]
    if times_held.max() == 1:
        products = sum(held_products, products_of(rows & (times_held == 0)))
    else:
        products = products_of(rows)
    gram, gains, solvers = design.gram(rows), np.zeros(alphas.shape), []
    for train, held in folds:
        gap, sums = rows & ~train & ~held, (design.gram(held), held_products.pop(0))
        train_sums = (
            gram - sums[0] - design.gram(gap),
            products - sums[1] - products_of(gap),
        )
        fold_gains, solver = _fold_gains(train_sums, sums, alphas)
        gains += fold_gains
        solvers.append(solver)
    choices = gains.argmax(axis=0)
    best = alphas[choices, np.arange(len(lags))]
    weights = np.mean([solve(best) for solve in solvers], axis=0)
    return gains.max(axis=0) / times_held.sum(), choices, weights.T


def _solve(scatter: np.ndarray, products: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """Return a row of weights for each column of `products`, at its own penalty."""
    if not np.ptp(alphas):  # a Cholesky factor takes a tenth of the time
        penalized = scatter.copy()
        penalized[np.diag_indices_from(scatter)] += alphas[0]
        with suppress(np.linalg.LinAlgError):
            factor = np.linalg.cholesky(penalized)
            pivots = factor.diagonal() ** 2
            if pivots.min() > _MIN_PIVOT * pivots.max():
                return cho_solve((factor.T, False), products, check_finite=False).T
    values, basis = _eigenbasis(scatter)
    return (basis.T @ products / (values + alphas)).T @ basis.T


def _own_grams(
    design: Design, observed: np.ndarray, neurons: np.ndarray, lags: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield neurons that have the same rows, and the Gram matrix of those rows."""
    for lag in np.unique(lags[neurons]):  # these lose the same ends of the trials
        family = neurons[lags[neurons] == lag]
        masks = observed[:, family]
        seen = np.logical_or.reduce(masks, axis=1)
        anchor = seen, design.gram(seen)
        for columns in group_by_mask(masks):
            yield family[columns], design.gram(masks[:, columns[0]].copy(), anchor)


def fit_ridge(
    design: Design,
    Y: np.ndarray,
    lags: np.ndarray,
    alphas: np.ndarray,
    trials: np.ndarray | None,
    rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit each neuron at its own lag and penalty, on every bin that it can use.

    Returns the weights (n_neurons, n_latents), the predictions at ``design.mean``, and
    a measure of extrapolation: the variance of a nearly unpenalised fit on `rows`, over
    that on the neuron's own rows. A neuron whose penalty is NaN gets no weights.
    """
    Y = shift_columns(Y, lags, trials)
    observed, each = ~np.isnan(Y), np.arange(Y.shape[1])
    centered, offsets = center_observed(Y)
    all_products = design.products(observed.any(axis=1), centered, 0 * each, each)
    coef, probes = np.zeros((2, len(each), len(design.mean)))
    variances, fitted = np.zeros(len(each)), each[~np.isnan(alphas)]
    for neurons, gram in _own_grams(design, observed, fitted, lags):
        z_mean, y_mean = _means(gram, all_products[:, neurons])
        scatter, products = _center(gram, all_products[:, neurons], z_mean, y_mean)
        coef[neurons] = _solve(scatter, products, alphas[neurons])
        offsets[neurons] += y_mean - coef[neurons] @ z_mean
        slight = 2 * _MIN_PIVOT * scatter.diagonal().max(keepdims=True)
        probes[neurons] = probe = _solve(scatter, products, slight)
        variances[neurons] = np.vecdot(probe @ scatter, probe) / gram[0, 0]
    on_rows = np.vecdot(probes @ design.gram(rows)[1:, 1:], probes) / rows.sum()
    return coef, offsets, divide(on_rows, variances)
