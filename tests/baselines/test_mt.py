import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from rofl_sk.baselines import MSTdNMF, MTPopulation, RandomFeatures
from rofl_sk.flow import ROFLGenerator, UniformMotion


@pytest.fixture(scope="module")
def X():
    return ROFLGenerator("transl", 0, size=3, random_state=0).sample(300)[0]


def test_responses_follow_the_published_formula(X):
    responses = MTPopulation().fit_transform(X[:2]).reshape(2, 8, 5, 3, 3)
    for n, d, s, i, j in np.ndindex(responses.shape):
        vx, vy = X[n].reshape(2, 3, 3)[:, i, j]
        ratio = (math.degrees(math.hypot(vx, vy)) + 0.33) / (2 ** (s + 1) + 0.33)
        expected = math.exp(3 * (math.cos(math.atan2(vy, vx) - d * math.pi / 4) - 1))
        expected *= math.exp(-(math.log(ratio) ** 2) / (2 * 1.16**2))
        assert responses[n, d, s, i, j] == pytest.approx(expected, rel=1e-5)


def test_rest_is_the_mean_over_directions_of_very_slow_motion():
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    slow = 1e-9 * np.column_stack([np.cos(angles), np.sin(angles)])
    mt = MTPopulation().fit(slow)
    assert_allclose(mt.transform([[0, 0]])[0], mt.transform(slow).mean(axis=0), 1e-5)


def test_nmf_components_rebuild_the_population(X):
    model = MSTdNMF(16, random_state=0).fit(X)
    mt = MTPopulation().fit_transform(X)
    assert model.components_.min() >= 0
    assert_allclose(model.transform(X), mt @ model.components_.T, rtol=1e-5)
    rebuilt = mt @ np.linalg.pinv(model.components_) @ model.components_
    best = np.linalg.norm(np.linalg.svd(mt, compute_uv=False)[16:])
    assert np.linalg.norm(mt - rebuilt) < 1.25 * best


@pytest.mark.parametrize(
    "model",
    [
        MTPopulation(np.uint8(8)),
        MSTdNMF(4, random_state=0),
        RandomFeatures(9, random_state=0),
    ],
)
def test_layout_batch_and_column_order_do_not_matter(X, model):
    expected = clone(model).fit_transform(X)
    table = pd.DataFrame(X, columns=ROFLGenerator(size=3).get_feature_names_out())
    fitted = pickle.loads(pickle.dumps(clone(model).fit(table.iloc[:, ::-1])))
    assert_allclose(
        fitted.transform(table[sorted(table)[::-1]][:1]), expected[:1], 1e-4
    )
    assert len(fitted.get_feature_names_out()) == expected.shape[1]
    for same in X.reshape(-1, 2, 3, 3), X.tolist(), np.asfortranarray(X, np.float64):
        assert_allclose(clone(model).fit_transform(same), expected, 1e-4, 1e-6)

    with pytest.raises(ValueError, match="masked"):
        fitted.fit(np.ma.masked_greater(X[:, :8], 0))
    assert_allclose(fitted.transform(table), expected, 1e-4, 1e-6)
    with pytest.raises(ValueError, match="8 features"):
        clone(model).fit(X).transform(X[:, :8])


@pytest.mark.filterwarnings("error")
def test_flow_in_other_units_gets_a_warning_and_sound_flow_none(X):
    mt = MTPopulation().fit(X)
    mt.transform(X), mt.transform(0 * X)
    mt.transform(UniformMotion(3, scale=np.pi / 180).fit_transform([[45, 64]]))
    with pytest.warns(UserWarning, match="np.radians"):
        mt.transform(np.degrees(X))
    with pytest.warns(UserWarning, match="by the frame rate"):
        mt.transform(np.tile(X, (5, 1)) / 60)


@pytest.mark.parametrize(
    ("model", "width", "message"),
    [
        (MTPopulation(), 7, "2 . size . size"),
        (MTPopulation(speeds=[]), 8, "speeds"),
        (MTPopulation(speeds=[-1]), 8, "speeds"),
        (MSTdNMF(max_samples=0), 8, "max_samples"),
    ],
)
def test_bad_input(model, width, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.ones((3, width)))
