from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import UndefinedMetricWarning

from rofl_sk import BrainAlignmentScorer, DCIScorer
from rofl_sk.metrics import compare_models


@pytest.fixture
def scores():
    rng = np.random.default_rng(0)
    neurons = rng.uniform(size=60)
    gains = {"a": 0.05, "b": 0.02, "c": 0.0, "d": 0.0}
    return {m: neurons + rng.normal(gain, 0.05, 60) for m, gain in gains.items()}


def test_tests_and_effect_sizes_match_their_formulas(scores):
    scores["b"][:5] = np.nan
    table = compare_models(scores)
    assert len(table) == 6
    for (_, a, b), row in table.iterrows():
        d = (scores[a] - scores[b])[5 if "b" in (a, b) else 0 :]
        test = stats.ttest_rel(scores[a], scores[b], nan_policy="omit")
        expected = len(d), d.mean(), d.mean() / d.std(ddof=1), *test
        assert_allclose(
            row[["n_neurons", "difference", "cohens_d", "t", "p"]], expected
        )
    p = np.sort(table["p"])
    adjusted = [min(6 * p[k] / (k + 1) for k in range(i, 6)) for i in range(6)]
    assert_allclose(table.sort_values("p")["p_adjusted"], adjusted)


def test_intervals_match_scipys_bootstrap(scores):
    row = compare_models(scores, pairs=[("c", "a")], confidence_level=0.8).iloc[0]
    expected = stats.bootstrap(
        [scores["c"] - scores["a"]],
        lambda d, axis: np.array([d.mean(axis), d.mean(axis) / d.std(axis, ddof=1)]),
        confidence_level=0.8,
        method="percentile",
        random_state=1,
    ).confidence_interval
    assert_allclose(row[["difference_low", "cohens_d_low"]], expected.low, rtol=0.05)
    assert_allclose(row[["difference_high", "cohens_d_high"]], expected.high, rtol=0.05)


def test_intervals_cover_with_five_neurons():
    draws = np.random.default_rng(0).normal(0.5, 1, (400, 5))
    scores = dict(enumerate(draws)) | {"zero": np.zeros(5)}
    pairs = [(i, "zero") for i in range(400)]
    table = compare_models(scores, pairs=pairs, n_resamples=200)
    for name in "difference", "cohens_d":
        covers = (table[f"{name}_low"] < 0.5) & (table[f"{name}_high"] > 0.5)
        assert covers.mean() > 0.93


def test_a_few_neurons_still_get_intervals_and_the_seed_fixes_them():
    scores = {"a": [0.5, 0.7, 0.1], "b": [0.4, 0.5, 0.3]}
    assert compare_models(scores).notna().all(axis=None)
    assert compare_models(scores).equals(compare_models(scores))


def test_results_are_compared_on_r_and_alignment():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(600, 10))
    Y = Z + rng.normal(size=Z.shape)
    models = {"aligned": Z, "rotated": Z @ stats.ortho_group.rvs(10, random_state=0)}
    models["rotated"] += 0.3 * rng.normal(size=Z.shape)
    results = {
        name: BrainAlignmentScorer().fit(X[:300], Y[:300]).evaluate(X[300:], Y[300:])
        for name, X in models.items()
    }
    table = compare_models(results).droplevel(["model", "baseline"])
    assert table.loc["alignment", "difference_low"] > 0.5
    assert 0 < table.loc["r", "difference"] < 0.1


def test_poisson_results_are_also_compared_on_their_likelihood():
    Z, Y = np.random.default_rng(0).normal(size=(2, 60, 4))
    plain = BrainAlignmentScorer().fit(Z, Y + Z).evaluate(Z, Y + Z)
    other = BrainAlignmentScorer().fit(Z, Y - 2 * Z).evaluate(Z, Y - 2 * Z)
    a, b = replace(plain, bits_per_spike=Z[0]), replace(other, bits_per_spike=Z[1])
    table = compare_models({"a": a, "b": b})
    assert_allclose(
        table.loc[("bits_per_spike", "a", "b"), "difference"], np.mean(Z[0] - Z[1])
    )
    assert len(compare_models({"a": a, "b": other})) == 2


def test_dci_results_are_paired_over_factors_or_over_runs():
    def result(noise, seed):
        G, errors = np.random.default_rng(seed).normal(size=(2, 200, 4))
        Z = G + noise * errors
        return DCIScorer().fit(Z[:100], G[:100]).evaluate(Z[100:], G[100:])

    a, b = ([result(noise, seed) for seed in range(3)] for noise in (0.1, 1))
    row = compare_models({"a": a[0], "b": b[0]}).loc["r2", "a", "b"]
    assert_allclose(
        row[["n_factors", "t", "p"]], [4, *stats.ttest_rel(a[0].r2, b[0].r2)]
    )
    row = compare_models({"a": a, "b": b}).loc["disentanglement", "a", "b"]
    test = stats.ttest_rel(*([r.disentanglement for r in runs] for runs in (a, b)))
    assert_allclose(row[["n_runs", "t", "p"]], [3, *test])
    with pytest.raises(ValueError, match="'a' over runs, 'b' over factors"):
        compare_models({"a": a, "b": b[0]})


def test_masks_containers_and_the_order_of_metrics_change_nothing(scores):
    a, b = (pd.DataFrame({"r": scores[m], "x": scores["c"] ** 2}) for m in "ab")
    b["x"] = scores["d"]
    expected = compare_models({"a": a, "b": b})
    other = {"a": a.to_dict("list"), "b": b[["x", "r"]].astype("Float64")}
    pd.testing.assert_frame_equal(compare_models(other), expected)
    masked = np.ma.masked_equal(np.r_[-999, scores["a"][1:]], -999)
    row = compare_models({"a": masked, "b": scores["b"]}, n_resamples=np.uint8(200))
    assert row["difference"].item() == pytest.approx((a - b)["r"][1:].mean())


def test_an_undefined_test_is_nan_and_leaves_the_family(scores):
    scores["copy"], scores["lost"] = scores["a"], np.full(60, np.nan)
    with pytest.warns(UndefinedMetricWarning, match="copy.*lost"):
        table = compare_models(scores, pairs=[("a", "b"), ("a", "copy"), ("a", "lost")])
    assert_allclose(table["p_adjusted"], [table["p"].iloc[0], np.nan, np.nan])
    with pytest.warns(UndefinedMetricWarning):
        assert compare_models(scores, pairs=[("a", "copy")])["difference"].item() == 0


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        ({"a": [1, 2]}, {}, "no pair of models"),
        ({"a": [1, 2], "b": [1, 2, 3]}, {}, "same neurons"),
        ({"a": [1, 2], "b": pd.Series([1, 2], [1, 0])}, {}, "same order"),
        ({"a": [1, 2], "b": pd.DataFrame({"r": [1, 2]})}, {}, "same metrics"),
        ({"a": [1, 2], "b": [1, np.inf]}, {}, "finite"),
        ({"a": [1, 2]}, {"pairs": [("a", "z")]}, r"the models are \['a'\]"),
        ({"a": [1, 2], "b": [2, 1]}, {"pairs": ("a", "b")}, "pairs must be a list"),
        ({"a": [1, 2], "b": [2, 1]}, {"confidence_level": 95}, "confidence_level"),
        ({"a": [1, 2], "b": [2, 1]}, {"n_resamples": 10**12}, "GiB"),
    ],
)
def test_bad_input_names_its_cause(scores, options, message):
    with pytest.raises(ValueError, match=message):
        compare_models(scores, **options)
