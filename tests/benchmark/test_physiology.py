import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit
from scipy.spatial.transform import Rotation
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError, UndefinedMetricWarning
from sklearn.preprocessing import StandardScaler

from rofl_sk._fields.geometry import retinal_rays
from rofl_sk.baselines import MTPopulation
from rofl_sk.benchmark import (
    _electrode,
    _physiology,
    record_physiology,
    score_on_physiology,
)
from rofl_sk.benchmark import _protocols as protocols
from rofl_sk.benchmark import _tuning as tuning
from rofl_sk.flow import HeadingFlow

pytestmark = pytest.mark.filterwarnings("error")

RAYS = retinal_rays(3, 45)
DIRECTIONS = protocols.unit_vectors(protocols.HEADINGS)


def project(points):
    return np.arctan(points[:, :2] / points[:, 2:]).T.ravel()


def statistics(model, **options):
    options = {"controls": False, "size": 3, "verbose": 0} | options
    return score_on_physiology({"m": model}, **options).set_index("statistic")


def test_there_are_26_distinct_directions_that_cancel():
    assert len(np.unique(DIRECTIONS.round(9), axis=0)) == 26
    assert_allclose(DIRECTIONS.sum(axis=0), 0, atol=1e-12)
    at_a_wall = protocols.translation_flow(0.5 * DIRECTIONS, np.ones(9), RAYS)
    assert_allclose(
        at_a_wall, HeadingFlow(3).fit_transform(protocols.HEADINGS), atol=1e-7
    )


def test_flow_is_the_motion_of_projected_points():
    rng, dt = np.random.default_rng(0), 1e-7
    velocity, spin = rng.normal(size=(2, 1, 3))
    depths = rng.uniform(1, 3, 9)
    points = RAYS * depths[:, None]
    moved = (project(points - dt * velocity) - project(points)) / dt
    assert_allclose(
        protocols.translation_flow(velocity, depths, RAYS)[0], moved, atol=1e-5
    )
    flip = np.array([1, 1, -1])  # to SciPy's right-handed axes
    turned = Rotation.from_rotvec(dt * spin[0] * flip).inv().apply(points * flip) * flip
    turned = (project(turned) - project(points)) / dt
    assert_allclose(protocols.rotation_flow(spin, RAYS)[0], turned, atol=1e-5)


def test_flow_points_away_from_its_focus():
    X, focus = protocols.focus_flow(
        50, retinal_rays(9, 30), 30, np.random.default_rng(0)
    )
    position = np.stack(np.meshgrid(*[np.linspace(-30, 30, 9)] * 2))
    away = position - focus[:, :, None, None]
    assert (np.sign(X.reshape(away.shape)) == np.sign(away)).all()


def test_units_built_for_each_axis_are_counted_there():
    def model(X):
        vx, vy = X.reshape(-1, 2, 3, 3).swapaxes(0, 1)
        right, up = vx.mean(axis=(1, 2)), vy.mean(axis=(1, 2))
        expansion = (vx[:, :, 2] - vx[:, :, 0] + vy[:, 2] - vy[:, 0]).sum(axis=1)
        curl = (vy[:, :, 2] - vy[:, :, 0] - vx[:, 2] + vx[:, 0]).sum(axis=1)
        return np.column_stack([right, -right, right, up, up, expansion, curl, 0 * up])

    units = record_physiology(model, size=3).to_frame()
    assert_allclose(
        units.loc[0, "translation_x":"rotation_z"], [-1, 0, 0, 0, 1, 0], atol=0.1
    )
    assert_allclose(units.loc[5:6, "spiral_angle"], [0, 90])
    assert units.loc[7].isna().all()
    # Without the curl's unit, which only the clouds' unevenness tunes to translation.
    table = statistics(lambda X: np.delete(model(X), 6, axis=1))
    assert_allclose(table["value"][:6], [3 / 6, 1 / 6, 2 / 6, 3 / 5, 2 / 5, 0])
    assert table["n_units"][:6].tolist() == [6] * 3 + [5] * 3


def test_the_heading_tuning_index_of_known_units():
    def model(X):  # proportional to the heading's x, at the middle pixel
        return np.column_stack([X[:, 4], np.maximum(X[:, 4], 0), X[:, 4] + 100])

    units, x = record_physiology(model, size=3).to_frame(), DIRECTIONS[:, 0]
    assert_allclose(units["hti"], (x**2).sum() / np.abs(x).sum(), rtol=1e-4)
    assert_allclose(units["hti_raw"][:2], units["hti"][:2])
    assert units["hti_raw"][2] < 0.01
    assert tuning.tuning_index(np.eye(26), DIRECTIONS) == pytest.approx(1)


def test_the_focus_is_read_where_it_can_be_and_not_where_it_cannot():
    def model(X):  # the focus's x alone, from the directions of flow at two pixels
        low_x, high_x, low_y, high_y = X[:, [1, 7, 10, 16]].T
        cross = low_y * high_x - high_y * low_x
        return np.arctan(low_x * high_x / np.where(cross, cross, 1))

    x, y = record_physiology(model, size=3).focus_error
    assert x < 0.1
    assert y == pytest.approx(45 / 2, rel=0.05)


def test_the_gaussian_fit_agrees_with_scipy():
    def gaussian(angle, centre, width, height, floor):
        distance = (angle - centre + 180) % 360 - 180
        return floor + height * np.exp(-0.5 * (distance / width) ** 2)

    rng, angles = np.random.default_rng(0), protocols.SPIRAL_ANGLES
    for truth in rng.uniform([20, 35, 5, -5], [340, 70, 9, 5], (10, 4)):
        curve = gaussian(angles, *truth) + 0.2 * rng.normal(size=8)
        best = curve_fit(gaussian, angles, curve, truth)[0]
        fit = tuning.fit_spiral_tuning(curve[:, None], angles).iloc[0]
        assert_allclose(fit[:2], best[:2], atol=2)
        r = np.corrcoef(curve, gaussian(angles, *best))[0, 1]
        assert fit["spiral_r"] == pytest.approx(r, abs=1e-3)


def test_the_mt_populations_own_speed_tuning_is_recovered():
    mt = MTPopulation().fit(np.zeros((1, 2)))
    physiology = record_physiology(lambda X: mt.transform(X[:, [4, 13]]), size=3)
    fits = tuning.fit_speed_tuning(
        physiology.speed.to_numpy()[1:], protocols.SPEEDS[1:]
    )
    assert_allclose(fits["speed"], [2, 4, 8, 16, 32] * 8, rtol=0.03)
    assert_allclose(fits["speed_width"], 1.16, atol=0.03)


def test_recorded_cells_are_fitted_on_the_speeds_that_they_saw():
    speeds = np.array([32, 0, 0.5, 1, 2, 3, 4, 8, 16])
    preferred = np.array([0.5, 4, 6, 30, 8])
    log_ratio = np.log((speeds[:, None] + 0.33) / (preferred + 0.33))
    cells = pd.DataFrame(5 + 40 * np.exp(-(log_ratio**2) / 2), speeds)
    cells.iloc[5, 1:3] = cells.iloc[4:, 4] = np.nan  # the last has too few speeds
    table = statistics(lambda X: X, speed_tuning=cells.astype("Float64"))
    assert_allclose(table["monkey"][-5:], [1, 5, 1, 0.25, 0.25], rtol=0.03)
    assert table.loc["translation_vertical", "monkey"] == 76 / 307
    in_a_column = cells.rename_axis("Speed (deg/s)").reset_index()
    assert statistics(lambda X: X, speed_tuning=in_a_column).equals(table)


@pytest.mark.parametrize(
    "rows", [[3, 1, 0, 2, 4, 5], [0, 1, 3, 4, 5, 7], [0, 1, 2] * 2]
)
def test_row_numbers_are_not_speeds(rows):
    with pytest.raises(ValueError, match='with the name "speed"'):
        statistics(abs, speed_tuning=pd.DataFrame(np.eye(8)).iloc[rows])


def test_the_scale_and_order_of_units_do_not_matter():
    pca = PCA(6).fit(np.random.default_rng(0).normal(size=(50, 18)))
    gains = 10.0 ** np.array([-12, -3, 0, 1, 5, 12])
    scaled = statistics(lambda X: pd.DataFrame((gains * pca.transform(X))[:, ::-1]))
    assert_allclose(
        scaled["value"], statistics(pca, size=np.uint8(3))["value"], rtol=1e-5
    )


def test_a_constant_model_is_undefined_and_says_so():
    with pytest.warns(UndefinedMetricWarning, match="'m' has too few tuned units"):
        table = statistics(lambda X: np.ones((len(X), 2)))
    assert table["value"].dropna().index.tolist() == ["focus_error_x", "focus_error_y"]


def test_controls_are_added(monkeypatch):
    monkeypatch.setattr(_physiology, "_N_WALKS", 100)
    monkeypatch.setattr(_electrode, "_N_FOCUS_TRAIN", 100)
    table = score_on_physiology({"mine": np.asarray}, size=3, verbose=0)
    values = table.pivot(index="statistic", columns="model", values="value")
    assert values.shape == (18, 5)
    assert values["mine"].equals(values["raw pixels"])
    assert (table["control"] == (table["model"] != "mine")).all()


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (StandardScaler(), {}, NotFittedError, "not fitted"),
        (lambda X: X[:5], {}, ValueError, "a row for each"),
        (lambda X: X * np.nan, {}, ValueError, "NaN"),
        (abs, {"fov": 90}, ValueError, "fov"),
        (abs, {"speed_tuning": np.ones((8, 2))}, ValueError, "DataFrame"),
        (abs, {"speed_tuning": pd.DataFrame(np.eye(8))}, ValueError, "as its index"),
        (abs, {"speed_tuning": pd.DataFrame([1, 2], [1.0, 4])}, ValueError, "five"),
    ],
)
def test_bad_input(model, options, error, message):
    with pytest.raises(error, match=message):
        statistics(model, **options)
