"""The kernel and Poisson read-outs, against scikit-learn and planted neurons."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter1d
from scipy.stats import pearsonr, poisson
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, UndefinedMetricWarning
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.metrics import d2_tweedie_score, mean_tweedie_deviance
from sklearn.model_selection import GridSearchCV, KFold

from rofl_sk import BrainAlignmentScorer
from rofl_sk.metrics import lagged_ridge

BIPHASIC = np.array([0, 0.4, 1, 0.6, -0.2, -0.7, -0.6, -0.3, -0.1]) / 1.58
LAGS = range(len(BIPHASIC))
NEW_KINDS = [("kernel", "gaussian"), ("lag", "poisson"), ("kernel", "poisson")]

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "error::sklearn.exceptions.ConvergenceWarning"
)


def lowest_r(A, B):
    return np.min([pearsonr(a, b).statistic for a, b in zip(A.T, B.T, strict=True)])


@pytest.fixture(params=NEW_KINDS, ids="-".join)
def kind(request):
    return dict(zip(["temporal", "likelihood"], request.param, strict=True))


def lagged(Z, lags):
    """(n_bins, n_lags, n_latents); the ends wrap around."""
    return np.stack([np.roll(Z, lag, axis=0) for lag in lags], axis=1)


def biphasic(n_bins=600, n_latents=4, n_neurons=3, smoothness=0.1, seed=0):
    """Latents, each neuron's drive at unit variance, and its spike counts."""
    rng = np.random.default_rng(seed)
    Z = gaussian_filter1d(rng.normal(size=(n_bins, n_latents)), smoothness, axis=0)
    drive = BIPHASIC @ lagged(Z @ rng.normal(size=(n_latents, n_neurons)), LAGS)
    drive /= drive.std(axis=0)
    Z = Z * rng.uniform(0.5, 2, n_latents) + 3
    return Z, drive, rng.poisson(np.exp(0.7 * drive)).astype(float)


def usable(y, lags, trials):
    """The bins that are observed, and have every lag within their trial."""
    return np.array(
        [
            t
            for t in np.flatnonzero(~np.isnan(y))
            if all(0 <= t - k < len(y) and trials[t - k] == trials[t] for k in lags)
        ]
    )


def oracle(likelihood, alpha, X, y):
    if likelihood == "gaussian":
        return Ridge(alpha).fit(X, y)
    peer = PoissonRegressor(alpha=alpha / len(y), solver="newton-cholesky", tol=1e-10)
    return peer.fit(X, y)


@pytest.mark.parametrize("smoothness", [0.1, 2])
def test_the_kernel_recovers_biphasic_neurons(smoothness):
    Z, drive, _ = biphasic(4000, 20, smoothness=smoothness)
    Y = drive + 0.5 * np.random.default_rng(1).normal(size=drive.shape)
    kernel, one_lag = (
        BrainAlignmentScorer(lags=LAGS, temporal=temporal).fit(Z[:3000], Y[:3000])
        for temporal in ("kernel", "lag")
    )
    assert kernel.evaluate(Z[3000:], drive[3000:]).r.min() > 0.99
    assert one_lag.evaluate(Z[3000:], drive[3000:]).r.max() < 0.8
    assert (kernel.kernel_ @ BIPHASIC).min() > 0.95
    assert kernel.rank_.tolist() == [1, 1, 1]
    assert kernel.lag_.tolist() == [2, 2, 2]


@pytest.mark.parametrize("smoothness", [0.1, 2])
def test_the_poisson_kernel_recovers_the_rate(smoothness):
    Z, drive, Y = biphasic(4000, 20, smoothness=smoothness)
    scorer = BrainAlignmentScorer(lags=LAGS, temporal="kernel", likelihood="poisson")
    predicted = scorer.fit(Z[:3000], Y[:3000]).predict(Z)[3000:]
    rate = np.exp(0.7 * drive[3000:])
    assert lowest_r(predicted, rate) > 0.95
    assert_allclose(predicted.mean(axis=0), rate.mean(axis=0), rtol=0.05)


def test_the_poisson_read_out_finds_the_lags_of_steep_neurons():
    rng = np.random.default_rng(0)
    Z = 2.7 * gaussian_filter1d(rng.normal(size=(4000, 6)), 2, axis=0)
    lags = [0, 8, 5, 7, -2, 3]
    drive = np.transpose([np.roll(z, k) for z, k in zip(Z.T, lags, strict=True)])
    Y = rng.poisson(np.exp(2 * drive - 2))
    fitted = lagged_ridge(Z, Y, range(-3, 9), likelihood="poisson")
    assert fitted.lag.tolist() == lags
    assert_allclose(fitted.coef, 2 * np.eye(6), atol=0.1)


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_latents_with_different_time_courses_raise_the_rank(likelihood):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(3000, 5))
    terms = np.transpose([np.roll(Z[:, i], 2 * i) for i in range(3)])
    rate = np.exp(0.3 * terms.cumsum(axis=1) + 1)
    arguments = {"lags": range(5), "temporal": "kernel", "likelihood": likelihood}
    fitted = lagged_ridge(Z, rng.poisson(rate), **arguments)
    assert fitted.rank.tolist() == [1, 2, 3]
    assert lowest_r(fitted.predict(Z)[4:], rate[4:]) > 0.92
    assert lagged_ridge(Z, rate, max_rank=2, **arguments).rank.tolist() == [1, 2, 2]


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_at_full_rank_the_kernel_is_a_regression_on_all_lags(likelihood):
    rng = np.random.default_rng(0)
    Z, lags = rng.normal(size=(900, 3)) + 2, [-1, 0, 3]
    X = lagged(Z, lags).reshape(900, -1)
    y = rng.poisson(np.exp(X @ np.diag([0.5, -0.4, 0.3]).ravel()))
    fitted = lagged_ridge(Z, y, lags, 30, temporal="kernel", likelihood=likelihood)
    peer = oracle(likelihood, 30, X[3:-1], y[3:-1])
    assert_allclose(fitted.coef.ravel(), peer.coef_, atol=1e-5)
    assert_allclose(fitted.predict(Z)[3:-1, 0], peer.predict(X[3:-1]), atol=1e-4)


@pytest.mark.parametrize(("n_latents", "trial_length"), [(4, 600), (4, 30), (130, 20)])
def test_weights_match_scikit_learn_on_the_usable_bins(kind, n_latents, trial_length):
    n_bins = 600 if n_latents == 4 else 120
    Z, _, Y = biphasic(n_bins, n_latents)
    Y[np.random.default_rng(1).random(Y.shape) < 0.2] = np.nan
    trials = np.arange(n_bins) // trial_length
    groups = trials if trials.any() else None
    scorer = BrainAlignmentScorer(lags=range(1, 7), alphas=40, max_rank=1, **kind)
    predicted = scorer.fit(Z, Y, groups).predict(Z, groups)
    result = scorer.evaluate(Z, Y, groups)
    for j, y in enumerate(Y.T):
        lags = scorer.lags_ if kind["temporal"] == "kernel" else [scorer.lag_[j]]
        rows, past = usable(y, lags, trials), lagged(Z, scorer.lags_)
        X = scorer.kernel_[j] @ past[rows]
        peer = oracle(kind["likelihood"], 40, X, y[rows])
        assert_allclose(predicted[rows, j], peer.predict(X), atol=2e-4)
        assert_allclose(scorer.intercept_[j], peer.intercept_, atol=1e-3)
        assert_allclose(result.r[j], pearsonr(predicted[rows, j], y[rows])[0])
        assert result.n_bins[j] == len(rows)
        if kind["temporal"] == "kernel":  # and the kernel is the best for the weights
            X = past[rows] @ peer.coef_
            again = oracle(kind["likelihood"], 40 * peer.coef_ @ peer.coef_, X, y[rows])
            assert_allclose(again.coef_, scorer.kernel_[j], atol=1e-3)


def test_poisson_penalties_match_an_exhaustive_search():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(300, 20))
    Y = rng.poisson(np.exp(Z @ rng.normal(size=(20, 4)) * [0.02, 0.08, 0.15, 0.3]))
    alphas = np.logspace(-1, 5, 7)
    fitted = lagged_ridge(Z, Y, alphas=alphas[::-1], likelihood="poisson", cv=KFold(3))
    assert len(set(fitted.alpha)) > 2
    for y, alpha in zip(Y.T, fitted.alpha, strict=True):
        losses = np.zeros(len(alphas))
        for train, test in KFold(3).split(Z):
            for i, candidate in enumerate(alphas):
                rate = oracle("poisson", candidate, Z[train], y[train]).predict(Z[test])
                losses[i] += mean_tweedie_deviance(y[test], rate, power=1)
        assert losses[alphas == alpha] < 1.001 * losses.min()


def test_bits_per_spike_are_the_gain_over_the_mean_rate():
    Z, _, Y = biphasic(1200)
    Y[700:750, 1] = np.nan
    scorer = BrainAlignmentScorer("bits_per_spike", lags=2, likelihood="poisson")
    table = scorer.fit(Z[:600], Y[:600]).evaluate(Z[600:], Y[600:]).to_frame()
    for j, (y, rate) in enumerate(
        zip(Y[602:].T, scorer.predict(Z)[602:].T, strict=True)
    ):
        y, rate = y[~np.isnan(y)], rate[~np.isnan(y)]
        nats = poisson.logpmf(y, rate).sum() - poisson.logpmf(y, y.mean()).sum()
        assert table["bits_per_spike"][j] == pytest.approx(nats / np.log(2) / y.sum())
    assert scorer.score(Z[600:], Y[600:]) == pytest.approx(
        table["bits_per_spike"].mean()
    )
    assert BrainAlignmentScorer(lags=2).fit(Z, Y).evaluate(Z, Y).bits_per_spike is None


def test_importances_are_the_mean_over_all_shuffles(kind):
    Z, _, Y = biphasic(660, n_latents=3)
    Y[620:630, 1] = np.nan
    scorer = BrainAlignmentScorer(lags=range(1, 7), **kind).fit(Z[:600], Y[:600])
    Z, y, trials = Z[600:], Y[600:, 1], np.arange(60) // 30
    importances = scorer.evaluate(Z, Y[600:], trials).importances[:, 1]
    lags = scorer.lags_ if kind["temporal"] == "kernel" else [scorer.lag_[1]]
    rows, power = usable(y, lags, trials), int(kind["likelihood"] == "poisson")

    def explained(past):
        drive = past.reshape(len(rows), -1) @ scorer.coef_[1].ravel()
        drive += scorer.intercept_[1]
        return d2_tweedie_score(y[rows], np.exp(drive) if power else drive, power=power)

    past, falls = lagged(Z, lags)[rows], np.zeros(3)
    for i, turn in np.ndindex(3, len(rows)):  # each bin takes each other's past once
        shuffled = past.copy()
        shuffled[..., i] = np.roll(past[..., i], turn, axis=0)
        falls[i] += (explained(past) - explained(shuffled)) / len(rows)
    assert falls.max() > 0.05
    assert_allclose(importances, np.maximum(falls, 0), atol=1e-10)


@pytest.mark.parametrize("value", [0.0, 2.0, np.nan])
def test_a_silent_neuron_scores_nan_once_and_changes_no_other(kind, value):
    Z, _, Y = biphasic()
    scorer = BrainAlignmentScorer(lags=LAGS, **kind)
    expected = scorer.fit(Z, Y).evaluate(Z, Y).to_frame()
    Y = pd.DataFrame(Y).assign(quiet=value)
    with pytest.warns(UndefinedMetricWarning, match="silent.*: quiet") as caught:
        table = scorer.fit(Z, Y).evaluate(Z, Y).to_frame()
    assert len(caught) == 1
    assert table.drop(columns=["lag", "n_bins"]).loc["quiet"].isna().all()
    assert_allclose(table[:3], expected, rtol=1e-5)
    assert_allclose(scorer.predict(Z)[:, 3], value)
    assert np.isnan(scorer.kernel_[3]).all()


def test_a_neuron_from_another_session_is_fitted_on_that_session(kind):
    Z, _, Y = biphasic(1200)
    Y[600:, 0], Y[:600, 1:] = np.nan, np.nan
    Z[600:] *= [0.01, 1, 30, 1000]
    scorer = BrainAlignmentScorer(lags=LAGS, alphas=np.logspace(-2, 6, 9), **kind)
    alone = scorer.fit(Z[:600], Y[:600, 0]).predict(Z[:600])
    assert alone.std() > 0.3
    assert_allclose(scorer.fit(Z, Y).predict(Z)[8:600, 0], alone[8:], rtol=1e-6)


def test_hard_neurons_and_latents_give_finite_predictions(kind):
    Z, _, Y = biphasic()
    Y[:, 0] = np.arange(600) == 300  # one spike
    Y[100:, 1] = np.nan
    Y[:, 2] *= 1e4
    Z = np.hstack([Z, Z, np.ones((600, 1))])
    Z[400, 0] = 1e3
    scorer = BrainAlignmentScorer(lags=LAGS, **kind)
    assert np.isfinite(scorer.fit(Z, Y).predict(Z)).all()
    with pytest.raises(ValueError, match="constant prediction"):
        scorer.fit(0 * Z, Y).score(Z, Y)
    with pytest.raises(ValueError, match=r"Cannot score r.*too few bins"):
        scorer.fit(Z, Y).score(Z[:2], Y[:2])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_unrelated_smooth_signals_give_r_near_zero(kind):
    noise = np.random.default_rng(0).normal(size=(3000, 30))
    Z, drive = np.hsplit(5 * gaussian_filter1d(noise, 8, axis=0), [20])
    Y = np.exp(drive / 2)
    scorer = BrainAlignmentScorer(lags=range(5), **kind).fit(Z[:1500], Y[:1500])
    assert abs(scorer.score(Z[1500:], Y[1500:])) < 0.1
    assert np.median(scorer.alpha_) > 100


def test_units_order_containers_and_threads_change_nothing(kind, monkeypatch):
    Z, _, Y = biphasic()
    Y[::7, 0] = np.nan
    scorer = BrainAlignmentScorer(lags=LAGS, **kind)
    expected = scorer.fit(Z, Y).evaluate(Z, Y).to_frame().drop(columns="alpha")
    monkeypatch.setattr("rofl_sk.readouts._glm_fit.BATCH_VALUES", 1)
    scorer.set_params(lags=np.arange(9, dtype=np.uint8)[::-1], n_jobs=2)
    other = pd.DataFrame(np.asfortranarray(1e-6 * Z[:, ::-1], np.float32))
    masked = np.ma.masked_equal(np.nan_to_num(Y, nan=-999).astype(np.int16), -999)
    scorer = pickle.loads(pickle.dumps(scorer.fit(other, masked)))
    table = scorer.evaluate(other, masked).to_frame().drop(columns="alpha")
    assert_allclose(table, expected, atol=1e-5)


def test_no_lag_reaches_into_an_earlier_trial(kind):
    Z, _, Y = biphasic()
    groups = np.arange(600) // 50
    scorer = BrainAlignmentScorer(lags=range(1, 7), **kind).fit(Z, Y, groups)
    other = Z.copy()
    other[:50] += 5
    assert_array_equal(
        scorer.predict(other, groups)[50:], scorer.predict(Z, groups)[50:]
    )
    assert np.ptp(scorer.predict(Z, groups)[::50], axis=0).max() == 0


def test_it_serves_as_scoring(kind):
    Z, _, Y = biphasic(1200)
    metric = "bits_per_spike" if kind["likelihood"] == "poisson" else "r"
    scoring = BrainAlignmentScorer(metric, lags=LAGS, **kind)
    search = GridSearchCV(PCA(), {"n_components": [1, 4]}, scoring=scoring, cv=2)
    assert search.fit(Z, Y).best_params_ == {"n_components": 4}


def test_a_fit_that_does_not_converge_says_so(monkeypatch):
    Z, _, Y = biphasic()
    monkeypatch.setattr("rofl_sk.readouts._glm_fit._STEPS", 1)
    with pytest.warns(ConvergenceWarning, match="columns 0, 1, 2"):
        lagged_ridge(Z, Y, 2, likelihood="poisson")


@pytest.mark.parametrize(
    ("parameters", "change", "message"),
    [
        ({"likelihood": "poisson"}, lambda Y: Y - 1, "needs spike counts.*down to -1"),
        ({"likelihood": "poisson"}, lambda Y: Y * np.nan, "no neuron has more than 0"),
        ({"temporal": "kernel"}, lambda Y: Y * np.nan, "no neuron has more than 0"),
        ({"temporal": "kernel", "lags": [-300, 300]}, None, "Too few bins"),
        ({"metric": "bits_per_spike"}, None, 'needs likelihood="poisson"'),
        ({"temporal": "filter"}, None, "temporal must be one of"),
        ({"likelihood": "normal"}, None, "likelihood must be one of"),
        ({"max_rank": 0}, None, "max_rank must be an integer"),
    ],
)
def test_bad_input_names_its_cause(parameters, change, message):
    Z, _, Y = biphasic()
    with pytest.raises(ValueError, match=message):
        BrainAlignmentScorer(**parameters).fit(Z, change(Y) if change else Y)
