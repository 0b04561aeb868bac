import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage import data
from sklearn.frozen import FrozenEstimator

from benchmarks.gsm.saliency import read_half, score, spectral_residual
from rofl_sk.datasets import read_image, sample_patches
from rofl_sk.gsm import (
    GSMMixture,
    ModelNeurons,
    V1Transformer,
    bar_display,
    saliency_map,
)
from rofl_sk.gsm._saliency import map_responses

ROWS, COLUMNS = np.indices((9, 9))
ODD = (ROWS == 3) & (COLUMNS == 5)
DISPLAYS = {
    "odd bar": (90 * ODD, ODD),
    "odd diagonal bar": (45 + 90 * ODD, ODD),
    "texture border": (90 * (COLUMNS > 4), (COLUMNS == 4) | (COLUMNS == 5)),
    "collinear row": (90 * (ROWS == 4), ROWS == 4),
}


def by_bar(make_map, orientations, spacing):
    display = bar_display(
        orientations, spacing=spacing, length=spacing * 5 / 6, width=spacing / 6
    )
    return make_map(display + 0.5).reshape(9, spacing, 9, spacing).mean(axis=(1, 3))


@pytest.mark.parametrize("spacing", [6, 20])
@pytest.mark.parametrize("name", DISPLAYS)
def test_the_classical_targets_stand_out(name, spacing):
    orientations, target = DISPLAYS[name]
    bars = by_bar(saliency_map, orientations, spacing)
    assert target.flat[bars.argmax()]
    assert bars[target].mean() > 1.5 * bars[~target].mean()


def test_it_is_the_mixture_that_makes_a_bar_pop_out():
    def without_mixture(image):
        model = V1Transformer.from_pretrained()._neuron_model()
        return map_responses(image, model, lambda x: np.hypot(x[:, 0:8:2], x[:, 1:8:2]))

    assert not ODD.flat[by_bar(without_mixture, 90 * ODD, 12).argmax()]


def test_colour_counts_at_equal_luminance():
    image = np.full((80, 100, 3), 0.5)
    image[20:26, 70:76] += [0.3, -0.3 * 0.2126 / 0.7152, 0]
    row, column = np.unravel_index(saliency_map(image).argmax(), (80, 100))
    assert (20 <= row < 26, 70 <= column < 76) == (True, True)


@pytest.mark.filterwarnings("error")
def test_the_form_of_a_picture_does_not_matter():
    grey = data.camera()[::6, ::5]
    expected = saliency_map(grey)
    assert (expected.min(), expected.max()) == (0, 1)
    for form in [
        grey / 255,
        grey.astype(float),
        1e-6 * grey - 1e-3,
        grey.astype(np.uint16) * 257,
        np.dstack([grey] * 3),
        np.dstack([grey] * 3 + [0 * grey + 255]),
    ]:
        assert_allclose(saliency_map(form), expected, atol=1e-9)
    assert_allclose(saliency_map(grey.T), expected.T, atol=0.02)  # no mirror is tied


@pytest.mark.filterwarnings("error")
def test_a_file_keeps_its_colour_or_there_is_a_warning(tmp_path):
    rgb, path = data.astronaut()[::8, ::8], tmp_path / "rgb.png"
    Image.fromarray(rgb).save(path)
    for form in path, str(path), read_image(path, color=True):
        assert_allclose(saliency_map(form), saliency_map(rgb), atol=1e-6)
    for grey in read_image(path), read_image(path)[5:]:
        with pytest.warns(UserWarning, match="color=True"):
            saliency_map(grey)
    saliency_map(read_image(path, color=False))
    Image.fromarray(rgb[..., [0, 0, 0]]).save(path)
    saliency_map(read_image(path))


def test_the_users_own_neurons_make_the_map():
    patches = sample_patches([data.camera()], 1000, random_state=0)
    own = V1Transformer(wavelength=4, n_phases=1, random_state=0).fit(patches)
    for model in own, FrozenEstimator(own), ModelNeurons(GSMMixture.from_pretrained()):
        bars = by_bar(lambda x, m=model: saliency_map(x, m), 90 * ODD, 6)
        assert ODD.flat[bars.argmax()]
        assert abs(bars - by_bar(saliency_map, 90 * ODD, 6)).max() > 0.01
    plain = V1Transformer.from_pretrained("none")
    assert_array_equal(
        saliency_map(patches[0], "none"), saliency_map(patches[0], plain)
    )
    with pytest.raises(TypeError, match="Wrap a GSMMixture"):
        saliency_map(patches[0], GSMMixture.from_pretrained())


def test_resolution_hardly_matters():
    image = data.astronaut()
    large, small = saliency_map(image)[::2, ::2], saliency_map(image[::2, ::2])
    assert np.corrcoef(large.ravel(), small.ravel())[0, 1] > 0.95


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (1, 500, 3), (3000, 5), (20, 20, 3)])
def test_any_size_works_and_a_uniform_picture_is_zero(shape):
    saliency = saliency_map(np.random.default_rng(0).random(shape))
    assert saliency.shape == shape[:2]
    assert 0 <= saliency.min() <= saliency.max() <= 1
    assert_array_equal(saliency_map(np.full(shape, 0.3)), 0)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((3, 40, 40)), "channels"),
        (np.zeros((0, 4)), "too small"),
        (np.full((4, 4), np.nan), "NaN"),
        (np.ma.masked_equal(np.eye(4), 1), "masked"),
        ("cat.gif", "suffix"),
    ],
)
def test_bad_pictures_are_named(image, message):
    with pytest.raises(ValueError, match=message):
        saliency_map(image)


def test_it_predicts_fixations_better_than_the_spectral_residual(data_dir):
    images, fixations = read_half(data_dir / "fixations_osie", "design", 10)
    ours, theirs = (
        score(make_map, images, fixations)["shuffled_auc"].mean()
        for make_map in (saliency_map, spectral_residual)
    )
    assert ours > theirs > 0.65
