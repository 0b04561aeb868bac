"""Searches and fits that span processes. Every connection is on loopback."""

import os
import sys
import threading

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from skorch.callbacks import Callback

from rofl_sk import CNVAETransformer, DaskBackend, ROFLGenerator
from rofl_sk.vae.training._hardware import use_threads

WORKER = """
import asyncio
from distributed import Worker

async def serve():
    async with Worker(address, nthreads=1, **local) as worker:
        await worker.finished()

asyncio.run(serve())
"""


@pytest.fixture
def client(processes, tmp_path):
    """One worker, which so holds the only copy of everything. Another follows it."""
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    done = threading.Event()

    def supply_workers(client):
        given = {
            "address": client.scheduler.address,
            "local": local | {"local_directory": tmp_path},
        }
        for _ in range(8):
            worker = processes.Process(target=exec, args=(WORKER, given))
            worker.start()
            while worker.is_alive():
                if done.wait(0.05):
                    worker.kill()
                    return
        client.close()  # so that a test fails, and does not wait for ever

    with (
        distributed.LocalCluster(n_workers=0, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        supplier = threading.Thread(target=supply_workers, args=(client,))
        supplier.start()
        yield client
        done.set()
        supplier.join()


def test_a_dask_search_equals_the_serial_one_though_a_worker_ends(client, tmp_path):
    X, y = ROFLGenerator(size=3, random_state=0).sample(300)  # folds of over 1 kB
    home = os.getpid()

    def end_once(moment):
        if os.getpid() != home and not (tmp_path / moment).exists():
            (tmp_path / moment).touch()
            os._exit(1)

    class EndInFit(Callback):
        def on_epoch_end(self, net, **kwargs):
            end_once("in a fit")

    class Score(float):
        def __reduce__(self):
            end_once("with a result that is being fetched")
            return float, (float(self),)

    def scores(n_jobs):
        vae = CNVAETransformer(max_epochs=1, random_state=0)
        search = GridSearchCV(
            Pipeline([("vae", vae.set_params(device="cpu", callbacks=[EndInFit()]))]),
            {"vae__beta": [0.1, 1]},
            scoring=lambda pipe, X, y: Score(pipe.score(X)),
            cv=2,
            refit=False,
            n_jobs=n_jobs,
            error_score="raise",
        )
        return search.fit(X, y).cv_results_["mean_test_score"]

    with joblib.parallel_config(DaskBackend(client, share=[X, y])):
        joblib.Parallel()([joblib.delayed(len)(X)])  # the data have arrived
        client.submit(end_once, "before the search").result()
        spread = scores(-1)
    assert len(list(tmp_path.glob("* *"))) == 3
    assert spread[0] != spread[1]
    assert_allclose(spread, scores(None), rtol=1e-6)


def test_dask_sends_shared_data_once_and_passes_errors_on(client):
    def mark(values):
        values.append(0)
        return len(values)

    shared, unshared = [], []
    with joblib.parallel_config(DaskBackend(client, share=[shared])):
        run = joblib.Parallel()
        with pytest.raises(ZeroDivisionError):
            run(joblib.delayed(divmod)(1, n) for n in range(5))
        assert sorted(run(joblib.delayed(mark)(shared) for _ in range(3))) == [1, 2, 3]
        assert run(joblib.delayed(mark)(unshared) for _ in range(3)) == [1, 1, 1]
    with pytest.raises(TypeError, match="must be a list"):
        DaskBackend(client, share=np.ones((3, 2)))


RANK = """
import os
from pathlib import Path
import numpy as np
import torch.distributed as dist
from rofl_sk import CNVAETransformer

os.chdir(folder)
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
store = Path("store").absolute().as_uri()
dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
vae = CNVAETransformer(batch_size=32, device="cpu", distributed=True)
X = np.load("X.npy")
vae.set_params(max_epochs=10, random_state=0).fit(X).save(f"epochs-{rank}")
vae.set_params(max_epochs=None, max_time=1, random_state=None)
vae.fit(X).save(f"time-{rank}")
dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_end_with_equal_weights(X, processes, tmp_path):
    np.save(tmp_path / "X.npy", X)
    ranks = [
        processes.Process(target=exec, args=(RANK, {"rank": r, "folder": tmp_path}))
        for r in (0, 1)
    ]
    for rank in ranks:
        rank.start()
    try:
        for rank in ranks:
            rank.join(180)
        assert [rank.exitcode for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for run in ("time", "epochs"):
        a, b = (CNVAETransformer.load(tmp_path / f"{run}-{r}") for r in "01")
        theirs = b.net_.module_.state_dict()
        for name, weights in a.net_.module_.state_dict().items():
            assert_array_equal(weights, theirs[name])
    alone = CNVAETransformer(batch_size=32, max_epochs=10, random_state=0).fit(X)
    assert a.endpoint_error(X) == pytest.approx(alone.endpoint_error(X), rel=0.2)


def test_workers_share_the_cores_and_the_data():
    """A fit uses the threads that joblib allows it, and no copy of the data."""
    X, _ = ROFLGenerator(random_state=0).sample(500)

    def inspect(X):
        seen = {}

        class Inspect(Callback):
            def on_train_begin(self, net, X, **kwargs):
                owner = X.array
                while owner is not None and not isinstance(owner, np.memmap):
                    owner = owner.base
                seen["mapped"] = owner is not None

            def on_batch_end(self, net, **kwargs):
                names = [thread.name for thread in threading.enumerate()]
                seen["helpers"] = sum(name.startswith("rofl_sk") for name in names)

        CNVAETransformer(max_epochs=1, device="cpu", callbacks=[Inspect()]).fit(X)
        return seen

    with joblib.parallel_config("loky", inner_max_num_threads=1):
        seen = joblib.Parallel(2)(joblib.delayed(inspect)(X) for _ in range(2))
    assert seen == [{"mapped": True, "helpers": 0}] * 2
    with use_threads(2):
        assert inspect(X) == {"mapped": False, "helpers": 1}
