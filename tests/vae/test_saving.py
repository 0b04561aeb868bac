import errno
import json
import os
import pickle
import zlib
from contextlib import suppress
from functools import reduce
from operator import getitem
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
    model = getattr(vae, name)(**quick, lr=np.float32(0.01)).fit(frame[:16])
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() - {"_is_pretrained"} == vars(model).keys()
    assert_array_equal(loaded.feature_names_in_, model.feature_names_in_)
    assert_array_equal(loaded.transform(frame), model.transform(frame))
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    assert len(loaded.partial_fit(frame[:16]).history_) == 3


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


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickle_from_the_time_of_format_1_still_opens():
    """It lacks `history_`, which only the same version of pandas is sure to open."""
    expected = np.load(FIXTURES / "expected.npz")
    model = pickle.loads((FIXTURES / "VAETransformer.pickle").read_bytes())
    model = pickle.loads(pickle.dumps(model))
    X, Z = expected["X"], expected["VAETransformer_latents"]
    assert_allclose(model.transform(X), Z, atol=1e-3)
    assert (clone(model).beta, len(model.partial_fit(X).history_)) == (0.5, 6)


def test_a_file_of_format_2_still_opens():
    model = CNVAETransformer.load(FIXTURES.with_name("format_2") / "model.safetensors")
    expected = np.load(FIXTURES.with_name("format_2") / "expected.npz")
    X = pd.DataFrame(expected["X"], columns=np.arange(18) + 1).iloc[:, ::-1]
    assert_allclose(model.transform(X), expected["latents"], atol=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_a_cut_off_file_is_refused(seed, fitted, tmp_path):
    path = tmp_path / "model"
    fitted.save(path)
    size = path.stat().st_size
    os.truncate(path, int(size ** np.random.default_rng(seed).random()) - 1)
    with pytest.raises(ValueError, match="cut off"):
        CNVAETransformer.load(path)


def alter(content, rng):
    """Flip, zero, drop or repeat some bytes, in the header as often as after it."""
    content, n = bytearray(content), int(rng.choice([1, 1, 8, 4096]))
    header = 8 + int.from_bytes(content[:8], "little")
    at = int(rng.integers(header if rng.random() < 0.5 else len(content)))
    old = bytes(content[at : at + n])
    flipped = bytes(byte ^ (1 << int(rng.integers(8))) for byte in old)
    content[at : at + n] = [flipped, bytes(len(old)), b"", 2 * old][rng.integers(4)]
    return content


def test_an_altered_file_gives_the_same_latents_or_is_refused(X, fitted, tmp_path):
    path, rng, refused = tmp_path / "model", np.random.default_rng(0), 0
    fitted.save(path)
    content = path.read_bytes()
    for _ in range(150):
        path.write_bytes(alter(content, rng))
        try:
            model = CNVAETransformer.load(path)
        except ValueError:
            refused += 1
        else:
            assert_array_equal(model.transform(X), fitted.transform(X))
    assert refused > 140


def format_1_parts():
    path = FIXTURES / "CNVAETransformer.safetensors"
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["rofl_sk"]), safetensors.numpy.load_file(path)


@pytest.mark.parametrize("value", [None, -1, 10**6, 1e400, "fast!", [], {}])
def test_odd_settings_in_format_1_are_refused_or_harmless(value, tmp_path):
    """These files have no checksum, so the values themselves must be checked."""
    expected, path = np.load(FIXTURES / "expected.npz"), tmp_path / "model"
    settings = format_1_parts()[0]["settings"]
    places = [(key,) for key in settings] + [("clock", "seed"), ("history", 0)]
    places += [("blueprint", key) for key in settings["blueprint"]]
    for *parents, key in places:
        header, arrays = format_1_parts()
        reduce(getitem, parents, header["settings"])[key] = value
        safetensors.numpy.save_file(arrays, path, {"rofl_sk": json.dumps(header)})
        with suppress(ValueError):
            Z = CNVAETransformer.load(path).transform(expected["X"])
            assert_allclose(Z, expected["CNVAETransformer_latents"], atol=1e-3)


def test_damaged_weights_in_format_1_are_reported(tmp_path):
    (header, arrays), path = format_1_parts(), tmp_path / "model"
    metadata = {"rofl_sk": json.dumps(header)}
    arrays["weights/flow_b.weight"].flat[100:164] = 0
    safetensors.numpy.save_file(arrays, path, metadata)
    with pytest.warns(UserWarning, match="flow_b.weight holds a block of zeros"):
        CNVAETransformer.load(path)
    arrays["weights/mask.bias"][0] = np.nan
    safetensors.numpy.save_file(arrays, path, metadata)
    with pytest.raises(ValueError, match=r"is damaged.*mask.bias"):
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
    X, y = ROFLGenerator(random_state=7).sample(6_000)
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
