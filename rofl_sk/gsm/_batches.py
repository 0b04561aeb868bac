"""Work on the rows of an array in batches, on as many threads as BLAS may use."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any, TypeVar

import numpy as np
from sklearn.utils import gen_even_slices
from threadpoolctl import ThreadpoolController

_BATCH_SIZE = 4096  # rows: temporary arrays stay in the cache, and outlast the GIL

Result = TypeVar("Result")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_threads_taken = Lock()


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
def blas_threads_taken() -> Iterator[int]:
    """Hold BLAS to one thread, and yield how many it had.

    The matrices are too narrow for BLAS to gain from threads, and most of the work is
    outside it. Its limit belongs to the whole process, so one caller at a time sets it.
    """
    if not _threads_taken.acquire(blocking=False):
        yield 1
        return
    try:
        n_threads = min((pool["num_threads"] for pool in _blas().info()), default=1)
        with _blas().limit(limits=1):
            yield n_threads
    finally:
        _threads_taken.release()


@contextmanager
def threaded_batches(X: np.ndarray) -> Iterator[Batches]:
    """Use BLAS's threads for the batches of `X`, and give them back afterwards."""
    if len(X) <= _BATCH_SIZE:
        yield Batches(X)
        return
    with blas_threads_taken() as n_threads, ThreadPoolExecutor(n_threads) as executor:
        yield Batches(X, executor.map if n_threads > 1 else map)


def take_columns(batch: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Copy some columns of a batch, keeping each one contiguous."""
    return batch.T.take(columns, axis=0).T
