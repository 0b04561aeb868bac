import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from skimage import data
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV

from rofl_sk.datasets import sample_patches
from rofl_sk.gsm import V1Regressor, V1Transformer, grating
from rofl_sk.gsm._counts import fit_tuning, pool_counts
from rofl_sk.gsm._resampling import crop_field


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
