import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted, validate_data

from rofl_sk.datasets import read_kitti_flow
from rofl_sk.flow import DenseFlowTransformer, ROFLGenerator


def noise(height, width, seed=0):
    return np.random.default_rng(seed).normal(size=(height, width, 2))


class RowsAsFrames(DenseFlowTransformer):
    """Reads each row as a frame, since scikit-learn's checks feed only tables."""

    def fit(self, X, y=None):
        return super().fit(self._frames(X, reset=True))

    def transform(self, X):
        check_is_fitted(self)
        return super().transform(self._frames(X, reset=False))

    def _frames(self, X, reset):
        X = validate_data(self, X, reset=reset, ensure_all_finite="allow-nan")
        return np.stack([X, -X], axis=-1)[:, None]

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = True, False
        return tags


@parametrize_with_checks([RowsAsFrames(2, "resize")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", ["patches", "resize"])
def test_a_scene_stored_as_an_image_comes_back(method):
    X, _ = ROFLGenerator(random_state=0).sample(3)
    upright = np.moveaxis(X.reshape(3, 2, 17, 17), 1, -1)
    images = upright[:, ::-1] * [1, -1]
    dense = DenseFlowTransformer(method=method, scale=1)
    assert_array_equal(dense.fit_transform(images), X)
    assert_array_equal(dense.set_params(y_down=False).fit_transform(upright), X)


@pytest.mark.parametrize("seed", range(10))
def test_patches_match_a_naive_loop(seed):
    rng = np.random.default_rng(seed)
    size, stride, k = (int(n) for n in rng.integers([2, 1, 1], [5, 6, 4]))
    frames = [noise(*rng.integers(12, 24, 2), seed=seed + i) for i in range(2)]
    for frame in frames:
        frame[rng.random(frame.shape[:2]) < 0.3] = np.nan
    fields, places = [], []
    for n, frame in enumerate(frames):
        for i in range(0, len(frame) - size * k + 1, stride * k):
            for j in range(0, frame.shape[1] - size * k + 1, stride * k):
                block = frame[i : i + size * k, j : j + size * k]
                block = np.ma.masked_invalid(block.reshape(size, k, size, k, 2))
                field = block.mean(axis=(1, 3)).filled(np.nan)[::-1] * [1, -1] / k
                if np.isfinite(field).mean() >= 0.7:
                    fields.append(np.moveaxis(field, 2, 0))
                    places.append((n, i, j))
    dense = DenseFlowTransformer(
        size, stride=stride, downsample=k, min_valid=0.7, scale=1
    )
    X, known = dense.fit_transform(frames), np.isfinite(fields)
    assert np.isfinite(X).all()
    assert_allclose(X.reshape(known.shape)[known], np.array(fields)[known], atol=1e-6)
    assert_array_equal(dense.valid_mask(frames), known[:, 0])
    assert_array_equal(dense.locate(frames), places)


@pytest.mark.parametrize("shape", [(90, 250), (4, 7)])
def test_resizing_keeps_the_share_of_the_frame_crossed(shape):
    frame = np.tile([shape[1] / 10, shape[0] / 5], (*shape, 1))
    frame[::2, ::3] = np.nan
    X = DenseFlowTransformer(10, "resize", scale=1).fit_transform(frame)
    assert_allclose(X.reshape(2, -1), np.tile([[1], [-2]], 100), rtol=1e-6)


def test_resizing_averages_over_areas():
    frame = noise(7, 11)
    fine = frame.repeat(3, axis=0).repeat(3, axis=1)
    expected = fine.reshape(3, 7, 3, 11, 2).mean(axis=(1, 3)) * [3 / 11, 3 / 7]
    X = DenseFlowTransformer(3, "resize", y_down=False, scale=1).fit_transform(frame)
    assert_allclose(X.reshape(2, 3, 3), np.moveaxis(expected, 2, 0), atol=1e-6)


@pytest.mark.parametrize("marker", [np.nan, np.inf, 1e10, np.ma.masked])
def test_unknown_pixels_take_their_nearest_neighbour(marker):
    frame = np.ma.array(noise(5, 5))
    frame[:, 0, 1] = marker
    dense = DenseFlowTransformer(5, min_valid=0.8, y_down=False, scale=1)
    field = dense.fit_transform(frame).reshape(2, 5, 5)
    assert_allclose(field[:, :, 0], frame[:, 1].T, rtol=1e-6)


def test_auto_scale_reaches_the_speed_of_the_training_scenes():
    def median_speed(X):
        return np.median(np.hypot(*X.reshape(-1, 2, 289).swapaxes(0, 1)))

    X = DenseFlowTransformer().fit_transform(50 * noise(34, 34))
    scenes, _ = ROFLGenerator(random_state=0).sample(3000)
    assert median_speed(X) == pytest.approx(median_speed(scenes), rel=0.1)


@pytest.mark.parametrize("jitter", [1e-4, 1e-2, 5e-2])
@pytest.mark.parametrize("width", [6, 30])
def test_a_still_cameras_noise_does_not_set_the_scale(jitter, width):
    frame = jitter * noise(102, 136)
    frame[20 : 20 + width, 40 : 40 + width] += [3, 4]
    assert DenseFlowTransformer().fit(frame).scale_ == pytest.approx(0.14 / 5, rel=0.02)


def test_motion_too_small_to_set_the_scale_gets_a_warning():
    frame = np.random.default_rng(0).normal(0, 0.02, (300, 400, 2))
    frame[100:110, 100:110] = 3, 4
    with pytest.warns(UserWarning, match="takes 100 pixels above 5"):
        DenseFlowTransformer().fit(frame)


def test_a_wide_spread_of_speeds_and_a_wild_pixel_leave_the_median_in_charge():
    frame = noise(68, 68) * np.geomspace(0.1, 1, 68)[:, None]
    frame[5, 5] = 1e6
    median = np.median(np.linalg.norm(frame, axis=2))
    assert DenseFlowTransformer().fit(frame).scale_ == pytest.approx(0.14 / median)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        np.ma.array,
        lambda frame: frame.astype(np.int8),
        lambda frame: [frame.tolist()],
        lambda frame: 1e-20 * frame,
    ],
)
def test_the_container_and_units_do_not_matter(convert):
    frame = (30 * noise(40, 300)).round().clip(-128, 127)
    expected = DenseFlowTransformer(17, downsample=2).fit_transform(frame)
    dense = DenseFlowTransformer(np.uint8(17), downsample=np.uint8(2))
    assert_allclose(dense.fit_transform(convert(frame)), expected, atol=1e-6)


def test_it_behaves_as_an_estimator():
    frames = np.stack([noise(12, 12, seed) for seed in range(4)]).astype(np.float32)
    frames.flags.writeable = False
    dense = DenseFlowTransformer(3).set_output(transform="pandas").fit(frames)
    table = pickle.loads(pickle.dumps(dense)).transform(frames)
    assert list(table.columns) == list(ROFLGenerator(size=3).get_feature_names_out())
    assert_array_equal(table[:16], dense.transform(frames[0]))
    assert_array_equal(table, dense.transform(list(frames)))
    with pytest.raises(NotFittedError):
        clone(dense).transform(frames)
    pipe = make_pipeline(DenseFlowTransformer(3), PCA(2))
    search = GridSearchCV(pipe, {"denseflowtransformer__stride": [1, 3]}, cv=2)
    assert np.isfinite(search.fit(frames).cv_results_["mean_test_score"]).all()


def test_sparse_kitti_flow_gives_fields(data_dir):
    frame = read_kitti_flow(data_dir / "flow_files" / "kitti_noc_000010_10.png")
    X = DenseFlowTransformer(downsample=4).fit_transform(frame)
    assert len(X) > 10
    assert np.isfinite(X).all()


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, np.ones((2, 40, 40)), "channels seem to come first"),
        ({}, np.ones((5, 2, 17, 17)), "as they are.*y_down=False"),
        ({}, np.ones((5, 578)), r"\(height, width, 2\).*own rows.*y_down=False"),
        ({}, pd.DataFrame(np.ones((5, 578))), "own rows"),
        ({}, iter([np.ones((40, 40, 2))]), "not an iterator"),
        ({"y_down": "no"}, np.ones((40, 40, 2)), "y_down"),
        ({}, [], "no frames"),
        ({}, np.ones((40, 40, 2), complex), "must be real"),
        ({"downsample": 3}, np.ones((40, 40, 2)), "too small"),
        ({}, np.zeros((40, 40, 2)), "needs some motion"),
        ({}, np.where(noise(40, 40) > 0, 1, np.nan), "the best has 0.[23]"),
        ({"method": "resize", "scale": 1}, np.full((4, 4, 2), np.nan), "no known"),
        ({"method": "crop"}, np.ones((40, 40, 2)), "method"),
        ({"stride": 0}, np.ones((40, 40, 2)), "stride"),
        ({"stride": 1, "scale": 1}, np.broadcast_to(1, (99, 999, 999, 2)), "GiB"),
    ],
)
def test_bad_input(options, X, message):
    with pytest.raises(ValueError, match=message):
        DenseFlowTransformer(**options).fit_transform(X)
