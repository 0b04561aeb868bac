import multiprocessing

import pytest

from rofl_sk import CNVAETransformer, ROFLGenerator


@pytest.fixture(scope="session")
def X():
    X, _ = ROFLGenerator(size=7, random_state=0).sample(96)
    X.flags.writeable = False
    return X


@pytest.fixture(scope="session")
def quick():
    """Settings for a fit of six steps on `X`."""
    return {"max_epochs": 2, "batch_size": 32, "random_state": 0, "device": "cpu"}


@pytest.fixture(scope="session")
def tiny_paper():
    """Settings for the published network and recipe, with few and narrow cells."""
    cells = {f"{part}_cells": 1 for part in ("pre", "post", "encoder", "decoder")}
    params = {"channels": 4, "groups": [1, 2], "latents": 3} | cells
    return {"architecture": "paper", "architecture_params": params, "device": "cpu"}


@pytest.fixture(scope="session")
def fitted(X, quick):
    return CNVAETransformer(**quick).fit(X)


@pytest.fixture(scope="session")
def processes():
    """A context of multiprocessing. Where it can, it imports torch only once."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["rofl_sk.vae", "rofl_sk.metrics", "torch._dynamo", "distributed"]
    )
    return context
