import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from rofl_sk.flow import DenseFlowWindow, ROFLGenerator, VideoFlow

pytestmark = pytest.mark.filterwarnings("error")

TEXTURE = gaussian_filter(np.random.default_rng(0).random((256, 256)), 1.5, mode="wrap")
STILL = [TEXTURE[:96, :96]] * 4
PURSUIT = np.outer(range(4), [0.5, -0.25])  # 15 deg/s right and 7.5 down, at 30 Hz


def video(**options):
    defaults = {"size": 5, "fov": 6, "pixels_per_degree": 4, "verbose": 0}
    return VideoFlow(**defaults | options)


def velocity(X):
    return np.degrees(X.reshape(len(X), 2, -1).mean(axis=2))


def spiral(x, y, t):
    """A texture that turns and expands about the screen's centre."""
    z = (x + 1j * y) * np.exp(-(0.02 + 0.03j) * t)
    return map_coordinates(TEXTURE, [4 * z.imag, 4 * z.real], mode="grid-wrap")


def listing(gaze):
    """The rotation from straight ahead to the gaze, about the axis normal to both."""
    return Rotation.align_vectors([[*np.tan(np.radians(gaze)), 1]], [[0, 0, 1]])[0]


@pytest.mark.parametrize("projection", ["linear", "tangent"])
def test_it_equals_the_flow_of_a_movie_that_is_shifted_by_the_gaze(projection):
    gaze = np.array([[14, -9], [14.5, -9.2], [14.2, -8.5], [13, -8]])
    y, x = np.meshgrid(*(np.arange(n) - (n - 1) / 2 for n in (288, 352)), indexing="ij")
    x, y = x / 4, -y / 4

    def on_retina(t):
        if projection == "linear":
            return spiral(x + gaze[t, 0], y + gaze[t, 1], t)
        rays = np.dstack([np.radians(x), np.radians(y), np.ones_like(x)])
        rays = rays @ listing(gaze[t]).as_matrix().T
        return spiral(*np.degrees(rays[..., :2] / rays[..., 2:]).transpose(2, 0, 1), t)

    flow = video(size=9, fov=10, origin=(3, -2), projection=projection)
    expected = flow.transform(map(on_retina, range(4)))
    X = flow.transform([spiral(x, y, t) for t in range(4)], gaze=gaze)
    assert not X[0].any()
    assert np.linalg.norm(X - expected) < 0.02 * np.linalg.norm(expected)


def test_an_eye_that_holds_a_point_of_a_moving_wall_gets_the_generators_flow():
    # Along a radius, Listing's law gives no torsion, as the generator's eye has none.
    point, speed, rate = np.array([0.2, -0.1]), np.array([0.4, -0.2]), 1000
    scene = ROFLGenerator("fixate", 0, size=9, fov=30)
    expected = scene.transform([[*point, *-speed, 0]])
    gaze = np.degrees(np.arctan([point, point + speed / rate]))
    window = DenseFlowWindow(9, 30, (0, 0), np.radians(100), rate, projection="tangent")
    X = window.transform(
        np.tile(100 * speed * [1, -1] / rate, (300, 300, 1)), gaze=gaze
    )
    assert_allclose(X, expected, atol=0.003 * np.hypot(*speed))


@pytest.mark.parametrize("projection", ["linear", "tangent"])
def test_a_gaze_on_the_centre_changes_nothing(projection):
    dense = np.random.default_rng(0).normal(size=(3, 60, 80, 2))
    window = DenseFlowWindow(5, 4, (1, 2), 4, projection=projection)
    X = window.transform(dense, gaze=np.zeros((3, 2)))
    assert_allclose(X, window.transform(dense), atol=1e-7)


def test_dense_flow_leads_from_each_sample_of_the_gaze_to_the_next():
    dense = np.random.default_rng(0).normal(size=(3, 60, 80, 2))
    gaze = np.array([[0, 0], [1, -1], [0.3, 0.2], [2, 1]])
    window = DenseFlowWindow(5, 3, (1, 2), 4)
    X = window.transform(iter(dense), gaze=gaze).reshape(3, 2, -1)
    for t in range(3):
        moved = DenseFlowWindow(5, 3, gaze[t] + (1, 2), 4).transform(dense[t])
        eye = np.radians(gaze[t + 1] - gaze[t])[:, None] * 30
        assert_allclose(X[t], moved.reshape(2, -1) - eye, atol=1e-6)
    X = window.transform(0 * dense, gaze=PURSUIT[:3])
    assert_allclose(velocity(X), [[-15, 7.5]] * 3, rtol=1e-5)
    assert window.valid_mask(dense, gaze=[gaze, gaze]).shape == (6, 5, 5)


def test_the_flow_is_estimated_once_for_all_showings():
    calls, dense = [], np.random.default_rng(0).normal(size=(96, 96, 2))
    flow = video(estimator=lambda a, b: calls.append(1) or dense)
    gazes = np.random.default_rng(1).uniform(-2, 2, (3, 4, 2))
    X = flow.transform(iter(STILL), gaze=gazes)
    assert len(calls) == 3
    assert_array_equal(X, np.vstack([flow.transform(STILL, gaze=g) for g in gazes]))
    tables = [pd.DataFrame(g[:, ::-1], columns=["eye_y", "eye_x"]) for g in gazes]
    assert_array_equal(flow.transform(STILL, gaze=tables), X)


def test_a_saccade_keeps_its_speed_and_takes_the_window_far():
    frames = np.tile(TEXTURE[:96], (3, 1, 3))
    frames[:, :, 600:] = [np.roll(frames[0], t, axis=1)[:, 600:] for t in range(3)]
    X = video(frame_rate=5).transform(frames, gaze=[[0, 0], [80, 0], [80, 0]])
    assert_allclose(velocity(X), [[0, 0], [-400, 0], [1.25, 0]], atol=0.05)


def test_the_eye_moves_nothing_on_a_blank_screen_or_along_stripes():
    blank = np.full((4, 700, 700), 0.37)
    assert not video(pixels_per_degree=43).transform(blank, gaze=PURSUIT).any()
    frames = np.full((4, 256, 256), 0.5)
    frames[:, 88:168, 88:168] = TEXTURE[:80, :80]
    X = video(fov=24).transform(frames, gaze=PURSUIT)
    field = np.degrees(X[1]).reshape(2, 5, 5)
    assert_allclose(field[:, 2, 2], [-15, 7.5], rtol=0.02)
    assert np.count_nonzero(field) == np.count_nonzero(field[:, 1:4, 1:4])
    y, x = np.ogrid[48:-48:-1, :96]
    X = video().transform([np.sin((x + y) / 4)] * 4, gaze=PURSUIT)
    assert_allclose(velocity(X)[1], [-3.75, -3.75], atol=0.1)


def test_a_blink_blanks_the_rows_on_both_sides():
    blink = np.ma.array(PURSUIT, mask=False)
    blink[1, 0] = np.ma.masked
    with pytest.warns(UserWarning, match=r"NaN .* 2 of 8 rows \(5, 6\)"):
        X = video().transform(STILL, gaze=[PURSUIT, blink])
    assert not X[4:7].any()
    assert_array_equal(X[7], X[3])


def test_cells_that_leave_the_frame_are_still():
    gaze = [[0, 0], [9, 0], [30, 0], [30, 0]]
    with pytest.warns(UserWarning, match=r"In 2 of 4 rows \(2, 3\), cells .* outside"):
        X = video().transform(STILL, gaze=gaze).reshape(4, 2, 5, 5)
    assert_allclose(np.degrees(X[2, 0, 0]), [-630] * 4 + [0], rtol=1e-3)
    assert not X[3].any()


def test_a_gaze_that_no_eye_could_follow_gets_a_warning():
    with pytest.warns(UserWarning, match="faster than any saccade"):
        video(frame_rate=500).transform(STILL, gaze=[[0, 0], [4, 0], [0, 0], [0, 0]])


def test_a_pipeline_passes_the_gaze_on():
    pipe = make_pipeline(video(), FunctionTransformer(velocity))
    expected = [[0, 0]] + [[-15, 7.5]] * 3
    X = pipe.fit_transform(STILL, videoflow__gaze=PURSUIT)
    assert_allclose(X, expected, atol=0.01)
    with pytest.warns(UserWarning, match="fit was given a gaze"):
        pipe.transform(STILL)
    with sklearn.config_context(enable_metadata_routing=True):
        pipe = pickle.loads(pickle.dumps(pipe.fit(STILL, gaze=PURSUIT)))
        assert_array_equal(pipe.transform(STILL, gaze=PURSUIT), X)
    table = (
        video().set_output(transform="pandas").fit_transform(STILL, gaze=[PURSUIT] * 2)
    )
    assert table.shape == (8, 50)
    assert table.columns[0] == "vx_r0_c0"


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize(
    ("gaze", "message"),
    [
        (PURSUIT[:3], "3 samples"),
        (np.zeros((6, 2)), "6 samples, and X has 4 frames"),
        (PURSUIT.T, "x and y last"),
        (PURSUIT[0], "x and y last"),
        ([PURSUIT, PURSUIT[:3]], "ended early"),
        (PURSUIT + 400, "in pixels"),
        (PURSUIT + 48, "outside the frame.* gaze must be in degrees"),
        (PURSUIT + np.inf, "lost sample"),
        (PURSUIT + np.nan, "every frame"),
    ],
)
def test_bad_gaze(container, gaze, message):
    with pytest.raises(ValueError, match=message):
        video().transform(container(STILL), gaze=gaze)
    dense = container(np.zeros((4, 96, 96, 2)))
    with pytest.raises(ValueError, match=message):
        DenseFlowWindow(5, 6, pixels_per_degree=4).transform(dense, gaze=gaze)
