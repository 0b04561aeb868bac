import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from rofl_sk import DCIScorer, plotting

plt = pytest.importorskip("matplotlib.pyplot")

BAD_MATH = r"$\nonsense{$"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(200, 4))
    y = Z[:, [3, 0]] + 0.5 * rng.normal(size=(200, 2))
    return Z, pd.DataFrame(y, columns=["speed", BAD_MATH])


@pytest.fixture(scope="module")
def result(data):
    return DCIScorer().fit(*data).evaluate(*data)


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_r2_has_a_bar_for_each_model_and_factor_and_shows_negative_ones(data, result):
    wrong = DCIScorer().fit(*data).evaluate(data[0], -data[1].add(data[0][:, 1:3]))
    _, ax = plt.subplots()
    assert plotting.plot_r2({"_good": result, BAD_MATH: wrong}, ax=ax) is ax
    assert_allclose([bar.get_width() for bar in ax.patches], [*result.r2, *wrong.r2])
    assert ax.get_xlim()[0] < wrong.r2.min() < 0
    assert texts(ax.get_legend().get_texts())[-1] == BAD_MATH
    assert texts(ax.get_yticklabels()) == ["speed", BAD_MATH]
    ax.figure.canvas.draw()
    assert plotting.plot_r2(result).get_legend() is None


def test_importances_are_shares_ordered_by_group(result):
    ax = plotting.plot_importances(result, groups=[2, 0, 2, 0])
    shares = result.importances / result.importances.sum(axis=0)
    assert_allclose(ax.images[0].get_array(), shares[[1, 3, 0, 2]].T)
    assert texts(ax.get_xticklabels()) == ["0", "2"]
    assert ax.get_xticks().tolist() == [0.5, 2.5]
    ax.figure.canvas.draw()


def test_top_keeps_the_most_informative_latents_in_order():
    information = np.array([[0.5, 0.0], [0.1, 0.1], [0.0, 0.9]])
    ax = plotting.plot_mutual_information(information, top=2)
    assert_array_equal(ax.images[0].get_array(), information[[0, 2]].T)
    assert texts(ax.get_xticklabels()) == ["0", "2"]
    ax = plotting.plot_mutual_information(pd.DataFrame(information, [5, 8, 9]), top=2)
    assert texts(ax.get_xticklabels()) == ["5", "9"]


def test_search_scores_have_a_curve_for_each_scorer_and_other_setting(data):
    grid = {"ridge__alpha": [100, 1, 10], "ridge__fit_intercept": [False, True]}
    scoring = {"r2": "r2", "error": "neg_mean_squared_error"}
    search = GridSearchCV(make_pipeline(Ridge()), grid, scoring=scoring, refit=False)
    cv_results = search.fit(*data).cv_results_
    ax = plotting.plot_search_scores(cv_results, "alpha")
    labels = texts(ax.get_legend().get_texts())
    assert len(labels) == 4
    x, y = ax.containers[labels.index("r2 fit_intercept=True")][0].get_data()
    assert x.tolist() == [1, 10, 100]
    assert y.tolist() == cv_results["mean_test_r2"][[3, 5, 1]].tolist()
    assert ax.get_xscale() == "log"
    ax = plotting.plot_search_scores(cv_results, "ridge__fit_intercept")
    assert texts(ax.get_xticklabels()) == ["False", "True"]
    with pytest.raises(ValueError, match=r"ridge__alpha.*got 'beta'"):
        plotting.plot_search_scores(cv_results)


def test_predicted_responses_draw_the_chosen_neuron():
    recorded = np.array([[0, 1], [0, np.nan], [0, 3]])
    ax = plotting.plot_predicted_responses(recorded, recorded + 1, 1, bin_width=0.5)
    assert_array_equal(ax.lines[0].get_xydata(), [[0, 1], [0.5, np.nan], [1, 3]])
    assert_array_equal(ax.lines[1].get_ydata(), [2, np.nan, 4])
    ax = plotting.plot_predicted_responses(
        [1, 2], [3, 4], kind="scatter", unit=BAD_MATH
    )
    assert_array_equal(ax.collections[0].get_offsets(), [[3, 1], [4, 2]])
    ax.figure.canvas.draw()


@pytest.mark.parametrize(
    ("plot", "arguments", "message"),
    [
        (plotting.plot_r2, [{}], "no model"),
        (plotting.plot_r2, [{"a": 0.5}], "must come from DCIScorer.evaluate"),
        (plotting.plot_importances, [np.eye(2)], "must come from DCIScorer.evaluate"),
        (
            plotting.plot_predicted_responses,
            [pd.DataFrame(np.eye(2), columns=list(names)) for names in ("ab", "bc")],
            "columns of predicted",
        ),
        (plotting.plot_mutual_information, [np.eye(3), [0, 1]], "each of the 3"),
        (plotting.plot_predicted_responses, [[1, 2], [1]], r"\(2,\) and \(1,\)"),
        (plotting.plot_predicted_responses, [[1], [1], 1], "neuron must be"),
    ],
)
def test_bad_input_is_refused_before_a_figure_opens(plot, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        plot(*arguments)
    assert not plt.get_fignums()


def test_task_scores_show_each_bar_with_its_interval_and_grey_controls():
    scores = np.array([0.9, 0.2, 0.7, -0.1])
    table = pd.DataFrame({"task": list("bbaa"), "model": [BAD_MATH, "PCA"] * 2})
    table = table.assign(control=table["model"] == "PCA", completeness=scores)
    table = table.assign(completeness_low=scores - 0.1, completeness_high=scores + 0.05)
    ax = plotting.plot_task_scores(table, "completeness")
    ax.figure.canvas.draw()
    assert_allclose([bar.get_width() for bar in ax.patches], [0.9, 0.7, 0.2, -0.1])
    assert_allclose(ax.collections[0].get_segments()[1][:, 0], [0.6, 0.75])
    assert [np.ptp(bar.get_facecolor()[:3]) == 0 for bar in ax.patches[::2]] == [0, 1]
    assert texts(ax.get_yticklabels()) == ["b", "a"]
    with pytest.raises(ValueError, match="rows from score_on_causes"):
        plotting.plot_task_scores(table)


def test_masked_responses_are_gaps_and_labelled_neurons_are_matched():
    ax = plotting.plot_predicted_responses(
        np.ma.masked_less([1, -999, 3], 0), [1, 2, 3]
    )
    assert_array_equal(ax.lines[0].get_ydata(), [1, np.nan, 3])
    table = pd.DataFrame({7: [1, 2], 3: [5, 6]})
    ax = plotting.plot_predicted_responses(table, table[[3, 7]])
    assert_array_equal(ax.lines[1].get_ydata(), [1, 2])
