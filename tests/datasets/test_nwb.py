import datetime
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rofl_sk.datasets import bin_spikes, read_nwb_units
from rofl_sk.datasets._intervals import cut, intersect

h5py = pytest.importorskip("h5py")
pynwb = pytest.importorskip("pynwb")


def write_nwb(path, units, invalid=()):
    session = pynwb.NWBFile("test", "1", datetime.datetime.now(datetime.UTC))
    if units:
        device = session.create_device("probe")
        group = session.create_electrode_group("shank", "shank", "MT", device)
        session.add_electrode(group=group, location="MT")
        session.add_unit_column("quality", "sorting quality")
    for unit in units:
        session.add_unit(**unit, quality="good", electrodes=[0], electrode_group=group)
    for start, stop in invalid:
        session.add_invalid_time_interval(float(start), float(stop))
    with pynwb.NWBHDF5IO(path, "w") as file:
        file.write(session)
    return path


def test_nwb_units_reach_the_stimulus_clock(tmp_path):
    units = [
        {"id": 7, "spike_times": [0.1, 0.2, 2.5], "obs_intervals": [[0.0, 3.0]]},
        {"id": 9, "spike_times": [], "obs_intervals": [[0.0, 1.0], [2.0, 3.0]]},
    ]
    table = read_nwb_units(write_nwb(tmp_path / "a.nwb", units))
    assert list(table.index) == [7, 9]
    assert list(table["quality"]) == ["good", "good"]
    counts = bin_spikes(
        table["spike_times"], [0, 1, 2], observed=table["obs_intervals"]
    )
    assert_array_equal(counts, [[2, 0], [0, np.nan], [1, 0]])


def test_nwb_files_that_cannot_serve(tmp_path):
    path = write_nwb(tmp_path / "a.nwb", [])
    with pytest.raises(ValueError, match="no sorted spikes"):
        read_nwb_units(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="cut off"):
        read_nwb_units(path)
    h5py.File(path, "w").close()
    with pytest.raises(ValueError, match="not an NWB 2 file"):
        read_nwb_units(path)
    with pytest.raises(FileNotFoundError):
        read_nwb_units(tmp_path / "absent.nwb")


@pytest.fixture
def path(tmp_path):
    rng = np.random.default_rng(0)
    units = [
        {
            "spike_times": np.sort(rng.uniform(0, 10, n)),
            "obs_intervals": [[0.0, 4.0], [5.0, 10.0]],
            "waveform_mean": rng.normal(size=6),
        }
        for n in (100, 0, 200)
    ]
    return write_nwb(tmp_path / "a.nwb", units)


def test_the_table_is_pynwbs_and_outlives_the_file(path):
    table = pickle.loads(pickle.dumps(read_nwb_units(path)))
    with pynwb.NWBHDF5IO(path, "r") as file:
        expected = file.read().units.to_dataframe(index=True)
    assert table.index.equals(expected.index)
    assert list(table) == list(expected)
    for name in expected.drop(columns="electrode_group"):
        for ours, theirs in zip(table[name], expected[name], strict=True):
            assert_array_equal(ours, theirs)
    group = table["electrode_group"][0]
    assert (group, group.name, group.location) == ("shank", "shank", "MT")


@pytest.mark.parametrize("observed", [{}, {"obs_intervals": [[0.0, 9.0]]}])
def test_invalid_times_are_missing_and_not_silent(tmp_path, observed):
    unit = {"spike_times": np.r_[0:80, 140:200] / 20} | observed
    units = read_nwb_units(write_nwb(tmp_path / "a.nwb", [unit], [(5, 7), (4, 6)]))
    spikes, frames = units["spike_times"], np.arange(10)
    counts = bin_spikes(spikes, frames, observed=units.get("obs_intervals"))
    missing = [4, 5, 6, 9] if observed else [4, 5, 6]
    assert_array_equal(counts[:, 0], np.where(np.isin(frames, missing), np.nan, 20))
    with pytest.warns(UserWarning, match="invalid_times"):
        bin_spikes(spikes, frames)


@pytest.mark.filterwarnings("error:By the NWB")
def test_forgotten_intervals_warn_only_if_a_bin_lies_outside_them(path):
    spikes = read_nwb_units(path)["spike_times"]
    bin_spikes(spikes, [0, 1, 2, 3, 5, 6], bin_width=1)
    with pytest.warns(UserWarning, match="obs_intervals.* 2 bins were not recorded"):
        bin_spikes(spikes, np.arange(11))


def test_sets_of_times_agree_with_sets_of_whole_seconds():
    def seconds(intervals):
        return {t for start, stop in intervals.astype(int) for t in range(start, stop)}

    rng = np.random.default_rng(0)
    for _ in range(200):
        a, b = (np.sort(rng.integers(20, size=(rng.integers(4), 2))) for _ in "ab")
        assert seconds(cut(a, b)) == seconds(a) - seconds(b)
        assert seconds(intersect([a, b])) == seconds(a) & seconds(b)


def test_units_in_processing_modules(path):
    with h5py.File(path, "r+") as file:
        file.move("units", "processing/ecephys/sorted")
    assert [len(t) for t in read_nwb_units(path)["spike_times"]] == [100, 0, 200]
    with h5py.File(path, "r+") as file:
        file["processing/other/units"] = file["processing/ecephys/sorted"]
    for table in None, "units":
        with pytest.raises(ValueError, match=r"ecephys/sorted.*other/units"):
            read_nwb_units(path, table=table)
    assert len(read_nwb_units(path, table="processing/other/units")) == 3


def test_a_broken_electrodes_table_does_not_cost_the_spikes(path):
    with h5py.File(path, "r+") as file:
        del file["general/extracellular_ephys/electrodes/location"]
    assert [len(t) for t in read_nwb_units(path)["spike_times"]] == [100, 0, 200]


def test_a_column_that_is_ragged_twice(path):
    with h5py.File(path, "r+") as file:
        units = file["units"]
        units.attrs["colnames"] = ["spike_times", "bursts"]
        units["bursts"], units["bursts_index"] = np.arange(6), np.uint8([1, 3, 6])
        units["bursts_index_index"] = np.uint8([2, 2, 3])
    bursts = [[b.tolist() for b in unit] for unit in read_nwb_units(path)["bursts"]]
    assert bursts == [[[0], [1, 2]], [], [[3, 4, 5]]]


@pytest.mark.parametrize("ends", [[100, 100, 299], [100, 99, 300], [100, 100, 301]])
def test_an_index_that_does_not_fit_is_refused(path, ends):
    with h5py.File(path, "r+") as file:
        file["units/spike_times_index"][:] = ends
    with pytest.raises(ValueError, match="damaged"):
        read_nwb_units(path)


def test_a_file_past_the_memory_limit_is_not_called_damaged(path, monkeypatch):
    monkeypatch.setattr("rofl_sk._memory.memory_limit", lambda: 1000)
    with pytest.raises(ValueError, match="too large: its column spike_times"):
        read_nwb_units(path)


def test_an_index_is_known_by_its_target_and_not_by_its_name(tmp_path):
    session = pynwb.NWBFile("test", "1", datetime.datetime.now(datetime.UTC))
    for name in "channel", "channel_index":
        session.add_unit_column(name, name)
    # As an index, channel_index would fit.
    session.add_unit(spike_times=[0.1, 0.2], channel=31, channel_index=0)
    session.add_unit(spike_times=[0.3], channel=7, channel_index=2)
    with pynwb.NWBHDF5IO(tmp_path / "a.nwb", "w") as file:
        file.write(session)
    with h5py.File(tmp_path / "a.nwb", "r+") as file:
        file.move("units/spike_times_index", "units/ends")
    units = read_nwb_units(tmp_path / "a.nwb")
    assert units[["channel", "channel_index"]].to_numpy().tolist() == [[31, 0], [7, 2]]
    assert [list(times) for times in units["spike_times"]] == [[0.1, 0.2], [0.3]]


def replace(path, name, change=lambda values: values, **options):
    """Write a dataset again, which breaks the links to it, as copying tools do."""
    with h5py.File(path, "r+") as file:
        values = change(file[name][:])
        del file[name]
        file.create_dataset(name, data=values, **options)


def test_a_compression_from_a_plugin_opens_or_names_it(path):
    replace(path, "units/spike_times", **pytest.importorskip("hdf5plugin").Zstd())
    script = f"""
import sys
from rofl_sk.datasets import read_nwb_units
sys.modules["hdf5plugin"] = None
try:
    read_nwb_units({str(path)!r})
except ValueError as error:
    print(error)
del sys.modules["hdf5plugin"]
print(*map(len, read_nwb_units({str(path)!r})["spike_times"]))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.endswith("pip install hdf5plugin\n100 0 200\n")


def test_odd_text_and_empty_links_do_not_cost_the_spikes(path):
    replace(path, "units/quality", lambda _: np.array(3 * ["5 µV".encode("latin-1")]))
    with h5py.File(path, "r+") as file:
        file["units/electrode_group"][1] = h5py.Reference()
        file["processing/gone"] = h5py.ExternalLink("absent.nwb", "/")
    units = read_nwb_units(path)
    assert units["quality"][0] == r"5 \xb5V"
    assert list(units["electrode_group"]) == ["shank", None, "shank"]


def test_a_sound_file_that_cannot_be_read_is_not_called_damaged(path):
    with h5py.File(path, "r+") as file:
        del file["units/quality"]
        file["units/quality"] = h5py.ExternalLink("absent.nwb", "/quality")
    with pytest.raises(ValueError, match=r"a\.nwb cannot be read as an NWB 2 file"):
        read_nwb_units(path)


@pytest.mark.filterwarnings("error:The spike times")
@pytest.mark.parametrize("arrange", [np.ravel, lambda times: np.sort(times, axis=None)])
def test_times_that_restart_in_each_trial_warn(tmp_path, arrange):
    def write(times):
        session = pynwb.NWBFile("test", "1", datetime.datetime.now(datetime.UTC))
        session.add_unit(spike_times=arrange(times))
        for start in starts:
            session.add_trial(start, start + 1)
        with pynwb.NWBHDF5IO(tmp_path / "a.nwb", "w") as file:
            file.write(session)
        return tmp_path / "a.nwb"

    starts, times = np.arange(30.0), np.sort(np.random.default_rng(0).random((30, 5)))
    read_nwb_units(write(times + starts[:, None]))
    with pytest.warns(UserWarning, match="restart in each trial"):
        read_nwb_units(write(times))


@pytest.mark.filterwarnings("ignore:EnumData is experimental")
def test_an_enumerated_column_holds_its_labels(tmp_path):
    session = pynwb.NWBFile("demo", "1", datetime.datetime.now(datetime.UTC))
    session.add_unit_column("quality", "", enum=True)
    for quality in "mua", "good", "mua":
        session.add_unit(spike_times=[0.1], quality=quality)
    with pynwb.NWBHDF5IO(tmp_path / "a.nwb", "w") as file:
        file.write(session)
    assert list(read_nwb_units(tmp_path / "a.nwb").quality) == ["mua", "good", "mua"]
