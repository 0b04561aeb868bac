import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kurtosis
from skimage import data

from rofl_sk.datasets import sample_patches
from rofl_sk.gsm import (
    CenterSurroundFilters,
    GSMMixture,
    ModelNeurons,
    V1Transformer,
    annulus,
    bar_display,
    bar_saliency,
    equalize_contrast,
    flankers,
    grating,
    size_tuning,
    surround_orientation_tuning,
    surround_position_tuning,
)


def responses(images, n_patches):
    patches = sample_patches(images, n_patches, random_state=1)
    return CenterSurroundFilters().fit_transform(patches)


def pop_out(neurons):
    orientations = np.full((9, 9), 90)
    orientations[4, 4] = 0
    bars = bar_saliency(neurons, orientations)[3:6, 3:6]
    return bars[1, 1] / np.delete(bars, 4).mean()


@pytest.fixture(scope="module")
def shipped():
    return ModelNeurons(GSMMixture.from_pretrained())


@pytest.fixture(scope="module")
def textures():
    return responses([data.grass(), data.gravel(), data.chelsea()], 10_000)


@pytest.fixture(scope="module", params=["shipped", "fitted anew"])
def neurons(request, shipped, textures):
    if request.param == "shipped":
        return shipped
    gsm = GSMMixture(symmetry="rotation", random_state=0)
    return ModelNeurons(gsm.fit(equalize_contrast(textures)))


def test_parallel_surround_suppresses_more_than_orthogonal(neurons):
    table = surround_orientation_tuning(neurons, [0, 90], [0.05, 0.5, 1])
    parallel, orthogonal = table["suppression"].to_numpy().reshape(3, 2).T
    assert (parallel > 0.4).all()
    assert (parallel > 1.5 * orthogonal).all()


def test_odd_bar_pops_out(neurons):
    assert pop_out(neurons) > 1.5


def test_size_tuning_peaks_further_out_at_low_contrast(neurons):
    table = size_tuning(neurons, contrasts=[0.05, 1])
    curves = table.pivot(index="diameter", columns="contrast", values="response")
    assert 21 > curves[0.05].idxmax() > curves[1].idxmax() > 3
    assert (curves.loc[21] < 0.6 * curves.max()).all()


def test_a_weak_collinear_surround_facilitates_and_a_strong_one_suppresses(shipped):
    weak, strong = (
        surround_position_tuning(shipped, [0], [0.05], contrast)["suppression"].item()
        for contrast in (0.02, 0.5)
    )
    assert weak < 0 < strong


def test_one_shared_mixer_gives_no_pop_out(textures):
    gsm = GSMMixture(mixer="shared", symmetry="rotation", random_state=0)
    neurons = ModelNeurons(gsm.fit(equalize_contrast(textures)))
    assert pop_out(neurons) < 1.5
    assert_array_equal(neurons.coassignment([grating()]), [[1, 1, 1, 1]])


def test_estimates_are_gaussian_and_lose_the_bow_tie(shipped, data_dir):
    R = responses(data_dir / "images_olshausen", 10_000)

    def measure(values):
        bowtie = np.corrcoef(np.abs(values[:, [0, *range(8, 24, 2)]].T))[0, 1:]
        return kurtosis(values[:, 0], fisher=False), bowtie.max()

    assert np.greater(measure(R), (7, 0.25)).all()
    assert np.less(measure(shipped.mixture.estimate_gaussians(R)), (4, 0.1)).all()


def test_response_is_the_length_of_the_pair_of_estimates(shipped):
    image = data.chelsea()[100:125, 100:130]
    patch = image[None, 2:23, 5:26]
    R = CenterSurroundFilters().fit_transform(patch)
    estimates = shipped.mixture.transform(R)
    expected = np.hypot(estimates[:, ::2], estimates[:, 1::2])
    assert_allclose(shipped.respond(patch), expected)
    assert_allclose(shipped.saliency(image)[12, 15], expected.max())
    assert_allclose(
        shipped.coassignment(patch), shipped.mixture.predict_proba(R)[:, :4]
    )


def test_saliency_is_the_same_in_any_form_and_zero_where_flat(shipped):
    image = data.camera()[200:240, 200:270].copy()
    image[:, 35:] = 200
    expected = shipped.saliency(image)
    assert_array_equal(expected[:, 46:], 0)
    assert expected[:, :35].min() > 0
    for form in [image / 255, image.astype(np.uint16) * 257, np.dstack([image] * 3)]:
        assert_allclose(shipped.saliency(form), expected, atol=1e-9)
    assert_allclose(shipped.saliency(np.rot90(image)), np.rot90(expected), atol=1e-6)


@pytest.mark.filterwarnings("error::UserWarning")
def test_one_phase_and_named_columns():
    patches = np.random.default_rng(0).random((200, 25, 25))
    filters = CenterSurroundFilters(n_phases=1).set_output(transform="pandas")
    R = filters.fit_transform(patches)
    gsm = GSMMixture(tol=1, random_state=0).set_output(transform="pandas").fit(R)
    for neurons in (ModelNeurons(gsm), ModelNeurons(gsm, filters)):
        assert_allclose(neurons.respond(patches), gsm.transform(R).abs())
    with pytest.raises(ValueError, match=r"72 columns.*fitted on 36"):
        ModelNeurons(gsm, CenterSurroundFilters())


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("images", [data.camera, data.gravel])
def test_a_mixture_from_other_filters_is_noticed(images):
    patches = sample_patches([images()], 1000, random_state=0)
    default, longer = (
        GSMMixture(symmetry="rotation", tol=0.1, random_state=0).fit(
            CenterSurroundFilters(wavelength=wavelength).fit_transform(patches)
        )
        for wavelength in (3.5, 6)
    )
    ModelNeurons(default)
    ModelNeurons(longer, CenterSurroundFilters(wavelength=6))
    with pytest.warns(UserWarning, match="another wavelength"):
        ModelNeurons(longer)


@pytest.mark.parametrize(
    "call",
    [
        lambda angle: grating(orientation=angle),
        lambda angle: grating(phase=angle),
        lambda angle: annulus(orientation=angle),
        lambda angle: flankers(angle),
        lambda angle: bar_display([[0, np.nan, angle]]),
        lambda angle: V1Transformer.from_pretrained().respond([grating()], [0, angle]),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_radians_are_noticed(call):
    call(90)
    call(1.5)
    with pytest.warns(UserWarning, match="radians"):
        call(np.pi / 2)


def test_stimuli_add_up_and_have_their_areas():
    assert_allclose(grating(9) + annulus(9), grating())
    assert_allclose(annulus(5, 12) + grating(5), grating(12))
    uniform = {"contrast": 1, "wavelength": 1e9, "size": 41}
    assert_allclose(2 * grating(20, **uniform).sum(), np.pi * 100, rtol=0.01)
    assert_allclose(flankers(30, 12, 10, **uniform).sum(), np.pi * 25, rtol=0.01)
    assert_allclose(2 * bar_display([[0, np.nan, 90]], contrast=1).sum(), 10)
    assert bar_display([[45]], spacing=5)[1, 1] > 0  # anticlockwise: up and to the left


def test_a_gap_has_no_saliency(shipped):
    orientations = np.zeros((4, 5))
    orientations[1, 2] = np.nan
    bars = bar_saliency(shipped, orientations)
    assert_array_equal(np.isnan(bars), np.isnan(orientations))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: grating(contrast=50), "contrast"),
        (lambda _: grating(size=10**6), "GiB"),
        (lambda _: annulus(9, 5), "outer_diameter"),
        (lambda _: bar_display([0, 90]), "2-D grid"),
        (lambda neurons: size_tuning(neurons, []), "at least one"),
        (lambda neurons: neurons.saliency(np.zeros((9, 9))), "too small"),
    ],
)
def test_bad_arguments_are_named(shipped, call, message):
    with pytest.raises(ValueError, match=message):
        call(shipped)
