"""A cut or altered file gives the right values or a ValueError, in little memory."""

import datetime
import json
import struct
import tracemalloc

import imagecodecs
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal, assert_equal
from scipy.io import savemat

from rofl_sk import datasets
from rofl_sk._storage import load_model, save_model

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


def png(path):
    imagecodecs.imwrite(path, (VALUES * 65535).astype(np.uint16))
    return datasets.read_image


def nwb(path):
    """HDF5 has no checksum, so the times themselves are left out of the comparison."""
    pynwb = pytest.importorskip("pynwb")
    session = pynwb.NWBFile("test", "1", datetime.datetime.now(datetime.UTC))
    session.add_unit(spike_times=VALUES[0])
    with pynwb.NWBHDF5IO(path, "w", load_namespaces=False) as file:
        file.write(session, cache_spec=False)
    return lambda path: [t.shape for t in datasets.read_nwb_units(path)["spike_times"]]


WRITERS = {
    "model.safetensors": model,
    "mt1.mat": mt1,
    "stc1.mat": stc1,
    "osborne.npz": osborne,
    "picture.png": png,
    "session.nwb": nwb,
}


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
    expected, messages = read(f"~/{name}"), []
    tracemalloc.start()
    try:
        for copy in damaged_copies(path.read_bytes(), 80):
            path.write_bytes(copy)
            try:
                assert_equal(read(path), expected)
            except ValueError as error:
                messages.append(str(error))
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()
    assert len(messages) >= 16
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
