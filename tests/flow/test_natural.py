import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from sklearn.base import clone

from rofl_sk.flow import NaturalFlowGenerator

RAMP = np.linspace(1, 4, 40)[:, None] * np.ones(60)  # the top row is the nearest


def seen_points(scenes, fov):
    size = scenes.depth.shape[1]
    x, y = np.meshgrid(*2 * [np.tan(np.radians(np.linspace(-fov, fov, size)))])
    return scenes.depth[..., None] * np.dstack([x, y, np.ones_like(x)])


def angles_after(time, points, masks, causes):
    """Move the objects and the eye for real, and project the points again."""
    points = points.copy()
    for i, mask in enumerate(masks):
        center = causes[[f"obj{i}_{axis}" for axis in "xyz"]].to_numpy()
        velocity = causes[[f"obj{i}_v{axis}" for axis in "xyz"]].to_numpy()
        turn = Rotation.from_rotvec([0, 0, time * causes[f"obj{i}_spin"]]).as_matrix()
        points[mask] = (points[mask] - center) @ turn.T + center + time * velocity
    eye = Rotation.from_rotvec(time * causes.iloc[3:6].to_numpy()).as_matrix()
    points = (points - time * causes.iloc[:3].to_numpy()) @ eye
    return np.moveaxis(np.arctan(points[..., :2] / points[..., 2:]), -1, 0).ravel()


@pytest.mark.parametrize(
    ("size", "fov", "maps"), [(17, 45, None), (8, 10, None), (33, 70, [RAMP])]
)
def test_flow_is_the_finite_difference_of_projected_points(size, fov, maps):
    scenes = NaturalFlowGenerator(size, fov, maps, random_state=0).sample_scenes(25)
    assert scenes.masks.any(axis=(0, 2, 3)).all()
    for i, points in enumerate(seen_points(scenes, fov)):
        scene, step = (points, scenes.masks[i], scenes.causes.iloc[i]), 1e-6
        expected = (angles_after(step, *scene) - angles_after(-step, *scene)) / step / 2
        assert_allclose(scenes.flow[i], expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("gaze", ["fixation", "pursuit"])
def test_the_fovea_is_still_on_what_the_eye_holds(gaze):
    n_objects = int(gaze == "pursuit")
    generator = NaturalFlowGenerator(gaze=gaze, n_objects=n_objects, random_state=0)
    flow = generator.sample(300)[0].reshape(-1, 2, 17, 17)
    assert (np.abs(flow[:, :, 8, 8]).max(1) < 1e-4 * np.abs(flow).max((1, 2, 3))).all()


def test_the_scenes_vary_as_documented():
    scenes = NaturalFlowGenerator(random_state=0).sample_scenes(2000)
    speeds = np.hypot(*scenes.flow.reshape(-1, 2, 289).swapaxes(0, 1)).mean(axis=1)
    low, high = np.quantile(speeds, [0.1, 0.9])
    assert high / low > 100
    assert set(scenes.gaze) == {"fixation", "pursuit", "free", "straight"}
    turning = scenes.causes[["spin_x", "spin_y", "spin_z"]].any(axis=1)
    assert not turning[scenes.gaze == "straight"].any()
    assert turning[scenes.gaze == "free"].all()
    assert np.median(scenes.depth[:, -1] / scenes.depth[:, 0]) > 2  # the ground is low
    assert scenes.masks.sum(axis=1).max() == 1
    assert (np.diff(scenes.masks.mean(axis=(0, 2, 3))) < 0).all()


def test_a_seed_fixes_the_scenes_however_they_are_asked_for():
    generator = NaturalFlowGenerator(random_state=3)
    X, y = generator.sample(1000)
    out = np.empty_like(X)
    pickle.loads(pickle.dumps(clone(generator))).set_params(n_jobs=2).sample(
        1000, out=out
    )
    assert_array_equal(out, X)
    scenes = generator.set_params(size=np.uint8(17)).sample_scenes(np.uint8(200))
    assert_array_equal(scenes.flow, X[:200])
    assert scenes.causes.equals(y[:200])
    assert len(np.unique(X, axis=0)) > 990


def measured_depth(maps):
    generator = NaturalFlowGenerator(depth_maps=maps, n_objects=0, random_state=0)
    return generator.sample_scenes(20).depth


def test_a_depth_map_keeps_its_metres_and_its_top():
    depth = measured_depth([RAMP])
    assert 0.999 < depth.min() < depth.max() < 4.001
    assert (depth[:, -1] < depth[:, 0]).all()


def test_every_way_to_give_a_map_and_its_holes_agrees(tmp_path):
    holes = np.zeros(RAMP.shape, bool)
    holes[:, 20] = True  # the nearest known pixel has the same depth
    np.savez(tmp_path / "room.npz", depth=RAMP, K=np.ones(4))
    with np.load(tmp_path / "room.npz") as file:
        for maps in [
            RAMP,
            RAMP[None],
            [file],
            [RAMP.tolist()],
            [np.asfortranarray(RAMP)],
            [np.ma.masked_array(np.where(holes, -9, RAMP), holes)],
            *([np.where(holes, mark, RAMP)] for mark in (0, np.nan, np.inf)),
        ]:
            assert_array_equal(measured_depth(maps), measured_depth([RAMP]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"depth_maps": [RAMP, 1000 * RAMP]}, r"depth_maps\[1\].*millimetres"),
        ({"depth_maps": [-RAMP]}, "negative"),
        ({"depth_maps": [0 * RAMP]}, "no known depth"),
        ({"depth_maps": [np.ones((4, 4, 3))]}, "height, width"),
        ({"depth_maps": [{"Z": RAMP}]}, 'no "depth"'),
        ({"depth_maps": []}, "list of depth maps"),
        ({"depth_maps": "room.npz"}, "list of depth maps"),
        ({"gaze": "pursuit", "n_objects": 0}, "n_objects"),
        ({"gaze": "saccade"}, "gaze must be"),
        ({"fov": 90}, "fov"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        NaturalFlowGenerator(**settings).fit()
