import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import parametrize_with_checks

from rofl_sk.baselines import RandomFeatures


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    return rng.normal(size=(41, 18)) * rng.lognormal(size=(41, 1))


@parametrize_with_checks([RandomFeatures(5)])
def test_sklearn_checks(estimator, check):
    check(estimator)


def test_features_follow_the_formula(X):
    model = RandomFeatures(random_state=0).fit(X)
    length = np.linalg.norm(X, axis=1, keepdims=True)
    inputs = np.hstack([X / length, np.log(length / np.median(length)) / 1.5])
    expected = np.tanh(inputs @ model.weights_ + model.offsets_)
    assert_allclose(model.transform(X), expected, atol=1e-6)
    assert_allclose(
        model.transform(X[3:4].reshape(1, 2, 3, 3)), expected[3:4], atol=1e-6
    )
    assert model.weights_.std() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("unit", [1e-25, 57.3, 1e25])
def test_units_do_not_matter(X, unit):
    model = RandomFeatures(random_state=0)
    assert_allclose(model.fit_transform(unit * X), model.fit_transform(X), atol=1e-5)


def test_still_fields_give_finite_features_and_leave_the_scale_alone(X):
    padded = np.vstack([X, np.zeros((100, 18))])
    Z = RandomFeatures(random_state=0).fit_transform(padded)
    assert np.isfinite(Z).all()
    assert_allclose(Z[:41], RandomFeatures(random_state=0).fit_transform(X), atol=1e-6)
    assert np.isfinite(RandomFeatures().fit_transform(0 * X)).all()
