import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from sklearn.decomposition import PCA

from rofl_sk.benchmark import evaluate, profile_neuron
from rofl_sk.datasets import Recording, simulate_mt_neurons
from rofl_sk.flow import ROFLGenerator, distinguishing_flow, preferred_flow

PLACES = np.stack(np.meshgrid(np.arange(11) - 5, np.arange(9) - 4))


@pytest.fixture(scope="module")
def X():
    return ROFLGenerator(size=5, random_state=0).sample(500)[0]


def smooth_flow(n, shape=(9, 11)):
    noise = np.random.default_rng(0).normal(size=(n, 2, *shape))
    flow = gaussian_filter(noise, (0, 0, 1.3, 1.3))
    return np.radians(10 * flow / flow.std())


def leftward_cell(X):
    """Prefers 0.2 rad/s at row 6 and column 3, and has a surround."""
    vx, vy = X.reshape(len(X), 2, -1).swapaxes(0, 1)
    excited = np.exp(-((vx + 0.2) ** 2 + vy**2) / 0.02)
    field = np.exp(-((PLACES[0] + 2) ** 2 + (PLACES[1] - 2) ** 2) / 2).ravel()
    return excited @ field / field.sum() - 0.5 * excited.mean(axis=1)


def expansion_cell(X):
    return np.tanh(X.reshape(len(X), -1) @ PLACES.ravel() / 100)


def assert_within(flow, X):
    def speed(F):
        return np.linalg.norm(F, axis=-3).max()

    def roughness(F):
        return sum((np.diff(F, axis=a) ** 2).sum((-1, -2, -3)) for a in (-1, -2)).max()

    assert speed(flow) <= 1.0001 * speed(X)
    assert roughness(flow) <= 1.0001 * roughness(X)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_linear_latent_prefers_its_weights(X, sign):
    pca = PCA(3).fit(X)
    start = X[(sign * pca.transform(X)[:, 1]).argmax()]
    assert_array_equal(preferred_flow(pca, X, 1, sign=sign, n_steps=0).ravel(), start)
    best = preferred_flow(pca, X, 1, sign=sign).ravel()
    assert_allclose(best / np.linalg.norm(start), sign * pca.components_[1], atol=2e-3)


def test_a_local_cell_gets_a_patch_of_its_motion_on_its_field():
    X = smooth_flow(1000)
    flow = preferred_flow(leftward_cell, X)
    assert leftward_cell(flow[None]) > 1.03 * leftward_cell(X).max()
    assert_allclose(flow[:, 6, 3], [-0.2, 0], atol=0.03)
    assert abs(flow[:, 0, 10]).max() < 0.02
    assert_within(flow, X)


def test_a_cell_that_no_patch_drives_gets_a_free_form():
    X = smooth_flow(300)
    flow = preferred_flow(expansion_cell, X)
    assert np.corrcoef(flow.ravel(), PLACES.ravel())[0, 1] > 0.95
    assert_within(flow, X)
    patch = preferred_flow(expansion_cell, X, form="patch")
    assert expansion_cell(patch[None]) < expansion_cell(flow[None])


@pytest.mark.parametrize("form", ["patch", "free"])
def test_a_model_cannot_lure_the_search_out_of_bounds(form):
    def likes_a_spike(X):
        return X[:, 49] - 0.25 * X[:, [38, 48, 50, 60]].sum(axis=1) + X[:, 49] ** 3

    X = smooth_flow(300)
    assert_within(preferred_flow(likes_a_spike, X, form=form, n_components=198), X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_a_described_cell_is_truly_driven_above_the_best_stimulus_shown():
    def simulate(X):
        return simulate_mt_neurons(np.degrees(X), 5, bin_width=1, random_state=0)

    X = smooth_flow(1500, (9, 9))
    cells = simulate(X)
    result = evaluate(
        {"m": X}, Recording(X, cells.responses, None), cv=2, controls=False
    )
    best = [preferred_flow(profile_neuron(result, "m", i).predict, X) for i in range(5)]
    assert (np.diag(simulate(np.array(best)).rates) > cells.rates.max(axis=0)).all()


def test_two_models_are_parted_where_they_differ():
    def with_a_second_field(X):
        return leftward_cell(X) + np.tanh(5 * X[:, 99 + 2 * 11 + 8].clip(0))

    X = smooth_flow(300) / 3
    for pair in [
        (leftward_cell, with_a_second_field),
        (with_a_second_field, leftward_cell),
    ]:
        flow = distinguishing_flow(*pair, X)
        assert flow[1, 2, 8] > 1.05 * X[:, 1, 2, 8].max()
        assert_within(flow, X)
    shown = distinguishing_flow(*pair, X, n_steps=0)
    assert_array_equal(shown, X[X[:, 1, 2, 8].argmax()].astype(np.float32))


def test_bad_and_degenerate_input():
    X = smooth_flow(30)
    assert not preferred_flow(leftward_cell, 0 * X).any()
    assert_within(distinguishing_flow(leftward_cell, leftward_cell, X), X)
    with pytest.raises(ValueError, match="form must be"):
        preferred_flow(leftward_cell, X, form="blob")
    with pytest.raises(ValueError, match="at most 0; got 1"):
        distinguishing_flow(np.asarray, leftward_cell, X, 1)
