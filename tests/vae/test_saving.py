import errno
import os
import pickle
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from skorch.callbacks import Callback

from rofl_sk import CNVAETransformer, DCIScorer, ROFLGenerator, vae
from rofl_sk._storage import load_model, save_model
from rofl_sk.vae.networks import read_blueprint

FIXTURES = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("name", [n for n in vae.__all__ if "Transformer" in n])
def test_a_saved_model_comes_back_whole(name, X, quick, tmp_path):
    frame = pd.DataFrame(X).add_prefix("π")
    model = getattr(vae, name)(**quick, lr=np.float32(0.01)).fit(frame)
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(loaded.feature_names_in_, model.feature_names_in_)
    assert_array_equal(loaded.transform(frame), model.transform(frame))
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    assert len(loaded.partial_fit(frame).history_) == 3


def test_settings_changed_after_the_fit_do_not_spoil_the_file(X, fitted, tmp_path):
    model = clone(fitted).fit(X)
    model.set_params(architecture="paper", callbacks=[Callback()], checkpoint_dir="a")
    model.set_params(device="cuda:7").save(tmp_path / "model")
    loaded = CNVAETransformer.load(tmp_path / "model")
    assert loaded.device == "auto"
    assert loaded.callbacks is loaded.checkpoint_dir is None
    assert_array_equal(loaded.transform(X), fitted.transform(X))


@pytest.mark.parametrize(
    "name", ["CNVAETransformer", "VAETransformer", "NVAETransformer"]
)
def test_files_of_format_1_still_open(name):
    """These files stay as they are: every later release must open them."""
    expected = np.load(FIXTURES / "expected.npz")
    model = getattr(vae, name).load(FIXTURES / f"{name}.safetensors")
    Z = model.transform(expected["X"])
    assert_allclose(Z, expected[f"{name}_latents"], atol=1e-3)
    assert_allclose(model.inverse_transform(Z), expected[f"{name}_flow"], atol=1e-3)
    assert (model.beta, len(model.history_)) == (0.5, 5)


@pytest.mark.parametrize("seed", range(8))
def test_a_cut_off_file_is_refused(seed, fitted, tmp_path):
    path = tmp_path / "model"
    fitted.save(path)
    size = path.stat().st_size
    os.truncate(path, int(size ** np.random.default_rng(seed).random()) - 1)
    with pytest.raises(ValueError, match="cut off"):
        CNVAETransformer.load(path)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("load ran code from the file",)


def test_foreign_files_are_refused(fitted, tmp_path):
    path = tmp_path / "model"
    for content in pickle.dumps(Trap()), safetensors.numpy.save({"w": np.ones(3)}):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not saved by rofl_sk"):
            CNVAETransformer.load(path)
    fitted.save(path)
    with pytest.raises(ValueError, match="holds a CNVAETransformer, not a VAET"):
        vae.VAETransformer.load(path)


def test_newer_and_incomplete_files_are_refused(fitted, tmp_path):
    path, kind = tmp_path / "model", "CNVAETransformer"
    fitted.save(path)
    state, arrays = load_model(path, kind, 2)
    save_model(path, kind, 3, state, arrays)
    with pytest.raises(ValueError, match="format version 3"):
        CNVAETransformer.load(path)
    del arrays["weights/mask.weight"]
    save_model(path, kind, 2, state, arrays)
    with pytest.raises(ValueError, match="is damaged"):
        CNVAETransformer.load(path)


def test_a_full_disk_leaves_the_earlier_file_whole(fitted, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "model").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        fitted.save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_the_shipped_model_reaches_the_published_r2():
    X, y = ROFLGenerator(random_state=7).sample(12_000)
    model = CNVAETransformer.from_pretrained("fixate-1")
    Z = model.transform(X)
    assert DCIScorer().fit(Z[2000:], y[2000:]).score(Z[:2000], y[:2000]) > 0.898
    assert model.endpoint_error(X[:2000]) < 0.01
    with pytest.raises(ValueError, match="fixate-1"):
        CNVAETransformer.from_pretrained("fixate-9")


@pytest.mark.parametrize(
    "key",
    ["hierarchical-paper", "hierarchical-separable", "flat-paper", "spatial-paper"],
)
def test_networks_too_large_for_a_fixture_keep_their_format_1_layout(key):
    latents, architecture = key.split("-")
    saved = {"latents": latents, "architecture": architecture, "size": 17}
    with torch.device("meta"):
        weights = read_blueprint(saved, None).build(0).state_dict()
    layout = repr(sorted((name, tuple(w.shape)) for name, w in weights.items()))
    assert zlib.crc32(layout.encode()) == np.load(FIXTURES / "expected.npz")[key]
