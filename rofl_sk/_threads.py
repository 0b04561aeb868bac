"""Threads of our own in place of BLAS's."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_threads_taken = Lock()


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
        # OpenCV may bring a BLAS of its own, which is built without threads.
        pools = [p for p in _blas().info() if p.get("threading_layer") != "disabled"]
        n_threads = min((pool["num_threads"] for pool in pools), default=1)
        with _blas().limit(limits=1):
            yield n_threads
    finally:
        _threads_taken.release()


def serial_blas_pool(n_threads: int) -> ThreadPoolExecutor:
    """Return workers in which BLAS has one thread. The caller must limit BLAS too.

    MKL's limit holds only in the thread that set it, so each worker sets its own.
    OpenBLAS's holds for the process, and the caller restores it.
    """
    return ThreadPoolExecutor(n_threads, initializer=lambda: _blas().limit(limits=1))
