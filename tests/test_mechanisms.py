"""The helpers through which every subpackage takes its input."""

import os
import pickle
import stat
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils.estimator_checks import check_estimator

from rofl_sk._arrays import as_array, as_labels, check_numeric
from rofl_sk._fields.names import in_pixel_order, pixel_names
from rofl_sk._fitting import atomic_fit
from rofl_sk._memory import _control_group_limits
from rofl_sk._paths import write_atomically
from rofl_sk._reporting import progress, warn
from rofl_sk._tables import check_features, match_columns
from rofl_sk._validation import (
    PlainParamsMixin,
    check_number,
    check_option,
    plain_arguments,
)

HOLE = np.array([[1, 2], [np.nan, 4]])
MASKED = np.ma.masked_equal([[1, 2], [-999, 4]], -999)


class Mean(PlainParamsMixin, BaseEstimator):
    def __init__(self, size=3, failure=None):
        self.size = size
        self.failure = failure

    @atomic_fit
    def fit(self, X, y=None):
        self.mean_ = check_features(self, X, reset=True).mean(axis=0)
        if self.failure:
            raise self.failure
        return self


class Lazy:
    """Like a netCDF variable or a Dask array, it shows its mask only when read."""

    def __array__(self, dtype=None, copy=None):
        return MASKED


@pytest.mark.parametrize(
    "values",
    [
        MASKED,
        list(MASKED),
        Lazy(),
        [[1, 2], [np.ma.masked, 4]],
        [[1, 2], [None, 4]],
        ((1, 2), (pd.NA, 4)),
        pd.DataFrame(HOLE).astype("Int16"),
        pd.DataFrame(HOLE).astype({0: "Float32"}),
    ],
)
def test_every_way_to_say_missing_is_nan_or_refused(values):
    assert_array_equal(check_numeric(values, "Y", missing=True), HOLE)
    with pytest.raises(ValueError, match=r"Y .*NaN"):
        check_numeric(values, "Y")
    assert MASKED.data[1, 0] == -999


def test_plain_arrays_are_not_copied(tmp_path):
    disk = np.memmap(tmp_path / "x", np.float32, "w+", shape=(3, 2))
    for values in disk, np.ma.masked_equal(np.ones((3, 2), np.uint8), 0):
        assert np.shares_memory(as_array(values, "X"), values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[1, 2], [3]], "one shape"),
        (["a"], "numbers"),
        (np.array([1], "m8[ms]"), "durations"),
        ([1j], "real"),
        (sparse.eye(2), "sparse"),
    ],
)
def test_what_is_not_real_numbers_is_refused(values, message):
    with pytest.raises((ValueError, TypeError), match=message):
        as_array(values, "X")


def test_labels_may_be_text_but_not_missing():
    assert as_labels(pd.Series(["a", "b"]), "groups").tolist() == ["a", "b"]
    for labels in MASKED[:, 0], ["a", None], [1, np.nan]:
        with pytest.raises(ValueError, match="groups has missing labels"):
            as_labels(labels, "groups")


@pytest.mark.parametrize(
    "labels", [[0, 1, 2], [7, 3, 9], [0.5, 1, 2], [("a", 1), ("a", 0), ("b", 1)]]
)
def test_columns_are_matched_by_labels_of_any_type(labels):
    table = pd.DataFrame(np.arange(6).reshape(2, 3), columns=pd.Index(labels))
    shuffled = table.iloc[:, [2, 0, 1]]
    assert_array_equal(match_columns(shuffled, table.columns, "y"), table)
    for first, second in (table, shuffled), (shuffled, table):
        assert_array_equal(
            check_features(Mean().fit(first), second, reset=False), first
        )


def test_other_labels_are_refused_and_no_labels_go_by_position():
    table = pd.DataFrame(HOLE, columns=[7, 3])
    with pytest.raises(ValueError, match=r"y \(7, 3\).*\(7, 4\)"):
        match_columns(table, [7, 4], "y")
    for y, labels in (table, None), (table, range(2)), (HOLE, [3, 7]):
        assert match_columns(y, labels, "y") is y


def test_sorted_columns_of_flow_go_back_in_order():
    flow = pd.DataFrame([np.arange(242)], columns=pixel_names(11))
    assert_array_equal(in_pixel_order(flow.sort_index(axis=1)), flow)


def test_an_estimator_on_these_helpers_passes_scikit_learns_checks():
    check_estimator(Mean(), on_skip=None)


def test_narrow_numbers_become_pythons():
    narrow = np.uint8(200)
    assert check_number(narrow, "n", 1, integer=True) * 2 == 400
    assert check_number(np.array(narrow), "n", 1, integer=True) * 2 == 400
    check_option(np.True_, "flag", [False, True])
    assert plain_arguments(lambda a, b: a * b[0])(narrow, b=(narrow,)) == 40_000
    for model in Mean(narrow), clone(Mean(narrow)), Mean().set_params(size=narrow):
        assert pickle.loads(pickle.dumps(model)).size * 2 == 400


@pytest.mark.parametrize(
    "value", [0, 9, np.nan, np.inf, "3", None, np.ma.masked, np.timedelta64(3), [3]]
)
def test_what_is_no_number_in_the_bounds_is_a_value_error(value):
    with pytest.raises(ValueError, match="x must be a finite number above 0 and below"):
        check_number(value, "x", 0, 9, strict=True)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_a_failed_fit_leaves_the_old_model_or_none(failure):
    for model in Mean(), Mean().fit(pd.DataFrame({"a": [1, 3]})):
        before = dict(vars(model.set_params(failure=failure)))
        with pytest.raises(failure):
            model.fit(np.eye(3))
        assert vars(model).keys() == before.keys()
        assert all(getattr(model, name) is value for name, value in before.items())


@pytest.mark.skipif(os.name != "posix", reason="needs Unix modes")
def test_writing_expands_the_home_folder_and_keeps_the_mode(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_atomically("~/file", b"old")
    (tmp_path / "file").chmod(0o600)
    write_atomically("~/file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o600
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        write_atomically("~/none/file", b"")
    with pytest.raises(IsADirectoryError, match="is a folder"):
        write_atomically("~", b"")


def test_a_save_clears_what_a_killed_one_left_and_spares_a_live_one(tmp_path):
    script = """
import os, sys
from rofl_sk._paths import write_atomically
os.fsync = lambda _: (print(flush=True), input())
write_atomically(sys.argv[1], b"killed")
"""
    command = [sys.executable, "-c", script, tmp_path / "a"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        write_atomically(tmp_path / "b", b"saved")
        assert {path.read_bytes() for path in tmp_path.iterdir()} == {
            b"killed",
            b"saved",
        }
        run.kill()
    write_atomically(tmp_path / "b", b"saved")
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


@pytest.mark.skipif(os.name != "posix", reason="deletes an open file")
def test_a_save_survives_another_that_cannot_see_its_lock(tmp_path, monkeypatch):
    def clear_once(_):
        monkeypatch.undo()
        next(tmp_path.iterdir()).unlink()

    monkeypatch.setattr(os, "fsync", clear_once)
    write_atomically(tmp_path / "a", b"saved")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"saved"]


@pytest.mark.parametrize(
    ("line", "folder", "name"),
    [("0::", "", "memory.max"), ("4:memory:", "memory", "memory.limit_in_bytes")],
)
def test_a_jobs_limit_is_found_above_its_own_group(line, folder, name, tmp_path):
    job = tmp_path / "sys/fs/cgroup" / folder / "job"
    (job / "step").mkdir(parents=True)
    (job / name).write_text("4096\n")
    (job / "step" / name).write_text("max\n")
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"1:cpu:/job\n{line}/job/step\n")
    assert list(_control_group_limits(tmp_path)) == [4096]


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
def test_the_memory_limit_follows_ulimit():
    script = """
import resource
from rofl_sk._memory import allocate
resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33))
allocate((2**28,), "u1", "")
allocate((2**33 - 2**20,), "u1", "Ask for less.")
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "would need 8 GiB" in run.stderr
    assert run.stderr.endswith("Ask for less.\n")


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(UserWarning, match="mind") as caught:
        plain_arguments(warn)("mind")
    assert caught[0].filename == __file__


def test_a_progress_bar_shows_only_when_asked(capsys):
    assert list(progress(range(3), "Counting", verbose=0)) == [0, 1, 2]
    assert capsys.readouterr().err == ""
    assert list(progress(range(3), "Counting", verbose=1)) == [0, 1, 2]
    assert "Counting: 100%" in capsys.readouterr().err
