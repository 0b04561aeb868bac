import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rofl_sk.datasets import load_nurminen_v1


@pytest.fixture
def folder(tmp_path):
    """File NN has NN + 1 spikes for the last unit in its last trial, from 50 ms on."""
    (tmp_path / "rasters").mkdir()
    for site, n_sizes, layers in ("MK366P1", 19, [1.0, 2]), ("MK366P3", 18, [3.0]):
        np.save(tmp_path / "rasters" / f"layers_{site}", layers)
        for size in range(n_sizes):
            raster = np.zeros((len(layers), 700, 2))
            raster[-1, 149 : 151 + size, -1] = 1
            np.save(tmp_path / "rasters" / f"{site}_stim_{size:02}", raster)
    return tmp_path / "rasters"


def test_sites_sizes_and_the_window(folder):
    archive = shutil.make_archive(
        folder.parent / "all", "zip", folder.parent, "rasters"
    )
    for path in folder, archive:
        recording = load_nurminen_v1(path)
        rows = np.c_[recording.stimulus, recording.responses][[19, 37, 56, 73]]
        expected = [
            [0.1, 0, 1, np.nan],
            [26, 0, 19, np.nan],
            [0.2, np.nan, np.nan, 1],
            [26, np.nan, np.nan, 18],
        ]
        assert_array_equal(rows, expected)
    assert recording.names[2] == ("MK366P3", 0, "infragranular")
    assert np.nanmax(load_nurminen_v1(folder, window=(-0.1, 0.05)).responses) == 1


def test_what_is_wrong_is_named(folder):
    with pytest.raises(ValueError, match="in seconds"):
        load_nurminen_v1(folder, window=(50, 450))
    with pytest.raises(ValueError, match="holds no files"):
        load_nurminen_v1(folder.parent)
    last = folder / "MK366P1_stim_18.npy"
    with pytest.raises(ValueError, match="a folder or a zip file"):
        load_nurminen_v1(last)
    np.save(last, np.zeros((2, 400, 2)))
    with pytest.raises(ValueError, match="should have shape"):
        load_nurminen_v1(folder)
    last.write_bytes(last.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"stim_18.* cannot be read"):
        load_nurminen_v1(folder)
    last.unlink()
    with pytest.raises(ValueError, match="lacks MK366P1_stim_18"):
        load_nurminen_v1(folder)


def test_the_published_files(data_dir):
    recording = load_nurminen_v1(data_dir / "originals" / "nurminen.zip")
    assert recording.responses.shape == (19 * 21 + 18 * 23, 34)
    counts = recording.responses[recording.stimulus[:, 0] == 0.6, 0]
    assert np.nanmean(counts) == pytest.approx(12.71, abs=0.005)
