"""Gratings, plaids and dots on a screen of 800 × 800 pixels at 60 Hz."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import fourier_gaussian, fourier_shift, gaussian_filter

from rofl_sk.flow import VideoFlow

pytestmark = pytest.mark.filterwarnings("error")

X = (np.arange(800, dtype=np.float32) - 399.5) / 20
Y = -X[:, None]
RADIUS = np.hypot(X, Y)


def unit(direction):
    return np.array([np.cos(np.radians(direction)), np.sin(np.radians(direction))])


def grating(frequency, speed, direction):
    x, y = unit(direction).tolist()
    travel = np.float32([0, speed / 60])[:, None, None]
    return np.sin(2 * np.pi * frequency * (x * X + y * Y - travel))


def field(frames):
    """The flow (2, 17, 17) in deg/s, of frames from -1 to 1 that are made bytes."""
    frames = np.rint(127.5 + 127.5 * frames).astype(np.uint8)
    X = VideoFlow(frame_rate=60, verbose=0).transform(frames)
    return np.degrees(X[1]).reshape(2, 17, 17)


def assert_velocity(cells, speed, direction, tolerance=0.08):
    miss = cells.reshape(2, -1) - speed * unit(direction)[:, None]
    assert np.hypot(*miss).mean() < tolerance * speed


@pytest.mark.parametrize("shape", [np.positive, lambda wave: np.clip(3 * wave, -1, 1)])
@pytest.mark.parametrize(
    ("frequency", "speed", "direction"),
    [(0.1, 64, 200), (0.5, 8, 0), (1, 8, 90), (1, 24, 130), (2, 8, 0), (2, 1, 20)],
)
def test_a_full_field_grating_has_its_normal_velocity(
    shape, frequency, speed, direction
):
    frames = shape(grating(frequency, speed, direction))
    assert_velocity(field(frames), speed, direction)


@pytest.mark.parametrize("background", [0, -1])
@pytest.mark.parametrize("frequency", [0.25, 1, 2])
def test_a_faint_grating_moves_only_in_its_aperture(frequency, background):
    frames = np.where(RADIUS < 4, 0.2 * grating(frequency, 8, 60), background)
    frames[:, 395:405, 100:110] = 1  # a fixation point
    flow = field(frames)
    assert_velocity(flow[:, 8, 7:10], 8, 60)
    assert_allclose(flow[:, [5, 11]], 0, atol=0.4)


@pytest.mark.parametrize("half_angle", [30, 67.5])
@pytest.mark.parametrize("frequency", [0.25, 2])
def test_a_plaid_moves_as_a_pattern(frequency, half_angle):
    speed = 8 * np.cos(np.radians(half_angle))
    frames = sum(grating(frequency, speed, 110 + a) for a in (-half_angle, half_angle))
    assert_velocity(field(frames / 2 * (RADIUS < 10))[:, 6:11, 6:11], 8, 110)


@pytest.mark.parametrize(
    ("frequency", "sd", "speed"),
    [(0.1, 2, 24), (0.1, 5, 2), (0.25, 2, 2), (0.25, 3, 12), (0.5, 2, 2)],
)
def test_a_coarse_gabor_has_its_normal_velocity(frequency, sd, speed):
    frames = grating(frequency, speed, 70) * np.exp(-((RADIUS / sd) ** 2) / 2)
    assert_velocity(field(frames)[:, 7:10, 7:10], speed, 70)


def test_a_fine_gabor_is_followed_though_its_faint_outline_changes():
    for phase in np.arange(6) / 12:
        frames = np.sin(4 * np.pi * (X + phase - np.float32([[[0]], [[4 / 60]]])))
        frames = frames * np.exp(-((RADIUS / 2.5) ** 2) / 2)
        assert_velocity(field(frames)[:, 7:10, 7:10], 4, 0)


@pytest.mark.parametrize("contrast", [1, 0.5])
def test_a_plaid_with_both_gratings_on_one_side_is_no_gabor(contrast):
    first, second = (grating(0.5, 8 * unit(a)[0], 50 + a) for a in (25, 70))
    flow = field((first + contrast * second) / 2 * (RADIUS < 10))
    assert_velocity(flow[:, 6:11, 6:11], 8, 50)


def test_two_gabors_keep_their_own_directions():
    left, right = (np.exp(-((X - x) ** 2 + Y**2) / 8) for x in (-7.5, 7.5))
    flow = field(left * grating(0.25, 8, 30) + right * grating(0.25, 4, 160))
    assert_velocity(flow[:, 7:10, 3:6], 8, 30)
    assert_velocity(flow[:, 7:10, 11:14], 4, 160)


def test_noise_is_overcome_or_gets_a_warning():
    noise = np.random.default_rng(0).normal(size=(2, 800, 800))

    def noisy(signal, sd):
        return field((signal + sd * noise).clip(-1, 1))

    gabor = grating(0.25, 8, 60) * np.exp(-(RADIUS**2) / 8)
    assert_velocity(noisy(gabor, 0.03)[:, 7:10, 7:10], 8, 60)
    assert_velocity(noisy(grating(0.1, 8, 60) / 2, 0.3), 8, 60, tolerance=0.1)
    assert_allclose(noisy(grating(0.25, 0, 60) / 2, 0.05), 0, atol=0.3)
    with pytest.warns(UserWarning, match="unreliable.*noise"):
        noisy(grating(0.25, 1, 60) / 2, 0.3)


@pytest.mark.parametrize("contrast", [0.1, 0.5])
@pytest.mark.parametrize("frequency", [0.25, 1])
def test_a_photodiodes_patch_beside_the_window_is_ignored(frequency, contrast):
    frames = contrast * grating(frequency, 8, 60)
    frames[:, :70, :70] = [[[1]], [[-1]]]
    assert_velocity(field(frames), 8, 60)


def test_a_centre_and_its_surround_keep_their_own_directions():
    flow = field(np.where(RADIUS < 5, grating(1, 8, 0), grating(1, 4, 100)))
    assert_velocity(flow[:, 8, 7:10], 8, 0)
    assert_velocity(flow[:, :3], 4, 100)


@pytest.mark.parametrize("speed", [1, 8, 64])
def test_small_dots_in_an_aperture(speed):
    places = np.fft.fft2(np.random.default_rng(0).random((800, 800)) < 0.003)
    dots = fourier_gaussian(places, 1)
    shifts = (0, 0), unit(30)[::-1] * [-1, 1] * speed / 3
    frames = np.array([np.fft.ifft2(fourier_shift(dots, s)).real for s in shifts])
    flow = field(2 * (6 * frames * (RADIUS < 8)).clip(0, 1) - 1)
    assert_velocity(flow[:, 6:11, 6:11], speed, 30, tolerance=0.1)


@pytest.mark.parametrize("frequency", [4, 6.5, 8])  # shrinking erases the second
def test_a_grating_that_is_too_fine_says_so_and_a_smaller_window_cures_it(frequency):
    frames = grating(frequency, 2, 90) * (RADIUS < 10)
    with pytest.warns(UserWarning, match="too fine.*Lower fov"):
        field(frames)
    flow = VideoFlow(fov=4, frame_rate=60, verbose=0).transform(frames)
    assert_velocity(np.degrees(flow[1]), 2, 90)


def test_stuck_pixels_change_nothing_in_frames_that_are_shrunk():
    rng = np.random.default_rng(0)
    texture = gaussian_filter(rng.normal(size=(800, 800)), 4)
    frames = [800 + 30 * np.roll(texture, 3 * t, 1) / texture.std() for t in (0, 1)]
    frames, flow = np.uint16(frames), VideoFlow(verbose=0)
    clean = flow.transform(frames)
    frames[:, *rng.integers(800, size=(2, 30))] = 65535
    assert_allclose(flow.transform(frames), clean, atol=0.05 * clean.max())


def test_an_aperture_that_is_too_small_says_so():
    with pytest.warns(UserWarning, match="too small"):
        field(grating(1, 8, 0) * (RADIUS < 1))
    assert not field(np.array([RADIUS < 0.2] * 2)).any()  # a fixation point is quiet


def test_a_smooth_spot_that_jumps_is_not_taken_for_a_grating():
    frames = np.exp(-((X - np.float32([[[0]], [[4]]])) ** 2 + Y**2) / 4)
    assert_velocity(field(frames)[:, 8, 8], 240, 0)
