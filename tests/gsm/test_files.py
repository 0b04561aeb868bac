import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from rofl_sk import gsm
from rofl_sk._storage import save_model
from rofl_sk.gsm import GSMMixture, V1Transformer
from training.gsm import fit_models

KINDS = ["binary", "flexible", "shared", "none"]
PATCHES = np.random.default_rng(0).random((200, 441))


@pytest.mark.parametrize("surround", KINDS)
def test_a_saved_model_keeps_its_filters(surround, tmp_path):
    table = pd.DataFrame(PATCHES).add_prefix("pixel_")
    v1 = V1Transformer(surround, wavelength=6, n_phases=1, tol=0.1, random_state=0)
    expected = v1.fit_transform(table)
    v1.set_params(wavelength=4, n_phases=2, surround="none").save(tmp_path / "v1")
    loaded = V1Transformer.load(tmp_path / "v1")
    assert loaded.get_params() == v1.get_params()
    assert_array_equal(loaded.transform(table), expected)
    assert_array_equal(loaded.respond(PATCHES, [10]), v1.respond(PATCHES, [10]))
    with pytest.raises(ValueError, match="holds a V1Transformer, not a GSMMixture"):
        GSMMixture.load(tmp_path / "v1")


@pytest.mark.parametrize("name", ["photographs", *(f"v1_{kind}" for kind in KINDS)])
def test_a_shipped_file_notices_its_last_bit_changing(name, tmp_path):
    load = (GSMMixture if name == "photographs" else V1Transformer).load
    path = Path(gsm.__file__).with_name(f"{name}.safetensors")
    load(path)
    content = bytearray(path.read_bytes())
    content[-8] ^= 1
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match="checksum"):
        load(tmp_path / name)


def test_zeroed_bytes_are_noticed_in_format_1_which_has_no_checksum(tmp_path):
    content = Path(__file__).with_name("format_1.safetensors").read_bytes()
    (tmp_path / "gsm").write_bytes(content[:-64] + bytes(64))
    with pytest.raises(ValueError, match="damaged"):
        GSMMixture.load(tmp_path / "gsm")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("kind", [GSMMixture, V1Transformer])
def test_a_pipeline_does_not_refit_a_shipped_model_in_silence(kind):
    model = kind.from_pretrained().set_params(tol=100)
    X, y = PATCHES[:, : model.n_features_in_], PATCHES[:, 0]
    expected = model.transform(X)
    frozen = make_pipeline(FrozenEstimator(model), Ridge()).fit(X, y)
    assert_array_equal(frozen[0].transform(X), expected)
    for step in (clone(model), model):
        with pytest.warns(UserWarning, match="FrozenEstimator"):
            make_pipeline(step, Ridge()).fit(X, y)
    model.fit(X)  # it is the user's own model now


def test_the_shipped_models_are_what_their_command_fits():
    models = fit_models()
    again, shipped = models.pop("photographs"), GSMMixture.from_pretrained()
    assert again.get_params() == shipped.get_params()
    R, _ = shipped.sample(200)
    assert_allclose(again.score_samples(R), shipped.score_samples(R), atol=0.01)
    for kind in KINDS:
        again, shipped = models[f"v1_{kind}"], V1Transformer.from_pretrained(kind)
        assert again.get_params() == shipped.get_params()
        patches = PATCHES.reshape(-1, 21, 21)
        assert_allclose(again.transform(patches), shipped.transform(patches), rtol=0.01)


def test_a_sound_file_with_an_unknown_parameter_is_not_called_damaged(tmp_path):
    header, arrays = {"parameters": {"novelty": 1}}, {"weights": np.ones(1)}
    save_model(tmp_path / "gsm", "GSMMixture", 2, header, arrays)
    with pytest.raises(ValueError, match=r"cannot be read as a GSMMixture .*novelty"):
        GSMMixture.load(tmp_path / "gsm")


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_the_filters_own_columns_may_come_in_any_order():
    table = (
        gsm.CenterSurroundFilters()
        .set_output(transform="pandas")
        .fit_transform(PATCHES)
    )
    R, in_sorted_order = table.to_numpy(), table.sort_index(axis=1)
    shipped = GSMMixture.from_pretrained()
    assert_allclose(shipped.transform(in_sorted_order), shipped.transform(R))
    names = shipped.get_feature_names_out(in_sorted_order.columns)
    assert list(names) == list(table.columns[:8])
    assert_allclose(gsm.equalize_contrast(in_sorted_order), gsm.equalize_contrast(R))
    model = GSMMixture(symmetry="rotation", tol=100, random_state=0)
    expected = clone(model).fit(R).score_samples(R)
    assert_allclose(
        model.fit(in_sorted_order).score_samples(table.iloc[:, ::-1]), expected
    )


FORMAT_2 = Path(__file__).with_name("format_2")
SEEN = np.random.RandomState(0).random_sample((6, 21, 21))


def test_files_of_format_2_give_what_they_gave_when_saved():
    expected = np.load(FORMAT_2 / "expected.npz")
    mixture = GSMMixture.load(FORMAT_2 / "GSMMixture.safetensors")
    R = gsm.CenterSurroundFilters(1, wavelength=4.5).fit_transform(SEEN)
    assert_allclose(mixture.transform(R), expected["estimates"])
    assert_allclose(mixture.score_samples(R), expected["log_likelihood"])
    for kind in KINDS:
        v1 = V1Transformer.load(FORMAT_2 / f"V1Transformer_{kind}.safetensors")
        assert_allclose(v1.respond(SEEN, [0, 45, 100]), expected[kind])
        assert_allclose(v1.coassignment(SEEN), expected[f"{kind}_coassignment"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickles_of_that_release_still_respond():
    expected = np.load(FORMAT_2 / "expected.npz")
    models = pickle.loads((FORMAT_2 / "models.pickle").read_bytes())
    assert_allclose(models["neurons"].respond(SEEN), expected["neurons"])
    assert_allclose(models["regressor"].predict(SEEN), expected["rates"])
    assert clone(models["regressor"]).get_params()["model__surround"] == "binary"
