"""The held-out loss, the warning of a fit that fails, restarts, and TensorBoard."""

import pickle
import threading
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback, EpochScoring, Freezer, TensorBoard

from rofl_sk.plotting import plot_training_curves
from rofl_sk.vae import AETransformer, CNVAETransformer, VAETransformer
from rofl_sk.vae.networks.general._sketch import Sketch, ground_error
from rofl_sk.vae.training import _restarts
from rofl_sk.vae.training._plan import make_plan

from .test_own_networks import Interrupt, TwoLevels

GENERAL = {
    "architecture": "general",
    "architecture_params": {"width": 8, "depth": 1, "channels": 2},
    "precision": "float32",
}


@pytest.mark.parametrize("architecture", ["fast", TwoLevels])
def test_the_held_out_rows_play_no_part_in_training(architecture, X, quick):
    """`TwoLevels` has dropout and batch norm, which measuring could disturb."""
    vae = CNVAETransformer(**quick, architecture=architecture)
    expected = vae.fit(X[:72]).transform(X)
    vae.set_params(validation_fraction=0.25).fit(X)
    assert_array_equal(vae.transform(X), expected)


def test_the_held_out_loss_is_that_of_the_held_out_rows(X, quick):
    settings = {"architecture": TwoLevels, "validation_fraction": 0.25}
    model = AETransformer(**quick | settings).fit(X)
    last, flow = model.history_.iloc[-1], X[72:].reshape(24, 2, -1)
    missed = model.inverse_transform(model.transform(X[72:])).reshape(24, 2, -1) - flow
    errors, totals = (np.linalg.norm(v, axis=1).sum(axis=1) for v in (missed, flow))
    assert_allclose(
        last["validation_loss"], np.mean(errors / totals) * totals.mean(), 1e-5
    )
    assert_allclose(last["validation_endpoint_error"], errors.mean() / 49, 1e-5)
    assert "validation_kl" not in last


def test_the_held_out_loss_has_the_full_beta_in_every_epoch(X, quick):
    settings = {"lr": 1e-12, "max_epochs": 4, "validation_fraction": 0.25}
    with warnings.catch_warnings(action="ignore"):  # it learns nothing
        a, b = (CNVAETransformer(n, **quick | settings).fit(X).history_ for n in (1, 3))
    assert a["beta"][0] < 0.5
    assert_allclose(
        b["validation_loss"] - a["validation_loss"], 2 * a["validation_kl"], 1e-4
    )


def test_the_held_out_loss_resumes_saves_and_is_drawn(X, quick, tmp_path):
    vae = CNVAETransformer(**quick, validation_fraction=0.2)
    expected = vae.fit(X).history_["validation_loss"]
    with pytest.raises(KeyboardInterrupt):
        vae.set_params(checkpoint_dir=tmp_path, callbacks=[Interrupt()]).fit(X)
    vae.set_params(callbacks=None).fit(X).save(tmp_path / "model")
    loaded = CNVAETransformer.load(tmp_path / "model")
    assert loaded.validation_fraction == 0.2
    _, curve = plot_training_curves(loaded.history_, "loss").lines
    assert_array_equal(curve.get_ydata(), expected)
    assert len(plot_training_curves(loaded.history_).get_legend().texts) == 2
    other = vae.fit(np.r_[X[:77], 2 * X[77:]]).history_["validation_loss"]
    assert (other > expected).all()


def test_epoch_scoring_sees_the_held_out_rows(X, quick):
    seen = []

    def note(net, X, y=None):
        seen.append(X)
        return 0

    scores = [EpochScoring(note, name="a"), EpochScoring(note, on_train=True)]
    vae = CNVAETransformer(**quick, validation_fraction=0.25, callbacks=scores).fit(X)
    assert_array_equal(np.r_[seen[1], seen[0]], X)
    assert "validation_loss" in vae.fine_tune(X, max_epochs=1).history_
    vae.set_params(callbacks=None, batch_size=24).partial_fit(X)
    assert vae.history_["steps"].iloc[-1] == 4  # it holds nothing out


@pytest.mark.parametrize("fraction", [-0.1, 1, 0.999, "a tenth", np.nan])
def test_a_bad_fraction_is_named(fraction, X):
    with pytest.raises(ValueError, match="validation_fraction"):
        CNVAETransformer(validation_fraction=fraction).fit(X)


def test_a_fit_that_ends_worse_warns_and_a_sound_one_does_not(X, quick):
    vae = CNVAETransformer(**quick | GENERAL | {"max_epochs": 4})
    with warnings.catch_warnings(action="error"):
        vae.fit(X)
    with pytest.warns(ConvergenceWarning, match=r"did not improve.*Lower lr \(now 0.3"):
        vae.fine_tune(X, lr=0.3, max_epochs=3, batch_size=32, max_time=None)
    with pytest.warns(ConvergenceWarning, match="did not improve"):
        vae.set_params(lr=0.3).fit(X)


def test_the_verdict_survives_an_interruption(X, quick, tmp_path):
    vae = CNVAETransformer(**quick, **GENERAL, lr=0.3)
    with pytest.warns(ConvergenceWarning, match="did not improve") as whole:
        vae.fit(X)
    with pytest.raises(KeyboardInterrupt):
        vae.set_params(checkpoint_dir=tmp_path, callbacks=[Interrupt()]).fit(X)
    with pytest.warns(ConvergenceWarning) as resumed:
        vae.set_params(callbacks=None).fit(X)
    assert str(resumed[0].message) == str(whole[0].message)


@pytest.fixture
def starts(monkeypatch):
    """Let six steps earn three short restarts, and list the sketches they train."""
    trained, train = [], _restarts._train_ground

    def spoil_all_but_the_second(sketch, *args):
        train(sketch, *args)
        if len(trained) % 3 != 1:
            sketch.ground.weight.data *= 100
        trained.append(sketch)

    monkeypatch.setattr(_restarts, "_train_ground", spoil_all_but_the_second)
    monkeypatch.setattr(_restarts, "_N_STEPS", 3)
    monkeypatch.setattr(_restarts, "_STEPS_A_START", 0.25)
    return trained


@pytest.mark.parametrize("estimator", [CNVAETransformer, VAETransformer])
def test_fit_gives_the_ground_the_best_of_its_restarts(estimator, starts, X, quick):
    weights = []

    class Note(Callback):
        def on_batch_end(self, net, **kwargs):
            weights.append(net.module_.sketch.ground.weight.clone())

    estimator(**quick, **GENERAL, callbacks=[Note()]).fit(X)
    assert len(starts) == 3
    adopted = [torch.equal(w, starts[1].ground.weight) for w in weights]
    assert adopted == [False, False, False, True, False, False]


def test_a_fit_with_restarts_resumes_exactly(starts, X, quick, tmp_path):
    vae = CNVAETransformer(**quick, **GENERAL)
    expected = vae.fit_transform(X)
    with pytest.raises(KeyboardInterrupt):
        vae.set_params(checkpoint_dir=tmp_path, callbacks=[Interrupt()]).fit(X)
    assert_array_equal(vae.set_params(callbacks=None).fit_transform(X), expected)
    assert len(starts) == 9


def test_tuning_and_a_frozen_ground_are_not_restarted(starts, X, quick):
    vae = CNVAETransformer(**quick, **GENERAL, callbacks=[Freezer("sketch.ground.*")])
    vae.fit(X).set_params(callbacks=None)
    vae.fine_tune(X, max_time=None, max_epochs=2, batch_size=32)
    assert not starts


@pytest.mark.parametrize(
    ("settings", "steps", "expected"),
    [
        ({}, 3000, 8),
        ({}, 249, 1),
        ({"batch_size": 64}, 1000, 2),
        ({"max_time": 160}, 1e6, 3),
    ],
)
def test_a_longer_fit_earns_more_restarts(settings, steps, expected, fitted):
    settings = fitted.get_params() | {"batch_size": 256} | settings
    plan = make_plan(settings, fitted.net_.plan_.recipe, 10**6, endless=False)
    assert _restarts.count_starts(plan, steps) == expected


def test_the_grounds_own_loss_is_its_share_of_the_networks(X, quick, monkeypatch):
    network = CNVAETransformer(**quick, **GENERAL).fit(X).net_.module_
    flow = torch.tensor(X).view(-1, 2, 7, 7)
    data = network.sketch.ground_data(network.normalize(flow)[0])
    trace, state = network.infer(flow)
    error = ground_error(state.drawing.ground, data[2], data[3] / data[3].mean())
    kl = [group.sum() for group in trace._mean_kl().split(network.group_sizes)]
    monkeypatch.setattr(torch.Tensor, "normal_", torch.Tensor.zero_)
    loss = Sketch.ground_loss(network.sketch, 0.5, *data)
    assert_allclose(loss.item(), (error + 0.5 * (3 * kl[1] + kl[8])).item(), 1e-4)


def search(X, quick, writer, **options):
    vae = CNVAETransformer(**quick, callbacks=[("board", TensorBoard(writer))])
    grid = {"beta": [0.1, 1]}
    return GridSearchCV(vae, grid, cv=2, error_score="raise", **options).fit(X)


def test_a_search_shares_a_writer_that_cannot_be_copied(X, quick):
    class Writer:
        def __init__(self):
            self.lock, self.tags = threading.Lock(), []

        def add_scalar(self, tag, scalar_value, global_step):
            self.tags.append(tag)

        def close(self):
            pass

    search(X, quick, writer := Writer())
    assert sum(tag.endswith("loss") for tag in writer.tags) == 5 * 2


def test_each_fit_of_a_search_is_a_run_of_its_own_in_tensorboard(X, quick, tmp_path):
    events = pytest.importorskip(
        "tensorboard.backend.event_processing.event_accumulator"
    )
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        sent = pickle.dumps(CNVAETransformer(callbacks=[TensorBoard(writer)]))
        found = search(X, quick, writer)
        assert found.estimator.callbacks[0][1].writer is writer
    assert clone(pickle.loads(sent)).callbacks[0].writer.path == str(tmp_path)
    runs = [events.EventAccumulator(str(p)).Reload() for p in tmp_path.glob("beta=*")]
    curves = [[event.value for event in run.Scalars("loss")] for run in runs]
    assert np.shape(curves) == (5, 2)
    expected = found.best_estimator_.history_["loss"]
    assert sum(np.allclose(curve, expected) for curve in curves) == 1
