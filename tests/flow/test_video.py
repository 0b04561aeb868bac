import pickle
import tracemalloc
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from scipy.io import wavfile
from scipy.ndimage import gaussian_filter, map_coordinates
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from rofl_sk._video.clock import remove_rounding
from rofl_sk.baselines import MotionEnergy, MTPopulation
from rofl_sk.datasets import read_flo
from rofl_sk.flow import DenseFlowWindow, Hyperflow, VideoFlow
from rofl_sk.flow._video import _in_threads

pytestmark = pytest.mark.filterwarnings("error")

TEXTURE = gaussian_filter(np.random.default_rng(0).random((256, 256)), 1.5, mode="wrap")
TEXTURE = (255 * (TEXTURE - TEXTURE.min()) / np.ptp(TEXTURE)).astype(np.uint8)
RIGHT_AND_UP = [60, 30]  # deg/s of `drifting`, at 60 Hz and 2 pixels per degree


def drifting(steps, shape=(48, 64)):
    """Frames that move 2 pixels right and 1 up in each step."""
    frames = [np.roll(TEXTURE, (-t, 2 * t), axis=(0, 1)) for t in steps]
    return np.array(frames)[:, : shape[0], : shape[1]]


def estimator(**options):
    defaults = {"size": 3, "fov": 5, "pixels_per_degree": 2, "verbose": 0}
    return VideoFlow(**defaults | options)


def velocity(X):
    """Each row's mean (x, y) in deg/s."""
    return np.degrees(X.reshape(len(X), 2, -1).mean(axis=2))


def write(
    path,
    frames,
    steps=None,
    codec="libx264",
    rate=60,
    prepare=None,
    layout=None,
    coding=None,
    **options,
):
    """Write grey frames, stamped with `steps` of 1 / `rate` seconds."""
    layouts = {"mjpeg": "yuvj420p"} | dict.fromkeys(
        ["ffv1", "gif", "png", "apng"], "gray"
    )
    with av.open(str(path), "w", options=options) as file:
        quality = {"crf": "12"} if codec == "libx264" else {}
        stream = file.add_stream(codec, rate, {"g": "10"} | quality | (coding or {}))
        coder = stream.codec_context
        coder.height, coder.width = frames.shape[1:3]
        coder.pix_fmt = layout or layouts.get(codec, "yuv420p")
        if prepare:
            prepare(stream)
        for i, pixels in enumerate(frames):
            depth = "gray16le" if pixels.dtype == np.uint16 else "gray"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), depth)
            frame.pts = i if steps is None else int(steps[i])
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def copy(source, target, choose=list, stamps=None):
    """Copy the chosen packets without decoding them, with new stamps in ms."""
    with av.open(str(source)) as given, av.open(str(target), "w") as made:
        stream = made.add_stream_from_template(given.streams.video[0])
        for i, packet in enumerate(choose([p for p in given.demux() if p.size])):
            if stamps is not None:
                packet.pts = packet.dts = int(stamps[i])
                packet.time_base = Fraction(1, 1000)
            packet.stream = stream
            made.mux(packet)
    return target


def assert_speed(X, rate=60, tolerance=0.04):
    """Check every row of `drifting` frames that were shown at this rate."""
    assert_allclose(velocity(X)[1:] / RIGHT_AND_UP, rate / 60, rtol=tolerance)


def test_a_title_that_is_not_utf8_is_no_obstacle(tmp_path):
    def name(stream):
        stream.container.metadata["title"] = "caf?"

    path = write(tmp_path / "a.avi", drifting(range(4)), codec="mjpeg", prepare=name)
    assert path.read_bytes().count(b"caf?") == 1
    path.write_bytes(path.read_bytes().replace(b"caf?", "café".encode("latin-1")))
    assert_allclose(velocity(estimator().transform(path))[1:] / RIGHT_AND_UP, 1, 0.05)


@pytest.mark.parametrize("density", [3, 12])  # the second is shrunk before DIS
def test_a_spiral_off_the_centre_is_recovered(density):
    p = [9, -6, 0.6, 0.9, 0.3, -0.3]
    y, x = (np.mgrid[: 40 * density, : 52 * density] + 0.5) / density
    x, y = x - 26 - 5, 20 - y + 2
    vx = p[0] + (p[2] + p[4]) * x + (p[5] - p[3]) * y
    vy = p[1] + (p[3] + p[5]) * x + (p[2] - p[4]) * y
    frames = [
        map_coordinates(
            TEXTURE / 255, [-4 * (y + t * vy), 4 * (x + t * vx)], mode="grid-wrap"
        )
        for t in (1 / 30, 0)
    ]
    X = VideoFlow(origin=(5, -2), pixels_per_degree=density, verbose=0).transform(
        frames
    )
    true = np.radians(Hyperflow(scale=1).fit_transform([p]))[0]
    assert X.shape == (2, 578)
    assert not X[0].any()
    assert np.linalg.norm(X[1] - true) < 0.04 * np.linalg.norm(true)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mkv", "libx264"),
        ("a.avi", "libx264"),
        ("b.avi", "mjpeg"),
    ],
)
def test_speed_follows_uneven_timestamps(tmp_path, name, codec):
    steps = [0, 1, 2, 4, 5, 8, 9, 11, 12, 13]
    if (name, codec) == ("a.avi", "libx264"):  # reordered pictures, and no timestamps
        steps = list(range(10))
    path = write(tmp_path / name, drifting(steps), steps, codec)
    flow = estimator(frame_rate=7)
    assert_allclose(velocity(flow.transform(path))[1:], [RIGHT_AND_UP] * 9, atol=3)
    assert_allclose(flow.frame_times(path), np.divide(steps, 60), atol=1e-3)
    pursuit = np.outer(steps, [10, -5]) / 60
    X = flow.transform(path, gaze=pursuit)
    assert_allclose(velocity(X)[1:], [[50, 35]] * 9, atol=4)
    with pytest.raises(ValueError, match="9 samples, and X has 10 frames"):
        flow.transform(path, gaze=pursuit[1:])


def test_timestamps_in_whole_milliseconds_add_no_jitter(tmp_path):
    frames = drifting(range(8))
    path = write(tmp_path / "a.mkv", frames, codec="ffv1", rate=240)
    flow = estimator(frame_rate=240)
    assert_allclose(flow.transform(path), flow.transform(frames), rtol=2e-3)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "options"),
    [
        ("a.mov", "libx264", 240, {"video_track_timescale": "600"}),
        ("b.mov", "png", 480, {"video_track_timescale": "600"}),
        ("c.mov", "png", 90, {"video_track_timescale": "600"}),
        ("a.gif", "gif", 30, {}),
        ("b.gif", "gif", 60, {}),
        ("a.mkv", "ffv1", 700, {}),
        ("b.mkv", "ffv1", 2000, {}),
    ],
)
def test_a_coarse_clock_gives_a_steady_speed(tmp_path, name, codec, rate, options):
    path = write(tmp_path / name, drifting(range(16)), None, codec, rate, **options)
    assert_speed(estimator().transform(path), rate)
    assert_allclose(np.diff(estimator().frame_times(path)), 1 / rate, rtol=0.02)


def test_rounding_is_removed_after_a_copy_and_around_dropped_frames(tmp_path):
    steps = np.delete(np.arange(30), [7, 18, 19])
    source = write(tmp_path / "a.mkv", drifting(steps), steps, "libx264", 240)
    for path in source, copy(source, tmp_path / "a.mov"):
        assert_speed(estimator().transform(path), 240)


@pytest.mark.parametrize("rates", [(), (240.0,), (239.76,)])
@pytest.mark.parametrize("tick", [1 / 600, 1 / 1000])
def test_a_long_clock_that_drops_frames_and_changes_rate_is_recovered(tick, rates):
    rng = np.random.default_rng(0)
    true = np.r_[(1 + (rng.random(3000) < 0.01)) / 240, np.full(500, 1 / 30)]
    onsets = np.r_[0, true.cumsum()]
    times, steps = remove_rounding(np.rint(onsets / tick + 0.3), tick, rates)
    assert np.mean(np.abs(steps / true - 1) < 0.01) > 0.99
    assert_allclose(times, onsets, atol=tick)


@pytest.mark.parametrize("rate", [60, 240, 1000])
def test_one_dropped_frame_is_not_taken_for_rounding(rate):
    stamps = np.delete(np.arange(20), 9)
    _, steps = remove_rounding(stamps, 1 / rate, (rate, rate * 0.95))
    assert_allclose(steps, np.diff(stamps) / rate)


def test_a_file_without_a_clock_follows_frame_rate(tmp_path):
    frames = drifting(range(4))
    bare = write(tmp_path / "a.mjpeg", frames, codec="mjpeg", coding={"qmax": "2"})
    pngs = tmp_path / "a.bin"
    pngs.write_bytes(b"".join(cv2.imencode(".png", f)[1].tobytes() for f in frames))
    first, *rest = map(Image.fromarray, frames)
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=0)
    for path in bare, pngs, tmp_path / "a.gif":
        assert_speed(estimator(frame_rate=90).transform(path), 90)
        with pytest.warns(UserWarning, match="no timestamps.*true frame_rate"):
            estimator().transform(path)
        assert_speed(estimator(use_timestamps=False).transform(path), 30)


def test_a_bare_stream_follows_the_rate_that_it_states(tmp_path):
    path = write(tmp_path / "a.h264", drifting(range(6)), rate=50)
    assert_speed(estimator().transform(path), 50)
    with pytest.warns(UserWarning, match="50 Hz.*use_timestamps=False"):
        estimator(frame_rate=90).transform(path)
    assert_speed(estimator(frame_rate=90, use_timestamps=False).transform(path), 90)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([1, 1, 48] * 4, "bunches|moves as far"),
        ([12, 21, 15, 19, 13, 20] * 2, "moves as far"),
        ([17] * 5 + [32, 2] + [17] * 5, "moves as far"),
    ],
)
def test_timestamps_that_the_motion_ignores_get_a_warning(tmp_path, steps, message):
    source = write(tmp_path / "a.mkv", drifting(range(13)), codec="ffv1")
    path = copy(source, tmp_path / "b.mkv", stamps=np.cumsum([0, *steps]))
    with pytest.warns(UserWarning, match=f"({message}).*use_timestamps=False"):
        estimator().transform(path)
    assert_speed(estimator(frame_rate=60, use_timestamps=False).transform(path))


def test_bunched_timestamps_are_noticed_without_the_flow(tmp_path):
    pytest.importorskip("moten")
    source = write(tmp_path / "a.mkv", drifting(range(13)), codec="ffv1")
    path = copy(source, tmp_path / "b.mkv", stamps=np.cumsum([0] + [1, 1, 48] * 4))
    energy = MotionEnergy(resolution=16, spatial_frequencies=[4], verbose=0)
    for read in estimator().frame_times, energy.fit:
        with pytest.warns(UserWarning, match="bunches.*average 60 Hz"):
            read(path)
    assert energy.set_params(use_timestamps=False).fit(path).frame_rate_ == 30


def test_timestamps_that_are_equal_or_go_back_are_no_damage(tmp_path):
    source = write(tmp_path / "a.mkv", drifting(range(6)), codec="ffv1")
    equal = copy(source, tmp_path / "b.mkv", stamps=[0, 17, 33, 33, 67, 83])
    with pytest.raises(ValueError, match=r"equal or go back at frame 3.*use_timest"):
        estimator().transform(equal)
    assert_speed(estimator(frame_rate=60, use_timestamps=False).transform(equal))


@pytest.mark.parametrize(("footage", "rate"), [(25, 30), (24, 60), (30, 60)])
def test_footage_that_is_padded_with_repeats(tmp_path, footage, rate):
    frames = drifting(np.arange(1, 21) * footage // rate)
    for video in frames, write(tmp_path / "a.mp4", frames, rate=rate):
        flow = estimator(frame_rate=rate)
        with pytest.warns(UserWarning, match="repeat the frame before.*content_rate"):
            plain = flow.transform(video)
        assert_array_equal(flow.set_params(content_rate=rate).transform(video), plain)
        assert_speed(
            flow.set_params(content_rate=footage).transform(video)[1:], footage
        )


def test_a_pause_and_a_reversal_are_not_repeats():
    frames = drifting([0, 1, 2, 2, 1, 0] + [0] * 9 + [-1, -2])
    moving = velocity(estimator(frame_rate=60).transform(frames))[:, 0].round(-1)
    assert_array_equal(moving, [0, 60, 60, 0, -60, -60] + [0] * 9 + [-60, -60])
    X = estimator(frame_rate=60, content_rate=30).transform(frames)
    assert not X[7:15].any()


@pytest.mark.parametrize(
    ("layout", "gain"),
    [("gray16le", 1), ("gray12le", 4), ("yuv420p10le", 16), ("gbrp16le", 1)],
)
def test_a_deep_file_keeps_its_contrast(tmp_path, layout, gain):
    frames = 9000 + gain * drifting(range(3)).astype(np.uint16)
    path = write(tmp_path / "a.mkv", frames, codec="ffv1", layout=layout)
    assert_speed(estimator().transform(path))

    def farneback(previous, current):
        assert (previous.dtype, previous.shape) == (np.uint8, (48, 64, 3))
        greys = previous[..., 0], current[..., 0]
        return cv2.calcOpticalFlowFarneback(*greys, None, 0.5, 3, 15, 3, 5, 1.2, 0)

    assert_speed(estimator(estimator=farneback).transform(path))


@pytest.mark.parametrize("kind", ["texture", "dots"])
@pytest.mark.parametrize("flaw", ["hot", "dead", "many", "sparks", "column", "patch"])
def test_a_few_pixels_do_not_hide_the_rest(kind, flaw):
    rng = np.random.default_rng(0)
    frames = drifting(range(3), (128, 128))
    frames = frames if kind == "texture" else (frames > 190) * 200
    frames = frames.astype(np.uint16) + (40000 if flaw == "dead" else 700)
    if flaw in ("hot", "dead"):
        frames[:, 64, 64] = 65535 * (flaw == "hot")
    elif flaw in ("many", "sparks"):
        frames[:, rng.random((128, 128)) < 0.003] = 65535
        frames[rng.random(frames.shape) < 0.0005 * (flaw == "sparks")] = 30000
    elif flaw == "column":
        frames[:, :, 70] = 65535
    else:
        frames[::2, :10, :10] = 65535
    X = estimator(fov=10, frame_rate=60).transform(frames)
    assert_speed(X, tolerance=0.1 if kind == "dots" else 0.04)


@pytest.mark.parametrize(
    ("where", "value"),
    [(np.s_[:, 30], 65535), (np.s_[:10, :20], 65535), (np.r_[:8, 40:48], 0)],
    ids=["a stuck column", "a saturated lamp", "black borders"],
)
def test_many_pixels_that_never_change_do_not_hide_the_rest(where, value):
    frames = 30000 + drifting(range(3)).astype(np.uint16)
    for frame in frames:
        frame[where] = value
    assert_speed(estimator(frame_rate=60).transform(frames), tolerance=0.08)


def test_noise_beside_a_still_picture_is_not_magnified():
    frames = drifting([0, 0], (96, 128))
    frames[:, :72] = np.random.default_rng(0).integers(200, 203, (2, 72, 128))
    assert_allclose(estimator(origin=(0, 15)).transform(frames), 0, atol=0.01)


@pytest.mark.parametrize("mode", ["P", "CMYK"])
def test_pillow_frames_and_their_tiff_move_as_they_look(tmp_path, mode):
    frames, rng = drifting(range(3)), np.random.default_rng(0)
    images = []
    for frame in frames:
        if mode == "P":  # each frame has its own indices, in no order
            palette = rng.permutation(256).astype(np.uint8)
            image = Image.fromarray(palette.argsort().astype(np.uint8)[frame])
            image.putpalette(palette.repeat(3).tobytes())
        else:  # black ink alone
            inks = [0 * frame] * 3 + [255 - frame]
            image = Image.merge(mode, list(map(Image.fromarray, inks)))
        images.append(image)
    images[0].save(tmp_path / "a.tif", save_all=True, append_images=images[1:])
    expected = estimator().transform(frames)
    for video in images, tmp_path / "a.tif":
        assert_allclose(estimator().transform(video), expected, rtol=0.01)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_stack_is_turned_upright(tmp_path, orientation):
    frames, path = drifting(range(2)), tmp_path / "a.tif"
    tifffile.imwrite(path, frames, extratags=[(274, "H", 1, orientation, False)])
    images = list(map(Image.fromarray, frames))
    for image in images:
        image.getexif()[274] = orientation
    upright = list(map(ImageOps.exif_transpose, images))
    assert_array_equal(estimator().transform(path), estimator().transform(upright))


def test_a_tiff_volume_is_read_as_its_frames(tmp_path):
    frames, path = drifting(range(5)), tmp_path / "a.tif"
    tifffile.imwrite(path, frames, volumetric=True, tile=(4, 16, 16))
    assert_array_equal(estimator().transform(path), estimator().transform(frames))


def test_a_few_bright_pixels_on_noise_may_be_the_picture():
    frames = np.random.default_rng(0).normal(500, 3, (2, 256, 256))
    spot = 40000 * gaussian_filter(1.0 * (TEXTURE[:30, :30] > 150), 1)
    frames[0, 113:143, 113:143] += spot
    frames[1, 112:142, 115:145] += spot
    assert_speed(estimator(fov=3, frame_rate=60).transform(frames))


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "minisblack"},
        {"bigtiff": True, "byteorder": ">", "compression": "zstd"},
        {"imagej": True, "metadata": {"axes": "TYX"}},
        {"imagej": True, "truncate": True},
        {"ome": True, "metadata": {"axes": "TYX"}},
        {"metadata": None, "tile": (16, 16), "compression": "lzw"},
    ],
)
def test_a_tiff_stack_is_read_as_its_frames(tmp_path, options):
    frames, path = drifting(range(5)) + np.uint16(700), tmp_path / "a.TIF"
    tifffile.imwrite(path, frames, **options)
    flow = estimator(frame_rate=60)
    assert_array_equal(flow.transform(path), flow.transform(frames))
    content = path.read_bytes()
    for length in np.linspace(0, len(content) - 1500, 23).astype(int):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"a\.TIF (is damaged|cannot be read)"):
            flow.transform(path)


def test_tiff_stacks_from_other_writers(tmp_path):
    frames, path = drifting(range(4)), tmp_path / "a.tiff"
    flow = estimator(frame_rate=60)
    for mode in "L", "RGBA", "P", "F":
        pages = [Image.fromarray(frame).convert("RGB") for frame in frames]
        first, *rest = (p.quantize() if mode == "P" else p.convert(mode) for p in pages)
        first.save(path, save_all=True, append_images=rest)
        assert_speed(flow.transform(path))
    for parts in frames, [frames[:2], frames[2:]]:
        with tifffile.TiffWriter(path) as file:
            for part in parts:
                file.write(part)
        assert_array_equal(flow.transform(path), flow.transform(frames))
    with tifffile.TiffWriter(path, ome=True) as file:
        for part in parts:
            file.write(part)
    with pytest.raises(ValueError, match="2 stacks"):
        flow.transform(path)
    planes = frames[:, None].repeat(3, axis=1)
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate")
    assert_speed(flow.transform(path))
    tifffile.imwrite(path, frames, photometric="rgb", planarconfig="separate")
    assert_array_equal(flow.transform(path), flow.transform(frames))
    tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "TCYX"})
    with pytest.raises(ValueError, match=r"axes TCYX.*one channel"):
        flow.transform(path)


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv"])
@pytest.mark.parametrize("early", [0, 3])
def test_a_copy_that_starts_in_an_open_group_is_no_damage(tmp_path, name, early):
    def from_second_key_frame(packets):
        return packets[[i for i, p in enumerate(packets) if p.is_keyframe][1] - early :]

    coding = {"x264-params": "open-gop=1:min-keyint=10:b-adapt=0:scenecut=0"}
    source = write(tmp_path / "a.mkv", drifting(range(40)), coding=coding)
    path = copy(source, tmp_path / name, from_second_key_frame)
    X = estimator().transform(path, gaze=np.zeros((30, 2)))
    assert len(X) == 30
    assert_speed(X, tolerance=0.06)


@pytest.mark.parametrize("matrix", ["ycgco", "bt2020c", "ictcp"])
def test_a_rare_colour_matrix_is_no_damage(tmp_path, matrix):
    path = write(tmp_path / "a.mp4", drifting(range(3)), coding={"colorspace": matrix})
    with av.open(str(path)) as file:
        assert next(file.decode()).colorspace in (8, 10, 14)
    assert_speed(estimator().transform(path))


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.gif", "gif", {}),
        ("a.apng", "apng", {}),
        ("a.y4m", "rawvideo", {}),
        ("a.ts", "libx264", {}),
        ("a.flv", "libx264", {}),
        ("a.wmv", "wmv2", {}),
        ("a.mpg", "mpeg2video", {}),
        ("b.mpg", "libx264", {}),
        ("a.ogv", "libvpx", {}),
        ("a.mjpeg", "mjpeg", {}),
        ("a.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_a_file_that_states_no_length_and_ends_midway_is_refused(
    tmp_path, name, codec, options
):
    path = write(tmp_path / name, drifting(range(25)), codec=codec, **options)
    flow, content = estimator(frame_rate=60), path.read_bytes()
    assert len(flow.frame_times(path)) == 25
    fragment = content.rfind(b"moof") + 20 if options else len(content) // 2 + 9
    for length in fragment, *(int(len(content) * share) for share in (0.4, 0.63, 0.8)):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="cut off"):
            flow.frame_times(path)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_phones_video_is_turned_upright(tmp_path, turns, mirrored):
    shown = drifting(range(3))
    shown[:, :, :32] = shown[0, :, :32]  # only the right half moves
    stored = np.rot90(shown[:, :, ::-1] if mirrored else shown, -turns, axes=(1, 2))

    def turn(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    path = write(tmp_path / "a.mov", stored, prepare=turn)
    flow = estimator(fov=2, origin=(8, 0))
    assert_allclose(velocity(flow.transform(path))[1:], [RIGHT_AND_UP] * 2, rtol=0.04)
    if not mirrored:  # OpenCV's reader agrees on which way is up
        picture = cv2.VideoCapture(str(path)).read()[1][:, :, 0]
        assert np.abs(picture - shown[0].astype(int)).mean() < 5


def test_wide_pixels_are_made_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = write(tmp_path / "a.mp4", drifting(range(3))[:, :, ::2], prepare=widen)
    assert_allclose(velocity(estimator().transform(path))[1], RIGHT_AND_UP, rtol=0.04)


def test_a_longer_sound_track_and_a_trimmed_start_are_no_damage(tmp_path, monkeypatch):
    with av.open(str(tmp_path / "take 1: é.mp4"), "w") as file:
        sound = file.add_stream("aac", rate=8000)
        stream = file.add_stream("libx264", 60, {"g": "10"}, height=48, width=64)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), "f4"), "fltp", "mono")
        silence.sample_rate = 8000
        for t, pixels in enumerate(drifting(range(30))):
            frame = av.VideoFrame.from_ndarray(pixels.copy(), "gray")
            frame.pts = t - 13  # an edit list hides what comes before 0
            file.mux(stream.encode(frame))
        file.mux([*stream.encode(), *sound.encode(silence), *sound.encode()])
    monkeypatch.setenv("HOME", str(tmp_path))
    assert_allclose(estimator().frame_times("~/take 1: é.mp4"), np.arange(17) / 60)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {}),
        ("b.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mkv", "libx264", {}),
        ("a.avi", "mjpeg", {}),
        ("a.mxf", "mpeg2video", {}),
    ],
)
def test_a_file_that_is_cut_off_is_refused(tmp_path, name, codec, options):
    path = write(tmp_path / name, drifting(range(20)), codec=codec, **options)
    content = path.read_bytes()
    with av.open(str(path)) as file:
        starts = [packet.pos for packet in file.demux() if packet.size]
    anywhere = np.random.default_rng(0).integers(starts[-1], size=15)
    for length in [0, *starts, *anywhere]:
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="damaged, cut off or not a video"):
            estimator().transform(path)
    assert av.logging.get_level() is None


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "ffv1"), ("a.avi", "mjpeg")]
)
def test_a_file_with_a_hole_is_refused(tmp_path, name, codec):
    path = write(tmp_path / name, drifting(range(20)), codec=codec)
    content = path.read_bytes()
    with av.open(str(path)) as file:
        starts = [packet.pos for packet in file.demux() if packet.size]
    for start, stop in zip(starts[1:], starts[3:], strict=False):
        path.write_bytes(content[:start] + bytes(stop - start) + content[stop:])
        with pytest.raises(ValueError, match="damaged"):
            estimator().frame_times(path)


def test_files_that_cannot_be_used(tmp_path):
    frames = drifting(range(3))
    tilted = write(
        tmp_path / "a.mp4", frames, prepare=lambda s: s.set_display_rotation(30)
    )
    cv2.imwrite(str(tmp_path / "a.png"), frames[0])
    (tmp_path / "a.csv").write_text("x,y")
    wavfile.write(tmp_path / "a.wav", 8000, np.zeros(800, np.int16))
    unknown = write(tmp_path / "a.avi", frames, codec="ffv1")
    unknown.write_bytes(unknown.read_bytes().replace(b"FFV1", b"ABCD"))
    for path, error, message in [
        (tmp_path / "none.mp4", FileNotFoundError, "none.mp4"),
        (tmp_path / "a.png", ValueError, "fewer than two"),
        (tmp_path / "a.csv", ValueError, "FFmpeg cannot read"),
        (tmp_path / "a.wav", ValueError, "no video"),
        (unknown, ValueError, "has a decoder for"),
        (tilted, ValueError, "multiples of 90"),
    ]:
        with pytest.raises(error, match=message) as raised:
            estimator().transform(path)
        assert "damaged" not in str(raised.value)


@pytest.mark.parametrize(
    "convert",
    [
        iter,
        np.ndarray.tolist,
        np.asfortranarray,
        lambda frames: frames / 255,
        lambda frames: frames / 127.5 - 1,
        lambda frames: frames * np.uint16(257),
        lambda frames: frames[..., None],
        lambda frames: frames[..., None].repeat(3, axis=3),
    ],
)
def test_the_container_and_the_unit_of_brightness_do_not_matter(convert):
    frames = drifting(range(3))
    flow = estimator(size=np.uint8(17), frame_rate=np.uint8(60))
    assert_allclose(flow.transform(convert(frames)), flow.transform(frames), atol=2e-3)


@pytest.mark.parametrize("step", [10, 20, 40, 60])
def test_fast_sparse_dots_are_followed(step):
    dots = gaussian_filter(
        1.0 * (np.random.default_rng(0).random((256, 330)) < 0.004), 1
    )
    X = estimator(frame_rate=2).transform([dots[:, step:][:, :256], dots[:, :256]])
    assert_allclose(velocity(X)[1], [step, 0], atol=0.1)


@pytest.mark.parametrize("direction", [0, 37, 90, 225])
@pytest.mark.parametrize("radius", [70, 200])
def test_a_grating_moves_across_its_stripes(direction, radius):
    y, x = np.ogrid[128:-128:-1, -128:128]
    heading = np.cos(np.radians(direction)), np.sin(np.radians(direction))
    phase = (heading[0] * x + heading[1] * y - [[[0]], [[2]]]) / 24
    frames = np.sin(2 * np.pi * phase) * (np.hypot(x, y) < radius)
    X = estimator(frame_rate=1).transform(frames)
    assert_allclose(velocity(X)[1], heading, atol=0.05)


@pytest.mark.parametrize("step", [(2, 2), (0, 3), (1, 1)])
def test_bars_move_as_their_ends_show(step):
    bars = np.zeros((160, 160))
    for row, column in np.ndindex(2, 3):
        bars[30 + 60 * row :][:40, 40 + 35 * column :][..., :4] = 1
    frames = [bars, np.roll(bars, step, axis=(1, 0))]
    X = estimator(fov=15, frame_rate=2).transform(frames)
    assert_allclose(velocity(X)[1], [step[0], -step[1]], atol=0.6)


def test_motion_in_an_aperture_does_not_spread_over_a_blank_screen():
    frames = np.full((2, 256, 256), 128)
    frames[:, 96:160, 96:160] = drifting(range(2), (64, 64))
    X = estimator(size=5, fov=48, frame_rate=60).transform(frames)
    field = np.degrees(X[1]).reshape(2, 5, 5)
    assert_allclose(field[:, 2, 2], RIGHT_AND_UP, rtol=0.04)
    assert np.count_nonzero(field) == np.count_nonzero(field[:, 1:4, 1:4])


def test_a_grating_with_one_cycle_is_not_taken_for_a_sky():
    y, x = np.ogrid[-128:128, -128:128]
    frames = np.sin(2 * np.pi * (x - [[[0]], [[4]]]) / 256) * (np.hypot(x, y) < 110)
    X = estimator(fov=20, frame_rate=1).transform(frames)
    assert velocity(X)[1, 0] == pytest.approx(2, abs=0.1)


def test_a_flickering_sky_does_not_move():
    frames = drifting(range(2), (256, 256)).astype(float)
    frames[:, :160] = np.linspace(150, 220, 160)[:, None] + [[[0]], [[1]]]
    frames[:, :160] += np.random.default_rng(0).uniform(-1, 1, (2, 160, 256))
    X = estimator(size=5, fov=48, frame_rate=60).transform(frames)
    field = np.degrees(X[1]).reshape(2, 5, 5)
    assert_allclose(field[:, 0].mean(axis=1), RIGHT_AND_UP, rtol=0.04)
    assert abs(field[:, 3:]).max() < 1


def test_threads_change_nothing_and_read_only_a_little_ahead(monkeypatch):
    frames = drifting(np.cumsum(np.arange(12) % 3))
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 1)
    expected = estimator().transform(frames)
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 3)
    assert_array_equal(estimator().transform(frames), expected)

    jobs = zip(range(100))
    assert next(_in_threads(str, jobs, 3)) == "0"
    assert next(jobs) < (10,)


def test_a_cut_gets_a_warning():
    frames = [TEXTURE, TEXTURE, TEXTURE.T, TEXTURE.T]
    with pytest.warns(UserWarning, match=r"unreliable in 1 of 4 rows \(2\)"):
        estimator().transform(frames)


def test_still_and_blank_frames_have_no_flow():
    assert not estimator().transform(drifting([0, 0])).any()
    assert not estimator().transform([0 * TEXTURE, 0 * TEXTURE, TEXTURE]).any()


def test_another_estimator_gets_whole_frames_and_the_same_resampling():
    frames, calls = drifting(range(3)), []
    dense = np.random.default_rng(0).normal(size=(48, 64, 2))
    dense[::3] = np.nan

    def reuse_a_buffer():
        buffer = frames[0].copy()
        for buffer[:] in frames:
            yield buffer

    def estimate(previous, current):
        calls.append((previous, current))
        return dense

    X = estimator(origin=(1, 2), estimator=estimate).transform(reuse_a_buffer())
    assert_array_equal(calls, [frames[:2], frames[1:]])
    assert_array_equal(X[1:], DenseFlowWindow(3, 5, (1, 2), 2).transform([dense] * 2))


def test_frames_are_not_kept(monkeypatch):
    def peak(n):
        tracemalloc.start()
        estimator().transform(np.roll(frame, t) for t in range(n))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    monkeypatch.setattr(cv2, "getNumThreads", lambda: 1)  # threads' peaks may coincide
    frame = TEXTURE[:128, :128]
    assert peak(30) < peak(3) + 10 * frame.nbytes


def test_a_pickle_without_the_clocks_arguments_opens():
    flow = estimator(frame_rate=60)
    del flow.use_timestamps, flow.content_rate
    assert_speed(clone(pickle.loads(pickle.dumps(flow))).transform(drifting(range(2))))


def test_it_behaves_as_an_estimator_and_shows_progress(tmp_path, capsys):
    path = write(tmp_path / "a.mp4", drifting(range(4)))
    flow = pickle.loads(pickle.dumps(clone(estimator(verbose=1))))
    pipe = make_pipeline(flow, MTPopulation()).set_output(transform="pandas")
    assert pipe.fit_transform(str(path)).shape == (4, 360)
    assert pipe[1].feature_names_in_[9] == "vy_r0_c0"
    assert "4/4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, [], "no frames"),
        ({}, np.ones((48, 64)), "time first"),
        ({}, np.ones((48, 64, 3)), "time first"),
        ({}, np.ones((2, 3, 48, 64)), "channels last"),
        ({}, np.full((2, 48, 64), np.nan), "NaN"),
        ({}, np.ma.masked_all((2, 48, 64)), "masked"),
        ({}, [np.ones((48, 64)), np.ones((64, 48))], "change shape"),
        ({}, ["a.png", "b.png"], "list of paths"),
        ({"origin": (40, 0)}, np.ones((2, 48, 64)), "outside the frame"),
        ({"content_rate": 0}, np.ones((2, 48, 64)), "content_rate"),
        ({"use_timestamps": "no"}, np.ones((2, 48, 64)), "use_timestamps"),
        ({"estimator": "raft"}, np.ones((2, 48, 64)), "function"),
        (
            {"estimator": lambda a, b: np.ones((6, 8, 2))},
            np.ones((2, 48, 64)),
            "own pixels",
        ),
        (
            {"estimator": lambda a, b: np.stack([a, b])},
            np.ones((2, 48, 64)),
            "come first",
        ),
    ],
)
def test_bad_input(options, X, message):
    with pytest.raises(ValueError, match=message):
        estimator(**options).fit_transform(X)


@pytest.mark.parametrize("scene", ["RubberWhale", "Urban2"])
def test_real_frames_against_their_true_flow(data_dir, scene):
    folder = data_dir / "frame_pairs" / scene
    frames = [cv2.imread(str(folder / f"frame1{i}.png"))[:, :, ::-1] for i in (0, 1)]
    X = VideoFlow(fov=9, verbose=0).transform(frames)[1].reshape(2, -1)
    true = DenseFlowWindow(fov=9).transform(read_flo(folder / "flow10.flo"))
    true = true.reshape(2, -1)
    assert np.hypot(*(X - true)).mean() < 0.2 * np.hypot(*true).mean()


@pytest.mark.parametrize(
    ("kind", "stated"),
    [
        ("imagej", {"finterval": 0.0125}),
        ("imagej", {"finterval": 12.5, "tunit": "ms"}),
        ("ome", {"TimeIncrement": 0.0125}),
        ("ome", {"TimeIncrement": 12500, "TimeIncrementUnit": "µs"}),
    ],
)
def test_a_tiff_stack_that_states_another_rate_gets_a_warning(tmp_path, kind, stated):
    path, metadata = tmp_path / "a.tif", {"axes": "TYX"} | stated
    tifffile.imwrite(path, drifting(range(5)), metadata=metadata, **{kind: True})
    with pytest.warns(UserWarning, match="80 Hz, and is read at frame_rate=30"):
        estimator().transform(path)
    assert_speed(estimator(frame_rate=80).transform(path), 80)
    assert_speed(estimator(use_timestamps=False).transform(path), 30)
