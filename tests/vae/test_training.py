import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from skorch.callbacks import Callback, Freezer

from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.vae import NVAETransformer
from rofl_sk.vae.training import _checkpoint, _net, _plan

FORMAT_1 = Path(__file__).parent / "format_1"


class Interrupt(Callback):
    def __init__(self, step):
        self.step = step

    def on_batch_end(self, net, **kwargs):
        if net.clock_.step == self.step:
            raise KeyboardInterrupt


class Record(Callback):
    def __init__(self, read):
        self.read, self.values = read, []

    def on_grad_computed(self, net, named_parameters, **kwargs):
        self.values.append(self.read(net))


def test_history_has_a_row_for_each_epoch(fitted):
    history = fitted.history_
    assert list(history["epoch"]) == [1, 2]
    assert list(history["steps"]) == [3, 3]
    assert_allclose(history.filter(like="kl_group").sum(axis=1), history["kl"], 1e-5)
    assert history["active_latents"].iloc[-1] == (fitted.latent_kl_ > 0.1).sum()
    assert history["beta"].iloc[-1] == pytest.approx(0.3)


def test_the_progress_bar_shows_only_when_asked(X, fitted, capsys):
    clone(fitted).fit(X)
    assert capsys.readouterr() == ("", "")
    clone(fitted).set_params(verbose=1).fit(X)
    assert "remaining" in capsys.readouterr().err


def test_gradients_are_clipped_and_balancing_ends_with_annealing(X, quick):
    def read(net):
        norm = torch.cat([p.grad.flatten() for p in net.module_.parameters()]).norm()
        return norm.item(), net.criterion_.balancing.item()

    record = Record(read)
    CNVAETransformer(0.3, **quick, callbacks=[record]).fit(X * 1e4)
    norms, balancing = np.transpose(record.values)
    assert_allclose(norms, 250, rtol=1e-3)
    assert list(balancing) == [1, 1, 1, 0, 0, 0]


class Stopwatch:
    """A clock on which a step takes as long as it is told to."""

    def __init__(self, pace):
        self.now, self.pace = 0, pace

    def perf_counter(self):
        self.now += self.pace
        return self.now


@pytest.mark.parametrize(("max_epochs", "steps"), [(None, 10), (1000, 10), (2, 6)])
def test_max_time_holds_the_whole_schedule(max_epochs, steps, X, quick, monkeypatch):
    monkeypatch.setattr(_net, "time", Stopwatch(1000))
    settings = quick | {"max_epochs": max_epochs, "max_time": 10_000}
    history = CNVAETransformer(**settings).fit(X).history_
    assert history["steps"].sum() == steps
    assert history["beta"].iloc[-1] == pytest.approx(0.3)
    assert history["lr"].iloc[-1] < 0.05 * 0.01


def test_a_budget_too_short_to_start_is_reported(X):
    with pytest.warns(ConvergenceWarning, match="Raise max_time"):
        CNVAETransformer(max_time=1e-3).fit(X)


def test_a_long_run_on_the_cpu_is_announced(X, monkeypatch):
    monkeypatch.setattr(_net, "time", Stopwatch(8640))
    vae = NVAETransformer(architecture="paper", device="cpu", callbacks=[Interrupt(2)])
    with pytest.warns(UserWarning, match="16 days"), pytest.raises(KeyboardInterrupt):
        vae.fit(X[:2])


@pytest.mark.parametrize("batch_size", [8, 96])
@pytest.mark.parametrize("model", [CNVAETransformer, NVAETransformer])
def test_divergence_raises_and_leaves_no_model(model, batch_size, X):
    vae = model(lr=1e3, max_epochs=1, batch_size=batch_size, random_state=0)
    with pytest.raises(FloatingPointError, match=r"step \d+\. Lower lr"):
        vae.fit(X)
    with pytest.raises(NotFittedError):
        vae.transform(X)


@pytest.mark.parametrize("step", [1, 3, 4, 5, 6])
@pytest.mark.parametrize("interval", [0, 60])
def test_an_interrupted_fit_resumes_exactly(
    step, interval, X, fitted, tmp_path, monkeypatch
):
    monkeypatch.setattr(_checkpoint, "_INTERVAL", interval)
    vae = clone(fitted).set_params(checkpoint_dir=tmp_path, callbacks=[Interrupt(step)])
    with pytest.raises(KeyboardInterrupt):
        vae.fit(X)
    assert not hasattr(vae, "net_")
    record = Record(lambda net: net.clock_.step)
    vae.set_params(callbacks=[record]).fit(X)
    saved_at = step if interval == 0 else 3 * (step > 3)
    assert record.values == list(range(saved_at, 6))
    assert_array_equal(vae.transform(X), fitted.transform(X))
    histories = [model.history_.drop(columns="seconds") for model in (vae, fitted)]
    assert histories[0].equals(histories[1])


def test_the_published_optimiser_resumes_exactly(X, tmp_path):
    vae = NVAETransformer(
        architecture="paper", max_epochs=2, device="cpu", random_state=0
    )
    expected = vae.fit_transform(X[:2])
    vae.set_params(checkpoint_dir=tmp_path, callbacks=[Interrupt(2)])
    with pytest.raises(KeyboardInterrupt):
        vae.fit(X[:2])
    assert_array_equal(vae.set_params(callbacks=None).fit_transform(X[:2]), expected)


KILLED_WHILE_WRITING = """
import os, signal, sys
import numpy as np
from rofl_sk import CNVAETransformer

def replace(source, target, replace=os.replace):
    if os.path.exists(target):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target)

os.replace = replace
CNVAETransformer(checkpoint_dir=".", **{settings}).fit(np.load("X.npy"))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_process_resumes_exactly(X, quick, fitted, tmp_path):
    np.save(tmp_path / "X.npy", X)
    script = KILLED_WHILE_WRITING.format(settings=quick)
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert process.returncode == -signal.SIGKILL
    record = Record(lambda net: net.clock_.step)
    vae = CNVAETransformer(**quick, checkpoint_dir=tmp_path, callbacks=[record]).fit(X)
    assert record.values == [3, 4, 5]
    assert_array_equal(vae.transform(X), fitted.transform(X))


def test_other_runs_never_share_a_checkpoint(X, fitted, tmp_path):
    vae = clone(fitted).set_params(checkpoint_dir=tmp_path / "new")
    vae.fit(X).fit(X).fit(-X)
    vae.set_params(beta=1).fit(X).set_params(random_state=1).fit(X)
    vae.set_params(precision="bfloat16", max_epochs=1).fit(X[:4])
    vae.set_params(precision="float32").fit(X[:4])
    assert len(list((tmp_path / "new").iterdir())) == 6


def test_a_job_resumes_on_another_processor(X, quick, tmp_path, monkeypatch):
    vae = CNVAETransformer(**quick, checkpoint_dir=tmp_path, callbacks=[Interrupt(4)])
    monkeypatch.setattr(_plan, "has_bfloat16", lambda _: False)
    with pytest.raises(KeyboardInterrupt):
        vae.fit(X)
    monkeypatch.setattr(_plan, "has_bfloat16", lambda _: True)
    record = Record(lambda net: net.clock_.step)
    vae.set_params(callbacks=[record]).fit(X)
    assert record.values == [3, 4, 5]


def test_the_folder_of_checkpoints_may_be_under_home(X, quick, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    CNVAETransformer(**quick, checkpoint_dir="~/runs/a").fit(X[:4])
    assert len(list((tmp_path / "runs" / "a").iterdir())) == 1


def test_a_full_disk_costs_the_checkpoint_and_not_the_model(
    X, fitted, tmp_path, monkeypatch
):
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError("No space left")))
    with pytest.warns(UserWarning, match="No checkpoint.*No space"):
        vae = clone(fitted).set_params(checkpoint_dir=tmp_path).fit(X)
    assert_array_equal(vae.transform(X), fitted.transform(X))


def test_an_unseeded_fit_says_that_it_is_not_new(X, tmp_path):
    vae = CNVAETransformer(max_epochs=1, checkpoint_dir=tmp_path).fit(X)
    with pytest.warns(UserWarning, match="finished fit"):
        vae.fit(X)


def test_frozen_layers_stay_as_they_are(X, fitted):
    vae = (
        clone(fitted)
        .fit(X)
        .set_params(callbacks=[Freezer("mask.*", at=lambda _: True)])
    )
    before, after = fitted.net_.module_, vae.partial_fit(X).net_.module_
    assert torch.equal(after.mask.weight, before.mask.weight)
    assert not torch.equal(after.flow_a.weight, before.flow_a.weight)


def test_partial_fit_warms_up_after_a_fit(X, fitted):
    assert clone(fitted).fit(X).partial_fit(X).history_["lr"].iloc[-1] < 1e-4


def test_a_faster_batch_is_no_divergence(X, quick):
    with pytest.warns(UserWarning, match="times as fast"):
        vae = CNVAETransformer(**quick).fit(X).partial_fit(X * 1e5)
    assert np.isfinite(vae.history_["loss"]).all()


@pytest.mark.parametrize("model", [CNVAETransformer, NVAETransformer])
def test_the_callers_torch_modes_do_not_leak_in(model, X, quick):
    vae = model(**quick).fit(X)
    expected = vae.transform(X)
    with torch.no_grad(), torch.autocast("cpu"):
        assert_array_equal(clone(vae).fit_transform(X), expected)
    with torch.inference_mode(), torch.device("meta"):
        inside = clone(vae).fit(X)
        assert_array_equal(inside.transform(X), expected)
    assert len(inside.partial_fit(X).history_) == 3
    torch.set_default_dtype(torch.float64)
    try:
        assert_array_equal(vae.transform(X), expected)
        assert clone(vae).fit(X).sample().dtype == np.float32
    finally:
        torch.set_default_dtype(torch.float32)


def test_partial_fit_learns_from_a_stream():
    generator = ROFLGenerator(size=9, random_state=np.random.RandomState(0))
    held_out, _ = generator.sample(300)
    vae, errors = CNVAETransformer(batch_size=64, random_state=0), []
    for _ in range(4):
        errors.append(
            vae.partial_fit(generator.sample(1600)[0]).endpoint_error(held_out)
        )
    assert errors[-1] < 0.6 * errors[0]
    assert list(vae.history_["steps"]) == [25] * 4


def test_a_failed_partial_fit_keeps_the_model(X, fitted):
    vae = clone(fitted).fit(X)
    with pytest.raises(FloatingPointError):
        vae.set_params(lr=1e4).partial_fit(X)
    with pytest.raises(ValueError, match="architecture='fast'"):
        vae.set_params(architecture="paper").partial_fit(X)
    assert_array_equal(vae.transform(X), fitted.transform(X))


@pytest.mark.parametrize("model", [CNVAETransformer, NVAETransformer])
def test_bfloat16_steps_use_the_current_weights(model, X, quick, tmp_path):
    """A resumed fit casts its weights anew, so stale casts would tell the two apart."""
    vae = model(**quick, precision="bfloat16")
    expected = vae.fit_transform(X[:4])
    with pytest.raises(KeyboardInterrupt):
        vae.set_params(checkpoint_dir=tmp_path, callbacks=[Interrupt(2)]).fit(X[:4])
    assert_array_equal(vae.set_params(callbacks=None).fit_transform(X[:4]), expected)
