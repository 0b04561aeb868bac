import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import Ridge

from rofl_sk import BrainAlignmentScorer
from rofl_sk.benchmark import evaluate, score_on_neurons
from rofl_sk.datasets import Recording
from rofl_sk.metrics import noise_ceiling

MODELS = {"sign": np.sign, "true": np.tanh, "blind": np.square}
FIXED = BrainAlignmentScorer(lags=2, alphas=1, cv=2)

pytestmark = pytest.mark.filterwarnings("error")


def recording(n_bins=600, n_repeats=1, noise=1.0):
    """Six neurons that follow tanh(X) two bins later, at unit variance."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_bins, 4))
    drive = stats.zscore(np.roll(np.tanh(X), 2, axis=0) @ rng.normal(size=(4, 6)))
    return X, np.squeeze(drive + noise * rng.normal(size=(n_repeats, n_bins, 6)))


def score(models, *arguments, **options):
    options = {"controls": False, "verbose": 0, "scorer": FIXED} | options
    return score_on_neurons(models, *arguments, **options)


def test_the_true_model_ranks_first_and_reaches_the_ceiling():
    X, Y = recording(n_repeats=4)
    table = score_on_neurons(MODELS, X, Y, verbose=0).set_index("model")
    assert table.index[[0, -1]].tolist() == ["true", "blind"]
    assert {*table.index[table["control"]]} == {"raw pixels", "PCA", "random features"}
    assert table["normalized_r"].is_monotonic_decreasing
    assert_allclose(table.loc[["true", "blind"], "normalized_r"], [1, 0], atol=0.05)
    assert table.loc["true", "r"] == pytest.approx(0.8**0.5, abs=0.01)
    assert (table["baseline"] == "true").all()
    assert table.loc["blind", "p_adjusted"] < 1e-4


def test_it_is_evaluate_with_the_released_columns():
    X, Y = recording(n_repeats=2)
    trial, frame = np.divmod(np.arange(1200), 600)
    stated = Recording(X[frame], np.vstack(Y), trial=trial, stimulus_id=frame)
    result = evaluate(MODELS, stated, FIXED, controls=False)
    head, scores = ["model", "control", "n_latents"], ["normalized_r", "r", "alignment"]
    means = [name + end for name in scores for end in ("", "_low", "_high")]
    tests = [
        "difference",
        "difference_low",
        "difference_high",
        "cohens_d",
        "p_adjusted",
    ]
    columns = [*head, "n_neurons", *means, "baseline", *tests]
    assert_frame_equal(score(MODELS, X, Y), result.summary[columns])
    columns = [*head, "neuron", *scores, "lag", "noise_ceiling"]
    assert_frame_equal(score(MODELS, X, Y, by_neuron=True), result.by_neuron[columns])
    assert "normalized_r" not in score(MODELS, X, Y[0])


def test_identical_trials_are_repeats():
    X, Y = recording(1000, n_repeats=3)
    Y[1, 50:90, 2] = np.nan
    stacked = score(MODELS, X, Y, by_neuron=True)
    in_turn = np.tile(X, (3, 1)), np.vstack(Y), np.repeat(list("abc"), 1000)
    assert_frame_equal(score(MODELS, *in_turn, by_neuron=True), stacked)
    assert_allclose(stacked["noise_ceiling"][:6], noise_ceiling(Y), atol=0.005)


def lookups(ids, n_models=6):
    """Models that give each stimulus a random code, and so can only memorise."""
    codes = np.random.default_rng(1).normal(size=(n_models, ids.max() + 1, 100))
    return dict(enumerate(codes[:, ids]))


@pytest.mark.parametrize("has_groups", [False, True])
def test_a_model_cannot_score_by_memorising_a_repeated_stimulus(has_groups):
    X, Y = recording(100, n_repeats=10)
    trial, frame = np.divmod(np.arange(1000), 100)
    shown = X[frame]
    shown[::100, 0] = range(10)  # the motion from another clip's last frame
    table = score(lookups(frame), shown, np.vstack(Y), trial if has_groups else None)
    assert abs(table["r"].mean()) < 0.1


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("kind", ["eye", "noise"])
def test_near_repeats_get_a_warning_that_names_the_remedy(kind, has_groups):
    rng = np.random.default_rng(0)
    trial, frame = np.divmod(np.arange(1000), 200)
    X = rng.normal(size=(200, 2, 3, 3))[frame]
    X += (
        rng.normal(size=(1000, 2, 1, 1))
        if kind == "eye"
        else rng.normal(0, 0.2, X.shape)
    )
    Y = rng.normal(size=(200, 4))[frame]
    with pytest.warns(UserWarning, match="recurs in different folds.*Recording"):
        score({"raw": np.asarray}, X, Y, trial if has_groups else None)


def test_steady_conditions_in_uneven_trials_are_repeats():
    rng = np.random.default_rng(0)
    lengths = rng.integers(9, 12, 72)
    ids = np.concatenate([rng.permutation(12) for _ in range(6)]).repeat(lengths)
    X, Y = rng.normal(size=(12, 5))[ids], rng.poisson(rng.uniform(0, 9, (12, 60))[ids])
    table = score(lookups(ids, 1), X, Y, np.arange(72).repeat(lengths))
    assert abs(table["r"][0]) < 0.1
    assert "normalized_r" in table
    with pytest.warns(UserWarning, match="Recording"):  # trials or a sequence?
        score(lookups(ids[::10], 1), X[::10], Y[::10])


def test_three_steady_conditions_are_too_few_to_hold_one_out():
    X = np.tile(np.eye(3).repeat(20, axis=0), (10, 1))
    with pytest.raises(ValueError, match="Too few distinct stimuli"):
        score({"raw": np.asarray}, X, X, np.arange(600) // 20)


def test_a_scorers_cv_may_be_none():
    X, Y = recording()
    assert (
        score(MODELS, X, Y, scorer=BrainAlignmentScorer(lags=2, cv=None))["r"][0] > 0.6
    )


def test_a_sequence_of_two_values_is_not_taken_for_repeats():
    X = np.random.default_rng(0).integers(2, size=(600, 1))
    table = score({"raw": np.asarray}, X, np.roll(X, 2, axis=0) * [1, 2])
    assert table["r"][0] == pytest.approx(1)


def test_blank_trials_do_not_stand_for_the_noise_of_driven_ones():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 4, (20, 100, 6))
    X[:4] = 0
    models, trials = {"true": np.asarray}, np.arange(2400) // 100

    def table(X):
        X = np.vstack(X)
        Y = rng.poisson(0.1 + X)
        return score(models, X, Y, trials[: len(X)], scorer=BrainAlignmentScorer())

    assert "normalized_r" not in table(X)
    with_repeats = table(X[np.r_[:20, 4:8]])
    assert with_repeats["normalized_r"][0] == pytest.approx(1, abs=0.04)


def test_a_condition_shown_far_more_often_does_not_raise_the_ceiling():
    rng = np.random.default_rng(0)
    conditions = np.vstack([rng.normal(size=(200, 6)), np.zeros(6)])
    X = conditions[np.r_[np.tile(np.arange(200), 3), [200] * 600]]
    Y = X + 1.5 * rng.normal(size=X.shape)
    options = {"scorer": BrainAlignmentScorer(alphas=1), "by_neuron": True}
    even, uneven = (
        score({"true": np.asarray}, X[:n], Y[:n], np.arange(n), **options)
        for n in (603, 1200)
    )
    assert_allclose(uneven["noise_ceiling"], even["noise_ceiling"], atol=0.02)


def test_the_ceiling_follows_uneven_repeats():
    X, Y = recording(2000, n_repeats=12)
    rows = np.r_[:2000, np.tile(np.arange(400), 11)]
    responses = np.vstack([Y[0], *Y[1:, :400]])
    table = score({"true": np.tanh}, X[rows], responses, np.arange(6400) // 400)
    assert table["normalized_r"][0] == pytest.approx(1, abs=0.02)


def test_conditions_without_time_get_no_lags():
    X, Y = recording(100, noise=0.1)
    arguments = X, np.roll(Y, -2, axis=0), np.arange(100)
    table = score({"true": np.tanh}, *arguments, scorer=None, by_neuron=True)
    assert (table["lag"] == 0).all()
    assert table["r"].min() > 0.98


def test_drift_does_not_bias_a_model_that_predicts_nothing():
    X, Y = recording()
    scorer = BrainAlignmentScorer(alphas=1e8)
    table = score(
        {"blind": np.square}, X, Y + np.arange(600)[:, None] / 60, scorer=scorer
    )
    assert abs(table["r"][0]) < 0.1
    assert score({"flat": np.zeros_like}, X, Y)["r"][0] == 0


def test_neurons_that_cannot_be_scored_are_named_once():
    X, Y = recording(n_repeats=3)
    noise = np.random.default_rng(1).normal(size=(3, 600))
    repeats = [
        pd.DataFrame(y).assign(quiet=0, noisy=n) for y, n in zip(Y, noise, strict=True)
    ]
    with pytest.warns(
        UndefinedMetricWarning, match="NaN: quiet.*ceiling: noisy"
    ) as caught:
        table = score(MODELS, X, repeats)
    assert len(caught) == 1
    assert table["n_neurons"].tolist() == [6, 6, 6]
    assert_allclose(table["normalized_r"], score(MODELS, X, Y)["normalized_r"])


def test_a_poisson_read_out_adds_bits_per_spike():
    X, drive = recording(noise=0)
    Y = np.random.default_rng(0).poisson(np.exp(drive / 2))
    scorer = BrainAlignmentScorer(lags=2, alphas=1, likelihood="poisson")
    table = score(MODELS, X, Y, scorer=scorer)
    assert table["bits_per_spike"].is_monotonic_decreasing
    assert table["bits_per_spike_low"][0] > 0.1


def test_any_kind_of_model_and_container_gives_the_same_table():
    X, Y = recording()
    Y[::9, 1] = np.nan
    pca = PCA(3).fit(X)
    expected = score({"m": pca}, X, Y)
    masked = np.ma.masked_equal(np.nan_to_num(Y, nan=-999), -999)
    for model, stimulus in (
        (pca.transform, X.tolist()),
        (pd.DataFrame(1e-6 * pca.transform(X)) * 1e6, X),
        (
            lambda table: pca.transform(table[list("abcd")].to_numpy()),
            pd.DataFrame(X, columns=list("abcd")),
        ),
        (lambda X: pca.transform(X.reshape(-1, 4)), X.reshape(-1, 2, 2)),
    ):
        table = score({"m": model}, stimulus, masked, n_folds=np.uint8(5))
        assert_frame_equal(table, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Y": np.ones((599, 2))}, "X has 600 rows and Y has 599"),
        ({"Y": np.zeros((600, 2))}, "No neuron can be scored"),
        ({"Y": np.full((600, 2), np.nan)}, "0 distinct bins"),
        ({"X": np.zeros((600, 2))}, "the same in every bin"),
        ({"groups": np.arange(600) // 2}, "Too few bins for 5 folds"),
        ({"n_folds": 1}, "n_folds must be"),
        ({"baseline": "PCA"}, "baseline must be among"),
        ({"scorer": BrainAlignmentScorer(cv=[([0], [1])])}, "not indices"),
        ({"scorer": Ridge()}, "must be a BrainAlignmentScorer"),
        ({"models": {"short": np.ones((9, 2))}}, "'short' must return a row for each"),
        ({"models": {"PCA": np.sign}, "controls": True}, "belong to the controls"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    X, Y = recording()
    with pytest.raises((TypeError, ValueError), match=message):
        score(**{"models": MODELS, "X": X, "Y": Y} | options)
