import multiprocessing
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.vae.training import _plan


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


def _tensors(*nested):
    return [leaf for leaf in tree_leaves(nested) if torch.is_tensor(leaf)]


class Tape(TorchDispatchMode):
    """A CUDA graph for the CPU. It repeats the recorded kernels, on the same memory.

    As on a GPU, a capture cannot read values or take data from the host, its results
    are undefined until a replay, and a replay runs none of the step's Python.
    """

    ILLEGAL = ("_local_scalar_dense", "_linalg_check_errors", "nonzero", "lift_fresh")

    def __init__(self):
        super().__init__()
        self.kernels, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket.__name__ in self.ILLEGAL:
            raise RuntimeError(f"{operation} is not permitted when stream is capturing")
        result = operation(*args, **(kwargs or {}))
        if not (operation.is_view or torch.Tag.inplace_view in operation.tags):
            given = {t.untyped_storage().data_ptr() for t in _tensors(args, kwargs)}
            new = {
                i: t.data
                for i, t in enumerate(_tensors(result))
                if t.untyped_storage().data_ptr() not in given
            }
            self.kernels.append((operation, args, kwargs or {}, new))
        return result

    @contextmanager
    def capture(self, **options):
        with self:
            yield
        for *_, new in self.kernels:
            for tensor in new.values():
                tensor.fill_(torch.nan if tensor.is_floating_point() else 0)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operation, args, kwargs, new in self.kernels:
            results = _tensors(operation(*args, **kwargs))
            for i, tensor in new.items():
                tensor.copy_(results[i])


@pytest.fixture
def graphs(monkeypatch):
    """Let the CPU capture steps as a GPU would, and list the graphs that are made."""
    made = []

    def new_graph():
        made.append(Tape())
        return made[-1]

    monkeypatch.setattr(_plan, "_can_capture", lambda *_: True)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", new_graph)
    monkeypatch.setattr(torch.cuda, "graph", Tape.capture)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    for name in ("Stream", "current_stream", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    return made
