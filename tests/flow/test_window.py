import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rofl_sk.flow import DenseFlowWindow, HeadingFlow, Hyperflow

pytestmark = pytest.mark.filterwarnings("error")


def test_each_sample_is_the_mean_of_the_known_flow_in_its_cell():
    rng = np.random.default_rng(0)
    frame = np.ma.array(rng.normal(size=(40, 60, 2)), mask=False)
    frame[rng.random((40, 60)) < 0.3] = np.ma.masked
    # Cells of 6 pixels, about a point 8 pixels right of the centre and 2 above it.
    block = frame[3:33, 23:53].reshape(5, 6, 5, 6, 2).mean(axis=(1, 3))
    expected = np.radians(np.moveaxis(block[::-1] * [1, -1], 2, 0)) / 2 * 50
    window = DenseFlowWindow(5, 6, (4, 1), pixels_per_degree=2, frame_rate=50)
    assert_allclose(window.fit_transform(frame), expected.reshape(1, -1), atol=1e-7)
    upright = window.set_params(y_down=False).transform(frame[::-1] * [1, -1])
    assert_allclose(upright, expected.reshape(1, -1), atol=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_resolution_aspect_ratio_and_frame_rate_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    p, (density, rate) = rng.normal(size=6), rng.uniform([3, 20], [9, 120])
    height, width = (density * rng.uniform(36, 60, 2)).astype(int)
    y, x = np.ogrid[:height, :width]
    x, y = (x + 0.5 - width / 2) / density - 2, (height / 2 - y - 0.5) / density + 1
    vx = p[0] + (p[2] + p[4]) * x + (p[5] - p[3]) * y
    vy = p[1] + (p[3] + p[5]) * x + (p[2] - p[4]) * y
    window = DenseFlowWindow(origin=(2, -1), pixels_per_degree=density, frame_rate=rate)
    X = window.transform(iter([np.dstack([vx, -vy]) * density / rate]))
    assert_allclose(np.degrees(X), Hyperflow(scale=1).fit_transform([p]), atol=0.03)


def test_a_flat_screen_gives_the_retinal_flow_of_self_motion():
    y, x = np.mgrid[:240, :300] + 0.5
    flow = 0.5 * np.dstack([x - 150, y - 120]) / 30  # half a wall's distance a second
    window = DenseFlowWindow(17, 45, pixels_per_degree=np.radians(100))
    X = window.set_params(projection="tangent").transform(flow)
    assert_allclose(X, HeadingFlow().fit_transform([[0]]), atol=1e-3)


def test_unknown_cells_take_a_neighbour_and_those_off_the_frame_are_still():
    frame = np.tile([1.0, 0.0], (2, 5, 1)) * np.arange(5)[:, None]
    frame[:, 4] = 1e10
    window = DenseFlowWindow(5, 2, pixels_per_degree=1, frame_rate=1)
    with pytest.warns(UserWarning, match="10 of the window's 25 cells lie outside"):
        X, valid = window.transform(frame), window.valid_mask(frame)
    expected = np.outer([0, 1, 1, 1, 0], [0, 1, 2, 3, 3])
    assert_allclose(np.degrees(X[0, :25]).reshape(5, 5), expected, atol=1e-6)
    assert_array_equal(valid[0], np.outer([0, 1, 1, 1, 0], [1, 1, 1, 1, 0]))


@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"origin": (100, 0)}, 1, "289 cells lie outside"),
        ({"origin": 3}, 1, "origin"),
        ({"origin": (np.nan, 0)}, 1, "origin"),
        ({"size": 1}, 1, "size"),
        ({"frame_rate": 0}, 1, "frame_rate"),
        ({"projection": "dome"}, 1, "projection"),
        ({}, np.nan, "no known pixel"),
    ],
)
def test_bad_input(options, value, message):
    window = DenseFlowWindow(pixels_per_degree=1, **options)
    with pytest.raises(ValueError, match=message):
        window.fit_transform(np.full((40, 40, 2), value))
