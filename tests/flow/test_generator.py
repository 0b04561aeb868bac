import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import check_array
from sklearn.utils.estimator_checks import parametrize_with_checks

from rofl_sk import ROFLGenerator

GOLDEN = Path(__file__).parents[1] / "golden"
CATEGORIES = ["fixate", "transl", "obj", "pursuit"]


class AnyFactors(ROFLGenerator):
    """Turns the random columns of scikit-learn's checks into five valid factors."""

    def _read_factors(self, world, X):
        X = check_array(X, dtype=np.float64, ensure_all_finite=False)
        X = X[:, np.arange(5) % X.shape[1]]
        squashed = np.where(np.isfinite(X), 0.4 * np.tanh(X), X)
        return super()._read_factors(world, squashed)


@parametrize_with_checks(
    [AnyFactors(n_objects=0, size=3)],
    expected_failed_checks=lambda _: {
        "check_n_features_in_after_fitting": (
            "The adapter takes any width; test_wrong_columns covers the real class."
        )
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def random_generator(category, seed):
    """Return a generator whose settings are drawn at random, at an odd size."""
    rng = np.random.default_rng([CATEGORIES.index(category), seed])
    return ROFLGenerator(
        category,
        n_objects=int(rng.integers(category in ("obj", "pursuit"), 5)),
        size=int(rng.choice([7, 11, 17])),
        fov=rng.uniform(20, 60),
        object_radius=rng.uniform(0.2, 0.4),
        random_state=seed,
    )


def any_world(test):
    test = pytest.mark.parametrize("seed", range(4))(test)
    return pytest.mark.parametrize("category", CATEGORIES)(test)


def trace_rays(generator, scene, dt=1e-6):
    """Return one scene's flow, depth and labels, by moving and projecting points."""

    def vector(prefix):
        return np.array([scene.get(prefix + axis, 0.0) for axis in "xyz"])

    fixated = np.array([scene["fix_x"], scene["fix_y"], 1])
    eye = Rotation.align_vectors(fixated, [0, 0, 1])[0]  # the shortest turn
    slopes = np.tan(np.radians(np.linspace(-1, 1, generator.size) * generator.fov))
    rays = eye.apply([(x, y, 1) for y in slopes for x in slopes])
    rays /= rays[:, 2:]

    depth, labels = np.ones(len(rays)), np.full(len(rays), -1)
    velocity = np.zeros_like(rays)
    for i in range(generator.n_objects):
        center = vector(f"obj{i}_")
        hit = (
            np.linalg.norm(center[2] * rays - center, axis=1) < generator.object_radius
        )
        hit &= center[2] < depth
        depth[hit], labels[hit], velocity[hit] = center[2], i, vector(f"obj{i}_v")

    def angles(t):
        moved = t * vector("self_v")
        start, now = {
            "fixate": (fixated, fixated - moved),
            "pursuit": (
                vector("obj0_"),
                vector("obj0_") + t * vector("obj0_v") - moved,
            ),
        }.get(generator.category, (fixated, fixated))
        turn = np.cross(start, now) / np.linalg.norm(start) / np.linalg.norm(now)
        points = depth[:, None] * rays + t * velocity - moved
        seen = (Rotation.from_rotvec(turn) * eye).inv().apply(points)
        return np.arctan2(seen[:, :2], seen[:, 2:]).T

    return ((angles(dt) - angles(-dt)) / (2 * dt)).ravel(), depth, labels


@pytest.fixture
def scenes():
    return ROFLGenerator(random_state=0).sample(30)[1]


@pytest.fixture(scope="module")
def fixate_1():
    return ROFLGenerator(random_state=0).sample_splits(50_000)


@pytest.mark.parametrize(
    ("category", "n_objects", "size"),
    [
        ("fixate", 0, 17),
        ("fixate", 1, 17),
        ("fixate", 1, 33),
        ("fixate", 2, 17),
        ("obj", 1, 17),
        ("pursuit", 1, 17),
        ("transl", 0, 17),
        ("transl", 1, 17),
    ],
)
def test_the_flow_is_that_of_the_authors_simulator(category, n_objects, size):
    golden = np.load(GOLDEN / f"{category}-{n_objects}_size{size}.npz")
    generator = ROFLGenerator(category, n_objects, size)
    assert list(generator.sample()[1].columns) == list(golden["names"])
    flow = generator.transform(golden["factors"]).reshape(-1, 2, size, size)
    assert_allclose(flow, golden["flow"], rtol=0, atol=1e-5)


def test_the_factors_have_the_authors_quantiles(fixate_1):
    golden = pd.read_csv(GOLDEN / "fixate-1_factor_quantiles.csv", index_col="quantile")
    _, y = fixate_1.train
    for level, quantiles in golden.iterrows():
        # Both samples are finite: theirs has 17,530 scenes.
        error = np.sqrt(level * (1 - level) * (1 / 17_530 + 1 / len(y)))
        assert_allclose((y < quantiles).mean(), level, rtol=0, atol=4 * error)


def test_pixels_reveal_what_the_paper_reports(fixate_1):
    (X, y), (X_test, y_test) = fixate_1.train, fixate_1.test
    r2 = r2_score(y_test, Ridge().fit(X, y).predict(X_test), multioutput="raw_values")
    expected = [0, 0, 0.55, 0.55, 0.55, 0, 0, 0, 0.47, 0.47, 0]
    assert_allclose(r2, expected, atol=0.06)


@any_world
def test_flow_depth_and_masks_match_traced_rays(category, seed):
    generator = random_generator(category, seed)
    X, y = generator.sample(6)
    traced = [trace_rays(generator, scene) for _, scene in y.iterrows()]
    flow, depth, labels = map(np.array, zip(*traced, strict=True))
    assert_allclose(X, flow, rtol=0, atol=1e-5)
    assert_allclose(generator.depth(y).reshape(depth.shape), depth, rtol=1e-6)
    masks = generator.masks(y).reshape(len(y), generator.n_objects, labels.shape[1])
    assert_array_equal(masks, labels[:, None] == np.c_[: generator.n_objects])


@any_world
def test_the_flow_is_linear_in_the_velocities(category, seed):
    generator = random_generator(category, seed)
    X, y = generator.sample(50)
    velocities = y.filter(regex="_v[xyz]$").columns
    other, mixed = y.copy(), y.copy()
    other[velocities] = y[velocities].to_numpy()[::-1]
    mixed[velocities] = 2 * y[velocities] - 3 * other[velocities]
    expected = 2 * X - 3 * generator.transform(other)
    assert_allclose(generator.transform(mixed), expected, atol=1e-5)


@pytest.mark.parametrize("category", ["fixate", "pursuit"])
def test_what_the_eye_holds_is_still_at_the_centre(category):
    generator = ROFLGenerator(category, n_objects=3, random_state=0)
    X, y = generator.sample(500)
    speed = np.hypot(*X.reshape(-1, 2, 17, 17)[:, :, 8, 8].T)
    masks = generator.masks(y)[:, :, 8, 8]
    held = masks[:, 0] if category == "pursuit" else ~masks.any(axis=1)
    assert speed[held].max() < 1e-6
    assert speed[~held].min() > 1e-3


@any_world
def test_drawn_factors_keep_to_their_ranges(category, seed):
    generator = random_generator(category, seed)
    y = generator.sample(300)[1]
    polar = generator.to_polar(y)
    gaze = (y["fix_x"].abs() + y["fix_y"].abs()) * np.tan(np.radians(generator.fov))
    assert 0.9 < gaze.max() < 1
    assert polar.filter(like="speed").stack().between(0.01, 1).all()
    assert y.filter(regex="_z$").stack().between(0.5, 1).all()
    angles = np.degrees(polar.filter(like="alpha").to_numpy())
    pixels = (angles / generator.fov + 1) / 2 * (generator.size - 1)
    assert_allclose(pixels, pixels.round().clip(1, generator.size - 2), atol=1e-6)


@pytest.mark.parametrize(("size", "fewest"), [(17, 4), (33, 11)])
def test_scenes_with_a_small_object_are_redrawn(size, fewest):
    generator = ROFLGenerator(size=size, random_state=0)
    y = generator.sample(2000)[1]
    assert generator.masks(y).sum(axis=(1, 2, 3)).min() == fewest


@pytest.mark.parametrize(("n_objects", "needed"), [(2, 1), (4, 3), (8, 5)])
def test_most_of_several_objects_are_large(n_objects, needed):
    y = ROFLGenerator("obj", n_objects, random_state=0).sample(1500)[1].to_numpy()
    alone = [np.hstack([y[:, :2], part]) for part in np.hsplit(y[:, 2:], n_objects)]
    pixels = [ROFLGenerator("obj").masks(part).sum(axis=(1, 2, 3)) for part in alone]
    assert (np.array(pixels) >= 4).sum(axis=0).min() == needed


def test_the_wall_hides_an_object_behind_it(scenes):
    wall = ROFLGenerator(n_objects=0).transform(scenes.iloc[:, :5])
    scenes = scenes.assign(obj0_x=scenes["fix_x"], obj0_y=scenes["fix_y"])
    assert_array_equal(ROFLGenerator().transform(scenes.assign(obj0_z=1.01)), wall)
    assert ROFLGenerator().masks(scenes.assign(obj0_z=1.0))[:, 0, 8, 8].all()


@any_world
def test_polar_factors_describe_the_same_scenes(category, seed):
    cartesian = random_generator(category, seed)
    polar = clone(cartesian).set_params(factors="polar")
    (X, y), (X_polar, y_polar) = cartesian.sample(40), polar.sample(40)
    assert_array_equal(X_polar, X)
    pd.testing.assert_frame_equal(cartesian.to_polar(y), y_polar)
    assert_allclose(polar.transform(y_polar.to_numpy()), X, atol=1e-5)
    assert_allclose(cartesian.transform(y_polar), X, atol=1e-5)
    assert_array_equal(polar.transform(y), X)


def test_the_meaning_of_polar_factors():
    y = [[0, 0, 0, 0.5, 0, 0.5, -0.5, 0.5, 0, 0, -1]]
    polar = ROFLGenerator().to_polar(y).iloc[0, 2:]
    expected = {"self_speed": 0.5, "self_theta": np.pi / 2, "self_phi": np.pi / 2}
    expected |= {"obj0_alpha_x": np.pi / 4, "obj0_alpha_y": -np.pi / 4, "obj0_z": 0.5}
    expected |= {"obj0_speed": 1, "obj0_theta": np.pi, "obj0_phi": 0}
    assert polar.to_dict() == pytest.approx(expected)


def test_a_pursued_objects_angles_are_exactly_constant():
    y = ROFLGenerator("pursuit", factors="polar", random_state=0).sample(50)[1]
    assert_array_equal(y[["obj0_alpha_x", "obj0_alpha_y"]], 0)


def test_n_jobs_and_other_random_calls_change_nothing():
    X, y = ROFLGenerator(random_state=0).sample(6000)
    np.random.seed(1)  # noqa: NPY002
    threaded = ROFLGenerator(n_jobs=2, random_state=0)
    X_threaded, y_threaded = threaded.sample(6000)
    assert np.random.random() == np.random.RandomState(1).random()  # noqa: NPY002
    assert_array_equal(X_threaded, X)
    assert_array_equal(y_threaded, y)
    assert_array_equal(threaded.transform(y), X)
    assert not y.duplicated().any()


def test_an_integer_seed_repeats_and_a_random_state_moves_on():
    fixed = ROFLGenerator(random_state=0)
    assert_array_equal(fixed.sample(2000)[1][:10], fixed.sample(10)[1])
    for random_state in (1, None, np.random.RandomState(0)):
        first = ROFLGenerator(random_state=random_state).sample(10)[1]
        other = random_state if random_state != 1 else 2
        assert (first != ROFLGenerator(random_state=other).sample(10)[1]).all(axis=None)


def test_the_splits_fill_one_array_and_start_with_the_sample():
    generator, out = ROFLGenerator(random_state=0), np.empty((105, 578), np.float32)
    splits = generator.sample_splits(105, out=out)
    flows, factors = zip(splits.train, splits.validation, splits.test, strict=True)
    assert list(map(len, flows)) == list(map(len, factors)) == [85, 10, 10]
    assert_array_equal(np.concatenate(flows), out)
    assert_array_equal(generator.transform(pd.concat(factors)), out)
    assert pd.concat(factors).index.tolist() == list(range(105))
    assert_array_equal(flows[0], generator.sample(85)[0])


def test_no_scene_changes_its_part_with_the_size_of_the_splits():
    generator = ROFLGenerator(size=5, random_state=0)
    seen = {"train": set(generator.sample(9000)[1].fix_x)}
    for n_samples in (100, 4500, 9000):
        for name, (_, y) in generator.sample_splits(n_samples).items():
            seen.setdefault(name, set()).update(y.fix_x)
    assert len(set.union(*seen.values())) == sum(map(len, seen.values())) == 10_800


def test_a_seed_keeps_its_scenes():
    y = ROFLGenerator(n_objects=2, random_state=0).sample(2000)[1]
    assert_allclose(
        y.iloc[[0, -1], [0, -1]],
        [[0.107226, -0.493289], [-0.236647, -0.055189]],
        atol=1e-6,
    )


@pytest.mark.parametrize(("category", "size"), [("fixate", 17), ("pursuit", 8)])
def test_objects_can_be_numbered_from_left_to_right(category, size):
    drawn = ROFLGenerator(category, 3, size, factors="polar", random_state=0)
    ordered = clone(drawn).set_params(object_order="left_to_right")
    (X, y), (X_ordered, y_ordered) = drawn.sample(300), ordered.sample(300)
    assert_array_equal(X_ordered, X)
    kept = 5 + 6 * (category == "pursuit")
    for before, after in zip(y.to_numpy(), y_ordered.to_numpy(), strict=True):
        objects = sorted(before[kept:].reshape(-1, 6).round(9).tolist())
        assert_allclose(after, [*before[:kept], *np.ravel(objects)], atol=1e-8)


def test_narrow_integers_give_the_scenes_of_python_integers():
    narrow = ROFLGenerator(n_objects=np.uint8(2), size=np.uint8(17), random_state=0)
    plain = ROFLGenerator(n_objects=2, random_state=0)
    assert_array_equal(narrow.sample(np.uint8(200))[0], plain.sample(200)[0])
    assert len(narrow.sample_splits(np.int8(120)).train[0]) == 96


def test_a_masked_factor_is_refused_by_its_row():
    y = np.ma.array(ROFLGenerator(random_state=0).sample(3)[1])
    y[1, 4] = np.ma.masked
    with pytest.raises(ValueError, match=r"rows \[1\].*masked"):
        ROFLGenerator().transform(y)


def test_a_memory_mapped_array_is_filled_chunk_by_chunk(tmp_path, fixate_1):
    X, _ = fixate_1.train
    out = np.lib.format.open_memmap(tmp_path / "flow.npy", "w+", np.float32, X.shape)
    tracemalloc.start()
    filled, _ = ROFLGenerator(random_state=0).sample(len(X), out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert filled is out
    assert peak < X.nbytes / 4
    out.flush()
    assert_allclose(np.load(tmp_path / "flow.npy")[::97], X[::97], atol=1e-6)


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: y[y.columns[::-1]],
        lambda y: y.astype("Float64"),
        lambda y: y.round(8),
        lambda y: pd.DataFrame(y.to_numpy()),
        lambda y: pd.DataFrame(y.to_numpy()).iloc[:, ::-1],
        lambda y: y.to_numpy(np.float32),
        lambda y: y.to_numpy().tolist(),
        lambda y: y.to_numpy()[::-1].copy()[::-1],
        lambda y: np.broadcast_to(y.to_numpy(), y.shape),  # read-only
    ],
)
@pytest.mark.parametrize("factors", ["cartesian", "polar"])
def test_factors_in_any_container(convert, factors):
    generator = ROFLGenerator("pursuit", factors=factors, random_state=0)
    X, y = generator.sample(20)
    given = convert(y.copy())
    assert_allclose(generator.transform(given), X, atol=1e-5)
    assert_array_equal(given, convert(y))


def test_it_starts_a_pipeline_and_a_search():
    generator = ROFLGenerator("transl", n_objects=0, size=5, random_state=0)
    y = generator.sample(200)[1]
    search = GridSearchCV(
        make_pipeline(generator, Ridge()), {"roflgenerator__fov": [0.01, 45]}, cv=2
    ).fit(y, y["self_vz"])
    assert search.best_params_ == {"roflgenerator__fov": 45}
    assert list(search.best_estimator_.feature_names_in_) == list(y.columns)
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(y), search.predict(y))


def test_pandas_output_names_each_pixel(scenes):
    flow = ROFLGenerator().set_output(transform="pandas").transform(scenes[5:])
    fields = ROFLGenerator().transform(scenes[5:]).reshape(-1, 2, 17, 17)
    assert list(flow.index) == list(range(5, 30))
    assert_array_equal(flow["vy_r2_c9"], fields[:, 1, 2, 9])


@pytest.mark.parametrize("method", ["fit", "transform", "depth", "masks", "to_polar"])
@pytest.mark.parametrize(
    ("settings", "changes", "rule"),
    [
        ({}, {"fix_x": 0.5, "fix_y": -0.5}, r"misses the wall .* 1 / tan\(fov\) = 1\."),
        ({"fov": 60}, {"fix_x": 0.6}, "misses the wall .* = 0.5774"),
        ({}, {"obj0_z": 0}, "obj0_z must be positive"),
        ({}, {"self_vx": np.nan}, "NaN or inf"),
        ({}, {"obj0_vz": -np.inf}, "NaN or inf"),
        ({"category": "pursuit"}, {"obj0_x": 2}, "lies on the gaze line"),
        ({"factors": "polar"}, {"obj0_speed": -1}, "speed must not be negative"),
    ],
)
def test_impossible_factors_name_their_rows_and_rule(method, settings, changes, rule):
    generator = ROFLGenerator(**settings, random_state=0)
    y = generator.sample(10)[1]
    y.loc[[3, 7], list(changes)] = list(changes.values())
    with pytest.raises(ValueError, match=rf"rows \[3, 7\] .*{rule}"):
        getattr(generator, method)(y)


def test_a_long_list_of_rows_is_cut_short(scenes):
    with pytest.raises(ValueError, match=r"8, 9\] and 20 more"):
        ROFLGenerator().transform(scenes.assign(fix_x=1))


def test_wrong_columns(scenes):
    with pytest.raises(ValueError, match=r"Missing: \['fix_x'\]; unexpected: \['x'\]"):
        ROFLGenerator().transform(scenes.rename(columns={"fix_x": "x"}))
    with pytest.raises(ValueError, match=r"has 11 features.* expecting 17 .*obj1_vz"):
        ROFLGenerator(n_objects=2).transform(scenes.to_numpy())


@pytest.mark.parametrize(
    ("settings", "n_samples", "message"),
    [
        ({"category": "fixate-1"}, 1, "category must be one of"),
        ({"category": "obj", "n_objects": 0}, 1, "'obj' must be .* at least 1"),
        ({"n_objects": 1.5}, 1, "n_objects .* must be an integer"),
        ({"size": 2}, 1, "size must be"),
        ({"fov": 90}, 1, "fov .* below 90"),
        ({"object_radius": 0}, 1, "object_radius must be"),
        ({"object_radius": 1e-3, "size": 65}, 1, "hardly ever cover the 43 pixels"),
        ({"factors": "spherical"}, 1, "factors must be one of"),
        ({}, 0, "n_samples must be"),
        ({}, 10**9, "would need 2,153 GiB"),
    ],
)
def test_bad_settings(settings, n_samples, message):
    with pytest.raises(ValueError, match=message):
        ROFLGenerator(**settings).sample(n_samples)


@pytest.mark.parametrize(
    "out",
    [
        np.empty((4, 578)),
        np.empty((5, 578), np.float32),
        np.broadcast_to(np.float32(0), (4, 578)),
    ],
)
def test_an_unfit_out_array(out):
    with pytest.raises(ValueError, match=r"writable float32 array of shape \(4, 578\)"):
        ROFLGenerator().sample(4, out=out)
