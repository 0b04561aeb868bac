from concurrent.futures import ThreadPoolExecutor
from threading import get_ident

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from rofl_sk.gsm import GSMMixture, _ecm, solve_ecm

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TOGETHER, APART = [range(8)], [range(2), range(2, 8)]


@pytest.fixture(scope="module")
def X():
    """Two columns share their mixer with six others in 30% of the rows."""
    rng = np.random.default_rng(0)
    mixers = rng.rayleigh(size=(10_000, 2))
    mixers[:3000, 1] = mixers[:3000, 0]
    return rng.normal(size=(10_000, 8)) * np.repeat(mixers, [2, 6], axis=1)


def solve(X, **settings):
    settings = {"max_iter": 5, "random_state": 0} | settings
    return solve_ecm(X, [TOGETHER, APART], **settings)


def blas_threads():
    pools = [p for p in threadpool_info() if p.get("threading_layer") != "disabled"]
    return {p["num_threads"] for p in pools if p["user_api"] == "blas"}


def test_a_known_mixture_is_recovered(X):
    result = solve(X, tol=1e-7, max_iter=200)
    assert result.converged
    assert_allclose(result.weights, [0.3, 0.7], atol=0.05)
    for group, covariance in result.covariances.items():
        assert np.sqrt(np.mean((covariance - np.eye(len(group))) ** 2)) < 0.08
    assert_allclose(result.infer(X).log_likelihood.mean(), result.history[-1])


def test_five_components_are_laid_out_as_in_the_estimator():
    X = np.random.default_rng(0).laplace(size=(1000, 9))
    rings = [(1, 2), (3, 4), (5, 6), (7, 8)]
    joined = [[(0, *r), *(other for other in rings if other != r)] for r in rings]
    settings = {"max_iter": 3, "random_state": 0}
    result = solve_ecm(X, [*joined, [(0,), *rings]], **settings)
    gsm = GSMMixture(**settings).fit(X)
    gsm.weights_ = result.weights
    gsm.center_covariance_ = result.covariances[(0,)]
    gsm.surround_covariances_ = [result.covariances[r] for r in rings]
    gsm.joint_covariances_ = [result.covariances[(0, *r)] for r in rings]
    log_likelihood, posterior, estimates = result.infer(X)
    assert_allclose(log_likelihood, gsm.score_samples(X))
    assert_allclose(posterior, gsm.predict_proba(X), atol=1e-12)
    assert_allclose(estimates, gsm.estimate_gaussians(X))


def test_threads_share_the_work_and_change_no_bit(X, monkeypatch):
    workers, e_step = set(), _ecm.e_step
    monkeypatch.setattr(
        _ecm, "e_step", lambda *a: workers.add(get_ident()) or e_step(*a)
    )
    results = []
    for n_threads in (1, 2):
        workers.clear()
        with threadpool_limits(n_threads):
            results.append(solve(X, max_iter=10, tol=0))
            assert blas_threads() == {n_threads}
        assert len(workers) == n_threads
    assert_array_equal(results[0].history, results[1].history)
    assert_array_equal(results[0].weights, results[1].weights)


def test_fits_in_the_callers_threads_give_blas_its_threads_back(X):
    with threadpool_limits(2), ThreadPoolExecutor(3) as executor:
        weights = [result.weights for result in executor.map(solve, [X] * 3)]
        assert blas_threads() == {2}
    assert_allclose(weights, [solve(X).weights] * 3)


@pytest.mark.parametrize(
    ("verbose", "patience", "shown"),
    [(1, 10, True), (0, 0, False), ("auto", 1000, False), ("auto", 0, True)],
)
def test_long_fits_show_progress(X, capsys, monkeypatch, verbose, patience, shown):
    monkeypatch.setattr(_ecm, "_QUIET_SECONDS", patience)
    solve(X[:200], verbose=verbose, tol=0)
    assert ("5/5" in capsys.readouterr().err) == shown


@pytest.mark.parametrize(
    ("components", "message"),
    [
        ([], "at least one"),
        ([range(8)], "list of groups"),
        ([[range(7)]], "each column once"),
        ([[range(8), [0]]], "each column once"),
        ([[range(8), []]], "each column once"),
    ],
)
def test_bad_components_are_named(X, components, message):
    with pytest.raises(ValueError, match=message):
        solve_ecm(X, components)


def test_rows_of_another_width_are_refused(X):
    with pytest.raises(ValueError, match="7 columns, but the fit had 8"):
        solve(X[:100]).infer(X[:, :7])
