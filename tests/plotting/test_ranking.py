import numpy as np
import pytest
from numpy.testing import assert_allclose

from rofl_sk import BrainAlignmentScorer
from rofl_sk.benchmark import score_on_neurons
from rofl_sk.plotting import plot_ranking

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
    assert notes == ["baseline", "p < 0.001", "p < 0.001"]


def test_only_the_tested_score_shows_tests(table):
    ax = plot_ranking(table, "alignment")
    assert ax.get_xlabel() == "alignment"
    assert not ax.child_axes


def test_other_tables_and_scores_are_refused(table):
    with pytest.raises(ValueError, match="rows from score_on_neurons"):
        plot_ranking(table[["model", "r"]])
    with pytest.raises(ValueError, match="metric must be one of"):
        plot_ranking(table, "bits_per_spike")
