import pickle
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import signal, stats
from scipy.ndimage import gaussian_filter1d
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import Lasso, PoissonRegressor, Ridge, RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    PredefinedSplit,
    ShuffleSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rofl_sk import BrainAlignmentScorer
from rofl_sk.benchmark import evaluate, partition_variance
from rofl_sk.datasets import Recording
from rofl_sk.metrics import noise_ceiling

pytestmark = pytest.mark.filterwarnings("error")

TRUE = {"true": np.asarray}
FIXED = BrainAlignmentScorer(lags=2, alphas=1, cv=2)


def smooth(rng, shape, sigma):
    return stats.zscore(
        gaussian_filter1d(rng.normal(size=shape), sigma, 0, mode="wrap")
    )


def movie(n_clips=5, n_showings=3, length=100, n_neurons=4, lag=2, noise=1.0):
    """Neurons that follow three inputs, while clips are shown in shuffled blocks."""
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(n_clips) for _ in range(n_showings)])
    ids = np.add.outer(length * order, np.arange(length)).ravel()
    X = rng.normal(size=(n_clips * length, 3))[ids]
    Y = stats.zscore(np.roll(X, lag, axis=0) @ rng.normal(size=(3, n_neurons)))
    Y += noise * rng.normal(size=Y.shape)
    return Recording(X, Y, trial=np.arange(len(X)) // length, stimulus_id=ids)


def run(recording, readout=FIXED, models=TRUE, **options):
    return evaluate(models, recording, readout, controls=False, **options)


@pytest.mark.parametrize("readout", [FIXED, Ridge(1)])
def test_predictions_and_scores_match_plain_ridge_and_plain_formulas(readout):
    recording = movie(n_clips=10, n_showings=1)
    X, Y, t = recording.stimulus, recording.responses, np.arange(1000)
    Y[100:130, 0] = np.nan
    result = run(recording, readout, lags=2)
    expected, rows = np.full(1000, np.nan), []
    for fold in range(5):
        usable = (t % 100 >= 2) & ~np.isnan(Y[:, 0])
        train, test = t[usable & (t // 200 != fold)], t[usable & (t // 200 == fold)]
        ridge = Ridge(1).fit(X[train - 2], Y[train, 0])
        p = expected[test] = ridge.predict(X[test - 2])
        spread = ridge.predict(X[t[t % 100 >= 2] - 2]).std()
        y, p = (v - np.polyval(np.polyfit(test, v, 1), test) for v in (Y[test, 0], p))
        rows.append([y, p, p / spread])
    y, p, scaled = np.hstack(rows)
    assert_allclose(result.predictions["true"][:, 0], expected)
    row = result.by_neuron.iloc[0]
    assert_allclose(row["r"], np.corrcoef(y, scaled)[0, 1])
    assert_allclose(row["r2"], r2_score(y, p))
    assert row["n_bins"] == len(y)
    fitted, test = result.readouts["true"][3], result.folds[3].test
    again = pickle.loads(pickle.dumps(fitted)).predict(X, recording.trial)
    assert_allclose(again[test], result.predictions["true"][test])


def test_the_ceiling_is_schoppes_on_the_scored_bins():
    recording = movie(n_clips=1, n_showings=4, length=400)
    offsets = np.random.default_rng(1).normal(size=(4, 1, 4))
    repeats = recording.responses.reshape(4, 400, 4) + offsets
    split = [(recording.stimulus_id < 200, recording.stimulus_id >= 200)]
    table = run(replace(recording, responses=np.vstack(repeats)), cv=split).by_neuron
    assert_allclose(
        table["noise_ceiling"], noise_ceiling(signal.detrend(repeats[:, 202:], 1))
    )
    assert_allclose(table["normalized_r"], table["r"] / table["noise_ceiling"])


class Spy(RegressorMixin, BaseEstimator):
    """It notes the stimuli of each of its fits, at every lag, and of its own folds."""

    fits: ClassVar[list] = []

    def __init__(self, cv=3):
        self.cv = cv

    def fit(self, X, y):
        self.fits.append([(set(X[a].flat), set(X[b].flat)) for a, b in self.cv])
        self.seen_ = np.unique(X)
        return self

    def predict(self, X):
        return 1.0 * np.isin(X, self.seen_).any(axis=1)


@pytest.mark.parametrize("cv", [3, 7, GroupKFold(2), LeaveOneGroupOut(), KFold(4)])
@pytest.mark.parametrize("lags", [range(4), range(-2, 3)])
def test_no_stimulus_and_no_history_lies_on_both_sides(cv, lags):
    recording = movie(n_neurons=2)
    noise = np.random.default_rng(1).normal(size=recording.stimulus.shape)
    recording = replace(recording, stimulus=recording.stimulus + noise)
    Spy.fits.clear()
    result = run(recording, Spy(), {"id": recording.stimulus_id}, cv=cv, lags=lags)
    assert np.nanmax(result.predictions["id"]) == 0
    assert np.isnan(result.predictions["id"]).mean() < 0.15
    assert len(Spy.fits) == 2 * len(result.folds)
    assert not any(a & b for fit in Spy.fits for a, b in fit)


def test_our_own_search_cannot_memorise_either():
    recording = movie(n_clips=1, n_showings=6, length=150, n_neurons=20, noise=0.1)
    codes = np.random.default_rng(1).normal(size=(150, 100))[recording.stimulus_id]
    codes += 0.01 * np.random.default_rng(2).normal(size=codes.shape)
    result = run(recording, BrainAlignmentScorer(), {"lookup": codes})
    assert np.median(result.readouts["lookup"][0].alpha_) > 500
    assert abs(result.summary["r2"][0]) < 0.05


def regressors():
    yield RidgeCV(alpha_per_target=True, alphas=[1, 1e5])
    yield make_pipeline(StandardScaler(), Lasso(0.01))
    yield make_pipeline(PCA(), Ridge())
    yield GridSearchCV(Ridge(), {"alpha": [1, 1e5]}, cv=2)
    yield PoissonRegressor(alpha=1e-3)
    yield "himalaya.ridge", "RidgeCV", {"fit_intercept": True}
    yield "nemos.glm", "PopulationGLM", {"solver_name": "LBFGS"}


@pytest.mark.filterwarnings("ignore:::nemos", "ignore:::jax", "ignore:::himalaya")
@pytest.mark.parametrize("readout", list(regressors()), ids=str)
def test_any_regressor_finds_the_latency(readout):
    if isinstance(readout, tuple):
        readout = getattr(pytest.importorskip(readout[0]), readout[1])(**readout[2])
    recording = movie(n_neurons=2, noise=0)
    counts = (
        np.random.default_rng(0).poisson(20 * np.exp(recording.responses / 4)) * 1.0
    )
    counts[:9, 1] = np.nan
    result = run(replace(recording, responses=counts), readout, cv=2, lags=range(4))
    assert result.summary["normalized_r"][0] == pytest.approx(1, abs=0.05)
    if "PCA" in str(readout):
        with pytest.raises(ValueError, match="no coef_"):
            result.kernels("true")
    else:
        assert result.kernels("true").idxmax(axis=1).tolist() == [0.05, 0.05]


@pytest.mark.parametrize("readout", [Ridge(), BrainAlignmentScorer(temporal="kernel")])
def test_kernels_keep_both_phases(readout):
    recording = movie(lag=1, noise=0.1)
    Y = 0.8 * recording.responses - 0.6 * np.roll(recording.responses, 2, axis=0)
    kernels = run(replace(recording, responses=Y), readout, lags=range(4)).kernels(
        "true"
    )
    assert_allclose(kernels, [[0, 0.8, 0, -0.6]] * 4, atol=0.02)


def test_a_model_with_a_memory_is_told_where_trials_begin():
    recording = replace(movie(), trial=np.tile([7, 8, 7], 5).repeat(100))
    told = {}

    def function(X, trial):
        told["function"] = trial
        return X

    class Transformer(StandardScaler):
        def transform(self, X, groups=None):
            told["step"] = groups
            return X

    X, Y = recording.stimulus, recording.responses
    pipeline = make_pipeline(Transformer(), PLSRegression(1)).fit(X, Y)
    models = {"a": function, "b": pipeline, "c": lambda X, groups=3: X[:, :groups]}
    result = run(recording, models=models)
    assert result.summary["n_latents"].tolist() == [3, 3, 3]  # and not PLS's component
    for labels in told["function"], told["step"]:
        assert_array_equal(np.diff(labels) != 0, np.diff(recording.trial) != 0)


def test_few_conditions_have_one_score_which_is_0_or_1():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10, 2))
    noise = Recording(X, rng.normal(size=(10, 1500)), None)
    three, five = (run(noise, None, cv=cv).summary for cv in (3, 5))
    assert_frame_equal(three, five)
    assert abs(five["r"][0]) < 0.03
    exact = run(Recording(X, 5 + X @ rng.normal(size=(2, 5)), None), None).summary
    assert_allclose(exact[["r", "r2"]], 1, atol=1e-3)


def test_what_the_eyes_add_is_no_noise_to_a_model_that_follows_them():
    recording = movie(n_clips=10, noise=0)
    rng = np.random.default_rng(1)
    screen = recording.stimulus
    retina = screen + rng.normal(size=screen.shape)
    Y = np.roll(retina, 2, axis=0) + rng.normal(size=screen.shape)
    recording = replace(recording, stimulus=retina, responses=Y)
    table = run(recording, models={"screen": screen, "retina": retina}).summary
    assert table["model"].tolist() == ["retina", "screen"]
    assert_allclose(table["normalized_r"], [1, 0.75**0.5], atol=0.03)


def test_neurons_recorded_one_after_another_score_as_they_do_alone():
    recording = movie(n_clips=8, n_showings=1, n_neurons=4)
    Y = np.where(
        np.arange(800)[:, None] // 200 == np.arange(4), recording.responses, np.nan
    )
    together = run(replace(recording, responses=Y))
    assert together.by_neuron["r"].min() > 0.6
    with pytest.warns(UndefinedMetricWarning, match="need at least two"):
        alone = run(replace(recording, responses=Y[:, 2]))
    assert_allclose(together.predictions["true"][:, 2:3], alone.predictions["true"])


def test_a_repeated_clip_does_not_lend_its_noise_to_a_movie_shown_once():
    rng = np.random.default_rng(0)
    ids = np.r_[:4000, np.tile(np.arange(4000, 4200), 10)]
    X = rng.uniform(0, 4, (4200, 8))[ids] * np.where(ids < 4000, 1, 0.3)[:, None]
    trial = np.arange(6000) // 200
    row = run(Recording(X, rng.poisson(X), 0.025, trial, ids), lags=0).summary.iloc[0]
    assert row["normalized_r"] == pytest.approx(1, abs=0.03)


def test_a_blank_trains_and_serves_as_history_but_is_not_tested():
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(12) for _ in range(3)])
    ids = np.pad(
        order[:, None].repeat(12, 1), [(0, 0), (5, 3)], constant_values=-1
    ).ravel()
    X = np.vstack([rng.normal(size=(12, 2)), [0, 0]])[ids]
    Y = 5 + np.roll(X, 2, 0) + 0.1 * rng.normal(size=X.shape)
    result = run(Recording(X, Y, 0.025, np.arange(720) // 20, ids), lags=2)
    assert_array_equal(np.isnan(result.predictions["true"][:, 0]), ids < 0)
    assert result.summary["normalized_r"][0] > 0.95


def test_frames_that_the_first_showing_dropped_do_not_break_the_folds():
    rng = np.random.default_rng(0)
    onsets = np.add.outer(20 * np.arange(6), np.arange(600) / 60)
    onsets += rng.normal(0, 2e-4, onsets.shape)
    X, spikes = rng.normal(size=600), rng.uniform(0, 110, (2, 4000))
    even = Recording.from_spikes(X, spikes, onsets, bin_width=0.025)
    assert len(set(even.stimulus_id)) == 400
    onsets[0, 5::20] = np.nan
    with pytest.warns(UndefinedMetricWarning, match="no noise ceiling"):
        result = run(Recording.from_spikes(X, spikes, onsets), lags=range(10))
    assert result.by_neuron["n_bins"].min() == 6 * (600 - 5 * 9)


def test_fine_bins_lose_no_latency():
    X = np.random.default_rng(0).normal(size=(4000, 1))
    Y = np.hstack([np.roll(X, lag, axis=0) for lag in range(30, 36)])
    assert run(Recording(X, Y, 1 / 120), None).by_neuron["lag"].tolist() == [
        *range(30, 36)
    ]


def test_a_model_of_the_wrong_harmonic_scores_0_and_not_minus_1():
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)[:, None]
    X, Y = np.cos(angles + np.arange(2)), np.cos(2 * angles + np.arange(2))
    assert run(Recording(X, Y, None), None).summary["r"][0] == 0


def test_history_does_not_let_the_mean_of_repeats_predict_itself():
    rng = np.random.default_rng(0)
    trial, frame = np.divmod(np.arange(4000), 200)
    X = smooth(rng, (200, 3), 5)[frame]
    recording = Recording(X, 0.3 * X + rng.normal(size=X.shape), 0.025, trial, frame)
    row = run(recording, models={"blind": 0 * X}, history=3).summary.iloc[0]
    assert 0 < row["r"] < 0.3  # the true rate's r with single trials is 0.29
    assert np.isnan(row["normalized_r"])


@pytest.mark.parametrize("n_bins", [3, 20, 45])
def test_a_neuron_that_was_barely_recorded_is_named_and_changes_nothing(n_bins):
    recording = movie(n_clips=10, n_showings=1)
    expected = run(recording, lags=range(13)).by_neuron["r"]
    recording.responses[np.r_[:420, 420 + n_bins : 1000], 0] = np.nan
    with pytest.warns(UndefinedMetricWarning, match="too few bins, score NaN: 0"):
        table = run(recording, lags=range(13)).by_neuron
    assert_allclose(table["r"], [np.nan, *expected[1:]])


def test_slow_noise_rarely_gets_a_ceiling():
    recording = movie(n_clips=1, n_showings=4, length=500)
    Y = smooth(np.random.default_rng(0), (2000, 200), 10)
    with pytest.warns(UndefinedMetricWarning, match="no better than chance"):
        result = run(replace(recording, responses=Y))
    assert result.by_neuron["noise_ceiling"].count() <= 6
    assert result.metric == "r"


def test_intervals_are_students_if_one_fold_is_tested():
    recording = movie(n_showings=1, n_neurons=6)
    models = {"true": np.asarray, "sign": np.sign, "blind": np.square}
    cv = PredefinedSplit(np.where(np.arange(500) < 300, -1, 0))
    result = run(recording, models=models, cv=cv, baseline="sign")
    r = result.by_neuron.pivot(index="neuron", columns="model")["r"]
    table = result.summary.set_index("model")
    pairs = [("true", "sign"), ("blind", "sign"), ("true", "blind")]
    tests = [stats.ttest_rel(r[a], r[b]) for a, b in pairs]
    interval = stats.ttest_1samp(r["true"], 0).confidence_interval()
    expected = [*interval, *tests[0].confidence_interval()]
    bounds = ["r_low", "r_high", "difference_low", "difference_high"]
    assert_allclose(table.loc["true", bounds].astype(float), expected)
    p = stats.false_discovery_control([test.pvalue for test in tests])
    assert_allclose(table.loc[["true", "blind"], "p_adjusted"], p[:2])


def test_copies_of_one_neuron_do_not_narrow_the_interval():
    recording = movie(n_showings=1, n_neurons=1)
    Y = recording.responses + 0.01 * np.random.default_rng(0).normal(size=(500, 50))
    row = run(replace(recording, responses=Y)).summary.iloc[0]
    assert row["r_high"] - row["r_low"] > 2 * 0.5 / 500**0.5  # SE = (1 - r²) / √n


@pytest.mark.parametrize("sigma", [0.1, 5])
def test_a_latency_beyond_the_lags_gets_a_warning(sigma):
    rng = np.random.default_rng(0)
    X = smooth(rng, (2000, 3), sigma)
    Y = np.roll(X, 18, axis=0) + 0.7 * rng.normal(size=X.shape)
    with pytest.warns(UserWarning, match="lags run only from 0 to 12"):
        run(Recording(X, Y), None)
    assert run(Recording(X, Y, 1 / 80), None).summary["r"][0] > 0.78


@pytest.mark.parametrize("jitter", [0, 0.1])
@pytest.mark.parametrize("n_frames", [1, 100])
def test_ids_that_hide_repeats_get_a_warning(n_frames, jitter):
    rng = np.random.default_rng(0)
    trial, phase = np.divmod(np.arange(4000), 100)
    shown = n_frames * (trial % 8) + phase % n_frames
    X = rng.normal(size=(800, 6))[shown] + jitter * rng.normal(size=(4000, 6))
    recording = Recording(X, np.roll(X, 2, axis=0), 0.025, trial, shown)
    run(recording)
    by_day = shown + 1000 * (trial // 20)
    for ids in [trial] if jitter else [trial, by_day, np.arange(4000)]:
        with pytest.warns(UserWarning, match="the same stimulus_id, whatever"):
            run(replace(recording, stimulus_id=ids))


def test_trial_numbers_do_not_pass_for_ids_with_one_row_a_trial():
    rng, trial = np.random.default_rng(0), np.arange(400)
    X = rng.normal(size=(20, 6))[trial % 20] + 0.05 * rng.normal(size=(400, 6))
    with pytest.warns(UserWarning, match="the same stimulus_id, whatever"):
        run(Recording(X, X, None, trial, trial), None)


def test_stated_ids_are_trusted_for_white_noise_and_a_dummy_stimulus():
    rng = np.random.default_rng(0)
    X, rows = rng.normal(size=(8, 4))[rng.integers(8, size=1000)], np.arange(1000)
    recording = Recording(X, np.roll(X, 2, axis=0), 0.025, rows // 100, rows)
    for stimulus in X, 0 * X:
        result = run(replace(recording, stimulus=stimulus), models={"true": X})
        assert result.summary["r"][0] > 0.99


def test_folds_that_let_drift_pass_for_tuning_get_a_warning():
    rng = np.random.default_rng(0)
    X, Y = smooth(rng, (3000, 6), 60), smooth(rng, (3000, 20), 150)
    recording = Recording(X, Y + rng.normal(size=Y.shape), trial=np.arange(3000) // 100)
    assert abs(run(recording).summary["r"][0]) < 0.1
    with pytest.warns(UserWarning, match="drift passes for tuning"):
        run(recording, cv=GroupKFold(5))
    rows = Recording(X[::10], Y[::10], None)
    with pytest.warns(UserWarning, match="drift passes for tuning"):
        run(rows, None)
    run(rows, None, cv=KFold(5))
    ids = np.arange(300) // 10
    with pytest.warns(UserWarning, match="drift cannot be told from tuning"):
        run(Recording(rng.normal(size=(30, 2))[ids], Y[::10], None), None)


@pytest.mark.parametrize("readout", [FIXED, Ridge()])
def test_covariates_add_what_they_explain(readout, monkeypatch):
    recording = movie(n_clips=10, n_showings=1, noise=0)
    rng = np.random.default_rng(1)
    drive = recording.responses
    speed = drive[:, 0] + rng.normal(size=1000)  # it shares half with a neuron's drive
    Y = drive + speed[:, None] + rng.normal(size=drive.shape)
    recording = replace(recording, responses=Y, covariates=1e4 * speed)
    monkeypatch.setattr("rofl_sk.benchmark._evaluate.CONTROLS", {})  # they are slow
    table = evaluate(TRUE, recording, readout, lags=2).by_neuron.set_index("model")
    assert_allclose(table.loc["true", "r2"], 1 - 1 / Y.var(axis=0), atol=0.03)
    alone = np.corrcoef(speed, Y.T)[0, 1:] ** 2
    assert_allclose(table.loc["no stimulus", "r2"], alone, atol=0.02)


@pytest.mark.parametrize(
    "readout", [BrainAlignmentScorer(likelihood="poisson"), PoissonRegressor(alpha=0)]
)
def test_spike_history_is_a_neurons_own_past(readout):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(4000, 2)), np.zeros((4000, 2))
    rates = np.ones_like(Y)
    for t in range(1, 4000):
        rates[t] = np.exp(1 + 0.3 * X[t] - [0.4, 0] * Y[t - 1])
        Y[t] = rng.poisson(rates[t])
    predicted = run(Recording(X, Y), readout, lags=0, history=2).predictions["true"]
    assert np.nanmean(abs(predicted / rates - 1)) < 0.05


def test_variance_is_split_as_it_was_made():
    pytest.importorskip("himalaya")
    rng = np.random.default_rng(0)
    a, b, both, running, noise = rng.normal(size=(5, 3000, 1))
    Y = np.hstack([2 * a + b + both, 0 * a]) + np.roll(running + noise, -1)
    recording = Recording(np.hstack([a, b, both]), np.roll(Y, 1, 0), covariates=running)
    junk = 0.3 * rng.normal(size=(3000, 5))
    models = {"a": 1e-3 * np.hstack([a, both]), "b": np.hstack([b, both, junk])}
    table = partition_variance(models, recording, cv=2, lags=1)
    columns = ["unique_first", "unique_second", "shared", "r2_neither"]
    assert_allclose(
        table[columns], [np.divide([4, 1, 1, 1], 8), [0, 0, 0, 0.5]], atol=0.03
    )
    with pytest.raises(ValueError, match="two models"):
        partition_variance(TRUE, recording)


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ({"readout": "ridge"}, {}, "readout must be"),
        ({"readout": Ridge}, {}, "readout must be"),
        ({"readout": RidgeCV(cv=[([0], [1])])}, {}, "not indices"),
        ({"readout": make_pipeline(StandardScaler(), FIXED)}, {}, "read-out itself"),
        ({"cv": 1}, {}, "cv must be an integer"),
        ({"cv": None}, {}, "cv must be a number, a splitter"),
        ({"cv": ShuffleSplit(test_size=0.5)}, {}, "at most once"),
        ({"cv": GroupKFold(9)}, {}, "cannot divide the 500 distinct"),
        ({"cv": [(range(500), range(500, 1500))]}, {}, "memorising"),
        ({"lags": 100}, {}, "Use shorter lags"),
        ({"history": -1}, {}, "history"),
        ({}, {"bin_width": None}, "no lags"),
        ({}, {"stimulus_id": np.arange(1500) // 500}, "not a whole movie"),
        ({"models": {"m": lambda X: {"z": X}}}, {}, "model 'm' must be an array"),
        ({"models": {"m": "natural"}}, {}, "model 'm' must be a fitted transformer"),
        (
            {"models": {"m": lambda X: X * np.nan}},
            {},
            "output of model 'm' contains NaN",
        ),
    ],
)
def test_bad_input_names_its_cause(options, changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(replace(movie(), **changes), **options)


def test_arrays_are_not_a_recording():
    with pytest.raises(TypeError, match="as_recording=True"):
        evaluate(TRUE, np.ones((9, 2)))
