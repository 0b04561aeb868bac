import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError, UndefinedMetricWarning
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline

from rofl_sk import CNVAETransformer, DCIScorer, ROFLGenerator
from rofl_sk.benchmark import load_task, score_on_causes
from rofl_sk.benchmark._tasks import TASKS

# For each task: its version, then the mean size of its flow and of its factors.
PINNED = {
    "fixate-0": (1, 0.11505, 0.28214),
    "fixate-1": (1, 0.13624, 0.32603),
    "fixate-2": (1, 0.16136, 0.36942),
    "transl-0": (1, 0.19731, 0.28214),
    "transl-1": (1, 0.21439, 0.32603),
    "pursuit-1": (1, 0.32005, 0.3096),
    "obj-1": (1, 0.02345, 0.38027),
    "fixate-1-noise": (1, 0.13781, 0.32603),
    "natural": (1, 0.40432, 0.39433),
}


def some_pixels(X):
    return X[:, 20::47]


def score(models, tasks="fixate-1", **options):
    options = {"controls": False, "n_samples": 200, "verbose": 0} | options
    return score_on_causes(models, tasks, **options)


@pytest.mark.parametrize("name", TASKS)
def test_a_task_keeps_its_scenes_until_its_version_changes(name):
    task = load_task(name, n_samples=50)
    X, y = (np.vstack(parts) for parts in zip(task.probe, task.test, strict=True))
    assert_allclose([task.version, abs(X).mean(), abs(y).mean()], PINNED[name], 1e-4)
    assert len(np.unique(y, axis=0)) == 100
    assert_array_equal(load_task(name, n_samples=7).test[0], X[50:57])


def test_the_natural_task_scores_heading_and_rotation():
    names = load_task("natural", n_samples=2).probe[1].columns
    assert names.tolist() == [f"{p}{a}" for p in ("self_v", "spin_") for a in "xyz"]


def test_the_noise_is_a_tenth_of_each_scenes_mean_speed():
    X, y = load_task("fixate-1-noise", n_samples=50).test
    clean = ROFLGenerator().transform(y)
    speeds = np.hypot(*np.hsplit(clean, 2)).mean(axis=1)
    assert_allclose((X - clean).std(axis=1) / speeds, 0.1, rtol=0.15)


def test_scores_are_those_of_a_linear_regression_on_the_tasks_scenes():
    task = load_task("obj-1", n_samples=200)
    (X_probe, y_probe), (X_test, y_test) = task.probe, task.test
    pca = PCA(5, random_state=0).fit(X_probe)
    pipeline = make_pipeline(pca, LinearRegression()).fit(X_probe, y_probe)
    r2 = r2_score(y_test, pipeline.predict(X_test), multioutput="raw_values")
    models = {"transformer": pca, "function": pca.transform, "pipeline": pipeline}
    table = score(models, "obj-1")
    assert_allclose(table["informativeness"], r2.mean(), atol=1e-5)
    assert table["n_latents"].tolist() == [5] * 3
    assert table.eval(
        "informativeness_low < informativeness < informativeness_high"
    ).all()
    factors = score({"pca": pca}, "obj-1", by_factor=True)
    assert factors["factor"].tolist() == y_test.columns.tolist()
    assert_allclose(factors["r2"], r2, atol=1e-5)


def test_a_row_depends_on_no_other_model_task_or_job(capsys):
    def vandal(X):
        X *= -3
        return pd.DataFrame(some_pixels(X) ** 2)

    alone = score({"pixels": some_pixels}, ["transl-1"])
    with parallel_config("threading"):
        models, tasks = {"vandal": vandal, "pixels": some_pixels}, ("obj-1", "transl-1")
        table = score(models, tasks, n_jobs=2, verbose=1)
    pd.testing.assert_frame_equal(table[3:].reset_index(drop=True), alone)
    assert "2/2" in capsys.readouterr().err


def test_the_controls_are_marked_and_pca_holds_no_rounding():
    with config_context(transform_output="pandas"):
        table = score({}, "fixate-0", controls=True, n_samples=700).set_index("model")
    assert table["control"].all()
    assert table["n_latents"].tolist() == [578, 6, 420]
    assert_allclose(*table["informativeness"][["raw pixels", "PCA"]], atol=0.01)


def test_a_model_with_no_scores_is_named():
    with pytest.warns(UndefinedMetricWarning, match="'blank' on fixate-1: "):
        table = score({"blank": lambda X: np.zeros((len(X), 3))})
    assert table["disentanglement"].isna().all()


def test_the_shipped_models_scores_are_steady():
    model = CNVAETransformer.from_pretrained("fixate-1")

    def results(category, n_runs):
        X, y = ROFLGenerator(category, random_state=5).sample(6000 * n_runs)
        Z, G = model.transform(X).reshape(n_runs, 2, 3000, -1), y.to_numpy()
        for (a, b), (c, d) in zip(Z, G.reshape(n_runs, 2, 3000, -1), strict=True):
            yield DCIScorer().fit(a, c).evaluate(b, d)

    fixate, (objects,) = list(results("fixate", 3)), results("obj", 1)
    assert np.ptp([result.disentanglement for result in fixate]) < 0.03
    assert max(result.importances.max() for result in [*fixate, objects]) < 10
    assert objects.informativeness > 0


@pytest.mark.parametrize(
    ("models", "options", "error", "message"),
    [
        ([some_pixels], {}, TypeError, "map each name"),
        ({}, {}, ValueError, "no model and no control"),
        (
            {"PCA": some_pixels},
            {"controls": True},
            ValueError,
            "belong to the controls",
        ),
        ({"a": "fixate-1"}, {}, TypeError, "'a' must be a fitted transformer"),
        ({"a": PCA()}, {}, (NotFittedError, AttributeError), "Raised by model 'a'"),
        ({"a": np.transpose}, {}, ValueError, "a row for each"),
        ({"a": lambda X: X * np.nan}, {}, ValueError, "model 'a' contains NaN"),
        ({"a": some_pixels}, {"tasks": ["fixate1"]}, ValueError, "one of.*fixate-1"),
        ({"a": some_pixels}, {"tasks": []}, ValueError, "tasks is empty"),
        ({"a": some_pixels}, {"n_samples": 10**10}, ValueError, "GiB"),
    ],
)
def test_bad_input_names_its_cause(models, options, error, message):
    with pytest.raises(error, match=message):
        score(models, **options)
