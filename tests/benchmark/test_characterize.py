import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter
from scipy.optimize import approx_fprime
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import Ridge

from rofl_sk import BrainAlignmentScorer
from rofl_sk._fields.names import pixel_names
from rofl_sk.benchmark import characterize_neurons, evaluate, profile_neuron
from rofl_sk.benchmark._description import Grid, Motion, Parameters
from rofl_sk.datasets import (
    Recording,
    fetch_osborne_mt,
    make_hyperflow,
    simulate_mt_neurons,
)
from rofl_sk.flow import (
    Hyperflow,
    MotionTuning,
    UniformMotion,
    motion_tuning,
    receptive_fields,
)
from rofl_sk.plotting import plot_neuron

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.UndefinedMetricWarning"
)

PLACES = np.linspace(-15, 15, 9)
MAIN = ["x", "y", "direction", "speed", "latency"]


def smooth_flow(n, shape=(9, 9)):
    noise = np.random.default_rng(0).normal(size=(n, 2, *shape))
    flow = gaussian_filter(noise, (0.7, 0, 1.2, 1.2))
    return np.radians(10 * flow / flow.std())


def hyperflow(n):
    table = make_hyperflow(n, smoothness=1, random_state=0)
    return Hyperflow(9, scale=np.pi / 180).fit_transform(table).reshape(n, 2, 9, 9)


def compressed(X):
    fields = np.asarray(X).reshape(len(X), 2, -1)
    return fields / (0.1 + np.hypot(*fields.swapaxes(0, 1)))[:, None]


def upward_cell(fields, x=6, y=-3):
    """Counts of a cell at (x, y) that prefers 8 deg/s. No part of it is Gaussian."""
    vx, vy = np.degrees(fields).swapaxes(0, 1)
    ratio = np.log2(np.hypot(vx, vy) / 8 + 1e-9)
    excited = np.maximum(np.sin(np.arctan2(vy, vx)), 0) ** 2 / np.cosh(ratio)
    rows, columns = (3.75 * (np.arange(n) - (n - 1) / 2) for n in fields.shape[2:])
    field = np.maximum(1 - np.hypot(columns - x, rows[:, None] - y) / 8, 0)
    return 0.2 + 4 * (excited * field).sum(axis=(1, 2)) / field.sum()


def spikes(rates, lag=0):
    return np.random.default_rng(1).poisson(np.roll(rates, lag, axis=0))


def fit(recording, readout=None, model=compressed, **options):
    return evaluate({"m": model}, recording, readout, 3, False, **options)


def characterize(result, **options):
    return characterize_neurons(result, "m", verbose=0, **options)


def assert_upward_cell(row, origin=(0, 0)):
    assert_allclose([row["x"], row["y"]], np.add(origin, (6, -3)), atol=1)
    assert row["direction"] == pytest.approx(90, abs=6)
    assert row["speed"] == pytest.approx(8, rel=0.3)


@pytest.fixture(scope="module")
def result():
    """The upward cell, pure noise, a silent cell and one that prefers expansion."""
    X = smooth_flow(3000)
    expansion = (X * np.stack(np.meshgrid(PLACES, PLACES))).sum(axis=(1, 2, 3))
    rates = {
        "up": upward_cell(X),
        "noise": np.ones(len(X)),
        "silent": np.zeros(len(X)),
        "wide": np.maximum(2 + expansion / expansion.std(), 0),
    }
    responses = pd.DataFrame({k: spikes(v, 3) for k, v in rates.items()})
    return fit(Recording(X, responses), model=lambda X: compressed(X))


def test_the_slopes_of_the_drive_are_its_derivatives():
    motion, frames = Motion(hyperflow(20), Grid(PLACES, PLACES)), np.arange(20)
    at = np.array(Parameters(2, -3, 1.3, 1, 0.5, 0.6, 2, 0.1, 0.3, 0.2, 0.7, 0.4))
    numeric = approx_fprime(at, lambda p: motion.drive(p, frames)[0], 1e-3)
    assert_allclose(motion.drive(at, frames)[1:], numeric.T, atol=2e-3)


def test_widths_follow_their_formulas_for_a_plain_cell():
    at = Parameters(0, 0, 1, 1, 0, np.log(3), 2, np.log(1.2), 0, 0, 0, 0)
    others = at._replace(suppression=1), at._replace(skew=0.5)
    found = Grid(PLACES, PLACES).measure(np.array([at, *others]))
    half = np.degrees(np.arccos(np.log(np.cosh(3)) / 3))
    assert np.exp(found["direction_bandwidth"][0]) == pytest.approx(2 * half, rel=0.02)
    octaves = 2.355 * 1.2 / np.log(2)
    assert np.exp(found["speed_bandwidth"][0]) == pytest.approx(octaves, rel=0.02)
    d = np.arange(-9, 9, 0.001)
    curve = np.exp(-0.5 * ((d + 0.5 * (np.hypot(1, d) - 1)) / 1.2) ** 2)
    octaves = np.ptp(d[curve > 0.5]) / np.log(2)
    assert np.exp(found["speed_bandwidth"][2]) == pytest.approx(octaves, rel=0.02)
    assert found["surround_suppression"][0] == pytest.approx(0, abs=1e-9)
    assert 0.3 < found["surround_suppression"][1] < 1 - np.exp(-1)


def test_a_cell_that_motion_only_suppresses_has_no_preferred_direction():
    X = hyperflow(4000)
    preferred, null = (upward_cell(sign * X) for sign in (1, -1))
    rates = np.column_stack([4.5 - preferred, 4.5 + preferred - null])
    table = characterize(fit(Recording(X, spikes(rates, 2))))
    assert "no motion excites it" in table["reason"][0]
    assert table["direction"][1] == pytest.approx(90, abs=6)


@pytest.mark.parametrize("stimulus", [smooth_flow, hyperflow])
def test_simulated_cells_are_recovered_and_covered(stimulus):
    X = stimulus(5000)
    cells = simulate_mt_neurons(np.degrees(X), 8, random_state=0)
    table = characterize(fit(Recording(X, cells.responses)))
    truth = cells.neurons.reset_index().rename(columns={"radius": "size"})
    truth["latency"] = 0.025 * truth["lag"]
    truth["direction"] += 360 * np.round(
        (table["direction"] - truth["direction"]) / 360
    )
    errors = (table[MAIN] - truth[MAIN]).abs().median()
    assert (errors < [0.5, 0.5, 3, 3, 0.005]).all()
    covered = [
        truth[name].between(table[f"{name}_low"], table[f"{name}_high"])
        for name in [*MAIN, "size"]
    ]
    assert np.mean(covered) > 0.85
    assert (table["direction_high"] - table["direction_low"]).median() < 15


def test_cells_that_cannot_be_described_get_nan_and_a_reason(result):
    with pytest.warns(UndefinedMetricWarning, match="noise: the model predicts it too"):
        table = characterize(result, origin=pd.Series({"y": 20, "x": 10})).set_index(
            "neuron"
        )
    assert_upward_cell(table.loc["up"], (10, 20))
    assert table.loc["up", "latency"] == pytest.approx(0.075, abs=0.005)
    assert table.drop(columns=["r", "reason"])[1:].isna().all(axis=None)
    reasons = ["", "too badly", "silent", "much worse than the model"]
    assert all(map(str.__contains__, table["reason"], reasons))
    assert not table["reason"].iloc[0]


def test_slow_noise_is_not_described_even_if_it_is_let_in():
    noise = np.random.default_rng(2).normal(size=(2000, 12))
    table = characterize(
        fit(Recording(hyperflow(2000), gaussian_filter(noise, (5, 0)))), min_r=0
    )
    assert table["reason"].str.contains("more than chance").any()
    assert table[MAIN].isna().all(axis=None)


def test_without_refinement_the_interval_reaches_the_models_estimate(result):
    refined, own = (characterize(result, refine=r).iloc[0] for r in (True, False))
    assert own["speed"] != refined["speed"]
    assert own["direction"] == pytest.approx(90, abs=6)
    for name in "speed", "size":
        assert own[f"{name}_low"] <= min(own[name], refined[name])
        assert own[f"{name}_high"] >= max(own[name], refined[name])


def test_rows_that_are_trials_have_all_but_a_latency():
    X = np.random.default_rng(0).permutation(smooth_flow(1500))
    result = fit(Recording(X, spikes(3 * upward_cell(X)), None))
    row = characterize(result).iloc[0]
    assert_upward_cell(row)
    assert np.isnan(row["latency"])
    assert row["reason"] == ""
    assert not plot_neuron(profile_neuron(result, "m", 0))[3].lines


def test_uniform_motion_tells_no_place_and_one_speed_no_speed():
    def row_for(speeds):
        conditions = [(d, s) for d in range(0, 360, 30) for s in speeds] * 10
        X = UniformMotion(9, diameter=24, scale=np.pi / 180).fit_transform(conditions)
        counts = spikes(10 * upward_cell(X.reshape(-1, 2, 9, 9)))
        return characterize(fit(Recording(X, counts, None))).iloc[0]

    row = row_for([1, 2, 4, 8, 16, 32])
    assert row[["x", "y", "size", "surround_suppression"]].isna().all()
    assert "place" in row["reason"]
    assert_allclose(row[["direction", "speed"]].astype(float), [90, 8], rtol=0.1)
    row = row_for([8])
    assert row["direction"] == pytest.approx(90, abs=5)
    assert np.isnan(row["speed"])


def test_a_cell_that_only_grows_with_speed_has_no_preferred_speed():
    X = smooth_flow(3000)
    rate = 20 * np.maximum(X[:, 0, 3:6, 3:6].mean(axis=(1, 2)), 0)
    row = characterize(fit(Recording(X, spikes(rate, 2)))).iloc[0]
    assert np.isnan(row["speed"])
    assert "speed" in row["reason"]
    assert abs((row["direction"] + 180) % 360 - 180) < 5


def test_repeats_gaps_covariates_and_a_wide_table_of_flow():
    trial, frame = np.divmod(np.arange(4000), 1000)
    X, rng = smooth_flow(1000, (7, 9))[frame], np.random.default_rng(3)
    running = 5 * X[:, 0, 5, 1] + rng.normal(size=len(X))  # it follows the stimulus
    responses = spikes(upward_cell(X), 2) + running
    responses[rng.random(len(X)) < 0.1] = np.nan
    table = pd.DataFrame(X.reshape(len(X), -1), columns=pixel_names((7, 9)))
    responses = np.column_stack([responses, running + rng.normal(size=len(X))])
    recording = Recording(table.iloc[:, ::-1], responses, 0.02, trial, frame, running)
    result = fit(recording, lags=range(3))
    found = characterize(result)
    assert_upward_cell(found.iloc[0])
    assert found["latency"][0] == pytest.approx(0.04, abs=0.005)
    assert found.loc[1, MAIN].isna().all()
    assert motion_tuning(result.encoding_model("m")).to_frame()["direction"][0] == (
        pytest.approx(90, abs=15)
    )


@pytest.mark.parametrize(
    "readout",
    [None, Ridge(100), BrainAlignmentScorer(temporal="kernel", likelihood="poisson")],
)
@pytest.mark.parametrize("history", [0, 1])
def test_an_encoding_model_gives_the_steady_response(readout, history):
    X = smooth_flow(900, (5, 5))
    Y = spikes(upward_cell(X, 3.75, 0), 2)
    result = fit(Recording(X, Y), readout, lags=range(3), history=history)
    model, held = result.encoding_model("m", 0), compressed(X[[7, 7, 7]]).reshape(3, -1)
    unknown = np.full((3, 1), np.nan)
    others = {"covariates": None, "responses": unknown} if history else {}
    expected = [r.predict(held, None, **others)[-1] for r in result.readouts["m"]]
    assert_allclose(model(X[[7, 8]])[0], np.mean(expected), rtol=1e-5)
    field = receptive_fields(model, X[:3])[0]
    assert np.unravel_index(field.argmax(), (5, 5)) == (2, 3)
    assert characterize(result, fov=7.5)["latency"][0] == pytest.approx(0.05, abs=0.01)


def test_a_result_pickles_without_its_models(result):
    restored = pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(characterize(restored), characterize(result))
    with pytest.raises(ValueError, match=r"result.models\['m'\] = function"):
        restored.encoding_model("m")
    restored.models["m"], X = compressed, smooth_flow(2)
    assert_allclose(restored.encoding_model("m")(X), result.encoding_model("m")(X))


def test_a_profile_and_its_figure_are_in_the_right_place(result):
    profile = profile_neuron(result, "m", "up", origin=(10, 20))
    assert_upward_cell(profile.summary, (10, 20))
    assert profile.by_direction["response"].idxmax() == pytest.approx(90, abs=25)
    assert 4 < profile.by_speed["description"].idxmax() < 14
    X = smooth_flow(300)
    assert abs(profile.predict(X) - upward_cell(X)).mean() < 0.12

    field, direction, _, kernel = plot_neuron(profile)
    arrows = field.collections[0]
    longest = np.hypot(arrows.U, arrows.V).argmax()
    assert_allclose(arrows.XY[longest], [16, 17], atol=3)
    assert arrows.V[longest] > 0.95
    assert list(direction.lines[0].get_ydata()) == list(
        profile.by_direction["response"]
    )
    lags, weights = kernel.lines[0].get_data()
    assert lags[weights.argmax()] == pytest.approx(75)


def test_a_cell_that_misfits_still_shows_its_field(result):
    profile = profile_neuron(result, "m", "wide")
    outward = np.stack(np.meshgrid(PLACES, PLACES)).ravel()
    assert np.corrcoef(profile.receptive_field.ravel(), outward)[0, 1] > 0.8
    assert len(plot_neuron(profile)) == 4
    with pytest.raises(ValueError, match="no description"):
        profile.predict(smooth_flow(1))


def test_bad_input(result):
    with pytest.raises(TypeError, match="must come from evaluate"):
        characterize_neurons(result.summary, "m")
    with pytest.raises(ValueError, match=r"among \['m'\]"):
        characterize_neurons(result, "other")
    with pytest.raises(ValueError, match="fov"):
        characterize(result, fov=-1)
    with pytest.raises(ValueError, match="The neurons are up, noise"):
        profile_neuron(result, "m", 0)
    with pytest.raises(ValueError, match="predicts it too badly"):
        profile_neuron(result, "m", "noise")
    with pytest.raises(ValueError, match="like the recording's"):
        result.encoding_model("m")(np.ones((2, 50)))

    def with_stimulus(X):
        return replace(result, recording=replace(result.recording, stimulus=X))

    with pytest.raises(ValueError, match="must be flow in rad/s"):
        characterize(with_stimulus(np.ones((3000, 9))))
    with pytest.warns(UserWarning, match="Convert deg/s"):
        characterize(with_stimulus(np.degrees(result.recording.stimulus)), min_r=1)


def test_real_mt_cells_agree_with_their_raw_tuning_curves(data_dir):
    cells = fetch_osborne_mt()
    table = characterize(fit(fetch_osborne_mt(as_recording=True)))
    directions, speeds = map(np.unique, cells.stimulus.to_numpy().T)
    curves = np.reshape(cells.responses, (len(directions), len(speeds), -1))
    raw = MotionTuning(directions, speeds, curves).to_frame()
    assert (abs((table["direction"] - raw["direction"] + 180) % 360 - 180) < 10).all()
    at_best = curves[curves.sum(axis=1).argmax(axis=0), :, np.arange(len(table))]
    octaves = np.log2(table["speed"] / speeds[at_best.argmax(axis=1)])
    assert abs(octaves).fillna(np.inf).median() < 0.5
    assert table["x"].isna().all()
