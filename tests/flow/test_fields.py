"""Fields that are not square."""

import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from rofl_sk import plotting
from rofl_sk.baselines import MSTdNMF, MTPopulation, RandomFeatures
from rofl_sk.datasets import simulate_mt_neurons
from rofl_sk.flow import (
    DenseFlowWindow,
    HeadingFlow,
    Hyperflow,
    UniformMotion,
    VideoFlow,
    motion_tuning,
    preferred_flow,
    receptive_fields,
)

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
PARAMETERS = rng.normal(size=(20, 6))
TEXTURE = gaussian_filter(rng.random((140, 140)), 1.5, mode="wrap")
MAKERS = [
    (Hyperflow(diameter=25, scale=1), PARAMETERS),
    (UniformMotion(diameter=12), [[30, 8]]),
    (HeadingFlow(fov=15), [[20, 10]]),
    (DenseFlowWindow(origin=(1, 0), pixels_per_degree=3), rng.random((2, 140, 140, 2))),
    (VideoFlow(pixels_per_degree=3, verbose=0), [TEXTURE, np.roll(TEXTURE, 2, 1)]),
]


def table(size):
    stimulus = Hyperflow(size, scale=0.01).set_output(transform="pandas")
    with warnings.catch_warnings(action="ignore"):  # of a size that passes for square
        return stimulus.fit_transform(PARAMETERS)


@pytest.mark.parametrize(("maker", "X"), MAKERS)
def test_a_wide_or_a_tall_field_is_a_part_of_the_square_one(maker, X):
    square = clone(maker).set_params(size=9).fit_transform(X).reshape(-1, 2, 9, 9)
    wide = clone(maker).set_params(size=(5, 9)).fit(X)
    assert_allclose(
        wide.transform(X).reshape(-1, 2, 5, 9), square[:, :, 2:7], atol=1e-6
    )
    assert wide.get_feature_names_out()[-1] == "vy_r4_c8"
    tall = clone(maker).set_params(size=np.uint8([9, 5]), fov=7.5).fit_transform(X)
    assert_allclose(tall.reshape(-1, 2, 9, 5), square[..., 2:7], atol=1e-6)


@pytest.mark.parametrize(("maker", "X"), MAKERS)
def test_sizes_that_are_bad_or_that_pass_for_square(maker, X):
    for size in (3, 4, 5), (5, 1), (5.5, 7), (33, 3), "wide":
        with pytest.raises(ValueError, match="size"):
            clone(maker).set_params(size=size).fit_transform(X)
    with pytest.warns(UserWarning, match=r"taken for it.*reshape\(-1, 2, 4, 9\)"):
        clone(maker).set_params(size=(4, 9)).fit_transform(X)


@pytest.mark.parametrize(
    "model",
    [MTPopulation(), MSTdNMF(3, random_state=0), RandomFeatures(random_state=0)],
)
def test_the_baselines_take_rows_fields_and_tables(model):
    named = table((3, 5))
    rows = named.to_numpy()
    expected, fields = clone(model).fit_transform(rows), rows.reshape(-1, 2, 3, 5)
    assert_array_equal(clone(model).fit_transform(named.iloc[:, ::-1]), expected)
    fitted = clone(model).fit(fields)
    assert_array_equal(fitted.transform(rows), expected)
    with pytest.raises(ValueError, match=r"\(5, 3\).*fitted on \(3, 5\)"):
        fitted.transform(fields.swapaxes(2, 3))


def test_mt_units_are_named_after_their_own_pixels():
    pipe = make_pipeline(Hyperflow((3, 5), scale=0.01), MTPopulation()).fit(PARAMETERS)
    assert pipe.get_feature_names_out()[-1].endswith("_r2_c4")
    assert pipe[1].get_feature_names_out()[-1].endswith("_p14")
    named = table((4, 9))
    for X in named, named.to_numpy().reshape(-1, 2, 4, 9):
        assert MTPopulation().fit(X).get_feature_names_out()[-1].endswith("_r3_c8")


def test_the_probes_keep_the_shape():
    named = table((3, 5))
    model = PCA(2).fit(named.iloc[:, ::-1])
    weights = model.components_[:, ::-1].reshape(2, 2, 3, 5)
    expected = np.linalg.norm(weights, axis=1)
    assert_allclose(receptive_fields(model, named[:2]), expected, atol=1e-3)
    assert preferred_flow(model, named, 0).shape == (2, 3, 5)
    assert motion_tuning(model).responses.shape == (24, 7, 2)


@pytest.mark.parametrize("size", [(3, 5), (4, 9)])
def test_the_plots_keep_the_shape(size):
    named, (rows, columns) = table(size), size
    fields = named.to_numpy().reshape(-1, 2, *size)
    axes = Figure().subplots(1, 5)
    image = plotting.plot_flow(fields[0], fov=15, ax=axes[0]).images[0]
    spacing = 30 / (columns - 1)
    assert_allclose(image.get_extent()[1::2], spacing / 2 * np.array([columns, rows]))
    same = plotting.plot_flow(named.iloc[0, ::-1], ax=axes[1]).images[0]
    assert_array_equal(same.get_array(), image.get_array())
    assert (
        rows * columns
        == plotting.plot_flow_arrows(fields[0], ax=axes[2]).collections[0].N
    )
    grid = plotting.plot_samples(named[:6], n_columns=3, ax=axes[3]).images[0]
    assert grid.get_array().shape == (2 * rows + 1, 3 * columns + 2, 3)
    assert_allclose(grid.get_array()[:rows, :columns], image.get_array()[::-1])
    ax = plotting.plot_reconstructions(fields[:2], named[:2], ax=axes[4])
    assert_allclose(np.diff(ax.get_yticks()), rows + 1)


def test_what_needs_a_shape_or_a_square_refuses_the_rest():
    with pytest.raises(ValueError, match=r"does not say their shape.*reshape"):
        plotting.plot_flow(table((3, 5)).to_numpy()[0])
    with pytest.raises(ValueError, match="Only square"):
        simulate_mt_neurons(table((4, 9)))


def test_the_vaes_refuse_them():
    pytest.importorskip("torch")
    from rofl_sk import CNVAETransformer

    named, twin = table((17, 33)), table((4, 9))
    shipped = CNVAETransformer.from_pretrained("fixate-1")
    for X in named, named.to_numpy(), named.to_numpy().reshape(-1, 2, 17, 33):
        with pytest.raises(ValueError, match="fields of size 17"):
            shipped.transform(X)
    for X in named, twin, twin.to_numpy().reshape(-1, 2, 4, 9):
        with pytest.raises(ValueError, match="square"):
            CNVAETransformer(max_epochs=1).fit(X)
