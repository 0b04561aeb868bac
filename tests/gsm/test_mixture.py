import copy
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from rofl_sk.gsm import CenterSurroundFilters, GSMMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class AnyWidthMixture(GSMMixture):
    """Repeats the checks' few columns up to nine, once they have been validated."""

    def _check_rows(self, X, reset):
        rows = super()._check_rows(X, reset)
        return np.sin(rows[:, np.arange(9) % rows.shape[1]] * np.arange(1.0, 10))


@parametrize_with_checks([AnyWidthMixture(max_iter=3)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    return rng.normal(size=(300, 18)) * rng.rayleigh(size=(300, 1))


def quick(**settings):
    return GSMMixture(**{"max_iter": 5, "random_state": 0, **settings})


def test_shapes_for_any_group_sizes(X):
    gsm = quick(n_center=6).fit(X)
    assert gsm.center_covariance_.shape == (6, 6)
    assert gsm.surround_covariances_.shape == (4, 3, 3)
    assert gsm.joint_covariances_.shape == (4, 9, 9)
    assert gsm.transform(X).shape == (300, 6)
    assert_array_equal(gsm.fit_predict(X), gsm.predict_proba(X).argmax(axis=1))
    assert [part.shape for part in gsm.sample(7)] == [(7, 18), (7,)]


def test_information_criteria(X):
    gsm = quick().fit(X)
    n_parameters = 4 + 3 + 4 * 10 + 4 * 21
    assert_allclose(gsm.aic(X), -600 * gsm.score(X) + 2 * n_parameters)
    assert_allclose(gsm.bic(X), -600 * gsm.score(X) + np.log(300) * n_parameters)


def test_convergence_is_reported(X):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        gsm = quick(max_iter=2).fit(X)
    assert (gsm.converged_, gsm.n_iter_, len(gsm.lower_bounds_)) == (False, 2, 2)
    gsm.set_params(max_iter=200, tol=1e-3).fit(X)
    assert gsm.converged_
    assert gsm.lower_bounds_[-1] - gsm.lower_bounds_[-2] < 1e-3


def test_the_best_start_is_kept(X):
    rng = np.random.RandomState(0)
    singles = [quick(random_state=rng).fit(X).lower_bound_ for _ in range(4)]
    assert len(set(singles)) == 4
    assert quick(n_init=4).fit(X).lower_bound_ == max(singles)


def test_warm_start_goes_on(X):
    gsm = quick(max_iter=1, warm_start=True).fit(X).fit(X).fit(X)
    assert_allclose(gsm.lower_bound_, quick(max_iter=3).fit(X).lower_bound_)
    with pytest.raises(ValueError, match="expecting 18 features"):
        gsm.fit(X[:, :9])
    with pytest.raises(ValueError, match="mixer has changed"):
        gsm.set_params(mixer="shared").fit(X)


@pytest.mark.parametrize("scale", [255, 1e-3, np.geomspace(1e-3, 1e3, 18)])
def test_warm_start_follows_the_units_of_new_rows(X, scale):
    expected = quick(warm_start=True).fit(X).fit(X)
    gsm = quick(warm_start=True).fit(X).fit(X * scale)
    assert_allclose(gsm.weights_, expected.weights_, atol=1e-8)
    assert_allclose(
        gsm.transform(X * scale)[:, 0] / np.ravel(scale)[0], expected.transform(X)[:, 0]
    )


def test_warm_start_follows_a_new_reg_covar(X, tmp_path):
    quick(warm_start=True).fit(X).set_params(reg_covar=0.5).save(tmp_path / "gsm")
    settings = {"max_iter": 200, "tol": 1e-3}
    gsm = GSMMixture.load(tmp_path / "gsm").set_params(**settings).fit(X)
    assert_allclose(gsm.noise_variance_, 0.5 * np.mean(X**2, axis=0))
    assert gsm.score(X) > quick(reg_covar=0.5, **settings).fit(X).score(X) - 0.05


def test_a_fit_depends_only_on_its_rows_and_seed(X):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first = quick().fit(X)
    second = quick(mixer="shared").fit(X[:50, :9]).set_params(mixer="flexible")
    assert_array_equal(second.fit(X, np.arange(300)).transform(X), first.transform(X))
    assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_set_params_and_copies_keep_the_learned_state(X):
    gsm = quick().fit(X)
    expected = gsm.transform(X), gsm.bic(X)
    gsm.set_params(n_center=6, mixer="shared", symmetry="rotation", reg_covar=1)
    for model in (gsm, copy.deepcopy(gsm), pickle.loads(pickle.dumps(gsm))):
        assert_array_equal(model.transform(X), expected[0])
        assert model.bic(X) == expected[1]


@pytest.mark.parametrize(
    "method", ["transform", "estimate_gaussians", "score", "bic", "sample", "save"]
)
def test_a_clone_is_not_fitted(X, method):
    with pytest.raises(NotFittedError):
        getattr(clone(quick().fit(X)), method)(X)


def test_forms_of_input_give_one_model(X, tmp_path):
    whole = np.round(100 * X)
    np.save(tmp_path / "X.npy", whole)
    expected = quick().fit_transform(whole)
    for form in [
        whole.astype(np.float32),
        whole.astype(int),
        np.asfortranarray(whole),
        whole[::-1].copy()[::-1],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        pd.DataFrame(whole),
    ]:
        assert_allclose(quick().fit_transform(form), expected, rtol=1e-9)
        assert_array_equal(form, np.round(100 * X))


@pytest.mark.parametrize("scale", [1e-10, 1e10, np.geomspace(1e-6, 1e6, 18)])
def test_units_do_not_matter(X, scale):
    expected = quick().fit(X).predict_proba(X)
    assert_allclose(
        quick().fit(X * scale).predict_proba(X * scale), expected, atol=1e-8
    )


HARD_CASES = {
    "some rows zero": lambda X: X * (np.arange(300) % 2)[:, None],
    "all rows zero": lambda X: 0 * X,
    "a few rows huge": lambda X: np.r_[X, 1e10 * X[:3]],
    "a zero column": lambda X: X * (np.arange(18) > 0),
    "identical columns": lambda X: 1e7 * X[:, [0] * 18].astype(np.float32),
    "four rows": lambda X: X[:4],
}


@pytest.mark.parametrize("solver", ["fixed-point", "cg"])
@pytest.mark.parametrize("case", HARD_CASES)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_degenerate_data_give_finite_results(X, case, solver):
    rows = HARD_CASES[case](X)
    gsm = quick(solver=solver, max_iter=2 if solver == "cg" else 30).fit(rows)
    probes = np.r_[rows, 0 * X[:1], 1e10 * X[:1]]
    assert np.isfinite(gsm.score_samples(probes)).all()
    assert np.isfinite(gsm.transform(probes)).all()
    assert np.isfinite(gsm.sample(5)[0]).all()
    assert_allclose(gsm.predict_proba(probes).sum(axis=1), 1)


def test_400_features():
    X = np.random.default_rng(0).laplace(size=(200, 400))
    gsm = quick(n_center=40).fit(X)
    assert np.isfinite(gsm.transform(X)).all()
    assert_allclose(gsm.predict_proba(X).sum(axis=1), 1)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_emptied_component_stays_empty_and_harmless(X):
    gsm = quick(warm_start=True).fit(X)
    gsm.weights_ = np.array([0.25, 0.25, 0.25, 0.25, 0])
    before = gsm.score(X)
    assert gsm.fit(X).weights_[4] < 1e-100
    assert gsm.score(X) > before


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extra_memory_does_not_grow_with_the_rows(dtype):
    X = np.random.default_rng(0).standard_normal((80_000, 18), dtype)
    quick(max_iter=1).fit(X[:100])  # builds the Bessel functions' tables
    peaks = []
    for rows in (X[:8000], X):
        tracemalloc.start()
        with threadpool_limits(1):
            quick(max_iter=1).fit(rows)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_center": 3}, "four surround groups"),
        ({"n_center": 18}, "four surround groups"),
        ({"n_center": 0}, "n_center must be"),
        ({"symmetry": "rotation"}, "CenterSurroundFilters"),
        ({"symmetry": "mirror"}, "symmetry must be"),
        ({"mixer": None}, "mixer must be"),
        ({"solver": "newton"}, "solver must be"),
        ({"reg_covar": 0}, "reg_covar must be"),
        ({"tol": -1}, "tol must be"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"n_init": 1.5}, "n_init must be"),
    ],
)
def test_bad_settings_are_named(X, settings, message):
    with pytest.raises(ValueError, match=message):
        quick(**settings).fit(X)


def test_bad_and_oversized_input_is_refused(X):
    with pytest.raises(ValueError, match="Set n_center"):
        quick().fit(X[:, :17])
    with pytest.raises(ValueError, match="Rescale"):
        quick().fit(X * 1e200)
    with pytest.raises(ValueError, match="GiB"):
        quick().fit(np.ones((2, 90_000)))
    with pytest.raises(ValueError, match="GiB"):
        quick().fit(X).sample(10**10)


def test_pipeline_with_names_and_search():
    patches = np.random.default_rng(0).random((200, 21, 21))
    pipe = make_pipeline(CenterSurroundFilters(n_phases=1), quick())
    grid = {"gsmmixture__symmetry": [None, "rotation"]}
    search = GridSearchCV(pipe.set_output(transform="pandas"), grid, cv=2).fit(patches)
    assert search.best_params_ == {"gsmmixture__symmetry": "rotation"}
    names = [f"center_{angle}_even" for angle in (0, 45, 90, 135)]
    assert search.transform(patches).columns.tolist() == names


@pytest.mark.parametrize("mixer", ["flexible", "shared"])
def test_save_and_load(X, tmp_path, mixer):
    table = pd.DataFrame(X).add_prefix("x")
    gsm = quick(mixer=mixer).fit(table)
    gsm.save(tmp_path / "gsm.safetensors")
    loaded = GSMMixture.load(tmp_path / "gsm.safetensors")
    np.testing.assert_equal(vars(loaded), vars(gsm) | {"_is_pretrained": True})
    assert_array_equal(loaded.transform(table), gsm.transform(table))


def test_a_file_of_format_version_1_still_opens():
    gsm = GSMMixture.load(Path(__file__).with_name("format_1.safetensors"))
    row = np.linspace(-1, 1, 9)[None]
    when_saved = [-10.80429207, -1.07540945, 103.60858413]
    assert_allclose(
        [gsm.score(row), gsm.transform(row)[0, 0], gsm.aic(row)], when_saved
    )


def test_unknown_pretrained_name_lists_the_known():
    with pytest.raises(ValueError, match="photographs"):
        GSMMixture.from_pretrained("faces")
