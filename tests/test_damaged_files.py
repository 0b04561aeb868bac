"""A cut or altered file gives the right values or a ValueError, at little cost.

Where a format has no checksum, a changed value cannot be seen, so only the shape of the
result is compared. A file that is cut off must still give the right values or an error.
"""

import datetime
import json
import pickle
import struct
import time
import tracemalloc

import av
import imagecodecs
import numpy as np
import pytest
import safetensors.numpy
import tifffile
from numpy.testing import assert_array_equal, assert_equal
from PIL import Image
from scipy.io import savemat

from rofl_sk import datasets
from rofl_sk._storage import load_model, save_model
from rofl_sk.flow import VideoFlow

MOST_SECONDS, MOST_BYTES = 10, 2e7  # for one file; far above any sound read
VALUES = np.random.default_rng(0).random((8, 6))


def model(path):
    save_model(path, "model", 2, {"beta": [0.5, 2]}, {"w": VALUES, "n": np.int64(3)})
    return lambda path: load_model(path, "model", 2)


def mt1(path):
    fields = {"cellid": "a", "dt": 25, "aperturediameter": 20, "opticflows": VALUES}
    fields |= {"spkbinned": VALUES[:, :1], "eyeloc": VALUES[:, :2]}
    fields["aperturecenter"] = VALUES[:, 2:4]
    savemat(path, {"mtdata": fields}, do_compression=True)
    return lambda path: datasets.load_crcns_mt1(path).stimulus.to_numpy()


def stc1(path):
    curves = [{"stim_global": np.arange(6), "resp_global": row} for row in VALUES[:2]]
    units = [{"file_id": "a", "vis": curve} for curve in curves]
    savemat(path, {"experiment1": {"units": units}}, do_compression=True)
    return lambda path: datasets.load_crcns_stc1(path).responses


def osborne(path):
    spikes = np.resize(VALUES > 0.5, (2, 1, 3, 900, 2))  # past zipfile's read-ahead
    valid = np.ones((2, 1, 3, 2), bool)
    np.savez(path, spikes=spikes, valid=valid, directions=[0, 180], speeds=[2])
    return lambda path: datasets.load_osborne_mt(path).repeats


def deangelis(path):
    trials = {"cell": [0, 1] * 3, "speed": VALUES[0], "rate": VALUES[1]}
    np.savez_compressed(path, name=["a", "b"], rf_xy=VALUES[:2, :2], **trials)
    return lambda path: datasets.load_deangelis_mt(path).tuning.to_numpy()


def flo(path):
    path.write_bytes(b"PIEH" + struct.pack("<ii", 3, 8) + VALUES.astype("<f4").data)
    return datasets.read_flo


def kitti(path):
    pixels = np.dstack([VALUES * 65535, VALUES * 999, VALUES > 0.2])
    imagecodecs.imwrite(path, pixels.astype(np.uint16))
    return datasets.read_kitti_flow


def picture(path):
    Image.fromarray((VALUES * 255).astype(np.uint8)).convert("RGB").save(path)
    return datasets.read_image


def video(path):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("mpeg4", rate=25, height=16, width=16)
        for frame in np.resize(VALUES * 255, (3, 16, 16)).astype(np.uint8):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        file.mux(stream.encode())
    return VideoFlow().frame_times


def nwb(path):
    pynwb = pytest.importorskip("pynwb")
    session = pynwb.NWBFile("test", "1", datetime.datetime.now(datetime.UTC))
    session.add_unit(spike_times=VALUES[0])
    with pynwb.NWBHDF5IO(path, "w", load_namespaces=False) as file:
        file.write(session, cache_spec=False)
    return lambda path: np.stack(datasets.read_nwb_units(path)["spike_times"])


CHECKSUMMED = {
    "model.safetensors": model,
    "mt1.mat": mt1,
    "stc1.mat": stc1,
    "osborne.npz": osborne,
    "deangelis.npz": deangelis,
    "kitti.png": kitti,
    "picture.png": picture,
}
WRITERS = (
    CHECKSUMMED
    | {"flow.flo": flo, "session.nwb": nwb, "video.mkv": video}
    | {f"picture.{suffix}": picture for suffix in ("jpg", "tif", "webp", "bmp")}
)


def damaged_copies(content, n_copies):
    rng = np.random.default_rng(0)
    for i in range(n_copies):
        copy = bytearray(content)
        place = rng.integers(len(copy) if i % 2 else min(len(copy), 300))
        if i % 5 == 0:
            del copy[place:]
        elif i % 5 == 1:
            copy[place : place + 16] = bytes(len(copy[place : place + 16]))
        else:
            copy[place] ^= rng.integers(1, 256)
        yield copy


@pytest.mark.parametrize("name", WRITERS)
def test_damage_is_refused_by_name_or_harmless(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    path = tmp_path / name
    read = WRITERS[name](path)
    content, expected, messages = path.read_bytes(), read(f"~/{name}"), []
    tracemalloc.start()
    try:
        for copy in damaged_copies(content, 60):
            path.write_bytes(copy)
            start = time.process_time()
            try:
                result = read(path)
            except ValueError as error:
                messages.append(str(error))
            else:
                if name in CHECKSUMMED or len(copy) < len(content):
                    assert_equal(result, expected)
                else:
                    assert result.shape[1:] == expected.shape[1:]  # frames may merge
            assert time.process_time() - start < MOST_SECONDS
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    finally:
        tracemalloc.stop()
    assert len(messages) >= 10
    assert all(name in message for message in messages)


def test_a_picture_that_claims_a_vast_size_is_refused_at_once(tmp_path):
    path = tmp_path / "picture.bmp"
    imagecodecs.imwrite(path, np.zeros((4, 4, 3), np.uint8))
    content = bytearray(path.read_bytes())
    struct.pack_into("<ii", content, 18, 9000, 9000)
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        datasets.read_image(path)


def test_only_format_1_may_lack_a_checksum(tmp_path):
    def write(version):
        header = {"kind": "model", "format_version": version, "settings": {}}
        metadata = {"rofl_sk": json.dumps(header)}
        safetensors.numpy.save_file({"w": VALUES}, tmp_path / "a", metadata)
        return tmp_path / "a"

    settings, arrays = load_model(write(1), "model", 2)
    assert settings == {"format_version": 1}
    assert_array_equal(arrays["w"], VALUES)
    with pytest.raises(ValueError, match="checksum"):
        load_model(write(2), "model", 2)


def load(path):
    return load_model(path, "model", 2)


def objects(path):
    np.savez(path, name=np.array(["a"], dtype=object))


def saved(content):
    return lambda path: path.write_bytes(content)


GREY = (255 * VALUES).astype(np.uint8)
SOUND = {
    "objects.npz": (objects, datasets.load_deangelis_mt),
    "table.csv": (saved(b"cell,speed\n"), datasets.load_deangelis_mt),
    "octave.mat": (saved(b"# Created by Octave\n" * 9), datasets.load_crcns_stc1),
    "script.Rdata": (saved(b"x <- 1\n"), datasets.load_osborne_mt),
    "pointer.nwb": (saved(b"version https://git-lfs"), datasets.read_nwb_units),
    "float64.flo": (
        saved(b"PIEH" + struct.pack("<ii", 3, 8) + VALUES.tobytes()),
        datasets.read_flo,
    ),
    "page.png": (saved(b"<html></html>"), datasets.read_image),
    "12_bits.jpg": (
        saved(imagecodecs.jpeg8_encode(16 * GREY.astype("u2"), bitspersample=12)),
        datasets.read_image,
    ),
    "png_inside.tif": (
        lambda path: tifffile.imwrite(path, GREY, compression="png"),
        datasets.read_image,
    ),
    "complex.tif": (
        lambda path: tifffile.imwrite(path, VALUES.astype(np.complex64)),
        datasets.read_image,
    ),
    "blank.webp": (
        lambda path: Image.new("RGB", (2000, 2000)).save(path, lossless=True),
        datasets.read_image,
    ),
    "model.pkl": (saved(pickle.dumps(VALUES)), load),
    "other.safetensors": (saved(safetensors.numpy.save({"w": VALUES})), load),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_file_of_another_kind_is_not_called_damaged(name, tmp_path):
    write, read = SOUND[name]
    write(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name} (cannot be read|was not)") as caught:
        read(tmp_path / name)
    assert "damaged" not in str(caught.value).replace(str(tmp_path), "")
