import av
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import center_of_mass, gaussian_filter, label

from rofl_sk.flow import Hyperflow, UniformMotion, VideoFlow, write_dot_movie

pytestmark = pytest.mark.filterwarnings("error")

RIG = {"pixels_per_degree": 10, "frame_rate": 60, "verbose": 0}
UP = UniformMotion(scale=np.pi / 180).fit_transform([[90, 6]])


def write(path, flow, **options):
    return write_dot_movie(path, flow, **RIG | {"random_state": 0} | options)


def read(path):
    with av.open(path) as file:
        return np.array([f.to_ndarray(format="gray") for f in file.decode(video=0)])


def smooth(shape):
    noise = np.random.default_rng(0).normal(size=(4, 2, *shape))
    flow = gaussian_filter(noise, (0, 0, 2.5, 2.5))
    return np.radians(8 * flow / flow.std())


APERTURES = Hyperflow(diameter=22, scale=np.pi / 180).fit_transform(
    np.random.default_rng(0).normal(size=(4, 6)) * [8, 8, 0.4, 0.4, 0.4, 0.4]
)


@pytest.mark.parametrize(
    ("flow", "window"),
    [
        (smooth((17, 17)), {}),
        (APERTURES.reshape(4, 2, 17, 17), {}),
        (smooth((9, 17)), {"origin": (14, -6), "projection": "tangent", "fov": 12}),
    ],
)
def test_video_flow_gives_the_flow_back(tmp_path, flow, window):
    write(tmp_path / "dots.mkv", flow, **window)
    again = VideoFlow(flow.shape[2:], **RIG, **window).transform(tmp_path / "dots.mkv")
    errors = np.linalg.norm(again.reshape(flow.shape) - flow, axis=1)
    assert errors[1:].mean() < 0.15 * np.linalg.norm(flow[1:], axis=1).mean()


def test_every_container_holds_the_same_pixels_at_the_stated_rate(tmp_path):
    paths = [tmp_path / f"dots.{kind}" for kind in ("mkv", "avi", "mp4", "MOV")]
    for path in paths:
        write(path, UP, duration=0.05, frame_rate=59.94, screen=(321, 333))
        assert_array_equal(read(path), read(paths[0]))
        times = VideoFlow().frame_times(path)
        assert_allclose(times, np.arange(3) / 59.94, atol=1e-3)
    assert read(paths[0]).shape == (3, 321, 333)
    assert sorted(tmp_path.iterdir()) == sorted(paths)


def test_a_dot_moves_by_the_stated_fraction_of_a_pixel(tmp_path):
    path = tmp_path / "dot.avi"
    write(
        path,
        UP.reshape(2, 17, 17) / 4,
        duration=0.1,
        density=1e-4,
        lifetime=None,
        dot_size=0.8,
    )
    frames = read(path)
    steps = np.diff([center_of_mass(frame) for frame in frames], axis=0)
    assert_allclose(steps, [[-1.5 * 10 / 60, 0]] * 5, atol=0.05)
    assert frames[0].sum() / 255 == pytest.approx(np.pi * 4**2, rel=0.03)


def test_density_lifetime_and_duration(tmp_path):
    path = tmp_path / "still.avi"
    shown = write(path, np.zeros((2, 578)), duration=0.05, density=0.5, lifetime=0.1)
    assert shown.tolist() == [0, 0, 0, 1, 1, 1]
    lit = read(path) > 127
    assert label(lit[0])[1] == pytest.approx(0.5 * 31.875**2, rel=0.1)
    surviving = (lit & lit[0]).sum(axis=(1, 2)) / lit[0].sum()
    assert_allclose(surviving, 1 - np.arange(6) / 6, atol=0.06)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.gif", {}, "to be lossless"),
        ("a.mkv", {"duration": None}, "Raise duration"),
        ("a.mkv", {"lifetime": 0.02}, "in seconds"),
        ("a.mkv", {"density": 0}, "density"),
        ("a.mkv", {"pixels_per_degree": 1e5}, "memory"),
        ("a.mkv", {"screen": 500}, "height, width"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, name, options, message):
    with pytest.raises(ValueError, match=message):
        write(tmp_path / name, UP, **{"duration": 0.1} | options)
    assert not list(tmp_path.iterdir())


def test_doubtful_input_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="Convert deg/s"):
        write(tmp_path / "a.mkv", np.degrees(UP), duration=0.04)
    with pytest.warns(UserWarning, match="cuts some of it off"):
        write(tmp_path / "a.mkv", UP, duration=0.04, screen=(100, 400))
