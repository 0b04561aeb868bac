import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from rofl_sk.flow import HeadingFlow, Hyperflow, ROFLGenerator, UniformMotion


class AnyWidth:
    """Repeats or drops columns, since scikit-learn's checks choose their own width."""

    def _order(self, X):
        return X[:, np.arange(self._widths[0]) % X.shape[1]]


class AnyHyperflow(AnyWidth, Hyperflow):
    pass


class AnyUniformMotion(AnyWidth, UniformMotion):
    pass


class AnyHeadingFlow(AnyWidth, HeadingFlow):
    pass


ADAPTED = [AnyHyperflow(size=3), AnyUniformMotion(size=3), AnyHeadingFlow(size=3)]


@estimator_checks.parametrize_with_checks(ADAPTED)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", ADAPTED)
def test_feature_names_and_set_output(estimator):
    name = type(estimator).__name__
    estimator_checks.check_transformer_get_feature_names_out_pandas(name, estimator)
    estimator_checks.check_get_feature_names_out_error(name, estimator)
    estimator_checks.check_set_output_transform_pandas(name, estimator)


def test_hyperflow_matches_the_formula_pixel_by_pixel():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(0, 3, (5, 8)), rng.uniform(10, 30, 5)])
    stimulus = Hyperflow(size=7, origin=(2, -1), scale=1)
    flow = stimulus.fit_transform(X).reshape(5, 2, 7, 7)
    for n, i, j in np.ndindex(5, 7, 7):
        *p, cx, cy, diameter = X[n]
        x, y = 2 - 15 + 5 * j - cx, -1 - 15 + 5 * i - cy
        vx = p[0] + (p[2] + p[4]) * x + (p[5] - p[3]) * y
        vy = p[1] + (p[3] + p[5]) * x + (p[2] - p[4]) * y
        inside = np.hypot(x, y) <= diameter / 2
        assert_allclose(flow[n, :, i, j], inside * np.array([vx, vy]), rtol=1e-6)


def test_auto_scale_is_learned_once_over_all_chunks():
    X = np.random.default_rng(0).normal(size=(1000, 6))
    X[900] *= 10
    stimulus = Hyperflow(diameter=20).fit(X)
    flow = stimulus.transform(X)
    assert np.abs(flow).max() == pytest.approx(2)
    assert_array_equal(stimulus.transform(X[:1]), flow[:1])
    in_degrees = Hyperflow(diameter=20, scale=1).fit_transform(X)
    assert_allclose(flow, stimulus.scale_ * in_degrees, rtol=1e-6)


def test_uniform_motion_fills_its_aperture():
    stimulus = UniformMotion(size=5, diameter=15, scale=1)
    vx, vy = stimulus.fit_transform([[120, 8]]).reshape(2, 5, 5)
    inside = np.zeros((5, 5))
    inside[2, 1:4] = inside[1:4, 2] = 1
    assert_allclose(vx, -4 * inside)
    assert_allclose(vy, 4 * np.sqrt(3) * inside)


def test_heading_flow_is_the_generators_translation():
    headings = np.random.default_rng(0).uniform(-180, 180, (20, 2))
    azimuth, elevation = np.radians(headings.T)
    factors = np.zeros((20, 5))
    factors[:, 2] = 0.7 * np.cos(elevation) * np.sin(azimuth)
    factors[:, 3] = 0.7 * np.sin(elevation)
    factors[:, 4] = 0.7 * np.cos(elevation) * np.cos(azimuth)
    expected = ROFLGenerator("transl", n_objects=0).transform(factors)
    assert_allclose(HeadingFlow(speed=0.7).fit_transform(headings), expected, atol=1e-6)


def test_the_focus_of_expansion_is_at_the_heading():
    flow = HeadingFlow().fit_transform([[22.5]]).reshape(2, 17, 17)
    assert np.unravel_index(np.hypot(*flow).argmin(), (17, 17)) == (8, 12)


def test_columns_are_taken_by_name():
    expected = UniformMotion().fit_transform([[90, 4]])
    for table in ({"speed": [4], "direction": [90]}, {"theta": [90], "speed": [4]}):
        assert_array_equal(UniformMotion().fit_transform(pd.DataFrame(table)), expected)
    with pytest.raises(ValueError, match=r"got \['speed', 'theta'\]"):
        UniformMotion().fit(pd.DataFrame({"speed": [4], "theta": [90]}))


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize(
    "names", [["direction", "speed"], ["Direction", "speed (°/s)"]]
)
def test_columns_may_come_in_any_order_at_any_time(names):
    table = pd.DataFrame([[90, 4]], columns=names)
    expected = UniformMotion().fit_transform([[90, 4]])
    for seen in table, table.iloc[:, ::-1], table.to_numpy():
        for given in table, table.iloc[:, ::-1]:
            assert_array_equal(UniformMotion().fit(seen).transform(given), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.filterwarnings("error")
def test_radians_warn_and_small_angles_in_degrees_do_not():
    rng = np.random.default_rng(0)
    for degrees in (
        np.arange(0, 360, 22.5),
        [-90, 0, 90],
        [45],
        rng.uniform(0, 360, 300),
    ):
        with pytest.warns(UserWarning, match="look like radians"):
            HeadingFlow().fit(np.radians(degrees)[:, None])
    small = [-6, -3, 0, 3, 6], [-2.56, -1.02, 0.41], np.geomspace(0.1, 6, 9), [1e-9]
    for degrees in *small, np.linspace(-3, 3, 61), rng.uniform(-5, 5, 300):
        HeadingFlow().fit(np.c_[degrees])


@pytest.mark.filterwarnings("error")
def test_a_field_of_view_in_radians_warns_and_a_narrow_one_does_not():
    for fov in np.pi / 4, np.radians(15), np.float32(np.radians(22.5)):
        with pytest.warns(UserWarning, match="fov is taken in degrees"):
            HeadingFlow(fov=fov).fit([[0]])
    for fov in np.arange(1, 130) / 20:
        HeadingFlow(fov=fov).fit([[0]])


def test_a_search_finds_the_aperture():
    X = np.random.default_rng(0).normal(0, [3, 3, 0, 0, 0, 0, 6, 6], (300, 8))
    y = Hyperflow(size=5, diameter=16).fit_transform(X)[:, 12]
    pipe = make_pipeline(Hyperflow(size=5), Ridge(1e-3))
    search = GridSearchCV(pipe, {"hyperflow__diameter": [8, 16, 32]}, cv=2).fit(X, y)
    assert search.best_params_ == {"hyperflow__diameter": 16}


@pytest.mark.parametrize(
    ("stimulus", "X", "message"),
    [
        (Hyperflow(), np.ones((2, 7)), "takes the columns.*got 7 feature"),
        (Hyperflow(), np.full((2, 6), np.nan), "NaN"),
        (Hyperflow(), -np.ones((2, 9)), "cannot be negative"),
        (Hyperflow(origin=(80, 0), diameter=5), np.ones((2, 8)), "overlap the field"),
        (UniformMotion(), pd.DataFrame({"Speed": [8], "Angle": 90}), "the columns"),
        (HeadingFlow(), pd.DataFrame({"Elevation (deg)": [90]}), "the columns"),
        (Hyperflow(origin=1), np.ones((2, 8)), "origin"),
        (UniformMotion(scale="max"), [[0, 1]], "scale"),
        (UniformMotion(diameter=0), [[0, 1]], "diameter"),
        (HeadingFlow(fov=90), [[0]], "fov"),
        (HeadingFlow(size=4096), np.zeros((10_000, 1)), "GiB"),
    ],
)
def test_bad_input(stimulus, X, message):
    with pytest.raises(ValueError, match=message):
        stimulus.fit_transform(X)
