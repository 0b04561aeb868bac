import numpy as np
import pytest
from numpy.testing import assert_allclose

from rofl_sk import BrainAlignmentScorer
from rofl_sk.benchmark import evaluate, score_on_neurons
from rofl_sk.datasets import Recording
from rofl_sk.plotting import (
    plot_comparison,
    plot_kernels,
    plot_prediction,
    plot_ranking,
)

plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 8))
    Y = X**2 + rng.normal(size=(3, 200, 8))
    models = {"$\\sign$": np.sign, "energy": np.square, "size": np.abs}
    scorer = BrainAlignmentScorer(alphas=1, cv=2)
    scores = score_on_neurons(models, X, Y, scorer=scorer, controls=False, verbose=0)
    return scores.assign(control=[False, True, False])


def test_it_draws_the_table_best_first(table):
    ax = plot_ranking(table[::-1])
    ax.figure.canvas.draw()  # a name is text, not mathematics
    lines, dots = ax.collections
    assert [t.get_text() for t in ax.get_yticklabels()] == table["model"].tolist()
    assert ax.yaxis_inverted()
    assert_allclose(dots.get_offsets()[:, 0], table["normalized_r"])
    bounds = table[["normalized_r_low", "normalized_r_high"]]
    assert_allclose(np.array(lines.get_segments())[..., 0], bounds)
    assert (np.ptp(dots.get_facecolor()[:, :3], axis=1) == 0).tolist() == [0, 1, 0]
    notes = [t.get_text() for t in ax.child_axes[0].get_yticklabels()]
    assert notes == ["reference", "p < 0.001", "p < 0.001"]


def test_only_the_tested_score_shows_tests(table):
    ax = plot_ranking(table, "alignment")
    assert ax.get_xlabel() == "alignment"
    assert not ax.child_axes


def test_other_tables_and_scores_are_refused(table):
    with pytest.raises(ValueError, match="rows from score_on_neurons"):
        plot_ranking(table[["model", "r"]])
    with pytest.raises(ValueError, match="metric must be one of"):
        plot_ranking(table, "bits_per_spike")


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    trial, frame = np.divmod(np.arange(1200), 400)
    X = rng.normal(size=(400, 3))[frame]
    Y = np.roll(X, 1, axis=0) + rng.normal(size=X.shape)
    recording = Recording(X, Y, 0.01, trial, frame, names=["$a", "_b", "c"])
    models = {"$\\sign$": np.sign, "linear": np.asarray}
    return evaluate(models, recording, controls=False, lags=range(3))


def test_a_result_shows_each_neuron_in_its_models_row(result):
    x, y = plot_ranking(result, "r2").collections[2].get_offsets().T
    assert_allclose(x, result.by_neuron["r2"])
    assert np.rint(y).tolist() == [0, 0, 0, 1, 1, 1]


def test_one_model_against_another(result):
    ax = plot_comparison(result, "$\\sign$", "linear")
    ax.figure.canvas.draw()
    scores = result.by_neuron["normalized_r"].to_numpy().reshape(2, 3)
    assert_allclose(ax.collections[0].get_offsets(), scores[::-1].T)
    assert ax.get_xlim() == ax.get_ylim()


def test_a_prediction_lies_over_the_mean_of_the_repeats(result):
    response, prediction = plot_prediction(
        result, "linear", "c", bins=slice(5, 50)
    ).lines
    mean = result.recording.responses.reshape(3, 400, 3).mean(axis=0)
    assert_allclose(response.get_xydata().T, [np.arange(5, 50) / 100, mean[5:50, 2]])
    assert_allclose(prediction.get_ydata(), result.predictions["linear"][5:50, 2])


def test_kernels_are_drawn_in_milliseconds(result):
    ax = plot_kernels(result, "linear", ["_b", "$a"])
    ax.figure.canvas.draw()
    assert_allclose(ax.lines[0].get_xydata().T, [[0, 10, 20], [0, 1, 0]])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_b", "$a"]


def test_unknown_names_list_the_known(result):
    with pytest.raises(ValueError, match=r"model must be among \['linear'"):
        plot_kernels(result, "other")
    with pytest.raises(ValueError, match=r"neurons are .*c; got 0"):
        plot_prediction(result, "linear", 0)
    with pytest.raises(ValueError, match="neurons must be a list"):
        plot_kernels(result, "linear", "c")
    with pytest.raises(TypeError, match="bins must be a slice"):
        plot_prediction(result, "linear", "c", bins=100)
    with pytest.raises(TypeError, match="must come from evaluate"):
        plot_comparison(result.summary, "linear", "linear")
