"""Input as labs have it: other units, containers, labels and orders of columns."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk._fields.names import pixel_names
from rofl_sk.flow import HeadingFlow, UniformMotion
from rofl_sk.vae import CNAETransformer, Network, Poisson

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture(scope="module")
def shipped():
    return CNVAETransformer.from_pretrained("fixate-1")


@pytest.fixture(scope="module")
def scenes():
    return ROFLGenerator(random_state=0).sample(60)


@pytest.mark.parametrize("seed", range(4))
def test_the_order_of_labelled_columns_plays_no_part(seed, X, fitted, tmp_path):
    rng = np.random.default_rng(seed)
    labels = np.arange(98) + 1 if seed % 2 else pixel_names(7)
    dtype = ["float32", "float64", "Float64", object][seed]
    table = pd.DataFrame(X, columns=labels).astype(dtype)
    first, second = (table.iloc[:, rng.permutation(98)] for _ in range(2))
    vae = clone(fitted).fit(first if labels.dtype == object else table)
    vae.save(tmp_path / "model")
    for model in (vae, CNVAETransformer.load(tmp_path / "model")):
        assert_array_equal(model.transform(second), fitted.transform(X))
    assert_array_equal(
        vae.partial_fit(second).transform(table),
        deepcopy(fitted).partial_fit(X).transform(X),
    )


def test_a_shipped_model_takes_sorted_columns(shipped, scenes):
    table = pd.DataFrame(scenes[0], columns=pixel_names(17)).sort_index(axis=1)
    assert_array_equal(shipped.transform(table), shipped.transform(scenes[0]))
    assert shipped.score(table) == shipped.score(scenes[0])


def test_latents_are_matched_by_name(X, fitted):
    Z = pd.DataFrame(fitted.transform(X), columns=fitted.get_feature_names_out())
    assert_array_equal(
        fitted.inverse_transform(Z.sort_index(axis=1)),
        fitted.inverse_transform(Z.to_numpy()),
    )


def test_masked_values_are_refused(X, fitted):
    def masked(values):
        return np.ma.masked_equal(values, values.flat[3])

    for use in (
        lambda: clone(fitted).fit(masked(X)),
        lambda: fitted.transform(list(masked(X))),
        lambda: fitted.inverse_transform(masked(fitted.transform(X))),
        lambda: fitted.traverse(X, 0, masked(np.arange(5))),
    ):
        with pytest.raises(ValueError, match="masked"):
            use()


def test_narrow_integers_count_as_pythons(X, fitted):
    narrow = {"batch_size": np.uint8(32), "max_epochs": np.int8(2)}
    vae = clone(fitted).set_params(**narrow).fit(X)
    assert_array_equal(vae.sample(np.uint8(200)), fitted.sample(200))


@pytest.mark.parametrize("factor", [1 / 64, 64])
def test_the_fast_network_is_the_same_in_any_units(factor, X, quick):
    """Training differs only by the clipping and the optimiser's epsilon."""
    vae = CNVAETransformer(**quick | {"max_epochs": 0})
    Z = vae.fit_transform(X)
    assert_allclose(vae.fit_transform(X * factor), Z, atol=1e-4)


@pytest.mark.parametrize(
    ("factor", "low", "high"), [(1 / 60, 40, 90), (57, 0.01, 0.03)]
)
def test_units_that_do_not_suit_the_default_beta_are_reported(
    factor, low, high, X, fitted, quick
):
    with pytest.warns(UserWarning, match="default beta") as caught:
        clone(fitted).fit(X * factor)
    assert low < float(str(caught[0].message).split("X by ")[1].split()[0]) < high
    CNVAETransformer(0.3 * factor, **quick).fit(X * factor)
    CNAETransformer(**quick).fit(X * factor)


def test_a_fit_that_ends_with_no_active_latent_says_so(X):
    vae = CNVAETransformer(1e3, max_epochs=20, batch_size=48, lr=0.03, random_state=0)
    with pytest.warns(ConvergenceWarning, match="No latent is active"):
        vae.fit(X)


class FaintSpikes(Network):
    """Each latent has a KL of 0.02 nats."""

    distribution = Poisson

    def __init__(self, size, n_latents):
        super().__init__()
        self.size, self.group_sizes = size, [n_latents]
        self.decoder = torch.nn.Linear(n_latents, 2 * size**2)

    def encode(self, flow):
        return Poisson(flow.new_full(self.group_sizes, 0.2))

    def descend(self, trace, evidence=None):
        return trace.draw(self.group_sizes[0], None, evidence)

    def render(self, state):
        return self.decoder(state).view(-1, 2, self.size, self.size)


def test_a_sparse_code_is_collapsed_only_if_its_total_kl_is_small(X):
    vae = CNVAETransformer(architecture=FaintSpikes, max_epochs=10, random_state=0)
    vae.set_params(architecture_params={"n_latents": 200}).fit(X)
    assert vae.latent_kl_.max() < 0.1 < 1 < vae.latent_kl_.sum()
    with pytest.warns(ConvergenceWarning, match="posterior collapse"):
        vae.set_params(architecture_params={"n_latents": 20}).fit(X)


def test_frames_may_be_a_table_of_named_pixels():
    model = CNVAETransformer.from_pretrained("local")
    stimulus = HeadingFlow((9, 14)).set_output(transform="pandas")
    table = stimulus.fit_transform([[10, 20], [-30, 5]])
    expected = model.transform_frames(table.to_numpy().reshape(2, 2, 9, 14))
    assert_array_equal(model.transform_frames(table.iloc[:, ::-1]), expected)
    with pytest.raises(ValueError, match=r"reshape\(-1, 2, height, width\)"):
        model.transform_frames(table.to_numpy())


@pytest.mark.parametrize(
    ("factor", "message"), [(57.3, "times as fast"), (1 / 30, "times slower")]
)
def test_other_units_than_those_of_training_are_reported(
    factor, message, shipped, scenes, X, fitted
):
    old = CNVAETransformer.load(FORMAT_1 / "CNVAETransformer.safetensors")
    old_X = np.resize(np.load(FORMAT_1 / "expected.npz")["X"], (40, old.n_features_in_))
    for model, flow in ((shipped, scenes[0]), (fitted, X), (old, old_X)):
        if model is old:  # its file gives only rough bounds on the speed
            factor **= 1.5
        model.transform(flow)
        for use in (model.transform, model.score):
            with pytest.warns(UserWarning, match=f"{message}.*np.radians"):
                use(flow * factor)


def test_a_stimulus_in_degrees_is_reported_and_in_radians_is_not(shipped):
    for speed in (2, 8, 32):
        conditions = [[direction, speed] for direction in range(0, 360, 10)]
        stimuli = UniformMotion(diameter=20.0, scale=np.pi / 180).fit_transform(
            conditions
        )
        shipped.transform(stimuli)
        if speed > 2:
            with pytest.warns(UserWarning, match="times as fast"):
                shipped.transform(np.degrees(stimuli))
    shipped.transform(HeadingFlow().fit_transform([[0, 0], [90, 0]]))


@pytest.mark.parametrize("category", ["fixate", "transl", "pursuit", "obj"])
def test_sound_data_raise_no_alarm(category, shipped, quick):
    X, _ = ROFLGenerator(category=category, random_state=1).sample(300)
    speeds = np.abs(X).max(axis=1)
    mostly_still = X * (np.arange(300) % 20 == 0)[:, None]
    for flow in (X, X[[speeds.argmin()]], X[[speeds.argmax()]], 0 * X, mostly_still):
        assert np.isfinite(shipped.transform(flow)).all()
    CNVAETransformer(**quick | {"max_epochs": 1}).fit(X[:64])


def test_refitting_a_shipped_model_says_that_its_weights_are_lost(scenes):
    def shipped():
        return CNVAETransformer.from_pretrained().set_params(max_epochs=0)

    for refit in (
        make_pipeline(shipped(), Ridge()).fit,
        GridSearchCV(make_pipeline(shipped(), Ridge()), {}, cv=2, refit=False).fit,
        clone(clone(shipped())).partial_fit,
    ):
        with pytest.warns(UserWarning, match="FrozenEstimator"):
            refit(*scenes)
    frozen = clone(make_pipeline(FrozenEstimator(shipped()), Ridge())).fit(*scenes)
    assert_array_equal(frozen[0].transform(scenes[0]), shipped().transform(scenes[0]))
    shipped().partial_fit(scenes[0])
