import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from skimage import data
from sklearn.base import clone
from sklearn.exceptions import NotFittedError, UndefinedMetricWarning
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV

from rofl_sk.datasets import sample_patches
from rofl_sk.gsm import V1Regressor, V1Transformer, grating
from rofl_sk.gsm._counts import fit_tuning, pool_counts
from rofl_sk.gsm._kernels import make_kernels
from rofl_sk.gsm._resampling import crop_field
from rofl_sk.gsm._wavelength import retune


@pytest.fixture(scope="module")
def recording():
    images = sample_patches([data.camera(), data.grass()], 600, random_state=0)
    responses = V1Transformer.from_pretrained().respond(images, [30, 135])
    return images, [1, 4] + [300, 100] * responses


def regressor(model="binary", **settings):
    settings = {"pixels_per_degree": 9, "n_orientations": 12} | settings
    return V1Regressor(model, **settings)


def test_noiseless_neurons_are_recovered(recording):
    images, rates = recording
    model = regressor().fit(images, rates)
    assert_array_equal(model.orientation_, [30, 135])
    assert_allclose([model.gain_, model.baseline_], [[300, 100], [1, 4]], rtol=1e-6)
    assert_allclose(model.predict(images), rates, rtol=1e-6)
    assert model.score(images, rates) == pytest.approx(1)
    assert regressor().fit(images, rates[:, 0]).predict(images).shape == (600,)


@pytest.mark.parametrize(("gain", "baseline"), [(2, 1), (0.1, 0.2), (-1, 9)])
def test_the_fit_is_the_peak_of_the_poisson_likelihood(gain, baseline):
    rng = np.random.default_rng(0)
    response = rng.uniform(0, 5, 300)
    counts = rng.poisson(baseline + gain * response, (3, 300)).astype(float)
    counts[rng.random(counts.shape) < 0.4] = np.nan

    def loss(p):
        rates = p[1] + p[0] * response
        return np.nansum(rates - counts * np.log(rates))

    best = minimize(loss, [1, 1], bounds=[(0, None), (1e-6, None)], tol=1e-14)
    found = fit_tuning(response[:, None], pool_counts(counts))
    assert_allclose([found.gain, found.baseline], best.x, atol=1e-4)


def test_degrees_place_the_field_with_y_up():
    """A screen of 27 pixels a degree, with a field right of and above its middle."""
    angles = np.arange(0, 180, 15)
    screens = np.random.default_rng(0).random((len(angles), 151, 201))
    for screen, angle in zip(screens, angles, strict=True):
        screen[11:86, 117:192] = grating(orientation=angle, wavelength=10.5, size=75)
    small = np.array([grating(orientation=angle) for angle in angles])
    patches = crop_field(screens[..., None], np.array([54, 27, 27]), 3.5)
    inner = np.s_[:, 1:-1, 1:-1]
    assert_allclose(np.diff(patches[inner]), np.diff(small[inner]), atol=0.02)
    rates = 1 + 100 * V1Transformer.from_pretrained().respond(small, [60, 60])
    model = regressor(pixels_per_degree=27, origin=[(2, 1), (2, -1)]).fit(
        screens, rates
    )
    assert model.orientation_[0] == 60
    assert model.gain_[0] == pytest.approx(100, rel=0.03)
    placed, misplaced = np.abs(model.predict(screens) - rates).max(axis=0)
    assert placed < 0.05 * misplaced


def test_missing_counts_and_labels(recording):
    images, rates = recording
    counts = np.random.default_rng(0).poisson(rates)
    expected = regressor().fit(images[100:], counts[100:])
    counts[:100] = -999
    masked = np.ma.masked_equal(counts, -999)
    table = pd.DataFrame(counts, columns=[7, 3]).astype("Int64").replace(-999, pd.NA)
    for y in (masked, table, [table, table[[3, 7]]]):
        model = regressor().fit(images, y)
        assert_allclose(model.gain_, expected.gain_)
    assert_allclose(model.score(images, table[[3, 7]]), expected.score(images, masked))
    with pytest.raises(ValueError, match="negative"):
        regressor().fit(images, counts)


def test_silent_and_unrecorded_neurons_have_no_orientation(recording):
    images, rates = recording
    y = rates[:, :1] * [1, 0, np.nan]
    with pytest.warns(UndefinedMetricWarning, match="NaN tuning: 1, 2"):
        model = regressor().fit(images, y)
    assert_array_equal(model.orientation_, [30, np.nan, np.nan])
    assert_array_equal(model.predict(images)[0, 1:], [0, np.nan])
    assert model.score(images, y) == pytest.approx(1)


def test_a_search_finds_the_surround(recording):
    shared = FrozenEstimator(V1Transformer.from_pretrained("shared"))
    grid = {"model": ["none", "binary", shared]}
    search = GridSearchCV(regressor(n_orientations=4), grid, cv=2, error_score="raise")
    assert (
        search.fit(recording[0], recording[1][:, 1]).best_params_["model"] == "binary"
    )
    with pytest.raises(NotFittedError, match="FrozenEstimator"):
        clone(regressor(shared.estimator)).fit(*recording)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pixels_per_degree": None}, "pixels_per_degree must be"),
        ({"diameter": 9}, "leaves the images"),
        ({"origin": (0, 0.5)}, "leaves the images"),
        ({"diameter": 0.3}, "too few"),
        ({"diameter": [1, 1, 1]}, "one number or 2"),
        ({"model": "both"}, "surround must be"),
    ],
)
def test_bad_settings_are_named(recording, settings, message):
    with pytest.raises(ValueError, match=message):
        regressor(**settings).fit(*recording)


def test_transposed_counts_are_refused(recording):
    with pytest.raises(ValueError, match=r"shape \(600, n_neurons\)"):
        regressor().fit(recording[0], recording[1].T)


def test_labelled_fields_are_matched_by_label():
    images = np.random.default_rng(0).random((30, 41, 41))
    y = pd.DataFrame(images[:, 20, 19:21], columns=["a", "b"])
    origin, diameter = [(0.5, 0), (-0.2, 0.4)], [1, 1.2]
    expected = regressor(origin=origin, diameter=diameter).fit(images, y)._fields
    table = pd.DataFrame({"y": [9, 0.4, 0], "X": [9, -0.2, 0.5]}, index=[*"cba"])
    sizes = pd.Series({"b": 1.2, "a": 1})
    for given in table, table.T, pd.DataFrame(origin):
        model = regressor(origin=given, diameter=sizes).fit(images, y)
        assert_array_equal(model._fields, expected)
    model = regressor(origin=table.loc["a"]).fit(images, y)
    assert_array_equal(model._fields, expected[[0, 0]])
    with pytest.raises(
        ValueError, match=r"each of the neurons \(a, b\); got the rows c"
    ):
        regressor(origin=table[:2]).fit(images, y)
    with pytest.warns(UserWarning, match="Name them x and y"):
        regressor(origin=pd.DataFrame(origin, columns=["h", "v"])).fit(images, y)


@pytest.mark.parametrize("scale", [1, 3])
def test_a_simple_cells_field_is_recovered(scale):
    size, step = 41 * scale + 1, 1.2 * scale
    images = sample_patches(
        [data.camera(), data.grass()], 400, size=size, random_state=0
    )
    patches = crop_field(images[..., None], np.array([2, -1.5, 9]) * step, 3.5)
    even, odd = (
        np.tensordot(patches, kernel) for kernel in make_kernels(2, 3.5, 178, 2)
    )
    simple = np.cos(np.arctan2(-odd, even) - np.radians(60)).clip(0)
    rates = 1 + 300 * simple * V1Transformer.from_pretrained().respond(patches, [178]).T
    y = np.c_[rates.T, np.zeros(400)]
    model = regressor(pixels_per_degree=9 * scale, fit_receptive_field=True)
    with pytest.warns(UndefinedMetricWarning, match="NaN tuning: 1"):
        model.fit(images[:300], y[:300])
    found = [*model.origin_.T, model.diameter_, model.period_, model.phase_sensitivity_]
    expected = np.r_[np.array([2, -1.5, 9, 3.5]) * 1.2 / 9, 1]
    assert_allclose(np.array(found)[:, 0], expected, atol=0.02)
    assert_allclose([model.orientation_[0], model.phase_[0]], [178, 60], atol=3)
    assert np.isnan(found)[:, 1].all()
    assert pickle.loads(pickle.dumps(model)).score(images[300:], y[300:]) > 0.99
    model.set_params(fit_receptive_field=False).fit(images, y[:, 0])
    assert not hasattr(model, "origin_")
    assert model.score(images, y[:, 0]) < 0.5


def test_retuning_approximates_a_fit_at_another_wavelength():
    patches = sample_patches([data.camera(), data.chelsea()], 2000, random_state=0)
    short, long = (
        V1Transformer("shared", wavelength=w, random_state=0).fit(patches)
        for w in (3.5, 5)
    )
    model, outputs = short._neuron_model(), long.filters_.transform(patches)
    before, after = (
        1 - np.corrcoef(m.respond(outputs)[:, 0], long.transform(patches)[:, 0])[0, 1]
        for m in (model, model._replace(parameters=retune(model, 5)))
    )
    assert after < before / 3
