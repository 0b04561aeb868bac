import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter
from sklearn.exceptions import UndefinedMetricWarning

from rofl_sk.metrics import score_fixations

# AUC_per_image (uniform and shuffled), NSSs, and CCs against a FixationMap with
# kernel_size=3, from pysaliency 0.2.22.
PYSALIENCY = [
    [0.612416667, 0.471774194, 0.379710299, 0.454872618],
    [0.631345238, 0.532218845, 0.446228751, 0.652386714],
    [0.631967078, 0.515824916, 0.466153026, 0.586263113],
]


@pytest.fixture
def viewings():
    """Maps of two sizes, with ties."""
    rng, shapes = np.random.RandomState(0), [(30, 40), (30, 40), (45, 25)]
    maps = [rng.random_sample(shape).cumsum(1).round() for shape in shapes]
    image = np.repeat([0, 1, 2], [20, 35, 27])
    y, x = (np.array(shapes)[image] * rng.random_sample((82, 2)) ** [1, 0.5]).T
    return maps, pd.DataFrame({"y": y, "image": image, "x": x})


@pytest.mark.filterwarnings("error")
def test_the_scores_are_pysaliencys(viewings):
    maps, table = viewings
    assert_allclose(score_fixations(maps, table, blur=3), PYSALIENCY, atol=1e-8)
    backwards = pd.Series(maps)[::-1]
    assert_allclose(score_fixations(backwards, table, blur=3), PYSALIENCY[::-1])
    named = dict(zip("cba", maps[::-1], strict=True))
    table = table.assign(image=np.array([*"abc"])[table["image"]], x=table.x + 1)
    scores = score_fixations(named, table.assign(y=table.y + 1), blur=3, first_pixel=1)
    assert_allclose(scores.loc[[*"abc"]], PYSALIENCY, atol=1e-8)


@pytest.mark.filterwarnings("error")
def test_a_single_map(viewings):
    maps, table = viewings
    alone = score_fixations(maps[0], table[["x", "y"]][:20].to_numpy(), blur=3)
    assert_allclose(alone.iloc[0], np.multiply(PYSALIENCY[0], [1, np.nan, 1, 1]))
    both = score_fixations(maps[:2], table[:55])
    assert_allclose(score_fixations({1: maps[1]}, table[:55]), both[1:])


def test_chance_the_truth_and_a_central_bias():
    rng = np.random.default_rng(0)
    x, y = rng.normal(50, 10, (2, 4000))
    table = pd.DataFrame({"image": np.arange(4000) % 20, "x": x, "y": y})
    noise = score_fixations(rng.random((20, 100, 100)), table)
    assert_allclose(noise.mean(), [0.5, 0.5, 0, 0], atol=0.04)
    assert_allclose(score_fixations(np.ones((100, 100)), table), [[0.5, 0.5, 0, 0]])
    middle = -np.hypot(*(np.indices((100, 100)) - 50))
    auc, shuffled, *_ = score_fixations([middle] * 20, table).mean()
    assert (auc > 0.9, shuffled) == (True, pytest.approx(0.5, abs=0.01))
    truth = gaussian_filter(np.histogram2d(y, x, [range(101)] * 2)[0], 3.5)
    assert score_fixations(truth, np.c_[x, y])["cc"][0] == pytest.approx(1)


def test_what_cannot_be_scored_is_named(viewings):
    maps, table = viewings
    with pytest.warns(UndefinedMetricWarning, match="score NaN: 2"):
        assert score_fixations(maps, table[:55]).loc[2].isna().all()
    with pytest.warns(UserWarning, match="1 of 83 fixations lie outside"):
        scores = score_fixations(
            maps, pd.concat([table, table[:1] - [99, 0, 0]]), blur=3
        )
    assert_allclose(scores, PYSALIENCY, atol=1e-8)
    for given, fixations, message in [
        (maps, table[["x", "y"]], "columns image, x, y"),
        (maps, table.astype({"image": str}), "labels as its keys"),
        ({0: maps[0], 2: maps[2]}, table, "differ in size"),
        (maps, table.assign(x=np.nan), "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            score_fixations(given, fixations)
