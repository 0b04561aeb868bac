"""DCI with categorical factors, and SAP and MCC."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, mutual_info_score
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from rofl_sk import DCIScorer
from rofl_sk.metrics import mutual_information, mutual_information_gap

SHAPES = np.array(["heart", "square", "disc", "ring"])
PROBES = ["linear", "lasso", "forest", Ridge(), DecisionTreeClassifier(random_state=0)]


def scenes(noise=0.02, n=1200):
    """One latent for each of three factors, and one of noise. Classes are uneven."""
    rng = np.random.default_rng(0)
    shape, side = rng.choice(4, n, p=[0.55, 0.2, 0.15, 0.1]), rng.integers(2, size=n)
    size = rng.normal(size=n)
    Z = np.c_[shape, size, side, np.zeros(n)] + noise * rng.normal(size=(n, 4))
    side = pd.Categorical(10 * side)
    return Z, pd.DataFrame({"shape": SHAPES[shape], "size": size, "side": side})


def halves(Z, y, n_resamples=0, **settings):
    half = len(Z) // 2
    scorer = DCIScorer(**settings).fit(Z[:half], y[:half])
    return scorer, scorer.evaluate(Z[half:], y[half:], n_resamples=n_resamples)


@pytest.mark.parametrize("probe", PROBES, ids=str)
def test_the_true_code_scores_one_and_noise_zero(probe):
    Z, y = scenes()
    _, result = halves(Z, y, probe=probe)
    assert min(*result.r2[["shape", "side"]], result.mcc, result.sap) > 0.97
    assert result.factor_completeness[["shape", "side"]].min() > 0.95
    assert result.disentanglement > (0.75 if probe == "forest" else 0.95)
    assert result.best_latent.tolist() == [0, 1, 2]
    assert result.to_frame()["accuracy"].isna().tolist() == [False, True, False]
    _, chance = halves(np.random.default_rng(1).normal(size=Z.shape), y, probe=probe)
    assert_allclose(chance.r2[["shape", "side"]], 0, atol=0.1)
    assert max(chance.sap, chance.mcc) < 0.1


def test_a_rotated_code_is_informative_and_entangled():
    Z, y = scenes()
    _, result = halves(Z[:, [1, 2]] / [1, 0.5] @ [[1, 1], [1, -1]], y[["size", "side"]])
    assert result.informativeness > 0.98
    assert max(result.disentanglement, result.completeness, result.sap) < 0.05


def test_the_scores_match_scikit_learns_and_scipys():
    Z, y = scenes(noise=0.5)
    scorer, result = halves(Z, y)
    truth, read = y["shape"][600:], scorer.predict(Z[600:])[:, 0]
    skill = balanced_accuracy_score(truth, read, adjusted=True)
    assert result.r2["shape"] == pytest.approx(skill)
    assert result.accuracy["shape"] == np.mean(truth == read)
    F = stats.f_oneway(*[Z[600:][truth == name] for name in SHAPES]).statistic
    assert_allclose(result.correlations[:, 0] ** 2, 3 * F / (3 * F + 596))
    _, alone = halves(Z, y.assign(shape=y["size"], side=y["size"]))
    assert_allclose(result.importances[:, 1], alone.importances[:, 1])
    codes = scorer.transform(Z[600:])[:, 0].astype(int)
    assert_array_equal(scorer.categories_[0][codes], read)


def test_a_perfect_latent_is_as_important_to_classes_as_to_a_quantity():
    assert_allclose(np.diag(halves(*scenes())[1].importances), 2, atol=0.15)


def test_the_names_and_the_container_of_the_classes_play_no_part():
    Z, y = scenes(noise=0.5)
    expected = halves(Z, y)[1]
    shape = y["shape"].map({"heart": 7, "square": -1, "disc": 100, "ring": 2})
    numbers = y.assign(shape=shape, side=y["side"].astype(int))
    logistic = LogisticRegression(class_weight="balanced", max_iter=1000)
    for given, settings in [
        (numbers, {"categorical": ["side", "shape"]}),
        (numbers, {"categorical": [True, False, True]}),
        (numbers.to_numpy(), {"categorical": [0, 2]}),
        (numbers.to_numpy(), {"probe": logistic}),
        (y.assign(side=y["side"].astype(str)).to_numpy().tolist(), {}),
    ]:
        result = halves(Z, given, **settings)[1]
        assert_allclose(result.r2, expected.r2, atol=0.01)
        assert_allclose([result.sap, result.mcc], [expected.sap, expected.mcc])


@pytest.mark.parametrize("convert", [lambda s: s, list, pd.Categorical, np.array])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_one_factor_is_predicted_by_its_labels(convert):
    Z, y = scenes()
    scorer, _ = halves(Z, convert(y["shape"]), probe=SVC())
    assert_array_equal(scorer.predict(Z[:20]), y["shape"][:20])


def test_whole_numbers_stay_quantities_unless_asked():
    Z, y = scenes()
    scorer, result = halves(Z, y[["size", "side"]].astype({"side": int}))
    assert scorer.categories_ == {}
    assert result.accuracy is None


def test_a_class_that_fit_never_saw_counts_as_missed():
    Z, y = scenes()
    seen = (y["shape"] != "ring").to_numpy()
    result = DCIScorer().fit(Z[seen], y[seen]).evaluate(Z, y)
    assert result.r2["shape"] == pytest.approx((3 - 1) / (4 - 1))


@pytest.mark.parametrize("probe", ["linear", "forest"])
def test_a_factor_with_one_class_is_left_out(probe):
    Z, y = scenes()
    with pytest.warns(UndefinedMetricWarning, match="Constant.*: color"):
        result = halves(Z, y.assign(color="red"), probe=probe)[1]
    expected = halves(Z, y, probe=probe)[1]
    for name in "informativeness", "disentanglement", "sap", "mcc":
        assert getattr(result, name) == pytest.approx(getattr(expected, name))


def test_the_bootstrap_has_the_binomial_spread():
    Z, y = scenes(noise=0.5)
    with pytest.warns(UndefinedMetricWarning, match="only one factor"):
        _, result = halves(Z, y["side"], n_resamples=400)
    right = result.accuracy["side"]
    spread = result.resamples["informativeness"].std()
    assert spread == pytest.approx(2 * np.sqrt(right * (1 - right) / 600), rel=0.15)


@pytest.mark.parametrize("metric", ["informativeness", "sap", "mcc"])
def test_a_search_can_score_classes(metric):
    Z, y = scenes()
    grid = {"n_components": [1 + (metric == "sap"), 4]}
    search = GridSearchCV(PCA(), grid, scoring=DCIScorer(metric), cv=2).fit(Z, y)
    assert search.best_params_ == {"n_components": 4}


def test_information_keeps_classes_apart_however_many_they_are():
    rng = np.random.default_rng(0)
    classes = rng.integers(40, size=4000)
    Z, labels = np.c_[classes % 2, np.zeros(4000)], pd.Categorical(classes)
    exact = mutual_info_score(classes, classes % 2)
    assert_allclose(
        mutual_information(Z, labels, method="bins")[0], [exact, 0], 0, 1e-9
    )
    assert_allclose(mutual_information(Z, labels)[0], [exact, 0], atol=0.05)
    gap = exact / stats.entropy(np.bincount(classes))
    assert mutual_information_gap(Z, labels)[0] == pytest.approx(gap)
    scorer = DCIScorer("mutual_information_gap", categorical=[0]).fit(Z, classes)
    assert scorer.score(Z, classes) == pytest.approx(gap)


def test_mistakes_are_named():
    Z, y = scenes()
    for settings, given, message in [
        ({"categorical": ["shade"]}, y, "names or positions"),
        ({"categorical": [True]}, y, "names or positions"),
        ({"categorical": "shape"}, y, "names or positions"),
        ({"categorical": [0, 1]}, y, "'size' .* has 1200 classes"),
        ({}, y.assign(shape=y["shape"].where(y.index != 3)), "missing labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            DCIScorer(**settings).fit(Z, given)
    with pytest.raises(ValueError, match="in the same order"):
        DCIScorer().fit(Z, y).evaluate(Z, y.iloc[:, ::-1])


@pytest.mark.parametrize("seed", range(3))
def test_sap_and_mcc_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(400, 3))
    Z = y @ rng.normal(size=(3, 5)) + rng.normal(size=(400, 5))
    _, result = halves(np.c_[Z, np.ones(400)], y)
    r = np.abs(np.corrcoef(Z[200:].T, y[200:].T)[:5, 5:])
    matchings = [r[list(rows), range(3)].mean() for rows in permutations(range(5), 3)]
    assert result.mcc == pytest.approx(max(matchings))
    second, first = np.sort(r**2, axis=0)[-2:]
    assert result.sap == pytest.approx(np.mean(first - second))


def test_sap_and_mcc_notice_copies_missing_factors_and_dropped_latents():
    y = np.random.default_rng(0).normal(size=(4000, 2))
    copied = np.c_[y, 1e-6 * y]
    assert halves(copied, y)[1].sap == pytest.approx(0, abs=1e-6)
    assert halves(copied, y, drop_inactive=True)[1].sap == pytest.approx(1, abs=0.01)
    with pytest.warns(UndefinedMetricWarning, match="so is SAP"):
        scorer, result = halves(y[:, :1], y, metric="sap")
    assert result.mcc == pytest.approx(0.5)
    with pytest.raises(ValueError, match="Cannot score sap"):
        scorer.score(y[:, :1], y)
