import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from rofl_sk.datasets import bin_spikes

pytestmark = pytest.mark.filterwarnings("error")  # sound times get no warning


@pytest.mark.parametrize("seed", range(10))
def test_counts_match_a_histogram_on_a_jittered_clock(seed):
    rng = np.random.default_rng(seed)
    frames = 1000 + np.cumsum(rng.uniform(0.015, 0.018, 200))
    edges = np.r_[frames, frames[-1] + np.median(np.diff(frames))]
    trains = [rng.uniform(999, 1005, n) for n in (0, 1, 3000)]
    expected = np.column_stack([np.histogram(t, edges)[0] for t in trains])
    assert_array_equal(bin_spikes(trains, frames), expected)


@pytest.mark.parametrize("bin_width", [None, 0.025])
def test_a_spike_on_an_edge_counts_once(bin_width):
    frames = np.arange(1000) * 0.025
    assert_array_equal(bin_spikes([frames], frames, bin_width=bin_width), 1)


def test_spikes_in_a_pause_are_left_out():
    frames = [0, 1, 2, 10, 11, 12]
    counts = bin_spikes([[2.5, 3.5, 9.9, 10, 12.9, 13]], frames)
    assert_array_equal(counts.ravel(), [0, 0, 1, 1, 0, 1])


def test_a_window_after_each_onset():
    counts = bin_spikes([[0.1, 0.3, 1.19, 1.21]], [0, 1], bin_width=0.2)
    assert_array_equal(counts.ravel(), [1, 1])


@pytest.mark.parametrize("seed", range(10))
def test_unobserved_bins_are_missing(seed):
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 80, 6)
    intervals = np.column_stack([starts, starts + rng.integers(0, 20, 6)])
    covered = np.zeros(100, bool)
    for start, stop in intervals:
        covered[start:stop] = True
    counts = bin_spikes(
        [[1.0], [], []], np.arange(0, 100, 4), observed=[intervals, [], [[0, np.inf]]]
    )
    assert_array_equal(np.isfinite(counts[:, 0]), covered.reshape(-1, 4).all(axis=1))
    assert np.isnan(counts[:, 1]).all()
    assert_array_equal(counts[:, 2], 0)


def test_clocks_that_miss_each_other_warn():
    with pytest.warns(UserWarning, match="one clock"):
        bin_spikes([[1500.0, 2500.0]], [1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    ("spikes", "frames", "options", "message"),
    [
        ([0.1, 0.2], [0, 1], {}, "one array for each neuron"),
        ([[0.1, np.nan]], [0, 1], {}, "NaN or infinite"),
        ([[0.1]], [0, 1, 0, 1], {}, "0 follows 1 at index 2"),
        ([[0.1]], [0], {}, "two frame_times"),
        ([[0.1]], np.arange(3).astype("m8[ms]"), {}, "numbers of seconds"),
        ([[0.1]], [0, 1], {"bin_width": 0}, "bin_width"),
        ([[0.1]], [0, 1], {"observed": []}, "0 entries for 1 neurons"),
        ([[0.1]], [0, 1], {"observed": [[[2, 1]]]}, "start <= stop"),
    ],
)
def test_bad_input(spikes, frames, options, message):
    with pytest.raises(ValueError, match=message):
        bin_spikes(spikes, frames, **options)


CLOCKS = {
    "arange": lambda start: np.arange(start, start + 59.9995, 0.001),
    "product": lambda start: start + np.arange(60_000) * 0.001,
    "sum": lambda start: np.cumsum(np.r_[start, np.full(59_999, 0.001)]),
    "shifted": lambda start: (1e4 + start + np.arange(60_000) / 1000) - 1e4,
}


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("start", [0, -30, 3600])
@pytest.mark.parametrize("rate", [1000, 30_000, 1_000_000])
def test_spikes_on_a_clock_give_the_counts_of_its_ticks(clock, start, rate):
    rng, per_bin = np.random.default_rng(0), rate // 1000
    ticks = rng.integers(1, 60_000, 3000) * per_bin - rng.integers(2, size=3000)
    expected = np.bincount(ticks // per_bin, minlength=60_000)
    spikes, frames = (start * rate + ticks) / rate, CLOCKS[clock](start)
    for bin_width in None, 0.001:
        counts = bin_spikes([spikes], frames, bin_width=bin_width)
        assert_array_equal(counts[:, 0], expected)


@pytest.mark.parametrize("narrow", [["spikes"], ["frames"], ["spikes", "frames"]])
def test_float32_times_give_the_same_counts(narrow):
    ticks = np.random.default_rng(0).integers(60_000, size=3000)
    times = {"spikes": ticks / 1000, "frames": np.arange(0, 60, 0.005)}
    times |= {name: times[name].astype(np.float32) for name in narrow}
    observed = [np.float32([[0.1, 59.9]])]
    counts = bin_spikes(
        [times["spikes"]],
        times["frames"],
        bin_width=np.float32(0.005),
        observed=observed,
    )
    expected = np.bincount(ticks // 5, minlength=12_000).astype(float)
    expected[:20] = expected[-20:] = np.nan
    assert_array_equal(counts[:, 0], expected)


def test_float32_that_is_too_coarse_warns():
    with pytest.warns(UserWarning, match="float64"):
        bin_spikes([np.float32([7200.005])], 7200 + np.arange(10) / 1000)


def poisson(rate, start, stop):
    n_spikes = int(rate * (stop - start))
    return np.random.default_rng(0).uniform(start, stop, n_spikes)


@pytest.mark.parametrize("session", [60, 3600])
@pytest.mark.parametrize("step", [0.001, 1 / 60, 2])
@pytest.mark.parametrize("units", [(1000, 1), (30_000, 1), (1, 1000)])
def test_times_in_two_units_warn(session, step, units):
    spikes, frames = poisson(20, 0, session), np.arange(0, 60, step)
    with pytest.warns(UserWarning, match="in seconds"):
        bin_spikes([spikes * units[0]], frames * units[1])


def test_one_neuron_or_the_bin_width_in_milliseconds_warns():
    spikes, frames = poisson(20, 0, 60), np.arange(0, 60, 0.025)
    with pytest.warns(UserWarning, match="as if in milliseconds"):
        bin_spikes([spikes, 1000 * spikes], frames)
    with pytest.warns(UserWarning, match="bin_width is 25 s"):
        bin_spikes([spikes], frames, bin_width=25)


@pytest.mark.parametrize(
    ("spikes", "frames", "options"),
    [
        (poisson(5, 0, 3600), np.arange(0, 3, 0.01), {}),  # a short block, at once
        (poisson(0.2, 0, 3600), np.arange(0, 60, 0.01), {}),  # a sparse neuron
        (poisson(20, 0, 5), np.arange(0, 3600, 0.1), {}),  # lost early
        (poisson(20, 0, 60), np.arange(0, 3600, 2), {"observed": [[[0, 60]]]}),
        (poisson(20, 0, 600), np.arange(0, 600, 2), {"bin_width": 0.2}),  # trials
        (poisson(20, 0, 60), np.arange(0, 60, 0.001), {"bin_width": 1}),  # sliding
        (poisson(20, 1.7e9, 1.7e9 + 60), 1.7e9 + np.arange(0, 60, 0.01), {}),
    ],
)
def test_unequal_spans_in_one_unit_are_silent(spikes, frames, options):
    assert np.nansum(bin_spikes([spikes], frames, **options)) > 0


def test_masked_spikes_are_padding_and_masked_frames_are_refused():
    padded = np.ma.masked_equal([[0.5, 1.5, 1.7], [1.2, 0, 0]], 0)
    assert_array_equal(bin_spikes(padded, [0, 1]), [[1, 0], [2, 1]])
    with pytest.raises(ValueError, match="frame_times has masked"):
        bin_spikes(padded, padded[1])


def test_intervals_go_to_their_unit_by_label():
    spikes = pd.Series({7: [0.5], 9: [1.5]})
    observed = pd.Series({9: [[1, 2]], 7: [[0, 1]]})
    counts = bin_spikes(spikes, [0, 1], observed=observed)
    assert_array_equal(counts, [[1, np.nan], [np.nan, 1]])
    with pytest.raises(ValueError, match="units 9, 8"):
        bin_spikes(spikes, [0, 1], observed=observed.rename({7: 8}))


@pytest.mark.parametrize(
    "frames",
    [
        np.r_[np.arange(600) / 60, 10 + np.arange(300) / 30],  # slows down
        np.r_[np.arange(600) / 60, 10 + np.arange(20) / 2],  # almost stops
        np.delete(np.arange(1200) / 60, [100]),
        np.delete(np.arange(1200) / 60, range(100, 110)),
        np.delete(np.arange(20.0), [7, 8]),
    ],
)
def test_dropped_frames_warn_of_the_time_that_is_left_out(frames):
    spikes = np.arange(0.0005, frames[-1], 0.001)
    with pytest.warns(UserWarning, match="dropped") as caught:
        counts = bin_spikes([spikes], frames)
    seconds = float(re.search(r"spikes in (\S+) s", str(caught[0].message))[1])
    assert len(spikes) - counts.sum() == pytest.approx(1000 * seconds, abs=2, rel=0.02)
    bin_spikes([spikes], frames, bin_width=np.median(np.diff(frames)))


@pytest.mark.parametrize(
    "seconds", [[[1, 59]], [[0, 60]], [[0.01, 60]], [[0, 25], [35, 60]], [[50, 55]]]
)
def test_intervals_in_milliseconds_warn(seconds):
    spikes, frames = [poisson(20, 0, 60)], np.arange(0, 60, 0.025)
    bin_spikes(spikes, frames, observed=[seconds])
    with pytest.warns(UserWarning, match="Is observed in seconds"):
        bin_spikes(spikes, frames, observed=[1000 * np.array(seconds)])


@pytest.mark.parametrize("stop", [3600, 1e9, np.inf])
def test_intervals_may_outlast_the_spikes(stop):
    spikes, frames = [poisson(20, 0, 60)], np.arange(0, 60, 0.025)
    assert bin_spikes(spikes, frames, observed=[[[0, stop]]]).sum() == 1200


def in_trials(n_trials):
    """Return 20 rising times in each trial of a second, from the trial's start."""
    return np.sort(np.random.default_rng(0).random((n_trials, 20)))


@pytest.mark.parametrize(
    ("spikes", "duration"),
    [
        (in_trials(30).ravel(), 30),
        (in_trials(30).ravel(), 1),
        (in_trials(2).ravel(), 2),
        (np.sort(in_trials(30).ravel()), 30),
    ],
)
def test_times_that_restart_in_each_trial_warn(spikes, duration):
    with pytest.warns(UserWarning, match="restart in each trial"):
        bin_spikes([spikes], np.arange(0, duration, 0.025))


def test_shuffled_trials_and_merged_clusters_are_no_restart():
    trials = in_trials(30) + np.arange(30)[:, None]
    shuffled = np.random.default_rng(0).permutation(trials).ravel()
    merged = np.r_[trials[:, ::2].ravel(), trials[:, 1::2].ravel()]
    assert_array_equal(bin_spikes([shuffled, merged, merged[::-1]], range(30)), 20)
