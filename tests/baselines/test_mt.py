import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rofl_sk.baselines import MSTdNMF, MTPopulation
from rofl_sk.flow import ROFLGenerator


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
