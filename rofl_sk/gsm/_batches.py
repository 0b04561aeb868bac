"""Work on the rows of an array in batches, on as many threads as BLAS may use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from sklearn.utils import gen_even_slices

from rofl_sk._threads import blas_threads_taken, serial_blas_pool

_BATCH_SIZE = 4096  # rows: temporary arrays stay in the cache, and outlast the GIL

Result = TypeVar("Result")


class Batches:
    """The rows of `X`, cut in the same places whatever the number of threads."""

    def __init__(self, X: np.ndarray, map_: Callable[..., Iterator[Any]] = map) -> None:
        self.X, self._map = X, map_

    def map(
        self,
        function: Callable[[slice, np.ndarray], Result],
        columns: Any = slice(None),
    ) -> Iterator[Result]:
        """Yield ``function(rows, batch)`` in order, for float64 F-order copies."""

        def call(rows: slice) -> Result:
            return function(rows, np.array(self.X[rows, columns], float, order="F"))

        n_batches = -(-len(self.X) // _BATCH_SIZE)
        if n_batches == 1:
            return map(call, [slice(None)])
        n_batches += n_batches % 2  # so that two threads end together
        return self._map(call, gen_even_slices(len(self.X), n_batches))

    def sum(
        self,
        function: Callable[[slice, np.ndarray], list[Any]],
        columns: Any = slice(None),
    ) -> list[Any]:
        """Add up the lists that `map` yields, item by item."""
        results = self.map(function, columns)
        totals = next(results)
        for result in results:
            totals = [total + item for total, item in zip(totals, result, strict=True)]
        return totals


@contextmanager
def threaded_batches(X: np.ndarray) -> Iterator[Batches]:
    """Use BLAS's threads for the batches of `X`, and give them back afterwards."""
    if len(X) <= _BATCH_SIZE:
        yield Batches(X)
        return
    with blas_threads_taken() as n_threads, serial_blas_pool(n_threads) as executor:
        yield Batches(X, executor.map if n_threads > 1 else map)


def take_columns(batch: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Copy some columns of a batch, keeping each one contiguous."""
    return batch.T.take(columns, axis=0).T
