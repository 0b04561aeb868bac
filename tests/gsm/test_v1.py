import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.stats import multivariate_normal
from skimage import data
from sklearn import config_context
from sklearn.datasets import load_sample_images
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import validate_data

from rofl_sk.datasets import sample_patches
from rofl_sk.gsm import (
    CenterSurroundFilters,
    GSMMixture,
    ModelNeurons,
    V1Regressor,
    V1Transformer,
    grating,
    size_tuning,
    surround_orientation_tuning,
)

KINDS = ["binary", "flexible", "shared", "none"]


class AnyWidthV1(V1Transformer):
    """Repeats the checks' few columns until they fill a patch."""

    def _check_patches(self, X, reset):
        rows = validate_data(self, X, reset=reset)
        pixels = np.sin(rows[:, np.arange(441) % rows.shape[1]] * np.arange(441.0))
        return pixels.reshape(-1, 21, 21, 1)


@parametrize_with_checks([AnyWidthV1(n_phases=1, tol=100)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def patches():
    return sample_patches([data.camera(), data.chelsea()], 1000, random_state=0)


def integrate(x, covariance, noise):
    """Return p(x) and E[1/v | x] by quadrature, with the noise added to λ²."""
    precision = np.linalg.inv(covariance)
    energy = x @ precision @ x + noise @ np.diag(precision)
    peak = multivariate_normal(cov=covariance).pdf(0 * x)

    def moment(k):
        def density(v):
            return v ** (1 - len(x) - k) * np.exp(-(v**2) / 2 - energy / v**2 / 2)

        return quad(density, 0.01, 20, points=[0.1, 1, 3], epsabs=0, limit=200)[0]

    return peak * moment(0), moment(1) / moment(0)


@pytest.mark.parametrize("surround", ["binary", "shared", "none"])
def test_the_vertical_neuron_matches_quadrature(surround):
    v1 = V1Transformer.from_pretrained(surround)
    patches = [grating(d, contrast=0.2, phase=30) for d in (5, 9, 10, 21)]
    center, ring, both = slice(8), slice(8, 24), slice(24)
    groups = {"binary": [both, center, ring], "shared": [both], "none": [center]}
    expected = []
    for x in CenterSurroundFilters().fit_transform(patches):
        densities, gains = np.transpose(
            [
                integrate(x[group], covariance, v1.noise_variance_[group])
                for group, covariance in zip(
                    groups[surround], v1.covariances_, strict=True
                )
            ]
        )
        gain, sharing = gains[0], float(surround == "shared")
        if surround == "binary":
            odds = v1.weights_ * [densities[0], densities[1] * densities[2]]
            gain, sharing = odds @ gains[:2] / odds.sum(), odds[0] / odds.sum()
        expected.append([np.hypot(*x[:2]) * gain, sharing])
    found = np.c_[v1.transform(patches)[:, 0], v1.coassignment(patches)[:, 0]]
    assert_allclose(found, expected, rtol=1e-6)


def test_flexible_is_the_mixture_of_five_components(patches):
    settings = {"reg_covar": 0.05, "tol": 0.01, "random_state": 0}
    filters = CenterSurroundFilters(wavelength=5)
    gsm = GSMMixture(symmetry="rotation", **settings).fit(
        filters.fit_transform(patches)
    )
    neurons = ModelNeurons(gsm, filters)
    v1 = V1Transformer("flexible", wavelength=5, **settings).fit(patches)
    assert_allclose(v1.transform(patches), neurons.respond(patches))
    assert_allclose(v1.coassignment(patches), neurons.coassignment(patches))


def check_tuning(images, wavelength):
    patches = sample_patches(images, 2000, random_state=0)
    v1 = V1Transformer(wavelength=wavelength, random_state=0).fit(patches)
    for diameter in (8, 9.5, 11):
        table = surround_orientation_tuning(v1, range(0, 91, 15), diameter=diameter)
        suppression = table["suppression"].to_numpy()
        assert suppression[0] >= 0.3
        assert abs(suppression[-1]) <= 0.15
        falls = -np.diff(suppression)
        assert falls.min() > -0.05
        assert (falls[suppression[1:] > 0.05] > -0.02).all()


@pytest.mark.parametrize("wavelength", [3.5, 6])
def test_binary_suppression_is_tuned_to_orientation(wavelength):
    check_tuning(load_sample_images().images, wavelength)


@pytest.mark.parametrize("wavelength", [3.5, 5, 6])
@pytest.mark.parametrize("folder", ["images_olshausen", "images_bsds"])
def test_it_is_so_for_other_photographs(data_dir, folder, wavelength):
    check_tuning(data_dir / folder, wavelength)


@pytest.mark.parametrize("surround", KINDS)
def test_only_a_surround_suppresses_a_large_grating(surround):
    table = size_tuning(V1Transformer.from_pretrained(surround), [10, 30], [0.5])
    small, large = table["response"]
    assert large == pytest.approx(small) if surround == "none" else large < 0.7 * small


@pytest.mark.parametrize("surround", KINDS)
def test_the_neurons_are_turned_copies(patches, surround):
    v1 = V1Transformer.from_pretrained(surround)
    turned = np.rot90(patches, axes=(1, 2))
    assert_allclose(
        v1.transform(turned), np.roll(v1.transform(patches), 2, 1), atol=1e-9
    )
    angles = np.array([20, 45, 160])
    assert_allclose(
        v1.respond(turned, angles + 90), v1.respond(patches, angles), atol=1e-9
    )
    assert_allclose(v1.respond(patches, [-135, 45 - 1e-7]).std(axis=1), 0, atol=1e-7)
    stripes = [grating(9, orientation=angle) for angle in angles]
    assert_array_equal(v1.respond(stripes, range(0, 180, 5)).argmax(axis=1) * 5, angles)


def test_units_and_layout_do_not_matter(patches):
    expected = V1Transformer(random_state=0).fit_transform(patches)
    v1 = V1Transformer(random_state=0)
    rows = patches.reshape(-1, 441).astype(float) / 1000 - 0.5
    assert_allclose(1000 * v1.fit_transform(rows), expected, atol=1e-6)
    assert_array_equal(
        pickle.loads(pickle.dumps(v1)).transform(rows), v1.transform(rows)
    )
    with config_context(transform_output="pandas"):
        table = v1.fit_transform(patches)
    assert table.columns.tolist() == [
        "neuron_0",
        "neuron_45",
        "neuron_90",
        "neuron_135",
    ]
    assert_array_equal(table, expected)


def test_saliency_is_the_largest_response():
    v1, image = V1Transformer.from_pretrained(), data.chelsea()[100:125, 100:130]
    assert_allclose(
        v1.saliency(image)[12, 15], v1.transform(image[None, 2:23, 5:26]).max()
    )


def old_neurons():
    return ModelNeurons(GSMMixture.from_pretrained())


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda X: V1Transformer(tol=1).fit(X),
        lambda X: V1Transformer.from_pretrained().transform(X),
        lambda X: V1Transformer.from_pretrained().respond(X),
        lambda X: V1Transformer.from_pretrained().coassignment(X),
        lambda X: V1Transformer.from_pretrained().saliency(X[0]),
        lambda X: V1Regressor(pixels_per_degree=9).fit(X, np.arange(len(X))),
        lambda X: CenterSurroundFilters().fit_transform(X),
        lambda X: CenterSurroundFilters().transform_image(X[0]),
        lambda X: old_neurons().respond(X),
        lambda X: old_neurons().coassignment(X),
        lambda X: old_neurons().saliency(X[0]),
        lambda X: sample_patches(list(X), 50),
    ],
)
def test_pixels_on_the_wrong_scale_are_noticed(call):
    X = np.random.default_rng(0).random((20, 21, 21))
    for sound in (X, X - 0.5, (X - X.mean()) / X.std(), (255 * X).astype(np.uint8)):
        call(sound)
    for wrong in (
        255 * X,
        255 * X - 128,
        (255 * X).astype(int),
        (255 * X).astype(np.uint16),
    ):
        with pytest.warns(UserWarning, match="white level"):
            call(wrong)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"surround": "both"}, "surround must be"),
        ({"wavelength": 2}, "wavelength must be"),
        ({"n_phases": 3}, "n_phases must be"),
        ({"reg_covar": -1}, "reg_covar must be"),
        ({"verbose": "yes"}, "verbose"),
    ],
)
def test_a_bad_setting_is_named_and_keeps_the_old_model(patches, settings, message):
    v1 = V1Transformer("none", tol=1).fit(patches)
    expected = v1.transform(patches)
    with pytest.raises(ValueError, match=message):
        v1.set_params(**settings).fit(np.pad(patches, [(0, 0), (1, 1), (1, 1)]))
    assert_array_equal(v1.transform(patches), expected)


def test_uniform_patches_teach_nothing_and_drive_nothing():
    with pytest.raises(ValueError, match="uniform"):
        V1Transformer().fit(np.ones((9, 441)))
    assert_array_equal(V1Transformer.from_pretrained().transform(np.ones((1, 441))), 0)
