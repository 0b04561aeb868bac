import os
import pickle
import shutil
import signal
import threading
from functools import partial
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
from rofl_sk.vae.networks import make_blueprint
from rofl_sk.vae.training import _checkpoint, _feed, _net, _plan
from rofl_sk.vae.training._data import Fields
from rofl_sk.vae.training._hardware import use_threads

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


def test_a_long_run_on_the_cpu_is_announced(X, tiny_paper, monkeypatch):
    monkeypatch.setattr(_net, "time", Stopwatch(8640))
    vae = NVAETransformer(**tiny_paper, callbacks=[Interrupt(2)])
    with pytest.warns(UserWarning, match="16 days"), pytest.raises(KeyboardInterrupt):
        vae.fit(X[:2])


@pytest.mark.parametrize("batch_size", [32, 96])
@pytest.mark.parametrize("published", [False, True])
def test_divergence_raises_and_leaves_no_model(published, batch_size, X, tiny_paper):
    vae = CNVAETransformer(lr=1e3, max_epochs=1, batch_size=batch_size, random_state=0)
    vae.set_params(**tiny_paper if published else {})
    with pytest.raises(FloatingPointError, match=r"step \d+\. Lower lr"):
        vae.fit(X)
    with pytest.raises(NotFittedError):
        vae.transform(X)


@pytest.mark.parametrize(
    ("step", "interval"), [(1, 0), (3, 0), (5, 0), (6, 0), (3, 60), (4, 60)]
)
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


def test_the_published_optimiser_resumes_exactly(X, tiny_paper, tmp_path):
    vae = CNVAETransformer(**tiny_paper, max_epochs=2, random_state=0)
    expected = vae.fit_transform(X[:2])
    vae.set_params(checkpoint_dir=tmp_path, callbacks=[Interrupt(2)])
    with pytest.raises(KeyboardInterrupt):
        vae.fit(X[:2])
    assert_array_equal(vae.set_params(callbacks=None).fit_transform(X[:2]), expected)


KILLED_WHILE_WRITING = """
import os, signal
import numpy as np
from rofl_sk import CNVAETransformer

def replace(source, target, replace=os.replace):
    if os.path.exists(target):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target)

os.chdir(folder)
os.replace = replace
CNVAETransformer(checkpoint_dir=".", **settings).fit(np.load("X.npy"))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_process_resumes_exactly(X, quick, fitted, processes, tmp_path):
    np.save(tmp_path / "X.npy", X)
    given = {"settings": quick, "folder": tmp_path}
    process = processes.Process(target=exec, args=(KILLED_WHILE_WRITING, given))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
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


def test_a_checkpoint_of_format_1_resumes(tmp_path, monkeypatch):
    """It was written after the first of two epochs.

    Its name depends on pickle's default protocol, which was 4 before Python 3.14.
    """
    monkeypatch.setattr(pickle, "dumps", partial(pickle.dumps, protocol=4))
    shutil.copytree(FORMAT_1 / "interrupted", tmp_path, dirs_exist_ok=True)
    record = Record(lambda net: net.clock_.step)
    vae = CNVAETransformer(0.3, max_epochs=2, batch_size=4, lr=0.01, random_state=0)
    X = np.arange(8 * 18).reshape(8, 18) % 7 / 8
    vae.set_params(checkpoint_dir=tmp_path, callbacks=[record]).fit(X)
    assert record.values == [2, 3]
    released = np.load(FORMAT_1 / "resumed.npy")  # the whole fit of that release
    assert_allclose(vae.transform(X), released, atol=2e-3)


def test_a_longer_default_fit_of_format_1_is_mentioned(X, tmp_path):
    vae = CNVAETransformer(batch_size=4, random_state=0, checkpoint_dir=tmp_path)
    settings, fields = vae.get_params(), Fields(X)
    blueprint = make_blueprint("hierarchical", "fast", 7)
    plan = _plan.make_plan(settings, blueprint.family.recipe, 96, endless=False)
    longer, data = plan._replace(max_steps=3_000), (96, fields.checksum())
    name = _checkpoint._format_1_names(settings, blueprint, longer, data)[0]
    (tmp_path / f"checkpoint-{name}.safetensors").touch()
    with pytest.warns(UserWarning, match="max_epochs=125"):
        _checkpoint.find_checkpoint(settings, blueprint, plan, fields, None, None)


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


@pytest.mark.parametrize("published", [False, True])
def test_the_callers_torch_modes_do_not_leak_in(published, X, quick, tiny_paper):
    X = X[:16]
    vae = CNVAETransformer(**quick | (tiny_paper if published else {})).fit(X)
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
            vae.partial_fit(generator.sample(1024)[0]).endpoint_error(held_out)
        )
    assert errors[-1] < 0.7 * errors[0]
    assert list(vae.history_["steps"]) == [16] * 4


def test_a_failed_partial_fit_keeps_the_model(X, fitted):
    vae = clone(fitted).fit(X)
    with pytest.raises(FloatingPointError):
        vae.set_params(lr=1e4).partial_fit(X)
    with pytest.raises(ValueError, match="architecture='fast'"):
        vae.set_params(architecture="paper").partial_fit(X)
    assert_array_equal(vae.transform(X), fitted.transform(X))


def test_bfloat16_steps_use_the_current_weights(X, quick, tmp_path):
    """A resumed fit casts its weights anew, so stale casts would tell the two apart."""
    vae = CNVAETransformer(**quick, precision="bfloat16")
    expected = vae.fit_transform(X[:4])
    with pytest.raises(KeyboardInterrupt):
        vae.set_params(checkpoint_dir=tmp_path, callbacks=[Interrupt(2)]).fit(X[:4])
    assert_array_equal(vae.set_params(callbacks=None).fit_transform(X[:4]), expected)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("limit", "n_measured"), [(10**9, 96), (0, 192)])
def test_the_front_end_runs_once_on_any_number_of_threads(
    threads, limit, n_measured, X, fitted, monkeypatch
):
    network, sizes = type(fitted.net_.module_), []
    measure = network._measure

    def counted(self, flow):
        sizes.append(len(flow))
        return measure(self, flow)

    monkeypatch.setattr(network, "_measure", counted)
    monkeypatch.setattr(_feed, "MAX_KEPT_BYTES", limit)
    with use_threads(threads):
        vae = clone(fitted).fit(X)
    assert sum(sizes[1:]) == n_measured  # the first call finds the size of a row
    if limit:
        assert_array_equal(vae.transform(X), fitted.transform(X))
    assert_allclose(vae.history_["loss"], fitted.history_["loss"], rtol=0.01)


def test_no_thread_outlives_a_fit(X, fitted):
    before = threading.active_count()
    with use_threads(2), pytest.raises(KeyboardInterrupt):
        clone(fitted).set_params(callbacks=[Interrupt(1)]).fit(X)
    assert threading.active_count() == before
