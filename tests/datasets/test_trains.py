"""Each of the field's containers gives the counts of a histogram, and its ids."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import loadmat, savemat

from rofl_sk.datasets import bin_spikes, read_nwb_units
from rofl_sk.datasets._spikes import count_spikes

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning",
    "ignore:Some epochs have no duration",  # pynapple's, of a single spike
)

rng = np.random.default_rng(0)
IDS, EDGES = [3, 17, 40], np.arange(21) / 2
TRAINS = [np.sort(rng.uniform(0, 10, n)) for n in (60, 1, 200)]
COUNTS = np.column_stack([np.histogram(train, EDGES)[0] for train in TRAINS])
FRAMES = EDGES[:-1]
ORDER = np.argsort(np.concatenate(TRAINS))
TIMES = np.concatenate(TRAINS)[ORDER]
CLUSTERS = np.repeat(IDS, list(map(len, TRAINS)))[ORDER]


def check(container, ids, expected=COUNTS, kind=pd.DataFrame, **options):
    counts, found = count_spikes(container, FRAMES, EDGES[1:], **options)
    assert list(found) == list(ids)
    assert_array_equal(counts, expected)
    binned = bin_spikes(container, FRAMES, **options)
    assert type(binned) is kind
    assert list(getattr(binned, "columns", ids)) == list(ids)
    assert_array_equal(binned, expected)


def seen_from(start, stop):
    return np.where(((start <= FRAMES) & (stop > FRAMES))[:, None], COUNTS, np.nan)


def test_a_dict_keeps_its_order_and_finds_its_intervals():
    check(dict(zip("cab", TRAINS, strict=True)), "cab")
    observed = {"a": [[0, 10]], "b": [[0, 10]], "c": [[2, 7]]}
    expected = np.column_stack([seen_from(2, 7)[:, 0], COUNTS[:, 1:]])
    check(dict(zip("cab", TRAINS, strict=True)), "cab", expected, observed=observed)


def test_a_series_still_gives_an_array():
    check(pd.Series(TRAINS, IDS), IDS, kind=np.ndarray)


@pytest.mark.parametrize(
    "container",
    [
        (TIMES, CLUSTERS),
        [TIMES[:, None], CLUSTERS.astype(np.uint32)],
        (TIMES[:, None], CLUSTERS[:, None].astype(float)),
        (pd.Series(TIMES), pd.Series(CLUSTERS)),
        {"spike_times": TIMES[:, None], "spike_clusters": CLUSTERS[:, None]},
        pd.DataFrame({"spike_times": TIMES, "spike_clusters": CLUSTERS}),
    ],
)
def test_phys_times_and_clusters(container):
    check(container, IDS)


def test_two_neurons_with_as_many_spikes_are_not_times_and_clusters():
    counts = bin_spikes((np.array([0.5, 1.5]), np.array([0, 1])), [0, 1])
    assert_array_equal(counts, [[1, 1], [1, 1]])


def test_kilosorts_sample_numbers_warn():
    samples = (30_000 * TIMES).astype(np.uint64)[:, None]
    with pytest.warns(UserWarning, match="sampling rate"):
        bin_spikes((samples, CLUSTERS), FRAMES)


@pytest.mark.parametrize(
    "container",
    [(CLUSTERS, TIMES), (TIMES, CLUSTERS[1:]), [list(TIMES), list(CLUSTERS)]],
)
def test_ids_that_are_taken_for_times_warn(container):
    with pytest.warns(UserWarning, match="like unit ids"):
        bin_spikes(container, FRAMES)


def test_a_matrix_with_a_row_for_each_spike_warns():
    with pytest.warns(UserWarning, match="261 neurons with 2 spikes"):
        bin_spikes(np.column_stack([TIMES, CLUSTERS]), FRAMES)


@pytest.mark.parametrize("squeeze", [False, True])
@pytest.mark.parametrize("layout", ["row", "column"])
def test_matlabs_cells_and_vectors(tmp_path, layout, squeeze):
    cells = np.fromiter([*TRAINS, np.empty((0, 0))], object)
    savemat(tmp_path / "a.mat", {"cells": cells, "frames": FRAMES}, oned_as=layout)
    saved = loadmat(tmp_path / "a.mat", squeeze_me=squeeze)
    counts = bin_spikes(saved["cells"], saved["frames"])
    assert_array_equal(counts, np.column_stack([COUNTS, np.zeros(20)]))


def test_a_column_is_one_neuron():
    check(TRAINS[0][:, None], [0], COUNTS[:, :1], np.ndarray)
    check([train[:, None] for train in TRAINS], range(3), kind=np.ndarray)


@pytest.mark.parametrize(
    ("container", "error", "message"),
    [
        (np.fromiter(2 * TRAINS, object).reshape(3, 2), ValueError, "trial's onset"),
        (pd.DataFrame({"time": TIMES, "unit": CLUSTERS}), TypeError, "pair of columns"),
        ({"spike_times": TIMES, "spike_clusters": [1]}, ValueError, "1 unit ids"),
        ({"spike_times": TIMES[:, None], "unit": CLUSTERS}, TypeError, "pair of"),
        ({"a": np.ones((2, 2))}, ValueError, r"spike_times\['a'\]"),
        (None, TypeError, "got a NoneType"),
    ],
)
def test_what_is_no_container_of_spikes(container, error, message):
    with pytest.raises(error, match=message):
        bin_spikes(container, FRAMES)


def test_pynapple():
    nap = pytest.importorskip("pynapple")
    units = {i: nap.Ts(train) for i, train in zip(IDS, TRAINS, strict=True)}
    group = nap.TsGroup(units)  # its support is only the span of the spikes
    check(group, IDS)
    check(group.to_tsd(), IDS)
    check(units, IDS)
    with_amplitudes = nap.Tsd(TRAINS[0], rng.random(60))
    in_counts = nap.Tsd(TRAINS[0], -100 - np.arange(60) % 7)
    check(in_counts, [0], COUNTS[:, :1], np.ndarray)
    for single in units[3], with_amplitudes, [nap.Tsd(TRAINS[0], np.ones(60))]:
        check(single, [0], COUNTS[:, :1], np.ndarray)

    epoch = nap.IntervalSet(2, 7)
    check(group.restrict(epoch), IDS, seen_from(2, 7))
    check(group, IDS, seen_from(2, 7), observed=epoch)
    check(group, IDS, seen_from(2, 7), observed=dict.fromkeys(IDS, epoch))
    check(units[3].restrict(epoch), [0], seen_from(2, 7)[:, :1], np.ndarray)
    assert_array_equal(bin_spikes(group, nap.Tsd(FRAMES, np.arange(20))), COUNTS)
    with pytest.raises(TypeError, match="TsdFrame"):
        bin_spikes(nap.TsdFrame(FRAMES, COUNTS), FRAMES)


def test_neo_brings_its_units_and_its_span():
    neo, pq = pytest.importorskip("neo"), pytest.importorskip("quantities")
    segment = neo.Segment()
    for name, train in zip("abc", TRAINS, strict=True):
        segment.spiketrains.append(neo.SpikeTrain(1000 * train, 1e4, "ms", name=name))
    trains = segment.spiketrains
    check(trains, "abc", kind=np.ndarray)
    check(trains[0], "a", COUNTS[:, :1], np.ndarray)
    cut = [train.time_slice(2 * pq.s, 7 * pq.s) for train in trains]
    check(cut, "abc", seen_from(2, 7), np.ndarray)
    counts = bin_spikes(
        trains,
        neo.Event(1000 * FRAMES * pq.ms),
        bin_width=500 * pq.ms,
        observed=3 * [[(2000 * pq.ms, 7 * pq.s)]],
    )
    assert_array_equal(counts, seen_from(2, 7))


def test_an_nwb_file_and_its_tables(tmp_path):
    pynwb = pytest.importorskip("pynwb")
    session = pynwb.NWBFile("test", "1", datetime.datetime.now(datetime.UTC))
    for i, train in zip(IDS, TRAINS, strict=True):
        session.add_unit(id=i, spike_times=train, obs_intervals=[[2.0, 7.0]])
    path = tmp_path / "a.nwb"
    with pynwb.NWBHDF5IO(path, "w") as file:
        file.write(session)
    with pynwb.NWBHDF5IO(path) as file:
        units = file.read().units
        for container in path, read_nwb_units(path), units, units.to_dataframe():
            check(container, IDS, seen_from(2, 7))
    check(path, IDS, observed=3 * [[[0, 10]]])
