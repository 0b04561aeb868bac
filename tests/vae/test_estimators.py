import copy
import pickle
import random

import joblib
import numpy as np
import pandas as pd
import pytest
import skorch
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from rofl_sk import CNVAETransformer, DCIScorer, ROFLGenerator
from rofl_sk.vae import AETransformer, CNAETransformer, NVAETransformer, VAETransformer
from rofl_sk.vae.training._hardware import use_threads

MODELS = [
    CNVAETransformer,
    VAETransformer,
    NVAETransformer,
    CNAETransformer,
    AETransformer,
]


def test_a_short_training_clearly_beats_an_untrained_net():
    X, y = ROFLGenerator(random_state=0).sample(8_000)

    def scores(max_epochs):
        vae = CNVAETransformer(max_epochs=max_epochs, batch_size=128, random_state=0)
        pipe = Pipeline([("vae", vae), ("ridge", RidgeCV())]).fit(X[2000:], y[2000:])
        return pipe.score(X[:2000], y[:2000]), vae.endpoint_error(X[:2000])

    (r2_before, error_before), (r2, error) = scores(0), scores(4)
    assert r2 > r2_before + 0.2
    assert error < 0.25 * error_before


@pytest.mark.parametrize("model", MODELS)
def test_every_model_encodes_decodes_and_scores(model, X, quick):
    fitted = model(**quick).set_output(transform="pandas").fit(X[:16])
    Z = fitted.transform(X)
    assert list(Z.columns) == list(fitted.get_feature_names_out())
    assert [int(name[5:].split("_")[0]) for name in Z] == list(fitted.latent_groups_)
    assert isinstance(fitted.net_, skorch.NeuralNet)
    error = np.linalg.norm((fitted.inverse_transform(Z) - X).reshape(-1, 2, 49), axis=1)
    assert fitted.endpoint_error(X) == pytest.approx(error.mean(), rel=1e-4)
    if hasattr(fitted, "beta"):
        assert fitted.score(X) == -fitted.nelbo(X)
        assert fitted.sample(3).shape == (3, 98)
    else:
        assert fitted.score(X) == pytest.approx(-error.sum(axis=1).mean(), rel=1e-4)
        assert "kl" not in fitted.history_


def test_the_published_network_trains_and_tells_the_time(X, tiny_paper, capsys):
    vae = CNVAETransformer(**tiny_paper, max_epochs=2, verbose=1)
    Z = vae.fit_transform(X[:2])
    assert "Expected time on this CPU" in capsys.readouterr().out
    assert Z.shape == (2, 9)
    assert vae.inverse_transform(Z).shape == vae.sample(2).shape == (2, 98)
    assert isinstance(vae.net_.optimizer_, torch.optim.Adamax)
    assert vae.history_["beta"].iloc[-1] == pytest.approx(0.15)


@pytest.mark.parametrize("size", [1, 2, 4, 33])
def test_the_fast_network_works_at_any_size(size, quick):
    X = np.random.default_rng(0).normal(size=(10, 2, size, size))
    vae = CNVAETransformer(**quick).fit(X)
    assert np.isfinite(vae.inverse_transform(vae.transform(X))).all()
    assert vae.sample(2).shape == (2, 2 * size * size)


def memory_mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.mark.parametrize(
    "convert",
    [
        lambda X, _: X.astype(np.float64),
        lambda X, _: X.astype(">f4"),
        lambda X, _: X[::-1].copy()[::-1],
        lambda X, _: np.asfortranarray(X),
        lambda X, _: X.reshape(-1, 2, 7, 7).copy(),
        lambda X, _: X.tolist(),
        lambda X, _: pd.DataFrame(X).add_prefix("pixel"),
        lambda X, _: torch.tensor(X, requires_grad=True),
        memory_mapped,
    ],
)
def test_any_container_gives_the_same_model(convert, X, fitted, tmp_path):
    given = convert(X, tmp_path)
    vae = clone(fitted).fit(given)
    assert_array_equal(vae.transform(given), fitted.transform(X))
    assert vae.n_features_in_ == 98
    after = given.detach() if isinstance(given, torch.Tensor) else given
    assert_array_equal(np.reshape(np.asarray(after), X.shape), X)


def test_integers_are_accepted(X, fitted):
    whole = (10 * X).astype(np.int16)
    assert_array_equal(fitted.transform(whole), fitted.transform(whole.astype(float)))


def test_reordered_columns_are_refused(X, quick):
    frame = pd.DataFrame(X).add_prefix("pixel")
    with pytest.raises(ValueError, match="feature names"):
        CNVAETransformer(**quick).fit(frame).transform(frame.iloc[:, ::-1])


def test_factors_and_earlier_fits_play_no_part(X, fitted):
    vae = clone(fitted).fit(np.ones((4, 50))).fit(X, np.arange(len(X)))
    assert_array_equal(vae.transform(X), fitted.transform(X))


def test_the_seed_matters(X, fitted):
    other = clone(fitted).set_params(random_state=1).fit(X)
    assert not np.allclose(other.transform(X), fitted.transform(X))


@pytest.mark.parametrize("random_state", [0, None])
@use_threads(2)  # not the one that the fast network takes
def test_global_state_is_untouched(random_state, X, quick):
    def state():
        numpy = np.random.get_state()  # noqa: NPY002
        torch_state = torch.get_rng_state().tolist()
        threads = torch.get_num_threads()
        return pickle.dumps((numpy, torch_state, random.getstate(), threads))

    before = state()
    vae = CNVAETransformer(**quick | {"random_state": random_state}).fit(X)
    vae.sample(2), vae.score(X)
    assert state() == before


def test_set_params_leaves_the_learned_state_and_the_score_alone(X, fitted):
    vae = copy.deepcopy(fitted).set_params(beta=9, lr=1, architecture="paper")
    assert_array_equal(vae.transform(X), fitted.transform(X))
    assert vae.score(X) == fitted.score(X)


@pytest.mark.parametrize(
    "use",
    [
        lambda vae, X: vae.transform(X),
        lambda vae, X: vae.inverse_transform(X),
        lambda vae, X: vae.sample(),
        lambda vae, X: vae.score(X),
        lambda vae, X: vae.traverse(X, 0, [0]),
        lambda vae, X: vae.save("never-written"),
    ],
)
def test_a_clone_is_not_fitted(use, X, fitted):
    with pytest.raises(NotFittedError):
        use(clone(fitted), X)


@pytest.mark.parametrize("model", [CNVAETransformer, NVAETransformer])
def test_copies_give_the_same_latents(model, X, quick, tmp_path):
    vae = model(**quick, verbose=1).fit(X[:16])
    joblib.dump(vae, tmp_path / "vae")
    copies = (
        copy.deepcopy(vae),
        pickle.loads(pickle.dumps(vae)),
        joblib.load(tmp_path / "vae"),
    )
    for other in copies:
        assert_array_equal(other.transform(X), vae.transform(X))


@pytest.mark.parametrize("n", [1, 4, 17])
def test_few_rows_train(n, X, quick):
    vae = CNVAETransformer(**quick | {"batch_size": 16}).fit(X[:n])
    assert np.isfinite(vae.transform(X)).all()


def test_latents_do_not_depend_on_the_batch(X, fitted):
    alone = np.vstack([fitted.transform(row[None]) for row in X])
    assert_allclose(alone, fitted.transform(X), atol=1e-3)


@pytest.mark.parametrize("model", [CNVAETransformer, NVAETransformer])
@pytest.mark.parametrize("factor", [0, 1e-6, 1e6])
def test_extreme_scales_give_finite_results(model, factor, X, quick):
    vae = model(**quick).fit(X[:16] * factor)
    assert np.isfinite(vae.transform(X * factor)).all()
    assert np.isfinite(vae.history_["loss"]).all()


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e300, "1e.300")]
)
def test_bad_values_are_refused_by_row(value, message, X, fitted):
    bad = X.astype(float)
    bad[41, 3] = value
    for use in (clone(fitted).fit, fitted.transform):
        with pytest.raises(ValueError, match=f"{message} in row 41"):
            use(bad)


@pytest.mark.parametrize("shape", [(3, 162), (3, 2, 9, 9), (3, 7, 7, 2), (3, 98, 1)])
def test_a_wrong_shape_is_named_beside_the_right_one(shape, fitted):
    with pytest.raises(ValueError, match=r"\(n, 2, 7, 7\)") as error:
        fitted.transform(np.zeros(shape))
    assert str(shape) in str(error.value)


@pytest.mark.parametrize(
    "setting",
    [
        {"beta": -1},
        {"beta": np.nan},
        {"architecture": "slow"},
        {"max_epochs": 1.5},
        {"max_time": 0},
        {"batch_size": 0},
        {"lr": "fast"},
        {"device": "gpu"},
        {"device": "cuda:99"},
        {"precision": "half"},
        {"compile": "yes"},
        {"distributed": True},
    ],
    ids=str,
)
def test_bad_settings_are_named(setting, X):
    with pytest.raises(ValueError, match=next(iter(setting))):
        CNVAETransformer(**setting).fit(X)


def test_work_past_the_memory_limit_is_refused_at_once(fitted):
    with pytest.raises(ValueError, match="GiB of memory"):
        fitted.sample(10**12)
    with pytest.raises(ValueError, match="GiB of memory"):
        CNVAETransformer(architecture="paper").fit(
            np.zeros((1, 2, 2049, 2049), np.int8)
        )


def test_temperature_scales_the_spread_of_samples(fitted):
    spreads = [fitted.sample(200, t).std(axis=0).mean() for t in (0, 0.5, 1)]
    assert spreads[0] < 1e-6 < spreads[1] < 0.7 * spreads[2]
    assert_array_equal(fitted.sample(2), fitted.sample(2))
    assert not np.allclose(fitted.sample(2), fitted.sample(2, random_state=1))


@pytest.mark.parametrize("model", [CNVAETransformer, VAETransformer, NVAETransformer])
def test_a_traversal_passes_through_the_reconstruction(model, X, quick):
    vae = model(**quick).fit(X[:16])
    Z = vae.transform(X[:1])
    frames = vae.traverse(X[:1], "group0_z0", [Z[0, 0], Z[0, 0] + 3])
    assert_allclose(frames[:, 0], vae.inverse_transform(Z), atol=1e-5)
    assert not np.allclose(frames[:, 1], frames[:, 0], atol=1e-5)


def test_transform_fills_a_memory_mapped_array(X, fitted, tmp_path):
    out = np.lib.format.open_memmap(tmp_path / "Z.npy", "w+", np.float32, (96, 320))
    assert fitted.transform(X, out=out) is out
    assert_array_equal(out, fitted.transform(X))


@pytest.mark.parametrize("scoring", [None, DCIScorer()])
def test_a_parallel_search_equals_the_serial_one(scoring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = ROFLGenerator(random_state=0).sample(200)
    pipe = Pipeline(
        [("vae", CNVAETransformer(max_epochs=2, device="cpu", random_state=0))]
    )

    def scores(n_jobs):
        grid = {"vae__beta": [0.1, 1.0]}
        search = GridSearchCV(
            pipe, grid, scoring=scoring, cv=2, refit=False, n_jobs=n_jobs
        )
        return search.fit(X, y if scoring else None).cv_results_["mean_test_score"]

    serial = scores(1)
    assert serial[0] != serial[1]
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert_allclose(scores(2), serial, rtol=1e-5)
    assert not list(tmp_path.iterdir())


def test_mixed_column_names_are_refused_before_training(X):
    frame = pd.DataFrame(X).rename(columns={0: "first"})
    with pytest.raises(TypeError, match="string names"):
        CNVAETransformer(max_epochs=10**9).fit(frame)
