"""The command that trains the published network, on the CPU and at a tiny size."""

import json
import subprocess
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.vae import VAETransformer
from training import published

QUICK = ["--device", "cpu", "--quick", "--precision", "float32"]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    return published


def run(script, out, *flags):
    script.main([*QUICK, "--out", str(out), *flags])
    return json.loads((out / "narrow.json").read_text())


def test_short_commands_end_with_the_models_of_one_long_one(
    script, graphs, tmp_path, capsys
):
    whole = run(script, tmp_path / "whole")
    assert [
        (check["compiled"], check["captured"], check["passed"])
        for check in whole["checks"].values()
    ] == [(True, True, True), (False, True, True)]
    assert list(whole["r2"]) == ["untrained", "cNVAE", "flat VAE"]
    for r2 in whole["r2"].values():
        *causes, mean = r2.values()
        assert (len(causes), mean) == (11, pytest.approx(np.mean(causes)))

    capsys.readouterr()
    with pytest.MonkeyPatch.context() as patch:  # a command has time for five steps
        steps = iter(([60] * 4 + [0]) * 4)
        patch.setattr(script.Deadline, "need", lambda *_: None)
        patch.setattr(script.Deadline, "left", property(lambda _: next(steps)))
        reports = [run(script, tmp_path / "parts") for _ in range(4)]
    printed = capsys.readouterr().out
    assert [len(report["models"]) for report in reports] == [0, 1, 1, 2]
    assert (printed.count("Paused"), printed.count("Checking")) == (3, 2)
    assert "from step 5" in printed
    X, _ = ROFLGenerator(random_state=1).sample(8)
    for kind, name in (CNVAETransformer, "narrow"), (VAETransformer, "narrow-flat"):
        a, b = (tmp_path / run / f"{name}.safetensors" for run in ("whole", "parts"))
        assert_array_equal(kind.load(a).transform(X), kind.load(b).transform(X))
    with pytest.raises(SystemExit, match="another --out"):
        run(script, tmp_path / "parts", "--minutes", "3")


@pytest.mark.parametrize("fault", ["no gradient", "one lost", "loss", "NaN"])
def test_a_compiler_that_miscomputes_is_caught(fault, script, tmp_path, monkeypatch):
    def compile(function, **options):
        if fault == "one lost":
            function.__self__.network.start.register_hook(torch.zeros_like)

        def compiled(*inputs):
            loss, terms = function(*inputs)
            wrong = {
                "no gradient": loss.detach() + 0 * loss,
                "loss": loss + 0.1 * loss.detach(),
                "NaN": loss * torch.nan,
            }
            return wrong.get(fault, loss), terms

        return compiled

    monkeypatch.setattr(torch, "compile", compile)
    for _ in range(2):  # and a second command does not go past it
        with pytest.raises(SystemExit, match="disagree"):
            run(script, tmp_path)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_graph_that_keeps_its_first_batch_is_caught(
    script, graphs, tmp_path, monkeypatch
):
    def capture(graph, **options):
        replay = graph.replay
        graph.replay = lambda: graph.replays or replay()
        return graph.capture()

    monkeypatch.setattr(torch.cuda, "graph", capture)
    with pytest.raises(SystemExit, match="disagree"):
        run(script, tmp_path)


def test_a_compilation_that_outlasts_the_command_is_given_up(
    script, graphs, tmp_path, monkeypatch
):
    child = Mock(side_effect=subprocess.TimeoutExpired("python", 1))
    monkeypatch.setattr(script, "subprocess", Mock(wraps=subprocess, run=child))
    script.subprocess.TimeoutExpired = subprocess.TimeoutExpired
    report = run(script, tmp_path, "--limit", "10", "--check-only")
    abandoned, used = report["checks"].values()
    assert "took over" in abandoned["abandoned"]
    assert (used["compiled"], used["captured"]) == (False, True)
    assert child.call_args.kwargs["timeout"] < 8 * 60
    args, _ = script.parse(child.call_args.args[0][3:])
    assert (args.check_only, args.quick, args.out) == (True, True, tmp_path)


def test_a_stage_waits_for_the_next_command_unless_it_is_the_first(script):
    deadline = script.Deadline(minutes=2)
    deadline.need(600)
    deadline.need(30)
    with pytest.raises(script.Paused):
        deadline.need(100)


def test_the_narrow_network_is_saved_in_under_16_mb(script, tmp_path):
    vae = CNVAETransformer(architecture="paper", architecture_params=script.NARROW)
    X, _ = ROFLGenerator(random_state=0).sample(2)
    vae.set_params(max_epochs=1, device="cpu").fit(X).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 15e6
