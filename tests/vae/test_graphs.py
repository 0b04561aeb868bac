"""The step as a CUDA graph, with the stand-in that the fixture `graphs` gives."""

from contextlib import contextmanager
from unittest.mock import Mock

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from skorch.callbacks import Freezer, Unfreezer

from rofl_sk import CNVAETransformer
from rofl_sk.vae import Network, Recipe, VAETransformer
from rofl_sk.vae.networks import _distributions
from rofl_sk.vae.networks._counts import _search_near_normal
from rofl_sk.vae.networks.published._ladder import ConvNetwork
from rofl_sk.vae.training import _feed, _plan


@pytest.fixture
def paper(quick, tiny_paper):
    return CNVAETransformer(**quick | tiny_paper, compile=False)


@pytest.fixture
def expected(paper, X):
    return clone(paper).fit_transform(X)


@pytest.mark.parametrize("estimator", [CNVAETransformer, VAETransformer])
@pytest.mark.parametrize(
    ("name", "precision"),
    [(name, "float32") for name in ("fast", "general", "local", "paper", "separable")]
    + [("paper", "bfloat16")],
)
def test_a_replayed_step_trains_the_same_model(
    estimator, name, precision, X, quick, tiny_paper, graphs, monkeypatch
):
    settings = quick | (tiny_paper if name in ("paper", "separable") else {})
    settings |= {"architecture": name, "precision": precision, "batch_size": 8}
    # On a GPU the front end is part of the step, and counts are drawn in one way.
    monkeypatch.setattr(_feed.Feed, "_inputs", inputs_without_front_end)
    monkeypatch.setattr(_distributions, "poisson_quantile", _search_near_normal)
    plain = estimator(**settings, compile=False).fit(X[:16])
    replayed = estimator(**settings, compile="graph").fit(X[:16])
    assert [graph.replays for graph in graphs] == [4]
    assert_allclose(replayed.history_["loss"], plain.history_["loss"], rtol=1e-4)
    assert_allclose(replayed.transform(X), plain.transform(X), atol=1e-3)


def inputs_without_front_end(feed, rows, step):
    return feed.fields.batch(rows), feed._noise(len(rows), step)


def test_weights_that_a_callback_freezes_and_frees_are_captured_anew(paper, X, graphs):
    callbacks = [Freezer("head*", at=1), Unfreezer("head*", at=2)]
    plain = paper.set_params(callbacks=callbacks).fit_transform(X)
    assert_array_equal(paper.set_params(compile="graph").fit_transform(X), plain)
    assert [graph.replays for graph in graphs] == [3, 3]


def test_a_step_that_waits_for_the_device_is_not_captured(
    paper, X, expected, graphs, monkeypatch
):
    def waiting(self, penalty=ConvNetwork.penalty):
        penalty(self).item()
        return penalty(self)

    monkeypatch.setattr(ConvNetwork, "penalty", waiting)
    with pytest.warns(UserWarning, match="CUDA graph.*not permitted"):
        assert_array_equal(paper.set_params(compile="graph").fit_transform(X), expected)


@pytest.mark.parametrize("stage", ["beginning", "end", "third replay"])
def test_a_failed_graph_leaves_the_compiled_step(
    stage, paper, X, expected, graphs, monkeypatch
):
    def fail(at):
        if at == stage:
            raise RuntimeError("CUDA error")

    @contextmanager
    def capture(graph, **options):
        fail("beginning")
        with graph.capture():
            yield
        fail("end")
        replay = graph.replay
        graph.replay = lambda: (replay(), graph.replays == 3 and fail("third replay"))

    compiled = Mock()
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(
        torch,
        "compile",
        lambda f, **_: compiled.configure_mock(side_effect=f) or compiled,
    )
    with pytest.warns(UserWarning, match="CUDA graph") as caught:
        assert_array_equal(paper.set_params(compile=True).fit_transform(X), expected)
    assert not any("torch.compile" in str(warning.message) for warning in caught)
    assert compiled.call_count == {"beginning": 9, "end": 10, "third replay": 8}[stage]


def test_a_failed_compiler_leaves_the_graph(paper, X, expected, graphs, monkeypatch):
    monkeypatch.setattr(torch, "compile", Mock(side_effect=RuntimeError("no Triton")))
    with pytest.warns(UserWarning, match="no Triton.*uncompiled"):
        assert_array_equal(paper.set_params(compile=True).fit_transform(X), expected)
    assert [graph.replays for graph in graphs] == [6]


def test_a_plan_that_was_pickled_without_capture_opens(fitted):
    names = """recipe beta lr batch_size max_steps max_time endless device bfloat16
        compile distributed spare_thread"""
    plan = fitted.net_.plan_
    assert _plan.Plan(*(getattr(plan, name) for name in names.split())) == plan


@pytest.mark.parametrize(
    ("settings", "endless", "compiled", "captured"),
    [
        ({}, False, False, False),
        ({"max_epochs": 160}, False, True, True),
        ({"compile": True}, False, True, True),
        ({"compile": "graph"}, True, False, True),
        ({"architecture": "paper"}, False, False, True),
        ({"architecture": "paper"}, True, False, False),
        ({"architecture": "paper", "compile": False}, False, False, False),
        ({"architecture": Network, "compile": True}, False, True, False),
        ({"architecture": Network, "compile": "graph"}, False, False, True),
    ],
)
def test_which_runs_are_captured(settings, endless, compiled, captured, monkeypatch):
    settings = CNVAETransformer(**settings, precision="float32").get_params(deep=False)
    monkeypatch.setattr(_plan, "find_device", lambda _: torch.device("cuda"))
    plan = _plan.make_plan(settings, Recipe(), 600_000, endless)
    assert (plan.compile, plan.capture) == (compiled, captured)
    monkeypatch.setattr(_plan, "find_device", lambda _: torch.device("cpu"))
    assert not _plan.make_plan(settings, Recipe(), 600_000, endless).capture
