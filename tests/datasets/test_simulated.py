import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from rofl_sk.datasets import bin_spikes, make_hyperflow, simulate_mt_neurons
from rofl_sk.flow import Hyperflow, MotionTuning, UniformMotion

HOLD = 6  # bins; longer than any latency


def steady_rates(flow):
    cells = simulate_mt_neurons(np.repeat(flow, HOLD, axis=0), random_state=0)
    return cells.rates[HOLD - 1 :: HOLD], cells.neurons


def test_hyperflow_has_the_stated_spread_and_smoothness():
    stimulus = make_hyperflow(40_000, smoothness=2, random_state=0)
    assert_allclose(stimulus.std(), [10, 10, 0.5, 0.5, 0.5, 0.5, 4, 4, 0], rtol=0.05)
    assert stimulus["rotation"].autocorr(4) == pytest.approx(np.exp(-1), abs=0.04)


def test_the_planted_tuning_is_measured_back():
    directions, speeds = np.arange(0, 360, 15), 2 ** np.arange(0, 7, 0.25)
    conditions = [(d, s) for d in directions for s in speeds]
    rates, neurons = steady_rates(UniformMotion(scale=1).fit_transform(conditions))
    found = MotionTuning(directions, speeds, rates.reshape(24, 28, -1)).to_frame()
    assert_allclose(found["direction"], neurons["direction"], atol=0.5)
    assert_allclose(found["speed"], neurons["speed"], rtol=0.1)


def test_motion_in_the_surround_suppresses():
    _, neurons = steady_rates(np.zeros((1, 578)))
    i = neurons["suppression"].argmax()
    cell = neurons.iloc[i]
    angle = np.radians(cell["direction"])
    motion = [cell["speed"] * np.cos(angle), cell["speed"] * np.sin(angle), 0, 0, 0, 0]
    rows = [[*motion, cell["x"], cell["y"], d * cell["radius"]] for d in (1, 5, 50)]
    small, fitting, full = steady_rates(Hyperflow(scale=1).fit_transform(rows))[0][:, i]
    assert small < full < 0.95 * fitting


def test_a_flash_is_answered_after_the_latency():
    flow = np.zeros((20, 578))
    flow[5] = 10
    cells = simulate_mt_neurons(flow, bin_width=0.01, random_state=0)
    assert_array_equal(cells.rates.argmax(axis=0), 5 + cells.neurons["lag"])
    assert_array_equal(cells.rates[0], cells.neurons["baseline"])


def test_spikes_are_poisson_and_agree_with_their_times():
    flow = Hyperflow(scale=1).fit_transform(make_hyperflow(100, random_state=0))
    cells = simulate_mt_neurons(flow, 4, n_repeats=400, random_state=0)
    assert cells.simulated
    assert_allclose(cells.responses.mean(0), 0.025 * cells.rates.mean(0), rtol=0.05)
    assert_allclose(cells.repeats.var(0).sum(0), cells.responses.sum(0), rtol=0.06)
    counts = bin_spikes(cells.spike_times, cells.frame_times)
    assert_array_equal(counts, cells.repeats[0])


def test_a_seed_names_the_same_neurons_for_any_stimulus():
    first = simulate_mt_neurons(np.full((3, 18), 9), random_state=1)
    second = simulate_mt_neurons(np.zeros((9, 2, 5, 5)), n_repeats=2, random_state=1)
    assert_frame_equal(first.neurons, second.neurons)


def test_impossible_sizes_are_refused():
    with pytest.raises(ValueError, match="GiB"):
        make_hyperflow(10**12)
    with pytest.raises(ValueError, match="GiB"):
        simulate_mt_neurons(np.full((3, 18), 9), n_repeats=10**12)


def test_narrow_integers_count_as_python_ones():
    assert_frame_equal(
        make_hyperflow(np.uint8(250), smoothness=np.uint8(70), random_state=0),
        make_hyperflow(250, smoothness=70, random_state=0),
    )
    cells = simulate_mt_neurons(np.full((3, 2), 9), np.int8(2), n_repeats=np.uint8(255))
    assert cells.repeats.shape == (255, 3, 2)


@pytest.mark.filterwarnings("error")
def test_flow_in_the_models_units_warns_and_in_degrees_does_not():
    stimulus = make_hyperflow(50, random_state=0)
    simulate_mt_neurons(Hyperflow(scale=1).fit_transform(stimulus))
    simulate_mt_neurons(np.zeros((2, 18)))
    for scale in "auto", np.pi / 180:
        with pytest.warns(UserWarning, match="degrees per second"):
            simulate_mt_neurons(Hyperflow(scale=scale).fit_transform(stimulus))


def test_a_recording_has_a_trial_for_each_repeat():
    flow = Hyperflow(scale=1).fit_transform(make_hyperflow(50, random_state=0))
    options = {"n_neurons": 2, "n_repeats": 3, "bin_width": 0.02, "random_state": 0}
    cells = simulate_mt_neurons(flow, **options)
    recording = simulate_mt_neurons(flow, as_recording=True, **options)
    assert (list(recording.names), recording.bin_width) == (
        list(cells.neurons.index),
        0.02,
    )
    assert_array_equal(
        recording.responses, cells.repeats[recording.trial, recording.stimulus_id]
    )
    assert_array_equal(recording.trial, np.repeat(range(3), 50))
    assert_allclose(np.degrees(recording.stimulus), np.tile(flow, (3, 1)), rtol=1e-6)
