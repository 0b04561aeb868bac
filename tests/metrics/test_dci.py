import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from rofl_sk import DCIScorer, ROFLGenerator
from rofl_sk.metrics import exact_importances, mutual_information_gap
from rofl_sk.metrics._probes import _leave_one_out

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def mixed_code(n_samples=400, seed=0):
    """Five correlated, noisy latents of three factors."""
    rng = np.random.default_rng(seed)
    G = rng.normal(size=(n_samples, 3)) * [1, 10, 0.1] + 2
    Z = G / G.std(axis=0) @ rng.normal(size=(3, 5)) + rng.normal(size=(n_samples, 5))
    return Z * [1, 2, 3, 4, 5], G


def evaluate(Z, G, **parameters):
    half = len(Z) // 2
    return DCIScorer(**parameters).fit(Z[:half], G[:half]).evaluate(Z[half:], G[half:])


def dci(result):
    return result.disentanglement, result.completeness, result.informativeness


@parametrize_with_checks([DCIScorer(), DCIScorer(probe=LinearRegression())])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_probe_is_least_squares_and_negative_r2_is_kept():
    Z, G = mixed_code()
    G[200:, 0] *= -1
    scorer = DCIScorer().fit(Z[:200], G[:200])
    peer = LinearRegression().fit(Z[:200], G[:200])
    assert_allclose(scorer.coef_, peer.coef_)
    assert_allclose(scorer.intercept_, peer.intercept_)
    r2 = r2_score(G[200:], peer.predict(Z[200:]), multioutput="raw_values")
    assert r2[0] < 0
    assert_allclose(scorer.evaluate(Z[200:], G[200:]).r2, r2)
    assert scorer.score(Z[200:], G[200:]) == pytest.approx(r2.mean())


def test_importances_are_the_exact_mean_over_shuffles():
    Z, G = mixed_code(60)
    scorer = DCIScorer().fit(Z[:30], G[:30])
    Z, G = Z[30:], G[30:]
    expected = np.zeros((5, 3))
    for latent, step in np.ndindex(5, 30):  # rotations pair every row with every row
        shuffled = Z.copy()
        shuffled[:, latent] = np.roll(Z[:, latent], step)
        growth = (G - scorer.predict(shuffled)) ** 2 - (G - scorer.predict(Z)) ** 2
        expected[latent] += growth.mean(axis=0) / G.var(axis=0) / 30
    assert (expected < 0).any()
    assert_allclose(scorer.evaluate(Z, G).importances, expected.clip(0), atol=1e-12)


def test_importances_agree_with_permutation_importance():
    Z, G = mixed_code()
    peer = LinearRegression().fit(Z[:200], G[:200, 1])
    shuffles = permutation_importance(
        peer, Z[200:], G[200:, 1], n_repeats=100, random_state=0
    )
    error = evaluate(Z, G).importances[:, 1] - shuffles.importances_mean.clip(0)
    assert (abs(error) < 4 * shuffles.importances_std / 10).all()


def test_scores_follow_the_papers_equations():
    Z, G = mixed_code()
    result = evaluate(Z, G)
    R = result.importances
    by_latent, by_factor = 1 - entropy(R, base=3, axis=1), 1 - entropy(R, base=5)
    assert_allclose(result.latent_disentanglement, by_latent)
    assert_allclose(result.factor_completeness, by_factor)
    assert_allclose(result.disentanglement, by_latent @ R.sum(axis=1) / R.sum())
    assert_allclose(result.completeness, by_factor.mean())
    assert_allclose(evaluate(Z, G, average="uniform").disentanglement, by_latent.mean())


def test_coefficient_importances_and_best_correlations():
    Z, G = mixed_code()
    names = pd.DataFrame(G, columns=list("abc"))
    result = evaluate(Z, names, importance="coefficient")
    w = LinearRegression().fit(Z[:200], G[:200]).coef_.T
    scale = Z[:200].std(axis=0)[:, None] / G[:200].std(axis=0)
    assert_allclose(result.importances, abs(w) * scale)
    r = np.corrcoef(Z[200:].T, G[200:].T)[:5, 5:]
    table = result.to_frame()
    assert table.index.tolist() == list("abc")
    assert_array_equal(table["best_latent"], abs(r).argmax(axis=0))
    assert_allclose(table["best_correlation"], r[abs(r).argmax(axis=0), range(3)])


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"probe": "lasso"},
        {"probe": "forest", "importance": "permutation", "n_repeats": 1},
        {"probe": KNeighborsRegressor(3), "n_repeats": 2},
    ],
    ids=["linear", "lasso", "forest", "neighbors"],
)
def test_a_reordered_and_rescaled_code_scores_near_one(parameters):
    G = np.random.default_rng(0).uniform(size=(1000, 3))
    scores = dci(evaluate(G[:, ::-1] * [1, -5, 100], G, **parameters))
    assert min(scores) > (0.9 if parameters else 1 - 1e-9)


def test_a_forest_reads_a_nonlinear_code_and_gives_its_own_importances():
    Z = np.random.default_rng(0).uniform(-1, 1, size=(600, 2))
    scorer = DCIScorer(probe="forest").fit(Z[:300], Z[:300] ** 2)
    result = scorer.evaluate(Z[300:], Z[300:] ** 2)
    assert evaluate(Z, Z**2, importance="coefficient").informativeness < 0.05
    assert result.informativeness > 0.8
    assert_array_equal(result.importances[:, 0], scorer.probes_[0].feature_importances_)
    assert not hasattr(scorer, "coef_")


def test_seeded_probes_repeat_across_jobs_and_leave_the_global_generator_alone():
    Z, G = mixed_code(60)
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    serial = evaluate(Z, G, probe=LinearRegression())
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002
    with parallel_config("threading"):
        parallel = evaluate(Z, G, probe=LinearRegression(), n_jobs=2)
    assert_array_equal(parallel.importances, serial.importances)


def test_dead_latents_raise_completeness_unless_dropped():
    Z, G = mixed_code()
    dead = np.hstack([Z, np.full((400, 12), 0.1)])
    plain, padded = evaluate(Z, G), evaluate(dead, G)
    assert padded.n_varying_latents == padded.n_active_latents == 5
    expected = 1 - (1 - plain.completeness) * np.log(5) / np.log(17)
    assert padded.completeness == pytest.approx(expected)
    assert_allclose(dci(evaluate(dead, G, drop_inactive=True)), dci(plain))


def test_a_nearly_collapsed_latent_is_useful_unless_dropped():
    Z, G = mixed_code()
    faint = np.hstack([Z, 1e-4 * G[:, :1]])
    assert evaluate(faint, G).r2[0] == pytest.approx(1)
    assert evaluate(faint, G).n_varying_latents == 5
    assert_allclose(evaluate(faint, G, drop_inactive=True).r2, evaluate(Z, G).r2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_duplicated_latents_share_their_weight(dtype):
    Z, G = mixed_code()
    doubled = (1e7 * np.hstack([Z, 3 * Z])).astype(dtype)
    result, plain = evaluate(doubled, G), evaluate(Z, G)
    assert_allclose(result.r2, plain.r2, atol=1e-5)
    assert_allclose(result.importances[:5], result.importances[5:], atol=1e-5)
    assert result.importances.max() < plain.importances.max()


def near_copies(seed):
    """Latents that are nearly linear functions of three noisy ones, as a VAE's are."""
    rng = np.random.default_rng(seed)
    G = rng.normal(size=(10_000, 3))
    strong = G + 0.2 * rng.normal(size=G.shape)
    copies = strong @ np.random.default_rng(0).normal(size=(3, 40))
    return np.hstack([strong, copies + 1e-4 * np.tanh(copies)]), G


def test_nearly_collinear_latents_get_small_importances_and_a_steady_score():
    damped = [evaluate(*near_copies(seed)) for seed in range(5)]
    plain = [evaluate(*near_copies(seed), damping=0) for seed in range(5)]
    assert max(r.importances.max() for r in damped) < 1
    assert min(r.importances.max() for r in plain) > 1e4
    assert np.ptp([r.disentanglement for r in damped]) < 0.02
    for ours, theirs in zip(damped, plain, strict=True):
        assert ours.informativeness > theirs.informativeness - 1e-3


def test_damping_lifts_the_small_singular_values_and_no_others():
    Z, G = mixed_code()
    Z[:, 4] = Z[:, 3] + 0.01 * Z[:, 4]
    standard = (Z - Z.mean(axis=0)) / Z.std(axis=0)
    _, s, axes = np.linalg.svd(standard, full_matrices=False)
    penalties = np.maximum((0.05 * s[0]) ** 2 - s**2, 0)
    assert np.count_nonzero(penalties) == 1
    gram = standard.T @ standard + axes.T * penalties @ axes
    expected = np.linalg.solve(gram, standard.T @ G).T / Z.std(axis=0)
    assert_allclose(DCIScorer(damping=0.05).fit(Z, G).coef_, expected)


def test_a_weak_direction_that_holds_a_factor_is_not_damped():
    G = np.random.default_rng(0).normal(size=(600, 2))
    Z = G @ [[1, 1], [0, 0.005]]
    assert evaluate(Z, G).informativeness > 0.999
    assert evaluate(Z, G, damping=0.03).informativeness < 0.6


def test_a_factor_that_is_damped_away_is_not_lost_in_silence():
    G = np.random.default_rng(0).normal(size=(600, 2))
    Z = G @ [[1, 1], [0, 3e-4]]
    with pytest.warns(UserWarning, match=r"costs 0\.4\d of the mean R².*damping=0"):
        evaluate(Z, G)
    assert evaluate(Z, G, damping=0).informativeness > 0.999


@pytest.mark.parametrize(("gain", "large"), [(0.006, False), (0.03, True)])
def test_a_large_importance_must_earn_a_hundredth_of_r2(gain, large):
    strong, weak, noise = np.random.default_rng(0).normal(size=(3, 40_000, 1))
    Z = np.hstack([strong, strong + 0.02 * weak])
    g = np.sqrt(0.9 - gain) * strong + np.sqrt(gain) * weak + np.sqrt(0.1) * noise
    G = np.hstack([g, -g])
    result, plain = evaluate(Z, G), evaluate(Z, G, damping=0)
    assert plain.importances.max() > 10
    assert (result.importances.max() > 10) == large
    assert result.informativeness > plain.informativeness - (1e-3 if large else 0.01)


def test_the_damping_is_chosen_by_the_error_on_left_out_rows():
    Z, G = mixed_code(30)
    Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
    G -= G.mean(axis=0)
    values, vectors = np.linalg.eigh(Z.T @ Z)
    gains, products = 1 / (values + np.array([[0.1], [9]])), (Z @ vectors).T @ G
    errors = _leave_one_out(Z, np.zeros(5), np.ones(5), G, vectors, products, gains)
    for alpha, error in zip((0.1, 9), errors, strict=True):
        left_out = cross_val_predict(Ridge(alpha), Z, G, cv=len(Z))
        assert error == pytest.approx(1 - r2_score(G, left_out), rel=1e-4)


def test_intervals_match_a_bootstrap_of_the_rows():
    Z, G = mixed_code(1200)
    scorer = DCIScorer().fit(Z[:600], G[:600])
    result = scorer.evaluate(Z[600:], G[600:], n_resamples=400)
    draws = np.random.default_rng(1).integers(600, 1200, size=(150, 600))
    naive = np.array([dci(scorer.evaluate(Z[rows], G[rows])) for rows in draws])
    assert_allclose(result.resamples.std(), naive.std(axis=0), rtol=0.2)
    assert_allclose(result.resamples.mean(), naive.mean(axis=0), atol=0.005)
    low, high = result.confidence_interval(0.9).to_numpy().T
    assert_allclose(high - low, 2 * 1.645 * naive.std(axis=0), rtol=0.25)
    assert_allclose((high + low) / 2, dci(result), atol=0.005)
    again = scorer.evaluate(Z[600:], G[600:], n_resamples=np.int16(400))
    assert again.resamples.equals(result.resamples)


def test_importances_that_ignore_the_rows_get_no_interval():
    Z, G = mixed_code()
    scorer = DCIScorer(importance="coefficient").fit(Z, G)
    interval = scorer.evaluate(Z, G, n_resamples=20).confidence_interval()
    assert interval["low"].isna().tolist() == [True, True, False]
    with pytest.raises(ValueError, match="Pass n_resamples"):
        scorer.evaluate(Z, G).confidence_interval()


def test_the_public_solver_takes_any_linear_model_and_missing_targets():
    Z, G = mixed_code()
    scorer = DCIScorer().fit(Z[:200], G[:200])
    Z, G = Z[200:], np.ma.array(G[200:])
    whole = exact_importances(Z, G, scorer.coef_)
    assert_allclose(whole, scorer.evaluate(Z, G).importances)
    X, W = (pd.DataFrame(A, columns=list("abcde")) for A in (Z, scorer.coef_))
    assert_allclose(exact_importances(X, G, W.iloc[:, ::-1]), whole)
    y, W = pd.DataFrame(G, columns=list("uvw")), W.set_axis(list("uvw"))
    assert_allclose(exact_importances(X, y, W.iloc[::-1]), whole)
    assert_allclose(exact_importances(X, y["u"], W.iloc[0, ::-1]), whole[:, :1])
    G[:50, 1] = np.ma.masked
    whole[:, 1:2] = exact_importances(Z[50:], G[50:, 1], scorer.coef_[1])
    assert_allclose(exact_importances(Z, G, scorer.coef_), whole)
    with pytest.raises(ValueError, match=r"\(3, 5\); got \(5, 3\)"):
        exact_importances(Z, G, scorer.coef_.T)


@pytest.mark.parametrize("seed", range(3))
def test_scores_ignore_container_dtype_order_and_units(seed):
    Z, G = near_copies(seed)
    rng = np.random.default_rng(seed)
    moved = (Z * 10.0 ** rng.uniform(-6, 6, 43))[:, rng.permutation(43)]
    moved = pd.DataFrame(np.asfortranarray(moved, np.float32))
    factors = (G[:, ::-1] * [1e-8, 1, 1e8] + [0, 5, 0]).tolist()
    assert_allclose(dci(evaluate(moved, factors)), dci(evaluate(Z, G)), atol=1e-4)


def test_integer_labels_in_another_order_are_never_matched_by_position():
    Z, G = map(pd.DataFrame, mixed_code())
    scorer = DCIScorer().fit(Z, G)
    assert scorer.score(Z.iloc[:, ::-1], G) == pytest.approx(scorer.score(Z, G))
    with pytest.raises(ValueError, match="same order"):
        scorer.score(Z, G.iloc[:, ::-1])


def test_a_failed_fit_leaves_the_old_probe():
    class Interrupted(LinearRegression):
        def fit(self, X, y):
            raise KeyboardInterrupt

    Z, G = mixed_code()
    scorer = DCIScorer().fit(Z, G)
    before = scorer.predict(Z)
    with pytest.raises(KeyboardInterrupt):
        scorer.set_params(probe=Interrupted()).fit(Z[:, :3] + 50, 9 * G)
    assert_array_equal(scorer.predict(Z), before)


def test_slow_probes_show_progress(capsys):
    evaluate(*mixed_code(60), probe="lasso", verbose=1)
    assert "Fitting probes: 100%" in capsys.readouterr().err


def test_one_factor_has_no_disentanglement():
    Z, G = mixed_code()
    with pytest.warns(UndefinedMetricWarning, match="only one factor"):
        result = evaluate(Z, G[:, 0])
    assert np.isnan(dci(result)).tolist() == [True, False, False]
    with pytest.raises(ValueError, match=r"Cannot score disentanglement.*one factor"):
        DCIScorer("disentanglement").fit(Z, G[:, 0]).score(Z, G[:, 0])


def test_a_constant_factor_is_named_and_left_out():
    Z, G = mixed_code()
    with pytest.warns(UndefinedMetricWarning, match="Constant.*: still") as caught:
        result = evaluate(Z, pd.DataFrame(G).assign(still=0.1))
    assert len(caught) == 1
    assert_allclose(dci(result), dci(evaluate(Z, G)))
    with pytest.raises(ValueError, match="every factor in y is constant"):
        evaluate(Z, 0 * G)


def test_fewer_rows_than_latents_leave_importances_undefined():
    with pytest.warns(UndefinedMetricWarning, match="4 rows for 5 latents"):
        result = evaluate(*mixed_code(8))
    assert np.isnan(dci(result)).tolist() == [True, True, False]


def test_the_gap_is_a_metric():
    Z, G = mixed_code()
    score = DCIScorer("mutual_information_gap").fit(Z, G).score(Z, G)
    assert score == pytest.approx(mutual_information_gap(Z, G).mean())


def test_raw_pixels_give_the_papers_baseline():
    X, y = ROFLGenerator(random_state=0).sample(30_000)
    r2 = DCIScorer().fit(X[:20_000], y[:20_000]).evaluate(X[20_000:], y[20_000:]).r2
    self_motion, object_motion = r2.filter(like="self_v"), r2.filter(regex="obj.*v[xy]")
    assert self_motion.mean() == pytest.approx(0.55, abs=0.02)  # one figure for all 3
    assert_allclose(object_motion, [0.47] * 2, atol=0.04)
    assert r2.drop([*self_motion.index, *object_motion.index]).max() < 0.06


@pytest.mark.parametrize(
    ("parameters", "change", "message"),
    [
        ({}, lambda Z, G: (Z, G[1:]), "X has 400 rows and y has 399"),
        ({}, lambda Z, G: (Z, G * np.nan), "y contains NaN"),
        ({}, lambda Z, G: (Z + np.inf, G), "X contains infinity"),
        ({}, lambda Z, G: (np.ones((2, 100_000)), G[:2]), "GiB.*PCA"),
        ({}, lambda Z, G: (np.ma.masked_greater(Z, 9), G), "X has masked"),
        ({}, lambda Z, G: (Z, np.ma.masked_greater(G, 9)), "y has masked"),
        ({"damping": "none"}, None, "damping, if not 'auto'"),
        ({"metric": "r"}, None, "metric must be one of"),
        ({"probe": "ridge"}, None, "probe must be one of"),
        ({"probe": KNeighborsRegressor(), "importance": "coefficient"}, None, "coef_"),
    ],
)
def test_bad_input_names_its_cause(parameters, change, message):
    Z, G = change(*mixed_code()) if change else mixed_code()
    with pytest.raises(ValueError, match=message):
        DCIScorer(**parameters).fit(Z, G).evaluate(Z, G)
