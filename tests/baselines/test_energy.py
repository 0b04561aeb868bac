import pickle

import av
import moten
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rofl_sk.baselines import MotionEnergy, _energy

FRAMES = np.random.default_rng(0).integers(256, size=(40, 16, 24), dtype=np.uint8)


def small(**options):
    defaults = {"resolution": 16, "spatial_frequencies": [4], "verbose": 0}
    return MotionEnergy(**defaults | options)


def test_it_equals_pymoten_on_frames_held_at_the_ends(monkeypatch):
    monkeypatch.setattr(_energy, "_CHUNK_FRAMES", 13)
    pyramid = moten.get_default_pyramid((16, 24), 30, spatial_frequencies=[4])
    padded = np.pad(FRAMES / 2.55, [(20, 20), (0, 0), (0, 0)], mode="edge")
    expected = pyramid.project_stimulus(padded)[20:-20]
    model = pickle.loads(pickle.dumps(small().fit(FRAMES)))
    assert_allclose(np.exp(model.transform(FRAMES)), np.exp(expected), atol=0.01)
    assert_allclose(np.exp(model.transform(FRAMES / 255)), np.exp(expected), atol=0.01)
    assert len(model.get_feature_names_out()) == expected.shape[1]


@pytest.mark.parametrize("rate", [12.5, 59.94])
def test_the_table_names_the_filter_that_a_patch_of_grating_drives(rate):
    t, row, column = np.ogrid[:60, :32, :32]
    grating = np.sin(2 * np.pi * (column / 4 + 4 * t / rate))  # leftward, at 4 Hz
    frames = 0.5 + 0.5 * grating * ((row < 12) & (column > 20))
    model = small(resolution=32, spatial_frequencies=[8], frame_rate=rate)
    energy = model.fit_transform(frames)
    best = model.filters_.loc[energy[30].argmax()]
    assert (best.direction, best.temporal_frequency) == (180, 4)
    assert min(best.x, best.y) > 0.65


def test_a_file_with_uneven_timestamps_is_filtered_as_it_is_shown(tmp_path):
    steps = np.r_[:20, 22, 25, 80:98]
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        stream = file.add_stream("ffv1", rate=24, height=16, width=24, pix_fmt="gray")
        for pixels, step in zip(FRAMES, steps, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "gray")
            frame.pts = int(step)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    shown = FRAMES.repeat(np.diff(steps, append=98), axis=0)
    expected = small(frame_rate=24).fit_transform(shown)[steps]
    energy = small().fit_transform(tmp_path / "a.mkv")
    assert_allclose(np.exp(energy), np.exp(expected), atol=0.01)


def test_frames_that_come_faster_than_the_filters_run_each_get_a_row():
    model = small().fit(FRAMES)
    expected = model.transform(FRAMES)
    energy = model.set_params(frame_rate=90).transform(FRAMES.repeat(3, axis=0)[1:])
    assert_allclose(energy, expected.repeat(3, axis=0)[1:])


def test_a_window_equals_the_cropped_frames():
    frames = np.pad(FRAMES[:, :, :16], [(0, 0), (2, 10), (12, 4)])
    window = small(fov=4, origin=(2, 2), pixels_per_degree=2)
    assert_allclose(
        window.fit_transform(frames), small().fit_transform(FRAMES[:, :, :16])
    )


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, FRAMES.astype(float), "from 0 to 1"),
        ({}, FRAMES.astype(np.uint32), "from 0 to 1"),
        ({}, FRAMES - 255.0, "from 0 to 1"),
        ({}, iter(FRAMES), "not an iterator"),
        ({"spatial_frequencies": [9]}, FRAMES, "spatial_frequencies"),
        ({"temporal_frequencies": [16]}, FRAMES, "temporal_frequencies"),
        ({"duration": 0.05}, FRAMES, "under 3 frames"),
        ({"fov": 1, "origin": (5, 0)}, FRAMES, "outside the frame"),
    ],
)
def test_bad_input(options, X, message):
    with pytest.raises(ValueError, match=message):
        small(**options).fit_transform(X)


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_uint16_runs_over_its_type_in_either_byte_order(dtype):
    deep = (FRAMES * np.uint16(257)).astype(dtype)
    assert_allclose(
        small().fit_transform(deep), small().fit_transform(FRAMES), atol=1e-3
    )
    with pytest.warns(UserWarning, match="to 255, but in uint16"):
        small().fit_transform(FRAMES.astype(dtype))


def test_a_failed_fit_keeps_the_old_filters():
    model = small().fit(FRAMES)
    with pytest.raises(ValueError, match="duration"):
        model.set_params(duration=0.01).fit(FRAMES[:, :, :16])
    with pytest.raises(ValueError, match=r"fitted to frames of shape \(16, 24\)"):
        model.transform(FRAMES[:, :, :16])
