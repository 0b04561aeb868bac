"""A joblib backend for Dask that survives the loss of a worker."""

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakSet

from joblib import ParallelBackendBase


def _pack(task: Callable[[], Any], places: dict[int, int]) -> bytes:
    """Pickle a task, with only its place for each object whose id is in `places`."""
    import cloudpickle  # comes with Dask

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return places.get(id(value))

    file = io.BytesIO()
    Pickler(file).dump(task)
    return file.getvalue()


def _run(packed: bytes, shared: Sequence[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return shared[place]

    return Unpickler(io.BytesIO(packed)).load()()


class DaskBackend(ParallelBackendBase):
    """Run a search on a Dask cluster, and outlive the loss of any worker.

    joblib's own "dask" backend scatters every large argument, the folds' indices
    included, and Dask cannot remake scattered data when their worker is lost. Here
    the scheduler holds all that a fit needs. See :doc:`/guide/scaling`.

    Parameters
    ----------
    client : dask.distributed.Client
        The connection to the cluster.
    share : list, default=()
        Large arguments, such as ``[X, y]``. They are sent once, when the backend is
        made, and not with each fit. So do not change them in place afterwards.

    Examples
    --------
    >>> import joblib
    >>> from dask.distributed import Client
    >>> from rofl_sk import DaskBackend
    >>> X = [1, 2, 3]
    >>> local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(processes=False, protocol="tcp://", **local) as c:
    ...     with joblib.parallel_config(DaskBackend(c, share=[X])):
    ...         joblib.Parallel()(joblib.delayed(f)(X) for f in (min, max))
    [1, 3]
    """

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, client: Any, share: Sequence[Any] = ()) -> None:
        import cloudpickle

        super().__init__()
        if not hasattr(client, "nthreads"):
            raise TypeError(f"client must be a Dask Client; got {client!r}.")
        if not isinstance(share, list | tuple):
            raise TypeError("share must be a list, such as [X, y].")
        self.client, self._shared = client, tuple(share)  # which keeps their ids
        self._places = {id(value): i for i, value in enumerate(self._shared)}
        self._data = self._submit(pickle.loads, cloudpickle.dumps(self._shared))
        self._futures: WeakSet[Any] = WeakSet()

    def _submit(self, function: Callable[..., Any], *args: Any) -> Any:
        import dask

        # Dask's warning would advise scattering.
        with dask.config.set(
            {"distributed.admin.large-graph-warning-threshold": "1PB"}
        ):
            return self.client.submit(function, *args, pure=False)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """Count at least 2 threads, or joblib would do the work outside the cluster."""
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        return max(2, sum(self.client.nthreads().values()))

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Any:
        """Send one of joblib's tasks to the cluster."""
        future = self._submit(_run, _pack(func, self._places), self._data)
        self._futures.add(future)

        def report(done: Any) -> None:
            # A cancelled task's report would abort the next call of the same Parallel.
            if callback is not None and done in self._futures:
                callback(done)

        future.add_done_callback(report)
        return future

    def retrieve_result_callback(self, out: Any) -> Any:
        """Fetch a result. Dask computes it again if its worker has gone meanwhile."""
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """Cancel the tasks that are left after one has failed."""
        left, self._futures = self._futures, WeakSet()
        self.client.cancel(list(left))
