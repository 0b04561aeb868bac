import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from rofl_sk.datasets import load_deangelis_mt

FIELDS = {
    "cell": np.uint8([1, 0, 0, 1, 0]),
    "speed": [8, 2, 8, 4, 8],
    "rate": np.uint8([7, 5, 200, 9, 250]),
    "name": ["a", "b", "never recorded"],
    "rf_xy": np.ones((3, 2)),
}
TUNING = [[5, np.nan, np.nan], [np.nan, 9, np.nan], [225, 7, np.nan]]


def test_trials_are_averaged_by_cell_and_speed(tmp_path):
    np.savez(tmp_path / "a.npz", **FIELDS)
    tuning = load_deangelis_mt(tmp_path / "a.npz").tuning
    assert_array_equal(tuning, TUNING)
    assert (list(tuning.index), list(tuning)) == ([2, 4, 8], FIELDS["name"])


def test_a_recording_has_each_trial_once(tmp_path):
    np.savez(tmp_path / "a.npz", **FIELDS | {"name": ["a", "b"], "rf_xy": np.eye(2)})
    recording = load_deangelis_mt(tmp_path / "a.npz", as_recording=True)
    assert (list(recording.names), recording.bin_width) == (["a", "b"], None)
    assert_array_equal(recording.stimulus_id, [0, 1, 2, 0, 1, 2])
    assert_array_equal(
        np.nan_to_num(recording.responses.T, nan=-1),
        [[5, -1, 200, -1, -1, 250], [-1, 9, 7, -1, -1, -1]],
    )
    speeds = np.degrees(recording.stimulus.reshape(-1, 2, 17, 17)[:, 0, 8, 8])
    assert speeds == pytest.approx(2 * [2, 4, 8])


@pytest.mark.parametrize(
    "change",
    [
        {"cell": [1, 1, 2, 3, 3]},
        {"speed": [np.nan] * 5},
        {"rate": [1]},
        {"rf_xy": [1, 2]},
    ],
)
def test_another_layout_is_refused(tmp_path, change):
    np.savez(tmp_path / "a.npz", **FIELDS | change)
    with pytest.raises(ValueError, match="each trial should have"):
        load_deangelis_mt(tmp_path / "a.npz")


def test_the_real_file(data_dir):
    cells = load_deangelis_mt(data_dir / "mt_speed" / "mt_speed.npz")
    assert (cells.tuning.shape[1], len(cells.trials)) == (470, 13_754)
    assert cells.tuning.loc[32].count() == 467
    path = data_dir / "mt_speed" / "mt_speed.npz"
    responses = load_deangelis_mt(path, as_recording=True).responses
    assert np.isfinite(responses).sum() == 13_754


def test_a_folder_with_a_file_for_each_cell(tmp_path):
    with pytest.raises(ValueError, match=r"no \.mat files"):
        load_deangelis_mt(tmp_path)
    savemat(tmp_path / "b.mat", {"speed_values": 8, "response_values": 7})
    savemat(tmp_path / "a.MAT", {"speed_values": [8, 8], "response_values": [1, 2]})
    (tmp_path / "._a.mat").write_text("what macOS leaves")
    cells = load_deangelis_mt(tmp_path)
    assert cells.tuning.to_dict() == {"a": {8: 1.5}, "b": {8: 7}}
    assert np.isnan(cells.rf_centers).all()
    savemat(tmp_path / "c.mat", {"speed_values": [1, 2], "response_values": 7})
    with pytest.raises(ValueError, match=r"c\.mat, each trial"):
        load_deangelis_mt(tmp_path)


def test_the_published_files_give_the_numbers_of_the_conversion(data_dir, tmp_path):
    with zipfile.ZipFile(data_dir / "originals" / "deangelis.zip") as file:
        file.extractall(tmp_path)
    published = load_deangelis_mt(tmp_path)
    converted = load_deangelis_mt(data_dir / "mt_speed" / "mt_speed.npz")
    pd.testing.assert_frame_equal(published.trials, converted.trials, check_exact=True)
    pd.testing.assert_frame_equal(published.tuning, converted.tuning, check_exact=True)
