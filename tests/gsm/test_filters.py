import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import correlate
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import validate_data

from rofl_sk.gsm import CenterSurroundFilters, equalize_contrast, flankers, grating
from rofl_sk.gsm._kernels import turned_grid
from rofl_sk.gsm._layout import turn_matrix


class AnyWidthFilters(CenterSurroundFilters):
    """Repeats the checks' few columns until they fill a patch."""

    def _check_patches(self, X, reset):
        rows = validate_data(self, X, reset=reset)
        return rows[:, np.arange(441) % rows.shape[1]].reshape(-1, 21, 21, 1)


@pytest.mark.filterwarnings("ignore:X runs from")
@parametrize_with_checks([AnyWidthFilters()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def grey():
    return np.random.default_rng(0).integers(256, size=(5, 21, 21), dtype=np.uint8)


def outputs(patches, **settings):
    return CenterSurroundFilters(**settings).fit_transform(patches)


def test_kernels_are_balanced_compact_and_in_place(grey):
    filters = CenterSurroundFilters().fit(grey)
    kernels = dict(zip(filters.get_feature_names_out(), filters.kernels_, strict=True))
    assert_allclose(filters.kernels_.sum(axis=(1, 2)), 0, atol=1e-14)
    assert_allclose(np.linalg.norm(filters.kernels_, axis=(1, 2)), 1)
    for name, top, left in [
        ("center_0_even", 6, 6),
        ("surround_45_at_0_even", 0, 6),
        ("surround_0_at_90_even", 6, 0),
    ]:
        rows, columns = np.nonzero(kernels[name])
        assert (rows.min(), rows.max()) == (top, top + 8)
        assert (columns.min(), columns.max()) == (left, left + 8)


def test_pairs_are_tuned_to_orientation_and_blind_to_phase():
    for index, angle in enumerate([0, 45, 90, 135]):
        R = outputs([grating(orientation=angle, phase=p) for p in range(0, 180, 30)])
        energies = np.hypot(R[:, 0:8:2], R[:, 1:8:2])
        assert np.ptp(energies[:, index]) < 0.03 * energies.max()
        assert np.delete(energies, index, axis=1).max() < 0.3 * energies.max()


def test_flankers_land_on_the_filters_of_their_position():
    filters = CenterSurroundFilters(n_phases=1).set_output(transform="pandas")
    R = filters.fit_transform([flankers(45, 6, orientation=45)]).iloc[0]
    assert set(R.nlargest(2).index) == {f"surround_45_at_{p}_even" for p in (45, 225)}


@pytest.mark.parametrize("n_phases", [1, 2])
def test_turning_a_patch_permutes_the_outputs(grey, n_phases):
    turn = turn_matrix(n_phases)
    R = outputs(grey, n_phases=n_phases)
    quarter = outputs(np.rot90(grey, axes=(1, 2)), n_phases=n_phases)
    assert_allclose(quarter, R @ (turn @ turn).T, atol=1e-12)

    def waves(angle):
        x, y = turned_grid(21, angle)
        return np.cos(1.7 * x + 0.4 * y + 1) + np.cos(0.9 * y - 1.3 * x + 2)

    before, after = outputs([waves(0), waves(45)], n_phases=n_phases)
    assert_allclose(after, turn @ before, atol=0.03 * np.abs(before).max())


def test_one_phase_is_the_even_half(grey):
    assert_allclose(outputs(grey, n_phases=1), outputs(grey)[:, ::2], atol=1e-12)


def test_every_form_of_a_patch_gives_the_same_outputs(grey):
    rgb = np.stack([grey] * 3, axis=-1)
    expected = outputs(grey / 255)
    for form in [
        grey,
        grey.astype(np.uint16) * 257,
        (grey / 255).astype(np.float32),
        rgb,
        np.concatenate([rgb, np.full_like(rgb[..., :1], 255)], axis=-1),
        grey.reshape(5, -1),
        pd.DataFrame(grey.reshape(5, -1)),
        np.pad(grey, [(0, 0), (2, 2), (5, 6)]),
        (grey / 255).tolist(),
    ]:
        assert_allclose(outputs(form), expected, atol=1e-6)


def test_flat_patches_give_zeros():
    assert_array_equal(outputs(np.full((2, 21, 21), 0.3)), 0)


def test_whole_image_matches_scipy():
    image = np.random.default_rng(0).random((150, 31))
    filters = CenterSurroundFilters()
    dense = filters.transform_image(image)
    assert_allclose(dense[10, 10], filters.fit_transform([image[:21, :21]])[0])
    for k in (0, 3, 27, 71):
        expected = correlate(image, filters.kernels_[k], mode="mirror")
        assert_allclose(dense[..., k], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("patches", "message"),
    [
        (np.zeros((3, 20, 21)), "too small: 20 x 21"),
        (np.zeros((3, 440)), "must have shape"),
        (np.zeros((3, 3, 21, 21)), "must have shape"),
        (np.full((3, 21, 21), np.nan), "NaN"),
        (np.zeros((3, 23, 23)), r"\(23, 23\).*\(21, 21\)"),
    ],
)
def test_bad_patches_are_refused(grey, patches, message):
    with pytest.raises(ValueError, match=message):
        CenterSurroundFilters().fit(grey).transform(patches)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((20, 99)), "too small: 20 x 99"),
        (np.zeros((3, 30, 30)), "must have shape"),
        (np.full((30, 30), np.inf), "infinity"),
        ("photo.png", "array of numbers"),
        (np.broadcast_to(0.0, (30_000, 30_000)), "GiB"),
    ],
)
def test_bad_images_are_refused(image, message):
    with pytest.raises(ValueError, match=message):
        CenterSurroundFilters().transform_image(image)


@pytest.mark.parametrize("settings", [{"n_phases": 3}, {"wavelength": 2}])
def test_bad_settings_are_named(grey, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        outputs(grey, **settings)


def test_equalize_contrast_keeps_directions_and_power():
    R = np.random.default_rng(0).laplace(size=(100, 9))
    lengths = np.linalg.norm(R, axis=1, keepdims=True)
    strong = lengths[:, 0] > np.quantile(lengths, 0.7)
    expected = (R / lengths)[strong] * np.sqrt((R[strong] ** 2).sum() / 30)
    assert_allclose(equalize_contrast(R, keep=0.3), expected)
    with pytest.raises(ValueError, match="no row"):
        equalize_contrast(0 * R)
