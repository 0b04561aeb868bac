import numpy as np
import pytest
from numpy.testing import assert_array_equal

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
