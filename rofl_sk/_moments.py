"""Means and covariances in float64, without a float64 copy of the latents."""

from collections.abc import Iterator

import numpy as np
from sklearn.utils import gen_batches

BLOCK_ROWS = 1024
COLUMN_BATCH_VALUES = 14_000_000


def column_batches(Y: np.ndarray) -> list[slice]:
    """Cut the last axis into even parts, whose copies take little memory."""
    n_batches = max(-(-Y.size // COLUMN_BATCH_VALUES), 1)
    return list(gen_batches(Y.shape[-1], -(-Y.shape[-1] // n_batches)))


def centered_blocks(
    Z: np.ndarray, mean: np.ndarray, rows: np.ndarray | None = None
) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
    """Yield an index and ``Z[index] - mean``, for blocks of all or of some rows."""
    n_rows = len(Z if rows is None else rows)
    for block in gen_batches(n_rows, BLOCK_ROWS) if n_rows else ():
        index = block if rows is None else rows[block]
        yield index, Z[index] - mean


def column_means(Z: np.ndarray) -> np.ndarray:
    """Return the means of the columns, exact where a column is constant."""
    first = Z[0].astype(np.float64)
    total = sum(block.sum(axis=0) for _, block in centered_blocks(Z, first))
    return first + total / len(Z)


def column_variances(Z: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return the population variances of the columns."""
    total = np.zeros(Z.shape[1])
    for _, block in centered_blocks(Z, mean):
        total += np.einsum("ij,ij->j", block, block)
    return total / len(Z)


def center_observed(Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `Y` less its column means with 0 for NaN, and the means.

    A constant column gives exact zeros, and a column of NaN has a mean of NaN.
    """
    missing = np.isnan(Y)
    largest = np.fmax.reduce(Y, axis=0)
    centered = Y - largest
    centered[missing] = 0.0
    offset = divide(centered.sum(axis=0), len(Y) - missing.sum(axis=0))
    centered -= offset
    centered[missing] = 0.0
    return centered, largest + offset


def observed_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """Average what is not NaN along `axis`; NaN, with no warning, if nothing is."""
    return divide(np.nansum(values, axis), np.count_nonzero(~np.isnan(values), axis))


def observed_variance(Y: np.ndarray) -> np.ndarray:
    """Return the population variances of the columns, leaving NaN out."""
    centered, _ = center_observed(Y)
    squares = np.einsum("ij,ij->j", centered, centered)
    return divide(squares, np.count_nonzero(~np.isnan(Y), axis=0))


def divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with NaN where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def read_out(Z: np.ndarray, coef: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return ``(Z - mean) @ coef.T``."""
    result = np.empty((len(Z), len(coef)))
    for index, block in centered_blocks(Z, mean):
        result[index] = block @ coef.T
    return result


def latent_covariances(Z: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return var(z_i) and cov(z_i, y_j), over the rows where y_j is not NaN.

    Both are population (1/n) moments of shape (n_latents, n_targets).
    """
    observed = ~np.isnan(Y)
    complete = observed.all(axis=1)  # these rows are summed once for all targets
    centered, _ = center_observed(Y)
    sums, squares, products = np.zeros((3, Z.shape[1], Y.shape[1]))
    for index, block in centered_blocks(Z, column_means(Z)):
        products += block.T @ centered[index]
        gaps = ~complete[index]
        for total, terms in (sums, block), (squares, block**2):
            total += (complete[index] @ terms)[:, None]
            total += terms[gaps].T @ observed[index][gaps]
    counts = observed.sum(axis=0)
    variances = np.maximum(divide(squares, counts) - divide(sums, counts) ** 2, 0.0)
    return variances, divide(products, counts)


def column_correlations(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Return Pearson's r of each column of `A` with the same column of `B`.

    Rows where either is NaN are left out, and a constant column gives NaN.
    """
    a, _ = center_observed(np.where(np.isnan(B), np.nan, A))
    b, _ = center_observed(np.where(np.isnan(A), np.nan, B))
    aa, bb, ab = (np.einsum("ij,ij->j", *pair) for pair in [(a, a), (b, b), (a, b)])
    return np.clip(divide(ab, np.sqrt(aa) * np.sqrt(bb)), -1.0, 1.0)


def mean_of_defined(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Average the values that are not NaN; NaN if there are none."""
    defined = ~np.isnan(values)
    if not defined.any():
        return np.nan
    weights = None if weights is None else weights[defined]
    return float(np.average(values[defined], weights=weights))


def row_space(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Q and R with ``Z - mean == R @ Q.T`` and orthonormal columns in Q.

    Ridge weights lie in the span of the rows, so with more latents than rows a fit on
    R, which is square, gives the same read-out for far less work.
    """
    basis, coordinates = np.linalg.qr((Z - column_means(Z)).T)
    return basis, np.ascontiguousarray(coordinates.T)
