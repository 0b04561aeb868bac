import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from rofl_sk import BrainAlignmentScorer, CNVAETransformer
from rofl_sk._fields.names import pixel_names
from rofl_sk.baselines import MTPopulation
from rofl_sk.benchmark import record_physiology
from rofl_sk.flow import (
    Hyperflow,
    MotionTuning,
    ROFLGenerator,
    UniformMotion,
    motion_tuning,
    preferred_flow,
    receptive_fields,
)
from rofl_sk.readouts import lagged_ridge


@pytest.fixture(scope="module")
def X():
    return ROFLGenerator(size=5, random_state=0).sample(500)[0]


def toy_latents(X):
    """Upward motion at 8 deg/s, leftward at any speed, an axis, and nothing."""
    vx, vy = X.reshape(len(X), 2, -1).mean(axis=2).T
    bump = np.exp(-(vx**2 + (vy - np.radians(8)) ** 2) / 0.0003)
    return np.column_stack([bump, -vx, vx**2, np.ones(len(X))])


def test_planted_tuning_is_recovered(X):
    table = motion_tuning(FunctionTransformer(toy_latents).fit(X)).to_frame()
    assert_allclose(table["direction"][:2], [90, 180], atol=1e-3)
    assert_array_equal(table["speed"], [8, 64, 64, np.nan])
    assert_allclose(table["selectivity"], [1, 0.5, 0, np.nan], atol=1e-3)
    top = np.radians(64)
    assert_allclose(table["amplitude"], [1, 2 * top, top**2, 0], atol=1e-3)


@pytest.mark.filterwarnings("error")
def test_a_given_stimulus_sets_the_scale_and_names_raise_no_warning(X):
    stimulus = UniformMotion(5, scale=np.radians(4))
    stimulus.fit(pd.DataFrame({"speed": [16], "direction": [0]}))
    tuning = motion_tuning(FunctionTransformer(toy_latents), stimulus=stimulus)
    assert tuning.to_frame()["speed"][0] == 2
    table = pd.DataFrame(X, columns=stimulus.get_feature_names_out())
    assert_allclose(
        motion_tuning(PCA(2, svd_solver="full").fit(table)).responses,
        motion_tuning(PCA(2, svd_solver="full").fit(X)).responses,
        atol=1e-4,
    )


def test_a_linear_receptive_field_is_the_length_of_the_weights(X):
    pca = PCA(3).fit(X)
    expected = np.linalg.norm(pca.components_.reshape(3, 2, 5, 5), axis=1)
    backgrounds = np.vstack([X[:40], np.zeros(50)])  # in two groups
    assert_allclose(receptive_fields(pca, backgrounds), expected, atol=1e-3)


def test_a_nonlinear_receptive_field_is_the_rms_gradient():
    X = np.random.default_rng(0).normal(size=(2, 2, 33, 33))  # needs two chunks
    model = FunctionTransformer(lambda rows: rows[:, [33 * 33 + 33 * 30 + 4]] ** 2)
    expected = np.zeros((1, 33, 33))
    expected[0, 30, 4] = np.sqrt(np.mean((2 * X[:, 1, 30, 4]) ** 2))
    assert_allclose(receptive_fields(model, X), expected, atol=0.02)


def test_a_dead_latent_stays_at_its_start(X):
    assert_array_equal(
        preferred_flow(FunctionTransformer(toy_latents), X, 3).ravel(), X[0]
    )


def test_bad_input(X):
    with pytest.raises(ValueError, match="at most 2; got 3"):
        preferred_flow(PCA(3).fit(X), X, 3)
    with pytest.raises(ValueError, match="Fit it"):
        motion_tuning(PCA())
    with pytest.raises(ValueError, match="single field"):
        receptive_fields(PCA(3).fit(X), X[0])
    with pytest.raises(ValueError, match=r"starts with \(2, 1\)"):
        MotionTuning([0, 180], [1], np.ones((1, 2, 3)))


def test_a_model_fitted_on_sorted_columns_is_probed_in_its_own_order():
    X = np.random.default_rng(0).normal(size=(30, 242))
    table = pd.DataFrame(X, columns=pixel_names(11)).sort_index(axis=1)
    models = [PCA(2, svd_solver="full").fit(rows) for rows in (X, table)]
    assert_allclose(*(motion_tuning(model).responses for model in models), atol=1e-5)
    fields = receptive_fields(models[0], X[:1]), receptive_fields(models[1], table[:1])
    assert_allclose(*fields, atol=1e-4)
    spirals = (record_physiology(model, size=11).spiral for model in models)
    assert_allclose(*spirals, atol=1e-5)


def test_a_plain_function_is_probed_too():
    gains = receptive_fields(lambda X: 3 * X[:, 5], np.ones((1, 18)))
    assert_allclose(gains.ravel(), 3 * np.eye(9)[5], atol=1e-4)


def test_a_masked_response_leaves_its_neuron_undefined():
    responses = np.ma.masked_equal([[[5, 5]], [[1, -999]], [[0, 0]], [[1, 1]]], -999)
    summary = MotionTuning([0, 90, 180, 270], [4], responses).to_frame()
    assert summary.isna().sum(axis=1).tolist() == [0, 4]


def test_uneven_directions_warn():
    with pytest.warns(UserWarning, match="not evenly spaced"):
        MotionTuning(np.linspace(0, 360, 9), [4], np.ones((9, 1, 1))).to_frame()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("speeds", [None, [4, 16, 20], [8, 16, 100]])
def test_the_probes_report_the_speed_that_was_shown(speeds):
    mt = MTPopulation().fit(np.zeros((1, 2)))
    column = list(mt.get_feature_names_out()).index("mt_90deg_16dps_r0_c0")

    def unit(X):
        return mt.transform(X[:, [0, 289]])[:, column]

    assert motion_tuning(unit, speeds=speeds).to_frame()["speed"][0] == 16
    assert record_physiology(unit).speed[0].idxmax() == 16


@pytest.mark.parametrize("temporal", ["lag", "kernel"])
@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_a_lagged_read_out_is_probed_at_its_steady_state(temporal, likelihood):
    X = np.random.default_rng(0).normal(size=(600, 18))
    y = np.exp(np.roll(X[:, 13], 4) / 3)  # upward motion in the middle, four bins ago
    options = {"lags": range(6), "temporal": temporal, "likelihood": likelihood}
    scorer = BrainAlignmentScorer(**options).fit(X, y)
    held = [scorer.predict(np.tile(row, (6, 1)))[-1] for row in X[:3]]
    assert_allclose(scorer.predict_steady(X[:3])[:, 0], held)
    pipeline = make_pipeline(FunctionTransformer().fit(X), scorer)
    for model in scorer, pipeline, lagged_ridge(X, y, **options):
        field = receptive_fields(model, X[:2])[0]
        assert np.delete(field, 4).max() < 0.2 * field[1, 1]
        tuning = motion_tuning(model, [0, 90, 180, 270], [16], size=3).responses
        assert tuning.argmax() == 1
        recorded = record_physiology(model, size=3, readout=model is pipeline).speed
        assert recorded.loc[16, 0] == pytest.approx(tuning.max(), rel=0.01)


def test_a_rescaled_stimulus_is_reported_where_it_matters(recwarn):
    table = np.random.default_rng(0).normal(size=(40, 6))
    stimulus = Hyperflow().fit(table)
    X, true = (
        stimulus.transform(table),
        Hyperflow(scale=np.pi / 180).fit_transform(table),
    )
    models = MTPopulation().fit(X), CNVAETransformer.from_pretrained("natural")
    PCA(2).fit_transform(X)
    for model in models:
        model.transform(true)
    assert not recwarn
    for model in models:
        with pytest.warns(UserWarning, match="seems to have been rescaled.*np.pi"):
            model.transform(X)
    with pytest.warns(UserWarning, match="These rows are rescaled"):
        stimulus.transform(table / 2)
    with pytest.warns(UserWarning, match="not those shown"):
        motion_tuning(abs, stimulus=UniformMotion().fit([[0, 64]]))


@pytest.mark.filterwarnings("error")
def test_one_slow_background_is_no_sign_of_other_units():
    X, _ = ROFLGenerator(random_state=0).sample(4)
    X[0] /= 1000
    model = CNVAETransformer.from_pretrained("fixate-1")
    receptive_fields(model, X)
    with pytest.warns(UserWarning, match="Are the units the same"):
        receptive_fields(model, np.degrees(X[1:2]))
