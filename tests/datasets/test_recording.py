import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rofl_sk.datasets import Recording

pytestmark = pytest.mark.filterwarnings("error")

X, Y = np.random.default_rng(0).normal(size=(2, 6, 2))
SPIKES = [np.random.default_rng(i).uniform(0, 40, 2000) for i in range(2)]


def histogram(edges):
    return np.transpose([np.histogram(times, edges)[0] for times in SPIKES])


def test_tables_masks_and_labels_are_taken_as_they_come():
    responses = pd.DataFrame(Y, columns=["a", "b"]).astype("Float64")
    responses.iloc[2, 1] = pd.NA
    recording = Recording(
        X.tolist(), responses, 0.01, list("aabbaa"), None, {"v": X[:, 0]}
    )
    assert recording.names.tolist() == ["a", "b"]
    assert np.isnan(recording.responses).sum() == 1
    assert_array_equal(recording.covariates, X[:, :1])
    copy = pickle.loads(pickle.dumps(replace(recording, stimulus_id=[1, 2] * 3)))
    assert (
        repr(copy) == "<Recording of 2 neurons: 6 bins of 10 ms, 3 trials, 2 stimuli>"
    )
    assert copy.names.equals(recording.names)


def test_a_neuron_keeps_its_name_whatever_the_order_of_the_columns():
    table = pd.DataFrame(Y, columns=["a", "b"])
    assert_array_equal(Recording(X, table, names=["b", "a"]).responses, Y[:, ::-1])
    swapped = replace(Recording(X, table), responses=table[["b", "a"]])
    assert_array_equal(swapped.responses, Y)
    for labels in ["a", "b"], ["x", "x"], None:
        renamed = Recording(X, pd.DataFrame(Y, columns=labels), names=["x", "y"])
        assert_array_equal(renamed.responses, Y)
    with pytest.raises(ValueError, match=r"columns of responses \(a, b\)"):
        Recording(X, table, names=["b", "c"])


def test_rows_with_the_same_labels_in_another_order_are_refused():
    stimulus, responses = (pd.DataFrame(A, list("fedcba")) for A in (X, Y))
    assert_array_equal(Recording(stimulus, responses).responses, Y)
    with pytest.raises(ValueError, match="rows of stimulus and responses"):
        Recording(stimulus, responses.sort_index())
    with pytest.raises(ValueError, match="rows of stimulus and frame_times"):
        Recording.from_spikes(stimulus, SPIKES, pd.Series(range(6), list("abcdef")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"responses": Y.T}, "stimulus has 6 rows and responses has 2"),
        ({"responses": [Y, Y]}, "same stimulus_id"),
        ({"stimulus": X * np.nan}, "stimulus contains NaN"),
        ({"trial": [0, 1]}, "trial has 2 rows"),
        ({"trial": 3}, "one label for each bin"),
        ({"stimulus_id": [0, 1, 2, 3, 4, None]}, "stimulus_id has missing"),
        ({"covariates": list("aabbcc")}, "get_dummies"),
        ({"bin_width": 0}, "bin_width"),
        ({"names": ["a"]}, "1 entries for 2 neurons"),
        ({"names": ["a", "a"]}, "these recur: a"),
    ],
)
def test_bad_input_names_its_argument(options, message):
    with pytest.raises(ValueError, match=message):
        Recording(**{"stimulus": X, "responses": Y} | options)


def test_a_width_in_milliseconds_gets_a_warning():
    with pytest.warns(UserWarning, match="looks like milliseconds"):
        Recording(X, Y, 25)


def ten_seconds(scale=1, offset=0, span=(0, 10), **options):
    trains = np.sort(np.random.default_rng(0).uniform(*span, (3, 200)))
    onsets = np.arange(600) / 60
    spikes = list(scale * (trains + offset))
    return Recording.from_spikes(onsets, spikes, scale * onsets, **options)


def test_spikes_and_frames_both_in_milliseconds_get_a_warning():
    with pytest.warns(UserWarning, match="Divide both by 1000"):
        ten_seconds(scale=1000, bin_width=0.1)


@pytest.mark.parametrize("offset", [-6, -2, 2, 6])
def test_an_offset_between_the_clocks_gets_a_warning(offset):
    with pytest.warns(UserWarning, match=f"{10 * abs(offset)}% of the bins are empty"):
        ten_seconds(offset=offset)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("span", [(0, 10), (-30, 12), (-1, 40), (0, 7)])
def test_a_longer_or_shorter_recording_is_no_offset(span):
    assert ten_seconds(span=span, bin_width=0.1).responses.any()


@pytest.mark.parametrize("parts", [1, 4])
@pytest.mark.parametrize("n_fast", [500, 200])
def test_a_display_that_slows_down_loses_no_spike(parts, n_fast):
    ticks = np.r_[:n_fast, n_fast:1200:2]
    recording = Recording.from_spikes(
        ticks, SPIKES, ticks / 60, bin_width=None if parts == 1 else 1 / 240
    )
    assert recording.bin_width == pytest.approx(1 / 60 / parts)
    assert_array_equal(
        recording.responses, histogram(np.linspace(0, 20, 1200 * parts + 1))
    )
    tick = np.arange(1200 * parts) // parts
    assert_array_equal(recording.stimulus[:, 0], ticks[np.digitize(tick, ticks) - 1])
    assert not recording.trial.any()


def test_bins_follow_jittered_onsets():
    onsets = np.arange(1, 2001) / 59.94 + np.random.default_rng(0).normal(0, 1e-3, 2000)
    recording = Recording.from_spikes(np.arange(2000), SPIKES, onsets)
    assert_array_equal(recording.stimulus[:, 0], np.arange(2000))
    assert_array_equal(recording.responses[:-1], histogram(onsets))


def test_showings_are_trials_and_repeats_whatever_they_dropped():
    onsets = np.add.outer([1.0, 1.6, 9], np.arange(6) / 10)
    onsets[1, 2] = onsets[2, 4:] = np.nan
    movie = pd.DataFrame(X, columns=["u", "v"])
    units = dict(zip([17, 4], SPIKES, strict=True))
    recording = Recording.from_spikes(movie, units, onsets, covariates=np.arange(18))
    frames = [*range(6), 0, 1, 1, 3, 4, 5, *range(4)]
    assert_array_equal(recording.stimulus_id, frames)
    assert_array_equal(recording.stimulus[["u", "v"]], X[frames])
    assert_array_equal(recording.trial, np.repeat([0, 1, 2], [6, 6, 4]))
    assert_array_equal(recording.covariates[:, 0], 6 * recording.trial + frames)
    assert_array_equal(recording.responses[12:], histogram(np.linspace(9, 9.4, 5)))
    assert recording.names.tolist() == [17, 4]


def test_different_movies_are_not_taken_for_repeats_in_silence():
    onsets = np.add.outer(10 * np.arange(3), np.arange(200) / 60)
    movies = np.random.default_rng(0).normal(size=(600, 4))
    with pytest.warns(UserWarning, match="unrelated"):
        Recording.from_spikes(movies, SPIKES, onsets)
    Recording.from_spikes(movies + np.tile(movies[:200], (3, 1)), SPIKES, onsets)


def test_a_pause_ends_a_trial():
    recording = Recording.from_spikes(X, SPIKES, [0, 0.1, 0.2, 5, 5.1, 5.2])
    assert recording.trial.tolist() == [0, 0, 0, 1, 1, 1]
    assert_array_equal(recording.responses[2], histogram([0.2, 0.3])[0])


@pytest.mark.parametrize("width", [0.01, 0.025, 0.05])
def test_bins_that_do_not_divide_a_frame_run_evenly(width):
    onsets = 2 + np.arange(600) / 60
    recording = Recording.from_spikes(onsets + 1 / 120, SPIKES, onsets, bin_width=width)
    edges = np.linspace(2, 12, round(10 / width) + 1)
    assert_array_equal(recording.responses, histogram(edges))
    error = 1e-9 + (0 if width == 0.05 else 1 / 120)
    assert_allclose(recording.stimulus[:, 0], edges[1:] - width / 2, atol=error)


def test_onsets_of_whole_trials():
    onsets, conditions = np.arange(6.0), list("abcabc")
    options = {"duration": 0.4, "stimulus_id": conditions}
    whole = Recording.from_spikes(X, SPIKES, onsets, **options)
    assert (whole.bin_width, whole.stimulus_id.tolist()) == (None, conditions)
    assert_array_equal(whole.responses[3], histogram([3, 3.4])[0])
    fine = Recording.from_spikes(X, SPIKES, onsets, bin_width=0.1, **options)
    assert_array_equal(fine.responses.reshape(6, 4, 2).sum(axis=1), whole.responses)
    assert_array_equal(fine.trial, np.arange(24) // 4)


def test_pynapples_units_keep_their_ids_and_their_time_support():
    nap = pytest.importorskip("pynapple")
    units = {7 + i: nap.Ts(np.sort(times)) for i, times in enumerate(SPIKES)}
    group = nap.TsGroup(units, time_support=nap.IntervalSet(0, 4.5))
    recording = Recording.from_spikes(X, group, nap.Ts(np.arange(6.0)))
    assert recording.names.tolist() == [7, 8]
    assert_array_equal(recording.responses[:4], histogram(np.arange(5)))
    assert np.isnan(recording.responses[4:]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frame_times": np.arange(5)}, "stimulus has 6 rows"),
        ({"frame_times": [0, 1, 2, 0, 1, 2]}, "must rise"),
        ({"frame_times": np.full(6, np.nan)}, "got 0 times"),
        ({"trial": np.arange(6)}, "Pass duration"),
        ({"duration": 400}, "only 1 s apart"),
        ({"bin_width": 25}, "no trial lasts over 6 s"),
        ({"bin_width": 1e-12}, "Raise bin_width"),
    ],
)
def test_bad_times_name_their_remedy(options, message):
    with pytest.raises(ValueError, match=message):
        Recording.from_spikes(X, SPIKES, **{"frame_times": np.arange(6)} | options)
