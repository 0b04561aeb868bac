import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter1d
from scipy.stats import pearsonr
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from rofl_sk import BrainAlignmentScorer
from rofl_sk.metrics import lagged_ridge, linear_cka, noise_ceiling

ALPHAS = np.logspace(-1, 4, 6)
LAGS = [0, 2, 4, 1, 3]

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def recording(n_bins=600, n_latents=8, seed=0):
    """Five neurons with the lags LAGS, each noisier than the last."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(n_bins, n_latents)) * rng.uniform(0.5, 2, n_latents) + 3
    drive = Z @ rng.normal(size=(n_latents, 5))
    Y = np.column_stack([np.roll(d, k) for d, k in zip(drive.T, LAGS, strict=True)])
    return Z, Y + rng.normal(size=Y.shape) * [0.3, 1, 2, 4, 6]


def pairs(y, lag, groups):
    """The rows of the latents whose response, `lag` bins on, is usable."""
    return np.array(
        [
            s
            for s in range(max(-lag, 0), min(len(y), len(y) - lag))
            if not np.isnan(y[s + lag]) and groups[s] == groups[s + lag]
        ]
    )


@parametrize_with_checks(
    [BrainAlignmentScorer(), BrainAlignmentScorer(temporal="kernel")]
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("missing", [0, 0.5])
def test_planted_lags_are_recovered(missing):
    Z, Y = recording(2000)
    Y[np.random.default_rng(1).random(Y.shape) < missing] = np.nan
    assert BrainAlignmentScorer(lags=range(13)).fit(Z, Y).lag_.tolist() == LAGS


def test_lags_are_recovered_from_smooth_latents_and_spike_counts():
    rng = np.random.default_rng(0)
    Z = 3 * gaussian_filter1d(rng.normal(size=(6000, 6)), 2, axis=0)
    lags = [0, 12, 5, 7, -2, 3]
    rates = np.exp([np.roll(z, k) for z, k in zip(Z.T, lags, strict=True)]).T
    scorer = BrainAlignmentScorer(lags=range(-3, 13)).fit(Z, rng.poisson(rates))
    assert scorer.lag_.tolist() == lags


def test_planted_sparsity_is_recovered():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(6000, 16))
    used = np.array([1, 2, 4, 16])
    Y = Z @ (np.arange(16)[:, None] < used) + 0.1 * rng.normal(size=(6000, 4))
    result = BrainAlignmentScorer().fit(Z[:3000], Y[:3000]).evaluate(Z[3000:], Y[3000:])
    assert_allclose(result.alignment, 1 - np.log(used) / np.log(16), atol=0.01)


@pytest.mark.filterwarnings("ignore:Alignment is undefined")
def test_unrelated_smooth_signals_give_r_near_zero():
    noise = np.random.default_rng(0).normal(size=(6000, 100))
    Z, Y = np.hsplit(gaussian_filter1d(noise, 15, axis=0), [80])
    scorer = BrainAlignmentScorer(lags=range(5)).fit(Z[:3000], Y[:3000])
    assert abs(scorer.evaluate(Z[3000:], Y[3000:]).r.mean()) < 0.08
    shuffled = BrainAlignmentScorer(cv=KFold(shuffle=True, random_state=0))
    assert shuffled.fit(Z[:3000], Y[:3000]).alpha_.max() < 1  # the trap is there
    assert np.median(scorer.alpha_) > 10


@pytest.mark.filterwarnings("ignore:Solving ridge is slower")
@pytest.mark.parametrize("shape", [(203, 30), (60, 90)])
@pytest.mark.parametrize(
    "cv", [5, TimeSeriesSplit(3, gap=4), ShuffleSplit(4, test_size=0.3, random_state=0)]
)
def test_penalties_and_weights_match_himalaya(shape, cv):
    ridge = pytest.importorskip("himalaya.ridge")
    rng = np.random.default_rng(0)
    Z = rng.normal(size=shape) + 1
    Y = Z @ rng.normal(size=(shape[1], 30))
    Y += rng.normal(size=Y.shape) * np.geomspace(0.5, 50, 30)
    peer = ridge.RidgeCV(ALPHAS, fit_intercept=True, cv=cv).fit(Z, Y)
    scorer = BrainAlignmentScorer(alphas=ALPHAS, cv=cv).fit(Z, Y)
    assert len(set(scorer.alpha_)) > 2
    assert_allclose(scorer.alpha_, peer.best_alphas_)
    assert_allclose(scorer.predict(Z), peer.predict(Z), atol=1e-6)


@pytest.mark.parametrize("trial_length", [None, 20, 100])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_read_out_and_r_match_ridge_on_the_usable_bins(trial_length, missing):
    Z, Y = recording()
    Y[np.random.default_rng(1).random(Y.shape) < missing] = np.nan
    trials = np.arange(600) // (trial_length or 600)
    groups = trials if trial_length else None
    scorer = BrainAlignmentScorer(lags=range(-1, 5)).fit(Z, Y, groups)
    result, predictions = scorer.evaluate(Z, Y, groups), scorer.predict(Z, groups)
    for j, (y, lag) in enumerate(zip(Y.T, LAGS, strict=True)):
        rows = pairs(y, lag, trials)
        ridge = Ridge(scorer.alpha_[j]).fit(Z[rows], y[rows + lag])
        assert_allclose(scorer.coef_[j], ridge.coef_)
        assert_allclose(scorer.intercept_[j], ridge.intercept_)
        assert_allclose(predictions[rows + lag, j], ridge.predict(Z[rows]))
        assert_allclose(result.r[j], pearsonr(ridge.predict(Z[rows]), y[rows + lag])[0])
        assert result.n_bins[j] == len(rows)


@pytest.mark.filterwarnings("ignore:Alignment is undefined")
def test_importances_match_real_shuffles():
    Z, Y = recording(n_latents=3)
    Y[400:450, 1] = np.nan
    scorer = BrainAlignmentScorer(lags=2, alphas=300).fit(Z[:300], Y[:300])
    ridge = Ridge(300).fit(Z[:298], Y[2:300, 1])
    rows = 300 + pairs(Y[300:, 1], 2, np.zeros(300))
    shuffles = permutation_importance(
        ridge, Z[rows], Y[rows + 2, 1], n_repeats=100, random_state=0
    )
    result = scorer.evaluate(Z[300:], Y[300:])
    assert_allclose(result.importances[:, 1], shuffles.importances_mean, atol=0.015)


def test_lags_do_not_reach_into_an_earlier_trial():
    Z, Y = recording()
    groups = np.tile(np.repeat(list("abcdef"), 50), 2)  # each label comes back
    scorer = BrainAlignmentScorer(lags=4).fit(Z, Y, groups)
    spoiled = Y.copy()
    spoiled[np.arange(600) % 50 < 4] = 100
    other = BrainAlignmentScorer(lags=4).fit(Z, spoiled, groups)
    assert_allclose(other.coef_, scorer.coef_)
    starts = scorer.predict(Z, groups)[np.arange(600) % 50 < 4]
    assert_allclose(starts - scorer.intercept_ - scorer.coef_ @ Z.mean(0), 0, atol=1e-9)
    assert_allclose(other.fit_transform(Z, Y, groups), scorer.transform(Z, groups))


def test_a_group_splitter_gets_the_groups():
    Z, Y = recording()
    scorer = BrainAlignmentScorer(lags=range(5), cv=GroupKFold(3))
    assert scorer.fit(Z, Y, np.arange(600) // 100).lag_.tolist() == LAGS


def test_a_neuron_recorded_for_a_while_is_fitted_on_that_while():
    Z, Y = recording()
    Y[90:, 2] = np.nan
    Y[:, 2] += Z[:, 0]
    together = BrainAlignmentScorer(alphas=ALPHAS).fit(Z, Y)
    alone = BrainAlignmentScorer(alphas=ALPHAS).fit(Z[:90], Y[:90, 2])
    assert together.alpha_[2] == alone.alpha_[0]
    assert_allclose(together.coef_[2], alone.coef_[0])


@pytest.mark.parametrize("value", [0.0, 0.1, np.nan])
def test_a_silent_neuron_scores_nan_once_and_changes_no_other(value):
    Z, Y = recording()
    scorer = BrainAlignmentScorer(lags=range(5))
    expected = scorer.fit(Z[:400], Y[:400]).evaluate(Z[400:], Y[400:]).to_frame()
    Y = pd.DataFrame(Y).assign(quiet=value)
    with pytest.warns(UndefinedMetricWarning, match="silent.*: quiet") as caught:
        result = scorer.fit(Z[:400], Y[:400]).evaluate(Z[400:], Y[400:])
    assert len(caught) == 1
    assert result.to_frame().loc["quiet", ["r", "alignment", "alpha"]].isna().all()
    assert_allclose(result.to_frame()[:5], expected)
    with pytest.warns(UndefinedMetricWarning):
        assert scorer.score(Z[400:], Y[400:]) == pytest.approx(expected["r"].mean())


def test_a_scorer_that_can_score_nothing_raises():
    Z, Y = recording()
    with pytest.raises(ValueError, match=r"Cannot score r.*silent"):
        BrainAlignmentScorer().fit(Z, 0 * Y).score(Z, Y)
    with pytest.raises(ValueError, match=r"Cannot score r.*too few bins"):
        BrainAlignmentScorer().fit(Z, Y).score(Z[:2], Y[:2])
    with pytest.raises(ValueError, match="constant prediction"):
        BrainAlignmentScorer().fit(0 * Z + 0.1, Y).score(Z, Y)
    with pytest.raises(ValueError, match="single latent"):
        BrainAlignmentScorer("alignment").fit(Z[:, :1], Y).score(Z[:, :1], Y)


def test_repeats_are_scored_by_their_mean_and_give_the_ceiling():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(40_000, 2))
    signal = 0.6 * Z[:, :1] + np.sqrt(0.28) * rng.normal(size=(40_000, 1))
    repeats = signal + 1.2 * rng.normal(size=(4, 40_000, 1))  # reliability 0.64
    scorer = BrainAlignmentScorer().fit(Z[:5000], repeats[:, :5000])
    result = scorer.evaluate(Z[5000:], repeats[:, 5000:])
    row = result.to_frame().loc[0, ["r", "noise_ceiling", "normalized_r"]]
    assert_allclose(row, [0.6, 0.8, 0.75], atol=0.01)
    plain = scorer.evaluate(Z[5000:], repeats[:, 5000:].mean(axis=0))
    assert_allclose(plain.r, result.r)
    assert plain.normalized_r is None
    with pytest.warns(UndefinedMetricWarning, match="fewer than two repeats"):
        assert np.isnan(scorer.evaluate(Z, repeats[:1]).normalized_r).all()


def test_identical_huge_columns_and_float32_do_no_harm():
    Z, Y = recording()
    expected = BrainAlignmentScorer(alphas=0).fit(Z, Y).predict(Z)
    huge = (1e7 * np.hstack([Z, Z])).astype(np.float32)
    scorer = BrainAlignmentScorer(alphas=1e-4).fit(huge, Y)
    assert_allclose(scorer.predict(huge), expected, atol=1e-4)
    assert_allclose(scorer.coef_[:, :8], scorer.coef_[:, 8:], rtol=1e-6)


@pytest.mark.parametrize("shape", [(9, 40), (16, 40), (300, 8)])
@pytest.mark.parametrize("unit", [1e-6, 0.3, 1e7])
def test_the_default_penalties_follow_the_latents_scale(shape, unit):
    Z, Y = recording(shape[0] + 200, shape[1])
    Y += Z[:, :5]
    train, test = slice(shape[0]), slice(shape[0], None)
    plain, scaled = (
        BrainAlignmentScorer()
        .fit(c * Z[train], Y[train])
        .evaluate(c * Z[test], Y[test])
        for c in (1, unit)
    )
    assert_allclose(scaled.alpha, unit**2 * plain.alpha)
    assert_allclose(scaled.r, plain.r)
    assert_allclose(scaled.alignment, plain.alignment)


def test_one_latent_in_large_units_does_not_hide_the_others():
    Z, _ = recording()
    y = Z[:, 0] - Z[:, 1] + Z[:, 2]
    Z[:, 0] *= 1e5
    assert BrainAlignmentScorer().fit(Z[:300], y[:300]).score(Z[300:], y[300:]) > 0.999


def test_masked_means_missing():
    Z, Y = recording()
    Y[np.random.default_rng(1).random(Y.shape) < 0.1] = np.nan
    masked = np.ma.masked_equal(np.nan_to_num(Y, nan=-999), -999)
    scorer = BrainAlignmentScorer(lags=range(5))
    expected = scorer.fit(Z, Y).score(Z, Y)
    for variant in masked, [masked, masked], pd.DataFrame(Y).convert_dtypes():
        assert scorer.fit(Z, variant).score(Z, variant) == pytest.approx(expected)
    assert_allclose(
        noise_ceiling([masked, masked + Z[:, :5]]), noise_ceiling([Y, Y + Z[:, :5]])
    )
    with pytest.raises(ValueError, match="X has masked"):
        scorer.fit(masked, Y)
    with pytest.raises(ValueError, match="Y has masked"):
        linear_cka(Z, masked)
    with pytest.raises(ValueError, match="groups has missing labels"):
        scorer.fit(Z, Y, np.ma.masked_equal(np.arange(600) // 50, 3))


def test_tables_of_repeats_are_matched_by_label():
    Z, Y = recording()
    first = pd.DataFrame(Y, columns=[5, 3, 9, 1, 2])
    second = first + np.random.default_rng(1).normal(size=Y.shape)
    scorer = BrainAlignmentScorer(lags=range(5)).fit(Z, [first, second])
    table = scorer.evaluate(Z, [first, second.sort_index(axis=1)]).to_frame()
    assert table.index.tolist() == [5, 3, 9, 1, 2]
    assert_allclose(table, scorer.evaluate(Z, np.array([first, second])).to_frame())


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint64])
def test_narrow_integers_count_as_python_ones(dtype):
    Z, _ = recording(2000)
    y = np.roll(Z[:, 0], 127)
    for lags in dtype(127), np.array([0, 127], dtype):
        scorer = BrainAlignmentScorer(lags=lags, cv=dtype(3)).fit(Z, y)
        assert scorer.lag_.tolist() == [127]
        assert scorer(FunctionTransformer(), Z, y) == pytest.approx(1)


def test_the_solver_needs_no_estimator():
    Z, Y = recording()
    fitted = lagged_ridge(Z.tolist(), Y, range(5), 10)
    ridge = Ridge(10).fit(Z[:-2], Y[2:, 1])
    assert fitted.lag.tolist() == fitted.kernel.argmax(axis=1).tolist() == LAGS
    assert_allclose(fitted.intercept[1], ridge.intercept_)
    assert_allclose(fitted.predict(Z)[2:, 1], ridge.predict(Z[:-2]))
    with pytest.raises(ValueError, match="Z has 3 latents"):
        fitted.predict(Z[:, :3])


def test_the_solver_matches_labelled_latents():
    Z, Y = recording()
    table = pd.DataFrame(Z).add_prefix("z")
    fitted = lagged_ridge(table, Y, range(5), 10)
    assert_allclose(fitted.predict(table.iloc[:, ::-1]), fitted.predict(Z))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickle_from_the_second_release_predicts_as_it_did():
    saved = Path(__file__).with_name("second_release.pickle").read_bytes()
    scorer, Z, expected = pickle.loads(saved)
    assert_allclose(scorer.predict(Z), expected)


def test_a_pickle_from_the_first_release_predicts_as_it_did():
    parameters = {
        "metric": "r",
        "lags": [0, 1],
        "alphas": None,
        "cv": 5,
        "n_jobs": None,
    }
    weights = {"coef_": [[2.0, 0]], "intercept_": [1.0], "lag_": [1], "alpha_": [0.1]}
    weights |= {"_mean": [1.0, 1.0], "_offset": [3.0]}
    scorer = object.__new__(BrainAlignmentScorer)
    scorer.__setstate__(
        parameters
        | {name: np.array(values) for name, values in weights.items()}
        | {
            "n_features_in_": 2,
            "_single_target": True,
            "target_names_": pd.RangeIndex(1),
        }
    )
    assert scorer.predict([[5, 0], [0, 0], [1, 0]]).tolist() == [3, 11, 1]
    assert scorer.get_params() == BrainAlignmentScorer(lags=[0, 1]).get_params()


def test_threads_refitting_and_pickling_change_nothing():
    Z, Y = recording()
    Y[np.random.default_rng(0).random(Y.shape) < 0.01] = np.nan
    expected = BrainAlignmentScorer(lags=range(5)).fit(Z, Y).predict(Z)
    scorer = BrainAlignmentScorer(lags=range(5), n_jobs=2).fit(Z[:, :3], Y[:, 0])
    scorer = pickle.loads(pickle.dumps(scorer.fit(Z, Y).set_params(lags=9)))
    assert_array_equal(scorer.predict(Z), expected)


@pytest.mark.parametrize(
    ("parameters", "change", "message"),
    [
        ({}, lambda Z, Y: (Z, Y[1:]), "X has 600 rows and y has 599"),
        ({}, lambda Z, Y: (Z, Y, np.arange(7)), "X has 600 rows and groups has 7"),
        ({}, lambda Z, Y: (Z, Y, Y), "one label a bin"),
        ({}, lambda Z, Y: (Z, Y, Y[:, 0] * np.nan), "missing labels"),
        ({}, lambda Z, Y: (Z, Y + np.inf), "y contains infinity"),
        ({}, lambda Z, Y: (Z - np.inf, Y), "X contains infinity"),
        ({}, lambda Z, Y: (Z, Y[None, None]), "y must have shape"),
        ({}, lambda Z, Y: (Z, Y * np.nan), "no neuron has more than 0"),
        ({}, lambda Z, Y: (Z[:4], Y[:4]), "Too few bins for the folds"),
        ({}, lambda Z, Y: (Z, Y, np.arange(600) // 200), r"trials \(3\)"),
        ({"lags": range(13)}, lambda Z, Y: (Z[:30], Y[:30]), "longest lag of 12"),
        ({"lags": 9}, lambda Z, Y: (Z, Y, np.arange(600) // 9), "longest lag of 9"),
        ({"lags": 10**12}, None, "longest lag"),
        ({"lags": [0.025]}, None, "whole numbers of bins"),
        ({"lags": []}, None, "whole numbers of bins"),
        ({"alphas": [1, -1]}, None, "alphas must be a finite number"),
        ({"alphas": []}, None, "at least one penalty"),
        ({"cv": 1}, None, "cv must be an integer of at least 2"),
        ({"cv": [([0, 1, 2], [2, 3])]}, None, "its own validation bins"),
        ({"metric": "r2"}, None, "metric must be one of"),
    ],
)
def test_bad_input_names_its_cause(parameters, change, message):
    arguments = change(*recording()) if change else recording()
    with pytest.raises(ValueError, match=message):
        BrainAlignmentScorer(**parameters).fit(*arguments)


def test_a_fit_past_the_memory_limit_is_refused(monkeypatch):
    monkeypatch.setattr("rofl_sk._memory.MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="GiB of memory"):
        BrainAlignmentScorer().fit(*recording())
