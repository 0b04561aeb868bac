"""Ridge regression with a lag, a penalty and missing bins for each neuron.

Everything is computed from sums of products of ``[1, z]`` with itself (the Gram
matrix) and with the responses. Sums over disjoint rows add, so a training set is the
whole less what is held out, and one eigendecomposition of it serves every penalty.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
from sklearn.utils import gen_batches
from sklearn.utils.parallel import Parallel, delayed

from rofl_sk._moments import (
    BLOCK_ROWS,
    center_observed,
    column_means,
    column_variances,
)
from rofl_sk.readouts._time import Folds, shift, shift_columns, usable_folds

MIN_SHARED_ROWS = 0.9
"""Lags are compared on the rows that all can use, if these are this share or more."""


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
        buffer = np.ones((BLOCK_ROWS, 1 + len(self.mean)))
        for part in gen_batches(len(indices), BLOCK_ROWS) if len(indices) else ():
            index = indices[part]
            block = buffer[: len(index)]
            np.subtract(self.Z[index], self.mean, out=block[:, 1:])
            yield index, block

    def _sum_gram(self, rows: np.ndarray) -> np.ndarray:
        gram = np.zeros((1 + len(self.mean),) * 2)
        for _, block in self._blocks(rows):
            gram += block.T @ block
        return gram

    def gram(self, rows: np.ndarray) -> np.ndarray:
        """Return the Gram matrix of the rows in a mask."""
        costs = [np.count_nonzero(rows ^ anchor) for anchor, _ in self._anchors]
        if not costs or min(costs) >= np.count_nonzero(rows):
            return self._sum_gram(rows)
        anchor, gram = self._anchors[np.argmin(costs)]
        return gram + self._sum_gram(rows & ~anchor) - self._sum_gram(anchor & ~rows)

    def products(self, rows: np.ndarray, Y: np.ndarray, lags: np.ndarray) -> np.ndarray:
        """Sum the products of row t with ``Y[t + lag]``, for each lag in turn.

        The shape is (1 + n_latents, n_lags * n_neurons).
        """
        products = np.zeros((1 + len(self.mean), len(lags) * Y.shape[1]))
        for index, block in self._blocks(rows):
            products += block.T @ Y[index[:, None] + lags].reshape(len(index), -1)
        return products


def _group_by_mask(observed: np.ndarray) -> list[list[int]]:
    """Gather the columns that are observed on the same rows."""
    columns = defaultdict(list)
    for column, mask in enumerate(np.packbits(observed, axis=0).T):
        columns[mask.tobytes()].append(column)
    return list(columns.values())


def _center(
    gram: np.ndarray, products: np.ndarray, z_mean: np.ndarray, y_mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of products of ``z - z_mean`` with itself and ``y - y_mean``."""
    z_sum = gram[0, 1:] - gram[0, 0] * z_mean
    return (
        gram[1:, 1:] - np.outer(z_mean, gram[0, 1:]) - np.outer(z_sum, z_mean),
        products[1:] - np.outer(z_mean, products[0]) - np.outer(z_sum, y_mean),
    )


def _means(gram: np.ndarray, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return gram[0, 1:] / gram[0, 0], products[0] / gram[0, 0]


def _eigenbasis(scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues, as a column, and the vectors that are above rounding."""
    values, vectors = np.linalg.eigh(scatter)
    kept = values > len(values) * np.finfo(np.float64).eps * abs(values[-1])
    return values[kept, None], vectors[:, kept]


def principal_axes(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, and the variances and axes that are above rounding."""
    design = Design(Z, [])
    variances, axes = _eigenbasis(design.gram(np.ones(len(Z), bool))[1:, 1:] / len(Z))
    return design.mean, variances[:, 0], axes


def _fold_gains(
    train: tuple[np.ndarray, np.ndarray],
    validation: tuple[np.ndarray, np.ndarray],
    alphas: np.ndarray,
) -> np.ndarray:
    """Return how far each fit's squared error is below that of the training mean."""
    means = _means(*train)
    scatter, products = _center(*train, *means)
    held_scatter, held_products = _center(*validation, *means)
    values, basis = _eigenbasis(scatter)
    products, held_products = basis.T @ products, 2 * basis.T @ held_products
    held_scatter = basis.T @ held_scatter @ basis
    gains = np.empty((len(alphas), products.shape[1]))
    for i, alpha in enumerate(alphas):
        weights = products / (values + alpha)
        gains[i] = np.einsum(
            "ij,ij->j", weights, held_products - held_scatter @ weights
        )
    return gains


def _gains_on_rows(
    design: Design,
    Y: np.ndarray,
    rows: np.ndarray,
    lags: np.ndarray,
    alphas: np.ndarray,
    folds: Folds,
) -> np.ndarray:
    """Cross-validate lags that can all use `rows`: (n_lags, n_alphas, n_neurons)."""
    folds = usable_folds(folds, rows)
    if not folds:
        return np.full((len(lags), len(alphas), Y.shape[1]), -np.inf)
    held = [(design.gram(v), design.products(v, Y, lags)) for _, v in folds]
    times_held = np.sum([v for _, v in folds], axis=0)
    if np.array_equal(times_held, rows):
        gram, products = (np.sum(sums, axis=0) for sums in zip(*held, strict=True))
    else:
        gram, products = design.gram(rows), design.products(rows, Y, lags)
    gains = np.zeros((len(alphas), products.shape[1]))
    for (train, validation), sums in zip(folds, held, strict=True):
        gap = rows & ~train & ~validation
        train_sums = (
            gram - sums[0] - design.gram(gap),
            products - sums[1] - design.products(gap, Y, lags),
        )
        gains += _fold_gains(train_sums, sums, alphas)
    return gains.reshape(len(alphas), len(lags), -1).swapaxes(0, 1) / times_held.sum()


def validation_gains(
    design: Design,
    Y: np.ndarray,
    lags: np.ndarray,
    alphas: np.ndarray,
    groups: np.ndarray | None,
    make_folds: Callable[[np.ndarray], Folds],
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return the cross-validated fall in squared error for each bin, from the mean's.

    Lags pair the latents with slightly different bins. Measuring each against the
    mean's error on its own bins keeps the noise of those bins out of the comparison.

    Parameters
    ----------
    design : Design
        The latents.
    Y : ndarray of shape (n_bins, n_neurons)
        The responses, with NaN for missing bins.
    lags, alphas : ndarray
        The candidates.
    groups : ndarray of shape (n_bins,) or None
        Trial labels.
    make_folds : callable
        From a neuron's mask of observed bins to its folds.
    n_jobs : int, default=None
        Threads, over neurons whose masks differ.

    Returns
    -------
    ndarray of shape (n_lags, n_alphas, n_neurons)
        -inf where a neuron has too few bins for any fold.
    """
    observed = ~np.isnan(Y)

    def of_neurons(neurons: list[int]) -> np.ndarray:
        mask = observed[:, neurons[0]].copy()
        centered = np.ascontiguousarray(center_observed(Y[:, neurons])[0])
        folds = make_folds(mask)
        usable = np.array([shift(mask, lag, groups, False) for lag in lags])
        shared = np.logical_and.reduce(usable)
        if shared.sum() >= MIN_SHARED_ROWS * usable.sum(axis=1).max():
            return _gains_on_rows(design, centered, shared, lags, alphas, folds)
        return np.concatenate(
            [
                _gains_on_rows(design, centered, rows, lag, alphas, folds)
                for rows, lag in zip(usable, lags[:, None], strict=True)
            ]
        )

    sets = _group_by_mask(observed)
    parts = Parallel(n_jobs, prefer="threads")(map(delayed(of_neurons), sets))
    return np.concatenate(parts, axis=2)[:, :, np.argsort(np.concatenate(sets))]


def fit_ridge(
    design: Design,
    Y: np.ndarray,
    lags: np.ndarray,
    alphas: np.ndarray,
    groups: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Fit each neuron at its own lag and penalty, on every bin that it can use.

    Returns the weights, of shape (n_neurons, n_latents), and the predictions at
    ``design.mean``. A neuron whose penalty is NaN gets no weights.
    """
    paired = shift_columns(Y, lags, groups)
    observed = ~np.isnan(paired)
    centered, offsets = center_observed(paired)
    all_products = design.products(observed.any(axis=1), centered, np.array([0]))
    coef = np.zeros((Y.shape[1], len(design.mean)))
    fitted = np.flatnonzero(~np.isnan(alphas))
    for columns in _group_by_mask(observed[:, fitted]):
        neurons = fitted[columns]
        sums = design.gram(observed[:, neurons[0]].copy()), all_products[:, neurons]
        z_mean, y_mean = _means(*sums)
        scatter, products = _center(*sums, z_mean, y_mean)
        values, basis = _eigenbasis(scatter)
        coef[neurons] = (basis.T @ products / (values + alphas[neurons])).T @ basis.T
        offsets[neurons] += y_mean - coef[neurons] @ z_mean
    return coef, offsets


def row_space(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Q and R with ``Z - mean == R @ Q.T`` and orthonormal columns in Q.

    Ridge weights lie in the span of the rows, so with more latents than rows a fit on
    R, which is square, gives the same read-out for far less work.
    """
    basis, coordinates = np.linalg.qr((Z - column_means(Z)).T)
    return basis, np.ascontiguousarray(coordinates.T)
