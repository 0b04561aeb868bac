"""What both scorers do inside scikit-learn's pipelines and searches."""

import pickle
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import clone, config_context
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rofl_sk import BrainAlignmentScorer, DCIScorer
from rofl_sk.metrics._base import BaseScorer


@pytest.fixture(params=[DCIScorer(), BrainAlignmentScorer(lags=range(3))], ids=repr)
def scorer(request):
    return clone(request.param)


@pytest.fixture
def data():
    """The targets lie along the third and fourth principal components."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 5)) * [16, 8, 4, 2, 1]
    y = X[:, 2:4] + 0.5 * rng.normal(size=(600, 2))
    return X, pd.DataFrame(y, columns=["a", "b"])


def test_it_ends_a_pipeline(scorer, data):
    X, y = data
    pipe = make_pipeline(PCA(4), scorer).set_output(transform="pandas")
    assert pipe.fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.9
    assert pipe.transform(X).columns.tolist() == ["a", "b"]
    assert pipe.fit_transform(X, y).columns.tolist() == ["a", "b"]
    assert_allclose(pipe.transform(X), pipe.predict(X))
    with pytest.raises(NotFittedError):
        clone(scorer).evaluate(X, y)


@pytest.mark.parametrize("last", [[], [Ridge()], [DCIScorer()], ["passthrough"]])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_as_scoring_it_scores_the_transformers(scorer, data, last):
    scoring = pickle.loads(pickle.dumps(scorer))
    pipe = make_pipeline(PCA(), *last)
    search = GridSearchCV(pipe, {"pca__n_components": [2, 4]}, scoring=scoring, cv=2)
    blind, seeing = search.fit(*data).cv_results_["mean_test_score"]
    assert blind < 0.3
    assert seeing > 0.9
    assert not hasattr(scoring, "n_features_in_")


@pytest.mark.parametrize("last", [DCIScorer(), Ridge()], ids=repr)
def test_scoring_sees_through_wrappers(scorer, data, last):
    X, y = data
    pipe = make_pipeline(PCA(3), clone(last)).fit(X, y)
    expected = scorer(pipe[0], X, y)
    assert expected != pytest.approx(scorer(StandardScaler().fit(X), X, y))
    frozen = FrozenEstimator(pipe)
    for wrapped in (
        frozen,
        make_pipeline("passthrough", frozen),
        make_pipeline(pipe[0], FrozenEstimator(pipe[1]), "passthrough"),
        make_pipeline("passthrough", GridSearchCV(pipe, {}, cv=2).fit(X, y)),
        FrozenEstimator(GridSearchCV(pipe, {}, cv=2).fit(X, y)),
        TransformedTargetRegressor(pipe).fit(X, y),
    ):
        assert scorer(wrapped, X, y) == pytest.approx(expected)


def test_a_second_target_is_routed_to_scoring(scorer, data):
    X, y = data
    expected = cross_validate(PCA(4), X, y, scoring=scorer, cv=2)["test_score"]
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(PCA(), {"n_components": [4]}, scoring=scorer, cv=2)
        assert search.fit(X, targets=y).best_score_ == pytest.approx(expected.mean())


def test_trials_are_routed_to_a_final_step_and_to_scoring(data):
    X, _ = data
    groups = np.arange(600) // 10
    y = np.roll(X[:, :2], 2, axis=0)
    y[np.arange(600) % 10 < 2] = 500  # only a lag that crosses trials sees these
    scorer = BrainAlignmentScorer(lags=2)
    pipe = make_pipeline(StandardScaler(), scorer)
    assert pipe.fit(X, y).score(X, y) < 0.3
    with config_context(enable_metadata_routing=True):
        pipe.fit(X, y, groups=groups)
        assert pipe.score(X, y, groups=groups) == pytest.approx(1)
        predicted = pipe.predict(X, groups=groups)
        assert_allclose(predicted[y < 500], y[y < 500], atol=1e-3)
        assert np.ptp(predicted[::10], axis=0).max() == 0
        # scikit-learn 1.6 routes nothing to a Pipeline's own score in a search.
        for model, scoring in (pipe, scorer), (scorer, None):
            search = GridSearchCV(model, {}, scoring=scoring, cv=GroupKFold(2))
            assert search.fit(X, y, groups=groups).best_score_ == pytest.approx(1)


def test_scoring_refuses_what_it_cannot_score(scorer, data):
    X, y = data
    with pytest.raises(TypeError, match="Ridge has no transform"):
        scorer(Ridge().fit(X, y), X, y)
    with pytest.raises(ValueError, match="requires y"):
        scorer(PCA().fit(X), X)
    with pytest.raises(ValueError, match="constant"):
        scorer(PCA().fit(X), X, 0 * y)


def test_other_targets_than_those_fitted_are_refused(scorer, data):
    X, y = data
    scorer.fit(X, y)
    with pytest.raises(ValueError, match=r"\(b, a\) are not those seen in fit"):
        scorer.evaluate(X, y[["b", "a"]])
    with pytest.raises(ValueError, match="y has 1 columns"):
        scorer.evaluate(X, y["a"])
    with pytest.raises(ValueError, match="sample weights"):
        scorer.score(X, y, np.ones(600))


@pytest.mark.parametrize("labels", [range(2), [0, 1], [7, 3], [(1, "a"), (1, "b")]])
def test_reordered_targets_are_refused_whatever_their_labels(scorer, data, labels):
    X, y = data[0], data[1].set_axis(labels, axis=1)
    expected = scorer.fit(X, y).score(X, y)
    with pytest.raises(ValueError, match="not those seen in fit"):
        scorer.score(X, y.iloc[:, ::-1])
    assert scorer.score(X, y.to_numpy()) == expected
    assert scorer.fit(X, y.to_numpy()).score(X, y) == expected
    with pytest.raises(ValueError, match="not those seen in fit"):
        scorer.fit(X, y.iloc[:, 0]).score(X, y.iloc[:, 1])


def test_latents_with_integer_labels_are_matched_by_label(scorer, data):
    X, y = pd.DataFrame(data[0]), data[1]
    assert scorer.fit(X, y).score(X.iloc[:, ::-1], y) == scorer.score(X, y)


def test_a_failed_fit_leaves_the_old_model(scorer, data, monkeypatch):
    X, y = data
    expected = scorer.fit(X, y).predict(X)
    with pytest.raises(ValueError, match="inconsistent"):
        scorer.fit(X[:, :3], y[1:])
    monkeypatch.setattr(
        BaseScorer, "_remember_targets", Mock(side_effect=KeyboardInterrupt)
    )
    with pytest.raises(KeyboardInterrupt):
        scorer.fit(X + 5, -y)
    assert_allclose(scorer.predict(X), expected)


def test_any_kind_of_array_gives_the_same_score(scorer, data, tmp_path):
    X, y = data[0].round(), data[1].to_numpy(copy=True)
    expected = scorer.fit(X, y).score(X, y)
    np.save(tmp_path / "X.npy", X)
    y.flags.writeable = False
    for variant in (
        X.astype(np.int16),
        X.astype(np.float32),
        X[::-1].copy()[::-1],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        pd.DataFrame(X),
        X.tolist(),
    ):
        assert scorer.fit(variant, y).score(variant, y) == pytest.approx(expected)


def test_torch_tensors_are_accepted(scorer, data):
    torch = pytest.importorskip("torch")
    X, y = (torch.tensor(np.asarray(values)) for values in data)
    expected = scorer.fit(*data).score(*data)
    assert scorer.fit(X, y).score(X, y) == pytest.approx(expected)


def test_scoring_does_not_load_torch_or_matplotlib():
    code = (
        "import sys, rofl_sk.metrics; print({'torch', 'matplotlib'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"set()"
