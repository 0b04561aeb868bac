"""Devices, precision and compiling. A GPU is stood in for by mocks and "meta"."""

import threading
from copy import deepcopy
from functools import partial
from itertools import count
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from skorch.callbacks import Callback
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rofl_sk import CNVAETransformer, _memory
from rofl_sk.vae import Recipe
from rofl_sk.vae.networks import FAMILIES, make_blueprint
from rofl_sk.vae.networks.published._cells import Enlarge
from rofl_sk.vae.training import _hardware, _net, _plan, _step, _train
from rofl_sk.vae.training._data import Fields
from rofl_sk.vae.training._feed import Feed

CUDA, META = torch.device("cuda"), torch.device("meta")


class Record(Callback):
    def __init__(self, read):
        self.read, self.values = read, []

    def on_grad_computed(self, net, named_parameters, **kwargs):
        self.values.append(self.read(net))


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ({"avx2": True}, False),
        ({"avx512_bf16": True}, True),
        ({"amx_bf16": True}, True),
    ],
)
def test_bfloat16_is_chosen_only_where_the_processor_has_it(
    capabilities, expected, X, quick, monkeypatch
):
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: capabilities, raising=False
    )
    record = Record(lambda net: net.module_.low_precision)
    CNVAETransformer(**quick | {"max_epochs": 1}, callbacks=[record]).fit(X[:4])
    assert record.values == [expected]


@pytest.mark.parametrize("published", [False, True])
def test_bfloat16_trains_alike_and_transforms_in_float32(
    published, X, quick, tiny_paper
):
    settings = quick | (tiny_paper if published else {})
    exact, rough = (
        CNVAETransformer(**settings, precision=precision).fit(X[:8])
        for precision in ("float32", "bfloat16")
    )
    first_losses = [vae.history_["loss"][0] for vae in (exact, rough)]
    assert first_losses[0] != first_losses[1]
    assert_allclose(*first_losses, rtol=0.02)
    rough.net_.module_.load_state_dict(exact.net_.module_.state_dict())
    assert_array_equal(rough.transform(X), exact.transform(X))


def test_data_kept_on_the_device_give_the_same_model(X, fitted, monkeypatch):
    monkeypatch.setattr(_net, "fits_on_gpu", lambda *_: True)
    assert_array_equal(clone(fitted).fit_transform(X), fitted.transform(X))


def test_data_too_large_for_the_device_are_pinned_ahead_of_it(X, fitted, monkeypatch):
    pinned, threads, sent = [], set(), []

    def pin(batch):
        pinned.append(batch)
        threads.add(threading.current_thread())
        return Mock(wraps=batch, __len__=lambda _: 32, to=send)

    def send(device, non_blocking=False):
        sent.append((device, non_blocking))

    network, plan = fitted.net_.module_, fitted.net_.plan_
    expected = list(Feed(Fields(X), network, plan, 0).epoch(1, 0, 0))
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    monkeypatch.setattr(Feed, "_noise", lambda self, n, step: (n, step))
    feed = Feed(Fields(X), network, plan._replace(device=CUDA), 0)
    assert [noise for _, noise in feed.epoch(1, 1, 7)] == [(32, 7), (32, 8)]
    assert_array_equal(pinned, [flow for flow, *_ in expected[1:]])
    assert sent == [(CUDA, True)] * 2
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("name", ["fast", "general", "local", "paper"])
def test_the_step_is_one_graph_that_compiles_once(name, X, tiny_paper, monkeypatch):
    settings = tiny_paper if name == "paper" else {"architecture": name}
    vae = CNVAETransformer(max_epochs=2, random_state=0, **settings)
    graphs, compile = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    def trace_only(function, **options):
        return compile(function, backend=backend, fullgraph=True, dynamic=False)

    monkeypatch.setattr(torch, "compile", trace_only)
    plain = vae.set_params(device="cpu").fit(X[:8]).history_["loss"]
    traced = vae.set_params(compile=True).fit(X[:8]).history_["loss"]
    assert len(graphs) == 1
    assert_allclose(traced, plain, rtol=1e-4)


@pytest.mark.parametrize(("side", "size"), [(1, 2), (3, 5), (4, 8), (8, 17), (16, 17)])
def test_a_compiled_step_enlarges_maps_as_torch_does(side, size, monkeypatch):
    x = torch.arange(6.0 * side**2).view(2, 3, side, side).requires_grad_()
    expected = torch.nn.Upsample(size)(x)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    found = Enlarge(size)(x)
    assert_array_equal(found.detach(), expected.detach())
    assert_array_equal(*(torch.autograd.grad(y, x, y)[0] for y in (found, expected)))


def test_a_missing_gpu_stops_a_fit_but_not_a_fitted_model(X, fitted):
    vae = deepcopy(fitted).set_params(device="cuda:99")
    with pytest.raises(ValueError, match="no such GPU"):
        vae.fit(X)
    assert_array_equal(vae.transform(X), fitted.transform(X))


class OneDevice(TorchDispatchMode):
    """Refuse what CUDA would: mixed devices, though the CPU may bring a scalar."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t)]
        devices = {t.device.type for t in tensors if t.ndim or t.is_meta}
        if operation.overloadpacket is not torch.ops.aten.copy_:
            assert len(devices) < 2, f"{operation} mixes devices"
        return operation(*args, **(kwargs or {}))


def test_the_check_for_mixed_devices_can_fail():
    with OneDevice(), pytest.raises(AssertionError, match="mixes devices"):
        torch.ones(2, 2, device=META) @ torch.ones(2, 2)


@pytest.mark.parametrize(
    ("name", "latents"),
    [(name, kind) for name, family in FAMILIES.items() for kind in family.networks],
)
def test_every_architecture_trains_and_runs_on_one_device(
    name, latents, tiny_paper, monkeypatch
):
    """Meta tensors have no values, so a step that waits for the device fails too."""
    settings = CNVAETransformer(device="cpu", precision="float32").get_params()
    blueprint = make_blueprint(latents, name, 5)
    if "groups" in blueprint.params:  # every kind of cell, but few of each
        blueprint = make_blueprint(latents, name, 5, tiny_paper["architecture_params"])
    plan = _plan.make_plan(settings, blueprint.family.recipe, 4, endless=False)
    net = _net.make_net(blueprint, seed=0)
    network, objective = net.module_.to(META).train(), net.criterion_.to(META)
    net.initialize_optimizer().plan_ = plan = plan._replace(device=META)
    fields = Fields(np.ones((4, 50)))
    made = _train._make_callbacks(settings, blueprint, plan, fields, None, None, False)
    net.callbacks = made[:5]
    net.initialize_callbacks().history.new_epoch()
    monkeypatch.setattr(
        torch, "Generator", partial(lambda new, _: new(), torch.Generator)
    )
    with OneDevice():
        fields.keep_on(META)
        flow, *inputs = next(Feed(fields, network, plan, 0).epoch(1, 0, 0))
        net.notify("on_batch_begin", batch=flow, training=True)
        compute = _step.Step(network, objective, plan)
        step = net.train_step(flow, compute=compute, inputs=inputs)
        net.clock_.step += 1
        net.notify("on_batch_end", batch=flow, training=True, **step)
        with torch.no_grad():
            latent = torch.cat(network.eval().infer(flow)[0].latents, dim=1)
            assert network.decode(latent, latent).shape == flow.shape
    assert step["loss"].is_meta
    assert net.optimizer_.state


@pytest.mark.parametrize("available", [False, True])
def test_a_gpu_that_cannot_run_is_passed_over(available, X, fitted, monkeypatch):
    """With an old driver CUDA is unavailable. An unsupported card fails to compute."""
    expected, ones = fitted.transform(X), torch.ones

    def failing(*shape, device=None, **options):
        if device is not None and torch.device(device).type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available")
        return ones(*shape, device=device, **options)

    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        patch.setattr(torch.cuda, "is_available", lambda: available)
        patch.setattr(torch, "ones", failing)
        with pytest.warns(UserWarning, match="The CPU takes its place"):
            Z = clone(fitted).set_params(device="auto").fit_transform(X)
        with pytest.raises(ValueError, match="no kernel" if available else "is False"):
            clone(fitted).set_params(device="cuda").fit(X)
    assert_array_equal(Z, expected)


@pytest.mark.parametrize(
    ("settings", "endless", "expected"),
    [
        ({}, False, False),
        ({"max_epochs": 160}, False, True),
        ({"max_epochs": 160}, True, False),
        ({"max_epochs": 160, "max_time": 60}, False, False),
        ({"max_time": 3600}, False, True),
    ],
)
def test_only_a_long_run_on_a_gpu_is_compiled(settings, endless, expected, monkeypatch):
    settings = CNVAETransformer(**settings, precision="float32").get_params()
    for device in (CUDA, _hardware.CPU):
        monkeypatch.setattr(_plan, "find_device", Mock(return_value=device))
        plan = _plan.make_plan(settings, Recipe(), 600_000, endless)
        assert plan.compile == (expected and device == CUDA)


@pytest.mark.parametrize("stage", ["wrapping", "forwards", "backwards", 2, 5])
def test_training_goes_on_where_compiling_fails(stage, X, fitted, monkeypatch):
    steps = count(1)

    def fail(at, *_):
        if at == stage:
            raise RuntimeError("Cannot find a working triton installation")

    def compile(function, **options):
        def compiled(*inputs):
            fail("forwards")
            fail(next(steps))
            loss, terms = function(*inputs)
            if stage == "backwards":
                function.__self__.network.features_a.weight.register_hook(once)
            return loss, terms

        fail("wrapping")
        return compiled

    once = Mock(side_effect=[RuntimeError("triton")] + [None] * 6)  # mid-backward
    monkeypatch.setattr(torch, "compile", compile)
    with pytest.warns(UserWarning, match="triton.*uncompiled"):
        vae = clone(fitted).set_params(compile=True).fit(X)
    assert_array_equal(vae.transform(X), fitted.transform(X))


def test_compiling_does_not_count_against_max_time(X, quick, monkeypatch):
    clock = Mock(now=0)
    clock.perf_counter = lambda: clock.now

    def compile(function, **options):
        clock.now += 1000
        return function

    monkeypatch.setattr(_net, "time", clock)
    monkeypatch.setattr(torch, "compile", compile)
    vae = CNVAETransformer(**quick, compile=True, max_time=100).fit(X)
    assert vae.history_["steps"].sum() == 6


@pytest.mark.skipif(
    not hasattr(torch.backends, "fp32_precision"), reason="needs torch's newer switches"
)
@pytest.mark.parametrize(
    "choice",
    [
        "pass",
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.fp32_precision = 'ieee'",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.backends.cudnn.rnn.fp32_precision = 'ieee'",
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
        "torch.backends.mkldnn.matmul.fp32_precision = 'bf16'",
    ],
)
def test_float32_is_exact_whichever_switch_the_caller_set(choice, X, fitted):
    b, expected = torch.backends, fitted.transform(X)
    switches = b.cuda.matmul, b.cudnn.conv, b.cudnn.rnn, b.mkldnn.matmul, b.mkldnn.conv

    def read():
        return [switch.fp32_precision for switch in switches]

    original = read()
    try:
        exec(choice)
        before = read()
        with _hardware._full_float32(CUDA, convolutions=True):
            assert "tf32" not in read()[:2]
        assert_array_equal(fitted.transform(X), expected)
        assert read() == before
    finally:
        b.fp32_precision = "none"
        torch.set_float32_matmul_precision("highest")
        for switch, value in zip(switches, original, strict=True):
            switch.fp32_precision = value


def test_the_published_network_under_4_gb_names_batch_size(monkeypatch):
    monkeypatch.setattr(_memory, "memory_limit", lambda: 4 * 10**9)
    with pytest.raises(ValueError, match="Lower batch_size"):
        CNVAETransformer(architecture="paper", device="cpu").fit(np.ones((600, 2178)))


def test_the_allocators_own_error_names_batch_size(X, fitted, monkeypatch):
    monkeypatch.setattr(_step.Step, "__call__", lambda *_: torch.empty(2**55))
    with pytest.raises(RuntimeError, match=r"batches of 32 ran out.*Lower batch_size"):
        clone(fitted).fit(X)
