"""skorch's callbacks and methods, on the net that an estimator holds."""

import pickle
from copy import deepcopy
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import r2_score
from skorch import callbacks

from rofl_sk import CNVAETransformer


def error(net, X, y=None):
    return float(np.abs(net.predict(X) - X).mean())


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "callback",
    [
        callbacks.EarlyStopping("loss"),
        callbacks.EarlyStopping,
        callbacks.LRScheduler(),
        callbacks.ProgressBar(),
        callbacks.BatchScoring(error, on_train=True),
        callbacks.PassthroughScoring("loss"),
        callbacks.EpochScoring(error),
        callbacks.EpochScoring("r2", on_train=True),
        callbacks.EpochScoring(r2_score, on_train=True),
        callbacks.Checkpoint(),
        callbacks.Checkpoint(None, load_best=True),
        callbacks.LoadInitState(callbacks.Checkpoint()),
        callbacks.InputShapeSetter(),
    ],
)
def test_what_cannot_work_is_refused_by_name_before_training(callback, named, X):
    name = getattr(callback, "__name__", type(callback).__name__)
    given = ("mine", callback) if named else callback
    with pytest.raises(ValueError, match=f"cannot hold this {name}"):
        CNVAETransformer(max_epochs=10**9, callbacks=[given]).fit(X)


@pytest.mark.filterwarnings("error")
def test_the_usual_callbacks_work_and_leave_the_model_alone(X, fitted, tmp_path):
    lines, writer = [], Mock()
    given = [
        callbacks.PrintLog(sink=lines.append),
        ("score", callbacks.EpochScoring(error, on_train=True)),
        callbacks.Checkpoint("error_best", dirname=tmp_path, f_pickle="net.pkl"),
        callbacks.TrainEndCheckpoint(dirname=tmp_path),
        callbacks.EpochTimer,
        callbacks.TensorBoard(writer),
        callbacks.GradientNormClipping(1e9),
        ("switched off", None),
    ]
    vae = clone(fitted).set_params(callbacks=given, precision="auto").fit(X)
    assert_array_equal(vae.transform(X), fitted.transform(X))
    assert vae.history_["error"].iloc[-1] == pytest.approx(error(fitted.net_, X))
    assert "dur" in lines[0]
    assert "error" in {call.kwargs["tag"] for call in writer.add_scalar.call_args_list}
    assert len(list(tmp_path.iterdir())) == 9
    weights = torch.load(tmp_path / "train_end_params.pt")
    assert torch.equal(weights["mask.weight"], fitted.net_.module_.mask.weight)
    best = pickle.loads((tmp_path / "net.pkl").read_bytes())
    assert error(best, X) == pytest.approx(vae.history_["error"].min())


@pytest.mark.parametrize(
    "event", ["on_epoch_begin", "on_grad_computed", "on_epoch_end", "on_train_end"]
)
def test_a_callbacks_failure_does_not_cost_the_model(event, X, fitted):
    broken = callbacks.Callback()
    setattr(broken, event, Mock(side_effect=OSError("the logger is gone")))
    with pytest.warns(UserWarning, match=f"{event}.*logger is gone") as caught:
        vae = clone(fitted).set_params(callbacks=[broken]).fit(X)
    assert len(caught) == 1
    assert_array_equal(vae.transform(X), fitted.transform(X))


def test_a_failure_before_training_is_raised_and_keeps_the_old_model(X, fitted):
    broken = callbacks.Callback()
    broken.on_train_begin = Mock(side_effect=OSError("no logger"))
    vae = deepcopy(fitted).set_params(callbacks=[broken])
    with pytest.raises(OSError, match="no logger"):
        vae.fit(X[:, :50])
    assert_array_equal(vae.transform(X), fitted.transform(X))


def test_whatever_a_callback_records_can_be_saved(X, fitted, tmp_path):
    class Note(callbacks.Callback):
        def on_epoch_end(self, net, **kwargs):
            net.history.record("norm", torch.tensor(2.5))
            net.history.record("folder", tmp_path)

    vae = clone(fitted).set_params(callbacks=[Note()], checkpoint_dir=tmp_path)
    vae.fit(X).save(tmp_path / "model")
    assert list(CNVAETransformer.load(tmp_path / "model").history_["norm"]) == [2.5] * 2


def test_the_net_has_skorchs_methods(X, fitted, tmp_path):
    fitted.save(tmp_path / "model")
    vae, twin = (CNVAETransformer.load(tmp_path / "model") for _ in range(2))
    net = vae.net_
    assert_allclose(net.predict(X), vae.inverse_transform(vae.transform(X)), atol=1e-5)
    assert_array_equal(net.forward(X), net.predict(X))
    assert net.partial_fit(X) is net
    assert_array_equal(vae.transform(X), twin.partial_fit(X).transform(X))
    assert_array_equal(net.fit(X).predict(X), fitted.net_.predict(X))
