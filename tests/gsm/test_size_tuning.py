import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import erf
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.model_selection import KFold, cross_val_predict

from rofl_sk.benchmark import evaluate
from rofl_sk.datasets import Recording, load_nurminen_v1
from rofl_sk.gsm import SizeTuningRegressor, V1Transformer, grating, size_tuning

D = np.geomspace(0.1, 26, 14)
X = D[:, None]


def ratio(strength, d=D):
    return 2 + 30 * erf(d / 0.5) ** 2 / (1 + strength * erf(d / 2) ** 2)


def test_the_curve_is_the_shipped_neurons_with_its_own_strength():
    v1 = V1Transformer.from_pretrained("shared").set_params(surround_strength=3)
    full = v1.filters_.transform([grating(contrast=0.04)])
    covered = 1 - np.exp(-((X / np.repeat([0.6, 2], [8, 64])) ** 2))
    rates = 4 + 100 * v1._neuron_model().respond(covered * full)[:, 0]
    cell = SizeTuningRegressor().fit(X, rates)
    found = cell.center_diameter_, cell.surround_diameter_, cell.surround_strength_
    assert_allclose(
        [*found, cell.gain_, cell.baseline_], [0.6, 2, 3, 100, 4], rtol=1e-3
    )
    far = cell.predict([[0], [1e3]])
    assert_allclose(
        far, [4, 4 + 100 * v1.transform([grating(contrast=0.04)])[0, 0]], 1e-3
    )


def test_a_ratio_of_gaussians_is_recovered():
    cell = SizeTuningRegressor("ratio_of_gaussians").fit(X, ratio(3))
    found = cell.center_diameter_, cell.surround_diameter_, cell.surround_strength_
    assert_allclose([*found, cell.gain_, cell.baseline_], [0.5, 2, 3, 30, 2], rtol=1e-3)


def test_each_cell_gets_its_own_suppression():
    fine = np.geomspace(0.1, 26, 500)
    strengths = [0, 0.18, 1, 4, 15]
    curves = np.array([ratio(k, fine) for k in strengths]).T
    cells = SizeTuningRegressor().fit(X, np.transpose([ratio(k) for k in strengths]))
    assert_allclose(cells.suppression_index_, 1 - curves[-1] / curves.max(0), atol=0.02)
    assert_allclose(cells.preferred_diameter_[2:], fine[curves.argmax(0)][2:], rtol=0.1)
    assert abs(cells.predict(fine[:, None]) - curves).max() < 0.04 * curves.max()
    assert SizeTuningRegressor("no_surround").fit(X, ratio(4)).suppression_index_ == 0


@pytest.mark.parametrize("surround", ["binary", "shared"])
def test_surround_strength_grades_a_model_neurons_suppression(surround, tmp_path):
    v1, indices = V1Transformer.from_pretrained(surround), []
    for strength in 0, 0.2, 0.5, 1, 4, 30:
        curve = size_tuning(v1.set_params(surround_strength=strength), contrasts=[0.5])
        indices.append(1 - curve["response"].iloc[-1] / curve["response"].max())
    assert (np.diff(indices) > 0).all()
    assert (indices[0] < 0.02, indices[-1] > 0.8) == (True, True)
    v1.save(tmp_path / "v1")
    assert V1Transformer.load(tmp_path / "v1").surround_strength == 30
    with pytest.raises(ValueError, match="surround_strength"):
        v1.set_params(surround_strength=-1).respond([grating()])


def test_units_order_and_repeats_do_not_matter():
    rng = np.random.default_rng(0)
    trials = rng.poisson(ratio(3), (5, len(D))).astype(float)
    expected = SizeTuningRegressor().fit(X, trials.mean(axis=0)).predict(X)
    order = rng.permutation(trials.size)
    cell = SizeTuningRegressor().fit(
        60 * np.tile(D, 5)[order, None], trials.flat[order] / 1e6
    )
    assert_allclose(
        1e6 * pickle.loads(pickle.dumps(cell)).predict(60 * X), expected, 1e-3
    )
    stacked = SizeTuningRegressor().fit(X, trials[..., None])
    assert_allclose(stacked.predict(X)[:, 0], expected, rtol=1e-3)
    subtracted = SizeTuningRegressor().fit(X, ratio(3) - 10)
    assert subtracted.score(X, ratio(3) - 10) > 0.995


def test_silent_constant_and_missing_cells():
    table = pd.DataFrame({"good": ratio(3), "silent": 0.0, "flat": 5.0, "lost": np.nan})
    table.loc[3, "good"] = np.nan
    with pytest.warns(UndefinedMetricWarning, match="silent, flat, lost"):
        cells = SizeTuningRegressor().fit(X, table)
    assert_allclose(cells.predict(X)[3], [ratio(3)[3], np.nan, 5, np.nan], rtol=0.03)
    assert np.isnan(cells.suppression_index_).tolist() == [False, True, True, True]
    assert cells.score(X, table.iloc[:, ::-1]) == cells.score(X, table) > 0.995


def test_noise_scores_0_and_the_truth_1():
    rates = np.c_[ratio(3), np.full((len(D), 12), 10)]
    counts = np.random.default_rng(0).poisson(rates, (20, *rates.shape))
    diameters = np.tile(D, 20)
    recording = Recording(diameters[:, None], np.vstack(counts), bin_width=None)
    with pytest.warns(UndefinedMetricWarning, match="no noise ceiling"):
        table = evaluate(
            {"size": np.asarray},
            recording,
            readout=SizeTuningRegressor(verbose=0),
            cv=KFold(4, shuffle=True, random_state=0),
            controls=False,
        ).by_neuron
    assert table["normalized_r"][0] == pytest.approx(1, abs=0.05)
    assert abs(table["r"][1:].mean()) < 0.25


def test_draws_have_the_predicted_mean():
    cell = SizeTuningRegressor().fit(X, np.c_[ratio(3), ratio(1)])
    draws = cell.sample_responses(X, 4000, random_state=0)
    assert_allclose(draws.mean(axis=0), cell.predict(X), rtol=0.01)
    assert draws.std(axis=0).min() > 0
    with pytest.raises(ValueError, match="no posterior"):
        SizeTuningRegressor("ratio_of_gaussians").fit(X, ratio(1)).sample_responses(X)


def test_the_progress_bar_counts_cells(capsys):
    SizeTuningRegressor(verbose=1).fit(X, np.c_[ratio(3), ratio(1)])
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("diameters", "message"),
    [(D, "2D"), (-X, "negative"), (np.c_[D, D], "one column"), (X > 1, "distinct")],
)
def test_bad_diameters_are_named(diameters, message):
    with pytest.raises(ValueError, match=message):
        SizeTuningRegressor().fit(diameters, ratio(1))


def test_real_cells_need_the_surround(data_dir):
    recording = load_nurminen_v1(data_dir / "originals" / "nurminen.zip")
    trials = pd.DataFrame(recording.responses[:, :17:2], recording.stimulus[:, 0])
    means, medians = trials.groupby(level=0).mean(), []
    for model in "gsm", "no_surround":
        held_out = cross_val_predict(
            SizeTuningRegressor(model),
            means.index.to_numpy()[:, None],
            means,
            cv=KFold(5, shuffle=True, random_state=0),
        )
        medians.append(means.corrwith(pd.DataFrame(held_out, means.index)).median())
    assert medians[0] > 0.85 > medians[1]
