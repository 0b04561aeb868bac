import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat, savemat

from rofl_sk.datasets import load_crcns_mt1, load_crcns_stc1, load_osborne_mt
from rofl_sk.flow import HeadingFlow, Hyperflow, UniformMotion


@pytest.fixture
def mtdata():
    rng = np.random.default_rng(0)
    return {
        "cellID": "ytu001",
        "dt": 25,
        "spkBinned": rng.poisson(2, (30, 1)).astype(np.uint8),
        "opticFlows": rng.normal(size=(30, 6)),
        "apertureCenter": rng.normal(size=(30, 2)),
        "apertureDiameter": 20,
        "eyeLoc": np.zeros((30, 2)),
        "extra": np.arange(3),
    }


def save(tmp_path, **variables):
    savemat(tmp_path / "Cell1.mat", variables, do_compression=True)
    return tmp_path / "Cell1.mat"


def middle(recording):
    """Return the velocity at the middle of each field, in degrees per second."""
    return np.degrees(recording.stimulus.reshape(-1, 2, 17, 17)[:, :, 8, 8])


def test_mt1_is_ready_for_hyperflow(tmp_path, mtdata):
    cell = load_crcns_mt1(save(tmp_path, mtdata=mtdata))
    assert (cell.name, cell.bin_width) == ("ytu001", 0.025)
    assert_array_equal(cell.responses, mtdata["spkBinned"])
    bare = np.hstack([mtdata["opticFlows"], mtdata["apertureCenter"]])
    assert_array_equal(
        Hyperflow().fit_transform(cell.stimulus),
        Hyperflow(diameter=20).fit_transform(bare),
    )


def test_mt1_as_a_recording(tmp_path, mtdata):
    mtdata["opticFlows"][:, 2:], mtdata["eyeLoc"][4] = 0, 9
    mtdata["apertureCenter"] /= 10
    recording = load_crcns_mt1(save(tmp_path, mtdata=mtdata), as_recording=True)
    assert (list(recording.names), recording.bin_width) == (["ytu001"], 0.025)
    assert_allclose(middle(recording), mtdata["opticFlows"][:, :2], rtol=1e-6)
    assert np.flatnonzero(recording.responses != mtdata["spkBinned"]).tolist() == [4]


def test_mt1_masks_lost_fixation_and_unknown_stimuli(tmp_path, mtdata):
    mtdata["opticFlows"][3, 2] = np.nan
    mtdata["eyeLoc"][[5, 6, 7]] = [[0, -3.1], [np.nan, 0], [2.9, 2.9]]
    path = save(tmp_path, mtdata=mtdata)
    cell = load_crcns_mt1(path)
    assert_array_equal(np.flatnonzero(np.isnan(cell.responses)), [3, 5, 6])
    assert not Hyperflow().fit_transform(cell.stimulus)[3].any()
    kept = load_crcns_mt1(path, max_eye_offset=None)
    assert_array_equal(np.flatnonzero(np.isnan(kept.responses)), [3])


def test_an_unexpected_layout_lists_the_fields_found(tmp_path, mtdata):
    with pytest.raises(ValueError, match=r"lacks mtdata. Found: other \(3,\)"):
        load_crcns_mt1(save(tmp_path, other=np.arange(3)))
    with pytest.raises(ValueError, match=r"lacks cellid.*ndarray of shape \(3,\)"):
        load_crcns_mt1(save(tmp_path, mtdata=np.arange(3)))
    with pytest.raises(ValueError, match=r"\(30, 6\). Found: .*opticFlows \(6, 30\)"):
        load_crcns_mt1(save(tmp_path, mtdata=mtdata | {"opticFlows": np.ones((6, 30))}))
    with pytest.raises(ValueError, match=r"lacks experiment1. Found: mtdata"):
        load_crcns_stc1(save(tmp_path, mtdata=mtdata))
    del mtdata["dt"]
    with pytest.raises(ValueError, match=r"lacks dt. Found: cellID.*extra \(3,\)"):
        load_crcns_mt1(save(tmp_path, mtdata=mtdata))


def test_files_cut_anywhere_are_refused(tmp_path, mtdata):
    np.savez_compressed(tmp_path / "mt.npz", spikes=np.arange(500))
    files = [
        (load_crcns_mt1, save(tmp_path, mtdata=mtdata)),
        (load_osborne_mt, tmp_path / "mt.npz"),
    ]
    for load, path in files:
        content = path.read_bytes()
        for length in [0, 10, 100, *np.random.default_rng(0).choice(len(content), 40)]:
            path.write_bytes(content[:length])
            with pytest.raises(ValueError, match=r"cut off|lacks"):
                load(path)


@pytest.mark.parametrize("headings", [[0, 0, 90], [0, 90], "ahead"])
def test_a_tuning_curve_needs_one_response_for_each_heading(tmp_path, headings):
    unit = {
        "file_id": "m2c7",
        "vis": {"stim_global": headings, "resp_global": [1, 2, 3]},
    }
    with pytest.raises(ValueError, match="unit m2c7 should have one number for each"):
        load_crcns_stc1(save(tmp_path, experiment1={"units": unit}))


def test_osborne_averages_only_the_recorded_repeats(tmp_path):
    spikes = np.zeros((2, 3, 4, 10, 1), np.uint8)
    valid = np.ones((2, 3, 4, 1), bool)
    spikes[1, 0, :2, :3], valid[1, 0, 2:] = 1, False
    valid[0, 0] = False
    grid = {"directions": [0, 90], "speeds": [1, 2, 4]}
    np.savez(tmp_path / "mt.npz", spikes=spikes, valid=valid, **grid)
    cells = load_osborne_mt(tmp_path / "mt.npz")
    assert cells.stimulus.iloc[3].tolist() == [90, 1]
    assert_array_equal(cells.responses.ravel(), [np.nan, 0, 0, 3, 0, 0])
    assert_array_equal(cells.repeats[:, 3, 0], [3, 3, np.nan, np.nan])
    assert_array_equal(cells.psth[3, 2:4, 0], [1000, 0])

    recording = load_osborne_mt(tmp_path / "mt.npz", as_recording=True)
    assert recording.bin_width is None
    assert_array_equal(recording.stimulus_id, 4 * [0, 1, 2, 3, 4, 5])
    assert_array_equal(recording.responses[3::6, 0], [3, 3, np.nan, np.nan])
    velocities = [[1, 0], [2, 0], [4, 0], [0, 1], [0, 2], [0, 4]]
    assert_allclose(middle(recording), 4 * velocities, atol=1e-6)
    assert np.count_nonzero(recording.stimulus[0].reshape(2, 17, 17)[0, 8]) == 13

    np.savez(tmp_path / "mt.npz", spikes=spikes[0], valid=valid, **grid)
    with pytest.raises(ValueError, match=r"Found: spikes \(3, 4, 10, 1\)"):
        load_osborne_mt(tmp_path / "mt.npz")


def test_osborne_from_r(tmp_path):
    rdata = pytest.importorskip("rdata", "1.0")  # the first that writes
    spikes = np.ones((2, 1, 3, 10, 2))
    spikes[1, 0, 0, :, 0] = np.nan
    grid = {"directions": np.array([0.0, 90]), "speeds": np.array([4.0])}
    cells = {"nReps": np.array([3.0, 2]), "dates": np.array(["a", "b"])}
    path = tmp_path / "MT.RData"
    rdata.write_rda(path, {"spikes": spikes} | grid | cells)
    loaded = load_osborne_mt(path)
    assert_array_equal(np.nansum(loaded.repeats, axis=0), [[30, 20], [20, 20]])
    assert_array_equal(loaded.responses, 10)
    assert loaded.names == ["a", "b"]
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="cut off"):
        load_osborne_mt(path)


def test_real_mt_cells(data_dir):
    cells = load_osborne_mt(data_dir / "mt_osborne" / "mt8.npz")
    assert cells.repeats[0, 12 * 8 + 3, 0] == 11
    assert cells.stimulus.iloc[12 * 8 + 3].tolist() == [15, 8]
    n_repeats = np.isfinite(cells.repeats[:, 0]).sum(axis=0)
    assert_array_equal(n_repeats, [32, 31, 20, 29, 23, 31, 31, 15])
    assert_allclose(cells.responses, np.nanmean(cells.repeats, axis=0))
    assert UniformMotion().fit_transform(cells.stimulus).shape == (192, 578)


def test_real_mstd_cells(data_dir):
    path = data_dir / "mstd_stc1" / "MSTd.mat"
    cells = load_crcns_stc1(path)
    assert cells.responses.shape == (10, 129)
    unit = loadmat(path, simplify_cells=True)["experiment1"]["units"][57]
    assert cells.names[57] == unit["file_id"]
    assert_array_equal(cells.stimulus["azimuth"], unit["vis"]["stim_global"][::-1])
    assert_array_equal(cells.responses[:, 57], unit["vis"]["resp_global"][::-1])
    recording = load_crcns_stc1(path, as_recording=True)
    assert (list(recording.names), recording.bin_width) == (cells.names, None)
    assert_array_equal(recording.responses, cells.responses)
    assert_array_equal(recording.stimulus, HeadingFlow().fit_transform(cells.stimulus))
